//! All releases, those in trouble first.

use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};
use trimtab_release::{ApiScope, State, monitor::ReleaseView};
use trimtab_stack::{LastRun, StackName};

use super::{
    Content,
    parts::{
        Tone, chart, choice, matches, message, notice, paged, release_link, stack_link,
        state_badges, state_label, text, time,
    },
    sync,
};
use crate::{
    show,
    ui::{
        Site,
        route::{Filter, Route},
        site::{Runs, stack_of},
    },
};

/// What the last run of the release's stack has left undone of it.
pub(super) fn unfinished_run(
    runs: &BTreeMap<StackName, Runs>,
    view: &ReleaseView,
) -> Option<LastRun> {
    let last = runs.get(&stack_of(view.stack.as_ref()?))?.get(&view.id)?.clone();
    Some(last.in_view_of(Some(&view.status))).filter(|last| last.is_unfinished(Some(&view.status)))
}

fn passes(view: &ReleaseView, filter: &Filter) -> bool {
    let is = |wanted: &str, own: Option<&str>| wanted.is_empty() || own == Some(wanted);
    let (namespace, stack) =
        (view.status.namespace.as_deref(), view.stack.as_ref().map(|stack| &*stack.name));
    let fields = || {
        let of_revision = (view.status.latest().into_iter())
            .flat_map(|revision| [chart(revision), revision.applied_by.clone()])
            .flatten();
        let others = [namespace, stack].into_iter().flatten().map(str::to_owned);
        let own = [view.id.to_string(), state_label(&view.assessment)];
        Vec::from_iter(others.chain(of_revision).chain(own)).join(" ")
    };
    is(&filter.namespace, namespace) && is(&filter.stack, stack) && matches(&filter.q, fields)
}

fn row(site: &Site, view: &ReleaseView, run: Option<LastRun>) -> Markup {
    let (status, assessment, revision) = (&view.status, &view.assessment, view.status.latest());
    let counts = revision
        .and_then(|revision| revision.object_counts)
        .filter(|_| assessment.state != State::Stale);
    // In an outage one notice says for all why they are stale, and each row keeps its height.
    let cause =
        Some(if site.monitor.outage().is_some() { status.assess() } else { assessment.clone() })
            .filter(|own| own.state != State::Ready);
    html! {
        tr id={ "release-" (view.id) } {
            th scope="row" {
                (release_link(&view.id))
                @if let Some(own) = cause { div.detail { (message(site, &own.cause)) } }
            }
            td.state {
                (state_badges(view))
                @if let Some(at) = &status.as_of { div.detail { "as of " (time(at.0)) } }
            }
            td data-label="Namespace" {
                (text(status.namespace.as_deref().unwrap_or("–")))
                @if status.scope == ApiScope::Cluster { div.detail { "cluster-wide" } }
            }
            td data-label="Stack" {
                @if let Some(stack) = &view.stack { (stack_link(&stack_of(stack))) }
                @if let Some(run) = run { div.detail.run { "last run: " (text(show::stack::last_run(&run))) } }
            }
            td.number data-label="Revision" { @if let Some(revision) = revision { (revision.revision) } }
            td.number data-label="Ready" { @if let Some(counts) = counts { (counts.ready) "/" (counts.total) } }
            td data-label="Chart" { (revision.and_then(chart).unwrap_or_default()) }
            td data-label="Applied" {
                @if let Some(created) = revision.and_then(|revision| revision.created_at.as_ref()) { (time(created.0)) }
                @if let Some(user) = revision.and_then(|revision| revision.applied_by.as_ref()) { div.detail { "by " (text(user)) } }
            }
        }
    }
}

/// Puts those in trouble first. Stale releases stay where they were.
pub(super) fn sort(views: &mut [&ReleaseView]) {
    views.sort_by_key(|view| view.assessment.last_known.category());
}

pub(super) fn table(site: &Site, views: &[&ReleaseView]) -> Markup {
    let runs = site.runs();
    html! {
        table #rows .releases {
            thead { tr {
                th { "Release" } th { "State" } th { "Namespace" } th { "Stack" }
                th.number { "Revision" } th.number { "Ready" } th { "Chart" } th { "Applied" }
            } }
            tbody { @for view in views { (row(site, view, unfinished_run(&runs, view))) } }
        }
    }
}

/// How many releases have each state, as links that choose it.
fn tiles(views: &[&ReleaseView], filter: &Filter) -> Markup {
    let tile = |tone: Tone| {
        let count = views.iter().filter(|view| Tone::from(view.assessment.state) == tone).count();
        let is_chosen = filter.state == tone.name();
        let state = if is_chosen { String::new() } else { tone.name().to_owned() };
        let href = Route::Releases(Filter { state, page: None, ..filter.clone() }).href();
        let shown = if count == 0 { Tone::Quiet } else { tone };
        html! {
            a id={ "tile-" (tone.name()) } class={ "tile " (shown.name()) } href=(href) aria-current=[is_chosen.then_some("true")] {
                strong { (count) } span { span aria-hidden="true" { (tone.sign()) " " } (tone.name()) }
            }
        }
    };
    html! { nav #tiles .tiles aria-label="By state" { @for tone in Tone::OF_RELEASES { (tile(tone)) } } }
}

/// It offers no command, since only the user knows their files.
fn no_release(site: &Site) -> Markup {
    let (monitor, home) = (&site.monitor, site.monitor.home());
    let name = match (monitor.has_manifests(None), monitor.has_manifests(Some(home))) {
        (true, _) => Some("NAME".to_owned()),
        (_, true) => Some(format!("{home}/NAME")),
        _ => None,
    };
    html! {
        div.empty {
            h2 { @if monitor.limits().is_empty() { "This cluster has no releases yet" } @else { "There is no release that you may see" } }
            @if let Some(name) = name {
                p { "Roll a chart or manifests out with " code { "trimtab apply " (text(name)) } ", and the release appears here." }
            }
        }
    }
}

pub(super) fn limits(site: &Site) -> Markup {
    let limits = site.monitor.limits();
    html! {
        @if !limits.is_empty() {
            (notice(Tone::Unknown, "You may not see everything", html! { @for limit in limits { p { (text(limit)) } } }))
        }
    }
}

pub(super) fn releases(site: &Site, filter: &Filter) -> Content {
    let all = site.monitor.all();
    let views = || all.iter().flatten();
    let found = Vec::from_iter(views().filter(|view| passes(view, filter)));
    let mut shown = found.clone();
    // Whoever looks at the failing releases still sees them when the connection drops.
    shown.retain(|view| {
        let states = [view.assessment.state, view.assessment.last_known];
        filter.state.is_empty()
            || states.iter().any(|state| Tone::from(*state).name() == filter.state)
    });
    sort(&mut shown);
    let (rows, pages) = paged(&shown, filter.page, |page| {
        Route::Releases(Filter { page: Some(page), ..filter.clone() }).href()
    });
    let namespaces = BTreeSet::from_iter(views().filter_map(|view| view.status.namespace.clone()));
    let stacks =
        BTreeSet::from_iter(views().filter_map(|view| Some(view.stack.as_ref()?.name.clone())));
    let unreadable = Vec::from_iter(all.iter().filter_map(|view| view.as_ref().err()));
    let is_unchecked = views().any(|view| view.status.as_of.is_some() && !view.has_manifests);
    let body = html! {
        h1 { "Releases" }
        (limits(site))
        @if !unreadable.is_empty() {
            (notice(Tone::Unknown, "A release cannot be read", html! { @for why in unreadable { p { (text(why)) } } }))
        }
        @if is_unchecked {
            (notice(Tone::Unknown, "Nothing checks the stale releases", html! {
                p { "No controller is seen to serve them, and you may not read the Secrets that hold their manifests. They may have failed since their status was stored." }
            }))
        }
        (sync::table(site))
        @if views().next().is_none() {
            (no_release(site))
        } @else {
            (tiles(&found, filter))
            form #filters .filters role="search" action="/" autocomplete="off" {
                input #q type="search" name="q" value=(filter.q) placeholder="Search by name, state, chart or user" aria-label="Search" aria-keyshortcuts="/";
                (choice("namespace", "All namespaces", namespaces, &filter.namespace))
                (choice("stack", "All stacks", stacks, &filter.stack))
                (choice("state", "All states", Tone::OF_RELEASES.map(|tone| tone.name().to_owned()), &filter.state))
                noscript { button { "Filter" } }
            }
            @if rows.is_empty() {
                div.empty { h2 { "No release matches" } p { a href="/" { "Clear the filters" } } }
            } @else {
                (table(site, rows))
                (pages)
            }
        }
    };
    Content::new("Releases", body)
}
