//! What counts as ready, what is checked before a write, and what the history tells afterwards.

use serde_json::{Value, json};
use trimtab_testenv::PodState;

use super::readiness::crd_with_status;
use crate::{objects::*, world::*};

fn reports(text: &'static str) -> impl Fn(&Value) -> bool {
    move |set| set.condition("Ready").text("message").contains(text)
}

fn conditions(pairs: &[(&str, &str)]) -> Value {
    pairs.iter().map(|(type_, status)| json!({"type": type_, "status": status})).collect()
}

#[tokio::test]
async fn an_unwell_custom_resource_holds_the_prune_until_a_probe_overrides_it() {
    let w = World::controlled().await;
    let crd = crd(json!({"parentRefs": {"type": "array", "items": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}}))
        .with("spec.versions.0.subresources.status", json!({}));
    let route = |version: &str| {
        widget("w", json!({"parentRefs": [{"name": "edge"}]})).annotated("version", version)
    };
    w.apply(&[crd.clone(), config("old", "1")]).await;
    w.put(&route("1")).await;
    w.patch("Widget/w", json!({"status": {"phase": "Pending"}})).await;
    w.try_apply(&[crd.clone(), route("1")], "--no-wait --adopt").await.ok();
    let parent =
        json!({"parentRef": {"name": "edge"}, "conditions": conditions(&[("Accepted", "False")])});
    for (status, rule) in [
        (json!({"phase": "Failed"}), "status.phase is Failed"),
        (
            json!({"phase": null, "conditions": conditions(&[("Available", "True"), ("Degraded", "True")])}),
            "Degraded is True",
        ),
        (json!({"conditions": conditions(&[("Available", "False")])}), "Available is False"),
        (
            json!({"conditions": null, "parents": [parent]}),
            "for Gateway edge, the condition Accepted is False",
        ),
    ] {
        w.patch("Widget/w", json!({"status": status})).await;
        w.until("ClusterObjectSet/$N-2", reports(rule)).await;
    }
    assert!(w.has("ConfigMap/old").await);

    let selector =
        json!({"type": "GroupKind", "groupKind": {"group": "$N.example.org", "kind": "Widget"}});
    let assertion =
        json!({"type": "FieldValue", "fieldValue": {"fieldPath": "metadata.name", "value": "w"}});
    w.file(
        "rules.yaml",
        &json!({"progressionProbes": [{"selector": selector, "assertions": [assertion]}]})
            .to_string(),
    );
    w.try_apply(&[crd, route("2")], "--rules rules.yaml").await.ok();
    assert!(!w.has("ConfigMap/old").await);
}

#[tokio::test]
async fn a_completed_release_is_neither_rolled_out_nor_back_for_a_stricter_rule() {
    let w = World::new().await;
    w.apply(&[crd_with_status()]).await;
    w.put(&widget("w", json!({}))).await;
    w.patch("Widget/w", json!({"status": {"phase": "Humming"}})).await;
    let objects = [crd_with_status(), widget("w", json!({}))];
    w.try_apply(&objects, "--adopt").await.ok();
    w.trimtab("status $N").await.says("taken as ready: status.phase is Humming");

    w.patch("Widget/w", json!({"status": {"phase": "Failed"}})).await;
    let mut audit = w.audit().await;
    let run = w.try_apply(&objects, "--rollback-on-failure --fail-fast --timeout 4s").await;
    run.fails("timed out").says("status.phase is Failed").omits("rolled back");
    assert_eq!(managed_writes(&mut audit).await, [""; 0]);
    let history = w.trimtab("history $N -o json").await.json();
    assert_eq!(history.items("").len(), 2);
    assert_eq!((history.at("1.isServing"), history.at("1.failure")), (&json!(true), &Value::Null));
}

#[tokio::test]
async fn a_stateful_set_waits_for_its_pods_to_be_available() {
    let w = World::controlled().await;
    let set =
        |seconds: u32| workload("StatefulSet", "db", "v1").with("spec.minReadySeconds", seconds);
    w.try_apply(&[set(3600)], "--no-wait").await.ok();
    w.until("ClusterObjectSet/$N-1", reports("0 of 1 Pods are available")).await;
    w.apply(&[set(1)]).await;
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

#[tokio::test]
async fn a_dropped_object_that_fills_a_quota_on_object_counts_is_named() {
    let w = World::new().await;
    let quota =
        object("v1", "ResourceQuota", "small", json!({"spec": {"hard": {"services": "1"}}}));
    w.apply(&[quota.clone(), service("old")]).await;
    let upgrade = [quota, service("new")];
    w.try_apply(&upgrade, "--fail-fast-after 1s")
        .await
        .fails("Service $N/old. To delete that first");
    w.try_apply(&upgrade, "--prune-first").await.ok();
}

#[tokio::test]
async fn a_limit_is_raised_in_the_upgrade_that_needs_it() {
    let w = World::new().await;
    let admission =
        |kind, spec| object("admissionregistration.k8s.io/v1", kind, "$N", json!({"spec": spec}));
    let rule = json!({"apiGroups": ["apps"], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": ["deployments"]});
    let policy = json!({
        "paramKind": {"apiVersion": "v1", "kind": "ConfigMap"},
        "matchConstraints": {"resourceRules": [rule], "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "$N"}}},
        "validations": [{"expression": "object.spec.replicas <= int(params.data.value)", "message": "too many replicas"}],
    });
    let binding = json!({"policyName": "$N", "validationActions": ["Deny"], "paramRef": {"name": "limit", "parameterNotFoundAction": "Allow"}});
    let release = |limit, other, replicas: u32| {
        [
            config("limit", limit),
            config("other", other),
            deployment("web", "v1").with("spec.replicas", replicas),
        ]
    };
    w.apply(&release("1", "a", 1)).await;
    w.put(&admission("ValidatingAdmissionPolicy", policy)).await;
    w.put(&admission("ValidatingAdmissionPolicyBinding", binding)).await;
    let probe = "create deployment probe --image=v1 --replicas=2 --dry-run=server";
    eventually(async || w.kubectl(probe).await.stderr.contains("too many")).await;

    w.try_apply(&release("1", "b", 2), "")
        .await
        .fails("nothing was changed")
        .says("too many replicas");
    w.try_apply(&release("2", "a", 2), "").await.ok().says("ConfigMap $N/limit changes first");
    w.try_apply(&release("3", "a", 4), "").await.fails("too many replicas");
}

#[tokio::test]
async fn a_small_first_install_is_checked_and_the_servers_warnings_show() {
    for w in [World::new().await, World::controlled().await] {
        let warning = |name| {
            namespace(name)
                .with("metadata.labels", json!({"pod-security.kubernetes.io/warn": "restricted"}))
        };
        let idle = |name, namespace: &str| {
            deployment(name, "v1").with("spec.replicas", 0).with("metadata.namespace", namespace)
        };
        w.put(&warning("$N")).await;
        let mut audit = w.audit().await;
        for namespace in ["$N", "$N-new"] {
            let misspelt = idle("web", namespace).with("spec.replicsa", 1);
            let run = w.try_apply(&[warning("$N-new"), config("a", "1"), misspelt], "").await;
            run.fails("nothing was changed").says("/web").says("replicsa");
        }
        assert!(all_writes(&mut audit).await.is_empty());

        // No dry run can ask in a namespace that does not exist yet.
        let run = w.apply(&[warning("$N-new"), idle("here", "$N"), idle("there", "$N-new")]).await;
        for name in ["here", "there"] {
            assert_eq!(
                run.stderr.matches(&format!("/{name}: would violate PodSecurity")).count(),
                1,
                "{}",
                run.stderr
            );
        }
    }
}

#[tokio::test]
async fn history_events_and_status_tell_of_a_failure_and_its_rollback() {
    for w in [World::new().await, World::controlled().await] {
        w.node.set(|pod| match by_image(pod) {
            PodState::NotReady => PodState::CrashLoop,
            state => state,
        });
        w.apply(&[deployment("web", "v1")]).await;
        w.try_apply(&[deployment("web", "unready")], "--fail-fast-after 1s")
            .await
            .fails("exited with code 1");
        let status = w.trimtab("status $N").await.ok().omits("Superseded");
        status.says("revision 1 is serving").says("$N-1  Serving: until $N-2 completes");
        let event = w.event("RolloutFailed", "exited with code 1").await;
        assert_eq!(event["type"], "Warning");

        w.trimtab("rollback $N").await.ok();
        w.event("RolloutStarted", "-3 is rolling back to revision 1").await;
        let text = w.trimtab("history $N").await.ok().says("rollback of 2 to 1").stdout;
        let states = Vec::from_iter(text.lines().filter_map(|line| line.split_whitespace().nth(4)));
        assert_eq!(states, ["STATE", "Archived", "Failed", "Serving"]);
        let history = w.trimtab("history $N -o json").await.json();
        assert!(
            history.text("1.failure").contains("container main exited with code 1"),
            "{history}"
        );
        assert_eq!([history.at("2.rollbackOf"), history.at("2.rollbackTo")], [2, 1]);
    }
}
