//! What an author adds to a status, kept apart from the kit's own fields. It does no I/O.

use jiff::Timestamp;
use schemars::schema_for;
use serde::de::Error as _;
use serde_json::{Error, Map, Value, json};

use super::{Status, outline::Outline, share::KIT_CONDITIONS};
use crate::conditions::{self, Condition};

#[derive(Clone, Default)]
pub(super) struct Additions {
    pub(super) fields: Map<String, Value>,
    pub(super) conditions: Vec<Condition>,
}

fn is_the_kits(field: &str) -> bool {
    static SCHEMA: std::sync::LazyLock<Value> =
        std::sync::LazyLock::new(|| schema_for!(Status).into());
    SCHEMA["properties"].get(field).is_some()
}

impl Additions {
    /// Takes in a report, or nothing of it. What merely repeats the status of `start` is no error,
    /// so that a whole status can be changed and reported.
    pub(super) fn add(&mut self, report: Map<String, Value>, start: &Outline) -> Result<(), Error> {
        let mut new = self.clone();
        for (field, value) in report {
            match value {
                Value::Array(conditions) if field == "conditions" => {
                    for condition in conditions {
                        new.add_condition(condition, start)?;
                    }
                }
                value if !is_the_kits(&field) => drop(new.fields.insert(field, value)),
                value if value.is_null() || start.fields.get(&field) == Some(&value) => {}
                _ => return Err(Error::custom(format!("status.{field} is the kit's to set"))),
            }
        }
        *self = new;
        Ok(())
    }

    fn add_condition(&mut self, given: Value, start: &Outline) -> Result<(), Error> {
        let mut fields: Map<String, Value> = serde_json::from_value(given)?;
        fields.retain(|_, value| !value.is_null());
        fields
            .entry("lastTransitionTime")
            .or_insert_with(|| json!(conditions::time(Timestamp::now())));
        let mut condition: Condition = serde_json::from_value(fields.into())?;
        if start.whole.conditions.contains(&condition) {
            return Ok(());
        }
        if condition.type_.is_empty() || condition.status.is_empty() {
            return Err(Error::custom("a condition needs a type and a status"));
        }
        if KIT_CONDITIONS.contains(&&*condition.type_) {
            return Err(Error::custom(format!(
                "the condition {} is the kit's to set",
                condition.type_
            )));
        }
        condition.observed_generation = condition.observed_generation.or(start.metadata.generation);
        conditions::put(&mut self.conditions, condition);
        Ok(())
    }

    /// Passes every text through `clean`, which takes the secrets out.
    pub(super) fn cleaned(mut self, clean: &impl Fn(&str) -> String) -> Self {
        fn visit(value: &mut Value, clean: &impl Fn(&str) -> String) {
            match value {
                Value::String(text) => *text = clean(text),
                Value::Array(items) => items.iter_mut().for_each(|item| visit(item, clean)),
                Value::Object(fields) => fields.values_mut().for_each(|field| visit(field, clean)),
                _ => {}
            }
        }
        self.fields.values_mut().for_each(|field| visit(field, clean));
        for condition in &mut self.conditions {
            condition.message = clean(&condition.message);
        }
        self
    }
}
