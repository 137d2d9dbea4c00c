//! Everything that is printed. Results go to standard output, and all else to standard error.
//!
//! Text from manifests, clusters and logs passes through [`clean`], so it cannot drive a terminal or
//! forge a line.

mod encode;
mod failure;
mod plan;
mod progress;
pub(crate) mod releases;
pub(crate) mod stack;
pub(crate) mod stack_plan;
pub(crate) mod sync;

use std::{
    fmt::Display,
    io::{ErrorKind, IsTerminal, Write},
    process::ExitCode,
};

use anstyle::{AnsiColor, Style};
use anyhow::Result;
use clap::error::{ContextKind, ContextValue};
pub(crate) use failure::Failure;
#[cfg(all(feature = "demo", unix))]
pub(crate) use plan::plan_text;
pub(crate) use plan::{LINES_STYLE, Subject, plan, plan_markup};
pub(crate) use progress::listener;
pub(crate) use releases::{ending, history, list, status, test_results};
use serde::Serialize;
use trimtab_release as release;
use trimtab_release::Status;

use crate::args::{Format, OutputArgs, from_helm};

pub(crate) const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dimmed();
const GREEN: Style = AnsiColor::Green.on_default();
const RED: Style = AnsiColor::Red.on_default();
const YELLOW: Style = AnsiColor::Yellow.on_default();

/// Spells out the control characters and those that reorder text. The result is one line.
pub(crate) fn clean(text: impl Display) -> String {
    let mut cleaned = String::new();
    for character in text.to_string().chars() {
        match character {
            '\t' => cleaned.push_str("    "),
            _ if character.is_control() || encode::is_hazard(character) => {
                cleaned.extend(character.escape_default())
            }
            _ => cleaned.push(character),
        }
    }
    cleaned
}

/// Like [`clean`], for text that has lines of its own and stands alone, such as a chart's notes.
pub(crate) fn clean_lines(text: impl Display) -> String {
    Vec::from_iter(text.to_string().split('\n').map(clean)).join("\n")
}

/// Like [`clean_lines`], for a message among others. It may quote Helm or a server, so its later
/// lines are indented, where none can pass for a line of its own.
fn clean_message(text: &str) -> String {
    let lines = text.trim_end().split('\n').enumerate().map(|(index, line)| {
        let indent = if index == 0 || line.starts_with("  ") { "" } else { "  " };
        format!("{indent}{}", clean(line))
    });
    Vec::from_iter(lines).join("\n")
}

/// The items of a list in a message, each on a line.
pub(crate) fn bullets(items: &[String]) -> String {
    items.iter().map(|item| format!("\n  - {}", clean(item))).collect()
}

pub(crate) fn paint(style: Style, text: impl Display) -> String {
    format!("{style}{}{style:#}", clean(text))
}

/// The result of writing the output. A closed pipe, as `head` leaves, is no error.
fn finish(written: std::io::Result<()>) -> Result<ExitCode> {
    match written {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(anyhow::Error::new(error).context("cannot write the output"))
        }
        _ => Ok(ExitCode::SUCCESS),
    }
}

/// Prints text for a program to read, as it is.
pub(crate) fn raw(text: &str) -> Result<ExitCode> {
    finish(std::io::stdout().write_all(text.as_bytes()))
}

pub(crate) fn line(text: &str) -> Result<ExitCode> {
    finish(writeln!(anstream::stdout(), "{}", text.trim_end()))
}

/// Prints `value` in the format that was asked for, or `text` for people.
pub(crate) fn result(
    output: OutputArgs,
    value: &impl Serialize,
    text: impl FnOnce() -> String,
) -> Result<ExitCode> {
    match output.format {
        Format::Text => line(&text()),
        Format::Json => raw(&encode::json(value)?),
        Format::Yaml => raw(&encode::yaml(value)?),
    }
}

/// Prints objects as YAML documents, or as one JSON `List`.
pub(crate) fn documents(output: OutputArgs, objects: &[impl Serialize]) -> Result<ExitCode> {
    if output.format == Format::Json {
        return result(
            output,
            &serde_json::json!({"apiVersion": "v1", "kind": "List", "items": objects}),
            String::new,
        );
    }
    let documents = objects.iter().map(|object| Ok(format!("---\n{}", encode::yaml(object)?)));
    raw(&documents.collect::<Result<String>>()?)
}

/// One state of `status --watch`: in place on a terminal, and one after another in a pipe.
pub(crate) fn frame(output: OutputArgs, state: &Status) -> Result<ExitCode> {
    match output.format {
        Format::Json => raw(&encode::json_line(state)?),
        Format::Yaml => documents(output, &[state]),
        Format::Text if std::io::stdout().is_terminal() => {
            raw("\x1b[H\x1b[2J").and_then(|_| line(&status(state)))
        }
        Format::Text => line(&status(state)).and_then(|_| raw("\n")),
    }
}

/// Ends once nobody reads standard output any more, though nothing is being written to it.
pub(crate) async fn reader_gone() {
    #[cfg(unix)]
    {
        use rustix::event::{PollFd, PollFlags, poll};
        let (gone, news) = tokio::sync::oneshot::channel();
        std::thread::spawn(move || {
            let stdout = std::io::stdout();
            // With no flags, only an error or a hang-up ends the wait.
            let wait = || poll(&mut [PollFd::new(&stdout, PollFlags::empty())], None);
            if rustix::io::retry_on_intr(wait).is_ok() {
                let _ = gone.send(());
            }
        });
        if news.await.is_ok() {
            return;
        }
    }
    std::future::pending().await
}

fn aside(text: &str) {
    // There is nowhere to report a failure to write here.
    let _ = writeln!(anstream::stderr(), "{}", text.trim_end());
}

/// Prints how a rollout has ended.
pub(crate) fn conclude(
    output: OutputArgs,
    outcome: Result<(release::Ending, release::Status)>,
) -> Result<ExitCode> {
    #[derive(serde::Serialize)]
    struct Concluded<'a> {
        outcome: release::Ending,
        #[serde(flatten)]
        status: &'a release::Status,
    }
    let (outcome, status) = outcome?;
    result(output, &Concluded { outcome, status: &status }, || ending(outcome, &status))
}

/// Asks on the terminal. Anything but a yes is a no.
pub(crate) fn confirm(text: &str) -> Result<bool> {
    write!(anstream::stderr(), "{}\nGo ahead? [y/N] ", clean_lines(text))?;
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    Ok(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}

pub(crate) fn note(text: impl Display) {
    aside(&paint(DIM, text));
}

pub(crate) fn warning(text: &str) {
    aside(&format!("{} {}", paint(YELLOW.bold(), "warning:"), clean(text)));
}

/// The text of an error. A later line of one reason is indented further, so that it cannot pass for
/// another reason.
fn error_text(error: &anyhow::Error) -> String {
    let mut message = format!("{error:#}");
    if let Some(release::Error::Refused(reasons) | release::Error::Stale(reasons)) =
        error.downcast_ref()
    {
        for reason in reasons.iter().filter(|reason| reason.contains('\n')) {
            message = message.replacen(reason, &reason.replace('\n', "\n    "), 1);
        }
    }
    clean_message(&message)
}

pub(crate) fn error(error: &anyhow::Error) {
    let message = format!("{error:#}");
    aside(&format!("{} {}", paint(RED.bold(), "error:"), error_text(error)));
    if let Some(release::Error::Stuck { status, .. }) = error.downcast_ref() {
        for cause in status
            .causes
            .iter()
            .filter(|cause| cause.log.is_some() || !message.contains(&cause.text))
        {
            aside(&releases::cause_of_object(cause))
        }
    }
    if let Some(way_out) = error.downcast_ref().and_then(missing_right) {
        aside(way_out);
    }
}

/// What to do about a refusal to read trimtab's own records.
fn missing_right(error: &release::Error) -> Option<&'static str> {
    let release::Error::Request(_, error) = error else { return None };
    let kind = &error.status().filter(|_| error.is_forbidden())?.details.as_ref()?.kind;
    match kind.as_str() {
        _ if !error.to_string().contains("cannot list") => None,
        "clusterobjectdeployments" | "clusterobjectsets" => {
            Some("For a release in your own namespace, write NAMESPACE/NAME, or pass -n.")
        }
        "objectdeployments" | "objectsets" => Some(
            "If you have a role in that namespace, ask an administrator to run, once: trimtab install --no-controller",
        ),
        _ => None,
    }
}

/// Prints what is wrong with the arguments, or the help that they ask for.
pub(crate) fn usage_error(mut error: clap::Error) -> ExitCode {
    let arguments = Vec::from_iter(
        std::env::args_os().skip(1).map(|argument| argument.to_string_lossy().into_owned()),
    );
    let tip = from_helm::tip(&arguments, &error);
    if tip.is_some() {
        // clap's own guesses go by spelling.
        for guess in
            [ContextKind::Suggested, ContextKind::SuggestedArg, ContextKind::SuggestedSubcommand]
        {
            error.remove(guess);
        }
    }
    // clap quotes the arguments as they are.
    let quoted = error.context().filter_map(|(kind, value)| match value {
        ContextValue::String(text) if *text != clean(text) => Some((kind, clean(text))),
        _ => None,
    });
    for (kind, text) in Vec::from_iter(quoted) {
        error.insert(kind, ContextValue::String(text));
        error.remove(ContextKind::Suggested);
    }
    drop(error.print());
    if let Some(tip) = tip {
        aside(&format!("\n{} {}", paint(GREEN.bold(), "tip:"), clean(tip)));
    }
    ExitCode::from(u8::try_from(error.exit_code()).unwrap_or(2))
}

/// Prints a chart's values. The text format is YAML too, so that the output can be given back as a
/// file.
pub(crate) fn values(output: OutputArgs, values: &impl Serialize) -> Result<ExitCode> {
    raw(&if output.format == Format::Json { encode::json(values)? } else { encode::yaml(values)? })
}

/// Left-aligned columns.
fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows: Vec<_> =
        [header.map(str::to_owned)].into_iter().chain(rows.map(|row| row.map(clean))).collect();
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0) + 3;
    let widths: Vec<_> = (0..N).map(width).collect();
    let line = |row: &[String; N]| {
        row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}")).collect::<String>()
    };
    rows.iter().map(|row| line(row).trim_end().to_owned() + "\n").collect()
}

pub(crate) fn plural(count: impl Display, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn foreign_text_cannot_drive_a_terminal() {
        assert_eq!(clean("a\x1b[2Jb\r\u{9b}\u{202e}é\n"), "a\\u{1b}[2Jb\\r\\u{9b}\\u{202e}é\\n");
    }

    #[test]
    fn a_line_that_an_error_quotes_passes_neither_for_a_result_nor_for_a_reason() {
        let reasons = vec!["helm failed: a\nPlan hash: 1\n  - b\r".to_owned(), "c".to_owned()];
        assert_eq!(
            error_text(&release::Error::Refused(reasons).into()),
            "nothing was changed:\n  - helm failed: a\n    Plan hash: 1\n      - b\\r\n  - c"
        );
        assert_eq!(error_text(&anyhow::anyhow!("a\nPlan hash: 1")), "a\n  Plan hash: 1");
    }
}
