//! Arranging changes so that they can be read: what repeats is shown once, and a long plan is cut
//! evenly.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use trimtab_release::{FieldChange, PlannedChange, Verb};

use super::{Block, FieldGroup, FieldId, Line, Mark, Section, Subject, crd, fields, some_of};
use crate::show::plural;

/// The lines of a plan, with its summary and its headings. Deletions and losses may make it longer.
const LINES: usize = 280;
/// What this many objects or more have in common is shown once.
const SEVERAL: usize = 3;
/// The lines for the fields of an object that is made or deleted whole.
const WHOLE_OBJECT: usize = 12;
/// How many lines an object may have for its fields. The first share with which the plan fits is
/// used.
const SHARES: [usize; 12] = [usize::MAX, 100, 60, 40, 30, 20, 15, 12, 9, 7, 5, 4];
/// The section of common changes may take as many lines as this many objects.
const COMMON_SHARES: usize = 8;

const CRD: &str = "CustomResourceDefinition";

fn siblings(fields: &[(FieldId, &FieldChange)]) -> FieldGroup {
    if let [(id, only)] = fields {
        return FieldGroup::plain(*id, only);
    }
    let (fields, changes): (_, Vec<_>) = fields.iter().copied().unzip();
    FieldGroup { lines: fields::sibling_lines(&changes), fields, ..FieldGroup::default() }
}

pub(super) fn head(change: &PlannedChange) -> Line {
    let mark = match change.action {
        _ if change.held.is_some() => Mark::Held,
        Verb::Create => Mark::Add,
        Verb::Delete => Mark::Remove,
        Verb::Replace => Mark::Replace,
        Verb::Keep => Mark::Keep,
        _ => Mark::Change,
    };
    let held = change.held.as_ref().map(|why| format!(" (held: {why})")).unwrap_or_default();
    let hook = if change.effects.is_hook { " (hook)" } else { "" };
    Line::new(mark, 0, format_args!("{} {}{hook}{held}", change.action.as_str(), change.object))
}

/// Whether the change deletes something or loses data. Replacing a hook does not count: every
/// rollout does that.
pub(super) fn is_destructive(change: &PlannedChange) -> bool {
    change.loses.is_some()
        || change.action == Verb::Delete
        || change.action == Verb::Replace && !change.effects.is_hook
}

fn is_whole(change: &PlannedChange) -> bool {
    matches!(change.action, Verb::Create | Verb::Delete)
        && change.fields.iter().all(|field| field.before.is_none() || field.after.is_none())
}

/// `path`, with `[*]` for each item of a list.
fn pattern(path: &str) -> String {
    let mut parts = path.split('[');
    let start = parts.next().unwrap_or_default().to_owned();
    parts.fold(start, |pattern, part| {
        pattern + "[*]" + part.split_once(']').map_or(part, |halves| halves.1)
    })
}

fn is_schema(change: &PlannedChange, field: &FieldChange) -> bool {
    change.object.kind == CRD && crd::is_in_schema(field)
}

/// Each change that several objects have, the most common first.
fn common(changes: &[PlannedChange]) -> Vec<FieldGroup> {
    let mut alike = BTreeMap::<_, Vec<FieldId>>::new();
    for (at, change) in changes
        .iter()
        .enumerate()
        .filter(|(_, change)| !is_whole(change) && !is_destructive(change) && change.held.is_none())
    {
        // Masked values are skipped, since they look alike even when they differ.
        let fields = change.fields.iter().enumerate();
        for (nth, field) in
            fields.filter(|(_, field)| !field.is_masked() && !is_schema(change, field))
        {
            let values =
                [&field.before, &field.after].map(|side| side.as_ref().map(ToString::to_string));
            alike.entry((pattern(&field.path), values)).or_default().push((at, nth));
        }
    }
    let entry = |((pattern, _), ids): ((String, _), Vec<FieldId>)| {
        let objects = BTreeSet::from_iter(ids.iter().map(|(at, _)| *at)).len();
        let field = |&(at, nth): &FieldId| &changes[at].fields[nth];
        let first = field(ids.first().filter(|_| objects >= SEVERAL)?);
        let path =
            if ids.iter().all(|id| field(id).path == first.path) { &first.path } else { &pattern };
        let times =
            if ids.len() > objects { format!("{} times in ", ids.len()) } else { String::new() };
        let lines = fields::lines(path, first, &format!("  ({times}{objects} objects)"));
        Some(FieldGroup { lines, fields: ids, is_fold: true, ..FieldGroup::default() })
    };
    let mut entries = Vec::from_iter(alike.into_iter().filter_map(entry));
    entries.sort_by_key(|entry| std::cmp::Reverse(entry.fields.len()));
    entries
}

/// One object, before it is cut to its share.
struct Draft<'a> {
    at: usize,
    change: &'a PlannedChange,
    block: Block,
}

impl<'a> Draft<'a> {
    /// `common` are the fields that the section of common changes shows. With `None`, nothing is
    /// folded.
    fn new(at: usize, change: &'a PlannedChange, common: Option<&HashSet<FieldId>>) -> Self {
        let own = change.fields.iter().enumerate().map(|(nth, field)| ((at, nth), field));
        let own = own.filter(|(id, _)| common.is_none_or(|common| !common.contains(id)));
        let (schema, mut rest): (Vec<_>, Vec<_>) =
            own.partition(|(_, field)| common.is_some() && is_schema(change, field));
        rest.sort_by_key(|(_, field)| common.is_some() && field.path.contains("metadata."));
        let entries = crd::entries(&schema).into_iter().chain(match common {
            Some(_) => {
                rest.chunk_by(|(_, a), (_, b)| fields::are_siblings(a, b)).map(siblings).collect()
            }
            None => Vec::from_iter(rest.iter().map(|(id, field)| FieldGroup::plain(*id, field))),
        });
        let loss = change
            .loses
            .iter()
            .map(|loss| Line::new(Mark::Replace, 1, format_args!("loses data: {loss}")));
        let notes = change
            .notes
            .iter()
            .map(|note| Line::new(Mark::Context, 1, format_args!("note: {note}")));
        let is_pinned = is_destructive(change);
        let block = Block {
            head: head(change),
            notes: loss.chain(notes).collect(),
            entries: entries.collect(),
            is_pinned,
        };
        Self { at, change, block }
    }

    /// How many lines the object's fields may take.
    fn room(&self, share: usize) -> usize {
        match self.change {
            change if is_whole(change) => share.min(WHOLE_OBJECT),
            _ if self.block.is_pinned => usize::MAX,
            change if change.effects.restarts => share.saturating_mul(3),
            change if change.object.kind == CRD => share.saturating_mul(2),
            _ => share,
        }
    }

    /// The key by which objects are folded into one line. `None` if this object must not be folded.
    fn fold_key(&self) -> Option<(Verb, bool, &'a [String])> {
        let PlannedChange { action, held, effects, notes, .. } = self.change;
        let is_pinned = self.block.is_pinned
            || self.block.entries.iter().any(|entry| {
                entry.is_pinned && entry.lines.iter().all(|line| line.mark != Mark::Fold)
            });
        (held.is_none() && !is_pinned).then_some((*action, effects.is_hook, &notes[..]))
    }
}

/// How many lines each group of fields gets. The groups that get none are counted in one last line.
fn allot(entries: &[FieldGroup], room: usize) -> Vec<usize> {
    let lengths = entries.iter().map(|entry| entry.lines.len());
    if lengths.clone().sum::<usize>() <= room {
        return lengths.collect();
    }
    let mut left = room.saturating_sub(1);
    let allotted = entries.iter().map(|entry| {
        // One long text must not crowd out all the other fields.
        let most = if entries.len() > 1 { left.min((room / 2).max(4)) } else { left };
        let lines = match entry.lines.len() {
            all if entry.is_pinned => return all,
            all if all <= most => all,
            _ if most >= 4 => most,
            _ => 0,
        };
        left -= lines;
        lines
    });
    allotted.collect()
}

fn length(entries: &[FieldGroup], room: usize) -> usize {
    let allotted = allot(entries, room);
    allotted.iter().sum::<usize>() + usize::from(allotted.contains(&0))
}

/// Where these fields are, as briefly as tells them apart.
fn whereabouts(changes: &[PlannedChange], fields: &[FieldId]) -> String {
    let paths =
        Vec::from_iter(fields.iter().map(|&(at, nth)| pattern(&changes[at].fields[nth].path)));
    let starts = |depth| {
        BTreeSet::from_iter(
            paths.iter().map(|path| Vec::from_iter(path.split('.').take(depth)).join(".")),
        )
    };
    some_of(
        (2..=5).rev().map(starts).find(|prefixes| prefixes.len() <= 3).unwrap_or_else(|| starts(2)),
        3,
    )
}

fn cut(changes: &[PlannedChange], entries: Vec<FieldGroup>, room: usize) -> Vec<FieldGroup> {
    let (mut shown, mut rest, mut nouns) = (Vec::new(), Vec::new(), BTreeMap::<_, usize>::new());
    for (lines, mut entry) in allot(&entries, room).into_iter().zip(entries) {
        if lines == 0 {
            *nouns.entry(entry.noun).or_default() += 1;
            rest.extend(entry.fields);
            continue;
        } else if lines < entry.lines.len() {
            let more = plural(entry.lines.split_off(lines - 1).len(), "more line");
            entry.lines.push(Line::new(Mark::Fold, 2, more));
            entry.is_fold = true;
        }
        shown.push(entry);
    }
    if !rest.is_empty() {
        let text = if nouns.keys().any(Option::is_some) {
            let counts =
                nouns.iter().map(|(noun, count)| plural(count, noun.unwrap_or("other change")));
            format!("{}  ({})", some_of(counts, 3), plural(rest.len(), "attribute"))
        } else {
            format!("{} in {}", plural(rest.len(), "more field"), whereabouts(changes, &rest))
        };
        shown.push(FieldGroup {
            lines: vec![Line::new(Mark::Fold, 1, text)],
            fields: rest,
            is_fold: true,
            ..FieldGroup::default()
        });
    }
    shown
}

/// Folds several objects into one block.
fn fold_into_one(changes: &[PlannedChange], drafts: Vec<Draft<'_>>) -> Option<Block> {
    let first = drafts.first()?;
    let fields = Vec::from_iter(
        drafts.iter().flat_map(|draft| &draft.block.entries).flat_map(|entry| entry.fields.clone()),
    );
    let mut kinds = BTreeMap::<_, usize>::new();
    drafts.iter().for_each(|draft| *kinds.entry(&draft.change.object.kind).or_default() += 1);
    let (verb, count) = (first.change.action.as_str(), drafts.len());
    let noun = if first.change.effects.is_hook { "hooks" } else { "objects" };
    let (head, text) = if fields.is_empty() {
        let kinds = some_of(kinds.iter().map(|(kind, count)| format!("{count} {kind}")), 12);
        let what = if drafts.iter().all(|draft| draft.change.fields.is_empty()) {
            "whose fields stay as they are"
        } else {
            "with no change but the common ones"
        };
        (format!("{verb} {count} {noun} {what}"), kinds)
    } else {
        let names = some_of(drafts.iter().map(|draft| &draft.change.object.name), 3);
        let text = format!(
            "{} in {}, of {names}",
            plural(fields.len(), "field"),
            whereabouts(changes, &fields)
        );
        (format!("{verb} {count} {noun} of the kind {}", first.change.object.kind), text)
    };
    let objects = drafts.iter().map(|draft| draft.at).collect();
    let entry = FieldGroup {
        lines: vec![Line::new(Mark::Fold, 1, text)],
        fields,
        objects,
        is_fold: true,
        ..FieldGroup::default()
    };
    Some(Block {
        head: Line::new(first.block.head.mark, 0, head),
        notes: first.block.notes.clone(),
        entries: vec![entry],
        is_pinned: false,
    })
}

/// Takes out the largest group of drafts that have the same key, if there are several.
fn take_largest_group<'a, K: Ord>(
    drafts: &mut Vec<Draft<'a>>,
    key: impl Fn(&Draft<'a>) -> Option<K>,
) -> Vec<Draft<'a>> {
    let mut counts = BTreeMap::<K, usize>::new();
    drafts.iter().filter_map(&key).for_each(|found| *counts.entry(found).or_default() += 1);
    let largest =
        counts.into_iter().filter(|(_, count)| *count >= SEVERAL).max_by_key(|(_, count)| *count);
    let Some((wanted, _)) = largest else { return Vec::new() };
    drafts.extract_if(.., |draft| key(draft).as_ref() == Some(&wanted)).collect()
}

fn by_phase(
    subject: Subject<'_>,
    blocks: impl Iterator<Item = (Block, usize)>,
    changes: &[PlannedChange],
    first_stored: usize,
) -> Vec<Section> {
    let mut sections = Vec::<Section>::new();
    for (block, at) in blocks {
        let title = match (subject, &changes[at]) {
            (Subject::Stack(..), change) => super::one_line(&change.phase),
            (_, change) if at >= first_stored => super::one_line(&change.phase),
            (Subject::Difference(_), _) => "objects".to_owned(),
            (
                Subject::Rollout(_) | Subject::Waiting(_),
                PlannedChange { action: Verb::Delete | Verb::Keep | Verb::Relabel, .. },
            ) => "once the rollout completes".to_owned(),
            (_, change) => super::one_line(format_args!("phase {}", change.phase)),
        };
        match sections.last_mut().filter(|last| last.title == title) {
            Some(last) => last.blocks.push(block),
            None => sections.push(Section { title, blocks: vec![block] }),
        }
    }
    sections
}

/// Arranges the changes in sections. `summary` is the number of lines that the summary takes, or
/// `None` to fold nothing. The changes from `first_stored` on are to hooks that are only stored.
pub(super) fn sections(
    subject: Subject<'_>,
    changes: &[PlannedChange],
    first_stored: usize,
    summary: Option<usize>,
) -> Vec<Section> {
    let drafts = |common| {
        Vec::from_iter(
            changes.iter().enumerate().map(|(at, change)| Draft::new(at, change, common)),
        )
    };
    let Some(summary) = summary else {
        return by_phase(
            subject,
            drafts(None).into_iter().map(|draft| (draft.block, draft.at)),
            changes,
            first_stored,
        );
    };
    let common = common(changes);
    let in_common = HashSet::from_iter(common.iter().flat_map(|entry| entry.fields.clone()));
    let (mut drafts, mut groups) = (drafts(Some(&in_common)), Vec::new());
    let is_quiet = |draft: &Draft<'_>| draft.block.entries.is_empty();
    while let Some(group) = fold_into_one(
        changes,
        take_largest_group(&mut drafts, |draft| draft.fold_key().filter(|_| is_quiet(draft))),
    ) {
        groups.push(group);
    }
    let share = loop {
        let fits = |share: &usize| {
            let of = |is_pinned| -> usize {
                let drafts = drafts.iter().filter(|draft| draft.block.is_pinned == is_pinned);
                drafts
                    .map(|draft| {
                        1 + draft.block.notes.len()
                            + length(&draft.block.entries, draft.room(*share))
                    })
                    .sum()
            };
            let of_groups: usize = groups.iter().map(|group| group.lines().count()).sum();
            let of_common = length(&common, share.saturating_mul(COMMON_SHARES));
            summary + of_common + of_groups + of(false) + of(true).min(LINES / 2) <= LINES
        };
        if let Some(share) = SHARES.into_iter().find(fits) {
            break share;
        }
        let by_kind =
            |draft: &Draft<'_>| draft.fold_key().is_some() && !draft.change.effects.restarts;
        let group = take_largest_group(&mut drafts, |draft| {
            Some((draft.fold_key(), &draft.change.object.kind)).filter(|_| by_kind(draft))
        });
        match fold_into_one(changes, group) {
            Some(group) => groups.push(group),
            None => break 1,
        }
    };

    let blocks = drafts.into_iter().map(|draft| {
        let room = draft.room(share);
        (Block { entries: cut(changes, draft.block.entries, room), ..draft.block }, draft.at)
    });
    let mut sections = by_phase(subject, blocks, changes, first_stored);
    if !common.is_empty() {
        let objects = BTreeSet::from_iter(in_common.iter().map(|(at, _)| at)).len();
        let head = Line::new(Mark::Change, 0, format_args!("in several of {objects} objects"));
        let entries = cut(changes, common, share.saturating_mul(COMMON_SHARES));
        let blocks = vec![Block { head, notes: Vec::new(), entries, is_pinned: false }];
        sections.insert(0, Section { title: "common changes".to_owned(), blocks });
    }
    sections.extend(
        (!groups.is_empty()).then(|| Section { title: "other objects".to_owned(), blocks: groups }),
    );
    sections
}
