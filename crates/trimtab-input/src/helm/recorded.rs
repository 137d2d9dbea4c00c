//! What Helm's record of a release does not say of its values: which numbers were integers, and which values
//! reach a Secret. The manifests in the record show both.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::Value;
use sha2::{Digest, Sha256};
use trimtab_object::json::Fields;

use super::{
    Exact, Helm, Release, Runner, ValueKey, Values, context, exact,
    files::{File, Files},
    unwritable,
};
use crate::{
    Input,
    details::{fields, places},
};

/// From here on, a template prints a float with an exponent.
const EXPONENT_FROM: u64 = 1_000_000;
/// The most numbers whose types are tried one by one.
const TRIED_NUMBERS: usize = 32;
const TRIAL_TIME: Duration = Duration::from_secs(120);
/// The most characters that escaping puts between two words of a value, as in `\u0026`.
const ESCAPE_LENGTH: usize = 16;
/// A shorter value would be found by chance, so it has to be all of a Secret's key.
const SHORTEST_PART: usize = 4;
/// A shorter value is looked for only as a word of its own.
const DISTINCT_LENGTH: usize = 8;

/// What is found out about the values of one of Helm's records.
pub struct RecordedValues {
    /// The numbers that came from `--set`, or act as if they did.
    pub integers: Vec<ValueKey>,
    /// The values that stand in a Secret, in any form that can be recognised.
    pub in_secrets: Vec<ValueKey>,
}

/// Whether `text` has the words of `value` one after another. A chart may have quoted, escaped or indented it.
fn holds(text: &str, value: &str) -> bool {
    if value.len() < SHORTEST_PART {
        return text.trim() == value;
    }
    let is_in_word = |character: char| character.is_ascii_alphanumeric();
    let words = Vec::from_iter(
        value.split(|character| !is_in_word(character)).filter(|word| !word.is_empty()),
    );
    let Some((first, others)) = words.split_first() else { return text.contains(value) };
    text.match_indices(first).any(|(start, _)| {
        let next = |rest: &'_ str, word: &&str| {
            rest.find(*word).filter(|gap| *gap <= ESCAPE_LENGTH).map(|gap| gap + word.len())
        };
        let end = others
            .iter()
            .try_fold(start + first.len(), |end, word| Some(end + next(&text[end..], word)?));
        end.is_some_and(|end| {
            value.len() >= DISTINCT_LENGTH
                || !text[..start].ends_with(is_in_word) && !text[end..].starts_with(is_in_word)
        })
    })
}

/// How a template prints a whole number that it holds as a float, such as `2.0240115e+07`.
fn as_float(number: i64) -> String {
    let text = format!("{:e}", number as f64);
    let (digits, exponent) = text.split_once('e').unwrap_or_default();
    format!("{digits}e+{exponent:0>2}")
}

/// The chart that the record holds. Helm stores no subcharts.
fn chart_of(record: &Value) -> Files {
    let (chart, mut files) = (&record["chart"], Files::new_archive());
    let stored = chart.items("files").iter().chain(chart.items("templates"));
    let stored = stored
        .filter_map(|file| Some((file.text("name"), STANDARD.decode(file.text("data")).ok()?)));
    let mut metadata = chart["metadata"].clone();
    trimtab_object::json::map_at(&mut metadata, &[]).remove("dependencies");
    let documents = [("Chart.yaml", &metadata), ("values.yaml", &chart["values"])];
    for (name, content) in
        stored.chain(documents.map(|(name, document)| (name, document.to_string().into_bytes())))
    {
        // With a schema, Helm would follow its references.
        if !name.ends_with("values.schema.json") && !name.starts_with("charts/") {
            files.entries.insert(name.to_owned(), File::Plain(content.into()));
        }
    }
    files
}

/// Renders the record's own chart with one choice of integers after another.
struct Trial<'a> {
    runner: Runner,
    chart: std::path::PathBuf,
    release: Release<'a>,
    values: &'a Value,
    written: BTreeSet<&'a str>,
}

impl<'a> Trial<'a> {
    fn new(record: &'a Value, release: Release<'a>, manifests: &'a str) -> Result<Self, String> {
        let (runner, mut files) = (
            Runner::new(crate::program::Bounds::until(Some(Instant::now() + TRIAL_TIME)))?,
            chart_of(record),
        );
        context::set_revision(&mut files, release.revision.number);
        let chart = files.write(runner.scratch.path()).map_err(unwritable)?;
        Ok(Self {
            runner,
            chart,
            release,
            values: &record["config"],
            written: manifests.lines().collect(),
        })
    }

    /// The lines of Helm's manifests that this choice does not give. `None` if the chart fails with it.
    async fn missing_lines(&self, integers: &[ValueKey]) -> Option<BTreeSet<&'a str>> {
        let values =
            Values::given(&self.runner, Exact::with_integers(self.values.clone(), integers), "")
                .ok()?;
        let mut helm = Helm::template(&values, self.release);
        helm.args(["--", self.release.name]).arg(&self.chart);
        let printed = self.runner.run(helm, Some(&values.input)).await.ok()?.stdout;
        let printed = BTreeSet::from_iter(str::from_utf8(&printed).ok()?.lines());
        Some(self.written.iter().copied().filter(|line| !printed.contains(line)).collect())
    }

    /// `known`, and those of `open` with which the chart comes closer to Helm's manifests.
    async fn choose(&self, known: Vec<ValueKey>, open: &[ValueKey]) -> Vec<ValueKey> {
        let all = [&known, open].concat();
        let (with_none, with_all) =
            futures::join!(self.missing_lines(&known), self.missing_lines(&all));
        if with_none == with_all {
            return known;
        }
        let distance =
            |lines: Option<BTreeSet<&str>>| lines.map_or(usize::MAX, |lines| lines.len());
        let (none, every) = (distance(with_none), distance(with_all));
        let (mut best, mut least) = if every < none { (all, every) } else { (known, none) };
        for key in open.iter().take(TRIED_NUMBERS) {
            let mut other = Vec::from_iter(best.iter().filter(|chosen| *chosen != key).cloned());
            other.extend((other.len() == best.len()).then(|| key.clone()));
            let own = distance(self.missing_lines(&other).await);
            if (own, other.len()) < (least, best.len()) {
                (best, least) = (other, own);
            }
        }
        best
    }
}

/// The texts of the Secrets among `objects`, as they stand and decoded.
fn secret_texts(objects: &[Value]) -> Vec<String> {
    let secrets = objects.iter().filter(|object| object["kind"] == "Secret");
    let data = secrets.flat_map(|secret| {
        places::texts(&secret["data"]).chain(places::texts(&secret["stringData"]))
    });
    data.flat_map(fields::layers).collect()
}

/// Whether any of these forms of a value, or its hash, stands in any of the texts, which are in lower case.
fn stands_in(forms: &[String], texts: &[String]) -> bool {
    let mut forms =
        forms.iter().flat_map(|text| [text.to_lowercase(), hex::encode(Sha256::digest(text))]);
    forms.any(|form| texts.iter().any(|text| holds(text, &form)))
}

impl RecordedValues {
    /// What live objects show of the values that they were rendered with.
    pub fn in_objects(values: &Value, objects: &[Value]) -> Self {
        let texts = Vec::from_iter(secret_texts(objects).iter().map(|text| text.to_lowercase()));
        let leaves = ValueKey::leaves(values).into_iter();
        let secret =
            leaves.filter(|(_, leaf)| stands_in(&Vec::from_iter(places::texts(leaf)), &texts));
        Self { in_secrets: secret.map(|(key, _)| key).collect(), integers: Vec::new() }
    }

    /// `record` is the release as Helm stores it, and `manifests` are all of its objects, hooks included.
    pub async fn find(record: &Value, release: Release<'_>, manifests: &str) -> Self {
        let data = secret_texts(&Input::documents("", manifests.as_bytes()).unwrap_or_default());
        let lower_case = Vec::from_iter(data.iter().map(|text| text.to_lowercase()));

        let (mut integers, mut open, mut in_secrets) = (Vec::new(), Vec::new(), Vec::new());
        exact::each_leaf(&mut record["config"].clone(), &mut |path, leaf| {
            let (key, mut forms) = (ValueKey::of(path), Vec::from_iter(places::texts(leaf)));
            match leaf.as_i64() {
                Some(number) if number.unsigned_abs() >= EXPONENT_FROM => {
                    let float = as_float(number);
                    let is_float = data
                        .iter()
                        .map(String::as_str)
                        .chain([manifests])
                        .any(|text| text.contains(&float));
                    if is_float { forms.push(float) } else { integers.push(key.clone()) }
                }
                Some(_) => open.push(key.clone()),
                None => {}
            }
            if stands_in(&forms, &lower_case) {
                in_secrets.push(key);
            }
        });
        if !open.is_empty()
            && let Ok(trial) = Trial::new(record, release, manifests)
        {
            integers = trial.choose(integers, &open).await;
        }
        Self { integers, in_secrets }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_found_however_it_was_escaped_and_a_short_one_only_as_a_word() {
        for (text, value, is_held) in [
            ("db://app:p%40ss%20word@host", "p@ss word", true),
            (r#"{"key": "a\u0026b-long"}"#, "a&b-long", true),
            ("key: |\n    first\n    second", "first\nsecond", true),
            ("pin=4711", "4711", true),
            ("pin=47110", "4711", false),
            ("a/1+b", "1", false),
            ("grafana", "grafana/grafana", false),
        ] {
            assert_eq!(holds(text, value), is_held, "{text}");
        }
    }

    #[test]
    fn a_float_is_written_as_go_prints_it() {
        assert_eq!([20_240_115, -1_000_000].map(as_float), ["2.0240115e+07", "-1e+06"]);
    }
}
