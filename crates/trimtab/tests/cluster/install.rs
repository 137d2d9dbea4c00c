//! `trimtab install`, run with the installed account's own token, and what ships in `deploy`.

use std::{net::TcpListener, path::Path, sync::Arc};

use serde_json::{Value, json};
use trimtab_testenv::{ControlPlane, Process, Program};

use crate::{objects::*, runners::gitea::Forge, world::*};

/// A kubeconfig like the test's own, with this `user`.
fn kubeconfig(w: &World, user: Value) -> Value {
    serde_json::from_slice::<Value>(&std::fs::read(w.user.kubeconfig()).unwrap())
        .unwrap()
        .with("users.0.user", user)
}

/// Installs trimtab in a bare cluster, and runs what its Pod would, as the Pod's account.
pub(crate) async fn installed(flags: &str) -> (World, Process) {
    let w = World::on(Arc::new(ControlPlane::start().await.unwrap())).await;
    w.trimtab(&format!("install --image example.org/trimtab:1 {flags}"))
        .await
        .ok()
        .omits("warning");
    let token = w.kubectl("create token trimtab -n trimtab-system").await.ok().stdout;
    let file = w.file("account.json", &kubeconfig(&w, json!({"token": token.trim()})).to_string());
    // The namespace enforces `restricted`, so a Pod that exists has passed it.
    let pod = w.until("Pod/trimtab-system/", Value::is_object).await;
    let args = Vec::from_iter(
        pod.items("spec.containers.0.args").iter().skip(1).filter_map(Value::as_str),
    )
    .join(" ");
    let controller = w.replica(
        &w.user,
        &format!("{} --kubeconfig {}", args.replace(":8082", "127.0.0.1:0"), file.display()),
    );
    controller.printed("leading").await.unwrap();
    (w, controller)
}

/// Each series that has been released, with the names of its labels.
const RELEASED_METRICS: &str = "
    release_available{release} release_progressed{release} release_pending_steps{release}
    release_revision{release} rollouts_total{event} drift_repairs_total{kind,manager}
    rollout_write_errors_total runners_reconciles_total runners_reconcile_errors_total
    runners_reconcile_duration_seconds_bucket{le} runners_ready{namespace,name}
    runners_converged{namespace,name} runners_pending_steps{namespace,name}
    runners_last_plan_timestamp_seconds{namespace,name} runners_last_apply_timestamp_seconds{namespace,name}
    runners_waiting_jobs{namespace,name} runners_starting{namespace,name} runners_idle{namespace,name}
    runners_busy{namespace,name} runners_destroyed_total{reason} runners_time_to_pod_seconds_bucket{le}";

async fn assert_released_metrics_are_served(controller: &Process) {
    let text = controller.http("metrics", "/metrics").await.unwrap().1;
    // The labels' values are what stands between quotes.
    let without_values =
        |line: &str| String::from_iter(line.split('"').step_by(2)).replace('=', "");
    let served = Vec::from_iter(text.lines().map(without_values));
    for series in RELEASED_METRICS.split_whitespace() {
        let start = format!("trimtab_{series} ");
        assert!(served.iter().any(|line| line.starts_with(&start)), "{start}is not in {text}");
    }
}

async fn assert_monitoring_works(w: &World, controller: &Process) {
    let deploy = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../deploy");
    let targets = json!([{"job_name": "trimtab", "static_configs": [{"targets": [controller.address("metrics").await.unwrap()]}]}]);
    let config = json!({"global": {"scrape_interval": "200ms", "evaluation_interval": "200ms"}, "rule_files": [deploy.join("alerts.yaml")], "scrape_configs": targets});
    let config = w.file("prometheus/config.yaml", &config.to_string());
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let mut command = std::process::Command::new(Program::Prometheus.locate().await.unwrap());
    command
        .arg("--config.file")
        .arg(&config)
        .arg("--storage.tsdb.path")
        .arg(config.with_file_name("data"));
    let prometheus = Process::spawn(
        command.arg(format!("--web.listen-address={address}")),
        &config.with_file_name("log"),
    )
    .unwrap();
    prometheus.printed("ready to receive").await.unwrap();
    let ask = async |path: &str, query: &str| {
        let url = reqwest::Url::parse_with_params(
            &format!("http://{address}/api/v1/{path}"),
            [("query", query)],
        )
        .unwrap();
        serde_json::from_str::<Value>(&http().get(url).send().await.unwrap().text().await.unwrap())
            .unwrap()
    };

    let dashboard: Value =
        serde_json::from_slice(&std::fs::read(deploy.join("dashboard.json")).unwrap()).unwrap();
    let rules = ask("rules", "").await.items("data.groups.0.rules").to_vec();
    let words = rules.iter().flat_map(|rule| {
        rule.text("query").split(|letter: char| !letter.is_ascii_lowercase() && letter != '_')
    });
    let queries: Vec<_> = dashboard
        .items("panels")
        .iter()
        .map(|panel| panel.text("targets.0.expr"))
        .chain(words.filter(|word| word.starts_with("trimtab_")))
        .collect();
    assert!(queries.len() > 15);
    for query in queries {
        println!("{query}");
        eventually(async || !ask("query", query).await.items("data.result").is_empty()).await;
    }
    eventually(async || {
        ask("rules", "").await.items("data.groups.0.rules").iter().all(|it| it["health"] == "ok")
    })
    .await;
    assert_released_metrics_are_served(controller).await;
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
    w.trimtab("uninstall").await.ok();
    w.trimtab("uninstall").await.ok();
    assert_eq!(w.get("Deployment/web").await, web);
    let left = w.kubectl("get crds,clusterroles,validatingadmissionpolicies,secrets,configmaps,deployments,pods -n trimtab-system -o name").await;
    left.ok().omits("trimtab").omits("secret/");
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
