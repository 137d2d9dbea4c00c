//! Small manifests, and ways to vary and to read them.

use serde_json::{Value, json};

pub(crate) fn object(api_version: &str, kind: &str, name: &str, mut rest: Value) -> Value {
    rest["apiVersion"] = api_version.into();
    rest["kind"] = kind.into();
    rest.with("metadata.name", name)
}

pub(crate) fn config(name: &str, value: &str) -> Value {
    object("v1", "ConfigMap", name, json!({"data": {"value": value}}))
}

pub(crate) fn secret(name: &str, data: Value) -> Value {
    object("v1", "Secret", name, json!({"stringData": data}))
}

pub(crate) fn namespace(name: &str) -> Value {
    object("v1", "Namespace", name, json!({}))
}

pub(crate) fn service(name: &str) -> Value {
    object(
        "v1",
        "Service",
        name,
        json!({"spec": {"selector": {"app": name}, "ports": [{"port": 80}]}}),
    )
}

pub(crate) fn claim(name: &str) -> Value {
    let spec =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    object("v1", "PersistentVolumeClaim", name, json!({"spec": spec}))
}

/// A claim that is never bound, and holds no gate.
pub(crate) fn idle_claim(name: &str) -> Value {
    claim(name).control("wait", "false")
}

pub(crate) const CLAIM: &str = "PersistentVolumeClaim/data";

/// The simulated node reads the image: see `by_image` in the cluster tests.
fn template(name: &str, image: &str) -> Value {
    json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": "main", "image": image}]}})
}

pub(crate) fn workload(kind: &str, name: &str, image: &str) -> Value {
    let spec =
        json!({"selector": {"matchLabels": {"app": name}}, "template": template(name, image)});
    object("apps/v1", kind, name, json!({"spec": spec}))
}

pub(crate) fn deployment(name: &str, image: &str) -> Value {
    workload("Deployment", name, image)
}

pub(crate) fn job(name: &str, image: &str) -> Value {
    let template = template(name, image).with("spec.restartPolicy", "Never");
    object("batch/v1", "Job", name, json!({"spec": {"backoffLimit": 0, "template": template}}))
}

pub(crate) fn cron_job(name: &str, image: &str) -> Value {
    let template = json!({"spec": job(name, image)["spec"]});
    object(
        "batch/v1",
        "CronJob",
        name,
        json!({"spec": {"schedule": "0 0 29 2 *", "jobTemplate": template}}),
    )
}

pub(crate) fn pod(name: &str, image: &str) -> Value {
    object("v1", "Pod", name, template(name, image).with("spec.restartPolicy", "Never"))
}

pub(crate) fn crd_version(name: &str, spec: Value) -> Value {
    let status = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let spec = json!({"type": "object", "properties": spec});
    let schema = json!({"type": "object", "properties": {"spec": spec, "status": status}});
    json!({"name": name, "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}})
}

/// The CRD of [`widget`], with these properties in its spec.
pub(crate) fn crd(spec: Value) -> Value {
    let spec = json!({
        "group": "$N.example.org",
        "scope": "Namespaced",
        "names": {"kind": "Widget", "plural": "widgets"},
        "versions": [crd_version("v1", spec)],
    });
    object(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        "widgets.$N.example.org",
        json!({"spec": spec}),
    )
}

/// The CRD of [`widget`], with these fields of text in its spec.
pub(crate) fn crd_of(fields: &[&str]) -> Value {
    crd(fields.iter().map(|name| (name.to_string(), json!({"type": "string"}))).collect())
}

pub(crate) const CRD: &str = "CustomResourceDefinition/widgets.$N.example.org";

pub(crate) fn widget(name: &str, spec: Value) -> Value {
    object("$N.example.org/v1", "Widget", name, json!({"spec": spec}))
}

pub(crate) fn phase(name: &str, objects: &[Value]) -> Value {
    let objects: Vec<_> = objects.iter().map(|it| json!({"object": it})).collect();
    json!({"name": name, "objects": objects})
}

pub(crate) fn cod(phases: &[Value]) -> Value {
    let spec = json!({"template": {"spec": {"defaultNamespace": "$N", "phases": phases}}});
    object("trimtab.dev/v1alpha1", "ClusterObjectDeployment", "$N", json!({"spec": spec}))
}

pub(crate) fn cos(revision: u32, phases: &[Value]) -> Value {
    let spec =
        json!({"group": "$N", "revision": revision, "defaultNamespace": "$N", "phases": phases});
    object(
        "trimtab.dev/v1alpha1",
        "ClusterObjectSet",
        &format!("$N-{revision}"),
        json!({"spec": spec}),
    )
}

pub(crate) const CONTAINER: &str = "spec.template.spec.containers.0";

/// A path is keys and indexes, separated by dots.
pub(crate) trait Fields: Sized {
    fn at(&self, path: &str) -> &Value;
    fn with(self, path: &str, value: impl Into<Value>) -> Self;
    fn annotated(self, key: &str, value: &str) -> Self;
    /// The condition of this type if it is of the current generation, and otherwise null.
    fn condition(&self, type_: &str) -> &Value;

    fn text(&self, path: &str) -> &str {
        self.at(path).as_str().unwrap_or_default()
    }

    fn items(&self, path: &str) -> &[Value] {
        self.at(path).as_array().map_or(&[], Vec::as_slice)
    }

    fn uid(&self) -> &str {
        self.text("metadata.uid")
    }

    fn reason(&self, type_: &str) -> &str {
        self.condition(type_).text("reason")
    }

    /// Sets one of trimtab's annotations.
    fn control(self, name: &str, value: &str) -> Self {
        self.annotated(&format!("trimtab.dev/{name}"), value)
    }

    fn hook(self, events: &str) -> Self {
        self.annotated("helm.sh/hook", events)
    }

    /// The release that has labelled it.
    fn group(&self) -> &str {
        self.at("metadata.labels")["trimtab.dev/group"].as_str().unwrap_or_default()
    }
}

impl Fields for Value {
    fn at(&self, path: &str) -> &Value {
        let keys = path.split('.').filter(|key| !key.is_empty());
        keys.fold(self, |value, key| {
            key.parse::<usize>().map_or(&value[key], |index| &value[index])
        })
    }

    fn with(mut self, path: &str, value: impl Into<Value>) -> Self {
        let slot = path.split('.').fold(&mut self, |it, key| match key.parse::<usize>() {
            Ok(index) => &mut it[index],
            Err(_) => &mut it[key],
        });
        *slot = value.into();
        self
    }

    fn annotated(mut self, key: &str, value: &str) -> Self {
        self["metadata"]["annotations"][key] = value.into();
        self
    }

    fn condition(&self, type_: &str) -> &Value {
        let is_current = |it: &Value| it["observedGeneration"] == *self.at("metadata.generation");
        let mut conditions = self.items("status.conditions").iter();
        conditions.find(|it| it["type"] == type_ && is_current(it)).unwrap_or(&Value::Null)
    }
}

/// An application whose version shows in an image, a Secret, a hook and every label.
pub(crate) fn shop(version: &str, more: &[Value]) -> Vec<Value> {
    let mut objects = Vec::from_iter((0..5).map(|n| config(&format!("same-{n}"), "1")));
    objects.extend([
        deployment("web", &format!("example.org/web:{version}")),
        deployment("db", "example.org/db:1"),
        config("frozen", version).with("immutable", true).control("replace", "true"),
        secret("password", json!({"key": format!("secret-marker-{version}")})),
        job("migrate", &format!("example.org/migrate:{version}")).hook("pre-install,pre-upgrade"),
        job("bye", "v1").hook("pre-delete"),
    ]);
    objects
        .into_iter()
        .map(|it| it.with("metadata.labels.version", version))
        .chain(more.to_vec())
        .collect()
}
