//! Jobs and hooks.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};
use trimtab_testenv::{Fate, PodState, Proxy};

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

#[tokio::test]
async fn a_job_that_deletes_itself_after_its_command_was_killed_is_reported_and_not_run_again() {
    let check = async |job: Value| {
        let w = World::new().await;
        w.node.set(|_| PodState::Pending);
        let objects = [job.with("spec.ttlSecondsAfterFinished", 0)];
        // Nothing that the command writes after the Job arrives, as if it were killed at that moment.
        let is_dead = AtomicBool::new(false);
        let rule = move |method: &str, uri: &str| {
            let is_create = method == "PATCH" && uri.contains("/jobs/") && !uri.contains("dryRun");
            let was_dead = is_dead.fetch_or(is_create, Ordering::SeqCst);
            if was_dead { Fate::Refuse(503) } else { Fate::Pass }
        };
        let proxy = Proxy::start(&w.user, rule).await.unwrap();
        let killed = w.spawn(proxy.user(), &format!("apply {}", w.input(&objects)));
        w.until("Job/migrate", Value::is_object).await;
        drop(killed);
        w.node.set(PodState::healthy);
        w.gone("Job/migrate").await;

        let mut audit = w.audit().await;
        w.try_apply(&objects, "").await.fails("it is unknown whether it has run");
        assert_eq!(managed_writes(&mut audit).await, [""; 0]);
        w.apply(&objects).await;
        assert_eq!(managed_writes(&mut audit).await, ["Patch jobs/migrate"]);
    };
    tokio::join!(check(job("migrate", "v1")), check(job("migrate", "v1").hook("pre-install")));
}

#[tokio::test]
async fn a_job_that_the_server_refused_is_known_not_to_have_run() {
    let w = World::new().await;
    let objects = [job("migrate", "v1").with("spec.ttlSecondsAfterFinished", 0)];
    let rule = |method: &str, uri: &str| {
        let is_create = method == "PATCH" && uri.contains("/jobs/") && !uri.contains("dryRun");
        if is_create { Fate::Refuse(422) } else { Fate::Pass }
    };
    let proxy = Proxy::start(&w.user, rule).await.unwrap();
    w.trimtab_as(proxy.user(), &format!("apply {}", w.input(&objects))).await.fails("422");
    w.apply(&objects).await.says("has rolled out");
}

#[tokio::test]
async fn argo_cds_hooks_run_in_their_order_in_each_revision() {
    let w = World::new().await;
    let release = |value| {
        let hooks = ["PostSync", "Sync", "PreSync", "PostDelete", "SyncFail", "Skip"].map(|hook| {
            job(&hook.to_lowercase(), "v1")
                .annotated("argocd.argoproj.io/hook", hook)
                .annotated("argocd.argoproj.io/hook-delete-policy", "HookSucceeded")
        });
        [&hooks[..], &[config("a", value)]].concat()
    };
    let mut audit = w.audit().await;
    for value in ["1", "2"] {
        w.apply(&release(value)).await.says("Job postdelete: skipped");
        let expected = "Patch jobs/presync, Delete jobs/presync, Patch configmaps/a, Patch jobs/sync, Delete jobs/sync, Patch jobs/postsync, Delete jobs/postsync";
        assert_eq!(managed_writes(&mut audit).await.join(", "), expected);
    }
    w.file("got.yaml", &w.trimtab("get $N").await.ok().stdout);
    let plan = w.trimtab("plan $N -n $N -f got.yaml -o json").await.json();
    let phases = Vec::from_iter(plan.items("changes").iter().map(|it| it.text("phase")));
    assert_eq!(phases, ["pre-hooks", "workloads", "post-hooks"]);
}
