//! What is marked to be kept, and what is still in use.

use std::slice::from_ref;

use serde_json::{Value, json};

use crate::{objects::*, world::*};

const MARKS: [(&str, &str); 6] = [
    ("trimtab.dev/deletion-policy", "orphan"),
    ("helm.sh/resource-policy", "keep"),
    ("argocd.argoproj.io/sync-options", "Prune=false,Delete=false"),
    ("argocd.argoproj.io/sync-options", "ServerSideApply=true, Prune=false"),
    ("argocd.argoproj.io/sync-options", "Delete=false"),
    ("kustomize.toolkit.fluxcd.io/prune", "disabled"),
];

#[tokio::test]
async fn a_mark_on_the_manifest_or_the_live_object_keeps_it_on_every_path() {
    for path in ["upgrade", "rollback $N --allow-destroy", "delete $N --allow-destroy"] {
        let w = World::new().await;
        let a = config("a", "1");
        w.apply(from_ref(&a)).await;
        let mut objects = vec![a.clone(), config("unmarked", "1"), namespace("$N-b")];
        let mut labelled = config("labelled", "1");
        labelled["metadata"]["labels"] = json!({MARKS[5].0: MARKS[5].1});
        objects.extend([labelled, config("inside", "1").with("metadata.namespace", "$N-b")]);
        for (n, (key, value)) in MARKS.into_iter().enumerate() {
            objects.extend([
                config(&format!("live{n}"), "1"),
                config(&format!("listed{n}"), "1").annotated(key, value),
            ]);
        }
        w.apply(&objects).await;
        for (n, (key, value)) in MARKS.into_iter().enumerate() {
            w.patch(&format!("ConfigMap/live{n}"), json!({}).annotated(key, value)).await;
        }
        w.patch("ConfigMap/$N-b/inside", json!({}).annotated(MARKS[1].0, MARKS[1].1)).await;

        let mut audit = w.audit().await;
        if path == "upgrade" {
            w.plan(from_ref(&a), "--full")
                .await
                .ok()
                .says("keep ConfigMap $N/live1")
                .says("is marked to be kept");
            w.apply(&[a]).await
        } else {
            w.trimtab(path).await.ok()
        }
        .says("is marked to be kept");
        let mut deleted = managed_writes(&mut audit).await;
        deleted.retain(|it| it.starts_with("Delete") && it != "Delete configmaps/a");
        assert_eq!(deleted, ["Delete configmaps/unmarked"], "{path}");
        if path == "upgrade" {
            w.event("ObjectKept", &w.expand("Namespace $N-b is kept")).await;
        }
    }
}

#[tokio::test]
async fn a_live_mark_keeps_an_object_from_being_replaced_or_cleaned_up() {
    let w = World::new().await;
    let release = |value| {
        let hook = config("hook", value).hook("pre-install,pre-upgrade");
        [config("a", value).with("immutable", true).control("replace", "true"), hook]
    };
    w.apply(&release("1")).await;
    let mark = json!({}).annotated(MARKS[1].0, MARKS[1].1);
    w.patch("ConfigMap/a", mark.clone()).await;
    let hook = w.patch("ConfigMap/hook", mark).await;
    w.try_apply(&release("2"), "").await.fails("forbids deleting it");
    let cleaned = release("2")[1].clone().annotated("helm.sh/hook-delete-policy", "hook-succeeded");
    w.apply(&[cleaned]).await;
    let now = w.get("ConfigMap/hook").await;
    assert_eq!((now.uid(), now.text("data.value")), (hook.uid(), "2"));
}

#[tokio::test]
async fn what_an_old_pod_needs_is_kept_until_that_pod_is_replaced() {
    for w in [World::new().await, World::controlled().await] {
        let release = |n: u8, partition: u8| {
            let name = format!("settings-{n}");
            let db = workload("StatefulSet", "db", "v1")
                .with("spec.replicas", 2)
                .with("spec.updateStrategy.rollingUpdate.partition", partition)
                .with(
                    "spec.template.spec.volumes",
                    json!([{"name": "v", "configMap": {"name": name}}]),
                )
                .with(&format!("{CONTAINER}.envFrom"), json!([{"secretRef": {"name": name}}]));
            [db, config(&name, "1"), secret(&name, json!({})), config(&format!("unused-{n}"), "1")]
        };
        let names = async || {
            let all = [w.list("ConfigMap").await, w.list("Secret").await].concat();
            let names = all.iter().map(|it: &Value| it.text("metadata.name"));
            Vec::from_iter(names.filter(|it| *it != "kube-root-ca.crt")).join(" ")
        };
        w.apply(&release(1, 0)).await;
        w.plan(&release(2, 1), "").await.ok().says("it is kept while Pod db-0 uses it");
        w.apply(&release(2, 1)).await.says("Pod db-0 uses it");
        assert_eq!(names().await, "settings-1 settings-2 unused-2 settings-1 settings-2");

        let old = w.get("Pod/db-0").await;
        w.delete("Pod/db-0").await;
        w.until("Pod/db-0", |it| it.is_object() && it.uid() != old.uid()).await;
        w.apply(&release(3, 1)).await;
        assert_eq!(names().await, "settings-1 settings-3 unused-3 settings-1 settings-3");
        w.apply(&release(3, 0)).await;
        assert_eq!(names().await, "settings-3 unused-3 settings-3");
    }
}
