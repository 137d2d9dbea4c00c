//! A plan has all that a call changes, and what was given stays given.

use std::slice::from_ref;

use serde_json::{Value, json};

use crate::{
    charts::{APPLY, chart, probe, probed},
    objects::*,
    scopes::*,
    world::*,
};

const KEEP: &str = "{rules: [{select: {name: a}, deletionPolicy: orphan}]}";

#[tokio::test]
async fn settings_rules_hooks_and_the_charts_version_are_shown_counted_and_hashed() {
    let w = World::new().await;
    let a = config("a", "1");
    chart(&w, from_ref(&a));
    w.trimtab(APPLY).await.ok();
    let plan = async |flags: &str| {
        w.trimtab(&format!("plan $N -n $N --helm ./chart --exit-code {flags}")).await
    };
    let unchanged = plan("-o json").await.json().text("planHash").to_owned();

    let check = async |flags: &str, shown: &str| {
        for format in ["text", "markdown", "html"] {
            let run = plan(&format!("{flags} -o {format}")).await.says(shown);
            assert_eq!(run.code, Some(1), "{shown}");
        }
        let stale = format!("{APPLY} {flags} --plan-hash {unchanged}");
        w.trimtab(&stale).await.fails("no longer has the hash");
    };
    for (rules, shown) in [
        ("guardData: false", "guardData: true → false"),
        ("mode: Observe", "mode: Enforce → Observe"),
        ("allowLosses: [d00000000000]", "d00000000000"),
        ("rules: [{select: {name: later}, wave: 3}]", "rules[0].wave: (none) → 3"),
    ] {
        w.file("rules.yaml", rules);
        check("--rules rules.yaml", shown).await;
    }
    chart(&w, &[a.clone(), job("wipe", "v1").hook("pre-delete")]);
    check("", "pre-delete: add Job wipe").await;
    chart(&w, from_ref(&a));
    w.file("chart/Chart.yaml", "{apiVersion: v2, name: shop, version: 1.1.0}");
    check("", "shop 1.0.0 → 1.1.0").await;

    let hash =
        serde_json::from_str::<Value>(&plan("-o json").await.stdout).unwrap()["planHash"].take();
    w.trimtab(&format!("{APPLY} --plan-hash {}", hash.as_str().unwrap())).await.ok();
    assert_eq!(plan("-o json").await.json()["planHash"], unchanged);
}

#[tokio::test]
async fn an_approval_fits_the_settings_and_hooks_that_were_planned() {
    let w = World::controlled().await;
    w.apply(&[config("a", "1")]).await;
    w.file(
        "rules.yaml",
        "{mode: Approve, guardData: false, rules: [{select: {kind: Job}, wait: false}]}",
    );
    let next = [config("a", "2")];
    let planned = w.plan(&next, "--rules rules.yaml -o json").await.json();
    let waiting = w.try_apply(&next, "--rules rules.yaml -o json").await.json();
    assert_eq!(waiting["planHash"], planned["planHash"]);

    let hooked = [config("a", "2"), job("wipe", "v1").hook("pre-delete")];
    let replanned = w.plan(&hooked, "-o json").await.json();
    w.try_apply(&hooked, "").await.ok();
    w.trimtab("plan $N")
        .await
        .ok()
        .says("pre-delete: add Job wipe")
        .says("guardData: true → false");
    let first =
        format!("plan $N-new -n $N -f {} --rules rules.yaml", w.manifests(&[config("b", "1")]));
    w.trimtab(&first).await.ok().omits("bundle is lost");
    let approve =
        async |plan: &Value| w.trimtab(&format!("approve $N {}", plan.text("planHash"))).await;
    approve(&planned).await.fails("is not the plan that waits");
    approve(&replanned).await.ok().says("has rolled out");
}

async fn rules_and_values_stay_until_they_are_reset(scope: ApiScope) {
    let w = World::new().await.in_scope(scope).await;
    let apply =
        async |flags: &str| w.trimtab(&format!("apply $R -n $N --helm ./chart {flags}")).await.ok();
    let policy = async || {
        w.get("ConfigMap/a").await["metadata"]["annotations"]["trimtab.dev/deletion-policy"].take()
    };
    chart(&w, &[config("a", "1")]);
    w.file("chart/values.yaml", "env: dev");
    probe(&w, "env", ".Values.env");
    w.file("rules.yaml", KEEP);
    apply("--set env=prod --rules rules.yaml").await;

    let mut audit = w.audit().await;
    apply("").await.says("up to date");
    assert_eq!(managed_writes(&mut audit).await, [""; 0]);
    chart(&w, &[config("a", "2")]);
    apply("").await.omits("warning");
    assert_eq!((probed(&w, "env").await, policy().await), ("prod".to_owned(), json!("orphan")));
    apply("--reset-values").await;
    assert_eq!((probed(&w, "env").await, policy().await), ("dev".to_owned(), json!("orphan")));

    // Manifests keep them too.
    w.apply(&[config("a", "3")]).await;
    assert_eq!(policy().await, "orphan");
    w.try_apply(&[config("a", "3")], "--reset-rules").await.ok();
    assert_eq!(policy().await, Value::Null);
}
in_both_scopes!(rules_and_values_stay_until_they_are_reset);

#[tokio::test]
async fn a_mark_is_not_dropped_where_the_rules_were_never_stored() {
    let w = World::controlled().await;
    w.sync(&[config("a", "1")], KEEP).await;
    w.rolled_out().await;
    let hotfix = [config("a", "2")];
    w.plan(&hotfix, "").await.fails("trimtab.dev/deletion-policy of ConfigMap $N/a");
    w.try_apply(&hotfix, "--skip-gates").await.fails("--reset-rules");
    w.try_apply(&hotfix, "--rules sync.yaml").await.ok();
    w.apply(&[config("a", "3")]).await;
    w.trimtab("delete $N").await.ok();
    assert!(w.has("ConfigMap/a").await);
}

#[tokio::test]
async fn what_leaves_a_stacks_file_goes_but_for_a_mode_that_it_never_gave() {
    let w = World::new().await;
    let manifests = w.manifests(&[config("a", "1")]);
    let apply = async |rules: Value| {
        let release =
            json!({"name": "$N", "namespace": "$N", "files": [manifests], "rules": rules});
        w.file("trimtab.yaml", &json!({"name": "$N", "releases": [release]}).to_string());
        w.trimtab("stack apply").await.ok();
        w.get(COD).await["spec"].take()
    };
    let rules = json!([{"select": {"name": "a"}, "deletionPolicy": "orphan"}]);
    let spec = apply(json!({"guardData": false, "revisionHistoryLimit": 9, "rules": rules})).await;
    assert_eq!((&spec["guardData"], &spec["revisionHistoryLimit"]), (&json!(false), &json!(9)));

    w.apply(&[config("a", "2")]).await.says("the next `trimtab stack apply` undoes this");
    assert!(w.get("ConfigMap/a").await.to_string().contains("orphan"));

    let spec = apply(json!({})).await;
    assert_eq!((&spec["guardData"], &spec["revisionHistoryLimit"]), (&Value::Null, &json!(5)));
    assert!(!w.get("ConfigMap/a").await.to_string().contains("orphan"));
    assert_eq!(apply(json!({"mode": "Approve"})).await["mode"], "Approve");
    assert_eq!(apply(json!({})).await["mode"], "Enforce");
    w.patch(COD, json!({"spec": {"mode": "Observe"}})).await;
    assert_eq!(apply(json!({})).await["mode"], "Observe");
}
