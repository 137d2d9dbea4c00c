//! An exit status of 0 leaves no work that nothing will do, and a status claims only what is known.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use serde_json::{Value, json};
use trimtab_testenv::{Fate, PodState, Process, Proxy, Request, User, Verb};

use crate::{objects::*, scopes::*, world::*};

impl World {
    /// Starts a command with `--no-wait` and no controller, and returns once it has written what it can.
    pub(crate) async fn detained(&self, user: &User, args: &str) -> Process {
        let command = self.spawn(user, &format!("{args} --no-wait"));
        command.printed("waits until every object is written or pruned").await.unwrap();
        command
    }

    /// Applies what can be written at once, and kills the command.
    pub(crate) async fn begin_apply(&self, objects: &[Value]) {
        drop(self.detained(&self.user, &format!("apply {}", self.input(objects))).await);
    }

    /// Writes a stack of releases, each of which needs the one before. Returns the flag for it.
    fn chain(&self, releases: &[(&str, &[Value], Value)]) -> String {
        let release = |(at, (name, objects, rules)): (usize, &(&str, &[Value], Value))| {
            let needs = Vec::from_iter(releases[..at].last().map(|need| format!("$N-{}", need.0)));
            json!({"name": format!("$N-{name}"), "files": [self.manifests(objects)], "needs": needs, "rules": rules})
        };
        let releases = Vec::from_iter(releases.iter().enumerate().map(release));
        let file = json!({"name": "$N", "defaults": {"namespace": "$N"}, "releases": releases, "environments": {"dev": {}, "prod": {}}});
        format!("--file {}", self.file("trimtab.yaml", &file.to_string()).display())
    }
}

#[tokio::test]
async fn with_no_controller_no_wait_stays_until_everything_is_written_or_pruned() {
    let w = World::new().await;
    let waves = |name: &str| {
        [deployment(name, "unready").control("wave", "-1"), config(&format!("after-{name}"), "1")]
    };
    let finishes = async |args: &str, ending: &str| {
        w.node.set(by_image);
        let command = w.detained(&w.user, args).await;
        w.node.set(PodState::healthy);
        command.printed(ending).await.unwrap();
    };
    finishes(&format!("apply {}", w.input(&waves("db"))), "has rolled out").await;
    assert!(w.has("ConfigMap/after-db").await);

    // Everything is written at once, and only the pruning is left.
    let web = [deployment("web", "unready")];
    finishes(&format!("apply {}", w.input(&web)), "has rolled out").await;
    assert!(!w.has("Deployment/db").await);

    let stack = w.chain(&[("a", &waves("cache"), json!({}))]);
    finishes(&format!("stack apply {stack}"), "1 rolled out").await;
    assert!(w.has("ConfigMap/after-cache").await);

    // Readiness alone is not waited for, and nor is a write that a policy forbids.
    w.node.set(by_image);
    let observed = config("theirs", "1").control("management-policy", "observe");
    let more = [web[0].clone(), deployment("other", "unready"), observed];
    w.try_apply(&more, "--no-wait").await.ok().says("$N is written");
    w.apply_times_out(&waves("late"), "--no-wait", &["Deployment $N/late"])
        .await
        .omits("while waiting for the connection");

    w.patch("Deployment/other", json!({"metadata": {"finalizers": ["example.org/slow"]}})).await;
    let deletion = w.detained(&w.user, "delete $N").await;
    w.patch("Deployment/other", json!({"metadata": {"finalizers": null}})).await;
    deletion.printed(&w.expand("$N is deleted")).await.unwrap();
}

#[tokio::test]
async fn a_stack_says_what_it_has_not_applied_and_which_environment_it_is_installed_in() {
    let w = World::new().await;
    let [first, second] = ["first", "second"].map(|name| [config(name, "1")]);
    w.chain(&[("a", &first, json!({"mode": "Approve"}))]);
    w.trimtab("stack apply -e prod").await.ok().says("1 awaiting approval");
    w.chain(&[("a", &first, json!({"mode": "Approve"})), ("b", &second, json!({}))]);
    let held = w.trimtab("stack apply -e prod").await.says("it needs $N-a, which awaits approval");
    assert_eq!(held.code, Some(3));

    for command in ["delete", "delete --dry-run", "delete -e dev", "status", "status -e dev"] {
        w.trimtab(&format!("stack {command}"))
            .await
            .fails("in the environment prod")
            .says("-e prod");
    }
    w.trimtab("stack plan -e dev").await.fails("environment prod");
    // A user who may not list the releases has not found that there are none.
    let stranger = w.plane.user("stranger").unwrap();
    w.trimtab_as(&stranger, "stack delete -e prod").await.fails("forbidden");

    // Without -e, this file has nothing to apply.
    let file = std::fs::read_to_string(w.file("copy", "").with_file_name("trimtab.yaml")).unwrap();
    w.file("disabled.yaml", &file.replace("\"needs\"", "\"enabled\":false,\"needs\""));
    w.trimtab("stack apply --file disabled.yaml").await.fails("in the environment prod");
    w.trimtab("stack delete -e prod").await.ok().says("1 deleted");
    w.trimtab("stack delete").await.ok().says("no release to act on");
}

#[tokio::test]
async fn pods_that_an_upgrade_leaves_as_they_are_stand_in_the_plan_the_result_and_the_status() {
    let w = World::new().await;
    let release = |image: &str| {
        [
            workload("StatefulSet", "vault", image).with("spec.updateStrategy.type", "OnDelete"),
            workload("StatefulSet", "canary", image)
                .with("spec.updateStrategy.rollingUpdate.partition", 1),
            deployment("web", image).with("spec.paused", image == "v2"),
        ]
    };
    w.apply(&release("v1")).await.omits("will stay");
    let says_so = |run: Run| {
        let run = run.ok().says("until they are deleted").says("until the partition is lowered");
        run.says("until spec.paused is taken off")
    };
    says_so(w.plan(&release("v2"), "").await).omits("Restarts");
    let result = says_so(w.apply(&release("v2")).await);
    assert!(result.stdout.contains(&w.expand("StatefulSet $N/vault: Pods of an earlier template")));
    says_so(w.trimtab("status $N").await);
    w.trimtab("list -n $N").await.ok().says("old Pods stay in 3 workloads");

    w.delete("Pod/vault-0").await;
    w.until("StatefulSet/vault", |set| *set.at("status.updatedReplicas") == 1).await;
    w.apply(&release("v2")).await.omits("until they are deleted");
    let mut resumed = release("v2");
    resumed[2]["spec"]["paused"] = false.into();
    w.plan(&resumed, "").await.ok().says("Restarts: Deployment web");
}

#[tokio::test]
async fn what_cannot_be_read_cannot_be_checked_and_is_not_said_to_be_unready() {
    let w = World::new().await.in_scope(ApiScope::Namespaced).await;
    let role = object("rbac.authorization.k8s.io/v1", "Role", "reader", json!({}));
    w.trimtab_as(&w.other, &format!("apply {}", w.input(&[config("a", "1"), role]))).await.ok();
    let is_unchecked = |run: Run, why: &str| {
        let run = run.ok().says("CannotBeChecked").says(why);
        run.omits("NotReady").omits("not available").omits("PreconditionsNotMet")
    };
    is_unchecked(w.trimtab("status $R").await, "cannot list roles");
    let status = w.trimtab("status $R -o json").await.json();
    let unknown = status.items("conditions").iter().filter(|it| it["reason"] == "CannotBeChecked");
    let unknown = Vec::from_iter(unknown.map(|it| (it.text("type"), it.text("status"))));
    assert_eq!(unknown, [("Available", "Unknown"), ("Ready", "Unknown")]);

    // The connection drops at the objects, at the list of bundles, and at a bundle.
    for place in ["/roles", "/secrets?", "/secrets/"] {
        let has_dropped = Arc::new(AtomicBool::new(false));
        let flag = Arc::clone(&has_dropped);
        let rule = move |_: &str, uri: &str| {
            flag.fetch_or(uri.contains(place), Ordering::SeqCst);
            if uri.contains(place) { Fate::LoseReply } else { Fate::Pass }
        };
        let proxy = Proxy::start(&w.other, rule).await.unwrap();
        is_unchecked(w.trimtab_as(proxy.user(), "status $R").await, "");
        assert!(has_dropped.load(Ordering::SeqCst), "{place}");
    }

    // What is known to be wrong is still said.
    w.delete("ConfigMap/a").await;
    w.trimtab("status $R").await.ok().says("ObjectsNotReady").says("not available");
}

#[tokio::test]
async fn a_dead_controllers_status_is_not_believed() {
    let w = World::alone().await;
    w.set_delay(Delay::Lease, ENDLESS);
    let controller = w.controller().await;
    let objects = [config("a", "1"), config("b", "1")];
    w.apply(&objects).await;
    drop(controller);
    let ahead = MicroTime(jiff::Timestamp::now() + jiff::SignedDuration::from_hours(1));
    w.patch(LEASE, json!({"spec": {"renewTime": ahead}})).await;
    w.delete("ConfigMap/a").await;

    w.trimtab("status $N").await.ok().says("ConfigMap $N/a: missing");
    w.try_apply(&objects, "--no-wait").await.ok().omits("objects ready");
    // The Lease runs out only once the command has begun to wait for its holder.
    let mut audit = w.audit().await;
    let expiry = async {
        let is_waiting = |request: &Request| is_about_lease(request) && request.verb == Verb::Watch;
        await_requests(&mut audit, 1, is_waiting).await;
        w.expire_lease().await;
    };
    tokio::join!(w.apply(&objects), expiry);
    assert!(w.has("ConfigMap/a").await);
    w.delete("ConfigMap/b").await;
    w.trimtab("list").await.ok().says("ObjectsNotReady").says("ConfigMap $N/b: missing");
    w.trimtab("status $N").await.ok().omits("as of");
}
