//! The resource itself, as one reconcile reads and writes it.
//!
//! Every write carries a `resourceVersion`. A conflict with an edit that does not matter, such as a
//! label, is tried again at once, so that it costs no plan.

use super::{Status, additions::Additions, outline::Outline, share::Facts};
use crate::{
    api,
    api::{Call, Collection, MetadataPatch, RawObject},
    conditions,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube::Client;
use parking_lot::Mutex;
use trimtab_object::names::FIELD_MANAGER;

const CONFLICTS: usize = 8;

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

    async fn patch(
        &self,
        basis: Basis,
        edit: impl for<'a> Fn(&Outline, MetadataPatch<'a>) -> MetadataPatch<'a>,
    ) -> Result<(), Unwritten> {
        let call = |outline: &Outline| {
            let patch = edit(outline, MetadataPatch::new(&outline.metadata)).json()?;
            Some(self.collection.merge(outline.metadata.name.as_deref()?, &patch))
        };
        self.write(basis, call).await
    }

    /// Adds or removes the finalizer. One that an earlier version has written under another name goes.
    pub(super) async fn set_finalizer(&self, present: bool) -> Result<(), Unwritten> {
        self.patch(Basis::Intent, |outline, patch| {
            let names = outline.finalizers().into_iter().enumerate();
            names.fold(patch, |patch, (at, name)| patch.finalizer(&name, present && at == 0))
        })
        .await
    }

    /// Sets or removes annotations of the kit's, in the controller's own domain.
    pub(super) async fn annotate(
        &self,
        basis: Basis,
        annotations: &[(&str, Option<&str>)],
    ) -> Result<(), Unwritten> {
        self.patch(basis, |outline, mut patch| {
            for (key, value) in annotations {
                for (at, key) in outline.spellings(key).iter().enumerate() {
                    patch = patch.annotation(key, value.filter(|_| at == 0));
                }
            }
            patch
        })
        .await
    }

    /// Drops the entries in `managedFields` that the kit's own writes have left in another API version. Once
    /// that version is no longer served, one such entry makes the API server forget who owns any field.
    pub(super) async fn drop_old_entries(&self, api_version: &str) -> Result<(), Unwritten> {
        let is_old = |entry: &ManagedFieldsEntry| {
            (entry.manager.as_deref(), entry.operation.as_deref())
                == (Some(FIELD_MANAGER), Some("Update"))
                && entry.api_version.as_deref() != Some(api_version)
        };
        let call = |Outline { metadata, .. }: &Outline| {
            let (old, mut kept): (Vec<_>, Vec<_>) =
                metadata.managed_fields.iter().flatten().cloned().partition(is_old);
            // An empty list would be taken for no change.
            kept.resize_with(kept.len().max(1), ManagedFieldsEntry::default);
            let patch = serde_json::json!({"metadata": {"resourceVersion": metadata.resource_version, "managedFields": kept}});
            (!old.is_empty()).then_some(self.collection.merge(metadata.name.as_deref()?, &patch))
        };
        self.write(Basis::Intent, call).await
    }

    /// Replaces this controller's share of the status, and makes the author's additions.
    pub(super) async fn store(
        &self,
        basis: Basis,
        own: &Status,
        facts: &Facts,
        additions: &Additions,
    ) -> Result<(), Unwritten> {
        let fields =
            |status: &Status| serde_json::json!(status).as_object().cloned().unwrap_or_default();
        let call = |outline: &Outline| {
            let mut whole = outline.whole.with_share(&outline.conventions, own, facts);
            for condition in &additions.conditions {
                conditions::put(&mut whole.conditions, condition.clone());
            }
            let mut new = outline.fields.clone();
            let old = fields(&outline.whole);
            new.retain(|key, _| !old.contains_key(key));
            new.extend(additions.fields.clone().into_iter().chain(fields(&whole)));
            new.retain(|_, value| !value.is_null());
            (new != outline.fields)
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
            let (reply, is_written) =
                match call.param("fieldManager", FIELD_MANAGER).send(&self.client).await {
                    Err(error) if error.is_conflict() => (get.send_opt(&self.client).await?, false),
                    // If the resource is there, the 404 means that its CRD has no status subresource.
                    Err(error) if error.is_not_found() => match get.send_opt(&self.client).await? {
                        Some(_) => return Err(error.into()),
                        None => (None, false),
                    },
                    reply => (Some(reply?), true),
                };
            let object = reply.ok_or(Unwritten::Stale)?.object()?;
            let outline = Outline::read(&object, &old.conventions)?;
            let has_changed = !is_written && outline.signature() != old.signature();
            let is_other = outline.metadata.uid != old.metadata.uid
                || outline.role != old.role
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
