//! The steps of an outline, and which waits for which.

use std::collections::{BTreeMap, BTreeSet};

use sha2::{Digest, Sha256};
use trimtab_object::some_of;
use trimtab_plan::{Action, StepId};
use trimtab_release::{HelmRecords, Predecessor, Preview, Rename};
use trimtab_rollout::{identity::ReleaseId, records::Snapshot};

use super::{Held, Move, Outline, Part, Task};

/// One step of a stack's plan.
#[derive(Clone, Debug)]
pub struct Step<'a> {
    pub id: StepId,
    /// The steps that must succeed first.
    pub after: Vec<StepId>,
    /// The release whose plan shows the step, and whose outcome it decides.
    pub release: &'a ReleaseId,
    pub work: Work<'a>,
}

#[derive(Clone, Debug)]
pub enum Work<'a> {
    /// Finish a rename that was cut off.
    FinishRename(&'a Rename),
    /// Delete the copy that such a rename has made.
    DropCopy(&'a Rename),
    /// Store in the giver that it lets these objects go, and see that nothing holds them.
    HandOver(&'a Move, &'a Part),
    /// Stop a resource of Argo CD's or Flux's from managing the release's objects.
    LetGo(&'a Part, &'a Predecessor),
    Apply(&'a Part),
    /// End this run for the release, which the next one can plan.
    Defer,
    /// Mark the release's handovers as finished, if it and these others have rolled out.
    FinishHandovers(&'a Part, Vec<&'a ReleaseId>),
    RetireHelm(&'a Part, &'a HelmRecords),
    Rename(&'a Part, Rename),
    /// Delete the release, if these others have rolled out with its objects.
    Delete(&'a Part, Vec<&'a ReleaseId>),
}

impl<'a> Step<'a> {
    pub fn action(&self) -> Action {
        match self.work {
            Work::DropCopy(_) | Work::RetireHelm(..) | Work::Delete(..) => Action::Delete,
            Work::Apply(part) if !part.planned.is_installed() => Action::Create,
            _ => Action::Update,
        }
    }

    /// The pause or the mode that the plan has found in its way.
    pub fn held(&self) -> Option<&'a Held> {
        match self.work {
            Work::HandOver(moved, _) => moved.held.as_ref(),
            Work::Rename(Part { task: Task::Apply { rename_held, .. }, .. }, _) => {
                rename_held.as_ref()
            }
            _ => None,
        }
    }

    /// The step as a plan shows it. `None` if the release's own plan says it all.
    pub fn describe(&self) -> Option<String> {
        let text = match &self.work {
            Work::FinishRename(Rename { from, to }) => format!("finish renaming {from} to {to}"),
            Work::DropCopy(Rename { from, to }) => {
                format!(
                    "delete the records that an unfinished rename has copied from {from} to {to}"
                )
            }
            Work::HandOver(Move { from, to, objects, .. }, _) => match objects.len() {
                0 => format!("note that {from} lets go of what {to} lists"),
                1 => format!("{} is handed over from {from} to {to}", some_of(objects)),
                _ => format!("{} are handed over from {from} to {to}", some_of(objects)),
            },
            // It is part of a handover that the plan shows, unless an earlier run has begun that.
            Work::FinishHandovers(part, _)
                if part.planned.handovers == part.handovers.rolling_out =>
            {
                format!("finish the handovers of {}", part.release)
            }
            Work::LetGo(_, predecessor) => predecessor.describe(),
            Work::RetireHelm(_, records) => records.describe(),
            Work::Rename(_, rename) => rename.describe(),
            Work::Apply(_) | Work::Defer | Work::FinishHandovers(..) | Work::Delete(..) => {
                return None;
            }
        };
        Some(self.held().map_or(text.clone(), |held| format!("{text} (held: {})", held.why())))
    }

    /// What stands for the step in the plan's hash, besides the plan of its release.
    fn fingerprint(&self) -> Option<String> {
        let facts = match &self.work {
            Work::Apply(_) | Work::Defer | Work::Delete(..) => return None,
            Work::FinishRename(rename) | Work::DropCopy(rename) => serde_json::json!(rename),
            Work::HandOver(moved, giver) => {
                serde_json::json!([moved.objects, giver.planned.installation])
            }
            Work::FinishHandovers(part, _) => serde_json::json!(part.handovers.finished),
            Work::LetGo(_, predecessor) => serde_json::json!(predecessor),
            Work::RetireHelm(_, records) => serde_json::json!(records),
            Work::Rename(part, rename) => serde_json::json!([rename, part.planned.installation]),
        };
        Some(format!("{} {} {facts}", self.id, self.held().is_some()))
    }
}

fn id(verb: &str, release: &ReleaseId) -> StepId {
    format!("{verb} {release}").into()
}

/// The id of the step that applies or deletes a release.
fn turn_of(release: &ReleaseId) -> StepId {
    id("turn", release)
}

/// Collects the steps of an outline.
struct Builder<'a> {
    outline: &'a Outline,
    parts: BTreeMap<&'a ReleaseId, &'a Part>,
    /// For each name, the steps that remove what a rename has left under it or beside it.
    tidying: BTreeMap<&'a ReleaseId, Vec<StepId>>,
    steps: Vec<Step<'a>>,
}

impl<'a> Builder<'a> {
    fn push(
        &mut self,
        id: StepId,
        mut after: Vec<StepId>,
        release: &'a ReleaseId,
        work: Work<'a>,
    ) -> StepId {
        after.extend(self.tidying.get(release).into_iter().flatten().cloned());
        self.steps.push(Step { id: id.clone(), after, release, work });
        id
    }

    fn tidy(&mut self, verb: &str, rename: &'a Rename, release: &'a ReleaseId, work: Work<'a>) {
        let step = self.push(id(verb, &rename.to), Vec::new(), release, work);
        for name in [&rename.from, &rename.to] {
            self.tidying.entry(name).or_default().push(step.clone());
        }
    }

    /// The other sides of a release's open handovers, as far as this run applies or deletes them.
    fn partners(&self, part: &'a Part) -> Vec<&'a Part> {
        let others =
            BTreeSet::from_iter(part.handovers.rolling_out.open().map(|open| &open.release));
        let others = others.into_iter().filter_map(|other| self.parts.get(other).copied());
        others
            .filter(|other| matches!(other.task, Task::Apply { .. } | Task::Delete { .. }))
            .collect()
    }

    /// Pushes the step that finishes a release's handovers, if it has any to finish.
    fn finish(&mut self, part: &'a Part) -> Option<StepId> {
        if part.handovers.finished == part.handovers.rolling_out {
            return None;
        }
        let mut involved = self.partners(part);
        involved.extend(part.application().map(|_| part));
        let after = involved.iter().map(|other| turn_of(&other.release)).collect();
        let applied = involved.iter().filter(|other| other.application().is_some());
        let work = Work::FinishHandovers(part, applied.map(|other| &other.release).collect());
        Some(self.push(id("finish", &part.release), after, &part.release, work))
    }

    fn apply(&mut self, part: &'a Part, needs: &[ReleaseId], retires: Option<&'a HelmRecords>) {
        let (release, needs) = (&part.release, Vec::from_iter(needs.iter().map(turn_of)));
        let mut after = needs.clone();
        for moved in self.outline.moves.iter().filter(|moved| moved.to == *release) {
            let Some(&giver) = self.parts.get(&moved.from) else { continue };
            let of_giver = self.tidying.get(&moved.from).into_iter().flatten();
            let first = needs.iter().chain(of_giver).cloned().collect();
            let step = id(&format!("hand over from {} to", moved.from), release);
            after.push(self.push(step, first, release, Work::HandOver(moved, giver)));
        }
        for predecessor in part.succession().into_iter().flat_map(super::Succession::due) {
            let step = id(&format!("stop {} for", predecessor.name), release);
            after = vec![self.push(step, after, release, Work::LetGo(part, predecessor))];
        }
        let mut done = vec![self.push(turn_of(release), after, release, Work::Apply(part))];
        if let Some(records) = retires {
            done.push(self.push(
                id("retire", release),
                done.clone(),
                release,
                Work::RetireHelm(part, records),
            ));
        }
        done.extend(self.finish(part));
        if let Some(rename) = part.rename() {
            self.push(id("rename", release), done, release, Work::Rename(part, rename));
        }
    }
}

impl Outline {
    /// The hash of the whole plan, if every release has been planned in full. `previews` are the plans of
    /// the releases that are applied or deleted.
    ///
    /// Users store hashes, so that of a plan which only applies releases must never change.
    pub fn hash(&self, previews: &BTreeMap<ReleaseId, Preview>) -> Option<String> {
        let mut text = String::new();
        for part in &self.parts {
            let preview = previews.get(&part.release);
            let own = match part.task {
                Task::Apply { .. } => preview?.lasting_hash()?.clone(),
                Task::Defer { .. } => return None,
                Task::Delete { .. } => {
                    let changes = preview?
                        .changes
                        .iter()
                        .map(|change| (change.action, &change.object, &change.held));
                    let Snapshot { installation, template_hash, .. } = &part.planned;
                    let facts = (
                        installation,
                        template_hash,
                        Vec::from_iter(changes),
                        preview?.digest_of_losses(),
                    );
                    serde_json::json!(facts).to_string()
                }
                Task::Leave | Task::Consult => continue,
            };
            text += &format!("{} {own}\n", part.name);
        }
        text.extend(self.steps().iter().filter_map(Step::fingerprint).map(|step| step + "\n"));
        Some(hex::encode(&Sha256::digest(text)[..16]))
    }

    /// The steps. Those of one release are in the order in which they run.
    pub fn steps(&self) -> Vec<Step<'_>> {
        let parts = BTreeMap::from_iter(self.parts.iter().map(|part| (&part.release, part)));
        let mut builder =
            Builder { outline: self, parts, tidying: BTreeMap::new(), steps: Vec::new() };
        for rename in &self.spare_copies {
            let owner =
                if builder.parts.contains_key(&rename.from) { &rename.from } else { &rename.to };
            builder.tidy("drop the copy", rename, owner, Work::DropCopy(rename));
        }
        for rename in &self.unfinished_renames {
            builder.tidy("finish the rename to", rename, &rename.to, Work::FinishRename(rename));
        }

        let is_rolled_out =
            |part: &&Part| matches!(part.task, Task::Apply { .. } | Task::Defer { .. });
        let rollouts = Vec::from_iter(
            self.parts.iter().filter(is_rolled_out).map(|part| turn_of(&part.release)),
        );
        for part in &self.parts {
            let release = &part.release;
            match &part.task {
                Task::Apply { application, retires, .. } => {
                    builder.apply(part, &application.needs, retires.as_deref())
                }
                Task::Defer { needs } => {
                    builder.push(
                        turn_of(release),
                        needs.iter().map(turn_of).collect(),
                        release,
                        Work::Defer,
                    );
                }
                Task::Delete { after, .. } => {
                    let after = rollouts.iter().cloned().chain(after.iter().map(turn_of)).collect();
                    let takers = self.moves.iter().filter(|moved| moved.from == *release);
                    let work = Work::Delete(part, takers.map(|moved| &moved.to).collect());
                    builder.push(turn_of(release), after, release, work);
                }
                Task::Leave => drop(builder.finish(part)),
                Task::Consult => {}
            }
        }
        builder.steps
    }
}
