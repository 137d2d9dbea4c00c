//! Patches, which real kustomize applies.

use super::{secrets::encrypt, *};
use crate::charts::{chart, probed};

#[tokio::test]
async fn patches_change_a_charts_objects_and_one_that_matches_nothing_is_refused() {
    let w = World::new().await;
    let texts = json!({"a": "no", "b": "0755", "c": "1e3", "d": "two\n lines\n", "e": "", "f": "2001-02-03", "g": "1_000", "h": "0o7", "i": "x\ty", "j": " x\ny"});
    let untouched = object("v1", "ConfigMap", "texts", json!({"data": texts}));
    let strategy = json!({"rollingUpdate": {"maxSurge": "25%"}});
    let hook = config("twin", "hook").hook("pre-delete");
    chart(
        &w,
        &[
            deployment("web", "v1").with("spec.strategy", strategy),
            config("twin", "1"),
            hook,
            config("extra", "1"),
            untouched,
        ],
    );
    w.file("replicas.yaml", "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: web}\nspec:\n  replicas: ${vars.count}\n  strategy: {rollingUpdate: {maxSurge: 1}}\n");
    let patches = json!([
        {"path": "replicas.yaml"},
        {"target": {"kind": "ConfigMap", "namespace": "$N"}, "patch": "- {op: add, path: /data/added, value: 'yes'}"},
        {"target": {"name": "extra"}, "patch": {"$patch": "delete"}},
    ]);
    let stack = |patches| {
        file(&[of_chart(&w, "web", &[]).with("patches", patches)]).with("vars", json!({"count": 3}))
    };
    w.file("trimtab.yaml", &stack(patches).to_string());
    w.trimtab("stack apply").await.ok();
    let web = w.get("Deployment/web").await;
    assert_eq!([web.at("spec.replicas"), web.at("spec.strategy.rollingUpdate.maxSurge")], [3, 1]);
    assert_eq!(w.get("ConfigMap/texts").await["data"], texts.with("added", "yes"));
    assert!(!w.has("ConfigMap/extra").await);
    w.trimtab("get $N-web").await.ok().omits("trimtab.dev/patch");
    w.trimtab("stack plan --exit-code").await.ok();

    for (patch, why) in [
        (
            json!({"target": {"kind": "Deploymnet"}, "patch": {"spec": {}}}),
            "trimtab.yaml:1: this patch matches no object",
        ),
        (json!({"patch": config("absent", "1")}), "this patch matches no object"),
        (
            json!({"target": {"name": "web"}, "patch": [{"op": "remove", "path": "/spec/absent"}]}),
            "trimtab.yaml:1: kustomize failed",
        ),
        (json!({"patch": []}), "a JSON patch needs a target"),
    ] {
        w.file("trimtab.yaml", &stack(json!([patch])).to_string());
        w.trimtab("stack apply").await.fails(why);
    }
    w.file("empty/kustomization.yaml", "{resources: [], namePrefix: a}");
    apply(&w, &[of_chart(&w, "web", &[]).with("kustomize", "empty")], "")
        .await
        .fails("kustomize builds nothing");
}

#[tokio::test]
async fn a_patch_reaches_a_stored_hook_and_takes_away_no_object_and_no_protection() {
    let w = World::new().await;
    let local =
        config("local", "{{ randAlpha 9 }}").annotated("config.kubernetes.io/local-config", "true");
    chart(&w, &[local, config("backup", "old").hook("pre-delete")]);
    w.file("chart/crds/widgets.yaml", &crd(json!({})).to_string());
    let replace = json!([{"op": "add", "path": "/metadata/annotations", "value": {"a": "b"}}]);
    let mut patches =
        vec![json!({"target": {"kind": "CustomResourceDefinition"}, "patch": replace})];
    let web = of_chart(&w, "web", &[]).with("rules", json!({"keepGenerated": true}));
    apply(&w, &[web.clone().with("patches", json!(patches))], "").await.ok();
    assert!(w.has("ConfigMap/local").await);
    w.trimtab("stack delete --dry-run").await.ok().says("keep CustomResourceDefinition");

    patches.push(json!({"patch": config("backup", "new")}));
    apply(&w, &[web.with("patches", json!(patches))], "").await.ok();
    w.trimtab("stack delete --dry-run").await.ok().says("data.value: \"new\"");
}

#[tokio::test]
async fn a_secret_that_a_patch_copies_stays_hidden() {
    let w = World::new().await;
    chart(&w, &[config("a", "pin {{ .Values.pin }};")]);
    encrypt(&w, json!({"pin": "73"})).await;
    let operations = json!([{"op": "copy", "from": "/data/value", "path": "/data/copy"}, {"op": "replace", "path": "/metadata/name", "value": "b"}]);
    let patches = json!([{"target": {"name": "a"}, "patch": operations}]);
    write(
        &w,
        &[of_chart(&w, "web", &[])
            .with("helm.secrets", json!(["secrets.yaml"]))
            .with("patches", patches)],
    );
    w.trimtab("stack plan --full").await.ok().says("data.copy").omits("73;");
    w.trimtab("stack apply").await.ok();
    assert_eq!(probed(&w, "b").await, "pin 73;");
}
