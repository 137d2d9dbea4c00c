//! Children of any shape: those that hold data, lie elsewhere, cannot change, or wait for outside steps.

use k8s_openapi::api::core::v1::{Namespace, PersistentVolumeClaim, Secret};

use super::{chain::*, *};

#[tokio::test]
async fn children_and_outside_steps_wait_for_each_other_in_one_plan() {
    let (site, chain, _running) = start().await;
    let name = site.user.name();
    let node =
        SimulatedNode::start(Api::namespaced(site.client.clone(), name), |_| PodState::NotReady);
    let pod =
        object("Pod", "server", json!({"spec": {"containers": [{"name": "a", "image": "a"}]}}));
    site.object::<k8s_openapi::api::core::v1::ServiceAccount>("default", Value::is_object).await;
    let spec = items(&[
        json!("database"),
        object("ConfigMap", "url", json!({})),
        pod,
        json!("DNS record"),
    ]);
    site.put("t", json!({}), with(spec.clone(), "mode", "Observe")).await;
    let planned = site.reaches("t", "ChildNotReady", "Pending").await;
    assert_eq!(planned["status"]["pendingCount"], 4);

    site.put("t", json!({}), spec).await;
    let waiting =
        site.until("t", |it| it["status"]["pending"] == json!(["create DNS record"])).await;
    assert_eq!(
        waiting["status"]["applied"],
        json!([
            "create database",
            format!("create ConfigMap {name}/url"),
            format!("create Pod {name}/server")
        ])
    );
    assert_eq!(
        converged_message(&waiting),
        format!("1 step is pending: waiting for Pod {name}/server to be ready")
    );
    node.set(|_| PodState::Ready);
    site.converged("t").await;
    assert_eq!(chain.0.borrow().done, ["database", "DNS record"]);
}

#[tokio::test]
async fn children_that_hold_data_are_pruned_only_when_that_is_allowed_and_marked_ones_never() {
    let (site, _, _running) = start().await;
    site.put(
        "t",
        json!({}),
        items(&[
            claim("data"),
            claim("marked"),
            annotated(claim("kept"), "deletion-policy", "orphan"),
        ]),
    )
    .await;
    site.converged("t").await;
    let claims = site.all::<PersistentVolumeClaim>();
    site.send(claims.merge(
        "marked",
        &json!({"metadata": {"annotations": {"helm.sh/resource-policy": "keep"}}}),
    ))
    .await;
    site.object::<PersistentVolumeClaim>("marked", |it| {
        it["metadata"]["ownerReferences"].is_null()
    })
    .await;

    site.put("t", json!({}), items(&[])).await;
    let held = site.reaches("t", "Applied", "Pending").await;
    let step =
        format!("delete PersistentVolumeClaim {}/data, with all that it holds", site.user.name());
    assert_eq!(held["status"]["pending"], json!([step]));
    let (key, id) = converged_message(&held).rsplit(' ').next().unwrap().split_once('=').unwrap();
    site.put("t", json!({key: id}), items(&[])).await;
    site.converged("t").await;
    site.object::<PersistentVolumeClaim>("data", Value::is_null).await;
    for name in ["marked", "kept"] {
        assert!(site.send(claims.get(name)).await["metadata"]["deletionTimestamp"].is_null());
    }

    // The permission was for that claim, and not for the next of its name.
    site.put("t", json!({key: id}), items(&[claim("data")])).await;
    site.converged("t").await;
    site.put("t", json!({key: id}), items(&[])).await;
    site.reaches("t", "Applied", "Pending").await;
}

#[tokio::test]
async fn children_are_replaced_only_if_they_say_so_and_a_secrets_value_shows_nowhere() {
    let (site, _, _running) = start().await;
    let secret = |value: &str| {
        object("Secret", "s", json!({"immutable": true, "stringData": {"key": value}}))
    };
    site.put("t", json!({}), items(&[secret("first-value")])).await;
    site.converged("t").await;
    site.put("t", json!({}), items(&[secret("second-value")])).await;
    let refused = site.reaches("t", "ApplyFailed", "ApplyFailed").await;
    assert!(
        ready_message(&refused).contains("trimtab.dev/replace")
            && !refused["status"].to_string().contains("-value")
    );
    site.put("t", json!({}), items(&[annotated(secret("second-value"), "replace", "true")])).await;
    site.converged("t").await;
    site.object::<Secret>("s", |it| it["data"]["key"] == "c2Vjb25kLXZhbHVl").await;
}

#[tokio::test]
async fn children_that_make_no_sense_are_named_and_nothing_is_written() {
    let (site, _, _running) = start().await;
    let (good, mut audit) = (object("ConfigMap", "good", json!({})), site.audit().await);
    for (bad, why) in [
        (
            object("Endpoints", "s", json!({})),
            "Endpoints s: the operator does not declare the kind Endpoints",
        ),
        (object("ConfigMap", "", json!({})), "a ConfigMap: metadata.name: is missing"),
        (
            object("ConfigMap", "c", json!({"metadata": {"namespace": "default"}})),
            "ConfigMap c: metadata.namespace: only",
        ),
        (
            object("ConfigMap", "good", json!({"metadata": {"namespace": site.user.name()}})),
            "ConfigMap good: it is listed twice",
        ),
        (
            annotated(object("ConfigMap", "c", json!({})), "wait", "maybe"),
            "ConfigMap c: the annotation trimtab.dev/wait",
        ),
    ] {
        site.put("t", json!({}), items(&[good.clone(), bad])).await;
        let refused = site.reaches("t", "PlanFailed", "PlanFailed").await;
        assert!(ready_message(&refused).starts_with(why), "{}", ready_message(&refused));
    }
    assert!(
        requests(&mut audit).await.iter().all(|it| it.starts_with("Get") || it.starts_with("List"))
    );
}

#[tokio::test]
async fn children_beyond_the_garbage_collectors_reach_go_through_a_finalizer_unless_they_hold_what_stays()
 {
    let (site, _, _running) = start().await;
    let names = ["empty", "shelter", "used"].map(|it| format!("{}-{it}", site.user.name()));
    site.put(
        "t",
        json!({}),
        items(&names.each_ref().map(|name| object("Namespace", name, json!({})))),
    )
    .await;
    let [empty, shelter, used] = names;
    assert_eq!(site.converged("t").await["metadata"]["finalizers"], json!(["trimtab.dev/revoke"]));
    let kept = annotated(object("ConfigMap", "kept", json!({})), "deletion-policy", "orphan");
    site.send(Collection::of::<ConfigMap>(Some(&shelter)).create(&kept)).await;
    site.send(Collection::of::<PersistentVolumeClaim>(Some(&used)).create(&claim("data"))).await;
    site.delete("t").await;
    site.gone("t").await;
    let stays = async |name: &str| {
        let reply =
            Collection::of::<Namespace>(None).get(name).send_opt(&site.client).await.unwrap();
        reply.is_some_and(|it| {
            it.json::<Value>().unwrap()["metadata"]["deletionTimestamp"].is_null()
        })
    };
    assert_eq!(
        [stays(&empty).await, stays(&shelter).await, stays(&used).await],
        [false, true, true]
    );
}
