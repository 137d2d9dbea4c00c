//! The pages and the commands give a release one state, and it is the true one.

use trimtab_release::ApiScope;
use trimtab_testenv::{PodState, SimulatedNode};

use super::*;

/// The list, its search, the release's page, `list`, `status` and `history` all have this state and its cause.
async fn assert_all_say(w: &World, ui: &Ui, page: &Browser, state: &str, cause: &str) {
    let (row, cause) = (by_id(w, "release-$R"), w.expand(cause));
    page.0.goto(&ui.address(&format!("/?q={state}"))).await.unwrap();
    page.shows(&format!("{row} .state"), state).await;
    page.shows(&row, &cause).await;
    page.0.goto(&ui.address(&w.expand("/releases/$R"))).await.unwrap();
    page.shows("#state", state).await;
    page.shows("main", &cause).await;
    for command in ["list -n $N", "status $R", "history $R"] {
        w.trimtab(command).await.ok().says(state).says(&cause);
    }
    assert_eq!(w.trimtab("status $R -o json").await.json()["state"], state);
}

#[tokio::test]
async fn a_crash_after_no_wait_drift_and_a_superseded_revision_are_called_so_everywhere() {
    let w = World::new().await.in_scope(ApiScope::Namespaced).await;
    w.node.set(crashes_if_unready);
    let colours = json!({SimulatedNode::OUTPUT: "\u{1b}[31mfatal\u{1b}[0m: no database"});
    let release = |image| {
        let web =
            deployment("web", image).with("spec.template.metadata.annotations", colours.clone());
        [config("a", "1"), web]
    };
    w.apply(&release("v1")).await;
    w.try_apply(&release("unready"), "--no-wait").await.ok();
    let ui = Ui::start(&w).await;
    let checks = async |page: &Browser| {
        assert_all_say(&w, &ui, page, "Stuck", "exited with code 1").await;
        page.shows(".cause .log", "fatal: no database").await;

        w.try_apply(&release("pending"), "--no-wait").await.ok();
        w.apply(&release("v2")).await;
        page.click("#tab-history").await;
        page.shows("#revision-3 .badge", "Superseded").await;
        assert_eq!(w.trimtab("history $R -o json").await.json().text("2.state"), "Superseded");

        w.patch("ConfigMap/a", json!({"data": {"value": "by hand"}})).await;
        assert_all_say(&w, &ui, page, "Drifted", "data.value").await;
        w.patch(COD, json!({"spec": {"mode": "Observe"}})).await;
        page.shows("#notices", "Observe mode").await;
        w.trimtab("list -n $N").await.ok().says("Drifted").omits("Pending");
    };
    ui.browse(&w, "/", checks).await;
}

#[tokio::test]
async fn a_crash_comes_before_a_held_loss_and_before_drift_in_an_earlier_phase() {
    let w = World::controlled().await.served_in(ApiScope::Namespaced).await;
    w.node.set(crashes_if_unready);
    w.apply(&[config("a", "1"), idle_claim("data"), deployment("web", "v1")]).await;
    w.sync(&[config("a", "1"), deployment("web", "unready")], "{}").await;
    w.until(COD, |deployment| deployment.at("status.heldLosses").is_object()).await;
    let ui = Ui::start(&w).await;
    let checks = async |page: &Browser| {
        assert_all_say(&w, &ui, page, "Stuck", "exited with code 1").await;
        page.shows("#notices .notice", "Why the rollout is stuck").await;
        page.shows("#notices .command", "trimtab rollback").await;
        page.shows("#notices", "which allowing the loss does not mend").await;

        w.trimtab("pause $R").await.ok();
        w.patch("ConfigMap/a", json!({"data": {"value": "by hand"}})).await;
        page.shows(".drift", "data.value").await;
        assert_all_say(&w, &ui, page, "Stuck", "exited with code 1").await;
    };
    ui.browse(&w, "/", checks).await;
}

#[tokio::test]
async fn an_upgrade_that_becomes_ready_after_its_time_out_has_one_serving_revision() {
    let w = World::new().await.in_scope(ApiScope::Namespaced).await;
    w.apply(&[deployment("web", "v1")]).await;
    let late = format!("apply {}", w.input(&[deployment("web", "unready")]));
    // Only once the Deployment is written does the command speak of its Pods.
    w.times_out(&late, &["Deployment $N/web", "Pod"]).await;
    w.node.set(|_| PodState::Ready);
    let checks = async |page: &Browser| {
        page.has("#state .ready").await;
        page.shows("#revision-2 .badge", "Serving").await;
        assert!(!page.text_of("#revision-1").await.contains("Serving"));
        page.click("#tab-overview").await;
        page.has("#objects").await;
        assert_eq!(page.count("#notices .notice").await, 0);
    };
    Ui::start(&w).await.browse(&w, "/releases/$R?view=history", checks).await;
    w.trimtab("status $R").await.ok().says("Ready, available, revision 2 is serving");
    let history = w.trimtab("history $R").await.ok().stdout;
    let serving = history.lines().filter(|line| line.contains("Serving")).map(|line| &line[..1]);
    assert_eq!(Vec::from_iter(serving), ["2"], "{history}");
}

#[tokio::test]
async fn an_open_diff_follows_a_new_release_of_its_name_and_an_open_plan_its_approval() {
    let w = World::controlled().await;
    for value in ["first", "second"] {
        w.apply(&[config("a", value)]).await;
    }
    let checks = async |page: &Browser| {
        page.shows("#review", "second").await;
        w.trimtab("delete $N").await.ok();
        w.apply(&[config("a", "third")]).await;
        w.apply(&[config("a", "fourth"), idle_claim("data")]).await;
        page.shows("#review", "fourth").await;

        w.sync(&[config("a", "fourth")], "{}").await;
        page.has("#tab-plan").await;
        page.click("#tab-plan").await;
        page.shows("#review", "PersistentVolumeClaim").await;
        run_offered(&w, page, "#notices").await.ok();
        page.shows("main", "No plan waits").await;
    };
    Ui::start(&w).await.browse(&w, "/releases/$N?view=diff", checks).await;
}
