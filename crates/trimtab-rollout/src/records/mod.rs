//! What trimtab stores of a release, as plain data, and the operations on it. There is no I/O here.
//!
//! The planner and the commands decide on a [`RecordOp`]. Only `kinds` knows the resources behind a
//! record, and only the driver knows the request.
//!
//! A revision is stored as a ClusterObjectSet or an ObjectSet, so the code also calls it a set.

mod author;
mod expected;
mod failure;
mod handovers;
mod kinds;
mod lifetime;
mod membership;
mod operation;
mod stored;
mod witness;

use std::{borrow::Cow, collections::HashSet, sync::Arc};

pub use author::{Author, Authorship, Part, Signature};
pub use expected::{Expected, Snapshot};
use k8s_openapi::api::core::v1::ObjectReference;
pub use kinds::{Record, crd_names};
use kube::core::ObjectMeta;
pub use membership::Membership;
pub use operation::{Amendment, Annotations, OpId, RecordOp, is_claimed};
pub use stored::{DeploymentRecord, DeploymentStatus, SetRecord, SetStatus, Stored};
pub(crate) use stored::{RESERVED_MARKS, SetSpec};

use crate::{
    api::{
        Directive, GuardLevel, HeldLosses, LossId, Mode, Pauses, RecordLabels, RevisionContent,
        RevisionSource, annotation,
    },
    names::record,
};

/// A deployment, with its template's hash.
#[derive(Clone, Debug)]
pub struct Deployment {
    pub record: Arc<DeploymentRecord>,
    pub hash: String,
}

impl Deployment {
    pub fn new(record: DeploymentRecord) -> Self {
        let record = record.located();
        Self { hash: record.spec.template.hash(), record: Arc::new(record) }
    }

    pub fn directive(&self) -> Option<Directive> {
        Directive::of(&self.record.metadata, &self.hash)
    }

    pub fn source(&self) -> Option<RevisionSource> {
        RevisionSource::of(&self.record.metadata, &self.hash)
    }

    /// The digest of what a command has changed along with this template, if it has noted one.
    pub fn other_changes(&self) -> Option<&str> {
        let noted = annotation(&self.record.metadata, record::OTHER_CHANGES)?;
        noted.strip_prefix(&self.hash)?.strip_prefix(' ')
    }

    pub fn guard_level(&self) -> GuardLevel {
        if self.record.spec.guard_data != Some(false) {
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
pub struct Records {
    pub deployment: Option<Deployment>,
    /// In ascending order.
    pub sets: Vec<Arc<SetRecord>>,
    pub witnesses: Vec<Arc<ObjectMeta>>,
    pub bundles: Vec<Arc<ObjectMeta>>,
    /// The ids of `--allow-loss`, while a command plans on the records that it is about to store.
    pub named_losses: Vec<LossId>,
}

/// Identifies one try at a rollout or a teardown. When it changes, every failed write gets a new
/// try, and earlier reads are dropped, so that a teardown does not rest on what was read before it
/// began.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Attempt {
    newest_uid: Option<String>,
    /// Tells one teardown from that of a later installation.
    last_uid: Option<String>,
    installation: Option<String>,
    directive: Option<String>,
    delete_hooks: Option<String>,
    active_revisions: usize,
}

impl Records {
    pub fn attempt(&self) -> Attempt {
        Attempt {
            newest_uid: self.newest().and_then(|set| set.uid()),
            last_uid: self.sets.last().and_then(|set| set.uid()),
            installation: self.installation().map(str::to_owned),
            directive: self
                .live_deployment()
                .and_then(Deployment::directive)
                .map(|directive| directive.id),
            delete_hooks: self
                .sets
                .last()
                .and_then(|set| annotation(&set.metadata, record::DELETE_HOOKS))
                .map(str::to_owned),
            active_revisions: self.sets.iter().filter(|set| set.is_active()).count(),
        }
    }

    /// The uid of the deployment.
    pub fn installation(&self) -> Option<&str> {
        self.deployment.as_ref()?.record.metadata.uid.as_deref()
    }

    /// What events about the release are attached to.
    pub fn subject(&self) -> Option<ObjectReference> {
        match &self.deployment {
            Some(deployment) => {
                Some(Record::Deployment.object_reference(&deployment.record.metadata))
            }
            None => Some(Record::Set.object_reference(&self.sets.last()?.metadata)),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.deployment.is_none()
            && self.sets.is_empty()
            && self.witnesses.is_empty()
            && self.bundles.is_empty()
    }

    /// Whether both hold the same allocations, so that no record has changed. Contents are not
    /// compared.
    pub fn is_same(&self, other: &Self) -> bool {
        let deployment = |records: &Self| {
            records.deployment.as_ref().map(|deployment| Arc::as_ptr(&deployment.record))
        };
        let others = |records: &Self| {
            Vec::from_iter(records.witnesses.iter().chain(&records.bundles).map(Arc::as_ptr))
        };
        deployment(self) == deployment(other)
            && self.sets.iter().map(Arc::as_ptr).eq(other.sets.iter().map(Arc::as_ptr))
            && others(self) == others(other)
    }

    /// The deployment, unless it is being deleted.
    pub fn live_deployment(&self) -> Option<&Deployment> {
        self.deployment
            .as_ref()
            .filter(|deployment| deployment.record.metadata.deletion_timestamp.is_none())
    }

    /// The active revision with the highest number.
    pub fn newest(&self) -> Option<&Arc<SetRecord>> {
        self.sets.iter().rfind(|set| set.is_active())
    }

    /// The last revision that completed, while it is active.
    pub fn serving(&self) -> Option<&Arc<SetRecord>> {
        self.sets.iter().rfind(|set| set.is_active() && set.is_completed())
    }

    /// The number of the revision that a rollback went back to. Format 1 does not store it.
    pub fn rollback_target(&self, rollback: &SetRecord) -> Option<i64> {
        let stored = annotation(&rollback.metadata, record::ROLLBACK_TO);
        stored.and_then(|number| number.parse().ok()).or_else(|| {
            let mut earlier =
                self.sets.iter().filter(|set| set.spec.revision < rollback.spec.revision);
            Some(
                earlier.rfind(|set| set.template_hash() == rollback.template_hash())?.spec.revision,
            )
        })
    }

    /// The sets that are active, or still have objects to remove.
    pub fn unfinished(&self) -> impl Iterator<Item = &Arc<SetRecord>> {
        self.sets.iter().filter(|set| !set.is_finished())
    }

    /// The revision of the live deployment's template, or the rollback that stands in for it.
    pub fn current(&self) -> Option<&Arc<SetRecord>> {
        let deployment = self.live_deployment()?;
        self.newest().filter(|set| {
            set.template_hash() == Some(&deployment.hash) || set.stands_in_for(deployment)
        })
    }

    /// Like [`current`](Self::current), but no rollback that stands in for the template.
    pub fn of_template(&self) -> Option<&Arc<SetRecord>> {
        let hash = &self.live_deployment()?.hash;
        self.newest().filter(|set| set.template_hash() == Some(hash))
    }

    /// Whether the revision of the live deployment's template has completed.
    pub fn has_rolled_out(&self) -> bool {
        self.of_template().is_some_and(|set| set.is_completed())
    }

    /// What `set` was made from. For the current revision that is read from the deployment, since
    /// the set's copy may be behind.
    pub fn source(&self, set: &SetRecord) -> Option<RevisionSource> {
        let is_current =
            self.of_template().is_some_and(|current| current.metadata.uid == set.metadata.uid);
        self.live_deployment()
            .filter(|_| is_current)
            .and_then(Deployment::source)
            .or_else(|| set.source())
    }

    /// Whether the template is what Helm had, and none of the user's own has rolled out since.
    pub fn is_adopting(&self) -> bool {
        self.live_deployment().is_some_and(|deployment| {
            deployment.source().is_some_and(|source| source.imported)
                || !self.has_rolled_out()
                    && deployment.directive().is_some_and(|directive| directive.import)
        })
    }

    /// The spec of the template, or of the last revision if there is no deployment.
    pub fn latest_spec(&self) -> Option<&crate::api::RevisionContent> {
        let template =
            self.deployment.as_ref().map(|deployment| &deployment.record.spec.template.spec);
        template.or(self.sets.last().map(|set| &set.spec.content))
    }

    /// The namespace of the objects that name none.
    pub fn default_namespace(&self) -> Option<&str> {
        self.latest_spec()?.default_namespace.as_deref()
    }

    /// Whether the template and every revision that has objects name a service account. A controller
    /// acts on a namespaced release only then.
    pub fn names_accounts(&self) -> bool {
        let template =
            self.live_deployment().map(|deployment| &deployment.record.spec.template.spec);
        let mut specs = self.unfinished().map(|set| &set.spec.content).chain(template);
        specs.all(|spec| spec.service_account.is_some())
    }

    /// Whether there is a live deployment whose template has no revision yet.
    pub fn lacks_revision(&self) -> bool {
        self.live_deployment().is_some() && self.current().is_none()
    }

    /// The record whose annotations hold the pauses and other controls: the deployment, or without
    /// one the last unfinished revision, which has a copy.
    fn controls(&self) -> Option<&ObjectMeta> {
        let last = || self.sets.iter().rfind(|set| !set.is_finished()).map(|set| &set.metadata);
        self.deployment.as_ref().map(|deployment| &deployment.record.metadata).or_else(last)
    }

    pub fn pauses(&self) -> Pauses {
        self.controls().map(Pauses::of).unwrap_or_default()
    }

    /// The held losses, as the stored statuses report them.
    pub fn held_losses(&self) -> Option<&HeldLosses> {
        match self.live_deployment() {
            Some(deployment) => deployment.record.status.as_ref()?.held_losses.as_ref(),
            None => self.unfinished().find_map(|set| set.status.as_ref()?.held_losses.as_ref()),
        }
    }

    /// The deployment's guard level, or without a deployment the strictest copy on a revision.
    pub fn guard_level(&self) -> GuardLevel {
        // A revision that was being made as the guard was turned on has an older copy than the others.
        let copies = self.unfinished().map(|set| GuardLevel::copied_to(&set.metadata));
        let copied = || copies.max().unwrap_or(GuardLevel::Everywhere);
        self.deployment.as_ref().map_or_else(copied, Deployment::guard_level)
    }

    /// The ids of `allowLosses`, or of its copy, and those of the command that plans.
    pub(crate) fn losses_allowed_by_id(&self) -> HashSet<LossId> {
        let stored = match &self.deployment {
            Some(deployment) => deployment.record.spec.allow_losses.clone(),
            None => {
                let copy = self.controls().and_then(|set| annotation(set, record::ALLOW_LOSSES));
                copy.unwrap_or_default().split(',').filter_map(|id| id.parse().ok()).collect()
            }
        };
        stored.into_iter().chain(self.named_losses.iter().cloned()).collect()
    }

    pub fn mode(&self) -> Mode {
        let copied = self.controls().and_then(|metadata| annotation(metadata, record::MODE));
        match &self.deployment {
            Some(deployment)
                if deployment.directive().is_some_and(|directive| directive.beside) =>
            {
                Mode::Observe
            }
            Some(deployment) => deployment.record.spec.mode,
            None if copied == Some(Mode::Observe.as_str()) => Mode::Observe,
            None => Mode::Enforce,
        }
    }

    /// The labels that the release's records should have.
    pub fn labels(&self) -> RecordLabels {
        self.live_deployment()
            .map(|deployment| deployment.record.spec.record_labels.clone())
            .unwrap_or_default()
    }

    /// What the template of `deployment` was made from.
    ///
    /// Someone may edit a template by hand, or put an earlier one back. No source describes it then,
    /// and its bundles are looked for in the combined Secrets of the revisions, and of the template before the edit.
    pub fn source_of(&self, deployment: &Deployment) -> Option<RevisionSource> {
        deployment.source().or_else(|| {
            let is_stored =
                |name: &str| self.bundles.iter().any(|secret| secret.name.as_deref() == Some(name));
            let bundles =
                deployment.record.spec.template.spec.bundles().map(|bundle| &*bundle.name);
            let missing = Vec::from_iter(bundles.filter(|name| !is_stored(name)));
            let records =
                self.sets.iter().map(|set| &set.metadata).chain([&deployment.record.metadata]);
            let candidates = records
                .filter(|_| !missing.is_empty())
                .filter_map(|metadata| RevisionSource::annotated(metadata)?.combined)
                .filter(|combined| is_stored(&combined.name));
            let counted = candidates.map(|combined| {
                (missing.iter().filter(|name| combined.holds(name)).count(), combined)
            });
            let (_, combined) =
                counted.filter(|(count, _)| *count > 0).max_by_key(|(count, _)| *count)?;
            Some(RevisionSource {
                template_hash: deployment.hash.clone(),
                combined: Some(combined),
                ..RevisionSource::default()
            })
        })
    }

    /// The phases of the live deployment's template, with each bundle where it is stored.
    pub fn template_content(&self) -> Option<Cow<'_, RevisionContent>> {
        let deployment = self.live_deployment()?;
        Some(deployment.record.spec.template.spec.as_stored(self.source_of(deployment).as_ref()))
    }

    /// The directive that is meant for this set. A directive that has lapsed on an earlier set is
    /// spent, even if the template has come back to its hash.
    pub fn directive(&self, set: &SetRecord) -> Option<Directive> {
        let directive = self.live_deployment()?.directive()?;
        let earlier = self.sets.iter().filter(|other| other.spec.revision < set.spec.revision);
        let is_spent = earlier
            .filter_map(|other| other.status.as_ref()?.directive.as_ref())
            .any(|acted_on| acted_on.id == directive.id && acted_on.lapsed);
        (!is_spent && set.template_hash() == Some(&directive.template_hash)).then_some(directive)
    }
}

/// The annotations by which a revision knows its guard, mode, pauses and handovers once its deployment
/// is gone.
pub fn copied_controls(deployment: &Deployment) -> [(&'static str, Option<String>); 6] {
    let guard = Some(deployment.guard_level().as_str().to_owned());
    let deployment = &deployment.record;
    let allowed = Vec::from_iter(deployment.spec.allow_losses.iter().map(LossId::as_str));
    let mode = deployment.spec.mode;
    let copy = |key| (key, annotation(&deployment.metadata, key).map(str::to_owned));
    [
        (record::GUARD, guard),
        (record::ALLOW_LOSSES, (!allowed.is_empty()).then(|| allowed.join(","))),
        (record::MODE, (mode != Mode::Enforce).then(|| mode.as_str().to_owned())),
        copy(record::PAUSED),
        copy(record::PAUSED_OBJECTS),
        copy(record::HANDOVERS),
    ]
}

/// The namespace and name of each Secret that a template or a revision needs.
pub fn named_secrets(
    spec: &RevisionContent,
    source: Option<RevisionSource>,
) -> HashSet<(String, String)> {
    let beside = source.iter().flat_map(|source| {
        source.bundles().map(|name| (spec.home(), source.holder_of(name).unwrap_or(name)))
    });
    spec.as_stored(source.as_ref())
        .secrets()
        .chain(beside)
        .map(|(namespace, name)| (namespace.to_owned(), name.to_owned()))
        .collect()
}
