//! The objects that run the controller in a cluster, in the order of writing.

use serde_json::{Value, json};
use trimtab_object::names::SYSTEM_NAMESPACE;

use super::Settings;
use crate::args::ControllerName;

pub(super) const NAME: &str = "trimtab";
pub(super) const RBAC: &str = "rbac.authorization.k8s.io/v1";
pub(super) const ADMISSION: &str = "admissionregistration.k8s.io/v1";
pub(super) const READ: &str = "get list watch";

pub(super) fn object(api_version: &str, kind: &str, name: &str, mut rest: Value) -> Value {
    rest["apiVersion"] = api_version.into();
    rest["kind"] = kind.into();
    rest["metadata"] = json!({"name": name, "labels": labels()});
    if !kind.starts_with("Cluster") && api_version != ADMISSION {
        rest["metadata"]["namespace"] = SYSTEM_NAMESPACE.into();
    }
    rest
}

pub(super) fn labels() -> Value {
    json!({"app.kubernetes.io/name": NAME})
}

pub(super) fn rule(group: &str, resources: &str, verbs: &str) -> Value {
    json!({"apiGroups": [group], "resources": Vec::from_iter(resources.split(' ')), "verbs": Vec::from_iter(verbs.split(' '))})
}

pub(super) fn named(mut rule: Value, names: &[&str]) -> Value {
    rule["resourceNames"] = json!(names);
    rule
}

fn cluster_rules(settings: &Settings) -> Vec<Value> {
    let mut rules = vec![rule("events.k8s.io", "events", "create")];
    match (settings.runs(ControllerName::Rollouts), settings.require_service_account) {
        (false, _) => {}
        // A release may hold any object, roles included.
        (true, false) => rules.extend([rule("*", "*", "*"), json!({"nonResourceURLs": ["*"], "verbs": ["*"]})]),
        (true, true) => rules.extend([
            rule("*", "*", READ),
            rule("", "serviceaccounts", "impersonate"),
            rule("", "secrets", "patch delete"),
            rule("trimtab.dev", "clusterobjectdeployments clusterobjectdeployments/status clusterobjectdeployments/finalizers", "update patch"),
            rule("trimtab.dev", "clusterobjectsets clusterobjectsets/status", "create patch delete"),
            // A dry run of a create shows whether a namespace is being deleted.
            rule("trimtab.dev", "objectdeployments objectdeployments/status", "create update patch"),
            rule("trimtab.dev", "objectsets objectsets/status", "create patch delete"),
            rule("coordination.k8s.io", "leases", "create patch delete"),
            // The witnesses of formats 1 and 2.
            rule("", "configmaps", "delete"),
        ]),
    }
    // Without that flag, the rights of the controller rollouts cover these.
    if settings.runs(ControllerName::Syncs) && settings.require_service_account {
        rules.extend([
            rule("trimtab.dev", "clusterstacksyncs clusterstacksyncs/status", "patch"),
            rule("trimtab.dev", "clusterobjectdeployments objectdeployments", "create delete"),
            // Bundles, the plan that waits, and what a run notes of its outcome.
            rule("", "secrets configmaps", "create patch"),
        ]);
    }
    if settings.runs(ControllerName::Runners) {
        rules.extend([
            rule("trimtab.dev", "runnerpools runnerpools/status", "get list watch patch"),
            rule("", "pods", "get list watch create patch delete"),
            rule("", "secrets", "get list watch create delete"),
        ]);
    }
    rules
}

fn role(kind: &str, rules: &[Value]) -> [Value; 2] {
    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": NAME});
    let subjects = json!([{"kind": "ServiceAccount", "namespace": SYSTEM_NAMESPACE, "name": NAME}]);
    [
        object(RBAC, kind, NAME, json!({"rules": rules})),
        object(
            RBAC,
            &format!("{kind}Binding"),
            NAME,
            json!({"roleRef": role, "subjects": subjects}),
        ),
    ]
}

/// Drops the empty fields, so that others stay free to set them.
fn without_empty(mut fields: Value) -> Value {
    if let Some(fields) = fields.as_object_mut() {
        fields.retain(|_, value| *value != json!({}) && *value != json!([]));
    }
    fields
}

fn workload(settings: &Settings, namespace: Option<&str>) -> [Value; 3] {
    let names =
        settings.controllers.iter().map(|controller| format!("{controller:?}").to_lowercase());
    let mut flags =
        vec!["run".to_owned(), format!("--controllers={}", Vec::from_iter(names).join(","))];
    flags.extend(settings.require_service_account.then(|| "--require-service-account".to_owned()));
    flags.extend(namespace.map(|namespace| format!("--namespace={namespace}")));
    let mut ports = vec![("metrics", 8080), ("probes", 8081)];
    if settings.runs(ControllerName::Runners) {
        flags.push("--webhook-bind-address=:8082".to_owned());
        ports.push(("webhooks", 8082));
    }
    let (mut volumes, mut mounts) = (Vec::new(), Vec::new());
    if settings.runs(ControllerName::Syncs) {
        flags.push("--sync-webhook-bind-address=:8083".to_owned());
        ports.push(("sync-webhooks", 8083));
        // Repositories and their files are kept here.
        volumes.push(json!({"name": "tmp", "emptyDir": {}}));
        mounts.push(json!({"name": "tmp", "mountPath": "/tmp"}));
    }
    let probe = |path| json!({"httpGet": {"path": path, "port": "probes"}});
    let container = without_empty(json!({
    "volumeMounts": mounts,
        "name": NAME,
        "image": settings.image,
        "args": flags,
        "ports": Vec::from_iter(ports.iter().map(|(name, port)| json!({"name": name, "containerPort": port}))),
        "livenessProbe": probe("/healthz"),
        "readinessProbe": probe("/readyz"),
        "resources": without_empty(json!({"requests": settings.requests, "limits": settings.limits})),
        "securityContext": {"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}},
    }));
    let selector = json!({"matchLabels": labels()});
    let pod = without_empty(json!({
        "imagePullSecrets": Vec::from_iter(settings.image_pull_secret.iter().map(|name| json!({"name": name}))),
        "nodeSelector": settings.node_selector,
        "tolerations": settings.toleration,
        "serviceAccountName": NAME,
        "securityContext": {"runAsNonRoot": true, "runAsUser": 65532, "runAsGroup": 65532, "seccompProfile": {"type": "RuntimeDefault"}},
        "topologySpreadConstraints": [{"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "ScheduleAnyway", "labelSelector": selector}],
        "containers": [container],
        "volumes": volumes,
    }));
    let served = Vec::from_iter(
        ports
            .iter()
            .filter(|(name, _)| *name != "probes")
            .map(|(name, port)| json!({"name": name, "port": port})),
    );
    [
        object("v1", "Service", NAME, json!({"spec": {"selector": labels(), "ports": served}})),
        object(
            "policy/v1",
            "PodDisruptionBudget",
            NAME,
            json!({"spec": {"selector": selector, "maxUnavailable": 1, "unhealthyPodEvictionPolicy": "AlwaysAllow"}}),
        ),
        object(
            "apps/v1",
            "Deployment",
            NAME,
            json!({"spec": {"replicas": 2, "selector": selector, "template": {"metadata": {"labels": labels()}, "spec": pod}}}),
        ),
    ]
}

/// The namespace, and the CRDs of the chosen controllers.
pub(super) fn definitions(settings: &Settings) -> Vec<Value> {
    let metadata = json!({"name": SYSTEM_NAMESPACE, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}});
    // A team's controller may serve StackSyncs, whatever the cluster's runs.
    let rollouts = trimtab_rollout::api::crds()
        .into_iter()
        .chain(trimtab_sync::api::crds())
        .filter(|_| settings.runs(ControllerName::Rollouts));
    let crds = rollouts
        .chain(settings.runs(ControllerName::Runners).then(trimtab_runners::crd))
        .map(|crd| json!(crd));
    [json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})]
        .into_iter()
        .chain(crds)
        .collect()
}

/// The controller's objects, apart from [`definitions`]. The flags change what these objects hold,
/// but not which exist, so an upgrade leaves nothing behind.
pub(super) fn controller(settings: &Settings) -> Vec<Value> {
    let system = [rule("coordination.k8s.io", "leases", "get list watch create patch")];
    let pairs = [role("ClusterRole", &cluster_rules(settings)), role("Role", &system)];
    [object("v1", "ServiceAccount", NAME, json!({}))]
        .into_iter()
        .chain(pairs.into_iter().flatten())
        .chain(workload(settings, None))
        .collect()
}

/// A controller for one namespace. Whoever has `edit` there can act as the controller's account, so
/// that account gets no more rights than `edit`.
pub(super) fn team_controller(settings: &Settings, namespace: &str) -> Vec<Value> {
    let binding = json!({
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "edit"},
        "subjects": [{"kind": "ServiceAccount", "namespace": namespace, "name": NAME}],
    });
    let rights = [
        object("v1", "ServiceAccount", NAME, json!({})),
        object(RBAC, "RoleBinding", NAME, binding),
    ];
    let mut objects = Vec::from_iter(rights.into_iter().chain(workload(settings, Some(namespace))));
    objects.iter_mut().for_each(|object| object["metadata"]["namespace"] = namespace.into());
    objects
}
