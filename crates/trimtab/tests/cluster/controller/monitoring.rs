//! The controller's metrics, and the alerts and the dashboard in `deploy`.

use std::{
    net::{SocketAddr, TcpListener},
    path::{Path, PathBuf},
};

use serde_json::{Value, json};
use trimtab_testenv::{Process, Program};

use crate::{objects::*, world::*};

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

fn deploy() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../deploy")
}

/// A real one, with the alerts that ship.
struct Prometheus {
    address: SocketAddr,
    _process: Process,
}

impl Prometheus {
    async fn scraping(w: &World, replica: &Process) -> Self {
        let targets = json!([{"job_name": "trimtab", "static_configs": [{"targets": [replica.address("metrics").await.unwrap()]}]}]);
        let config = json!({"global": {"scrape_interval": "200ms", "evaluation_interval": "200ms"}, "rule_files": [deploy().join("alerts.yaml")], "scrape_configs": targets});
        let config =
            w.file(&format!("prometheus-{}/config.yaml", replica.id()), &config.to_string());
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let mut command = std::process::Command::new(Program::Prometheus.locate().await.unwrap());
        command
            .arg("--config.file")
            .arg(&config)
            .arg("--storage.tsdb.path")
            .arg(config.with_file_name("data"));
        command.arg(format!("--web.listen-address={address}"));
        let process = Process::spawn(&command, &config.with_file_name("log")).unwrap();
        process.printed("ready to receive").await.unwrap();
        Self { address, _process: process }
    }

    async fn ask(&self, path: &str, query: &str) -> Value {
        let url = format!("http://{}/api/v1/{path}", self.address);
        let url = reqwest::Url::parse_with_params(&url, [("query", query)]).unwrap();
        serde_json::from_str(&http().get(url).send().await.unwrap().text().await.unwrap()).unwrap()
    }

    async fn has(&self, query: &str) -> bool {
        !self.ask("query", query).await.items("data.result").is_empty()
    }
}

pub(crate) async fn assert_monitoring_works(w: &World, controller: &Process) {
    let prometheus = Prometheus::scraping(w, controller).await;
    let dashboard: Value =
        serde_json::from_slice(&std::fs::read(deploy().join("dashboard.json")).unwrap()).unwrap();
    let rules = prometheus.ask("rules", "").await.items("data.groups.0.rules").to_vec();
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
        eventually(async || prometheus.has(query).await).await;
    }
    eventually(async || {
        prometheus
            .ask("rules", "")
            .await
            .items("data.groups.0.rules")
            .iter()
            .all(|it| it["health"] == "ok")
    })
    .await;
    assert_released_metrics_are_served(controller).await;
}

#[tokio::test]
async fn an_observed_release_sets_off_no_alert_and_a_standby_with_no_leader_does() {
    let w = World::alone().await;
    let leader = w.controller().await;
    w.file("observe.yaml", "mode: Observe");
    w.try_apply(&[config("a", "1")], "--rules observe.yaml").await.ok();
    let file = w.manifests(&[deployment("web", "unready")]);
    w.trimtab(&format!("apply broken -n $N -f {file} --no-wait")).await.ok();
    let prometheus = Prometheus::scraping(&w, &leader).await;
    // The rules have run on both releases.
    eventually(async || prometheus.has(r#"count(ALERTS{release="broken"}) == 2"#).await).await;
    assert!(prometheus.has(&w.expand(r#"trimtab_release_available{release="$N"} == 0"#)).await);
    assert!(!prometheus.has(&w.expand(r#"ALERTS{release="$N"}"#)).await);
    let no_leader = r#"ALERTS{alertname="TrimtabNoLeader"}"#;
    assert!(!prometheus.has(no_leader).await);

    // This one cannot see the leader, as if that had gone and left its Lease.
    let standby = w.replica(&w.user, "");
    let prometheus = Prometheus::scraping(&w, &standby).await;
    eventually(async || prometheus.has(no_leader).await).await;
}

#[tokio::test]
async fn metrics_count_rollouts_and_repairs_and_forget_a_deleted_release() {
    let w = World::alone().await;
    let controller = w.controller().await;
    w.apply(&[config("a", "1")]).await;
    w.patch("ConfigMap/a", json!({"data": {"value": "edited"}})).await;
    w.event("DriftRepaired", "data.value").await;
    let metrics = controller.http("metrics", "/metrics").await.unwrap().1;
    for line in [
        r#"trimtab_release_available{release="$N"} 1"#,
        "trimtab_drift_repairs_total{",
        r#"manager="someone"} 1"#,
        "trimtab_rollouts_total{",
    ] {
        assert!(metrics.contains(&w.expand(line)), "{line} is not in {metrics}");
    }
    assert_eq!(
        w.get(COD).await.at("metadata.annotations")["trimtab.dev/created-by-version"],
        env!("CARGO_PKG_VERSION")
    );
    w.trimtab("delete $N").await.ok();
    eventually(async || !controller.http("metrics", "/metrics").await.unwrap().1.contains(&w.name))
        .await;
}
