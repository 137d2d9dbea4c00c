//! The page of `-o html` in a real browser.

use fantoccini::key::Key;

use super::*;
use crate::browser::{Browser, markup};

/// Markup in each place that a manifest controls, and that the API server lets it.
fn release(version: &str) -> Vec<Value> {
    let text = |place: &str| format!("{}{version}", markup(place));
    // The name of a role may have anything but a slash or a percent sign.
    let name = |place: &str| markup(place).replace('/', "");
    let rules = json!([{"apiGroups": [text("group")], "resources": [text("resource")], "verbs": [text("verb")]}]);
    let role =
        |name: &str| object("rbac.authorization.k8s.io/v1", "Role", name, json!({"rules": rules}));
    let field =
        json!({"type": "string", "description": text("description"), "enum": [text("enum")]});
    let lines = format!("same\n{}\n", text("line"));
    let mut objects = vec![
        role(&name("name")),
        role(&format!("{}{version}", name("dropped"))),
        role(&name("hook")).hook("pre-upgrade"),
        binding(&format!("b{version}"), "view", person(&text("subject"))),
        deployment("web", &text("image").replace(' ', "")).with("spec.replicas", 0),
        crd(json!({markup("property"): field, text("new-property"): {"type": "string"}})),
        config("lines", &lines).with(
            "data.json",
            json!({text("json-key"): 1, "a": text("json"), "padding": "x".repeat(99)}).to_string(),
        ),
        config("warned", "1")
            .annotated("note", &text("annotation"))
            .with("metadata.labels", json!({markup("warning"): null})),
    ];
    objects.extend((0..4).map(|n| config(&format!("folded-{n}"), &text("common"))));
    objects
}

#[tokio::test]
async fn the_page_shows_markup_as_text_needs_nothing_else_and_can_be_searched_and_unfolded() {
    let w = World::new().await;
    w.apply(&release("1")).await;
    let page = w.plan(&release("2"), "-o html").await.ok().stdout;
    let file = w.file("plan.html", &page);
    Browser::at(&w, &format!("file://{}", file.display()), check).await;
}

async fn check(page: &Browser) {
    assert_eq!(page.evaluate("window.ran").await, Value::Null);
    assert_eq!(
        page.evaluate("document.querySelectorAll('img, [src], [href], [onerror]').length").await,
        0
    );
    assert_eq!(page.evaluate("document.scripts.length").await, 1);
    assert_eq!(page.evaluate("performance.getEntriesByType('resource').length").await, 0);
    assert_eq!(
        page.evaluate("getComputedStyle(document.querySelector('nav')).position").await,
        "sticky"
    );

    assert!(!page.text().await.contains("folded-3"));
    page.click("summary").await;
    assert!(page.text().await.contains("folded-3"));
    page.click("#unfold").await;
    let all = page.text().await.replace('\\', "");
    let places = "name dropped hook group resource verb subject image property new-property description enum line json-key json annotation warning common";
    for place in places.split(' ') {
        assert!(all.contains(&format!(r#"{place}"'><"#)), "{place} is not in:\n{all}");
    }
    assert!(all.contains("</script>&amp;"));

    page.click("#fold").await;
    assert!(!page.text().await.contains("folded-3"));
    page.type_in("#search", "FOLDED-3").await;
    let found = page.text().await;
    assert!(found.contains("folded-3") && !found.contains("update Deployment"), "{found}");
    page.narrow().await;
    page.type_in("#search", &format!("{}script", Key::Backspace.repeat(8))).await;
    assert!(page.text().await.contains("update Deployment") && !page.scrolls_sideways().await);
    assert_eq!(page.evaluate("window.ran").await, Value::Null);
}
