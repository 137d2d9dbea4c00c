//! Importing and adopting Applications. Argo CD is simulated here, and real in `syncs::argocd`.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use tokio::sync::Notify;
use trimtab_testenv::{ArgoCd, Fate, Proxy};

use super::*;
use crate::{
    charts::chart,
    requests::{all_writes, managed_writes},
};

const KINDS: [&str; 5] = ["StatefulSet", "Deployment", "Secret", "ConfigMap", "Job"];
const FINALIZER: &str = "resources-finalizer.argocd.argoproj.io";
const TRACKING_ID: &str = "argocd.argoproj.io/tracking-id";
const URL: &str = "https://git.example.org/ops/platform.git";

fn application(name: &str, source: Value) -> Value {
    let application = ArgoCd::application(name, &source.with("repoURL", URL));
    application
        .with("metadata.namespace", "$N")
        .with("spec.destination.namespace", "$N")
        .with("metadata.finalizers", json!([FINALIZER]))
}

fn entry(object: &Value) -> Value {
    let group = object.text("apiVersion").split_once('/').map_or("", |(group, _)| group);
    let is_hook = !object.at("metadata.annotations")["helm.sh/hook"].is_null();
    json!({"group": group, "kind": object["kind"], "namespace": "$N", "name": object.at("metadata.name"), "hook": is_hook})
}

/// Writes the objects and the Application as Argo CD does.
async fn sync(w: &World, application: Value, objects: &[Value]) {
    let name = application.text("metadata.name");
    let tracked = |object: &Value| {
        object.clone().annotated(
            TRACKING_ID,
            &format!("{name}:/{}:$N/{}", object.text("kind"), object.text("metadata.name")),
        )
    };
    let file = w.manifests(&Vec::from_iter(objects.iter().map(tracked)));
    w.kubectl(&format!("apply --field-manager argocd-controller -f {file}")).await.ok();
    w.put(&application.with("status.resources", Value::from_iter(objects.iter().map(entry)))).await;
}

/// A chart that draws a password, and has a hook, as the Application `$N-web`. Returns its objects.
async fn sync_chart(w: &World) -> Vec<Value> {
    let checksum = "{{ print (randAlpha 9) .Values.level | sha256sum }}";
    chart(
        w,
        &[
            deployment("web", "{{ .Values.image }}")
                .with("spec.template.metadata.annotations", json!({"checksum": checksum})),
            secret("db", json!({"password": "{{ randAlphaNum 16 }}"})),
            config("settings", "{{ .Values.level }}"),
            workload("StatefulSet", "db", "v1")
                .with("spec.replicas", 0)
                .with("spec.updateStrategy", json!({"type": "RollingUpdate", "rollingUpdate": {}})),
            job("migrate", "v1").hook("pre-install,pre-upgrade"),
        ],
    );
    w.file("chart/prod.yaml", "{image: v1, level: debug}");
    let rendered =
        w.helm("template $N-web chart -f chart/prod.yaml --set level=info").await.ok().stdout;
    let objects: Vec<Value> = serde_saphyr::from_multiple(&rendered).unwrap();
    let helm =
        json!({"valueFiles": ["prod.yaml"], "parameters": [{"name": "level", "value": "info"}]});
    sync(w, application("$N-web", json!({"path": "chart", "helm": helm})), &objects).await;
    w.until("Deployment/web", |it| *it.at("status.readyReplicas") == 1).await;
    w.trimtab("stack import --argocd -n $N --out .").await.ok().omits("todo");
    objects
}

async fn has_let_go(w: &World, name: &str) -> bool {
    let application = w.get(&format!("Application/{name}")).await;
    application.items("metadata.finalizers").is_empty()
        && application.at("spec.syncPolicy.automated").is_null()
        && application.at("metadata.annotations")["argocd.argoproj.io/skip-reconcile"] == "true"
}

fn edit_stack(w: &World, old: &str, new: &str) {
    let text = std::fs::read_to_string(w.folder.join("trimtab.yaml")).unwrap();
    assert!(text.contains(old), "{text}");
    w.file("trimtab.yaml", &text.replace(old, new));
}

#[tokio::test]
async fn an_application_lets_go_and_its_objects_keep_all_that_the_chart_drew() {
    let w = World::with_gitops_kinds().await;
    sync_chart(&w).await;
    let (before, application) = (w.snapshot(&KINDS).await, w.get("Application/$N-web").await);
    let mut audit = w.audit().await;
    w.trimtab("stack plan --adopt --out saved")
        .await
        .ok()
        .says("stop the Application $N/$N-web")
        .omits("--allow-changes");
    assert!(all_writes(&mut audit).await.is_empty());
    w.trimtab("stack apply --plan saved").await.ok();
    assert_eq!(managed_writes(&mut audit).await[0], w.expand("Patch applications/$N-web"));
    assert_eq!(w.snapshot(&KINDS).await, before);
    assert!(
        has_let_go(&w, "$N-web").await
            && !w.get("Deployment/web").await.to_string().contains("argocd")
    );
    w.trimtab("stack apply").await.ok().says("1 unchanged.");

    // The next upgrade runs the hook, in place of Argo CD's.
    edit_stack(&w, "level: info", "level: warn");
    w.trimtab("stack apply").await.ok();
    assert_ne!(w.snapshot(&KINDS).await["Job/migrate"], before["Job/migrate"]);

    // This is the way back.
    w.trimtab("delete $N-web --orphan").await.ok();
    let undo = "{.metadata.annotations.trimtab\\.dev/undo}";
    w.shell(&format!("kubectl patch application $N-web -n $N --type merge -p \"$(kubectl get application $N-web -n $N -o jsonpath='{undo}')\"")).await.ok();
    let now = w.get("Application/$N-web").await;
    assert_eq!(
        (&now["spec"], now.at("metadata.finalizers")),
        (&application["spec"], &json!([FINALIZER]))
    );
    assert!(now.at("metadata.annotations").is_null() && w.is_intact("Deployment/web").await);
}

#[tokio::test]
async fn what_differs_is_refused_and_then_is_an_upgrade_with_its_hooks() {
    let w = World::with_gitops_kinds().await;
    let mut objects = sync_chart(&w).await;
    objects.push(config("forgotten", "1"));
    sync(
        &w,
        w.get("Application/$N-web").await.with("metadata", json!({"name": "$N-web"})),
        &objects,
    )
    .await;
    let (before, mut audit) = (w.snapshot(&KINDS).await, w.audit().await);
    w.trimtab("stack apply --adopt").await.fails(
        "ConfigMap $N/forgotten is of the Application $N/$N-web, and no release takes it now",
    );
    edit_stack(&w, "level: info", "level: warn");
    w.trimtab("stack plan --adopt")
        .await
        .ok()
        .says("ConfigMap $N/settings would change in data.value");
    assert!(all_writes(&mut audit).await.is_empty());

    // It is killed once the ConfigMap has changed, so that a second run no longer finds that difference.
    let cut = Arc::new(Notify::new());
    let cutting = Arc::clone(&cut);
    let fate = move |method: &str, uri: &str| match method == "PATCH"
        && uri.contains("/deployments/")
        && !uri.contains("dryRun")
    {
        true => {
            cutting.notify_one();
            Fate::Delay(PATIENCE)
        }
        false => Fate::Pass,
    };
    let proxy = Proxy::start(&w.user, fate).await.unwrap();
    tokio::select! {
        run = w.trimtab_as(proxy.user(), "stack apply --adopt --allow-changes") => panic!("{}", run.stderr),
        () = cut.notified() => {}
    }
    w.trimtab("stack apply --adopt --allow-changes").await.ok();
    let now = w.snapshot(&KINDS).await;
    assert_eq!(
        [&now["Secret/db"], &now["ConfigMap/forgotten"]],
        [&before["Secret/db"], &before["ConfigMap/forgotten"]]
    );
    assert!(
        now["Job/migrate"] != before["Job/migrate"]
            && now["Deployment/web"] != before["Deployment/web"]
    );
}

#[tokio::test]
async fn observing_changes_nothing_of_the_old_tools_whatever_the_mode_becomes() {
    let w = World::with_gitops_kinds().await;
    sync_chart(&w).await;
    let (before, mut audit) = (w.snapshot(&KINDS).await, w.audit().await);
    edit_stack(&w, "releases:", "defaults: {rules: {mode: Observe}}\nreleases:");
    edit_stack(&w, "level: info", "level: warn");
    w.trimtab("stack apply --adopt").await.ok().says("ConfigMap $N/settings would change");
    edit_stack(&w, "level: warn", "level: info");
    w.trimtab("stack apply --adopt").await.ok().omits("would change");
    w.patch("ClusterObjectDeployment/$N-web", json!({"spec": {"mode": "Enforce"}})).await;
    assert_eq!(
        w.trimtab("status $N-web -o json").await.stdout.matches(r#""mode": "Observe""#).count(),
        1
    );
    edit_stack(&w, "mode: Observe", "mode: Approve");
    w.trimtab("stack apply --adopt").await.fails("in Approve mode");
    edit_stack(&w, "mode: Approve", "mode: Enforce");
    w.trimtab("stack apply").await.fails("--adopt");
    assert_eq!(managed_writes(&mut audit).await, [""; 0]);

    w.trimtab("stack apply --adopt").await.ok();
    assert!(has_let_go(&w, "$N-web").await);
    assert_eq!(w.snapshot(&KINDS).await, before);
}

#[tokio::test]
async fn a_parent_that_would_undo_it_is_named_and_one_release_moves_while_the_rest_stay() {
    let w = World::with_gitops_kinds().await;
    let child = |name: &str, wave: &str| {
        w.file(&format!("{name}/all.yaml"), &config(name, "1").to_string());
        application(&format!("$N-{name}"), json!({"path": name}))
            .annotated("argocd.argoproj.io/sync-wave", wave)
    };
    let children = [child("db", "-1"), child("web", "2")];
    let set =
        w.put(&object("argoproj.io/v1alpha1", "ApplicationSet", "set", json!({"spec": {}}))).await;
    let owner = json!([{"apiVersion": set["apiVersion"], "kind": set["kind"], "name": "set", "uid": set.uid()}]);
    let generated = child("cache", "0").with("metadata.ownerReferences", owner);
    // The parent has an object of its own, in one file with a child.
    let of_parent = [config("shared", "1"), children[0].clone(), children[1].clone()];
    w.file("apps/mixed.yaml", &format!("{}\n---\n{}", of_parent[0], of_parent[1]));
    w.file("apps/web.yaml", &of_parent[2].to_string());
    sync(&w, application("$N-parent", json!({"path": "apps"})), &of_parent).await;
    for (application, name) in children.into_iter().chain([generated]).zip(["db", "web", "cache"]) {
        sync(&w, application, &[config(name, "1")]).await;
    }
    let releases = World::releases_in(&w.trimtab("stack import --argocd -n $N").await.ok().stdout);
    assert_eq!(releases.as_object().unwrap().len(), 4);
    assert_eq!(releases[id(&w, "web")]["needs"], json!([id(&w, "db"), id(&w, "parent")]));

    w.trimtab("stack import --argocd -n $N --out .").await.ok();
    let mut audit = w.audit().await;
    let refused = w.trimtab("stack apply --adopt --allow-changes").await;
    refused
        .fails("the Application $N/$N-parent would undo that")
        .says("the ApplicationSet $N/set would undo that");
    assert!(all_writes(&mut audit).await.is_empty());
    w.patch("Application/$N-parent", json!({"spec": {"syncPolicy": null}})).await;
    w.trimtab("stack apply --adopt -l name=$N-db").await.ok();
    assert!(has_let_go(&w, "$N-db").await && !has_let_go(&w, "$N-web").await);
    w.patch(
        "ApplicationSet/set",
        json!({"spec": {"syncPolicy": {"applicationsSync": "create-only"}}}),
    )
    .await;
    w.trimtab("stack apply --adopt").await.ok();
    assert!(has_let_go(&w, "$N-web").await && has_let_go(&w, "$N-cache").await);
    assert_eq!(w.get("ConfigMap/shared").await.group(), id(&w, "parent"));
    assert_eq!(w.get("Application/$N-db").await.group(), "");
}

#[tokio::test]
async fn whoever_may_not_stop_the_application_takes_nothing() {
    let w = World::with_gitops_kinds().await.in_scope(crate::scopes::ApiScope::Namespaced).await;
    sync(&w, application("web", json!({"path": "."})), &[config("web", "1")]).await;
    let mut audit = w.audit().await;
    apply(&w, &[simple(&w, "web", &[])], "--adopt --allow-changes")
        .await
        .fails("the rights to list and to patch Applications");
    assert!(all_writes(&mut audit).await.is_empty());

    // The Argo CD that has the objects may run in another cluster.
    let w = World::with_gitops_kinds().await;
    w.put(&config("web", "1").annotated(TRACKING_ID, "web:/ConfigMap:$N/web")).await;
    apply(&w, &[simple(&w, "web", &[])], "--adopt")
        .await
        .fails("the Application web, and nothing in this cluster lists them");
    w.trimtab("stack apply --adopt --allow-changes").await.ok();
    assert!(!w.get("ConfigMap/web").await.to_string().contains(TRACKING_ID));
}

#[tokio::test]
async fn a_kill_after_any_write_leaves_what_a_second_run_finishes() {
    let w = World::with_gitops_kinds().await;
    sync_chart(&w).await;
    let (before, allowed, cut) =
        (w.snapshot(&KINDS).await, Arc::new(AtomicUsize::new(0)), Arc::new(Notify::new()));
    let (left, cutting) = (Arc::clone(&allowed), Arc::clone(&cut));
    let fate = move |method: &str, uri: &str| {
        let is_write = method != "GET"
            && !["dryRun", "reviews", "trimtab-stack", "/events"]
                .iter()
                .any(|part| uri.contains(part));
        if is_write
            && left
                .fetch_update(Ordering::SeqCst, Ordering::SeqCst, |left| left.checked_sub(1))
                .is_err()
        {
            cutting.notify_one();
            return Fate::Delay(PATIENCE);
        }
        Fate::Pass
    };
    let proxy = Proxy::start(&w.user, fate).await.unwrap();
    // Each run gets one write further than it would have to repeat.
    for kills in 1.. {
        allowed.store(kills, Ordering::SeqCst);
        let ended = tokio::select! {
            run = w.trimtab_as(proxy.user(), "stack apply --adopt") => Some(run.ok()),
            () = cut.notified() => None,
        };
        assert_eq!(w.snapshot(&KINDS).await, before, "after {kills} kills");
        assert!(has_let_go(&w, "$N-web").await || w.get("Secret/db").await.group().is_empty());
        if ended.is_some() {
            assert!(kills > 3);
            break;
        }
    }
    w.trimtab("stack apply").await.ok().says("1 unchanged.");
}

#[tokio::test]
async fn each_setting_of_an_application_is_carried_over_or_is_a_todo() {
    let w = World::with_gitops_kinds().await;
    w.file("base/all.yaml", &deployment("web", "web").to_string());
    w.file(
        "base/kustomization.yaml",
        "{resources: [all.yaml], images: [{name: web, newName: registry/web, newTag: v1}]}",
    );
    w.file("plain/a.yaml", &config("a", "1").to_string());
    w.file("plain/skipped.yaml", &config("b", "1").to_string());
    w.file("plain/deep/c.yaml", &config("c", "1").to_string());
    w.file("values/shop.yaml", "replicas: 2");
    w.file("values/banner.txt", "a, b\n");
    let helm = json!({
        "releaseName": "shop",
        "valueFiles": ["$git/values/shop.yaml", "$git/values/missing.yaml"],
        "ignoreMissingValueFiles": true,
        "values": "db: {password: hunter22, host: db}",
        "parameters": [{"name": "app", "value": "$ARGOCD_APP_NAME,x"}, {"name": "tag", "value": "1", "forceString": true}, {"name": "hosts", "value": "{a,b}"}],
        "fileParameters": [{"name": "banner", "path": "$git/values/banner.txt"}],
    });
    let sources = json!([
        {"repoURL": "registry.example.org/charts", "chart": "shop", "targetRevision": "1.2.3", "helm": helm},
        {"repoURL": URL, "ref": "git"},
        {"repoURL": URL, "path": "plain", "directory": {"exclude": "{skipped,other}.yaml"}},
    ]);
    let ignored = json!([{"group": "apps", "kind": "*", "jsonPointers": ["/spec/replicas"], "jqPathExpressions": [".spec.paused"], "managedFieldsManagers": ["scaler"]}]);
    let outside = json!({"fileParameters": [{"name": "stolen", "path": "../../../../../../etc/hostname"}], "kubeVersion": "1.20"});
    for application in [
        application("several", json!({}))
            .with("spec.source", Value::Null)
            .with("spec.sources", sources)
            .with("spec.ignoreDifferences", ignored),
        application(
            "overlay",
            json!({"path": "base", "kustomize": {"namePrefix": "prod-", "images": ["web:v2"]}}),
        ),
        application("far", json!({"path": "plain"}))
            .with("spec.destination.server", "https://prod.example.org"),
        application("emptied", json!({"path": "values"}))
            .with("status.resources", json!([entry(&config("a", "1"))])),
        application("plugin", json!({"path": "plain", "plugin": {}})),
        application("outside", json!({"path": "plain", "helm": outside})),
    ] {
        w.put(&application).await;
    }
    let run = w.trimtab("stack import --argocd -n $N --out stack").await.ok().omits("hunter22");
    let run = run
        .says("todo for far: it is for the cluster https://prod.example.org")
        .says("todo for plugin: a plug-in renders it");
    run.says("todo for emptied: it has deployed objects")
        .says("stolen has no file")
        .says("helm.kubeVersion is not carried over")
        .omits("todo for several")
        .omits("todo for overlay");
    let text = std::fs::read_to_string(w.folder.join("stack/trimtab.yaml")).unwrap();
    let releases = World::releases_in(&text);
    let expected = json!({
        "chart": "oci://registry.example.org/charts/shop",
        "version": "1.2.3",
        "release": "shop",
        "values": ["../values/shop.yaml", {"db": {"host": "db"}}, {"hosts": ["a", "b"]}, "secrets/several.plain.yaml"],
        "set": {"app": "several,x"},
        "setString": {"banner": "a, b\n", "tag": "1"},
    });
    assert_eq!(
        (&releases["several"]["helm"], &releases["several"]["files"]),
        (&expected, &json!(["../plain/a.yaml"]))
    );
    let rules = json!([{"select": {"group": "apps"}, "ignoreFields": ["/spec/replicas", "/spec/paused"]}, {"select": {"group": "apps"}, "leaveTo": ["scaler"]}]);
    assert_eq!(
        (releases.at("several.rules.rules"), releases.at("far.enabled")),
        (&rules, &json!(false))
    );
    w.kubectl("kustomize stack/overlays/overlay")
        .await
        .ok()
        .says("name: prod-web")
        .says("image: web:v2");
}

#[tokio::test]
async fn a_record_that_helm_has_left_is_only_retired_and_a_value_in_a_secret_stays_out_of_the_file()
{
    let w = World::with_gitops_kinds().await;
    let objects = [
        secret(
            "db",
            json!({"password": "{{ randAlphaNum 16 }}", "licence": "{{ .Values.licence }}"}),
        ),
        job("migrate", "v1").hook("pre-upgrade"),
    ];
    chart(&w, &objects);
    w.helm("install $N-web chart --set licence=expired").await.ok();
    let rendered =
        w.helm("template $N-web chart --no-hooks --set licence=k3y-0f-0urs").await.ok().stdout;
    let source = json!({"path": "chart", "helm": {"parameters": [{"name": "licence", "value": "k3y-0f-0urs"}]}});
    sync(&w, application("$N-web", source), &serde_saphyr::from_multiple(&rendered).unwrap()).await;
    let before = w.snapshot(&KINDS).await;
    w.trimtab("stack import --argocd -n $N")
        .await
        .ok()
        .says("these values are secret")
        .omits("k3y");
    w.trimtab("stack import --argocd -n $N --out .").await.ok();
    w.trimtab("stack apply --adopt").await.ok();
    assert_eq!(w.snapshot(&KINDS).await, before);
    w.helm("status $N-web").await.fails("not found");

    // A plan that counts on the stop is refused once that has been undone.
    w.trimtab("stack plan --adopt --out saved").await.ok();
    w.patch("Application/$N-web", json!({"metadata": {"finalizers": [FINALIZER]}})).await;
    w.trimtab("stack apply --plan saved").await.fails("has started it again");
    w.trimtab("stack plan").await.ok().says("the Application $N/$N-web manages its objects too");
    w.trimtab("stack apply --adopt").await.ok();
    assert!(
        has_let_go(&w, "$N-web").await
            && w.get("Application/$N-web").await["metadata"].to_string().contains("selfHeal")
    );
}
