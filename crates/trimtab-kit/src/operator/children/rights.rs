//! What an operator must be allowed, in order to have children of one kind.

use k8s_openapi::{
    api::{
        autoscaling::v1::HorizontalPodAutoscaler, core::v1::Pod, rbac::v1::PolicyRule,
        storage::v1::StorageClass,
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::core::ApiResource;
use trimtab_object::{
    key::GroupKind,
    kinds::{self, Contains},
};

use crate::manager::rbac::{rule, rule_for};

pub(in crate::operator) fn rights(resource: &ApiResource) -> Vec<PolicyRule> {
    let rules = kinds::of(&GroupKind::new(&resource.group, &resource.kind));
    // `update` is for the dry runs that find out why the server has refused an apply.
    let verbs = ["get", "list", "watch", "create", "patch", "update", "delete"];
    let its_crd = || PolicyRule {
        resource_names: Some(vec![format!("{}.{}", resource.plural, resource.group)]),
        ..rule_for::<CustomResourceDefinition>(&["get"])
    };
    let rights = [
        Some(rule(&resource.group, &resource.plural, &verbs)),
        rules.has_pods().then(|| rule_for::<Pod>(&["list"])),
        (rules.has_pods() || !rules.built_in)
            .then(|| rule_for::<HorizontalPodAutoscaler>(&["list"])),
        (rules.contains == Contains::Data).then(|| rule_for::<StorageClass>(&["list"])),
        (!rules.built_in).then(its_crd),
    ];
    rights.into_iter().flatten().collect()
}
