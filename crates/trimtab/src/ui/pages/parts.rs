//! What several pages are made of.

use std::fmt::Display;

use jiff::Timestamp;
use maud::{Markup, html};
use trimtab_release::{Assessment, Category, RevisionStatus, State, monitor::ReleaseView};
use trimtab_rollout::{api::SyncId, identity::ReleaseId};
use trimtab_stack::StackName;

use crate::{
    show,
    ui::{
        Site,
        question::Answer,
        route::{Focus, Route},
    },
};

pub(super) const ROWS: usize = 100;

/// Text from the cluster, with the characters spelt out that would hide or reorder it.
pub(super) fn text(text: impl Display) -> String {
    show::clean_lines(text)
}

/// A message of trimtab's, which may name a command.
pub(super) fn message(site: &Site, message: &str) -> String {
    text(site.connection.aim(message))
}

/// How much something needs a person, the most first. Each has a shape as well as a colour.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Tone {
    Failing,
    Progressing,
    Waiting,
    Unknown,
    Ready,
    Quiet,
}

impl From<State> for Tone {
    fn from(state: State) -> Self {
        match state.category() {
            Category::Failing => Self::Failing,
            Category::Progressing => Self::Progressing,
            Category::Waiting => Self::Waiting,
            Category::Unknown => Self::Unknown,
            Category::Ready => Self::Ready,
        }
    }
}

impl Tone {
    /// The tones that a release can have.
    pub(super) const OF_RELEASES: [Self; 5] =
        [Self::Failing, Self::Progressing, Self::Waiting, Self::Unknown, Self::Ready];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Failing => "failing",
            Self::Progressing => "progressing",
            Self::Waiting => "waiting",
            Self::Unknown => "unknown",
            Self::Ready => "ready",
            Self::Quiet => "quiet",
        }
    }

    pub(super) fn sign(self) -> &'static str {
        match self {
            Self::Failing => "✕",
            Self::Progressing => "◐",
            Self::Waiting => "◆",
            Self::Unknown => "?",
            Self::Ready => "✓",
            Self::Quiet => "○",
        }
    }
}

pub(super) fn badge(tone: Tone, label: impl Display) -> Markup {
    html! { span class={ "badge " (tone.name()) } { span aria-hidden="true" { (tone.sign()) } (text(label)) } }
}

/// The state, and for a stale one what it was.
pub(super) fn state_label(Assessment { state, last_known, .. }: &Assessment) -> String {
    if state == last_known { state.to_string() } else { format!("{state}, was {last_known}") }
}

/// The release's state, and whether it or any of its objects is paused.
pub(super) fn state_badges(ReleaseView { status, assessment, .. }: &ReleaseView) -> Markup {
    let has_pause = status.paused.is_some() || !status.paused_objects.is_empty();
    html! {
        (badge(assessment.state.into(), state_label(assessment)))
        @if has_pause && assessment.state != State::Paused { " " (badge(Tone::Waiting, "paused")) }
    }
}

/// One entry of a list of facts, if it has a value.
pub(super) fn fact(name: &str, value: Option<impl maud::Render>) -> Markup {
    html! { @if let Some(value) = value { div { dt { (name) } dd { (value) } } } }
}

/// A notice is known by its title, so that the reader keeps their place in it when another comes or goes.
pub(super) fn notice(tone: Tone, title: impl Display, body: Markup) -> Markup {
    let title = text(title);
    html! {
        section id={ "notice-" (title.replace(' ', "-")) } class={ "notice " (tone.name()) } {
            h2 { span aria-hidden="true" { (tone.sign()) } (title) }
            (body)
        }
    }
}

/// A timestamp, which the page's script turns into an age.
pub(super) fn time(time: Timestamp) -> Markup {
    html! { time datetime=(time) { (time.strftime("%F %T UTC")) } }
}

/// A command that changes a release or a sync of this namespace, or with `None` a cluster-wide one.
///
/// Asking the cluster for a user's rights takes a `POST`, which the view never makes. But the roles that can
/// change a release can also read its Secrets, and the role `view` can do neither.
pub(super) fn command(site: &Site, namespace: Option<&str>, words: &[&str]) -> Markup {
    if !site.monitor.has_manifests(namespace) {
        let roles =
            if namespace.is_some() { "the role edit in its namespace" } else { "the rights to it" };
        return ask_someone(roles, words);
    }
    let line = site.connection.command(words);
    html! { div.command { code { (line) } button.copy type="button" aria-label={ "Copy " (line) } { "Copy" } } }
}

/// In place of a command that the user's rights are not enough for.
pub(super) fn ask_someone(rights: &str, words: &[&str]) -> Markup {
    html! { p.muted { "Your rights are not enough for that. Ask someone who has " (rights) " to run " code { "trimtab " (text(words.join(" "))) } " on this cluster." } }
}

pub(super) fn chart(revision: &RevisionStatus) -> Option<String> {
    revision.source.as_ref().map(|source| text(show::releases::chart_name(source)))
}

pub(super) fn stack_label(stack: &StackName) -> String {
    let environment = stack.environment.iter().map(|environment| format!(" ({environment})"));
    text(environment.fold(stack.name.clone(), |name, suffix| name + &suffix))
}

pub(super) fn stack_link(stack: &StackName) -> Markup {
    html! { a href=(Route::Stack(stack.clone()).href()) { (stack_label(stack)) } }
}

pub(super) fn release_link(id: &ReleaseId) -> Markup {
    html! { a href=(Route::release(id, Focus::default()).href()) { (text(id)) } }
}

pub(super) fn sync_link(id: &SyncId) -> Markup {
    html! { a.sync href=(Route::Sync(id.clone()).href()) { (id) } }
}

/// One page of `all`, counted from one, and the links to the others. They lead to the element `rows`.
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
                @if page > 1 { a #previous href={ (href(page - 1)) "#rows" } { "← Previous" } }
                span.muted { (start + 1) "–" (end) " of " (all.len()) }
                @if page < pages { a #next href={ (href(page + 1)) "#rows" } { "Next →" } }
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
        select id=(name) name=(name) aria-label=(name) {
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
pub(super) fn review(site: &Site, namespace: Option<&str>, answer: Option<&Answer>) -> Markup {
    match answer {
        _ if !site.monitor.has_manifests(namespace) => notice(
            Tone::Unknown,
            "You may not read its manifests",
            html! { p { "They are stored in Secrets." } },
        ),
        None | Some(Answer::Pods(_)) => html! { p.muted { "Reading the manifests…" } },
        Some(Answer::Review(Err(why))) => {
            notice(Tone::Unknown, "This cannot be shown", html! { p { (message(site, why)) } })
        }
        Some(Answer::Review(Ok(markup))) => {
            html! { section #review .card { button #unfold type="button" { "Unfold all" } (markup) } }
        }
    }
}
