//! From a change to a step, and how that is carried out.

use std::{collections::HashSet, sync::Arc};

use jiff::Timestamp;
use serde_json::{Value, json};
use trimtab_client::objects::{Effect, Update, Write};
use trimtab_object::{
    catalog::Served,
    digest::{Digest, canonical},
    fault::FaultKind,
    json::{Fields, map_at},
    key::Key,
    kinds::{Contains, Propagation},
    live::{Damage, Verdict},
    manifest::Manifest,
    names::mark,
    some_of,
};
use trimtab_plan::{Hold, Op, StepId};

use super::{
    CONTROLLER, Children, OWNER, Parent,
    custody::{KEPT_FOR, Stay},
    decide::{Change, Subject, Verb},
    guard::Outlook,
    listed::{LAST_APPLIED, Listed, may_carry_itself},
    once::ONCE_FOR,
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

/// All that a step needs once it runs.
struct Work {
    children: Arc<Children>,
    owner: String,
    key: Key,
    served: Served,
    manifest: Arc<Manifest>,
    plain: Arc<Manifest>,
    once_for: Option<String>,
    kept_for: Option<String>,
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
        change: Change,
        id: Option<StepId>,
    ) -> Task {
        self.guarded_step(parent, subject, change, id, &HashSet::new()).await.1
    }

    /// The step, and its verb once the data guard has had its say. `going` has the ids of the other
    /// children that are deleted.
    pub(super) async fn guarded_step(
        self: &Arc<Self>,
        parent: &Parent<'_>,
        subject: &Subject,
        mut change: Change,
        id: Option<StepId>,
        going: &HashSet<String>,
    ) -> (Verb, Task) {
        let Subject { key, manifest, live, .. } = subject;
        let (mut target, mut losses) = (key.to_string(), Vec::new());
        let outlook = match live {
            Some(live) => self.outlook(subject, live, change.verb).await,
            None => Outlook::Harmless,
        };
        match if parent.is_deleted { outlook.in_teardown(subject, going) } else { outlook } {
            Outlook::Harmless => {}
            Outlook::MayOwnData(why) => {
                change.verb = Verb::Keep;
                target = format!("{key}, since it is not known whether it owns data: {why}");
            }
            Outlook::ContainsKept(inside) if change.verb == Verb::Delete => {
                change.verb = Verb::Keep;
                target = format!("{key}, since it holds {inside}, which stays");
            }
            Outlook::ContainsKept(inside) => {
                change.hold =
                    Some(Hold::Waiting(format!("{inside} to go, which is marked to stay").into()));
            }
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
            served: subject.served.clone(),
            plain: Arc::clone(&subject.plain),
            once_for: subject.run.as_ref().map(|run| run.key.clone()),
            kept_for: subject.keeping.stay.as_ref().and_then(Stay::kept_for),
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
        (change.verb, task)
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
                let plain =
                    may_carry_itself(&self.plain).then(|| canonical(&self.plain.object(None)));
                annotations.extend(plain.map(|json| (LAST_APPLIED.to_owned(), json.into())));
                annotations
                    .extend(self.once_for.clone().map(|key| (ONCE_FOR.to_owned(), key.into())));
            },
            field_manager: &children.field_manager,
            user: None,
            may_read_crds: !manifest.rules.built_in,
            wants_whole_reply: !manifest.rules.holds_values(),
            dry_run: false,
            notes: Vec::new(),
        };
        let effect = match (self.verb, &self.live) {
            (Verb::Create, _) | (_, None) => write.create().await,
            (Verb::Update, Some(live)) => write.update(live, Update::default()).await,
            (Verb::Replace, Some(live)) => write.replace(live).await,
            (Verb::Delete, Some(live)) => write.delete(live, Propagation::Background).await,
            (Verb::Keep, Some(live)) => {
                let mut patch = self.without_reference();
                patch["metadata"]["labels"][CONTROLLER] = Value::Null;
                write.merge(live, patch).await.map(|_| Effect::Gone)
            }
            (Verb::Release, Some(live)) => self.release(&write, live).await,
        };
        let effect = effect.unwrap_or_else(|error| write.failed(&error));
        self.absorb(write.redact(effect))
    }

    /// A child of an earlier operator's gets the labels, since nothing else would then say whose it is.
    fn without_reference(&self) -> Value {
        let labels = json!({CONTROLLER: self.children.controller, OWNER: self.owner});
        let mut patch =
            json!({"metadata": {"labels": labels, "ownerReferences": self.other_owners}});
        if let Some(holders) = &self.kept_for {
            patch["metadata"]["annotations"] = json!({KEPT_FOR: holders});
        }
        patch
    }

    /// The reply goes in the cache, so it has as much of the object as the watch does.
    async fn release(&self, write: &Write<'_>, live: &Verdict) -> Result<Effect, Error> {
        let mut patch = self.without_reference();
        patch["metadata"]["resourceVersion"] = live.version.as_str().into();
        let merge = write
            .collection()
            .merge(self.key.name(), &patch)
            .param("fieldManager", write.field_manager);
        let is_full = write.wants_whole_reply;
        let object =
            write.send(if is_full { merge } else { merge.metadata_only() }).await?.json()?;
        Ok(Effect::Stored { object, is_full, before: None, notes: Vec::new() })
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
                        let written =
                            Listed::written(key.clone(), Arc::clone(&self.plain), manifest.digest);
                        memory.written.insert(key.clone(), written);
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
