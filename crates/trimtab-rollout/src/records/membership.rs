//! Which stack a release belongs to.

use serde::{Deserialize, Serialize};

use super::Records;
use crate::{api::annotation, names::record};

/// The annotation `trimtab.dev/stack`. A stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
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
}

impl Membership {
    /// Reads the deployment's annotation, or the copy that a teardown puts on the revisions.
    pub fn of(records: &Records) -> Option<Self> {
        let deployment = records.deployment.as_ref().map(|deployment| &deployment.record.metadata);
        let metadata = deployment.or(records.unfinished().last().map(|set| &set.metadata))?;
        serde_json::from_str(annotation(metadata, record::STACK)?).ok()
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
