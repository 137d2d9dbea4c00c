//! One write to one object, or its dry run.
//!
//! A create cannot overwrite anything. Every other write carries the uid and `resourceVersion` that
//! its planner saw, so a decision that rests on an old view fails, and is made again.

mod update;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::Client;
use serde_json::{Value, json};
use trimtab_object::{
    catalog::Served,
    fault::Fault,
    json,
    json::{Fields, map_at},
    key::Key,
    kinds,
    kinds::Propagation,
    live::Verdict,
    manifest,
    manifest::Manifest,
};

pub use self::update::Update;
use super::{contents::Detail, faults};
use crate::api::{Call, Collection, Error, Reply};

/// What a write came to.
pub enum Effect {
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

/// All that the write of one object needs.
pub struct Write<'a> {
    pub client: &'a Client,
    pub key: &'a Key,
    pub served: &'a Served,
    pub manifest: &'a Manifest,
    /// Adds the owner's labels and annotations to the manifest.
    pub mark: &'a (dyn Fn(&mut Value) + Sync),
    pub field_manager: &'a str,
    /// Whom to impersonate.
    pub user: Option<&'a str>,
    pub may_read_crds: bool,
    /// Whether an apply's reply is needed beyond its metadata.
    pub wants_whole_reply: bool,
    pub dry_run: bool,
    /// The server's warnings, and what was done beyond applying the manifest.
    pub notes: Vec<String>,
}

impl Write<'_> {
    /// The object's collection in the manifest's version, even if the catalog does not have that
    /// yet.
    pub fn collection(&self) -> Collection {
        Collection::new(&self.served.resource(self.manifest.version()), self.key.namespace())
    }

    /// The object's collection in a version that is served, for requests that send no content.
    fn any_collection(&self) -> Collection {
        Collection::new(&self.served.nearest(self.manifest.version()), self.key.namespace())
    }

    /// The entry of the manifest's version in its CRD, or null.
    async fn definition(&self) -> Result<Value, Error> {
        if !self.may_read_crds {
            return Ok(Value::Null);
        }
        let name = format!("{}.{}", self.served.plural, self.key.kind().group);
        let crd = Collection::of::<CustomResourceDefinition>(None)
            .get(&name)
            .send_opt(self.client)
            .await?;
        let crd: Value = crd.map(|reply| reply.json()).transpose()?.unwrap_or_default();
        let version = self.manifest.version();
        Ok(crd
            .items("spec.versions")
            .iter()
            .find(|entry| entry["name"] == version)
            .cloned()
            .unwrap_or_default())
    }

    /// The manifest, with its owner's marks.
    pub async fn wanted(&self) -> Result<Value, Error> {
        let mut object = self.manifest.object(self.key.namespace());
        if manifest::has_nulls(&object) {
            manifest::drop_nulls(
                &mut object,
                self.definition().await?.at("schema.openAPIV3Schema"),
            );
        }
        (self.mark)(&mut object);
        Ok(object)
    }

    /// Every write leaves through here, and in a dry run asks the server to store nothing.
    pub async fn send(&self, call: Call) -> Result<Reply, Error> {
        let call = if self.dry_run { call.dry_run() } else { call };
        call.as_user(self.user).send(self.client).await
    }

    async fn store(&mut self, call: Call, detail: Detail) -> Result<Effect, Error> {
        let is_full = detail == Detail::Whole;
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
        let detail =
            if self.dry_run || self.wants_whole_reply { Detail::Whole } else { Detail::Metadata };
        let apply = self.collection().apply(self.key.name(), self.field_manager, object);
        // An apply refuses unknown fields whatever this says. Without it the server parses the body a
        // second time, to look for the repeated keys that ours cannot have.
        self.store(apply.param("fieldValidation", "Ignore"), detail).await
    }

    /// Creates the object. It fails if the object exists.
    pub async fn create(&mut self) -> Result<Effect, Error> {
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
        // The existing object holds the allocated values, and will give them up.
        for pattern in self.manifest.rules.allocated {
            json::each_field(&mut object, pattern, &mut |map, key| drop(map.remove(key)));
        }
        let create = self.collection().create(&object).param("fieldValidation", "Strict").dry_run();
        match self.send(create.metadata_only()).await {
            Err(error) if !error.is_conflict() => Err(error),
            _ => Ok(()),
        }
    }

    /// Deletes the object, so that the next pass makes it again.
    pub async fn replace(&mut self, live: &Verdict) -> Result<Effect, Error> {
        let wanted = self.wanted().await?;
        self.validate_as_new(&wanted).await?;
        let mut propagation = Propagation::Background;
        if let Some(choose) = self.manifest.rules.replacing {
            // If the object has changed since the planner saw it, the delete fails.
            let get = self.collection().get(self.key.name()).as_user(self.user);
            propagation = choose(&get.send(self.client).await?.json()?, &wanted);
        }
        self.delete(live, propagation).await
    }

    pub async fn delete(
        &mut self,
        live: &Verdict,
        propagation: Propagation,
    ) -> Result<Effect, Error> {
        let preconditions = json!({"uid": live.uid, "resourceVersion": live.version});
        let options = json!({"preconditions": preconditions, "propagationPolicy": propagation});
        // The server ignores the query of a delete that has a body, `dryRun` included.
        if self.dry_run {
            return Ok(Effect::Gone);
        }
        Ok(
            match self
                .store(self.any_collection().delete(self.key.name(), &options), Detail::Whole)
                .await
            {
                Ok(Effect::Stored { object, .. })
                    if object.at("metadata.deletionTimestamp").is_null() =>
                {
                    Effect::Gone
                }
                Err(error) if faults::is_absent(&error, self.key) => Effect::Gone,
                lingering => lingering?,
            },
        )
    }

    /// Sends a merge patch.
    pub async fn merge(&mut self, live: &Verdict, mut patch: Value) -> Result<Effect, Error> {
        patch["metadata"]["uid"] = live.uid.as_str().into();
        patch["metadata"]["resourceVersion"] = live.version.as_str().into();
        let merge = self.any_collection().merge(self.key.name(), &patch);
        self.store(merge.param("fieldManager", self.field_manager), Detail::Metadata).await
    }

    /// What it means that a write ended with `error`.
    pub fn failed(&self, error: &Error) -> Effect {
        match error.is_conflict() || faults::is_absent(error, self.key) {
            true => Effect::Stale,
            false => Effect::Failed(faults::classify(error, &self.manifest.api_version)),
        }
    }

    /// Takes a Secret's values out of what the server has said.
    pub fn redact(&self, mut effect: Effect) -> Effect {
        let redact = |text: &mut String| {
            *text = kinds::redact(
                text,
                self.manifest.rules,
                &self.manifest.object(self.key.namespace()),
            )
        };
        match &mut effect {
            Effect::Failed(fault) => redact(&mut fault.message),
            Effect::Stored { notes, .. } => notes.iter_mut().for_each(redact),
            Effect::Gone | Effect::Stale => {}
        }
        effect
    }
}
