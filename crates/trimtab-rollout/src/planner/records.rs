//! trimtab's own objects in the API server: all that it stores for one release.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{ResourceExt, core::ObjectMeta};

use crate::{
    api::{
        ClusterObjectDeployment, ClusterObjectSet, Directive, GuardLevel, HeldLosses, Mode, Pauses,
        annotation,
    },
    names::{record, stored},
};

/// The kinds of record that trimtab keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Record {
    Deployment,
    Set,
    Witness,
    Bundle,
}

impl Record {
    pub(crate) fn kind(self) -> &'static str {
        match self {
            Self::Deployment => "ClusterObjectDeployment",
            Self::Set => "ClusterObjectSet",
            Self::Witness => "witness",
            Self::Bundle => "bundle",
        }
    }
}

/// A deployment, with its template's hash.
#[derive(Clone, Debug)]
pub(crate) struct Deployment {
    pub(crate) record: Arc<ClusterObjectDeployment>,
    pub(crate) hash: String,
}

impl Deployment {
    pub(crate) fn new(record: ClusterObjectDeployment) -> Self {
        Self { hash: record.spec.template.hash(), record: Arc::new(record) }
    }

    pub(crate) fn directive(&self) -> Option<Directive> {
        Directive::of(&self.record.metadata, &self.hash)
    }

    pub(crate) fn guard_level(&self) -> GuardLevel {
        if self.record.spec.guard_data == Some(true) {
            GuardLevel::Everywhere
        } else if annotation(&self.record.metadata, record::APPLIED_TEMPLATE) == Some(&self.hash) {
            GuardLevel::Rollouts
        } else {
            GuardLevel::Nowhere
        }
    }
}

/// What the API server stores for one release.
#[derive(Clone, Debug, Default)]
pub(crate) struct Records {
    pub(crate) deployment: Option<Deployment>,
    /// In ascending order.
    pub(crate) sets: Vec<Arc<ClusterObjectSet>>,
    pub(crate) witnesses: Vec<Arc<ObjectMeta>>,
    pub(crate) bundles: Vec<Arc<ObjectMeta>>,
}

/// When this changes everything gets a new try, and a teardown does not rest on what was read
/// before it began.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Attempt {
    newest_uid: Option<String>,
    /// Tells one teardown from that of a later installation.
    last_uid: Option<String>,
    installation: Option<String>,
    directive: Option<String>,
    active_revisions: usize,
}

impl Records {
    pub(crate) fn attempt(&self) -> Attempt {
        Attempt {
            newest_uid: self.newest().and_then(|set| set.uid()),
            last_uid: self.sets.last().and_then(|set| set.uid()),
            installation: self.installation().map(str::to_owned),
            directive: self.live_deployment().and_then(Deployment::directive).map(|it| it.id),
            active_revisions: self.sets.iter().filter(|set| set.is_active()).count(),
        }
    }

    /// The uid of the deployment.
    pub(crate) fn installation(&self) -> Option<&str> {
        self.deployment.as_ref()?.record.metadata.uid.as_deref()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.deployment.is_none()
            && self.sets.is_empty()
            && self.witnesses.is_empty()
            && self.bundles.is_empty()
    }

    /// Whether these are the very records of `other`.
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        let deployment = |it: &Self| it.deployment.as_ref().map(|it| Arc::as_ptr(&it.record));
        let others =
            |it: &Self| Vec::from_iter(it.witnesses.iter().chain(&it.bundles).map(Arc::as_ptr));
        deployment(self) == deployment(other)
            && self.sets.iter().map(Arc::as_ptr).eq(other.sets.iter().map(Arc::as_ptr))
            && others(self) == others(other)
    }

    /// The deployment, unless it is being deleted.
    pub(crate) fn live_deployment(&self) -> Option<&Deployment> {
        self.deployment.as_ref().filter(|it| it.record.metadata.deletion_timestamp.is_none())
    }

    pub(crate) fn newest(&self) -> Option<&Arc<ClusterObjectSet>> {
        self.sets.iter().rfind(|set| set.is_active())
    }

    /// The sets that are active, or still have objects to remove.
    pub(crate) fn unfinished(&self) -> impl Iterator<Item = &Arc<ClusterObjectSet>> {
        self.sets.iter().filter(|set| !set.is_finished())
    }

    /// The revision of the live deployment's template.
    pub(crate) fn current(&self) -> Option<&Arc<ClusterObjectSet>> {
        let hash = &self.live_deployment()?.hash;
        self.newest().filter(|set| set.template_hash() == Some(hash))
    }

    pub(crate) fn lacks_revision(&self) -> bool {
        self.live_deployment().is_some() && self.current().is_none()
    }

    /// Whose annotations say whether writes are paused: the deployment's, or their copy.
    fn controls(&self) -> Option<&ObjectMeta> {
        let last = || self.sets.iter().rfind(|set| !set.is_finished()).map(|set| &set.metadata);
        self.deployment.as_ref().map(|it| &it.record.metadata).or_else(last)
    }

    pub(crate) fn pauses(&self) -> Pauses {
        self.controls().map(Pauses::of).unwrap_or_default()
    }

    /// As the statuses have them.
    pub(crate) fn held_losses(&self) -> Option<&HeldLosses> {
        match self.live_deployment() {
            Some(deployment) => deployment.record.status.as_ref()?.held_losses.as_ref(),
            None => self.unfinished().find_map(|set| set.status.as_ref()?.held_losses.as_ref()),
        }
    }

    pub(crate) fn guard_level(&self) -> GuardLevel {
        // A revision that was being made as the guard was turned on has an older copy than the others.
        let copies = self.unfinished().map(|set| GuardLevel::copied_to(&set.metadata));
        let copied = || copies.max().unwrap_or(GuardLevel::Nowhere);
        self.deployment.as_ref().map_or_else(copied, Deployment::guard_level)
    }

    pub(crate) fn mode(&self) -> Mode {
        let copied = self.controls().and_then(|it| annotation(it, record::MODE));
        match &self.deployment {
            Some(deployment) => deployment.record.spec.mode,
            None if copied == Some(Mode::Observe.as_str()) => Mode::Observe,
            None => Mode::Enforce,
        }
    }
}

/// The deployment that a set says it belongs to.
pub(super) fn owner(set: &ClusterObjectSet) -> Option<&OwnerReference> {
    set.owner_references().iter().find(|owner| owner.kind == Record::Deployment.kind())
}

pub(crate) fn witness_name(set: &ClusterObjectSet) -> String {
    format!("{}{}", stored::WITNESS_PREFIX, set.metadata.uid.as_deref().unwrap_or_default())
}

pub(super) fn witness<'a>(records: &'a Records, set: &ClusterObjectSet) -> Option<&'a ObjectMeta> {
    let name = witness_name(set);
    records.witnesses.iter().map(Arc::as_ref).find(|it| it.name.as_ref() == Some(&name))
}

/// Whether the set records a uid that is not its own.
pub(super) fn is_restored(set: &ClusterObjectSet) -> bool {
    annotation(&set.metadata, record::UID)
        .is_some_and(|uid| set.metadata.uid.as_deref() != Some(uid))
}

/// The command that is meant for this set. One that an earlier set has acted on is spent, even if
/// the template has come back to its hash.
pub(super) fn directive(records: &Records, set: &ClusterObjectSet) -> Option<Directive> {
    let directive = records.live_deployment()?.directive()?;
    let earlier = records.sets.iter().filter(|it| it.spec.revision < set.spec.revision);
    let spent = earlier
        .filter_map(|it| it.status.as_ref()?.directive.as_ref())
        .any(|it| it.id == directive.id && it.lapsed);
    (!spent && set.template_hash() == Some(&directive.template_hash)).then_some(directive)
}

/// The annotations by which a revision knows its guard, mode and pauses once its deployment is gone.
pub(crate) fn copied_controls(deployment: &Deployment) -> [(&'static str, Option<String>); 4] {
    let guard = deployment.guard_level().as_str().map(str::to_owned);
    let deployment = &deployment.record;
    let mode = deployment.spec.mode;
    let copy = |key| (key, annotation(&deployment.metadata, key).map(str::to_owned));
    [
        (record::GUARD, guard),
        (record::MODE, (mode != Mode::Enforce).then(|| mode.as_str().to_owned())),
        copy(record::PAUSED),
        copy(record::PAUSED_OBJECTS),
    ]
}
