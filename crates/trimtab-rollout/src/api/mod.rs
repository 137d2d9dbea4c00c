//! The custom resources, in `trimtab.dev/v1alpha1`.
//!
//! ObjectDeployment and ObjectSet are the namespaced twins of the two types here. They have the same
//! spec and status.
//!
//! A template is hashed as these types serialise it. So a field of a template has no default in
//! the schema, and is left out when it is absent: adding one then changes no hash.

#![expect(unreachable_pub, reason = "KubeSchema declares a copy of each type inside a function")]
#![expect(clippy::duplicated_attributes, reason = "printer columns share types")]

mod annotations;
mod deployment;
mod failure;
mod handovers;
mod labels;
mod losses;
mod namespaced;
mod reasons;
mod set;
mod source;
mod sync;
mod template;

pub use annotations::{Directive, GuardLevel, Pauses, annotation};
pub use deployment::{
    ClusterObjectDeployment, ClusterObjectDeploymentSpec, ClusterObjectDeploymentStatus, Mode,
    Template, TemplateMetadata,
};
pub use failure::{DurationText, FailFast, FailureRules, GivenUp, OnFailure, Undoes};
pub use handovers::{Handover, Handovers, Original, Renaming, Stage, object_id};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSONSchemaProps, JSONSchemaPropsOrArray,
};
use kube::CustomResourceExt;
pub use labels::RecordLabels;
pub(crate) use losses::short_id;
pub use losses::{HeldLosses, LossId};
pub use reasons::{Available, Progressing, Ready, summary};
pub use set::{
    ClusterObjectSet, ClusterObjectSetSpec, ClusterObjectSetStatus, DirectiveStatus,
    LifecycleState, ObjectCounts, ObjectDetail, ObservedPhase, PhaseStatus, Run, RunOutcome,
};
pub use source::{ChartSource, Combined, RevisionSource};
pub use sync::{SyncAdoption, SyncId, SyncMark, SyncTerms};
pub use template::{BundleRef, CollisionProtection, Entry, ObjectRef, Phase, RevisionContent};
pub use trimtab_object::api::{Account, Assertion, Probe};

use crate::identity::ApiScope;

/// The definitions of deployments and sets, cluster-wide and then namespaced.
pub fn crds() -> Vec<CustomResourceDefinition> {
    ApiScope::BOTH.into_iter().flat_map(crds_of).collect()
}

pub fn crds_of(scope: ApiScope) -> [CustomResourceDefinition; 2] {
    let crds = [ClusterObjectDeployment::crd(), ClusterObjectSet::crd()].map(finished);
    match scope {
        ApiScope::Cluster => crds,
        ApiScope::Namespaced => crds.map(namespaced::twin),
    }
}

/// A derived CRD as it is installed.
pub fn finished(mut crd: CustomResourceDefinition) -> CustomResourceDefinition {
    let schemas = crd.spec.versions.iter_mut().filter_map(|version| version.schema.as_mut());
    schemas.filter_map(|schema| schema.open_api_v3_schema.as_mut()).for_each(drop_null_from_enums);
    trimtab_object::crd::with_initial_status(crd)
}

/// A release sends no null in a built-in kind, so a sync could not manage trimtab's own CRDs if they had one. The API
/// server takes a null for an absent field once that is not nullable.
fn drop_null_from_enums(schema: &mut JSONSchemaProps) {
    if let Some(values) = &mut schema.enum_ {
        values.retain(|value| !value.0.is_null());
        schema.nullable = None;
    }
    schema.properties.iter_mut().flatten().for_each(|(_, field)| drop_null_from_enums(field));
    if let Some(JSONSchemaPropsOrArray::Schema(item)) = &mut schema.items {
        drop_null_from_enums(item);
    }
}
