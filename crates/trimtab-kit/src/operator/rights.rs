//! What an operator must be allowed, and where.

use k8s_openapi::api::{events::v1::Event, rbac::v1::PolicyRule};
use kube::core::ApiResource;

use super::{Operator, children};
use crate::manager::{
    Watched,
    rbac::{rule, rule_for},
};

#[derive(Clone)]
pub(super) enum Right {
    /// A role in the watched namespace can give it.
    Namespaced(PolicyRule),
    Cluster(PolicyRule),
}

impl Right {
    /// A right that is needed wherever objects of `kind` are.
    pub(super) fn where_is(kind: &Watched, rule: PolicyRule) -> Self {
        if matches!(kind, Watched::Namespaced(_)) {
            Self::Namespaced(rule)
        } else {
            Self::Cluster(rule)
        }
    }
}

impl<R> Operator<R> {
    pub(super) fn rights(&self) -> Vec<Right> {
        let ApiResource { group, plural, .. } = self.watched.resource();
        let own = [
            Some(rule(group, plural, &["get", "list", "watch", "patch"])),
            Some(rule(group, &format!("{plural}/status"), &["patch"])),
            Some(rule_for::<Event>(&["create"])),
            // Some clusters ask for this right of whoever sets `blockOwnerDeletion`.
            self.owned.first().map(|_| rule(group, &format!("{plural}/finalizers"), &["update"])),
        ];
        let mut rights = Vec::from_iter(
            own.into_iter().flatten().map(|rule| Right::where_is(&self.watched, rule)),
        );
        rights.extend(self.owned.iter().flat_map(children::rights));
        for related in self.relations.iter().map(|relation| &relation.watched) {
            let ApiResource { group, plural, .. } = related.resource();
            rights.push(Right::where_is(related, rule(group, plural, &["get", "list", "watch"])));
        }
        rights.extend_from_slice(&self.allowed);
        rights
    }
}
