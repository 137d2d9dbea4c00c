//! What a resource's mode and annotations allow, as gates.

use std::str::FromStr;

use jiff::Timestamp;
use kube::core::ObjectMeta;
use trimtab_plan::{Action, Gate, Hold, Policy};

use super::Mode;
use crate::controls::{DELETION_POLICY, DeletionPolicy, MANAGEMENT_POLICY, PAUSED, Pause};

#[derive(Clone, Copy, Debug)]
pub(super) struct Permit {
    mode: Mode,
    policy: Policy,
    pub(super) deletion: DeletionPolicy,
    pub(super) is_paused: bool,
    pub(super) pause_ends: Option<Timestamp>,
}

fn read<T: FromStr<Err: std::fmt::Display> + Default>(
    metadata: &ObjectMeta,
    key: &str,
) -> Result<T, String> {
    let value = metadata.annotations.as_ref().and_then(|annotations| annotations.get(key));
    value.map_or_else(
        || Ok(T::default()),
        |text| text.parse().map_err(|error| format!("{key}: {error}")),
    )
}

impl Permit {
    pub(super) fn new(metadata: &ObjectMeta, mode: Mode, now: Timestamp) -> Result<Self, String> {
        let pause: Pause = read(metadata, PAUSED)?;
        Ok(Self {
            mode,
            policy: read(metadata, MANAGEMENT_POLICY)?,
            deletion: read(metadata, DELETION_POLICY)?,
            is_paused: pause.holds_at(now),
            pause_ends: pause.ends_after(now),
        })
    }

    pub(super) fn only_observes(self) -> bool {
        self.mode == Mode::Observe || self.is_paused
    }

    pub(super) fn gate(self) -> Gate {
        match self.mode {
            Mode::Observe => Gate::closed(Hold::Observing),
            _ if self.is_paused => Gate::closed(Hold::Paused),
            _ => Gate::open().policy(self.policy),
        }
    }

    /// The gate of pruning and revoking. Those remove things, whatever their steps call it.
    pub(super) fn removal_gate(self) -> Gate {
        if self.only_observes() || self.policy.allows(Action::Delete) {
            self.gate()
        } else {
            Gate::closed(Hold::Policy(self.policy))
        }
    }

    /// Whether the spec's keys become the resource's own.
    pub(super) fn takes_ownership(self) -> bool {
        !self.only_observes() && self.policy != Policy::Observe
    }

    pub(super) fn orphans(self) -> bool {
        self.deletion != DeletionPolicy::Delete
    }

    /// Whether the resource says that what it makes outlives it. Observing does not say that, since
    /// it is taken to be temporary.
    pub(super) fn never_removes(self) -> bool {
        self.orphans() || self.policy == Policy::ObserveCreateUpdate
    }

    /// Whether the spec's keys become the resource's own, once any pause is over.
    pub(super) fn will_take_ownership(self) -> bool {
        Self { is_paused: false, ..self }.takes_ownership()
    }

    /// Whether a deletion would remove anything, once any pause is over.
    pub(super) fn may_remove(self) -> bool {
        self.mode == Mode::Enforce && self.policy.allows(Action::Delete) && !self.orphans()
    }
}
