//! The live state that a step was planned on, which a saved plan must find again.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use trimtab_object::digest::Digest;
use trimtab_rollout::planner::{Change, Verb};

use crate::{diff, diff::FieldChange};

/// The live state that one step was planned on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Basis {
    pub(crate) uid: Option<String>,
    /// A digest of the live value of each field that would be written or lost, by its path.
    pub(crate) values: BTreeMap<String, String>,
}

impl Basis {
    /// `fields` are not masked. A hook is made again whatever there is, so it rests on nothing.
    pub(crate) fn new(change: &Change, fields: &[FieldChange], live: Option<&Value>) -> Self {
        let Some(verdict) =
            change.live.as_ref().filter(|_| change.item.manifest.controls.hook.is_none())
        else {
            return Self::default();
        };
        let is_removed = matches!(change.verb, Verb::Delete | Verb::Replace);
        let whole = live.filter(|_| is_removed).map(|object| diff::unmasked(object, &Value::Null));
        let value =
            |field: &FieldChange| (field.path.clone(), Digest::of_json(&field.before).to_string());
        let values = whole.as_deref().unwrap_or(fields).iter().map(value);
        Self { uid: Some(verdict.uid.clone()), values: values.collect() }
    }
}
