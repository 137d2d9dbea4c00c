//! The account and the roles that a program's controllers need.

use std::collections::BTreeMap;

use k8s_openapi::api::{coordination::v1::Lease, rbac::v1::PolicyRule};
use kube::Resource;
use serde_json::{Value, json};

use super::webhooks::Site;

const API_VERSION: &str = "rbac.authorization.k8s.io/v1";

/// A rule that allows `verbs` on one resource.
pub fn rule(group: &str, resource: &str, verbs: &[&str]) -> PolicyRule {
    PolicyRule {
        api_groups: Some(vec![group.to_owned()]),
        resources: Some(vec![resource.to_owned()]),
        verbs: verbs.iter().map(|&verb| verb.to_owned()).collect(),
        ..PolicyRule::default()
    }
}

pub fn rule_for<K: Resource<DynamicType = ()>>(verbs: &[&str]) -> PolicyRule {
    rule(&K::group(&()), &K::plural(&()), verbs)
}

pub(super) fn leases() -> PolicyRule {
    rule_for::<Lease>(&["get", "list", "watch", "create", "patch"])
}

/// The rules of each namespace, and those of the whole cluster.
#[derive(Default)]
pub(super) struct Rights(BTreeMap<Option<String>, Vec<PolicyRule>>);

impl Rights {
    pub(super) fn add(
        &mut self,
        namespace: Option<&str>,
        new: impl IntoIterator<Item = PolicyRule>,
    ) {
        for rule in new {
            let rules = self.0.entry(namespace.map(str::to_owned)).or_default();
            if !rules.contains(&rule) {
                rules.push(rule);
            }
        }
    }
}

/// A service account that is named like the program, with its roles and their bindings.
pub(super) fn objects(site: &Site, rights: Rights) -> Vec<Value> {
    let account = json!({"name": site.program, "namespace": site.namespace});
    let subjects =
        json!([{"kind": "ServiceAccount", "name": site.program, "namespace": site.namespace}]);
    let mut objects =
        vec![json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": account})];
    for (namespace, rules) in rights.0 {
        let (kind, metadata) = match namespace {
            Some(namespace) => ("Role", json!({"name": site.program, "namespace": namespace})),
            None => ("ClusterRole", json!({"name": site.cluster_name()})),
        };
        objects.push(
            json!({"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "rules": rules}),
        );
        objects.push(json!({
            "apiVersion": API_VERSION,
            "kind": format!("{kind}Binding"),
            "metadata": metadata,
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": metadata["name"]},
            "subjects": subjects,
        }));
    }
    objects
}
