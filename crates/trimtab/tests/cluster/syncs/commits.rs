//! What a commit costs, and what becomes of one that is bad.

use super::*;

/// A chart whose ConfigMap is named after its release, and differs with each rendering.
fn random_chart(team: &Team) {
    let data = json!({"value": "{{ .Values.value }}", "drawn": "{{ randAlphaNum 12 }}"});
    chart(team, &[object("v1", "ConfigMap", "{{ .Release.Name }}", json!({"data": data}))]);
}

#[tokio::test]
async fn only_a_release_whose_input_has_changed_is_rendered_also_after_a_restart() {
    let mut team = Team::new().await;
    random_chart(&team);
    team.file("a-values.yaml", "value: one");
    team.file("overlay/kustomization.yaml", "resources: [../base]");
    team.file("base/kustomization.yaml", "resources: [c.yaml]");
    team.file("base/c.yaml", &config("c", "one").to_string());
    team.put(&secret("source", json!({"key": "first-secret"}))).await;
    team.stack(&[
        of_chart("a", json!({"values": ["a-values.yaml"], "set": {"place": "${vars.place}"}})),
        of_chart("b", json!({"valuesFrom": [{"secret": "source", "key": "key", "path": "value"}]})),
        json!({"name": "$N/c", "kustomize": "overlay"}),
    ]);
    team.file("trimtab.yaml", &format!("vars: {{place: nowhere}}\n{}", team.read("trimtab.yaml")));
    team.create("--var place=north").await.ok().says("$N/a").says("rolled out").says("Synced:");
    let revisions = async |team: &Team| {
        json!([team.revision("a").await, team.revision("b").await, team.revision("c").await])
    };
    assert!(team.take_helm_runs() > 0);

    // Neither a restart nor a commit that changes no release renders or writes anything.
    team.stop_controller().await;
    team.start_controller().await;
    team.now().await.ok();
    let mut audit = team.audit().await;
    team.file("a-values.yaml", "# A comment.\r\nvalue:   one\r\n");
    team.file("base/README.md", "");
    let commit = team.commit().await;
    team.now().await.ok();
    assert_eq!(team.status().await["appliedCommit"], commit);
    let writes = all_writes(&mut audit).await;
    assert_eq!(
        Vec::from_iter(writes.iter().filter(|it| it.resource != "stacksyncs").map(|it| &it.uri)),
        [""; 0]
    );
    // A laptop sees the same, with the sync's variables and account.
    team.trimtab("stack plan --exit-code --check").await.ok();
    assert_eq!(team.take_helm_runs(), 0);

    team.file("a-values.yaml", "value: two");
    team.file("base/c.yaml", &config("c", "two").to_string());
    team.push().await.ok().omits("$N/b");
    assert_eq!(revisions(&team).await, json!([2, 1, 2]));
    assert_eq!([probed(&team, "a").await, probed(&team, "c").await], ["two", "two"]);
    let commit = team.status().await.text("appliedCommit").to_owned();
    team.trimtab("history $N/a").await.ok().says(&format!("commit {}", &commit[..8]));

    team.put(&secret("source", json!({"key": "second-secret"}))).await;
    team.until("ConfigMap/b", |map| map.text("data.value") == "second-secret").await;
    team.now().await.ok();
    assert_eq!(revisions(&team).await, json!([2, 2, 2]));
    team.assert_repairs("ConfigMap/a").await;
}

#[tokio::test]
async fn a_chart_is_rendered_again_for_what_it_has_looked_up_or_is_about_to_be_given() {
    let team = Team::new().await;
    chart(&team, &[config("given", "{{ .Values.value }}")]);
    probe(
        &team,
        "found",
        r#"(lookup "v1" "ConfigMap" .Release.Namespace "other") | dig "data" "value" "none""#,
    );
    team.put(&config("other", "one")).await;
    let reader = of_chart(
        "reader",
        json!({"valuesFrom": [{"configMap": "source", "key": "value", "path": "value"}]}),
    );
    let releases = |value| {
        [
            team.release("source", &[config("source", value)]),
            reader.clone().with("needs", json!(["source"])),
        ]
    };
    team.stack(&releases("one"));
    team.create("").await.ok();

    team.stack(&releases("two"));
    let plan = team.trimtab("stack plan -o json").await.json();
    assert_eq!(Vec::from_iter(plan.items("releases").iter().map(|it| &it["newRevision"])), [2, 2]);
    team.push().await.ok();
    assert_eq!(probed(&team, "given").await, "two");

    team.put(&config("other", "two")).await;
    team.push().await.ok();
    assert_eq!(probed(&team, "found").await, "two");
    team.take_helm_runs();
    team.push().await.ok();
    assert_eq!(team.take_helm_runs(), 0);

    // What it looks up is changed by its need, in the same commit.
    team.release("source", &[config("source", "two"), config("other", "three")]);
    team.delete("ConfigMap/other").await;
    team.push().await.ok();
    team.release("source", &[config("source", "two"), config("other", "four")]);
    team.push().await.ok();
    assert_eq!(probed(&team, "found").await, "four");
}

#[tokio::test]
async fn a_newer_commit_overtakes_one_that_is_stuck_and_what_needs_it_waits() {
    let team = Team::new().await;
    let releases = |image, value| {
        [
            team.release("web", &[deployment("web", image)]),
            team.release("after", &[config("after", "1")]).with("needs", json!(["web"])),
            team.release("apart", &[config("apart", value)]),
        ]
    };
    team.stack(&releases("unready", "1"));
    team.create("--no-wait").await.ok();
    let sync = team.until(SYNC, |sync| sync.text("status.message").ends_with("/web")).await;
    assert_eq!([sync.reason("Ready"), sync.reason("Converged")], ["Progressing", "Pending"]);

    // A rollout that is under way is not taken for one that has ended.
    for object in ["Deployment/web", "ConfigMap/apart"] {
        team.until(object, Value::is_object).await;
    }
    team.trimtab("sync pause $R").await.ok();
    team.now().await.fails("its last rollout has not ended");
    assert!(team.status().await["appliedCommit"].is_null());
    team.trimtab("sync resume $R --no-wait").await.ok();

    team.stack(&releases("unready", "2"));
    team.commit().await;
    team.trimtab("sync now $R --no-wait").await.ok();
    team.until("ConfigMap/apart", |map| map.text("data.value") == "2").await;
    assert!(!team.has("ConfigMap/after").await);

    team.stack(&releases("v1", "2"));
    team.push().await.ok();
    assert!(team.has("ConfigMap/after").await);
    let results =
        Vec::from_iter(team.status().await.items("commits").iter().map(|it| it["result"].clone()));
    assert_eq!(results, ["Applied", "Superseded", "Superseded"]);
}

#[tokio::test]
async fn an_outage_or_a_bad_commit_changes_nothing_and_names_the_file_and_the_line() {
    let team = Team::new().await;
    let good = [team.release("a", &[config("a", "1")]), team.release("b", &[config("b", "1")])];
    team.stack(&good);
    team.create("--prune").await.ok();
    let (applied, mut audit) = (team.status().await["appliedCommit"].clone(), team.audit().await);

    // Each of these commits also changes a, and drops b.
    let changed = team.release("a", &[config("a", "2")]);
    team.stack(&[changed.clone(), json!({"name": "$N/c", "files": ["missing.yaml"]})]);
    team.push().await.fails("trimtab.yaml:5: $N/c: cannot read missing.yaml");
    let sync = team.get(SYNC).await;
    assert_eq!([sync.reason("Ready"), sync.reason("Stalled")], ["PlanFailed", "Stuck"]);
    chart(&team, &[config("c", "{{ fail `no luck` }}")]);
    team.stack(&[changed.clone(), of_chart("c", json!({}))]);
    team.push().await.fails("trimtab.yaml:5").says("templates/all.yaml:2").says("no luck");
    team.stack(&[changed.with("neds", json!([]))]);
    team.push().await.fails("trimtab.yaml:4: unknown key");
    team.file("folder/a.yaml", &config("a", "2").to_string());
    team.git("git init -q folder/inner; git -C folder/inner commit -q --allow-empty -m inner")
        .await;
    team.stack(&[json!({"name": "$N/a", "files": ["folder"]})]);
    team.push().await.fails("folder/inner/a-sync-fetches-no-submodule");
    team.git("rm trimtab.yaml").await;
    team.push().await.fails("cannot read trimtab.yaml");

    team.patch("Secret/git", json!({"stringData": {"password": "a-wrong-token"}})).await;
    let sync = team.until_state("Unreachable").await;
    assert_eq!([sync.reason("Ready"), sync.reason("Stalled")], ["ConnectionFailed", "NotStuck"]);
    team.now().await.fails("refuses the sync's credentials").omits("a-wrong-token");
    assert_eq!(team.status().await["appliedCommit"], applied);
    assert_eq!(managed_writes(&mut audit).await, [""; 0]);
    assert!(!team.controller().output().contains("a-wrong-token"));
}

#[tokio::test]
async fn a_poll_finds_a_force_push_and_otherwise_asks_the_cluster_nothing() {
    let team = Team::new().await;
    team.stack(&[team.release("a", &[config("a", "1")])]);
    team.commit().await;
    let (url, mut polls) = super::remotes::counting_server(&team).await;
    let flags = "--plain-http --branch main --service-account deployer --interval 1s";
    team.trimtab(&format!("sync create $R --url {url} {flags}")).await.ok();

    team.release("a", &[config("a", "2")]);
    let commit = team.git("git commit -qa --amend -m other; git rev-parse HEAD").await;
    team.until(SYNC, |sync| sync["status"]["appliedCommit"] == commit).await;
    assert_eq!(probed(&team, "a").await, "2");
    let mut await_polls = async |count| {
        let start = *polls.borrow_and_update();
        drop(polls.wait_for(|now| *now >= start + count).await.unwrap());
    };
    // What the rollout has set off comes to an end.
    await_polls(2).await;
    let mut audit = team.audit().await;
    await_polls(2).await;
    let requests = without_renewals(&mut audit).await;
    assert_eq!(
        Vec::from_iter(requests.iter().filter(|it| !is_about_lease(it)).map(|it| &it.uri)),
        [""; 0]
    );
}
