//! The lines that show one changed field. Long text, and lists of words, are compared line by line.

use std::time::Duration;

use serde_json::Value;
use similar::{ChangeTag, TextDiff};
use trimtab_release::FieldChange;

use super::{Line, Mark};

/// The most bytes of a value that stand on the line of its path.
const SHORT: usize = 100;
/// A longer line is broken, so that no change is out of sight at its end.
const WIDTH: usize = 140;

pub(super) fn mark(change: &FieldChange) -> Mark {
    match (&change.before, &change.after) {
        (None, _) => Mark::Add,
        (_, None) => Mark::Remove,
        _ => Mark::Change,
    }
}

fn short(value: &Value) -> Option<String> {
    let has_lines = value.as_str().is_some_and(|text| text.trim().contains('\n'));
    Some(value.to_string()).filter(|json| json.len() <= SHORT && !has_lines)
}

/// Splits a short added or removed value into its parent, which is a list item, labels or
/// annotations, and `key: value`.
fn as_part(change: &FieldChange) -> Option<(&str, String)> {
    let value = short(change.before.as_ref().xor(change.after.as_ref())?)?;
    let path = &change.path;
    let end = |marker: &str| Some(path.find(marker)? + marker.len());
    let named = || Some(path.rfind("[name=")? + path[path.rfind("[name=")?..].find("].")? + 2);
    let end = named().or(end("].")).or(end("abels.")).or(end("annotations."))?;
    Some((&path[..end - 1], format!("{}: {value}", &path[end..])))
}

/// Whether two fields come or go together, so that they can share a line.
pub(super) fn are_siblings(one: &FieldChange, other: &FieldChange) -> bool {
    let parents = as_part(one).zip(as_part(other));
    mark(one) == mark(other) && parents.is_some_and(|((one, _), (other, _))| one == other)
}

/// A line for the siblings' parent, and then the siblings on as few lines as they fit.
pub(super) fn sibling_lines(changes: &[&FieldChange]) -> Vec<Line> {
    let mut lines = Vec::<Line>::new();
    for (change, (parent, part)) in
        changes.iter().filter_map(|change| Some((change, as_part(change)?)))
    {
        if lines.is_empty() {
            lines.push(Line::new(mark(change), 1, format_args!("{parent}:")));
        }
        let next = Line::new(mark(change), 2, part);
        match lines.last_mut().filter(|last| last.text.len() + next.text.len() < WIDTH) {
            Some(last) if last.text.ends_with(':') => last.text += &format!(" {}", next.text),
            Some(last) => last.text += &format!(", {}", next.text),
            None => lines.push(next),
        }
    }
    lines
}

/// The lines of one changed field. `remark` follows the value, or the path if the value takes lines
/// of its own.
pub(super) fn lines(path: &str, change: &FieldChange, remark: &str) -> Vec<Line> {
    let sides = [&change.before, &change.after].map(Option::as_ref);
    if let Some(values) = sides.into_iter().flatten().map(short).collect::<Option<Vec<_>>>() {
        return vec![Line::new(
            mark(change),
            1,
            format_args!("{path}: {}{remark}", values.join(" → ")),
        )];
    }
    // Use the first form in which the sides differ, so that a change of only white space or type
    // still shows.
    let [before, after] = [readable, literal, encoded]
        .into_iter()
        .map(|form| sides.map(|side| side.map(form).map(|text| broken(&text)).unwrap_or_default()))
        .find(|[before, after]| before != after)
        .unwrap_or_default();
    let [before, after] =
        [&before, &after].map(|side| Vec::from_iter(side.iter().map(String::as_str)));
    let diff = TextDiff::configure().timeout(Duration::from_secs(1)).diff_slices(&before, &after);
    let operations = diff.grouped_ops(1).concat();
    let changes = operations.iter().flat_map(|operation| diff.iter_changes(operation));
    let text = changes.map(|change| {
        let mark = match change.tag() {
            ChangeTag::Delete => Mark::Remove,
            ChangeTag::Insert => Mark::Add,
            ChangeTag::Equal => Mark::Context,
        };
        Line::new(mark, 2, change.value())
    });
    [Line::new(mark(change), 1, format_args!("{path}:{remark}"))].into_iter().chain(text).collect()
}

/// A value as text. JSON that is on one line gets a line for each field.
fn readable(value: &Value) -> String {
    let inner = value.as_str().filter(|text| !text.trim().contains('\n'));
    match inner.and_then(|text| serde_json::from_str::<Value>(text).ok()) {
        Some(json) if json.is_object() || json.is_array() => format!("{json:#}"),
        _ => literal(value),
    }
}

fn literal(value: &Value) -> String {
    match value {
        Value::String(text) => text.strip_suffix('\n').unwrap_or(text).to_owned(),
        Value::Array(items) => Vec::from_iter(items.iter().map(Value::to_string)).join("\n"),
        _ => encoded(value),
    }
}

fn encoded(value: &Value) -> String {
    value.to_string()
}

/// Splits text into lines. A long line is broken after each clause, and not at a column, so that an
/// edit moves no later break.
fn broken(text: &str) -> Vec<String> {
    let mut lines = Vec::new();
    for line in text.split('\n') {
        let mut piece = String::new();
        for word in line.split_inclusive([' ', ',', ';']) {
            for part in Vec::from_iter(word.chars()).chunks(WIDTH) {
                let ends_clause = piece.trim_end().ends_with([',', ';', '.']) && piece.len() > 20;
                if line.len() > WIDTH
                    && (ends_clause && part != [' '] || piece.len() + part.len() > WIDTH)
                    && !piece.is_empty()
                {
                    lines.push(std::mem::take(&mut piece));
                }
                piece.extend(part);
            }
        }
        lines.push(piece);
    }
    lines
}
