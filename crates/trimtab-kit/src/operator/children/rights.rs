//! What an operator must be allowed, in order to have children of one kind.

use k8s_openapi::{
    api::{
        apps::v1::StatefulSet,
        autoscaling::v1::HorizontalPodAutoscaler,
        core::v1::{PersistentVolume, PersistentVolumeClaim, Pod},
        rbac::v1::PolicyRule,
        storage::v1::StorageClass,
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use trimtab_object::{
    key::GroupKind,
    kinds::{self, Contains},
};

use crate::{
    manager::{
        Watched,
        rbac::{rule, rule_for},
    },
    operator::rights::Right,
};

pub(in crate::operator) fn rights(owned: &Watched) -> Vec<Right> {
    let resource = owned.resource();
    let rules = kinds::of(&GroupKind::new(&resource.group, &resource.kind));
    // `update` is for the dry runs that find out why the server has refused an apply.
    let verbs = ["get", "list", "watch", "create", "patch", "update", "delete"];
    let its_crd = || PolicyRule {
        resource_names: Some(vec![format!("{}.{}", resource.plural, resource.group)]),
        ..rule_for::<CustomResourceDefinition>(&["get"])
    };
    // The data guard looks for the claims that a custom resource owns, or that a smaller workload would lose.
    let beside_it = [
        Some(rule(&resource.group, &resource.plural, &verbs)),
        rules.has_pods().then(|| rule_for::<Pod>(&["list"])),
        (rules.has_pods() || !rules.built_in)
            .then(|| rule_for::<HorizontalPodAutoscaler>(&["list"])),
        (!rules.built_in || rules.deletes_claims_when_scaled.is_some())
            .then(|| rule_for::<PersistentVolumeClaim>(&["list"])),
        (!rules.built_in).then(|| rule_for::<StatefulSet>(&["list"])),
    ];
    let of_cluster = [
        (rules.contains == Contains::Data).then(|| rule_for::<StorageClass>(&["list"])),
        (!rules.built_in).then(its_crd),
        (!rules.built_in && matches!(owned, Watched::Cluster(_)))
            .then(|| rule_for::<PersistentVolume>(&["list"])),
    ];
    let beside_it = beside_it.into_iter().flatten().map(|rule| Right::where_is(owned, rule));
    beside_it.chain(of_cluster.into_iter().flatten().map(Right::Cluster)).collect()
}
