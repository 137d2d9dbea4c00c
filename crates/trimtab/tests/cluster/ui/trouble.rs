//! What a page says when it cannot show a release as it is.

use trimtab_release::ApiScope;
use trimtab_testenv::PodState;

use super::*;
use crate::relay::Relay;

#[tokio::test]
async fn a_deleted_release_and_a_server_that_has_ended_are_said_to_be_so() {
    let w = World::new().await;
    w.apply(&[config("a", "1")]).await;
    let ui = Ui::start(&w).await;
    let checks = async |page: &Browser| {
        page.shows("#state", "Ready").await;
        w.trimtab("delete $N").await.ok();
        page.shows("h1", "There is no release").await;
        w.apply(&[config("b", "1")]).await;
        page.shows("#objects", "ConfigMap b").await;
        let server = rustix::process::Pid::from_raw(ui.process.id().try_into().unwrap()).unwrap();
        rustix::process::kill_process(server, rustix::process::Signal::INT).unwrap();
        page.shows("#link", "Disconnected").await;
        assert!(page.text().await.contains("What is below is out of date"));
    };
    ui.browse(&w, "/releases/$N", checks).await;
}

#[tokio::test]
async fn a_lost_cluster_never_looks_live_and_the_page_catches_up() {
    let w = World::new().await;
    w.apply(&[config("a", "1")]).await;
    let relay = Relay::start(&w).await;
    w.shorten_network_delays();
    let ui =
        Ui::of(w.spawn(&w.user, &format!("ui --no-open --kubeconfig {}", relay.kubeconfig))).await;
    let checks = async |page: &Browser| {
        page.shows("#objects", "In sync").await;
        relay.silence_all();
        page.shows("#link", "Out of date").await;
        page.shows("#outage", "The cluster cannot be followed").await;
        w.apply(&[config("b", "1")]).await;
        relay.silence_open();
        page.shows("#objects", "ConfigMap b").await;
        page.shows("#link", "Live").await;
    };
    ui.browse(&w, "/releases/$N", checks).await;
}

#[tokio::test]
async fn a_dropped_connection_leaves_the_last_known_states_in_grey() {
    let w = World::new().await.in_scope(ApiScope::Namespaced).await;
    w.apply(&[config("a", "1"), deployment("web", "v1")]).await;
    let file = w.manifests(&[job("migrate", "fails")]);
    w.trimtab(&format!("apply $N/broken -f {file}")).await.fails("migrate");
    let relay = Relay::start(&w).await;
    let flags = format!("--no-open -n $N --kubeconfig {}", relay.kubeconfig);
    let checks = async |page: &Browser| {
        let counts = async |failing: u8, unknown: u8, ready: u8| {
            let tiles = "[...document.querySelectorAll('.tile strong')].map(it => it.innerText)";
            page.until(&format!("{tiles}.join('') == '{failing}00{unknown}{ready}'")).await;
        };
        counts(1, 0, 1).await;
        relay.cut();
        counts(0, 2, 0).await;
        page.shows(&by_id(&w, "release-$R"), "Stale, was Ready").await;
        page.shows(&by_id(&w, "release-$N/broken"), "Stale, was ObjectsFailed").await;
        assert_eq!(page.count("tbody .badge:not(.unknown)").await, 0);
        page.0
            .goto(&w.expand(&format!("{}releases/$R", page.0.current_url().await.unwrap())))
            .await
            .unwrap();
        page.shows("#state", "Stale, was Ready").await;
        page.shows("#objects", "Deployment web").await;
        relay.silence_open();
        page.until("document.querySelector('#state .ready')").await;
    };
    Ui::of(w.spawn(&w.user, &format!("ui {flags}"))).await.browse(&w, "/", checks).await;
}

#[tokio::test]
async fn a_status_that_nothing_checks_is_stale_and_has_its_age() {
    let w = World::new().await.in_scope(ApiScope::Namespaced).await;
    w.apply(&[deployment("web", "v1")]).await;
    w.node.set(|_| PodState::CrashLoop);
    let viewer = w.member("view", &w.name).await;
    let checks = async |page: &Browser| {
        page.shows("main", "Nothing checks the stale releases").await;
        page.shows("tbody .state", "Stale, was Ready").await;
        page.has("tbody .state time").await;
        assert_eq!(
            [page.text_of("#tile-unknown strong").await, page.text_of("#tile-ready strong").await],
            ["1", "0"]
        );
        follow(page, "tbody a").await;
        page.shows("#notices", "That status last changed").await;
    };
    Ui::of(w.spawn(&viewer, "ui --no-open -n $N")).await.browse(&w, "/", checks).await;
    for command in ["list -n $N", "status $R", "history $R"] {
        w.trimtab_as(&viewer, command).await.ok().says("Stale").says("nothing checks it");
    }
    assert!(w.trimtab_as(&viewer, "list -n $N -o json").await.json()[0]["asOf"].is_string());
}

#[tokio::test]
async fn a_viewer_and_a_stranger_are_told_what_they_may_not_see() {
    let w = World::new().await.in_scope(ApiScope::Namespaced).await;
    w.apply(&[config("a", "1")]).await;
    w.apply(&[config("a", "2")]).await;
    let viewer = w.member("view", &w.name).await;
    let ui = Ui::of(w.spawn(&viewer, "ui --no-open -n $N")).await;
    let checks = async |page: &Browser| {
        page.shows("main", "You may not list the cluster-wide releases").await;
        page.shows("tbody", "Stale").await;
        page.click("tbody a").await;
        page.shows("#notices", "you may not read the Secrets").await;
        page.click("#tab-diff").await;
        page.shows("main", "You may not read its manifests").await;

        let stranger = Ui::of(w.spawn(&viewer, "ui --no-open -n default")).await;
        page.0.goto(&stranger.address("/")).await.unwrap();
        page.shows("main", "You may not list the releases in default").await;
        page.shows("main", "There is no release that you may see").await;
        page.0.goto(&stranger.address(&w.expand("/releases/$R"))).await.unwrap();
        page.shows("h1", "You may not see").await;
    };
    ui.browse(&w, "/", checks).await;
}

#[tokio::test]
async fn an_object_that_the_user_may_not_read_cannot_be_checked() {
    let w = World::new().await.in_scope(ApiScope::Namespaced).await;
    let role = object("rbac.authorization.k8s.io/v1", "Role", "reader", json!({}));
    w.trimtab_as(&w.other, &format!("apply {}", w.input(&[role]))).await.ok();
    let checks = async |page: &Browser| {
        page.shows("#state", "CannotBeChecked").await;
        page.shows("#objects", "Cannot be checked").await;
        let text = page.text().await;
        assert!(text.contains("cannot list roles"), "{text}");
        assert!(!text.contains("Missing") && !text.contains("not available"), "{text}");
    };
    Ui::start(&w).await.browse(&w, "/releases/$R", checks).await;
}

#[tokio::test]
async fn a_team_sees_its_own_controller_outside_its_contexts_namespace() {
    let w = World::new().await.served_in(ApiScope::Namespaced).await;
    let _controller = w.controller().await;
    w.apply(&[config("a", "1")]).await;
    let checks = async |page: &Browser| page.shows("main", "Running").await;
    Ui::start(&w).await.browse(&w, "/releases/$R", checks).await;
}

#[tokio::test]
async fn the_demo_leaves_something_to_look_at() {
    let w = World::new().await;
    let demo = w.spawn(&w.user, "demo --keep");
    demo.printed("export KUBECONFIG").await.unwrap();
    let output = demo.output();
    let (_, flags) = output.lines().find_map(|it| it.split_once("trimtab ui ")).unwrap();
    let ui = Ui::of(w.spawn(&w.user, &format!("ui --no-open {flags}"))).await;
    let checks = async |page: &Browser| {
        page.shows("#release-billing", "AwaitingApproval").await;
        page.shows("#rows tbody tr:first-child .state", "RolloutFailed").await;
        page.shows("#release-bookstore", "Ready").await;
        page.until("document.querySelector('a[href^=\"/stack\"]')").await;
        page.click("#release-checkout a").await;
        page.shows(".cause", "PAYMENTS_URL is missing").await;
    };
    ui.browse(&w, "/", checks).await;
    demo.terminate().await.unwrap();
}
