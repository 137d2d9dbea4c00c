//! `trimtab run`: leader election, probes and flags.

use trimtab_testenv::ControlPlane;

use crate::{objects::*, world::*};

#[tokio::test]
async fn of_two_replicas_one_writes_and_the_other_takes_over() {
    let w = World::alone().await;
    let first = w.controller().await;
    let spare = w.plane.admin("spare").unwrap();
    let mut audit = w.plane.audit(&spare).await.unwrap();
    let second = w.replica(&spare, "--log-format=json");
    eventually(async || second.http("probes", "/readyz").await.unwrap().0 == 200).await;
    w.apply(&[config("a", "1")]).await;
    w.assert_repairs("ConfigMap/a").await;
    assert!(!audit.take().await.unwrap().iter().any(|it| it.is_write()));

    drop(first);
    w.expire_lease().await;
    w.assert_repairs("ConfigMap/a").await;
    assert_eq!(managed_writes(&mut audit).await, ["Patch configmaps/a"]);
    second.printed(r#""message":"leading""#).await.unwrap();
    second.terminate().await.unwrap();
    assert!(w.get(LEASE).await.at("spec.holderIdentity").is_null());
}

#[tokio::test]
async fn a_missing_crd_is_named_until_it_arrives() {
    let w = World::on(Plane::of(ControlPlane::start().await.unwrap())).await;
    w.trimtab("run --controllers=rollout").await.fails("the known ones are rollouts");
    let controller = w.controller().await;
    let probe = async |path| controller.http("probes", path).await.unwrap();
    eventually(async || {
        probe("/readyz").await.1.contains("clusterobjectsets.trimtab.dev is not installed")
    })
    .await;
    assert_eq!((probe("/readyz").await.0, probe("/healthz").await.0), (503, 200));
    w.apply(&[config("a", "1")]).await;
    eventually(async || probe("/readyz").await.0 == 200).await;
}
