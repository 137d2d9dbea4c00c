//! A release's revisions as a timeline, and the difference between two.

use maud::{Markup, html};
use trimtab_release::{RevisionStatus, Status, monitor::ReleaseView};

use super::parts::{Tone, badge, chart, command, review, text, time, words};
use crate::{
    show::{RevisionState, releases::rollback},
    ui::{
        Site,
        route::{Focus, Route, Tab},
    },
};

/// The two revisions that a diff is of: by default the last, and the one before it.
pub(in crate::ui) fn compared(status: &Status, focus: &Focus) -> Option<(i64, i64)> {
    let mut numbers = status.revisions.iter().rev().map(|revision| revision.revision);
    let to = focus.to.or(numbers.clone().next())?;
    Some((focus.from.or_else(|| numbers.find(|number| *number < to))?, to))
}

fn state_label(status: &Status, revision: &RevisionStatus) -> (Tone, String) {
    match RevisionState::of(revision) {
        RevisionState::Serving => (Tone::Ready, "Serving".to_owned()),
        RevisionState::Replaced => (Tone::Quiet, "Rolled out, and replaced".to_owned()),
        RevisionState::Failed => (Tone::Failing, "Failed".to_owned()),
        RevisionState::Incomplete if status.revision == Some(revision.revision) => {
            (Tone::of(status), words(&revision.reason))
        }
        RevisionState::Incomplete => (Tone::Quiet, "Never completed".to_owned()),
    }
}

fn entry(site: &Site, status: &Status, revision: &RevisionStatus) -> Markup {
    let (id, number, (tone, label)) =
        (status.id(), revision.revision, state_label(status, revision));
    let focus = Focus { to: Some(number), ..Tab::Diff.into() };
    let operation =
        rollback(revision).map(|rollback| format!("↩ {rollback}")).or(revision.operation.clone());
    html! {
        li class=(tone.name()) id={ "revision-" (number) } {
            header {
                h3 { "Revision " (number) }
                (badge(tone, label))
                @if let Some(operation) = operation { span.operation { (text(operation)) } }
            }
            p.muted {
                @if let Some(created) = &revision.created_at { (time(created.0)) }
                @if let Some(user) = &revision.applied_by { " by " (text(user)) }
                @if let Some(chart) = chart(revision) { " · " (chart) }
                @if let Some((from, _)) = compared(status, &focus) {
                    " · " a href=(Route::release(&id, Focus { from: Some(from), ..focus }).href()) { "What changed since " (from) }
                }
            }
            @if let Some(message) = &revision.message { p.message { (text(message)) } }
            @if let Some(failure) = &revision.failure { p.failure { (text(failure)) } }
            @if revision.completed_at.is_some() && status.revision != Some(number) {
                details { summary { "Roll back to it" } (command(site, &["rollback", &id, &number.to_string()])) }
            }
        }
    }
}

pub(super) fn timeline(site: &Site, status: &Status) -> Markup {
    html! {
        @if status.revisions.is_empty() { div.empty { h2 { "It has no revision yet" } } }
        ol #timeline .timeline { @for revision in status.revisions.iter().rev() { (entry(site, status, revision)) } }
    }
}

pub(super) fn diff(
    view: &ReleaseView,
    focus: &Focus,
    read: Option<&Result<Markup, String>>,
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
        form #filters .filters {
            input type="hidden" name="view" value="diff";
            (choice("from", "From", from))
            (choice("to", "to", to))
            noscript { button { "Compare" } }
        }
        (review(view, read))
    }
}
