//! What a sync does not undo, and what it does not do without a person.

use super::*;

#[tokio::test]
async fn a_rollback_and_a_pause_hold_and_an_apply_by_hand_needs_the_sync_to_be_paused() {
    let team = Team::new().await;
    let write = |a, b| {
        team.stack(&[team.release("a", &[config("a", a)]), team.release("b", &[config("b", b)])])
    };
    let values = async || [probed(&team, "a").await, probed(&team, "b").await];
    write("1", "1");
    team.create("").await.ok();
    write("2", "1");
    team.push().await.ok();

    team.trimtab("rollback $N/a").await.ok().says("until the release's input changes");
    let sync = team.until_state("Differs").await;
    assert_eq!([sync.reason("Ready"), sync.reason("Converged")], ["Applied", "Pending"]);
    write("2", "2");
    team.trimtab("stack plan").await.ok().says("held, though git differs");
    team.push().await.ok().says("rolled back, and so not as in git: $N/a");
    assert_eq!(values().await, ["1", "2"]);

    team.trimtab("pause $N/b").await.ok();
    write("3", "3");
    team.push().await.fails("waits for the pause of $N/b");
    assert_eq!(values().await, ["3", "2"]);
    team.trimtab("resume $N/b").await.ok();
    team.until_state("Synced").await;
    assert_eq!(values().await, ["3", "3"]);

    let by_hand = format!(
        "apply $N/a --service-account deployer -f {}",
        team.manifests(&[config("a", "hand")])
    );
    team.trimtab(&by_hand).await.fails("trimtab sync pause $N/$N");
    team.trimtab("stack apply").await.fails("is synced from git by $N/$N");
    team.trimtab("sync pause $R").await.ok();
    team.trimtab(&by_hand).await.ok();
    write("3", "4");
    team.push().await.fails("the sync is paused");
    assert_eq!(values().await, ["hand", "3"]);
    team.trimtab("sync resume $R").await.ok();
    assert_eq!(values().await, ["3", "4"]);
}

#[tokio::test]
async fn an_automatic_rollback_holds_and_keeps_back_what_needs_the_release() {
    let team = Team::new().await;
    let write = |image, value| {
        team.stack(&[
            team.release("db", &[job(&format!("migrate-{image}"), image)])
                .with("rules.onFailure", "RollBack"),
            team.release("web", &[config("web", value)]).with("needs", json!(["db"])),
        ]);
    };
    write("v1", "1");
    team.create("").await.ok();
    let applied = team.status().await["appliedCommit"].clone();
    write("fails", "2");
    // The revision "is stuck" or "has failed", by whether its driver has given it up yet.
    let failed = team.push().await.fails("Failed: $N/db: db-2 ");
    failed.says("Job $N/migrate-fails: BackoffLimitExceeded").says("rolled back");

    team.push().await.fails("stays so until its input changes");
    assert_eq!((team.revision("db").await, probed(&team, "web").await), (json!(3), "1".to_owned()));
    assert_eq!(team.status().await["appliedCommit"], applied);
    write("v2", "2");
    team.push().await.ok();
    assert_eq!(probed(&team, "web").await, "2");
}

fn exits_with(run: Run, code: i32) -> Run {
    assert_eq!(run.code, Some(code), "{run:#?}");
    run
}

#[tokio::test]
async fn observe_and_approve_show_the_plan_that_a_laptop_sees() {
    let team = Team::new().await;
    team.stack(&[
        team.release("a", &[config("a", "1"), secret("s", json!({"key": "first-secret"}))])
    ]);
    team.create("--mode Observe").await.ok().says("only observes");
    team.trimtab("sync plan $R").await.ok().says("ConfigMap").omits("first-secret");
    assert!(!team.has("ObjectDeployment/a").await);
    let hash = async || team.status().await.text("waiting.planHash").to_owned();
    team.trimtab(&format!("sync approve $R {}", hash().await)).await.fails("does not help");

    team.patch(SYNC, json!({"spec": {"mode": "Approve"}})).await;
    team.reaches(SYNC, "Ready", "AwaitingApproval").await;
    let first = hash().await;
    team.trimtab(&format!("sync approve $R {first}")).await.ok().says("Synced:");
    assert!(!team.has("Secret/trimtab-sync-plan-$N").await);

    team.release("a", &[config("a", "2"), secret("s", json!({"key": "second-secret"}))]);
    let on_laptop = team.trimtab("stack plan -o json").await.json();
    exits_with(team.push().await, 3).says(on_laptop.text("planHash"));
    let stored = team.trimtab("sync plan $R -o json").await.omits("second-secret").json();
    assert_eq!(stored["releases"], on_laptop["releases"]);
    team.trimtab(&format!("sync approve $R {}", "0".repeat(32)))
        .await
        .fails("is not the plan that waits");
    assert_eq!(probed(&team, "a").await, "1");
    team.trimtab(&format!("sync approve $R {}", hash().await)).await.ok();
    assert_eq!(probed(&team, "a").await, "2");
    team.push().await.ok();
}

#[tokio::test]
async fn a_loss_and_a_prune_of_most_releases_wait_and_a_deleted_sync_leaves_all_running() {
    let team = Team::new().await;
    let [a, b, c] = ["a", "b", "c"].map(|name| team.release(name, &[config(name, "1")]));
    let data = |claims: &[&str]| {
        team.release(
            "data",
            &Vec::from_iter(
                claims.iter().map(|name| idle_claim(name)).chain([config("data", "1")]),
            ),
        )
    };
    let approve = async || {
        team.trimtab(&format!("sync approve $R {}", team.status().await.text("waiting.planHash")))
            .await
    };
    team.stack(&[a.clone(), b.clone(), c.clone(), data(&["one", "two"])]);
    team.create("--prune").await.ok();

    // An approval fetches first, so it cannot let a commit through that git has taken back.
    data(&["two"]);
    exits_with(team.push().await, 3);
    data(&["one", "two"]);
    team.commit().await;
    approve().await.ok();
    assert!(team.is_intact("PersistentVolumeClaim/one").await && team.revision("data").await == 1);

    data(&["two"]);
    team.patch(SYNC, json!({"spec": {"approvedPlan": null}})).await;
    exits_with(team.push().await, 3).says("would lose data");
    assert_eq!(team.get(SYNC).await.reason("Stalled"), "Stuck");
    assert!(team.is_intact("PersistentVolumeClaim/one").await);
    approve().await.ok();
    team.gone("PersistentVolumeClaim/one").await;
    let emptied = data(&[]);
    exits_with(team.push().await, 3);
    let plan = team.trimtab("sync plan $R -o json").await.json();
    let ids = Vec::from_iter(plan.items("releases").iter().flat_map(|it| it.items("lossIds")));
    team.stack(&[a.clone(), b, c, emptied.with("rules.allowLosses", json!(ids))]);
    team.push().await.ok();
    team.gone("PersistentVolumeClaim/two").await;

    // A second sync of the stack is refused, and takes over with no rollout once the first has gone.
    let second = format!(
        "sync create $N/other --url {} --secret git --service-account deployer --prune",
        team.url().await
    );
    team.trimtab(&second).await.fails("is synced by $N/$N too");
    team.trimtab("sync delete $R").await.ok();
    team.trimtab("sync now $N/other").await.ok().omits("rolled out");
    assert_eq!(team.revision("a").await, 1);

    team.stack(&[a]);
    team.commit().await;
    exits_with(team.trimtab("sync now $N/other").await, 3)
        .says("removes most of the stack's releases");
    assert!(team.has("ConfigMap/b").await);
    let hash = team.get("StackSync/other").await.text("status.waiting.planHash").to_owned();
    team.trimtab(&format!("sync approve $N/other {hash}")).await.ok().says("deleted");
    assert_eq!([team.has("ConfigMap/a").await, team.has("ConfigMap/b").await], [true, false]);
}

#[tokio::test]
async fn only_the_releases_that_the_spec_names_are_adopted_and_one_that_has_left_is_free() {
    let team = Team::new().await;
    chart(&team, &[config("{{ .Release.Name }}", "1")]);
    team.helm("install web ./chart").await.ok();
    let (uid, other) =
        (team.get("ConfigMap/web").await.uid().to_owned(), team.release("a", &[config("a", "1")]));
    team.stack(&[of_chart("web", json!({})), other]);
    team.create("").await.fails("spec.adopt.releases");
    team.patch(SYNC, json!({"spec": {"adopt": {"releases": ["$N/web"]}}})).await;
    team.now().await.ok();
    assert_eq!(team.get("ConfigMap/web").await.uid(), uid);
    team.helm("list -q").await.ok().omits("web");

    team.stack(&[of_chart("web", json!({}))]);
    team.push().await.ok().says("it has left the file");
    let file = team.manifests(&[config("a", "2")]);
    team.trimtab(&format!("apply $N/a --service-account deployer -f {file}")).await.ok();
}

#[tokio::test]
async fn an_emptied_release_is_refused_and_a_prune_leaves_the_password_of_a_claim_that_stays() {
    let team = Team::new().await;
    let claims = json!([{"metadata": {"name": "data"}, "spec": claim("data")["spec"]}]);
    let container =
        json!([{"name": "main", "image": "v1", "envFrom": [{"secretRef": {"name": "db"}}]}]);
    let set = workload("StatefulSet", "db", "v1")
        .with("spec.replicas", 0)
        .with("spec.volumeClaimTemplates", claims);
    let secrets = ["db", "unused"].map(|name| secret(name, json!({"password": "1"})));
    let db = team.release(
        "db",
        &[&secrets[..], &[set.with("spec.template.spec.containers", container)]].concat(),
    );
    let web = team.release("web", &[config("web", "1")]).with("createNamespace", true);
    team.stack(&[db, web.clone()]);
    team.create("--prune").await.ok();
    team.stack(&[web]);
    team.push().await.ok();
    assert!(
        team.is_intact("Secret/db").await
            && !team.has("Secret/unused").await
            && !team.has("StatefulSet/db").await
    );

    team.release("web", &[config("web", "2")]);
    team.push().await.ok();
    team.trimtab("rollback $N/web").await.ok();
    exits_with(team.trimtab("stack plan --exit-code").await, 1).says("git differs");
    team.file("web.yaml", "");
    team.trimtab("render web -f web.yaml -n shop --create-namespace")
        .await
        .fails("web.yaml: no objects");
    team.push().await.fails("web.yaml: no objects");
}
