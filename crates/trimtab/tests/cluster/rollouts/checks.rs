//! What is checked against the server before anything is written.

use serde_json::json;

use crate::{objects::*, world::*};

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
async fn an_upgrade_that_the_server_would_refuse_changes_nothing() {
    let w = World::new().await;
    w.apply(&[config("a", "1"), service("web")]).await;
    let mut audit = w.audit().await;
    let bad = [config("a", "2"), service("web").with("spec.ports.0.port", 70_000)];
    w.try_apply(&bad, "")
        .await
        .fails("nothing was changed")
        .says("Service $N/web")
        .says("spec.ports[0].port");
    assert!(all_writes(&mut audit).await.is_empty());
}
