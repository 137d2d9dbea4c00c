//! Manifests as charts and people write them.

use serde_json::{Value, json};

use crate::{objects::*, world::*};

#[tokio::test]
async fn octal_modes_and_helms_preamble_are_read_as_meant() {
    let w = World::new().await;
    let volumes = json!([{"name": "v", "secret": {"secretName": "s", "defaultMode": "MODE", "items": [{"key": "k", "path": "k", "mode": "ITEM"}]}}]);
    let text = deployment("web", "v1").with("spec.template.spec.volumes", volumes).to_string();
    let text = text.replace("\"MODE\"", " 0400").replace("\"ITEM\"", " 0o644");
    w.file("a.yaml", &format!("Pulled: example.org/shop:1\nDigest: sha256:00\n---\n{text}"));
    w.trimtab("apply $N -n $N -f a.yaml").await.ok();
    let volume = w.get("Deployment/web").await.at("spec.template.spec.volumes.0.secret").clone();
    assert_eq!((volume.at("defaultMode"), volume.at("items.0.mode")), (&json!(256), &json!(420)));
}

#[tokio::test]
async fn nulls_are_dropped_unless_the_schema_allows_them() {
    let w = World::new().await;
    let objects = [
        crd(
            json!({"a": {"type": "string"}, "b": {"type": "string", "nullable": true, "default": "x"}}),
        ),
        widget("w", json!({"a": null, "b": null})),
        deployment("web", "v1")
            .with(&format!("{CONTAINER}.resources.limits"), json!({"cpu": null, "memory": "1Gi"})),
    ];
    w.plan(&objects, "")
        .await
        .ok()
        .says("nulls are not sent: .spec.template.spec.containers[0].resources.limits.cpu");
    w.apply(&objects).await;
    assert_eq!(w.get("Widget/w").await["spec"], json!({"b": null}));
    assert_eq!(
        *w.get("Deployment/web").await.at(CONTAINER).at("resources.limits"),
        json!({"memory": "1Gi"})
    );
    w.assert_quiet(&objects).await;

    // Server-side apply makes a null of its own, of a map whose last field is dropped.
    w.apply(&[crd(json!({"a": {"type": "string"}})), widget("w", json!({"a": "1"}))]).await;
    w.apply(&[crd(json!({"a": {"type": "string"}})), widget("w", json!({}))]).await;
    assert_eq!(w.get("Widget/w").await["spec"], json!({}));
}

#[tokio::test]
async fn the_last_variable_wins_and_other_malformed_objects_fail_at_once() {
    let w = World::new().await;
    let twice = json!([{"name": "A", "value": "1"}, {"name": "A", "value": "2"}]);
    let cron =
        cron_job("c", "v1").with(&format!("spec.jobTemplate.{CONTAINER}.env"), twice.clone());
    w.apply(&[deployment("web", "v1").with(&format!("{CONTAINER}.env"), twice), cron])
        .await
        .says("A is set twice");
    assert_eq!(
        w.get("Deployment/web").await.at(CONTAINER)["env"],
        json!([{"name": "A", "value": "2"}])
    );
    assert_eq!(w.get("CronJob/c").await.at("spec.jobTemplate").at(CONTAINER).items("env").len(), 1);

    for (bad, field) in [
        (
            service("bad")
                .with("spec.ports", json!([{"name": "a", "port": 80}, {"name": "b", "port": 80}])),
            "spec.ports",
        ),
        (deployment("bad", "v1").with("spec.stray", 1), "spec.stray"),
        (config("bad", "1").with("data.value", 1), "data.value"),
    ] {
        let w = World::new().await;
        let mut audit = w.audit().await;
        let bad = [bad];
        w.try_apply(&bad, "").await.fails("nothing was changed").says("$N/bad").says(field);
        // Past the check, it is sent once.
        let run = w.try_apply(&bad, "--skip-gates").await;
        run.fails("InvalidSpecification").says("$N/bad").says(field);
        assert_eq!(managed_writes(&mut audit).await.len(), 1);
    }
}

#[tokio::test]
async fn an_object_has_one_name_and_one_identity() {
    let w = World::new().await;
    let generated = job("x", "v1").with("metadata", json!({"generateName": "x-"}));
    w.try_apply(&[generated], "").await.fails("generateName");

    w.put(&crd(json!({})).with("spec.scope", "Cluster")).await;
    w.list("Widget").await;
    let role = object("rbac.authorization.k8s.io/v1", "ClusterRole", "$N", json!({}));
    let placed = |namespace: Value| {
        [role.clone(), widget("w", json!({}))]
            .map(|object| object.with("metadata.namespace", namespace.clone()))
    };
    w.apply(&placed(json!("a"))).await;
    let mut audit = w.audit().await;
    w.apply(&placed(json!("b"))).await;
    w.apply(&placed(Value::Null)).await;
    assert_eq!(managed_writes(&mut audit).await, [""; 0]);
}

#[tokio::test]
async fn a_second_namespace_is_not_taken_for_an_upgrade() {
    let w = World::new().await;
    let file = w.manifests(&[config("a", "1")]);
    w.trimtab(&format!("apply $N -n $N -f {file}")).await.ok();
    w.trimtab(&format!("apply $N -n $N-b --create-namespace -f {file}"))
        .await
        .fails("its name is cluster-wide");
    assert!(w.has("ConfigMap/a").await && !w.has("Namespace/$N-b").await);
}

#[tokio::test]
async fn every_character_arrives_as_it_is() {
    let w = World::new().await;
    let odd = String::from_iter(('\0'..='\u{a0}').chain([
        '\u{2028}',
        ' ',
        '\u{2029}',
        ' ',
        '\u{feff}',
        '\u{fffe}',
        '\u{ffff}',
        '\u{10ffff}',
    ]));
    let values = ["Ã\u{85}land", "a \u{2028} b", &odd];
    for (n, value) in values.into_iter().enumerate() {
        let objects = [
            config("a", value).annotated("example.org/note", value),
            crd_of(&["a"]),
            widget("w", json!({"a": value})),
        ];
        w.file(
            "all.json",
            &json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string(),
        );
        w.trimtab(&format!("apply $N -n $N -f all.json --message a\u{9b}{n}")).await.ok();
        let live = w.get("ConfigMap/a").await;
        assert_eq!([live.text("data.value"), w.get("Widget/w").await.text("spec.a")], [value; 2]);
        assert_eq!(live["metadata"]["annotations"]["example.org/note"], value);
        assert_eq!(
            w.trimtab("history $N -o json").await.json()[n]["message"],
            format!("a\u{9b}{n}")
        );
    }

    // An object that is written inline passes through the revision as well.
    let w = World::controlled().await;
    w.put(&cod(&[phase("all", &[config("a", &odd)])])).await;
    w.rolled_out().await;
    assert_eq!(w.get("ConfigMap/a").await.text("data.value"), odd);
}
