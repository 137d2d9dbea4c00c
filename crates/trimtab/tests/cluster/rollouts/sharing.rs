//! Objects that others write to as well.

use std::slice::from_ref;

use serde_json::{Value, json};

use crate::{charts::write_chart, objects::*, webhook, world::*};

#[tokio::test]
async fn an_autoscalers_count_is_left_and_scaling_by_hand_is_drift() {
    for kind in ["Deployment", "StatefulSet"] {
        let w = World::new().await;
        let reference = format!("{kind}/web");
        let sized = |image| workload(kind, "web", image).with("spec.replicas", 2);
        let replicas = async || w.get(&reference).await.at("spec.replicas").clone();
        w.apply(&[sized("v1")]).await;
        w.kubectl(&format!("scale {reference} --replicas=3")).await.ok();
        w.apply(&[sized("v1")]).await;
        assert_eq!(replicas().await, 2);
        w.apply(&[workload(kind, "web", "v1")]).await.says("stays at 2");
        assert_eq!(replicas().await, 2);

        // With no metrics, the real autoscaler still raises the count to its minimum.
        w.apply(&[sized("v1")]).await;
        w.kubectl(&format!("autoscale {reference} --min=3 --max=3")).await.ok();
        w.until(&reference, |it| *it.at("spec.replicas") == 3).await;
        w.assert_quiet(&[sized("v1")]).await;
        w.apply(&[sized("v2")]).await.says("an autoscaler sets it");
        assert_eq!(replicas().await, 3);
    }
}

#[tokio::test]
async fn an_ignored_field_keeps_its_live_value() {
    let w = World::new().await;
    let image = "/spec/template/spec/containers/0/image";
    let ignoring = |version| {
        [
            config("a", version)
                .with("data.other", version)
                .control("ignore-fields", "/data/value"),
            deployment("web", version).control("ignore-fields", image),
        ]
    };
    w.apply(&[config("a", "v1"), deployment("web", "v1")]).await;
    w.apply(&ignoring("v2")).await;
    assert_eq!(w.get("ConfigMap/a").await["data"], json!({"value": "v1", "other": "v2"}));
    assert_eq!(w.get("Deployment/web").await.at(CONTAINER)["image"], "v1");
    w.kubectl("set image deployment/web main=theirs").await.ok();
    w.assert_quiet(&ignoring("v2")).await;
    w.apply(&ignoring("v3")).await;
    assert_eq!(w.get("Deployment/web").await.at(CONTAINER)["image"], "theirs");
}

#[tokio::test]
async fn an_ignored_password_is_made_once_however_it_is_written() {
    let w = World::new().await;
    let secrets = |value: &str| {
        [("a", "/data"), ("b", "/stringData/password")].map(|(name, field)| {
            secret(name, json!({"password": value})).control("ignore-fields", field)
        })
    };
    w.apply(&secrets("first")).await;
    w.apply(&secrets("second")).await;
    w.assert_quiet(&secrets("second")).await;
    for name in ["Secret/a", "Secret/b"] {
        assert_eq!(w.get(name).await["data"], json!({"password": "Zmlyc3Q="}));
    }
}

#[tokio::test]
async fn krateos_policy_on_a_manifest_is_read_as_ours_is() {
    let w = World::new().await;
    let observed = |name, policy| {
        config(name, "v1")
            .with("metadata.annotations", json!({"krateo.io/management-policy": policy}))
    };
    w.apply(&[observed("a", "observe"), observed("b", "observe-create-update"), config("c", "v1")])
        .await;
    assert!(!w.has("ConfigMap/a").await);
    w.apply(&[config("c", "v1")]).await;
    assert!(w.is_intact("ConfigMap/b").await);
}

#[tokio::test]
async fn lists_that_others_fill_are_never_sent() {
    let w = World::new().await;
    let role = |name, rest| object("rbac.authorization.k8s.io/v1", "ClusterRole", name, rest);
    let objects = [
        role(
            "$N",
            json!({"rules": [], "aggregationRule": {"clusterRoleSelectors": [{"matchLabels": {"into": "$N"}}]}}),
        ),
        role(
            "$N-part",
            json!({"rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]}),
        )
        .with("metadata.labels.into", "$N"),
        object("v1", "ServiceAccount", "app", json!({"imagePullSecrets": []})),
    ];
    w.apply(&objects).await;
    w.until("ClusterRole/$N", |it| it.items("rules").len() == 1).await;
    w.patch("ServiceAccount/app", json!({"imagePullSecrets": [{"name": "injected"}]})).await;
    w.assert_quiet(&objects).await;
}

#[tokio::test]
async fn a_placeholder_for_a_ca_bundle_is_not_sent() {
    let w = World::new().await;
    let client = json!({"caBundle": "Cg==", "service": {"namespace": "$N", "name": "absent"}});
    let conversion = json!({"strategy": "Webhook", "webhook": {"conversionReviewVersions": ["v1"], "clientConfig": client}});
    let objects = [
        crd(json!({})).with("spec.conversion", conversion),
        webhook::configuration("Validating", "limitranges", client),
    ];
    w.plan(&objects, "").await.ok().says("caBundle is not sent");
    w.apply(&objects).await;
    w.patch(
        CRD,
        json!({}).with("spec.conversion.webhook.clientConfig.caBundle", webhook::ca_bundle()),
    )
    .await;
    let injection = json!([{"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": webhook::ca_bundle()}]);
    w.kubectl(&format!("patch validatingwebhookconfiguration $N --type=json -p {injection}"))
        .await
        .ok();
    w.assert_quiet(&objects).await;
}

#[tokio::test]
async fn a_field_that_excludes_ours_is_cleared_and_additions_are_listed() {
    let w = World::new().await;
    let variable = json!({"name": "A", "valueFrom": {"fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.name"}}});
    let web = deployment("web", "v1").with(&format!("{CONTAINER}.env"), json!([variable]));
    let objects =
        [web.with(&format!("{CONTAINER}.readinessProbe"), json!({"tcpSocket": {"port": 80}}))];
    let edit = async |operations: Value| {
        w.kubectl(&format!("patch deployment web --type=json -p {operations}")).await.ok()
    };
    let at = |field| format!("/spec/template/spec/containers/0/{field}");
    w.apply(&objects).await;
    w.kubectl("set env deployment/web A=literal").await.ok();
    edit(json!([{"op": "replace", "path": at("readinessProbe"), "value": {"exec": {"command": ["true"]}}}])).await;
    w.plan(&objects, "").await.ok().says("cleared");
    w.apply(&objects).await;
    let container = w.get("Deployment/web").await.at(CONTAINER).clone();
    assert_eq!(
        (&container["env"], container.at("readinessProbe.exec")),
        (&json!([variable]), &Value::Null)
    );

    edit(json!([{"op": "add", "path": at("command"), "value": ["sleep"]}])).await;
    w.assert_quiet(&objects).await;
    w.plan(&objects, "").await.ok().says("command").says("--revert-edits");
    w.trimtab("status $N").await.ok().says("command");
    w.try_apply(&objects, "--revert-edits").await.ok();
    assert!(w.get("Deployment/web").await.at(CONTAINER)["command"].is_null());
}

#[tokio::test]
async fn what_the_server_or_a_webhook_rewrites_is_not_drift() {
    let w = World::new().await;
    let mirror = webhook::serve(
        |_| json!([{"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": "mirrored"}]),
    );
    w.put(&webhook::configuration("Mutating", "deployments", mirror)).await;
    let limits = json!({"cpu": 0.5, "memory": "1024Mi"});
    let objects = [
        deployment("web", "v1").with(&format!("{CONTAINER}.resources.limits"), limits.clone()),
        object(
            "v1",
            "LimitRange",
            "limits",
            json!({"spec": {"limits": [{"type": "Container", "max": limits}]}}),
        ),
    ];
    let probe = format!("create --dry-run=server -o yaml -f {}", w.manifests(&objects[..1]));
    eventually(async || w.kubectl(&probe).await.ok().stdout.contains("mirrored")).await;
    w.apply(&objects).await;
    assert_eq!(w.get("Deployment/web").await.at(CONTAINER)["image"], "mirrored");
    w.assert_quiet(&objects).await;
}

#[tokio::test]
async fn a_fight_over_a_field_slows_down_and_is_named() {
    let w = World::controlled().await;
    w.apply(&[config("a", "1")]).await;
    let rival = async {
        loop {
            w.patch("ConfigMap/a", json!({"data": {"value": "theirs"}})).await;
            w.until("ConfigMap/a", |it| it.text("data.value") == "1").await;
        }
    };
    let named = async {
        w.event("DriftRecurring", "data.value was changed by someone").await;
        w.until("ClusterObjectSet/$N-1", |it| {
            it.condition("Ready").text("message").contains("by someone after each repair")
        })
        .await
    };
    tokio::select! {
        _ = rival => {}
        _ = named => {}
    }
}

#[tokio::test]
async fn an_adopted_field_goes_when_it_is_dropped() {
    for install in ["apply", "apply --server-side", "create"] {
        let w = World::new().await;
        let old = [
            config("a", "1").with("data.extra", "1"),
            secret("s", json!({"key": "1", "extra": "1"})),
        ];
        w.kubectl(&format!("{install} -f {}", w.manifests(&old))).await.ok();
        w.try_apply(&old, "--adopt").await.ok();
        w.apply(&[config("a", "1"), secret("s", json!({"key": "1"}))]).await;
        assert_eq!(w.get("ConfigMap/a").await["data"], json!({"value": "1"}), "{install}");
        assert_eq!(w.get("Secret/s").await["data"], json!({"key": "MQ=="}), "{install}");
    }
    let w = World::new().await;
    write_chart(&w);
    w.helm("install $N ./chart").await.ok();
    w.try_apply(&[deployment("web", "v1")], "--adopt")
        .await
        .ok()
        .says("`helm uninstall` would delete");
}

#[tokio::test]
async fn objects_that_inherit_our_label_are_untouched() {
    let w = World::new().await;
    let objects =
        [service("web"), object("v1", "Endpoints", "manual", json!({})), config("a", "1")];
    w.apply(&objects).await;
    w.until("Endpoints/web", |it| it.group() == w.name).await;
    w.until("EndpointSlice/", |it| it.group() == w.name).await;
    w.put(&config("copy", "1").with("metadata.labels", json!({"trimtab.dev/group": "$N"}))).await;
    let mut audit = w.audit().await;
    w.apply(&objects[..1]).await;
    assert_eq!(
        managed_writes(&mut audit).await,
        ["Delete endpoints/manual", "Delete configmaps/a"]
    );
}

#[tokio::test]
async fn an_object_moves_between_releases_for_good() {
    let w = World::controlled().await;
    let web = deployment("web", "v1");
    let shared = namespace("$N-shared");
    w.apply(&[web.clone(), shared.clone(), config("a", "1")]).await;
    let before = w.get("Deployment/web").await;
    let second = async |objects: &[Value], flags| {
        w.trimtab(&format!("apply $N-b -n $N -f {} {flags}", w.manifests(objects))).await
    };
    second(from_ref(&shared), "")
        .await
        .fails("belongs to the release $N")
        .says("management-policy: observe");
    let objects = [web, shared.control("management-policy", "observe")];
    second(&objects, "--adopt").await.ok();
    w.reaches("ClusterObjectSet/$N-1", "Ready", "ObjectCollision").await;
    w.trimtab("delete $N-b --orphan").await.ok();
    w.assert_repairs("ConfigMap/a").await;
    w.trimtab("delete $N").await.ok();
    let after = w.get("Deployment/web").await;
    assert_eq!(
        (after.uid(), after.group(), w.list("ReplicaSet").await.len()),
        (before.uid(), "", 1)
    );
}

#[tokio::test]
async fn what_kubernetes_makes_in_the_releases_own_namespace_is_taken() {
    let w = World::new().await;
    let account = |namespace: &str| {
        object(
            "v1",
            "ServiceAccount",
            "default",
            json!({"imagePullSecrets": [{"name": "registry"}]}),
        )
        .with("metadata.namespace", namespace)
    };
    // The first is there before the upgrade that lists it, and the second races with the install.
    w.apply(&[namespace("$N-a")]).await;
    w.until("ServiceAccount/$N-a/default", Value::is_object).await;
    let objects = [namespace("$N-a"), account("$N-a"), namespace("$N-b"), account("$N-b")];
    w.apply(&objects).await;
    for reference in ["ServiceAccount/$N-a/default", "ServiceAccount/$N-b/default"] {
        assert_eq!(w.get(reference).await.text("imagePullSecrets.0.name"), "registry");
    }
    w.assert_quiet(&objects).await;

    // Not in someone else's namespace, nor once someone has written it.
    w.try_apply(&[&objects[..], &[account("$N")]].concat(), "").await.fails("--adopt");
    let objects = [&objects[..], &[namespace("$N-c")]].concat();
    w.apply(&objects).await;
    w.put(&account("$N-c").with("imagePullSecrets.0.name", "theirs")).await;
    w.try_apply(&[&objects[..], &[account("$N-c")]].concat(), "").await.fails("--adopt");
}
