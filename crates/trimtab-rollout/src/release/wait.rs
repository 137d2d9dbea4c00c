//! Waiting for a release to settle: following the controller, or driving it here if there is none.

use std::{collections::HashSet, sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::time::{Instant, sleep_until};

use super::{
    Cause, Controller, Ending, Error, Listener, Progress, Session, Status, Wait, diagnose,
    goal::{Goal, Outcome},
};
use crate::{
    api::ObjectCounts,
    driver::{Driver, Journal, Next},
    planner::observed_permissions,
    records::Records,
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
        let following = self.watches.follow_records();
        let waiting = async { Follower::new(self)?.until(goal, wait, listen).await };
        tokio::select! {
            biased;
            outcome = waiting => outcome,
            never = following => match never {},
        }
    }
}

/// One wait for one release.
struct Follower {
    /// While no controller runs. It is dropped first, to leave the watches before the session does.
    driver: Option<Driver>,
    session: Session,
    /// The latest that are known.
    records: Records,
    /// The warnings that have been given.
    said: HashSet<String>,
    causes: Vec<Cause>,
    diagnose_at: Instant,
    /// The newest revision's, to notice progress by.
    counts: Option<ObjectCounts>,
}

impl Follower {
    fn new(session: Session) -> Result<Self, Error> {
        Ok(Self {
            records: session.records()?,
            session,
            driver: None,
            said: HashSet::new(),
            causes: Vec::new(),
            diagnose_at: Instant::now() + DIAGNOSE_EVERY,
            counts: None,
        })
    }

    async fn until(
        mut self,
        goal: &Goal,
        wait: Wait,
        listen: Listener<'_>,
    ) -> Result<(Ending, Status), Error> {
        let started = Instant::now();
        let patience = if let Wait::For(timeout) = wait { timeout } else { UNWATCHED };
        let deadline =
            started.checked_add(patience).unwrap_or(started + Duration::from_secs(1 << 30));
        let wake = self.session.shared.store.waker(&self.session.id);
        let mut vacant = self.session.watches.lease_vacancy();
        let stuck = loop {
            let Ok(next) = tokio::time::timeout_at(deadline, self.drive()).await else {
                break None;
            };
            let status = self.report(next, listen)?;
            if matches!(next, Next::Idle(_) | Next::Gone) {
                let outcome = goal.outcome(&self.records, Timestamp::now());
                let outcome =
                    outcome.or((wait == Wait::No).then_some(Outcome::Reached(Ending::Started)));
                // What it has worked out is stored before it leaves.
                if outcome.is_some() && self.driver.as_mut().is_some_and(Driver::hasten) {
                    continue;
                }
                match outcome {
                    Some(Outcome::Reached(ending)) => {
                        let has_controller = self.session.controller.is_running();
                        return Ok((ending, Status { has_controller, ..status }));
                    }
                    Some(Outcome::Superseded) => {
                        return Err(Error::Superseded(self.session.id.to_string()));
                    }
                    Some(Outcome::Stuck(why)) => break Some(why),
                    None => {}
                }
            }
            let news = async {
                match &self.driver {
                    Some(driver) => driver.wait(next).await,
                    None => wake.notified().await,
                }
            };
            tokio::select! {
                biased;
                () = sleep_until(deadline) => break None,
                () = sleep_until(self.diagnose_at), if next != Next::Again => {
                    if let Some(why) = self.diagnose(&status).await {
                        break Some(why);
                    }
                }
                () = news => {}
                () = &mut vacant, if self.session.controller.is_running() => {
                    listen(Progress::Note("the controller has stopped, so this command goes on by itself"));
                    self.session.controller = Controller::Absent;
                }
            }
        };
        Err(self.give_up(stuck, patience).await)
    }

    /// Makes one pass, unless a controller does.
    async fn drive(&mut self) -> Next {
        let session = &mut self.session;
        if session.controller.is_running() {
            return Next::Idle(None);
        }
        let driver = self.driver.get_or_insert_with(|| {
            let loader = std::mem::take(&mut session.loader);
            let mut driver = Driver::new(Arc::clone(&session.shared), session.id.clone(), loader);
            driver.journal = Some(Journal::default());
            driver
        });
        driver.pass().await
    }

    /// Takes in the latest records, and tells of what is new.
    fn report(&mut self, next: Next, listen: Listener<'_>) -> Result<Status, Error> {
        let mut journal = self.driver.as_mut().and_then(|driver| driver.journal.as_mut());
        if let Some(journal) = &mut journal {
            let changes = std::mem::take(&mut journal.changes);
            let notes = changes.iter().flat_map(|(change, notes)| {
                notes.iter().map(move |note| {
                    format!("{} {}: {note}", change.verb.as_str(), change.item.key)
                })
            });
            for warning in notes.chain(journal.last_error.clone()) {
                if self.said.insert(warning.clone()) {
                    listen(Progress::Warning(&warning));
                }
            }
        }
        let view = journal.map(|journal| &journal.view);
        self.records = match view.filter(|view| !view.is_empty() || next == Next::Gone) {
            Some(view) => view.clone(),
            None => self.session.records()?,
        };
        let (session, records) = (&self.session, &self.records);
        let status = Status {
            has_controller: true,
            ..Status::new(session.id.name(), records, session.controller, &self.causes)
        };
        // Objects that are becoming ready need no diagnosis, which costs requests.
        let counts = records.newest().and_then(|set| set.status.as_ref()?.object_counts);
        if std::mem::replace(&mut self.counts, counts) != counts {
            self.diagnose_at = Instant::now() + DIAGNOSE_EVERY;
        }
        // A status from before this call's permission would report the loss as held still.
        let is_outdated = records
            .held_losses()
            .is_some_and(|held| held.observed_permissions != observed_permissions(records));
        // Until the template has a revision, the newest is the one that this call replaces.
        if !records.lacks_revision() && !is_outdated {
            listen(Progress::Status(&status));
        }
        Ok(status)
    }

    /// Looks for the causes of what is not ready. Returns one that waiting will not help.
    async fn diagnose(&mut self, status: &Status) -> Option<String> {
        self.causes = diagnose::causes(&self.session.shared, status).await;
        self.diagnose_at = Instant::now() + DIAGNOSE_EVERY;
        let cause = self.causes.iter().find(|cause| cause.is_lasting)?;
        Some(format!("{} is stuck: {}: {}", self.session.id, cause.object, cause.text))
    }

    /// Without `why`, the time is up.
    async fn give_up(self, why: Option<String>, patience: Duration) -> Error {
        let session = &self.session;
        let mut status = Status::new(session.id.name(), &self.records, session.controller, &[]);
        status.causes = diagnose::causes(&session.shared, &status).await;
        let why = why.unwrap_or_else(|| {
            let last_error =
                self.driver.as_ref().and_then(|driver| driver.journal.as_ref()?.last_error.clone());
            format!(
                "timed out after {patience:?}: {}",
                last_error.unwrap_or_else(|| status.obstacle())
            )
        });
        Error::Stuck { why, status: Box::new(status) }
    }
}
