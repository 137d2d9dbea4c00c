//! Argo CD's hooks, rewritten as Helm's.
//!
//! This is done to the input, and not when a revision is read, so that a stored revision goes on
//! meaning what it did.

use trimtab_object::{
    json::Fields,
    manifest::{ARGO_DELETE_POLICY, ARGO_WAVE, HELM_HOOK, HOOK_DELETE_POLICY, HOOK_WEIGHT},
};

use crate::Document;

pub(crate) const HOOK: &str = trimtab_object::manifest::ARGO_HOOK;

const BEFORE: &str = "pre-install,pre-upgrade,pre-rollback";
const AFTER: &str = "post-install,post-upgrade,post-rollback";

/// When a hook runs. A hook with none of these set never runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Timing {
    pub before: bool,
    /// With the other objects of its wave.
    pub(crate) during: bool,
    pub after: bool,
}

impl Document {
    /// Returns when the object runs, if it is a hook of Argo CD's, and adds what is left out to
    /// `notes`. A chart that has hooks for both tools is read as Helm reads it.
    pub(crate) fn translate_argo_hook(&mut self, notes: &mut Vec<String>) -> Option<Timing> {
        let list = |key| {
            let words = self.object.annotation(key).unwrap_or_default().split(',').map(str::trim);
            Vec::from_iter(words.filter(|word| !word.is_empty()).map(str::to_owned))
        };
        let (types, policies) = (list(HOOK), list(ARGO_DELETE_POLICY));
        let has = |name| types.iter().any(|listed| listed == name);
        let timing = match has("Skip") {
            true => Timing::default(),
            false => Timing { before: has("PreSync"), during: has("Sync"), after: has("PostSync") },
        };
        let events = [(timing.before || timing.during, BEFORE), (timing.after, AFTER)];
        let events =
            Vec::from_iter(events.into_iter().filter(|event| event.0).map(|event| event.1))
                .join(",");
        // What `trimtab get` prints has been through here already.
        if types.is_empty()
            || self.object.annotation(HELM_HOOK).is_some_and(|helm_events| helm_events != events)
        {
            return None;
        }
        let never =
            types.iter().filter(|type_| !["PreSync", "Sync", "PostSync"].contains(&type_.as_str()));
        notes.extend(never.map(|type_| match timing == Timing::default() {
            true => format!("skipped, because {HOOK} is {type_}"),
            false => format!("it does not run as a {type_} hook"),
        }));
        if !events.is_empty() {
            let policies = policies.iter().filter_map(|policy| match policy.as_str() {
                "HookSucceeded" => Some("hook-succeeded"),
                "HookFailed" => Some("hook-failed"),
                _ => None,
            });
            let policy =
                Some(Vec::from_iter(policies).join(",")).filter(|policy| !policy.is_empty());
            let weight = self.object.annotation(ARGO_WAVE).map(|wave| wave.trim().to_owned());
            for (key, value) in
                [(HELM_HOOK, Some(events)), (HOOK_DELETE_POLICY, policy), (HOOK_WEIGHT, weight)]
            {
                if let Some(value) = value {
                    self.annotate(key, value);
                }
            }
        }
        Some(timing)
    }
}
