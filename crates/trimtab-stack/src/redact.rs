//! Keeping the values that sops has decrypted for one release out of what is shown of all the others.
//!
//! A chart can look up what another has made. Each release hides its own secrets: see `secrecy`.

use std::{
    collections::BTreeSet,
    sync::{Arc, OnceLock},
};

use serde::{Deserialize, Serialize};
use trimtab_input::secrecy::Concealer;
use trimtab_release::Preview;

use crate::ReleaseOutcome;

/// The decrypted values of a stack. A stored format, in saved plans.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Redactor {
    values: BTreeSet<String>,
    #[serde(skip)]
    concealer: OnceLock<Arc<Concealer>>,
}

impl Redactor {
    pub(crate) fn new(values: BTreeSet<String>) -> Self {
        Self { values, concealer: OnceLock::new() }
    }

    pub(crate) fn extend(&mut self, other: &Self) {
        self.values.extend(other.values.iter().cloned());
        self.concealer.take();
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    fn concealer(&self) -> &Concealer {
        self.concealer.get_or_init(|| Arc::new(Concealer::of_values(self.values.clone())))
    }

    pub(crate) fn text(&self, text: &str) -> String {
        self.concealer().text(text)
    }

    pub(crate) fn outcome(&self, outcome: &mut ReleaseOutcome) {
        outcome.message = outcome.message.as_deref().map(|text| self.text(text));
    }

    pub(crate) fn preview(&self, preview: &mut Preview) {
        if !self.is_empty() {
            preview.conceal(self.concealer());
        }
    }
}
