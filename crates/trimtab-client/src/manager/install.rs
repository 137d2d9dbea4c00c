//! The objects that install a program.

use k8s_openapi::api::{events::v1::Event, rbac::v1::PolicyRule};
use serde_json::{Value, json};

use super::{
    Manager,
    rbac::{self, Rights},
    webhooks::{Parts, Site},
};

/// Where and how a program is installed. See [`Manager::manifests`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Install {
    namespace: String,
    image: Option<String>,
    watch_namespace: Option<String>,
}

impl Install {
    /// In this namespace, which has to exist.
    pub fn new(namespace: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), image: None, watch_namespace: None }
    }

    /// With a Deployment of this image, whose entry point is the program.
    pub fn image(self, image: impl Into<String>) -> Self {
        Self { image: Some(image.into()), ..self }
    }

    /// With `--watch-namespace`, and with rights to namespaced objects in that namespace only.
    pub fn watching(self, namespace: impl Into<String>) -> Self {
        Self { watch_namespace: Some(namespace.into()), ..self }
    }
}

/// An install's objects, in the order in which they are applied.
pub(super) struct Objects {
    pub(super) crds: Vec<Value>,
    pub(super) rbac: Vec<Value>,
    workload: Vec<Value>,
    pub(super) configurations: Vec<Value>,
}

impl Manager {
    /// All that installs the program: CRDs, a service account with its roles, a Deployment, and the
    /// webhooks' Service and configurations.
    pub fn manifests(&self, install: &Install) -> Vec<Value> {
        let Objects { crds, rbac, workload, configurations } = self.objects(install);
        [crds, rbac, workload, configurations].concat()
    }

    pub(super) fn objects(&self, install: &Install) -> Objects {
        let Install { namespace, image, watch_namespace } = install.clone();
        let (site, mut crds) =
            (Site { program: self.program, namespace, watch_namespace }, self.crds.clone());
        let parts = self
            .webhooks
            .as_ref()
            .map(|webhooks| webhooks.install(&site, &mut crds))
            .unwrap_or_default();
        Objects {
            crds: crds.iter().map(|crd| json!(crd)).collect(),
            rbac: rbac::objects(&site, self.rights(&site, &parts)),
            workload: image.map(|image| workload(&site, &image, &parts)).unwrap_or_default(),
            configurations: parts.configurations,
        }
    }

    fn rights(&self, site: &Site, parts: &Parts) -> Rights {
        let mut rights = Rights::default();
        for controller in &self.controllers {
            let of_cluster = controller.cluster_rules();
            for rule in controller.rules() {
                rights.add(
                    site.watch_namespace.as_deref().filter(|_| !of_cluster.contains(&rule)),
                    [rule],
                );
            }
        }
        rights.add(None, parts.cluster_rules.clone());
        rights.add(Some(&site.namespace), parts.own_rules.clone());
        rights.add(
            Some(self.lease_namespace.as_deref().unwrap_or(&site.namespace)),
            [rbac::leases()],
        );
        // An event about a namespace that is being deleted goes in the program's own.
        let events: Option<PolicyRule> =
            site.watch_namespace.as_ref().map(|_| rbac::rule_for::<Event>(&["create"]));
        rights.add(Some(&site.namespace), events);
        rights
    }
}

fn workload(site: &Site, image: &str, parts: &Parts) -> Vec<Value> {
    let labels =
        json!({"app.kubernetes.io/name": site.program, "app.kubernetes.io/component": "operator"});
    let metadata = json!({"name": site.program, "namespace": site.namespace, "labels": labels});
    let watch =
        site.watch_namespace.iter().map(|namespace| format!("--watch-namespace={namespace}"));
    let ports = [("metrics", 8080), ("probes", 8081)]
        .into_iter()
        .chain(parts.port.map(|port| ("webhooks", port)));
    let readiness = match parts.port {
        // The other probe fails until resources can be listed, and a list may need this Pod to convert them.
        Some(_) => json!({"path": "/readyz", "port": "webhooks", "scheme": "HTTPS"}),
        None => json!({"path": "/readyz", "port": "probes"}),
    };
    let mut container = json!({
        "name": "operator",
        "image": image,
        "args": Vec::from_iter(watch.chain(parts.flags.iter().cloned())),
        "ports": Vec::from_iter(ports.map(|(name, port)| json!({"name": name, "containerPort": port}))),
        "livenessProbe": {"httpGet": {"path": "/healthz", "port": "probes"}},
        "readinessProbe": {"httpGet": readiness, "periodSeconds": 2},
        "resources": {"requests": {"cpu": "10m", "memory": "64Mi"}},
        "securityContext": {"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}},
    });
    if parts.port.is_some() {
        // It answers until the Service has stopped sending to it.
        container["lifecycle"] = json!({"preStop": {"sleep": {"seconds": 5}}});
    }
    let selector = json!({"matchLabels": labels});
    let pod = json!({
        "serviceAccountName": site.program,
        "securityContext": {"runAsNonRoot": true, "runAsUser": 65532, "runAsGroup": 65532, "seccompProfile": {"type": "RuntimeDefault"}},
        "topologySpreadConstraints": [{"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "ScheduleAnyway", "labelSelector": selector}],
        "containers": [container],
    });
    let object = |api_version: &str, kind: &str, spec: Value| json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec});
    let (replicas, template) = (
        if parts.port.is_some() { 2 } else { 1 },
        json!({"metadata": {"labels": labels}, "spec": pod}),
    );
    let mut objects = vec![object(
        "apps/v1",
        "Deployment",
        json!({"replicas": replicas, "selector": selector, "template": template}),
    )];
    if parts.port.is_some() {
        // With a named port, the Pods of an earlier version that has no webhooks get no request.
        let ports = json!([{"name": "webhooks", "port": 443, "targetPort": "webhooks"}]);
        let budget = json!({"selector": selector, "maxUnavailable": 1, "unhealthyPodEvictionPolicy": "AlwaysAllow"});
        objects.push(object("v1", "Service", json!({"selector": labels, "ports": ports})));
        objects.push(object("policy/v1", "PodDisruptionBudget", budget));
    }
    objects
}
