//! Waiting for a release to settle: following the controller, or driving the release here if there is
//! none.
//!
//! - `goal` says what a call waits for, and whether the records show it.
//! - `recheck` checks a stored status against the live objects.
//! - `failure` records why a call gave up, and advises a way out.
//! - `tidying` waits for the clean-up of the records, and lets it fail.
//! - `warnings` fetches what the API server said of a controller's writes.

pub(crate) mod failure;
pub(crate) mod goal;
pub(crate) mod recheck;
mod tidying;
pub(crate) mod warnings;

use std::{collections::HashSet, sync::Arc, time::Duration};

use futures::future::OptionFuture;
use jiff::Timestamp;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
use trimtab_driver::{Driver, Journal, Next};
use trimtab_object::{backoff::Backoff, conditions::Reason, delay::Delay};
use trimtab_rollout::{
    api::{ObjectCounts, Ready},
    planner::observed_permissions,
    records::Records,
};

use self::{
    goal::{Goal, WaitResult},
    recheck::Observation,
    tidying::Tidiness,
};
use crate::{
    call::{Ending, Error, Listener, Progress},
    diagnose::{Diagnosis, Extent},
    leader::Controller,
    session::{
        Session,
        limit::{Limit, TO_EXPLAIN, silence},
    },
    status::{ObjectName, Status},
};

const GOES_ON: &str = "no controller serves this release, so this command waits until every object is written or pruned";
/// The pause between looks while the objects contradict a stored status. The call must poll, since a
/// quick repair stores no new status.
const LOOK_AGAIN: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(4));

/// Waits for `goal`, and drives the release if no controller does.
pub(crate) async fn settle(
    session: Session,
    goal: &Goal,
    limit: Limit,
    listen: Listener<'_>,
) -> Result<(Ending, Status), Error> {
    let following = session.watches.follow_records();
    let waiting = Box::pin(async { Follower::new(session)?.until(goal, limit, listen).await });
    tokio::select! {
        biased;
        outcome = waiting => outcome,
        never = following => match never {},
    }
}

/// One wait for one release.
struct Follower {
    /// Drives the release while no controller runs. It is the first field, so that it is dropped, and
    /// leaves the watches, before the session does.
    driver: Option<Driver>,
    session: Session,
    /// The latest records that are known.
    records: Records,
    /// The warnings and notes that have been given.
    said: HashSet<String>,
    diagnosis: Diagnosis,
    /// Whether the last status that was seen reported a failure.
    has_failed: bool,
    diagnose_at: Instant,
    /// The newest revision's object counts. A change in them is progress.
    counts: Option<ObjectCounts>,
    /// How often the objects have contradicted a status from before the call.
    contradictions: u32,
    /// Since when the call has waited only for the records to be tidied up.
    tidying_since: Option<Instant>,
}

enum End {
    Reached(Ending, Box<Status>),
    Stuck(Obstacle),
}

/// Why a call gives up waiting.
enum Obstacle {
    /// The call's time is up.
    TimedOut,
    /// The records report this reason.
    Reported(String),
    /// A Pod has this problem.
    Diagnosed(String),
}

/// What is left to do after a look at the records.
enum NextStep {
    End(End),
    Wait(Next, Box<Status>),
    /// Only the records are still to be tidied up.
    Tidy(Next),
    /// The objects are not as the stored status says.
    LookAgain,
}

impl Follower {
    fn new(session: Session) -> Result<Self, Error> {
        Ok(Self {
            records: session.records()?,
            diagnosis: Diagnosis::new(&session.shared),
            session,
            driver: None,
            said: HashSet::new(),
            has_failed: false,
            diagnose_at: Instant::now() + Delay::Diagnosis.length(),
            counts: None,
            contradictions: 0,
            tidying_since: None,
        })
    }

    async fn until(
        mut self,
        goal: &Goal,
        limit: Limit,
        listen: Listener<'_>,
    ) -> Result<(Ending, Status), Error> {
        let obstacle = match timeout_at(limit.deadline, self.follow(goal, limit, listen)).await {
            Ok(end) => match end? {
                End::Reached(ending, status) => return Ok((ending, *status)),
                End::Stuck(obstacle) => obstacle,
            },
            Err(_) if self.tidying_since.is_some() => {
                listen(Progress::Warning(&tidying::unfinished(&self.records)));
                return Ok((
                    Ending::RolledOut,
                    Status::new(&self.session.id, &self.records, self.session.controller),
                ));
            }
            Err(_) => Obstacle::TimedOut,
        };
        Err(self.give_up(goal, obstacle, limit).await)
    }

    async fn follow(
        &mut self,
        goal: &Goal,
        limit: Limit,
        listen: Listener<'_>,
    ) -> Result<End, Error> {
        let mut vacant = self.session.watches.lease_vacancy(&self.session.lease);
        loop {
            let is_running = self.driver.is_none() && self.session.controller.is_running();
            tokio::select! {
                biased;
                end = self.step(goal, limit, listen) => if let Some(end) = end? {
                    return Ok(end);
                },
                () = &mut vacant, if is_running => {
                    listen(Progress::Note("the controller has stopped, so this command goes on by itself"));
                    self.session.controller = Controller::Absent;
                }
            }
        }
    }

    /// Looks at the records once, and unless that ends the wait, waits for a reason to look again.
    async fn step(
        &mut self,
        goal: &Goal,
        limit: Limit,
        listen: Listener<'_>,
    ) -> Result<Option<End>, Error> {
        let (next, status) = match self.judge(goal, limit, listen).await? {
            NextStep::End(end) => return Ok(Some(end)),
            NextStep::Wait(next, status) => (next, status),
            NextStep::Tidy(next) => {
                drop(timeout(tidying::PATIENCE, self.news(next)).await);
                return Ok(None);
            }
            NextStep::LookAgain => {
                sleep(LOOK_AGAIN.after(self.contradictions)).await;
                return Ok(None);
            }
        };
        let news = self.news(next);
        tokio::select! {
            biased;
            () = sleep_until(self.diagnose_at), if next != Next::Again => Ok(self.diagnose(&status, limit, listen).await.map(End::Stuck)),
            () = news => Ok(None),
        }
    }

    async fn news(&self, next: Next) {
        match &self.driver {
            Some(driver) => driver.wait(next).await,
            None => self.session.shared.store.waker(&self.session.id).notified().await,
        }
    }

    async fn judge(
        &mut self,
        goal: &Goal,
        limit: Limit,
        listen: Listener<'_>,
    ) -> Result<NextStep, Error> {
        let next = self.drive().await;
        let status = self.report(next, listen)?;
        let may_leave = !limit.waits && !self.is_needed(goal);
        let outcome = match next {
            Next::Idle(_) | Next::Gone => goal
                .evaluate(&self.records, Timestamp::now())
                .or(may_leave.then_some(WaitResult::Reached(Ending::Started))),
            Next::Again | Next::Unknown(_) => None,
        };
        // A failed hook's policy may have it deleted next, and its log with it.
        let failed = status
            .revisions
            .last()
            .filter(|revision| revision.reason == Ready::ObjectsFailed.as_str());
        if !std::mem::replace(&mut self.has_failed, failed.is_some()) && self.has_failed {
            self.diagnosis.look(&self.records, &status, Extent::All).await;
        }
        if matches!(outcome, Some(WaitResult::Reached(Ending::RolledOut)))
            && (limit.waits || self.driver.is_some())
        {
            let since = *self.tidying_since.get_or_insert_with(Instant::now);
            match tidying::look(&self.session, &self.records, since).await {
                Tidiness::Tidy => self.tidying_since = None,
                Tidiness::UnderWay => return Ok(NextStep::Tidy(next)),
                Tidiness::GivenUp(warning) if self.said.insert(warning.clone()) => {
                    listen(Progress::Warning(&warning))
                }
                Tidiness::GivenUp(_) => {}
            }
        } else if next != Next::Again {
            self.tidying_since = None;
        }
        let has_controller = self.session.has_controller(&self.records);
        let is_from_before_call = self.driver.is_none()
            && matches!(goal, Goal::Rollout { .. })
            && !recheck::has_news(&self.session, &self.records);
        let must_explain_wait =
            !limit.waits && matches!(next, Next::Idle(_)) && !self.said.contains(GOES_ON);
        Ok(match outcome {
            // The user may stop the command on reading the note, so the driver stores its statuses
            // first.
            None if must_explain_wait && self.driver.as_mut().is_some_and(Driver::hasten) => {
                NextStep::Wait(Next::Again, Box::new(status))
            }
            None if must_explain_wait => {
                self.said.insert(GOES_ON.to_owned());
                listen(Progress::Note(GOES_ON));
                NextStep::Wait(next, Box::new(status))
            }
            None => NextStep::Wait(next, Box::new(status)),
            // The driver stores its statuses before the call returns.
            Some(_) if self.driver.as_mut().is_some_and(Driver::hasten) => {
                NextStep::Wait(Next::Again, Box::new(status))
            }
            Some(WaitResult::Reached(ending))
                if is_from_before_call && ending != Ending::Started =>
            {
                self.recheck(goal, ending, status, limit).await?
            }
            Some(WaitResult::Reached(ending)) => {
                NextStep::End(End::Reached(ending, Box::new(Status { has_controller, ..status })))
            }
            Some(WaitResult::Superseded) => {
                return Err(Error::Superseded(self.session.id.to_string()));
            }
            Some(WaitResult::Stuck(why)) => NextStep::End(End::Stuck(Obstacle::Reported(why))),
        })
    }

    /// Whether this command drives the release, and has work left that nothing else would do.
    fn is_needed(&self, goal: &Goal) -> bool {
        let Some(journal) = self.driver.as_ref().and_then(|driver| driver.journal.as_ref()) else {
            return false;
        };
        let mut revisions = self.records.unfinished();
        journal.has_writes_left
            || matches!(goal, Goal::Gone)
            || revisions.any(|set| !set.is_active() && !set.waits_for_old_pods())
    }

    /// Looks at the objects, since the status that says `ending` is from before the call.
    async fn recheck(
        &mut self,
        goal: &Goal,
        ending: Ending,
        stored: Status,
        limit: Limit,
    ) -> Result<NextStep, Error> {
        let Observation { records, has_fault } = recheck::observe(&mut self.session).await?;
        let seen = Box::new(Status::new(&self.session.id, &records, self.session.controller));
        Ok(match goal.evaluate(&records, Timestamp::now()) {
            Some(WaitResult::Reached(ending)) => NextStep::End(End::Reached(ending, seen)),
            _ if !limit.waits => NextStep::End(End::Reached(Ending::Started, seen)),
            _ if has_fault => {
                (self.records, self.contradictions) = (records, self.contradictions + 1);
                self.tidying_since = None;
                NextStep::LookAgain
            }
            // No object is surely at fault, and the controller may know more than this user can read.
            // Trust the stored status once the controller has shown itself alive.
            _ => {
                self.session.lease.renewed().await;
                NextStep::End(End::Reached(ending, Box::new(stored)))
            }
        })
    }

    /// Makes one pass of the driver, unless a controller drives the release.
    async fn drive(&mut self) -> Next {
        let session = &mut self.session;
        // A command that has begun to drive goes on, even if a controller takes up the release
        // meanwhile.
        let latest = session.records().unwrap_or_default();
        if self.driver.is_none() && session.has_controller(&latest) {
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

    /// Takes in the latest records, and reports what is new.
    fn report(&mut self, next: Next, listen: Listener<'_>) -> Result<Status, Error> {
        let mut journal = self.driver.as_mut().and_then(|driver| driver.journal.as_mut());
        if let Some(journal) = &mut journal {
            let changes = std::mem::take(&mut journal.changes);
            for (change, _) in changes.iter().filter(|(change, _)| change.repair.is_some()) {
                listen(Progress::Repaired(&ObjectName::of(&change.item)));
            }
            let notes = changes
                .iter()
                .flat_map(|(change, notes)| notes.iter().map(|note| change.warning(note)));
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
        let status = Status::new(&session.id, records, session.controller);
        let status =
            Status { has_controller: true, causes: self.diagnosis.causes(&status), ..status };
        // Objects that are becoming ready need no diagnosis, which costs requests.
        let counts = records.newest().and_then(|set| set.status.as_ref()?.object_counts);
        if std::mem::replace(&mut self.counts, counts) != counts {
            self.diagnose_at = Instant::now() + Delay::Diagnosis.length();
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

    /// Looks for the causes of what is not ready. Returns an obstacle if the call should wait no longer.
    async fn diagnose(
        &mut self,
        status: &Status,
        limit: Limit,
        listen: Listener<'_>,
    ) -> Option<Obstacle> {
        self.diagnosis.look(&self.records, status, Extent::NextFew).await;
        self.diagnose_at = Instant::now() + Delay::Diagnosis.length();
        let set = self.records.current().filter(|set| !set.is_completed());
        let rules = set.map(|set| self.records.failure_rules(set)).unwrap_or_default();
        let Some((cause, time)) =
            self.diagnosis.fatal(status, limit.fail_fast.unwrap_or(rules.fail_fast))
        else {
            self.diagnosis.news().iter().for_each(|cause| listen(Progress::Cause(cause)));
            return None;
        };
        let name = status.newest().map_or(&status.name, |revision| &revision.name);
        let verdict = time
            .map_or("is stuck".to_owned(), |time| format!("has failed, after {time:?} of this"));
        Some(Obstacle::Diagnosed(format!("{name} {verdict}: {}: {}", cause.object, cause.summary)))
    }

    /// Builds the call's error from `obstacle` and a last diagnosis, and records the failure on the
    /// revision.
    async fn give_up(mut self, goal: &Goal, obstacle: Obstacle, limit: Limit) -> Error {
        let session = &mut self.session;
        let shared = Arc::clone(&session.shared);
        let mut status = Status::new(&session.id, &self.records, session.controller);
        let is_time_up = matches!(obstacle, Obstacle::TimedOut);
        let look = timeout(TO_EXPLAIN, self.diagnosis.look(&self.records, &status, Extent::All));
        let silence = async { if is_time_up { silence(&shared.client).await } else { None } };
        let advice = timeout(TO_EXPLAIN, failure::advice(session, &self.records));
        // An error here is ignored: it only leaves the stored status a few seconds behind.
        let storing = OptionFuture::from(self.driver.as_mut().map(Driver::store_waiting_statuses));
        let (_, silence, advice, _) =
            futures::join!(look, silence, advice, timeout(TO_EXPLAIN, storing));
        status.causes = self.diagnosis.causes(&status);
        let is_silent = silence.is_some();
        let is_reported = matches!(obstacle, Obstacle::Reported(_));
        let advice = advice.ok().flatten().filter(|_| !is_reported && !is_silent);
        let cause =
            status.causes.first().map(|cause| format!("{}: {}", cause.object, cause.summary));
        let last_error =
            self.driver.as_ref().and_then(|driver| driver.journal.as_ref()?.last_error.clone());
        let why = match (obstacle, silence.or(last_error), &cause) {
            (Obstacle::Reported(why) | Obstacle::Diagnosed(why), ..) => why,
            (Obstacle::TimedOut, Some(error), _) => limit.explain(&error),
            (Obstacle::TimedOut, None, Some(cause)) => {
                format!("{}\n{}", limit.explain(cause), status.obstacle())
            }
            (Obstacle::TimedOut, None, None) => limit.explain(&status.obstacle()),
        };
        if let (Goal::Rollout { hash, .. }, false) = (goal, is_silent) {
            let untold = cause.as_deref().filter(|cause| is_reported && !why.contains(cause));
            let lines = why.lines().chain(untold);
            let failure = Vec::from_iter(lines.map(|line| line.trim_end_matches('.'))).join(". ");
            // An error here is ignored: it only leaves the history without the reason.
            drop(timeout(TO_EXPLAIN, failure::record_failure(session, hash, &failure)).await);
        }
        let why = advice.map_or_else(|| why.clone(), |advice| format!("{why}\n{advice}"));
        Error::Stuck { why, status: Box::new(status) }
    }
}
