//! Pools on a simulated Forgejo, which follows its published API: bare arrays, pages with
//! `X-Total-Count`, and a list of jobs that includes running ones and is null when empty.

use std::{collections::VecDeque, sync::Arc};

use axum::{
    Router,
    extract::State,
    http::{HeaderMap, Method, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use parking_lot::Mutex;

use super::*;

#[derive(Default)]
struct Forgejo {
    runners: Vec<Value>,
    jobs: Vec<Value>,
    registered: u64,
    /// The next requests get these.
    refusals: VecDeque<u16>,
    /// Whether its list leaves out the pool's runners, as one that shifts between pages can.
    is_forgetful: bool,
}

type Shared = Arc<Mutex<Forgejo>>;

async fn answer(
    State(forge): State<Shared>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: String,
) -> Response {
    let mut forge = forge.lock();
    let refusal = forge
        .refusals
        .pop_front()
        .or((headers["authorization"] != "token forgejo-token").then_some(401));
    if let Some(code) = refusal {
        return StatusCode::from_u16(code).unwrap().into_response();
    }
    let param = |name: &str| {
        uri.query()?.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
    };
    let route = uri
        .path()
        .strip_prefix("/api/v1/orgs/")
        .and_then(|it| it.split_once("/actions/runners"))
        .unwrap()
        .1;
    let position = forge.runners.iter().position(|it| route == format!("/{}", it["id"]));
    match (method.as_str(), route, position) {
        ("GET", "/jobs", _) => {
            let has =
                |label: &Value| param("labels").unwrap().split(',').any(|wanted| label == wanted);
            let jobs: Vec<_> =
                forge.jobs.iter().filter(|it| it.items("runs_on").iter().all(has)).collect();
            json!((!jobs.is_empty()).then_some(jobs)).to_string().into_response()
        }
        ("GET", "", _) => {
            // Its own limit is below the one that is asked for.
            let page: usize = param("page").unwrap().parse().unwrap();
            let all =
                forge.runners.iter().filter(|it| !forge.is_forgetful || it["ephemeral"] != true);
            let runners: Vec<_> = all.skip((page - 1) * 30).take(30).collect();
            ([("x-total-count", forge.runners.len().to_string())], json!(runners).to_string())
                .into_response()
        }
        ("POST", "", _) => {
            forge.registered += 1;
            let id = 1000 + forge.registered;
            let runner = serde_json::from_str::<Value>(&body).unwrap();
            forge.runners.push(runner.with("id", id).with("status", "offline"));
            (
                StatusCode::CREATED,
                json!({"id": id, "uuid": format!("uuid-{id}"), "token": format!("token-{id}")})
                    .to_string(),
            )
                .into_response()
        }
        ("GET", _, Some(at)) => forge.runners[at].to_string().into_response(),
        ("DELETE", _, Some(at)) => {
            forge.runners.remove(at);
            StatusCode::NO_CONTENT.into_response()
        }
        _ => StatusCode::NOT_FOUND.into_response(),
    }
}

/// It has 70 runners that are not the pool's.
async fn start() -> (World, Shared, Value) {
    let runners = (0..70)
        .map(|id| json!({"id": id, "name": format!("linux-{id}"), "status": "idle"}))
        .collect();
    let forge = Arc::new(Mutex::new(Forgejo { runners, ..Forgejo::default() }));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let pool = pool("Forgejo", &format!("http://{}", listener.local_addr().unwrap()));
    tokio::spawn(
        axum::serve(listener, Router::new().fallback(answer).with_state(Arc::clone(&forge)))
            .into_future(),
    );
    (World::new().await.for_runners("forgejo-token").await, forge, pool)
}

fn job(id: u64, status: &str, label: &str) -> Value {
    json!({"id": id, "status": status, "runs_on": [label], "handle": format!("handle-{id}")})
}

fn command(pod: &Value) -> String {
    Vec::from_iter(pod.items("spec.containers.0.command").iter().filter_map(Value::as_str))
        .join(" ")
}

#[tokio::test]
async fn a_waiting_job_gets_a_runner_that_is_bound_to_it() {
    let (w, forge, pool) = start().await;
    let _controller = w.runners();
    w.put(&pool).await;
    w.counts(POOL, [0, 0, 0]).await;
    forge.lock().jobs =
        vec![job(1, "running", "linux"), job(2, "waiting", "arm"), job(3, "waiting", "linux")];
    w.counts(POOL, [1, 1, 0]).await;
    let pod = w.list("Pod").await.remove(0);
    assert!(command(&pod).ends_with(
        "--uuid uuid-1001 --token-url file:/credential/token --label linux:host --handle handle-3"
    ));
    assert!(
        !pod.to_string().contains("token-1001") && forge.lock().runners[70]["ephemeral"] == true
    );

    forge.lock().runners[70]["status"] = "active".into();
    forge.lock().jobs.clear();
    w.counts(POOL, [0, 0, 1]).await;
    forge.lock().runners.pop();
    w.destroyed("JobFinished").await;
    w.assert_no_runner_is_left().await;
    w.put(&pool.with("spec.minIdle", 1)).await;
    assert!(command(&w.until("Pod/", Value::is_object).await).ends_with("--wait"));
    w.delete(POOL).await;
    w.gone(POOL).await;
    assert_eq!(forge.lock().runners.len(), 70);
}

#[tokio::test]
async fn a_forge_that_is_busy_down_or_forgetful_costs_no_runner() {
    let (w, forge, pool) = start().await;
    forge.lock().refusals = [429, 502].into();
    let _controller = w.runners();
    w.put(&pool.with("spec.minIdle", 1).with("spec.maxRunners", 1)).await;
    assert_eq!(w.until(POOL, |it| !it.reason("Ready").is_empty()).await.reason("Ready"), "Applied");
    let pod = w.until("Pod/", |it| it.text("status.phase") == "Running").await;

    forge.lock().refusals = [503; 6].into();
    w.reaches(POOL, "Ready", "ConnectionFailed").await;
    forge.lock().is_forgetful = true;
    w.counts(POOL, [0, 0, 1]).await;
    assert_eq!((w.list("Pod").await[0].uid(), forge.lock().registered), (pod.uid(), 1));
}

#[tokio::test]
async fn a_pool_that_is_deleted_while_its_forge_is_down_removes_the_pods_that_have_ended() {
    let (w, forge, pool) = start().await;
    let _controller = w.runners();
    w.put(&pool.with("spec.minIdle", 1)).await;
    w.until("Pod/", |it| it.text("status.phase") == "Running").await;
    w.until(POOL, |it| it["status"]["starting"] == 1 || it["status"]["idle"] == 1).await;
    forge.lock().refusals = [503; 10_000].into();
    w.delete(POOL).await;
    w.reaches(POOL, "Ready", "ConnectionFailed").await;
    assert_eq!(w.list("Pod").await.len(), 1);

    w.node.set(|_| PodState::Succeeded);
    w.assert_no_runner_is_left().await;
    forge.lock().refusals.clear();
    w.until(POOL, Value::is_null).await;
    assert_eq!(forge.lock().runners.len(), 70);
}

#[tokio::test]
async fn a_forge_with_its_own_ca_is_trusted_only_once_that_is_given() {
    let (w, (url, pem)) = (
        World::new().await.for_runners("forgejo-token").await,
        crate::webhook::https(|_, _| json!([])),
    );
    let _controller = w.runners();
    w.put(&pool("Forgejo", &url)).await;
    assert!(
        w.reaches(POOL, "Ready", "ConnectionFailed")
            .await
            .condition("Ready")
            .text("message")
            .contains("certificate")
    );
    w.put(&secret("ca", json!({"pem": pem}))).await;
    w.put(
        &pool("Forgejo", &url).with("spec.forge.caSecretRef", json!({"name": "ca", "key": "pem"})),
    )
    .await;
    w.reaches(POOL, "Ready", "Applied").await;
}

#[tokio::test]
async fn a_restart_of_the_forge_and_of_the_controller_kills_no_job() {
    let (w, forge, pool) = start().await;
    let controller = w.runners();
    forge.lock().jobs = vec![job(1, "waiting", "linux")];
    w.put(&pool).await;
    w.counts(POOL, [1, 1, 0]).await;
    let pod = w.list("Pod").await.remove(0);
    drop(controller);

    // The job starts, and the forge then calls its runner idle. The new template would replace one.
    forge.lock().jobs = vec![job(1, "running", "linux")];
    forge.lock().runners[70]["status"] = "idle".into();
    w.put(&with_image(pool, "another")).await;
    let _controller = w.runners();
    w.counts(POOL, [0, 0, 1]).await;
    assert_eq!((w.list("Pod").await[0].uid(), forge.lock().runners.len()), (pod.uid(), 71));
}

#[tokio::test]
async fn a_runner_that_crashes_says_why_and_slows_the_pool_and_not_its_job() {
    let (w, forge, pool) = start().await;
    let _controller = w.runners();
    forge.lock().jobs = vec![job(1, "waiting", "linux")];
    let log = json!({trimtab_testenv::SimulatedNode::OUTPUT: "Starting job\nError: invalid configuration"});
    w.put(&with_image(pool, "fails").with("spec.podTemplate.metadata.annotations", log)).await;
    let failed = w.destroyed("Exited").await;
    let problem = failed.text("status.problem");
    assert!(
        problem.ends_with("runner exited with code 1: Error: invalid configuration"),
        "{problem}"
    );
    assert_eq!(*failed.at("status.backoff.failures"), 1);
}

/// The Pod's own commands run here, in a folder that stands for its volumes. A script stands for the
/// runner: it signals its shell as an eviction would, and then has git reach the forge.
#[tokio::test]
async fn a_job_outlives_sigterm_and_its_git_trusts_the_forges_ca() {
    use std::{fs, os::unix::fs::PermissionsExt};

    use base64::{Engine, engine::general_purpose::STANDARD};

    let (w, _forge, pool) = start().await;
    let (url, pem) = crate::webhook::https(|_, _| json!([]));
    let _controller = w.runners();
    w.put(&secret("ca", json!({"pem": pem}))).await;
    let ca = json!({"name": "ca", "key": "pem"});
    w.put(&pool.with("spec.minIdle", 1).with("spec.forge.caSecretRef", ca)).await;
    let pod = w.until("Pod/", Value::is_object).await;
    let mounted = w.get(&format!("Secret/{}", pod.text("metadata.name"))).await;

    let root = tempfile::tempdir().unwrap();
    let [image, tools, credential] =
        ["image", "tools", "credential"].map(|it| root.path().join(it));
    [&image, &tools, &credential].into_iter().for_each(|it| fs::create_dir(it).unwrap());
    fs::write(
        credential.join("ca.crt"),
        STANDARD.decode(mounted["data"]["ca.crt"].as_str().unwrap()).unwrap(),
    )
    .unwrap();
    let job = format!("#!/bin/sh\nkill -TERM $PPID\ngit ls-remote {url}/a.git 2>&1 && exit 7\n");
    fs::write(image.join("forgejo-runner"), job).unwrap();
    fs::set_permissions(image.join("forgejo-runner"), fs::Permissions::from_mode(0o755)).unwrap();
    let run = async |container: &str, path: String| {
        let words =
            pod.items(&format!("spec.{container}.0.command")).iter().filter_map(Value::as_str);
        let placed = |word: &str| {
            word.replace("/opt/trimtab", tools.to_str().unwrap())
                .replace("/credential", credential.to_str().unwrap())
        };
        let mut shell = tokio::process::Command::new("/bin/sh");
        shell.args(words.skip(1).map(placed)).env_clear().env("PATH", path).output().await.unwrap()
    };
    let path = std::env::var("PATH").unwrap();
    assert!(run("initContainers", format!("{}:{path}", image.display())).await.status.success());
    // Git takes the server's answer for an empty repository.
    let output = run("containers", path).await;
    let said = String::from_utf8_lossy(&output.stdout);
    assert_eq!(output.status.code(), Some(7), "{said}");
    let bundle = fs::read_to_string(tools.join("ca.crt")).unwrap();
    assert!(bundle.ends_with(&pem) && bundle.matches("BEGIN CERTIFICATE").count() > 1);
}
