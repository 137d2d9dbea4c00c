//! A release's objects, and the Pods of the workload that is open.

use std::{cmp::Reverse, collections::HashMap};

use maud::{Markup, html};
use trimtab_release::{
    ObjectName, RevisionStatus,
    monitor::{Basis, ObjectView, PodReport, ReleaseView, Standing},
};
use trimtab_rollout::api::PhaseStatus;

use super::parts::{self, ROWS, Tone, badge, choice, matches, paged, text, time};
use crate::ui::{
    Site,
    question::Answer,
    route::{Focus, Route},
};

/// The workload that the address asks to open. Only one of the release's own objects can be opened.
pub(in crate::ui) fn open_workload<'a>(
    view: &'a ReleaseView,
    focus: &Focus,
) -> Option<&'a ObjectView> {
    let open = focus.open.as_ref()?;
    view.objects()?.iter().find(|object| object.is_workload && object.name.to_string() == *open)
}

fn pod(site: &Site, pod: &PodReport) -> Markup {
    html! {
        article.pod id={ "pod-" (pod.name) } {
            header {
                h3 { (text(&pod.name)) }
                (match (pod.is_ready, &pod.problem) {
                    (true, _) if pod.phase == "Succeeded" => badge(Tone::Ready, "Succeeded"),
                    (true, _) => badge(Tone::Ready, "Ready"),
                    (false, None) => badge(Tone::Progressing, &pod.phase),
                    (false, Some(_)) => badge(Tone::Failing, "Not ready"),
                })
                @if pod.restarts > 0 { span.muted { "Restarts: " (pod.restarts) } }
                @if pod.is_old { span.muted { "Of an earlier template" } }
            }
            @for problem in pod.problem.iter().chain(&pod.withheld) { p { (parts::message(site, problem)) } }
            h4 { "Events" }
            @if pod.events.is_empty() { p.muted { "It has no events, or you may not list them." } }
            ul.events {
                @for event in &pod.events {
                    li {
                        (badge(if event.is_warning { Tone::Failing } else { Tone::Quiet }, &event.reason))
                        span { (text(&event.message)) }
                        @if let Some(at) = event.time { (time(at)) }
                    }
                }
            }
            @for (container, log) in &pod.logs {
                h4 { "Log of " (text(container)) }
                @match log {
                    Some(log) => pre.log tabindex="0" { (text(log)) },
                    None => p.muted { "The container has logged nothing, or its log could not be read." },
                }
            }
        }
    }
}

fn pods(site: &Site, answer: Option<&Answer>) -> Markup {
    html! {
        @match answer {
            None | Some(Answer::Review(_)) => p.muted { "Reading its Pods…" },
            Some(Answer::Pods(Err(why))) => p { (badge(Tone::Unknown, "Not shown")) " " (text(why)) },
            Some(Answer::Pods(Ok((workload, _)))) if workload.count == 0 => p.muted { "It has no Pods." },
            Some(Answer::Pods(Ok((workload, read_at)))) => {
                @for member in &workload.pods { (pod(site, member)) }
                p.muted {
                    @if workload.count > workload.pods.len() { (workload.pods.len()) " of " (workload.count) " Pods are shown. " }
                    "The logs were read " (time(*read_at)) ". They are read again when a Pod changes, or on a reload."
                }
            }
        }
    }
}

/// One object's row. `reported` is the controller's message on the object, which may tell of a
/// failed write.
fn row(
    site: &Site,
    object: &ObjectView,
    reported: Option<&str>,
    toggle: Option<(String, bool)>,
) -> Markup {
    let name = &object.name;
    let sync = match object {
        ObjectView { standing: Standing::Unchecked, .. } => badge(Tone::Unknown, "Unknown"),
        ObjectView { is_synced: true, .. } => badge(Tone::Ready, "In sync"),
        _ if !object.drift.is_empty() => badge(Tone::Waiting, "Drifted"),
        ObjectView { is_present: true, .. } => badge(Tone::Waiting, "Out of sync"),
        _ => badge(Tone::Quiet, "Missing"),
    };
    let ready = match object.standing {
        Standing::Ready => badge(Tone::Ready, "Ready"),
        Standing::Unwritten if !object.drift.is_empty() => badge(Tone::Waiting, "Awaits repair"),
        Standing::Unwritten => badge(Tone::Quiet, "Not written"),
        Standing::Unchecked => badge(Tone::Unknown, "Cannot be checked"),
        Standing::NotReady => badge(Tone::Progressing, "Not ready"),
        Standing::Blocked => badge(Tone::Failing, "Blocked"),
    };
    let is_drift = |message: &&str| object.drift.iter().any(|drift| drift.to_string() == *message);
    html! {
        tr id={ "object-" (object.phase) "-" (name) } {
            th scope="row" {
                span.kind { (text(&name.kind)) } " "
                @match &toggle {
                    Some((href, is_open)) => a.toggle href={ (href) @if !is_open { "#pods" } } aria-expanded=(is_open) { (text(&name.name)) },
                    None => (text(&name.name)),
                }
                @if let Some(message) = reported.or(object.message.as_deref()).filter(|message| !is_drift(message)) { div.detail { (parts::message(site, message)) } }
                @for drift in &object.drift {
                    div.detail.drift {
                        code { (text(&drift.field)) }
                        @match &drift.manager { Some(manager) => { " was changed by " strong { (text(manager)) } }, None => " was changed or removed" }
                    }
                }
                @if let Some(why) = &object.held { div.detail { "Held: " (parts::message(site, why)) } }
            }
            td data-label="Namespace" { (text(name.namespace.as_deref().unwrap_or_default())) }
            td data-label="Phase" { (text(&object.phase)) }
            td.state { (sync) }
            td.state { (ready) }
        }
    }
}

/// For someone who may not read the manifests: the objects that the status names.
fn stored(site: &Site, revision: &RevisionStatus) -> Markup {
    let details = revision.phases.iter().flat_map(|phase| &phase.object_details);
    html! {
        p.muted { "You may not read the Secrets that hold its manifests, so only the objects that its status names are listed." }
        ul.steps { @for detail in details { li { (text(ObjectName::from(detail))) ": " (parts::message(site, &detail.message)) } } }
    }
}

fn table(
    site: &Site,
    view: &ReleaseView,
    revision: &RevisionStatus,
    all: &[ObjectView],
    focus: &Focus,
    answer: Option<&Answer>,
) -> Markup {
    let href = |focus| Route::release(&view.id, focus).href();
    let open = open_workload(view, focus);
    let is_open = |object: &ObjectView| open.is_some_and(|open| std::ptr::eq(open, object));
    let is_shown = |object: &&ObjectView| {
        (focus.phase.is_empty() || *object.phase == focus.phase)
            && matches(&focus.q, || object.name.to_string())
    };
    let mut shown = Vec::from_iter(all.iter().filter(is_shown));
    shown.sort_by_key(|object| Reverse((object.standing, !object.is_synced, object.is_workload)));
    // The page follows the workload that is open, which moves as it becomes ready.
    let page =
        shown.iter().position(|object| is_open(object)).map(|at| at / ROWS + 1).or(focus.page);
    let (rows, pages) =
        paged(&shown, page, |page| href(Focus { page: Some(page), open: None, ..focus.clone() }));
    let phases = revision
        .phases
        .iter()
        .filter(|phase| view.basis == Basis::Controller && phase.status != PhaseStatus::Pending);
    let details = phases.flat_map(|phase| &phase.object_details).filter(|detail| detail.blocking);
    let reported = HashMap::<ObjectName, _>::from_iter(
        details.map(|detail| (detail.into(), &*detail.message)),
    );
    html! {
        form #filters .filters role="search" autocomplete="off" {
            input #q type="search" name="q" value=(focus.q) placeholder="Search by kind or name" aria-label="Search the objects" aria-keyshortcuts="/";
            (choice("phase", "All phases", revision.phases.iter().map(|phase| phase.name.clone()), &focus.phase))
            noscript { button { "Filter" } }
        }
        @if rows.is_empty() { p.muted { "No object matches." } } @else {
            table #rows .objects {
                thead { tr { th { "Object" } th { "Namespace" } th { "Phase" } th { "Sync" } th { "Health" } } }
                tbody {
                    @for &object in rows {
                        @let toggled = Focus { open: (!is_open(object)).then(|| object.name.to_string()), page, ..focus.clone() };
                        @let reported = reported.get(&object.name).copied().filter(|_| !object.is_synced);
                        (row(site, object, reported, object.is_workload.then(|| (href(toggled), is_open(object)))))
                        @if is_open(object) { tr #pods { td colspan="5" { (pods(site, answer)) } } }
                    }
                }
            }
            (pages)
        }
    }
}

pub(super) fn section(
    site: &Site,
    view: &ReleaseView,
    revision: &RevisionStatus,
    focus: &Focus,
    answer: Option<&Answer>,
) -> Markup {
    html! {
        section #objects {
            h2 { "Objects" }
            @match view.objects() {
                _ if !view.has_manifests || view.status.newest().is_none() => {
                    @if view.has_manifests { p.muted { (parts::message(site, &revision.detail)) } } @else { (stored(site, revision)) }
                },
                None => p.muted { "Reading its objects…" },
                Some(all) => (table(site, view, revision, all, focus, answer)),
            }
        }
    }
}
