//! The simulated calls of a run. Anything can happen between a call's read and its write, and a
//! controller drives the releases.

use std::{sync::Arc, task::Poll};

use jiff::Timestamp;
use parking_lot::Mutex;
use trimtab_object::{json::Fields, names::mark};
use trimtab_plan::Gate;
use trimtab_release::{
    Deletion, Error, Flags, HelmRecords, Hooks, Intent, Objects, Rename, check, handover,
};
use trimtab_rollout::{
    api::{Handovers, Mode},
    identity::ReleaseId,
    planner,
    planner::{
        rename,
        rename::{Next, Side, Translated},
        teardown,
        teardown::Request,
    },
    records::{RecordOp, Records, SetRecord},
};
use trimtab_stack::{
    ReleaseEnding, ReleaseOutcome,
    planner::{Move, Part},
    run::{Calls, Turn},
};

use super::{cluster::Cluster, planning::Plan, promises::Shown};
use crate::agent::let_through;

pub(super) struct Simulated {
    pub(super) cluster: Arc<Mutex<Cluster>>,
    pub(super) plan: Arc<Plan>,
    /// What the user was shown, which with `--plan-hash` is an earlier plan.
    pub(super) shown: Arc<Shown>,
}

fn failed(why: &str) -> Error {
    Error::TimedOut(why.to_owned())
}

impl Simulated {
    /// Lets others act.
    async fn pause(&self) {
        let mut turns = self.cluster.lock().random.usize(1..3);
        std::future::poll_fn(|context| {
            context.waker().wake_by_ref();
            turns.checked_sub(1).map_or(Poll::Ready(()), |left| {
                turns = left;
                Poll::Pending
            })
        })
        .await
    }

    async fn read(&self, release: &ReleaseId) -> Records {
        let records = self.cluster.lock().records(release);
        self.pause().await;
        records
    }

    /// Returns whether the write has met no conflict.
    fn write(&self, release: &ReleaseId, op: &RecordOp) -> bool {
        let Cluster { server, promises, .. } = &mut *self.cluster.lock();
        server.turn_to(release);
        let before = server.records.clone();
        let is_stored = server.perform(op).is_ok();
        if is_stored {
            promises.note_command(server, &self.shown, &before);
        }
        is_stored
    }

    /// Waits until `ending` gives a result. `None` if the time runs out first.
    async fn wait<T>(
        &self,
        release: &ReleaseId,
        ending: impl Fn(&Records) -> Option<T>,
    ) -> Option<T> {
        let timeouts = self.cluster.lock().timeouts;
        loop {
            if let Some(ended) = ending(&self.read(release).await) {
                return Some(ended);
            } else if self.cluster.lock().timeouts != timeouts {
                return None;
            }
        }
    }

    /// The ids of the losses that the call allows, if it is not refused.
    fn permit(&self, part: &Part, records: Records) -> Result<Vec<String>, Error> {
        let losses = self.cluster.lock().preview(&part.release, records).losses();
        let allow_destroy = self.plan.options.allow_destroy;
        check::refuse_unplanned(Some(&part.precondition()).filter(|_| allow_destroy), &losses)?;
        check::permit(&losses, &[], allow_destroy, &mut |_| {}).map_err(Error::Refused)
    }

    async fn store(&self, part: &Part) -> Result<(), Error> {
        let flags = Flags { planned: Some(part.precondition()), ..self.plan.options.flags(part) };
        loop {
            let (stored, id) = (self.read(&part.release).await, self.cluster.lock().random.u64(..));
            let mut intent = Intent::new(&stored, &self.plan.packages[&part.release], &flags, id)?;
            let records = intent.records(&stored);
            let is_checked = intent.has_work && records.mode() != Mode::Observe;
            intent.allow(if is_checked { self.permit(part, records)? } else { Vec::new() });
            if intent
                .operation(stored.deployment.as_ref())
                .is_none_or(|op| self.write(&part.release, &op))
            {
                return Ok(());
            }
        }
    }

    /// Says that the rollout of the template of this hash has failed, and waits for its rollback.
    async fn give_up(&self, release: &ReleaseId, hash: &str) {
        loop {
            let records = self.read(release).await;
            let set = records
                .of_template()
                .filter(|set| set.template_hash() == Some(hash) && !set.is_completed());
            let is_paused = records.pauses().release.holds_at(self.now());
            let Some(set) = set.filter(|set| {
                !is_paused && records.rolls_back(set) && records.fallback(set).is_some()
            }) else {
                break;
            };
            if self.write(release, &planner::give_up(&records, set, "simulated", None)) {
                self.wait(release, |records| {
                    records.undoing(hash).is_some_and(|set| set.is_completed()).then_some(())
                })
                .await;
                break;
            }
        }
    }

    async fn tear_down(
        &self,
        release: &ReleaseId,
        deletion: &Deletion,
        part: Option<&Part>,
    ) -> Result<(), Error> {
        let stored = self.read(release).await;
        let (amendment, amended) = (deletion.amendment(&stored)?, deletion.amended(&stored));
        if stored.deployment.is_some() && stored.pauses().release.holds_at(self.now()) {
            return Err(failed("it is paused"));
        }
        let no_hooks = deletion.hooks == Hooks::Skip || amended.handovers().renaming.is_some();
        let options = teardown::Options { id: "1".to_owned(), no_hooks, ..Default::default() };
        let losses = if deletion.objects == Objects::Destroy {
            teardown::Losses::Allowed
        } else {
            teardown::Losses::Held
        };
        let request = match part {
            _ if stored.mode() == Mode::Observe || teardown::is_orphaning(&stored) => {
                Request::Orphan
            }
            Some(part) => {
                Request::Delete(self.permit(part, teardown::foreseen(&amended, losses, &options))?)
            }
            None => Request::Delete(Vec::new()),
        };
        if amendment.is_some_and(|op| !self.write(release, &op)) {
            return Box::pin(self.tear_down(release, deletion, part)).await;
        }

        let spec = |records: &Records| {
            records.live_deployment().map(|own| (own.record.uid(), own.record.spec.clone()))
        };
        loop {
            let records = self.read(release).await;
            if deletion.amendment(&records)?.is_some()
                || spec(&records).is_some_and(|now| Some(now) != spec(&amended))
            {
                return Err(Error::Superseded(release.to_string()));
            }
            let steps = let_through(teardown::next(&records, &request, &options), &Gate::open());
            if steps.is_empty() {
                break;
            }
            steps.iter().for_each(|step| _ = self.write(release, step.record_op().unwrap()));
        }
        self.wait(release, |records| records.is_empty().then_some(()))
            .await
            .ok_or_else(|| failed("its teardown is stuck"))
    }

    /// Takes a rename on as `next` says.
    async fn advance(
        &self,
        Rename { from, to }: &Rename,
        next: &(dyn Fn(Side<'_>, Side<'_>) -> Next + Sync),
    ) -> Result<(), Error> {
        loop {
            let (of_old, of_new) = (self.read(from).await, self.read(to).await);
            let (old, new) =
                (Side { id: from, records: &of_old }, Side { id: to, records: &of_new });
            let same = |set: &SetRecord| {
                Some(Translated {
                    template: set.template(),
                    source: of_old.source(set).unwrap_or_default(),
                    author: None,
                })
            };
            match next(old, new) {
                Next::Refused(why) => return Err(Error::Refused(vec![why])),
                Next::Held(hold) => return Err(Error::Held { why: hold.to_string(), hold }),
                Next::AmendOld(op) => _ = self.write(from, &op),
                Next::AmendNew(op) => _ = self.write(to, &op),
                Next::Copy => _ = self.write(to, &rename::copy(old, new, same).unwrap()),
                Next::DeleteOld => {
                    self.tear_down(from, &Deletion::of_renamed(&of_old), None).await?
                }
                Next::DeleteNew => self.tear_down(to, &Deletion::of_renamed(&of_new), None).await?,
                Next::Done => return Ok(()),
            }
        }
    }
}

fn is_settled(records: &Records) -> bool {
    records.has_rolled_out()
        && records.unfinished().all(|set| {
            set.is_active() && Some(set.name()) == records.newest().map(|newest| newest.name())
                || set.waits_for_old_pods()
        })
}

impl Calls for Simulated {
    async fn apply(&self, part: &Part, _: Turn) -> Result<Option<ReleaseOutcome>, Error> {
        self.store(part).await?;
        let hash = &part.application().unwrap().template_hash;
        let ending = self.wait(&part.release, |records| match records.live_deployment() {
            Some(deployment)
                if deployment.hash == *hash
                    && records.undoing(hash).is_none_or(|set| !set.stands_in_for(deployment)) =>
            {
                match records.mode() {
                    Mode::Observe => Some(ReleaseEnding::Observed),
                    Mode::Approve if records.lacks_revision() => {
                        Some(ReleaseEnding::AwaitingApproval)
                    }
                    _ => is_settled(records).then_some(ReleaseEnding::RolledOut),
                }
            }
            _ => Some(ReleaseEnding::Failed),
        });
        match ending.await {
            Some(ReleaseEnding::Failed) => Err(failed("it was rolled back, or superseded")),
            Some(ending) => Ok(Some(ReleaseOutcome::new(&part.name, ending, None))),
            None => {
                self.give_up(&part.release, hash).await;
                Err(failed("its time has run out"))
            }
        }
    }

    async fn amend(
        &self,
        part: &Part,
        change: &(dyn Fn(&Handovers) -> Handovers + Sync),
    ) -> Result<Records, Error> {
        loop {
            let op =
                handover::storing(&self.read(&part.release).await, change, &part.precondition())?;
            if op.is_none_or(|op| self.write(&part.release, &op)) {
                return Ok(self.cluster.lock().records(&part.release));
            }
        }
    }

    async fn await_taken(&self, _: &Part, moved: &Move) -> Result<(), Error> {
        let is_taken = |name: &str| {
            let server = &self.cluster.lock().server;
            server
                .objects
                .get(name)
                .is_none_or(|object| object.label(mark::GROUP) != Some(moved.from.label()))
        };
        let taken = self.wait(&moved.to, |_| {
            moved.objects.iter().all(|object| is_taken(&object.name)).then_some(())
        });
        taken.await.ok_or_else(|| failed("it never takes its objects"))
    }

    async fn catch_up(&self, release: &ReleaseId) -> Result<(), Error> {
        let is_done = |records: &Records| {
            let is_giving = records.handovers().gives.iter().any(|given| given.is_open());
            !records.has_rolled_out() || is_giving || records.unfinished().count() == 1
        };
        self.wait(release, |records| is_done(records).then_some(())).await;
        Ok(())
    }

    async fn rename(&self, rename: &Rename, part: Option<&Part>) -> Result<(), Error> {
        let next = |old: Side<'_>, new: Side<'_>| {
            let expected =
                part.filter(|_| old.records.live_deployment().is_some()).map(Part::precondition);
            expected.and_then(|expected| expected.difference(old.records)).map_or_else(
                || {
                    if part.is_some() {
                        rename::next(old, new, self.now())
                    } else {
                        rename::next_to_finish(old, new, self.now())
                    }
                },
                Next::Refused,
            )
        };
        self.advance(rename, &next).await
    }

    async fn drop_copy(&self, rename: &Rename) -> Result<(), Error> {
        self.advance(rename, &rename::next_to_drop).await
    }

    async fn let_go(
        &self,
        part: &Part,
        predecessor: &trimtab_release::Predecessor,
    ) -> Result<(), Error> {
        part.permit_letting_go(&self.read(&part.release).await, self.now())?;
        self.cluster.lock().applications.remove(&predecessor.name.name);
        self.pause().await;
        Ok(())
    }

    async fn retire_helm(&self, _: &Part, _: &HelmRecords) -> Result<(), Error> {
        Err(failed("the simulation has no Helm"))
    }

    async fn delete(&self, part: &Part) -> Result<(), Error> {
        self.tear_down(&part.release, &part.deletion(&self.plan.options.deletion()), Some(part))
            .await
    }

    async fn report(&self, _: &ReleaseOutcome) {}

    fn now(&self) -> Timestamp {
        self.cluster.lock().server.now
    }
}
