//! Rules for the much-used kinds that the conventions would get wrong.

mod table;

use serde_json::Value;

use super::{
    Readiness,
    conventions::{self, describe_value, truth},
    describe, stale_status,
};
use crate::{
    json::{self, Fields},
    key::GroupKind,
};

/// A group and its kinds, in either of which a leading `*` stands for anything, and their rules. The
/// first rule that holds or excuses an object decides. With none, the status says nothing of health.
type Row = (&'static str, &'static [&'static str], &'static [Rule]);

/// In a path, `*` stands for every item of a list. An empty value stands for an absent field.
enum Rule {
    /// A row without this replaces the conventions.
    Conventions,
    /// Its `observedGeneration` means something else.
    AnyGeneration,
    /// This condition is `True`.
    Has(&'static str),
    /// The same, for some item of this list.
    SomeHas(&'static str, &'static str),
    /// This condition does not have this status.
    Lacks(&'static str, &'static str),
    In(&'static str, &'static [&'static str]),
    NotIn(&'static str, &'static [&'static str]),
    /// The first count is at least the second.
    Reaches(&'static str, &'static str),
    Empty(&'static str),
    /// With one of these values it is off on purpose, or waits for a person.
    OffIf(&'static str, &'static [&'static str]),
}

fn rules(kind: &GroupKind) -> Option<&'static [Rule]> {
    let fits = |pattern: &str, name: &str| {
        pattern.strip_prefix('*').map_or(pattern == name, |end| name.ends_with(end))
    };
    let mut rows = table::ROWS.iter().filter(|(group, ..)| fits(group, &kind.group));
    rows.find(|(_, kinds, _)| kinds.iter().any(|it| fits(it, &kind.kind))).map(|(.., rules)| *rules)
}

/// Whether a first status is not worth waiting for.
pub fn writes_no_status(kind: &GroupKind) -> bool {
    rules(kind).is_some_and(<[_]>::is_empty)
}

/// `None` if the table has no row for its kind.
pub(super) fn readiness(kind: &GroupKind, object: &Value) -> Option<Readiness> {
    let rules = rules(kind)?;
    let has_generation =
        !rules.is_empty() && !rules.iter().any(|it| matches!(it, Rule::AnyGeneration));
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
        Some((list, rest)) => object.items(list).iter().flat_map(|it| values(it, rest)).collect(),
        None => {
            vec![(object.at(path), path.rsplit_once('.').map_or(object, |(it, _)| object.at(it)))]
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
                return Some(conventions::readiness(object)).filter(|it| !it.is_ready());
            }
            Self::AnyGeneration => None,
            Self::OffIf(path, texts) => {
                return first(path, &|it| is_one_of(it, texts)).map(Readiness::Excused);
            }
            Self::Has(type_) => missing(type_, object.condition(type_)),
            Self::SomeHas(list, type_) => {
                let all = object.items(list).iter().flat_map(|item| item.items("conditions"));
                let best =
                    all.filter(|it| it["type"] == type_).max_by_key(|it| truth(it) == "True");
                missing(type_, best?)
            }
            Self::Lacks(type_, status) => {
                Some(object.condition(type_)).filter(|it| truth(it) == status).map(describe)
            }
            Self::In(path, texts) => first(path, &|it| !is_one_of(it, texts)),
            Self::NotIn(path, texts) => first(path, &|it| is_one_of(it, texts)),
            Self::Empty(path) => first(path, &|it| !json::is_zero(it)),
            Self::Reaches(path, goal) => {
                let (count, wanted) = (object.count(path), object.count(goal));
                (count < wanted).then(|| format!("{path} is {count} of {wanted}"))
            }
        };
        Some(Readiness::Waiting(format!("by the rule for {}, {}", kind.kind, why?)))
    }
}
