//! `onFailure` and `failFastAfter`, when no command is there to carry them out.

use serde_json::{Value, json};

use trimtab_testenv::PodState;

use crate::{objects::*, scopes::*, world::*};

async fn image(w: &World) -> String {
    w.get("Deployment/web").await.text("spec.template.spec.containers.0.image").to_owned()
}

async fn revisions(w: &World) -> usize {
    w.trimtab("history $N -o json").await.json().as_array().unwrap().len()
}

#[tokio::test]
async fn the_controller_rolls_back_for_a_pipeline_that_was_killed() {
    let w = World::controlled().await;
    w.node.set(crashes_if_unready);
    w.apply(&[deployment("web", "v1")]).await;

    let command = format!(
        "apply {} --rollback-on-failure --fail-fast-after 3s",
        w.input(&[deployment("web", "unready")])
    );
    tokio::select! {
        run = w.trimtab(&command) => panic!("{run:?}"),
        _ = w.until("ClusterObjectSet/$N-2", Value::is_object) => {}
    }
    w.until("ClusterObjectSet/$N-3", |set| set.at("status.completedAt").is_string()).await;
    assert_eq!(image(&w).await, "v1");
    w.trimtab("history $N").await.ok().says("rolled back on failure").says("CrashLoopBackOff");
}

#[tokio::test]
async fn a_template_that_was_rolled_back_is_tried_again_only_by_a_command_or_a_change() {
    let w = World::controlled().await;
    let (rules, good) = ("onFailure: RollBack", [deployment("web", "v1")]);
    let bad = [deployment("web", "v2"), job("migrate", "fails").control("wave", "1")];
    w.sync(&good, rules).await;
    w.rolled_out().await;

    w.sync(&bad, rules).await;
    w.reaches(COD, "Progressing", "RolledBack").await;
    w.until("ClusterObjectSet/$N-3", |set| set.at("status.completedAt").is_string()).await;
    w.trimtab("status $N").await.says("RolledBack").says("Job $N/migrate");

    // The GitOps tool writes it again, with a setting that shows when the controller has seen that.
    w.sync(&bad, &format!("{{{rules}, revisionHistoryLimit: 9}}")).await;
    w.reaches(COD, "Progressing", "RolledBack").await;
    w.assert_repairs("Deployment/web").await;
    assert_eq!((image(&w).await, revisions(&w).await), ("v1".to_owned(), 3));

    w.try_apply(&bad, "--rules sync.yaml").await.fails("rolled back to revision 3");
    assert_eq!((image(&w).await, revisions(&w).await), ("v1".to_owned(), 5));
    w.sync(&[deployment("web", "v3")], rules).await;
    w.rolled_out().await;
    assert_eq!(image(&w).await, "v3");
}

#[tokio::test]
async fn a_rollout_that_passes_its_deadline_is_rolled_back_and_a_pause_stops_that_clock() {
    let w = World::alone().await;
    w.set_delay(Delay::DeadlineMinute, std::time::Duration::from_secs(3));
    let _controller = w.controller().await;
    w.sync(&[deployment("web", "v1")], "{}").await;
    w.rolled_out().await;
    w.sync(&[deployment("web", "unready")], "onFailure: RollBack").await;
    w.until("Pod/", |pod| pod.text("spec.containers.0.image") == "unready").await;

    w.trimtab("pause $N").await.ok();
    w.patch(COD, json!({"spec": {"progressDeadlineMinutes": 1}})).await;
    w.until("ClusterObjectSet/$N-2", |set| *set.at("status.held") == true).await;
    assert_eq!(revisions(&w).await, 2);
    w.trimtab("resume $N --no-wait").await.ok();
    w.reaches(COD, "Progressing", "RolledBack").await;
    w.trimtab("history $N").await.ok().says("passed its deadline");
}

#[tokio::test]
async fn a_command_that_finds_a_rollout_failed_leaves_its_reason_as_it_is() {
    let w = World::controlled().await;
    w.node.set(crashes_if_unready);
    w.sync(&[deployment("web", "unready")], "failFastAfter: 1s").await;
    w.reaches(COD, "Progressing", "RolloutFailed").await;
    w.trimtab("pause $N").await.ok();
    w.trimtab("resume $N").await.fails("has failed");
    let history = w.trimtab("history $N").await.ok().stdout;
    assert_eq!(history.matches("exited with code 1").count(), 1, "{history}");
}

#[tokio::test]
async fn a_rule_that_a_team_has_stored_brings_back_no_grant_of_an_administrators() {
    let w = World::new().await.in_scope(ApiScope::Namespaced).await;
    let apply = async |objects: &[Value]| {
        w.trimtab_as(&w.other, &format!("apply {}", w.input(objects))).await
    };
    apply(&[config("a", "1"), binding("grant", "admin", person("team"))]).await.ok();
    apply(&[config("a", "2")]).await.ok();

    w.patch(COD, json!({"spec": {"onFailure": "RollBack"}})).await;
    let failing = [config("a", "3"), job("migrate", "unready")];
    let meanwhile = async {
        w.until("Pod/", Value::is_object).await;
        w.delete("ClusterObjectSet/$N-2").await;
        w.node.set(|_| PodState::Failed);
    };
    tokio::join!(apply(&failing), meanwhile).0.fails("being rolled back");
    assert!(!w.has("RoleBinding/grant").await);
}
