//! The resource itself, as one reconcile reads and writes it.
//!
//! Every write carries a `resourceVersion`. A conflict with an edit that does not matter, such as a
//! label, is tried again at once, so that it costs no plan.

use std::hash::{DefaultHasher, Hash, Hasher};

use kube::{Client, core::ObjectMeta};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Map, Value};
use trimtab_object::external as marks;

use super::{Mode, Status, permit::Permit};
use crate::{
    api,
    api::{Call, Collection, MetadataPatch, RawObject},
    controls,
};

const CONFLICTS: usize = 8;
const CONTROLS: [&str; 8] = [
    controls::RECONCILE,
    controls::MANAGEMENT_POLICY,
    controls::DELETION_POLICY,
    controls::PAUSED,
    marks::EXTERNAL_NAME,
    marks::CREATE_PENDING,
    marks::SECRET_PENDING,
    controls::ALLOW_DESTROY,
];

/// The parts of a resource that the operator itself reads.
#[derive(Clone, Debug, Deserialize)]
pub(super) struct Outline {
    pub(super) metadata: ObjectMeta,
    #[serde(default)]
    spec: Spec,
    /// With the fields that the controller has added.
    #[serde(default)]
    pub(super) status: Map<String, Value>,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct Spec {
    #[serde(default)]
    mode: Value,
}

/// Stands for all of a resource whose change calls for a reconcile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Signature(u64);

impl Outline {
    pub(super) fn mode(&self) -> Result<Mode, String> {
        let mode = Option::<Mode>::deserialize(&self.spec.mode);
        mode.map(Option::unwrap_or_default).map_err(|error| format!("spec.mode: {error}"))
    }

    /// Keys are never forgotten just because another field cannot be read.
    pub(super) fn status(&self) -> Status {
        let owned = || Vec::deserialize(self.status.get("owned")?).ok();
        let bare = |_| Status { owned: owned().unwrap_or_default(), ..Status::default() };
        Status::deserialize(&self.status).unwrap_or_else(bare)
    }

    pub(super) fn annotation(&self, key: &str) -> Option<&str> {
        self.metadata.annotations.as_ref()?.get(key).map(String::as_str)
    }

    pub(super) fn permit(&self) -> Result<Permit, String> {
        Permit::new(&self.metadata, self.mode()?, jiff::Timestamp::now())
    }

    /// Whether a plan that was allowed for `earlier` is still allowed.
    pub(super) fn permits_as(&self, earlier: &Self) -> bool {
        let keys = [
            controls::PAUSED,
            controls::MANAGEMENT_POLICY,
            controls::DELETION_POLICY,
            controls::ALLOW_DESTROY,
        ];
        self.spec.mode == earlier.spec.mode
            && keys.iter().all(|key| self.annotation(key) == earlier.annotation(key))
    }

    pub(super) fn signature(&self) -> Signature {
        let mut hasher = DefaultHasher::new();
        let metadata = &self.metadata;
        let controls = CONTROLS.map(|key| self.annotation(key));
        (&metadata.uid, metadata.generation, metadata.deletion_timestamp.is_some(), controls)
            .hash(&mut hasher);
        Signature(hasher.finish())
    }
}

/// Why a write to the resource was not made.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Unwritten {
    #[error("the resource has changed since it was read")]
    Stale,
    #[error("could not write the resource: {0}")]
    Failed(#[from] api::Error),
}

/// Whether a write still makes sense after the spec or the controls have changed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Basis {
    /// The write follows from the spec and the controls, so it is dropped if they have changed.
    Intent,
    /// The write records what has happened, so it is made all the same.
    Fact,
}

pub(super) struct State {
    pub(super) object: RawObject,
    pub(super) outline: Outline,
    /// Whether someone else has changed what the reconcile rests on.
    pub(super) is_superseded: bool,
}

pub(super) struct Record {
    client: Client,
    collection: Collection,
    pub(super) state: Mutex<State>,
}

impl Record {
    pub(super) fn new(
        client: Client,
        collection: Collection,
        object: RawObject,
        outline: Outline,
    ) -> Self {
        Self {
            client,
            collection,
            state: Mutex::new(State { object, outline, is_superseded: false }),
        }
    }

    pub(super) fn outline(&self) -> Outline {
        self.state.lock().outline.clone()
    }

    pub(super) async fn patch(
        &self,
        basis: Basis,
        edit: impl Fn(MetadataPatch<'_>) -> MetadataPatch<'_>,
    ) -> Result<(), Unwritten> {
        let call = |outline: &Outline| {
            let patch = edit(MetadataPatch::new(&outline.metadata)).json()?;
            Some(self.collection.merge(outline.metadata.name.as_deref()?, &patch))
        };
        self.write(basis, call).await
    }

    /// Replaces the kit's fields of the status, and sets `extra` ones.
    pub(super) async fn store(
        &self,
        basis: Basis,
        status: &Status,
        extra: &Map<String, Value>,
    ) -> Result<(), Unwritten> {
        let fields =
            |status: &Status| serde_json::json!(status).as_object().cloned().unwrap_or_default();
        let call = |outline: &Outline| {
            let mut new = outline.status.clone();
            let old = fields(&outline.status());
            new.retain(|key, _| !old.contains_key(key));
            new.extend(extra.clone().into_iter().chain(fields(status)));
            new.retain(|_, value| !value.is_null());
            (new != outline.status)
                .then(|| api::write_status(&self.collection, &outline.metadata, &new))
        };
        self.write(basis, call).await
    }

    async fn write(
        &self,
        basis: Basis,
        call: impl Fn(&Outline) -> Option<Call>,
    ) -> Result<(), Unwritten> {
        for _ in 0..CONFLICTS {
            let old = self.outline();
            let Some(call) = call(&old) else { return Ok(()) };
            let get = self.collection.get(old.metadata.name.as_deref().unwrap_or_default());
            let (reply, is_written) = match call.send(&self.client).await {
                Err(error) if error.is_conflict() => (get.send_opt(&self.client).await?, false),
                // If the resource is there, the 404 means that its CRD has no status subresource.
                Err(error) if error.is_not_found() => match get.send_opt(&self.client).await? {
                    Some(_) => return Err(error.into()),
                    None => (None, false),
                },
                reply => (Some(reply?), true),
            };
            let object = reply.ok_or(Unwritten::Stale)?.object()?;
            let outline: Outline = object.decode()?;
            let has_changed = !is_written && outline.signature() != old.signature();
            let is_other = outline.metadata.uid != old.metadata.uid
                || outline.status().owned != old.status().owned;
            if !is_written && (is_other || has_changed && basis == Basis::Intent) {
                break;
            }
            let mut state = self.state.lock();
            *state = State { object, outline, is_superseded: state.is_superseded || has_changed };
            if is_written {
                return Ok(());
            }
        }
        self.state.lock().is_superseded = true;
        Err(Unwritten::Stale)
    }
}
