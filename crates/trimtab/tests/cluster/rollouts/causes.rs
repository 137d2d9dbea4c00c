//! Each way in which a Pod fails to come up, and what someone on call is told of it.
//!
//! The same checks run on the simulated node, and with `.ci/long node` on any cluster with a real one.

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use trimtab_testenv::{PodState, SimulatedNode, Verb};

use crate::{objects::*, world::*};

const PASSWORD: &str = "correct-horse-battery";
const FATAL: &str = "fatal: DATABASE_URL is not set";
/// The annotation by which a Pod says what the simulated node is to make of it.
const FAULT: &str = "example.org/simulated-fault";
const POD: &str = "spec.template.spec";

/// A release and a namespace of one name, on the world's cluster or on another.
struct Site {
    w: World,
    /// That of a cluster with a real node.
    kubeconfig: Option<String>,
    image: String,
    _node: SimulatedNode,
}

const NAME: &str = "trimtab-check-$N";

impl Site {
    async fn new(kubeconfig: Option<String>) -> Self {
        let w = World::new().await;
        let rule = |pod: &Pod| {
            let fault = pod.annotations().get(FAULT);
            let mut states = faults("").into_iter().map(|it| it.state).chain([PodState::Failed]);
            states.find(|it| Some(&format!("{it:?}")) == fault).unwrap_or(PodState::healthy(pod))
        };
        let node = SimulatedNode::start(Api::namespaced(w.client.clone(), &w.expand(NAME)), rule);
        if kubeconfig.is_some() {
            w.use_real_delays();
        }
        let image = std::env::var("TRIMTAB_NODE_IMAGE").unwrap_or("busybox:1.37".to_owned());
        Self { w, kubeconfig, image, _node: node }
    }

    async fn run(&self, program: &str, args: &str) -> Run {
        let Some(kubeconfig) = &self.kubeconfig else {
            return self.w.run_with(&[], program, args).await;
        };
        // A kubeconfig may name a program that gives it credentials.
        let [home, path] = ["HOME", "PATH"].map(|it| std::env::var(it).unwrap_or_default());
        let program = if program == "trimtab" { env!("CARGO_BIN_EXE_trimtab") } else { program };
        let run = self
            .w
            .run_with(
                &[("KUBECONFIG", kubeconfig), ("HOME", &home), ("PATH", &path)],
                program,
                args,
            )
            .await;
        println!("$ {}\n{}{}", self.w.expand(args), run.stderr, run.stdout);
        run
    }

    async fn trimtab(&self, command: &str, flags: &str) -> Run {
        self.run("trimtab", &format!("{command} {NAME} {flags}")).await
    }

    async fn apply(&self, objects: &[Value], flags: &str) -> Run {
        let common = [namespace(NAME), secret("login", json!({"password": PASSWORD}))];
        let file = self.w.manifests(&[&common, objects].concat());
        self.trimtab("apply", &format!("-n {NAME} -f {file} --timeout 100s {flags}")).await
    }

    /// A simulated fault is whole from the start, so it needs little time.
    fn fail_fast(&self) -> &str {
        if self.kubeconfig.is_some() { "--fail-fast" } else { "--fail-fast-after 1s" }
    }

    /// It serves HTTP on port 8080, and has the password in a variable.
    fn server(&self, kind: &str, name: &str) -> Value {
        let password = json!([{"name": "PASSWORD", "valueFrom": {"secretKeyRef": {"name": "login", "key": "password"}}}]);
        let container = json!({
            "name": "main",
            "image": self.image,
            "command": ["httpd", "-f", "-p", "8080"],
            "env": password,
            "readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 2},
        });
        workload(kind, name, "")
            .with(CONTAINER, container)
            .with(&format!("{POD}.terminationGracePeriodSeconds"), 1)
    }
}

struct Fault {
    /// What the simulated node reports for it.
    state: PodState,
    /// What provokes it on a real node: a field of the Pod's spec, and its value.
    change: (&'static str, Value),
    told: &'static [&'static str],
}

fn faults(image: &str) -> Vec<Fault> {
    use PodState::*;
    let fault = |state, path, value, told| Fault { state, change: (path, value), told };
    let shell = |script: &str| {
        json!(["sh", "-c", format!("echo logging in with $PASSWORD; echo {FATAL}; {script}")])
    };
    let crash = |state| {
        fault(
            state,
            "containers.0.command",
            shell("exit 1"),
            &["container main exited with code 1", "| logging in with ***", FATAL],
        )
    };
    let closed_port = json!({"tcpSocket": {"port": 9}, "periodSeconds": 2, "failureThreshold": 1});
    let volume = |source: &str, details: Value| json!([{"name": "data", source: details}]);
    let hog = json!({"name": "main", "image": image, "command": shell("tail /dev/zero"),
        "readinessProbe": closed_port, "resources": {"limits": {"memory": "32Mi"}}});
    let unwell = json!({"name": "main", "image": image, "command": shell("sleep 999"),
        "readinessProbe": closed_port, "livenessProbe": closed_port});
    let mounting = json!({"volumes": volume("secret", json!({"secretName": "absent"})), "containers": [
        {"name": "main", "image": image, "volumeMounts": [{"name": "data", "mountPath": "/data"}]}]});
    vec![
        crash(CrashLoop),
        crash(Crashed),
        crash(Restarted),
        fault(
            InitCrashLoop,
            "initContainers",
            json!([{"name": "setup", "image": image, "command": shell("exit 1")}]),
            &["init container setup exited with code 1", FATAL],
        ),
        fault(
            OutOfMemory,
            "containers.0",
            hog,
            &["container main ran out of memory at its limit of 32Mi", "code 137", FATAL],
        ),
        fault(
            NotReady,
            "containers.0.readinessProbe",
            closed_port,
            &["its readiness probe fails: dial tcp"],
        ),
        fault(
            KilledByProbe,
            "containers.0",
            unwell,
            &["code 137", "its liveness probe failed: dial tcp", FATAL],
        ),
        fault(
            CommandMissing,
            "containers.0.command",
            json!(["/absent"]),
            &["container main cannot start", "no such file"],
        ),
        fault(
            ImageMissing,
            "containers.0.image",
            json!("registry.invalid/web:2"),
            &["cannot pull the image registry.invalid/web:2", "failed to resolve reference"],
        ),
        fault(
            KeyMissing,
            "containers.0.env.0.valueFrom.secretKeyRef.key",
            json!("token"),
            &["couldn't find key token in Secret"],
        ),
        fault(VolumeMissing, "", mounting, &["secret \"absent\" not found"]),
        fault(
            Unschedulable,
            "containers.0.resources.requests.cpu",
            json!("9999"),
            &["it cannot be scheduled", "Insufficient cpu"],
        ),
        fault(
            ClaimUnbound,
            "volumes",
            volume("persistentVolumeClaim", json!({"claimName": "data"})),
            &["its claim data is not bound", "\"absent\" not found"],
        ),
    ]
}

fn broken(server: &Value, Fault { state, change: (path, value), .. }: &Fault) -> Value {
    let output = format!("logging in with {PASSWORD}\n{FATAL}");
    let annotations = json!({FAULT: format!("{state:?}"), SimulatedNode::OUTPUT: output});
    let path = format!("{POD}.{path}");
    server
        .clone()
        .with(path.trim_end_matches('.'), value.clone())
        .with("spec.template.metadata.annotations", annotations)
}

/// An upgrade fails early, names its cause, and is rolled back.
async fn provoke(kubeconfig: Option<String>, index: usize) {
    let site = Site::new(kubeconfig).await;
    let fault = &faults(&site.image)[index];
    let server = site.server("Deployment", "web");
    site.apply(std::slice::from_ref(&server), "").await.ok();
    let mut objects = vec![broken(&server, fault)];
    objects.extend(
        (fault.state == PodState::ClaimUnbound)
            .then(|| idle_claim("data").with("spec.storageClassName", "absent")),
    );
    let run = site.apply(&objects, &format!("{} --rollback-on-failure", site.fail_fast())).await;
    let run = run
        .fails("It was rolled back to revision 1")
        .says("web: Pod web-")
        .omits(PASSWORD)
        .omits("old Pod ");
    let error = &run.stderr[run.stderr.find("error:").unwrap()..];
    for text in fault.told {
        assert!(error.contains(text), "{:?} should say {text:?}:\n{}", fault.state, run.stderr);
    }
    site.trimtab("history", "")
        .await
        .ok()
        .says("Failed")
        .says("Pod web-")
        .omits(FATAL)
        .omits(PASSWORD);
    site.trimtab("delete", "--allow-destroy --timeout 100s").await.ok();
    // The rollback has kept the claim, which keeps the namespace.
    site.run("kubectl", &format!("delete namespace {NAME} --ignore-not-found --wait=false"))
        .await
        .ok();
}

/// A StatefulSet by itself would wait for ever for its broken Pod.
async fn crash_a_stateful_set(kubeconfig: Option<String>) {
    let site = Site::new(kubeconfig).await;
    let set = site.server("StatefulSet", "db");
    site.apply(std::slice::from_ref(&set), "").await.ok();
    let flags = format!("{} --rollback-on-failure", site.fail_fast());
    let run = site.apply(&[broken(&set, &faults("")[0])], &flags).await;
    run.fails("It was rolled back to revision 1").says("Pod db-0 is deleted").says(FATAL);
    site.trimtab("delete", "--timeout 100s").await.ok();
}

/// The hook is deleted as soon as it has failed, and its Pod with it.
async fn fail_a_hook(kubeconfig: Option<String>) {
    let site = Site::new(kubeconfig).await;
    let hook = job("migrate", "").with(CONTAINER, site.server("Job", "").at(CONTAINER).clone());
    let hook = hook.hook("pre-install").annotated("helm.sh/hook-delete-policy", "hook-failed");
    let mut hook = broken(&hook, &faults("")[0]);
    hook["spec"]["template"]["metadata"]["annotations"][FAULT] = "Failed".into();
    let login = secret("login", json!({"password": PASSWORD}))
        .hook("pre-install")
        .annotated("helm.sh/hook-weight", "-1");
    let run = site.apply(&[hook, login], "").await.fails("container main exited with code 1");
    run.says("| logging in with ***").says(FATAL).omits(PASSWORD);
    site.trimtab("history", "").await.ok().says("ObjectsFailed").says("exited with code 1");
    site.trimtab("delete", "--timeout 100s").await.ok();
}

async fn change_a_selector(kubeconfig: Option<String>) {
    let site = Site::new(kubeconfig).await;
    let set = site.server("StatefulSet", "db").control("replace", "true");
    site.apply(std::slice::from_ref(&set), "").await.ok();
    let set = set
        .with("spec.selector.matchLabels.app", "new")
        .with("spec.template.metadata.labels.app", "new");
    site.apply(&[set], "").await.ok().says("stops all its Pods");
    let labels =
        site.run("kubectl", &format!("get pods -n {NAME} -o jsonpath={{..labels.app}}")).await;
    assert_eq!(labels.ok().stdout, "new");
    site.trimtab("delete", "--timeout 100s").await.ok();
}

async fn fill_a_quota(kubeconfig: Option<String>) {
    let site = Site::new(kubeconfig).await;
    let quota = object("v1", "ResourceQuota", "small", json!({"spec": {"hard": {"pods": "1"}}}));
    site.apply(&[quota.clone(), site.server("Deployment", "db")], "").await.ok();
    let upgrade = [quota, site.server("StatefulSet", "db")];
    let run = site
        .apply(&upgrade, site.fail_fast())
        .await
        .fails("a Pod cannot be created: exceeded quota: small");
    run.says(&format!("Deployment {NAME}/db. To delete that first")).says("--prune-first");
    site.trimtab("status", "").await.ok().says("--prune-first").says("revision 1 is serving");
    site.apply(&upgrade, "--prune-first").await.ok();
    site.run("kubectl", &format!("get -n {NAME} deployment/db")).await.fails("NotFound");
    site.trimtab("delete", "--timeout 100s").await.ok();
}

#[tokio::test]
async fn each_cause_is_named_on_the_simulated_node() {
    stream::iter(0..faults("").len()).for_each_concurrent(5, |index| provoke(None, index)).await;
}

#[tokio::test]
async fn a_stateful_set_that_crashes_is_rolled_back_with_no_help() {
    crash_a_stateful_set(None).await;
}

#[tokio::test]
async fn a_failed_hook_shows_its_log_and_history_keeps_its_cause() {
    fail_a_hook(None).await;
}

#[tokio::test]
async fn a_stateful_set_with_a_new_selector_is_replaced_with_its_pods() {
    change_a_selector(None).await;
}

#[tokio::test]
async fn a_dropped_object_that_holds_a_quota_is_named_and_can_be_pruned_first() {
    fill_a_quota(None).await;
}

/// `TRIMTAB_NODE_KUBECONFIG` names the cluster, and `TRIMTAB_NODE_IMAGE` a BusyBox that it can run.
#[tokio::test]
#[ignore = "it needs a cluster with a real node"]
async fn each_cause_is_named_on_a_real_node() {
    let kubeconfig = std::env::var("TRIMTAB_NODE_KUBECONFIG").expect("set TRIMTAB_NODE_KUBECONFIG");
    let kubeconfig = Some(std::path::absolute(kubeconfig).unwrap().display().to_string());
    stream::iter(0..faults("").len())
        .for_each_concurrent(2, |it| provoke(kubeconfig.clone(), it))
        .await;
    tokio::join!(crash_a_stateful_set(kubeconfig.clone()), fail_a_hook(kubeconfig.clone()));
    tokio::join!(change_a_selector(kubeconfig.clone()), fill_a_quota(kubeconfig));
}

#[tokio::test]
async fn the_cause_leads_a_time_out_and_shows_before_it() {
    let site = Site::new(None).await;
    let server = site.server("Deployment", "web");
    site.apply(std::slice::from_ref(&server), "").await.ok();
    let objects = [
        namespace(NAME),
        secret("login", json!({"password": PASSWORD})),
        broken(&server, &faults("")[2]),
    ];
    let args = format!("apply {NAME} -n {NAME} -f {}", site.w.manifests(&objects));
    site.w.spawn(&site.w.user, &args).printed(FATAL).await.unwrap();

    let mut audit = site.w.audit().await;
    let cause = format!("s: Deployment {NAME}/web: Pod web-");
    let run = site.w.times_out(&args, &[&cause, FATAL]).await.omits("old Pods remain");
    let (_, after_seconds) = run.stderr.split_once("error: timed out after ").unwrap();
    assert!(after_seconds.trim_start_matches(char::is_numeric).starts_with(&site.w.expand(&cause)));
    let requests = audit.take().await.unwrap();
    let log = requests.iter().find(|it| it.uri.contains("/log?")).unwrap();
    assert!(log.uri.contains("previous=true"), "the container has been restarted: {log:?}");
    // The other problems have an endless time, so this one has been taken to have a poor outlook.
    site.w.shorten(&[Delay::PoorOutlook]);
    site.w.trimtab(&format!("{args} --fail-fast")).await.fails("has failed, after 1s of this");
}

#[tokio::test]
async fn an_error_does_not_repeat_its_cause() {
    let w = World::new().await;
    w.node.set(|_| PodState::ImageMissing);
    let run = w.try_apply(&[deployment("web", "v1")], "--fail-fast-after 1s").await;
    let (_, error) = run.stderr.split_once("error: ").unwrap();
    assert_eq!(error.matches("cannot pull the image").count(), 1, "{error}");
}

#[tokio::test]
async fn a_pod_that_crashed_before_the_revision_does_not_fail_it_fast() {
    let w = World::new().await;
    w.node.set(|_| PodState::CrashLoop);
    let objects = |value| [config("settings", value), deployment("web", "v1")];
    w.try_apply(&objects("wrong"), "--fail-fast-after 1s").await.fails("exited with code 1");
    // Its next restart would read the new settings.
    let fix = format!("apply {} --fail-fast-after 1ms", w.input(&objects("right")));
    let mut audit = w.audit().await;
    let fix = w.spawn(&w.user, &fix);
    // The command looks at the Pod several times, and goes on waiting.
    await_requests(&mut audit, 3, |request| {
        request.resource == "pods" && request.verb == Verb::List
    })
    .await;
    assert!(!fix.output().contains("error:"), "{}", fix.output());
    fix.printed("exited with code 1").await.unwrap();
    w.node.set(PodState::healthy);
    fix.printed("has rolled out").await.unwrap();
}

#[tokio::test]
async fn a_log_is_masked_for_any_secret_that_its_pod_uses_or_else_not_shown() {
    let w = World::new().await;
    w.node.set(|_| PodState::CrashLoop);
    w.put(&secret("theirs", json!({"password": PASSWORD}))).await;
    let web = deployment("web", "v1")
        .with(&format!("{CONTAINER}.envFrom"), json!([{"secretRef": {"name": "theirs"}}]))
        .with(
            "spec.template.metadata.annotations",
            json!({SimulatedNode::OUTPUT: format!("got {PASSWORD}")}),
        );
    w.try_apply(&[web], "--fail-fast-after 1s").await.fails("| got ***").omits(PASSWORD);

    let viewer = w.plane.user(&w.expand("$N-viewer")).unwrap();
    w.kubectl("create clusterrole $N --verb=get,list --resource=cod,cos,pods,pods/log,events,deployments,replicasets").await.ok();
    w.kubectl("create clusterrolebinding $N --clusterrole=$N --user=$N-viewer").await.ok();
    eventually(async || w.trimtab_as(&viewer, "status $N").await.code == Some(0)).await;
    let status = w.trimtab_as(&viewer, "status $N").await;
    status.says("exited with code 1").says("Secret $N/theirs cannot be read").omits("got ");
}

#[tokio::test]
async fn a_log_is_masked_for_a_rotated_value_and_withheld_if_someone_else_has_rotated_it() {
    let w = World::new().await;
    let web = deployment("web", "v1")
        .with(&format!("{CONTAINER}.envFrom"), json!([{"secretRef": {"name": "db"}}]))
        .with(
            "spec.template.metadata.annotations",
            json!({SimulatedNode::OUTPUT: format!("got {PASSWORD}")}),
        );
    for password in [PASSWORD, "rotated"] {
        w.apply(&[secret("db", json!({"password": password})), web.clone()]).await;
    }
    w.node.set(|_| PodState::CrashLoop);
    w.until("Deployment/web", |web| web.at("status.readyReplicas").is_null()).await;
    w.trimtab("status $N").await.says("| got ***").omits(PASSWORD);

    // The server's times are in whole seconds.
    let pod: jiff::Timestamp =
        w.list("Pod").await[0].text("metadata.creationTimestamp").parse().unwrap();
    eventually(async || jiff::Timestamp::now().as_second() > pod.as_second()).await;
    w.patch("Secret/db", json!({"stringData": {"password": "by hand"}})).await;
    let status =
        w.trimtab("status $N").await.says("Secret $N/db has changed since the Pod started");
    status.says("kubectl logs -n $N web-").omits("got ");
}

#[tokio::test]
async fn a_dropped_object_that_fills_a_quota_on_object_counts_is_named() {
    let w = World::new().await;
    let quota =
        object("v1", "ResourceQuota", "small", json!({"spec": {"hard": {"services": "1"}}}));
    // A new quota counts what exists. It could miss a Service that is made at the same time.
    w.apply(&[service("old")]).await;
    w.apply(&[quota.clone(), service("old")]).await;
    let probe = "create service clusterip probe --tcp=80 --dry-run=server";
    eventually(async || w.kubectl(probe).await.stderr.contains("exceeded quota")).await;
    let upgrade = [quota, service("new")];
    w.try_apply(&upgrade, "--fail-fast-after 1s")
        .await
        .fails("Service $N/old. To delete that first");
    w.try_apply(&upgrade, "--prune-first").await.ok();
}

#[tokio::test]
async fn status_gives_the_cause_from_a_pod_or_a_quota() {
    let w = World::controlled().await;
    let waiting = |reason| {
        let state = json!({"waiting": {"reason": reason, "message": "no such image"}});
        let container = json!({"name": "main", "image": "pending", "imageID": "", "ready": false, "restartCount": 0, "state": state});
        json!({"status": {"containerStatuses": [container]}})
    };
    let objects = [deployment("web", "pending")];
    w.try_apply(&objects, "--no-wait").await.ok();
    let pod = format!("Pod/{}", w.until("Pod/", Value::is_object).await.text("metadata.name"));
    w.patch(&pod, waiting("ImagePullBackOff")).await;
    let watch = w.spawn(&w.user, "status $N --watch");
    watch.printed("ImagePullBackOff: no such image").await.unwrap();
    w.patch(&pod, waiting("InvalidImageName")).await;
    w.try_apply(&objects, "").await.fails("InvalidImageName");
    w.node.set(|_| PodState::Ready);
    watch.printed(&w.expand("$N: Ready")).await.unwrap();

    w.put(&object("v1", "ResourceQuota", "small", json!({"spec": {"hard": {"pods": "1"}}}))).await;
    w.until("ResourceQuota/small", |it| it.text("status.used.pods") == "1").await;
    w.try_apply(&[deployment("web", "pending").with("spec.replicas", 2)], "--no-wait").await.ok();
    watch.printed("exceeded quota").await.unwrap();
}
