//! What a pool should do: a pure function of its spec, its inventory and its memory.
//!
//! A busy runner is never removed while its Pod runs, and the pool never has more Pods than its
//! maximum, finished ones included.

mod memory;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use jiff::Timestamp;
use kube::ResourceExt;
pub(crate) use memory::Memory;
use trimtab_kit::{
    Action,
    controls::{MANAGEMENT_POLICY, synonym},
    plan::Policy,
};

use crate::{
    api::{Counts, ForgeType, Reason, RunnerPool, seconds},
    forge::{Job, Registration},
    pod::{Phase, Pod},
};

/// How long a request for a job, made just before a fence, may take to show.
const FENCE_WAIT: Duration = Duration::from_secs(2);

/// The three parts of a runner share its name. Any may be missing.
#[derive(Clone, Debug, Default)]
pub(crate) struct Runner {
    pub(crate) registration: Option<Registration>,
    pub(crate) has_secret: bool,
    pub(crate) pod: Option<Pod>,
}

impl Runner {
    /// Forgejo calls a working runner idle if it has not reported lately, as after a restart of the
    /// forge. So a runner is also busy while its job runs, and for good once it has been seen with one.
    pub(crate) fn infer_job(&mut self, running: &HashSet<String>) {
        let Some(pod) = self.pod.as_ref().filter(|pod| pod.phase != Phase::Starting) else {
            return;
        };
        let is_job_running = pod.handle.as_ref().is_some_and(|handle| running.contains(handle));
        if let Some(id) = pod.runner_id.filter(|_| is_job_running && pod.phase != Phase::Ended) {
            self.registration.get_or_insert_with(|| Registration { id, ..Registration::default() });
        }
        if let Some(registration) = &mut self.registration {
            registration.is_busy |= is_job_running || pod.is_protected;
        }
    }

    fn is_busy(&self) -> bool {
        self.registration.as_ref().is_some_and(|registration| registration.is_busy)
    }
}

/// The pool's own runners, and the jobs that it could run, the oldest first.
#[derive(Clone, Debug, Default)]
pub(crate) struct Inventory {
    pub(crate) runners: BTreeMap<String, Runner>,
    pub(crate) jobs: Vec<Job>,
}

/// Whose next try waits, after a runner that did no work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Blame {
    Nobody,
    Pool,
    Job(u64),
}

#[derive(Clone, Debug)]
pub(crate) struct Removal {
    pub(crate) name: String,
    pub(crate) runner: Runner,
    pub(crate) reason: Reason,
    message: Option<String>,
    blame: Blame,
}

#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "a plan has few tasks, and drops them at once")]
pub(crate) enum Task {
    Remove(Removal),
    Fence(String),
    /// Mark a busy runner's Pod as not to be evicted.
    Protect(String),
    /// A removal that may not happen yet, and what it waits for.
    Await(String, &'static str),
    /// Start a runner: for this job, or as a spare.
    Start(Option<Job>),
}

#[derive(Debug, Default)]
pub(crate) struct Decision {
    pub(crate) tasks: Vec<Task>,
    pub(crate) counts: Counts,
    /// When the passing of time alone changes the decision.
    pub(crate) wake: Option<Timestamp>,
}

fn after(time: Timestamp, delay: Duration) -> Timestamp {
    time.saturating_add(delay).unwrap_or(Timestamp::MAX)
}

struct Planner<'a> {
    pool: &'a RunnerPool,
    inventory: &'a Inventory,
    memory: &'a Memory,
    now: Timestamp,
    out: Decision,
}

/// `now` is when the inventory was asked for.
pub(crate) fn plan(
    pool: &RunnerPool,
    inventory: &Inventory,
    memory: &Memory,
    now: Timestamp,
) -> Decision {
    let mut planner = Planner { pool, inventory, memory, now, out: Decision::default() };
    let free: Vec<_> =
        inventory.runners.iter().filter_map(|(name, runner)| planner.tend(name, runner)).collect();
    let jobs = inventory.jobs.iter().filter(|job| {
        memory.jobs.get(&job.id).is_none_or(|known| planner.has_come(known.not_before))
    });
    let jobs: Vec<_> = jobs.collect();
    let kept = planner.scale_down(free, &jobs);
    planner.scale_up(&kept, &jobs);
    planner.count();
    planner.out
}

/// What a pool that is being deleted does while its forge does not answer: it removes the Pods that have
/// ended, with their Secrets. Nothing else would, once its grace period is over.
pub(crate) fn without_forge(runners: BTreeMap<String, Runner>) -> Vec<Task> {
    let has_ended =
        |runner: &Runner| runner.pod.as_ref().is_none_or(|pod| pod.phase == Phase::Ended);
    let removal = |(name, runner)| {
        Task::Remove(Removal {
            name,
            runner,
            reason: Reason::PoolDeleted,
            message: None,
            blame: Blame::Nobody,
        })
    };
    runners.into_iter().filter(|(_, runner)| has_ended(runner)).map(removal).collect()
}

/// A runner that could still take a job.
type Free<'a> = (&'a str, &'a Runner, &'a Pod);

impl<'a> Planner<'a> {
    fn is_draining(&self) -> bool {
        self.pool.metadata.deletion_timestamp.is_some()
    }

    fn has_come(&mut self, time: Timestamp) -> bool {
        if time > self.now {
            self.out.wake = Some(self.out.wake.map_or(time, |wake| wake.min(time)));
        }
        time <= self.now
    }

    fn remove(&mut self, name: &str, runner: &Runner, reason: Reason, blame: Blame) {
        let message = runner.pod.as_ref().and_then(|pod| pod.problem.clone());
        self.out.tasks.push(Task::Remove(Removal {
            name: name.to_owned(),
            runner: runner.clone(),
            reason,
            message,
            blame,
        }));
    }

    fn bound_job(&self, pod: &Pod) -> Option<u64> {
        let handle = pod.handle.as_ref()?;
        self.inventory.jobs.iter().find(|job| job.handle.as_ref() == Some(handle)).map(|job| job.id)
    }

    /// Cleans up after a runner, or looks after a busy one. Returns it if it is free.
    fn tend(&mut self, name: &'a str, runner: &'a Runner) -> Option<Free<'a>> {
        let registration = runner.registration.as_ref();
        let pod = runner.pod.as_ref();
        let (reason, blame) = match (registration, pod.map(|pod| (pod, pod.phase))) {
            (None, Some((_, Phase::Terminating))) if !runner.has_secret => return None,
            // The forge deletes an ephemeral runner when its job ends.
            (None, Some((_, Phase::Starting))) => (Reason::NoRegistration, Blame::Nobody),
            (None, Some(_)) => (Reason::JobFinished, Blame::Nobody),
            (_, None) => (Reason::NoPod, Blame::Nobody),
            (Some(_), Some((_, Phase::Ended))) if runner.is_busy() => {
                (Reason::Exited, Blame::Nobody)
            }
            // A runner that is bound to a job exits if it cannot have that job yet.
            (Some(_), Some((pod, Phase::Ended))) if pod.handle.is_some() && !pod.has_crashed => {
                (Reason::Exited, self.bound_job(pod).map_or(Blame::Nobody, Blame::Job))
            }
            (Some(_), Some((_, Phase::Ended))) => (Reason::Exited, Blame::Pool),
            (Some(registration), Some((pod, phase))) if runner.is_busy() => {
                if self.is_draining() {
                    self.out.tasks.push(Task::Await(name.to_owned(), "its job to finish"));
                } else if !pod.is_protected
                    && !registration.is_unlisted
                    && phase != Phase::Terminating
                {
                    self.out.tasks.push(Task::Protect(name.to_owned()));
                }
                return None;
            }
            (Some(_), Some((_, Phase::Terminating))) => (Reason::NoPod, Blame::Nobody),
            (Some(_), Some((_, Phase::Starting))) if self.is_draining() => {
                (Reason::PoolDeleted, Blame::Nobody)
            }
            (Some(_), Some((pod, Phase::Starting)))
                if pod.problem.is_some() && pod.generation != self.pool.generation() =>
            {
                (Reason::ScaledDown, Blame::Nobody)
            }
            (Some(_), Some((pod, Phase::Starting)))
                if self.has_come(after(
                    pod.created,
                    seconds(self.pool.spec.start_timeout_seconds),
                )) =>
            {
                (Reason::NeverStarted, Blame::Pool)
            }
            (Some(registration), Some((pod, _))) if registration.is_fenced => {
                let fenced = self.memory.fenced.get(&registration.id).copied().unwrap_or(self.now);
                if !self.has_come(after(fenced, FENCE_WAIT)) {
                    self.out.tasks.push(Task::Await(name.to_owned(), "proof that it has no job"));
                    return None;
                }
                self.why_retired(pod)
            }
            (Some(_), Some((pod, _))) => return Some((name, runner, pod)),
        };
        self.remove(name, runner, reason, blame);
        None
    }

    fn idle_until(&self, pod: &Pod) -> Option<Timestamp> {
        Some(after(pod.running_since()?, seconds(self.pool.spec.idle_timeout_seconds)))
    }

    fn why_retired(&self, pod: &Pod) -> (Reason, Blame) {
        if self.is_draining() {
            return (Reason::PoolDeleted, Blame::Nobody);
        } else if pod.generation != self.pool.generation() {
            return (Reason::ScaledDown, Blame::Nobody);
        }
        // A job that a runner has left waiting for all this time cannot start yet.
        let timeout = seconds(self.pool.spec.idle_timeout_seconds);
        let is_ignored = |id: &u64| {
            self.memory.jobs.get(id).is_some_and(|known| {
                known.not_before <= self.now && after(known.first_seen, timeout) <= self.now
            })
        };
        let ignored = self.inventory.jobs.iter().map(|job| job.id).find(is_ignored);
        (Reason::IdleTimeout, self.bound_job(pod).or(ignored).map_or(Blame::Nobody, Blame::Job))
    }

    /// Retires the idle runners that are not needed. Returns the free ones that stay.
    fn scale_down(&mut self, mut free: Vec<Free<'a>>, jobs: &[&Job]) -> Vec<Free<'a>> {
        let spec = &self.pool.spec;
        let busy = self.inventory.runners.values().filter(|runner| runner.is_busy()).count();
        let wanted = (jobs.len() + usize::from(spec.min_idle))
            .min(usize::from(spec.max_runners).saturating_sub(busy));
        let template = crate::pod::template_hash(self.pool);
        let mut kept = Vec::new();
        let mut spares = 0;
        free.sort_by_key(|(.., pod)| std::cmp::Reverse(pod.created));
        for (name, runner, pod) in free {
            let is_spare = pod.handle.is_none() && spares < spec.min_idle;
            let is_retired = self.idle_until(pod).is_some_and(|timeout| {
                // A change to the spec takes effect at once. Otherwise the next job may want the
                // runner.
                let is_surplus = kept.len() >= wanted && pod.generation != self.pool.generation();
                self.is_draining()
                    || pod.template != template
                    || is_surplus
                    || !is_spare && self.has_come(timeout)
            });
            if !is_retired {
                spares += u16::from(is_spare);
                kept.push((name, runner, pod));
            } else if spec.forge.r#type == ForgeType::Gitea && runner.has_secret {
                self.out.tasks.extend([
                    Task::Fence(name.to_owned()),
                    Task::Await(name.to_owned(), "proof that it has no job"),
                ]);
                self.has_come(after(self.now, FENCE_WAIT / 4));
            } else {
                let (reason, blame) = self.why_retired(pod);
                self.remove(name, runner, reason, blame);
            }
        }
        kept
    }

    fn scale_up(&mut self, free: &[Free<'_>], jobs: &[&Job]) {
        let spec = &self.pool.spec;
        let pods = self.inventory.runners.values().filter_map(|runner| runner.pod.as_ref());
        let mut room = usize::from(spec.max_runners).saturating_sub(pods.clone().count());
        if let Some(backoff) = &self.memory.history.backoff {
            // One runner at a time finds out whether the fault is gone.
            let is_probing = pods.clone().any(|pod| pod.running_since().is_none());
            room = room.min((self.has_come(backoff.until.0) && !is_probing).into());
        }
        let has_own =
            |job: &Job| job.handle.is_some() && pods.clone().any(|pod| pod.handle == job.handle);
        let demand = jobs.iter().filter(|job| !has_own(job)).map(|&job| Some(job.clone()));
        let demand = demand.chain(std::iter::repeat_n(None, spec.min_idle.into()));
        // Until a runner that is going has gone, it is not known whether its job should wait.
        let is_unsettled = |task: &Task| {
            matches!(
                task,
                Task::Await(..) | Task::Remove(Removal { blame: Blame::Pool | Blame::Job(_), .. })
            )
        };
        let covered = free.iter().filter(|(.., pod)| pod.handle.is_none()).count()
            + self.out.tasks.iter().filter(|task| is_unsettled(task)).count();
        if !self.is_draining() {
            self.out.tasks.extend(demand.skip(covered).take(room).map(Task::Start));
        }
    }

    /// Why finished Pods take the room of new ones, if they do.
    fn forbidden_removals(&self) -> Option<String> {
        let mut keys = [MANAGEMENT_POLICY].into_iter().chain(synonym(MANAGEMENT_POLICY));
        let policy: Policy = keys.find_map(|key| self.pool.annotations().get(key))?.parse().ok()?;
        let is_left =
            |task: &&Task| matches!(task, Task::Remove(removal) if removal.runner.pod.is_some());
        let left = self.out.tasks.iter().filter(is_left).count();
        (left > 0 && !policy.allows(Action::Delete)).then(|| {
            format!(
                "the policy {} forbids removing finished Pods, which take {left} of the {} places of maxRunners",
                policy.as_str(),
                self.pool.spec.max_runners
            )
        })
    }

    fn count(&mut self) {
        let runners = self.inventory.runners.values();
        let number = |count: usize| count.try_into().ok();
        let live = runners.filter_map(|runner| {
            Some((runner.registration.as_ref()?.is_busy, runner.pod.as_ref()?))
        });
        let starting =
            live.clone().filter(|(is_busy, pod)| !is_busy && pod.phase == Phase::Starting);
        let backoff = self.memory.history.backoff.as_ref().map(|backoff| {
            format!("runners are failing, so they start slowly. {}", backoff.message)
        });
        self.out.counts = Counts {
            waiting_jobs: number(self.inventory.jobs.len()),
            starting: number(starting.clone().count()),
            idle: number(
                live.clone()
                    .filter(|(is_busy, pod)| !is_busy && pod.running_since().is_some())
                    .count(),
            ),
            busy: number(live.filter(|(is_busy, _)| *is_busy).count()),
            problem: self
                .forbidden_removals()
                .or(backoff)
                .or_else(|| starting.into_iter().find_map(|(_, pod)| pod.problem.clone())),
        };
    }
}
