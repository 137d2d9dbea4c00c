//! One controller's share of a status that several controllers may write. It does no I/O.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Ready, Status,
    conventions::{Conventions, Role},
};
use crate::conditions::{self, Condition, Converged, Reason};

/// What one controller has recorded for itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Share {
    /// The controller's name.
    pub(super) name: String,
    /// Whether another controller writes the rest of the status. This one's conditions then start with its name.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    auxiliary: bool,
    /// What an auxiliary controller has established.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    owned: Vec<String>,
    /// The first 50 steps of an auxiliary controller that have not run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pending: Vec<String>,
    #[serde(flatten)]
    facts: Facts,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Facts {
    /// The key for which each child that runs once has last completed.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) completed: BTreeMap<String, String>,
    /// The children that the resource controls, and that this controller has not written yet.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) inherited: BTreeSet<String>,
    /// Whether it is known that a deletion has nothing to revoke, and so needs no connection for that.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) revokes_nothing: bool,
    /// The outside thing that the resource stands for. Unlike its annotations, this outlasts `kubectl replace`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) external: Option<Thing>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Thing {
    /// The thing's name.
    pub(crate) name: String,
    /// When the last thing was made, and its name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) last_created: Option<String>,
    /// The Secret that holds what its create returned.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) secret: Option<String>,
    /// The other resource whose thing it is, if this one only names it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) owned_by: Option<String>,
}

/// The types of the conditions that the kit sets.
pub(super) const KIT_CONDITIONS: [&str; 2] = [Ready::TYPE, Converged::TYPE];

impl Role {
    fn condition_type(&self, type_: &str) -> String {
        match self {
            Self::Main => type_.to_owned(),
            Self::Auxiliary(controller) => format!("{controller}/{type_}"),
        }
    }
}

impl Status {
    pub(super) fn share(&self, conventions: &Conventions) -> Option<&Share> {
        self.reconcilers.iter().find(|share| conventions.is_called(&share.name))
    }

    /// Puts back the record that an auxiliary controller had this name, after the status has been lost.
    pub(super) fn recall_auxiliary(&mut self, name: &str) {
        self.reconcilers.push(Share { name: name.to_owned(), auxiliary: true, ..Share::default() });
    }

    /// The name of the controller that writes the status's own fields.
    pub(super) fn main_controller(&self) -> Option<&str> {
        Some(&self.reconcilers.iter().find(|share| !share.auxiliary)?.name)
    }

    /// A role that has been recorded stays. The first controller to record one is the main one.
    pub(super) fn role(&self, conventions: &Conventions) -> Role {
        match self.share(conventions) {
            Some(share) if share.auxiliary => Role::Auxiliary(share.name.clone()),
            None if conventions.is_auxiliary || self.main_controller().is_some() => {
                Role::Auxiliary(conventions.controller.to_owned())
            }
            _ => Role::Main,
        }
    }

    pub(super) fn facts(&self, conventions: &Conventions) -> Facts {
        self.share(conventions).map(|share| share.facts.clone()).unwrap_or_default()
    }

    /// The status as it would be if this controller were the only one, and set no condition of its own.
    pub(super) fn seen_by(&self, conventions: &Conventions) -> Self {
        let role = self.role(conventions);
        let own = |type_: &&str| {
            let stored = conditions::find(&self.conditions, &role.condition_type(type_))?;
            Some(Condition { type_: (*type_).to_owned(), ..stored.clone() })
        };
        let conditions = KIT_CONDITIONS.iter().filter_map(own).collect();
        if role == Role::Main {
            return Self { conditions, reconcilers: Vec::new(), ..self.clone() };
        }
        let Share { owned, pending, .. } = self.share(conventions).cloned().unwrap_or_default();
        Self { conditions, owned, pending, ..Self::default() }
    }

    /// The reverse of [`seen_by`](Self::seen_by): the whole status, with `own` in it.
    pub(super) fn with_share(&self, conventions: &Conventions, own: &Self, facts: &Facts) -> Self {
        let role = self.role(conventions);
        let (mut conditions, mut reconcilers) = (self.conditions.clone(), self.reconcilers.clone());
        for condition in &own.conditions {
            let type_ = role.condition_type(&condition.type_);
            conditions::put(&mut conditions, Condition { type_, ..condition.clone() });
        }
        let facts = facts.clone();
        let (rest, share) = match role {
            Role::Main => {
                (own, Share { name: conventions.controller.to_owned(), facts, ..Share::default() })
            }
            Role::Auxiliary(name) => {
                let (owned, pending) = (own.owned.clone(), own.pending.clone());
                (self, Share { name, auxiliary: true, owned, pending, facts })
            }
        };
        match reconcilers.iter_mut().find(|old| conventions.is_called(&old.name)) {
            Some(old) => *old = share,
            None => reconcilers.push(share),
        }
        Self { conditions, reconcilers, ..rest.clone() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn owning(key: &str) -> Status {
        let mut status = Status { owned: vec![key.to_owned()], ..Status::default() };
        conditions::set(
            &mut status.conditions,
            Ready::Applied,
            key,
            None,
            jiff::Timestamp::UNIX_EPOCH,
        );
        status
    }

    #[test]
    fn each_controller_reads_back_what_it_has_written_and_nothing_of_the_others() {
        let [first, second] = ["first", "second"].map(Conventions::new);
        let mut whole = Status::default();
        for (controller, key) in [(&first, "a"), (&second, "b"), (&first, "c")] {
            whole = whole.with_share(controller, &owning(key), &Facts::default());
        }
        assert_eq!([whole.seen_by(&first), whole.seen_by(&second)], [owning("c"), owning("b")]);
        assert_eq!(
            Vec::from_iter(whole.conditions.iter().map(|it| &it.type_)),
            ["Ready", "second/Ready"]
        );

        let renamed = Conventions { former_names: vec!["first"], ..Conventions::new("third") };
        assert_eq!(whole.seen_by(&renamed), owning("c"));
    }
}
