//! Finding out whether a controller serves a release.

use kube::Client;
use trimtab_kit::lease::Lease;

use super::Session;
use crate::{
    SYSTEM_NAMESPACE,
    identity::{ApiScope, ReleaseId},
    names,
    records::Records,
};

/// Who holds the Lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Controller {
    Absent,
    /// The Lease cannot be read. Two drivers at once are safe, so the call drives as if it were vacant.
    Unknown,
    /// One of format 1, which knows neither `guardData` nor what a rollback spares.
    Unguarding,
    Guarding,
}

/// The Lease of the controller of one namespace, or of the cluster.
pub(super) fn lease(client: &Client, namespace: Option<&str>) -> Lease {
    Lease::new(client.clone(), namespace.unwrap_or(SYSTEM_NAMESPACE), names::LEASE)
}

impl Controller {
    /// The holder of `lease`, as a controller of releases of this scope.
    pub(super) async fn holding(lease: &Lease, scope: ApiScope) -> Self {
        match (lease.holder_level().await, scope) {
            (Err(_), _) => Self::Unknown,
            (Ok(None), _) | (Ok(Some(..names::NAMESPACED_LEVEL)), ApiScope::Namespaced) => {
                Self::Absent
            }
            (Ok(Some(..names::GUARDING_LEVEL)), _) => Self::Unguarding,
            (Ok(Some(_)), _) => Self::Guarding,
        }
    }

    /// The controller of the releases in `namespace`, or of the cluster-wide ones, and its Lease.
    /// The cluster's controller leaves a namespace to one of that namespace's own.
    pub(super) async fn find(client: &Client, namespace: Option<&str>) -> (Self, Lease) {
        let (own, wide) = (lease(client, namespace), lease(client, None));
        if namespace.is_none() {
            return (Self::holding(&wide, ApiScope::Cluster).await, wide);
        }
        let holding = |lease| Self::holding(lease, ApiScope::Namespaced);
        match futures::join!(holding(&own), holding(&wide)) {
            (controller, _) if controller.is_running() => (controller, own),
            (_, controller) => (controller, wide),
        }
    }

    /// What it is to this release. It acts on a namespaced one only as a service account.
    pub(super) fn of(self, release: &ReleaseId, records: &Records) -> Self {
        let is_served = release.scope() == ApiScope::Cluster || records.names_accounts();
        if is_served { self } else { Self::Absent }
    }

    pub(super) fn is_running(self) -> bool {
        matches!(self, Self::Unguarding | Self::Guarding)
    }
}

impl Session {
    /// Whether a controller drives the release while it has these records.
    pub(super) fn has_controller(&self, records: &Records) -> bool {
        self.controller.of(&self.id, records).is_running()
    }

    pub(super) async fn find_controller(&mut self) {
        (self.controller, self.lease) =
            Controller::find(&self.shared.client, self.id.namespace()).await;
    }
}
