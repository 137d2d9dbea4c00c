//! The control plane itself.
#![cfg(test)]

use std::{
    env, fs,
    io::{BufRead, BufReader},
    path::Path,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use k8s_openapi::api::{batch::v1::Job, core::v1::ConfigMap};
use kube::{Api, api::PostParams, runtime::wait::await_condition};
use serde_json::json;
use trimtab_testenv::{ControlPlane, PodState, SimulatedNode, Verb};

const OWNER: &str = "TESTENV_ACT_AS_OWNER";

/// The command lines that mention `folder`.
fn processes_in(folder: &str) -> Vec<String> {
    let lines = fs::read_dir("/proc").unwrap().flatten();
    let lines = lines.filter_map(|entry| fs::read_to_string(entry.path().join("cmdline")).ok());
    lines.filter(|line| line.contains(folder)).collect()
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn nothing_outlives_an_owner_that_is_killed() {
    if env::var_os(OWNER).is_some() {
        let plane = ControlPlane::start().await.unwrap();
        println!("\nfolder {}", plane.folder().display());
        // Returns if the test that started us dies.
        std::io::stdin().lines().for_each(drop);
        return;
    }
    let mut owner = Command::new(env::current_exe().unwrap())
        .args(["--exact", "nothing_outlives_an_owner_that_is_killed", "--nocapture"])
        .env(OWNER, "1")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(owner.stdout.take().unwrap()).lines().map(Result::unwrap);
    let folder = lines.find_map(|line| Some(line.strip_prefix("folder ")?.to_owned())).unwrap();
    assert!(processes_in(&folder).iter().any(|line| line.contains("kube-apiserver")));

    owner.kill().unwrap();
    owner.wait().unwrap();
    let deadline = Instant::now() + Duration::from_secs(60);
    while !processes_in(&folder).is_empty() || Path::new(&folder).exists() {
        assert!(Instant::now() < deadline, "left behind: {:?}", processes_in(&folder));
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

#[tokio::test]
async fn requests_are_counted_by_user_and_real_controllers_follow_the_simulated_node() {
    let plane = ControlPlane::start().await.unwrap();
    let counted = plane.admin("counted").unwrap();
    let other = plane.user("other").unwrap();
    let client = counted.client().await.unwrap();
    let mut audit = plane.audit(&counted).await.unwrap();

    let maps = Api::<ConfigMap>::default_namespaced(client.clone());
    let map = serde_json::from_value(json!({"metadata": {"name": "a"}})).unwrap();
    maps.create(&PostParams { dry_run: true, ..Default::default() }, &map).await.unwrap();
    maps.create(&Default::default(), &map).await.unwrap();
    let forbidden = Api::<ConfigMap>::default_namespaced(other.client().await.unwrap());
    assert!(forbidden.get("a").await.is_err());
    maps.get("b").await.unwrap_err();
    let requests = audit.take().await.unwrap();
    let seen: Vec<_> = requests.iter().map(|it| (it.verb, it.code, it.is_write())).collect();
    assert_eq!(
        seen,
        [(Verb::Create, 201, false), (Verb::Create, 201, true), (Verb::Get, 404, false)]
    );
    assert!(audit.take().await.unwrap().is_empty());

    let node = SimulatedNode::start(Api::all(client.clone()), |_| PodState::Pending);
    let jobs = Api::<Job>::default_namespaced(client);
    for (state, condition) in [(PodState::Succeeded, "Complete"), (PodState::Failed, "Failed")] {
        node.set(move |_| state);
        let name = condition.to_lowercase();
        let pod = json!({"restartPolicy": "Never", "containers": [{"name": "a", "image": "a"}]});
        let job = json!({"metadata": {"name": name}, "spec": {"backoffLimit": 0, "template": {"spec": pod}}});
        jobs.create(&Default::default(), &serde_json::from_value(job).unwrap()).await.unwrap();
        let ended = await_condition(jobs.clone(), &name, |job: Option<&Job>| {
            let conditions = job.and_then(|job| job.status.as_ref()?.conditions.as_ref());
            conditions.into_iter().flatten().any(|found| found.type_ == condition)
        });
        tokio::time::timeout(Duration::from_secs(120), ended).await.unwrap().unwrap();
    }
}
