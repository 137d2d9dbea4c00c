//! One cluster with a stack's repository and two pipelines, and what each event does to them.

use std::{
    sync::Arc,
    task::{Context, Poll, Waker},
};

use futures::future::BoxFuture;
use parking_lot::Mutex;
use serde_json::{Value, json};
use trimtab_input::Package;
use trimtab_object::{json::Fields, names::mark};
use trimtab_plan::Gate;
use trimtab_release::{Flags, Intent};
use trimtab_rollout::{
    api::{Mode, Template},
    identity::{ApiScope, ReleaseId},
    names::record,
};
use trimtab_stack::{ReleaseEnding, ReleaseOutcome, run::run};

use super::{
    calls::Simulated,
    cluster::Cluster,
    commit::{APPS, App, Commit, Edit, Listing, MOVABLE, OWN},
    planning::{Options, Plan},
    promises,
    promises::{Hold, Shown},
};
use crate::{
    checks::{Broken, ensure},
    event::{Fate, News},
    objects,
};

/// An index into the pipelines.
pub(super) type Pipeline = usize;

#[derive(Clone, Copy, Debug)]
pub(super) enum Event {
    /// Someone changes the working copy.
    Edit(Edit),
    /// The working copy becomes the commit that was applied this many runs ago.
    Revert(usize),
    /// `stack apply`. A run that the pipeline still has is killed.
    Apply(Pipeline, Options),
    /// `stack plan --out`.
    Save(Options),
    /// `stack apply --plan`, which can come late and more than once.
    ApplySaved(Pipeline),
    /// `stack apply --plan-hash`, with the commit and the hash of the saved plan.
    ApplyByHash(Pipeline),
    Kill(Pipeline),
    /// The runs and the drivers take turns, this many each.
    Turns(usize),
    /// They go on until all that is left is to wait.
    Rest,
    /// The time of every call that waits runs out.
    TimeOut,
    /// Every progress deadline passes.
    Wait,
    /// A release's driver takes this many steps, and the last meets this fate.
    Work {
        app: App,
        steps: usize,
        hears: News,
        fate: Fate,
    },
    Crash(App),
    Health(&'static str, bool),
    Pause(App, bool),
    PauseObject(App, &'static str, bool),
    SetMode(App, Mode),
    /// Someone approves what the release's status shows, or with `true` what it gives away.
    Approve(App, bool),
    /// `trimtab apply` of the release as the file has last had it, with this object too unless it exists.
    Hotfix(App, &'static str),
    /// A GitOps tool writes the template that a run has last had for the release.
    PutBack(App),
}

struct Run {
    future: BoxFuture<'static, Vec<ReleaseOutcome>>,
    plan: Arc<Plan>,
    /// Whether it is the only thing that has happened since it was planned.
    is_alone: bool,
}

pub(super) struct World {
    pub(super) cluster: Arc<Mutex<Cluster>>,
    pub(super) commit: Commit,
    applied: Vec<Commit>,
    saved: Option<Arc<Plan>>,
    runs: [Option<Run>; 2],
    templates: [Option<Template>; APPS.len()],
    /// How the last run has ended, or why it was refused.
    pub(super) last: Result<Vec<ReleaseOutcome>, Vec<String>>,
}

impl World {
    pub(super) fn new(scope: ApiScope, seed: u64) -> Self {
        let cluster = Cluster::new(scope, seed);
        let commit = Commit { namespace: cluster.server.namespace, ..Commit::default() };
        let (applied, saved, runs, templates) = Default::default();
        Self {
            cluster: Arc::new(Mutex::new(cluster)),
            commit,
            applied,
            saved,
            runs,
            templates,
            last: Ok(Vec::new()),
        }
    }

    fn releases(&self) -> Vec<ReleaseId> {
        self.cluster.lock().server.releases().map(|(id, _)| id.clone()).collect()
    }

    /// The first name of this application that has a deployment.
    fn installed(&self, app: App) -> Option<ReleaseId> {
        let cluster = self.cluster.lock();
        self.commit.names_of(app).into_iter().find(|id| cluster.records(id).deployment.is_some())
    }

    fn plan(&mut self, commit: &Commit, options: Options) -> Option<Arc<Plan>> {
        let planned = self
            .cluster
            .lock()
            .plan(commit, Options { prune: options.prune && options.only.is_none(), ..options });
        planned.map(Arc::new).map_err(|why| self.last = Err(why)).ok()
    }

    fn start(&mut self, pipeline: Pipeline, plan: Arc<Plan>, shown: &Shown, is_fresh: bool) {
        self.runs[pipeline] = None;
        let is_alone = is_fresh && self.runs.iter().all(Option::is_none);
        self.disturb();
        self.cluster.lock().promises.note_start(shown);
        self.applied.push(plan.commit.clone());
        for entry in plan.commit.entries.values() {
            let package =
                plan.commit.names_of(entry.app).iter().find_map(|id| plan.packages.get(id));
            self.templates[entry.app] = package.map(|package| package.template.clone());
        }
        let calls = Simulated {
            cluster: Arc::clone(&self.cluster),
            plan: Arc::clone(&plan),
            shown: Arc::new(shown.clone()),
        };
        let future =
            async move { run(&calls.plan.outline, &Gate::open(), &calls).await.unwrap().outcomes };
        self.runs[pipeline] = Some(Run { future: Box::pin(future), plan, is_alone });
    }

    fn disturb(&mut self) {
        self.runs.iter_mut().flatten().for_each(|run| run.is_alone = false);
    }

    /// Gives each run and each driver a turn. Returns whether a driver has more to do.
    fn turn(&mut self) -> Result<bool, Broken> {
        for slot in &mut self.runs {
            let Some(run) = slot else { continue };
            let Poll::Ready(outcomes) =
                run.future.as_mut().poll(&mut Context::from_waker(Waker::noop()))
            else {
                continue;
            };
            if run.is_alone && run.plan.options.only.is_none() && outcomes.iter().all(has_succeeded)
            {
                self.cluster.lock().promises.note_success(&run.plan.commit);
            }
            (*slot, self.last) = (None, Ok(outcomes));
        }
        let mut is_busy = false;
        for release in self.releases() {
            let mut cluster = self.cluster.lock();
            let steps = cluster.random.usize(1..12);
            is_busy |= cluster.work(&release, steps, News::All, Fate::Done)?;
        }
        self.cluster.lock().promises.broken.take().map_or(Ok(is_busy), Err)
    }

    fn rest(&mut self) -> Result<(), Broken> {
        // A call takes up to three turns to read, and several steps in a row may only read.
        const QUIET_TURNS: usize = 30;
        let mut quiet = 0;
        for _ in 0..2000 {
            let before = self.cluster.lock().server.version;
            let is_busy = self.turn()? || self.cluster.lock().server.version != before;
            quiet = if is_busy { 0 } else { quiet + 1 };
            if quiet == QUIET_TURNS {
                return Ok(());
            }
        }
        Err("writes never stop".to_owned())
    }

    pub(super) fn take(&mut self, event: Event) -> Result<(), Broken> {
        match event {
            Event::Edit(edit) => self.commit.edit(edit),
            Event::Revert(back) => {
                self.commit = self.applied.iter().rev().nth(back).unwrap_or(&self.commit).clone()
            }
            Event::Apply(pipeline, options) => {
                if let Some(plan) = self.plan(&self.commit.clone(), options) {
                    self.start(pipeline, Arc::clone(&plan), &plan.shown, true);
                }
            }
            Event::Save(options) => {
                self.saved =
                    self.plan(&self.commit.clone(), options).filter(|plan| plan.hash.is_some())
            }
            Event::ApplySaved(pipeline) => {
                if let Some(plan) = self.saved.clone() {
                    self.start(pipeline, Arc::clone(&plan), &plan.shown, false);
                }
            }
            Event::ApplyByHash(pipeline) => {
                let Some(saved) = self.saved.clone() else { return Ok(()) };
                match self.plan(&saved.commit, saved.options) {
                    Some(plan) if plan.hash == saved.hash => self.start(
                        pipeline,
                        Arc::clone(&plan),
                        &plan.shown.with_losses_of(&saved.shown),
                        true,
                    ),
                    _ => self.last = Err(vec!["the plan has another hash".to_owned()]),
                }
            }
            Event::Kill(pipeline) => self.runs[pipeline] = None,
            Event::Turns(count) => (0..count).try_for_each(|_| self.turn().map(drop))?,
            Event::Rest => self.rest()?,
            Event::TimeOut => self.cluster.lock().timeouts += 1,
            Event::Wait => self.cluster.lock().server.wait_minutes(61),
            Event::Work { app, steps, hears, fate } => {
                for release in
                    self.releases().iter().filter(|id| self.commit.names_of(app).contains(id))
                {
                    self.cluster.lock().work(release, steps, hears, fate)?;
                }
            }
            Event::Crash(app) => {
                self.commit.names_of(app).iter().for_each(|id| self.cluster.lock().crash(id))
            }
            Event::Health(name, is_healthy) => {
                self.cluster.lock().server.set_health(name, is_healthy)
            }
            Event::Pause(app, _)
            | Event::PauseObject(app, ..)
            | Event::SetMode(app, _)
            | Event::Approve(app, _) => {
                self.installed(app).iter().for_each(|release| self.control(release, event));
            }
            Event::Hotfix(app, name) => self.hotfix(app, name),
            Event::PutBack(app) => self.put_back(app),
        }
        Ok(())
    }

    fn control(&self, release: &ReleaseId, event: Event) {
        let Cluster { server, promises, .. } = &mut *self.cluster.lock();
        server.turn_to(release);
        match event {
            Event::Pause(_, is_paused) => {
                server.annotate(record::PAUSED, is_paused.then_some("true"));
                promises.set_hold(server, release, Hold::Pause, is_paused);
            }
            Event::PauseObject(_, name, is_paused) => {
                let pauses =
                    json!({objects::key(&objects::manifest(name, 0)).id(): "true"}).to_string();
                server.annotate(record::PAUSED_OBJECTS, is_paused.then_some(&pauses));
                for other in MOVABLE {
                    promises.set_hold(
                        server,
                        release,
                        Hold::PauseOf(other),
                        is_paused && other == name,
                    );
                }
            }
            Event::SetMode(_, mode) => {
                let is_at_rest =
                    server.records.has_rolled_out() && server.records.unfinished().count() == 1;
                server.deploy(|deployment| {
                    (deployment.spec.mode, deployment.spec.approved_plan) = (mode, None)
                });
                promises.set_hold(server, release, Hold::Observe, mode == Mode::Observe);
                promises.set_hold(
                    server,
                    release,
                    Hold::Approval,
                    mode == Mode::Approve && is_at_rest,
                );
            }
            Event::Approve(_, is_of_handovers) => {
                let of_handovers =
                    server.records.handovers().plan_hash().filter(|_| is_of_handovers);
                server.deploy(|deployment| {
                    deployment.spec.approved_plan = of_handovers
                        .or(deployment.status.as_ref().and_then(|status| status.plan_hash.clone()));
                });
                promises.set_hold(server, release, Hold::Approval, false);
            }
            _ => {}
        }
    }

    fn hotfix(&mut self, app: App, name: &'static str) {
        let mut commits = std::iter::once(&self.commit).chain(self.applied.iter().rev());
        let latest = commits.find_map(|commit| commit.entries.get(&app).cloned());
        let Some((release, mut entry)) = self.installed(app).zip(latest) else {
            return;
        };
        self.disturb();
        let Cluster { server, promises, random, .. } = &mut *self.cluster.lock();
        if !server.objects.contains_key(name) {
            entry.objects.insert(name, Listing { value: 0, is_shared: false });
        }
        let package: Package = entry.package(&release);
        server.turn_to(&release);
        let stored = server.records.clone();
        if let Ok(intent) = Intent::new(&stored, &package, &Flags::default(), random.u64(..)) {
            promises.note_hotfix(server, &package.template);
            server.deploy(|deployment| *deployment = intent.deployment);
        }
    }

    fn put_back(&mut self, app: App) {
        let Some((release, template)) = self.installed(app).zip(self.templates[app].clone()) else {
            return;
        };
        let Cluster { server, .. } = &mut *self.cluster.lock();
        server.turn_to(&release);
        let was_rolled_back = server
            .records
            .newest()
            .and_then(|set| set.undoes())
            .is_some_and(|undoes| undoes.template_hash == template.hash());
        if was_rolled_back && server.records.has_rolled_out() {
            server.deploy(|deployment| deployment.spec.template = template);
        }
    }

    fn lift_holds(&self, release: &ReleaseId) {
        let records = self.cluster.lock().records(release);
        if records.deployment.is_some() {
            let lifts = [
                Event::Pause(0, false),
                Event::PauseObject(0, MOVABLE[0], false),
                Event::SetMode(0, Mode::Enforce),
            ];
            return lifts.into_iter().for_each(|event| self.control(release, event));
        }
        // In a teardown the revisions have the pauses.
        let server = &mut self.cluster.lock().server;
        server.turn_to(release);
        let resumed = json!({"metadata": {"annotations": {record::PAUSED: null, record::PAUSED_OBJECTS: null}}});
        records.sets.iter().for_each(|set| server.patch_set(set.name(), &resumed).unwrap());
    }

    /// Stops the faults, and applies one of the commits until it has converged.
    pub(super) fn settle(&mut self) -> Result<(), Broken> {
        self.runs = Default::default();
        self.releases().iter().for_each(|release| self.lift_holds(release));
        for name in MOVABLE.into_iter().chain(OWN) {
            self.take(Event::Health(name, true))?;
        }
        let back = self.cluster.lock().random.usize(..4);
        self.take(Event::Revert(back))?;
        self.commit.entries.values_mut().for_each(|entry| entry.is_enabled = true);

        // The first run may only free names, or be refused for hooks. The second may meet losses that
        // the first has brought into view.
        for attempt in 0..3 {
            self.remove_unmanaged();
            // No watch reports a shared object that has no label, so it takes a fresh look to find one gone.
            (0..APPS.len()).try_for_each(|app| self.take(Event::Crash(app)))?;
            let options = Options {
                prune: true,
                allow_destroy: true,
                no_hooks: attempt > 0,
                ..Options::default()
            };
            self.take(Event::Apply(0, options))?;
            for _ in 0..APPS.len() + 2 {
                self.rest()?;
                if self.runs[0].is_none() {
                    break;
                }
                self.cluster.lock().server.wait_minutes(10);
                self.rest()?;
                self.take(Event::TimeOut)?;
            }
            if self.runs[0].is_none()
                && self.last.as_ref().is_ok_and(|all| all.iter().all(has_succeeded))
            {
                self.cluster.lock().server.wait_minutes(10);
                self.rest()?;
                return promises::has_converged(&self.cluster.lock().server, &self.commit);
            }
        }
        ensure(false, || format!("the commit never applies: {:?}", self.last))
    }

    /// Deletes what a release has left running. To take that over needs `--adopt`, which would also
    /// hide an object that is stuck with another release.
    fn remove_unmanaged(&self) {
        let Cluster { server, promises, .. } = &mut *self.cluster.lock();
        let unmanaged =
            server.objects.iter().filter(|(_, object)| object.label(mark::GROUP).is_none());
        for name in Vec::from_iter(unmanaged.map(|(name, _)| name.clone())) {
            promises.unprotect(&name);
            _ = server.delete(&name, &Value::Null);
        }
    }
}

fn has_succeeded(outcome: &ReleaseOutcome) -> bool {
    outcome.has_rolled_out() || outcome.outcome == ReleaseEnding::Deleted
}
