//! Carrying out changes to managed objects, or checking them with a dry run.
//!
//! A create cannot overwrite anything. Every other write carries the uid and `resourceVersion` that
//! the planner saw, so a decision that rests on an old view fails, and is made again.

pub(crate) mod authority;
pub(crate) mod stand_in;
mod update;

use futures::future::BoxFuture;
use k8s_openapi::{
    api::core::v1::Pod,
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use trimtab_kit::api::{Call, Collection, Error, Reply};
use trimtab_object::{
    catalog::Served,
    json::{self, Fields, map_at},
    key::Key,
    kinds::{self, Propagation, StuckPod},
    live::Verdict,
    manifest,
    names::{FIELD_MANAGER, mark},
};

use super::{ObjectReader, faults};
use crate::{
    knowledge::{Fault, FaultKind},
    planner::{Change, Cluster, Verb, Work},
};

/// What a change came to.
pub(crate) enum Effect {
    /// The object as it now is, or in a dry run as it would be. `before` is there if it was read.
    Stored {
        object: Value,
        is_full: bool,
        before: Option<Value>,
        notes: Vec<String>,
    },
    Gone,
    /// The object is not as the planner saw it.
    Stale,
    Failed(Fault),
}

pub(crate) struct Writer {
    reader: ObjectReader,
    dry_run: bool,
    effects: Mutex<Vec<(Change, Effect)>>,
}

impl Writer {
    pub(crate) fn new(reader: ObjectReader) -> Self {
        Self { reader, dry_run: false, effects: Mutex::default() }
    }

    pub(crate) fn dry_run(reader: ObjectReader) -> Self {
        Self { dry_run: true, ..Self::new(reader) }
    }

    pub(crate) fn into_effects(self) -> Vec<(Change, Effect)> {
        self.effects.into_inner()
    }

    async fn carry_out(&self, change: &Change) -> Effect {
        let item = &change.item;
        let key = &change.item.key;
        let Some(served) = self.reader.catalog.get(key.kind()) else {
            let message = format!("the cluster does not serve the kind {}", key.kind());
            return Effect::Failed(Fault { kind: FaultKind::Missing, message });
        };
        let mut write = Write {
            reader: &self.reader,
            dry_run: self.dry_run,
            change,
            key,
            served,
            notes: Vec::new(),
        };
        let effect = match (change.verb, &change.live) {
            _ if let Some(objection) = write.objection().await.transpose() => {
                objection.map(|message| Effect::Failed(Fault { kind: FaultKind::Invalid, message }))
            }
            (Verb::Create, _) | (_, None) => write.create().await,
            (Verb::Update, _) if let Some(pod) = &change.unblocks => write.unblock(pod).await,
            (Verb::Update | Verb::Adopt, Some(live)) => write.update(live).await,
            (Verb::Replace, Some(live)) => write.replace(live).await,
            (Verb::Delete, Some(live)) => write.delete(live, Propagation::Background).await,
            (Verb::Keep, Some(live)) => write.keep(live).await,
        };
        let mut effect = effect.unwrap_or_else(|error| {
            match error.is_conflict() || faults::is_absent(&error, key) {
                true => Effect::Stale,
                false => Effect::Failed(faults::classify(&error, &item.manifest.api_version)),
            }
        });
        if let Effect::Failed(fault) = &mut effect {
            write.find_holder(fault).await;
        }
        let redact =
            |text: &mut String| *text = kinds::redact(text, item.manifest.rules, &item.object());
        match &mut effect {
            Effect::Failed(fault) => redact(&mut fault.message),
            Effect::Stored { notes, .. } => notes.iter_mut().for_each(redact),
            Effect::Gone | Effect::Stale => {}
        }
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

/// One change, on its way.
struct Write<'a> {
    reader: &'a ObjectReader,
    dry_run: bool,
    change: &'a Change,
    key: &'a Key,
    served: &'a Served,
    /// The server's warnings, and what was done beyond applying the manifest.
    notes: Vec<String>,
}

impl Write<'_> {
    fn user(&self) -> Option<&str> {
        self.change.item.user.as_deref()
    }

    /// In the manifest's version, even if the catalog does not have that yet.
    fn collection(&self) -> Collection {
        Collection::new(
            &self.served.resource(self.change.item.manifest.version()),
            self.key.namespace(),
        )
    }

    /// In a version that is served, for requests that send no content.
    fn any_collection(&self) -> Collection {
        Collection::new(
            &self.served.nearest(self.change.item.manifest.version()),
            self.key.namespace(),
        )
    }

    /// The entry of the manifest's version in its CRD, or null. A team may not read CRDs.
    async fn definition(&self) -> Result<Value, Error> {
        if self.reader.release.namespace().is_some() {
            return Ok(Value::Null);
        }
        let name = format!("{}.{}", self.served.plural, self.key.kind().group);
        let crd = Collection::of::<CustomResourceDefinition>(None)
            .get(&name)
            .send_opt(&self.reader.client)
            .await?;
        let crd: Value = crd.map(|reply| reply.json()).transpose()?.unwrap_or_default();
        let version = self.change.item.manifest.version();
        Ok(crd
            .items("spec.versions")
            .iter()
            .find(|it| it["name"] == version)
            .cloned()
            .unwrap_or_default())
    }

    /// The manifest, with trimtab's marks.
    async fn wanted(&self) -> Result<Value, Error> {
        let change = self.change;
        let item = &self.change.item;
        let mut object = item.object();
        if manifest::has_nulls(&object) {
            manifest::drop_nulls(
                &mut object,
                self.definition().await?.at("schema.openAPIV3Schema"),
            );
        }
        change.mark(&mut object, self.reader.release.label());
        Ok(object)
    }

    /// Every write leaves through here, and in a dry run asks the server to store nothing.
    async fn send(&self, call: Call) -> Result<Reply, Error> {
        let call = if self.dry_run { call.dry_run() } else { call };
        call.as_user(self.user()).send(&self.reader.client).await
    }

    async fn store(&mut self, call: Call, is_full: bool) -> Result<Effect, Error> {
        let reply = self.send(if is_full { call } else { call.metadata_only() }).await?;
        self.notes.extend_from_slice(reply.warnings());
        Ok(Effect::Stored {
            object: reply.json()?,
            is_full,
            before: None,
            notes: std::mem::take(&mut self.notes),
        })
    }

    async fn apply(&mut self, object: &Value) -> Result<Effect, Error> {
        let is_full =
            self.dry_run || self.reader.items(self.key).iter().any(|item| item.needs_full_object());
        let apply = self.collection().apply(self.key.name(), FIELD_MANAGER, object);
        // An apply refuses unknown fields whatever this says. Without it the server parses the body a
        // second time, to look for the repeated keys that ours cannot have.
        self.store(apply.param("fieldValidation", "Ignore"), is_full).await
    }

    async fn create(&mut self) -> Result<Effect, Error> {
        if self.dry_run
            && let Some(effect) = Box::pin(self.create_in_stand_in()).await?
        {
            return Ok(effect);
        }
        let mut object = self.wanted().await?;
        // No object has this version, so the apply creates one or fails. Unlike a POST it leaves
        // our entry as an apply's, and does not wait for a new CRD.
        object["metadata"]["resourceVersion"] = "1".into();
        self.apply(&object).await
    }

    /// Whether `object` could be created, were the one of its name not there.
    async fn validate_as_new(&self, object: &Value) -> Result<(), Error> {
        let mut object = object.clone();
        map_at(&mut object, &["metadata"])
            .retain(|key, _| key != "uid" && key != "resourceVersion");
        // The object that exists holds these, and will give them up.
        for pattern in self.change.item.manifest.rules.allocated {
            json::each_field(&mut object, pattern, &mut |map, key| drop(map.remove(key)));
        }
        let create = self.collection().create(&object).param("fieldValidation", "Strict").dry_run();
        match self.send(create.metadata_only()).await {
            Err(error) if !error.is_conflict() => Err(error),
            _ => Ok(()),
        }
    }

    /// Deletes the object, so that the next pass makes it again.
    async fn replace(&mut self, live: &Verdict) -> Result<Effect, Error> {
        let wanted = self.wanted().await?;
        self.validate_as_new(&wanted).await?;
        let mut propagation = Propagation::Background;
        if let Some(choose) = self.change.item.manifest.rules.replacing {
            // If it has changed since the planner saw it, the delete fails.
            let get = self.collection().get(self.key.name()).as_user(self.user());
            propagation = choose(&get.send(&self.reader.client).await?.json()?, &wanted);
        }
        self.delete(live, propagation).await
    }

    async fn delete(&mut self, live: &Verdict, propagation: Propagation) -> Result<Effect, Error> {
        let preconditions = json!({"uid": live.uid, "resourceVersion": live.version});
        let options = json!({"preconditions": preconditions, "propagationPolicy": propagation});
        // The server ignores the query of a delete that has a body, `dryRun` included.
        if self.dry_run {
            return Ok(Effect::Gone);
        }
        Ok(match self.store(self.any_collection().delete(self.key.name(), &options), true).await {
            Ok(Effect::Stored { object, .. })
                if object.at("metadata.deletionTimestamp").is_null() =>
            {
                Effect::Gone
            }
            Err(error) if faults::is_absent(&error, self.key) => Effect::Gone,
            lingering => lingering?,
        })
    }

    async fn unblock(&mut self, pod: &StuckPod) -> Result<Effect, Error> {
        let options = json!({"preconditions": {"uid": pod.uid, "resourceVersion": pod.version}});
        let delete = Collection::of::<Pod>(self.key.namespace()).delete(&pod.name, &options);
        if !self.dry_run {
            match self.send(delete).await {
                Err(error) if error.is_conflict() || error.is_not_found() => {
                    return Ok(Effect::Stale);
                }
                // Someone with more rights can still do it by hand, so this fails nothing.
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
        let get = self.collection().get(self.key.name()).as_user(self.user());
        let object: Value = get.send(&self.reader.client).await?.json()?;
        Ok(Effect::Stored {
            before: Some(object.clone()),
            object,
            is_full: true,
            notes: vec![note],
        })
    }

    async fn keep(&mut self, live: &Verdict) -> Result<Effect, Error> {
        let mut patch = Change::unmarking(self.reader.release.label());
        patch["metadata"]["uid"] = live.uid.as_str().into();
        patch["metadata"]["resourceVersion"] = live.version.as_str().into();
        self.store(
            self.any_collection()
                .merge(self.key.name(), &patch)
                .param("fieldManager", FIELD_MANAGER),
            false,
        )
        .await
    }

    /// Names the object that has a value which only one may have.
    async fn find_holder(&self, fault: &mut Fault) {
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
        let resource = self.served.nearest("");
        let namespace = self.reader.release.namespace().map(str::to_owned);
        let all = super::list_related(
            &self.reader.client,
            &kinds::Related { resource, namespace, labels: None },
            self.user(),
        )
        .await;
        let holder = all.into_iter().flatten().find_map(|other| {
            let key = Key::new(
                self.key.kind().clone(),
                other.at("metadata.namespace").as_str(),
                other.text("metadata.name"),
            );
            let is_ours = other.label(mark::GROUP) == Some(self.reader.release.label());
            (key != *self.key && values(other).iter().any(|it| wanted.contains(it)))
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
