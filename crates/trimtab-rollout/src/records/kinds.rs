//! The resources in which records are stored. Nothing else in the engine names them.

use k8s_openapi::{
    api::core::v1::{ConfigMap, ObjectReference, Secret},
    apimachinery::pkg::apis::meta::v1::OwnerReference,
};
use kube::{
    CustomResourceExt,
    core::{ApiResource, ObjectMeta},
};
use serde_json::Value;
use trimtab_kit::api::Collection;

use super::stored::SetRecord;
use crate::{
    SYSTEM_NAMESPACE,
    api::{ClusterObjectDeployment, ClusterObjectSet},
};

/// The kinds of record that trimtab keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Record {
    Deployment,
    Set,
    Witness,
    Bundle,
}

/// The names of the CRDs of deployments and of sets.
pub(crate) fn crd_names() -> [&'static str; 2] {
    [ClusterObjectDeployment::crd_name(), ClusterObjectSet::crd_name()]
}

impl Record {
    /// What messages call it.
    pub(crate) fn kind(self) -> &'static str {
        match self {
            Self::Deployment => "ClusterObjectDeployment",
            Self::Set => "ClusterObjectSet",
            Self::Witness => "witness",
            Self::Bundle => "bundle",
        }
    }

    pub(crate) fn resource(self) -> ApiResource {
        match self {
            Self::Deployment => ApiResource::erase::<ClusterObjectDeployment>(&()),
            Self::Set => ApiResource::erase::<ClusterObjectSet>(&()),
            Self::Witness => ApiResource::erase::<ConfigMap>(&()),
            Self::Bundle => ApiResource::erase::<Secret>(&()),
        }
    }

    /// Only bundles can be in a namespace of the caller's choice. With none, all are meant.
    pub(crate) fn collection(self, namespace: Option<&str>) -> Collection {
        let namespace = match self {
            Self::Deployment | Self::Set => None,
            Self::Witness => Some(SYSTEM_NAMESPACE),
            Self::Bundle => namespace,
        };
        Collection::new(&self.resource(), namespace)
    }

    /// `object`, with the `apiVersion` and `kind` of such a record.
    pub(crate) fn typed(self, mut object: Value) -> Value {
        let ApiResource { api_version, kind, .. } = self.resource();
        object["apiVersion"] = api_version.into();
        object["kind"] = kind.into();
        object
    }

    /// `None` for a record that has not been stored.
    pub(crate) fn owner_reference(self, metadata: &ObjectMeta) -> Option<OwnerReference> {
        let ApiResource { api_version, kind, .. } = self.resource();
        let (name, uid) = (metadata.name.clone()?, metadata.uid.clone()?);
        Some(OwnerReference { api_version, kind, name, uid, ..OwnerReference::default() })
    }

    pub(crate) fn controller_reference(self, metadata: &ObjectMeta) -> Option<OwnerReference> {
        Some(OwnerReference { controller: Some(true), ..self.owner_reference(metadata)? })
    }

    /// For events about the record.
    pub(crate) fn object_reference(self, metadata: &ObjectMeta) -> ObjectReference {
        let ApiResource { api_version, kind, .. } = self.resource();
        ObjectReference {
            api_version: Some(api_version),
            kind: Some(kind),
            namespace: metadata.namespace.clone(),
            name: metadata.name.clone(),
            uid: metadata.uid.clone(),
            ..ObjectReference::default()
        }
    }
}

impl SetRecord {
    /// The deployment that it says it belongs to.
    pub(crate) fn owner(&self) -> Option<&OwnerReference> {
        self.owner_references().iter().find(|owner| owner.kind == Record::Deployment.kind())
    }

    /// Its owners that are no deployment.
    pub(crate) fn other_owners(&self) -> impl Iterator<Item = &OwnerReference> {
        self.owner_references().iter().filter(|owner| owner.kind != Record::Deployment.kind())
    }
}
