//! Random commits, force pushes, outages and killed leaders. `TRIMTAB_SOAK` sets the seconds.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use axum::{
    extract::Request,
    http::StatusCode,
    middleware::{Next, from_fn},
    response::IntoResponse,
};
use fastrand::Rng;
use trimtab_testenv::GitServer;

use super::{remotes::serve, *};

const ROUNDS: usize = 12;
/// Every commit that can be applied lists these, though `moving` goes from one release to the other.
const LASTING: [&str; 4] = ["a", "b", "c", "moving"];

/// Writes a random stack. Returns the values of its ConfigMaps.
fn write(team: &Team, random: &mut Rng) -> BTreeMap<String, String> {
    let (home, has_extra) = (["a", "b"][random.usize(..2)], random.bool());
    let (mut values, mut releases) = (BTreeMap::new(), Vec::new());
    for release in ["a", "b", "c"].into_iter().chain(has_extra.then_some("extra")) {
        let names = [release].into_iter().chain((release == home).then_some("moving"));
        let own = Vec::from_iter(names.map(|name| (name.to_owned(), random.u8(..2).to_string())));
        let objects = Vec::from_iter(own.iter().map(|(name, value)| config(name, value)));
        releases.push(
            team.release(release, &objects)
                .with("needs", json!(Vec::from_iter((release == "c").then_some("a")))),
        );
        values.extend(own);
    }
    team.stack(&releases);
    values
}

#[tokio::test]
async fn the_cluster_ends_at_the_last_commit_and_loses_no_object_that_every_commit_lists() {
    let mut team = Team::new().await;
    let seconds = std::env::var("TRIMTAB_SOAK").map_or(0, |text| text.parse().unwrap());
    let (end, mut random) =
        (Instant::now() + Duration::from_secs(seconds), Rng::with_seed(seconds));
    let is_down = Arc::new(AtomicBool::new(false));
    let switch = Arc::clone(&is_down);
    let failing = move |request: Request, next: Next| {
        let is_down = switch.load(Ordering::Relaxed);
        async move {
            if is_down { StatusCode::BAD_GATEWAY.into_response() } else { next.run(request).await }
        }
    };
    let url = serve(GitServer::routes(&team.folder).layer(from_fn(failing))).await;
    write(&team, &mut random);
    team.git("git add -A; git commit -qm first").await;
    team.trimtab(&format!(
        "sync create $R --url {url}/stack.git --plain-http --prune --service-account deployer"
    ))
    .await
    .ok();
    let uids = async |team: &Team| {
        let all = team
            .list("ConfigMap")
            .await
            .into_iter()
            .filter(|map| LASTING.contains(&map.text("metadata.name")));
        Vec::from_iter(all.map(|map| map.uid().to_owned()))
    };
    let first = uids(&team).await;

    for round in (0..).take_while(|round| *round < ROUNDS || Instant::now() < end) {
        write(&team, &mut random);
        if random.u8(..5) == 0 {
            team.git(["rm b.yaml", "echo ']' >>trimtab.yaml", ": >a.yaml"][random.usize(..3)])
                .await;
        }
        let amend = if random.u8(..3) == 0 { "--amend" } else { "" };
        team.git(&format!("git add -A; git commit -q --allow-empty {amend} -m 'round {round}'"))
            .await;
        is_down.store(random.u8(..6) == 0, Ordering::Relaxed);
        let request = round.to_string();
        team.patch(SYNC, json!({}).control("reconcile", &request)).await;
        // The next thing happens once the commit has been seen, has begun to roll out, or has ended.
        let stage = random.u8(..3);
        team.until(SYNC, |sync| {
            let has_ended = sync.text("status.state") != "Progressing";
            let has_begun = sync.text("status.message").starts_with("rolling");
            sync.text("status.handledRequest") == request
                && (stage == 0 || has_ended || stage == 1 && has_begun)
        })
        .await;
        if random.u8(..4) == 0 {
            team.controller = None;
            for lease in ["rollouts", "syncs"] {
                team.delete(&format!("Lease/trimtab-{lease}")).await;
            }
            team.start_controller().await;
        }
    }

    is_down.store(false, Ordering::Relaxed);
    let wanted = write(&team, &mut random);
    let last =
        team.git("git add -A; git commit -q --allow-empty -m last; git rev-parse HEAD").await;
    team.patch(SYNC, json!({}).control("reconcile", "last")).await;
    team.until(SYNC, |sync| sync["status"]["appliedCommit"] == last).await;
    let maps = team.list("ConfigMap").await.into_iter().filter(|map| !map.group().is_empty());
    assert_eq!(
        BTreeMap::from_iter(
            maps.map(|map| (
                map.text("metadata.name").to_owned(),
                map.text("data.value").to_owned()
            ))
        ),
        wanted
    );
    assert_eq!(uids(&team).await, first);
}
