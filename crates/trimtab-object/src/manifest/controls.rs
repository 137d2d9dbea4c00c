//! The annotations by which a manifest says how it is to be treated.

use std::{fmt::Display, str::FromStr};

use serde_json::Value;
use trimtab_plan::Policy;

use super::{Hook, KeepMark, Pointer};
use crate::{
    controls::{DeletionPolicy, synonym},
    invalid::Invalid,
    json::Fields,
    kinds::Kind,
    names::control,
};

pub const ARGO_WAVE: &str = "argocd.argoproj.io/sync-wave";

/// How one object is to be treated, from its manifest's annotations.
#[derive(Clone, Debug, PartialEq)]
pub struct Controls {
    pub wave: i32,
    pub policy: Policy,
    pub deletion: DeletionPolicy,
    /// `deletion` has taken these into account, and may overrule them.
    pub keep_marks: Vec<KeepMark>,
    pub ignored: Vec<Pointer>,
    /// The managers whose fields stay as they wrote them.
    pub leave_to: Vec<String>,
    /// Whether the object's phase waits for it to be ready.
    pub wait: bool,
    /// Whether the object is deleted and made again when an immutable field changes.
    pub replace: bool,
    /// Whether the object may be someone else's. It is then used as it is. It is never deleted
    /// either way.
    pub shared: bool,
    pub hook: Option<Hook>,
}

impl Controls {
    pub(super) fn read(object: &Value, rules: &Kind) -> Result<Self, Invalid> {
        let keep_marks = KeepMark::on(object);
        let shared = parse(object, control::SHARED)?.unwrap_or(false);
        let deletion = if shared || !keep_marks.is_empty() {
            DeletionPolicy::Orphan
        } else {
            DeletionPolicy::Delete
        };
        let pointers = object.annotation(control::IGNORE_FIELDS).unwrap_or_default().split(',');
        let pointers = pointers.map(str::trim).filter(|pointer| !pointer.is_empty());
        let pointers =
            pointers.map(|text| Pointer::from_str(text).map(|pointer| pointer.into_stored(rules)));
        let managers = object.annotation(control::LEAVE_TO).unwrap_or_default().split(',');
        Ok(Self {
            leave_to: managers
                .map(str::trim)
                .filter(|name| !name.is_empty())
                .map(str::to_owned)
                .collect(),
            wave: match parse(object, control::WAVE)? {
                Some(wave) => wave,
                None => parse(object, ARGO_WAVE)?.unwrap_or(0),
            },
            policy: policy(object)?,
            deletion: parse(object, control::DELETION_POLICY)?.unwrap_or(deletion),
            ignored: (pointers.collect::<Result<_, _>>())
                .map_err(|error| Invalid::annotation(control::IGNORE_FIELDS, error))?,
            wait: parse(object, control::WAIT)?.unwrap_or(true),
            replace: parse(object, control::REPLACE)?.unwrap_or_else(|| (rules.runs_once)(object)),
            keep_marks,
            shared,
            hook: Hook::read(object)?,
        })
    }
}

/// The management policy of a manifest, or of a live object.
pub fn policy(object: &Value) -> Result<Policy, Invalid> {
    // A stored manifest may have any value there. One that is not understood was not meant to allow more.
    let theirs = synonym(control::MANAGEMENT_POLICY)
        .and_then(|key| object.annotation(key))
        .filter(|text| !text.trim().is_empty())
        .map(|text| text.trim().parse().unwrap_or(Policy::Observe));
    Ok(parse(object, control::MANAGEMENT_POLICY)?.or(theirs).unwrap_or_default())
}

pub(super) fn parse<T: FromStr<Err: Display>>(
    object: &Value,
    key: &str,
) -> Result<Option<T>, Invalid> {
    object
        .annotation(key)
        .map(|text| text.trim().parse().map_err(|error| Invalid::annotation(key, error)))
        .transpose()
}
