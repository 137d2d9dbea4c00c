//! A review as one page, with no outside resource. Every fold can be opened.

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use maud::{DOCTYPE, Markup, PreEscaped, html};
use sha2::{Digest, Sha256};

use super::{Block, Extent, FieldGroup, Line, Mark, Review, fields, fold, one_line};

/// The style of what is inside an element of the class `review`.
pub(crate) const LINES_STYLE: &str = include_str!("lines.css");
const STYLE: &str = concat!(include_str!("lines.css"), include_str!("page.css"));
const SCRIPT: &str = include_str!("page.js");

fn class(mark: Mark) -> &'static str {
    match mark {
        Mark::Add => "add",
        Mark::Remove | Mark::Replace => "remove",
        Mark::Change => "change",
        Mark::Keep | Mark::Held | Mark::Context | Mark::Fold => "quiet",
    }
}

fn lines<'a>(lines: impl IntoIterator<Item = &'a Line>) -> Markup {
    html! {
        @for Line { mark, depth, text } in lines {
            span class={ "line depth" (depth) " " (class(*mark)) } { (mark.sign()) " " (text) }
        }
    }
}

/// All the fields that a fold hides, by object.
fn opened(review: &Review<'_>, entry: &FieldGroup) -> Markup {
    let mut objects = BTreeMap::from_iter(entry.objects.iter().map(|at| (*at, Vec::new())));
    for &(at, nth) in &entry.fields {
        let field = &review.change(at).fields[nth];
        objects.entry(at).or_default().extend(fields::lines(&field.path, field, ""));
    }
    html! {
        @for (at, fields) in &objects {
            (lines([&fold::head(review.change(*at))].into_iter().chain(fields)))
        }
    }
}

fn block(review: &Review<'_>, block: &Block) -> Markup {
    html! {
        article {
            (lines([&block.head].into_iter().chain(&block.notes)))
            @for entry in &block.entries {
                @if entry.is_fold {
                    details { summary { (lines(&entry.lines)) } div { (opened(review, entry)) } }
                } @else {
                    (lines(&entry.lines))
                }
            }
        }
    }
}

fn summary(review: &Review<'_>) -> Markup {
    html! {
        dl {
            @for topic in super::summary::topics(review.subject, review.preview, Extent::Full) {
                dt class=(class(topic.mark)) { (topic.heading) }
                @for line in &topic.lines { dd { (line) } }
            }
            @if !review.preview.warnings.is_empty() {
                dt.change { "Warnings:" }
                @for warning in &review.preview.warnings { dd { (one_line(warning)) } }
            }
        }
    }
}

fn sections(review: &Review<'_>) -> Markup {
    html! {
        @for section in &review.sections {
            section {
                h2 { (section.title) }
                @for shown in &section.blocks { (block(review, shown)) }
            }
        }
    }
}

/// The review as a part of another page.
pub(super) fn part(review: &Review<'_>) -> Markup {
    html! { div.review { p.title { (review.title) } (summary(review)) (sections(review)) } }
}

/// The summaries of all reviews come first.
pub(super) fn write(reviews: &[Review<'_>]) -> String {
    // Should any text get past the escaping, it can still run no script and fetch nothing.
    let [style, script] = [STYLE, SCRIPT].map(|source| STANDARD.encode(Sha256::digest(source)));
    let policy = format!(
        "default-src 'none'; base-uri 'none'; form-action 'none'; style-src 'sha256-{style}'; script-src 'sha256-{script}'"
    );
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(policy);
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { @if let Some(first) = reviews.first() { (first.title) } }
                style { (PreEscaped(STYLE)) }
            }
            body.review {
                @for review in reviews {
                    h1 { (review.title) }
                    (summary(review))
                    @for line in &review.footer { p { (one_line(line)) } }
                }
                nav {
                    input #search type="search" placeholder="Search, also inside folds" aria-label="Search";
                    button #unfold type="button" { "Unfold all" }
                    button #fold type="button" { "Fold all" }
                    output #matches for="search" {}
                }
                @for review in reviews {
                    @if reviews.len() > 1 { h1 { (review.title) } }
                    (sections(review))
                }
                script { (PreEscaped(SCRIPT)) }
            }
        }
    };
    page.into_string() + "\n"
}
