//! The view on a cluster with a real node.

use super::*;

/// `TRIMTAB_NODE_KUBECONFIG` names the cluster, and `TRIMTAB_NODE_IMAGE` a BusyBox that it can run.
#[tokio::test]
#[ignore = "it needs a cluster with a real node"]
async fn a_log_is_masked_for_a_current_and_a_rotated_secret_on_a_real_node() {
    let w = World::new().await;
    w.use_real_delays();
    let kubeconfig = std::env::var("TRIMTAB_NODE_KUBECONFIG").expect("set TRIMTAB_NODE_KUBECONFIG");
    let cluster = format!("--kubeconfig {}", std::path::absolute(kubeconfig).unwrap().display());
    let container = json!({
        "name": "main",
        "image": std::env::var("TRIMTAB_NODE_IMAGE").unwrap_or("busybox:1.37".to_owned()),
        "command": ["sh", "-c", "echo token $TOKEN and password $PASSWORD; httpd -f -p 8080"],
        "envFrom": [{"secretRef": {"name": "login"}}],
        "readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 2},
    });
    let web = deployment("web", "")
        .with(CONTAINER, container)
        .with("spec.template.spec.terminationGracePeriodSeconds", 1);
    // The Pod is not replaced, so its log keeps the first password.
    for password in ["hidden-rotated", "hidden-new"] {
        let login = secret("login", json!({"TOKEN": "hidden-current", "PASSWORD": password}));
        let file = w.manifests(&[namespace("$N-view"), login, web.clone()]);
        w.trimtab(&format!("apply $N-view -n $N-view -f {file} {cluster}")).await.ok();
    }
    let log = w.kubectl(&format!("logs -n $N-view deployment/web {cluster}")).await;
    log.ok().says("token hidden-current and password hidden-rotated");

    let checks = async |page: &Browser| {
        page.shows("#pods .log", "token *** and password ***").await;
        assert!(!page.0.source().await.unwrap().contains("hidden-"));
    };
    let ui = Ui::of(w.spawn(&w.user, &format!("ui --no-open {cluster}"))).await;
    ui.browse(&w, "/releases/$N-view?open=Deployment+$N-view/web", checks).await;
    w.trimtab(&format!("delete $N-view --timeout 100s {cluster}")).await.ok();
}
