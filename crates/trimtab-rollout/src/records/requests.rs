//! The request for each operation on a record. The simulated server takes them too.

use kube::core::ObjectMeta;
use serde_json::{Value, json};
use trimtab_kit::api::{Call, MetadataPatch};
use trimtab_object::json::{Fields, map_at};
use trimtab_plan::Action;

use super::{
    kinds::Record,
    operation::{Amendment, Annotations, OpId, RecordOp},
    stored::{DeploymentRecord, SetRecord},
};
use crate::{
    SYSTEM_NAMESPACE,
    api::LifecycleState,
    names::{RECORD_MANAGER, record, stored},
};

pub(crate) struct RecordRequest {
    pub(crate) id: OpId,
    pub(crate) namespace: Option<String>,
    /// The object to create, a merge patch, a JSON patch (which is a list), or the options of a delete.
    pub(crate) body: Value,
}

impl RecordRequest {
    pub(crate) fn new(op: &RecordOp) -> Self {
        let id = op.id();
        let released =
            |bundle| MetadataPatch::new(bundle).annotation(stored::RELEASED, Some("true"));
        let (namespace, body) = match op {
            RecordOp::CreateDeployment(deployment) => (None, id.record.typed(json!(deployment))),
            RecordOp::UpdateDeployment { stored, wanted } => (None, update(stored, wanted)),
            RecordOp::AnnotateDeployment(deployment, annotations) => {
                merge(&deployment.metadata, annotate(&deployment.metadata, annotations))
            }
            RecordOp::ApprovePlan(deployment, hash) => {
                let metadata = json!({"resourceVersion": deployment.metadata.resource_version});
                (None, json!({"metadata": metadata, "spec": {"approvedPlan": hash}}))
            }
            RecordOp::DeleteDeployment(deployment) => delete(&deployment.metadata),
            RecordOp::CreateRevision(set) => (None, id.record.typed(json!(set))),
            RecordOp::AmendRevision(set, amendment) => (None, amend(set, amendment)),
            RecordOp::FinishRevision(set) => merge(
                &set.metadata,
                MetadataPatch::new(&set.metadata).finalizer(record::FINALIZER, false),
            ),
            RecordOp::DeleteRevision(set) => delete(&set.metadata),
            RecordOp::CreateWitness(set) => (Some(SYSTEM_NAMESPACE.to_owned()), witness(set)),
            RecordOp::CreateBundle(secret) => {
                let mut secret = Value::clone(secret);
                secret["metadata"]["finalizers"] = json!([stored::BUNDLE_FINALIZER]);
                (Some(secret.text("metadata.namespace").to_owned()), secret)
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

    /// With `dry_run`, the server checks the write and stores nothing.
    pub(crate) fn into_call(self, dry_run: bool) -> Call {
        let Self { id: OpId { action, record, name }, namespace, mut body } = self;
        let collection = record.collection(namespace.as_deref());
        let call = match action {
            // A POST would wait 2 s if trimtab's CRDs are new. No object has this version, so the
            // apply creates one or fails.
            Action::Create if matches!(record, Record::Deployment | Record::Set) => {
                body["metadata"]["resourceVersion"] = "1".into();
                collection.apply(&name, RECORD_MANAGER, &body)
            }
            Action::Create => collection.create(&body),
            Action::Update if body.is_array() => collection.patch(&name, &body),
            Action::Update => collection.merge(&name, &body),
            Action::Delete => {
                // The server ignores the query of a delete that has a body.
                body["dryRun"] = dry_run.then_some(vec!["All"]).into();
                collection.delete(&name, &body)
            }
        };
        match (record, action) {
            _ if dry_run => call.dry_run(),
            // The reply would carry the bundle's megabyte.
            (Record::Bundle, Action::Create | Action::Update) => call.metadata_only(),
            _ => call,
        }
    }
}

/// A dry run whose reply shows whether the server would store `guardData` in this deployment.
pub(crate) fn guard_probe(name: &str, exists: bool) -> Call {
    let deployments = Record::Deployment.collection(None);
    if exists {
        return deployments.merge(name, &json!({"spec": {"guardData": true}})).dry_run();
    }
    // Unlike a create, an apply does not wait for a new CRD. It answers 500 to an unknown field.
    let probe =
        json!({"metadata": {"name": name}, "spec": {"guardData": true, "template": {"spec": {}}}});
    deployments.apply(name, RECORD_MANAGER, &Record::Deployment.typed(probe)).dry_run()
}

/// It sets the spec field by field, so that one which only a newer trimtab knows stays.
fn update(stored: &DeploymentRecord, wanted: &DeploymentRecord) -> Value {
    let mut operations = vec![
        json!({"op": "replace", "path": "/metadata/resourceVersion", "value": stored.metadata.resource_version}),
        json!({"op": "add", "path": "/metadata/annotations", "value": wanted.annotations()}),
    ];
    for (field, value) in map_at(&mut json!(wanted.spec), &[]) {
        operations.push(json!({"op": "add", "path": format!("/spec/{field}"), "value": value}));
    }
    operations.into()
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

fn amend(set: &SetRecord, amendment: &Amendment) -> Value {
    let mut patch = annotate(&set.metadata, &amendment.annotations);
    if amendment.adds_finalizer || amendment.finishes {
        patch = patch.finalizer(record::FINALIZER, !amendment.finishes);
    }
    let (_, mut body) = merge(&set.metadata, patch);
    if let Some(owner) = &amendment.owner {
        body["metadata"]["ownerReferences"] =
            json!(Vec::from_iter(set.other_owners().chain([owner])));
    }
    if amendment.archives {
        body["spec"] = json!({"lifecycleState": LifecycleState::Archived});
    }
    body
}

/// An orphaning delete of the set strips the witness's owner, even while no driver runs.
fn witness(set: &SetRecord) -> Value {
    let metadata = ObjectMeta {
        name: Some(set.witness_name()),
        namespace: Some(SYSTEM_NAMESPACE.to_owned()),
        labels: Some([(stored::WITNESS_OF.to_owned(), set.release().to_owned())].into()),
        owner_references: Record::Set.owner_reference(&set.metadata).map(|owner| vec![owner]),
        ..ObjectMeta::default()
    };
    let data = json!({"revision": set.metadata.name, "uid": set.metadata.uid});
    json!({"metadata": metadata, "immutable": true, "data": data})
}
