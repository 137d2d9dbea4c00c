//! Importing and adopting Flux's resources. Its controllers are simulated, and the releases are real Helm's.

use super::*;
use crate::{
    charts::{chart, script},
    gitops::of_flux,
    requests::all_writes,
};

const KINDS: [&str; 4] = ["Deployment", "Secret", "ConfigMap", "Job"];

fn git() -> Value {
    json!({"kind": "GitRepository", "name": "git"})
}

fn labelled(object: &Value, parent: &str) -> Value {
    object.clone().with("metadata.labels", json!({"kustomize.toolkit.fluxcd.io/name": parent, "kustomize.toolkit.fluxcd.io/namespace": "$N"}))
}

/// Commits the objects to a folder, and writes them and its Kustomization as kustomize-controller does.
async fn kustomization(w: &World, name: &str, spec: Value, objects: &[Value]) {
    let name = w.expand(name);
    w.put(&of_flux("GitRepository", "git", json!({"url": "https://git.example.org/ops/platform"})))
        .await;
    w.file(
        &format!("{name}/all.yaml"),
        &String::from_iter(objects.iter().map(|object| format!("---\n{object}\n"))),
    );
    w.file(&format!("{name}/kustomization.yaml"), "resources: [all.yaml]");
    let file = w.manifests(&Vec::from_iter(objects.iter().map(|object| labelled(object, &name))));
    w.kubectl(&format!(
        "apply --server-side --force-conflicts --field-manager kustomize-controller -f {file}"
    ))
    .await
    .ok();
    let spec = spec
        .with("path", format!("./{name}"))
        .with("prune", true)
        .with("sourceRef", git())
        .with("targetNamespace", "$N");
    w.put(&of_flux("Kustomization", &name, spec)).await;
    let entry = |object: &Value| {
        let group = object.text("apiVersion").split_once('/').map_or("", |(group, _)| group);
        json!({"id": format!("$N_{}_{group}_{}", object.text("metadata.name"), object.text("kind"))})
    };
    w.patch(
        &format!("Kustomization/{name}"),
        json!({"status": {"inventory": {"entries": Value::from_iter(objects.iter().map(entry))}}}),
    )
    .await;
}

/// Installs the chart as helm-controller does for the HelmRelease `$N-web`, which labels each object. Returns that resource.
async fn helm_release(w: &World, flags: &str) -> Value {
    let objects = [
        deployment("web", "{{ .Values.image }}"),
        secret("db", json!({"password": "{{ randAlphaNum 16 }}"})),
    ];
    chart(w, &[&objects[..], &[job("migrate", "v1").hook("pre-upgrade")]].concat());
    w.file("labelling/kustomization.yaml", "{resources: [all.yaml], labels: [{pairs: {helm.toolkit.fluxcd.io/name: $N-web, helm.toolkit.fluxcd.io/namespace: $N}}]}");
    script(w, "labelling.sh", "/bin/cat >labelling/all.yaml; kubectl kustomize labelling");
    let helm = trimtab_testenv::Program::Helm3.locate().await.unwrap();
    w.shell(&format!("{} install $N-web chart -n $N --set image=v1 --post-renderer ./labelling.sh --wait {flags}", helm.display())).await.ok();
    of_flux(
        "HelmRelease",
        "$N-web",
        json!({"chart": {"spec": {"chart": "./chart", "sourceRef": git()}}, "values": {"image": "v1"}}),
    )
}

#[tokio::test]
async fn a_helm_release_and_its_kustomization_let_go_and_no_object_changes() {
    let w = World::with_gitops_kinds().await;
    let release = helm_release(&w, "").await;
    kustomization(&w, "$N-base", json!({}), &[config("base", "1")]).await;
    kustomization(
        &w,
        "$N-web",
        json!({"dependsOn": [{"name": "$N-base"}]}),
        &[release, config("extra", "1")],
    )
    .await;
    let before = w.snapshot(&KINDS).await;
    w.trimtab("stack import --flux -n $N --out .").await.ok().omits("todo");
    let releases =
        World::releases_in(&std::fs::read_to_string(w.folder.join("trimtab.yaml")).unwrap());
    assert_eq!(releases[id(&w, "web")]["needs"], json!([id(&w, "web-manifests"), id(&w, "base")]));

    w.trimtab("stack plan --adopt")
        .await
        .ok()
        .says("suspend the HelmRelease $N/$N-web")
        .says("no longer follow git")
        .omits("--allow-changes");
    w.trimtab("stack apply --adopt -l name=$N-base")
        .await
        .ok()
        .says("no new commit to the Kustomization $N/$N-web");
    assert!(w.get("Kustomization/$N-web").await.at("spec.suspend").is_null());
    w.trimtab("stack apply --adopt").await.ok();
    assert_eq!(w.snapshot(&KINDS).await, before);
    for name in ["base", "web"] {
        let own = w.get(&format!("Kustomization/$N-{name}")).await;
        assert_eq!(
            [own.at("spec.suspend"), own.at("spec.prune"), own.at("status.inventory")],
            [&json!(true), &json!(false), &Value::Null]
        );
    }
    let release = w.get("HelmRelease/$N-web").await;
    assert!(*release.at("spec.suspend") == true && release.group().is_empty());
    for object in ["Deployment/web", "ConfigMap/extra"] {
        assert!(!w.get(object).await.to_string().contains("fluxcd"), "{object}");
    }
    w.helm("status $N-web").await.fails("not found");
    w.trimtab("stack apply --adopt").await.ok().says("3 unchanged.");
}

#[tokio::test]
async fn a_parent_whose_manifest_says_not_suspended_is_named() {
    let w = World::with_gitops_kinds().await;
    let release = helm_release(&w, "").await.with("spec.suspend", false);
    kustomization(&w, "apps", json!({}), &[release]).await;
    w.trimtab("stack import --flux -n $N --out .").await.ok();
    let mut audit = w.audit().await;
    w.trimtab("stack apply --adopt").await.fails("the Kustomization $N/apps would undo that");
    assert!(all_writes(&mut audit).await.is_empty());
    w.patch("HelmRelease/$N-web", json!({"spec": {"suspend": true}})).await;
    w.trimtab("stack apply --adopt").await.fails("It was suspended by hand");
    w.patch("Kustomization/apps", json!({"spec": {"suspend": true}})).await;
    w.trimtab("stack apply --adopt").await.ok();
}

#[tokio::test]
async fn helms_records_are_retired_from_the_namespace_in_which_flux_keeps_them() {
    let w = World::with_gitops_kinds().await;
    let release = helm_release(&w, "").await.with("spec.storageNamespace", "$N-flux");
    kustomization(&w, "apps", json!({}), &[release]).await;
    w.put(&namespace("$N-flux")).await;
    let record = w.get("Secret/sh.helm.release.v1.$N-web.v1").await;
    let metadata = json!({"name": record.at("metadata.name"), "namespace": "$N-flux", "labels": record.at("metadata.labels")});
    w.put(&record.with("metadata", metadata)).await;
    w.delete("Secret/sh.helm.release.v1.$N-web.v1").await;
    let before = w.snapshot(&KINDS).await;
    w.trimtab("stack import --flux -n $N --out .").await.ok();
    w.trimtab("stack apply --adopt").await.ok();
    assert_eq!(w.snapshot(&KINDS).await, before);
    assert!(!w.has("Secret/$N-flux/sh.helm.release.v1.$N-web.v1").await);
}

#[tokio::test]
async fn each_setting_of_fluxs_is_carried_over_or_is_a_todo_and_no_substituted_secret_is_written() {
    let w = World::with_gitops_kinds().await;
    let repository = json!({"kind": "HelmRepository", "name": "charts"});
    let patch = json!({"target": {"kind": "Deployment"}, "patch": "[{op: add, path: /spec/paused, value: true}]"});
    let shop = json!({
        "chart": {"spec": {"chart": "shop", "version": "1.x", "sourceRef": repository}},
        "values": {"host": "shop.hidden-domain.example", "replicas": 2},
        "valuesFrom": [
            {"kind": "ConfigMap", "name": "values-7h2bk9cf4m"},
            {"kind": "Secret", "name": "vars", "valuesKey": "DOMAIN", "targetPath": "domain"},
            {"kind": "Secret", "name": "absent", "optional": true},
        ],
        "postRenderers": [{"kustomize": {"patches": [patch]}}],
        "upgrade": {"remediation": {"retries": 3}},
        "driftDetection": {"ignore": [{"paths": ["/spec/replicas"], "target": {"kind": "Deployment"}}]},
        "serviceAccountName": "deployer",
    });
    let clash = shop
        .clone()
        .with("valuesFrom", json!([{"kind": "ConfigMap", "name": "clash"}]))
        .with("install.disableHooks", true);
    w.file("apps/values.yaml", "replicas: 1\n");
    for (name, text) in [("values-7h2bk9cf4m", "replicas: 1\n"), ("clash", "replicas: 3")] {
        w.put(&object("v1", "ConfigMap", name, json!({"data": {"values.yaml": text}}))).await;
    }
    w.put(&secret("vars", json!({"DOMAIN": "hidden-domain.example"}))).await;
    w.put(&of_flux("HelmRepository", "charts", json!({"url": "https://charts.example.org"}))).await;
    let objects = [
        of_flux("HelmRelease", "shop", shop),
        of_flux("HelmRelease", "clash", clash),
        config("banner", "${DOMAIN}"),
    ];
    kustomization(
        &w,
        "apps",
        json!({"postBuild": {"substituteFrom": [{"kind": "Secret", "name": "vars"}]}}),
        &objects,
    )
    .await;
    w.put(&of_flux(
        "Kustomization",
        "far",
        json!({"path": "apps", "sourceRef": git(), "kubeConfig": {"secretRef": {"name": "prod"}}}),
    ))
    .await;

    let run = w
        .trimtab("stack import --flux -n $N --out stack")
        .await
        .ok()
        .omits("hidden-domain")
        .omits("todo for shop");
    let run = run
        .says("todo for apps: Flux substitutes DOMAIN")
        .says("todo for far: it is for another cluster");
    run.says("todo for clash: the ConfigMap clash in valuesFrom also gives replicas")
        .says("install.disableHooks is not carried over");
    let text = std::fs::read_to_string(w.folder.join("stack/trimtab.yaml")).unwrap();
    let expected = json!({
        "name": "shop",
        "namespace": "$N",
        "serviceAccount": "$N/deployer",
        "needs": ["apps"],
        "rules": {"onFailure": "RollBack", "rules": [{"select": {"kind": "Deployment"}, "ignoreFields": ["/spec/replicas"]}]},
        "helm": {
            "chart": "shop",
            "repo": "https://charts.example.org",
            "version": "1.x",
            "values": ["../apps/values.yaml", {"replicas": 2}, "secrets/shop.plain.yaml"],
            "valuesFrom": [{"secret": "vars", "key": "DOMAIN", "path": "domain"}],
        },
        "patches": [patch],
    });
    assert_eq!(World::releases_in(&text)["shop"], w.expanded(&expected));
    assert!(!text.contains("hidden-domain"));
}
