//! Plans and differences, for people to review.
//!
//! A [`Review`] is worked out once, and then written as text, Markdown or HTML. What it folds, it
//! counts: each changed field belongs to exactly one [`FieldGroup`].

mod crd;
mod fields;
mod fold;
mod html;
mod markdown;
mod summary;
#[cfg(test)]
mod tests;
mod text;

use std::{borrow::Cow, collections::HashSet, fmt::Display, process::ExitCode};

use anyhow::Result;
pub(crate) use html::LINES_STYLE;
use serde::Serialize;
pub(super) use summary::chart_line;
use trimtab_release::{PlannedChange, Preview};
use trimtab_rollout::api::Mode;

use super::clean;
use crate::args::{Format, OutputArgs, PlanFormat, PlanOutput};

/// What a list of changes is of.
#[derive(Clone, Copy)]
pub(crate) enum Subject<'a> {
    Rollout(&'a str),
    /// A rollout that is stored already, and waits.
    Waiting(&'a str),
    Deletion(&'a str),
    /// An import or a move, whose command takes no hash.
    Steps(&'a str),
    /// Two sets of manifests, with no look at the objects.
    Difference(&'a str),
    /// A stack, with its releases grouped by what is done to them. Each change's phase names its
    /// release.
    Stack(&'a str, &'a StackSubject),
}

/// What the summary says of a stack as a whole.
pub(crate) struct StackSubject {
    /// Its environment and its cluster.
    pub(crate) place: String,
    pub(crate) groups: Vec<(&'static str, Vec<String>)>,
    /// A line for each release's chart, those that change first.
    pub(crate) charts: Vec<String>,
    pub(crate) variables: Vec<String>,
}

/// How much of a plan is shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Extent {
    /// What repeats is shown once, and a long plan is cut.
    Folded,
    Full,
}

/// How a line is marked and coloured.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Mark {
    Add,
    Remove,
    Change,
    Replace,
    Keep,
    Held,
    Context,
    Fold,
}

impl Mark {
    fn sign(self) -> char {
        match self {
            Self::Add => '+',
            Self::Remove => '-',
            Self::Change => '~',
            Self::Replace => '±',
            Self::Keep => '=',
            Self::Held => '·',
            Self::Context => ' ',
            Self::Fold => '…',
        }
    }
}

#[derive(Clone, Debug)]
struct Line {
    mark: Mark,
    /// 0 for an object, 1 for a field, and 2 for a line of its text.
    depth: usize,
    /// Has no control character, and no line break.
    text: String,
}

impl Line {
    fn new(mark: Mark, depth: usize, text: impl Display) -> Self {
        Self { mark, depth, text: one_line(text) }
    }
}

fn one_line(text: impl Display) -> String {
    clean(text)
}

/// The index of a change, and of one of its fields.
type FieldId = (usize, usize);

/// The lines that show some fields, or that count them.
#[derive(Clone, Debug, Default)]
struct FieldGroup {
    lines: Vec<Line>,
    fields: Vec<FieldId>,
    /// The changes that have no line of their own.
    objects: Vec<usize>,
    /// Whether the group stands for more than its lines show.
    is_fold: bool,
    /// Whether the group is shown however long the plan is.
    is_pinned: bool,
    /// The noun by which the group is counted if it is cut, where the paths of its fields would say
    /// little.
    noun: Option<&'static str>,
}

impl FieldGroup {
    /// The group of one changed field.
    fn plain(id: FieldId, change: &trimtab_release::FieldChange) -> Self {
        Self { lines: fields::lines(&change.path, change, ""), fields: vec![id], ..Self::default() }
    }
}

/// An object, or several that are folded into one.
#[derive(Clone, Debug)]
struct Block {
    head: Line,
    notes: Vec<Line>,
    entries: Vec<FieldGroup>,
    /// Whether the block is a deletion or a loss, which is never folded.
    is_pinned: bool,
}

impl Block {
    fn lines(&self) -> impl Iterator<Item = &Line> {
        let entries = self.entries.iter().flat_map(|entry| &entry.lines);
        [&self.head].into_iter().chain(&self.notes).chain(entries)
    }
}

#[derive(Debug)]
struct Section {
    title: String,
    blocks: Vec<Block>,
}

struct Review<'a> {
    subject: Subject<'a>,
    preview: &'a Preview,
    /// The changes to objects, and then those to the hooks that are only stored.
    changes: Cow<'a, [PlannedChange]>,
    title: String,
    summary: Vec<summary::Topic>,
    sections: Vec<Section>,
    /// What to do next.
    footer: Vec<String>,
}

impl<'a> Review<'a> {
    fn new(subject: Subject<'a>, preview: &'a Preview, extent: Extent) -> Self {
        let summary = summary::topics(subject, preview, extent);
        let taken = summary.iter().map(|topic| topic.lines.len() + 1).sum();
        let mut changes = Cow::from(&preview.changes);
        for mut hook in preview.hooks.iter().cloned() {
            hook.phase = format!("{} hooks, which are only stored", hook.phase);
            changes.to_mut().push(hook);
        }
        let sections = fold::sections(
            subject,
            &changes,
            preview.changes.len(),
            (extent == Extent::Folded).then_some(taken),
        );
        let mut footer = Vec::new();
        if let Subject::Rollout(name) | Subject::Waiting(name) | Subject::Stack(name, _) = subject {
            match (preview.mode, &preview.plan_hash, preview.new_revision) {
                (Mode::Observe, ..) => footer.push(
                    "The release is in Observe mode, so apply would write none of this.".to_owned(),
                ),
                (Mode::Approve, Some(hash), Some(_)) => {
                    let when = if let Subject::Waiting(_) = subject {
                        "To go ahead"
                    } else {
                        "Once it is applied"
                    };
                    footer.push(format!("{when}: trimtab approve {name} {hash}"));
                }
                (_, Some(hash), _) if preview.has_changes() || !preview.changes.is_empty() => {
                    footer.push(format!("Plan hash: {hash}"))
                }
                _ => {}
            }
        }
        Self {
            title: summary::title(subject, preview),
            subject,
            preview,
            changes,
            summary,
            sections,
            footer,
        }
    }

    fn blocks(&self) -> impl Iterator<Item = &Block> {
        self.sections.iter().flat_map(|section| &section.blocks)
    }

    fn has_folds(&self) -> bool {
        self.blocks().flat_map(|block| &block.entries).any(|entry| entry.is_fold)
    }

    fn change(&self, index: usize) -> &PlannedChange {
        &self.changes[index]
    }
}

/// The default text.
#[cfg(all(feature = "demo", unix))]
pub(crate) fn plan_text(name: &str, preview: &Preview) -> String {
    text::write(&Review::new(Subject::Rollout(name), preview, Extent::Folded))
}

pub(crate) fn plan_markup(subject: Subject<'_>, preview: &Preview) -> maud::Markup {
    html::part(&Review::new(subject, preview, Extent::Folded))
}

/// Prints `preview` for people, or `value` for programs.
pub(crate) fn plan(
    output: PlanOutput,
    subject: Subject<'_>,
    preview: &Preview,
    value: &impl Serialize,
) -> Result<ExitCode> {
    print(output, &[(subject, preview)], preview.plan_hash.as_deref(), None, value)
}

/// Like [`plan`], for several parts that have one hash.
pub(super) fn plan_of_parts(
    output: PlanOutput,
    parts: &[(Subject<'_>, &Preview)],
    hash: Option<&str>,
    value: &impl Serialize,
) -> Result<ExitCode> {
    let has_changes =
        parts.iter().any(|(_, preview)| preview.has_changes() || !preview.changes.is_empty());
    let footer = hash.filter(|_| has_changes).map(|hash| format!("Plan hash: {hash}"));
    print(output, parts, hash, footer, value)
}

/// `footer` follows the last part.
fn print(
    output: PlanOutput,
    parts: &[(Subject<'_>, &Preview)],
    hash: Option<&str>,
    footer: Option<String>,
    value: &impl Serialize,
) -> Result<ExitCode> {
    let mut seen = HashSet::new();
    for (_, preview) in parts {
        // Environments mostly have the same warnings.
        preview
            .warnings
            .iter()
            .filter(|warning| !seen.contains(warning))
            .for_each(|warning| super::warning(warning));
        seen.extend(&preview.warnings);
    }
    let extent = if output.full { Extent::Full } else { Extent::Folded };
    let reviews = || {
        let mut reviews = Vec::from_iter(
            parts.iter().map(|(subject, preview)| Review::new(*subject, preview, extent)),
        );
        reviews.last_mut().into_iter().for_each(|last| last.footer.extend(footer.clone()));
        reviews
    };
    let encoded = |format| super::result(OutputArgs { format }, value, String::new);
    match output.format {
        PlanFormat::Text => {
            let texts = reviews()
                .iter()
                .map(|review| text::write(review).trim_end().to_owned())
                .collect::<Vec<_>>();
            super::line(&texts.join("\n\n"))
        }
        PlanFormat::Markdown => super::raw(&markdown::write(&reviews(), hash)),
        PlanFormat::Html => super::raw(&html::write(&reviews())),
        PlanFormat::Json => encoded(Format::Json),
        PlanFormat::Yaml => encoded(Format::Yaml),
    }
}

/// The first few, and how many more there are.
fn some_of<T: Display>(things: impl IntoIterator<Item = T>, most: usize) -> String {
    let things = Vec::from_iter(things);
    let named = Vec::from_iter(things.iter().take(most).map(ToString::to_string)).join(", ");
    match things.len().saturating_sub(most) {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}
