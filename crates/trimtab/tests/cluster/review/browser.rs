//! The page of `-o html` in a real Chromium. It needs `chromedriver` on the PATH.

use std::net::TcpListener;

use fantoccini::{Client, ClientBuilder, Locator};
use hyper_util::client::legacy::connect::HttpConnector;
use trimtab_testenv::Process;

use super::*;

/// It would run, or add an element, in text, an attribute, a comment, a title, a style or a script.
fn markup(place: &str) -> String {
    format!(
        r#"{place}"'></title></style></script>--><img src=x onerror="window.ran=1"><script>window.ran=1</script>&amp;"#
    )
}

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

async fn browser(w: &World) -> (Process, Client) {
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let mut command = std::process::Command::new("chromedriver");
    command.arg(format!("--port={port}"));
    let driver =
        Process::spawn(&command, &w.file("chromedriver.log", "")).expect("chromedriver is needed");
    driver.printed("started successfully").await.unwrap();
    let profile = w.file("profile/.keep", "");
    let profile = format!("--user-data-dir={}", profile.parent().unwrap().display());
    let mut args = vec![
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        &profile,
    ];
    // Chromium does not start as root with its sandbox.
    args.extend(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
    let mut builder = ClientBuilder::new(HttpConnector::new());
    builder.capabilities(
        [("goog:chromeOptions".to_owned(), json!({"args": args}))].into_iter().collect(),
    );
    (driver, builder.connect(&format!("http://127.0.0.1:{port}")).await.unwrap())
}

#[tokio::test]
async fn the_page_shows_markup_as_text_needs_nothing_else_and_can_be_searched_and_unfolded() {
    let w = World::new().await;
    w.apply(&release("1")).await;
    let page = w.plan(&release("2"), "-o html").await.ok().stdout;
    let file = w.file("plan.html", &page);
    let (_driver, browser) = browser(&w).await;
    let checks = tokio::spawn(check(browser.clone(), format!("file://{}", file.display()))).await;
    browser.close().await.unwrap();
    checks.unwrap();
}

async fn check(browser: Client, url: String) {
    browser.goto(&url).await.unwrap();
    let evaluate = async |script: &str| {
        browser.execute(&format!("return {script}"), Vec::new()).await.unwrap()
    };
    let visible = async || evaluate("document.body.innerText").await.as_str().unwrap().to_owned();
    let element = async |selector| browser.find(Locator::Css(selector)).await.unwrap();

    assert_eq!(evaluate("window.ran").await, Value::Null);
    assert_eq!(
        evaluate("document.querySelectorAll('img, [src], [href], [onerror]').length").await,
        0
    );
    assert_eq!(evaluate("document.scripts.length").await, 1);
    assert_eq!(evaluate("performance.getEntriesByType('resource').length").await, 0);
    assert_eq!(
        evaluate("getComputedStyle(document.querySelector('nav')).position").await,
        "sticky"
    );

    assert!(!visible().await.contains("folded-3"));
    element("summary").await.click().await.unwrap();
    assert!(visible().await.contains("folded-3"));
    element("#unfold").await.click().await.unwrap();
    let all = visible().await.replace('\\', "");
    let places = "name dropped hook group resource verb subject image property new-property description enum line json-key json annotation warning common";
    for place in places.split(' ') {
        assert!(all.contains(&format!(r#"{place}"'><"#)), "{place} is not in:\n{all}");
    }
    assert!(all.contains("</script>&amp;"));

    element("#fold").await.click().await.unwrap();
    assert!(!visible().await.contains("folded-3"));
    element("#search").await.send_keys("FOLDED-3").await.unwrap();
    let found = visible().await;
    assert!(found.contains("folded-3") && !found.contains("update Deployment"), "{found}");
    assert_eq!(evaluate("window.ran").await, Value::Null);
}
