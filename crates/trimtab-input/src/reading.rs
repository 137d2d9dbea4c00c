//! Reading one file or stream into documents, within a budget.

use std::{borrow::Cow, io::Read, sync::Arc};

use serde_json::Value;

use crate::{
    budget::Budget,
    document::{Error, Origin},
    yaml,
    yaml::Remark,
};

/// A file's text, as manifests are decoded.
pub fn text(bytes: &[u8]) -> Option<std::borrow::Cow<'_, str>> {
    yaml::decode(bytes).ok()
}

/// All the bytes of `reader`. `source` names it in errors.
pub(crate) fn read(source: &str, reader: impl Read, budget: &mut Budget) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    let read = reader.take(budget.bytes_left() as u64 + 1).read_to_end(&mut bytes);
    let read = read.map_err(|error| Error(format!("cannot read {source}: {error}")))?;
    budget.read(read).map_err(|problem| Error(format!("{source}: {problem}")))?;
    Ok(bytes)
}

/// Each document with its origin. What is only worth a warning is added to `warnings`.
pub(crate) fn parse(
    source: &str,
    bytes: &[u8],
    budget: &mut Budget,
    warnings: &mut Vec<String>,
) -> Result<Vec<(Origin, Value)>, Error> {
    let source: Arc<str> = source.into();
    let at = |line| Origin { source: Arc::clone(&source), line };
    let mut remarks = Vec::new();
    let documents = yaml::decode(bytes)
        .and_then(|text| yaml::parse(&blank_preamble(&text), budget, &mut remarks));
    warnings
        .extend(remarks.into_iter().map(|remark| format!("{}: {}", at(remark.line), remark.text)));
    let documents = documents.map_err(|Remark { line, text }| {
        // A non-breaking space looks like a plain one. The parser fails on its line or the
        // next.
        let lines =
            bytes.split(|byte| *byte == b'\n').zip(1..).take(line).skip(line.saturating_sub(2));
        let mut odd = lines.filter(|(line, _)| String::from_utf8_lossy(line).contains('\u{a0}'));
        let hint = odd
            .next()
            .map(|(_, line)| format!(". Line {line} has a non-breaking space: use a plain one"));
        at(line).error(text + &hint.unwrap_or_default())
    })?;
    Ok(documents.into_iter().map(|(line, value)| (at(line), value)).collect())
}

/// The documents of one file, which has a budget of its own. Warnings are dropped.
pub(crate) fn documents(source: &str, reader: impl Read) -> Result<Vec<Value>, Error> {
    let mut budget = Budget::default();
    let bytes = read(source, reader, &mut budget)?;
    let documents = parse(source, &bytes, &mut budget, &mut Vec::new())?;
    Ok(documents.into_iter().map(|(_, document)| document).collect())
}

/// Refuses YAML that is past a limit, for text that another parser will read. That parser is
/// left to find any other mistake.
pub(crate) fn check_limits(source: &str, bytes: &[u8]) -> Result<(), Error> {
    let mut budget = Budget::default();
    budget.read(bytes.len()).map_err(|problem| Error(format!("{source}: {problem}")))?;
    let text = text(bytes).unwrap_or_default();
    yaml::check_limits(&text, budget)
        .map_err(|remark| Error(format!("{source}:{}: {}", remark.line, remark.text)))
}

/// Empties the lines that Helm prints ahead of a chart from a registry, so that no line moves.
fn blank_preamble(text: &str) -> Cow<'_, str> {
    let lines = text.split_inclusive('\n');
    let preamble: Vec<_> = lines
        .take_while(|line| line.starts_with("Pulled: ") || line.starts_with("Digest: "))
        .collect();
    match preamble.iter().map(|line| line.len()).sum() {
        0 => text.into(),
        length => ("\n".repeat(preamble.len()) + &text[length..]).into(),
    }
}
