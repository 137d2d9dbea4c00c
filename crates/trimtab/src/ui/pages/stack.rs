//! A stack, as the graph of its needs.

use std::collections::BTreeMap;

use axum::http::StatusCode;
use maud::{Markup, html};
use trimtab_kit::conditions::shorten;
use trimtab_release::monitor::ReleaseView;

use super::{
    Content,
    parts::{Tone, command, state_label, text},
    releases::table,
};
use crate::ui::{
    Site,
    route::{Focus, Route, StackName},
};

/// The size of a node. `STEP` is the distance from one node to the next.
const SIZE: (usize, usize) = (200, 54);
const STEP: (usize, usize) = (270, 72);
const MARGIN: usize = 4;

/// By release, the releases that it needs.
type Needs<'a> = BTreeMap<String, &'a [String]>;

/// Each release's column and row. A release stands to the right of all that it needs. Anyone can
/// write the annotation, so this must also end on a cycle.
fn places(needs: &Needs<'_>) -> BTreeMap<String, (usize, usize)> {
    let (mut places, mut left) = (BTreeMap::new(), Vec::from_iter(needs));
    for column in 0.. {
        let is_due =
            |(_, own): &(&String, &&[String])| own.iter().all(|need| places.contains_key(need));
        let (mut due, mut later): (Vec<_>, _) = left.into_iter().partition(is_due);
        if due.is_empty() {
            std::mem::swap(&mut due, &mut later);
        }
        // A release goes near the rows of its needs, so that few edges cross. Releases with no edge
        // go last.
        due.sort_by_cached_key(|(id, own)| {
            let is_alone = own.is_empty() && !needs.values().any(|needed| needed.contains(id));
            let rows = own
                .iter()
                .filter_map(|need| places.get(need))
                .map(|&(_, row): &(_, usize)| 100 * row);
            (is_alone, rows.sum::<usize>() / own.len().max(1))
        });
        places.extend(due.iter().enumerate().map(|(row, (id, _))| ((*id).clone(), (column, row))));
        left = later;
        if left.is_empty() {
            break;
        }
    }
    places
}

fn graph(members: &[&ReleaseView]) -> Markup {
    let views = BTreeMap::from_iter(members.iter().map(|view| (view.status.id(), *view)));
    let own =
        views.iter().filter_map(|(id, view)| Some((id.clone(), &view.stack.as_ref()?.needs[..])));
    let absent = own.clone().flat_map(|(_, needs)| needs).map(|id| (id.clone(), &[][..]));
    let needs = Needs::from_iter(absent.chain(own));
    let places = places(&needs);
    let corner = |id: &String| {
        places
            .get(id)
            .map_or((0, 0), |(column, row)| (MARGIN + column * STEP.0, MARGIN + row * STEP.1))
    };
    let (width, height) = needs.keys().map(corner).fold((0, 0), |(width, height), (x, y)| {
        (width.max(x + SIZE.0 + MARGIN), height.max(y + SIZE.1 + MARGIN))
    });
    let edge = |from, to| {
        let ((x1, y1), (x2, y2)) = (corner(from), corner(to));
        let (x1, y1, y2) = (x1 + SIZE.0, y1 + SIZE.1 / 2, y2 + SIZE.1 / 2);
        // An edge that skips a column runs in the gap between two rows.
        let (bend, gap) = ((STEP.0 - SIZE.0) / 2, y1 + STEP.1 / 2);
        let (left, right) = (x1 + bend, x2.saturating_sub(bend));
        match right > left {
            true => format!(
                "M{x1} {y1} C{left} {y1} {left} {gap} {} {gap} H{} C{right} {gap} {right} {y2} {x2} {y2}",
                left + bend,
                right - bend
            ),
            false => format!("M{x1} {y1} C{left} {y1} {right} {y2} {x2} {y2}"),
        }
    };
    let node = |id: &String, needs: &[String]| {
        let status = views.get(id).map(|view| &view.status);
        let (tone, state) = status
            .map_or((Tone::Quiet, "Not in the cluster".to_owned()), |status| {
                (Tone::of(status), state_label(status))
            });
        let ((x, y), needs) =
            (corner(id), if needs.is_empty() { "nothing".to_owned() } else { needs.join(", ") });
        html! {
            a id={ "node-" (id) } class={ "node " (tone.name()) } href=(Route::release(id, Focus::default()).href()) {
                title { (text(format_args!("{id}: {state}. It needs {needs}"))) }
                rect x=(x) y=(y) width=(SIZE.0) height=(SIZE.1) rx="8" {}
                text.name x=(x + 14) y=(y + 22) { (shorten(&text(id), 24)) }
                text.state x=(x + 14) y=(y + 41) { (tone.sign()) " " (shorten(&state, 28)) }
            }
        }
    };
    html! {
        div #graph .graph tabindex="0" role="group" aria-label="Each release, right of those that it needs" {
            svg width=(width) height=(height + STEP.1 - SIZE.1) {
                marker #arrow viewBox="0 0 8 8" refX="8" refY="4" markerWidth="6" markerHeight="6" orient="auto" { path d="M0 0L8 4L0 8z" {} }
                g { @for (id, needs) in &needs { @for need in *needs { path.edge d=(edge(need, id)) marker-end="url(#arrow)" {} } } }
                @for (id, needs) in &needs { (node(id, needs)) }
            }
        }
    }
}

pub(in crate::ui) fn stack(site: &Site, name: &StackName) -> Content {
    let all = site.monitor.all();
    let is_member = |view: &&ReleaseView| {
        view.stack.as_ref().is_some_and(|stack| StackName::of(stack) == *name)
    };
    let mut members = Vec::from_iter(all.iter().flatten().filter(is_member));
    members.sort_by_cached_key(|view| Tone::of(&view.status));
    if !site.monitor.is_loaded() {
        return Content::loading();
    } else if members.is_empty() {
        let why = html! { p { "No release that you may see belongs to it." } };
        return Content::empty(
            StatusCode::NOT_FOUND,
            &format!("There is no stack {}", name.label()),
            why,
        );
    }
    let ready = members.iter().filter(|view| Tone::of(&view.status) == Tone::Ready).count();
    let environment = name.environment.iter().flat_map(|environment| ["-e", environment]);
    let body = html! {
        nav.crumbs aria-label="Breadcrumbs" { a href="/" { "Releases" } " / Stack" }
        h1 { (name.label()) }
        p.muted { (ready) " of " (members.len()) " releases are ready. An arrow leads from a release to one that needs it." }
        (graph(&members))
        (table(&members))
        h2 { "To see what its file would change" }
        (command(site, &Vec::from_iter(["stack", "plan"].into_iter().chain(environment))))
    };
    Content::new(name.label(), body)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_release_stands_right_of_its_needs_and_a_cycle_ends() {
        let all = [("a", ""), ("b", "a"), ("c", "a b"), ("d", ""), ("x", "y"), ("y", "x")];
        let all = all
            .map(|(id, needs)| (id, Vec::from_iter(needs.split_whitespace().map(str::to_owned))));
        let places =
            places(&all.iter().map(|(id, needs)| ((*id).to_owned(), &needs[..])).collect());
        assert_eq!(
            Vec::from_iter(places.into_values()),
            [(0, 0), (1, 0), (2, 0), (0, 1), (3, 0), (3, 1)]
        );
    }
}
