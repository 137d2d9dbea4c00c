//! Rendering with no cluster.

use serde_json::{Value, json};

use crate::{Offline, chart_files::*, objects::*};

const RENDER: &str = "render $N -n $N --helm ./chart";

fn write_stack(w: &Offline, values: &Value) {
    let release =
        json!({"name": "$N", "namespace": "$N", "helm": {"chart": "./chart", "values": [values]}});
    w.file("trimtab.yaml", &json!({"name": "$N", "releases": [release]}).to_string());
}

#[tokio::test]
async fn a_password_that_lookup_keeps_must_be_given() {
    for w in Offline::with_each_helm().await {
        // None of this is a reason to refuse: the lookup finds nothing that is generated.
        chart(&w, &[pod("t{{ randNumeric 9 }}", "v1").hook("test")]);
        probe(&w, "harmless", r#"list (lookup "v1" "Namespace" "" "$N") (randAlpha 9)"#);
        w.trimtab(RENDER).await.ok();

        w.file("chart/charts/db/Chart.yaml", "{apiVersion: v2, name: db, version: 1.0.0}");
        w.file("chart/charts/db/values.yaml", "{auth: {password: '', passwordHint: ''}}");
        let secret = r#"{{- $old := (lookup "v1" "Secret" .Release.Namespace "db").data | default dict }}
{{- $password := .Values.auth.password | default ($old.password | default "" | b64dec) | default (randAlphaNum 16) }}
{apiVersion: v1, kind: Secret, metadata: {name: db}, stringData: {password: {{ quote $password }}, salt: {{ randAlpha 9 }}}}"#;
        w.file("chart/charts/db/templates/secret.yaml", secret);
        write_stack(&w, &json!({}));
        for command in [RENDER, "stack render"] {
            let run = w.trimtab(command).await.omits("salt").omits("harmless");
            let run =
                run.fails("Secret db, stringData.password: give the value db.auth.password\n");
            assert_eq!(run.stdout, "");
        }
        w.trimtab(&format!("{RENDER} --set db.auth.password=hunter2")).await.ok();
        write_stack(&w, &json!({"db": {"auth": {"password": "hunter2"}}}));
        w.trimtab("stack render").await.ok();
    }
}

#[tokio::test]
async fn each_way_of_keeping_a_generated_value_is_refused() {
    let w = Offline::new().await;
    chart(&w, &[config("a", "1")]);
    let old = r#"(lookup "v1" "Secret" .Release.Namespace "key")"#;
    let secret = |value: &str| {
        format!(
            "apiVersion: v1\nkind: Secret\nmetadata: {{name: key}}\ndata:\n  key: {{{{ {value} }}}}\n"
        )
    };
    let drawn = secret("randAlpha 9 | b64enc");
    let kept = secret(&format!(r#"dig "data" "key" (randAlpha 9 | b64enc) {old}"#));
    w.file("values.yaml", &json!({"extra": kept}).to_string());
    for (template, advice) in [
        (format!("{{{{ if not {old} }}}}\n{drawn}{{{{ end }}}}"), "no value was found"),
        (
            format!(
                "{{{{ if and .Release.IsUpgrade {old} }}}}\n{kept}{{{{ else }}}}\n{drawn}{{{{ end }}}}"
            ),
            "no value was found",
        ),
        ("{{ tpl .Values.extra . }}".to_owned(), "no value was found"),
        (
            format!("{{{{ if not .Values.existingSecret }}}}\n{kept}{{{{ end }}}}"),
            "name a Secret of your own in the value existingSecret",
        ),
    ] {
        w.file("chart/templates/secret.yaml", &template);
        let run = w.trimtab(&format!("{RENDER} --values values.yaml")).await;
        run.fails(&format!("Secret key, data.key: {advice}"));
    }
}

#[tokio::test]
async fn the_version_and_the_kinds_of_the_cluster_can_be_given() {
    let flags = "--kube-version 1.29.3 --api-versions a.example.org/v1 --api-versions b/v1/B,c/v1";
    for w in Offline::with_each_helm().await {
        chart(&w, &[]);
        let has = ["a.example.org/v1", "b/v1/B", "c/v1"]
            .map(|name| format!("(.Capabilities.APIVersions.Has {name:?})"));
        probe(&w, "seen", &format!("list .Capabilities.KubeVersion.Minor {}", has.join(" ")));
        write_stack(&w, &json!({}));
        for command in [RENDER, "stack render"] {
            w.file("rendered.yaml", &w.trimtab(&format!("{command} {flags}")).await.ok().stdout);
            let against = "plan $N -n $N --helm ./chart --against rendered.yaml";
            w.trimtab(against).await.ok().says("[29 true true true]");
            w.trimtab(&format!("{against} {flags}")).await.ok().omits("ConfigMap");
        }
    }
}

#[tokio::test]
async fn a_rendered_namespace_is_marked_to_be_kept_as_bundles_are() {
    let w = Offline::new().await;
    let file = w.manifests(&[config("a", "1")]);
    let rendered =
        w.trimtab(&format!("render $N/web -f {file} --create-namespace -o json")).await.json();
    let [namespace, bundle, _] = rendered.items("items") else { panic!("{rendered}") };
    assert_eq!(namespace["kind"], "Namespace");
    assert_eq!(
        namespace.at("metadata.annotations")["kustomize.toolkit.fluxcd.io/prune"],
        "disabled"
    );
    assert_eq!(namespace.at("metadata.annotations"), bundle.at("metadata.annotations"));
}
