//! What a team with one namespace can do, with no help.

use serde_json::{Value, json};
use trimtab_testenv::{ControlPlane, Verb};
use trimtab_testenv::{Fate, Proxy};

use crate::{charts::chart, controller::install::installed, objects::*, scopes::*, world::*};

const OD: &str = "ObjectDeployment/$N";

async fn team() -> World {
    World::new().await.in_scope(ApiScope::Namespaced).await
}

fn role(verb: &str) -> Value {
    let rules = json!([{"apiGroups": [""], "resources": ["pods"], "verbs": [verb]}]);
    object("rbac.authorization.k8s.io/v1", "Role", "reader", json!({"rules": rules}))
}

#[tokio::test]
async fn an_editor_uses_every_command_and_asks_for_nothing_outside_the_namespace() {
    let w = team().await;
    let class =
        json!({"provisioner": "example.org/none", "volumeBindingMode": "WaitForFirstConsumer"});
    w.put(&object("storage.k8s.io/v1", "StorageClass", "$N", class)).await;
    let objects = [
        deployment("web", "{{ .Values.image }}"),
        secret("password", json!({"key": "secret-marker"})),
        config("{{ .Release.Name }}-{{ .Release.Namespace }}", "1"),
        claim("data").with("spec.storageClassName", "$N"),
        job("migrate", "v1").hook("pre-install,pre-upgrade,pre-rollback"),
        pod("check", "v1").hook("test"),
    ];
    chart(&w, &objects);
    w.file("chart/templates/NOTES.txt", "It runs {{ .Values.image }}");
    let mut audit = w.audit().await;
    let run =
        async |args: &str| w.trimtab(args).await.ok().omits("forbidden").omits("secret-marker");

    run("plan $R --helm ./chart --set image=v1").await.says("$N/web");
    run("apply $R --helm ./chart --set image=v1").await.says("$N/$N-1 has rolled out");
    assert!(w.has("ConfigMap/$N-$N").await);
    let first = w.get("Job/migrate").await;
    run("apply $N -n $N --helm ./chart --set image=v2").await.says("the namespaced release $N/$N");
    assert_ne!(w.get("Job/migrate").await.uid(), first.uid());
    run("apply $R --helm ./chart --reuse-values").await.says("$N-2 is up to date");
    run("status $N -n $N").await.says("$N/$N: Ready").says("Nothing repairs it");
    run("list -n $N").await.says("$N/$N");
    run("history $R").await.says("$N-edit");
    run("diff $R 1 2").await.says("v2");
    run("get $R").await.says("password");
    run("values $R").await.says("image: v2");
    run("notes $R 1").await.says("It runs v1");
    run("test $R").await.says("passed");
    run("pause $N -n $N").await.says("$N/$N is paused");
    w.delete("ConfigMap/$N-$N").await;
    run("resume $R").await;
    assert!(w.has("ConfigMap/$N-$N").await);
    run("rollback $R").await.says("$N-3 has rolled out");
    assert_eq!(w.get("Deployment/web").await.at(CONTAINER)["image"], "v1");
    w.event("RolloutCompleted", "-3").await;
    w.file("rules.yaml", "mode: Approve");
    let plan = w.trimtab("apply $R --helm ./chart --set image=v4 --rules rules.yaml -o json").await;
    run(&format!("approve $R {}", plan.json().text("planHash"))).await.says("$N-4 has rolled out");

    let viewer = w.member("view", "$N").await;
    for args in ["list -n $N", "status $R", "status $N -n $N", "history $R"] {
        w.trimtab_as(&viewer, args).await.ok().omits("secret-marker");
    }
    for args in ["get $R --show-secrets", "values $R", "diff $R 1 2", "delete $R"] {
        w.trimtab_as(&viewer, args).await.fails("forbidden").omits("secret-marker");
    }

    w.trimtab("delete $R --allow-destroy").await.ok().says("$N/$N is deleted");
    w.kubectl("get od,os,secrets,configmaps,deployments -o name")
        .await
        .ok()
        .omits("$N")
        .omits("web")
        .omits("witness");
    let mut outside = audit.take().await.unwrap();
    outside.retain(|it| {
        let is_question = it.verb == Verb::List && it.resource.starts_with("clusterobject");
        // Helm asks for the schema with discovery. The review tells the user their own name.
        !(it.uri.contains(&w.expand("/namespaces/$N/"))
            || it.resource.is_empty()
            || is_question
            || it.resource == "selfsubjectreviews")
    });
    assert!(outside.is_empty(), "{outside:#?}");
}

#[tokio::test]
async fn what_does_not_fit_the_namespace_is_refused_before_anything_is_written() {
    let w = team().await;
    let cluster_wide = crd(json!({})).with("spec.scope", "Cluster");
    w.put(&cluster_wide).await;
    w.put(&widget("theirs", json!({}))).await;
    let mut audit = w.audit().await;
    for (object, error) in [
        (
            config("b", "1").with("metadata.namespace", "default"),
            ".yaml:4: ConfigMap default/b is in another namespace",
        ),
        (namespace("more"), "Namespace more is cluster-scoped"),
        (widget("mine", json!({})), "mine is cluster-scoped"),
    ] {
        for flags in ["", "--skip-gates", "--adopt"] {
            let objects = [config("a", "1"), object.clone()];
            w.try_apply(&objects, flags).await.fails(error).says("a cluster-wide release");
        }
    }
    let objects = [config("a", "1")];
    w.try_apply(&objects, "--service-account default/default")
        .await
        .fails("only as a service account in $N");
    w.trimtab("status $R -n default").await.fails("is not in the namespace default");
    w.trimtab("status $N").await.fails("write NAMESPACE/NAME");
    assert!(all_writes(&mut audit).await.is_empty());
}

#[tokio::test]
async fn a_team_is_told_what_to_ask_of_an_administrator_and_one_line_is_enough() {
    let w = World::on(Plane::of(ControlPlane::start().await.unwrap())).await;
    w.put(&binding("team", "admin", person("ada"))).await;
    let (ada, file) = (w.plane.user("ada").unwrap(), w.manifests(&[config("a", "1")]));
    let apply = format!("apply $N -n $N -f {file}");
    w.trimtab_as(&ada, &apply).await.fails("trimtab install --no-controller");

    w.trimtab("install --no-controller").await.ok().omits("warning");
    assert!(!w.has("Deployment/trimtab-system/trimtab").await);
    w.member("edit", "$N").await;
    eventually(async || w.trimtab_as(&ada, &apply).await.code == Some(0)).await;
    assert!(w.has(OD).await);

    w.trimtab(&format!("apply new/web -f {file}")).await.fails("--create-namespace");
    w.trimtab(&format!("apply new/web -f {file} --create-namespace")).await.ok();
    w.trimtab("delete new/web").await.ok();
    assert!(w.is_intact("Namespace/new").await);

    w.trimtab("uninstall --yes").await.ok();
    w.kubectl("get secrets,configmaps -o name")
        .await
        .ok()
        .says("configmap/a")
        .omits("$N")
        .omits("witness");
    w.kubectl("get crds,clusterroles,validatingadmissionpolicies -o name")
        .await
        .ok()
        .omits("trimtab");
}

#[tokio::test]
async fn releases_of_one_name_never_take_each_others_objects() {
    let w = World::new().await;
    w.trimtab("install --no-controller").await.ok();
    w.put(&namespace("$N-b")).await;
    let apply = async |release: &str, names: &[&str]| {
        let objects = Vec::from_iter(names.iter().map(|name| config(name, release)));
        w.trimtab(&format!("apply {release} -f {}", w.manifests(&objects))).await
    };
    apply("$N/$N", &["a"]).await.ok();
    apply("$N-b/$N", &["a"]).await.ok();
    // The second rule, and then the third.
    w.trimtab("status $N -n $N").await.ok().says("the namespaced release $N/$N");
    apply("$N -n default", &["$N"]).await.ok().says("the cluster-wide release $N");
    w.trimtab("delete $N -n kube-public").await.fails("The cluster-wide one is in default");
    w.trimtab("delete $N -n default").await.ok();

    // The first: a team cannot capture the commands for a cluster-wide release in its namespace.
    w.put(&namespace("$N-c")).await;
    apply("$N -n $N-c", &["wide"]).await.ok();
    apply("$N-c/$N", &["a", "wide"]).await.fails("it belongs to the release $N.");
    apply("$N-c/$N", &["a"]).await.ok();
    apply("$N -n $N-c", &["a", "wide"]).await.fails("it belongs to the release $N-c/$N.");
    let listed = w.trimtab("list -n $N-c -o json").await.json();
    assert_eq!(
        Vec::from_iter(listed.items("").iter().map(|it| it.text("scope"))),
        ["Cluster", "Namespaced"]
    );
    w.trimtab("list -A").await.ok().says("$N-b/$N").says("$N-c/$N");
    let table = w.trimtab("list").await.ok().says("Namespaced releases are not shown").stdout;
    assert!(!table.contains(&w.expand("$N-b/$N")), "{table}");
    w.trimtab("delete $N -n $N-c").await.ok().says("the cluster-wide release");
    w.trimtab("delete $N/$N").await.ok();
    assert!(!w.has("ConfigMap/$N-c/wide").await && !w.has("ConfigMap/a").await);
    for namespace in ["$N-b", "$N-c"] {
        apply(&format!("{namespace}/$N"), &["a"]).await.ok().says("up to date");
    }
}

#[tokio::test]
async fn deleting_the_namespace_finishes_with_or_without_a_controller() {
    let finish = async |w: World| {
        let hook = job("bye", "pending").hook("pre-delete");
        for value in ["1", "2"] {
            w.apply(&[config("a", value), hook.clone()]).await;
        }
        w.delete("Namespace/$N").await;
        w.gone("Namespace/$N").await;
    };
    let scope = ApiScope::Namespaced;
    futures::join!(
        finish(team().await),
        finish(World::new().await.served_in(scope).await),
        finish(World::controlled().await.served_in(scope).await)
    );
}

#[tokio::test]
async fn a_release_is_a_controllers_only_while_it_has_an_account() {
    let mut w = World::controlled().await.served_in(ApiScope::Namespaced).await;
    let has_controller =
        async |w: &World| w.trimtab("status $R -o json").await.json()["hasController"].clone();
    for (value, has_account) in [("1", false), ("2", true), ("3", false), ("4", true)] {
        w.has_account = has_account;
        w.apply(&[config("a", value), config(&format!("only-{value}"), "1")]).await;
        assert_eq!(has_controller(&w).await, has_account);
        if has_account {
            w.assert_repairs("ConfigMap/a").await;
        }
    }
    w.kubectl("get configmaps -o name").await.ok().omits("only-1").omits("only-2").omits("only-3");
    w.delete(OD).await;
    w.gone("ConfigMap/a").await;
    w.gone("ObjectSet/$N-4").await;
}

#[tokio::test]
async fn a_teams_controller_takes_its_namespace_from_the_clusters_and_gives_it_back() {
    let (w, _wide) = installed("--controllers=rollouts --require-service-account").await;
    let w = w.served_in(ApiScope::Namespaced).await;
    w.apply(&[config("a", "1")]).await;
    w.assert_repairs("ConfigMap/a").await;

    let admin = w.member("admin", "$N").await;
    w.trimtab_as(&admin, "install -n $N --image example.org/trimtab:1").await.ok();
    let pod = w.until("Pod/", Value::is_object).await;
    let args = pod.items("spec.containers.0.args").iter().filter_map(Value::as_str);
    let token = w.kubectl("create token trimtab").await.ok().stdout;
    let config_file = kubeconfig(&w.user).with("users.0.user", json!({"token": token.trim()}));
    let config_file = w.file("own.json", &config_file.to_string());
    let own = w.spawn(
        &w.user,
        &format!(
            "{} --kubeconfig {} --metrics-bind-address=127.0.0.1:0 --health-probe-bind-address=127.0.0.1:0",
            Vec::from_iter(args).join(" "),
            config_file.display()
        ),
    );
    own.printed("leading").await.unwrap();
    // The repair shows that it is at work, and a renewal that the other has had time to hear of it.
    let lease = w.get("Lease/trimtab-rollouts").await;
    w.until("Lease/trimtab-rollouts", |it| it["spec"] != lease["spec"]).await;
    let mut audit = w
        .plane
        .audit(&w.plane.user("system:serviceaccount:trimtab-system:trimtab").unwrap())
        .await
        .unwrap();
    w.apply(&[config("a", "2")]).await;
    w.assert_repairs("ConfigMap/a").await;
    assert_eq!(own.http("probes", "/readyz").await.unwrap().0, 200);
    assert!(all_writes(&mut audit).await.is_empty());

    own.terminate().await.unwrap();
    w.assert_repairs("ConfigMap/a").await;
    assert!(!all_writes(&mut audit).await.is_empty());
    w.trimtab_as(&admin, "uninstall --controller-in $N").await.ok();
    assert!(!w.has("Deployment/trimtab").await && w.has(OD).await);
}

#[tokio::test]
async fn administrators_of_a_namespace_share_a_release_that_has_roles() {
    let w = team().await;
    let ada = w.member("admin", "$N").await;
    let bob = w.plane.user("$N-bob".replace("$N", &w.name).as_str()).unwrap();
    w.put(&binding("bob", "admin", person(bob.name()))).await;
    chart(&w, &[role("{{ .Values.verb }}"), config("a", "1")]);
    let verb = async || w.get("Role/reader").await.text("rules.0.verbs.0").to_owned();
    w.trimtab("apply $R --helm ./chart --set verb=get").await.fails("The admin role may");
    assert!(!w.has(OD).await);
    w.trimtab_as(&ada, "apply $R --helm ./chart --set verb=get").await.ok();
    w.trimtab_as(&bob, "apply $R --helm ./chart --set verb=list").await.ok();
    for (user, revision, expected) in
        [(&bob, "1", "get"), (&w.other, "2", "list"), (&ada, "1", "get")]
    {
        w.trimtab_as(user, &format!("rollback $R {revision}")).await.ok();
        assert_eq!(verb().await, expected);
    }
    w.delete("Role/reader").await;
    w.trimtab_as(&bob, "apply $R --helm ./chart --reuse-values").await.ok();
    assert_eq!(verb().await, "get");
    w.trimtab_as(&bob, "delete $R").await.ok();
    assert!(!w.has("Role/reader").await);
}

#[tokio::test]
async fn a_helm_release_is_imported_into_its_namespace_and_a_cluster_wide_one_moves_there() {
    let w = team().await;
    let admin = w.member("admin", "$N").await;
    let objects = |name: &str| {
        [
            deployment(name, "{{ .Values.image }}"),
            role("get").with("metadata.name", name),
            job(&format!("{name}-setup"), "v1").hook("pre-install,pre-upgrade"),
            config(&format!("{name}-bye"), "1")
                .hook("post-delete")
                .control("deletion-policy", "orphan"),
        ]
    };
    let assert_unharmed = async |release: &str, before: &Value| {
        let name = before.text("metadata.name");
        let after = w.get(&format!("Deployment/{name}")).await;
        assert_eq!((after.uid(), &after["spec"]), (before.uid(), &before["spec"]));
        assert_eq!(after.group(), w.expand(&format!("{release}_namespaced")));
        w.trimtab(&format!("values $N/{release}")).await.ok().says("image: v1");
        let apply = format!("apply $N/{release} --helm ./chart --set image=v2");
        w.trimtab_as(&admin, &apply).await.ok();
        w.trimtab_as(&admin, &format!("delete $N/{release}")).await.ok();
        assert!(w.has(&format!("ConfigMap/{name}-bye")).await);
    };
    // Because it is asked for, and because the user has no wider right.
    for (name, user, args) in [("asked", &w.other, "$N/asked"), ("narrow", &admin, "narrow -n $N")]
    {
        chart(&w, &objects(name));
        w.helm(&format!("install {name} ./chart --set image=v1")).await.ok();
        let before = w.get(&format!("Deployment/{name}")).await;
        w.trimtab_as(user, &format!("import helm {args} --dry-run"))
            .await
            .ok()
            .says("delete Helm's records");
        w.helm("list").await.ok().says(name);
        for _ in 0..2 {
            w.trimtab_as(user, &format!("import helm {args}"))
                .await
                .ok()
                .says(&format!("$N/{name}-1"));
        }
        w.helm("list").await.ok().omits(name);
        assert_unharmed(name, &before).await;
    }

    chart(&w, &objects("web"));
    let wide = async |args: &str| w.trimtab_as(&w.other, args).await;
    let more = w.manifests(&[config("$N", "1").with("metadata.namespace", "default")]);
    wide(&format!("apply $N -n $N --helm ./chart --set image=v1 -f {more}")).await.ok();
    wide("move $N").await.fails("nothing was changed").says("default/$N is in another namespace");
    wide("apply $N -n $N --create-namespace --helm ./chart --set image=v1").await.ok();
    let (before, hook) = (w.get("Deployment/web").await, w.get("Job/web-setup").await);
    wide("move $N --dry-run").await.ok().says("rename $N to $N/$N").says("relabel");
    // The first try is cut off in its last step, once the cluster-wide release has gone.
    let patches = std::sync::atomic::AtomicUsize::new(0);
    let last_step = move |method: &str, uri: &str| {
        let is_of_copy =
            method == "PATCH" && uri.contains("/objectdeployments/") && !uri.contains("/status");
        let is_last = is_of_copy && patches.fetch_add(1, std::sync::atomic::Ordering::Relaxed) > 1;
        if is_last { Fate::Refuse(403) } else { Fate::Pass }
    };
    let proxy = Proxy::start(&w.other, last_step).await.unwrap();
    w.trimtab_as(proxy.user(), "move $N").await.fails("could not rename");
    assert!(w.kubectl("get clusterobjectdeployment $N").await.code != Some(0));
    for _ in 0..2 {
        wide("move $N").await.ok().says("$N/$N-2");
    }
    wide("status $N").await.fails("there is no release");
    assert_eq!(w.get("Job/web-setup").await.uid(), hook.uid());
    assert!(!w.has("ConfigMap/web-bye").await);
    w.trimtab_as(&admin, "apply $R --helm ./chart --set image=v1")
        .await
        .ok()
        .says("$N-2 is up to date");
    assert_unharmed("$N", &before).await;
}

#[tokio::test]
async fn a_release_that_is_not_listed_or_not_found_is_pointed_to() {
    let w = World::alone().await;
    let input = w.manifests(&[config("a", "1")]);
    w.trimtab(&format!("apply $N/web -f {input}")).await.ok();
    w.trimtab(&format!("apply cache -n $N -f {}", w.manifests(&[config("b", "1")]))).await.ok();
    w.trimtab("list").await.ok().says("cache").says("Namespaced releases are not shown: $N/web");
    w.trimtab("list -A").await.ok().omits("not shown");
    for (args, advice) in [
        ("status web", "Did you mean $N/web? Write that, or pass -n $N"),
        ("history default/web", "Did you mean $N/web?"),
        ("delete $N/cache", "Did you mean the cluster-wide release cache?"),
        ("rollback cahce", "Did you mean cache?"),
        ("status database", "`trimtab list -A` shows"),
    ] {
        w.trimtab(args).await.fails(advice);
    }
    w.trimtab(&format!("apply web -f {input}")).await.fails("If you mean that, pass -n $N");
    w.trimtab(&format!("apply cache -f {input}"))
        .await
        .fails("If you have forgotten it, pass -n $N");
    assert!(!w.has("ConfigMap/default/a").await);
}
