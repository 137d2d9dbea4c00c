//! What the pages show, and that they follow the cluster.

use fantoccini::key::Key;
use trimtab_release::ApiScope;
use trimtab_testenv::{PodState, SimulatedNode};

use super::*;

async fn assert_inert(page: &Browser) {
    assert_eq!(page.evaluate("window.ran").await, Value::Null);
    assert_eq!(page.evaluate("document.querySelectorAll('main :is(img, script)').length").await, 0);
}

async fn from_stuck_to_complete(w: World) {
    let release = |version: &str| {
        let output = json!({SimulatedNode::OUTPUT: markup("log")});
        let web = deployment("web", version).with("spec.template.metadata.annotations", output);
        let note = format!("{}{version}", markup("annotation"));
        [
            config("settings", "1").annotated("note", &note),
            web,
            deployment("worker", version).control("wave", "1"),
        ]
    };
    w.apply(&release("v1")).await;
    let ui = Ui::start(&w).await;
    let checks = async |page: &Browser| {
        page.shows("#state", "Ready").await;
        page.evaluate("window.isFirstLoad = true").await;
        w.node.set(|pod| match json!(pod).text("spec.containers.0.image") {
            "v2" => PodState::CrashLoop,
            _ => PodState::Ready,
        });
        let file = w.manifests(&release("v2"));
        let message = markup("message").replace(' ', "/");
        let apply = w.spawn(&w.user, &format!("apply $R -n $N -f {file} --message {message}"));

        page.shows("#notices", "Why the rollout is stuck").await;
        page.shows(".cause .log", &markup("log")).await;
        page.shows("#phases", &message).await;
        page.shows(".phases li:has(.gate)", "0 of 1 ready").await;
        page.shows("#notices .command", &w.expand("trimtab rollback $R")).await;
        page.type_in(".cause a", &Key::Enter).await;
        page.shows("#pods .log", &markup("log")).await;
        assert_inert(page).await;

        page.click("#q").await;
        w.node.set(by_image);
        page.until("document.querySelector('#state').innerText.endsWith('Ready')").await;
        page.shows(".facts", "Revision 2").await;
        page.until("!document.querySelector('.cause, .gate, #pods header .failing')").await;
        let place =
            "[window.isFirstLoad, document.activeElement.id, !!document.querySelector('#pods')]";
        assert_eq!(page.evaluate(place).await, json!([true, "q", true]));
        drop(apply);
        page.0.refresh().await.unwrap();
        page.shows("#pods", "web-").await;

        follow(page, "#tab-history").await;
        page.shows("#revision-2", &message).await;
        page.shows("#revision-2", "Serving").await;
        assert_inert(page).await;
        page.click("#revision-2 a").await;
        page.shows("#review", "from revision 1 to 2").await;
        page.click("#unfold").await;
        let text = page.text().await.replace('\\', "");
        assert!(text.contains(&format!("{}v2", markup("annotation"))), "{text}");
        assert_inert(page).await;
    };
    ui.browse(&w, "/releases/$R", checks).await;
}

#[tokio::test]
async fn a_page_follows_a_rollout_from_stuck_to_complete_and_shows_markup_as_text() {
    Box::pin(from_stuck_to_complete(World::controlled().await)).await;
}

#[tokio::test]
async fn it_does_so_for_a_namespaced_release_with_no_controller() {
    Box::pin(from_stuck_to_complete(World::new().await.in_scope(ApiScope::Namespaced).await)).await;
}

#[tokio::test]
async fn with_no_controller_it_shows_drift_lost_readiness_pauses_and_a_plan_that_waits() {
    let w = World::new().await;
    let release = |value| [config("a", value), deployment("web", "v1")];
    w.apply(&release("1")).await;
    let ui = Ui::start(&w).await;
    let checks = async |page: &Browser| {
        page.shows(".facts", "None, so only apply repairs it").await;
        w.kubectl(r#"patch configmap a -n $N --field-manager=alice -p {"data":{"value":"x"}}"#)
            .await
            .ok();
        page.shows(".drift", "data.value was changed by alice").await;
        w.apply(&release("1")).await;
        page.until("!document.querySelector('.drift')").await;

        w.node.set(|_| PodState::NotReady);
        page.shows("#notices", "What is wrong").await;
        page.shows("#objects tbody tr", "Not ready").await;
        w.node.set(by_image);
        page.until("!document.querySelector('#notices .notice')").await;

        w.trimtab("pause $N ConfigMap/a -n $N").await.ok();
        page.shows("#state", "paused").await;
        run_offered(&w, page, "#notices").await.ok();
        page.until("!document.querySelector('#notices .notice')").await;

        w.file("approve.yaml", "mode: Approve");
        w.try_apply(&release("reviewed"), "--rules approve.yaml").await.says("approv");
        page.shows("#notices", "A plan awaits approval").await;
        follow(page, "#tab-plan").await;
        page.shows("#review", "reviewed").await;
        run_offered(&w, page, "#notices").await.ok();
        page.shows("main", "No plan waits").await;
        assert_eq!(w.get("ConfigMap/a").await.text("data.value"), "reviewed");
    };
    ui.browse(&w, "/releases/$N", checks).await;
}

#[tokio::test]
async fn the_list_has_trouble_first_and_filters_and_a_stack_is_a_graph() {
    let w = World::alone().await;
    let ui = Ui::start(&w).await;
    let checks = async |page: &Browser| {
        page.shows("main", "This cluster has no releases yet").await;
        let member = |name: &str, needs: &[&str]| json!({"name": name, "files": [w.manifests(&[config(name, "1")])], "needs": needs});
        let releases = [member("base", &[]), member("app", &["base"])];
        let stack =
            json!({"name": "shop", "defaults": {"namespace": w.name}, "releases": releases});
        w.file("trimtab.yaml", &stack.to_string());
        w.trimtab("stack apply").await.ok();
        let file = w.manifests(&[job("migrate", "fails").with("spec.backoffLimit", 0)]);
        w.trimtab(&format!("apply $N/zeta -f {file}")).await.fails("migrate");

        let lists = async |names: &str| {
            let rows =
                "[...document.querySelectorAll('tbody th a')].map(it => it.innerText).join(' ')";
            page.until(&format!("{rows} == '{}'", w.expand(names))).await;
        };
        lists("$N/zeta app base").await;
        page.type_in("body", "/").await;
        page.0.active_element().await.unwrap().send_keys("BAS").await.unwrap();
        lists("base").await;
        page.0.refresh().await.unwrap();
        lists("base").await;
        for (query, names) in
            [("stack=shop", "app base"), ("state=failing", "$N/zeta"), ("namespace=other", "")]
        {
            page.0.goto(&format!("{}/?{query}", ui.origin)).await.unwrap();
            lists(names).await;
        }

        page.0.goto(&ui.origin).await.unwrap();
        follow(page, "#release-app td a").await;
        let left = |id: &str| {
            format!("document.querySelector('#node-{id}.ready')?.getBoundingClientRect().x")
        };
        page.until(&format!("{} < {}", left("base"), left("app"))).await;
        assert_eq!(page.evaluate("document.querySelectorAll('.edge').length").await, 1);
        w.delete("ConfigMap/base").await;
        page.until("document.querySelector('#node-base:not(.ready)')").await;
    };
    ui.browse(&w, "/", checks).await;
}
