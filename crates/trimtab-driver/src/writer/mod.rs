//! Carrying out changes to managed objects, or checking them with a dry run.
//!
//! The kit makes each write. This adds what only a release has: marks, authors and stand-ins.

pub mod authority;
pub(crate) mod stand_in;

use futures::future::BoxFuture;
use k8s_openapi::api::core::v1::Pod;
use parking_lot::Mutex;
use serde_json::{Value, json};
use trimtab_client::{
    api::{Collection, Error},
    objects::{Effect, Update, Write},
};
use trimtab_object::{
    json,
    json::Fields,
    key::Key,
    kinds,
    kinds::{Propagation, StuckPod},
    names::{FIELD_MANAGER, mark},
};
use trimtab_rollout::{
    knowledge::{Fault, FaultKind},
    planner::{Change, Cluster, Verb, Work},
};

use crate::ObjectReader;

/// Runs the planner's changes against the cluster, and collects what each did.
pub struct Writer {
    reader: ObjectReader,
    dry_run: bool,
    effects: Mutex<Vec<(Change, Effect)>>,
}

impl Writer {
    pub fn new(reader: ObjectReader) -> Self {
        Self { reader, dry_run: false, effects: Mutex::default() }
    }

    /// A writer whose writes the server checks and does not store.
    pub fn dry_run(reader: ObjectReader) -> Self {
        Self { dry_run: true, ..Self::new(reader) }
    }

    pub fn into_effects(self) -> Vec<(Change, Effect)> {
        self.effects.into_inner()
    }

    async fn carry_out(&self, change: &Change) -> Effect {
        let item = &change.item;
        let key = &change.item.key;
        let Some(served) = self.reader.catalog.get(key.kind()) else {
            let message = format!("the cluster does not serve the kind {}", key.kind());
            return Effect::Failed(Fault { kind: FaultKind::Missing, message });
        };
        let release = &self.reader.release;
        let write = Write {
            client: &self.reader.client,
            key,
            served,
            manifest: &item.manifest,
            mark: &|object| change.mark(object, release.label()),
            field_manager: FIELD_MANAGER,
            user: item.user.as_deref(),
            // The users of a namespaced release have no right to read CRDs.
            may_read_crds: release.namespace().is_none(),
            wants_whole_reply: self.reader.items(key).iter().any(|item| item.needs_full_object()),
            dry_run: self.dry_run,
            notes: Vec::new(),
        };
        let mut pending = PendingWrite { reader: &self.reader, change, write };
        let update = Update {
            adopts: change.verb == Verb::Adopt,
            reverts_edits: change.revert_edits,
            shrinks: change.shrinks,
            keeps_scale: change.guard.keeps_scale(),
        };
        let effect = match (change.verb, &change.live) {
            _ if let Some(refusal) = pending.refusal().await.transpose() => {
                refusal.map(|message| Effect::Failed(Fault { kind: FaultKind::Invalid, message }))
            }
            (Verb::Create, _) | (_, None) => pending.create().await,
            (Verb::Update, _) if let Some(pod) = &change.unblocks => {
                pending.delete_stuck_pod(pod).await
            }
            (Verb::Update | Verb::Adopt, Some(live)) => pending.write.update(live, update).await,
            (Verb::Replace, Some(live)) => pending.write.replace(live).await,
            (Verb::Delete, Some(live)) => pending.write.delete(live, Propagation::Background).await,
            (Verb::Keep | Verb::Relabel, Some(live)) => {
                pending.write.merge(live, change.unmarking(release.label())).await
            }
        };
        let mut effect = effect.unwrap_or_else(|error| match pending.write.failed(&error) {
            Effect::Failed(fault) => Effect::Failed(add_advice(fault, &error)),
            stale => stale,
        });
        if let Effect::Failed(fault) = &mut effect {
            pending.name_allocation_holder(fault).await;
        }
        let mut effect = pending.write.redact(effect);
        self.reader
            .conceal(match &mut effect {
                Effect::Failed(fault) => vec![&mut fault.message],
                Effect::Stored { notes, .. } => notes.iter_mut().collect(),
                Effect::Gone | Effect::Stale => Vec::new(),
            })
            .await;
        effect
    }
}

impl Cluster for Writer {
    fn perform<'a>(&'a self, work: &'a Work) -> BoxFuture<'a, Result<(), Fault>> {
        Box::pin(async move {
            let Work::Change(change) = work else { return Ok(()) };
            let effect = self.carry_out(change).await;
            let outcome = match &effect {
                Effect::Failed(fault) => Err(fault.clone()),
                Effect::Stale => Err(Fault { kind: FaultKind::Stale, message: String::new() }),
                Effect::Stored { .. } | Effect::Gone => Ok(()),
            };
            self.effects.lock().push((change.clone(), effect));
            outcome
        })
    }
}

/// One change, with what is needed to write it.
struct PendingWrite<'a> {
    reader: &'a ObjectReader,
    change: &'a Change,
    write: Write<'a>,
}

/// Adds to the message the command-line flag that gets past the fault, if there is one.
fn add_advice(mut fault: Fault, error: &Error) -> Fault {
    let details = error.status().and_then(|status| status.details.as_ref());
    fault.message += match fault.kind {
        FaultKind::Missing if details.is_some_and(|details| details.kind == "namespaces") => {
            ". Add it to the manifests, or pass --create-namespace"
        }
        FaultKind::Transient if fault.message.contains("failed calling webhook") => {
            ". If this release holds the fix for that webhook, apply it with --skip-gates"
        }
        _ => "",
    };
    fault
}

impl PendingWrite<'_> {
    async fn create(&mut self) -> Result<Effect, Error> {
        if self.write.dry_run
            && let Some(effect) = Box::pin(self.create_in_stand_in()).await?
        {
            return Ok(effect);
        }
        self.write.create().await
    }

    async fn delete_stuck_pod(&mut self, pod: &StuckPod) -> Result<Effect, Error> {
        let options = json!({"preconditions": {"uid": pod.uid, "resourceVersion": pod.version}});
        let delete = Collection::of::<Pod>(self.write.key.namespace()).delete(&pod.name, &options);
        if !self.write.dry_run {
            match self.write.send(delete).await {
                Err(error) if error.is_conflict() || error.is_not_found() => {
                    return Ok(Effect::Stale);
                }
                // Someone with more rights can still delete the Pod, so the fault is transient.
                Err(error) => {
                    let message = format!("{}. trimtab could not: {error}", pod.why);
                    return Ok(Effect::Failed(Fault { kind: FaultKind::Transient, message }));
                }
                Ok(_) => {}
            }
        }
        let name = &pod.name;
        let note = format!(
            "Pod {name} is deleted, since it is broken, of an earlier template, and holds up the update"
        );
        let get = self.write.collection().get(self.write.key.name()).as_user(self.write.user);
        let object: Value = get.send(&self.reader.client).await?.json()?;
        Ok(Effect::Stored {
            before: Some(object.clone()),
            object,
            is_full: true,
            notes: vec![note],
        })
    }

    /// If a write failed because a unique value, such as a node port, is already allocated, adds
    /// the object that holds the value to the fault.
    async fn name_allocation_holder(&self, fault: &mut Fault) {
        let patterns = self.change.item.manifest.rules.allocated;
        if fault.kind != FaultKind::Invalid
            || patterns.is_empty()
            || !fault.message.contains("already allocated")
        {
            return;
        }
        let values = |mut object: Value| {
            let mut values = Vec::new();
            for pattern in patterns {
                json::each_field(&mut object, pattern, &mut |map, key| {
                    values.extend(map.remove(key))
                });
            }
            values.retain(|value| !value.is_array() && value != "None");
            values
        };
        let wanted = values(self.change.item.object());
        let resource = self.write.served.nearest("");
        let namespace = self.reader.release.namespace().map(str::to_owned);
        let all = crate::list_related(
            &self.reader.client,
            &kinds::Related { resource, namespace, labels: None },
            self.write.user,
        )
        .await;
        let holder = all.into_iter().flatten().find_map(|other| {
            let key = Key::new(
                self.write.key.kind().clone(),
                other.at("metadata.namespace").as_str(),
                other.text("metadata.name"),
            );
            let is_ours = other.label(mark::GROUP) == Some(self.reader.release.label());
            (key != *self.write.key && values(other).iter().any(|value| wanted.contains(value)))
                .then_some((key, is_ours))
        });
        let Some((holder, is_ours)) = holder else { return };
        let way_out = match is_ours {
            true => {
                "It goes only once this rollout completes, so apply once with neither object or with another value, and then again"
            }
            false => "Free the value there, or choose another",
        };
        fault.message = format!("{}. {holder} has it. {way_out}", fault.message);
        fault.kind = FaultKind::Allocated(holder);
    }
}
