//! Keeping the values that sops has decrypted out of all that is shown, wherever a chart puts them.

use std::collections::BTreeSet;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::release::{Preview, diff::MASK};

/// A shorter value, such as `true` or `1`, stands in too much that is no secret.
const SHORTEST: usize = 5;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Redactor(BTreeSet<String>);

impl Redactor {
    /// Takes in what `values` has at each place where `secret` has a value.
    pub(super) fn add(&mut self, secret: &Value, values: &Value) {
        match (secret, values) {
            (Value::Object(map), _) => map.iter().for_each(|(key, it)| self.add(it, &values[key])),
            (_, Value::Array(items)) => items.iter().for_each(|it| self.add(it, it)),
            (_, Value::Null | Value::Bool(_) | Value::Object(_)) => {}
            (_, value) => {
                let text = value.as_str().map_or(value.to_string(), str::to_owned);
                // A chart may indent its lines, quote it, or encode it.
                let quoted = Value::from(&*text).to_string();
                let quoted = quoted[1..quoted.len() - 1].to_owned();
                let forms = text.lines().map(|it| it.trim().to_owned()).chain([quoted]);
                self.0.extend(forms.filter(|it| it.len() >= SHORTEST));
                self.0.extend((text.len() >= SHORTEST).then(|| STANDARD.encode(&text)));
            }
        }
    }

    pub(super) fn extend(&mut self, other: &Self) {
        self.0.extend(other.0.iter().cloned());
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn text(&self, text: &str) -> String {
        // Of two with the same start, the longer comes first.
        self.0.iter().rev().fold(text.to_owned(), |text, secret| text.replace(secret, MASK))
    }

    pub(super) fn preview(&self, preview: &mut Preview) {
        if self.0.is_empty() {
            return;
        }
        let Preview { changes, problems, destroys, warnings, .. } = preview;
        let mut texts = Vec::from_iter(problems.iter_mut().chain(destroys).chain(warnings));
        for change in changes {
            for field in &mut change.fields {
                let mut values =
                    Vec::from_iter([&mut field.before, &mut field.after].into_iter().flatten());
                let json = String::from_iter(values.iter().map(ToString::to_string));
                if self.0.iter().any(|secret| json.contains(secret)) {
                    values.iter_mut().for_each(|value| **value = MASK.into());
                }
                texts.push(&mut field.path);
            }
            let images = change
                .effects
                .images
                .iter_mut()
                .flat_map(|it| it.before.iter_mut().chain([&mut it.after]));
            texts.extend(
                images
                    .chain(&mut change.notes)
                    .chain(&mut change.effects.gains)
                    .chain(&mut change.loses),
            );
        }
        texts.into_iter().for_each(|text| *text = self.text(text));
    }
}
