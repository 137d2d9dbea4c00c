//! Waiting for a release to settle: following the controller, or driving it here if there is none.

use std::{collections::HashSet, sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::time::{Instant, sleep_until};
use trimtab_kit::conditions::{self, Condition, Converged, Reason};

use super::{Cause, Ending, Error, Listener, Progress, Session, Status, Wait, diagnose};
use crate::{
    api::{Mode, Progressing, Ready, annotation},
    driver::{Driver, Next},
    planner::{self, Records},
};

const DIAGNOSE_EVERY: Duration = Duration::from_secs(3);
/// How long a command that does not wait may take over what it can write at once.
const UNWATCHED: Duration = Duration::from_secs(300);

/// What a call waits for.
pub(super) enum Goal {
    /// The revision of this template is ready, and has acted on this directive.
    Rollout { hash: String, directive: Option<String> },
    /// The revisions carry the deployment's pauses, which shows that a driver has seen them.
    Acknowledged,
    /// No record is left, or the name belongs to a new release.
    Gone,
}

enum Outcome {
    Reached(Ending),
    Superseded,
    Stuck(String),
}

fn condition<R: Reason>(conditions: &[Condition], generation: Option<i64>) -> Option<&Condition> {
    conditions::find(conditions, R::TYPE).filter(|it| it.observed_generation == generation)
}

impl Goal {
    fn outcome(&self, records: &Records, now: Timestamp) -> Option<Outcome> {
        match self {
            Self::Rollout { hash, directive } => rollout(records, hash, directive.as_ref(), now),
            Self::Acknowledged => {
                let copies =
                    records.live_deployment().map(|it| planner::copied_controls(&it.record));
                let mut sets = records.sets.iter().filter(|set| set.is_active());
                let is_seen = sets.all(|set| {
                    copies
                        .iter()
                        .flatten()
                        .all(|(key, it)| annotation(&set.metadata, key) == it.as_deref())
                });
                is_seen.then_some(Outcome::Reached(Ending::Unchanged))
            }
            Self::Gone if records.live_deployment().is_some() => Some(Outcome::Superseded),
            Self::Gone => {
                let is_gone = records.deployment.is_none()
                    && records.sets.is_empty()
                    && !planner::chores_due(records, now);
                is_gone.then_some(Outcome::Reached(Ending::RolledOut))
            }
        }
    }
}

fn rollout(
    records: &Records,
    hash: &str,
    directive: Option<&String>,
    now: Timestamp,
) -> Option<Outcome> {
    let Some(deployment) = records.live_deployment().filter(|it| it.hash == hash) else {
        return Some(Outcome::Superseded);
    };
    let (record, name) = (&deployment.record, deployment.record.metadata.name.as_deref()?);
    let status = record.status.as_ref();
    let progressing =
        status.and_then(|it| condition::<Progressing>(&it.conditions, record.metadata.generation));
    let is = |reason: Progressing| progressing.is_some_and(|it| it.reason == reason.as_str());
    let set = records.current().and_then(|set| Some((set, set.status.as_ref()?)));
    // A later command's directive stands in for ours.
    let latest = deployment.directive().map(|it| it.id).filter(|_| directive.is_some());
    let set = set.filter(|(_, status)| {
        latest.is_none() || status.directive.as_ref().map(|it| &it.id) == latest.as_ref()
    });
    let ready = set
        .and_then(|(set, status)| condition::<Ready>(&status.conditions, set.metadata.generation));
    let is_ready = ready.is_some_and(|it| it.reason == Ready::AllObjectsReady.as_str());

    if is_ready
        && is(Progressing::NewClusterObjectSetProgressed)
        && !planner::chores_due(records, now)
    {
        // Steps that a policy holds stay pending. Any others show that the status is behind.
        let is_held = set.is_some_and(|(_, it)| {
            it.observed_phases.iter().any(|it| !it.object_details.is_empty())
        });
        let is_converged = status.is_some_and(|it| {
            Converged::Converged.holds(&it.conditions, record.metadata.generation)
        });
        return (is_converged || is_held).then_some(Outcome::Reached(Ending::RolledOut));
    }
    if records.mode() == Mode::Observe {
        return progressing.map(|_| Outcome::Reached(Ending::Observed));
    }
    let pauses = records.pauses();
    if pauses.release.holds_at(now) {
        return Some(Outcome::Stuck(format!(
            "{name} is paused, so its template is stored but not rolled out. `trimtab resume {name}` goes on"
        )));
    }
    if is(Progressing::AwaitingApproval) && status.is_some_and(|it| it.plan_hash.is_some()) {
        return Some(Outcome::Reached(Ending::AwaitingApproval));
    }
    if is(Progressing::ProgressDeadlineExceeded) && directive.is_none() {
        return progressing.map(|it| Outcome::Stuck(it.message.clone()));
    }
    let ((set, status), ready) = (set?, ready?);
    let details = status.observed_phases.iter().flat_map(|phase| &phase.object_details);
    let is_paused = ready.reason == Ready::PreconditionsNotMet.as_str()
        && details.filter(|it| it.blocking).any(|it| {
            let group = crate::key::split_api_version(&it.api_version).0;
            pauses.holds(
                &crate::key::Key::new(
                    crate::key::GroupKind::new(group, &it.kind),
                    it.namespace.as_deref(),
                    &it.name,
                ),
                now,
            )
        });
    let is_hopeless = Ready::HOPELESS.iter().any(|reason| ready.reason == reason.as_str());
    (is_hopeless || is_paused).then(|| {
        Outcome::Stuck(format!(
            "{} is stuck ({}): {}",
            set.metadata.name.as_deref().unwrap_or(name),
            ready.reason,
            ready.message
        ))
    })
}

impl Session {
    pub(super) async fn settle(
        self,
        goal: &Goal,
        wait: Wait,
        listen: Listener<'_>,
    ) -> Result<(Ending, Status), Error> {
        let shared = Arc::clone(&self.shared);
        tokio::select! {
            biased;
            outcome = self.until(goal, wait, listen) => outcome,
            never = shared.store.follow() => never,
        }
    }

    async fn until(
        mut self,
        goal: &Goal,
        wait: Wait,
        listen: Listener<'_>,
    ) -> Result<(Ending, Status), Error> {
        let (started, wake) = (Instant::now(), self.shared.store.waker(&self.name));
        let patience = if let Wait::For(timeout) = wait { timeout } else { UNWATCHED };
        let deadline =
            started.checked_add(patience).unwrap_or(started + Duration::from_secs(1 << 30));
        let lease = self.lease.clone();
        let mut vacant = std::pin::pin!(lease.vacant());
        let (mut driver, mut said, mut counts) = (None::<Driver>, HashSet::new(), None);
        let (mut causes, mut diagnose_at, mut records) =
            (Vec::<Cause>::new(), started + DIAGNOSE_EVERY, self.records()?);
        let stuck = loop {
            if !self.has_controller && driver.is_none() {
                let new = Driver::new(
                    Arc::clone(&self.shared),
                    Arc::clone(&self.name),
                    std::mem::take(&mut self.loader),
                );
                driver.insert(new).journal = Some(Vec::new());
            }
            let next = match &mut driver {
                None => Next::Idle(None),
                Some(driver) => match tokio::time::timeout_at(deadline, driver.pass()).await {
                    Ok(next) => next,
                    Err(_) => break None,
                },
            };
            let journal = driver
                .as_mut()
                .and_then(|it| it.journal.as_mut())
                .map(std::mem::take)
                .unwrap_or_default();
            let notes = journal.iter().flat_map(|(change, notes)| {
                notes
                    .iter()
                    .map(move |it| format!("{} {}: {it}", change.verb.as_str(), change.item.key))
            });
            for warning in notes
                .chain(driver.as_ref().and_then(|it| it.trouble.clone()))
                .filter(|it| said.insert(it.clone()))
            {
                listen(Progress::Warning(&warning));
            }
            let view = driver
                .as_ref()
                .map(|it| &it.view)
                .filter(|it| !it.is_empty() || next == Next::Gone);
            records = view.map_or_else(|| self.records(), |it| Ok(it.clone()))?;
            let status = Status::new(&self.name, &records, true, &causes);
            // Objects that are becoming ready need no diagnosis, which costs requests.
            let latest = records.newest().and_then(|set| set.status.as_ref()?.object_counts);
            if std::mem::replace(&mut counts, latest) != latest {
                diagnose_at = Instant::now() + DIAGNOSE_EVERY;
            }
            // Until then, the newest revision is the one that this call replaces.
            if !records.lacks_revision() {
                listen(Progress::Status(&status));
            }

            if matches!(next, Next::Idle(_) | Next::Gone) {
                let outcome = goal.outcome(&records, Timestamp::now());
                let outcome =
                    outcome.or((wait == Wait::No).then_some(Outcome::Reached(Ending::Started)));
                // What it has worked out is stored before it leaves.
                if outcome.is_some() && driver.as_mut().is_some_and(Driver::hasten) {
                    continue;
                }
                match outcome {
                    Some(Outcome::Reached(ending)) => {
                        return Ok((
                            ending,
                            Status { has_controller: self.has_controller, ..status },
                        ));
                    }
                    Some(Outcome::Superseded) => {
                        return Err(Error::Superseded(self.name.to_string()));
                    }
                    Some(Outcome::Stuck(why)) => break Some(why),
                    None => {}
                }
            }
            let news = async {
                match &driver {
                    Some(driver) => driver.wait(next).await,
                    None => wake.notified().await,
                }
            };
            tokio::select! {
                biased;
                () = sleep_until(deadline) => break None,
                () = sleep_until(diagnose_at), if next != Next::Again => {
                    causes = diagnose::causes(&self.shared, &status).await;
                    diagnose_at = Instant::now() + DIAGNOSE_EVERY;
                    if let Some(cause) = causes.iter().find(|cause| cause.is_lasting) {
                        break Some(format!("{} is stuck: {}: {}", self.name, cause.object, cause.text));
                    }
                }
                () = news => {}
                () = &mut vacant, if self.has_controller => {
                    listen(Progress::Note("the controller has stopped, so this command goes on by itself"));
                    self.has_controller = false;
                }
            }
        };
        let mut status = Status::new(&self.name, &records, self.has_controller, &[]);
        status.causes = diagnose::causes(&self.shared, &status).await;
        let why = stuck.unwrap_or_else(|| {
            let trouble = driver.as_ref().and_then(|it| it.trouble.clone());
            format!(
                "timed out after {patience:?}: {}",
                trouble.unwrap_or_else(|| status.obstacle())
            )
        });
        Err(Error::Stuck { why, status: Box::new(status) })
    }
}
