//! Users' own rules of readiness.

use std::{collections::HashMap, sync::Arc};

use kube::core::{Selector, SelectorExt};
use serde::Deserialize;
use serde_json::Value;

use super::cel::Expression;
use crate::{
    api::{Assertion, AssertionType, Probe},
    digest::Digest,
    json::Fields,
    kinds::{Kind, Readiness, stale_status},
    manifest::Manifest,
};

/// A revision's probes. Objects that the same ones select share their [`Checks`].
pub struct Probes<'a> {
    probes: &'a [Probe],
    compiled: HashMap<Digest, Arc<Checks>>,
}

impl<'a> Probes<'a> {
    pub fn new(probes: &'a [Probe]) -> Self {
        Self { probes, compiled: HashMap::new() }
    }

    /// The assertions of the probes that select `manifest`, and its `own`.
    pub fn checks(
        &mut self,
        manifest: &Manifest,
        own: &[Assertion],
    ) -> Result<Option<Arc<Checks>>, String> {
        let mut assertions = Vec::new();
        for probe in self.probes {
            if selects(probe, manifest)? {
                assertions.extend_from_slice(&probe.assertions);
            }
        }
        assertions.extend_from_slice(own);
        if assertions.is_empty() {
            return Ok(None);
        }
        let id = Digest::of_json(&assertions);
        if let std::collections::hash_map::Entry::Vacant(entry) = self.compiled.entry(id) {
            entry.insert(Arc::new(Checks::new(&assertions)?));
        }
        Ok(self.compiled.get(&id).cloned())
    }
}

fn selects(probe: &Probe, manifest: &Manifest) -> Result<bool, String> {
    if let Some(kind) = &probe.selector.group_kind {
        let group = kind.group.as_deref().unwrap_or_default();
        return Ok(group == &*manifest.kind.group && kind.kind == *manifest.kind.kind);
    }
    let selector = Selector::try_from(probe.selector.label.clone().unwrap_or_default());
    let labels =
        Deserialize::deserialize(manifest.object(None).at("metadata.labels")).unwrap_or_default();
    Ok(selector.map_err(|error| error.to_string())?.matches(&labels))
}

/// Assertions that are ready to be run.
#[derive(Debug)]
pub struct Checks {
    pub(super) id: Digest,
    checks: Vec<Check>,
}

#[derive(Debug)]
enum Check {
    Condition { type_: String, status: String },
    Equal(Field, Field),
    Is(Field, String),
    Cel(Expression, String),
}

/// Whether the message of a failed check may quote what it found.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Values {
    Quoted,
    Hidden,
}

impl Checks {
    pub fn new(assertions: &[Assertion]) -> Result<Self, String> {
        let checks = assertions.iter().map(Check::new).collect::<Result<_, _>>()?;
        Ok(Self { id: Digest::of_json(&assertions), checks })
    }

    pub(super) fn run(&self, object: &Value, rules: &Kind) -> Readiness {
        // What a probe finds in a Secret is not for a status.
        let values = if rules.secret_field.is_some() { Values::Hidden } else { Values::Quoted };
        let failure = || self.checks.iter().find_map(|check| check.run(object, values).err());
        stale_status(object, &object["status"])
            .or_else(|| failure().map(Readiness::Waiting))
            .unwrap_or(Readiness::Ready)
    }
}

impl Check {
    fn new(assertion: &Assertion) -> Result<Self, String> {
        let missing = |field| format!("an assertion of this type needs the field {field}");
        Ok(match assertion.type_ {
            AssertionType::ConditionEqual => {
                let wanted =
                    assertion.condition_equal.clone().ok_or_else(|| missing("conditionEqual"))?;
                Self::Condition { type_: wanted.type_, status: wanted.status }
            }
            AssertionType::FieldsEqual => {
                let fields =
                    assertion.fields_equal.as_ref().ok_or_else(|| missing("fieldsEqual"))?;
                Self::Equal(Field::parse(&fields.field_a)?, Field::parse(&fields.field_b)?)
            }
            AssertionType::FieldValue => {
                let wanted = assertion.field_value.as_ref().ok_or_else(|| missing("fieldValue"))?;
                Self::Is(Field::parse(&wanted.field_path)?, wanted.value.clone())
            }
            AssertionType::Cel => {
                let cel = assertion.cel.as_ref().ok_or_else(|| missing("cel"))?;
                let message =
                    cel.message.clone().unwrap_or_else(|| format!("{} is false", cel.expression));
                Self::Cel(Expression::compile(&cel.expression)?, message)
            }
        })
    }

    fn run(&self, object: &Value, values: Values) -> Result<(), String> {
        let is_hidden = values == Values::Hidden;
        let shown = |value: &Value| match value {
            Value::Array(_) | Value::Object(_) => "something else".to_owned(),
            _ if is_hidden => "something else".to_owned(),
            scalar => crate::shorten(&scalar.to_string(), 80),
        };
        match self {
            Self::Condition { type_, status } => {
                let condition = object.condition(type_);
                if condition.is_null() {
                    Err(format!("it has no condition {type_}"))
                } else if stale_status(object, condition).is_some() {
                    Err(format!("the condition {type_} is from before the latest change"))
                } else if condition["status"] != **status {
                    let why = condition["message"]
                        .as_str()
                        .map(|message| format!(": {message}"))
                        .unwrap_or_default();
                    Err(format!(
                        "the condition {type_} is {}, not {status}{why}",
                        condition.text("status")
                    ))
                } else {
                    Ok(())
                }
            }
            Self::Equal(a, b) => match (a.get(object)?, b.get(object)?) {
                (left, right) if left == right => Ok(()),
                (left, right) => Err(format!(
                    "{} is {}, but {} is {}",
                    a.text,
                    shown(left),
                    b.text,
                    shown(right)
                )),
            },
            Self::Is(field, wanted) => match field.get(object)? {
                Value::String(text) if text == wanted => Ok(()),
                value if !value.is_string() && crate::digest::canonical(value) == *wanted => Ok(()),
                value if is_hidden => Err(format!("{} is {}", field.text, shown(value))),
                value => Err(format!("{} is {}, not {wanted:?}", field.text, shown(value))),
            },
            Self::Cel(expression, message) => match expression.run(object) {
                Ok(true) => Ok(()),
                Err(why) if !is_hidden => Err(format!("{message} ({why})")),
                Ok(false) | Err(_) => Err(message.clone()),
            },
        }
    }
}

/// A path such as `status.ingress[0].ip` or `metadata.annotations['a.b/c']`.
#[derive(Debug)]
struct Field {
    text: String,
    segments: Vec<String>,
}

impl Field {
    fn parse(text: &str) -> Result<Self, String> {
        let invalid =
            || format!("{text:?} is not a field path. Write it like status.items[0].name");
        let mut rest = text;
        let mut segments = Vec::new();
        while !rest.is_empty() || segments.is_empty() {
            let (segment, after) = match rest.strip_prefix('[') {
                Some(inner) => {
                    let (segment, after) = inner.split_once(']').ok_or_else(invalid)?;
                    (segment.trim_matches(['\'', '"']), after)
                }
                None => {
                    let name = rest.strip_prefix('.').unwrap_or(rest);
                    name.split_at(name.find(['.', '[']).unwrap_or(name.len()))
                }
            };
            if segment.is_empty() {
                return Err(invalid());
            }
            segments.push(segment.to_owned());
            rest = after;
        }
        Ok(Self { text: text.to_owned(), segments })
    }

    fn get<'a>(&self, object: &'a Value) -> Result<&'a Value, String> {
        let found = self.segments.iter().try_fold(object, |value, segment| match value {
            Value::Array(items) => items.get(segment.parse::<usize>().ok()?),
            other => other.get(segment),
        });
        found.ok_or_else(|| format!("{} is missing", self.text))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{key::GroupKind, kinds};

    fn run(kind: &str, assertion: Value, object: &Value) -> String {
        let checks = Checks::new(&[serde_json::from_value(assertion).unwrap()]).unwrap();
        match checks.run(object, kinds::of(&GroupKind::new("", kind))) {
            Readiness::Waiting(why) | Readiness::Rolling(why) => why,
            other => format!("{other:?}"),
        }
    }

    fn is(path: &str, value: &str) -> Value {
        json!({"type": "FieldValue", "fieldValue": {"fieldPath": path, "value": value}})
    }

    #[test]
    fn each_kind_of_assertion_passes_or_says_why_not() {
        let conditions = json!([{"type": "Up", "status": "True"}, {"type": "Old", "status": "True", "observedGeneration": 1}]);
        let object = json!({"metadata": {"generation": 2}, "status": {"a": 1, "b": 2, "c.d": [true], "conditions": conditions}});
        let condition = |name| json!({"type": "ConditionEqual", "conditionEqual": {"type": name, "status": "True"}});
        let equal =
            |a, b| json!({"type": "FieldsEqual", "fieldsEqual": {"fieldA": a, "fieldB": b}});
        let cel = |expression| json!({"type": "CEL", "cel": {"expression": expression, "message": "not yet"}});
        for (assertion, expected) in [
            (condition("Up"), "Ready"),
            (condition("Old"), "the condition Old is from before the latest change"),
            (equal("status.a", ".status.a"), "Ready"),
            (equal("status.a", "status.b"), "status.a is 1, but status.b is 2"),
            (equal("status.x", "status.y"), "status.x is missing"),
            (is("status['c.d'][0]", "true"), "Ready"),
            (is("status.a", "2"), "status.a is 1, not \"2\""),
            (cel("self.status.a + 1 == self.status.b"), "Ready"),
            (cel("self.status.a > 1"), "not yet"),
        ] {
            assert_eq!(run("Pod", assertion, &object), expected);
        }
    }

    #[test]
    fn an_old_status_never_passes_and_a_secret_is_never_quoted() {
        let object = json!({"metadata": {"generation": 2}, "status": {"observedGeneration": 1}});
        assert_ne!(run("Pod", is("status.observedGeneration", "1"), &object), "Ready");
        assert_eq!(
            run("Secret", is("data.a", "x"), &json!({"data": {"a": "eQ=="}})),
            "data.a is something else"
        );
    }
}
