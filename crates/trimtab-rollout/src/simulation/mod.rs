//! A deterministic simulation of the planner: random histories, two drivers, and faults.
//!
//! The planner, the verdicts and the gate are the real ones. The API server and the drivers' I/O are
//! simulated. `TRIMTAB_HISTORIES` sets how many histories run, and `TRIMTAB_SEED` the first seed.

mod agent;
mod conformance;
mod promises;
mod server;

use std::sync::Arc;

use agent::{Agent, Fate};
use fastrand::Rng;
use serde_json::{Value, json};
use server::Server;

use crate::{api::Directive, names::record};

const GROUP: &str = "shop";
const NAMES: [&str; 5] = ["a", "b", "c", "d", "e"];

/// A promise that was broken.
type Broken = String;

/// For each object: its phase and its value, if it is listed.
type Template = [Option<(u8, u8)>; NAMES.len()];

#[derive(Clone, Copy, Debug)]
enum Event {
    Apply {
        template: Template,
        skip_gates: bool,
    },
    /// Applies the template of this many applies ago.
    RollBack(usize),
    Pause(bool),
    ArchiveNewest,
    DeleteNewest,
    DeleteRelease,
    Edit(&'static str),
    Delete(&'static str),
    Replace(&'static str),
    /// Someone creates it, if no revision lists it.
    Stranger(&'static str),
    Health(&'static str, bool),
    /// An agent's caches take in this many events of objects, and these kinds of record.
    Hear {
        agent: usize,
        events: usize,
        deployment: bool,
        sets: bool,
    },
    /// An agent takes this many steps, and the last meets this fate. It hears all news between
    /// them, or none.
    Work {
        agent: usize,
        steps: usize,
        hears: bool,
        fate: Fate,
    },
    Crash(usize),
}

fn history(seed: u64) -> Vec<Event> {
    let mut random = Rng::with_seed(seed);
    let mut template: Template = NAMES.map(|_| random.bool().then(|| (random.u8(..3), 0)));
    let first = Event::Apply { template, skip_gates: false };
    let mut event = || {
        let at = random.usize(..NAMES.len());
        let agent = usize::from(random.u8(..3) == 0);
        match random.u8(..100) {
            0..10 => {
                for _ in 0..2 {
                    template[random.usize(..NAMES.len())] =
                        (random.u8(..3) > 0).then(|| (random.u8(..3), random.u8(..3)));
                }
                Event::Apply { template, skip_gates: random.u8(..8) == 0 }
            }
            10..15 => Event::RollBack(random.usize(1..3)),
            15..17 => Event::Pause(random.u8(..3) == 0),
            17 => Event::ArchiveNewest,
            18 => Event::DeleteNewest,
            19 if random.bool() => Event::DeleteRelease,
            19..23 => Event::Edit(NAMES[at]),
            23..27 => Event::Delete(NAMES[at]),
            27..29 => Event::Replace(NAMES[at]),
            29..32 => Event::Stranger(NAMES[at]),
            32..37 => Event::Health(NAMES[at], random.u8(..3) > 0),
            37..43 => Event::Hear {
                agent,
                events: random.usize(..4),
                deployment: random.bool(),
                sets: random.bool(),
            },
            43..46 => Event::Crash(agent),
            _ => {
                let fate =
                    [Fate::Done, Fate::Done, Fate::Refused, Fate::ReplyLost][random.usize(..4)];
                Event::Work { agent, steps: random.usize(1..24), hears: random.u8(..4) > 0, fate }
            }
        }
    };
    std::iter::once(first).chain((0..40).map(|_| event())).collect()
}

fn spec(template: Template) -> Value {
    let phase = |index| {
        let listed = NAMES
            .iter()
            .zip(template)
            .filter_map(|(name, it)| Some((name, it.filter(|it| it.0 == index)?.1)));
        let objects = listed
            .map(|(name, value)| json!({"object": server::manifest(name, &value.to_string())}));
        json!({"name": format!("p{index}"), "objects": Vec::from_iter(objects)})
    };
    let assertion =
        json!({"type": "FieldValue", "fieldValue": {"fieldPath": "data.healthy", "value": "true"}});
    let probe = json!({"selector": {"type": "GroupKind", "groupKind": {"kind": "ConfigMap"}}, "assertions": [assertion]});
    json!({"defaultNamespace": "default", "progressionProbes": [probe], "phases": ([0, 1, 2].map(phase))})
}

#[derive(Default)]
struct World {
    server: Server,
    agents: [Agent; 2],
    applied: Vec<Template>,
}

impl World {
    fn apply(&mut self, template: Template, skip_gates: bool) {
        // As the command line does, it waits for a teardown to finish.
        if self.server.records.deployment.is_none() && !self.server.records.sets.is_empty() {
            return;
        }
        self.applied.push(template);
        let id = self.applied.len().to_string();
        self.server.deploy(
            json!({"spec": {"revisionHistoryLimit": 1, "template": {"spec": spec(template)}}}),
        );
        let template_hash = self.server.records.deployment.as_ref().unwrap().hash.clone();
        let directive = skip_gates.then(|| {
            json!(Directive { template_hash, id, skip_gates, ..Directive::default() }).to_string()
        });
        self.server.deploy(json!({"metadata": {"annotations": {record::DIRECTIVE: directive}}}));
    }

    fn take(&mut self, event: Event) -> Result<(), Broken> {
        let server = &mut self.server;
        let newest = server
            .records
            .newest()
            .map(Arc::clone)
            .and_then(|set| set.metadata.name.clone())
            .unwrap_or_default();
        match event {
            Event::Apply { template, skip_gates } => self.apply(template, skip_gates),
            Event::RollBack(back) => self
                .applied
                .iter()
                .rev()
                .nth(back)
                .copied()
                .into_iter()
                .for_each(|it| self.apply(it, false)),
            Event::Pause(_) if server.records.deployment.is_none() => {}
            Event::Pause(is_paused) => server.deploy(
                json!({"metadata": {"annotations": {record::PAUSED: is_paused.then_some("true")}}}),
            ),
            Event::ArchiveNewest => {
                _ = server.patch_set(&newest, &json!({"spec": {"lifecycleState": "Archived"}}))
            }
            Event::DeleteNewest => server.delete_set(&newest),
            Event::DeleteRelease => server.delete_release(),
            Event::Edit(name) => _ = server.edit(name, "edited"),
            Event::Delete(name) => _ = server.delete(name, &Value::Null),
            Event::Replace(name) if promises::is_wanted(&server.records, name) => {
                _ = server.replace(name)
            }
            Event::Replace(_) => {}
            Event::Stranger(name) => server.create_stranger(name),
            Event::Health(name, is_healthy) => server.set_health(name, is_healthy),
            Event::Hear { agent, events, deployment, sets } => {
                self.agents[agent].hear(server, events, deployment, sets)
            }
            Event::Crash(agent) => self.agents[agent] = Agent::default(),
            Event::Work { agent, steps, hears, fate } => {
                for step in 1..=steps {
                    if hears {
                        self.agents[agent].hear(server, usize::MAX, true, true);
                    }
                    if !self.agents[agent]
                        .step(server, if step == steps { fate } else { Fate::Done })?
                    {
                        break;
                    }
                }
            }
        }
        Ok(())
    }

    /// Faults stop, and both agents work until neither has anything to do.
    fn settle(&mut self) -> Result<(), Broken> {
        self.take(Event::Pause(false))?;
        for name in NAMES {
            self.server.set_health(name, true);
            if self.server.is_strangers(name) && promises::is_wanted(&self.server.records, name) {
                _ = self.server.delete(name, &Value::Null);
            }
        }
        let mut quiet_rounds = 0;
        for round in 0..400 {
            let before = self.server.version;
            let agent = &mut self.agents[round % 2];
            self.server.wait_minutes(10);
            agent.hear(&self.server, usize::MAX, true, true);
            let mut was_busy = false;
            for _ in 0..8 {
                was_busy |= agent.step(&mut self.server, Fate::Done)?;
            }
            quiet_rounds =
                if was_busy || self.server.version != before { 0 } else { quiet_rounds + 1 };
            if quiet_rounds == 4 {
                return promises::has_converged(&self.server);
            }
        }
        Err("writes never stop".to_owned())
    }
}

fn run(events: &[Event]) -> Result<(), Broken> {
    let mut world = World::default();
    events.iter().try_for_each(|event| world.take(*event))?;
    world.settle()
}

/// Drops each event without which the history still fails.
fn shrink(mut events: Vec<Event>) -> Vec<Event> {
    let shorter = |events: &[Event]| {
        (0..events.len())
            .map(|at| [&events[..at], &events[at + 1..]].concat())
            .find(|it| run(it).is_err())
    };
    while let Some(fewer) = shorter(&events) {
        events = fewer;
    }
    events
}

#[test]
fn every_history_keeps_the_promises() {
    let number =
        |name, default| std::env::var(name).map_or(default, |it| it.parse::<u64>().unwrap());
    let first = number("TRIMTAB_SEED", 0);
    let count = number("TRIMTAB_HISTORIES", 300);
    let threads = std::thread::available_parallelism().map_or(1, |it| it.get());
    let has_failed = std::sync::atomic::AtomicBool::new(false);
    let share = |offset| {
        let seeds = (first..first + count).skip(offset).step_by(threads);
        for seed in seeds.take_while(|_| !has_failed.load(std::sync::atomic::Ordering::Relaxed)) {
            if run(&history(seed)).is_err() {
                has_failed.store(true, std::sync::atomic::Ordering::Relaxed);
                let events = shrink(history(seed));
                let lines: String = events.iter().map(|event| format!("\n  {event:?}")).collect();
                panic!("seed {seed} breaks a promise: {}{lines}", run(&events).unwrap_err());
            }
        }
    };
    std::thread::scope(|scope| {
        (0..threads).for_each(|offset| _ = scope.spawn(move || share(offset)))
    });
}
