//! A release's revisions as a timeline, and the difference between two.

use maud::{Markup, html};
use trimtab_release::{RevisionState, RevisionStatus, State, Status, monitor::ReleaseView};
use trimtab_sync::api::short;

use super::{
    notices::{self, can_roll_back},
    parts::{Tone, badge, chart, message, review, text, time},
};
use crate::{
    show::releases::{revision_state, rollback, troubles},
    ui::{
        Site,
        question::Answer,
        route::{Focus, Route, Tab},
    },
};

/// The two revisions that a diff is of: by default the last, and the one before it.
pub(in crate::ui) fn compared(status: &Status, focus: &Focus) -> Option<(i64, i64)> {
    let mut numbers = status.revisions.iter().rev().map(|revision| revision.revision);
    let to = focus.to.or(numbers.clone().next())?;
    Some((focus.from.or_else(|| numbers.find(|number| *number < to))?, to))
}

fn tone(state: RevisionState, of_release: State) -> Tone {
    match state {
        RevisionState::Unfinished(state) | RevisionState::Serving(Some(state)) => state.into(),
        RevisionState::Serving(None) if of_release == State::Ready => Tone::Ready,
        RevisionState::Failed => Tone::Failing,
        RevisionState::Serving(None) | RevisionState::Superseded | RevisionState::Archived => {
            Tone::Quiet
        }
    }
}

/// The commit that a revision was made from, as a link to its sync's page.
fn commit(view: &ReleaseView, commit: &str) -> Markup {
    let label = html! { "commit " code { (text(short(commit))) } };
    match view.stack.as_ref().and_then(|stack| stack.sync.as_ref()) {
        Some(mark) => {
            html! { a.commit href={ (Route::Sync(mark.name.clone()).href()) "#commit-" (commit) } { (label) } }
        }
        None => label,
    }
}

fn entry(site: &Site, view: &ReleaseView, revision: &RevisionStatus) -> Markup {
    let (status, id, number) = (&view.status, &view.id, revision.revision);
    let state = revision_state(status, view.assessment.state, revision);
    let tone = tone(state, view.assessment.state);
    let focus = Focus { to: Some(number), ..Tab::Diff.into() };
    let operation =
        rollback(revision).map(|rollback| format!("↩ {rollback}")).or(revision.operation.clone());
    html! {
        li class=(tone.name()) id={ "revision-" (number) } {
            header {
                h3 { "Revision " (number) }
                (badge(tone, state))
                @if let Some(operation) = operation { span.operation { (text(operation)) } }
            }
            p.muted {
                @if let Some(created) = &revision.created_at { (time(created.0)) }
                @if let Some(user) = &revision.applied_by { " by " (text(user)) }
                @if let Some(chart) = chart(revision) { " · " (chart) }
                @if let Some(id) = &revision.commit { " · " (commit(view, id)) }
                @if let Some((from, _)) = compared(status, &focus) {
                    " · " a href=(Route::release(id, Focus { from: Some(from), ..focus }).href()) { "What changed since " (from) }
                }
            }
            @if let Some(message) = &revision.message { p.message { (text(message)) } }
            @for trouble in troubles(status, &view.assessment, revision) { p.failure { (message(site, &trouble)) } }
            @if revision.completed_at.is_some() && status.revision != Some(number) && can_roll_back(status) {
                details { summary { "Roll back to it" } (notices::rollback(site, view, number)) }
            }
        }
    }
}

pub(super) fn timeline(site: &Site, view: &ReleaseView) -> Markup {
    let status = &view.status;
    html! {
        @if status.revisions.is_empty() { div.empty { h2 { "It has no revision yet" } } }
        ol #timeline .timeline { @for revision in status.revisions.iter().rev() { (entry(site, view, revision)) } }
    }
}

pub(super) fn diff(
    site: &Site,
    view: &ReleaseView,
    focus: &Focus,
    answer: Option<&Answer>,
) -> Markup {
    let status = &view.status;
    let Some((from, to)) = compared(status, focus) else {
        return html! { div.empty { h2 { "There is nothing to compare" } p { "That takes two revisions." } } };
    };
    let choice = |name: &str, label: &str, chosen: i64| {
        html! {
            label {
                (label) " "
                select id=(name) name=(name) {
                    @for revision in status.revisions.iter().rev() { option value=(revision.revision) selected[revision.revision == chosen] { "Revision " (revision.revision) } }
                }
            }
        }
    };
    html! {
        form #filters .filters autocomplete="off" {
            input type="hidden" name="view" value="diff";
            (choice("from", "From", from))
            (choice("to", "to", to))
            noscript { button { "Compare" } }
        }
        (review(site, view.id.namespace(), answer))
    }
}
