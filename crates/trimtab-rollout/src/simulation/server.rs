//! A simulated API server: ConfigMaps, and one group's records. `conformance` checks it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::{SignedDuration, Timestamp};
use kube::core::ObjectMeta;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::GROUP;
use crate::{
    api::ClusterObjectSet,
    json::{Fields, map_at},
    names::FIELD_MANAGER,
    planner::{Deployment, Records},
};

/// An error is the HTTP status.
pub(super) type Reply<T = Arc<Value>> = Result<T, u16>;

/// A change to an object, as a watch would report it.
pub(super) struct Change {
    pub(super) before: Option<Arc<Value>>,
    pub(super) after: Option<Arc<Value>>,
    pub(super) version: u64,
}

#[derive(Default)]
pub(super) struct Server {
    pub(super) version: u64,
    pub(super) now: Timestamp,
    pub(super) records: Records,
    pub(super) objects: BTreeMap<String, Arc<Value>>,
    pub(super) log: Vec<Change>,
    unhealthy: BTreeSet<&'static str>,
    /// The uids of objects that no revision made.
    strangers: BTreeSet<String>,
    /// The uids of objects that no revision knows it must remove: see `promises`.
    pub(super) strays: BTreeSet<String>,
}

pub(super) fn manifest(name: &str, value: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"value": value}})
}

fn merge(base: &mut Value, patch: &Value) {
    let Value::Object(patch) = patch else { return *base = patch.clone() };
    let map = map_at(base, &[]);
    for (key, value) in patch {
        merge(map.entry(key).or_insert(Value::Null), value);
    }
    map.retain(|_, value| !value.is_null());
}

fn fields(value: &Value) -> Value {
    value
        .as_object()
        .into_iter()
        .flatten()
        .map(|(key, it)| (format!("f:{key}"), fields(it)))
        .collect::<serde_json::Map<_, _>>()
        .into()
}

/// Checks the uid and the resourceVersion that `wanted` has.
fn check(stored: &Value, wanted: &Value) -> Reply<()> {
    ["uid", "resourceVersion"]
        .iter()
        .all(|key| wanted[key].is_null() || wanted[key] == stored[key])
        .then_some(())
        .ok_or(409)
}

impl Server {
    pub(super) fn wait_minutes(&mut self, minutes: i64) {
        self.now += SignedDuration::from_mins(minutes);
    }

    /// Gives a new or changed thing its metadata.
    fn stamp(&mut self, thing: &mut Value, spec_has_changed: bool) {
        // No object has version 1.
        self.version = self.version.max(1) + 1;
        self.now += SignedDuration::from_secs(1);
        let generation = thing.count("metadata.generation") + i64::from(spec_has_changed);
        let metadata = map_at(thing, &["metadata"]);
        metadata.entry("uid").or_insert_with(|| format!("uid-{}", self.version).into());
        metadata.entry("creationTimestamp").or_insert_with(|| self.now.to_string().into());
        metadata.extend([
            ("resourceVersion".to_owned(), self.version.to_string().into()),
            ("generation".to_owned(), generation.into()),
        ]);
    }

    fn store(&mut self, mut object: Value) -> Arc<Value> {
        let name = object.text("metadata.name").to_owned();
        object["data"]["healthy"] = (!self.unhealthy.contains(&*name)).to_string().into();
        if let Some(same) = self.objects.get(&name).filter(|old| ***old == object) {
            return Arc::clone(same);
        }
        self.stamp(&mut object, false);
        let after = Arc::new(object);
        let before = self.objects.insert(name, Arc::clone(&after));
        self.log.push(Change { before, after: Some(Arc::clone(&after)), version: self.version });
        after
    }

    fn get(&self, name: &str) -> Reply<Value> {
        self.objects.get(name).map(|it| Value::clone(it)).ok_or(404)
    }

    /// A server-side apply by trimtab.
    pub(super) fn apply(&mut self, wanted: &Value) -> Reply {
        let (metadata, stored) = (&wanted["metadata"], self.get(wanted.text("metadata.name")));
        match &stored {
            Ok(stored) => check(&stored["metadata"], metadata)?,
            Err(_) if !metadata["uid"].is_null() => return Err(409),
            Err(_) => {}
        }
        let owned = json!({"data": wanted["data"], "metadata": {"labels": metadata["labels"], "annotations": metadata["annotations"]}});
        let mut object = stored.unwrap_or_else(|_| manifest(wanted.text("metadata.name"), ""));
        merge(&mut object, &owned);
        object["metadata"]["managedFields"] = json!([{"manager": FIELD_MANAGER, "operation": "Apply", "apiVersion": "v1", "fieldsV1": fields(&owned)}]);
        Ok(self.store(object))
    }

    pub(super) fn delete(&mut self, name: &str, preconditions: &Value) -> Reply<()> {
        check(&self.get(name)?["metadata"], preconditions)?;
        self.version += 1;
        self.log.push(Change {
            before: self.objects.remove(name),
            after: None,
            version: self.version,
        });
        Ok(())
    }

    /// Someone else sets `data.value`.
    pub(super) fn edit(&mut self, name: &str, value: &str) -> Reply {
        let mut object = self.get(name)?;
        if let Some(ours) = object.pointer_mut("/metadata/managedFields/0/fieldsV1") {
            map_at(ours, &[]).remove("f:data");
        }
        object["data"]["value"] = value.into();
        Ok(self.store(object))
    }

    /// `kubectl replace`, which strips every mark.
    pub(super) fn replace(&mut self, name: &str) -> Reply {
        let mut object = self.get(name)?;
        merge(
            &mut object,
            &json!({"metadata": {"labels": null, "annotations": null, "managedFields": null}, "data": {"value": "replaced"}}),
        );
        Ok(self.store(object))
    }

    pub(super) fn create_stranger(&mut self, name: &str) {
        let is_listed = self.records.sets.iter().any(|set| {
            !set.is_finished() && super::promises::phase_of(&set.spec.content, name).is_some()
        });
        if !is_listed && !self.objects.contains_key(name) {
            let uid = self.store(manifest(name, "theirs")).text("metadata.uid").to_owned();
            self.strangers.insert(uid);
        }
    }

    /// Whether an object has no mark of trimtab's.
    pub(super) fn is_strangers(&self, name: &str) -> bool {
        self.objects.get(name).is_some_and(|it| it.at("metadata.labels").is_null())
    }

    pub(super) fn was_made_by_a_stranger(&self, object: &Value) -> bool {
        self.strangers.contains(object.text("metadata.uid"))
    }

    pub(super) fn set_health(&mut self, name: &'static str, is_healthy: bool) {
        _ = if is_healthy { self.unhealthy.remove(name) } else { self.unhealthy.insert(name) };
        _ = self.get(name).map(|object| self.store(object));
    }

    fn patched<T: Serialize + DeserializeOwned>(
        &mut self,
        old: Option<&T>,
        patch: &Value,
    ) -> Reply<T> {
        let mut record = json!(old);
        check(&record["metadata"], &patch["metadata"])?;
        let spec = record["spec"].clone();
        merge(&mut record, patch);
        let has_changed = spec != record["spec"];
        self.stamp(&mut record, has_changed);
        Ok(serde_json::from_value(record).unwrap())
    }

    /// Patches the deployment, or makes it.
    pub(super) fn deploy(&mut self, mut patch: Value) {
        patch["metadata"]["name"] = GROUP.into();
        let old = self.records.deployment.take();
        self.records.deployment = Some(Deployment::new(
            self.patched(old.as_ref().map(|it| &*it.record), &patch).unwrap(),
        ));
    }

    pub(super) fn set(&self, name: &str) -> Option<&Arc<ClusterObjectSet>> {
        self.records.sets.iter().find(|set| set.metadata.name.as_deref() == Some(name))
    }

    /// A set that is being deleted goes with its last finalizer.
    pub(super) fn put_set(&mut self, set: ClusterObjectSet) {
        self.records.sets.retain(|it| it.metadata.name != set.metadata.name);
        self.records
            .sets
            .extend((!set.is_terminating() || set.has_finalizer()).then(|| Arc::new(set)));
        self.records.sets.sort_by_key(|set| set.spec.revision);
    }

    pub(super) fn create_set(&mut self, set: &Value) -> Reply<()> {
        self.set(set.text("metadata.name")).map_or(Ok(()), |_| Err(409_u16))?;
        let set: ClusterObjectSet = self.patched(None, set)?;
        let name = set.metadata.name.clone().unwrap();
        let owner = set.metadata.owner_references.as_ref().map(|it| it[0].uid.clone());
        self.put_set(set);
        // The garbage collector.
        if owner != self.records.deployment.as_ref().and_then(|it| it.record.metadata.uid.clone()) {
            self.delete_set(&name);
        }
        Ok(())
    }

    pub(super) fn patch_set(&mut self, name: &str, patch: &Value) -> Reply<()> {
        let old = Arc::clone(self.set(name).ok_or(404_u16)?);
        self.patched(Some(&*old), patch).map(|set| self.put_set(set))
    }

    pub(super) fn delete_set(&mut self, name: &str) {
        _ = self.patch_set(name, &json!({"metadata": {"deletionTimestamp": self.now.to_string()}}));
    }

    /// As the command line does, it refuses while the release is paused.
    pub(super) fn delete_release(&mut self) {
        if !self.records.pauses().release.holds_at(self.now) {
            self.records.deployment = None;
            for name in
                Vec::from_iter(self.records.sets.iter().filter_map(|set| set.metadata.name.clone()))
            {
                _ = self.patch_set(
                    &name,
                    &json!({"metadata": {"annotations": {crate::names::record::PAUSED: null}}}),
                );
                self.delete_set(&name);
            }
        }
    }

    /// Checks a status write's version, and gives the record its next one.
    pub(super) fn advance(&mut self, stored: &mut ObjectMeta, read: &ObjectMeta) -> Reply<()> {
        (stored.resource_version == read.resource_version).then_some(()).ok_or(409_u16)?;
        self.version += 1;
        stored.resource_version = Some(self.version.to_string());
        Ok(())
    }

    pub(super) fn create_witness(&mut self, witness: &Value) -> Reply<()> {
        self.records
            .witnesses
            .iter()
            .all(|it| it.name.as_deref() != Some(witness.text("metadata.name")))
            .then_some(())
            .ok_or(409_u16)?;
        let mut witness = witness.clone();
        self.stamp(&mut witness, false);
        self.records
            .witnesses
            .push(Arc::new(serde_json::from_value(witness["metadata"].take()).unwrap()));
        Ok(())
    }
}
