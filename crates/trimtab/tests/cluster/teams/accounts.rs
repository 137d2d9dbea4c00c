//! Service accounts, two teams on one cluster, and the values of Secrets.

use serde_json::{Value, json};
use trimtab_testenv::User;

use crate::{controller::install::installed, objects::*, world::*};

const RBAC: &str = "rbac.authorization.k8s.io/v1";

/// The person `name`, who may deploy the release `name` to the namespace `name` as its `deployer`.
async fn team(w: &World, name: &str) -> User {
    let rights = |verbs: Value, group, resources: Value| json!({"apiGroups": [group], "resources": resources, "verbs": verbs});
    let release = rights(json!(["*"]), "trimtab.dev", json!(["clusterobjectdeployments"]))
        .with("resourceNames", json!([name]));
    // More than a team needs, to show that the policy holds even then.
    let sets = rights(json!(["create"]), "trimtab.dev", json!(["clusterobjectsets"]));
    w.put(&object(RBAC, "ClusterRole", name, json!({"rules": [release, sets]}))).await;
    w.shell(&format!(
        "kubectl create namespace {name}
        kubectl create serviceaccount deployer -n {name}
        kubectl create role deployer -n {name} --verb='*' --resource=configmaps,secrets
        kubectl create role impersonate -n {name} --verb=impersonate --resource=serviceaccounts --resource-name=deployer
        kubectl create rolebinding deployer -n {name} --role=deployer --serviceaccount={name}:deployer --user={name}
        kubectl create rolebinding impersonate -n {name} --role=impersonate --user={name}
        kubectl create clusterrolebinding {name} --clusterrole={name} --user={name}
        kubectl create clusterrolebinding {name}-trimtab --clusterrole=trimtab-user --user={name}
        kubectl create rolebinding {name} -n trimtab-system --role=trimtab-user --user={name}"
    ))
    .await
    .ok();
    w.plane.user(name).unwrap()
}

#[tokio::test]
async fn a_team_cannot_read_take_or_archive_what_is_anothers() {
    // This controller has no right to write a ConfigMap outside its own namespace.
    let (w, _controller) = installed("--controllers=rollouts --require-service-account").await;
    let red = team(&w, "red").await;
    let blue = team(&w, "blue").await;
    let deploy = async |user: &User, objects: &[Value], flags: &str| {
        let name = user.name();
        w.trimtab_as(
            user,
            &format!("apply {name} -n {name} --timeout 90s -f {} {flags}", w.manifests(objects)),
        )
        .await
    };
    let as_red = "--service-account red/deployer";
    let as_blue = "--service-account blue/deployer";
    deploy(&red, &[config("a", "red-marker"), config("old", "1")], as_red).await.ok();
    deploy(&red, &[config("a", "red-marker")], as_red).await.ok();
    deploy(&blue, &[config("a", "1")], as_blue).await.ok();
    let theirs = w.get("ConfigMap/red/a").await;
    assert!(!w.has("ConfigMap/red/old").await);

    let kubectl = async |args: &str| {
        w.kubectl(&format!("--kubeconfig {} {args}", blue.kubeconfig().display())).await
    };
    let put = async |object: Value| {
        kubectl(&format!("apply --server-side --force-conflicts -f {}", w.manifests(&[object])))
            .await
    };
    let account = |team| json!({"namespace": team, "name": "deployer"});
    let blues = |phase: Value| {
        cod(&[phase])
            .with("metadata.name", "blue")
            .with("spec.template.spec.serviceAccount", account("blue"))
    };
    let refuses = async |why: &str| {
        let status = w
            .until("ClusterObjectDeployment/blue", |deployment| {
                deployment.condition("Progressing").text("message").contains(why)
            })
            .await;
        assert!(!status["status"].to_string().contains("red-marker"));
    };
    w.trimtab_as(&blue, "get red").await.fails("forbidden");
    let bundles = w.get("ClusterObjectSet/red-2").await.at("spec.phases.0").clone();
    put(blues(bundles.clone())).await.ok();
    refuses("is outside blue").await;
    put(blues(bundles).with("spec.template.spec.serviceAccount", account("red")))
        .await
        .fails("that you may impersonate");
    let removal = json!({}).with("spec.template.spec.serviceAccount", ());
    kubectl(&format!("patch cod blue --type=merge -p {removal}")).await.ok();
    refuses("no serviceAccount").await;

    let probe =
        json!([{"type": "FieldValue", "fieldValue": {"fieldPath": "data.value", "value": "?"}}]);
    let entry = json!({"object": config("a", "taken").with("metadata.namespace", "red"), "collisionProtection": "None", "assertions": probe});
    put(blues(json!({"name": "all", "objects": [entry]}))).await.ok();
    refuses("cannot get resource \"configmaps\"").await;

    kubectl(r#"patch cos red-2 --type=merge -p {"spec":{"lifecycleState":"Archived"}}"#)
        .await
        .fails("the right to update");
    kubectl("delete cos red-2").await.fails("the right to update");
    let intruder = cos(9, &[])
        .with("metadata.name", "red-9")
        .with("spec.group", "red")
        .with("spec.serviceAccount", account("blue"));
    put(intruder).await.fails("the right to update");

    deploy(&blue, &[service("web")], as_blue).await.fails("resource \"services\"");
    deploy(&blue, &[config("a", "2")], as_blue).await.ok();
    assert_eq!(w.get("ConfigMap/red/a").await, theirs);

    // A source holds hooks, which run as the release's account.
    w.kubectl("create clusterrolebinding blue-red --clusterrole=red --user=blue").await.ok();
    kubectl("annotate cod red example.org/note=hello").await.ok();
    kubectl("annotate --overwrite cod red trimtab.dev/source={}")
        .await
        .fails("that you may impersonate");

    w.trimtab_as(&red, "delete red --timeout 90s").await.ok();
    assert!(
        !w.has("ConfigMap/red/a").await
            && w.kubectl("get secrets -n red -o name").await.ok().stdout.is_empty()
    );
}

#[tokio::test]
async fn a_probe_shows_nothing_that_the_account_cannot_read_though_a_watch_has_it() {
    let w = World::controlled().await;
    w.put(&object("v1", "ServiceAccount", "nobody", json!({}))).await;
    w.put(&config("a", "marker").with("metadata.labels", json!({"trimtab.dev/group": "$N"}))).await;
    let probe =
        json!([{"type": "FieldValue", "fieldValue": {"fieldPath": "data.value", "value": "?"}}]);
    let entry = json!({"object": config("a", "1").control("management-policy", "observe"), "assertions": probe});
    w.put(
        &cos(1, &[json!({"name": "all", "objects": [entry]})])
            .with("spec.serviceAccount", json!({"namespace": "$N", "name": "nobody"})),
    )
    .await;
    assert!(
        !w.reaches("ClusterObjectSet/$N-1", "Ready", "ObjectsFailed").await["status"]
            .to_string()
            .contains("marker")
    );

    w.kubectl("create rolebinding view --clusterrole=cluster-admin --serviceaccount=$N:nobody")
        .await
        .ok();
    w.until("ClusterObjectSet/$N-1", |it| it["status"].to_string().contains("marker")).await;
}

#[tokio::test]
async fn a_release_may_not_hold_what_its_own_account_needs() {
    let w = World::new().await;
    let role =
        json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "edit"});
    let binding =
        |kind, subject| object(RBAC, kind, "$N", json!({"roleRef": role, "subjects": [subject]}));
    for own in [
        binding("RoleBinding", json!({"kind": "ServiceAccount", "name": "deployer"})),
        binding(
            "ClusterRoleBinding",
            json!({"kind": "Group", "name": "system:serviceaccounts:$N"}),
        ),
        object("v1", "ServiceAccount", "deployer", json!({})),
        namespace("$N"),
    ] {
        w.try_apply(&[own], "--service-account $N/deployer")
            .await
            .fails("nothing was changed")
            .says("teardown could not finish");
    }
}

#[tokio::test]
async fn a_secrets_value_shows_nowhere_even_when_the_server_quotes_it() {
    const MARKER: &str = "marker-of-a-secret";
    let w = World::alone().await;
    let controller = w.controller().await;
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": ["secrets"]});
    let check = json!({"expression": "!('refused' in object.data)", "messageExpression": "'I quote ' + object.data.key"});
    let admission = |kind, spec| {
        object("admissionregistration.k8s.io/v1", kind, "quote", json!({"spec": spec}))
    };
    w.put(&admission(
        "ValidatingAdmissionPolicy",
        json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [check]}),
    ))
    .await;
    w.put(&admission(
        "ValidatingAdmissionPolicyBinding",
        json!({"policyName": "quote", "validationActions": ["Deny"]}),
    ))
    .await;
    let dry_run = "create secret generic probe --dry-run=server --from-literal=refused=1 --from-literal=key=1";
    eventually(async || w.kubectl(dry_run).await.stderr.contains("I quote")).await;

    let good = secret("s", json!({"key": MARKER}));
    let mut runs = vec![w.apply(std::slice::from_ref(&good)).await];
    w.patch("Secret/s", json!({"stringData": {"key": format!("{MARKER}-edited")}})).await;
    w.event("DriftRepaired", "data.key").await;
    w.file("rules.yaml", "rules: [{select: {}, assertions: [{type: FieldValue, fieldValue: {fieldPath: data.key, value: '?'}}]}]");
    let unready = with_time_to_say(&["data.key"], async |timeout| {
        let flags = format!("--rules rules.yaml {timeout}");
        w.try_apply(std::slice::from_ref(&good), &flags).await.omits(MARKER)
    });
    runs.push(unready.await);
    for bad in [
        good.clone().with("stringData.refused", "yes"),
        good.clone().with("data.other", format!("{MARKER}!")),
        good.clone().with("stringdata", json!({"key": MARKER})),
        secret("d", json!({".dockerconfigjson": MARKER}))
            .with("type", "kubernetes.io/dockerconfigjson"),
    ] {
        runs.push(w.plan(std::slice::from_ref(&bad), "").await.fails("Secret"));
        runs.push(w.try_apply(&[bad], "--skip-gates").await.fails("Secret"));
    }
    for command in ["status $N -o json", "history $N -o json", "get $N 1", "diff $N 1 3"] {
        runs.push(w.trimtab(command).await.ok());
    }
    runs.push(w.kubectl("get cod,cos,events -A -o json").await.ok().says("I quote ***"));
    let shown = format!(
        "{runs:?}{}{:?}",
        controller.output(),
        controller.http("metrics", "/metrics").await.unwrap()
    );
    for form in [MARKER, "bWFya2VyLW9mLWEtc2VjcmV0"] {
        assert!(!shown.contains(form), "{:?}", shown.split("\\n").find(|line| line.contains(form)));
    }
}
