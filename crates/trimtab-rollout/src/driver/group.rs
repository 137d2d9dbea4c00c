//! Driving one group: observe, plan, gate, apply, and again.

use std::{collections::HashMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use kube::{Client, Resource};
use tokio::{sync::Notify, time::Instant};
use trimtab_kit::{
    Backoff,
    api::Error,
    events::{Event, Recorder},
};
use trimtab_plan::{Gate, Outcome, Pace, Plan, Step as _};

use super::{
    CONCURRENCY, Discovery, Effect, Lens, Loaded, Loader, Observer, Scope, Store, Writer, access,
    errands::Errands, hub::Hub, metrics::Metrics, store::Unknown,
};
use crate::{
    api::Mode,
    catalog::Catalog,
    names,
    planner::{
        self, Change, Decision, Freshness, Record, Records, Revision, Runner, Situation, Step,
        Stumble, Work,
    },
};

const RETRY: Backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(30));
const REDISCOVER: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(30));
/// How long writes go on before the planner looks again, and may find a pause or a new revision.
const BATCH: Duration = Duration::from_secs(1);
/// How long a status that nothing rests on must differ before it is written. A repair is over by then.
const STATUS_DELAY: Duration = Duration::from_millis(400);
const STATUS_DELAY_WHILE_BUSY: Duration = Duration::from_secs(2);
const REPAIR_EVENTS_PER_PASS: usize = 5;
/// Conflicts in a row before the driver slows down.
const FREE_CONFLICTS: u32 = 5;

/// What all the groups of one process share.
pub(crate) struct Shared {
    pub(crate) client: Client,
    pub(crate) store: Store,
    pub(crate) discovery: Arc<Discovery>,
    hub: Hub,
    recorder: Recorder,
    runner: Runner,
    metrics: Metrics,
}

impl Shared {
    pub(crate) fn new(
        client: Client,
        discovery: Arc<Discovery>,
        scope: Scope,
        runner: Runner,
        identity: &str,
    ) -> Self {
        Self {
            hub: Hub::new(client.clone(), &scope),
            store: Store::new(client.clone(), scope),
            recorder: Recorder::new(client.clone(), names::CONTROLLER, identity),
            metrics: Metrics::default(),
            client,
            discovery,
            runner,
        }
    }

    pub(super) fn measured(self, metrics: Metrics) -> Self {
        Self { metrics, ..self }
    }
}

/// What follows a pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Next {
    /// Another one, at once.
    Again,
    /// The group is not fully known yet.
    Blind(Option<Instant>),
    /// Nothing can be done until there is news, or until this time.
    Idle(Option<Instant>),
    /// The group has no record.
    Gone,
}

pub(crate) struct Driver {
    shared: Arc<Shared>,
    group: Arc<str>,
    wake: Arc<Notify>,
    loader: Loader,
    observer: Observer,
    records: Records,
    lens: Lens,
    stumbles: HashMap<String, Stumble>,
    /// The newest revision's uid and the latest command's id. A change gives everything a new try.
    attempt: (Option<String>, Option<String>),
    rediscovery: (u32, Instant),
    /// How often accounts have been refused a read, and when they next try.
    recheck: Option<(u32, Instant)>,
    /// While the observer notes what is touched: when the decision on the whole group runs out.
    healthy_until: Option<Instant>,
    /// Since when a status has differed from the stored one.
    dirty_since: Option<Instant>,
    failures: u32,
    conflicts: u32,
    /// The records with the statuses of the last decision, stored or not. Kept only with a journal.
    pub(crate) view: Records,
    /// Why the last pass failed.
    pub(crate) trouble: Option<String>,
    /// What was written to managed objects, and the notes on it, if someone takes them.
    pub(crate) journal: Option<Vec<(Change, Vec<String>)>>,
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.observer.unsubscribe(&self.shared.hub, &self.group);
    }
}

impl Driver {
    pub(crate) fn new(shared: Arc<Shared>, group: Arc<str>, loader: Loader) -> Self {
        Self {
            wake: shared.store.waker(&group),
            observer: Observer::new(Arc::clone(&group)),
            records: Records::default(),
            lens: Lens {
                client: shared.client.clone(),
                catalog: Arc::default(),
                group: Arc::clone(&group),
                loaded: Loaded::default(),
            },
            stumbles: HashMap::new(),
            attempt: (None, None),
            rediscovery: (0, Instant::now()),
            recheck: None,
            healthy_until: None,
            dirty_since: None,
            failures: 0,
            conflicts: 0,
            view: Records::default(),
            trouble: None,
            journal: None,
            shared,
            group,
            loader,
        }
    }

    /// Drives the group until it has no record.
    pub(super) async fn run(mut self) {
        loop {
            match self.pass().await {
                Next::Gone if self.shared.store.forget(&self.group) => return,
                next => self.wait(next).await,
            }
        }
    }

    pub(crate) async fn wait(&self, next: Next) {
        match next {
            // Without this, a group that needs no request to go on would keep its thread.
            Next::Again => tokio::task::yield_now().await,
            Next::Blind(Some(time)) | Next::Idle(Some(time)) => {
                drop(tokio::time::timeout_at(time, self.wake.notified()).await)
            }
            Next::Blind(None) | Next::Idle(None) | Next::Gone => self.wake.notified().await,
        }
    }

    /// Makes the next pass store every status, however recent its change. Returns whether there is one.
    pub(crate) fn hasten(&mut self) -> bool {
        self.dirty_since = self.dirty_since.and_then(|since| since.checked_sub(STATUS_DELAY));
        self.dirty_since.is_some()
    }

    pub(crate) async fn pass(&mut self) -> Next {
        match self.try_pass().await {
            Ok(next) => {
                (self.failures, self.trouble) = (0, None);
                next
            }
            Err(trouble) => {
                tracing::warn!(group = &*self.group, "{trouble}");
                (self.failures, self.trouble) = (self.failures + 1, Some(trouble));
                Next::Blind(Some(Instant::now() + RETRY.after(self.failures)))
            }
        }
    }

    async fn try_pass(&mut self) -> Result<Next, String> {
        let mut freshness = Freshness::Cached;
        let mut decision = loop {
            if let Some(next) = self.observe(freshness).await? {
                return Ok(next);
            }
            let narrowed = self.narrowed();
            let mut decision = self
                .decide(narrowed.as_ref().map_or(&self.lens.loaded.revisions, |it| it), freshness);
            if !decision.reads.is_empty() {
                self.observer.read(&self.lens, std::mem::take(&mut decision.reads)).await;
                return Ok(Next::Again);
            }
            if narrowed.is_some()
                && (freshness != Freshness::Cached || !decision.wants_confirmation())
            {
                return Ok(self.repair(decision).await);
            }
            if self.journal.is_some() {
                self.view = decision.overlay(&self.records);
            }
            if narrowed.is_none() && decision.sets.iter().any(|update| update.urgent) {
                decision.sets.retain(|update| update.urgent);
                decision.deployment = None;
                self.store_statuses(decision).await?;
                return Ok(Next::Again);
            }
            if freshness != Freshness::Cached || !decision.wants_confirmation() {
                break decision;
            }
            freshness = self
                .shared
                .store
                .confirm(&self.group)
                .await
                .map_err(|it| format!("cannot read the group afresh: {it}"))?;
        };

        let is_healthy = decision.is_healthy(&self.records);
        let (chores, changes, gate) = (
            std::mem::take(&mut decision.chores),
            std::mem::take(&mut decision.changes),
            decision.gate(),
        );
        let is_dirty = !decision.sets.is_empty() || decision.deployment.is_some();
        self.dirty_since = is_dirty.then(|| self.dirty_since.unwrap_or_else(Instant::now));
        let has_waited = |delay| self.dirty_since.is_some_and(|since| since.elapsed() >= delay);
        let (is_overdue, is_due) = (has_waited(STATUS_DELAY_WHILE_BUSY), has_waited(STATUS_DELAY));
        // A chore changes a record, which any status or change of this decision may rest on.
        if self.run_chores(chores).await? {
            return Ok(Next::Again);
        }
        let is_busy = self.run_changes(changes, &gate).await;
        let is_urgent = decision.deployment.as_ref().is_some_and(|update| update.urgent);
        if is_dirty && (is_overdue || !is_busy && (is_due || is_urgent)) {
            self.dirty_since = None;
            self.store_statuses(decision).await?;
            return Ok(Next::Again);
        }
        let (due, next_poll) = self.observer.schedule(decision.polls);
        if is_busy || !due.is_empty() {
            self.observer.read(&self.lens, due).await;
            return Ok(Next::Again);
        }
        let wake = decision.wake.map(|time| {
            Instant::now()
                + time.duration_since(Timestamp::now()).try_into().unwrap_or(Duration::ZERO)
        });
        let rediscovery = (self.observer.lacks_kinds() || self.observer.doubts_catalog)
            .then_some(self.rediscovery.1);
        let times = [
            wake,
            next_poll,
            rediscovery,
            self.loader.retry_at(),
            self.recheck.map(|(_, time)| time),
            self.dirty_since.map(|it| it + STATUS_DELAY),
        ];
        self.healthy_until = times.into_iter().flatten().min();
        let is_settled = is_healthy
            && !is_dirty
            && self.journal.is_none()
            && self.lens.loaded.contents().count() == 1;
        self.observer.live.touched = is_settled.then(Default::default);
        Ok(Next::Idle(self.healthy_until))
    }

    /// The one revision of a healthy group, with only the objects that there is news of. So a repair
    /// costs the same in a release of any size. All its phases have completed, so no object's step
    /// depends on another object.
    fn narrowed(&mut self) -> Option<Vec<Revision>> {
        let (live, revision) = (&mut self.observer.live, self.lens.loaded.revisions.first()?);
        let content = revision.content.only(live.touched.as_ref()?);
        let is_over = self.healthy_until.is_some_and(|it| it <= Instant::now());
        if is_over || !live.unreadable.is_empty() || content.items().any(|it| it.manifest.runs_once)
        {
            live.touched = None;
            return None;
        }
        Some(vec![Revision { set: Arc::clone(&revision.set), content: Arc::new(content) }])
    }

    /// Acts on a decision about some objects. Its statuses would count only those, so anything that
    /// needs one is left to a pass over the whole group.
    async fn repair(&mut self, decision: Decision) -> Next {
        if decision.is_healthy(&self.records) && !self.observer.has_doubts() {
            self.observer.live.touched = Some(Default::default());
            return Next::Idle(self.healthy_until);
        }
        let gate = decision.gate();
        if !self.run_changes(decision.changes, &gate).await {
            self.observer.live.touched = None;
        }
        Next::Again
    }

    /// Brings everything that the planner reads up to date, or says why there is nothing to plan.
    async fn observe(&mut self, freshness: Freshness) -> Result<Option<Next>, String> {
        let shared = Arc::clone(&self.shared);
        let records = match shared.store.records(&self.group) {
            Err(Unknown::Listing) => return Ok(Some(Next::Blind(None))),
            records => records.map_err(|unknown| unknown.to_string())?,
        };
        if !std::mem::replace(&mut self.records, records).is_same(&self.records) {
            self.observer.live.touched = None;
        }
        shared.metrics.observe(&self.group, &self.records);
        if self.records.is_empty() {
            self.view = Records::default();
            return Ok(Some(Next::Gone));
        }
        let catalog = self
            .catalog(freshness)
            .await
            .map_err(|error| format!("cannot discover the cluster's kinds: {error}"))?;
        let with_template = self.records.lacks_revision() && self.records.mode() != Mode::Enforce;
        let loaded = self
            .loader
            .load(
                &shared.client,
                &shared.store,
                &self.group,
                &self.records,
                with_template,
                &catalog,
            )
            .await;
        let has_changed = !loaded.is_same(&self.lens.loaded);
        (self.lens.catalog, self.lens.loaded) = (catalog, loaded);
        if has_changed {
            self.observer.live.touched = None;
            self.observer.subscribe(&self.lens, &shared.hub, &self.group, &self.wake);
        }
        let directive =
            self.records.live_deployment().and_then(|it| it.directive()).map(|it| it.id);
        let attempt = (self.records.newest().and_then(|set| set.metadata.uid.clone()), directive);
        let is_new_attempt = std::mem::replace(&mut self.attempt, attempt) != self.attempt;
        if is_new_attempt {
            self.observer.live.begin_attempt();
            self.stumbles.clear();
        }
        if has_changed
            || is_new_attempt
            || self.recheck.is_some_and(|(_, time)| time <= Instant::now())
        {
            let (denials, tries) =
                (access::denials(&self.lens).await, self.recheck.map_or(1, |(tries, _)| tries + 1));
            self.recheck =
                (!denials.is_empty()).then(|| (tries, Instant::now() + RETRY.after(tries)));
            self.observer.live.denials = denials;
        }
        // A fresh read counts only for the verdicts that came before it.
        if freshness != Freshness::Cached {
            return Ok((!self.observer.is_current()).then_some(Next::Again));
        }
        let news = self.observer.drain(&shared.hub, &self.group);
        let listing = self.observer.catch_up(&self.lens, news).await;
        if std::mem::take(&mut self.observer.has_progressed) {
            self.observer.live.hurry(Timestamp::now());
            self.rediscovery = (0, Instant::now());
        }
        Ok(listing.map(|patience| Next::Blind(Some(patience))))
    }

    async fn catalog(&mut self, freshness: Freshness) -> Result<Arc<Catalog>, Error> {
        let now = Instant::now();
        let is_doubted = self.observer.lacks_kinds() || self.observer.doubts_catalog;
        // A teardown takes a kind that is not served for one whose objects are gone.
        let is_due = is_doubted && (self.rediscovery.1 <= now || freshness != Freshness::Cached);
        if is_due {
            let tries = self.rediscovery.0 + 1;
            (self.rediscovery, self.observer.doubts_catalog) =
                ((tries, now + REDISCOVER.after(tries)), false);
        }
        self.shared.discovery.catalog(is_due.then_some(now)).await
    }

    fn decide(&self, revisions: &[Revision], freshness: Freshness) -> Decision {
        planner::plan(&Situation {
            group: &self.group,
            records: &self.records,
            revisions,
            template: self.lens.loaded.template.as_ref(),
            live: &self.observer.live,
            stumbles: &self.stumbles,
            freshness,
            runner: self.shared.runner,
            now: Timestamp::now(),
        })
    }

    async fn store_statuses(&mut self, decision: Decision) -> Result<(), String> {
        let errands = Errands::new(&self.shared, &self.group);
        let failed = |error| format!("cannot write a status: {error}");
        let mut events = Vec::new();
        for update in decision.sets {
            let is_stored =
                errands.write_status(Record::Set, &update.record.metadata, &update.status).await;
            events.extend(update.event.filter(|_| is_stored.as_ref().is_ok_and(|it| *it)));
            is_stored.map_err(failed)?;
        }
        if let Some(update) = decision.deployment {
            let is_stored = errands
                .write_status(Record::Deployment, &update.record.metadata, &update.status)
                .await
                .map_err(failed)?;
            events.extend(update.event.filter(|_| is_stored));
        }
        self.publish(events).await;
        let conflicted = errands.catch_up().await.map_err(failed)?;
        self.slow_down(conflicted).await;
        Ok(())
    }

    /// Returns whether any chore changed a record, or found one changed.
    async fn run_chores(&mut self, chores: Plan<Step>) -> Result<bool, String> {
        let planned: Vec<_> = chores.steps().iter().map(Step::describe).collect();
        self.stumbles.retain(|chore, _| planned.contains(chore));
        let errands = Errands::new(&self.shared, &self.group);
        let report = chores.apply_at(Pace::concurrent(CONCURRENCY), &Gate::open(), &errands).await;
        let (mut has_run, mut events) = (false, Vec::new());
        for (step, outcome) in report.into_iter().flatten() {
            has_run |= !matches!(outcome, Outcome::Held(_));
            match (outcome, &step.work) {
                (Outcome::Applied, Work::Chore(chore)) => events.extend(chore.event.clone()),
                (Outcome::FailedBestEffort(fault), _) if !fault.message.is_empty() => {
                    tracing::warn!(
                        group = &*self.group,
                        "cannot {}: {}",
                        step.describe(),
                        fault.message
                    );
                    let failures =
                        self.stumbles.get(&step.describe()).map_or(1, |it| it.failures + 1);
                    let retry_at = Timestamp::now()
                        .saturating_add(RETRY.after(failures))
                        .unwrap_or(Timestamp::MAX);
                    self.stumbles.insert(
                        step.describe(),
                        Stumble { message: fault.message, retry_at, failures },
                    );
                }
                _ => {}
            }
        }
        self.publish(events).await;
        let conflicted = errands
            .catch_up()
            .await
            .map_err(|error| format!("cannot read the group afresh: {error}"))?;
        if has_run {
            self.slow_down(conflicted).await;
        }
        Ok(has_run)
    }

    /// Returns whether any change was tried.
    async fn run_changes(&mut self, changes: Plan<Step>, gate: &Gate) -> bool {
        let (writer, started) = (Writer::new(self.lens.clone()), Instant::now());
        let pace = Pace::concurrent(CONCURRENCY).until(move || started.elapsed() > BATCH);
        drop(changes.apply_at(pace, gate, &writer).await);
        let effects = writer.into_effects();
        if effects.is_empty() {
            return false;
        }
        let mut events = Vec::new();
        for (change, effect) in &effects {
            let notes = match effect {
                Effect::Stale => continue,
                Effect::Failed(fault) => {
                    self.shared.metrics.write_failed();
                    tracing::warn!(
                        group = &*self.group,
                        "cannot {} {}: {}",
                        change.verb.as_str(),
                        change.item.key,
                        fault.message
                    );
                    continue;
                }
                Effect::Stored { notes, .. } => notes.clone(),
                Effect::Gone => Vec::new(),
            };
            tracing::debug!(
                group = &*self.group,
                ?notes,
                "{} {}",
                change.verb.as_str(),
                change.item.key
            );
            events.extend(self.announce(change));
            self.journal
                .iter_mut()
                .for_each(|journal| journal.push((change.clone(), notes.clone())));
        }
        let conflicted = effects.iter().all(|(_, effect)| matches!(effect, Effect::Stale));
        self.observer.absorb(&self.lens, effects).await;
        events.truncate(REPAIR_EVENTS_PER_PASS);
        self.publish(events).await;
        self.slow_down(conflicted).await;
        true
    }

    /// The event of a change that has been made, if it is worth one.
    fn announce(&self, change: &Change) -> Option<Event> {
        let (key, digest) = (&change.item.key, change.item.manifest.digest);
        if change.verb == planner::Verb::Keep
            && change.item.manifest.rules.holds != crate::kinds::Holds::Nothing
        {
            return Some(Event::warning(
                "Prune",
                "ObjectKept",
                format!("{key} is kept: {}", change.note.as_deref()?),
            ));
        }
        let cause = change.repair.as_ref()?;
        self.shared
            .metrics
            .repaired(&key.kind().kind, cause.as_ref().and_then(|it| it.manager.as_deref()));
        let what = match (cause, &change.live) {
            (Some(drift), _) => drift.to_string(),
            (None, Some(_)) => "it had lost trimtab's marks".to_owned(),
            (None, None) => "it had been deleted".to_owned(),
        };
        Some(match self.observer.live.fought_until(key, digest, cause.as_ref()) {
            Some(_) => Event::warning(
                "Repair",
                "DriftRecurring",
                format!("{key}: {what} after each repair, so repairs are slowed"),
            ),
            None => Event::normal("Repair", "DriftRepaired", format!("{key} is repaired: {what}")),
        })
    }

    async fn publish(&self, events: Vec<Event>) {
        let deployment = self.records.deployment.as_ref().map(|it| it.record.object_ref(&()));
        let Some(regarding) =
            deployment.or_else(|| Some(self.records.sets.last()?.object_ref(&())))
        else {
            return;
        };
        for event in &events {
            self.shared.metrics.count(event.reason());
            self.shared.recorder.publish(&regarding, event).await;
        }
    }

    /// A conflict is settled by reading and planning again. That must not become a hot loop.
    async fn slow_down(&mut self, conflicted: bool) {
        self.conflicts = if conflicted { self.conflicts + 1 } else { 0 };
        if let Some(excess @ 1..) = self.conflicts.checked_sub(FREE_CONFLICTS) {
            tokio::time::sleep(RETRY.after(excess)).await;
        }
    }
}
