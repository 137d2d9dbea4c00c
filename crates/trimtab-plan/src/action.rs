//! What a step does, and which of that a policy allows.

use std::{fmt, str::FromStr};

/// What a step does to its target. Policies are written in these terms.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Action {
    /// Makes something that does not exist.
    Create,
    /// Changes something that exists.
    Update,
    /// Removes something.
    Delete,
}

impl Action {
    /// The verb in lower case. It is part of [`Plan::hash`](crate::Plan::hash).
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Update => "update",
            Self::Delete => "delete",
        }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// Which actions are allowed on a target.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Policy {
    /// Everything.
    #[default]
    Default,
    /// Create and update, but never delete.
    ObserveCreateUpdate,
    /// Only delete.
    ObserveDelete,
    /// Nothing.
    Observe,
}

impl Policy {
    /// Whether the policy allows `action`.
    pub fn allows(self, action: Action) -> bool {
        match self {
            Self::Default => true,
            Self::ObserveCreateUpdate => action != Action::Delete,
            Self::ObserveDelete => action == Action::Delete,
            Self::Observe => false,
        }
    }

    /// The name that [`FromStr`] reads.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Default => "default",
            Self::ObserveCreateUpdate => "observe-create-update",
            Self::ObserveDelete => "observe-delete",
            Self::Observe => "observe",
        }
    }
}

/// A name that is not a [`Policy`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown policy {0:?}: use default, observe-create-update, observe-delete or observe")]
pub struct UnknownPolicy(String);

impl FromStr for Policy {
    type Err = UnknownPolicy;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        [Self::Default, Self::ObserveCreateUpdate, Self::ObserveDelete, Self::Observe]
            .into_iter()
            .find(|policy| policy.as_str() == name)
            .ok_or_else(|| UnknownPolicy(name.to_owned()))
    }
}
