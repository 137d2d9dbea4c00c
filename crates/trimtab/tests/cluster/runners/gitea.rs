//! Pools on a real Gitea.

use std::{collections::HashSet, pin::pin};

use base64::{Engine, engine::general_purpose::STANDARD};
use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};
use tokio::sync::OnceCell;
use trimtab_kit::{
    api::{Collection, Event, Query},
    manager::{Context, Controller},
};
use trimtab_testenv::Gitea;

use super::*;

/// An organization of the test's name, with one repository.
pub(crate) struct Forge {
    gitea: &'static Gitea,
    pub(crate) w: World,
}

impl Forge {
    async fn new() -> Self {
        Self::on(World::new().await).await
    }

    pub(crate) async fn on(w: World) -> Self {
        static GITEA: OnceCell<Gitea> = OnceCell::const_new();
        let gitea = GITEA.get_or_init(|| async { Gitea::start().await.unwrap() }).await;
        let forge = Self { gitea, w: w.for_runners(gitea.token()).await };
        forge.call("POST", "/orgs", json!({"username": forge.w.name})).await;
        forge.call("POST", "/orgs/$N/repos", json!({"name": "app", "auto_init": true})).await;
        forge
    }

    fn pool(&self) -> Value {
        pool("Gitea", self.gitea.url())
    }

    async fn call(&self, method: &str, path: &str, body: Value) -> Value {
        self.gitea.call(method, &self.w.expand(path), &body).await.unwrap()
    }

    /// Pushes a workflow with this many jobs for each label.
    async fn push(&self, jobs: &[(&str, usize)]) {
        let job = |(label, count): &(&str, usize)| {
            format!(
                "  {label}:\n    runs-on: {label}\n    strategy: {{matrix: {{n: {:?}}}}}\n    steps: [{{run: 'true'}}]\n",
                Vec::from_iter(0..*count)
            )
        };
        let workflow = format!("on: push\njobs:\n{}", jobs.iter().map(job).collect::<String>());
        self.call(
            "POST",
            "/repos/$N/app/contents/.gitea/workflows/a.yml",
            json!({"content": STANDARD.encode(workflow)}),
        )
        .await;
    }

    async fn registrations(&self) -> Vec<Value> {
        self.call("GET", "/orgs/$N/actions/runners", Value::Null).await.items("runners").to_vec()
    }

    async fn succeeded(&self) -> usize {
        self.call("GET", "/orgs/$N/actions/jobs?status=success", Value::Null)
            .await
            .items("jobs")
            .len()
    }

    /// Makes a pool, and takes one job through it.
    pub(crate) async fn run_one_job(&self) {
        self.w.put(&self.pool()).await;
        self.push(&[("linux", 1)]).await;
        let runner = self.runner().await;
        let task = runner.take().await;
        self.w.until("Pod/", |it| it.to_string().contains("safe-to-evict")).await;
        runner.finish(task).await;
        self.w.destroyed("JobFinished").await;
    }

    /// The stand-in for the first runner whose Pod runs.
    async fn runner(&self) -> StandIn {
        let pod = self
            .w
            .until("Pod/", |it| {
                it.text("status.phase") == "Running"
                    && it.text("spec.containers.0.name") == "runner"
            })
            .await;
        StandIn::of(&self.w, &pod).await
    }
}

/// A stand-in for the runner program. It runs nothing, but speaks Gitea's real runner protocol with
/// what its Pod mounts.
struct StandIn(Value);

impl StandIn {
    async fn of(w: &World, pod: &Value) -> Self {
        let secret =
            w.get(&format!("Secret/{}", pod.text("spec.volumes.0.secret.secretName"))).await;
        Self(
            serde_json::from_slice(
                &STANDARD.decode(secret["data"][".runner"].as_str().unwrap()).unwrap(),
            )
            .unwrap(),
        )
    }

    async fn call(&self, method: &str, body: Value) -> Value {
        let url =
            format!("{}/api/actions/runner.v1.RunnerService/{method}", self.0.text("address"));
        let request =
            http().post(url).header("content-type", "application/json").body(body.to_string());
        let request = request
            .header("x-runner-uuid", self.0.text("uuid"))
            .header("x-runner-token", self.0.text("token"));
        serde_json::from_str(&request.send().await.unwrap().text().await.unwrap()).unwrap()
    }

    async fn fetch(&self) -> Value {
        self.call("FetchTask", json!({})).await.at("task.id").clone()
    }

    async fn take(&self) -> Value {
        let task = std::cell::RefCell::new(Value::Null);
        eventually(async || {
            task.replace(self.fetch().await);
            !task.borrow().is_null()
        })
        .await;
        task.into_inner()
    }

    async fn finish(&self, task: Value) {
        let state = json!({"id": task, "result": "RESULT_SUCCESS", "stoppedAt": jiff::Timestamp::now().to_string()});
        assert_eq!(
            self.call("UpdateTask", json!({"state": state})).await.text("state.result"),
            "RESULT_SUCCESS"
        );
    }
}

#[tokio::test]
async fn a_push_starts_one_runner_which_holds_only_its_own_credential_and_then_goes() {
    let f = Forge::new().await;
    let (w, controller) = (&f.w, f.w.runners());
    w.kubectl("label namespace $N pod-security.kubernetes.io/enforce=restricted").await.ok();
    w.put(&f.pool()).await;
    w.counts(POOL, [0, 0, 0]).await;
    // More than a page of jobs that the pool cannot serve come first.
    f.push(&[("arm", 55), ("linux", 1)]).await;
    w.counts(POOL, [1, 1, 0]).await;

    let pods = w.list("Pod").await;
    let runner = f.runner().await;
    assert_eq!((pods.len(), pods[0].items("spec.volumes").len()), (1, 3));
    let reusable = f.call("POST", "/orgs/$N/actions/runners/registration-token", Value::Null).await;
    let mounted = w.get(&format!("Secret/{}", runner.0.text("name"))).await;
    let mounted = mounted["data"]
        .as_object()
        .unwrap()
        .values()
        .map(|it| STANDARD.decode(it.as_str().unwrap()).unwrap());
    let visible = String::from_utf8(mounted.flatten().collect()).unwrap() + &pods[0].to_string();
    assert!(!visible.contains(f.gitea.token()) && !visible.contains(reusable.text("token")));

    let task = runner.take().await;
    w.counts(POOL, [0, 0, 1]).await;
    w.until("Pod/", |it| {
        it["metadata"]["annotations"]["cluster-autoscaler.kubernetes.io/safe-to-evict"] == "false"
    })
    .await;
    w.kubectl("get runnerpools").await.ok().says("BUSY");
    runner.finish(task).await;
    let status = w.destroyed("JobFinished").await.to_string() + &controller.output();
    w.assert_no_runner_is_left().await;
    assert_eq!((f.registrations().await.len(), f.succeeded().await), (0, 1));
    assert!(!status.contains(runner.0.text("token")));
    let metrics = controller.http("metrics", "/metrics").await.unwrap().1;
    assert!(
        metrics.contains("trimtab_runners_time_to_pod_seconds_count 1")
            && metrics.contains("trimtab_runners_busy{")
    );
}

#[tokio::test]
async fn a_signed_webhook_starts_a_runner_before_the_next_poll() {
    let f = Forge::new().await;
    let (w, controller) = (&f.w, f.w.runners());
    let slow = f.pool().with("spec.pollIntervalSeconds", 3600);
    w.put(&slow.with("spec.webhookSecretRef", json!({"name": "forge", "key": "hook"}))).await;
    let idle = w.counts(POOL, [0, 0, 0]).await;
    let url = w.expand(&format!(
        "http://{}/webhooks/$N/linux",
        controller.address("webhooks").await.unwrap()
    ));
    let wrong = format!("sha256={}", "00".repeat(32));
    for (url, signature, size, status) in [
        (url.clone(), "", 1, 401),
        (url.clone(), &*wrong, 1, 401),
        (url.clone() + "x", &wrong, 1, 401),
        (url.clone(), &wrong, (1 << 20) + 1, 413),
    ] {
        let request =
            http().post(url).header("x-hub-signature-256", signature).body(vec![b' '; size]);
        assert_eq!(request.send().await.unwrap().status(), status);
    }
    assert_eq!(w.get(POOL).await, idle);

    let config = json!({"url": url, "content_type": "json", "secret": "hook-secret"});
    f.call(
        "POST",
        "/orgs/$N/hooks",
        json!({"type": "gitea", "active": true, "events": ["workflow_job"], "config": config}),
    )
    .await;
    f.push(&[("linux", 1)]).await;
    w.counts(POOL, [1, 1, 0]).await;
}

#[tokio::test]
async fn sixty_jobs_never_have_more_than_five_pods_across_a_kill_and_all_finish() {
    let f = Forge::new().await;
    let (w, mut controller) = (&f.w, f.w.runners());
    let mut events = pin!(Query::new(Collection::of::<Pod>(Some(&w.name))).watch(w.client.clone()));
    events.next().await;
    f.push(&[("linux", 60)]).await;
    w.put(&f.pool().with("spec.maxRunners", 5)).await;
    w.counts(POOL, [60, 5, 0]).await;
    let mut pods = HashSet::new();
    let mut served = HashSet::new();
    let mut most = 0;
    while served.len() < 60 {
        match tokio::time::timeout(PATIENCE, events.next()).await.unwrap().unwrap() {
            Event::Removed(pod) => _ = pods.remove(&pod.head().name),
            Event::Changed(pod) => {
                let name = pod.head().name.clone();
                let pod = pod.decode::<Value>().unwrap();
                if pods.insert(name.clone()) && [8, 20, 40].contains(&(pods.len() + served.len())) {
                    drop(controller);
                    controller = w.runners();
                }
                most = most.max(pods.len());
                if pod.text("status.phase") == "Running" && served.insert(name) {
                    let runner = StandIn::of(w, &pod).await;
                    runner.finish(runner.take().await).await;
                }
            }
            other => panic!("the watch broke: {other:?}"),
        }
    }
    assert_eq!((most, f.succeeded().await), (5, 60));
    w.counts(POOL, [0, 0, 0]).await;
    w.assert_no_runner_is_left().await;
    assert_eq!(
        (f.registrations().await.len(), w.get(POOL).await.items("status.destroyed").len()),
        (0, 10)
    );
}

#[tokio::test]
async fn lowering_min_idle_as_a_spare_takes_a_job_does_not_strand_it() {
    let f = Forge::new().await;
    let (w, _controller) = (&f.w, f.w.runners());
    let pool = |spares| f.pool().with("spec.minIdle", spares).with("spec.maxRunners", spares);
    w.put(&pool(2)).await;
    w.counts(POOL, [0, 2, 0]).await;
    let pods = w.list("Pod").await;
    let quick = StandIn::of(w, &pods[0]).await;
    let late = StandIn::of(w, &pods[1]).await;
    f.push(&[("linux", 2)]).await;
    w.counts(POOL, [2, 2, 0]).await;

    // The worst order: the job is taken after the controller has decided, and before its fence is seen.
    w.put(&pool(0)).await;
    w.until(POOL, |it| it.at("status.applied").to_string().contains("the labels of runner")).await;
    assert!(late.fetch().await.is_null());
    quick.call("Declare", json!({"labels": ["linux", "trimtab-fenced"]})).await;
    let task = quick.take().await;
    assert_eq!(
        w.destroyed("ScaledDown").await.text("status.destroyed.0.name"),
        late.0.text("name")
    );
    w.counts(POOL, [1, 0, 1]).await;
    quick.finish(task).await;
    w.destroyed("JobFinished").await;
    assert_eq!(f.succeeded().await, 1);
}

#[tokio::test]
async fn deleting_a_pool_lets_its_job_finish_and_touches_no_other_runner() {
    let f = Forge::new().await;
    let (w, _controller) = (&f.w, f.w.runners());
    w.put(&f.pool()).await;
    f.push(&[("linux", 1)]).await;
    let runner = f.runner().await;
    let task = runner.take().await;
    w.put(&f.pool().with("metadata.name", "linux-2").with("spec.minIdle", 1)).await;
    w.counts("RunnerPool/linux-2", [0, 1, 0]).await;

    w.kubectl("delete runnerpool linux --cascade=foreground --wait=false").await.ok();
    w.until(POOL, |it| it.condition("Converged").text("message").contains("its job to finish"))
        .await;
    runner.finish(task).await;
    w.gone(POOL).await;
    assert_eq!(
        (f.registrations().await.len(), w.list("Pod").await.len(), f.succeeded().await),
        (1, 1, 1)
    );
    w.delete("RunnerPool/linux-2").await;
    w.gone("RunnerPool/linux-2").await;
    w.assert_no_runner_is_left().await;
    assert!(f.registrations().await.is_empty());
}

#[tokio::test]
async fn pools_with_the_same_labels_settle() {
    let f = Forge::new().await;
    let (w, _controller) = (&f.w, f.w.runners());
    f.push(&[("linux", 1)]).await;
    for name in ["linux", "twin"] {
        w.put(&f.pool().with("metadata.name", name)).await;
        w.counts(&format!("RunnerPool/{name}"), [1, 1, 0]).await;
    }
    let runner = f.runner().await;
    runner.finish(runner.take().await).await;
    w.counts("RunnerPool/twin", [0, 1, 0]).await;
    w.patch("RunnerPool/twin", json!({"spec": {"idleTimeoutSeconds": 1}})).await;
    w.assert_no_runner_is_left().await;
    for pool in [POOL, "RunnerPool/twin"] {
        assert_eq!(
            w.until(pool, |it| it.at("status.destroyed").is_array())
                .await
                .items("status.destroyed")
                .len(),
            1
        );
    }
}

#[tokio::test]
async fn half_a_runner_is_removed() {
    let f = Forge::new().await;
    let (w, _controller) = (&f.w, f.w.runners());
    w.put(&with_image(f.pool(), "pending").with("spec.minIdle", 1)).await;
    let pod = w.until("Pod/", Value::is_object).await;
    w.delete(&format!("Pod/{}", pod.text("metadata.name"))).await;
    w.destroyed("NoPod").await;
    w.until("Pod/", Value::is_object).await;
    let [registration] = &f.registrations().await[..] else {
        panic!("the old registration is left")
    };
    f.call("DELETE", &format!("/orgs/$N/actions/runners/{}", registration["id"]), Value::Null)
        .await;
    w.destroyed("NoRegistration").await;
}

#[tokio::test]
async fn a_bad_image_backs_off_and_says_why() {
    for (image, reason, problem) in
        [("pending", "NeverStarted", "did not start"), ("fails", "Exited", "exited with code 1")]
    {
        let f = Forge::new().await;
        let (w, _controller) = (&f.w, f.w.runners());
        f.push(&[("linux", 1)]).await;
        w.put(&with_image(f.pool(), image).with("spec.startTimeoutSeconds", 2)).await;
        let failed = w.destroyed(reason).await;
        assert!(
            failed.text("status.problem").contains(problem)
                && *failed.at("status.backoff.failures") == 1,
            "{failed}"
        );
        assert_eq!(*failed.at("status.starting"), 0);
        w.put(&f.pool()).await;
        assert!(w.counts(POOL, [1, 1, 0]).await.at("status.backoff").is_null());
    }
}

#[tokio::test]
async fn a_refused_token_deletes_nothing_and_a_deletion_without_one_reports_what_it_left() {
    let f = Forge::new().await;
    let (w, _controller) = (&f.w, f.w.runners());
    w.put(&f.pool().with("spec.minIdle", 1).with("spec.deletionGraceSeconds", 2)).await;
    w.counts(POOL, [0, 1, 0]).await;
    w.put(&secret("forge", json!({"token": "wrong"}))).await;
    w.reaches(POOL, "Ready", "ConnectionFailed").await;
    w.kubectl("get runnerpools").await.ok().says("ConnectionFailed").says("401");
    w.delete("Secret/forge").await;
    w.delete(POOL).await;
    w.gone(POOL).await;
    let event = w.until("Event/", |it| it["reason"] == "Abandoned").await;
    let pod = w.list("Pod").await.remove(0);
    assert!(event.text("message").contains(pod.text("metadata.name").rsplit_once('-').unwrap().0));
    assert_eq!(f.registrations().await.len(), 1);
}

#[tokio::test]
async fn observe_and_policies_start_nothing_and_provenance_follows_an_upgrade() {
    let f = Forge::new().await;
    let w = &f.w;
    let pool = f.pool().with("spec.minIdle", 1);
    let mut cx = Context::new(w.client.clone(), "0.0.1");
    cx.namespace = Some(w.name.clone());
    w.put(&pool.clone().with("spec.mode", "Observe")).await;
    let old = trimtab_runners::Runners::new();
    tokio::select! {
        () = old.run(cx) => unreachable!(),
        observed = w.reaches(POOL, "Ready", "Observed") => assert_eq!(*observed.at("status.pendingCount"), 3),
    }
    let _controller = w.runners();
    w.put(&pool.control("management-policy", "observe")).await;
    let held = w.reaches(POOL, "Ready", "Applied").await;
    let stamp =
        |name| held["metadata"]["annotations"][format!("trimtab.dev/{name}-by-version")].clone();
    assert_eq!([stamp("created"), stamp("modified")], ["0.0.1", env!("CARGO_PKG_VERSION")]);
    assert!(held.reason("Converged") == "Pending" && f.registrations().await.is_empty());
}

#[tokio::test]
async fn docker_is_a_native_sidecar_that_a_template_can_override() {
    let f = Forge::new().await;
    let (w, _controller) = (&f.w, f.w.runners());
    let pool = f.pool().with("spec.minIdle", 1).with("spec.dockerInDocker", true);
    w.put(&pool.clone().with("spec.podTemplate.spec.nodeSelektor", json!({}))).await;
    assert!(
        w.reaches(POOL, "Ready", "ApplyFailed")
            .await
            .condition("Ready")
            .text("message")
            .contains("nodeSelektor")
    );
    assert!(f.registrations().await.is_empty());

    let docker = json!([{"name": "docker", "args": ["dockerd", "--mtu=1200"]}]);
    w.put(&pool.with("spec.podTemplate.spec.initContainers", docker)).await;
    let sidecar = w.until("Pod/", Value::is_object).await.at("spec.initContainers.0").clone();
    assert_eq!((sidecar.text("restartPolicy"), sidecar.text("args.1")), ("Always", "--mtu=1200"));
    assert_eq!(*sidecar.at("startupProbe.exec.command"), json!(["docker", "info"]));
    assert!(f.runner().await.0.text("labels.0").starts_with("linux:docker://"));
}
