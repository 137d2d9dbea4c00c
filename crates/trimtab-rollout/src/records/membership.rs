//! Which stack a release belongs to.

use kube::core::ObjectMeta;
use serde::{Deserialize, Serialize};

use super::Records;
use crate::{
    api::{SyncMark, annotation},
    names::record,
};

/// The annotation `trimtab.dev/stack`. A stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Membership {
    /// The stack's name.
    pub name: String,
    /// The environment that the release was applied in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub environment: Option<String>,
    /// What the release needs. This orders the pruning of releases once the stack's file no longer
    /// lists them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub needs: Vec<String>,
    /// Set if a sync has applied the release.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sync: Option<Box<SyncMark>>,
}

impl Records {
    /// Whether the live deployment is marked as a stack's. This is about the template that is stored now,
    /// so it leaves out the marks on revisions, which may be from before the release was installed again.
    pub fn is_in_stack(&self) -> bool {
        self.live_deployment().is_some_and(|deployment| has_stack_mark(&deployment.record.metadata))
    }

    /// What a sync last stored in the release, if one has.
    pub fn sync_mark(&self) -> Option<SyncMark> {
        Some(*Membership::of(self)?.sync?)
    }

    /// Whether any record is marked as a stack's, so that some revision may hold encrypted values. A
    /// teardown copies the mark to the revisions. This is true whenever [`is_in_stack`](Self::is_in_stack)
    /// is, or [`Membership::of`] finds a stack.
    pub fn is_or_was_in_stack(&self) -> bool {
        let deployment = self.deployment.iter().map(|deployment| &deployment.record.metadata);
        deployment.chain(self.sets.iter().map(|set| &set.metadata)).any(has_stack_mark)
    }
}

fn has_stack_mark(metadata: &ObjectMeta) -> bool {
    annotation(metadata, record::STACK).is_some()
}

impl Membership {
    /// Reads the deployment's annotation, or the copy that a teardown puts on the revisions.
    pub fn of(records: &Records) -> Option<Self> {
        let deployment = records.deployment.as_ref().map(|deployment| &deployment.record.metadata);
        let metadata = deployment.or(records.unfinished().last().map(|set| &set.metadata))?;
        Self::annotated(metadata)
    }

    pub fn annotated(metadata: &ObjectMeta) -> Option<Self> {
        serde_json::from_str(annotation(metadata, record::STACK)?).ok()
    }

    /// The value of the annotation.
    pub fn annotation(&self) -> String {
        serde_json::json!(self).to_string()
    }

    /// Whether the release belongs to the stack of this name, in this environment.
    pub fn is_of(&self, name: &str, environment: Option<&str>) -> bool {
        (&*self.name, self.environment.as_deref()) == (name, environment)
    }

    /// The stack and its environment, as messages name them.
    pub fn describe(&self) -> String {
        match &self.environment {
            Some(environment) => {
                format!("the stack {} in its environment {environment}", self.name)
            }
            None => format!("the stack {}, with no environment", self.name),
        }
    }
}
