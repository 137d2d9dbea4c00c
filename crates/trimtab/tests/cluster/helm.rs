//! Real Helm and kustomize: as input, and as what installed a release.

use serde_json::json;

use crate::{objects::*, world::*};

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

#[tokio::test]
async fn a_helm_release_is_imported_upgraded_rolled_back_and_deleted() {
    let w = World::new().await;
    write_chart(&w);
    w.helm("install $N ./chart --wait").await.ok();
    let password = w.get("Secret/password").await;
    let pods = w.list("Pod").await;

    w.trimtab("import helm $N -n $N").await.ok().says("$N-1 has rolled out");
    let adopted = w
        .until("Deployment/web", |it| {
            it.at("status.observedGeneration") == it.at("metadata.generation")
        })
        .await;
    assert_eq!(adopted.group(), w.name);
    assert_eq!((w.list("ReplicaSet").await.len(), w.list("Pod").await), (1, pods));
    w.helm("uninstall $N").await.fails("not found");

    w.trimtab("apply $N -n $N --helm ./chart --set image=v2 --set extra=false").await.ok();
    assert_eq!(w.get("Deployment/web").await.at(CONTAINER)["image"], "v2");
    assert_eq!(w.get("ConfigMap/hook").await.text("data.value"), "v2");
    assert_eq!(w.get("Secret/settings").await["data"], json!({"upgrade": "dHJ1ZQ=="}));
    assert_eq!(w.get("Secret/password").await["data"], password["data"]);

    w.trimtab("rollback $N 1").await.ok();
    assert_eq!(w.get("Deployment/web").await.at(CONTAINER)["image"], "v1");
    w.trimtab("delete $N").await.ok();
    assert!(w.list("Secret").await.is_empty() && w.list("Deployment").await.is_empty());
    assert!(w.has(CRD).await, "Helm never deletes a chart's CRDs");
}

#[tokio::test]
async fn kustomize_is_run_with_arguments_and_no_shell() {
    let w = World::new().await;
    let folder = "a;b$(c)";
    w.file(&format!("{folder}/kustomization.yaml"), "{namePrefix: dev-, resources: [a.yaml]}");
    w.file(&format!("{folder}/a.yaml"), &config("a", "1").to_string());
    w.trimtab(&format!("apply $N -n $N -k {folder}")).await.ok();
    assert!(w.has("ConfigMap/dev-a").await);
    w.trimtab("apply $N -n $N -k missing").await.fails("kustomize failed");
}
