//! A stack's progress, outcomes, states and versions.

use std::{
    collections::{BTreeMap, HashMap},
    io::IsTerminal,
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use trimtab_release::{Progress, State, Status};
use trimtab_rollout::{api::PhaseStatus, planner::Wait};
use trimtab_stack::{
    EnvironmentOutcome, Event, LastRun, LockChange, Outdated, ReleaseEnding, ReleaseOutcome,
    ReleaseState, ReleaseTests, RunState,
};

use super::{BOLD, aside, clean, paint, releases, table, warning};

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

    /// Like [`take`](Self::take), and names the environment, if one is given.
    pub(crate) fn take_in(&self, environment: Option<&str>, name: &str, event: Event<'_>) {
        match environment {
            Some(environment) => self.take(&format!("{environment}: {name}"), event),
            None => self.take(name, event),
        }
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

/// What is shown of one environment among several.
pub(crate) fn section(environment: &str, text: &str) -> String {
    format!("{}\n{}\n\n", paint(BOLD, format_args!("Environment {environment}")), text.trim_end())
}

pub(crate) fn outcomes_of_each(all: &[EnvironmentOutcome]) -> String {
    let one = |EnvironmentOutcome { environment, releases, message }: &EnvironmentOutcome| {
        let text = message.as_ref().map_or_else(
            || outcomes(releases),
            |why| format!("Not applied: {}", super::clean_message(why)),
        );
        section(environment.as_deref().unwrap_or_default(), &text)
    };
    all.iter().map(one).collect()
}

pub(crate) fn last_run(last: &LastRun) -> String {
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

/// The chart that a release has, and the one that the next apply would give it.
fn chart(release: &ReleaseState) -> Option<String> {
    let (wanted, newest) =
        (release.wanted_chart.as_ref()?, release.status.as_ref().and_then(Status::newest));
    let own = newest.and_then(|revision| revision.source.as_ref());
    let name = own.filter(|_| wanted.chart.is_empty()).map_or(&wanted.chart, |own| &own.chart);
    let is_same = own.is_some_and(|own| {
        own.chart == *name
            && own.version.trim_start_matches('v') == wanted.version.trim_start_matches('v')
    });
    let after = format!("{name} {}", wanted.version);
    (!is_same).then(|| releases::chart_change(own.map(releases::chart_name), Some(after)))
}

pub(crate) fn states(states: &[ReleaseState]) -> String {
    let with_run = |[name, namespace, revision, state, ready, age, chart, notes]: [String; 8],
                    run: String| {
        [name, namespace, revision, state, ready, age, chart, run, notes]
    };
    let row = |release: &ReleaseState| {
        let mut row = match &release.status {
            Some(status) => releases::row(status),
            None => [
                &*release.name.to_string(),
                "-",
                "-",
                &State::NotInstalled.to_string(),
                "-",
                "-",
                "-",
                "",
            ]
            .map(str::to_owned),
        };
        let [.., shown_chart, notes] = &mut row;
        if let Some(change) = chart(release) {
            *shown_chart = change;
        }
        if let Some(new_name) = &release.new_name {
            *notes = format!("it has yet to be renamed to {new_name}. {notes}");
        } else if !release.is_in_file {
            *notes = format!("it has left the file. {notes}");
        }
        with_run(row, release.last_run.as_ref().map_or("-".to_owned(), last_run))
    };
    let columns = with_run(releases::COLUMNS.map(str::to_owned), "LAST RUN".to_owned());
    table(columns.each_ref().map(String::as_str), states.iter().map(row))
}

pub(crate) fn tests(all: &[ReleaseTests]) -> String {
    let one = |ReleaseTests { name, tests, error }: &ReleaseTests| match error {
        Some(why) => format!("{name} cannot be tested: {}\n", super::clean_message(why)),
        None if tests.is_empty() => format!("{name} has no tests\n"),
        None => {
            format!("{}\n{}", paint(BOLD, name), releases::test_results(&name.to_string(), tests))
        }
    };
    all.iter().map(one).collect()
}

pub(crate) fn pins(charts: &[LockChange]) -> String {
    if charts.is_empty() {
        return "The stack has no chart from a repository or a registry.".to_owned();
    }
    let row = |LockChange { pinned, previous_version, is_changed }: &LockChange| {
        let change = match previous_version {
            _ if !is_changed => String::new(),
            Some(previous) if *previous != pinned.version => format!("was {previous}"),
            Some(_) => "pinned again".to_owned(),
            None => "new".to_owned(),
        };
        let requested = pinned.requested.clone().unwrap_or("-".to_owned());
        [pinned.release.clone(), pinned.chart.clone(), requested, pinned.version.clone(), change]
    };
    table(["RELEASE", "CHART", "REQUESTED", "VERSION", "CHANGE"], charts.iter().map(row))
}

pub(crate) fn outdated(charts: &[Outdated]) -> String {
    if charts.is_empty() {
        return "No chart has a newer version.".to_owned();
    }
    let row = |Outdated { release, chart, requested, current, allowed, latest }: &Outdated| {
        [release, chart, requested.as_deref().unwrap_or("-"), current, allowed, latest]
            .map(str::to_owned)
    };
    table(["RELEASE", "CHART", "REQUESTED", "CURRENT", "ALLOWED", "LATEST"], charts.iter().map(row))
}
