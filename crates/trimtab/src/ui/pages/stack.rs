//! A stack: its releases, and how far its last run has come with each.

use std::collections::BTreeSet;

use axum::http::StatusCode;
use maud::html;
use trimtab_release::{Category, State, Status, monitor::ReleaseView};
use trimtab_rollout::identity::ReleaseId;
use trimtab_stack::{LastRun, RunState, StackName};

use super::{
    Content,
    graph::{Node, Nodes, graph},
    parts::{Tone, chart, fact, stack_label, state_label, sync_link, time},
    releases::{limits, sort, table},
};
use crate::{
    show::{
        self,
        releases::{chart_change, chart_name},
    },
    ui::{Site, site::stack_of},
};

/// A release as it is, or what stands for one that is not to be seen.
enum Found<'a> {
    Release(&'a ReleaseView),
    /// Why there is nothing to see.
    Nothing(State),
}

impl Found<'_> {
    fn state(&self) -> State {
        match self {
            Self::Release(view) => view.assessment.state,
            Self::Nothing(state) => *state,
        }
    }

    fn status(&self) -> Option<&Status> {
        if let Self::Release(view) = self { Some(&view.status) } else { None }
    }

    /// The release's entry in the last run, if that has left something undone that still is.
    fn unfinished(&self, run: Option<&LastRun>) -> Option<LastRun> {
        Some(run?.clone().in_view_of(self.status())).filter(|run| run.is_unfinished(self.status()))
    }
}

/// What the run has left undone says more than that an earlier revision is ready, or that there is none.
fn node(found: &Found<'_>, run: Option<&LastRun>) -> Node {
    let view = if let Found::Release(view) = found { Some(*view) } else { None };
    let (state, status, run) = (found.state(), found.status(), found.unfinished(run));
    let own_label = view.map_or_else(|| state.to_string(), |view| state_label(&view.assessment));
    let is_idle = state.category() == Category::Ready
        || matches!(state, State::Drifted | State::NotInstalled);
    let (tone, label, note) = match &run {
        Some(run) if is_idle => {
            let tone = if run.state == RunState::Failed { Tone::Failing } else { Tone::Waiting };
            let behind =
                run.behind.as_ref().map(|other| format!(" behind {other}")).unwrap_or_default();
            let own = status
                .and_then(|status| status.revision)
                .map_or(own_label.clone(), |number| format!("revision {number} is {own_label}"));
            (tone, format!("{:?}{behind}", run.state), Some(own))
        }
        Some(run) if run.state == RunState::Skipped => {
            (state.into(), own_label, Some(show::stack::last_run(run)))
        }
        _ => (
            state.into(),
            own_label,
            (state == State::NotAllowed).then(|| "You may not see it".to_owned()),
        ),
    };
    let own_chart = status.and_then(|status| chart(status.latest()?));
    let chart = match run.as_ref().and_then(|run| run.chart.as_ref()) {
        Some(next) => Some(chart_change(own_chart, Some(chart_name(next)))),
        None => own_chart,
    };
    let stored =
        view.and_then(|view| view.stack.as_ref()).into_iter().flat_map(|stack| &stack.needs);
    let needs = run.map_or_else(|| stored.flat_map(|need| need.parse()).collect(), |run| run.needs);
    Node { needs, tone, label, note, chart }
}

/// Such as "2 of 6 releases ready, 1 failing, 3 waiting", by what the releases run now.
fn summary(states: &[State]) -> String {
    let count = |tone| states.iter().filter(|state| Tone::from(**state) == tone).count();
    let others =
        Tone::OF_RELEASES.into_iter().filter(|tone| *tone != Tone::Ready && count(*tone) > 0);
    let others = String::from_iter(others.map(|tone| format!(", {} {}", count(tone), tone.name())));
    format!("{} of {} ready{others}", count(Tone::Ready), show::plural(states.len(), "release"))
}

/// Such as "1 failed, 2 skipped". It is `None` if the run has left nothing undone.
fn undone(runs: &[LastRun]) -> Option<String> {
    let words = [
        (RunState::Failed, "failed"),
        (RunState::Skipped, "skipped"),
        (RunState::AwaitingApproval, "awaiting approval"),
        (RunState::Observed, "observed"),
        (RunState::Waiting, "waiting, unless the run was cut off"),
    ];
    let counts = Vec::from_iter(words.into_iter().filter_map(|(state, word)| {
        let count = runs.iter().filter(|run| run.state == state).count();
        (count > 0).then(|| format!("{count} {word}"))
    }));
    (!counts.is_empty()).then(|| counts.join(", "))
}

pub(super) fn stack(site: &Site, name: &StackName) -> Content {
    let (all, runs) = (site.monitor.all(), site.runs().remove(name).unwrap_or_default());
    let is_member =
        |view: &&ReleaseView| view.stack.as_ref().is_some_and(|stack| stack_of(stack) == *name);
    let mut members = Vec::from_iter(all.iter().flatten().filter(is_member));
    sort(&mut members);
    let find = |id: &ReleaseId| match all.iter().flatten().find(|view| view.id == *id) {
        Some(view) => Found::Release(view),
        None if !site.monitor.follows(id.namespace()) => Found::Nothing(State::NotAllowed),
        None if site.monitor.outage().is_some() => Found::Nothing(State::Stale),
        None if site.monitor.release(id).is_some() => Found::Nothing(State::CannotBeChecked),
        None => Found::Nothing(State::NotInstalled),
    };

    let mut nodes = Nodes::from_iter(
        members
            .iter()
            .map(|view| (view.id.clone(), node(&Found::Release(view), runs.get(&view.id)))),
    );
    // An entry of an earlier run may be of a release that has left the file before it was ever installed.
    let began = runs.values().map(|run| run.at).max();
    for (id, run) in runs.iter().filter(|(_, run)| Some(run.at) == began && run.is_unfinished(None))
    {
        nodes.entry(id.clone()).or_insert_with(|| node(&find(id), Some(run)));
    }
    if nodes.is_empty() {
        let why = html! { p { "No release that you may see belongs to it." } };
        return Content::empty(
            StatusCode::NOT_FOUND,
            &format!("There is no stack {}", stack_label(name)),
            why,
        );
    }
    for need in BTreeSet::from_iter(nodes.values().flat_map(|node| node.needs.clone())) {
        nodes
            .entry(need)
            .or_insert_with_key(|need| Node { needs: Vec::new(), ..node(&find(need), None) });
    }

    let syncs = BTreeSet::from_iter(
        members.iter().filter_map(|view| Some(&view.stack.as_ref()?.sync.as_ref()?.name)),
    );
    let states = Vec::from_iter(nodes.keys().map(|id| find(id).state()));
    let unfinished =
        Vec::from_iter(nodes.keys().filter_map(|id| find(id).unfinished(runs.get(id))));
    let body = html! {
        nav.crumbs aria-label="Breadcrumbs" { a href="/" { "Releases" } " / Stack" }
        h1 { (stack_label(name)) }
        dl #facts .facts {
            (fact("Releases", Some(summary(&states))))
            (fact("Last run with a change", began.map(time)))
            (fact("Not rolled out by it", undone(&unfinished)))
            @for sync in syncs { (fact("Sync", Some(sync_link(sync)))) }
        }
        (limits(site))
        (graph(&nodes))
        @if !members.is_empty() { h2 { "As they run now" } (table(site, &members)) }
    };
    Content::new(stack_label(name), body)
}
