//! What a Kubernetes event says, apart from who writes it and when.

/// Something that happened to a resource.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    type_: &'static str,
    action: &'static str,
    reason: &'static str,
    note: String,
}

impl Event {
    /// Something that went as it should. `action` and `reason` are in UpperCamelCase.
    pub fn normal(action: &'static str, reason: &'static str, note: impl Into<String>) -> Self {
        Self { type_: "Normal", action, reason, note: note.into() }
    }

    /// Something that someone should look at.
    pub fn warning(action: &'static str, reason: &'static str, note: impl Into<String>) -> Self {
        Self { type_: "Warning", ..Self::normal(action, reason, note) }
    }

    /// Why it happened, in UpperCamelCase.
    pub fn reason(&self) -> &str {
        self.reason
    }

    /// What happened, for people to read.
    pub fn note(&self) -> &str {
        &self.note
    }

    /// `Normal` or `Warning`.
    #[doc(hidden)]
    pub fn type_(&self) -> &str {
        self.type_
    }

    /// What was being done.
    #[doc(hidden)]
    pub fn action(&self) -> &str {
        self.action
    }

    /// The same event with another note.
    #[doc(hidden)]
    pub fn with_note(&self, note: String) -> Self {
        Self { note, ..*self }
    }
}
