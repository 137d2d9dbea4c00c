//! A rollout's progress: bars on a terminal, and a line for each change in a pipe.

use std::{collections::HashMap, io::IsTerminal};

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use trimtab_kit::conditions::Reason;
use trimtab_release::{Cause, Progress, Status};
use trimtab_rollout::{
    api::{PhaseStatus, Ready},
    planner::{Wait, removal_summary},
};

use super::{aside, clean, releases, warning};

/// Shows what a call reports, until it is dropped.
pub(crate) fn listener() -> impl FnMut(Progress<'_>) + Send {
    let is_live = std::io::stderr().is_terminal()
        && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
    let mut reporter = Reporter::default();
    reporter.screen = is_live.then(MultiProgress::new);
    move |progress| reporter.take(&progress)
}

#[derive(Default)]
struct Reporter {
    screen: Option<MultiProgress>,
    bars: HashMap<String, ProgressBar>,
    /// What was last printed of each phase, in a pipe.
    printed: HashMap<String, String>,
    /// The revision that was ready when the call began, which is no news.
    settled: Option<Option<String>>,
}

/// One line of progress.
struct Row {
    name: String,
    done: u64,
    total: u64,
    state: String,
}

impl Reporter {
    fn take(&mut self, progress: &Progress<'_>) {
        match progress {
            Progress::Warning(text) => self.above(|| warning(text)),
            Progress::Note(text) => self.above(|| aside(&clean(text))),
            Progress::Status(status) => {
                self.rows(status).into_iter().for_each(|row| self.draw(row))
            }
            // The cause is printed above the bars, since a bar has room for only a part of it.
            Progress::Cause(cause) => self.above(|| aside(&releases::cause_of_object(cause))),
            _ => {}
        }
    }

    fn above(&self, print: impl FnOnce()) {
        match &self.screen {
            Some(screen) => screen.suspend(print),
            None => print(),
        }
    }

    fn rows(&mut self, status: &Status) -> Vec<Row> {
        let newest = status.newest();
        let settled = self.settled.get_or_insert_with(|| {
            newest
                .filter(|revision| revision.completed_at.is_some())
                .map(|revision| revision.name.clone())
        });
        let mut rows = Vec::new();
        for (revision, phase) in newest
            .iter()
            .flat_map(|revision| revision.phases.iter().map(move |phase| (revision, phase)))
        {
            let name = format!("{} {}", revision.name, phase.name);
            let is_news = settled.as_ref() != Some(&revision.name)
                || phase.status != PhaseStatus::Ready
                || self.printed.contains_key(&name);
            let counts = phase.object_counts.unwrap_or_default();
            let in_the_way = |cause: &&Cause| {
                phase.object_details.iter().any(|detail| cause.object == detail.into())
            };
            let state = match (phase.status, status.causes.iter().find(in_the_way)) {
                (PhaseStatus::Pending, _) if self.screen.is_none() => continue,
                (PhaseStatus::Pending, _) => "pending".to_owned(),
                (PhaseStatus::Ready, _) => "ready".to_owned(),
                (_, Some(cause)) if self.screen.is_some() => {
                    format!("{}: {}", cause.object, cause.text)
                }
                // The objects that are still to be written change with each batch.
                _ if Wait::of_phase(phase) == Wait::Routine => "writing".to_owned(),
                _ => phase.message.clone(),
            };
            let done = counts.ready.unsigned_abs().into();
            let total = counts.total.unsigned_abs().into();
            rows.extend((is_news && total > 0).then_some(Row { name, done, total, state }));
        }
        for revision in
            status.revisions.iter().filter(|revision| revision.reason == Ready::Archiving.as_str())
        {
            rows.push(Row {
                name: revision.name.clone(),
                done: 0,
                total: 0,
                state: removal_summary(&revision.detail).to_owned(),
            });
        }
        rows
    }

    fn draw(&mut self, Row { name, done, total, state }: Row) {
        let state = clean(state).replace('\n', " ");
        let line = if total == 0 {
            format!("{name}: {state}")
        } else {
            format!("{name}: {done}/{total} {state}")
        };
        if self.printed.insert(name.clone(), line.clone()).as_ref() == Some(&line) {
            return;
        }
        let Some(screen) = &self.screen else { return aside(&line) };
        let bar = self.bars.entry(name.clone()).or_insert_with(|| {
            let template = if total == 0 {
                "{prefix:28} {wide_msg}"
            } else {
                "{prefix:28} {bar:20.green} {pos:>4}/{len:4} {wide_msg}"
            };
            let style = ProgressStyle::with_template(template)
                .unwrap_or_else(|_| ProgressStyle::default_bar());
            screen.add(ProgressBar::new(total).with_style(style).with_prefix(name))
        });
        bar.set_length(total);
        bar.set_position(done);
        bar.set_message(state);
    }
}

impl Drop for Reporter {
    fn drop(&mut self) {
        for bar in self.bars.values() {
            if bar.length() == Some(0) { bar.finish_and_clear() } else { bar.abandon() }
        }
    }
}
