//! Rules for the much-used kinds that the conventions would get wrong.

mod table;

use serde_json::Value;

use self::table::Rule;
use super::{
    Readiness,
    conventions::{self, describe_value},
    describe, stale_status, truth,
};
use crate::{
    json::{self, Fields},
    key::GroupKind,
};

fn rules(kind: &GroupKind) -> Option<&'static [Rule]> {
    let fits = |pattern: &str, name: &str| {
        pattern.strip_prefix('*').map_or(pattern == name, |end| name.ends_with(end))
    };
    let mut rows = table::ROWS.iter().filter(|(group, ..)| fits(group, &kind.group));
    rows.find(|(_, kinds, _)| kinds.iter().any(|pattern| fits(pattern, &kind.kind)))
        .map(|(.., rules)| *rules)
}

/// Whether a first status is not worth waiting for.
pub fn writes_no_status(kind: &GroupKind) -> bool {
    rules(kind).is_some_and(<[_]>::is_empty)
}

/// The readiness by the table's rules. `None` if the table has no row for `kind`.
pub(super) fn readiness(kind: &GroupKind, object: &Value) -> Option<Readiness> {
    let rules = rules(kind)?;
    let has_generation =
        !rules.is_empty() && !rules.iter().any(|rule| matches!(rule, Rule::AnyGeneration));
    let stale = stale_status(object, &object["status"]).filter(|_| has_generation);
    let decision = rules.iter().find_map(|rule| match rule {
        // What is switched off may never get a new status.
        Rule::OffIf(path, _) if path.starts_with("spec.") => rule.decide(kind, object),
        _ => stale.clone().or_else(|| rule.decide(kind, object)),
    });
    Some(decision.unwrap_or(Readiness::Ready))
}

/// Each value at `path`, with the map that holds it.
fn values<'a>(object: &'a Value, path: &str) -> Vec<(&'a Value, &'a Value)> {
    match path.split_once(".*.") {
        Some((list, rest)) => {
            object.items(list).iter().flat_map(|item| values(item, rest)).collect()
        }
        None => {
            vec![(
                object.at(path),
                path.rsplit_once('.').map_or(object, |(parent, _)| object.at(parent)),
            )]
        }
    }
}

fn is_one_of(value: &Value, texts: &[&str]) -> bool {
    match value {
        Value::Null => texts.contains(&""),
        Value::String(text) => texts.contains(&text.as_str()),
        other => texts.contains(&other.to_string().as_str()),
    }
}

impl Rule {
    fn decide(&self, kind: &GroupKind, object: &Value) -> Option<Readiness> {
        let first = |path: &str, test: &dyn Fn(&Value) -> bool| {
            let found = values(object, path).into_iter().find(|(value, _)| test(value));
            found.map(|(value, holder)| describe_value(path, value, holder))
        };
        let missing = |type_: &str, condition: &Value| match condition {
            Value::Null => Some(format!("it has no condition {type_}")),
            _ => (truth(condition) != "True").then(|| describe(condition)),
        };
        let why = match *self {
            Self::Conventions => {
                return Some(conventions::readiness(object))
                    .filter(|readiness| !readiness.is_ready());
            }
            Self::AnyGeneration => None,
            Self::OffIf(path, texts) => {
                return first(path, &|value| is_one_of(value, texts)).map(Readiness::Excused);
            }
            Self::Has(type_) => missing(type_, object.condition(type_)),
            Self::SomeHas(list, type_) => {
                let all = object.items(list).iter().flat_map(|item| item.items("conditions"));
                let best = all
                    .filter(|condition| condition["type"] == type_)
                    .max_by_key(|condition| truth(condition) == "True");
                missing(type_, best?)
            }
            Self::Lacks(type_, status) => Some(object.condition(type_))
                .filter(|condition| truth(condition) == status)
                .map(describe),
            Self::In(path, texts) => first(path, &|value| !is_one_of(value, texts)),
            Self::NotIn(path, texts) => first(path, &|value| is_one_of(value, texts)),
            Self::Empty(path) => first(path, &|value| !json::is_zero(value)),
            Self::Reaches(path, goal) => {
                let (count, wanted) = (object.count(path), object.count(goal));
                (count < wanted).then(|| format!("{path} is {count} of {wanted}"))
            }
        };
        Some(Readiness::Waiting(format!("by the rule for {}, {}", kind.kind, why?)))
    }
}
