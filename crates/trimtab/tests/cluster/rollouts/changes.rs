//! Changes that a plain apply refuses or ignores.

use std::slice::from_ref;

use serde_json::{Value, json};

use crate::{objects::*, world::*};

#[tokio::test]
async fn a_default_that_excludes_the_new_choice_is_cleared() {
    let w = World::new().await;
    let sticky = service("sticky").with("spec.sessionAffinity", "ClientIP");
    w.apply(&[
        deployment("web", "v1"),
        workload("StatefulSet", "db", "v1"),
        service("web").with("spec.type", "NodePort"),
        sticky,
    ])
    .await;
    let new = [
        deployment("web", "v1").with("spec.strategy.type", "Recreate"),
        workload("StatefulSet", "db", "v1").with("spec.updateStrategy.type", "OnDelete"),
        service("web").with("spec", json!({"type": "ExternalName", "externalName": "example.org"})),
        service("sticky").with("spec.sessionAffinity", "None"),
    ];
    w.plan(&new, "").await.ok().says("spec.strategy.rollingUpdate");
    let mut audit = w.audit().await;
    w.apply(&new).await;
    assert!(!managed_writes(&mut audit).await.iter().any(|it| it.starts_with("Delete")));
    assert_eq!(*w.get("Deployment/web").await.at("spec.strategy"), json!({"type": "Recreate"}));
    assert_eq!(
        *w.get("StatefulSet/db").await.at("spec.updateStrategy"),
        json!({"type": "OnDelete"})
    );
    w.assert_quiet(&new).await;
}

#[tokio::test]
async fn a_dropped_field_that_the_server_would_keep_is_a_change() {
    let w = World::new().await;
    let account = deployment("web", "v1").with("spec.template.spec.serviceAccountName", "default");
    w.apply(&[service("db").with("spec.clusterIP", "None"), account]).await;
    w.try_apply(&[service("db")], "").await.fails("spec.clusterIP").says("trimtab.dev/replace");
    w.apply(&[service("db").control("replace", "true"), deployment("web", "v1")]).await;
    assert!(w.get("Service/db").await.text("spec.clusterIP").starts_with("10."));
    assert_eq!(
        *w.get("Deployment/web").await.at("spec.template.spec.serviceAccountName"),
        Value::Null
    );
}

#[tokio::test]
async fn only_an_immutable_field_leads_to_a_replace_and_pods_and_claims_survive_it() {
    let w = World::new().await;
    let db = |size| {
        let template = claim("data").with("spec.resources.requests.storage", size);
        let set = workload("StatefulSet", "db", "v1")
            .with("spec.volumeClaimTemplates", json!([template]));
        set.with("spec.persistentVolumeClaimRetentionPolicy.whenDeleted", "Delete")
    };
    let uids = async || {
        [w.get("Pod/db-0").await, w.get("PersistentVolumeClaim/data-db-0").await]
            .map(|it| it.uid().to_owned())
    };
    w.apply(&[db("1Gi")]).await;
    let before = uids().await;
    let old = w.get("StatefulSet/db").await;
    w.try_apply(&[db("2Gi")], "").await.fails("trimtab.dev/replace").says("volumeClaimTemplates");
    let replacing = db("2Gi").control("replace", "true");
    let invalid = replacing.clone().with("spec.replicas", -1);
    w.try_apply(from_ref(&invalid), "").await.fails("spec.replicas");
    w.try_apply(&[invalid], "--skip-gates").await.fails("spec.replicas");
    assert_eq!(w.get("StatefulSet/db").await.uid(), old.uid());
    w.apply(&[replacing]).await;
    assert_ne!(w.get("StatefulSet/db").await.uid(), old.uid());
    assert_eq!(uids().await, before);

    let w = World::new().await;
    let binding = |role| {
        let role =
            json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role});
        object("rbac.authorization.k8s.io/v1", "RoleBinding", "b", json!({"roleRef": role}))
    };
    w.apply(&[binding("view"), job("j", "v1")]).await;
    w.try_apply(&[binding("edit")], "").await.fails("roleRef").says("trimtab.dev/replace");
    w.apply(&[binding("edit").control("replace", "true"), job("j", "v2")]).await;
    assert_eq!(w.get("Job/j").await.at(CONTAINER)["image"], "v2");
}

#[tokio::test]
async fn a_value_that_is_taken_names_its_holder() {
    for (path, value) in
        [("spec.ports.0.nodePort", json!(30_023)), ("spec.clusterIP", json!("10.96.0.23"))]
    {
        let w = World::new().await;
        let fixed = |name| [service(name).with("spec.type", "NodePort").with(path, value.clone())];
        w.apply(&fixed("old")).await;
        w.try_apply(&fixed("new"), "")
            .await
            .fails("Service $N/old has it")
            .says("apply once with neither");
        w.apply(&[config("a", "1")]).await;
        w.apply(&fixed("new")).await;
    }
}

#[tokio::test]
async fn a_resource_uses_what_its_crd_gains_in_the_same_upgrade() {
    let w = World::new().await;
    let number = json!({"type": "integer", "maximum": 1});
    let text = json!({"type": "string"});
    w.apply(&[crd(json!({"a": number})), widget("w", json!({"a": 1}))]).await;
    let gained = [crd(json!({"a": number, "b": text})), widget("w", json!({"a": 1, "b": "new"}))];
    w.plan(&gained, "").await.ok().says("spec.b");
    w.apply(&gained).await;
    w.apply(&[
        crd(json!({"a": number.with("maximum", 2), "b": text})),
        widget("w", json!({"a": 2, "b": "new"})),
    ])
    .await;
    assert_eq!(w.get("Widget/w").await["spec"], json!({"a": 2, "b": "new"}));
}

#[tokio::test]
async fn an_object_is_the_same_in_a_new_version() {
    let w = World::new().await;
    let fields = json!({"a": {"type": "integer"}, "b": {"type": "integer"}});
    w.apply(&[crd(fields.clone()), widget("w", json!({"a": 1}))]).await;
    let old = w.patch("Widget/w", json!({"spec": {"b": 1}})).await;
    let retired = crd_version("v1", fields.clone()).with("served", false).with("storage", false);
    let moved = |a| {
        let versions = json!([retired, crd_version("v2", fields.clone())]);
        [
            crd(json!({})).with("spec.versions", versions),
            widget("w", json!({"a": a})).with("apiVersion", "$N.example.org/v2"),
        ]
    };
    w.apply(&moved(2)).await;
    w.apply(&moved(3)).await;
    let new = w.get("Widget/w").await;
    assert_eq!((new.uid(), &new["spec"]), (old.uid(), &json!({"a": 3, "b": 1})));
    w.try_apply(&[crd(fields.clone())], "")
        .await
        .fails("nothing was changed")
        .says("storedVersions");
    w.trimtab("rollback $N 1").await.ok().says("a rollback leaves CRDs as they are");
    assert_eq!(w.get("Widget/w").await, new);

    let target = json!({"maxReplicas": 2, "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "absent"}});
    let scaler =
        |version| [object(version, "HorizontalPodAutoscaler", "h", json!({"spec": target}))];
    let w = World::new().await;
    w.apply(&scaler("autoscaling/v1")).await;
    let mut audit = w.audit().await;
    w.apply(&scaler("autoscaling/v2")).await;
    assert!(
        managed_writes(&mut audit).await.iter().all(|it| it == "Patch horizontalpodautoscalers/h")
    );
    w.assert_quiet(&scaler("autoscaling/v2")).await;
}

#[tokio::test]
async fn a_pod_that_must_outlive_its_stateful_set_is_named() {
    let w = World::new().await;
    let template = json!([{"metadata": {"name": "data"}, "spec": claim("data")["spec"]}]);
    let set = workload("StatefulSet", "db", "v1")
        .control("replace", "true")
        .with("spec.volumeClaimTemplates", template)
        .with("spec.persistentVolumeClaimRetentionPolicy.whenDeleted", "Delete");
    w.apply(std::slice::from_ref(&set)).await;
    let claim = w.get("PersistentVolumeClaim/data-db-0").await;
    let set = [set
        .with("spec.selector.matchLabels.app", "new")
        .with("spec.template.metadata.labels.app", "new")];
    w.try_apply(&set, "--fail-fast-after 1s")
        .await
        .fails("Pod db-0 is in the way")
        .says("kubectl delete pod -n $N db-0");
    w.delete("Pod/db-0").await;
    w.apply(&set).await;
    assert_eq!(w.get("PersistentVolumeClaim/data-db-0").await.uid(), claim.uid());
}
