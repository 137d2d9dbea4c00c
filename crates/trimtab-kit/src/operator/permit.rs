//! What a resource's mode and annotations allow, as gates.

use std::{fmt::Display, str::FromStr};

use jiff::Timestamp;
use trimtab_plan::{Action, Gate, Hold, Policy};

use super::{Mode, outline::Outline};
use crate::controls::{DELETION_POLICY, DeletionPolicy, GUARD, MANAGEMENT_POLICY, PAUSED, Pause};

#[derive(Clone, Copy, Debug)]
pub(super) struct Permit {
    mode: Mode,
    pub(super) policy: Policy,
    pub(super) deletion: DeletionPolicy,
    pub(super) is_paused: bool,
    pub(super) pause_ends: Option<Timestamp>,
    /// Whether the children that hold data outlive the resource.
    pub(super) guards_data: bool,
}

fn read<T: FromStr<Err: Display> + Default>(resource: &Outline, key: &str) -> Result<T, String> {
    match resource.entry(key) {
        Some((key, text)) => text.parse().map_err(|error| format!("{key}: {error}")),
        None => Ok(T::default()),
    }
}

impl Permit {
    /// A setting that cannot be read counts as its most careful value, and its error comes along.
    pub(super) fn of(resource: &Outline, now: Timestamp) -> (Self, Option<String>) {
        let (mode, pause) = (resource.mode(), read(resource, PAUSED));
        let (policy, deletion) =
            (read(resource, MANAGEMENT_POLICY), read(resource, DELETION_POLICY));
        let errors = [
            mode.as_ref().err(),
            pause.as_ref().err(),
            policy.as_ref().err(),
            deletion.as_ref().err(),
        ];
        let error = errors.into_iter().flatten().next().cloned();
        let pause = pause.unwrap_or(Pause::Indefinite);
        let permit = Self {
            mode: mode.unwrap_or(Mode::Observe),
            policy: policy.unwrap_or(Policy::Observe),
            deletion: deletion.unwrap_or(DeletionPolicy::Orphan),
            is_paused: pause.holds_at(now),
            pause_ends: pause.ends_after(now),
            guards_data: resource.annotation(GUARD) != Some("off"),
        };
        (permit, error)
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
