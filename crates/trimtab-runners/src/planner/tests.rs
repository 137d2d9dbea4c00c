use serde_json::json;

use super::*;

const RUNNING: Phase = Phase::Running(Timestamp::UNIX_EPOCH);

/// A pool, and a clock that the test moves. Runners that start are running at once.
struct Rig {
    pool: RunnerPool,
    inventory: Inventory,
    memory: Memory,
    now: Timestamp,
    started: u64,
}

impl Rig {
    fn new(forge: &str, jobs: u64) -> Self {
        let forge_spec =
            json!({"type": forge, "url": "", "tokenSecretRef": {"name": "", "key": ""}});
        let pool = serde_json::from_value(
            json!({"metadata": {}, "spec": {"forge": forge_spec, "labels": []}}),
        )
        .unwrap();
        let job = |id| Job {
            id,
            handle: (forge == "Forgejo").then(|| format!("h{id}")),
            ..Job::default()
        };
        let inventory = Inventory { jobs: (0..jobs).map(job).collect(), ..Inventory::default() };
        Self { pool, inventory, memory: Memory::default(), now: Timestamp::UNIX_EPOCH, started: 0 }
    }

    fn add(&mut self, phase: Phase, handle: Option<String>) -> &mut Runner {
        self.started += 1;
        let phase = if phase == RUNNING { Phase::Running(self.now) } else { phase };
        let template = crate::pod::template_hash(&self.pool);
        let pod = Pod { phase, created: self.now, handle, template, ..Pod::default() };
        let registration = Some(Registration { id: self.started, ..Registration::default() });
        self.inventory.runners.entry(self.started.to_string()).or_insert(Runner {
            registration,
            has_secret: true,
            pod: Some(pod),
        })
    }

    /// Polls each second, and leaves each new Pod in `phase`.
    fn run(&mut self, seconds: u64, phase: Phase) {
        for _ in 0..seconds {
            self.now = after(self.now, Duration::from_secs(1));
            self.memory.observe(&self.pool, &self.inventory, self.now);
            for task in plan(&self.pool, &self.inventory, &self.memory, self.now).tasks {
                match task {
                    Task::Start(job) => _ = self.add(phase, job.and_then(|job| job.handle)),
                    Task::Fence(name) => self.registration(&name).is_fenced = true,
                    Task::Remove(removal) => {
                        self.inventory.runners.remove(&removal.name);
                        self.memory.removed(&removal, self.pool.generation(), self.now);
                    }
                    Task::Protect(_) | Task::Await(..) => {}
                }
            }
            assert!(self.inventory.runners.len() <= 5);
        }
    }

    fn registration(&mut self, name: &str) -> &mut Registration {
        self.inventory.runners.get_mut(name).unwrap().registration.as_mut().unwrap()
    }

    fn last_reason(&self) -> Reason {
        self.memory.history.destroyed.as_ref().unwrap()[0].reason
    }
}

#[test]
fn starting_runners_count_against_demand() {
    for forge in ["Gitea", "Forgejo"] {
        let mut rig = Rig::new(forge, 3);
        rig.pool.spec.min_idle = 1;
        rig.run(60, Phase::Starting);
        assert_eq!(rig.started, 4);
    }
}

#[test]
fn runners_that_fail_start_ever_more_slowly_and_a_new_spec_ends_that() {
    for (phase, reason) in [(Phase::Ended, Reason::Exited), (Phase::Starting, Reason::NeverStarted)]
    {
        let mut rig = Rig::new("Gitea", 60);
        rig.run(3600, phase);
        assert!((7..25).contains(&rig.started), "{}", rig.started);
        assert_eq!(rig.last_reason(), reason);
        rig.pool.metadata.generation = Some(2);
        rig.run(2, RUNNING);
        assert_eq!(rig.inventory.runners.len(), 5);
    }
}

#[test]
fn a_job_that_cannot_start_yet_is_tried_ever_more_slowly_and_holds_up_no_other() {
    for (forge, phase) in [("Gitea", RUNNING), ("Forgejo", Phase::Ended)] {
        let mut rig = Rig::new(forge, 1);
        rig.run(3600, phase);
        assert!((5..22).contains(&rig.started), "{forge}: {}", rig.started);
        let before = rig.started;
        rig.inventory.jobs.push(Job { id: 9, ..Job::default() });
        rig.run(1, RUNNING);
        assert!(rig.started > before);
    }
}

#[test]
fn a_runner_whose_job_another_pool_took_goes_after_its_time_out() {
    let mut rig = Rig::new("Gitea", 1);
    rig.run(1, RUNNING);
    rig.inventory.jobs.clear();
    rig.run(119, RUNNING);
    assert_eq!(rig.inventory.runners.len(), 1);
    rig.run(600, RUNNING);
    assert_eq!(
        (rig.started, rig.inventory.runners.len(), rig.last_reason()),
        (1, 0, Reason::IdleTimeout)
    );
}

#[test]
fn a_spare_stays_until_it_is_not_wanted_and_then_stays_if_it_has_taken_a_job() {
    let mut rig = Rig::new("Gitea", 0);
    rig.pool.spec.min_idle = 2;
    rig.run(3600, RUNNING);
    rig.pool.spec.min_idle = 0;
    rig.pool.metadata.generation = Some(2);
    rig.run(2, RUNNING);
    assert!(rig.registration("1").is_fenced && rig.started == 2);
    rig.registration("1").is_busy = true;
    rig.run(3600, RUNNING);
    assert_eq!(
        (Vec::from_iter(rig.inventory.runners.keys()), rig.last_reason()),
        (vec![&"1".to_owned()], Reason::ScaledDown)
    );
}

#[test]
fn the_parts_of_a_broken_runner_are_removed() {
    let mut rig = Rig::new("Gitea", 0);
    rig.add(RUNNING, None).pod = None;
    rig.add(Phase::Starting, None).registration = None;
    rig.add(RUNNING, None).registration = None;
    rig.run(1, RUNNING);
    let reasons = rig.memory.history.destroyed.iter().flatten().map(|destroyed| destroyed.reason);
    assert_eq!(
        Vec::from_iter(reasons),
        [Reason::JobFinished, Reason::NoRegistration, Reason::NoPod]
    );
}

#[test]
fn a_forgejo_runner_that_reads_as_idle_keeps_its_job() {
    for (running, was_seen_busy, is_kept) in
        [("h", false, true), ("", true, true), ("", false, false)]
    {
        let mut rig = Rig::new("Forgejo", 0);
        let runner = rig.add(RUNNING, Some("h".to_owned()));
        runner.pod.as_mut().unwrap().is_protected = was_seen_busy;
        runner.infer_job(&[running.to_owned()].into());
        rig.pool.spec.labels.push("changed".to_owned());
        rig.run(3600, RUNNING);
        assert_eq!(rig.inventory.runners.contains_key("1"), is_kept);
    }
}

#[test]
fn finished_pods_that_a_policy_keeps_are_named_as_the_problem() {
    let mut rig = Rig::new("Gitea", 1);
    rig.pool.spec.max_runners = 1;
    rig.add(Phase::Ended, None).registration = None;
    let problem = |rig: &Rig| plan(&rig.pool, &rig.inventory, &rig.memory, rig.now).counts.problem;
    assert_eq!(problem(&rig), None);
    rig.pool.annotations_mut().insert(MANAGEMENT_POLICY.into(), "observe-create-update".into());
    assert_eq!(
        problem(&rig).unwrap(),
        "the policy observe-create-update forbids removing finished Pods, which take 1 of the 1 places of maxRunners"
    );
}
