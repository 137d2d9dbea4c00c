//! The marks by which people ask that an object is never deleted: ours, and those of other tools.

use serde_json::Value;

use crate::{json::Fields, names::control};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeepMark {
    Trimtab,
    Helm,
    ArgoCd,
    Flux,
}

impl KeepMark {
    pub const ALL: [Self; 4] = [Self::Trimtab, Self::Helm, Self::ArgoCd, Self::Flux];

    pub fn key(self) -> &'static str {
        match self {
            Self::Trimtab => control::DELETION_POLICY,
            Self::Helm => "helm.sh/resource-policy",
            Self::ArgoCd => "argocd.argoproj.io/sync-options",
            Self::Flux => "kustomize.toolkit.fluxcd.io/prune",
        }
    }

    /// The marks of a manifest, or of a live object.
    pub fn on(object: &Value) -> Vec<Self> {
        Self::ALL.into_iter().filter(|mark| mark.is_on(object)).collect()
    }

    fn is_on(self, object: &Value) -> bool {
        let is = |text: &str, word| text.trim().eq_ignore_ascii_case(word);
        let annotation = object.annotation(self.key());
        match self {
            // Nothing checks the value on a live object, and a misspelt one was not meant to delete.
            Self::Trimtab => annotation.is_some_and(|value| !is(value, "delete")),
            Self::Helm => annotation.is_some_and(|value| is(value, "keep")),
            Self::ArgoCd => annotation.unwrap_or_default().split(',').any(|option| {
                let options = ["Prune=false", "Delete=false", "Prune=confirm", "Delete=confirm"];
                options.into_iter().any(|keeping| is(option, keeping))
            }),
            Self::Flux => annotation
                .into_iter()
                .chain(object.label(self.key()))
                .any(|value| is(value, "disabled")),
        }
    }
}
