//! Plans, through the public API.
#![cfg(test)]

use std::{
    io,
    num::NonZeroUsize,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use futures::{channel::oneshot, executor::block_on};
use proptest::{prelude::*, test_runner::RngSeed};
use trimtab_plan::{
    Action, Gate, GraphError, Hold, Op, Outcome, Pace, Plan, Policy, Report, Skip, Step,
};

/// Makes steps that note when they run.
#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<String>>>);

impl Log {
    fn step(&self, action: Action, name: &str) -> Op {
        let log = self.clone();
        let entry = name.to_owned();
        let work = async move {
            log.0.lock().unwrap().push(entry);
            Ok(())
        };
        Op::new(action, name, work).named(name)
    }

    fn ok(&self, name: &str) -> Op {
        self.step(Action::Create, name)
    }

    fn ran(&self) -> Vec<String> {
        self.0.lock().unwrap().clone()
    }
}

fn failing(name: &str, kind: io::ErrorKind) -> Op {
    Op::create(name, async move { Err(io::Error::from(kind).into()) }).named(name)
}

fn apply(gate: &Gate, steps: impl IntoIterator<Item = Op>) -> Result<Report, GraphError> {
    block_on(Plan::from_iter(steps).apply(gate, &()))
}

fn outcomes(report: &Report) -> Vec<String> {
    let word = |(_, outcome): (_, &Outcome<_>)| match outcome {
        Outcome::Applied => "applied".to_owned(),
        Outcome::Tolerated(_) => "tolerated".to_owned(),
        Outcome::FailedBestEffort(_) => "best effort".to_owned(),
        Outcome::Failed(_) => "failed".to_owned(),
        Outcome::Skipped(Skip::Dependency(id)) => format!("skipped for {id}"),
        Outcome::Held(hold) => hold.to_string(),
        _ => "stopped".to_owned(),
    };
    report.iter().map(word).collect()
}

#[test]
fn describing_runs_nothing_and_shows_the_order_of_running() {
    let log = Log::default();
    let plan = Plan::from_iter([log.ok("a").after("c"), log.ok("b"), log.ok("c"), log.ok("d")]);
    assert_eq!(plan.describe().unwrap(), ["create b", "create c", "create a", "create d"]);
    assert!(log.ran().is_empty());
    assert_eq!(block_on(plan.apply(&Gate::open(), &())).unwrap().applied().count(), 4);
    assert_eq!(log.ran(), ["b", "c", "a", "d"]);
}

#[test]
fn each_kind_of_failure_has_its_own_reach() {
    use io::ErrorKind::{NotFound, Other};
    let log = Log::default();
    let absent = |error: &io::Error| error.kind() == NotFound;
    let steps = [
        failing("gone", NotFound).tolerate(absent),
        log.ok("a").after("gone"),
        failing("soft", Other).tolerate(absent).best_effort(),
        log.ok("b").after("soft"),
        log.ok("c").after("b"),
        log.ok("d"),
        failing("hard", Other),
        log.ok("e").after("hard"),
        log.ok("f"),
    ];
    let report = apply(&Gate::open(), steps).unwrap();
    let expected = "tolerated, applied, best effort, skipped for soft, skipped for b, applied, \
                    failed, skipped for hard, stopped";
    assert_eq!(outcomes(&report).join(", "), expected);
    assert_eq!(log.ran(), ["a", "d"]);
    assert_eq!(report.failure().unwrap().0.target(), "hard");
    assert_eq!(
        report.warnings(ToString::to_string)[1],
        "create b: skipped, because soft did not succeed"
    );
}

#[test]
fn a_policy_lets_through_only_its_actions() {
    for (policy, allowed) in [
        ("default", vec!["create", "update", "delete"]),
        ("observe-create-update", vec!["create", "update"]),
        ("observe-delete", vec!["delete"]),
        ("observe", vec![]),
    ] {
        let log = Log::default();
        let steps =
            [Action::Create, Action::Update, Action::Delete].map(|it| log.step(it, it.as_str()));
        let report = apply(&Gate::open().policy(policy.parse().unwrap()), steps).unwrap();
        assert_eq!(log.ran(), allowed);
        assert_eq!(report.held().count(), 3 - allowed.len());
    }
    assert!("Observe".parse::<Policy>().is_err());
}

#[test]
fn dependents_of_a_held_step_are_held() {
    let log = Log::default();
    let steps = [log.ok("c").after("b"), log.ok("b").after("a"), log.step(Action::Delete, "a")];
    let report = apply(&Gate::open().policy(Policy::ObserveCreateUpdate), steps).unwrap();
    assert_eq!(
        outcomes(&report)[..2],
        ["waiting for the held step b", "waiting for the held step a"]
    );
    assert!(log.ran().is_empty());
}

#[test]
fn a_closed_gate_or_a_stale_approval_runs_nothing() {
    let log = Log::default();
    let approved = Gate::open().require_approval(Plan::from_iter([log.ok("a")]).hash().to_string());
    assert_eq!(outcomes(&apply(&Gate::closed(Hold::Paused), [log.ok("a")]).unwrap()), ["paused"]);
    assert_eq!(outcomes(&apply(&approved, [log.ok("b")]).unwrap()), ["not approved"]);
    assert_eq!(outcomes(&apply(&approved, [log.ok("a")]).unwrap()), ["applied"]);
    assert_eq!(log.ran(), ["a"]);
}

/// A step that would lose these things.
struct Lossy(Vec<String>);

impl Step for Lossy {
    type Context = ();
    type Error = io::Error;

    fn action(&self) -> Action {
        Action::Delete
    }

    fn target(&self) -> String {
        self.0.join(" and ")
    }

    fn losses(&self) -> &[String] {
        &self.0
    }

    async fn run(&mut self, (): &()) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn a_step_runs_only_once_each_of_its_losses_is_allowed() {
    let names = |text: &str| Vec::from_iter(text.split_whitespace().map(str::to_owned));
    for (losses, allowed, runs) in
        [("", "", true), ("a", "", false), ("a b", "a c", false), ("a b", "b a c", true)]
    {
        let gate = Gate::open().allow_losses(names(allowed));
        let report = block_on(Plan::from_iter([Lossy(names(losses))]).apply(&gate, &())).unwrap();
        let has_outcome = |(_, outcome): (_, &Outcome<_>)| match outcome {
            Outcome::Applied => runs,
            Outcome::Held(Hold::DataLoss) => !runs,
            _ => false,
        };
        assert!(report.iter().all(has_outcome), "{losses} with {allowed}");
    }
}

#[test]
fn a_broken_graph_runs_nothing_and_names_its_steps() {
    let log = Log::default();
    let error = |steps: Vec<Op>| apply(&Gate::open(), steps).err().unwrap().to_string();
    assert_eq!(
        error(vec![
            log.ok("x"),
            log.ok("in").after("a"),
            log.ok("a").after("b"),
            log.ok("b").after("a")
        ]),
        "these steps depend on each other in a cycle: a, b"
    );
    assert_eq!(
        error(vec![log.ok("a"), log.ok("b").named("a")]),
        r#"the steps "create a" and "create b" both have the id a"#
    );
    assert_eq!(
        error(vec![log.ok("x"), log.ok("a").after("z")]),
        r#"the step "create a" depends on z, which is not in the plan"#
    );
    assert!(log.ran().is_empty());
}

#[test]
fn an_output_reaches_a_later_step_and_is_never_printed() {
    let (first, token) = Op::returning("a", Action::Create, "a", async { Ok("hunter2") });
    let (sender, received) = oneshot::channel();
    let second =
        Op::using(&token, Action::Create, "b", |token| async move { Ok(sender.send(token)?) });
    assert!(token.get().is_err());
    assert_eq!(apply(&Gate::open(), [second, first]).unwrap().applied().count(), 2);
    assert_eq!(block_on(received), Ok("hunter2"));
    assert!(!format!("{token:?}").contains("hunter2"));
}

#[test]
fn the_hash_is_pinned_and_sees_every_part() {
    let log = Log::default();
    let hash = |steps: Vec<Op>| Plan::from_iter(steps).hash().to_string();
    let base = hash(vec![log.ok("a"), log.ok("b").after("a")]);
    assert_eq!(base, "3da1ea335a577b450725eacae1903363");
    for other in [
        vec![log.ok("a"), log.ok("b")],
        vec![log.ok("b").after("a"), log.ok("a")],
        vec![log.step(Action::Delete, "a"), log.ok("b").after("a")],
        vec![log.ok("a").fingerprinted("v2"), log.ok("b").after("a")],
    ] {
        assert_ne!(hash(other), base);
    }
}

#[tokio::test(start_paused = true)]
async fn independent_steps_fill_the_limit_and_report_in_plan_order() {
    let now = Arc::new(AtomicUsize::new(0));
    let peak = Arc::new(AtomicUsize::new(0));
    let step = |index: u64| {
        let (now, peak) = (now.clone(), peak.clone());
        Op::create(index.to_string(), async move {
            peak.fetch_max(now.fetch_add(1, SeqCst) + 1, SeqCst);
            tokio::time::sleep(std::time::Duration::from_secs(10 - index)).await;
            now.fetch_sub(1, SeqCst);
            Ok(())
        })
    };
    for limit in [1, 3] {
        let pace = Pace::concurrent(NonZeroUsize::new(limit).unwrap());
        let plan: Plan = (0..6).map(step).collect();
        let report = plan.apply_at(pace, &Gate::open(), &()).await.unwrap();
        assert_eq!(report.applied().map(Step::target).collect::<String>(), "012345");
        assert_eq!(peak.load(SeqCst), limit);
    }
}

#[test]
fn a_plan_can_be_stopped_between_steps() {
    let log = Log::default();
    let plan = Plan::from_iter([log.ok("a"), log.ok("b")]);
    let pace = Pace::default().until(|| !log.ran().is_empty());
    let report = block_on(plan.apply_at(pace, &Gate::open(), &())).unwrap();
    assert_eq!(outcomes(&report), ["applied", "stopped"]);
}

/// A reversed chain is the worst case for a sort that rescans, and for one that recurses.
#[test]
fn a_chain_of_100_000_steps_runs_in_order() {
    let (log, last) = (Log::default(), 99_999);
    let chain = (0..last).map(|n| log.ok(&n.to_string()).after((n + 1).to_string()));
    let report = apply(&Gate::open(), chain.chain([log.ok(&last.to_string())])).unwrap();
    assert_eq!(report.applied().count(), 100_000);
    assert!(log.ran().into_iter().eq((0..=last).rev().map(|n| n.to_string())));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn the_next_step_is_always_the_first_that_is_ready(
        ranks in Just((0..12).collect::<Vec<usize>>()).prop_shuffle(),
        edges in prop::collection::vec((0..12usize, 0..12usize), 0..30),
    ) {
        // Edges lead only to a lower rank, so there is no cycle.
        let needs = |step: usize| -> Vec<usize> {
            edges.iter().filter(|&&(a, b)| a == step && ranks[b] < ranks[a]).map(|edge| edge.1).collect()
        };
        let log = Log::default();
        let step = |n: usize| needs(n).iter().fold(log.ok(&n.to_string()), |op, need| op.after(need.to_string()));
        let _report = apply(&Gate::open(), (0..12).map(step)).unwrap();

        let mut expected = Vec::new();
        while let Some(next) =
            (0..12).find(|&n| !expected.contains(&n) && needs(n).iter().all(|need| expected.contains(need)))
        {
            expected.push(next);
        }
        prop_assert_eq!(log.ran(), expected.iter().map(usize::to_string).collect::<Vec<_>>());
    }
}
