//! What travels in the annotations of deployments and revisions, outside the template.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kube::core::ObjectMeta;
use serde::{Deserialize, Serialize};
use trimtab_object::{controls::Pause, key::Key};

use super::{FailFast, OnFailure};
use crate::names::record;

pub fn annotation<'a>(metadata: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    metadata.annotations.as_ref()?.get(key).map(String::as_str)
}

/// The flags of one command. They apply to the revision of one template, until it is ready.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Directive {
    pub template_hash: String,
    /// New for each command, so that running one again tries again what failed.
    pub id: String,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub adopt: bool,
    /// In spite of `adopt` nothing of the release runs yet, so its first revision is an install.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub install: bool,
    /// Another tool still manages the objects, so the release only observes, whatever its mode says.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub beside: bool,
    /// The objects are only taken over, so the rollout does not wait for those that are unhealthy.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub as_found: bool,
    /// In spite of `adopt`, the shared objects that exist stay as they are.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub leave_shared: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub skip_gates: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub revert_edits: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub allow_destroy: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub no_hooks: bool,
    /// The ids of the losses that the command showed. A command of format 1 names none, and its
    /// `allow_destroy` covers any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allowed_losses: Option<Vec<String>>,
    /// The objects have been installed already, so a Job that is missing has run.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub import: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub rollback: bool,
    /// The number of the revision that a rollback goes back to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollback_to: Option<i64>,
    /// The earlier revisions are archived before this one has completed.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub prune_first: bool,
    /// In place of the deployment's `onFailure`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_failure: Option<OnFailure>,
    /// In place of the deployment's `failFastAfter`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fail_fast: Option<FailFast>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

impl Directive {
    /// The deployment's directive, if it is bound to this hash.
    pub fn of(deployment: &ObjectMeta, template_hash: &str) -> Option<Self> {
        let directive: Self =
            serde_json::from_str(annotation(deployment, record::DIRECTIVE)?).ok()?;
        (directive.template_hash == template_hash).then_some(directive)
    }
}

/// Where deleting the release's own claims, volumes and Namespaces must be allowed first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum GuardLevel {
    /// `guardData` is false, and the template was written by hand or by a GitOps tool.
    Nowhere,
    /// `guardData` is false, and a command applied the template.
    Rollouts,
    /// The default. Only here does the guard look at owners, and at StatefulSets that shrink.
    Everywhere,
}

impl GuardLevel {
    /// The value of the annotation on a set.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Nowhere => "off",
            Self::Rollouts => "rollouts-only",
            Self::Everywhere => "everywhere",
        }
    }

    /// The level that is copied to a set's annotation. Formats 1 and 2 stored no value, or
    /// `rollouts`, also where `guardData` was only left out. So those values count as the default.
    pub(crate) fn copied_to(set: &ObjectMeta) -> Self {
        let is_copied = |level: &Self| annotation(set, record::GUARD) == Some(level.as_str());
        [Self::Nowhere, Self::Rollouts].into_iter().find(is_copied).unwrap_or(Self::Everywhere)
    }
}

/// The pause of a release, and those of its objects.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pauses {
    pub release: Pause,
    /// By [`Key::id`].
    pub objects: BTreeMap<String, Pause>,
}

impl Pauses {
    pub fn of(metadata: &ObjectMeta) -> Self {
        // Whoever wrote a value that makes no sense wanted the writes to stop.
        let parse = |value: &str| value.parse().unwrap_or(Pause::Indefinite);
        let objects = annotation(metadata, record::PAUSED_OBJECTS).map(serde_json::from_str);
        let objects: Result<BTreeMap<String, String>, _> = objects.unwrap_or(Ok(BTreeMap::new()));
        let Ok(objects) = objects else {
            return Self { release: Pause::Indefinite, ..Self::default() };
        };
        Self {
            release: annotation(metadata, record::PAUSED).map(parse).unwrap_or_default(),
            objects: objects.into_iter().map(|(id, value)| (id, parse(&value))).collect(),
        }
    }

    /// The value that stores the objects' pauses which still hold, if any does.
    pub fn objects_annotation(&self, now: Timestamp) -> Option<String> {
        let held = self.objects.iter().filter(|(_, pause)| pause.holds_at(now));
        let held = serde_json::Map::from_iter(
            held.map(|(id, pause)| (id.clone(), pause.to_string().into())),
        );
        (!held.is_empty()).then(|| serde_json::Value::from(held).to_string())
    }

    pub fn is_paused(&self, key: &Key, now: Timestamp) -> bool {
        !self.objects.is_empty()
            && self.objects.get(&key.id()).is_some_and(|pause| pause.holds_at(now))
    }

    /// When the next pause ends by itself.
    pub(crate) fn next_end(&self, now: Timestamp) -> Option<Timestamp> {
        self.objects.values().chain([&self.release]).filter_map(|pause| pause.ends_after(now)).min()
    }
}
