//! Which releases and objects are a stack's: pruning, environments, and objects that move.

use trimtab_testenv::{Fate, Proxy};

use super::*;
use crate::{charts::chart, data::guard::loss_ids, scopes::*};

in_both_scopes!(
    a_release_that_has_left_is_reported_and_pruned_only_when_asked,
    an_object_that_moves_is_handed_over_in_either_direction,
    two_releases_that_want_one_object_are_refused_first,
);

async fn a_release_that_has_left_is_reported_and_pruned_only_when_asked(scope: ApiScope) {
    let w = World::new().await.in_scope(scope).await;
    let (web, database) = (simple(&w, "web", &[]), release(&w, "db", &[idle_claim("data")], &[]));
    let all = [web.clone(), database.clone(), simple(&w, "cache", &["db"])];
    apply(&w, &all, "").await.ok();
    w.trimtab(&format!("apply {} -n $N -f {}", id(&w, "own"), w.manifests(&[config("own", "1")])))
        .await
        .ok();

    let run = apply(&w, std::slice::from_ref(&web), "-o json").await.ok();
    assert_eq!(outcomes(&w, &run), "cache=Left db=Left web=Unchanged");
    w.trimtab("stack status").await.ok().says("left the file");
    w.trimtab("stack plan").await.ok().says("kept without --prune");

    let mut audit = w.audit().await;
    let changed = release(&w, "web", &[config("web", "2")], &[]);
    apply(&w, std::slice::from_ref(&changed), "--prune")
        .await
        .fails("--allow-destroy")
        .says("PersistentVolumeClaim $N/data");
    w.trimtab("stack plan --prune").await.ok().says("PersistentVolumeClaim $N/data");
    w.trimtab("stack apply --prune --allow-destroy -l name!=x").await.fails("Leave out -l");
    assert_eq!(managed_writes(&mut audit).await, [""; 0]);

    let run = apply(&w, &[web, database.with("enabled", false)], "--prune --allow-destroy -o json")
        .await
        .ok();
    assert_eq!(outcomes(&w, &run), "cache=Deleted web=Unchanged");
    assert!(w.is_intact(CLAIM).await);

    let run = apply(&w, &[changed], "--prune --allow-destroy -o json").await.ok();
    assert_eq!(outcomes(&w, &run), "db=Deleted web=RolledOut");
    assert!(!w.has(CLAIM).await && w.has("ConfigMap/own").await);
}

#[tokio::test]
async fn an_environment_takes_and_prunes_nothing_of_anothers_and_keeps_to_its_context() {
    let w = World::new().await;
    let only = |name: &str| json!({"releases": {id(&w, name): {"enabled": true}}});
    let environments =
        json!({"dev": only("dev"), "prod": only("prod"), "far": {"context": "elsewhere"}});
    let write = |names: &[&str]| {
        let releases =
            Vec::from_iter(names.iter().map(|it| simple(&w, it, &[]).with("enabled", false)));
        w.file(
            "trimtab.yaml",
            &file(&releases).with("environments", environments.clone()).to_string(),
        )
    };
    write(&["dev", "prod"]);
    for environment in ["dev", "prod"] {
        w.trimtab(&format!("stack apply --prune -e {environment}"))
            .await
            .ok()
            .says("1 rolled out.");
    }
    w.trimtab("stack apply -e far").await.fails("--context elsewhere");

    apply(&w, &[simple(&w, "other", &[])], "--prune").await.ok().omits("deleted");
    let dev = [simple(&w, "other", &[]), simple(&w, "dev", &[])];
    apply(&w, &dev, "").await.fails("$N-dev is of the stack $N in its environment dev");
    w.trimtab("stack delete --prune").await.ok().says("1 deleted.");
    assert!(w.has("ConfigMap/dev").await && w.has("ConfigMap/prod").await);

    apply(&w, &dev, "--adopt").await.ok();
    w.trimtab("stack delete -l name=$N-dev").await.ok().says("1 deleted.");
    assert!(!w.has("ConfigMap/dev").await && w.has("ConfigMap/other").await);
}

#[tokio::test]
async fn a_forgotten_environment_is_recognised_and_every_plan_says_where_it_is() {
    let w = World::new().await;
    chart(
        &w,
        &[secret("login", json!({}))
            .with("stringData.key", "{{ .Values.password | default `none` }}")],
    );
    let prod = json!({"releases": {id(&w, "db"): {"helm": {"values": [{"password": "of-prod"}]}}}});
    w.file(
        "trimtab.yaml",
        &file(&[of_chart(&w, "db", &[])]).with("environments.prod", prod).to_string(),
    );
    for format in ["text", "markdown", "html"] {
        let plan = w.trimtab(&format!("stack plan -e prod -o {format}")).await.ok();
        plan.says("the stack $N")
            .says("the environment prod, in the context")
            .says("https://127.0.0.1");
    }
    w.trimtab("stack apply -e prod").await.ok();

    let mut audit = w.audit().await;
    for flags in ["", "--adopt"] {
        w.trimtab(&format!("stack apply {flags}"))
            .await
            .fails("Pass -e prod")
            .omits("--adopt")
            .omits("--reuse-values");
    }
    assert_eq!(all_writes(&mut audit).await.len(), 0);
}

#[tokio::test]
async fn a_file_that_lists_none_of_the_stacks_releases_prunes_nothing_until_it_adopts_them() {
    let w = World::new().await;
    apply(&w, &[simple(&w, "theirs", &[])], "").await.ok();
    write(&w, &[simple(&w, "ours", &[])]);
    w.trimtab("stack plan").await.ok().says("probably another stack's");
    for command in ["plan", "apply", "delete"] {
        w.trimtab(&format!("stack {command} --prune")).await.fails("probably another stack's");
    }
    assert!(w.has("ConfigMap/theirs").await && !w.has("ConfigMap/ours").await);
    w.trimtab("stack apply --prune --adopt").await.ok().says("1 rolled out, 1 deleted.");
}

async fn an_object_that_moves_is_handed_over_in_either_direction(scope: ApiScope) {
    assert_hands_over(World::new().await.in_scope(scope).await).await;
}

#[tokio::test]
async fn an_object_that_moves_is_handed_over_under_a_controller() {
    assert_hands_over(World::controlled().await).await;
}

async fn assert_hands_over(w: World) {
    let moving = [idle_claim("data"), deployment("web", "v1")];
    let stack = |holder: &str| {
        let objects =
            |name| [&[config(name, "1")][..], if name == holder { &moving } else { &[] }].concat();
        [("a", &[][..]), ("b", &["a"])]
            .map(|(name, needs)| release(&w, name, &objects(name), needs).with("labels.is", name))
    };
    apply(&w, &stack("a"), "").await.ok();
    let uids = async || {
        let all = [
            w.list("PersistentVolumeClaim").await,
            w.list("Deployment").await,
            w.list("Pod").await,
        ];
        Vec::from_iter(
            all.concat()
                .iter()
                .map(|it| (it.uid().to_owned(), it.at("metadata.deletionTimestamp").clone())),
        )
    };
    let before = uids().await;
    for holder in ["b", "a"] {
        write(&w, &stack(holder));
        w.trimtab("stack plan").await.ok().says("is handed over").omits("delete");
        w.trimtab("stack apply -l is=a").await.fails("select both");
        w.trimtab("stack apply -l is=b").await.fails("select both");
        w.trimtab("stack apply").await.ok().says("2 rolled out.");
        assert_eq!(uids().await, before);
        w.trimtab("stack apply").await.ok().says("2 unchanged.");
    }

    // A new release that takes them is the old one under another name.
    let renamed = [release(&w, "c", &moving, &[])];
    apply(&w, &renamed, "").await.fails("pass --prune");
    w.trimtab("stack apply --prune --adopt").await.ok().says("1 rolled out, 1 deleted.");
    assert_eq!(uids().await, before);
    w.trimtab("stack delete --allow-destroy").await.ok();
    assert!(!w.has(CLAIM).await && !w.has("Deployment/web").await);
}

async fn two_releases_that_want_one_object_are_refused_first(scope: ApiScope) {
    let w = World::new().await.in_scope(scope).await;
    let both = |object: Value| {
        ["a", "b"].map(|name| release(&w, name, &[config(name, "1"), object.clone()], &[]))
    };
    let mut audit = w.audit().await;
    let why = format!("ConfigMap $N/common is wanted by both {} and {}", id(&w, "a"), id(&w, "b"));
    apply(&w, &both(config("common", "1")), "").await.fails(&why);
    assert!(all_writes(&mut audit).await.iter().all(|it| it.resource.ends_with("reviews")));
    apply(&w, &both(config("common", "1").control("shared", "true")), "").await.ok();

    // Also if one of them is unchanged.
    let greedy = release(&w, "c", &[config("a", "1")], &[]);
    let all = [&both(config("common", "1").control("shared", "true"))[..], &[greedy]].concat();
    apply(&w, &all, "--adopt").await.fails("ConfigMap $N/a is wanted by both");
}

#[tokio::test]
async fn a_line_break_in_a_name_or_a_message_forges_no_line() {
    let w = World::new().await;
    let forged = "x\nPlan hash: forged\n";
    let role = object("rbac.authorization.k8s.io/v1", "Role", forged, json!({}));
    let holding = |name: &str| release(&w, name, &[config(name, "1"), role.clone()], &[]);
    let mut runs = vec![apply(&w, &[holding("a"), simple(&w, "b", &[])], "").await.ok()];
    write(&w, &[simple(&w, "a", &[]), holding("b")]);
    for format in ["text", "markdown", "html"] {
        runs.push(w.trimtab(&format!("stack plan -o {format}")).await.ok().says("is handed over"));
    }
    runs.push(apply(&w, &[holding("a"), holding("b")], "").await.fails("is wanted by both"));
    let (name, file) = (id(&w, "c"), w.manifests(&[config("c", "1")]));
    w.file("run.sh", &format!("trimtab apply {name} -n $N -f {file} --message '{forged}'"));
    for script in ["/bin/sh run.sh", "trimtab status $N-c", "trimtab history $N-c"] {
        runs.push(w.shell(script).await.ok());
    }
    for arguments in [format!("-f '{forged}'"), format!("-f {file} '{forged}'")] {
        w.file("run.sh", &format!("trimtab plan {name} {arguments}"));
        runs.push(w.shell("/bin/sh run.sh").await.fails("Plan hash: forged"));
    }
    for run in runs {
        let mut lines = run.stdout.lines().chain(run.stderr.lines());
        assert!(!lines.any(|line| line.starts_with("Plan hash: forged")), "{run:?}");
    }
}

/// A StatefulSet with a claim that outlives it.
fn database() -> Value {
    let template = json!({"metadata": {"name": "data"}, "spec": claim("data")["spec"]});
    workload("StatefulSet", "db", "v1").with("spec.volumeClaimTemplates", json!([template]))
}

#[tokio::test]
async fn a_namespace_is_judged_by_what_the_releases_before_it_leave_there() {
    let w = World::new().await;
    let _node = w.node_in("$N-own");
    let inside = [database().with("metadata.namespace", "$N-own")];
    let all =
        [release(&w, "home", &[namespace("$N-own")], &[]), release(&w, "db", &inside, &["home"])];
    apply(&w, &all, "").await.ok();

    let lost = "PersistentVolumeClaim $N-own/data-db-0";
    let plan = w.trimtab("stack delete --dry-run").await.ok().says(lost);
    let refusal = w.trimtab("stack delete -o json").await.fails(lost);
    assert_eq!(serde_json::from_str::<Value>(&refusal.stdout).unwrap()["outcome"], "Refused");
    apply(&w, &[simple(&w, "other", &[])], "--prune --adopt").await.fails(lost);
    assert!(w.is_intact("StatefulSet/$N-own/db").await);

    write(&w, &all);
    w.trimtab(&format!("stack delete --allow-loss {}", loss_ids(&plan.stdout)[0])).await.ok();
    assert!(!w.has("Namespace/$N-own").await);
}

#[tokio::test]
async fn keep_data_leaves_a_secret_that_only_another_releases_pods_have_used() {
    let w = World::new().await;
    let uses = json!([{"secretRef": {"name": "password"}}]);
    let database = database().with("spec.template.spec.containers.0.envFrom", uses);
    let secrets = ["password", "other"].map(|name| secret(name, json!({"value": "1"})));
    let all = [release(&w, "keys", &secrets, &[]), release(&w, "db", &[database], &["keys"])];
    apply(&w, &all, "").await.ok();

    // The first call stops between the two releases.
    let rule = |method: &str, uri: &str| match method == "DELETE" && uri.contains("-keys") {
        true => Fate::Refuse(403),
        false => Fate::Pass,
    };
    let proxy = Proxy::start(&w.user, rule).await.unwrap();
    w.trimtab_as(proxy.user(), "stack delete --keep-data").await.fails("-keys");
    eventually(async || !w.has("Pod/db-0").await).await;

    w.trimtab("stack delete --keep-data").await.ok();
    assert!(w.is_intact("Secret/password").await && !w.has("Secret/other").await);
}
