//! Jobs and hooks.

use serde_json::{Value, json};
use trimtab_testenv::PodState;

use crate::{objects::*, world::*};

#[tokio::test]
async fn what_has_finished_is_not_run_again_and_what_vanished_has_not_succeeded() {
    let w = World::new().await;
    let runs = [job("migrate", "v1").with("spec.ttlSecondsAfterFinished", 0), pod("once", "v1")];
    w.apply(&runs).await;
    w.gone("Job/migrate").await;
    w.delete("Pod/once").await;
    w.assert_quiet(&runs).await;
    let mut audit = w.audit().await;
    w.apply(&[&runs[..], &[config("a", "1")]].concat()).await;
    assert_eq!(managed_writes(&mut audit).await, ["Patch configmaps/a"]);

    let slow = [job("migrate", "pending")];
    w.begin_apply(&slow).await;
    w.delete("Job/migrate").await;
    w.try_apply(&slow, "").await.fails("deleted before it was seen to finish");
}

#[tokio::test]
async fn hooks_run_by_operation_once_for_each_revision_in_weight_order() {
    let w = World::new().await;
    let weighted =
        |name, weight| job(name, "v1").hook("pre-upgrade").annotated("helm.sh/hook-weight", weight);
    let release = |value| {
        [
            config("a", value),
            job("install", "v1")
                .hook("post-install")
                .annotated("helm.sh/hook-delete-policy", "hook-succeeded"),
            weighted("early", "10"),
            weighted("late", "-2"),
            pod("undo", "v1").hook("pre-rollback"),
            pod("test", "v1").hook("test"),
        ]
    };
    let mut audit = w.audit().await;
    w.apply(&release("1")).await;
    assert_eq!(
        managed_writes(&mut audit).await,
        ["Patch configmaps/a", "Patch jobs/install", "Delete jobs/install"]
    );
    w.assert_quiet(&release("1")).await;
    w.apply(&release("2")).await;
    assert_eq!(
        managed_writes(&mut audit).await,
        ["Patch jobs/late", "Patch jobs/early", "Patch configmaps/a"]
    );
    w.apply(&release("3")).await;
    let again = [
        "Delete jobs/late",
        "Patch jobs/late",
        "Delete jobs/early",
        "Patch jobs/early",
        "Patch configmaps/a",
    ];
    assert_eq!(managed_writes(&mut audit).await, again);
    w.trimtab("rollback $N").await.ok();
    assert_eq!(managed_writes(&mut audit).await, ["Patch pods/undo", "Patch configmaps/a"]);

    let adopting = World::new().await;
    adopting.put(&config("a", "1")).await;
    adopting.try_apply(&release("1"), "--adopt").await.ok();
    assert!(adopting.has("Job/late").await);
}

#[tokio::test]
async fn a_failed_run_fails_at_once_and_is_retried_by_the_next_apply() {
    for run in [job("migrate", "fails"), pod("migrate", "fails").hook("pre-install")] {
        let w = World::new().await;
        let objects = [run, config("a", "1")];
        w.try_apply(&objects, "")
            .await
            .fails("ObjectsFailed")
            .says("exited with code 1")
            .says("simulated");
        let failed = w.list("Pod").await.remove(0);
        w.node.set(PodState::healthy);
        w.apply(&objects).await.says("$N-1 has rolled out");
        w.until(&format!("Pod/{}", failed.text("metadata.name")), |it: &Value| {
            it.uid() != failed.uid()
        })
        .await;
        assert_eq!(
            w.list("Pod").await.iter().map(|it| it.at("status.phase")).collect::<Vec<_>>(),
            [&json!("Succeeded")]
        );
    }
}
