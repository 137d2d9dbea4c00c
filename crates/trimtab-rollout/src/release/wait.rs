//! Waiting for a release to settle: following the controller, or driving it here if there is none.

use std::{collections::HashSet, sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::time::{Instant, sleep_until};

use super::{
    Cause, Controller, Ending, Error, Listener, Progress, Session, Status, Wait, diagnose,
    goal::{Goal, Outcome},
};
use crate::{
    driver::{Driver, Next},
    planner::observed_permissions,
};

const DIAGNOSE_EVERY: Duration = Duration::from_secs(3);
/// How long a command that does not wait may take over what it can write at once.
const UNWATCHED: Duration = Duration::from_secs(300);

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
        let started = Instant::now();
        let wake = self.shared.store.waker(&self.name);
        let patience = if let Wait::For(timeout) = wait { timeout } else { UNWATCHED };
        let deadline =
            started.checked_add(patience).unwrap_or(started + Duration::from_secs(1 << 30));
        let lease = self.lease.clone();
        let mut vacant = std::pin::pin!(lease.vacant());
        let mut driver = None::<Driver>;
        let mut said = HashSet::new();
        let mut counts = None;
        let mut causes = Vec::<Cause>::new();
        let mut diagnose_at = started + DIAGNOSE_EVERY;
        let mut records = self.records()?;
        let stuck = loop {
            if !self.controller.is_running() && driver.is_none() {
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
                .chain(driver.as_ref().and_then(|it| it.last_error.clone()))
                .filter(|it| said.insert(it.clone()))
            {
                listen(Progress::Warning(&warning));
            }
            let view = driver
                .as_ref()
                .map(|it| &it.view)
                .filter(|it| !it.is_empty() || next == Next::Gone);
            records = view.map_or_else(|| self.records(), |it| Ok(it.clone()))?;
            let status = Status {
                has_controller: true,
                ..Status::new(&self.name, &records, self.controller, &causes)
            };
            // Objects that are becoming ready need no diagnosis, which costs requests.
            let latest = records.newest().and_then(|set| set.status.as_ref()?.object_counts);
            if std::mem::replace(&mut counts, latest) != latest {
                diagnose_at = Instant::now() + DIAGNOSE_EVERY;
            }
            // A status from before this call's permission would report the loss as held still.
            let is_outdated = records
                .held_losses()
                .is_some_and(|held| held.observed_permissions != observed_permissions(&records));
            // Until the template has a revision, the newest is the one that this call replaces.
            if !records.lacks_revision() && !is_outdated {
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
                            Status { has_controller: self.controller.is_running(), ..status },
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
                () = &mut vacant, if self.controller.is_running() => {
                    listen(Progress::Note("the controller has stopped, so this command goes on by itself"));
                    self.controller = Controller::Absent;
                }
            }
        };
        let mut status = Status::new(&self.name, &records, self.controller, &[]);
        status.causes = diagnose::causes(&self.shared, &status).await;
        let why = stuck.unwrap_or_else(|| {
            let last_error = driver.as_ref().and_then(|it| it.last_error.clone());
            format!(
                "timed out after {patience:?}: {}",
                last_error.unwrap_or_else(|| status.obstacle())
            )
        });
        Err(Error::Stuck { why, status: Box::new(status) })
    }
}
