//! What can be wrong with a manifest, or worth telling its author.

/// A field of a manifest is wrong. The problem never quotes a Secret's data.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {problem}")]
pub struct Invalid {
    field: String,
    problem: String,
}

impl Invalid {
    pub fn new(field: impl Into<String>, problem: impl ToString) -> Self {
        Self { field: field.into(), problem: problem.to_string() }
    }

    pub fn annotation(key: &str, problem: impl ToString) -> Self {
        Self::new(format!("the annotation {key}"), problem)
    }
}

/// Something that was done to a manifest, of which its author should know.
pub type Note = String;
