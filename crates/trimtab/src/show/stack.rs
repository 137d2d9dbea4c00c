//! A stack's progress, outcomes and plan.

use std::{
    collections::{BTreeMap, HashMap},
    io::IsTerminal,
    process::ExitCode,
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

use anyhow::Result;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use trimtab_release::{Preview, Progress, Status};
use trimtab_rollout::{api::PhaseStatus, planner::Wait};
use trimtab_stack::{
    Action, Event, LastRun, ReleaseEnding, ReleaseOutcome, ReleaseState, RunState, StackPlan,
};

use super::{Subject, aside, clean, plan::StackSubject, releases, table, warning};
use crate::args::PlanOutput;

/// One live line for each release on a terminal, and in a pipe a line for each phase.
pub(crate) struct Board {
    screen: Option<MultiProgress>,
    lines: Mutex<HashMap<String, Line>>,
}

/// Whether a release's line may still change.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Activity {
    Ongoing,
    Ended,
}

/// What was last shown of a release.
#[derive(Default)]
struct Line {
    stage: String,
    detail: String,
    shown_at: Option<Instant>,
    bar: Option<ProgressBar>,
}

/// How often a pipe gets news of one phase.
const PLAIN_EVERY: Duration = Duration::from_secs(10);

fn describe(outcome: ReleaseEnding) -> &'static str {
    match outcome {
        ReleaseEnding::RolledOut => "rolled out",
        ReleaseEnding::Renamed => "renamed",
        ReleaseEnding::Unchanged => "unchanged",
        ReleaseEnding::Repaired => "repaired",
        ReleaseEnding::Started => "started",
        ReleaseEnding::Observed => "observed",
        ReleaseEnding::AwaitingApproval => "awaiting approval",
        ReleaseEnding::Deleted => "deleted",
        ReleaseEnding::Left => "left",
        ReleaseEnding::Skipped => "skipped",
        ReleaseEnding::Failed => "failed",
    }
}

/// The phase in hand, and how far it is. Its message is left out, since it may quote a decrypted value.
fn activity(status: &Status) -> Option<(String, String)> {
    let revision = status.newest()?;
    let phase = revision.phases.iter().find(|phase| phase.status != PhaseStatus::Ready)?;
    let counts = revision.object_counts.unwrap_or_default();
    let waiting =
        phase.object_details.iter().find(|detail| Wait::of_object(detail) == Some(Wait::Notable));
    let waiting = waiting
        .map(|detail| format!(", waiting for {} {}", detail.kind, detail.name))
        .unwrap_or_default();
    let stage = format!("revision {}, {}", revision.revision, phase.name);
    Some((stage, format!(": {}/{} ready{waiting}", counts.ready, counts.total)))
}

impl Board {
    pub(crate) fn new() -> Self {
        let is_live = std::io::stderr().is_terminal()
            && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
        Self { screen: is_live.then(MultiProgress::new), lines: Mutex::default() }
    }

    pub(crate) fn take(&self, name: &str, event: Event<'_>) {
        let above = |print: &dyn Fn()| match &self.screen {
            Some(screen) => screen.suspend(print),
            None => print(),
        };
        match event {
            Event::Progress(Progress::Warning(text)) => {
                above(&|| warning(&format!("{name}: {text}")))
            }
            Event::Progress(Progress::Note(text)) => {
                above(&|| aside(&clean(format_args!("{name}: {text}"))))
            }
            Event::Progress(Progress::Cause(cause)) => {
                above(&|| aside(&format!("{name}: {}", releases::cause_of_object(cause))))
            }
            Event::Progress(Progress::Status(status)) => activity(status)
                .into_iter()
                .for_each(|step| self.draw(name, step, Activity::Ongoing)),
            Event::Started if self.screen.is_some() => {
                self.draw(name, ("starting".to_owned(), String::new()), Activity::Ongoing)
            }
            Event::Finished(release) => self.draw(
                name,
                (describe(release.outcome).to_owned(), String::new()),
                Activity::Ended,
            ),
            _ => {}
        }
    }

    fn draw(&self, name: &str, (stage, detail): (String, String), activity: Activity) {
        let mut lines = self.lines.lock().unwrap_or_else(PoisonError::into_inner);
        let line = lines.entry(name.to_owned()).or_default();
        let is_due =
            self.screen.is_some() || line.shown_at.is_none_or(|time| time.elapsed() > PLAIN_EVERY);
        if line.stage == stage && (line.detail == detail || !is_due) {
            return;
        }
        let state = clean(format_args!("{stage}{detail}")).replace('\n', " ");
        (line.stage, line.detail, line.shown_at) = (stage, detail, Some(Instant::now()));
        let Some(screen) = &self.screen else { return aside(&format!("{name}: {state}")) };
        let bar = line.bar.get_or_insert_with(|| {
            let style = ProgressStyle::with_template("{spinner} {prefix:28} {wide_msg}");
            let bar = ProgressBar::no_length()
                .with_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()));
            let bar = screen.add(bar.with_prefix(name.to_owned()));
            bar.enable_steady_tick(Duration::from_millis(200));
            bar
        });
        if activity == Activity::Ended {
            bar.finish_with_message(state)
        } else {
            bar.set_message(state)
        }
    }
}

/// The summary takes the place of the live lines.
impl Drop for Board {
    fn drop(&mut self) {
        let lines = self.lines.get_mut().unwrap_or_else(PoisonError::into_inner);
        lines.values().filter_map(|line| line.bar.as_ref()).for_each(ProgressBar::finish_and_clear);
    }
}

pub(crate) fn outcomes(outcomes: &[ReleaseOutcome]) -> String {
    if outcomes.is_empty() {
        return "The stack has no release to act on.".to_owned();
    }
    let row = |release: &ReleaseOutcome| {
        let note = release
            .message
            .as_deref()
            .filter(|_| release.outcome != ReleaseEnding::Failed)
            .unwrap_or_default();
        [
            release.name.to_string(),
            describe(release.outcome).to_owned(),
            release.revision.map_or("-".to_owned(), |number| number.to_string()),
            note.to_owned(),
        ]
    };
    let mut text = table(["RELEASE", "OUTCOME", "REVISION", "NOTES"], outcomes.iter().map(row));
    let mut counts = BTreeMap::<_, usize>::new();
    for release in outcomes {
        *counts.entry(release.outcome).or_default() += 1;
        let failure = release.message.as_ref().filter(|_| release.outcome == ReleaseEnding::Failed);
        text.extend(
            failure.map(|why| {
                format!("\n{} has failed: {}\n", release.name, super::clean_message(why))
            }),
        );
    }
    let counts = Vec::from_iter(
        counts.into_iter().map(|(outcome, count)| format!("{count} {}", describe(outcome))),
    );
    format!("{text}\n{}.", counts.join(", "))
}

fn last_run(last: &LastRun) -> String {
    match (last.state, &last.behind) {
        (RunState::Skipped, Some(other)) => format!("skipped behind {other}"),
        (RunState::Skipped, None) => "skipped".to_owned(),
        (RunState::Waiting, _) => "waiting".to_owned(),
        (RunState::RolledOut, _) => describe(ReleaseEnding::RolledOut).to_owned(),
        (RunState::Observed, _) => describe(ReleaseEnding::Observed).to_owned(),
        (RunState::AwaitingApproval, _) => describe(ReleaseEnding::AwaitingApproval).to_owned(),
        (RunState::Failed, _) => describe(ReleaseEnding::Failed).to_owned(),
    }
}

pub(crate) fn states(states: &[ReleaseState]) -> String {
    let with_run = |[name, namespace, revision, state, ready, age, notes]: [String; 7],
                    run: String| {
        [name, namespace, revision, state, ready, age, run, notes]
    };
    let row = |release: &ReleaseState| {
        let mut row = match &release.status {
            Some(status) => releases::row(status),
            None => [&*release.name.to_string(), "-", "-", "NotInstalled", "-", "-", ""]
                .map(str::to_owned),
        };
        if let Some(new_name) = &release.new_name {
            row[6] = format!("it has yet to be renamed to {new_name}. {}", row[6]);
        } else if !release.is_in_file {
            row[6] = format!("it has left the file. {}", row[6]);
        }
        with_run(row, release.last_run.as_ref().map_or("-".to_owned(), last_run))
    };
    let columns = with_run(releases::COLUMNS.map(str::to_owned), "LAST RUN".to_owned());
    table(columns.each_ref().map(String::as_str), states.iter().map(row))
}

/// All releases as one plan, so that what they have in common stands once.
pub(crate) fn plan(output: PlanOutput, plan: &StackPlan) -> Result<ExitCode> {
    let (mut whole, mut groups) = (Preview::default(), BTreeMap::<_, Vec<_>>::new());
    whole.plan_hash.clone_from(&plan.plan_hash);
    for release in &plan.releases {
        let (name, preview) = (&release.name, &release.preview);
        let named =
            |texts: &[String]| Vec::from_iter(texts.iter().map(|text| format!("{name}: {text}")));
        whole.steps.extend_from_slice(&preview.steps);
        whole.problems.extend(named(&preview.problems));
        whole.destroys.extend(named(&preview.destroys));
        whole.allowed_losses.extend(named(&preview.allowed_losses));
        whole.warnings.extend(named(&preview.warnings));
        whole.settings.extend(preview.settings.iter().cloned().map(|mut setting| {
            setting.path = format!("{name}: {}", setting.path);
            setting
        }));
        whole.hooks.extend(preview.hooks.iter().cloned().map(|mut hook| {
            hook.phase = format!("{name}: {}", hook.phase);
            hook
        }));
        whole.changes.extend(preview.changes.iter().cloned().map(|mut change| {
            let is_dropped = release.action == Action::Apply && change.action.is_removal();
            change.phase = format!(
                "{name}: {}",
                if is_dropped { "once it has rolled out" } else { &change.phase }
            );
            change
        }));
        let group = match (release.action, preview.new_revision) {
            (Action::Delete, _) => (0, "to delete"),
            (Action::Apply, Some(1)) => (1, "to install"),
            (Action::Apply, Some(_)) => (2, "to upgrade"),
            (Action::Apply, None) if !preview.changes.is_empty() => (3, "to repair"),
            (Action::Apply, None) if release.renamed_from.is_some() => (4, "to rename"),
            (Action::Apply, None) if !preview.steps.is_empty() => (5, "with only the steps below"),
            (Action::Apply, None) if preview.has_changes() => (6, "with other settings or hooks"),
            (Action::Defer, _) => (7, "known only at its turn"),
            (Action::Leave, _) => (8, "no longer in the file, and kept without --prune"),
            (Action::Apply, None) => (9, "unchanged"),
        };
        groups.entry(group).or_default().push(name.to_string());
    }
    let environment = plan
        .environment
        .as_ref()
        .map_or("no environment".to_owned(), |name| format!("the environment {name}"));
    let subject = StackSubject {
        place: format!("{environment}, in {}", plan.cluster),
        groups: groups.into_iter().map(|((_, what), names)| (what, names)).collect(),
    };
    super::plan(output, Subject::Stack(&plan.name, &subject), &whole, plan)
}
