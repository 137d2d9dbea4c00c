//! Children that are made once, and Jobs that run once for a key.

use k8s_openapi::api::{batch::v1::Job, core::v1::Secret};

use super::{chain::*, *};

#[tokio::test]
async fn a_secret_with_a_new_random_value_each_time_is_written_once() {
    let ignoring = |field| annotated(with(password("login"), "kit", ""), "ignore-fields", field);
    for mut secret in [password("login"), ignoring("/data"), ignoring("/stringData/password")] {
        let (site, _, _running) = start().await;
        site.put("t", json!({}), items(&[secret.clone()])).await;
        site.converged("t").await;
        let (first, mut audit) = (site.get::<Secret>("login").await, site.audit().await);
        site.put("t", json!({}), items(&[secret.clone(), json!("another step")])).await;
        site.converged("t").await;
        assert_eq!(requests(&mut audit).await, [""; 0]);

        secret["metadata"]["labels"] = json!({"a": "b"});
        site.put("t", json!({}), items(&[secret])).await;
        site.converged("t").await;
        let second = site.get::<Secret>("login").await;
        assert_eq!(
            (&second["data"], &second["metadata"]["labels"]["a"]),
            (&first["data"], &json!("b"))
        );
        assert!(second["metadata"]["annotations"]["trimtab.dev/last-applied"].is_null());
    }
}

#[tokio::test]
async fn a_job_that_has_completed_runs_again_only_for_another_key() {
    let (site, chain, running) = start().await;
    let _node = site.node(by_image);
    let run = async |image, key| {
        site.put("t", json!({}), items(&[migration(image, key)])).await;
        site.converged("t").await;
        site.all::<Job>()
            .get("migrate")
            .send_opt(&site.client)
            .await
            .unwrap()
            .map(|it| uid(&it.json().unwrap()))
    };
    let first = run("helper:1", "1").await;
    assert_eq!(run("helper:2", "1").await, first);
    let second = run("helper:2", "2").await;
    assert!(first.is_some() && second.is_some() && second != first);

    drop(running);
    site.send(site.all::<Job>().delete("migrate", &json!({"propagationPolicy": "Background"})))
        .await;
    let _running = site.start(chain.operator(), "1").await;
    assert_eq!(run("helper:3", "2").await, None);
}

#[tokio::test]
async fn a_job_that_has_run_before_it_had_a_key_counts_for_the_first_key_only() {
    let (site, _, _running) = start().await;
    let _node = site.node(by_image);
    let mut uids = Vec::new();
    for job in
        [with(migration("works", ""), "kit", ""), migration("works", "1"), migration("works", "2")]
    {
        site.put("t", json!({}), items(&[job])).await;
        site.converged("t").await;
        uids.push(uid(&site.get::<Job>("migrate").await));
    }
    assert!(uids[0] == uids[1] && uids[1] != uids[2], "{uids:?}");
}

#[tokio::test]
async fn a_job_that_deletes_itself_runs_once() {
    let (site, _, _running) = start().await;
    let (_node, mut audit) = (site.node(by_image), site.audit().await);
    let mut job = migration("works", "1");
    job["spec"]["ttlSecondsAfterFinished"] = 0.into();
    site.put("t", json!({}), items(&[job.clone()])).await;
    site.converged("t").await;
    site.object::<Job>("migrate", Value::is_null).await;
    site.put("t", json!({}), items(&[job, json!("another step")])).await;
    site.converged("t").await;
    assert_eq!(requests(&mut audit).await.iter().filter(|it| *it == "Patch jobs").count(), 1);
}

#[tokio::test]
async fn a_job_at_work_is_left_to_end_and_one_that_cannot_start_is_replaced() {
    let (site, _, _running) = start().await;
    let node = site.node(by_image);
    site.put("t", json!({}), items(&[migration("typo", "1")])).await;
    let stuck = site.object::<Job>("migrate", |it| it["status"]["active"] == 1).await;
    site.put("t", json!({}), items(&[migration("slow", "1")])).await;
    let slow = site.object::<Job>("migrate", |it| it["status"]["ready"] == 1).await;
    assert_ne!(uid(&slow), uid(&stuck));

    site.put("t", json!({}), items(&[migration("works", "2")])).await;
    site.until("t", |it| ready_message(it).contains("is left to end")).await;
    assert_eq!(uid(&site.get::<Job>("migrate").await), uid(&slow));
    node.set(PodState::healthy);
    site.converged("t").await;
    assert_ne!(uid(&site.get::<Job>("migrate").await), uid(&slow));
}
