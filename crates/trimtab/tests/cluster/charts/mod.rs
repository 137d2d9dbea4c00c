//! Charts, rendered by real Helm.

mod compatibility;
mod exact;
mod generated;
mod hooks;
mod import;
mod oracle;
mod registry;
mod rendering;
mod values;

use serde_json::{Value, json};

pub(crate) use crate::chart_files::{chart, probe};
use crate::{objects::*, world::*};

pub(crate) const APPLY: &str = "apply $N -n $N --timeout 90s --helm ./chart";

pub(crate) async fn probed(w: &World, name: &str) -> String {
    w.get(&format!("ConfigMap/{name}")).await["data"]["value"].as_str().expect(name).to_owned()
}

/// Writes an executable script.
pub(crate) fn script(w: &World, name: &str, text: &str) -> std::path::PathBuf {
    let path = w.file(name, &format!("#!/bin/sh\n{text}\n"));
    std::fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    path
}

/// A chart that generates a password and keeps it, with a CRD, a hook and an optional field.
pub(crate) fn write_chart(w: &World) {
    w.file("chart/Chart.yaml", "{apiVersion: v2, name: shop, version: 1.0.0}");
    w.file("chart/values.yaml", "{image: v1, extra: true}");
    w.file("chart/crds/widgets.yaml", &crd(json!({})).to_string());
    w.file("chart/templates/web.yaml", &deployment("web", "{{ .Values.image }}").to_string());
    w.file(
        "chart/templates/hook.yaml",
        &config("hook", "{{ .Values.image }}").hook("pre-upgrade").to_string(),
    );
    w.file(
        "chart/templates/settings.yaml",
        r#"{{- $old := lookup "v1" "Secret" .Release.Namespace "password" }}
apiVersion: v1
kind: Secret
metadata: {name: password}
data:
  key: {{ if $old }}{{ $old.data.key }}{{ else }}{{ randAlphaNum 16 | b64enc }}{{ end }}
---
apiVersion: v1
kind: Secret
metadata: {name: settings}
stringData:
  upgrade: "{{ .Release.IsUpgrade }}"
  {{ if .Values.extra }}extra: here{{ end }}
"#,
    );
}
