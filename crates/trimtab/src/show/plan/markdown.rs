//! A review for a pull request's comment.
//!
//! All text from manifests and clusters is inside code fences, where it can be no markup, link or mention.

use std::fmt::Write;

use trimtab_kit::conditions::shorten;

use super::{Block, Line, Mark, Review, one_line};
use crate::show::plural;

/// GitHub takes 65,536 characters.
pub(super) const BYTES: usize = 65_000;
/// The bytes kept for the fences, the tags, the footer, and saying what is left out.
const RESERVE: usize = 4000;
const LINE_BYTES: usize = 600;
/// The most that the summaries, or the warnings, may take.
const PART_BYTES: usize = 20_000;

fn fenced(lines: &str) -> String {
    let longest = lines.split(|character| character != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}diff\n{lines}{fence}\n")
}

/// One line, with its mark first: forges colour a line by its first character.
fn line(Line { mark, depth, text }: &Line) -> String {
    let sign = if *mark == Mark::Replace { '-' } else { mark.sign() };
    format!("{sign} {:indent$}{}\n", "", shorten(text, LINE_BYTES), indent = 4 * depth)
}

/// As many of the lines as fit, and how many do not.
fn within(lines: impl Iterator<Item = String>, bytes: usize) -> (String, usize) {
    let (mut text, mut left_out) = (String::new(), 0);
    for line in lines {
        if left_out == 0 && text.len() + line.len() <= bytes {
            text += &line;
        } else {
            left_out += 1;
        }
    }
    (text, left_out)
}

fn part(bytes: usize, lines: impl Iterator<Item = String>) -> String {
    let (mut text, left_out) = within(lines, bytes);
    text.extend((left_out > 0).then(|| format!("… {} left out\n", plural(left_out, "more line"))));
    fenced(&text)
}

/// One comment, in which each review has the same room.
pub(super) fn write(reviews: &[Review<'_>], hash: Option<&str>) -> String {
    // The hash goes on the first line, for a script to read. No manifest's text can appear there.
    let first_line = hash.map(|hash| format!("<!-- trimtab-plan-hash: {hash} -->\n"));
    let pages = Vec::from_iter(reviews.iter().map(|review| write_one(review, reviews.len())));
    first_line.unwrap_or_default() + &pages.join("\n")
}

fn write_one(review: &Review<'_>, count: usize) -> String {
    let mut page = String::new();
    let _ = writeln!(page, "### {}\n", review.title);
    if !review.summary.is_empty() {
        page += &part(
            PART_BYTES / count,
            review.summary.iter().flat_map(|topic| {
                let sign = if topic.mark == Mark::Remove { '-' } else { ' ' };
                let lines = topic
                    .lines
                    .iter()
                    .map(move |text| format!("{sign}   {}\n", shorten(text, LINE_BYTES)));
                [format!("{sign} {}\n", topic.heading)].into_iter().chain(lines)
            }),
        );
    }
    let warnings = &review.preview.warnings;
    if !warnings.is_empty() {
        let lines = part(
            PART_BYTES / count,
            warnings
                .iter()
                .map(|warning| format!("  {}\n", shorten(&one_line(warning), LINE_BYTES))),
        );
        let _ = write!(
            page,
            "\n<details><summary>{}</summary>\n\n{lines}\n</details>\n",
            plural(warnings.len(), "warning")
        );
    }
    let (details, omission) = details(review, (BYTES / count).saturating_sub(page.len() + RESERVE));
    if !details.is_empty() {
        let _ = write!(
            page,
            "\n<details><summary>Changes</summary>\n\n{}\n</details>\n",
            fenced(&details)
        );
    }
    let folds = review.has_folds().then(|| "Lines that count changes are folds.".to_owned());
    if let Some(note) = omission.or(folds) {
        let _ = writeln!(
            page,
            "\n{note} The same command with `-o html`, or with `-o text --full`, shows everything."
        );
    }
    page.extend(review.footer.iter().map(|line| format!("\n{}\n", one_line(line))));
    page
}

/// The changes that fit in `room`, and a note on those left out. Deletions and losses get room
/// first.
fn details(review: &Review<'_>, room: usize) -> (String, Option<String>) {
    let titled = review
        .sections
        .iter()
        .flat_map(|section| section.blocks.iter().map(move |block| (section, block)));
    let blocks = Vec::from_iter(titled);
    let heading = |title: &str| format!("@@ {} @@\n", shorten(title, LINE_BYTES));
    let mut order = Vec::from_iter(0..blocks.len());
    order.sort_by_key(|at| !blocks[*at].1.is_pinned);

    // Each object's own line comes before any object's fields.
    let (mut left, mut texts) = (room, vec![String::new(); blocks.len()]);
    let mut titles = std::collections::HashSet::new();
    for &at in &order {
        let (section, block) = blocks[at];
        let head = line(&block.head);
        let is_first = !titles.contains(&std::ptr::from_ref(section));
        let size = head.len() + if is_first { heading(&section.title).len() } else { 0 };
        let Some(rest) = left.checked_sub(size) else { break };
        titles.insert(std::ptr::from_ref(section));
        (left, texts[at]) = (rest, head);
    }
    let mut lines_left_out = 0;
    for &at in &order {
        let room = if texts[at].is_empty() { 0 } else { left };
        let (text, left_out) = within(blocks[at].1.lines().skip(1).map(line), room);
        left -= text.len();
        texts[at] += &text;
        lines_left_out += left_out;
    }

    let (mut text, mut last) = (String::new(), None);
    let mut missing = Vec::<&Block>::new();
    for ((section, block), shown) in blocks.into_iter().zip(texts) {
        if shown.is_empty() {
            missing.push(block);
        } else if last.replace(std::ptr::from_ref(section)) != Some(std::ptr::from_ref(section)) {
            text += &heading(&section.title);
        }
        text += &shown;
    }
    let omission = (lines_left_out + missing.len() > 0).then(|| {
        format!(
            "**To fit a comment, this leaves out {} and {} of fields.** Deletions or losses among them: {}.",
            plural(missing.len(), "object"),
            plural(lines_left_out, "line"),
            missing.iter().filter(|block| block.is_pinned).count(),
        )
    });
    (text, omission)
}
