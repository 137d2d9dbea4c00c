//! `${vars.NAME}`: the variables of one environment, and putting them into strings that have been parsed.

use std::collections::{BTreeMap, BTreeSet};

use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Map, Value};
use serde_saphyr::Spanned;
use trimtab_input::{Error, hint};

use crate::source::Source;

const OPENING: &str = "${vars.";
/// How deep variables may refer to variables. It ends a circle.
const DEPTH: usize = 16;
/// What all references of one command may come to, each counted as at least `REFERENCE_BYTES`.
const BYTES: usize = 64 << 20;
const REFERENCE_BYTES: usize = 64;

/// Where a variable has its value from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, serde::Deserialize)]
pub enum VariableSource {
    File,
    Environment,
    CommandLine,
}

/// A variable that a plan rests on.
#[derive(Clone, Debug, PartialEq, Serialize, serde::Deserialize)]
pub struct UsedVariable {
    pub name: String,
    pub from: VariableSource,
    /// Its text, if it is a scalar of the stack file. One from the command line may be a pipeline's secret.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
}

#[derive(Debug)]
struct Variable {
    value: Value,
    /// A scalar as it is written, so that `1.10` does not become `1.1` inside a string.
    text: Option<String>,
    from: VariableSource,
}

#[derive(Debug, Default)]
pub(crate) struct Variables {
    all: BTreeMap<String, Variable>,
    used: Mutex<BTreeSet<String>>,
    /// What was left as it is, and looks like a misspelt reference: see [`Variables::note_slips`].
    slips: Mutex<BTreeSet<String>>,
    spent_bytes: Mutex<usize>,
}

/// Why a reference cannot be replaced.
struct Unresolved {
    reference: String,
    why: String,
}

pub(crate) fn reference(name: &str) -> String {
    format!("{OPENING}{name}}}")
}

pub(crate) fn has_reference(text: &str) -> bool {
    text.contains(OPENING)
}

/// What to write so that `text` stays as it is.
pub(crate) fn escaped(text: &str) -> String {
    text.replace(OPENING, &format!("${OPENING}"))
}

/// The variable's name, if `text` is nothing but a reference.
fn only_reference(text: &str) -> Option<&str> {
    text.strip_prefix(OPENING)?.strip_suffix('}').filter(|name| !name.contains('}'))
}

impl Variables {
    /// Adds the `vars` of the file or of an environment. They win over those that were added before.
    pub(crate) fn declare(
        &mut self,
        source: &Source,
        written: &BTreeMap<String, Spanned<Value>>,
        from: VariableSource,
    ) {
        for (name, written) in written {
            let text = match &written.value {
                Value::String(text) => Some(text.clone()),
                Value::Number(_) | Value::Bool(_) => Some(
                    source
                        .written(written)
                        .map_or_else(|| written.value.to_string(), str::to_owned),
                ),
                _ => None,
            };
            self.all.insert(name.clone(), Variable { value: written.value.clone(), text, from });
        }
    }

    /// Adds a variable of the command line, whose text has no references. One that must be given is still missing
    /// if its text is empty, which is what a shell makes of its own variable that is not set.
    pub(crate) fn give(&mut self, name: &str, text: &str) {
        if text.is_empty() && self.all.get(name).is_some_and(|variable| variable.value.is_null()) {
            return;
        }
        let (value, from) = (text.into(), VariableSource::CommandLine);
        self.all.insert(name.to_owned(), Variable { value, text: Some(text.to_owned()), from });
    }

    /// Notes each `${var.NAME}` and `${ vars.NAME }` in `text`, if there is a variable of that name.
    fn note_slips(&self, text: &str) {
        for (inside, _) in text.split("${").skip(1).filter_map(|rest| rest.split_once('}')) {
            let is_meant = |(prefix, name): (&str, &str)| {
                ["var", "vars"].contains(&&*prefix.to_lowercase()) && self.all.contains_key(name)
            };
            if !inside.starts_with("vars.") && inside.trim().split_once('.').is_some_and(is_meant) {
                self.slips.lock().insert(inside.to_owned());
            }
        }
    }

    /// A warning for each slip that has been noted since the last call.
    pub(crate) fn take_warnings(&self) -> Vec<String> {
        let warning = |inside: String| {
            let name = inside.trim().split_once('.').unwrap_or_default().1;
            format!(
                "${{{inside}}} is no variable, and stays as it is. Did you mean {}?",
                reference(name)
            )
        };
        std::mem::take(&mut *self.slips.lock()).into_iter().map(warning).collect()
    }

    /// The variables that have been referred to so far.
    pub(crate) fn used(&self) -> Vec<UsedVariable> {
        let describe = |name: &String| {
            let Variable { text, from, .. } = self.all.get(name)?;
            let value = text.clone().filter(|_| *from != VariableSource::CommandLine);
            Some(UsedVariable { name: name.clone(), from: *from, value })
        };
        self.used.lock().iter().filter_map(describe).collect()
    }

    /// `text`, which stands at or after this line of `source`, with its references replaced.
    pub(crate) fn fill_text(
        &self,
        source: &Source,
        line: u64,
        text: &str,
    ) -> Result<String, Error> {
        self.text(text, 0)
            .map_err(|Unresolved { reference, why }| source.error_near(line, &reference, why))
    }

    /// Like [`fill_text`](Self::fill_text), for each string and key in `value`. A string that is only a
    /// reference takes the variable's type.
    pub(crate) fn fill(&self, source: &Source, line: u64, value: Value) -> Result<Value, Error> {
        self.value(value, 0)
            .map_err(|Unresolved { reference, why }| source.error_near(line, &reference, why))
    }

    /// Does `work` with a variable. A problem of a variable that this one refers to is reported at this reference.
    fn with<T>(
        &self,
        name: &str,
        depth: usize,
        work: impl FnOnce(&Variable) -> Result<T, String>,
    ) -> Result<T, Unresolved> {
        let outcome = match self.all.get(name) {
            None => Err(format!(
                "there is no variable {name:?}. {}",
                hint(name, self.all.keys().map(String::as_str))
            )),
            Some(Variable { value: Value::Null, .. }) => Err(format!(
                "the variable {name} has no value. Give it in an environment, or pass --var {name}=VALUE"
            )),
            Some(_) if depth > DEPTH => Err(format!("the variable {name} refers to itself")),
            Some(variable) => {
                let size = variable
                    .text
                    .as_ref()
                    .map_or_else(|| variable.value.to_string().len(), String::len);
                let spent = {
                    let mut spent = self.spent_bytes.lock();
                    *spent += size.max(REFERENCE_BYTES);
                    *spent
                };
                self.used.lock().insert(name.to_owned());
                if spent > BYTES {
                    Err(format!("the variables come to more than {} MiB", BYTES >> 20))
                } else {
                    work(variable)
                }
            }
        };
        outcome.map_err(|why| Unresolved { reference: reference(name), why })
    }

    fn text(&self, mut rest: &str, depth: usize) -> Result<String, Unresolved> {
        self.note_slips(rest);
        let mut filled = String::new();
        while let Some((before, after)) = rest.split_once(OPENING) {
            if let Some(before) = before.strip_suffix('$') {
                filled.extend([before, OPENING]);
                rest = after;
                continue;
            }
            let (name, after) = after.split_once('}').ok_or_else(|| Unresolved {
                reference: format!("{OPENING}{}", after.lines().next().unwrap_or_default()),
                why: format!(
                    "this reference has no closing brace. For the text itself, write ${OPENING}"
                ),
            })?;
            let text = self.with(name, depth, |variable| match &variable.text {
                None => {
                    Err(format!("the variable {name} is a map or a list, and text is needed here"))
                }
                Some(text) if variable.from == VariableSource::CommandLine => Ok(text.clone()),
                Some(text) => self.text(text, depth + 1).map_err(|inner| inner.why),
            })?;
            filled.extend([before, &text]);
            rest = after;
        }
        Ok(filled + rest)
    }

    fn value(&self, value: Value, depth: usize) -> Result<Value, Unresolved> {
        match value {
            Value::String(text) => match only_reference(&text) {
                None => Ok(self.text(&text, depth)?.into()),
                Some(name) => self.with(name, depth, |variable| match variable.from {
                    VariableSource::CommandLine => Ok(variable.value.clone()),
                    _ => self.value(variable.value.clone(), depth + 1).map_err(|inner| inner.why),
                }),
            },
            Value::Array(items) => items.into_iter().map(|item| self.value(item, depth)).collect(),
            Value::Object(map) => {
                let (mut filled, mut last_reference) = (Map::new(), String::new());
                for (written, value) in map {
                    let key = self.text(&written, depth)?;
                    if key != written {
                        last_reference = written;
                    }
                    if filled.insert(key, self.value(value, depth)?).is_some() {
                        let why = "with its variables, this key is the same as another".to_owned();
                        return Err(Unresolved { reference: last_reference, why });
                    }
                }
                Ok(filled.into())
            }
            scalar => Ok(scalar),
        }
    }
}
