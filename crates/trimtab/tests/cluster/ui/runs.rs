//! A stack's graph shows its run.

use trimtab_release::ApiScope;
use trimtab_testenv::PodState;

use super::*;
use crate::stacks::{apply, of_chart, release, simple};

#[tokio::test]
async fn what_waits_and_what_is_skipped_shows_as_such_on_an_install_and_an_upgrade() {
    let w = World::new().await.in_scope(ApiScope::Namespaced).await;
    crate::charts::chart(&w, &[config("web", "{{ .Chart.Version }}")]);
    let releases = |version: &str, image: &str| {
        [
            simple(&w, "base", &[]),
            release(&w, "db", &[job(&format!("migrate-{version}"), image)], &["base"]),
            release(&w, "api", &[config("api", version)], &["db"]),
            of_chart(&w, "web", &["api"]),
        ]
    };
    let node = |name: &str| by_id(&w, &format!("node-$N/{name}"));
    let checks = async |page: &Browser| {
        let watching = async {
            page.shows("#facts", "1 of 4 releases ready").await;
            page.shows(&node("api"), "Waiting").await;
            page.shows(&node("web"), "shop 1.0.0").await;
            w.node.set(|_| PodState::Failed);
        };
        let install = releases("a", "pending");
        tokio::join!(apply(&w, &install, ""), watching).0.fails("migrate-a");
        let is_skipped = async || {
            page.has(&format!("{}.failing", node("db"))).await;
            for name in ["api", "web"] {
                page.shows(&node(name), "Skipped behind").await;
            }
            page.shows("#facts", "1 failed, 2 skipped").await;
        };
        is_skipped().await;

        w.node.set(by_image);
        apply(&w, &releases("b", "v1"), "").await.ok();
        page.shows("#facts", "4 of 4 releases ready").await;
        w.file("chart/Chart.yaml", "{apiVersion: v2, name: shop, version: 1.1.0}");
        apply(&w, &releases("c", "fails"), "").await.fails("migrate-c");
        is_skipped().await;
        // The releases that were skipped still serve.
        page.shows("#facts", "3 of 4 releases ready, 1 failing").await;
        page.shows(&node("web"), "shop 1.0.0 → 1.1.0").await;
        page.shows(&node("web"), "revision 1 is Ready").await;

        // A release that was never installed leaves nothing behind, when it leaves the file or the stack goes.
        let with = |name| {
            Vec::from_iter(releases("c", "fails").into_iter().chain([simple(&w, name, &["db"])]))
        };
        apply(&w, &with("dropped"), "").await.fails("migrate-c");
        apply(&w, &with("skipped"), "").await.fails("migrate-c");
        page.has(&node("skipped")).await;
        w.trimtab("stack delete").await.ok();
        page.shows("h1", "There is no stack").await;
        assert!(!w.has("ConfigMap/trimtab-stack-$N").await);
    };
    Ui::start(&w).await.browse(&w, "/stack?name=$N", checks).await;
}

#[tokio::test]
async fn a_need_outside_the_users_rights_says_so_and_long_names_are_whole() {
    let w = World::new().await.in_scope(ApiScope::Namespaced).await;
    let platform =
        json!({"name": "$N-platform", "files": [w.manifests(&[config("platform", "1")])]});
    let long = ["primary", "replica"].map(|end| format!("payments-reconciliation-eu-{end}"));
    let releases =
        long.iter().map(|name| simple(&w, name, &[]).with("needs", json!(["$N-platform"])));
    crate::stacks::write(&w, &Vec::from_iter(releases.chain([platform])));
    w.trimtab_as(&w.other, "stack apply").await.ok();
    let checks = async |page: &Browser| {
        page.shows(&by_id(&w, "node-$N-platform"), "You may not see it").await;
        page.shows("#facts", "2 of 3 releases ready, 1 unknown").await;
        // An inline element has no box to be clipped by.
        let is_clipped =
            "it => it.scrollWidth > it.clientWidth || it.scrollHeight > it.clientHeight";
        let clipped = format!(
            "[...document.querySelectorAll('.node, .node *')].filter(it => !it.matches('.unseen') && getComputedStyle(it).display != 'inline').some({is_clipped})"
        );
        assert_eq!(page.evaluate(&clipped).await, false);
        for name in &long {
            assert!(page.text_of(&by_id(&w, &format!("node-$N/{name}"))).await.contains(name));
        }
        page.narrow().await;
        assert!(!page.scrolls_sideways().await);
    };
    Ui::start(&w).await.browse(&w, "/stack?name=$N", checks).await;
}
