//! Plans as people review them, and applying exactly what was reviewed.

mod browser;
mod saved;
mod workflows;

use serde_json::{Value, json};

use crate::{objects::*, scopes::*, world::*};

fn role(verbs: &[&str]) -> Value {
    let rules = json!([{"apiGroups": [""], "resources": ["secrets"], "verbs": verbs}]);
    object("rbac.authorization.k8s.io/v1", "Role", "reader", json!({"rules": rules}))
}

#[tokio::test]
async fn a_plan_opens_with_what_matters_and_folds_what_repeats() {
    let w = World::new().await;
    w.apply(&shop("1", &[role(&["get"]), idle_claim("data")])).await;
    let next = shop("2", &[role(&["get", "list"])]);
    let text = w.plan(&next, "").await.ok().omits("secret-marker").omits("same-0").stdout;
    let (summary, details) = text.split_once("\n\n").unwrap();
    let mut summary = summary.lines();
    for start in [
        "Plan for $N-2: 9 to update, 2 to replace, 1 to delete, and 1 stored hook to change.",
        "Needs --allow-destroy: delete PersistentVolumeClaim $N/data",
        "Deleted: PersistentVolumeClaim data",
        "Deleted and made again: ConfigMap frozen",
        "Restarts: Deployment web",
        "Images:",
        "  example.org/migrate:1 → example.org/migrate:2  (Job migrate)",
        "  example.org/web:1 → example.org/web:2  (Deployment web)",
        "Rights gained: Role reader: list on secrets",
        "Hooks: pre-hooks: Job migrate",
        "Hooks for later: pre-delete: change Job bye",
    ] {
        assert!(summary.next().unwrap().starts_with(&w.expand(start)), "{start}:\n{text}");
    }
    assert!(details.contains(r#"metadata.labels.version: "1" → "2"  (10 objects)"#), "{text}");
    w.plan(&next, "--full").await.ok().says("same-0").omits("objects)").omits("secret-marker");
    for format in ["markdown", "html", "json", "yaml"] {
        let run = w.plan(&next, &format!("-o {format}")).await.ok().says("example.org/web:2");
        run.omits("secret-marker").omits("c2VjcmV0LW1hcmtlci0");
    }

    w.try_apply(&next, "--allow-destroy").await.ok();
    w.trimtab("diff $N 1 2")
        .await
        .ok()
        .says("Restarts: Deployment web")
        .says("objects)")
        .omits("secret-marker");
    w.trimtab("diff $N 1 2 -o markdown").await.ok().says("```diff");
    assert_eq!(w.trimtab("diff $N 1 2 -o json").await.json().items("").len(), 12);
}

async fn a_check_fails_just_when_apply_would_be_refused(scope: ApiScope) {
    let w = World::new().await.in_scope(scope).await;
    let kept = config("a", "1");
    w.apply(&[kept.clone(), idle_claim("data")]).await;
    let invalid = service("web").with("spec.ports.0.port", 70_000);
    let mut audit = w.audit().await;
    let (dropped, bad) = (vec![kept.clone()], vec![kept, idle_claim("data"), invalid]);
    w.plan(&dropped, "").await.ok();
    w.plan(&dropped, "--check").await.fails("apply would be refused").says("Plan for");
    w.plan(&dropped, "--check --allow-destroy").await.ok();
    w.plan(&bad, "--check").await.fails("70000");
    w.plan(&bad, "--check --skip-gates").await.ok();
    assert!(all_writes(&mut audit).await.is_empty());
}
in_both_scopes!(a_check_fails_just_when_apply_would_be_refused);

#[tokio::test]
async fn a_dry_run_prints_the_plan_and_changes_nothing() {
    let w = World::new().await;
    w.apply(&shop("1", &[])).await;
    w.apply(&shop("2", &[config("new", "1")])).await;
    let mut audit = w.audit().await;
    let plan = w.plan(&shop("3", &[]), "").await.ok().stdout;
    assert_eq!(w.try_apply(&shop("3", &[]), "--dry-run").await.ok().stdout, plan);
    let rollback = w.trimtab("rollback $N --dry-run").await.ok().says("Plan for $N-3");
    rollback.says("example.org/web:2 → example.org/web:1").says("- delete ConfigMap $N/new");
    w.trimtab("delete $N --dry-run")
        .await
        .ok()
        .says("- delete Deployment $N/web")
        .says("pre-delete: Job bye");
    w.trimtab("delete $N --dry-run --no-hooks -o markdown")
        .await
        .ok()
        .says("### Plan for deleting")
        .omits("bye");
    w.trimtab("delete $N --dry-run --orphan").await.ok().says("to keep").omits("to delete");
    w.trimtab("delete $N -o markdown").await.fails("--dry-run");
    assert!(all_writes(&mut audit).await.is_empty());

    let planned = w.trimtab("delete $N --dry-run --no-hooks -o json").await.json();
    let planned = planned.items("changes").iter();
    let mut planned = Vec::from_iter(
        planned.map(|it| format!("Delete {}s/{}", it.text("kind").to_lowercase(), it.text("name"))),
    );
    w.trimtab("delete $N --no-hooks").await.ok();
    let mut written = managed_writes(&mut audit).await;
    planned.sort();
    written.sort();
    assert_eq!(planned, written);
}

#[tokio::test]
async fn a_plan_with_no_input_is_the_one_that_waits_for_approval() {
    let w = World::controlled().await;
    w.sync(&[deployment("web", "v1")], "").await;
    w.rolled_out().await;
    w.trimtab("plan $N").await.fails("no plan of $N waits");
    w.sync(&[deployment("web", "v2")], "mode: Approve").await;
    let waiting = w.reaches(COD, "Progressing", "AwaitingApproval").await;
    let approve = format!("approve $N {}", waiting.text("status.planHash"));
    w.trimtab("plan $N")
        .await
        .ok()
        .says("Images: v1 → v2")
        .says(&format!("To go ahead: trimtab {approve}"));
    w.trimtab("plan $N --out file").await.fails("--filename");
    w.trimtab(&approve).await.ok();
}
