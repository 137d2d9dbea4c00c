//! All that the planner needs to know about one live object, in a few hundred bytes.

use std::{
    fmt,
    hash::{DefaultHasher, Hash, Hasher},
};

use jiff::Timestamp;
use serde_json::Value;

use super::{
    Checks,
    others::{Excuse, Others},
    sync::{Check, Schema, comparable},
};
use crate::{
    ResourceVersion,
    catalog::Served,
    controls::{PAUSED, Pause},
    delay::Delay,
    digest::Digest,
    json::{self, Fields},
    kinds::{self, Ending, PodHold, Readiness},
    managed_fields::{FieldPath, Managers},
    manifest::{HELM_HOOK, KeepMark, Manifest},
    names::{FIELD_MANAGER, mark},
};

/// What is kept of a live object: whose it is, whether it is in sync, and whether it is ready.
#[derive(Clone, Debug)]
pub struct Verdict {
    pub uid: String,
    pub version: ResourceVersion,
    pub created: Timestamp,
    /// When the object was judged, by our own clock.
    pub seen_at: Timestamp,
    /// This field and the next three are trimtab's marks on the object.
    pub release: Option<String>,
    pub digest: Option<Digest>,
    pub revision: Option<String>,
    pub phase: Option<String>,
    pub has_our_entry: bool,
    /// The controlling owner, such as `ReplicaSet web-5d4f`.
    pub controller: Option<String>,
    pub is_hook: bool,
    /// Whether Kubernetes has made the object along with its namespace, and no person or tool has
    /// written it.
    pub is_pristine: bool,
    /// Whether the release has let go of the object, and no other tool has installed it since.
    pub was_kept: bool,
    keep_marks: Vec<KeepMark>,
    pub deletes_claims: bool,
    pub deletes_claims_when_scaled: bool,
    /// A note on the object's size, if that is beyond its manifest's.
    pub grown: Option<String>,
    /// How many Pods the workload should have, if some may be of an earlier template.
    pub with_old_pods: Option<i64>,
    /// A note on the Pods that the workload will not update by itself.
    pub held_pods: Option<String>,
    /// What the object's own pause annotation asks for.
    pub pause: Pause,
    /// What the object's deletion waits for, if it is being deleted.
    pub terminating: Option<String>,
    /// The fields that were added by hand.
    pub edits: Vec<String>,
    pub ending: Option<Ending>,
    /// The readiness by the built-in rules.
    pub readiness: Readiness,
    /// The readiness by each set of checks, with that set's id.
    probed: Vec<(Digest, Readiness)>,
    /// The drift from each manifest that the object was compared with, by that manifest's digest.
    compared: Vec<(Digest, Vec<Drift>)>,
    /// Whether some of its drift was put down to an autoscaler.
    pub autoscaled: bool,
    /// Whether other controllers have a say in some of its fields, so that an update must read it first.
    pub has_others: bool,
    /// Whether it counts as in sync only because its metadata cannot show all that another controller has written.
    pub needs_whole_object: bool,
    /// Whether it is taken as ready for want of a status, which others of its kind may yet show to be due.
    pub lacks_status: bool,
    generation: i64,
}

/// A field that is not as its manifest has it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Drift {
    pub field: String,
    /// The manager that holds the field now. Nobody holds a field that was removed.
    pub manager: Option<String>,
    /// Whether an autoscaler would write this field.
    is_scale: bool,
}

impl fmt::Display for Drift {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.manager {
            Some(manager) => write!(f, "{} was changed by {manager}", self.field),
            None => write!(f, "{} was changed or removed", self.field),
        }
    }
}

/// What was done to an object that had been written, so that it needs a repair.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Damage {
    Drifted(Drift),
    Unmarked,
    Deleted,
}

impl Damage {
    /// Who did it, if that is known.
    pub fn manager(&self) -> Option<&str> {
        match self {
            Self::Drifted(drift) => drift.manager.as_deref(),
            Self::Unmarked | Self::Deleted => None,
        }
    }
}

impl Damage {
    /// What would settle it, if it keeps coming back.
    pub fn way_out(&self) -> String {
        match self.manager() {
            Some(manager) => format!(
                "If that is {manager}'s to set, give the object a rule with leaveTo: [{manager}]"
            ),
            None => "If the field is not trimtab's to set, list it in trimtab.dev/ignore-fields"
                .to_owned(),
        }
    }
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Drifted(drift) => drift.fmt(f),
            Self::Unmarked => f.write_str("it had lost trimtab's marks"),
            Self::Deleted => f.write_str("it had been deleted"),
        }
    }
}

/// How a live object stands to one manifest.
#[derive(Debug, PartialEq, Eq)]
pub enum SyncState<'a> {
    Same,
    Drifted(&'a Drift),
    /// The object was written from another manifest.
    Outdated,
    /// The object was judged before this manifest was known.
    Unjudged,
}

/// What an object is judged against.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub manifest: &'a Manifest,
    /// The assertions that replace the built-in rules of readiness.
    pub checks: Option<&'a Checks>,
}

/// Who manages objects: a release, or a resource that has children.
#[derive(Clone, Copy)]
pub struct Owner<'a> {
    /// The label that says whose an object is.
    pub label: &'static str,
    /// That label's value on this owner's objects.
    pub name: &'a str,
    pub field_manager: &'a str,
}

impl<'a> Owner<'a> {
    pub fn release(name: &'a str) -> Self {
        Self { label: mark::GROUP, name, field_manager: FIELD_MANAGER }
    }
}

/// Judges `object` against each manifest that `owner` holds for it. With `is_full` unset, `object`
/// is only metadata.
pub fn judge(
    object: &Value,
    is_full: bool,
    targets: &[Target<'_>],
    served: &Served,
    owner: Owner<'_>,
    now: Timestamp,
) -> Verdict {
    let release = owner.name;
    let rules = kinds::of(&served.kind);
    let managers = Managers::seen_by(owner.field_manager, object);
    let annotation = |key| object.annotation(key).map(str::to_owned);
    let created = object.text("metadata.creationTimestamp").parse().unwrap_or(now);
    let controller =
        object.items("metadata.ownerReferences").iter().find(|owner| owner["controller"] == true);
    let mut verdict = Verdict {
        uid: object.text("metadata.uid").to_owned(),
        version: object.text("metadata.resourceVersion").into(),
        created,
        seen_at: now,
        release: object.label(owner.label).map(str::to_owned),
        digest: object.annotation(mark::DIGEST).and_then(|digest| digest.parse().ok()),
        revision: annotation(mark::REVISION),
        phase: annotation(mark::PHASE),
        has_our_entry: managers.ours().is_some(),
        controller: controller
            .map(|owner| format!("{} {}", owner.text("kind"), owner.text("name"))),
        is_hook: object
            .annotation(HELM_HOOK)
            .or(object.annotation(crate::manifest::ARGO_HOOK))
            .is_some(),
        is_pristine: rules.in_every_namespace == Some(object.text("metadata.name"))
            && !managers.has_author(),
        was_kept: object
            .annotation(mark::REVISION)
            .and_then(|revision| revision.strip_suffix(mark::KEPT))
            == Some(release)
            && !managers.has_installer(),
        keep_marks: KeepMark::on(object),
        deletes_claims: (rules.deletes_claims)(object),
        deletes_claims_when_scaled: rules
            .deletes_claims_when_scaled
            .is_some_and(|deletes| deletes(object)),
        grown: None,
        with_old_pods: rules.with_old_pods.and_then(|count| count(object)),
        held_pods: rules.with_old_pods.and_then(|_| PodHold::note(object)),
        // Whoever wrote a value that makes no sense wanted the writes to stop.
        pause: object
            .annotation(PAUSED)
            .map_or(Pause::No, |value| value.parse().unwrap_or(Pause::Indefinite)),
        terminating: object
            .at("metadata.deletionTimestamp")
            .as_str()
            .map(|_| deletion_message(object)),
        edits: Vec::new(),
        ending: rules.ending.and_then(|ending| ending(object)),
        readiness: rules
            .readiness
            .filter(|_| is_full)
            .map_or(Readiness::Ready, |judge| judge(object)),
        probed: Vec::new(),
        compared: Vec::new(),
        autoscaled: false,
        has_others: false,
        needs_whole_object: false,
        lacks_status: false,
        generation: object.count("metadata.generation"),
    };
    if is_full && !rules.built_in && kinds::awaits_status(object, served.has_status) {
        // The server's clock may be ahead of ours.
        let until = created.min(now).saturating_add(Delay::FirstStatus.length()).unwrap_or(now);
        verdict.lacks_status = until <= now;
        verdict.readiness = if verdict.lacks_status {
            Readiness::without_status()
        } else {
            Readiness::Silent(until)
        };
    }
    let is_labelled = verdict.release.as_deref() == Some(release);
    for Target { manifest, checks } in targets {
        if let Some(checks) =
            checks.filter(|check| is_full && !verdict.probed.iter().any(|(id, _)| *id == check.id))
        {
            verdict.probed.push((checks.id, checks.run(object, rules)));
        }
        if verdict.compared.iter().any(|(digest, _)| *digest == manifest.digest) {
            continue;
        }
        let others = Others::of(manifest, object, &managers);
        verdict.has_others |= !others.is_empty();
        if is_labelled && verdict.digest == Some(manifest.digest) {
            // In another version, the same content has another shape.
            let live = Some(object)
                .filter(|live| is_full && live.text("apiVersion") == &*manifest.api_version);
            let wanted = comparable(manifest);
            let schema = if rules.built_in { Schema::BuiltIn } else { Schema::Custom };
            let mut drifted = Check::run(&wanted, live, &managers, schema);
            if let Some((size, note)) = rules.grown(object, &wanted) {
                drifted.retain(|path| *path != FieldPath::dotted(size));
                verdict.grown = Some(note);
            }
            // An update that has kept the Pods for the sake of their claims still owns their count.
            let (count, path) = (wanted.at(kinds::REPLICAS), FieldPath::dotted(kinds::REPLICAS));
            let has_other_count = !count.is_null() && count != object.at(kinds::REPLICAS);
            if verdict.deletes_claims_when_scaled && has_other_count && !drifted.contains(&path) {
                drifted.push(path);
            }
            for filled in rules.placeholders(&wanted).map(FieldPath::of_names) {
                drifted.retain(|path| *path != filled || managers.owner(path).is_none());
            }
            drifted.retain(|path| {
                let excuse = others.excuse(path, live, &wanted);
                verdict.needs_whole_object |= excuse == Excuse::Likely;
                excuse == Excuse::None
            });
            let drifted = drifted.iter().map(|path| drift(path, &managers, served)).collect();
            verdict.compared.push((manifest.digest, drifted));
            verdict.edits = managers.edits(manifest).iter().map(ToString::to_string).collect();
        } else if !is_labelled && is_full {
            verdict
                .compared
                .push((manifest.digest, difference(object, manifest).into_iter().collect()));
        }
    }
    verdict
}

fn drift(path: &FieldPath, managers: &Managers, served: &Served) -> Drift {
    let owner = managers.owner(path);
    let by_scale = owner.is_some_and(|owner| owner.subresource == "scale");
    Drift {
        field: path.to_string(),
        manager: owner.map(|owner| owner.manager.clone()),
        is_scale: served.has_scale && (by_scale || *path == FieldPath::dotted(kinds::REPLICAS)),
    }
}

/// An object that is not ours has no entry of ours, so it is compared by value.
fn difference(object: &Value, manifest: &Manifest) -> Option<Drift> {
    let mut wanted = comparable(manifest);
    if let Some(Value::Object(annotations)) = wanted["metadata"].get_mut("annotations") {
        annotations.retain(|key, _| !key.starts_with("trimtab.dev/"));
    }
    let mut fields = wanted.as_object().into_iter().flatten();
    let (field, _) = fields.find(|(name, wanted)| !json::contains(&object[name], wanted))?;
    Some(Drift { field: field.clone(), manager: None, is_scale: false })
}

fn deletion_message(object: &Value) -> String {
    let finalizers: Vec<_> =
        object.items("metadata.finalizers").iter().filter_map(Value::as_str).collect();
    let conditions = object.items("status.conditions").iter();
    // A Namespace says here what is left in it.
    let remaining = conditions.filter(|condition| {
        condition["status"] == "True" && condition.text("type").ends_with("Remaining")
    });
    let finalizers = (!finalizers.is_empty())
        .then(|| format!("it waits for the finalizer {}", finalizers.join(", ")));
    let causes: Vec<_> = finalizers
        .into_iter()
        .chain(remaining.map(|condition| condition.text("message").to_owned()))
        .collect();
    match causes.is_empty() {
        true => "being deleted".to_owned(),
        false => format!("being deleted: {}", causes.join("; ")),
    }
}

impl Verdict {
    /// The messages that may quote the object, or what the object's controller has said of it.
    pub fn quotations(&mut self) -> Vec<&mut String> {
        let probed = self.probed.iter_mut().map(|(_, readiness)| readiness);
        let of_readiness =
            probed.chain([&mut self.readiness]).filter_map(|readiness| match readiness {
                Readiness::Waiting(why)
                | Readiness::Rolling(why)
                | Readiness::Failed(why)
                | Readiness::FailedEarlier(_, why) => Some(why),
                _ => None,
            });
        let of_ending = self.ending.as_mut().and_then(|ending| ending.as_mut().err());
        of_readiness.chain(of_ending).collect()
    }
    pub fn sync(&self, manifest: &Manifest, release: &str) -> SyncState<'_> {
        if self.release.as_deref() == Some(release) && self.digest != Some(manifest.digest) {
            return SyncState::Outdated;
        }
        match self.compared.iter().find(|(digest, _)| *digest == manifest.digest) {
            Some((_, drifted)) => drifted.first().map_or(SyncState::Same, SyncState::Drifted),
            None => SyncState::Unjudged,
        }
    }

    /// Each field that is not as `manifest` has it. Empty if the object was written from another
    /// manifest.
    pub fn drift(&self, manifest: &Manifest) -> &[Drift] {
        let compared = self.compared.iter().find(|(digest, _)| *digest == manifest.digest);
        compared
            .filter(|_| self.digest == Some(manifest.digest))
            .map_or(&[], |(_, drifted)| drifted)
    }

    /// The readiness by the target's rules. `None` if the object was judged before the target's
    /// checks were known.
    pub fn readiness_of(&self, target: Target<'_>) -> Option<&Readiness> {
        match target.checks {
            Some(checks) => {
                self.probed.iter().find(|(id, _)| *id == checks.id).map(|(_, readiness)| readiness)
            }
            None => Some(&self.readiness),
        }
    }

    /// Whether someone has marked the live object to be kept, beyond what its manifest says.
    pub fn is_marked_to_keep(&self, manifest: &Manifest) -> bool {
        self.keep_marks.iter().any(|mark| !manifest.controls.keep_marks.contains(mark))
    }

    /// Whether the live object has a mark to be kept, be it from its manifest or not.
    pub fn has_keep_mark(&self) -> bool {
        !self.keep_marks.is_empty()
    }

    /// The object's drift that an autoscaler would explain, if it has any.
    pub fn rescaling(&self) -> Option<&Drift> {
        self.compared.iter().flat_map(|(_, drifted)| drifted).find(|drift| drift.is_scale)
    }

    pub fn yield_to_autoscaler(&mut self) {
        self.autoscaled = true;
        for (_, drifted) in &mut self.compared {
            drifted.retain(|drift| !drift.is_scale);
        }
    }

    /// A hash of the object's drift, if it has any. Any later edit gives another value.
    pub fn drift_fingerprint(&self) -> Option<u64> {
        let mut hasher = DefaultHasher::new();
        (&self.uid, self.generation, &self.compared).hash(&mut hasher);
        self.compared.iter().any(|(_, drifted)| !drifted.is_empty()).then(|| hasher.finish())
    }

    pub fn accept_drift(&mut self) {
        for (_, drifted) in &mut self.compared {
            drifted.clear();
        }
    }
}
