//! A stack: its releases, and how far its last run has come with each.

use std::collections::BTreeSet;

use axum::http::StatusCode;
use maud::html;
use trimtab_release::{Category, State, monitor::ReleaseView};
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

/// What the run has left undone says more than that an earlier revision is ready, or that there is none.
fn node(found: &Found<'_>, run: Option<&LastRun>) -> Node {
    let view = if let Found::Release(view) = found { Some(*view) } else { None };
    let status = view.map(|view| &view.status);
    let run = run.map(|run| run.clone().in_view_of(status)).filter(|run| run.is_unfinished(status));
    let (state, own_label) = match found {
        Found::Release(view) => (view.assessment.state, state_label(&view.assessment)),
        Found::Nothing(state) => (*state, state.to_string()),
    };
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

/// Such as "2 of 6 releases are ready: 1 failing, 3 waiting."
fn summary(nodes: &Nodes) -> String {
    let count = |tone| nodes.values().filter(|node| node.tone == tone).count();
    let others =
        Tone::OF_RELEASES.into_iter().filter(|tone| *tone != Tone::Ready && count(*tone) > 0);
    let others = String::from_iter(others.map(|tone| format!(", {} {}", count(tone), tone.name())));
    format!("{} of {} ready{others}", count(Tone::Ready), show::plural(nodes.len(), "release"))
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
    let body = html! {
        nav.crumbs aria-label="Breadcrumbs" { a href="/" { "Releases" } " / Stack" }
        h1 { (stack_label(name)) }
        dl #facts .facts {
            (fact("Releases", Some(summary(&nodes))))
            (fact("Last run with a change", began.map(time)))
            @for sync in syncs { (fact("Sync", Some(sync_link(sync)))) }
        }
        (limits(site))
        (graph(&nodes))
        @if !members.is_empty() { h2 { "As they run now" } (table(site, &members)) }
    };
    Content::new(stack_label(name), body)
}
