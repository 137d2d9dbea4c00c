//! A second team, `blue`, tries through the API to gain a right, or to reach what is `red`'s.

use std::time::Duration;

use serde_json::{Value, json};
use trimtab_testenv::{Fate, Proxy, User};

use crate::{charts::chart, objects::*, scopes::*, world::*};

const OD: &str = "ObjectDeployment/blue/web";

/// Two teams, each with an editor and the account `deployer`. Red has a release `web`.
async fn teams(w: &World) -> (User, User) {
    w.trimtab("install --no-controller").await.ok();
    for team in ["red", "blue"] {
        w.put(&namespace(team)).await;
        w.add_deployer(team).await;
    }
    (w.member("edit", "red").await, w.member("edit", "blue").await)
}

async fn put_as(w: &World, user: &User, object: &Value) -> Run {
    let file = w.manifests(std::slice::from_ref(object));
    w.kubectl_as(user, &format!("apply -n blue --server-side --force-conflicts -f {file}")).await
}

/// Blue's deployment `web`.
fn od(spec: Value) -> Value {
    object(
        "trimtab.dev/v1alpha1",
        "ObjectDeployment",
        "web",
        json!({"spec": {"template": {"spec": spec}}}),
    )
}

fn as_deployer(phase: Value) -> Value {
    od(json!({"serviceAccount": {"name": "deployer"}, "phases": [phase]}))
}

/// It would make blue's editor an administrator.
fn promotion() -> Value {
    binding("promotion", "admin", person("blue-edit"))
}

#[tokio::test]
async fn a_team_gains_nothing_through_a_controller_that_may_do_anything() {
    let w = World::alone().await;
    let (red, blue) = teams(&w).await;
    let is_stalled = |_: &str, uri: &str| match uri.contains("/namespaces/blue/configmaps/slow") {
        true => Fate::Delay(Duration::from_secs(600)),
        false => Fate::Pass,
    };
    let proxy = Proxy::start(&w.user, is_stalled).await.unwrap();
    // A stalled request keeps its turn for good.
    w.set_delay(Delay::Silence, ENDLESS);
    w.set_delay(Delay::Request, ENDLESS);
    let controller = w.replica(proxy.user(), "--max-in-flight 8");
    controller.printed("leading").await.unwrap();
    let red_applies = async |value: &str| {
        let objects = w.manifests(&[config("a", value), secret("s", json!({"key": "red-marker"}))]);
        let apply = format!("apply red/web --service-account deployer --timeout 90s -f {objects}");
        w.trimtab_as(&red, &apply).await.ok();
    };
    red_applies("1").await;
    let theirs = w.get("ConfigMap/red/a").await;
    let reds_phase = w.get("ObjectSet/red/web-1").await.at("spec.phases.0").clone();
    let one =
        |object: Value| as_deployer(phase("all", &[object.with("metadata.labels.forged", "yes")]));
    let own = || one(config("a", "1"));

    // What the API server refuses. A new policy takes a moment to apply.
    let signed = own().control("author", "parts\nsomeone\nsystem:masters\nsystem:authenticated");
    let dry_run =
        format!("apply -n blue --dry-run=server -f {}", w.manifests(std::slice::from_ref(&signed)));
    eventually(async || w.kubectl_as(&blue, &dry_run).await.code != Some(0)).await;
    w.trimtab_as(&blue, "get red/web").await.fails("forbidden");
    let set = json!({"spec": {"group": "web", "revision": 9, "serviceAccount": {"namespace": "red", "name": "deployer"}, "phases": [reds_phase]}});
    for (forgery, why) in [
        (own().with("spec.template.spec.serviceAccount.namespace", "red"), "in this namespace"),
        (object("trimtab.dev/v1alpha1", "ObjectSet", "web-9", set), "in this namespace"),
        (signed, "name only yourself"),
        (own().control("author", "parts\nblue-edit\nsystem:masters"), "name only yourself"),
        (cod(std::slice::from_ref(&reds_phase)), "forbidden"),
    ] {
        put_as(&w, &blue, &forgery).await.fails(why);
    }
    let rules = json!([{"apiGroups": ["trimtab.dev"], "resources": ["*"], "verbs": ["*"]}]);
    w.put(&object(
        "rbac.authorization.k8s.io/v1",
        "ClusterRole",
        "records",
        json!({"rules": rules}),
    ))
    .await;
    let clerk = w.member("records", "blue").await;
    put_as(&w, &clerk, &own()).await.fails("that you may impersonate");

    // What the controller refuses.
    let everything = binding("promotion", "cluster-admin", person("blue-edit"))
        .with("kind", "ClusterRoleBinding");
    let takes = |it: Value| it.with("spec.template.spec.collisionProtection", "None");
    for (forgery, why) in [
        (as_deployer(reds_phase), "is outside blue"),
        (
            takes(one(config("a", "taken").with("metadata.namespace", "red"))),
            "red/a is in another namespace",
        ),
        (
            takes(one(config("s", "taken"))).with("spec.template.spec.defaultNamespace", "red"),
            "red/s is in another namespace",
        ),
        (one(everything), "is cluster-scoped"),
        (one(promotion()), "system:serviceaccount:blue:deployer"),
    ] {
        put_as(&w, &blue, &forgery).await.ok();
        let refused =
            w.until(OD, |it| it.condition("Progressing").text("message").contains(why)).await;
        assert!(!refused.to_string().contains("red-marker"));
        w.trimtab_as(&blue, "delete blue/web --orphan").await.ok();
    }

    // With no account it does nothing. It has seen the first once it has rolled out the second.
    let unserved = od(
        json!({"serviceAccount": null, "phases": [phase("all", &[promotion(), config("unserved", "1")])]}),
    );
    put_as(&w, &blue, &unserved.with("metadata.name", "unserved")).await.ok();
    put_as(&w, &blue, &own()).await.ok();
    w.reaches(OD, "Ready", "RolledOut").await;
    assert!(!w.has("ObjectSet/blue/unserved-1").await && !w.has("ConfigMap/blue/unserved").await);

    // Labels that claim to be red's, or a cluster-wide release's.
    let wide = format!("apply web -n $N -f {}", w.manifests(&[config("a", "1")]));
    w.trimtab(&wide).await.ok();
    for label in ["group=web_namespaced", "group=web", "bundle-of=web", "namespaced-bundle-of=web"]
    {
        let (key, value) = label.split_once('=').unwrap();
        let metadata = json!({
            "name": label.replace(['=', '_'], "-"),
            "labels": {format!("trimtab.dev/{key}"): value},
            "finalizers": ["example.org/never"],
        });
        let bundle =
            secret("", json!({})).with("type", "trimtab.dev/bundle").with("metadata", metadata);
        put_as(&w, &blue, &bundle).await.ok();
    }
    w.trimtab("delete web --timeout 90s").await.ok();
    w.trimtab(&wide).await.ok();
    w.trimtab_as(&blue, "delete blue/web --no-wait").await.ok();
    w.gone("ConfigMap/blue/a").await;
    assert_eq!(w.get("ConfigMap/red/a").await, theirs);
    assert!(w.has("ConfigMap/a").await);
    assert!(
        !w.has("RoleBinding/blue/promotion").await && !w.has("ClusterRoleBinding/promotion").await
    );

    // The same label, for a release that has lost its manifests and goes by it.
    let marked = |object: Value| {
        let labels = json!({"trimtab.dev/group": "web"});
        let object = object.with("metadata.labels", labels).control("digest", "0");
        object.with("metadata.finalizers", json!(["example.org/never"]))
    };
    for object in [config("held", "1"), config("invalid", "1").control("wave", "x"), claim("data")]
    {
        let apply = format!(
            "apply -n blue --server-side --field-manager trimtab -f {}",
            w.manifests(&[marked(object)])
        );
        w.kubectl_as(&blue, &apply).await.ok();
    }
    w.trimtab("pause web").await.ok();
    let bundle = w.get("ClusterObjectSet/web-1").await;
    let bundle = format!("Secret/trimtab-system/{}", bundle.text("spec.phases.0.bundles.0.name"));
    w.delete(&bundle).await;
    w.patch(&bundle, json!({"metadata": {"finalizers": null}})).await;
    w.trimtab("resume web --no-wait").await.ok();
    w.trimtab("delete web --timeout 90s").await.ok().says("PersistentVolumeClaim blue/data");
    assert!(!w.has("ConfigMap/a").await);

    // Writes that hang, as behind a slow webhook, and a Lease that says that blue has a controller.
    for n in 0..12 {
        let objects = Vec::from_iter((0..4).map(|m| config(&format!("slow-{n}-{m}"), "1")));
        let slow = as_deployer(phase("all", &objects)).with("metadata.name", format!("slow-{n}"));
        put_as(&w, &blue, &slow).await.ok();
    }
    red_applies("2").await;
    let spec = json!({"spec": {"holderIdentity": "nobody", "leaseDurationSeconds": i32::MAX}});
    put_as(&w, &blue, &object("coordination.k8s.io/v1", "Lease", "trimtab-rollouts", spec))
        .await
        .ok();
    red_applies("3").await;
    w.assert_repairs("ConfigMap/red/a").await;
}

#[tokio::test]
async fn a_team_cannot_borrow_the_rights_of_an_administrator_who_runs_a_command() {
    let w = World::alone().await;
    let (red, blue) = teams(&w).await;
    let admin = w.member("admin", "blue").await;
    let refuses = async |user: &User, args: &str| {
        w.trimtab_as(user, &format!("{args} --timeout 90s")).await.fails("with your rights");
        assert!(!w.has("RoleBinding/blue/promotion").await, "{args}");
    };
    let clean_up = async || w.trimtab("delete blue/web --no-hooks").await.ok();
    let apply = |objects: &[Value]| format!("apply blue/web -f {}", w.manifests(objects));
    let store_as = async |user: &User, args: &str| {
        // The command cannot write the object, so it is killed once it has made the revision.
        let args = format!("{args} --skip-gates");
        tokio::select! {
            _ = w.trimtab_as(user, &args) => {}
            _ = w.until("ObjectSet/blue/web-1", |set| set["status"].is_object()) => {}
        }
    };

    for user in [&w.user, &admin] {
        // A template that nobody has signed.
        put_as(&w, &blue, &od(json!({"phases": [phase("all", &[promotion()])]}))).await.ok();
        refuses(user, "resume blue/web").await;
        clean_up().await;

        // A revision of the editor's, to go on with and to go back to.
        store_as(&blue, &apply(&[promotion()])).await;
        refuses(user, "resume blue/web").await;
        w.trimtab_as(user, &apply(&[config("a", "1")])).await.ok();
        refuses(user, "rollback blue/web 1").await;

        // Hooks that the editor has added to an administrator's revision.
        let hooks = [config("a", "1"), promotion().hook("test,pre-delete")];
        w.trimtab_as(user, &apply(&hooks[..1])).await.ok();
        w.trimtab_as(&blue, &apply(&hooks)).await.ok();
        refuses(user, "test blue/web").await;
        refuses(user, "delete blue/web").await;
        clean_up().await;
    }

    // Values of the editor's, for a chart of the administrator's.
    chart(&w, &[config("a", "1")]);
    w.file("chart/templates/extra.yaml", "{{ with .Values.extra }}{{ toJson . }}{{ end }}");
    w.file("extra.yaml", &json!({"extra": promotion()}).to_string());
    store_as(&blue, "apply blue/web --helm ./chart --values extra.yaml").await;
    refuses(&admin, "apply blue/web --helm ./chart --reuse-values").await;
    clean_up().await;

    // An administrator of the namespace may write RoleBindings, but not this one.
    store_as(&admin, &apply(&[promotion().with("roleRef.name", "cluster-admin")])).await;
    refuses(&w.user, "resume blue/web").await;
    clean_up().await;

    // What an administrator has granted once, and taken back.
    w.trimtab(&apply(&[binding("promotion", "view", person("blue-edit"))])).await.ok();
    let granted = w.get(OD).await.at("spec.template").clone();
    w.trimtab(&apply(&[config("a", "1")])).await.ok();
    let patch = json!({"spec": {"template": granted}});
    w.kubectl_as(&blue, &format!("patch od web -n blue --type merge -p {patch}")).await.ok();
    refuses(&w.user, "resume blue/web").await;
    clean_up().await;

    // Another bundle, under the name of the one that an administrator has stored.
    let render = format!("render blue/web -o json -f {}", w.manifests(&[promotion()]));
    let rendered = w.trimtab(&render).await.ok().stdout;
    let forged: Value =
        serde_json::Deserializer::from_str(&rendered).into_iter().next().unwrap().unwrap();
    let forged = forged.items("items").first().unwrap_or(&forged).clone();
    w.trimtab(&apply(&[config("a", "1")])).await.ok();
    let name = w.get(OD).await.text("spec.template.spec.phases.0.bundles.0.name").to_owned();
    w.kubectl_as(&blue, &format!("delete secret {name} -n blue")).await.ok();
    put_as(&w, &blue, &forged.with("metadata.name", &*name)).await.ok();
    w.trimtab("get blue/web").await.fails("does not hold what its name says");
    w.trimtab("resume blue/web").await.ok();
    assert!(!w.has("RoleBinding/blue/promotion").await);
    w.trimtab("delete blue/web --orphan").await.ok();

    // A record of Helm's that says something else than the live object.
    chart(&w, &[binding("viewers", "view", person("blue-edit"))]);
    w.helm("install web ./chart -n blue").await.ok();
    w.patch("RoleBinding/blue/viewers", json!({"subjects": [person("nobody")]})).await;
    w.trimtab("import helm blue/web").await.fails("does not change that kind with your rights");

    // A status that points at another team's workload, whose events and logs would be read.
    let stuck = format!("apply red/web --no-wait -f {}", w.manifests(&[deployment("web", "v1")]));
    w.trimtab_as(&red, &stuck).await.ok();
    let workload = w.get("ObjectSet/red/web-1").await.at("status.observedPhases.0").clone();
    assert_eq!(workload.text("objectDetails.0.namespace"), "red");
    w.trimtab_as(&blue, &apply(&[config("b", "1")])).await.ok();
    let own = w.get("ObjectSet/blue/web-1").await.at("status.observedPhases.0").clone();
    let own = own.with("objectDetails", workload["objectDetails"].clone());
    let status = json!({"status": {"observedPhases": [own]}});
    w.file("status.json", &status.to_string());
    let patch = "patch os web-1 -n blue --subresource status --type merge --patch-file status.json";
    w.kubectl_as(&blue, patch).await.ok();
    // Someone who may read both namespaces, but no bundle, goes by the stored status.
    let auditor = w.plane.user("auditor").unwrap();
    w.put(&binding("auditor", "view", person("auditor")).with("kind", "ClusterRoleBinding")).await;
    let mut audit = w.plane.audit(&auditor).await.unwrap();
    w.trimtab_as(&auditor, "status blue/web").await.ok().says("red/web");
    let requests = audit.take().await.unwrap();
    assert!(!requests.iter().any(|it| it.uri.contains("/namespaces/red/")), "{requests:#?}");
}
