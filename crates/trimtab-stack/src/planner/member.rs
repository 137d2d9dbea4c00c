//! One release of a stack, as the planner is told of it.

use serde::{Deserialize, Serialize};
use trimtab_object::key::Key;
use trimtab_release::{Claim, Listings, Rename};
use trimtab_rollout::{
    api::Handovers,
    identity::ReleaseId,
    records::{Membership, Records},
};

/// A release that the file lists, or that the cluster has as the stack's.
pub struct Member {
    /// The name under which its records are.
    pub id: ReleaseId,
    /// The name that the file gives it. It differs from `id` until a rename has finished.
    pub name: ReleaseId,
    pub role: Role,
    pub records: Records,
    /// What its template and its unfinished revisions list.
    pub held: Listings,
    /// What the file gives it. `None` if it has not been rendered.
    pub wanted: Option<Listings>,
    /// Whether what the file gives it has hooks that an install would run.
    pub has_hooks: bool,
}

/// What a command does with a release.
#[derive(Clone, Debug)]
pub enum Role {
    Applied(Application),
    /// It is to be applied, but can be planned only once other steps have run.
    Deferred {
        needs: Vec<ReleaseId>,
    },
    /// The selector leaves it out.
    Unselected,
    Disabled,
    /// It has left the file, and stays installed.
    Left,
    /// It has left the file, and is deleted.
    Pruned,
    /// It is in the file, and the stack is deleted.
    Deleted {
        needs: Vec<ReleaseId>,
    },
}

/// What is stored in a release that is applied. A stored format, in saved plans.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Application {
    pub template_hash: String,
    pub stack: Membership,
    /// The releases of this run that must be ready first, by the names of their records.
    pub needs: Vec<ReleaseId>,
}

impl Member {
    /// A member whose objects have not been looked at.
    pub fn new(id: &ReleaseId, name: &ReleaseId, role: Role, records: Records) -> Self {
        let (id, name) = (id.clone(), name.clone());
        Self { id, name, role, records, held: Listings::new(), wanted: None, has_hooks: false }
    }

    pub(super) fn application(&self) -> Option<&Application> {
        match &self.role {
            Role::Applied(application) => Some(application),
            _ => None,
        }
    }

    /// Whether the command must change nothing of the release.
    pub fn is_idle(&self) -> bool {
        matches!(self.role, Role::Unselected | Role::Disabled)
    }

    pub(super) fn is_deleted(&self) -> bool {
        matches!(self.role, Role::Pruned | Role::Deleted { .. })
    }

    pub(super) fn is_departed(&self) -> bool {
        matches!(self.role, Role::Left | Role::Pruned)
    }

    /// The rename that follows its rollout.
    pub(super) fn rename(&self) -> Option<Rename> {
        (self.application().is_some() && self.id != self.name)
            .then(|| Rename { from: self.id.clone(), to: self.name.clone() })
    }

    /// Its handovers, as they are once a rename that was cut off has finished.
    pub(super) fn handovers(&self) -> Handovers {
        let stored = self.records.handovers();
        if self.records.live_deployment().is_some() { stored.renamed(&self.id) } else { stored }
    }

    /// How much it wants of each object once the run has ended.
    pub(super) fn claims(&self) -> Vec<(&Key, Claim)> {
        let most = match self.role {
            Role::Applied(_) | Role::Unselected => Claim::Exclusive,
            // Nothing is handed to these, and what they list is not deleted.
            Role::Disabled | Role::Deferred { .. } => Claim::Observed,
            Role::Left | Role::Pruned | Role::Deleted { .. } => return Vec::new(),
        };
        let handovers = self.handovers();
        let listed = self.wanted.as_ref().unwrap_or(&self.held).iter();
        let listed =
            listed.filter(|(key, _)| self.wanted.is_some() || handovers.giving(key).is_none());
        listed.map(|(key, listing)| (key, listing.claim.min(most))).collect()
    }
}

/// How far objects may change their release in a run, from the least to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Contest {
    /// Not at all, so nothing more need be read.
    None,
    /// A release gains an object, which another may have. What every member holds is needed.
    Gain,
    /// A release gives an object up, which may be meant for another. What the file gives to the releases
    /// that are unselected or disabled is needed too.
    Drop,
}

impl Contest {
    /// It needs the listings only of the applied releases whose template has yet to roll out.
    pub fn of(members: &[Member]) -> Self {
        let exceeds = |one: &Listings, other: &Listings| {
            one.iter().any(|(key, own)| other.get(key).is_none_or(|other| other.claim < own.claim))
        };
        let of_member = |member: &Member| match (&member.role, &member.wanted) {
            (Role::Pruned, _) => Self::Drop,
            (Role::Applied(_), _) if member.handovers().open().next().is_some() => Self::Drop,
            (Role::Applied(_), Some(wanted)) if exceeds(&member.held, wanted) => Self::Drop,
            (Role::Applied(_), Some(wanted)) if exceeds(wanted, &member.held) => Self::Gain,
            // Its rollout may have failed for an object that another release has.
            (Role::Applied(_), Some(_))
                if member.records.of_template().is_none_or(|set| !set.is_completed()) =>
            {
                Self::Gain
            }
            _ => Self::None,
        };
        members.iter().map(of_member).max().unwrap_or(Self::None)
    }
}
