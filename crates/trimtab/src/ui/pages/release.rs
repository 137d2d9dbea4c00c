//! One release: its head and its phases.

use maud::{Markup, html};
use trimtab_kit::conditions::{Reason, find};
use trimtab_release::{
    ApiScope, RevisionStatus,
    monitor::{Basis, ReleaseView},
};
use trimtab_rollout::{
    api::{Available, Mode, ObservedPhase, PhaseStatus},
    identity::ReleaseId,
};

use super::{
    Content, history,
    notices::{self, has_plan},
    objects,
    parts::{Tone, badge, chart, fact, review, stack_link, state_badges, sync_link, text, time},
};
use crate::{
    show::releases::guard,
    ui::{
        Site,
        question::Answer,
        route::{Focus, Route, Tab},
        site::stack_of,
    },
};

fn head(view: &ReleaseView, focus: &Focus) -> Markup {
    let (status, revision) = (&view.status, view.status.latest());
    let available =
        find(&status.conditions, Available::TYPE).map(|condition| condition.status != "False");
    let tab = |label: &str, tab: Option<Tab>| {
        let href = Route::release(&view.id, Focus { view: tab, ..Focus::default() }).href();
        html! { a id={ "tab-" (label.to_lowercase()) } href=(href) aria-current=[(focus.view == tab).then_some("page")] { (label) } }
    };
    let plain = |value: Option<String>| value.map(text);
    let sync = view.stack.as_ref().and_then(|stack| stack.sync.as_ref());
    let scope = if status.scope == ApiScope::Cluster { " (cluster-wide)" } else { "" };
    let applied =
        revision.and_then(|revision| Some((revision.created_at.as_ref()?, &revision.applied_by)));
    let serving = match (status.serving_revision, available) {
        (Some(number), Some(false)) => format!("Revision {number}, not available"),
        (Some(number), _) => format!("Revision {number}"),
        (None, _) => "Nothing yet".to_owned(),
    };
    html! {
        nav.crumbs aria-label="Breadcrumbs" {
            a href="/" { "Releases" }
            @if let Some(stack) = &view.stack { " / " (stack_link(&stack_of(stack))) }
        }
        div #heading .heading { h1 { (text(status.id())) } span #state { (state_badges(view)) } }
        dl #facts .facts {
            (fact("Revision", plain(revision.map(|revision| revision.revision.to_string()))))
            (fact("Serving", plain(Some(serving))))
            (fact("Namespace", plain(status.namespace.as_ref().map(|namespace| format!("{namespace}{scope}")))))
            (fact("Chart", plain(revision.and_then(chart))))
            (fact("Applied", applied.map(|(at, by)| html! { (time(at.0)) @if let Some(by) = by { " by " (text(by)) } })))
            (fact("Sync", sync.map(|mark| sync_link(&mark.name))))
            (fact("Mode", plain((status.mode != Mode::Enforce).then(|| status.mode.as_str().to_owned()))))
            (fact("Data", plain(guard(status))))
            (fact("Controller", plain(match view.basis {
                Basis::Controller => Some("Running".to_owned()),
                Basis::Objects => Some("None, so only apply repairs it".to_owned()),
                _ => None,
            })))
        }
        nav.tabs aria-label="Views" {
            (tab("Overview", None))
            (tab("History", Some(Tab::History)))
            (tab("Diff", Some(Tab::Diff)))
            @if has_plan(status) || focus.view == Some(Tab::Plan) { (tab("Plan", Some(Tab::Plan))) }
        }
    }
}

fn phase(id: &ReleaseId, phase: &ObservedPhase, focus: &Focus, is_gate: bool) -> Markup {
    let tone = match phase.status {
        PhaseStatus::Ready => Tone::Ready,
        PhaseStatus::Reconciling | PhaseStatus::Stabilizing | PhaseStatus::Archiving => {
            Tone::Progressing
        }
        PhaseStatus::Pending | PhaseStatus::Superseded | PhaseStatus::Archived => Tone::Quiet,
        PhaseStatus::Unknown => Tone::Unknown,
        PhaseStatus::PreconditionsNotMet | PhaseStatus::InvalidSpecification => Tone::Failing,
    };
    let is_chosen = focus.phase == phase.name;
    let chosen = if is_chosen { String::new() } else { phase.name.clone() };
    let href = Route::release(id, Focus { phase: chosen, ..Focus::default() }).href();
    html! {
        li class=(tone.name()) id={ "phase-" (phase.name) } {
            a href=(href) aria-current=[is_chosen.then_some("true")] {
                strong { (text(&phase.name)) }
                (badge(tone, format!("{:?}", phase.status)))
                @if let Some(counts) = phase.object_counts {
                    progress value=(counts.ready) max=(counts.total.max(1)) aria-hidden="true" {}
                    span.muted { (counts.ready) " of " (counts.total) " ready" }
                }
                @if is_gate { span.gate { "The rollout waits here" } }
            }
        }
    }
}

fn phases(id: &ReleaseId, revision: &RevisionStatus, focus: &Focus) -> Markup {
    let gate = revision
        .phases
        .iter()
        .position(|phase| phase.status != PhaseStatus::Ready && phase.completed_at.is_none())
        .filter(|_| revision.completed_at.is_none());
    html! {
        section #phases {
            h2 { "Phases of revision " (revision.revision) }
            @if let Some(message) = &revision.message { p.message { (text(message)) } }
            ol.phases { @for (at, observed) in revision.phases.iter().enumerate() { (phase(id, observed, focus, gate == Some(at))) } }
        }
    }
}

pub(super) fn release(
    site: &Site,
    view: &ReleaseView,
    focus: &Focus,
    answer: Option<&Answer>,
) -> Content {
    let (status, id) = (&view.status, &view.id);
    let body = html! {
        (head(view, focus))
        (notices::all(site, view, focus))
        @match focus.view {
            None => @if let Some(revision) = status.latest() {
                // What was last stored must not look current.
                div #overview class=[status.as_of.as_ref().map(|_| "stale")] {
                    (phases(id, revision, focus))
                    (objects::section(site, view, revision, focus, answer))
                }
            },
            Some(Tab::History) => (history::timeline(site, view)),
            Some(Tab::Diff) => (history::diff(site, view, focus, answer)),
            Some(Tab::Plan) if has_plan(status) => (review(site, id.namespace(), answer)),
            Some(Tab::Plan) => div.empty { h2 { "No plan waits" } p { @if status.paused.is_some() { "The release is paused. A plan that needs approval shows once it is resumed." } @else { "It has been approved, or replaced." } } },
        }
    };
    Content::new(format!("{} {id}", Tone::from(view.assessment.state).sign()), body)
}
