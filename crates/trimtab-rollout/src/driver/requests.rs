//! The request for each operation on a record. It is pure, and the simulated server takes it too.

use kube::{Resource, ResourceExt, core::ObjectMeta};
use serde_json::{Value, json};
use trimtab_kit::api::MetadataPatch;

use crate::{
    SYSTEM_NAMESPACE,
    api::{ClusterObjectSet, LifecycleState},
    names::{record, stored},
    planner::{Amendment, Annotations, OpId, Record, RecordOp},
};

pub(crate) struct RecordRequest {
    pub(crate) id: OpId,
    pub(crate) namespace: Option<String>,
    /// The object to create, a merge patch, or the options of a delete.
    pub(crate) body: Value,
}

impl RecordRequest {
    pub(crate) fn new(op: &RecordOp) -> Self {
        let id = op.id();
        let released =
            |bundle| MetadataPatch::new(bundle).annotation(stored::RELEASED, Some("true"));
        let (namespace, body) = match op {
            RecordOp::AnnotateDeployment(deployment, annotations) => {
                merge(&deployment.metadata, annotate(&deployment.metadata, annotations))
            }
            RecordOp::DeleteDeployment(deployment) => delete(&deployment.metadata),
            RecordOp::CreateRevision(set) => (None, json!(set)),
            RecordOp::AmendRevision(set, amendment) => (None, amend(set, amendment)),
            RecordOp::FinishRevision(set) => merge(
                &set.metadata,
                MetadataPatch::new(&set.metadata).finalizer(record::FINALIZER, false),
            ),
            RecordOp::DeleteRevision(set) => delete(&set.metadata),
            RecordOp::CreateWitness(set) => {
                (Some(SYSTEM_NAMESPACE.to_owned()), witness(&id.name, set))
            }
            RecordOp::ClaimBundle(bundle) => {
                let patch = MetadataPatch::new(bundle).annotation(stored::RELEASED, None);
                merge(bundle, patch.finalizer(stored::BUNDLE_FINALIZER, true))
            }
            RecordOp::ReleaseBundle(bundle) => {
                merge(bundle, released(bundle).finalizer(stored::BUNDLE_FINALIZER, false))
            }
            RecordOp::ExpireBundle(bundle) => merge(bundle, released(bundle)),
            RecordOp::DeleteWitness(metadata) | RecordOp::DeleteBundle(metadata) => {
                delete(metadata)
            }
        };
        Self { id, namespace, body }
    }
}

fn annotate<'a>(metadata: &'a ObjectMeta, annotations: &Annotations) -> MetadataPatch<'a> {
    let patch = MetadataPatch::new(metadata);
    annotations.iter().fold(patch, |patch, (key, value)| patch.annotation(key, value.as_deref()))
}

fn merge(metadata: &ObjectMeta, patch: MetadataPatch<'_>) -> (Option<String>, Value) {
    let unchanged = || json!({"metadata": {"resourceVersion": metadata.resource_version}});
    (metadata.namespace.clone(), patch.json().unwrap_or_else(unchanged))
}

fn delete(metadata: &ObjectMeta) -> (Option<String>, Value) {
    let preconditions = json!({"uid": metadata.uid, "resourceVersion": metadata.resource_version});
    let options = json!({"preconditions": preconditions, "propagationPolicy": "Background"});
    (metadata.namespace.clone(), options)
}

fn amend(set: &ClusterObjectSet, amendment: &Amendment) -> Value {
    let mut patch = annotate(&set.metadata, &amendment.annotations);
    if amendment.adds_finalizer {
        patch = patch.finalizer(record::FINALIZER, true);
    }
    let (_, mut body) = merge(&set.metadata, patch);
    if let Some(owner) = &amendment.owner {
        let others =
            set.owner_references().iter().filter(|it| it.kind != Record::Deployment.kind());
        body["metadata"]["ownerReferences"] = json!(Vec::from_iter(others.chain([owner])));
    }
    if amendment.archives {
        body["spec"] = json!({"lifecycleState": LifecycleState::Archived});
    }
    body
}

/// An orphaning delete of the set strips the witness's owner, even while no driver runs.
fn witness(name: &str, set: &ClusterObjectSet) -> Value {
    let metadata = ObjectMeta {
        name: Some(name.to_owned()),
        namespace: Some(SYSTEM_NAMESPACE.to_owned()),
        labels: Some([(stored::WITNESS_OF.to_owned(), set.group().to_owned())].into()),
        owner_references: set.owner_ref(&()).map(|owner| vec![owner]),
        ..ObjectMeta::default()
    };
    let data = json!({"revision": set.metadata.name, "uid": set.metadata.uid});
    json!({"metadata": metadata, "immutable": true, "data": data})
}
