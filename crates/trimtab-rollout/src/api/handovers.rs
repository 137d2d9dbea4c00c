//! What a release stores of the objects that it gives to other releases or takes from them, and of
//! its renames.
//!
//! Both releases of a handover store it, and each driver acts on its own copy: see
//! `planner::handover`.

use std::collections::BTreeSet;

use kube::core::ObjectMeta;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};
use trimtab_object::key::Key;

use super::{annotation, losses::short_id};
use crate::{identity::ReleaseId, names::record};

/// The id by which annotations name an object. It is a stored format.
pub fn object_id(key: &Key) -> String {
    short_id(&key.id())
}

/// The annotation `trimtab.dev/handovers`. A stored format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Handovers {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gives: Vec<Handover>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub takes: Vec<Handover>,
    /// The rename that has begun, and has not finished.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub renaming: Option<Renaming>,
    /// The names that the release had before, the latest last.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub former_names: Vec<ReleaseId>,
}

/// The objects that go to one other release, or come from it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Handover {
    /// The other release.
    pub release: ReleaseId,
    /// By [`object_id`].
    pub objects: BTreeSet<String>,
    pub stage: Stage,
    /// On the giving side: the hash of its template that no longer lists the objects. To approve
    /// that template is to approve the handover.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub template: Option<String>,
}

/// How far a handover has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Stage {
    /// The objects may be taken, and go back if the release that took them rolls back.
    Open,
    /// Both releases have rolled out. The handover is remembered only for their rollbacks.
    Finished,
}

/// One side of a rename.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Renaming {
    /// These are the old records. Their teardown gives every object to this release.
    To(ReleaseId),
    /// These are the new records.
    From(Original),
}

/// The release that a renamed one is a copy of.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Original {
    pub release: ReleaseId,
    /// The uid of its deployment.
    pub uid: String,
    /// A digest of what was copied, which shows whether the original has changed since.
    pub state: String,
    /// Whether every revision has been copied.
    pub is_copied: bool,
}

impl Handover {
    pub fn is_open(&self) -> bool {
        self.stage == Stage::Open
    }
}

fn with_object<'a>(
    side: &'a [Handover],
    key: &Key,
) -> impl Iterator<Item = &'a Handover> + use<'a> {
    // Most releases have no handover, and an id takes a digest.
    let id = (!side.is_empty()).then(|| object_id(key));
    side.iter().filter(move |handover| id.as_ref().is_some_and(|id| handover.objects.contains(id)))
}

impl Handovers {
    pub fn of(metadata: &ObjectMeta) -> Self {
        let stored = annotation(metadata, record::HANDOVERS).map(serde_json::from_str);
        stored.and_then(Result::ok).unwrap_or_default()
    }

    /// The value of the annotation, or `None` if there is nothing to store.
    pub fn annotation(&self) -> Option<String> {
        (*self != Self::default()).then(|| serde_json::json!(self).to_string())
    }

    /// The handover in which the release gives this object away.
    pub fn giving(&self, key: &Key) -> Option<&Handover> {
        with_object(&self.gives, key).next()
    }

    /// The handovers in which the release takes this object. There are several if it is not known
    /// which release has it, as after a move that was cut off.
    pub fn taking(&self, key: &Key) -> impl Iterator<Item = &Handover> + use<'_> {
        with_object(&self.takes, key)
    }

    /// The handovers that have not finished, of both sides.
    pub fn open(&self) -> impl Iterator<Item = &Handover> {
        self.gives.iter().chain(&self.takes).filter(|handover| handover.is_open())
    }

    /// The release that this one is being renamed to.
    pub fn new_name(&self) -> Option<&ReleaseId> {
        match &self.renaming {
            Some(Renaming::To(release)) => Some(release),
            _ => None,
        }
    }

    /// The release that this one is being renamed from.
    pub fn original(&self) -> Option<&Original> {
        match &self.renaming {
            Some(Renaming::From(original)) => Some(original),
            _ => None,
        }
    }

    /// The handovers of the release `id` once the rename that has made it has finished, if one has made it.
    #[must_use]
    pub fn renamed(mut self, id: &ReleaseId) -> Self {
        if let Some(old) = self.original().map(|original| original.release.clone()) {
            self.former_names.retain(|name| *name != old && name != id);
            self.former_names.push(old);
            self.renaming = None;
        }
        self
    }

    /// In Approve mode, the hash that lets the release's objects go. `None` if it gives none away.
    pub fn plan_hash(&self) -> Option<String> {
        let open = Vec::from_iter(self.gives.iter().filter(|handover| handover.is_open()));
        let plan = serde_json::json!([open, self.new_name()]).to_string();
        (!open.is_empty() || self.new_name().is_some())
            .then(|| hex::encode(&Sha256::digest(plan)[..16]))
    }
}
