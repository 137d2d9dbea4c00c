//! Which plans wait for a person. It is pure.

use trimtab_object::{digest::Digest, some_of};
use trimtab_release::Error;
use trimtab_rollout::api::{LossId, Mode, SyncId, SyncTerms};
use trimtab_stack::{Action, StackPlan};

use crate::api::Restraint;

/// What holds every plan of a sync, whatever it does.
pub(crate) fn of_sync(mode: Mode, is_paused: bool) -> Option<Restraint> {
    match mode {
        _ if is_paused => Some(Restraint::Paused),
        Mode::Observe => Some(Restraint::Observe),
        Mode::Approve => Some(Restraint::Approve),
        Mode::Enforce => None,
    }
}

/// Whether applying the plan would write anything but the sync's own marks.
pub(crate) fn has_changes(plan: &StackPlan) -> bool {
    let is_unknown_or_deleted = |action| matches!(action, Action::Delete | Action::Defer);
    plan.releases
        .iter()
        .any(|release| is_unknown_or_deleted(release.action) || release.preview.has_changes())
}

/// The ids of the losses that nobody has allowed.
pub(crate) fn losses(plan: &StackPlan) -> Vec<LossId> {
    plan.releases.iter().flat_map(|release| release.preview.loss_ids.clone()).collect()
}

/// Why the rollout would fail.
pub(crate) fn problems(plan: &StackPlan, terms: &SyncTerms) -> Vec<String> {
    let allows_changes = terms.adopt.as_ref().is_some_and(|adopt| adopt.allow_changes);
    let all = plan.releases.iter().flat_map(|release| {
        let preview = &release.preview;
        let changes = preview
            .adoption_changes
            .iter()
            .filter(|_| !allows_changes && preview.mode != Mode::Observe);
        let refused = changes.map(|change| format!("{change}, which needs --allow-changes"));
        preview
            .problems
            .iter()
            .cloned()
            .chain(refused)
            .map(|why| format!("{}: {why}", release.name))
    });
    all.collect()
}

/// The reasons of an error, one on each line. They speak of a command's flags, so this adds what a sync has for those.
pub(crate) fn refusal(error: Error) -> String {
    let mut lines = match error {
        Error::Refused(reasons) => reasons,
        error => vec![error.to_string()],
    };
    for (flag, field) in
        [("--adopt", "spec.adopt.releases"), ("--allow-changes", "spec.adopt.allowChanges")]
    {
        if lines.iter().any(|line| line.contains(flag)) {
            lines.push(format!("A sync has {field} in the place of {flag}"));
        }
    }
    lines.join("\n")
}

/// What an approval names. A plan with a release that is known only at its turn has no hash of its own, and an
/// approval of it covers the other releases.
pub(crate) fn hash(plan: &StackPlan) -> String {
    plan.plan_hash.clone().unwrap_or_else(|| {
        let part = |release: &trimtab_stack::ReleasePlan| {
            let preview = &release.preview;
            serde_json::json!([
                release.name,
                release.action,
                preview.lasting_hash(),
                preview.steps,
                preview.loss_ids
            ])
        };
        let digest = Digest::of_json(&Vec::from_iter(plan.releases.iter().map(part)));
        digest.as_bytes().iter().take(16).map(|byte| format!("{byte:02x}")).collect()
    })
}

/// What the status says of a plan that waits.
pub(crate) fn describe(
    sync: &SyncId,
    restraint: Restraint,
    plan: &StackPlan,
    hash: &str,
) -> String {
    let losses = Vec::from_iter(plan.releases.iter().flat_map(|release| &release.preview.destroys));
    let pruned = plan
        .releases
        .iter()
        .filter(|release| matches!(release.action, Action::Delete | Action::Leave));
    let why = match restraint {
        Restraint::Paused => {
            return format!("the sync is paused. To see what waits: trimtab sync plan {sync}");
        }
        Restraint::Observe => {
            return format!(
                "the sync only observes. To see what differs: trimtab sync plan {sync}"
            );
        }
        Restraint::MassPrune => {
            let names = some_of(&Vec::from_iter(pruned.map(|release| &release.name)));
            let lost = if losses.is_empty() {
                String::new()
            } else {
                format!(". It would lose data: {}", some_of(&losses))
            };
            format!("the commit removes most of the stack's releases: {names}{lost}")
        }
        _ if !losses.is_empty() => format!("the commit would lose data: {}", some_of(&losses)),
        Restraint::Approve | Restraint::Loss => "the plan needs approval".to_owned(),
    };
    format!(
        "{why}. Review it with `trimtab sync plan {sync}`. To go ahead: trimtab sync approve {sync} {hash}"
    )
}
