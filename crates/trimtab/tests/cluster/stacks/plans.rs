//! One plan for a stack, and applying it.

use super::*;
use crate::{
    charts::{chart, probe, probed},
    scopes::*,
};

in_both_scopes!(a_saved_plan_applies_exactly_unless_a_release_has_changed);

/// The first brings a kind and a namespace. The chart asks for that kind.
fn layers(w: &World) -> [Value; 3] {
    chart(w, &[widget("of-chart", json!({"size": "1"}))]);
    probe(w, "served", r#".Capabilities.APIVersions.Has "$N.example.org/v1/Widget""#);
    let resource = widget("plain", json!({"size": "1"})).with("metadata.namespace", "$N-apps");
    [
        release(w, "base", &[crd_of(&["size"]), namespace("$N-apps")], &[]),
        release(w, "resources", &[resource], &["base"]),
        of_chart(w, "chart", &["resources"]),
    ]
}

#[tokio::test]
async fn a_stack_is_planned_on_an_empty_cluster_in_every_format() {
    let w = World::on(Plane::of(trimtab_testenv::ControlPlane::start().await.unwrap())).await;
    write(&w, &layers(&w));
    let mut audit = w.audit().await;
    for format in ["text", "markdown", "html", "json"] {
        let run = w.trimtab(&format!("stack plan --check --out plan.json -o {format}")).await;
        run.ok().says("$N-resources").says("plain").says("of-chart");
    }
    assert_eq!(all_writes(&mut audit).await.len(), 0);
    w.trimtab("stack apply --plan plan.json").await.ok().says("3 rolled out.");
    assert_eq!(probed(&w, "served").await, "true");
    w.trimtab("stack apply").await.ok().says("3 unchanged.");
    w.trimtab("stack delete").await.ok().says("3 deleted.");
    assert!(!w.has(CRD).await);
}

#[tokio::test]
async fn all_that_can_be_checked_is_checked_before_the_first_write() {
    let w = World::new().await;
    w.put(&config("theirs", "1")).await;
    chart(&w, &[config("broken", "{{ fail `no good` }}")]);
    let mut audit = w.audit().await;
    for (last, why) in [
        (
            release(&w, "last", &[service("web").with("spec.ports.0.port", 0)], &["first"]),
            "spec.ports[0].port",
        ),
        (
            release(
                &w,
                "last",
                &[
                    namespace("$N-new"),
                    service("web")
                        .with("spec.ports.0.port", 0)
                        .with("metadata.namespace", "$N-new"),
                ],
                &["first"],
            ),
            "spec.ports[0].port",
        ),
        (release(&w, "last", &[config("theirs", "2")], &["first"]), "--adopt"),
        (release(&w, "last", &[widget("unknown", json!({}))], &["first"]), "does not serve"),
        (simple(&w, "last", &["first"]).with("namespace", "$N-absent"), "$N-absent"),
        (simple(&w, "last", &["first"]).with("files.0", "absent.yaml"), "absent.yaml"),
        (of_chart(&w, "last", &["first"]), "no good"),
    ] {
        apply(&w, &[simple(&w, "first", &[]), last], "").await.fails(why).says("$N-last: ");
        assert_eq!(all_writes(&mut audit).await.len(), 0, "{why}");
    }
}

async fn a_saved_plan_applies_exactly_unless_a_release_has_changed(scope: ApiScope) {
    let w = World::new().await.in_scope(scope).await;
    apply(&w, &[simple(&w, "a", &[]), simple(&w, "old", &[])], "").await.ok();
    chart(&w, &[]);
    probe(&w, "random", "randAlphaNum 16");
    write(&w, &[release(&w, "a", &[config("a", "2")], &[]), of_chart(&w, "b", &["a"])]);
    let save = "stack plan --prune --out plan.json -o json";
    w.trimtab(save).await.ok().says("holds the values of Secrets");
    w.trimtab("apply $R --plan plan.json").await.fails("is not from");

    w.patch("ConfigMap/a", json!({"data": {"value": "edited"}})).await;
    let mut audit = w.audit().await;
    w.trimtab("stack apply --plan plan.json").await.fails("stale").says("ConfigMap $N/a");
    assert_eq!(managed_writes(&mut audit).await, [""; 0]);

    let plan = w.trimtab(save).await.json();
    // Neither the file nor the chart is read again.
    w.file("trimtab.yaml", "");
    let run = w.trimtab("stack apply --plan plan.json -o json").await.ok();
    assert_eq!(outcomes(&w, &run), "a=RolledOut b=RolledOut old=Deleted");
    assert!(plan.to_string().contains(&probed(&w, "random").await), "{plan}");
}

#[tokio::test]
async fn a_plan_hash_ties_an_apply_to_the_whole_plan() {
    let w = World::new().await;
    let stack = |value| [simple(&w, "a", &[]), release(&w, "b", &[config("b", value)], &["a"])];
    write(&w, &stack("1"));
    let flag =
        format!("--plan-hash {}", w.trimtab("stack plan -o json").await.json().text("planHash"));
    apply(&w, &stack("2"), &flag).await.fails("no longer has the hash");
    assert!(!w.has("ConfigMap/a").await);
    apply(&w, &stack("1"), &flag).await.ok();
}

#[tokio::test]
async fn a_chart_that_reads_what_its_need_makes_is_rendered_again_or_is_stale() {
    let w = World::new().await;
    chart(&w, &[]);
    probe(&w, "copy", r#"lookup "v1" "ConfigMap" "$N" "a" | dig "data" "value" "none""#);
    let stack = |value| {
        [
            release(&w, "a", &[config("a", value)], &[]),
            of_chart(&w, "b", &["a"]),
            simple(&w, "c", &["b"]),
        ]
    };
    write(&w, &stack("first"));
    w.trimtab("stack plan --out plan.json").await.ok();
    let run = w.trimtab("stack apply --plan plan.json -o json").await.fails("stale").says("lookup");
    assert_eq!(outcomes(&w, &run), "a=RolledOut b=Failed c=Skipped");
    assert!(!w.has("ConfigMap/copy").await);

    // A hash stands for one rendering too.
    write(&w, &stack("second"));
    let hash = w.trimtab("stack plan -o json").await.json().text("planHash").to_owned();
    w.trimtab(&format!("stack apply --plan-hash {hash}")).await.fails("stale");

    for value in ["third", "fourth"] {
        apply(&w, &stack(value), "").await.ok();
        assert_eq!(probed(&w, "copy").await, value);
    }
}
