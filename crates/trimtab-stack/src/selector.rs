//! `-l`: which releases a call is for.

use std::collections::BTreeMap;

/// A label selector. It matches if every term does.
pub(crate) struct Selector(Vec<Term>);

struct Term {
    key: String,
    /// `None` matches any value, so the term asks only whether the label exists.
    value: Option<String>,
    is_negated: bool,
}

impl Selector {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let term = |text: &str| {
            let (key, value, is_negated) = match (text.split_once("!="), text.split_once('=')) {
                (Some((key, value)), _) => (key, Some(value), true),
                (_, Some((key, value))) => (key, Some(value.trim_start_matches('=')), false),
                _ => (text.trim().trim_start_matches('!'), None, text.trim().starts_with('!')),
            };
            let (key, value) = (key.trim().to_owned(), value.map(|value| value.trim().to_owned()));
            let is_word = |word: &String| !word.contains([' ', '(', ')', '=', '!']);
            (!key.is_empty() && is_word(&key) && value.iter().all(is_word)).then_some(Term {
                key,
                value,
                is_negated,
            })
        };
        let terms = text.split(',').map(term).collect::<Option<_>>();
        terms.map(Self).ok_or_else(|| {
            format!("the selector {text:?} is invalid: use KEY=VALUE, KEY!=VALUE, KEY or !KEY, with commas between")
        })
    }

    pub(crate) fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.0.iter().all(|Term { key, value, is_negated }| {
            labels.get(key).is_some_and(|own| value.as_ref().is_none_or(|wanted| wanted == own))
                != *is_negated
        })
    }
}
