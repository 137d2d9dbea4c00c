//! What is done to a managed object.

use trimtab_plan::Action;

/// What is done to a managed object.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
#[serde(rename_all = "lowercase")]
pub enum Verb {
    /// Make it.
    Create,
    /// Write its manifest.
    Update,
    /// Take it over, and write its manifest.
    Adopt,
    /// Delete it, so that it can be made again.
    Replace,
    /// Delete it.
    Delete,
    /// Remove trimtab's label, and leave it running.
    Keep,
    /// Give it another release's label, and change nothing else.
    Relabel,
}

impl Verb {
    pub(super) fn action(self) -> Action {
        match self {
            Self::Create => Action::Create,
            Self::Update | Self::Adopt | Self::Keep | Self::Relabel => Action::Update,
            Self::Replace | Self::Delete => Action::Delete,
        }
    }

    /// Whether the object leaves the release, so that no manifest is written.
    pub fn is_removal(self) -> bool {
        matches!(self, Self::Delete | Self::Keep | Self::Relabel)
    }

    /// The verb in lower case.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Update => "update",
            Self::Adopt => "adopt",
            Self::Replace => "replace",
            Self::Delete => "delete",
            Self::Keep => "keep",
            Self::Relabel => "relabel",
        }
    }
}
