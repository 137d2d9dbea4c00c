//! `plan --out`, `apply --plan` and `apply --plan-hash`.

use std::{collections::BTreeSet, os::unix::fs::PermissionsExt};

use super::*;
use crate::charts::{chart, probe, probed};

async fn the_writes_of_a_saved_plan_are_its_steps_with_the_values_that_it_drew(scope: ApiScope) {
    let w = World::new().await.in_scope(scope).await;
    let frozen = |value| config("frozen", value).with("immutable", true).control("replace", "true");
    let hook = job("migrate", "v1").hook("pre-upgrade");
    let releases = [
        vec![config("same", "1"), config("dropped", "1"), frozen("1"), deployment("web", "v1")],
        vec![config("same", "1"), config("new", "1"), frozen("2"), deployment("web", "v2"), hook],
    ];
    for objects in releases {
        chart(&w, &objects);
        probe(&w, "random", "randAlphaNum 20");
        w.file("chart/templates/NOTES.txt", "Welcome");
        // It takes the place of a file that anyone could read.
        let file = w.file("shop.plan", "");
        let mut audit = w.audit().await;
        let run = w.trimtab("plan $R -n $N --helm ./chart --set a=b --out shop.plan -o json").await;
        let plan = run.says("shop.plan holds the values of Secrets").json();
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        assert!(all_writes(&mut audit).await.is_empty());

        std::fs::remove_dir_all(file.with_file_name("chart")).unwrap();
        w.trimtab("apply $R --plan shop.plan --dry-run").await.ok().says(plan.text("planHash"));
        w.trimtab("apply $R --plan shop.plan").await.ok().says("Welcome");
        let steps = plan.items("changes").iter().flat_map(|change| {
            let verbs: &[_] = match change.text("action") {
                "delete" => &["Delete"],
                "replace" => &["Delete", "Patch"],
                _ => &["Patch"],
            };
            let target = format!("{}s/{}", change.text("kind").to_lowercase(), change.text("name"));
            verbs.iter().map(move |verb| format!("{verb} {target}"))
        });
        let written = managed_writes(&mut audit).await;
        assert_eq!(BTreeSet::from_iter(written), steps.collect());
        let random = plan.items("changes").iter().find(|it| it["name"] == "random").unwrap();
        assert_eq!(probed(&w, "random").await, random.text("fields.0.after"));
        w.trimtab("values $R").await.ok().says("a: b");
        w.trimtab("apply $R --plan shop.plan").await.fails("it has been applied already");
    }
}
in_both_scopes!(the_writes_of_a_saved_plan_are_its_steps_with_the_values_that_it_drew);

#[tokio::test]
async fn a_saved_plan_is_refused_for_each_way_of_being_stale() {
    let w = World::new().await;
    let password = |value: &str| secret("password", json!({"key": value}));
    let old = [
        config("same", "1"),
        config("changed", "1"),
        config("dropped", "1"),
        password("one"),
        deployment("web", "v1"),
        crd_of(&[]),
    ];
    let new = [
        config("same", "1"),
        config("changed", "2"),
        config("new", "1"),
        password("two"),
        deployment("web", "v2"),
    ];
    let edit = |name| {
        format!("kubectl -n $N patch configmap {name} -p '{{\"data\":{{\"value\":\"edited\"}}}}'")
    };
    let recreate = "kubectl -n $N get configmap changed -o yaml --show-managed-fields >copy.yaml; kubectl replace --force -f copy.yaml";
    let apply = |objects: &[Value]| format!("trimtab apply {}", w.input(objects));
    let theirs = w.manifests(&[widget("theirs", json!({}))]);
    let ways = [
        (edit("changed"), "ConfigMap $N/changed: data.value has changed"),
        (edit("dropped"), "ConfigMap $N/dropped: data.value has changed"),
        (edit("same"), "ConfigMap $N/same: it has changed, and the plan has no step to update it"),
        (
            r#"kubectl -n $N patch secret password -p '{"stringData":{"key":"secret-marker"}}'"#
                .to_owned(),
            "data.key has changed",
        ),
        (recreate.to_owned(), "it has been deleted and made again"),
        (
            "kubectl -n $N delete configmap changed".to_owned(),
            "the step is now to create it, not to update it",
        ),
        (
            "kubectl -n $N delete configmap dropped".to_owned(),
            "there is no longer anything to delete",
        ),
        (
            "kubectl -n $N annotate configmap dropped helm.sh/resource-policy=keep".to_owned(),
            "the step is now to keep it",
        ),
        (
            "kubectl -n $N create configmap new".to_owned(),
            "ConfigMap $N/new: there is no longer anything to create",
        ),
        (format!("kubectl -n $N apply -f {theirs}"), "the plan does not have this loss"),
        ("trimtab pause $N configmap/changed".to_owned(), "it is now held"),
        (
            r#"kubectl patch cod $N --type merge -p '{"spec":{"guardData":true}}'"#.to_owned(),
            "the release's guardData has changed",
        ),
        (apply(&[&old[..], &[config("other", "1")]].concat()), "the release is now at revision 2"),
        (
            format!("trimtab delete $N --allow-destroy; {}", apply(&old)),
            "deleted and installed again",
        ),
        ("trimtab delete $N --allow-destroy".to_owned(), "the release has been deleted"),
    ];
    let undo = "trimtab resume $N configmap/changed; kubectl -n $N delete --ignore-not-found configmap/new; kubectl -n $N delete --all widgets.$N.example.org; kubectl -n $N annotate configmap --all helm.sh/resource-policy-";
    for (change, why) in ways {
        w.try_apply(&old, "--allow-destroy").await.ok();
        w.plan(&new, "--out shop.plan --allow-destroy").await.ok();
        w.shell(&change).await.ok();
        let mut audit = w.audit().await;
        w.trimtab("apply $N --plan shop.plan")
            .await
            .fails("the plan is stale")
            .says(why)
            .omits("secret-marker");
        assert!(all_writes(&mut audit).await.is_empty(), "{why}");
        if ["new", "loss", "held", "keep"].iter().any(|it| why.contains(it)) {
            w.shell(undo).await.ok();
        }
    }

    w.plan(&old, "--out shop.plan").await.ok();
    w.apply(&[config("same", "1")]).await;
    w.trimtab("apply $N --plan shop.plan").await.fails("the release has been installed");

    // What the plan would not write does not matter, and nor does a status.
    w.apply(&old[..5]).await;
    w.plan(&[&new[..4], &[deployment("web", "unready")]].concat(), "--out shop.plan").await.ok();
    w.patch(
        "ConfigMap/changed",
        json!({"data": {"theirs": "1"}, "metadata": {"labels": {"team": "a"}}}),
    )
    .await;
    w.patch("Deployment/web", json!({"status": {"collisionCount": 3}})).await;
    w.patch(COD, json!({"status": {"pendingCount": 9}})).await;
    let plan = w.file("beside", "").with_file_name("shop.plan");
    drop(w.detained(&w.user, &format!("apply $N --plan {}", plan.display())).await);
    // It was cut off, and is run again.
    w.node.set(trimtab_testenv::PodState::healthy);
    w.trimtab("apply $N --plan shop.plan").await.ok();
    assert!(!w.has("ConfigMap/dropped").await);
}

#[tokio::test]
async fn a_saved_plan_is_bound_to_its_cluster_and_release_and_refused_if_damaged() {
    let (w, elsewhere) = (World::new().await, World::controlled().await);
    let objects = [secret("s", json!({"key": "secret-marker"}))];
    let file = w.file("shop.plan", "");
    w.plan(&objects, "--out shop.plan").await.ok();
    let text = std::fs::read_to_string(&file).unwrap();
    let mut audit = w.audit().await;
    w.trimtab("apply other --plan shop.plan").await.fails("the plan is for the release $N");
    w.trimtab("apply $N -n default --plan shop.plan")
        .await
        .fails("the plan is for the namespace $N");
    w.trimtab_as(&elsewhere.user, "apply $N --plan shop.plan").await.fails("another cluster");
    w.trimtab("apply $N --plan shop.plan --adopt").await.fails("cannot be used with");
    w.trimtab(&format!("apply $N --plan shop.plan --plan-hash {:032}", 0))
        .await
        .fails("does not have the hash");
    w.plan(&objects, "--out .").await.fails("not a regular file");
    for damaged in [
        String::new(),
        text[..text.len() / 2].to_owned(),
        text.replace(r#""adopt":false"#, r#""adopt":true"#),
        text.replacen("H4sI", "H4sJ", 1),
        objects[0].to_string(),
    ] {
        assert_ne!(damaged, text);
        w.file("damaged.plan", &damaged);
        w.trimtab("apply $N --plan damaged.plan")
            .await
            .fails("damaged.plan is damaged")
            .omits("secret-marker");
    }
    w.file("newer.plan", &text.replace(r#""format":1"#, r#""format":2"#));
    w.trimtab("apply $N --plan newer.plan").await.fails("from a newer trimtab");
    assert!(all_writes(&mut audit).await.is_empty());

    // As a tool may hand it over that has decrypted it, or has indented it.
    let indented = format!("{:#}", serde_json::from_str::<Value>(&text).unwrap());
    w.file("indented.plan", &format!("\u{feff}{}", indented.replace('\n', "\r\n")));
    w.shell("trimtab apply $N --plan - <indented.plan").await.ok();
    assert!(w.has("Secret/s").await);
}

#[tokio::test]
async fn a_plan_hash_lets_only_that_plan_go_ahead() {
    let w = World::new().await;
    let release = |value| [config("a", value), config("b", "1")];
    let hash = async |value| {
        format!("--plan-hash {}", w.plan(&release(value), "-o json").await.json().text("planHash"))
    };
    let refuses = async |value, hash: &str| {
        let mut audit = w.audit().await;
        w.try_apply(&release(value), hash).await.fails("no longer has the hash");
        assert!(all_writes(&mut audit).await.is_empty());
    };
    w.try_apply(&release("1"), &hash("1").await).await.ok();
    let (upgrade, nothing) = (hash("2").await, hash("1").await);
    refuses("3", &upgrade).await;
    w.try_apply(&release("1"), &nothing).await.ok();
    w.delete("ConfigMap/b").await;
    refuses("2", &upgrade).await;
    refuses("1", &nothing).await;
    w.try_apply(&release("1"), &hash("1").await).await.ok();
    w.try_apply(&release("2"), &upgrade).await.ok();
    w.try_apply(&release("2"), "--plan-hash=").await.fails("32 digits");

    // An approval is of the very values that were drawn.
    chart(&w, &[]);
    probe(&w, "random", "randAlphaNum 20");
    w.file("rules.yaml", "mode: Approve");
    let input = "$N -n $N --helm ./chart --rules rules.yaml";
    let plan = w.trimtab(&format!("plan {input} -o json")).await.json();
    let apply = format!("apply {input} --plan-hash {}", plan.text("planHash"));
    w.trimtab(&apply).await.fails("Save the plan with --out");
}
