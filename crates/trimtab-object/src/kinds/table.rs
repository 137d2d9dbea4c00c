//! The rules of each kind.

use serde_json::Value;

use super::{
    Contains, Rank, Readiness, accounts, admission, custom, kind::Kind, pod_spec, pods, scaling,
    secrets, services, storage, workloads,
};
use crate::{
    invalid::{Invalid, Note},
    json::{self, map_at},
    key::GroupKind,
    names::SYSTEM_NAMESPACE,
};

/// The groups that kube-apiserver serves by itself. Others that end in `k8s.io` are CRDs.
const BUILT_IN_GROUPS: [&str; 22] = [
    "",
    "admissionregistration.k8s.io",
    "apiextensions.k8s.io",
    "apiregistration.k8s.io",
    "apps",
    "authentication.k8s.io",
    "authorization.k8s.io",
    "autoscaling",
    "batch",
    "certificates.k8s.io",
    "coordination.k8s.io",
    "discovery.k8s.io",
    "events.k8s.io",
    "extensions",
    "flowcontrol.apiserver.k8s.io",
    "networking.k8s.io",
    "node.k8s.io",
    "policy",
    "rbac.authorization.k8s.io",
    "resource.k8s.io",
    "scheduling.k8s.io",
    "storage.k8s.io",
];

const PLAIN: Kind = Kind {
    built_in: true,
    cluster_scoped: false,
    rank: Rank::Workload,
    readiness: None,
    inquiry: |_| None,
    runs_once: |_| false,
    ending: None,
    filled_by_others: &[],
    ca_bundles: &[],
    pod_spec: None,
    rewrite: |_, _| Ok(()),
    defines: |_| None,
    backends: |_| Vec::new(),
    secret_field: None,
    write_only: None,
    sticky: |_, _| None,
    allocated: &[],
    contains: Contains::Nothing,
    deletes_claims: |_| false,
    deletes_claims_when_scaled: None,
    generated: false,
    in_every_namespace: None,
    size: None,
    placeholders: &[],
    grants_rights: false,
    with_old_pods: None,
    sustains: None,
    permanent: |_| false,
    replacing: None,
};
const CLUSTER: Kind = Kind { cluster_scoped: true, ..PLAIN };
const CLASS: Kind = Kind { rank: Rank::Definition, ..CLUSTER };
const REFERENT: Kind = Kind { rank: Rank::Referent, ..PLAIN };
const CONFIG: Kind = Kind { rank: Rank::Config, ..PLAIN };
const ROLE: Kind = Kind { grants_rights: true, ..REFERENT };
const BINDING: Kind = Kind { grants_rights: true, sustains: Some(accounts::binds), ..CONFIG };
const INTERCEPTOR: Kind = Kind { rank: Rank::Interceptor, ..CLUSTER };
const TEMPLATED: Kind = Kind { pod_spec: Some("spec.template.spec"), ..PLAIN };

const REPLICATED: Kind = Kind { with_old_pods: Some(workloads::with_old_pods), ..TEMPLATED };
const GENERATED: Kind = Kind { generated: true, ..PLAIN };

/// The rules of a kind. All custom kinds share one set of rules.
pub fn of(kind: &GroupKind) -> &'static Kind {
    if !BUILT_IN_GROUPS.contains(&&*kind.group) {
        return &Kind { built_in: false, readiness: Some(custom::readiness), ..PLAIN };
    }
    // No two built-in groups that people write to share a kind's name.
    match &*kind.kind {
        "Namespace" => &Kind {
            // Watched whole, since only its status says what a deletion waits for.
            readiness: Some(|_| Readiness::Ready),
            filled_by_others: &["spec.finalizers"],
            contains: Contains::Namespace,
            sustains: Some(accounts::is_home),
            // The server refuses to delete the first three, and revisions need the last.
            permanent: |name| {
                ["default", "kube-system", "kube-public", "kube-node-lease", SYSTEM_NAMESPACE]
                    .contains(&name)
            },
            ..CLASS
        },
        "CustomResourceDefinition" => &Kind {
            readiness: Some(custom::established),
            ca_bundles: &["spec.conversion.webhook.clientConfig.caBundle"],
            defines: custom::definition,
            contains: Contains::Instances,
            permanent: |name| name.ends_with(".trimtab.dev"),
            ..CLASS
        },
        "PriorityClass" | "StorageClass" | "IngressClass" | "RuntimeClass" => &CLASS,
        "VolumeAttributesClass" | "DeviceClass" => &CLASS,

        // The token controller and registry operators fill these.
        "ServiceAccount" => &Kind {
            filled_by_others: &["secrets", "imagePullSecrets"],
            sustains: Some(accounts::is_account),
            in_every_namespace: Some("default"),
            ..REFERENT
        },
        "ResourceQuota" | "LimitRange" => &REFERENT,
        "Role" => &ROLE,
        "ClusterRole" => &Kind { cluster_scoped: true, rewrite: drop_aggregated_rules, ..ROLE },

        "ConfigMap" => &Kind {
            in_every_namespace: Some("kube-root-ca.crt"),
            placeholders: &["data", "binaryData"],
            ..CONFIG
        },
        "NetworkPolicy" => &CONFIG,
        "RoleBinding" => &BINDING,
        "ClusterRoleBinding" => &Kind { cluster_scoped: true, ..BINDING },
        "Secret" => &Kind {
            rewrite: secrets::fold_string_data,
            secret_field: Some("data"),
            placeholders: &["data"],
            write_only: Some(("stringData", "data")),
            ..CONFIG
        },
        "Service" => &Kind {
            filled_by_others: services::ALLOCATED_OR_DEFAULTED,
            allocated: services::ALLOCATED,
            sticky: services::stays_headless,
            ..CONFIG
        },
        "PersistentVolume" => &Kind {
            cluster_scoped: true,
            // Watched whole, to see its size.
            readiness: Some(|_| Readiness::Ready),
            size: Some("spec.capacity.storage"),
            filled_by_others: &["spec.claimRef"],
            contains: Contains::Data,
            ..CONFIG
        },

        "PersistentVolumeClaim" => &Kind {
            readiness: Some(storage::bound),
            inquiry: storage::late_binding,
            filled_by_others: &["spec.volumeName"],
            size: Some("spec.resources.requests.storage"),
            contains: Contains::Data,
            ..PLAIN
        },
        "Endpoints" => &Kind { filled_by_others: &["subsets"], ..GENERATED },
        "Event" | "Lease" => &GENERATED,
        "EndpointSlice" => &Kind { filled_by_others: &["endpoints", "ports"], ..GENERATED },
        "PodDisruptionBudget" => &Kind { readiness: Some(custom::observed), ..PLAIN },
        "Deployment" => &Kind { readiness: Some(workloads::deployment), ..REPLICATED },
        "ReplicaSet" | "ReplicationController" => {
            &Kind { readiness: Some(workloads::replica_set), ..TEMPLATED }
        }
        "DaemonSet" => &Kind { readiness: Some(workloads::daemon_set), ..REPLICATED },
        "StatefulSet" => &Kind {
            readiness: Some(workloads::stateful_set),
            inquiry: workloads::stuck_pod,
            replacing: Some(workloads::replacing_stateful_set),
            deletes_claims: workloads::deletes_its_claims,
            deletes_claims_when_scaled: Some(scaling::deletes_claims_when_scaled),
            ..REPLICATED
        },
        "Job" => &Kind {
            readiness: Some(workloads::job),
            runs_once: |_| true,
            ending: Some(workloads::job_ending),
            ..TEMPLATED
        },
        "CronJob" => &Kind {
            // Watched whole, to see the order of its containers and variables.
            readiness: Some(|_| Readiness::Ready),
            pod_spec: Some("spec.jobTemplate.spec.template.spec"),
            ..PLAIN
        },
        "PodTemplate" => &Kind { pod_spec: Some("template.spec"), ..PLAIN },
        "Pod" => &Kind {
            readiness: Some(pods::readiness),
            runs_once: pod_spec::runs_once,
            ending: Some(pods::ending),
            filled_by_others: &["spec.nodeName", "spec.imagePullSecrets"],
            pod_spec: Some("spec"),
            ..PLAIN
        },

        "MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration" => &Kind {
            ca_bundles: &["webhooks.*.clientConfig.caBundle"],
            backends: admission::webhook_backends,
            ..INTERCEPTOR
        },
        "APIService" => &Kind {
            ca_bundles: &["spec.caBundle"],
            backends: admission::api_backend,
            ..INTERCEPTOR
        },
        "ValidatingAdmissionPolicy" | "ValidatingAdmissionPolicyBinding" => &INTERCEPTOR,
        "MutatingAdmissionPolicy" | "MutatingAdmissionPolicyBinding" => &INTERCEPTOR,

        "CSIDriver" | "FlowSchema" | "PriorityLevelConfiguration" | "Node" | "ServiceCIDR" => {
            &CLUSTER
        }
        _ => &PLAIN,
    }
}

/// Kubernetes writes an aggregated role's rules. Sending any would empty the role for a moment.
fn drop_aggregated_rules(role: &mut Value, notes: &mut Vec<Note>) -> Result<(), Invalid> {
    let role = map_at(role, &[]);
    if role.contains_key("aggregationRule")
        && role.remove("rules").is_some_and(|rules| !json::is_hollow(&rules))
    {
        notes.push("rules are not sent, because the aggregationRule overwrites them".to_owned());
    }
    Ok(())
}
