//! What a command reports is what it has seen, and every wait has an end.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use serde_json::{Value, json};
use tokio::sync::Notify;
use trimtab_testenv::{Fate, Process, Proxy, Request, Verb};

use crate::{objects::*, relay::Relay, world::*};

async fn is_ready(controller: &Process) -> bool {
    controller.http("probes", "/readyz").await.unwrap().0 == 200
}

#[tokio::test]
async fn a_dead_controllers_status_is_not_believed() {
    let w = World::alone().await;
    let controller = w.controller().await;
    let objects = [config("a", "1"), config("b", "1")];
    w.apply(&objects).await;
    drop(controller);
    let ahead = MicroTime(jiff::Timestamp::now() + jiff::SignedDuration::from_hours(1));
    w.patch(LEASE, json!({"spec": {"renewTime": ahead}})).await;
    w.delete("ConfigMap/a").await;

    w.trimtab("status $N").await.ok().says("ConfigMap $N/a: missing");
    w.try_apply(&objects, "--no-wait").await.ok().omits("objects ready");
    w.apply(&objects).await;
    assert!(w.has("ConfigMap/a").await);
    w.trimtab("list").await.ok().says("as of");
    assert!(w.trimtab("list -o json").await.json()[0]["asOf"].is_string());
    w.trimtab("status $N").await.ok().omits("as of");
}

#[tokio::test]
async fn a_controller_whose_records_are_behind_brings_no_pruned_object_back() {
    let w = World::alone().await;
    w.apply(&[config("old", "1"), config("witness", "1")]).await;
    let rule = |_: &str, uri: &str| {
        let is_watch = uri.contains("/apis/trimtab.dev/") && uri.contains("watch=true");
        if is_watch { Fate::Withhold } else { Fate::Pass }
    };
    let proxy = Proxy::start(&w.other, rule).await.unwrap();
    let mut audit = w.plane.audit(&w.other).await.unwrap();
    // With no Lease to show for it, the command rolls the next revision out itself.
    let _controller = w.replica(proxy.user(), "--leader-elect=false");
    w.assert_repairs("ConfigMap/witness").await;
    audit.take().await.unwrap();
    w.apply(&[config("witness", "1")]).await;
    // One watch brings both deletions, in order.
    w.assert_repairs("ConfigMap/witness").await;
    let mut writes = audit.take().await.unwrap();
    // It has found out by name that it is behind, and not by waiting for its watch to die.
    let is_catching_up =
        |it: &Request| it.uri.contains("spec.group") && it.uri.contains("resourceVersion=0");
    assert!(writes.iter().any(is_catching_up), "{writes:?}");
    // It may help to prune. It must not make the object, or the revision that it has missed.
    writes.retain(|it| match it.verb {
        Verb::Patch => it.name == "old",
        verb => verb == Verb::Create && it.resource == "clusterobjectsets",
    });
    assert!(writes.is_empty() && !w.has("ConfigMap/old").await, "{writes:?}");
}

#[tokio::test]
#[ignore = "it takes a minute"]
async fn watches_that_a_proxy_withholds_are_noticed_and_mended() {
    let w = World::alone().await;
    w.apply(&[config("a", "1")]).await;
    let is_withholding = Arc::new(AtomicBool::new(true));
    let flag = Arc::clone(&is_withholding);
    let rule = move |_: &str, uri: &str| {
        let is_watch = uri.contains("/configmaps") && uri.contains("watch=true");
        if is_watch && flag.load(Ordering::Relaxed) { Fate::Withhold } else { Fate::Pass }
    };
    let proxy = Proxy::start(&w.user, rule).await.unwrap();
    let controller = w.replica(proxy.user(), "");
    controller.printed("leading").await.unwrap();
    // The new revision shows that the controller has listed.
    w.apply(&[config("a", "2")]).await;

    w.assert_repairs("ConfigMap/a").await;
    let (code, why) = controller.http("probes", "/readyz").await.unwrap();
    assert!(code == 503 && why.contains("configmaps") && why.contains("silent"), "{code} {why}");
    assert!(controller.http("metrics", "/metrics").await.unwrap().1.contains("trimtab_ready 0"));
    is_withholding.store(false, Ordering::Relaxed);
    eventually(async || is_ready(&controller).await).await;
    assert!(controller.http("metrics", "/metrics").await.unwrap().1.contains("trimtab_ready 1"));
}

#[tokio::test]
#[ignore = "it takes half a minute"]
async fn a_leader_is_back_after_every_connection_has_died() {
    let w = World::alone().await;
    let relay = Relay::start(&w).await;
    let controller = w.replica(&w.user, &format!("--kubeconfig {}", relay.kubeconfig));
    controller.printed("leading").await.unwrap();
    w.apply(&[config("a", "1")]).await;
    relay.silence_open();
    w.assert_repairs("ConfigMap/a").await;
}

#[tokio::test]
async fn a_silent_server_is_named_when_the_time_is_up() {
    let w = World::new().await;
    let relay = Relay::start(&w).await;
    let flags = format!("--kubeconfig {} --timeout 5s", relay.kubeconfig);
    let objects = [deployment("web", "unready")];
    let silence = async {
        w.until("Deployment/web", |it| it.is_object()).await;
        relay.silence_all();
    };
    let (run, ()) = tokio::join!(w.try_apply(&objects, &flags), silence);
    run.fails("timed out").says("the connection to the API server has gone silent").omits("Pod");

    let flags = flags.replace("5s", "1s");
    let file = w.manifests(&objects);
    let commands = [
        "delete $N",
        "rollback $N --no-wait",
        "approve $N x",
        "resume $N",
        "import helm x",
        &format!("plan $N -f {file}"),
    ];
    let commands = commands.map(|command| format!("{command} {flags}"));
    for run in futures::future::join_all(commands.iter().map(|it| w.trimtab(it))).await {
        run.fails("timed out").says("the connection to the API server");
    }
}

#[tokio::test]
async fn the_timeout_covers_the_programs_that_a_command_runs_and_its_input() {
    let w = World::new().await;
    w.file("bin/helm", "#!/bin/sh\necho $$ >pid; exec /bin/sleep 600");
    w.shell("/bin/chmod +x bin/helm; /usr/bin/mkfifo endless").await.ok();
    w.shell("PATH=bin:$PATH trimtab apply $N --helm chart --timeout 2s")
        .await
        .fails("timed out")
        .says("helm");
    eventually(async || {
        w.shell("read -r pid <pid; ! /bin/grep -s 'State:.[RS]' /proc/$pid/status").await.code
            == Some(0)
    })
    .await;
    w.trimtab("render $N -f endless --timeout 1s").await.fails("timed out").says("the input");
}

#[tokio::test]
async fn a_watch_ends_when_its_output_cannot_be_written() {
    let w = World::new().await;
    w.apply(&[config("a", "1")]).await;
    w.shell("trimtab status $N --watch | read -r line").await.ok();
    for format in ["text", "json", "yaml"] {
        w.shell(&format!("trimtab status $N --watch -o {format} >/dev/full"))
            .await
            .fails("cannot write the output");
    }
}

#[tokio::test]
async fn an_apply_that_loses_a_race_to_a_delete_is_superseded() {
    let w = World::new().await;
    w.apply(&[config("a", "1")]).await;
    // The update of the deployment is throttled until the delete is through.
    let (has_come, is_deleted) = (Arc::new(Notify::new()), Arc::new(AtomicBool::new(false)));
    let (come, deleted) = (Arc::clone(&has_come), Arc::clone(&is_deleted));
    let rule = move |method: &str, uri: &str| {
        if method != "PATCH"
            || !uri.contains("/clusterobjectdeployments/")
            || deleted.load(Ordering::Relaxed)
        {
            return Fate::Pass;
        }
        come.notify_one();
        Fate::Refuse(429)
    };
    let proxy = Proxy::start(&w.user, rule).await.unwrap();
    let apply = format!("apply $N -n $N -f {}", w.manifests(&[config("a", "2")]));
    let delete = async {
        has_come.notified().await;
        w.delete(COD).await;
        is_deleted.store(true, Ordering::Relaxed);
    };
    tokio::join!(w.trimtab_as(proxy.user(), &apply), delete).0.fails("superseded");
}

#[tokio::test]
async fn what_is_printed_cannot_drive_a_terminal() {
    let w = World::new().await;
    let (name, value) = ("a\u{202e}\u{1b}[2J", "x\u{202e}y\u{9b}z");
    let role = object("rbac.authorization.k8s.io/v1", "Role", name, json!({}));
    w.file("objects.json", &format!("{}{role}", config("a", value)));
    w.trimtab("apply $N -n $N -f objects.json").await.ok();
    let is_plain =
        |run: &Run| !(run.stdout.clone() + &run.stderr).contains(['\u{202e}', '\u{9b}', '\u{1b}']);
    for command in ["pause $N role/", "resume $N role/", "pause $N other/"] {
        let run = w.trimtab(&format!("{command}{name}")).await.says("\\u{202e}");
        assert!(is_plain(&run), "{run:?}");
    }
    let (json, yaml) = (w.trimtab("get $N -o json").await, w.trimtab("get $N").await.ok());
    assert!(is_plain(&json) && is_plain(&yaml));
    let documents: Vec<serde_json::Value> = serde_saphyr::from_multiple(&yaml.stdout).unwrap();
    assert_eq!(json.json()["items"], json!(documents));
    assert!(documents.iter().any(|it| it.text("data.value") == value));
}

#[tokio::test]
async fn json_has_an_outcome_and_a_reason_however_an_apply_fails() {
    let w = World::new().await;
    let printed = |run: Run| {
        let printed: Value = serde_json::from_str(&run.stdout).expect(&run.stderr);
        assert_eq!(run.code, Some(1));
        assert!(run.stderr.contains(printed.text("error.message")));
        format!(
            "{} {} {}",
            printed.text("outcome"),
            printed.text("error.reason"),
            printed["revision"]
        )
    };
    w.file("broken.yaml", "kind: [");
    assert_eq!(
        printed(w.trimtab("apply $N -n $N -f broken.yaml -o json").await),
        "Refused InvalidInput null"
    );
    assert_eq!(printed(w.trimtab("rollback $N -o json").await), "Failed NotFound null");
    let invalid = [config("a", "1").with("data", json!({"not a key": ""}))];
    assert_eq!(printed(w.try_apply(&invalid, "-o json").await), "Refused CheckFailed null");
    assert_eq!(printed(w.try_apply(&[job("migrate", "fails")], "-o json").await), "Failed Stuck 1");
}
