//! `trimtab install`, run with the installed account's own token, and what ships in `deploy`.

use std::path::Path;

use serde_json::{Value, json};
use trimtab_testenv::{ControlPlane, Process};

use crate::{
    controller::monitoring::assert_monitoring_works, objects::*, runners::gitea::Forge, world::*,
};

/// A kubeconfig like the test's own, with this `user`.
fn kubeconfig(w: &World, user: Value) -> Value {
    serde_json::from_slice::<Value>(&std::fs::read(w.user.kubeconfig()).unwrap())
        .unwrap()
        .with("users.0.user", user)
}

/// Installs trimtab in a bare cluster, and runs what its Pod would, as the Pod's account.
pub(crate) async fn installed(flags: &str) -> (World, Process) {
    let w = bare().await;
    w.trimtab(&format!("install --image example.org/trimtab:1 {flags}"))
        .await
        .ok()
        .omits("warning");
    let controller = w.replica(&w.user, &account_flags(&w).await);
    controller.printed("leading").await.unwrap();
    (w, controller)
}

/// The flags with which a controller does what the installed Pod would, as the Pod's account, on loopback.
pub(crate) async fn account_flags(w: &World) -> String {
    let token = w.kubectl("create token trimtab -n trimtab-system").await.ok().stdout;
    let file =
        w.file("local/account.json", &kubeconfig(w, json!({"token": token.trim()})).to_string());
    let deployment = w.get("Deployment/trimtab-system/trimtab").await;
    // The namespace enforces `restricted`, so a Pod that exists has passed it.
    w.until("Pod/trimtab-system/", |pod| {
        pod.at("spec.containers.0.args") == &deployment.at(CONTAINER)["args"]
    })
    .await;
    let args = Vec::from_iter(
        deployment.at(CONTAINER).items("args").iter().skip(1).filter_map(Value::as_str),
    );
    let args = args.join(" ").replace(":8082", "127.0.0.1:0").replace(":8083", "127.0.0.1:0");
    format!("{args} --kubeconfig {}", file.display())
}

#[tokio::test]
async fn the_installed_controller_works_is_monitored_and_uninstalls_cleanly() {
    let (w, controller) = installed("").await;
    let forge = Forge::on(w).await;
    let w = &forge.w;
    let role = object(
        "rbac.authorization.k8s.io/v1",
        "ClusterRole",
        "$N",
        json!({"rules": [{"nonResourceURLs": ["/metrics"], "verbs": ["get"]}]}),
    );
    w.apply(&[config("a", "1"), deployment("web", "v1"), role]).await;
    w.assert_repairs("ConfigMap/a").await;
    w.kubectl("wait cod/$N --for=condition=Ready").await.ok();
    forge.run_one_job().await;
    // A sync has its metrics even if it cannot fetch.
    w.trimtab("sync create $N --url https://127.0.0.1:1/none.git").await.fails("cannot fetch");
    assert_monitoring_works(w, &controller).await;

    w.trimtab("install --image example.org/trimtab:2 --controllers=runners").await.ok();
    assert_eq!(
        w.get("Deployment/trimtab-system/trimtab").await.at(CONTAINER)["image"],
        "example.org/trimtab:2"
    );
    let can = async |what: &str| {
        w.kubectl(&format!("auth can-i {what} --as system:serviceaccount:trimtab-system:trimtab"))
            .await
            .code
            == Some(0)
    };
    assert!(!can("create deployments").await);

    let web = w.get("Deployment/web").await;
    drop(controller);
    w.trimtab("uninstall --yes").await.ok();
    w.trimtab("uninstall --yes").await.ok();
    assert_eq!(w.get("Deployment/web").await, web);
    let left = w.kubectl("get crds,clusterroles,validatingadmissionpolicies,secrets,configmaps,deployments,pods -n trimtab-system -o name").await;
    left.ok().omits("trimtab").omits("secret/");
}

pub(crate) async fn bare() -> World {
    World::on(Plane::of(ControlPlane::start().await.unwrap())).await
}

/// CRDs of these names that take anything. No Prometheus Operator runs.
async fn add_monitoring_crds(w: &World) {
    for kind in ["ServiceMonitor", "PrometheusRule"] {
        let plural = format!("{}s", kind.to_lowercase());
        let name = format!("{plural}.monitoring.coreos.com");
        let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}});
        let spec = json!({"group": "monitoring.coreos.com", "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [version]});
        w.put(&object(
            "apiextensions.k8s.io/v1",
            "CustomResourceDefinition",
            &name,
            json!({"spec": spec}),
        ))
        .await;
        w.kubectl(&format!("wait crd/{name} --for=condition=Established")).await.ok();
    }
}

#[tokio::test]
async fn an_upgrade_of_the_controller_keeps_each_setting_and_prints_those_that_change() {
    let w = bare().await;
    let install = async |flags: &str| w.trimtab(&format!("install --image {flags}")).await;
    install("a:1 --monitoring").await.fails("Prometheus Operator's CRDs");
    add_monitoring_crds(&w).await;
    let flags = "--controllers rollouts --require-service-account --image-pull-secret login --limits memory=1Gi \
        --requests cpu=1 --node-selector pool=system --toleration a=b:NoSchedule --toleration c --monitoring-label release=kps";
    install(&format!("a:1 {flags}")).await.ok().omits("Changing");
    let installed = async || {
        let all = w.kubectl("get deployment,clusterrole,servicemonitor,prometheusrule trimtab -n trimtab-system -o json").await.json();
        let part = |it: &Value| json!([it["spec"], it["rules"], it["metadata"]["labels"]]);
        Value::from_iter(all.items("items").iter().map(part))
    };
    let first = installed().await;
    let pod = first.at("0.0.template.spec");
    let tolerations = json!([{"key": "a", "operator": "Equal", "value": "b", "effect": "NoSchedule"}, {"key": "c", "operator": "Exists"}]);
    assert_eq!(
        json!([
            pod["imagePullSecrets"],
            pod["nodeSelector"],
            pod["tolerations"],
            pod.at("containers.0.resources"),
            first.at("3.2.release")
        ]),
        json!([[{"name": "login"}], {"pool": "system"}, tolerations, {"requests": {"cpu": "1"}, "limits": {"memory": "1Gi"}}, "kps"])
    );

    install("a:2 --require-service-account=false --limits memory=lots")
        .await
        .fails("nothing was changed");
    let upgrade = install("a:2").await.ok().says(r#"Changing --image: "a:1" → "a:2""#);
    assert_eq!(upgrade.stderr.matches("Changing").count(), 1);
    assert_eq!(installed().await, first.with("0.0.template.spec.containers.0.image", "a:2"));

    install("a:2 --require-service-account=false")
        .await
        .ok()
        .says("--require-service-account: true → false");
    install("a:2 --reset").await.ok().says("--node-selector").says("--monitoring-label");
    assert!(installed().await.at("0.0.template.spec.tolerations").is_null());
    w.trimtab("uninstall --yes").await.ok();
    w.kubectl("get servicemonitors,prometheusrules -A -o name").await.ok().omits("trimtab");
}

#[tokio::test]
async fn the_kustomization_in_the_manual_gives_what_install_does() {
    let w = bare().await;
    add_monitoring_crds(&w).await;
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let page = std::fs::read_to_string(root.join("docs/operating.md")).unwrap();
    let file = w.file("kustomization.yaml", crate::docs::blocks(&page, "yaml").next().unwrap());
    std::os::unix::fs::symlink(root, file.with_file_name("trimtab")).unwrap();
    w.shell("kubectl apply --server-side -k .").await.ok();
    let printed = w
        .trimtab("install --image registry.example.org/trimtab:0.1.0 --monitoring --dry-run")
        .await
        .ok();
    w.file("printed/all.yaml", &printed.stdout);
    w.file("printed/kustomization.yaml", "resources: [all.yaml]");
    let build = async |folder| w.shell(&format!("kubectl kustomize {folder}")).await.ok().stdout;
    assert_eq!(build(".").await, build("printed").await);
}

#[tokio::test]
async fn the_rights_of_the_runner_controller_alone_are_enough() {
    let (w, _controller) = installed("--controllers=runners").await;
    assert!(!w.has("CustomResourceDefinition/clusterobjectsets.trimtab.dev").await);
    Forge::on(w).await.run_one_job().await;
}

#[tokio::test]
async fn a_new_release_is_not_taken_for_a_ready_one_and_a_failed_one_is_stalled() {
    let w = World::new().await;
    assert_eq!(*w.put(&cod(&[])).await.at("status.observedGeneration"), 0);
    w.try_apply(&[job("migrate", "fails")], "").await.fails("ObjectsFailed");
    let failed = w.get(COD).await;
    assert_eq!(
        ["Ready", "Stalled"].map(|it| failed.condition(it).text("status")),
        ["False", "True"]
    );
    w.kubectl("get cod,cos").await.ok().says("BackoffLimitExceeded");
}

#[tokio::test]
async fn credential_plugins_and_proxies_work_as_in_kubectl() {
    let w = World::new().await;
    w.kubectl(
        "create clusterrolebinding $N --clusterrole=cluster-admin --serviceaccount=$N:default",
    )
    .await
    .ok();
    let token = w.kubectl("create token default").await.ok().stdout;
    let api_version = "client.authentication.k8s.io/v1";
    let credential = json!({"apiVersion": api_version, "kind": "ExecCredential", "status": {"token": token.trim()}});
    let exec = json!({"apiVersion": api_version, "command": "/bin/echo", "args": [credential.to_string()], "interactiveMode": "Never"});
    let config = kubeconfig(&w, json!({"exec": exec}));

    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let proxy = listener.local_addr().unwrap();
    let server = config.text("clusters.0.cluster.server").replace("https://", "");
    let tunnel = async {
        use tokio::io::{AsyncReadExt, AsyncWriteExt};
        loop {
            let mut client = listener.accept().await.unwrap().0;
            let mut server = tokio::net::TcpStream::connect(&server).await.unwrap();
            assert!(client.read(&mut [0; 4096]).await.unwrap() > 0);
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
            tokio::spawn(
                async move { tokio::io::copy_bidirectional(&mut client, &mut server).await },
            );
        }
    };
    // Nothing listens on port 1, so only the proxy leads to the server.
    let config = config
        .with("clusters.0.cluster.server", "https://127.0.0.1:1")
        .with("clusters.0.cluster.proxy-url", format!("http://{proxy}"));
    w.file("proxied.json", &config.to_string());
    tokio::select! {
        run = w.trimtab("list --kubeconfig proxied.json") => drop(run.ok()),
        () = tunnel => {}
    }
}

#[tokio::test]
async fn uninstall_asks_on_a_terminal_and_takes_no_name() {
    let w = World::alone().await;
    w.apply(&[config("a", "1")]).await;
    let mut audit = w.audit().await;
    w.trimtab("uninstall $N -n $N").await.fails("trimtab delete $N");
    w.trimtab("uninstall -n $N").await.fails("trimtab delete NAME");
    w.trimtab("uninstall").await.fails("pass --yes");
    w.trimtab_asking("uninstall", "\n").await.fails("every release goes too: $N");
    assert!(all_writes(&mut audit).await.is_empty());
    w.trimtab_asking("uninstall", "y\n").await.ok();
    assert!(!w.has(COD).await);
    w.trimtab_asking("uninstall --yes", "").await.ok().omits("Go ahead?");
}
