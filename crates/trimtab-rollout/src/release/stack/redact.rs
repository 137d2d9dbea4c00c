//! Keeping the values that sops has decrypted for one release out of what is shown of all the others.
//!
//! A chart can look up what another has made. Each release hides its own secrets: see `secrecy`.

use std::{
    collections::BTreeSet,
    sync::{Arc, OnceLock},
};

use serde::{Deserialize, Serialize};

use crate::{release::Preview, secrecy::Concealer};

/// The decrypted values of a stack. A stored format, in saved plans.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct Redactor {
    values: BTreeSet<String>,
    #[serde(skip)]
    concealer: OnceLock<Arc<Concealer>>,
}

impl Redactor {
    pub(super) fn new(values: BTreeSet<String>) -> Self {
        Self { values, concealer: OnceLock::new() }
    }

    pub(super) fn extend(&mut self, other: &Self) {
        self.values.extend(other.values.iter().cloned());
        self.concealer.take();
    }

    pub(super) fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    fn concealer(&self) -> &Concealer {
        self.concealer.get_or_init(|| Arc::new(Concealer::of_values(self.values.clone())))
    }

    pub(super) fn text(&self, text: &str) -> String {
        self.concealer().text(text)
    }

    pub(super) fn preview(&self, preview: &mut Preview) {
        if !self.is_empty() {
            preview.conceal(self.concealer());
        }
    }
}
