//! What the strings of a stack file mean in one environment: their variables, and their paths.

use std::{path::PathBuf, sync::Arc};

use serde_json::Value;
use serde_saphyr::Spanned;
use trimtab_input::{Error, Sandbox, program::Bounds};

use crate::{
    file::{Switch, Text},
    model::StackRelease,
    source::Source,
    variables::Variables,
};

pub(crate) struct Scope {
    pub(crate) source: Arc<Source>,
    /// Where the file is.
    pub(crate) path: PathBuf,
    /// Where the file's paths start.
    pub(crate) folder: PathBuf,
    /// Set if the file is from a sync's repository.
    pub(crate) sandbox: Option<Arc<Sandbox>>,
    /// The variables of the command line, in its order.
    pub(crate) given: Vec<(String, String)>,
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
        self.path_at(&written.0, &written.0.value)
    }

    /// The path that `text`, which is written at `at`, stands for.
    pub(crate) fn path_at<T>(&self, at: &Spanned<T>, text: &str) -> Result<PathBuf, Error> {
        let path = self.folder.join(self.fill_text(at, text)?);
        let confined = self.sandbox.iter().try_for_each(|sandbox| sandbox.confine(&path));
        confined.map(|()| path).map_err(|why| self.source.error(at, why))
    }

    /// What the programs that render a release must stay within, if they start now.
    pub(crate) fn bounds(&self, entry: &StackRelease) -> Bounds {
        Bounds { deadline: Some(entry.deadline()), sandbox: self.sandbox.clone() }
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
