//! Moving from a real Argo CD to a sync, and back. `.ci/long argocd` runs it.
//!
//! `TRIMTAB_ARGOCD` is the folder of its programs. `TRIMTAB_CHARTS` is a folder of charts, each perhaps beside
//! `NAME.yaml` with its values.

use std::{collections::BTreeMap, path::PathBuf};

use trimtab_kit::api::{Collection, Query};
use trimtab_testenv::{ArgoCd, Program};

use super::*;
use crate::gitops::unmarked;

/// Each object that the Applications have, and each Pod that runs in their namespaces.
async fn objects(team: &Team, applications: &[Value]) -> BTreeMap<String, Value> {
    let mut all = BTreeMap::new();
    for application in applications {
        for entry in
            application.items("status.resources").iter().filter(|entry| entry["hook"] != true)
        {
            let reference = ["kind", "namespace", "name"].map(|key| entry.text(key)).join("/");
            let object = team.get(&reference).await;
            assert!(
                object.is_object() && object.at("metadata.deletionTimestamp").is_null(),
                "{reference}"
            );
            all.insert(reference, unmarked(&object));
        }
        let pods = Collection::of::<k8s_openapi::api::core::v1::Pod>(Some(
            application.text("spec.destination.namespace"),
        ));
        for pod in
            Query::new(pods).fields("status.phase!=Succeeded").list(&team.client).await.unwrap().0
        {
            all.insert(pod.head().uid.clone(), pod.head().name.clone().into());
        }
    }
    all
}

fn assert_same(before: &BTreeMap<String, Value>, now: &BTreeMap<String, Value>) {
    for key in before.keys().chain(now.keys()) {
        assert_eq!(before.get(key), now.get(key), "{key}");
    }
}

/// Has Argo CD fetch, and waits until these Applications are at the commit.
async fn refresh(team: &Team, names: &[String], commit: &str) -> Vec<Value> {
    let mut applications = Vec::new();
    for name in names {
        let reference = format!("Application/argocd/{name}");
        team.until(&reference, Value::is_object).await;
        team.patch(
            &reference,
            json!({"metadata": {"annotations": {"argocd.argoproj.io/refresh": "normal"}}}),
        )
        .await;
        // It may keep the health that a CRD had before that was established, which is Degraded.
        let has_arrived = |it: &Value| {
            let is_settled =
                it["operation"].is_null() && it.text("status.health.status") != "Progressing";
            is_settled && ArgoCd::is_at(&it.clone().with("status.health.status", "Healthy"), commit)
        };
        applications.push(team.until(&reference, has_arrived).await);
    }
    applications
}

/// Copies the charts into the checkout, and returns their names.
async fn add_charts(team: &Team) -> Vec<String> {
    match std::env::var("TRIMTAB_CHARTS") {
        Ok(folder) => {
            drop(team.git(&format!("cp -rL {folder} charts; sed -i /tgz/d .gitignore")).await)
        }
        Err(_) => {
            chart(
                team,
                &[
                    deployment("web", "v1"),
                    secret("db", json!({"password": "{{ randAlphaNum 16 }}"})),
                ],
            );
            team.git("mkdir charts; mv chart charts/web").await;
        }
    }
    team.git("for chart in charts/*/; do basename $chart; touch ${chart%/}.yaml; done")
        .await
        .lines()
        .map(str::to_owned)
        .collect()
}

/// Here Argo CD is simulated.
#[tokio::test]
async fn a_sync_stops_an_application_whose_kind_is_newer_than_its_controller() {
    let w = World::alone().await;
    w.put(&namespace("trimtab-system")).await;
    let team = Team::with_repository(w, "trimtab-system").await;
    let _controller = team.spawn_controller("--sync-webhook-bind-address=0").await;
    let release = |name: &str, value| {
        team.release(name, &[config(name, value)]).with("name", name).with("namespace", "$N")
    };
    team.stack(&[release("first", "1")]);
    team.commit().await;
    team.trimtab(&format!(
        "sync create $N --url {} --secret git --interval 1h --adopt web",
        team.url().await
    ))
    .await
    .ok();

    team.add_gitops_kinds().await;
    team.put(
        &config("web", "1").annotated("argocd.argoproj.io/tracking-id", "web:/ConfigMap:$N/web"),
    )
    .await;
    let resources = json!([{"kind": "ConfigMap", "namespace": "$N", "name": "web"}]);
    team.put(
        &ArgoCd::application("web", &json!({}))
            .with("metadata.namespace", "$N")
            .with("status.resources", resources),
    )
    .await;
    team.patch("ClusterStackSync/$N", json!({"spec": {"mode": "Approve"}})).await;
    team.stack(&[release("first", "1"), release("web", "2")]);
    team.commit().await;
    team.trimtab("sync now $N").await.fails("spec.adopt.allowChanges");
    release("web", "1");
    team.commit().await;
    assert_eq!(team.trimtab("sync now $N").await.code, Some(3));
    assert!(team.get("Application/web").await.at("spec.syncPolicy.automated").is_object());
    let hash = team.get("ClusterStackSync/$N").await.text("status.waiting.planHash").to_owned();
    team.trimtab(&format!("sync approve $N {hash}")).await.ok();
    assert!(team.get("Application/web").await.at("spec.syncPolicy.automated").is_null());
}

#[tokio::test]
#[ignore = "it needs Argo CD, and a network namespace of its own"]
async fn real_argocd_lets_go_for_a_sync_and_deleting_its_applications_deletes_nothing() {
    let argocd =
        ArgoCd::in_folder(&PathBuf::from(std::env::var("TRIMTAB_ARGOCD").unwrap())).unwrap();
    let w = World::alone().await;
    w.put(&namespace("trimtab-system")).await;
    w.add_gitops_kinds().await;
    let team = Team::with_repository(w, "trimtab-system").await;
    gitea()
        .await
        .call("PATCH", &team.expand("/repos/root/$N"), &json!({"private": false}))
        .await
        .unwrap();
    for object in ArgoCd::settings() {
        team.put(&object).await;
    }
    let tools = [Program::Helm.locate().await.unwrap(), Program::Kustomize.locate().await.unwrap()];
    let [helm, kustomize] = tools.each_ref().map(|tool| tool.parent().unwrap().display());
    let path = format!("{helm}:{kustomize}:{}", std::env::var("PATH").unwrap());
    let _argocd = argocd
        .start(
            &team.plane.folder().join("argocd"),
            &team.other,
            &path,
            &secured().await.certificate,
        )
        .await
        .unwrap();

    let (url, mut names) = (team.url().await, add_charts(&team).await);
    let application = |name: &str, source: Value| {
        let application = ArgoCd::application(
            name,
            &source.with("repoURL", &*url).with("targetRevision", "main"),
        );
        application.with("metadata.finalizers", json!(["resources-finalizer.argocd.argoproj.io"]))
    };
    let mut applications = Vec::from_iter(names.iter().map(|name| {
        let own = application(name, json!({"path": format!("charts/{name}"), "helm": {"valueFiles": [format!("../{name}.yaml")]}}));
        // Large CRDs do not fit into the annotation of a client-side apply.
        let has_crds = team.folder.join(format!("charts/{name}/crds")).exists();
        own.with("spec.syncPolicy.syncOptions", json!(["CreateNamespace=true", format!("ServerSideApply={has_crds}")]))
    }));
    team.file(
        "overlay/all.yaml",
        &format!("{}\n---\n{}", deployment("shop", "shop:v1"), service("shop")),
    );
    team.file(
        "overlay/kustomization.yaml",
        "{resources: [all.yaml], configMapGenerator: [{name: shop, literals: [a=b]}]}",
    );
    applications.push(application(
        "overlay",
        json!({"path": "overlay", "kustomize": {"namePrefix": "prod-", "images": ["shop:v2"]}}),
    ));
    names.push("overlay".to_owned());
    let _nodes = Vec::from_iter(names.iter().map(|name| team.node_in(name)));
    let (alone, children) = applications.split_at(applications.len() / 2);
    for (wave, child) in children.iter().enumerate() {
        let child = child.clone().annotated("argocd.argoproj.io/sync-wave", &wave.to_string());
        team.file(&format!("apps/{wave}.yaml"), &child.to_string());
    }
    let commit = team.commit().await;
    for application in alone.iter().chain([&application("parent", json!({"path": "apps"}))]) {
        team.put(application).await;
    }
    refresh(&team, &names, &commit).await;

    let mut import =
        team.command(&TRIMTAB, team.user.kubeconfig(), "stack import --argocd --out .").await;
    import.env("PATH", &path);
    team.finish(import, "stack import").await.ok().omits("todo");
    let commit = team.commit().await;
    refresh(&team, &["parent".to_owned()], &commit).await;
    let applications = refresh(&team, &names, &commit).await;
    let before = objects(&team, &applications).await;
    println!("{} Applications have {} objects and Pods", names.len(), before.len());

    let mut audit = team.audit().await;
    let _controller = team.spawn_controller("--sync-webhook-bind-address=0").await;
    let adopt = String::from_iter(names.iter().map(|name| format!(" --adopt {name}")));
    team.trimtab(&format!(
        "sync create $N --url {url} --secret git --interval 1h --mode Observe {adopt}"
    ))
    .await
    .ok();
    let plan = team
        .trimtab("sync plan $N")
        .await
        .ok()
        .says("stop the Application argocd/overlay")
        .omits("--allow-changes");
    println!("{}", plan.says("the Application argocd/parent would undo that").stdout);
    team.patch("ClusterStackSync/$N", json!({"spec": {"mode": "Enforce"}})).await;
    team.trimtab("sync now $N").await.fails("the Application argocd/parent would undo that");
    team.patch("Application/argocd/parent", json!({"spec": {"syncPolicy": {"automated": null}}}))
        .await;
    team.trimtab("sync now $N").await.ok();
    assert_same(&before, &objects(&team, &applications).await);

    let writes = managed_writes(&mut audit).await;
    assert!(
        !writes.iter().any(|write| write.contains("jobs/") || write.starts_with("Delete")),
        "{writes:?}"
    );

    // The overlay goes back.
    let stack = team.read("trimtab.yaml");
    team.file(
        "trimtab.yaml",
        &stack.replace("- name: overlay\n", "- name: overlay\n  enabled: false\n"),
    );
    let commit = team.commit().await;
    team.trimtab("sync now $N").await.ok();
    team.trimtab("delete overlay --orphan").await.ok();
    let undo =
        team.get("Application/argocd/overlay").await.at("metadata.annotations")["trimtab.dev/undo"]
            .clone();
    team.patch("Application/argocd/overlay", serde_json::from_str(undo.as_str().unwrap()).unwrap())
        .await;
    refresh(&team, &["overlay".to_owned()], &commit).await;
    assert!(team.get("Deployment/overlay/prod-shop").await.to_string().contains("tracking-id"));
    assert_same(&before, &objects(&team, &applications).await);
    team.file("trimtab.yaml", &stack);
    team.commit().await;
    team.trimtab("sync now $N").await.ok();

    // The parent still has its finalizer, so Argo CD deletes its children.
    for name in alone.iter().map(|application| application.text("metadata.name")).chain(["parent"])
    {
        team.delete(&format!("Application/argocd/{name}")).await;
    }
    for name in names.iter().map(String::as_str).chain(["parent"]) {
        team.gone(&format!("Application/argocd/{name}")).await;
    }
    assert_same(&before, &objects(&team, &applications).await);
    team.trimtab("sync now $N").await.ok();
}
