//! Finding out whether a controller serves a release.

use kube::Client;
use trimtab_client::lease::Lease;
use trimtab_object::names::SYSTEM_NAMESPACE;
use trimtab_rollout::{
    identity::{ApiScope, ReleaseId},
    names,
    records::Records,
};

/// Who holds the Lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Controller {
    Absent,
    /// The Lease cannot be read. Two drivers at once are safe, so the call drives as if it were vacant.
    Unknown,
    /// A controller whose level is lower than this program's.
    Outdated,
    Current,
}

/// The Lease of the controller of one namespace, or of the cluster.
pub(crate) fn lease(client: &Client, namespace: Option<&str>) -> Lease {
    Lease::new(client.clone(), namespace.unwrap_or(SYSTEM_NAMESPACE), names::LEASE)
}

impl Controller {
    pub(crate) async fn holding(lease: &Lease) -> Self {
        match lease.holder_level().await {
            Err(_) => Self::Unknown,
            Ok(None) => Self::Absent,
            Ok(Some(..names::LEVEL)) => Self::Outdated,
            Ok(Some(_)) => Self::Current,
        }
    }

    /// Finds the controller of the releases in `namespace`, or of the cluster-wide ones. A namespace's
    /// own controller takes precedence over the cluster's, and is returned with that namespace.
    pub(crate) async fn find<'a>(
        client: &Client,
        namespace: Option<&'a str>,
    ) -> (Self, Option<&'a str>) {
        let (own, wide) = (lease(client, namespace), lease(client, None));
        if namespace.is_none() {
            return (Self::holding(&wide).await, None);
        }
        match futures::join!(Self::holding(&own), Self::holding(&wide)) {
            (controller, _) if controller.is_running() => (controller, namespace),
            (_, controller) => (controller, None),
        }
    }

    /// The controller as one release sees it. A controller acts on a namespaced release only as a
    /// service account, so it counts as absent for one that names none.
    pub(crate) fn of(self, release: &ReleaseId, records: &Records) -> Self {
        let is_served = release.scope() == ApiScope::Cluster || records.names_accounts();
        if is_served { self } else { Self::Absent }
    }

    pub(crate) fn is_running(self) -> bool {
        matches!(self, Self::Outdated | Self::Current)
    }
}
