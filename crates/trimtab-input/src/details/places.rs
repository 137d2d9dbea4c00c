//! Which of a chart's values were encrypted.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// JSON pointers into a chart's values.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Places(BTreeSet<String>);

/// Each string, number, boolean and null in `values`, with its pointer.
pub(crate) fn scalars(values: &Value) -> Vec<(String, &Value)> {
    let (mut found, mut open) = (Vec::new(), vec![(String::new(), values)]);
    while let Some((pointer, value)) = open.pop() {
        match value {
            Value::Object(map) => open.extend(map.iter().map(|(key, child)| {
                (format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1")), child)
            })),
            Value::Array(items) => open
                .extend(items.iter().zip(0..).map(|(item, at)| (format!("{pointer}/{at}"), item))),
            scalar => found.push((pointer, scalar)),
        }
    }
    found
}

/// Each string and number in `value`, as a chart would print it.
pub(crate) fn texts(value: &Value) -> impl Iterator<Item = String> {
    scalars(value).into_iter().filter_map(|(_, scalar)| match scalar {
        Value::String(text) if !text.is_empty() => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    })
}

impl Places {
    /// The places of the strings and numbers in `values` that `is_secret` takes, by their pointer
    /// and text.
    pub(crate) fn of(values: &Value, is_secret: impl Fn(&str, &str) -> bool) -> Self {
        let secret = scalars(values)
            .into_iter()
            .filter(|(pointer, scalar)| texts(scalar).any(|text| is_secret(pointer, &text)));
        Self(secret.map(|(pointer, _)| pointer).collect())
    }

    /// Takes in a document that is put over the earlier ones. `encrypted` is the same document as its
    /// file has it: a value that can be read there is no secret.
    pub fn overlay(&mut self, decrypted: &Value, encrypted: &Value) {
        for (pointer, value) in scalars(decrypted) {
            if encrypted.pointer(&pointer) == Some(value) {
                self.0.remove(&pointer);
            } else {
                self.0.insert(pointer);
            }
        }
    }

    /// Adds the place of a secret value.
    pub fn insert(&mut self, pointer: String) {
        self.0.insert(pointer);
    }

    /// Takes out this place and all below it, since a plain value has been put there.
    pub fn remove(&mut self, pointer: &str) {
        self.0.retain(|place| {
            !place
                .strip_prefix(pointer)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        });
    }

    pub fn extend(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    /// Keeps only the places at which `values` has anything.
    pub fn within(mut self, values: &Value) -> Self {
        self.0.retain(|pointer| values.pointer(pointer).is_some_and(|value| !value.is_null()));
        self
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The places as Helm's `--set` names them.
    pub fn names(&self) -> Vec<String> {
        let name = |pointer: &String| {
            pointer.trim_start_matches('/').replace('/', ".").replace("~1", "/").replace("~0", "~")
        };
        self.0.iter().map(name).collect()
    }

    /// The strings and numbers that `values` has at these places.
    pub fn secret_texts(&self, values: &Value) -> BTreeSet<String> {
        self.0.iter().filter_map(|pointer| values.pointer(pointer)).flat_map(texts).collect()
    }

    /// The pointer of each string and number at these places.
    pub(crate) fn pointers(&self, values: &Value) -> Vec<String> {
        let below = self.0.iter().flat_map(|place| {
            let scalars = values.pointer(place).map(scalars).unwrap_or_default().into_iter();
            let printed = scalars.filter(|(_, scalar)| texts(scalar).next().is_some());
            printed.map(move |(pointer, _)| format!("{place}{pointer}"))
        });
        Vec::from_iter(BTreeSet::from_iter(below))
    }

    /// The strings and numbers that `values` has at all other places.
    pub(crate) fn plain_texts(&self, values: &Value) -> BTreeSet<String> {
        let mut plain = values.clone();
        for pointer in &self.0 {
            drop(plain.pointer_mut(pointer).map(Value::take));
        }
        texts(&plain).collect()
    }
}
