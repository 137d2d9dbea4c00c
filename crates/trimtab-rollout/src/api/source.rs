//! What a revision was made from, as far as anyone who can read the revision may know.

use std::collections::BTreeMap;

use kube::core::ObjectMeta;
use serde::{Deserialize, Serialize};
use trimtab_object::{digest::Digest, manifest::Occasion};

use super::{BundleRef, Phase, annotation};
use crate::names::record;

/// The chart that a revision was rendered from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ChartSource {
    /// Its name.
    pub chart: String,
    /// Its version.
    pub version: String,
    /// The version of what it installs. Empty if it names none.
    pub app_version: String,
}

/// A stored format, in an annotation of the deployment and of each revision. It is no part of the
/// template. The bundles that it names are in the namespace of the template's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RevisionSource {
    /// The template that this describes. The annotation says nothing of any other template, such as
    /// one that an older trimtab has applied since.
    pub template_hash: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub applied_by: Option<String>,
    /// The commit from which a sync has made it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chart: Option<ChartSource>,
    /// The bundles that hold its values and notes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub details: Vec<String>,
    /// Whether the details name anything that came from encrypted input. This is set only for a
    /// stack's release, and is absent in revisions from before the field existed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub encrypted: Option<bool>,
    /// The bundles of the hooks that are no part of a rollout, by [`Occasion::as_str`].
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub hooks: BTreeMap<String, Vec<String>>,
    /// The bundles that hold its rules for objects. It is empty if it had none, and absent if that is
    /// not known: in formats 1 and 2, and in what `render` prints.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rules: Option<Vec<String>>,
    /// Whether its manifests are from Helm's record, and so from no input of the user's.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub imported: bool,
    /// If the release came from Helm, how many of Helm's revisions came before its first one here.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub helm_revisions: Option<i64>,
    /// The Secret that holds its small bundles, the template's among them. Any other bundle is a Secret of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub combined: Option<Combined>,
}

/// One Secret that holds several bundles of a revision.
///
/// It is no part of the template, so where a bundle is stored changes no hash, and causes no rollout.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Combined {
    /// The Secret's name.
    pub name: String,
    /// The names of the bundles in it.
    pub bundles: Vec<String>,
}

impl Combined {
    pub fn holds(&self, bundle: &str) -> bool {
        self.bundles.iter().any(|held| held == bundle)
    }
}

impl RevisionSource {
    pub fn of(metadata: &ObjectMeta, template_hash: &str) -> Option<Self> {
        Self::annotated(metadata).filter(|source| source.template_hash == template_hash)
    }

    /// The source in the annotation, whichever template it describes.
    pub(crate) fn annotated(metadata: &ObjectMeta) -> Option<Self> {
        serde_json::from_str(annotation(metadata, record::SOURCE)?).ok()
    }

    /// The value of the annotation, or `None` if there is nothing to store.
    pub fn annotation(&self) -> Option<String> {
        let empty = Self { template_hash: self.template_hash.clone(), ..Self::default() };
        (*self != empty).then(|| serde_json::json!(self).to_string())
    }

    pub fn bundles(&self) -> impl Iterator<Item = &String> {
        self.details.iter().chain(self.hooks.values().chain(&self.rules).flatten())
    }

    /// The name of the combined Secret, if that holds this bundle.
    pub fn holder_of(&self, bundle: &str) -> Option<&str> {
        self.combined
            .as_ref()
            .filter(|combined| combined.holds(bundle))
            .map(|combined| &*combined.name)
    }

    pub fn has_hooks(&self, occasion: Occasion) -> bool {
        self.hooks.contains_key(occasion.as_str())
    }

    pub fn has_delete_hooks(&self) -> bool {
        self.has_hooks(Occasion::PreDelete) || self.has_hooks(Occasion::PostDelete)
    }

    /// The hooks of one occasion, as a phase of that name. `home` is the namespace of the bundles.
    pub fn phase(&self, occasion: Occasion, home: &str) -> Option<Phase> {
        let reference = |name: &String| BundleRef {
            holder: self.holder_of(name).map(str::to_owned),
            ..BundleRef::new(home, name)
        };
        let bundles = Some(self.hooks.get(occasion.as_str())?.iter().map(reference).collect());
        Some(Phase { name: occasion.as_str().to_owned(), bundles, ..Phase::default() })
    }

    /// A digest of all the objects that were rendered.
    pub fn digest(&self) -> String {
        Digest::of_json(&(&self.template_hash, &self.hooks)).to_string()
    }
}
