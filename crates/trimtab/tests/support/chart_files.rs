//! Writing small charts.

use serde_json::Value;

use super::workdir::Workdir;

/// Writes a chart whose one template has these objects.
pub(crate) fn chart(w: &Workdir, objects: &[Value]) {
    w.file("chart/Chart.yaml", "{apiVersion: v2, name: shop, version: 1.0.0, appVersion: '2.0'}");
    w.file(
        "chart/templates/all.yaml",
        &String::from_iter(objects.iter().map(|it| format!("---\n{it}\n"))),
    );
}

/// Writes a template for a ConfigMap whose `value` is what `pipeline` gives.
pub(crate) fn probe(w: &Workdir, name: &str, pipeline: &str) {
    let head = format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {name}}}");
    w.file(
        &format!("chart/templates/{name}.yaml"),
        &format!("{head}\ndata:\n  value: {{{{ {pipeline} | quote }}}}\n"),
    );
}
