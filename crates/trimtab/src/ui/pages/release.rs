//! One release: its head, what is in its way, and its phases.

use maud::{Markup, html};
use trimtab_kit::conditions::{Reason, find};
use trimtab_release::{
    ApiScope, Cause, RevisionStatus, Status,
    monitor::{Basis, Inspector, ReleaseView},
};
use trimtab_rollout::api::{Available, Mode, ObservedPhase, PhaseStatus, Progressing};

use super::{
    Content, history, objects,
    parts::{Tone, badge, chart, command, notice, review, state_badge, text, time, words},
    releases::latest,
};
use crate::{
    show::{
        State,
        releases::{guard, pause},
    },
    ui::{
        Site,
        route::{Focus, Route, StackName, Tab},
    },
};

const STEPS_SHOWN: usize = 10;

/// What has been read for this page alone. Each field is `None` until its read is done.
#[derive(Clone, Copy)]
pub(in crate::ui) struct Details<'a> {
    pub(in crate::ui) inspector: Option<&'a Inspector>,
    pub(in crate::ui) review: Option<&'a Result<Markup, String>>,
}

/// Whether a plan waits for a person.
pub(in crate::ui) fn has_plan(status: &Status) -> bool {
    status.held_losses.is_some()
        || State::of(status) == State::AwaitingApproval
        || status.mode == Mode::Observe && status.pending_count > 0
}

fn head(view: &ReleaseView, focus: &Focus) -> Markup {
    let (status, revision) = (&view.status, latest(view));
    let available =
        find(&status.conditions, Available::TYPE).map(|condition| condition.status != "False");
    let tab = |label: &str, tab: Option<Tab>| {
        let href = Route::release(&status.id(), Focus { view: tab, ..Focus::default() }).href();
        html! { a id={ "tab-" (label.to_lowercase()) } href=(href) aria-current=[(focus.view == tab).then_some("page")] { (label) } }
    };
    let fact = |name: &str, value: Option<Markup>| html! { @if let Some(value) = value { div { dt { (name) } dd { (value) } } } };
    let plain = |value: Option<String>| value.map(|value| html! { (text(value)) });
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
            @if let Some(stack) = &view.stack { " / " (StackName::of(stack).link()) }
        }
        div.heading { h1 { (text(status.id())) } span #state { (state_badge(status)) } }
        dl.facts {
            (fact("Revision", plain(revision.map(|revision| revision.revision.to_string()))))
            (fact("Serving", plain(Some(serving))))
            (fact("Namespace", plain(status.namespace.as_ref().map(|namespace| format!("{namespace}{scope}")))))
            (fact("Chart", plain(revision.and_then(chart))))
            (fact("Applied", applied.map(|(at, by)| html! { (time(at.0)) @if let Some(by) = by { " by " (text(by)) } })))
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

fn cause(view: &ReleaseView, cause: &Cause) -> Markup {
    let name = cause.object.to_string();
    let is_workload = view
        .objects()
        .into_iter()
        .flatten()
        .any(|object| object.name == cause.object && object.is_workload);
    let href =
        Route::release(&view.status.id(), Focus { open: Some(name.clone()), ..Focus::default() })
            .href();
    html! {
        div.cause id={ "cause-" (name) } {
            p { strong { (text(&name)) } @if is_workload { " · " a href={ (href) "#pods" } { "Open its Pods" } } }
            p { (text(&cause.text)) }
            @if let Some(log) = &cause.log { pre.log tabindex="0" aria-label="The end of its log" { (text(log)) } }
        }
    }
}

/// Why the release is not where it should be, and the ways out.
fn trouble(site: &Site, view: &ReleaseView, causes: &[Cause]) -> Option<Markup> {
    let (status, revision) = (&view.status, latest(view));
    let tone = if causes.is_empty() { Tone::of(status) } else { Tone::Failing };
    let progressing =
        find(&status.conditions, Progressing::TYPE).map(|condition| &condition.message);
    let detail = revision
        .map(|revision| &revision.detail)
        .filter(|_| State::of(status) != State::Pending || status.newest().is_some());
    let is_rolling = status.newest().is_some_and(|newest| newest.completed_at.is_none());
    let title = match (tone, is_rolling) {
        _ if State::of(status) == State::CannotBeChecked => "Why it cannot be checked",
        (Tone::Failing, true) => "Why the rollout is stuck",
        (Tone::Failing, false) => "What is wrong",
        (Tone::Progressing, _) => "What it waits for",
        _ => return None,
    };
    let body = html! {
        @for found in causes { (cause(view, found)) }
        @if let Some(message) = detail.or(progressing) { p.muted[!causes.is_empty()] { (text(message)) } }
        @if let Some(failure) = revision.and_then(|revision| revision.failure.as_ref()).filter(|_| is_rolling && causes.is_empty()) {
            p.muted { "When it was applied: " (text(failure)) }
        }
        @if view.basis == Basis::Objects { p { "No controller serves this release, so only the next " code { "trimtab apply" } " writes to it." } }
        @if let Some(serving) = status.serving_revision.filter(|_| is_rolling && tone == Tone::Failing) {
            p { "Revision " (serving) " serves until this one completes. To go back to it:" }
            (command(site, &["rollback", &status.id()]))
        }
    };
    Some(notice(tone, title, body))
}

fn steps(steps: &[String], count: i32) -> Markup {
    let more = usize::try_from(count).unwrap_or(0).saturating_sub(steps.len().min(STEPS_SHOWN));
    html! {
        ul.steps {
            @for step in steps.iter().take(STEPS_SHOWN) { li { (text(step)) } }
            @if more > 0 { li.muted { "and " (more) " more" } }
        }
    }
}

/// What waits for a person, and the command that lets it go on.
fn holds(site: &Site, status: &Status, focus: &Focus) -> Markup {
    let id = status.id();
    let is_plan = focus.view == Some(Tab::Plan);
    let pending = html! { @if !is_plan { (steps(&status.pending, status.pending_count)) } };
    let review = html! { @if !is_plan { p { a href=(Route::release(&id, Tab::Plan).href()) { "Review the plan" } } } };
    html! {
        @if let Some(held) = &status.held_losses {
            (notice(Tone::Failing, "Held, because data would be lost", html! {
                (steps(&held.steps, held.count)) (review) p { "To allow exactly this:" } (command(site, &["approve", &id, &held.hash]))
            }))
        }
        @if let Some(hash) = status.plan_hash.as_ref().filter(|_| State::of(status) == State::AwaitingApproval) {
            (notice(Tone::Waiting, "A plan awaits approval", html! { (pending) (review) p { "To go ahead:" } (command(site, &["approve", &id, hash])) }))
        }
        @if status.mode == Mode::Observe {
            (notice(Tone::Waiting, "It is in Observe mode, so nothing is written", html! { (pending) @if has_plan(status) { (review) } }))
        }
        @if let Some(until) = &status.paused {
            (notice(Tone::Waiting, format_args!("The release is {}, so nothing is written", pause(until)), html! { (pending) (command(site, &["resume", &id])) }))
        }
        @for (object, until) in &status.paused_objects {
            (notice(Tone::Waiting, format_args!("{object} is {}", pause(until)), resumption(site, &id, object)))
        }
    }
}

/// `object` is an id such as `Deployment.apps/shop/web`.
fn resumption(site: &Site, release: &str, object: &str) -> Markup {
    let [kind, namespace, name] = object.splitn(3, '/').collect::<Vec<_>>()[..] else {
        return html! {};
    };
    let reference = format!("{kind}/{name}");
    let place = ["-n", namespace].into_iter().filter(|_| !namespace.is_empty());
    command(site, &Vec::from_iter(["resume", release, &reference].into_iter().chain(place)))
}

fn phase(id: &str, phase: &ObservedPhase, focus: &Focus, is_gate: bool) -> Markup {
    let tone = match phase.status {
        PhaseStatus::Ready => Tone::Ready,
        PhaseStatus::Reconciling | PhaseStatus::Stabilizing | PhaseStatus::Archiving => {
            Tone::Progressing
        }
        PhaseStatus::Pending | PhaseStatus::Superseded | PhaseStatus::Archived => Tone::Quiet,
        _ => Tone::Failing,
    };
    let is_chosen = focus.phase == phase.name;
    let chosen = if is_chosen { String::new() } else { phase.name.clone() };
    let href = Route::release(id, Focus { phase: chosen, ..Focus::default() }).href();
    html! {
        li class=(tone.name()) id={ "phase-" (phase.name) } {
            a href=(href) aria-current=[is_chosen.then_some("true")] {
                strong { (text(&phase.name)) }
                (badge(tone, words(&format!("{:?}", phase.status))))
                @if let Some(counts) = phase.object_counts {
                    progress value=(counts.ready) max=(counts.total.max(1)) aria-hidden="true" {}
                    span.muted { (counts.ready) " of " (counts.total) " ready" }
                }
                @if is_gate { span.gate { "The rollout waits here" } }
            }
        }
    }
}

fn phases(id: &str, revision: &RevisionStatus, focus: &Focus) -> Markup {
    let gate = revision
        .phases
        .iter()
        .position(|phase| phase.status != PhaseStatus::Ready)
        .filter(|_| revision.completed_at.is_none());
    html! {
        section #phases {
            h2 { "Phases of revision " (revision.revision) }
            @if let Some(message) = &revision.message { p.message { (text(message)) } }
            ol.phases { @for (at, observed) in revision.phases.iter().enumerate() { (phase(id, observed, focus, gate == Some(at))) } }
        }
    }
}

pub(in crate::ui) fn release(
    site: &Site,
    view: &ReleaseView,
    focus: &Focus,
    details: Details<'_>,
) -> Content {
    let (status, id) = (&view.status, view.status.id());
    let causes = details.inspector.map_or(&[][..], |inspector| &inspector.causes);
    let body = html! {
        (head(view, focus))
        div #notices {
            @if let Basis::Stored(why) = &view.basis {
                (notice(Tone::Waiting, "This is the status that was last stored", html! {
                    p { "It may be out of date: " (text(why)) "." @if let Some(at) = &status.as_of { " It last changed " (time(at.0)) "." } }
                }))
            }
            @if view.basis == Basis::Loading { p.muted { "This is the status that was last stored. Its objects are being read…" } }
            @if focus.view.is_none() && status.held_losses.is_none() { (trouble(site, view, causes).unwrap_or_default()) }
            @if matches!(focus.view, None | Some(Tab::Plan)) { (holds(site, status, focus)) }
        }
        @match focus.view {
            None => @if let Some(revision) = latest(view) {
                (phases(&id, revision, focus))
                (objects::section(view, revision, focus, details.inspector))
            },
            Some(Tab::History) => (history::timeline(site, status)),
            Some(Tab::Diff) => (history::diff(view, focus, details.review)),
            Some(Tab::Plan) if has_plan(status) => (review(view, details.review)),
            Some(Tab::Plan) => div.empty { h2 { "No plan waits" } p { "It has been approved, or replaced." } },
        }
    };
    Content::new(format!("{} {id}", Tone::of(status).sign()), body)
}
