//! Who gets a page, and what the view asks of the cluster.

use reqwest::{Method, StatusCode, redirect::Policy};

use super::*;

#[tokio::test]
async fn only_the_token_opens_it_and_only_under_its_own_host() {
    let w = World::new().await;
    let ui = Ui::start(&w).await;
    assert!(ui.origin.starts_with("http://127.0.0.1:"));
    assert_ne!(ui.token, Ui::start(&w).await.token);
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).redirect(Policy::none());
    let client = client.build().unwrap();
    let send = async |method: Method, url: &str, headers: &[(&str, &str)]| {
        let request = headers
            .iter()
            .fold(client.request(method, url), |it, (name, value)| it.header(*name, *value));
        let response = request.send().await.unwrap();
        let policy = response.headers()["content-security-policy"].to_str().unwrap();
        assert!(policy.starts_with("default-src 'none';") && !policy.contains("unsafe"));
        response
    };

    let (page, address) = (format!("{}/", ui.origin), ui.address("/"));
    let cookie = format!("trimtab-{}={}", ui.origin.rsplit(':').next().unwrap(), ui.token);
    for (method, url, headers, status) in [
        (Method::GET, &*address, &[][..], StatusCode::OK),
        (Method::GET, &page, &[], StatusCode::UNAUTHORIZED),
        (Method::GET, &page, &[("accept", "text/event-stream")], StatusCode::UNAUTHORIZED),
        (Method::GET, &page, &[("cookie", &*cookie)], StatusCode::UNAUTHORIZED),
        (Method::GET, &address[..address.len() - 1], &[], StatusCode::UNAUTHORIZED),
        (Method::GET, &format!("{page}?token="), &[], StatusCode::UNAUTHORIZED),
        (Method::GET, &address, &[("host", "example.org")], StatusCode::MISDIRECTED_REQUEST),
        (Method::POST, &address, &[], StatusCode::METHOD_NOT_ALLOWED),
    ] {
        let response = send(method, url, headers).await;
        assert_eq!(response.status(), status, "{url} {headers:?}");
        assert!(!response.headers().contains_key("set-cookie"));
    }
}

#[tokio::test]
async fn a_server_on_another_port_gets_nothing_that_opens_the_view() {
    let w = World::new().await;
    let ui = Ui::start(&w).await;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let other = format!("http://{}/", listener.local_addr().unwrap());
    let echo = async |headers: axum::http::HeaderMap| format!("{headers:?}");
    let server =
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(echo)).into_future());
    let checks = async |page: &Browser| {
        assert!(!page.0.current_url().await.unwrap().as_str().contains(&ui.token));
        page.0.goto(&other).await.unwrap();
        let kept =
            "document.cookie + document.referrer + JSON.stringify([localStorage, sessionStorage])";
        let received = format!("{} {}", page.text().await, page.evaluate(kept).await);
        assert!(received.contains("user-agent") && !received.contains(&ui.token), "{received}");
        // The browser itself still gets in.
        page.0.goto(&ui.origin).await.unwrap();
        page.shows("#link", "Live").await;
    };
    ui.browse(&w, "/", checks).await;
    server.abort();
}

#[tokio::test]
async fn an_idle_page_makes_no_request_but_its_watches_and_nothing_is_ever_written() {
    let w = World::alone().await;
    let objects = [config("a", "1"), deployment("web", "unready")];
    w.try_apply(&objects, "--no-wait").await.ok();
    let mut audit = w.audit().await;
    let ui = Ui::start(&w).await;
    let checks = async |page: &Browser| {
        page.shows("#pods", "Events").await;
        page.shows(".cause", "web").await;
        // The server's own heartbeat shows that time passes with the page open.
        let stream = json!(ui.address("/"));
        let beats = |count: u8| {
            let listen = format!(
                "let left = {count};
                window.heartbeat ??= new EventSource({stream});
                window.heartbeat.addEventListener('beat', () => --left || arguments[0]())"
            );
            async move { page.0.execute_async(&listen, Vec::new()).await.unwrap() }
        };
        beats(1).await;
        assert!(all_writes(&mut audit).await.is_empty());
        beats(2).await;
        let requests = without_renewals(&mut audit).await;
        assert!(requests.is_empty(), "{requests:?}");

        // It still follows, and an engine would repair this.
        w.patch("ConfigMap/a", json!({"data": {"value": "2"}})).await;
        page.shows("#objects", "Drifted").await;
        assert!(all_writes(&mut audit).await.is_empty());
    };
    ui.browse(&w, "/releases/$N?open=Deployment+$N/web", checks).await;
}

#[tokio::test]
async fn no_page_has_a_secrets_value_or_a_stored_helm_value() {
    let w = World::new().await;
    let password = secret("login", json!({"password": "{{ .Values.password }}"}));
    let talker = deployment("web", "v1").with(
        "spec.template.metadata.annotations",
        json!({trimtab_testenv::SimulatedNode::OUTPUT: "cannot log in with hidden-two"}),
    );
    let apply = async |password: &str, flags: &str| {
        let values = format!("--set password={password} --set unused=hidden-value");
        w.trimtab(&format!("apply $N -n $N --helm chart {values} {flags}")).await
    };
    crate::charts::chart(&w, std::slice::from_ref(&password));
    apply("hidden-one", "").await.ok();
    let ui = Ui::start(&w).await;
    let checks = async |page: &Browser| {
        let visit = async |query: &str, selector: &str, text: &str| {
            page.0.goto(&ui.address(&w.expand(&format!("/releases/$N?{query}")))).await.unwrap();
            page.shows(selector, text).await;
            let source = page.0.source().await.unwrap();
            // The second is how the first starts in base64.
            assert!(!source.contains("hidden-") && !source.contains("aGlkZGVu"), "{source}");
        };
        apply("hidden-two", "").await.ok();
        visit("view=diff", "#review", "login").await;
        visit("view=history", "#timeline", "Revision 2").await;
        w.patch("Secret/login", json!({"stringData": {"password": "hidden-drift"}})).await;
        visit("", "#objects", "Drifted").await;

        w.file("approve.yaml", "mode: Approve");
        apply("hidden-three", "--rules approve.yaml").await.says("approv");
        visit("view=plan", "#review", "login").await;

        w.node.set(|_| trimtab_testenv::PodState::CrashLoop);
        crate::charts::chart(&w, &[password, talker]);
        w.file("enforce.yaml", "mode: Enforce");
        apply("hidden-two", "--rules enforce.yaml --fail-fast-after 1s").await.fails("exited with");
        visit("open=Deployment+$N/web", "#pods", "cannot log in with").await;
    };
    ui.browse(&w, "/", checks).await;
}
