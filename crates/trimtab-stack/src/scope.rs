//! What the strings of a stack file mean in one environment: their variables, and their paths.

use std::{path::PathBuf, sync::Arc};

use serde_json::Value;
use serde_saphyr::Spanned;
use trimtab_input::Error;

use crate::{
    file::{Switch, Text},
    source::Source,
    variables::Variables,
};

pub(crate) struct Scope {
    pub(crate) source: Arc<Source>,
    /// Where the file's paths start.
    pub(crate) folder: PathBuf,
    pub(crate) variables: Variables,
}

impl Scope {
    /// `text`, which is written at `at`, with its variables.
    pub(crate) fn fill_text<T>(&self, at: &Spanned<T>, text: &str) -> Result<String, Error> {
        self.variables.fill_text(&self.source, at.defined.line(), text)
    }

    pub(crate) fn fill<T>(&self, at: &Spanned<T>, value: Value) -> Result<Value, Error> {
        self.variables.fill(&self.source, at.defined.line(), value)
    }

    pub(crate) fn text(&self, Text(written): &Text) -> Result<String, Error> {
        self.fill_text(written, &written.value)
    }

    pub(crate) fn optional(&self, written: Option<&Text>) -> Result<Option<String>, Error> {
        written.map(|text| self.text(text)).transpose()
    }

    pub(crate) fn path(&self, written: &Text) -> Result<PathBuf, Error> {
        Ok(self.folder.join(self.text(written)?))
    }

    /// Takes each of YAML's words for true and false.
    pub(crate) fn switch(&self, written: Option<&Switch>) -> Result<Option<bool>, Error> {
        let Some(Switch(text)) = written else { return Ok(None) };
        match &*self.text(text)?.to_lowercase() {
            "true" | "yes" | "y" | "on" => Ok(Some(true)),
            "false" | "no" | "n" | "off" => Ok(Some(false)),
            _ => Err(self.error(text, "this must be true or false")),
        }
    }

    pub(crate) fn error(&self, Text(at): &Text, problem: impl std::fmt::Display) -> Error {
        self.source.error(at, problem)
    }
}
