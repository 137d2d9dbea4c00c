//! The reader keeps their place, and the focus follows what they open.

use fantoccini::key::Key;

use super::*;

const FOCUSED: &str = "document.activeElement.id";

#[tokio::test]
async fn an_open_workload_stays_in_view_through_an_upgrade_and_the_keyboard_leads_the_focus() {
    let w = World::new().await;
    let release = |image| {
        let idle = (0..30).map(|n| deployment(&format!("idle-{n}"), "v1").with("spec.replicas", 0));
        let settings = (0..75).map(|n| config(&format!("settings-{n}"), "1"));
        Vec::from_iter(idle.chain(settings).chain([deployment("web", image)]))
    };
    w.apply(&release("v1")).await;
    let checks = async |page: &Browser| {
        page.has("#objects tbody").await;
        // Only the page's own code is to hold the view still.
        let anchoring = page.evaluate("getComputedStyle(document.documentElement).overflowAnchor");
        assert_eq!(anchoring.await, "none");
        page.click("tr[id$='/web'] a").await;
        page.shows("#pods", "web-").await;
        let top =
            "Math.round(document.querySelector(\"tr[id$='/web']\").getBoundingClientRect().top)";
        let (before, scrolled) = (page.evaluate(top).await, page.evaluate("scrollY").await);

        w.try_apply(&release("unready"), "--no-wait").await.ok();
        page.has("tr[id$='/web']:first-child").await;
        page.has(".cause a").await;
        let moved = page.evaluate(&format!("Math.abs({top} - {before})")).await;
        assert!(moved.as_u64().unwrap() <= 2, "it has moved by {moved} px");
        assert_ne!(page.evaluate("scrollY").await, scrolled);

        page.click("tr[id$='/web'] a").await;
        page.until("!document.querySelector('#pods')").await;
        page.type_in(".cause a", &Key::Enter).await;
        page.has("#pods").await;
        assert_eq!(page.evaluate(FOCUSED).await, "pods");
        page.type_in("#next", &Key::Enter).await;
        page.has("#previous").await;
        assert_eq!(page.evaluate(FOCUSED).await, "rows");
    };
    Ui::start(&w).await.browse(&w, "/releases/$N", checks).await;
}

#[tokio::test]
async fn back_undoes_a_filter_in_its_field_too() {
    let w = World::new().await.in_scope(trimtab_release::ApiScope::Namespaced).await;
    w.apply(&[config("a", "1")]).await;
    let checks = async |page: &Browser| {
        page.has("#rows").await;
        page.type_in("#state", "f").await;
        page.shows("main", "No release matches").await;
        page.0.back().await.unwrap();
        page.has("#rows").await;
        assert_eq!(page.evaluate("document.querySelector('#state').value").await, "");
    };
    Ui::start(&w).await.browse(&w, "/", checks).await;
}
