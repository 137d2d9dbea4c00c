//! `trimtab plan` shows what `apply` would write.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::{objects::*, world::*};

#[tokio::test]
async fn a_plan_shows_fields_masks_secrets_and_stores_nothing() {
    let w = World::new().await;
    let old = [
        config("a", "1"),
        config("dropped", "1"),
        secret("s", json!({"same": "x", "key": "first-value"})),
    ];
    w.apply(&old).await;
    assert_eq!(w.plan(&old, "--exit-code").await.code, Some(0));

    let mut audit = w.audit().await;
    let legacy = service("legacy").annotated("service.kubernetes.io/topology-aware-hints", "auto");
    let new = [config("a", "2"), secret("s", json!({"same": "x", "key": "other-value"})), legacy];
    let run = w.plan(&new, "--exit-code").await;
    assert_eq!(run.code, Some(1));
    let run = run
        .says("data.value")
        .says("data.key")
        .omits("data.same")
        .says("ConfigMap $N/dropped")
        .says("deprecated");
    run.omits("-value").omits("Zmlyc3QtdmFsdWU").omits("b3RoZXItdmFsdWU");
    assert_eq!(w.plan(&[config("a", "1").with("stray", 1)], "--exit-code").await.code, Some(2));
    assert!(all_writes(&mut audit).await.is_empty());
}

fn random_manifest(random: &mut fastrand::Rng, n: usize) -> Value {
    let name = format!("o{n}");
    let value = random.u8(..2).to_string();
    let object = match n % 4 {
        0 => config(&name, &value),
        1 => secret(&name, json!({"key": value})),
        2 => config(&name, &value).with("immutable", true).control("replace", "true"),
        _ => service(&name).with("metadata.labels.value", value),
    };
    match (n, random.u8(..8)) {
        (_, 0) => object.control("wave", "1"),
        (0..2, 1) => object.control("deletion-policy", "orphan"),
        (0..2, 2) => object.control("management-policy", "observe-create-update"),
        (0..2, 3) => object.control("management-policy", "observe"),
        _ => object,
    }
}

#[tokio::test]
async fn the_steps_of_a_plan_are_the_writes_of_its_apply() {
    let mut actions = BTreeSet::new();
    for seed in 0..3 {
        let w = World::new().await;
        let mut random = fastrand::Rng::with_seed(seed);
        for round in 0..8 {
            let mut objects: Vec<_> = (0..8).map(|n| random_manifest(&mut random, n)).collect();
            objects.retain(|_| random.u8(..4) > 0);
            objects.push(config("always", "1"));
            let victim = format!("ConfigMap/o{}", random.usize(..2) * 4);
            match (w.has(&victim).await, random.u8(..3)) {
                (true, 0) => w.delete(&victim).await,
                (true, 1) => drop(w.patch(&victim, json!({"data": {"value": "edited"}})).await),
                _ => {}
            }

            let plan = w.plan(&objects, "--adopt -o json").await.json();
            let mut planned = Vec::new();
            for change in plan.items("changes").iter().filter(|it| it["held"].is_null()) {
                let target =
                    format!("{}s/{}", change.text("kind").to_lowercase(), change.text("name"));
                let verbs: &[_] = match change.text("action") {
                    "delete" => &["Delete"],
                    "replace" => &["Delete", "Patch"],
                    _ => &["Patch"],
                };
                planned.extend(verbs.iter().map(|verb| format!("{verb} {target}")));
                actions.insert(change.text("action").to_owned());
            }
            let mut audit = w.audit().await;
            w.try_apply(&objects, "--adopt --allow-destroy").await.ok();
            let written = BTreeSet::from_iter(managed_writes(&mut audit).await);
            assert_eq!(
                BTreeSet::from_iter(planned),
                written,
                "seed {seed}, round {round}: {plan:#}"
            );
        }
    }
    assert_eq!(Vec::from_iter(actions), ["adopt", "create", "delete", "keep", "replace", "update"]);
}
