//! What is done to trimtab's own records. `driver::requests` turns each into a request.

use std::{fmt, sync::Arc};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{ResourceExt, core::ObjectMeta};
use trimtab_kit::events::Event;
use trimtab_plan::Action;

use super::{records, records::Record};
use crate::{
    api::{ClusterObjectDeployment, ClusterObjectSet, annotation},
    names::{record, stored},
};

/// Each with its new value, or `None` to remove it.
pub(crate) type Annotations = Vec<(&'static str, Option<String>)>;

/// Each carries the record as it was read, and fails if that has changed since.
#[derive(Clone, Debug)]
pub(crate) enum RecordOp {
    AnnotateDeployment(Arc<ClusterObjectDeployment>, Annotations),
    DeleteDeployment(Arc<ClusterObjectDeployment>),
    CreateRevision(Arc<ClusterObjectSet>),
    AmendRevision(Arc<ClusterObjectSet>, Box<Amendment>),
    /// Takes its finalizer off, since it has nothing left to remove.
    FinishRevision(Arc<ClusterObjectSet>),
    DeleteRevision(Arc<ClusterObjectSet>),
    /// For this revision.
    CreateWitness(Arc<ClusterObjectSet>),
    DeleteWitness(Arc<ObjectMeta>),
    /// Gives it its finalizer, since a revision or the template needs it.
    ClaimBundle(Arc<ObjectMeta>),
    /// Takes its finalizer off, and lets it be deleted as soon as nothing names it.
    ReleaseBundle(Arc<ObjectMeta>),
    /// Lets a bundle that no revision has named be deleted without the usual wait.
    ExpireBundle(Arc<ObjectMeta>),
    DeleteBundle(Arc<ObjectMeta>),
}

/// Changes to a revision, which are made in one write.
#[derive(Clone, Debug, Default)]
pub(crate) struct Amendment {
    pub(crate) annotations: Annotations,
    pub(crate) adds_finalizer: bool,
    /// The deployment that becomes its owner.
    pub(crate) owner: Option<OwnerReference>,
    pub(crate) archives: bool,
}

/// What stays the same when an operation is planned again.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct OpId {
    pub(crate) action: Action,
    pub(crate) record: Record,
    pub(crate) name: String,
}

impl fmt::Display for OpId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.action, self.record.kind(), self.name)
    }
}

fn differs(metadata: &ObjectMeta, annotations: &Annotations) -> bool {
    annotations.iter().any(|(key, value)| annotation(metadata, key) != value.as_deref())
}

pub(super) fn is_claimed(bundle: &ObjectMeta) -> bool {
    bundle.finalizers.iter().flatten().any(|it| it == stored::BUNDLE_FINALIZER)
}

fn is_released(bundle: &ObjectMeta) -> bool {
    annotation(bundle, stored::RELEASED) == Some("true")
}

impl RecordOp {
    pub(super) fn annotate(set: &Arc<ClusterObjectSet>, annotations: Annotations) -> Self {
        let amendment = Amendment { annotations, ..Amendment::default() };
        Self::AmendRevision(Arc::clone(set), Box::new(amendment))
    }

    /// Itself, unless the record is already as it would leave it.
    pub(super) fn if_needed(self) -> Option<Self> {
        let is_needed = match &self {
            Self::AnnotateDeployment(deployment, annotations) => {
                differs(&deployment.metadata, annotations)
            }
            Self::AmendRevision(set, amendment) => {
                differs(&set.metadata, &amendment.annotations)
                    || amendment.adds_finalizer && !set.has_finalizer()
                    || amendment.owner.is_some()
                    || amendment.archives
            }
            Self::FinishRevision(set) => set.has_finalizer(),
            Self::ClaimBundle(bundle) => {
                !is_claimed(bundle) || annotation(bundle, stored::RELEASED).is_some()
            }
            Self::ReleaseBundle(bundle) => is_claimed(bundle) || !is_released(bundle),
            Self::ExpireBundle(bundle) => !is_released(bundle),
            Self::DeleteDeployment(_)
            | Self::CreateRevision(_)
            | Self::DeleteRevision(_)
            | Self::CreateWitness(_)
            | Self::DeleteWitness(_)
            | Self::DeleteBundle(_) => true,
        };
        is_needed.then_some(self)
    }

    pub(crate) fn id(&self) -> OpId {
        let name = |metadata: &ObjectMeta| metadata.name.clone().unwrap_or_default();
        let (action, record, name) = match self {
            Self::AnnotateDeployment(it, _) => (Action::Update, Record::Deployment, it.name_any()),
            Self::DeleteDeployment(it) => (Action::Delete, Record::Deployment, it.name_any()),
            Self::CreateRevision(it) => (Action::Create, Record::Set, it.name_any()),
            Self::AmendRevision(it, _) | Self::FinishRevision(it) => {
                (Action::Update, Record::Set, it.name_any())
            }
            Self::DeleteRevision(it) => (Action::Delete, Record::Set, it.name_any()),
            Self::CreateWitness(set) => {
                (Action::Create, Record::Witness, records::witness_name(set))
            }
            Self::DeleteWitness(it) => (Action::Delete, Record::Witness, name(it)),
            Self::ClaimBundle(it) | Self::ReleaseBundle(it) | Self::ExpireBundle(it) => {
                (Action::Update, Record::Bundle, name(it))
            }
            Self::DeleteBundle(it) => (Action::Delete, Record::Bundle, name(it)),
        };
        OpId { action, record, name }
    }

    /// The template that it makes a revision of, if it does.
    pub(super) fn template_hash(&self) -> Option<&str> {
        let Self::CreateRevision(set) = self else { return None };
        set.labels().get(record::TEMPLATE_HASH).map(String::as_str)
    }

    /// To publish once it is done.
    pub(crate) fn event(&self) -> Option<Event> {
        let Self::CreateRevision(set) = self else { return None };
        let note = format!("{} is rolling out", set.name_any());
        Some(Event::normal("Rollout", "RolloutStarted", note))
    }
}
