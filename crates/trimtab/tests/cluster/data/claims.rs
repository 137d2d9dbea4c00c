//! Claims, and the other things that cannot be made again from a manifest.

use std::slice::from_ref;

use serde_json::{Value, json};
use trimtab_testenv::{Fate, Proxy};

use crate::{objects::*, world::*};

pub(crate) const SIZE: &str = "spec.resources.requests.storage";

/// A claim that binds, and can be expanded.
pub(crate) async fn expandable(w: &World) -> Value {
    let class = json!({"provisioner": "example.org/none", "allowVolumeExpansion": true});
    w.put(&object("storage.k8s.io/v1", "StorageClass", "$N", class)).await;
    let spec = json!({"storageClassName": "$N", "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}, "hostPath": {"path": "/none"}});
    w.put(&object("v1", "PersistentVolume", "$N", json!({"spec": spec}))).await;
    claim("data").with("spec.storageClassName", "$N")
}

#[tokio::test]
async fn a_change_of_mode_is_no_way_round_the_guard() {
    let w = World::controlled().await;
    let rest = [config("a", "1")];
    w.apply(&[config("a", "1"), idle_claim("data")]).await;
    for mode in ["Observe", "Enforce"] {
        w.file(mode, &format!("mode: {mode}"));
    }
    w.try_apply(&rest, "--rules Observe --allow-destroy").await.ok();
    w.try_apply(&rest, "--rules Enforce").await.fails("delete PersistentVolumeClaim $N/data");
    w.patch(COD, json!({"spec": {"mode": "Enforce"}})).await;
    w.held_loss(COD, "PersistentVolumeClaim $N/data").await;

    // The revisions go on guarding it once their deployment is gone.
    w.kubectl("delete cod $N --cascade=orphan").await.ok();
    w.until("ClusterObjectSet/$N-1", |it| {
        it.condition("Ready").text("message").contains("annotate the revision")
    })
    .await;
    assert!(w.is_intact(CLAIM).await);
}

#[tokio::test]
async fn a_claim_that_cannot_be_read_is_not_taken_for_gone() {
    let w = World::new().await;
    w.apply(&[config("a", "1"), idle_claim("data")]).await;
    let rule = |_: &str, uri: &str| {
        if uri.contains("persistentvolumeclaims") { Fate::Refuse(500) } else { Fate::Pass }
    };
    let proxy = Proxy::start(&w.user, rule).await.unwrap();
    let apply = format!("apply $N -n $N -f {}", w.manifests(&[config("a", "1")]));
    w.trimtab_as(proxy.user(), &apply)
        .await
        .fails("PersistentVolumeClaim $N/data")
        .says("nothing was changed");
}

#[tokio::test]
async fn a_claim_that_has_grown_keeps_its_size() {
    for replace in ["true", "false"] {
        let w = World::controlled().await;
        let claim = expandable(&w).await.control("replace", replace);
        w.apply(&[claim.clone(), deployment("web", "v1")]).await;
        let grown = w.patch(CLAIM, json!({}).with(SIZE, "2Gi")).await;
        w.until("ClusterObjectSet/$N-1", |it| it["status"].to_string().contains("stays at 2Gi"))
            .await;
        w.apply(&[claim.clone(), deployment("web", "v2")])
            .await
            .says("stays at 2Gi")
            .omits("replace");
        let labelled = [claim.with("metadata.labels.chart", "2")];
        w.apply(&labelled).await.says("stays at 2Gi");
        let now = w.get(CLAIM).await;
        assert_eq!(
            (now.uid(), now.text(SIZE), now.text("metadata.labels.chart")),
            (grown.uid(), "2Gi", "2")
        );
        w.assert_quiet(&labelled).await;
    }
}

#[tokio::test]
async fn a_repair_replaces_no_claim_that_differs_in_another_way() {
    let w = World::new().await;
    let ours = [idle_claim("data").control("replace", "true")];
    w.apply(&ours).await;
    w.kubectl("delete pvc data").await.ok();
    let restored = w.put(&claim("data").with("spec.accessModes.0", "ReadWriteMany")).await;
    w.apply(&ours).await;
    w.trimtab("status $N").await.ok();
    assert_eq!(w.get(CLAIM).await.uid(), restored.uid());
    assert!(w.is_intact(CLAIM).await);
}

#[tokio::test]
async fn a_stateful_set_that_takes_its_claims_with_it_holds_data() {
    let w = World::new().await;
    let db = workload("StatefulSet", "db", "v1")
        .with("spec.volumeClaimTemplates", json!([claim("data")]))
        .with("spec.persistentVolumeClaimRetentionPolicy.whenDeleted", "Delete");
    let a = config("a", "1");
    w.apply(&[a.clone(), db, workload("StatefulSet", "cache", "v1")]).await;
    w.try_apply(from_ref(&a), "").await.fails("StatefulSet $N/db, with the claims").omits("cache");
}

#[tokio::test]
async fn a_placeholder_that_another_writer_has_filled_is_theirs() {
    let w = World::controlled().await;
    let release = |version: &str| {
        let tls = secret("tls", json!({"tls.crt": "", "tls.key": "", "ours": version}))
            .with("type", "kubernetes.io/tls");
        [tls, config("bundle", version).with("data.ca", "")]
    };
    w.apply(&release("1")).await;
    w.patch("Secret/tls", json!({"data": {"tls.crt": "YQ==", "ours": "YQ=="}})).await;
    w.patch("ConfigMap/bundle", json!({"data": {"ca": "a", "value": "edited"}})).await;
    // Each repair shows that the controller has seen the filling too.
    assert_eq!(
        w.until("Secret/tls", |it| it["data"]["ours"] == "MQ==").await["data"]["tls.crt"],
        "YQ=="
    );
    assert_eq!(
        w.until("ConfigMap/bundle", |it| it["data"]["value"] == "1").await["data"]["ca"],
        "a"
    );
    w.apply(&release("2")).await;
    w.trimtab("rollback $N").await.ok();
    assert_eq!(
        w.get("Secret/tls").await["data"],
        json!({"tls.crt": "YQ==", "tls.key": "", "ours": "MQ=="})
    );
    w.assert_quiet(&release("1")).await;

    let w = World::new().await;
    w.kubectl("create secret generic s --from-literal=key=a").await.ok();
    for version in ["1", "2"] {
        w.try_apply(&[secret("s", json!({"key": "", "ours": version}))], "--adopt").await.ok();
        assert_eq!(w.get("Secret/s").await["data"]["key"], "YQ==");
    }
    // A value that the release has set itself is its own to empty.
    w.apply(&[secret("s", json!({"key": "", "ours": ""}))]).await;
    assert_eq!(w.get("Secret/s").await["data"], json!({"key": "YQ==", "ours": ""}));
}

#[tokio::test]
async fn a_second_try_at_an_install_keeps_the_password_of_the_first() {
    let w = World::new().await;
    let release = |password, image| {
        [
            secret("password", json!({"key": password})).hook("pre-install"),
            job("seed", "v1").hook("pre-install"),
            job("announce", "v1").hook("post-install"),
            deployment("db", "v1"),
            job("app", image),
        ]
    };
    w.try_apply(&release("first", "fails"), "").await.fails("ObjectsFailed");
    let before = [w.get("Secret/password").await, w.get("Job/seed").await];
    w.try_apply(&release("second", "fails"), "").await.fails("ObjectsFailed");
    w.apply(&release("third", "v1")).await;
    assert_eq!([w.get("Secret/password").await, w.get("Job/seed").await], before);
    assert!(w.has("Job/announce").await);
}

#[tokio::test]
async fn a_secret_is_not_overwritten_unasked_however_it_is_taken() {
    let ours = secret("password", json!({"key": "generated"}));
    for (theirs, ours, rules) in [
        (
            secret("password", json!({"key": "theirs"})),
            ours.clone(),
            "collisionProtection: IfNoController",
        ),
        (
            secret("password", json!({"key": "theirs"})).hook("pre-install"),
            ours.hook("pre-install"),
            "{}",
        ),
    ] {
        let w = World::new().await;
        let theirs = w.put(&theirs).await;
        w.file("rules.yaml", rules);
        w.try_apply(from_ref(&ours), "--rules rules.yaml").await.fails("would overwrite data.key");
        assert_eq!(w.get("Secret/password").await, theirs);
        w.try_apply(&[ours], "--rules rules.yaml --allow-destroy").await.ok();
    }
}
