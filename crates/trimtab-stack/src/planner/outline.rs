//! What a run is to do, as plain data. All of it is a stored format, in saved plans.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use trimtab_plan::Hold;
use trimtab_release::{Deletion, Guarding, HelmRecords, Hooks, ObjectName, Planned, Rename};
use trimtab_rollout::{
    api::{Handovers, Renaming},
    identity::ReleaseId,
    limits,
    records::{Expected, Snapshot},
};

use super::{Application, Succession};

/// What a run does to a stack.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Outline {
    pub parts: Vec<Part>,
    pub moves: Vec<Move>,
    /// The renames that were cut off, and that are finished first.
    pub unfinished_renames: Vec<Rename>,
    /// The renames that were cut off before their copy took over, and whose copy is dropped first.
    pub spare_copies: Vec<Rename>,
}

/// What a run does to one release.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Part {
    /// The name under which its records are.
    pub release: ReleaseId,
    /// Its name in the file.
    pub name: ReleaseId,
    pub task: Task,
    /// The release as it was planned on.
    pub planned: Snapshot,
    pub handovers: Stages,
    /// The handovers that its plan is shown with, if the run holds more objects back for a while.
    #[serde(skip)]
    pub(super) shown: Option<Handovers>,
    /// The ids of all that its plan shows to be lost.
    pub losses: BTreeSet<String>,
    /// What its plan says of the objects that it drops, and that stay.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Task {
    Apply {
        application: Application,
        /// Helm's records of the release that it adopts.
        retires: Option<Box<HelmRecords>>,
        /// The resources of other tools that have its objects.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        succession: Option<Box<Succession>>,
        /// What holds its rename.
        rename_held: Option<Held>,
    },
    /// It is planned once its needs have rolled out.
    Defer { needs: Vec<ReleaseId> },
    Delete {
        /// The releases that must be gone first.
        after: Vec<ReleaseId>,
        departure: Departure,
        /// Whether some of its objects live on in another release, which its delete hooks could harm.
        skips_hooks: bool,
    },
    /// It has left the file, and stays installed.
    Leave,
    /// It is only asked whether it lets its objects go.
    Consult,
}

/// Why a release is deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Departure {
    /// It has left the file, so its data is guarded as in an upgrade.
    Pruned,
    /// Its stack is deleted.
    Deleted,
}

/// The handovers that a run stores in one release, in the order in which it does.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Stages {
    /// Before another release takes its objects, unless its own turn has come already.
    pub letting_go: Handovers,
    /// With its template, or before its teardown.
    pub rolling_out: Handovers,
    /// Once both sides have rolled out.
    pub finished: Handovers,
}

/// The objects that one release takes from another.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Move {
    pub from: ReleaseId,
    pub to: ReleaseId,
    /// Those that still have the giver's label.
    pub objects: Vec<ObjectName>,
    /// Whether the giver has nothing to hide, so that a plan may show what it has written.
    pub is_plain: bool,
    pub held: Option<Held>,
}

/// The pause or the mode that holds a step, as users read it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Held {
    Paused(String),
    Observing(String),
}

impl Held {
    pub(super) fn new(hold: &Hold, why: String) -> Self {
        if *hold == Hold::Observing { Self::Observing(why) } else { Self::Paused(why) }
    }

    pub(crate) fn hold(&self) -> Hold {
        match self {
            Self::Paused(_) => Hold::Paused,
            Self::Observing(_) => Hold::Observing,
        }
    }

    pub(crate) fn why(&self) -> &str {
        let (Self::Paused(why) | Self::Observing(why)) = self;
        why
    }
}

impl Stages {
    pub(super) fn constant(handovers: Handovers) -> Self {
        Self { letting_go: handovers.clone(), rolling_out: handovers.clone(), finished: handovers }
    }

    /// Why the handovers of the release `name` cannot be stored.
    pub(super) fn excess(&self, name: &ReleaseId) -> Option<String> {
        let count = |stage: &Handovers| {
            stage
                .gives
                .iter()
                .chain(&stage.takes)
                .map(|handover| handover.objects.len())
                .sum::<usize>()
        };
        let (count, limit) =
            (count(&self.letting_go).max(count(&self.rolling_out)), limits::HANDED_OVER);
        (count > limit).then(|| {
            format!("{name} would give or take {count} objects, and a release can remember {limit}. To move all of a release, give the new one `renamedFrom`")
        })
    }

    /// What the release is to store so that `taker` may take its objects, if it has `stored` now.
    pub fn to_let_go(&self, stored: &Handovers, taker: &ReleaseId) -> Handovers {
        let gift = |all: &Handovers| {
            all.gives.iter().find(|given| given.is_open() && given.release == *taker).cloned()
        };
        let is_stored =
            [&self.letting_go, &self.rolling_out].iter().any(|stage| gift(stage) == gift(stored));
        if is_stored { stored.clone() } else { self.letting_go.clone() }
    }
}

impl Part {
    pub fn application(&self) -> Option<&Application> {
        match &self.task {
            Task::Apply { application, .. } => Some(application),
            _ => None,
        }
    }

    pub fn succession(&self) -> Option<&Succession> {
        match &self.task {
            Task::Apply { succession, .. } => succession.as_deref(),
            _ => None,
        }
    }

    /// The rename that follows its rollout.
    pub fn rename(&self) -> Option<Rename> {
        (self.application().is_some() && self.release != self.name)
            .then(|| Rename { from: self.release.clone(), to: self.name.clone() })
    }

    /// Whether any step reads or changes the release.
    pub fn is_acted_on(&self) -> bool {
        !matches!(self.task, Task::Leave) || self.handovers.finished != self.planned.handovers
    }

    /// The handovers that its plan is shown with.
    pub fn shown_handovers(&self) -> &Handovers {
        self.shown.as_ref().unwrap_or(&self.handovers.rolling_out)
    }

    /// What each of its steps checks at its own turn.
    pub fn precondition(&self) -> Planned {
        let Stages { letting_go, rolling_out, finished } = self.handovers.clone();
        let announced = self.rename().map(|rename| Handovers {
            renaming: Some(Renaming::To(rename.to)),
            ..finished.clone()
        });
        let resumed = self.planned.handovers.clone().renamed(&self.release);
        let expected = Expected {
            planned: self.planned.clone(),
            template_hash: match &self.task {
                Task::Apply { application, .. } => Some(application.template_hash.clone()),
                Task::Delete { .. } => None,
                Task::Defer { .. } | Task::Leave | Task::Consult => {
                    self.planned.template_hash.clone()
                }
            },
            stack: self.application().map(|own| own.stack.clone()).or(self.planned.stack.clone()),
            handovers: [resumed, letting_go, rolling_out, finished]
                .into_iter()
                .chain(announced)
                .collect(),
        };
        Planned { expected, losses: self.losses.clone() }
    }

    /// How it is deleted. `asked` is what the command's flags say.
    pub fn deletion(&self, asked: &Deletion) -> Deletion {
        let is_pruned = matches!(self.task, Task::Delete { departure: Departure::Pruned, .. });
        let skips_hooks = matches!(self.task, Task::Delete { skips_hooks: true, .. });
        Deletion {
            hooks: if skips_hooks { Hooks::Skip } else { asked.hooks },
            guarding: if is_pruned { Guarding::Always } else { Guarding::AsStored },
            handovers: Some(self.handovers.rolling_out.clone()),
            planned: Some(self.precondition()),
            ..asked.clone()
        }
    }
}
