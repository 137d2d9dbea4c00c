//! Plans and differences, field by field.

use std::{collections::BTreeMap, fmt::Write};

use serde_json::Value;
use similar::{ChangeTag, TextDiff};
use trimtab_kit::conditions::shorten;
use trimtab_rollout::{
    api::Mode,
    release::{Difference, FieldChange, ObjectName, Preview, Verb},
};

use super::{BOLD, DIM, GREEN, RED, YELLOW, clean, paint, plural};

/// How many fields of a new or deleted object are shown. `-o json` has all.
const WHOLE_OBJECT_FIELDS: usize = 12;
const VALUE_BYTES: usize = 200;

pub(crate) fn plan(name: &str, preview: &Preview) -> String {
    let mut text = String::new();
    let mut phase = None;
    let mut counts = BTreeMap::new();
    let mut held = 0;
    for change in &preview.changes {
        let heading = match change.action {
            Verb::Delete | Verb::Keep => "once the rollout completes".to_owned(),
            _ => format!("phase {}", change.phase),
        };
        if phase.replace(heading.clone()).as_ref() != Some(&heading) {
            let _ = writeln!(text, "{}", paint(BOLD, heading));
        }
        text += &object(change.action, &change.object, change.held.as_deref(), &change.fields);
        text.extend(
            change
                .notes
                .iter()
                .map(|note| format!("      {}\n", paint(DIM, format_args!("note: {note}")))),
        );
        *if change.held.is_some() {
            &mut held
        } else {
            counts.entry(change.action).or_insert(0)
        } += 1;
    }
    let parts = counts.iter().map(|(verb, count)| format!("{count} to {}", verb.as_str()));
    let parts: Vec<_> = parts.chain((held > 0).then(|| format!("{held} held"))).collect();
    let summary = if parts.is_empty() { "no object changes".to_owned() } else { parts.join(", ") };
    let subject = preview
        .new_revision
        .map_or(format!("{name}, with no new revision"), |it| format!("{name}-{it}"));
    let _ = writeln!(
        text,
        "{}{}",
        if text.is_empty() { "" } else { "\n" },
        paint(BOLD, format_args!("Plan for {subject}: {summary}."))
    );
    text.extend(
        preview
            .destroys
            .iter()
            .map(|loss| format!("{} {}\n", paint(RED, "Needs --allow-destroy:"), clean(loss))),
    );
    match (preview.mode, &preview.plan_hash) {
        (Mode::Approve, Some(hash)) => {
            text += &format!("Once it is applied: trimtab approve {name} {hash}")
        }
        (Mode::Observe, _) => {
            text += "The release is in Observe mode, so apply would write none of this."
        }
        _ => {}
    }
    text
}

pub(crate) fn differences(differences: &[Difference]) -> String {
    let objects: String =
        differences.iter().map(|it| object(it.action, &it.object, None, &it.fields)).collect();
    format!("{objects}{} changed.", plural(differences.len(), "object"))
}

fn object(verb: Verb, name: &ObjectName, held: Option<&str>, fields: &[FieldChange]) -> String {
    let (sign, colour) = match verb {
        _ if held.is_some() => ('·', DIM),
        Verb::Create => ('+', GREEN),
        Verb::Delete => ('-', RED),
        Verb::Replace => ('±', RED),
        Verb::Keep => ('=', DIM),
        _ => ('~', YELLOW),
    };
    let held = held.map(|why| format!(" (held: {why})")).unwrap_or_default();
    let mut text =
        format!("  {}\n", paint(colour, format_args!("{sign} {} {name}{held}", verb.as_str())));
    let shown =
        if matches!(verb, Verb::Create | Verb::Delete) { WHOLE_OBJECT_FIELDS } else { usize::MAX };
    text.extend(fields.iter().take(shown).map(field));
    if let Some(more @ 1..) = fields.len().checked_sub(shown) {
        let _ = writeln!(text, "      {}", paint(DIM, format_args!("and {more} more fields")));
    }
    text
}

fn field(change: &FieldChange) -> String {
    let path = &change.path;
    let short = |value: &Value| shorten(&value.to_string(), VALUE_BYTES);
    let line = match (&change.before, &change.after) {
        (Some(Value::String(before)), Some(Value::String(after)))
            if before.trim().contains('\n') || after.trim().contains('\n') =>
        {
            return format!(
                "      {}\n{}",
                paint(YELLOW, format_args!("~ {path}:")),
                lines(before, after)
            );
        }
        (Some(before), Some(after)) => {
            format!(
                "{} {} → {}",
                paint(YELLOW, format_args!("~ {path}:")),
                paint(RED, short(before)),
                paint(GREEN, short(after))
            )
        }
        (Some(before), None) => paint(RED, format_args!("- {path}: {}", short(before))),
        (None, after) => paint(
            GREEN,
            format_args!("+ {path}: {}", after.as_ref().map(short).unwrap_or_default()),
        ),
    };
    format!("      {line}\n")
}

/// The lines that differ, each with one around it.
fn lines(before: &str, after: &str) -> String {
    let diff =
        TextDiff::configure().timeout(std::time::Duration::from_secs(1)).diff_lines(before, after);
    let operations = diff.grouped_ops(1).concat();
    let line = |change: similar::Change<&str>| {
        let (sign, colour) = match change.tag() {
            ChangeTag::Delete => ('-', RED),
            ChangeTag::Insert => ('+', GREEN),
            ChangeTag::Equal => (' ', DIM),
        };
        format!(
            "          {}\n",
            paint(
                colour,
                format_args!(
                    "{sign} {}",
                    shorten(change.value().trim_end_matches('\n'), VALUE_BYTES)
                )
            )
        )
    };
    operations.iter().flat_map(|operation| diff.iter_changes(operation)).map(line).collect()
}
