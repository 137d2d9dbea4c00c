//! How a revision outlasts its deployment until its objects are gone.
//!
//! A ClusterObjectSet has an owner reference and a finalizer. In a namespace, a finalizer would keep
//! the namespace from being deleted whenever no controller runs. So an ObjectSet stores both in
//! annotations, and the planner deletes it in place of the garbage collector:
//!
//! 1. `trimtab.dev/teardown: pending` stands for the finalizer.
//! 2. To delete such a set, a driver changes that to `begun`.
//! 3. Once nothing is left to remove, the driver really deletes it.
//!
//! Only a set that was written by hand, for a controller, has a real finalizer, since nothing else
//! would show that it has been deleted.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;

use super::{kinds::Record, stored::SetRecord};
use crate::{api::annotation, identity::ApiScope, names::record};

impl SetRecord {
    fn in_namespace(&self, key: &str) -> Option<&str> {
        annotation(&self.metadata, key).filter(|_| self.scope() == ApiScope::Namespaced)
    }

    fn is_deployment(&self, owner: &OwnerReference) -> bool {
        owner.kind == Record::Deployment.kind(self.scope())
    }

    /// The uid of the deployment that the set says it belongs to.
    pub fn owner(&self) -> Option<&str> {
        let reference = self.owner_references().iter().find(|owner| self.is_deployment(owner));
        self.in_namespace(record::OWNER).or(reference.map(|owner| &*owner.uid))
    }

    /// The set's owners other than a deployment.
    pub fn other_owners(&self) -> impl Iterator<Item = &OwnerReference> {
        self.owner_references().iter().filter(|owner| !self.is_deployment(owner))
    }

    /// Whether only an annotation names the set's deployment, so that no garbage collector would
    /// delete the set with it.
    pub(crate) fn is_owned_by_annotation(&self) -> bool {
        self.in_namespace(record::OWNER).is_some()
    }

    pub(super) fn has_real_finalizer(&self) -> bool {
        self.finalizers().iter().any(|finalizer| finalizer == record::FINALIZER)
    }

    pub fn has_teardown_annotation(&self) -> bool {
        self.in_namespace(record::TEARDOWN).is_some()
    }

    /// Whether the annotation that stands for the finalizer says that the set is being deleted.
    pub fn has_begun_by_annotation(&self) -> bool {
        self.in_namespace(record::TEARDOWN) == Some(record::BEGUN)
    }

    /// Whether the set has the finalizer or its stand-in, and so may have objects to remove before
    /// it goes.
    pub fn has_finalizer(&self) -> bool {
        self.has_real_finalizer() || self.has_teardown_annotation()
    }

    /// Whether the set is being deleted, really or by its annotation.
    pub fn is_terminating(&self) -> bool {
        self.metadata.deletion_timestamp.is_some() || self.has_begun_by_annotation()
    }

    pub fn needs_real_finalizer(&self) -> bool {
        self.scope() == ApiScope::Cluster
            || self.owner().is_none() && self.spec.content.service_account.is_some()
    }
}
