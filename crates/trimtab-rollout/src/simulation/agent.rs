//! A simulated driver. It follows the order of `driver::group`, one request at a time, so that
//! anything can happen between any two.

use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, LazyLock},
};

use futures::{FutureExt, future::BoxFuture};
use jiff::Timestamp;
use kube::ResourceExt;
use parking_lot::Mutex;
use serde_json::{Value, json};
use trimtab_plan::{Action, Gate, Plan};

use super::{
    Broken, GROUP, promises,
    server::{Reply, Server},
};
use crate::{
    api::{
        ClusterObjectDeployment, ClusterObjectDeploymentStatus, ClusterObjectSet,
        ClusterObjectSetStatus,
    },
    catalog::Catalog,
    content::{Content, Sources},
    driver::order::{self, Circumstances, Coverage},
    json::Fields,
    key::{GroupKind, Key},
    live::{self, Fault, FaultKind, Live, Verdict},
    names::mark,
    planner::{
        self, Change, Chore, Cluster, Decision, Freshness, Read, Record, Records, Revision, Runner,
        Situation, Step, Update, Verb, Work,
    },
};

pub(super) static CATALOG: LazyLock<Catalog> = LazyLock::new(|| {
    let kind = json!({"resource": "configmaps", "responseKind": {"kind": "ConfigMap"}, "scope": "Namespaced", "verbs": ["watch"]});
    Catalog::new([serde_json::from_value(
        json!({"items": [{"versions": [{"version": "v1", "resources": [kind]}]}]}),
    )
    .unwrap()])
});

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fate {
    Done,
    Refused,
    ReplyLost,
}

enum Request {
    SetStatus(Update<ClusterObjectSet, ClusterObjectSetStatus>),
    DeploymentStatus(Update<ClusterObjectDeployment, ClusterObjectDeploymentStatus>),
    Work(Work),
}

/// Takes the steps that the real gate lets through.
#[derive(Default)]
struct Outbox(Mutex<Vec<Work>>);

impl Cluster for Outbox {
    fn perform<'a>(&'a self, work: &'a Work) -> BoxFuture<'a, Result<(), Fault>> {
        self.0.lock().push(work.clone());
        Box::pin(async { Ok(()) })
    }
}

fn let_through(plan: Plan<Step>, gate: &Gate) -> Vec<Work> {
    let outbox = Outbox::default();
    drop(plan.apply(gate, &outbox).now_or_never().unwrap().unwrap());
    outbox.0.into_inner()
}

pub(super) struct Agent {
    records: Records,
    contents: HashMap<String, Arc<Content>>,
    live: Live,
    /// How far it has heard the server's log. Absent until it has listed.
    cursor: Option<usize>,
    attempt: planner::Attempt,
    polled_at: Timestamp,
    queue: VecDeque<Request>,
}

impl Default for Agent {
    fn default() -> Self {
        let (records, contents, cursor, attempt, polled_at, queue) = Default::default();
        Self {
            live: Live::new(GROUP.into(), fastrand::Rng::with_seed(0)),
            records,
            contents,
            cursor,
            attempt,
            polled_at,
            queue,
        }
    }
}

fn key(name: &str) -> Key {
    Key::new(GroupKind::new("", "ConfigMap"), Some("default"), name)
}

impl Agent {
    fn revisions(&mut self) -> Vec<Revision> {
        let revision = |set: &Arc<ClusterObjectSet>| {
            let new = || Arc::new(Content::new(&set.spec.content, &Sources::default(), &CATALOG));
            Revision {
                content: Arc::clone(self.contents.entry(set.uid().unwrap()).or_insert_with(new)),
                set: Arc::clone(set),
            }
        };
        self.records.sets.iter().filter(|set| !set.is_finished()).map(revision).collect()
    }

    fn judge(&mut self, object: &Value, now: Timestamp) -> Verdict {
        let key = key(object.text("metadata.name"));
        let revisions = self.revisions();
        let items = Vec::from_iter(
            revisions.iter().rev().filter_map(|it| Some(&**it.content.find(&key)?.1)),
        );
        live::judge(object, true, &items, CATALOG.get(key.kind()).unwrap(), GROUP, now)
    }

    fn see(&mut self, object: &Value, now: Timestamp) {
        let verdict = self.judge(object, now);
        self.live.found(&key(object.text("metadata.name")), verdict);
    }

    /// A real driver takes in news only between its passes.
    pub(super) fn hear(&mut self, server: &Server, events: usize, deployment: bool, sets: bool) {
        if !self.queue.is_empty() {
            return;
        }
        let truth = &server.records;
        let is_new = self.cursor.is_none();
        if deployment || is_new {
            self.records.deployment = truth.deployment.clone();
        }
        if sets || is_new {
            self.records.sets = truth.sets.clone();
            self.records.witnesses = truth.witnesses.clone();
        }
        let is_ours = |object: &&Arc<Value>| object.label(mark::GROUP).is_some();
        let Some(cursor) = self.cursor else {
            self.cursor = Some(server.log.len());
            return server
                .objects
                .values()
                .filter(is_ours)
                .for_each(|object| self.see(object, server.now));
        };
        self.cursor = Some(cursor.saturating_add(events).min(server.log.len()));
        for change in server.log[cursor..].iter().take(events) {
            let version = change.version.to_string().as_str().into();
            match (change.before.as_ref().filter(is_ours), change.after.as_ref().filter(is_ours)) {
                (_, Some(after))
                    if self.live.knows(&key(after.text("metadata.name")), &version) => {}
                (_, Some(after)) => self.see(after, server.now),
                (Some(before), None) => {
                    let last = self.judge(before, server.now);
                    self.live.unlabelled(&key(before.text("metadata.name")), version, Some(last));
                }
                (None, None) => {}
            }
        }
    }

    fn decide(&mut self, freshness: Freshness, now: Timestamp) -> Decision {
        let attempt = self.records.attempt();
        if std::mem::replace(&mut self.attempt, attempt) != self.attempt {
            self.live.begin_attempt();
        }
        let revisions = &self.revisions();
        let stumbles = &Default::default();
        let runner = Runner::Controller { version: "" };
        planner::plan(&Situation {
            group: GROUP,
            records: &self.records,
            revisions,
            template: None,
            live: &self.live,
            stumbles,
            freshness,
            runner,
            now,
        })
    }

    fn read(&mut self, server: &Server, reads: Vec<Read>) {
        for read in reads {
            let Read::Object(key) = read else { panic!("a ConfigMap needs no {read:?}") };
            match server.objects.get(key.name()) {
                Some(object) => self.see(object, server.now),
                None => self.live.absent(&key),
            }
        }
    }

    /// Makes one request, or one decision. Returns whether there was anything to do.
    pub(super) fn step(&mut self, server: &mut Server, fate: Fate) -> Result<bool, Broken> {
        if let Some(request) = self.queue.pop_front() {
            return self.send(server, request, fate).map(|()| true);
        }
        self.hear(server, 0, false, false);
        let mut decision = self.decide(Freshness::Cached, server.now);
        let mut freshness = Freshness::Cached;
        let next = |decision: &Decision, freshness| {
            let unstored_for = order::STATUS_DELAY;
            order::next(
                decision,
                Circumstances { coverage: Coverage::All, freshness, unstored_for },
            )
        };
        if next(&decision, freshness) == order::Action::Confirm {
            self.records = server.records.clone();
            freshness = Freshness::Confirmed(Timestamp::UNIX_EPOCH);
            decision = self.decide(freshness, server.now);
        }
        let gate = decision.gate();
        match next(&decision, freshness) {
            order::Action::Read => self.read(server, decision.reads),
            order::Action::StoreFacts => self
                .queue
                .extend(decision.sets.into_iter().filter(|it| it.urgent).map(Request::SetStatus)),
            order::Action::RunChores => self
                .queue
                .extend(let_through(decision.chores, &Gate::open()).into_iter().map(Request::Work)),
            order::Action::RunChanges => {
                let work = let_through(decision.changes, &gate);
                work.iter().try_for_each(|it| promises::may_decide(&self.records, server, it))?;
                self.queue.extend(work.into_iter().map(Request::Work));
            }
            order::Action::StoreStatuses => self.queue.extend(
                (decision.sets.into_iter().map(Request::SetStatus))
                    .chain(decision.deployment.map(Request::DeploymentStatus)),
            ),
            _ => {
                if std::mem::replace(&mut self.polled_at, server.now) != server.now {
                    self.read(server, decision.polls);
                }
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn send(&mut self, server: &mut Server, request: Request, fate: Fate) -> Result<(), Broken> {
        let reply = match request {
            Request::Work(Work::Change(change)) => return self.change(server, &change, fate),
            _ if fate == Fate::Refused => Err(500),
            Request::Work(Work::Chore(chore)) => do_chore(server, &chore),
            Request::SetStatus(Update { record, status, .. }) => {
                match server.set(&record.name_any()) {
                    Some(stored) if stored.resource_version() == record.resource_version() => {
                        promises::keeps_completions(stored, &status)?;
                        let mut new = ClusterObjectSet {
                            status: Some(status),
                            ..ClusterObjectSet::clone(stored)
                        };
                        server
                            .advance(&mut new.metadata, &record.metadata)
                            .map(|()| server.put_set(new))
                    }
                    _ => Err(409),
                }
            }
            Request::DeploymentStatus(Update { record, status, .. }) => {
                server.records.deployment.clone().ok_or(404).and_then(|mut stored| {
                    let new = Arc::make_mut(&mut stored.record);
                    server.advance(&mut new.metadata, &record.metadata)?;
                    new.status = Some(status);
                    server.records.deployment = Some(stored);
                    Ok(())
                })
            }
        };
        match reply {
            _ if fate != Fate::Done => {}
            Err(_) => self.records = server.records.clone(),
            // It hears of its own write, and perhaps of others, but not of a new template.
            Ok(()) => {
                let is_same = |it: &&planner::Deployment| {
                    self.records.deployment.as_ref().is_some_and(|old| {
                        old.record.metadata.annotations == it.record.metadata.annotations
                            && old.hash == it.hash
                    })
                };
                let deployment = server
                    .records
                    .deployment
                    .as_ref()
                    .filter(is_same)
                    .cloned()
                    .or(self.records.deployment.clone());
                self.records = Records { deployment, ..server.records.clone() };
            }
        }
        Ok(())
    }

    fn change(&mut self, server: &mut Server, change: &Change, fate: Fate) -> Result<(), Broken> {
        let key = &change.item.key;
        let digest = change.item.manifest.digest;
        let seen = change.live.as_ref().map_or(
            json!({"resourceVersion": "1"}),
            |it| json!({"uid": it.uid, "resourceVersion": it.version}),
        );
        let before = server.objects.get(key.name()).cloned();
        let reply = match change.verb {
            _ if fate == Fate::Refused => Err(500),
            Verb::Delete => server.delete(key.name(), &seen).map(|()| None),
            Verb::Create | Verb::Update | Verb::Adopt => {
                let mut object = change.item.object();
                change.mark(&mut object, GROUP);
                crate::json::map_at(&mut object, &["metadata"])
                    .extend(seen.as_object().cloned().unwrap());
                server.apply(&object).map(Some)
            }
            verb => return Err(format!("no manifest asks to {verb:?} {key}")),
        };
        if let Ok(after) = &reply {
            promises::may_write(
                &self.records,
                server,
                change,
                before.as_deref(),
                after.as_deref(),
            )?;
        }
        match reply {
            _ if fate != Fate::Done => self.live.failed(
                key,
                digest,
                Fault { kind: FaultKind::Transient, message: String::new() },
                0,
                server.now,
            ),
            Ok(Some(object)) => {
                let verdict = self.judge(&object, server.now);
                self.live.wrote(key, verdict, change.repair.clone(), digest, server.now);
            }
            Ok(None) => self.live.absent(key),
            Err(404) if change.verb == Verb::Delete => self.live.absent(key),
            Err(_) => self.live.outdate(key),
        }
        Ok(())
    }
}

fn do_chore(server: &mut Server, Chore { action, record, name, body, .. }: &Chore) -> Reply<()> {
    match (record, action) {
        (Record::Set, Action::Create) => server.create_set(body),
        (Record::Set, Action::Update) => server.patch_set(name, body),
        (Record::Set, Action::Delete) => server
            .patch_set(name, &json!({"metadata": body["preconditions"]}))
            .map(|()| server.delete_set(name)),
        (Record::Witness, Action::Create) => server.create_witness(body),
        (Record::Witness, Action::Delete) => {
            server
                .records
                .witnesses
                .retain(|it| it.uid.as_deref() != Some(body.text("preconditions.uid")));
            Ok(())
        }
        other => panic!("nothing here calls for {other:?}"),
    }
}
