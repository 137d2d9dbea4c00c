//! One test's corner of a control plane: a namespace, a user for trimtab, and one for other people.

use std::{
    cell::RefCell,
    collections::HashMap,
    ops::{Deref, DerefMut},
    path::Path,
    pin::pin,
    process::Stdio,
    sync::{Arc, LazyLock},
    time::Duration,
};

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client,
    core::discovery::v2::ACCEPT_AGGREGATED_DISCOVERY_V2,
    discovery::{ApiResource, Discovery, Scope},
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use trimtab_kit::api::{Call, Collection, Event, Query};
pub(crate) use trimtab_object::delay::Delay;
use trimtab_testenv::{Audit, PodState, Process, Program, SimulatedNode, User};

use crate::{
    objects::{Fields, namespace, object},
    planes::Shared,
};
pub(crate) use crate::{planes::Plane, requests::*, run::*, workdir::*};

/// For a leader that is to lose its Lease. If a slow machine makes it do so early, it takes the Lease again.
pub(crate) const SHORT_LEASE: Duration = Duration::from_secs(5);
pub(crate) const COD: &str = "ClusterObjectDeployment/$N";

/// The simulated node goes by a Pod's image: `unready`, `fails` and `pending` do as they say.
pub(crate) fn by_image(pod: &Pod) -> PodState {
    match pod.spec.as_ref().and_then(|spec| spec.containers[0].image.as_deref()) {
        Some("unready") => PodState::NotReady,
        Some("fails") => PodState::Failed,
        Some("pending") => PodState::Pending,
        _ => PodState::healthy(pod),
    }
}

/// Like [`by_image`], but a Pod of the image `unready` crashes again and again.
pub(crate) fn crashes_if_unready(pod: &Pod) -> PodState {
    match by_image(pod) {
        PodState::NotReady => PodState::CrashLoop,
        state => state,
    }
}

pub(crate) struct World {
    pub(crate) plane: Arc<Plane>,
    /// Whom `trimtab` runs as.
    pub(crate) user: User,
    /// Everyone else.
    pub(crate) other: User,
    pub(crate) client: Client,
    pub(crate) node: SimulatedNode,
    /// Whether the test's release acts as the service account `deployer`.
    pub(crate) has_account: bool,
    workdir: Workdir,
}

impl Deref for World {
    type Target = Workdir;

    fn deref(&self) -> &Workdir {
        &self.workdir
    }
}

impl DerefMut for World {
    fn deref_mut(&mut self) -> &mut Workdir {
        &mut self.workdir
    }
}

impl World {
    /// On a shared control plane with no controller, so that each command drives its release.
    pub(crate) async fn new() -> Self {
        static PLANES: Shared = Shared::new();
        thread_local!(static OWN: RefCell<Option<Arc<Plane>>> = const { RefCell::new(None) });
        Self::on(PLANES.for_test(&OWN, Plane::start).await).await
    }

    /// On a shared control plane where the controller runs.
    pub(crate) async fn controlled() -> Self {
        static PLANES: Shared = Shared::new();
        thread_local!(static OWN: RefCell<Option<Arc<Plane>>> = const { RefCell::new(None) });
        let start = async || {
            let world = Self::alone().await;
            world.plane.keep_running(world.controller().await);
            world.plane
        };
        Self::on(PLANES.for_test(&OWN, start).await).await
    }

    /// Like [`new`](Self::new), with Helm 4 and with Helm 3.
    pub(crate) async fn with_each_helm() -> [Self; 2] {
        let mut older = Self::new().await;
        older.helm = Program::Helm3.locate().await.unwrap();
        [Self::new().await, older]
    }

    /// On a control plane of its own.
    pub(crate) async fn alone() -> Self {
        Self::on(Plane::start().await).await
    }

    pub(crate) async fn on(plane: Arc<Plane>) -> Self {
        let workdir = Workdir::new(plane.folder()).await;
        let user = plane.admin(&workdir.name).unwrap();
        let other = plane.admin("someone").unwrap();
        let client = other.client().await.unwrap();
        let node = SimulatedNode::start(Api::namespaced(client.clone(), &workdir.name), by_image);
        let world = Self { plane, user, other, client, node, has_account: false, workdir };
        world.put(&namespace("$N")).await;
        world.until("ServiceAccount/default", Value::is_object).await;
        world
    }

    pub(crate) async fn trimtab(&self, args: &str) -> Run {
        self.trimtab_as(&self.user, args).await
    }

    /// Runs trimtab, and returns what its standard error has drawn on a terminal.
    pub(crate) async fn trimtab_on_screen(&self, args: &str) -> String {
        let (screen, terminal) = terminal();
        let mut command = self.command(&TRIMTAB, self.user.kubeconfig(), args).await;
        let mut child =
            command.env("TERM", "xterm").stdout(Stdio::null()).stderr(terminal).spawn().unwrap();
        drop(command);
        // It ends with an error, once nothing has the terminal open.
        let reading = tokio::task::spawn_blocking(move || {
            let mut drawn = Vec::new();
            drop(std::io::Read::read_to_end(&mut std::fs::File::from(screen), &mut drawn));
            String::from_utf8(drawn).unwrap()
        });
        assert!(child.wait().await.unwrap().success());
        reading.await.unwrap()
    }

    /// Runs trimtab on a terminal, on which someone types `answer`.
    pub(crate) async fn trimtab_asking(&self, args: &str, answer: &str) -> Run {
        let (keyboard, terminal) = terminal();
        rustix::io::write(&keyboard, answer.as_bytes()).unwrap();
        let mut command = self.command(&TRIMTAB, self.user.kubeconfig(), args).await;
        command.stdin(terminal);
        self.finish(command, args).await
    }

    /// Runs `trimtab` or `kubectl` with these variables, which may set `KUBECONFIG`.
    pub(crate) async fn run_with(
        &self,
        variables: &[(&str, &str)],
        program: &str,
        args: &str,
    ) -> Run {
        let mut command = self.command(Path::new(program), self.user.kubeconfig(), args).await;
        command.envs(variables.iter().copied());
        self.finish(command, args).await
    }

    pub(crate) async fn trimtab_as(&self, user: &User, args: &str) -> Run {
        self.run(&TRIMTAB, user.kubeconfig(), args).await
    }

    /// Starts trimtab, and leaves it running.
    pub(crate) fn spawn(&self, user: &User, args: &str) -> Process {
        let mut command = std::process::Command::new(&*TRIMTAB);
        let args = self.expand(args).replace("-f ", &format!("-f {}/", self.folder.display()));
        command.args(args.split_whitespace()).env("KUBECONFIG", user.kubeconfig());
        command.env(trimtab_object::delay::VARIABLE, self.delays_as_json());
        Process::spawn(&command, &self.folder.join(format!("{}.log", next()))).unwrap()
    }

    /// Starts a replica of the controller, which may not be the leader yet.
    pub(crate) fn replica(&self, user: &User, flags: &str) -> Process {
        let addresses =
            "--metrics-bind-address=127.0.0.1:0 --health-probe-bind-address=127.0.0.1:0";
        let controllers =
            if flags.contains("--controllers") { "" } else { "--controllers=rollouts" };
        self.spawn(
            user,
            &format!("run {controllers} {addresses} {} {flags}", self.by_scope("", "-n $N")),
        )
    }

    pub(crate) async fn controller(&self) -> Process {
        let controller = self.replica(&self.user, "");
        controller.printed("leading").await.unwrap();
        controller
    }

    pub(crate) async fn kubectl(&self, args: &str) -> Run {
        let kubectl = Program::Kubectl.locate().await.unwrap();
        self.run(&kubectl, self.other.kubeconfig(), &format!("-n $N {args}")).await
    }

    /// Runs a script as someone else, with trimtab, kubectl and helm at hand.
    pub(crate) async fn shell(&self, script: &str) -> Run {
        self.file("script.sh", script);
        self.run(Path::new("/bin/sh"), self.other.kubeconfig(), "-ex script.sh").await
    }

    pub(crate) async fn helm(&self, args: &str) -> Run {
        self.run(&self.helm, self.other.kubeconfig(), &format!("-n $N {args}")).await
    }

    pub(crate) async fn try_apply(&self, objects: &[Value], flags: &str) -> Run {
        let waits = !flags.contains("--timeout") && !flags.contains("--no-wait");
        let timeout = if waits { format!("--timeout {PATIENCE:?}") } else { String::new() };
        self.trimtab(&format!("apply {} {timeout} {flags}", self.input(objects))).await
    }

    /// Runs trimtab until it times out and says all of `texts`: see [`with_time_to_say`].
    pub(crate) async fn times_out(&self, args: &str, texts: &[&str]) -> Run {
        with_time_to_say(texts, async |timeout| self.trimtab(&format!("{args} {timeout}")).await)
            .await
    }

    pub(crate) async fn apply_times_out(
        &self,
        objects: &[Value],
        flags: &str,
        texts: &[&str],
    ) -> Run {
        self.times_out(&format!("apply {} {flags}", self.input(objects)), texts).await
    }

    /// Lets the programs that start from now on notice a dead connection within a few seconds.
    pub(crate) fn shorten_network_delays(&self) {
        for delay in [Delay::Watch, Delay::WatchEnd, Delay::WatchStart, Delay::Silence] {
            self.set_delay(delay, Duration::from_secs(3));
        }
    }

    /// Lets the Lease of a leader that has stopped run out in a second.
    pub(crate) async fn expire_lease(&self) {
        self.patch(LEASE, json!({"spec": {"leaseDurationSeconds": 1}})).await;
    }

    pub(crate) async fn apply(&self, objects: &[Value]) -> Run {
        self.try_apply(objects, "").await.ok()
    }

    /// Applies again. With no controller that reconciles every object, and it must write nothing.
    pub(crate) async fn assert_quiet(&self, objects: &[Value]) {
        let mut audit = self.audit().await;
        self.apply(objects).await.says("up to date");
        assert_eq!(managed_writes(&mut audit).await, [""; 0]);
    }

    pub(crate) async fn plan(&self, objects: &[Value], flags: &str) -> Run {
        self.trimtab(&format!("plan {} {flags}", self.input(objects))).await
    }

    /// A simulated node for another namespace than the test's.
    pub(crate) fn node_in(&self, namespace: &str) -> SimulatedNode {
        SimulatedNode::start(
            Api::namespaced(self.client.clone(), &self.expand(namespace)),
            by_image,
        )
    }

    pub(crate) async fn audit(&self) -> Audit {
        self.plane.audit(&self.user).await.unwrap()
    }

    /// Takes `Kind/name`, or `Kind/namespace/name`. An empty name stands for all.
    async fn locate(&self, reference: &str) -> Option<(Collection, String)> {
        let reference = self.expand(reference);
        let (kind, rest) = reference.split_once('/').unwrap();
        let kind = self.kind_in_scope(kind);
        let (namespace, name) = rest.split_once('/').unwrap_or((&self.name, rest));
        let (resource, scope) = self.discover(kind).await?;
        let namespace = (scope == Scope::Namespaced).then_some(namespace);
        Some((Collection::new(&resource, namespace), name.to_owned()))
    }

    /// Asks the server about a kind. A custom kind may come and go, so only built-in kinds are remembered.
    async fn discover(&self, kind: &str) -> Option<(ApiResource, Scope)> {
        static LASTING: LazyLock<Mutex<HashMap<String, (ApiResource, Scope)>>> =
            LazyLock::new(Mutex::default);
        if let Some(known) = LASTING.lock().get(kind) {
            return Some(known.clone());
        }
        let discovery = Discovery::new(self.client.clone()).run_aggregated().await.unwrap();
        let is_ours =
            |group: &str| !group.ends_with(".example.org") || group.starts_with(&self.name);
        let mut groups =
            discovery.groups_alphabetical().into_iter().filter(|group| is_ours(group.name()));
        let (resource, details) = groups.find_map(|group| group.recommended_kind(kind))?;
        // Every API server has these groups.
        if ["", "apps", "batch", "apiextensions.k8s.io", "rbac.authorization.k8s.io"]
            .contains(&&*resource.group)
        {
            LASTING.lock().insert(kind.to_owned(), (resource.clone(), details.scope.clone()));
        }
        Some((resource, details.scope))
    }

    /// Discovery takes a moment to show a new CRD.
    async fn find(&self, reference: &str) -> (Collection, String) {
        let find = async {
            loop {
                if let Some(found) = self.locate(reference).await {
                    return found;
                }
                tokio::time::sleep(POLL).await;
            }
        };
        tokio::time::timeout(PATIENCE, find).await.expect(reference)
    }

    /// Null if it does not exist.
    pub(crate) async fn get(&self, reference: &str) -> Value {
        let Some((collection, name)) = self.locate(reference).await else { return Value::Null };
        let reply = collection.get(&name).send_opt(&self.client).await.unwrap();
        reply.map_or(Value::Null, |it| it.json().unwrap())
    }

    pub(crate) async fn has(&self, reference: &str) -> bool {
        self.get(reference).await.is_object()
    }

    pub(crate) async fn list(&self, kind: &str) -> Vec<Value> {
        let query = Query::new(self.find(&format!("{kind}/")).await.0);
        query.list(&self.client).await.unwrap().0.iter().map(|it| it.decode().unwrap()).collect()
    }

    /// Watches until an object passes `test`. One that does not exist is null.
    pub(crate) async fn until(&self, reference: &str, test: impl Fn(&Value) -> bool) -> Value {
        let (collection, name) = self.find(reference).await;
        let mut query = Query::new(collection);
        if !name.is_empty() {
            query = query.fields(format!("metadata.name={name}"));
        }
        let mut events = pin!(query.watch(self.client.clone()));
        let mut last = Value::Null;
        let deadline = tokio::time::Instant::now() + PATIENCE;
        while let Ok(Some(event)) = tokio::time::timeout_at(deadline, events.next()).await {
            let states = match event {
                Event::Listed(all, _) if !all.is_empty() => {
                    all.iter().map(|it| it.decode().unwrap()).collect()
                }
                Event::Changed(object) => vec![object.decode().unwrap()],
                Event::Listed(..) | Event::Removed(_) => vec![Value::Null],
                Event::Failed(_) => continue,
            };
            for state in states {
                last = state;
                if test(&last) {
                    return last;
                }
            }
        }
        panic!("{reference} never passed. Its status: {}\n{last}", last["status"]);
    }

    pub(crate) async fn gone(&self, reference: &str) {
        self.until(reference, Value::is_null).await;
    }

    /// Waits for a condition's reason, at the current generation.
    pub(crate) async fn reaches(&self, reference: &str, type_: &str, reason: &str) -> Value {
        self.until(reference, |it| it.reason(type_) == reason).await
    }

    pub(crate) async fn rolled_out(&self) -> Value {
        self.reaches(COD, "Progressing", "NewClusterObjectSetProgressed").await
    }

    /// Renders a release, and applies that as a GitOps tool would.
    pub(crate) async fn sync(&self, objects: &[Value], rules: &str) {
        self.file("sync.yaml", rules);
        let render = format!("render {} --rules sync.yaml", self.input(objects));
        self.file("rendered.yaml", &self.trimtab(&render).await.ok().stdout);
        let home = self.by_scope("trimtab-system", "$N");
        self.kubectl(&format!("apply --server-side --force-conflicts -n {home} -f rendered.yaml"))
            .await
            .ok();
    }

    /// Waits until a deployment or a revision reports a held loss that mentions `text`, and can go no
    /// further. Returns the hash that would allow it.
    pub(crate) async fn held_loss(&self, reference: &str, text: &str) -> String {
        let text = self.expand(text);
        let is_held = |it: &Value| {
            let is_stuck = it["kind"] == "ClusterObjectSet" || it.reason("Stalled") == "Stuck";
            is_stuck && it.at("status.heldLosses.steps").to_string().contains(&text)
        };
        self.until(reference, is_held).await.text("status.heldLosses.hash").to_owned()
    }

    /// Whether an object exists, and is not being deleted.
    pub(crate) async fn is_intact(&self, reference: &str) -> bool {
        let object = self.get(reference).await;
        object.is_object() && object.at("metadata.deletionTimestamp").is_null()
    }

    /// Waits for an event about the release whose message holds `text`.
    pub(crate) async fn event(&self, reason: &str, text: &str) -> Value {
        self.until(self.by_scope("Event/default/", "Event/"), |it| {
            it["reason"] == reason
                && it.text("involvedObject.name") == self.name
                && it.text("message").contains(text)
        })
        .await
    }

    /// Applies an object as someone else.
    pub(crate) async fn put(&self, object: &Value) -> Value {
        let object = &self.record_in_scope(object);
        let namespace = object.at("metadata.namespace").as_str().unwrap_or("$N");
        let reference =
            format!("{}/{namespace}/{}", object.text("kind"), object.text("metadata.name"));
        let (collection, name) = self.find(&reference).await;
        let reply =
            collection.apply(&name, "someone", &self.expanded(object)).send(&self.client).await;
        reply.unwrap().json().unwrap()
    }

    /// Sends a merge patch as someone else.
    pub(crate) async fn patch(&self, reference: &str, patch: Value) -> Value {
        let (collection, name) = self.find(reference).await;
        let mut call =
            collection.merge(&name, &self.expanded(&patch)).param("fieldManager", "someone");
        if patch.get("status").is_some() {
            call = call.subresource("status");
        }
        call.send(&self.client).await.unwrap().json().unwrap()
    }

    pub(crate) async fn delete(&self, reference: &str) {
        let (collection, name) = self.find(reference).await;
        let options = json!({"propagationPolicy": "Background"});
        collection.delete(&name, &options).send(&self.client).await.unwrap();
    }

    /// Registers version 1 of an aggregated API that nothing serves, and waits for discovery to say so.
    pub(crate) async fn break_api(&self, group: &str) {
        let spec = json!({"group": group, "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1,
            "insecureSkipTLSVerify": true, "service": {"namespace": "$N", "name": "absent"}});
        let name = format!("v1.{group}");
        self.put(&object("apiregistration.k8s.io/v1", "APIService", &name, json!({"spec": spec})))
            .await;
        let discovery = Call::get("/apis").accept(ACCEPT_AGGREGATED_DISCOVERY_V2);
        eventually(async || {
            discovery.clone().send(&self.client).await.unwrap().text().contains("Stale")
        })
        .await;
    }

    /// Deletes an object, and waits for the controller to make it again.
    pub(crate) async fn assert_repairs(&self, reference: &str) {
        let old = self.get(reference).await;
        self.delete(reference).await;
        self.until(reference, |it| it.is_object() && it.uid() != old.uid()).await;
    }
}

/// The side of the person, and that of the program.
fn terminal() -> (std::os::fd::OwnedFd, std::fs::File) {
    use rustix::pty::{self, OpenptFlags};
    let own = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
    pty::unlockpt(&own).unwrap();
    let path = pty::ptsname(&own, Vec::new()).unwrap();
    (own, std::fs::File::options().read(true).write(true).open(path.to_str().unwrap()).unwrap())
}

/// For what no watch reports.
pub(crate) async fn eventually(test: impl AsyncFn() -> bool) {
    tokio::time::timeout(PATIENCE, async {
        while !test().await {
            tokio::time::sleep(POLL).await;
        }
    })
    .await
    .unwrap();
}

pub(crate) fn http() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap()
}

/// A user's kubeconfig, to be varied.
pub(crate) fn kubeconfig(user: &User) -> Value {
    serde_json::from_slice(&std::fs::read(user.kubeconfig()).unwrap()).unwrap()
}

pub(crate) const CLUSTER: &str = "clusters.0.cluster";
pub(crate) const SERVER: &str = "clusters.0.cluster.server";
pub(crate) const LEASE: &str = "Lease/trimtab-system/trimtab-rollouts";
