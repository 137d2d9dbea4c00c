//! Releases and their needs, drawn.

use std::collections::BTreeMap;

use maud::{Markup, html};
use trimtab_rollout::identity::ReleaseId;

use super::parts::{Tone, text};
use crate::ui::route::{Focus, Route};

/// With more releases than this, arrows only hide each other. The releases then stand in rows, by their turn.
const WITH_ARROWS: usize = 20;
/// The sizes in pixels, which `app.css` has too. A name is in a fixed-width font, and breaks anywhere.
const WIDTH: usize = 236;
const LINE: usize = 20;
const PADDING: usize = 20;
const CHARACTERS_PER_LINE: usize = 25;
/// The room between two columns, and between two rows.
const GAP: (usize, usize) = (56, 18);
const MARGIN: usize = 4;

/// One release in the graph.
pub(super) struct Node {
    pub(super) needs: Vec<ReleaseId>,
    pub(super) tone: Tone,
    pub(super) label: String,
    /// What the label leaves out.
    pub(super) note: Option<String>,
    pub(super) chart: Option<String>,
}

pub(super) type Nodes = BTreeMap<ReleaseId, Node>;

/// The releases by their turn: each stands after all that it needs. Anyone can write the annotation, so
/// this must also end on a cycle.
fn columns(nodes: &Nodes) -> Vec<Vec<&ReleaseId>> {
    let (mut columns, mut rows, mut left) = (Vec::new(), BTreeMap::new(), Vec::from_iter(nodes));
    while !left.is_empty() {
        let is_due = |(_, node): &(_, &Node)| node.needs.iter().all(|need| rows.contains_key(need));
        let (mut due, mut later): (Vec<_>, _) = left.into_iter().partition(is_due);
        if due.is_empty() {
            std::mem::swap(&mut due, &mut later);
        }
        // A release goes near the rows of its needs, so that few edges cross. Releases with no edge
        // go last.
        due.sort_by_cached_key(|(id, node)| {
            let is_alone =
                node.needs.is_empty() && !nodes.values().any(|other| other.needs.contains(id));
            let sum = node.needs.iter().filter_map(|need| rows.get(need)).sum::<usize>();
            (is_alone, 100 * sum / node.needs.len().max(1))
        });
        rows.extend(due.iter().enumerate().map(|(row, (id, _))| (*id, row)));
        columns.push(due.into_iter().map(|(id, _)| id).collect());
        left = later;
    }
    columns
}

fn card(id: &ReleaseId, node: &Node, more: Markup) -> Markup {
    html! {
        a id={ "node-" (id) } class={ "node " (node.tone.name()) } href=(Route::release(id, Focus::default()).href()) {
            strong.name { (text(id)) }
            span.label { span aria-hidden="true" { (node.tone.sign()) " " } (text(&node.label)) }
            @for line in node.note.iter().chain(&node.chart) { span.muted { (text(line)) } }
            (more)
        }
    }
}

fn needs(node: &Node) -> Option<String> {
    (!node.needs.is_empty())
        .then(|| text(format_args!("needs {}", trimtab_object::some_of(&node.needs))))
}

fn with_arrows(nodes: &Nodes) -> Markup {
    let lines = |(id, node): (&ReleaseId, &Node)| {
        let texts = [&id.to_string(), &node.label].map(|text| text.chars().count());
        let others = node.note.iter().chain(&node.chart).map(|text| text.chars().count());
        texts.into_iter().chain(others).map(|count| count.div_ceil(CHARACTERS_PER_LINE)).sum()
    };
    let height = PADDING + LINE * nodes.iter().map(lines).max().unwrap_or(0usize);
    let step = (WIDTH + GAP.0, height + GAP.1);
    let columns = columns(nodes);
    let corners = BTreeMap::from_iter(columns.iter().enumerate().flat_map(|(column, ids)| {
        ids.iter()
            .enumerate()
            .map(move |(row, id)| (*id, (MARGIN + column * step.0, MARGIN + row * step.1)))
    }));
    let corner = |id| corners.get(id).copied().unwrap_or_default();
    let rows = columns.iter().map(Vec::len).max().unwrap_or(0);
    let edge = |from, to| {
        let ((x1, y1), (x2, y2)) = (corner(from), corner(to));
        let (x1, y1, y2) = (x1 + WIDTH, y1 + height / 2, y2 + height / 2);
        // An edge that skips a column runs in the gap between two rows.
        let (bend, gap) = (GAP.0 / 2, y1 + step.1 / 2);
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
    html! {
        div #graph .graph tabindex="0" role="group" aria-label="Each release, right of those that it needs" {
            svg width=((columns.len() * step.0 + 2 * MARGIN).saturating_sub(GAP.0)) height=(rows * step.1 + MARGIN) {
                marker #arrow viewBox="0 0 8 8" refX="8" refY="4" markerWidth="6" markerHeight="6" orient="auto" { path d="M0 0L8 4L0 8z" {} }
                g { @for (id, node) in nodes { @for need in &node.needs { path.edge d=(edge(need, id)) marker-end="url(#arrow)" {} } } }
                @for id in columns.iter().flatten() {
                    @let ((x, y), node) = (corner(id), &nodes[*id]);
                    foreignObject id={ "place-" (id) } x=(x) y=(y) width=(WIDTH) height=(height) {
                        (card(id, node, html! { span.unseen { (needs(node).unwrap_or_default()) } }))
                    }
                }
            }
        }
    }
}

fn by_turn(nodes: &Nodes) -> Markup {
    html! {
        ol #turns .turns {
            @for (turn, mut ids) in columns(nodes).into_iter().enumerate() {
                @let () = ids.sort_by_key(|id| (nodes[*id].tone, *id));
                li {
                    h2 { @if turn == 0 { "First" } @else { "↓ Then" } }
                    div.cards { @for id in ids { (card(id, &nodes[id], html! { @if let Some(needs) = needs(&nodes[id]) { span.muted { (needs) } } })) } }
                }
            }
        }
    }
}

/// `nodes` has every release that one of them needs.
pub(super) fn graph(nodes: &Nodes) -> Markup {
    if nodes.len() <= WITH_ARROWS { with_arrows(nodes) } else { by_turn(nodes) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nodes<'a>(all: impl IntoIterator<Item = (&'a str, &'a str)>) -> Nodes {
        let node = |(id, needs): (&str, &str)| {
            let needs = needs.split_whitespace().map(|need| need.parse().unwrap()).collect();
            (
                id.parse().unwrap(),
                Node { needs, tone: Tone::Ready, label: String::new(), note: None, chart: None },
            )
        };
        all.into_iter().map(node).collect()
    }

    #[test]
    fn a_release_stands_after_its_needs_and_a_cycle_ends() {
        let nodes = nodes([("a", ""), ("b", "a"), ("c", "a b"), ("d", ""), ("x", "y"), ("y", "x")]);
        let names = |column: Vec<&ReleaseId>| String::from_iter(column.iter().map(|id| id.name()));
        assert_eq!(Vec::from_iter(columns(&nodes).into_iter().map(names)), ["ad", "b", "c", "xy"]);
    }

    #[test]
    fn a_hundred_releases_name_their_needs_in_place_of_arrows() {
        let names = Vec::from_iter((0..99).map(|number| format!("app{number}")));
        let drawn = graph(&nodes(names.iter().map(|name| (&**name, "db")).chain([("db", "")])))
            .into_string();
        assert_eq!((drawn.matches("needs db").count(), drawn.contains("<svg")), (99, false));
    }
}
