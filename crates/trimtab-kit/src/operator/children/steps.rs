//! From a change to a step: what it would lose, and how it is carried out.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::Instant;
use trimtab_client::objects::{
    Effect, Update, Write, contents,
    contents::{Detail, Lister},
    lists,
};
use trimtab_object::{
    catalog::{Catalog, Served},
    digest::Digest,
    fault::FaultKind,
    harm::{Harm, Stake},
    json::{Fields, map_at},
    key::Key,
    kinds::{Contains, Propagation, Related},
    live::{Damage, Verdict},
    loss::Impact,
    manifest::Manifest,
    names::mark,
    some_of,
};
use trimtab_plan::{BoxError, Hold, Op, StepId};

use super::{
    CONTROLLER, Children, Parent,
    decide::{Change, Live, Subject, Verb},
    survey::is_reference_to,
};
use crate::{api::Error, operator::task::Task};

/// Why a write to a child was not made. The other children are written all the same.
#[derive(Debug, thiserror::Error)]
pub(in crate::operator) enum WriteError {
    /// The child has changed since it was read. That is no failure: it is planned again.
    #[error("it has changed since it was read")]
    Stale,
    #[error("{0}")]
    Failed(String),
}

enum Outlook {
    Harmless,
    Harmful(Harm),
    /// The child contains this object, which must stay whatever is allowed.
    ContainsKept(Key),
}

/// All that a step needs once it runs.
struct Work {
    children: Arc<Children>,
    owner: String,
    key: Key,
    served: Served,
    manifest: Arc<Manifest>,
    live: Option<Verdict>,
    verb: Verb,
    repair: Option<Damage>,
    may_replace: bool,
    /// The live object's references to other owners.
    other_owners: Vec<Value>,
}

impl Children {
    pub(super) async fn step(
        self: &Arc<Self>,
        parent: &Parent<'_>,
        subject: &Subject,
        mut change: Change,
        id: Option<StepId>,
    ) -> Result<Task, BoxError> {
        let Subject { key, manifest, live, .. } = subject;
        let (mut target, mut losses) = (key.to_string(), Vec::new());
        let outlook = match live {
            Some(live) => self.outlook(subject, live, change.verb).await,
            None => Outlook::Harmless,
        };
        match outlook {
            Outlook::Harmless => {}
            Outlook::ContainsKept(inside) if change.verb == Verb::Delete => {
                change.verb = Verb::Keep;
                target = format!("{key}, since it holds {inside}, which stays");
            }
            Outlook::ContainsKept(inside) => {
                change.hold =
                    Some(Hold::Waiting(format!("{inside} to go, which is marked to stay").into()));
            }
            // As when a release is deleted, a resource takes its own data with it.
            Outlook::Harmful(harm)
                if parent.is_deleted && !harm.may_strike_others(manifest.rules) => {}
            Outlook::Harmful(harm) => {
                let is_crd = manifest.rules.contains == Contains::Instances;
                target = harm.describe(&target, is_crd && change.verb == Verb::Delete, some_of);
                let uid = live.as_ref().map(|live| &live.verdict.uid);
                let loss = Digest::of_json(&(change.verb.as_str(), uid, harm.parts()));
                // Take the digest's last digits: its first are the least evenly spread.
                losses.push(loss.to_string().chars().rev().take(12).collect());
            }
        }
        let references = live.iter().flat_map(|live| live.object.items("metadata.ownerReferences"));
        let work = Work {
            children: Arc::clone(self),
            owner: self.owner(parent.name),
            key: key.clone(),
            served: self.served(key.kind()).await?,
            manifest: Arc::clone(manifest),
            live: live.as_ref().map(|live| live.verdict.clone()),
            verb: change.verb,
            repair: change.repair,
            may_replace: subject.may_replace(),
            other_owners: references
                .filter(|reference| !is_reference_to(parent.uid, reference))
                .cloned()
                .collect(),
        };
        let fingerprint = format!("{} {} {}", change.verb.as_str(), key.id(), manifest.digest);
        let op = Op::new(change.verb.action(), target, async { Ok(work.run().await?) });
        let mut task =
            Task::from(id.into_iter().fold(op, Op::named).fingerprinted(fingerprint).best_effort());
        (task.verb, task.hold) = (Some(change.verb.as_str()), change.hold);
        (task.policy, task.losses) = (manifest.controls.policy, losses);
        Ok(task)
    }

    async fn outlook(&self, subject: &Subject, live: &Live, verb: Verb) -> Outlook {
        let rules = subject.manifest.rules;
        let stake = match verb {
            Verb::Delete => Stake::of_deletion(rules, &live.verdict),
            Verb::Replace => Stake::of_replacement(rules),
            Verb::Create | Verb::Update | Verb::Keep => None,
        };
        let outlook = match stake {
            Some(Stake::Claims) => Ok(Outlook::Harmful(Harm::Claims(Vec::new()))),
            Some(Stake::Data) => Ok(Outlook::Harmful(Harm::Contained(Vec::new()))),
            Some(Stake::Contents) => {
                contents::contained(self, &subject.key, &live.object).await.map(|held| {
                    match held
                        .iter()
                        .find(|object| object.is_marked_to_keep || object.written_by_us)
                    {
                        Some(kept) => Outlook::ContainsKept(kept.key.clone()),
                        None => Outlook::Harmful(Harm::Contained(held)),
                    }
                })
            }
            None if verb == Verb::Update && rules.contains == Contains::Instances => {
                contents::impact(self, &subject.manifest, &live.object).await.map(|impact| {
                    match impact {
                        Impact::Resources(misfits) if !misfits.is_empty() => {
                            Outlook::Harmful(Harm::Resources(misfits))
                        }
                        _ => Outlook::Harmless,
                    }
                })
            }
            None => Ok(Outlook::Harmless),
        };
        outlook.unwrap_or_else(|why| Outlook::Harmful(Harm::Unknown(why)))
    }
}

impl Work {
    async fn run(self) -> Result<(), WriteError> {
        let Self { children, key, manifest, .. } = &self;
        let mut write = Write {
            client: &children.client,
            key,
            served: &self.served,
            manifest,
            mark: &|object| {
                let annotations = map_at(object, &["metadata", "annotations"]);
                annotations.insert(mark::DIGEST.to_owned(), manifest.digest.to_string().into());
            },
            field_manager: &children.field_manager,
            user: None,
            may_read_crds: !manifest.rules.built_in,
            wants_whole_reply: manifest.rules.readiness.is_some(),
            dry_run: false,
            notes: Vec::new(),
        };
        let effect = match (self.verb, &self.live) {
            (Verb::Create, _) | (_, None) => write.create().await,
            (Verb::Update, Some(live)) => write.update(live, Update::default()).await,
            (Verb::Replace, Some(live)) => write.replace(live).await,
            (Verb::Delete, Some(live)) => write.delete(live, Propagation::Background).await,
            (Verb::Keep, Some(live)) => {
                let metadata =
                    json!({"labels": {CONTROLLER: null}, "ownerReferences": self.other_owners});
                write.merge(live, json!({"metadata": metadata})).await.map(|_| Effect::Gone)
            }
        };
        let effect = effect.unwrap_or_else(|error| write.failed(&error));
        self.absorb(write.redact(effect))
    }

    fn absorb(&self, effect: Effect) -> Result<(), WriteError> {
        let Self { children, owner, key, manifest, .. } = self;
        match effect {
            Effect::Stored { object, notes, .. } => {
                for note in notes {
                    tracing::info!(child = %key, "{note}");
                }
                if matches!(self.verb, Verb::Create | Verb::Update) {
                    let mut verdict = children.judge(owner, &object, manifest, &self.served);
                    // A count that this write left alone is for the next look at the autoscalers.
                    verdict.yield_to_autoscaler();
                    children.recall(owner, |memory| {
                        let repairs = &mut memory.writes.entry(key.clone()).or_default().repairs;
                        repairs.wrote(
                            &verdict,
                            self.repair.clone(),
                            manifest.digest,
                            Timestamp::now(),
                            fastrand::f64(),
                        );
                    });
                }
                if let Ok(object) = serde_json::from_value(object) {
                    children.cache.lock().wrote(key, object);
                }
            }
            Effect::Gone => drop(children.cache.lock().remove(key)),
            Effect::Stale => return Err(WriteError::Stale),
            Effect::Failed(fault) if fault.kind == FaultKind::Immutable && self.may_replace => {
                let immutable = self.live.as_ref().map(|live| (live.uid.clone(), manifest.digest));
                children.recall(owner, |memory| {
                    memory.writes.entry(key.clone()).or_default().immutable = immutable
                });
                return Err(WriteError::Stale);
            }
            Effect::Failed(fault) => {
                let advice = match fault.kind {
                    FaultKind::Immutable if !manifest.controls.replace => {
                        ". To have it deleted and made again, the child needs the annotation trimtab.dev/replace: \"true\""
                    }
                    _ => "",
                };
                return Err(WriteError::Failed(fault.message + advice));
            }
        }
        Ok(())
    }
}

impl Lister for Children {
    async fn catalog(&self, since: Option<Instant>) -> Result<Arc<Catalog>, Error> {
        self.discovery.catalog(since).await
    }

    async fn for_each(
        &self,
        list: &Related,
        detail: Detail,
        user: Option<&str>,
        visit: impl FnMut(Value) + Send,
    ) -> Result<(), Error> {
        lists::for_each(&self.client, list, detail, user, visit).await
    }
}
