//! The two custom resources, in `trimtab.dev/v1alpha1`.
//!
//! A template is hashed as these types serialise it. So a field of a template has no default in
//! the schema, and is left out when it is absent: adding one then changes no hash.

#![expect(unreachable_pub, reason = "KubeSchema declares a copy of each type inside a function")]
#![expect(clippy::duplicated_attributes, reason = "printer columns share types")]

mod annotations;
mod deployment;
mod losses;
mod reasons;
mod set;
mod source;
mod template;

pub(crate) use annotations::{Directive, GuardLevel, Pauses, annotation};
pub use deployment::{
    ClusterObjectDeployment, ClusterObjectDeploymentSpec, ClusterObjectDeploymentStatus, Mode,
    Template, TemplateMetadata,
};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;
pub use losses::HeldLosses;
pub(crate) use reasons::{Available, Progressing, Ready, summary};
pub use set::{
    ClusterObjectSet, ClusterObjectSetSpec, ClusterObjectSetStatus, DirectiveStatus,
    LifecycleState, ObjectCounts, ObjectDetail, ObservedPhase, PhaseStatus, Run, RunOutcome,
};
pub use source::ChartSource;
pub(crate) use source::RevisionSource;
pub use template::{BundleRef, CollisionProtection, Entry, ObjectRef, Phase, RevisionContent};
pub use trimtab_object::api::{
    Account, Assertion, AssertionType, Cel, ConditionEqual, FieldValue, FieldsEqual, KindSelector,
    Probe, ProbeSelector, SelectorType,
};

/// The definitions of both resources.
pub fn crds() -> Vec<CustomResourceDefinition> {
    [ClusterObjectDeployment::crd(), ClusterObjectSet::crd()]
        .map(trimtab_kit::with_initial_status)
        .into()
}

/// The longest name of a release, which leaves room for a revision's number in a label.
const GROUP_NAME_LIMIT: usize = 52;

/// Whether `name` can be a deployment's: a DNS-1035 label of at most 52 characters.
pub(crate) fn is_group_name(name: &str) -> bool {
    name.len() <= GROUP_NAME_LIMIT
        && name.starts_with(|first: char| first.is_ascii_lowercase())
        && !name.ends_with('-')
        && name.bytes().all(|it| it.is_ascii_lowercase() || it.is_ascii_digit() || it == b'-')
}
