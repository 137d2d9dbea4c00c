//! The parts of a resource that the operator itself reads.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use kube::core::ObjectMeta;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Map, Value};
use trimtab_object::{external as marks, json::is_zero};

use super::{
    Mode, Status,
    conventions::{Conventions, Role},
    share::{Facts, Thing},
};
use crate::{
    api::{self, RawObject},
    controls,
    provenance::{self, Traces},
};

/// The annotations that say what may be done.
const PERMISSIONS: [&str; 5] = [
    controls::PAUSED,
    controls::MANAGEMENT_POLICY,
    controls::DELETION_POLICY,
    controls::ALLOW_DESTROY,
    controls::GUARD,
];
/// The other annotations whose change calls for a reconcile.
const REQUESTS: [&str; 4] =
    [controls::RECONCILE, marks::EXTERNAL_NAME, marks::CREATE_PENDING, marks::SECRET_PENDING];

/// A resource, as one controller sees it.
#[derive(Clone, Debug)]
pub(super) struct Outline {
    pub(super) metadata: ObjectMeta,
    mode: Value,
    /// The status, with the fields that authors have added.
    pub(super) fields: Map<String, Value>,
    /// The kit's fields of it, for all controllers.
    pub(super) whole: Status,
    pub(super) role: Role,
    pub(super) conventions: Arc<Conventions>,
}

/// Stands for all of a resource whose change calls for a reconcile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Signature(u64);

impl Outline {
    /// It fails if the spec or the status is no map.
    pub(super) fn read(
        object: &RawObject,
        conventions: &Arc<Conventions>,
    ) -> Result<Self, api::Error> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Spec {
            mode: Value,
        }
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Parts {
            metadata: ObjectMeta,
            spec: Spec,
            status: Map<String, Value>,
        }
        fn field<T: DeserializeOwned + Default>(status: &Map<String, Value>, name: &str) -> T {
            status.get(name).and_then(|value| T::deserialize(value).ok()).unwrap_or_default()
        }

        let Parts { metadata, spec, status } = object.decode()?;
        // Keys are never forgotten just because another field cannot be read.
        let mut whole = Status::deserialize(&status).unwrap_or_else(|_| Status {
            owned: field(&status, "owned"),
            reconcilers: field(&status, "reconcilers"),
            ..Status::default()
        });
        if whole.share(conventions).is_none()
            && let Some(name) = conventions.auxiliary_name_on(&metadata)
        {
            whole.recall_auxiliary(name);
        }
        let (role, conventions) = (whole.role(conventions), Arc::clone(conventions));
        Ok(Self { metadata, mode: spec.mode, fields: status, whole, role, conventions })
    }

    pub(super) fn mode(&self) -> Result<Mode, String> {
        if self.conventions.own_modes.iter().any(|own| self.mode == *own) {
            return Ok(Mode::Enforce);
        }
        let mode = Option::<Mode>::deserialize(&self.mode);
        mode.map(Option::unwrap_or_default).map_err(|error| format!("spec.mode: {error}"))
    }

    /// This controller's share of the status.
    pub(super) fn status(&self) -> Status {
        self.whole.seen_by(&self.conventions)
    }

    pub(super) fn facts(&self) -> Facts {
        self.whole.facts(&self.conventions)
    }

    pub(super) fn is_deleted(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    /// The keys under which one of the kit's annotations is read. The first is the one to write.
    pub(super) fn spellings(&self, key: &str) -> Vec<String> {
        self.conventions.annotations(key, &self.role)
    }

    /// One of the kit's annotations, with its key as it stands on the resource.
    pub(super) fn entry(&self, key: &str) -> Option<(&String, &String)> {
        let annotations = self.metadata.annotations.as_ref()?;
        self.spellings(key).iter().find_map(|key| annotations.get_key_value(key))
    }

    pub(super) fn annotation(&self, key: &str) -> Option<&str> {
        Some(self.entry(key)?.1)
    }

    /// The key of one of the kit's annotations, as a user should read it.
    pub(super) fn key(&self, key: &str) -> String {
        let present = self.entry(key).map(|(key, _)| key.clone());
        present.or_else(|| self.spellings(key).into_iter().next()).unwrap_or_default()
    }

    /// The outside thing that the status has, if the resource has lost all of its annotations, as by
    /// `kubectl replace`. To remove only the thing's is to let go of it.
    pub(super) fn dropped_thing(&self) -> Option<Thing> {
        let thing = self.facts().external.filter(|thing| thing.owned_by.is_none())?;
        let has_none = [marks::EXTERNAL_NAME, marks::LAST_CREATED]
            .iter()
            .all(|key| self.annotation(key).is_none());
        // The main controller may have put its own annotation back already.
        let is_replaced = self.annotation(provenance::MODIFIED_BY).is_none()
            || self.role != Role::Main && thing.last_created.is_some() && !self.has_finalizer();
        (has_none && is_replaced).then_some(thing)
    }

    pub(super) fn external_name(&self) -> Option<String> {
        self.annotation(marks::EXTERNAL_NAME)
            .map(str::to_owned)
            .or_else(|| Some(self.dropped_thing()?.name))
    }

    /// Whether the stored status has the controllers' shares, which an older CRD drops.
    pub(super) fn has_shares(&self) -> bool {
        self.fields.contains_key("reconcilers")
    }

    pub(super) fn finalizers(&self) -> Vec<String> {
        self.conventions.finalizers(&self.role)
    }

    pub(super) fn has_finalizer(&self) -> bool {
        let own = self.finalizers();
        self.metadata.finalizers.iter().flatten().any(|name| own.contains(name))
    }

    /// Whether any controller has reconciled the resource before, be it one that was not built on the kit.
    pub(super) fn traces(&self) -> Traces {
        let has_finalizer = self.metadata.finalizers.iter().flatten().next().is_some();
        if has_finalizer || !self.fields.values().all(is_zero) {
            Traces::Some
        } else {
            Traces::None
        }
    }

    /// Whether a plan that was allowed for `earlier` is still allowed.
    pub(super) fn permits_as(&self, earlier: &Self) -> bool {
        self.mode == earlier.mode
            && PERMISSIONS.iter().all(|key| self.annotation(key) == earlier.annotation(key))
    }

    pub(super) fn signature(&self) -> Signature {
        let mut hasher = DefaultHasher::new();
        let (metadata, conventions) = (&self.metadata, &self.conventions);
        (&metadata.uid, metadata.generation, self.is_deleted(), self.has_finalizer(), &self.role)
            .hash(&mut hasher);
        for key in PERMISSIONS.iter().chain(&REQUESTS) {
            self.annotation(key).hash(&mut hasher);
        }
        for (keys, map) in [
            (&conventions.watched_labels, &metadata.labels),
            (&conventions.watched_annotations, &metadata.annotations),
        ] {
            for key in keys {
                map.as_ref().and_then(|map| map.get(*key)).hash(&mut hasher);
            }
        }
        Signature(hasher.finish())
    }
}
