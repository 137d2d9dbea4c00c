//! All releases, those in trouble first.

use std::collections::BTreeSet;

use maud::{Markup, html};
use trimtab_release::{
    ApiScope, RevisionStatus,
    monitor::{Basis, ReleaseView},
};

use super::{
    Content,
    parts::{Tone, chart, choice, command, matches, notice, paged, state_badge, text, time},
};
use crate::ui::{
    Site,
    route::{Filter, Focus, Route, StackName},
};

/// The newest active revision, or in a teardown the last revision.
pub(super) fn latest(view: &ReleaseView) -> Option<&RevisionStatus> {
    view.status.newest().or(view.status.revisions.last())
}

fn passes(view: &ReleaseView, filter: &Filter) -> bool {
    let is = |wanted: &str, own: Option<&str>| wanted.is_empty() || own == Some(wanted);
    let (namespace, stack) =
        (view.status.namespace.as_deref(), view.stack.as_ref().map(|stack| &*stack.name));
    let fields = || {
        let of_revision = latest(view)
            .into_iter()
            .flat_map(|revision| [chart(revision), revision.applied_by.clone()])
            .flatten();
        let others = [namespace, stack].into_iter().flatten().map(str::to_owned);
        Vec::from_iter(others.chain(of_revision).chain([view.status.id()])).join(" ")
    };
    is(&filter.namespace, namespace) && is(&filter.stack, stack) && matches(&filter.q, fields)
}

fn row(view: &ReleaseView) -> Markup {
    let (status, revision) = (&view.status, latest(view));
    let counts = revision.and_then(|revision| revision.object_counts);
    let is_troubled = Tone::of(status) <= Tone::Progressing;
    html! {
        tr id={ "release-" (status.id()) } {
            th scope="row" {
                a href=(Route::release(&status.id(), Focus::default()).href()) { (text(status.id())) }
                @if let Some(revision) = revision.filter(|_| is_troubled) { div.detail { (text(&revision.detail)) } }
            }
            td.state {
                (state_badge(status))
                @if matches!(view.basis, Basis::Loading | Basis::Stored(_)) { div.detail { "as last stored" } }
            }
            td data-label="Namespace" {
                (text(status.namespace.as_deref().unwrap_or("–")))
                @if status.scope == ApiScope::Cluster { div.detail { "cluster-wide" } }
            }
            td data-label="Stack" { @if let Some(stack) = &view.stack { (StackName::of(stack).link()) } }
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

pub(super) fn table(views: &[&ReleaseView]) -> Markup {
    html! {
        table.releases {
            thead { tr {
                th { "Release" } th { "State" } th { "Namespace" } th { "Stack" }
                th.number { "Revision" } th.number { "Ready" } th { "Chart" } th { "Applied" }
            } }
            tbody { @for view in views { (row(view)) } }
        }
    }
}

/// How many releases have each state, as links that choose it.
fn tiles(views: &[&ReleaseView], filter: &Filter) -> Markup {
    let tile = |tone: Tone| {
        let count = views.iter().filter(|view| Tone::of(&view.status) == tone).count();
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
    html! { nav.tiles aria-label="By state" { @for tone in Tone::OF_RELEASES { (tile(tone)) } } }
}

pub(in crate::ui) fn releases(site: &Site, filter: &Filter) -> Content {
    if !site.monitor.is_loaded() {
        return Content::loading();
    }
    let all = site.monitor.all();
    let views = || all.iter().flatten();
    let found = Vec::from_iter(views().filter(|view| passes(view, filter)));
    let mut shown = found.clone();
    shown.retain(|view| filter.state.is_empty() || Tone::of(&view.status).name() == filter.state);
    shown.sort_by_cached_key(|view| Tone::of(&view.status));
    let (rows, pages) = paged(&shown, filter.page, |page| {
        Route::Releases(Filter { page: Some(page), ..filter.clone() }).href()
    });
    let namespaces = BTreeSet::from_iter(views().filter_map(|view| view.status.namespace.clone()));
    let stacks =
        BTreeSet::from_iter(views().filter_map(|view| Some(view.stack.as_ref()?.name.clone())));
    let limits = site.monitor.limits();
    let body = html! {
        h1 { "Releases" }
        @if !limits.is_empty() {
            (notice(Tone::Waiting, "You may not see everything", html! { @for limit in limits { p { (text(limit)) } } }))
        }
        @for why in all.iter().filter_map(|view| view.as_ref().err()) {
            (notice(Tone::Failing, "A release cannot be read", html! { p { (text(why)) } }))
        }
        @if views().next().is_none() {
            div.empty {
                h2 { @if limits.is_empty() { "This cluster has no releases yet" } @else { "There is no release that you may see" } }
                p { "Roll one out, and it appears here." }
                (command(site, &["apply", "NAME", "-f", "manifests/"]))
            }
        } @else {
            (tiles(&found, filter))
            form #filters .filters role="search" action="/" {
                input #q type="search" name="q" value=(filter.q) placeholder="Search by name, chart or user" aria-label="Search" aria-keyshortcuts="/";
                (choice("namespace", "All namespaces", namespaces, &filter.namespace))
                (choice("stack", "All stacks", stacks, &filter.stack))
                (choice("state", "All states", Tone::OF_RELEASES.map(|tone| tone.name().to_owned()), &filter.state))
                noscript { button { "Filter" } }
            }
            @if rows.is_empty() {
                div.empty { h2 { "No release matches" } p { a href="/" { "Clear the filters" } } }
            } @else {
                (table(rows))
                (pages)
            }
        }
    };
    Content::new("Releases", body)
}
