//! A sync's page.

use super::*;
use crate::syncs::{SYNC, Team};

#[tokio::test]
async fn a_syncs_page_has_its_commits_a_failure_what_differs_and_the_plan_that_waits() {
    let mut team = Team::new().await;
    let write = |team: &Team, value: &str| {
        let objects = [config("a", value), secret("s", json!({"key": format!("hidden-{value}")}))];
        team.stack(&[team.release("a", &objects), team.release("b", &[config("b", "1")])]);
    };
    write(&team, "first");
    team.create("").await.ok();
    let ui = Ui::start(&team).await;
    let checks = async |page: &Browser| {
        page.shows("#syncs", "Synced").await;
        follow(page, "#syncs th a").await;
        page.shows("#facts", &team.expand("/root/$N.git")).await;

        write(&team, "second");
        let commit = team.commit().await;
        let entry = format!("#commit-{commit}");
        team.now().await.ok();
        page.shows(&entry, "Applied").await;
        assert_eq!(
            page.text_of(&format!("{entry} .changed")).await.trim(),
            team.expand("$N/a, revision 2")
        );
        follow(page, &format!("{entry} .changed a")).await;
        page.shows("#review", "second").await;
        page.click("#tab-history").await;
        page.has("#revision-2 a.commit").await;
        follow(page, "#revision-2 a.commit").await;
        page.until(&format!("document.activeElement.id == 'commit-{commit}'")).await;

        team.trimtab("rollback $N/a").await.ok();
        page.shows("#state", "Differs").await;
        page.shows(&by_id(&team, "difference-$N/a"), "rolled back").await;
        follow(page, "#differences th a").await;
        page.shows("#notices", "It is not as in git").await;
        follow(page, "#notices a.sync").await;

        team.file("b.yaml", &format!("kind: [{}", markup("broken")));
        team.push().await.fails("b.yaml");
        page.shows("#notices .failing", "b.yaml").await;
        page.shows("#commits .failing", "b.yaml").await;
        assert_eq!(page.count("main :is(img, script)").await, 0);
        page.narrow().await;
        assert!(!page.scrolls_sideways().await);

        team.patch(SYNC, json!({"spec": {"mode": "Approve"}})).await;
        write(&team, "third");
        team.push().await.fails("approv");
        page.shows("#plan", "third").await;
        assert!(!page.0.source().await.unwrap().contains("hidden-"));
        run_offered(&team, page, "#notices").await.ok();
        page.shows("#state", "Synced").await;
        assert_eq!(page.count("#plan, #differences tr").await, 0);
    };
    ui.browse(&team, "/", checks).await;

    team.stop_controller().await;
    let checks = async |page: &Browser| page.shows("#state", "Stale, was Synced").await;
    ui.browse(&team, "/syncs/$R", checks).await;
}

#[tokio::test]
async fn a_release_that_was_skipped_behind_a_reverted_commit_no_longer_waits() {
    let team = Team::new().await;
    let write = |image: &str| {
        team.stack(&[
            team.release("db", &[job(&format!("migrate-{image}"), image)]),
            team.release("web", &[config("web", image)]).with("needs", json!(["db"])),
        ]);
    };
    write("v1");
    team.create("").await.ok();
    let checks = async |page: &Browser| {
        write("fails");
        team.push().await.fails("$N/db");
        page.shows("#facts", "1 failed, 1 skipped").await;
        write("v1");
        team.push().await.ok();
        page.shows("#facts", "2 of 2 releases ready").await;
        page.until("!document.querySelector('main').textContent.match(/skipped/i)").await;
    };
    Ui::start(&team).await.browse(&team, "/stack?name=$N", checks).await;
}

#[tokio::test]
async fn a_sync_shows_though_its_kind_is_newer_than_the_view() {
    let w = World::alone().await;
    w.kubectl("delete crd clusterstacksyncs.trimtab.dev --ignore-not-found").await.ok();
    let checks = async |page: &Browser| {
        page.shows("main", "This cluster has no releases yet").await;
        w.trimtab("install --no-controller").await.ok();
        w.trimtab("sync create main --url https://git.example.org/a.git --no-wait").await.ok();
        page.0.refresh().await.unwrap();
        page.shows("#syncs", "git.example.org").await;
    };
    Ui::start(&w).await.browse(&w, "/", checks).await;
}
