//! The manifests: 60% ConfigMaps of 1 KB; 10% each Secrets, ServiceAccounts and Services; 5% each
//! Roles and Deployments with no replicas.

use std::{fs, path::Path};

use serde_json::{Value, json};

#[derive(Clone, Copy)]
pub(crate) struct Workload {
    pub(crate) prefix: &'static str,
    pub(crate) objects: usize,
    /// How many ConfigMaps hold their second value.
    pub(crate) changed: usize,
    pub(crate) is_random: bool,
}

impl Workload {
    pub(crate) fn new(objects: usize) -> Self {
        Self { prefix: "o", objects, changed: 0, is_random: false }
    }

    /// With 1% of it changed.
    pub(crate) fn upgraded(self) -> Self {
        Self { changed: self.objects.div_ceil(100), ..self }
    }

    pub(crate) fn config_maps(self) -> usize {
        self.objects * 6 / 10
    }

    pub(crate) fn manifest(self, n: usize) -> Value {
        let name = format!("{}{n}", self.prefix);
        let (api_version, kind, mut object) = match n * 100 / self.objects {
            0..60 => {
                let mut random = fastrand::Rng::with_seed(n as u64);
                let text = match self.is_random {
                    true => std::iter::repeat_with(|| random.alphanumeric()).take(1024).collect(),
                    false => "a line of text. ".repeat(64),
                };
                (
                    "v1",
                    "ConfigMap",
                    json!({"data": {"text": text, "value": if n < self.changed { "new" } else { "old" }}}),
                )
            }
            60..70 => ("v1", "Secret", json!({"data": {"key": "dmFsdWU="}})),
            70..80 => ("v1", "ServiceAccount", json!({})),
            80..90 => (
                "v1",
                "Service",
                json!({"spec": {"selector": {"app": name}, "ports": [{"port": 80}]}}),
            ),
            90..95 => (
                "rbac.authorization.k8s.io/v1",
                "Role",
                json!({"rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]}),
            ),
            _ => {
                let template = json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": "main", "image": "app"}]}});
                (
                    "apps/v1",
                    "Deployment",
                    json!({"spec": {"replicas": 0, "selector": {"matchLabels": {"app": name}}, "template": template}}),
                )
            }
        };
        object["apiVersion"] = api_version.into();
        object["kind"] = kind.into();
        object["metadata"] = json!({"name": name});
        object
    }

    pub(crate) fn manifests(self) -> impl Iterator<Item = Value> {
        (0..self.objects).map(move |n| self.manifest(n))
    }

    /// Writes a chart of it, in which the value `value` goes into the first ConfigMap.
    pub(crate) fn write_chart(self, folder: &Path) -> anyhow::Result<()> {
        fs::create_dir_all(folder.join("templates"))?;
        fs::write(folder.join("Chart.yaml"), "{apiVersion: v2, name: bench, version: 1.0.0}")?;
        let objects = self.yaml()?.replacen("value: old", "value: {{ .Values.value }}", 1);
        Ok(fs::write(folder.join("templates/all.yaml"), objects)?)
    }

    pub(crate) fn yaml(self) -> anyhow::Result<String> {
        self.manifests().map(|it| Ok(format!("---\n{}", serde_saphyr::to_string(&it)?))).collect()
    }
}
