//! The account and the roles that a program's controllers need.

use k8s_openapi::api::{coordination::v1::Lease, rbac::v1::PolicyRule};
use kube::Resource;
use serde_json::{Value, json};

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

/// A service account in `namespace`, with its roles and their bindings. Each is named `program`.
pub(super) fn objects(
    program: &str,
    namespace: &str,
    lease_namespace: &str,
    all: Vec<PolicyRule>,
) -> Vec<Value> {
    let mut rules = Vec::new();
    for rule in all {
        if !rules.contains(&rule) {
            rules.push(rule);
        }
    }
    let account = json!({"name": program, "namespace": namespace});
    let subjects = json!([{"kind": "ServiceAccount", "name": program, "namespace": namespace}]);
    let leases = vec![rule_for::<Lease>(&["get", "list", "watch", "create", "patch"])];
    let roles = [
        ("ClusterRole", json!({"name": program}), rules),
        ("Role", json!({"name": program, "namespace": lease_namespace}), leases),
    ];
    let mut objects =
        vec![json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": account})];
    for (kind, metadata, rules) in roles {
        objects.push(
            json!({"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "rules": rules}),
        );
        objects.push(json!({
            "apiVersion": API_VERSION,
            "kind": format!("{kind}Binding"),
            "metadata": metadata,
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": program},
            "subjects": subjects,
        }));
    }
    objects
}
