//! A review for a terminal.

use std::fmt::Write;

use anstyle::Style;

use super::{Mark, Review};
use crate::show::{BOLD, DIM, GREEN, RED, YELLOW, paint};

fn style(mark: Mark) -> Style {
    match mark {
        Mark::Add => GREEN,
        Mark::Remove | Mark::Replace => RED,
        Mark::Change => YELLOW,
        Mark::Keep | Mark::Held | Mark::Context | Mark::Fold => DIM,
    }
}

pub(super) fn write(review: &Review<'_>) -> String {
    let mut text = paint(BOLD, &review.title) + "\n";
    for topic in &review.summary {
        let heading = paint(style(topic.mark).bold(), topic.heading);
        let _ = match &topic.lines[..] {
            [only] => writeln!(text, "{heading} {only}"),
            lines => writeln!(text, "{heading}\n  {}", lines.join("\n  ")),
        };
    }
    text.push('\n');
    for section in &review.sections {
        let _ = writeln!(text, "{}", paint(BOLD, &section.title));
        for line in section.blocks.iter().flat_map(|block| block.lines()) {
            let marked =
                paint(style(line.mark), format_args!("{} {}", line.mark.sign(), line.text));
            let _ = writeln!(text, "{:indent$}{marked}", "", indent = 2 + 4 * line.depth);
        }
    }
    text.push('\n');
    if review.has_folds() {
        let _ = writeln!(
            text,
            "{}",
            paint(DIM, "--full opens every fold, and -o html gives a page to browse.")
        );
    }
    text.extend(review.footer.iter().map(|line| format!("{}\n", super::one_line(line))));
    text
}
