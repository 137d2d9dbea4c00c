//! With no setting, every path holds a step that would lose data, and nothing else.

use std::slice::from_ref;

use serde_json::{Value, json};
use trimtab_testenv::{Fate, Proxy};

use crate::{objects::*, scopes::*, world::*};

/// Someone else makes `object`, as a dependent of the object of this reference.
async fn put_owned(w: &World, object: Value, owner: &str) {
    let owner = w.get(owner).await;
    let reference = json!({
        "apiVersion": owner["apiVersion"],
        "kind": owner["kind"],
        "name": owner.at("metadata.name"),
        "uid": owner.uid(),
    });
    w.put(&object.with("metadata.ownerReferences", json!([reference]))).await;
}

/// The ids that a refusal, a plan or a status has printed.
pub(crate) fn loss_ids(text: &str) -> Vec<&str> {
    text.split("(--allow-loss ").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0)).collect()
}

#[tokio::test]
async fn a_namespace_goes_with_no_flag_only_if_it_holds_no_data_and_nobody_elses_object() {
    let w = World::new().await;
    let inside = |object: Value| object.with("metadata.namespace", "$N-own");
    let objects = [namespace("$N-own"), inside(config("a", "1")), crd_of(&[])];
    w.apply(&objects).await;
    w.put(&inside(claim("theirs"))).await;
    let refusal = w.trimtab("delete $N").await.fails("PersistentVolumeClaim $N-own/theirs");
    refusal.says("--allow-destroy").says("--keep-data").says("nothing was changed");
    w.trimtab_asking("delete $N", "n\n").await.fails("Go ahead?").says("$N-own/theirs");
    assert!(w.is_intact("PersistentVolumeClaim/$N-own/theirs").await && w.has(COD).await);

    w.delete("PersistentVolumeClaim/$N-own/theirs").await;
    w.put(&inside(config("theirs", "1"))).await;
    w.trimtab("delete $N").await.fails("ConfigMap $N-own/theirs");
    w.delete("ConfigMap/$N-own/theirs").await;
    // The claim of an ephemeral volume is no data.
    let _node = w.node_in("$N-own");
    let volume = json!({"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": claim("a")["spec"]}}});
    let web = inside(deployment("web", "v1")).with("spec.template.spec.volumes", json!([volume]));
    w.try_apply(&[&objects[..], &[web]].concat(), "").await.ok();
    eventually(async || w.kubectl("get pvc -n $N-own").await.stdout.contains("-scratch")).await;
    w.trimtab("delete $N").await.ok().omits("allow");
    assert!(!w.has("Namespace/$N-own").await && !w.has(CRD).await);
}

#[tokio::test]
async fn every_loss_comes_first_in_a_deletions_plan_and_a_yes_allows_them() {
    let w = World::new().await;
    let claims = (0..8).map(|number| idle_claim(&format!("z{number}")));
    w.apply(&Vec::from_iter(claims.chain([config("a", "1")]))).await;
    let plan = w.trimtab("delete $N --dry-run").await.ok().stdout;
    let (losses, _) = plan.split_once("Deleted:").unwrap();
    assert_eq!(loss_ids(losses).len(), 8, "{plan}");

    w.file("off.yaml", "guardData: false");
    w.try_apply(&[config("a", "1"), idle_claim("z0")], "--rules off.yaml --allow-destroy")
        .await
        .ok();
    let plan = w.trimtab("delete $N --dry-run").await.ok();
    plan.says("Loses data, as allowed: delete PersistentVolumeClaim $N/z0");
    w.try_apply(&[config("a", "1"), idle_claim("z0")], "--reset-rules").await.ok();
    w.trimtab_asking("delete $N", "y\n").await.ok().says("PersistentVolumeClaim $N/z0");
    assert!(!w.has("PersistentVolumeClaim/z0").await);
}

async fn keep_data_leaves_claims_and_the_secrets_of_their_pods(scope: ApiScope) {
    let w = World::new().await.in_scope(scope).await;
    let using = |workload: Value, secret: &str| {
        workload.with(&format!("{CONTAINER}.envFrom"), json!([{"secretRef": {"name": secret}}]))
    };
    let volume = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    let objects = [
        idle_claim("data"),
        using(deployment("db", "v1"), "password").with("spec.template.spec.volumes", volume),
        using(deployment("web", "v1"), "token"),
        secret("password", json!({"value": "first"})),
        secret("token", json!({"value": "first"})),
    ];
    w.apply(&objects).await;
    let uid = w.get(CLAIM).await.uid().to_owned();
    w.trimtab("delete $R --keep-data --dry-run").await.ok().omits("--allow-destroy");
    w.trimtab("delete $R --keep-data").await.ok().says("Secret $N/password is kept");
    assert!(w.is_intact(CLAIM).await && w.has("Secret/password").await);
    assert!(!w.has("Secret/token").await && !w.has("Deployment/db").await && !w.has(COD).await);

    // The next install finds its data, and does not overwrite the password that opens it.
    let other = [&objects[..3], &[secret("password", json!({"value": "second"}))]].concat();
    w.try_apply(&other, "").await.fails("data.value").says("nothing was changed");
    w.apply(&objects).await;
    assert_eq!(w.get(CLAIM).await.uid(), uid);
}
in_both_scopes!(keep_data_leaves_claims_and_the_secrets_of_their_pods);

#[tokio::test]
async fn a_teardown_that_is_held_can_still_keep_its_data() {
    let w = World::controlled().await;
    w.apply(&[config("a", "1"), idle_claim("data")]).await;
    w.kubectl("delete cod $N").await.ok();
    w.held_loss("ClusterObjectSet/$N-1", "PersistentVolumeClaim $N/data").await;
    w.trimtab("delete $N --keep-data").await.ok();
    assert!(w.is_intact(CLAIM).await && !w.has("ClusterObjectSet/$N-1").await);
}

#[tokio::test]
async fn an_owner_at_any_depth_counts_for_its_claims() {
    let w = World::new().await;
    let (crd, a) = (crd_of(&["size"]), config("a", "1"));
    let all = [crd.clone(), a.clone(), widget("db", json!({})), widget("plain", json!({}))];
    w.apply(&all).await;
    put_owned(&w, config("anchor", "1"), "Widget/db").await;
    put_owned(&w, claim("data"), "ConfigMap/anchor").await;
    let owns = "delete Widget $N/db, with the data that it owns: PersistentVolumeClaim $N/data";
    w.try_apply(&all[..2], "").await.fails(owns).omits("Widget $N/plain");
    w.trimtab("delete $N").await.fails(owns).says("delete CustomResourceDefinition");

    // Whoever may not list claims is asked about a custom resource, and not about a ConfigMap.
    let rule = |_: &str, uri: &str| match uri.contains("persistentvolumeclaims") {
        true => Fate::Refuse(403),
        false => Fate::Pass,
    };
    let blind = Proxy::start(&w.user, rule).await.unwrap();
    let without = async |dropped: &Value| {
        let rest = Vec::from_iter(all.iter().filter(|object| *object != dropped).cloned());
        w.trimtab_as(blind.user(), &format!("apply {}", w.input(&rest))).await
    };
    without(&all[3]).await.fails("is not known: cannot list persistentvolumeclaims");
    without(&a).await.ok();

    // Nor does a ConfigMap wait for the kind of somebody's owner that is broken.
    w.apply(&all).await;
    let rule = |_: &str, uri: &str| match uri.contains("configmaps?") && !uri.contains("Selector") {
        true => Fate::Refuse(500),
        false => Fate::Pass,
    };
    let broken = Proxy::start(&w.user, rule).await.unwrap();
    let rest = Vec::from_iter(all.iter().filter(|object| **object != a).cloned());
    w.trimtab_as(broken.user(), &format!("apply {}", w.input(&rest))).await.ok();

    w.trimtab("delete $N --keep-data").await.ok();
    assert!(w.is_intact("Widget/db").await && w.is_intact(CRD).await && w.is_intact(CLAIM).await);
    assert!(!w.has("Widget/plain").await);
}

#[tokio::test]
async fn a_stateful_set_shrinks_only_if_its_claims_may_go() {
    let w = World::new().await;
    let set = |replicas: u32, image: &str| {
        let template = json!({"metadata": {"name": "data"}, "spec": claim("data")["spec"]});
        [workload("StatefulSet", "db", image)
            .with("spec.replicas", replicas)
            .with("spec.volumeClaimTemplates", json!([template]))
            .with("spec.persistentVolumeClaimRetentionPolicy.whenScaled", "Delete")]
    };
    w.apply(&set(1, "v1")).await;
    w.apply(&set(2, "v2")).await;
    let second = "PersistentVolumeClaim/data-db-1";
    let refusal = w.try_apply(&set(1, "v2"), "").await.fails("PersistentVolumeClaim $N/data-db-1");
    let refusal = refusal.omits("data-db-0");

    // A rollback takes the image back, and leaves the Pods.
    w.trimtab("rollback $N").await.ok().says("spec.replicas stays at 2");
    let live = w.get("StatefulSet/db").await;
    assert_eq!((live.at("spec.replicas"), live.at(CONTAINER).text("image")), (&json!(2), "v1"));
    assert!(w.is_intact(second).await);
    w.try_apply(&set(1, "v1"), "").await.ok().says("a repair loses no data");

    // A replacement does not keep the count that an update would.
    let [other] = set(1, "v1");
    let other = other.with("spec.replicas", Value::Null).with("spec.serviceName", "other");
    let other = other.with("metadata.annotations", json!({"trimtab.dev/replace": "true"}));
    w.try_apply(&[other], "").await.fails("replace StatefulSet $N/db").says("data-db-1");

    // No flag deletes a claim that is marked to be kept.
    let mark =
        |policy: Value| json!({"metadata": {"annotations": {"helm.sh/resource-policy": policy}}});
    w.patch(second, mark("keep".into())).await;
    w.try_apply(&set(1, "v2"), "--allow-destroy").await.fails("marked to be kept");
    w.patch(second, mark(Value::Null)).await;

    let id = loss_ids(&refusal.stderr)[0];
    w.try_apply(&set(1, "v2"), &format!("--allow-loss {id}")).await.ok();
    w.gone(second).await;

    // A repair does not undo a scale-up by hand.
    w.patch("StatefulSet/db", json!({"spec": {"replicas": 2}})).await;
    w.until(second, Value::is_object).await;
    w.apply(&set(1, "v2")).await;
    assert_eq!(*w.get("StatefulSet/db").await.at("spec.replicas"), 2);
}

#[tokio::test]
async fn a_stateful_set_that_deletes_its_claims_is_judged_by_them_and_keeps_its_password() {
    let w = World::new().await;
    let template = json!({"metadata": {"name": "data"}, "spec": claim("data")["spec"]});
    let set = workload("StatefulSet", "db", "v1")
        .with(&format!("{CONTAINER}.envFrom"), json!([{"secretRef": {"name": "password"}}]))
        .with("spec.volumeClaimTemplates", json!([template]))
        .with("spec.persistentVolumeClaimRetentionPolicy.whenDeleted", "Delete");
    let all = [config("a", "1"), secret("password", json!({"value": "1"})), set];
    let broken = job("check", "fails").hook("post-install");
    w.try_apply(&[&all[..], &[broken]].concat(), "--atomic").await.fails("undone");
    assert!(w.is_intact("Secret/password").await && !w.has("ConfigMap/a").await);

    w.apply(&all[..1]).await;
    w.apply(&all).await;
    w.trimtab("rollback $N").await.ok();
    assert!(w.is_intact("Secret/password").await && w.is_intact("StatefulSet/db").await);

    w.apply(&all).await;
    let id = async |claim: &str| {
        w.until(claim, |claim| !claim.items("metadata.ownerReferences").is_empty()).await;
        loss_ids(&w.trimtab("delete $N --dry-run").await.ok().stdout)[0].to_owned()
    };
    let for_one = id("PersistentVolumeClaim/data-db-0").await;
    w.apply(&[&all[..2], &[all[2].clone().with("spec.replicas", 2)]].concat()).await;
    let second = "PersistentVolumeClaim/data-db-1";
    assert_ne!(id(second).await, for_one);

    w.patch(second, json!({"metadata": {"annotations": {"helm.sh/resource-policy": "keep"}}}))
        .await;
    w.trimtab("delete $N --allow-destroy").await.ok();
    assert!(w.is_intact("StatefulSet/db").await && w.is_intact(second).await);
}

#[tokio::test]
async fn an_id_allows_one_loss_on_every_path_and_no_later_one() {
    let w = World::controlled().await;
    let a = config("a", "1");
    let all = [a.clone(), idle_claim("data"), idle_claim("logs"), idle_claim("cache")];
    w.apply(&all).await;
    let plan = w.plan(from_ref(&a), "-o json").await.json();
    let id_of = |name: &str| {
        let mut changes = plan.items("changes").iter();
        changes.find(|change| change["name"] == name).unwrap().text("lossId")
    };
    let (data, logs, cache) = (id_of("data"), id_of("logs"), id_of("cache"));
    let refusal = w.try_apply(from_ref(&a), &format!("--allow-loss {cache}")).await.fails(data);
    assert_eq!(loss_ids(&refusal.stderr).len(), 2);
    w.try_apply(from_ref(&a), "--allow-loss 12").await.fails("give the id");
    w.try_apply(&all[..3], &format!("--allow-loss {cache}")).await.ok();
    assert!(!w.has("PersistentVolumeClaim/cache").await);

    // A commit drops two claims, and allows one.
    let rules = format!("allowLosses: [{logs}]");
    w.sync(from_ref(&a), &rules).await;
    w.gone("PersistentVolumeClaim/logs").await;
    w.held_loss(COD, data).await;
    assert!(w.is_intact(CLAIM).await);

    // The id stays in git, and does not fit a new claim of that name.
    w.sync(&all[..3], &rules).await;
    w.rolled_out().await;
    w.sync(&all[..2], &rules).await;
    w.held_loss(COD, "PersistentVolumeClaim $N/logs").await;
    let refusal = w.trimtab(&format!("delete $N --allow-loss {data}")).await.fails("$N/logs");
    let new = loss_ids(&refusal.stderr)[0];
    assert_ne!(new, logs);
    w.trimtab(&format!("delete $N --allow-loss {data} --allow-loss {new}")).await.ok();
    assert!(!w.has(CLAIM).await);
}

#[tokio::test]
async fn a_stack_is_not_deleted_with_its_data_unasked() {
    let w = World::new().await;
    let release = |name: &str, objects: &[Value], needs: &[&str]| json!({"name": name, "namespace": "$N", "files": [w.manifests(objects)], "needs": needs});
    let releases = [
        release("$N-db", &[idle_claim("data"), config("db", "1")], &[]),
        release("$N-web", &[config("web", "1")], &["$N-db"]),
    ];
    w.file("trimtab.yaml", &json!({"name": "$N", "releases": releases}).to_string());
    w.trimtab("stack apply").await.ok();
    w.trimtab("stack delete").await.fails("PersistentVolumeClaim $N/data").says("--keep-data");
    assert!(w.has("ConfigMap/web").await);
    w.trimtab("stack delete --keep-data").await.ok();
    assert!(w.is_intact(CLAIM).await && !w.has("ConfigMap/db").await);

    w.trimtab("stack apply").await.ok();
    w.trimtab_asking("stack delete", "y\n").await.ok().says("Go ahead?");
    assert!(!w.has(CLAIM).await);
}

#[tokio::test]
async fn deleting_or_replacing_data_needs_allow_destroy() {
    let w = World::new().await;
    let a = config("a", "1");
    let claim = claim("data").control("wait", "false");
    w.apply(std::slice::from_ref(&a)).await;
    w.apply(&[a.clone(), claim.clone(), namespace("$N-extra"), crd(json!({}))]).await;
    w.put(&config("theirs", "1").with("metadata.namespace", "$N-extra")).await;
    w.put(&widget("theirs", json!({}))).await;
    let listed = |run: Run| {
        run.fails("--allow-destroy")
            .says("PersistentVolumeClaim $N/data")
            .says("Namespace $N-extra")
            .says("widgets.")
    };
    listed(w.try_apply(std::slice::from_ref(&a), "").await);

    let replaced = claim.with("spec.accessModes.0", "ReadWriteMany").control("replace", "true");
    listed(w.try_apply(&[replaced], "").await).says("replace PersistentVolumeClaim");
    assert!(!w.has("ClusterObjectSet/$N-3").await);
    w.try_apply(&[a], "--allow-destroy").await.ok();
    assert!(!w.has("PersistentVolumeClaim/data").await && !w.has(CRD).await);
}
