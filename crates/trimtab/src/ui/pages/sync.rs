//! A sync: its repository, its commits, and where the cluster differs from git.

use std::collections::BTreeMap;

use axum::http::StatusCode;
use jiff::Timestamp;
use maud::{Markup, html};
use trimtab_release::{Category, State, monitor::ReleaseView};
use trimtab_rollout::{
    api::{Mode, SyncId},
    identity::ReleaseId,
};
use trimtab_stack::StackName;
use trimtab_sync::api::{
    CommitRecord, CommitResult, ReleaseState, Restraint, StackSync, SyncReport, SyncState, Waiting,
    short,
};

use super::{
    Content,
    history::compared,
    parts::{
        Tone, badge, command, fact, message, notice, release_link, review, stack_link, sync_link,
        text, time,
    },
};
use crate::{
    show,
    ui::{
        Site,
        question::Answer,
        route::{Focus, Route, Tab},
    },
};

/// The plan that waits, unless the sync is making another.
pub(in crate::ui) fn waiting_plan(sync: &StackSync) -> Option<Waiting> {
    let SyncReport { state, waiting, .. } = sync.report();
    waiting.filter(|_| state == Some(SyncState::Waiting) && sync.is_observed())
}

/// The sync's state in the word of `trimtab sync list`, unless nothing keeps that current.
fn state(site: &Site, sync: &StackSync) -> (Tone, String) {
    let word = show::sync::state(sync);
    let tone = match sync.report().state {
        _ if site.monitor.outage().is_some() || site.monitor.is_unserved(&sync.id()) => {
            return (Tone::Unknown, format!("{}, was {word}", State::Stale));
        }
        _ if sync.is_paused() => Tone::Waiting,
        Some(SyncState::Synced) if sync.is_observed() => Tone::Ready,
        Some(SyncState::Differs | SyncState::Waiting) if sync.is_observed() => Tone::Waiting,
        Some(SyncState::Failed | SyncState::Unreachable) if sync.is_observed() => Tone::Failing,
        _ => Tone::Progressing,
    };
    (tone, word)
}

fn commit_link(sync: &SyncId, commit: &str) -> Markup {
    html! { a href={ (Route::Sync(sync.clone()).href()) "#commit-" (commit) } { code { (text(short(commit))) } } }
}

/// All syncs, those in trouble first. It is empty if there is none.
pub(super) fn table(site: &Site) -> Markup {
    let mut syncs = Vec::from_iter(site.syncs().into_iter().map(|sync| (state(site, &sync), sync)));
    syncs.sort_by_key(|((tone, _), _)| *tone);
    html! {
        @if !syncs.is_empty() {
            table #syncs .releases {
                thead { tr { th { "Sync" } th { "State" } th { "Follows" } th { "Fetched" } th { "Applied" } } }
                tbody {
                    @for ((tone, label), sync) in &syncs {
                        @let (id, report) = (sync.id(), sync.report());
                        tr id={ "sync-" (id) } {
                            th scope="row" {
                                (sync_link(&id))
                                @if let Some(why) = report.message.as_ref().filter(|_| *tone != Tone::Ready) { div.detail { (message(site, why)) } }
                            }
                            td.state { (badge(*tone, label)) }
                            td.repository data-label="Follows" { (text(show::sync::reference(&sync.spec.git))) div.detail { (text(show::sync::url(sync))) } }
                            td data-label="Fetched" { @if let Some(commit) = &report.fetched_commit { (commit_link(&id, commit)) } }
                            td data-label="Applied" { @if let Some(commit) = &report.applied_commit { (commit_link(&id, commit)) } }
                        }
                    }
                }
            }
        }
    }
}

fn head(site: &Site, sync: &StackSync, report: &SyncReport) -> Markup {
    let (id, spec, (tone, label)) = (sync.id(), &sync.spec, state(site, sync));
    let stack = report
        .stack
        .clone()
        .map(|name| StackName { name, environment: spec.terms.environment.clone() });
    let commit = |commit: &Option<String>| {
        commit.as_ref().map_or(html! { "None yet" }, |commit| commit_link(&id, commit))
    };
    html! {
        nav.crumbs aria-label="Breadcrumbs" { a href="/" { "Releases" } " / Sync" }
        div #heading .heading { h1 { (id) } span #state { (badge(tone, label)) } }
        dl #facts .facts {
            (fact("Repository", Some(text(show::sync::url(sync)))))
            (fact("Follows", Some(text(show::sync::reference(&spec.git)))))
            (fact("File", Some(text(&spec.file))))
            (fact("Stack", stack.as_ref().map(stack_link)))
            (fact("Fetched", Some(commit(&report.fetched_commit))))
            (fact("Applied", Some(commit(&report.applied_commit))))
            (fact("Mode", (spec.terms.mode != Mode::Enforce).then(|| spec.terms.mode.as_str())))
        }
    }
}

fn notices(site: &Site, sync: &StackSync, report: &SyncReport) -> Markup {
    let (id, name) = (sync.id(), sync.id().to_string());
    let is_served = !site.monitor.is_unserved(&id);
    // Each of these commands waits for the controller.
    let offer = |lead: &str, words: &[&str]| html! { @if is_served { p { (lead) } (command(site, id.namespace.as_deref(), words)) } };
    let why = html! { p.lines { (message(site, report.message.as_deref().unwrap_or("No controller has looked at it."))) } };
    let retry = offer(
        "To fetch at once, and to try again what has failed but was not rolled back:",
        &["sync", "now", &name],
    );
    html! {
        div #notices {
            @if !is_served && site.monitor.outage().is_none() {
                (notice(Tone::Unknown, "No controller serves this sync", html! { p { "Nothing fetches its repository, and what is below is what was last stored." } }))
            }
            @match (report.state, waiting_plan(sync)) {
                (_, Some(Waiting { reason, plan_hash })) => (notice(Tone::Waiting, "A plan waits", html! {
                    p { (restraint(reason)) " " a href="#plan" { "Review the plan" } }
                    @if reason.yields_to_approval() { (offer("To go ahead:", &["sync", "approve", &name, &plan_hash])) }
                })),
                (Some(SyncState::Failed), _) => (notice(Tone::Failing, "Why it has failed", html! { (why) (retry) })),
                (Some(SyncState::Unreachable), _) => (notice(Tone::Failing, "The repository cannot be fetched", html! { (why) (retry) })),
                (Some(SyncState::Waiting), _) => (notice(Tone::Waiting, "What it waits for", why)),
                (Some(SyncState::Progressing) | None, _) => (notice(Tone::Progressing, "What it is doing", why)),
                (Some(SyncState::Synced | SyncState::Differs), _) => {},
            }
            @if sync.is_paused() {
                (notice(Tone::Waiting, "The sync is paused", html! { p { "No commit is rolled out. Its releases are still repaired." } (offer("To go on:", &["sync", "resume", &name])) }))
            }
        }
    }
}

fn restraint(reason: Restraint) -> &'static str {
    match reason {
        Restraint::Paused => "A pause holds it.",
        Restraint::Observe => "The sync is in Observe mode, so it changes nothing.",
        Restraint::Approve => "The sync is in Approve mode.",
        Restraint::Loss => "It would lose data.",
        Restraint::MassPrune => "It removes most of the stack's releases.",
    }
}

/// For a release's page: what its sync holds against it, if it has not rolled the fetched commit out to it.
pub(super) fn difference(site: &Site, view: &ReleaseView) -> Option<Markup> {
    let id = &view.stack.as_ref()?.sync.as_ref()?.name;
    let report = site.sync(id)?.report();
    let entry = report.releases.iter().find(|entry| entry.name == view.id.to_string())?;
    let is_held = !matches!(
        entry.state,
        ReleaseState::RolledOut | ReleaseState::Deleted | ReleaseState::RollingOut
    );
    let body = html! {
        p { "The sync " (sync_link(id)) " lists it as " (show::sync::describe(entry.state)) "." }
        @if let Some(why) = &entry.message { p.muted.lines { (message(site, why)) } }
    };
    // A release that fails says why itself.
    (is_held && view.assessment.last_known.category() != Category::Failing)
        .then(|| notice(Tone::Waiting, "It is not as in git", body))
}

fn release_name(name: &str) -> Markup {
    name.parse().map_or_else(|_| html! { (text(name)) }, |id| release_link(&id))
}

/// The releases that are not as the fetched commit has them.
fn differences(site: &Site, report: &SyncReport, members: &[&ReleaseView]) -> Markup {
    let listed = report.releases.iter().filter_map(|release| {
        let tone = match release.state {
            ReleaseState::RolledOut | ReleaseState::Deleted => return None,
            ReleaseState::Failed => Tone::Failing,
            ReleaseState::RollingOut | ReleaseState::Pending => Tone::Progressing,
            _ => Tone::Waiting,
        };
        Some((
            release.name.clone(),
            badge(tone, show::sync::describe(release.state)),
            release.message.clone(),
        ))
    });
    let left = report.left.iter().map(|name| {
        (
            name.clone(),
            badge(Tone::Waiting, "left"),
            Some("it has left the file, and is still installed".to_owned()),
        )
    });
    let mut rows = Vec::from_iter(listed.chain(left));
    // A sync reports on commits. What has become of a release since is in that release's state.
    for view in members.iter().filter(|view| !matches!(view.assessment.last_known, State::Ready)) {
        if !rows.iter().any(|(name, ..)| *name == view.id.to_string()) {
            let state = view.assessment.state;
            rows.push((
                view.id.to_string(),
                badge(state.into(), state),
                Some(view.assessment.cause.clone()),
            ));
        }
    }
    html! {
        section #differences {
            h2 { "Releases that are not as in git" }
            @if rows.is_empty() {
                p.muted { @if report.state == Some(SyncState::Synced) { "None." } @else { "None is known to differ from the commit that was last applied." } }
            } @else {
                table.differences { tbody {
                    @for (name, state, why) in rows {
                        tr id={ "difference-" (name) } {
                            th scope="row" { (release_name(&name)) }
                            td.state { (state) }
                            td.lines { (message(site, &why.unwrap_or_default())) }
                        }
                    }
                } }
            }
        }
    }
}

/// A revision that a commit has made.
struct Made {
    release: ReleaseId,
    revision: i64,
    /// The view that shows what it has changed.
    focus: Focus,
    at: Option<Timestamp>,
}

/// By commit, the revisions that are still in the releases' histories.
fn revisions<'a>(members: &[&'a ReleaseView]) -> BTreeMap<&'a str, Vec<Made>> {
    let mut made = BTreeMap::<_, Vec<_>>::new();
    for view in members {
        for revision in
            view.status.revisions.iter().filter(|revision| revision.rollback_of.is_none())
        {
            let Some(commit) = revision.commit.as_deref() else { continue };
            let diff = Focus { to: Some(revision.revision), ..Tab::Diff.into() };
            let focus =
                if compared(&view.status, &diff).is_some() { diff } else { Tab::History.into() };
            let at = revision.created_at.as_ref().map(|time| time.0);
            made.entry(commit).or_default().push(Made {
                release: view.id.clone(),
                revision: revision.revision,
                focus,
                at,
            });
        }
    }
    made
}

/// One commit. It has a `record` if it is among the last that the sync has fetched.
fn commit(site: &Site, id: &str, record: Option<&CommitRecord>, made: &[Made]) -> Markup {
    let tone = match record.map(|record| record.result) {
        Some(CommitResult::Applied) => Tone::Ready,
        Some(CommitResult::Failed) => Tone::Failing,
        Some(CommitResult::Waiting) => Tone::Waiting,
        Some(CommitResult::Progressing) => Tone::Progressing,
        Some(CommitResult::Superseded) | None => Tone::Quiet,
    };
    let changed = record.into_iter().flat_map(|record| &record.changed);
    let others = Vec::from_iter(
        changed.filter(|name| !made.iter().any(|made| made.release.to_string() == **name)),
    );
    html! {
        li class=(tone.name()) id={ "commit-" (id) } {
            header {
                h3 { code title=(text(id)) { (text(short(id))) } @if let Some(record) = record { " " (text(&record.subject)) } }
                @if let Some(record) = record { (badge(tone, format!("{:?}", record.result))) }
            }
            p.muted { @if let Some(record) = record { "Fetched " (time(record.fetched_at.0)) } @else { "An earlier commit" } }
            @if let Some(why) = record.and_then(|record| record.message.as_ref()).filter(|_| tone == Tone::Failing) { p.failure.lines { (message(site, why)) } }
            @if !made.is_empty() || !others.is_empty() {
                ul.changed {
                    @for Made { release, revision, focus, .. } in made {
                        li { a href=(Route::release(release, focus.clone()).href()) { (text(release)) ", revision " (revision) } }
                    }
                    @for name in others { li { (release_name(name)) } }
                }
            } @else if tone == Tone::Ready {
                p.muted { "It has changed no release." }
            }
        }
    }
}

fn commits(site: &Site, report: &SyncReport, members: &[&ReleaseView]) -> Markup {
    let mut made = revisions(members);
    // A commit that is fetched again, as after a force push, has its revisions at its latest entry.
    let recent = Vec::from_iter(report.commits.iter().map(|record| {
        commit(
            site,
            &record.commit,
            Some(record),
            &made.remove(&*record.commit).unwrap_or_default(),
        )
    }));
    let mut earlier = Vec::from_iter(made);
    earlier
        .sort_by_key(|(_, made)| std::cmp::Reverse(made.iter().filter_map(|made| made.at).max()));
    html! {
        section #commits {
            h2 { "Commits" }
            @if recent.is_empty() { p.muted { "It has fetched none yet." } }
            ol.timeline {
                @for entry in recent { (entry) }
                @for (id, made) in &earlier { (commit(site, id, None, made)) }
            }
        }
    }
}

pub(super) fn sync(site: &Site, id: &SyncId, answer: Option<&Answer>) -> Content {
    let Some(sync) = site.sync(id) else {
        return match site.may_see(id) {
            true => Content::empty(
                StatusCode::NOT_FOUND,
                &format!("There is no sync {id}"),
                html! { p { "If it appears, this page shows it." } },
            ),
            false => Content::empty(
                StatusCode::FORBIDDEN,
                &format!("You may not see the sync {id}"),
                html! { p { "That takes the right to list the kind " (id.resource().kind) "." } },
            ),
        };
    };
    let (all, report) = (site.monitor.all(), sync.report());
    let is_member = |view: &&ReleaseView| {
        view.stack
            .as_ref()
            .and_then(|stack| stack.sync.as_ref())
            .is_some_and(|mark| mark.name == *id)
    };
    let (members, (tone, _)) =
        (Vec::from_iter(all.iter().flatten().filter(is_member)), state(site, &sync));
    let body = html! {
        (head(site, &sync, &report))
        (notices(site, &sync, &report))
        div #overview class=[(tone == Tone::Unknown).then_some("stale")] {
            @if waiting_plan(&sync).is_some() {
                section #plan { h2 { "The plan that waits" } (review(site, id.namespace.as_deref(), answer)) }
            }
            (differences(site, &report, &members))
            (commits(site, &report, &members))
        }
    };
    Content::new(format!("{} {id}", tone.sign()), body)
}
