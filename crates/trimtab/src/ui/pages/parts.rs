//! What several pages are made of.

use std::fmt::Display;

use jiff::Timestamp;
use maud::{Markup, html};
use trimtab_release::{
    RevisionStatus, Status,
    monitor::{Membership, ReleaseView},
};

use crate::{
    show::{self, State},
    ui::{
        Site,
        route::{Route, StackName},
    },
};

pub(super) const ROWS: usize = 100;

/// Text from the cluster, with the characters spelt out that would hide or reorder it.
pub(super) fn text(text: impl Display) -> String {
    show::clean_lines(text)
}

/// How much something needs a person, the most first. Each has a shape as well as a colour.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Tone {
    Failing,
    Progressing,
    Waiting,
    Ready,
    Quiet,
}

impl Tone {
    /// The tones that a release can have.
    pub(super) const OF_RELEASES: [Self; 4] =
        [Self::Failing, Self::Progressing, Self::Waiting, Self::Ready];

    pub(super) fn of(status: &Status) -> Self {
        match State::of(status) {
            State::Ready if !has_pause(status) => Self::Ready,
            State::Ready
            | State::AwaitingApproval
            | State::Observing
            | State::Archived
            | State::CannotBeChecked => Self::Waiting,
            State::Pending | State::Progressing if status.paused.is_some() => Self::Waiting,
            _ if is_stuck(status) => Self::Failing,
            State::Pending | State::Progressing | State::Deleting => Self::Progressing,
            _ => Self::Failing,
        }
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Failing => "failing",
            Self::Progressing => "progressing",
            Self::Waiting => "waiting",
            Self::Ready => "ready",
            Self::Quiet => "quiet",
        }
    }

    pub(super) fn sign(self) -> &'static str {
        match self {
            Self::Failing => "✕",
            Self::Progressing => "◐",
            Self::Waiting => "◆",
            Self::Ready => "✓",
            Self::Quiet => "○",
        }
    }
}

/// Whether the rollout goes on, though the command that started it has given up.
fn is_stuck(status: &Status) -> bool {
    State::of(status) == State::Progressing
        && status
            .newest()
            .is_some_and(|newest| newest.failure.is_some() && newest.completed_at.is_none())
}

/// `AwaitingApproval` as `Awaiting approval`.
pub(super) fn words(reason: &str) -> String {
    let spaced = |(at, letter): (usize, char)| match letter {
        'A'..='Z' if at > 0 => format!(" {}", letter.to_ascii_lowercase()),
        other => other.to_string(),
    };
    text(String::from_iter(reason.char_indices().map(spaced)))
}

/// Whether the release or any of its objects is paused.
fn has_pause(status: &Status) -> bool {
    status.paused.is_some() || !status.paused_objects.is_empty()
}

pub(super) fn badge(tone: Tone, label: impl Display) -> Markup {
    html! { span class={ "badge " (tone.name()) } { span aria-hidden="true" { (tone.sign()) } (text(label)) } }
}

pub(super) fn state_label(status: &Status) -> String {
    words(if is_stuck(status) { "Stuck" } else { State::of(status).as_str() })
        + if has_pause(status) { ", paused" } else { "" }
}

pub(super) fn state_badge(status: &Status) -> Markup {
    badge(Tone::of(status), state_label(status))
}

pub(super) fn notice(tone: Tone, title: impl Display, body: Markup) -> Markup {
    html! {
        section class={ "notice " (tone.name()) } {
            h2 { span aria-hidden="true" { (tone.sign()) } (text(title)) }
            (body)
        }
    }
}

/// A timestamp, which the page's script turns into an age.
pub(super) fn time(time: Timestamp) -> Markup {
    html! { time datetime=(time) { (time.strftime("%F %T UTC")) } }
}

/// A command of trimtab's for the same cluster. Each word is quoted, since a status may hold anything.
pub(super) fn command(site: &Site, words: &[&str]) -> Markup {
    let words =
        ["trimtab"].iter().chain(words).copied().chain(site.flags.iter().map(String::as_str));
    let words = Vec::from_iter(words.map(|word| text(word).replace('\n', " ")));
    let line = shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default();
    html! { div.command { code { (line) } button.copy type="button" aria-label={ "Copy " (line) } { "Copy" } } }
}

pub(super) fn chart(revision: &RevisionStatus) -> Option<String> {
    revision.source.as_ref().map(|source| text(format_args!("{} {}", source.chart, source.version)))
}

impl StackName {
    pub(in crate::ui) fn of(membership: &Membership) -> Self {
        Self { name: membership.name.clone(), environment: membership.environment.clone() }
    }

    pub(super) fn label(&self) -> String {
        let environment = self.environment.iter().map(|environment| format!(" ({environment})"));
        text(environment.fold(self.name.clone(), |name, suffix| name + &suffix))
    }

    pub(super) fn link(&self) -> Markup {
        html! { a href=(Route::Stack(self.clone()).href()) { (self.label()) } }
    }
}

/// One page of `all`, counted from one, and the links to the others.
pub(super) fn paged<T>(
    all: &[T],
    page: Option<usize>,
    href: impl Fn(usize) -> String,
) -> (&[T], Markup) {
    let pages = all.len().div_ceil(ROWS).max(1);
    let page = page.unwrap_or(1).clamp(1, pages);
    let (start, end) = ((page - 1) * ROWS, all.len().min(page * ROWS));
    let links = html! {
        @if pages > 1 {
            nav.pages aria-label="Pages" {
                @if page > 1 { a #previous href=(href(page - 1)) { "← Previous" } }
                span.muted { (start + 1) "–" (end) " of " (all.len()) }
                @if page < pages { a #next href=(href(page + 1)) { "Next →" } }
            }
        }
    };
    (&all[start..end], links)
}

/// A drop-down list. The chosen value stays in it even if it is no longer among the options.
pub(super) fn choice(
    name: &str,
    all: &str,
    options: impl IntoIterator<Item = String>,
    chosen: &str,
) -> Markup {
    let mut options = Vec::from_iter(options);
    options.extend(
        (!chosen.is_empty() && !options.iter().any(|option| option == chosen))
            .then(|| chosen.to_owned()),
    );
    html! {
        select id=(name) name=(name) aria-label=(words(name)) {
            option value="" { (all) }
            @for option in &options { option value=(option) selected[option == chosen] { (text(option)) } }
        }
    }
}

/// Whether each word of `query` is in one of `fields`, in any case.
pub(super) fn matches(query: &str, fields: impl Fn() -> String) -> bool {
    query.trim().is_empty() || {
        let fields = fields().to_lowercase();
        query.to_lowercase().split_whitespace().all(|word| fields.contains(word))
    }
}

/// A plan or a difference, or why it is not shown.
pub(super) fn review(view: &ReleaseView, review: Option<&Result<Markup, String>>) -> Markup {
    match review {
        _ if !view.has_manifests => notice(
            Tone::Waiting,
            "You may not read its manifests",
            html! { p { "They are stored in Secrets." } },
        ),
        None => html! { p.muted { "Reading the manifests…" } },
        Some(Err(why)) => {
            notice(Tone::Failing, "This cannot be shown", html! { p { (text(why)) } })
        }
        Some(Ok(markup)) => {
            html! { section #review .card { button #unfold type="button" { "Unfold all" } (markup) } }
        }
    }
}
