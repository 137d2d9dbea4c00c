//! Carrying a change to a typed object over to the JSON that it was read from. It does no I/O.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use trimtab_object::json::map_at;

/// `raw`, changed as `before` was to give `after`. `before` is what a type has kept of `raw`, so
/// the fields that the type does not know stay, and its defaults are not added.
pub(super) fn rebase(raw: &Value, before: &Value, after: &Value) -> Value {
    match (raw, before, after) {
        _ if before == after => raw.clone(),
        (Value::Object(fields), Value::Object(old), Value::Object(new)) => {
            let mut fields = fields.clone();
            for key in old.keys().chain(new.keys()).filter(|key| before[key] != after[key]) {
                match &after[key] {
                    Value::Null => fields.remove(key),
                    value => fields.insert(key.clone(), rebase(&raw[key], &before[key], value)),
                };
            }
            fields.into()
        }
        (Value::Array(items), Value::Array(old), Value::Array(new)) if items.len() == old.len() => {
            let rebased = |(at, item): (usize, &Value)| {
                let is_namesake =
                    |old: &Value| item["name"].is_string() && old["name"] == item["name"];
                let in_place = Some(at)
                    .filter(|at| old.len() == new.len() && item["name"] == old[*at]["name"]);
                let origin = (in_place.filter(|at| old[*at] == *item))
                    .or_else(|| old.iter().position(|old| old == item))
                    .or(in_place)
                    .or_else(|| old.iter().position(is_namesake));
                origin.map_or_else(|| item.clone(), |at| rebase(&items[at], &old[at], item))
            };
            new.iter().enumerate().map(rebased).collect()
        }
        _ => after.clone(),
    }
}

/// A field whose value differs between two objects. Null stands for none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Difference {
    pub(super) path: Vec<String>,
    /// How many of the maps that lead to it, from the innermost, the first object lacks.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub(super) new_maps: usize,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub(super) from: Value,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub(super) to: Value,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

/// A list counts as one value, and each field of a new map as its own.
pub(super) fn differences(from: &Value, to: &Value) -> Vec<Difference> {
    let keys: BTreeSet<_> = match (from, to) {
        (Value::Object(old), Value::Object(new)) => old.keys().chain(new.keys()).collect(),
        (Value::Null, Value::Object(new)) if !new.is_empty() => new.keys().collect(),
        _ if from == to => return Vec::new(),
        _ => {
            return vec![Difference {
                path: Vec::new(),
                new_maps: 0,
                from: from.clone(),
                to: to.clone(),
            }];
        }
    };
    let within = |key: &String| {
        let mut found = differences(&from[key], &to[key]);
        for difference in &mut found {
            difference.path.insert(0, key.clone());
            difference.new_maps += usize::from(from.is_null());
        }
        found
    };
    keys.into_iter().flat_map(within).collect()
}

impl Difference {
    /// Makes the change, as far as the field has not been changed in another way. In a list that goes item by item.
    pub(super) fn apply(self, object: &mut Value) {
        let Some((last, parents)) = self.path.split_last() else { return };
        let at = |keys: &[String]| keys.iter().fold(&*object, |value, key| &value[key]);
        if at(&parents[..parents.len().saturating_sub(self.new_maps)]).is_object() {
            let value = rebase(&self.to, &self.from, at(&self.path));
            let parent = map_at(object, &Vec::from_iter(parents.iter().map(String::as_str)));
            match value {
                Value::Null => parent.remove(last),
                value => parent.insert(last.clone(), value),
            };
        }
    }
}

/// Removes the fields that are null, as the API server does.
pub(super) fn without_nulls(mut value: Value) -> Value {
    trimtab_object::manifest::drop_nulls(&mut value, &Value::Null);
    value
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_the_items_of_a_list_have_lost_comes_back_though_the_list_has_changed() {
        let (seen, whole) =
            (json!({"users": [{"name": "a"}]}), json!({"users": [{"name": "a", "role": "admin"}]}));
        let mut edited = json!({"users": [{"name": "b"}, {"name": "a"}]});
        differences(&seen, &whole).into_iter().for_each(|difference| difference.apply(&mut edited));
        assert_eq!(edited, json!({"users": [{"name": "b"}, {"name": "a", "role": "admin"}]}));
    }

    #[test]
    fn a_change_keeps_unknown_fields_and_adds_no_default_wherever_an_item_moves() {
        let raw = json!({"new": 1, "gone": 1, "list": [{"name": "a", "new": 2}, {"name": "b", "new": 3}]});
        let before = json!({"default": 0, "gone": 1, "list": [{"name": "a"}, {"name": "b"}]});
        let after = json!({"default": 0, "gone": null, "list": [{"name": "first"}, {"name": "a"}, {"name": "b", "x": 4}]});
        let list =
            json!([{"name": "first"}, {"name": "a", "new": 2}, {"name": "b", "new": 3, "x": 4}]);
        assert_eq!(rebase(&raw, &before, &after), json!({"new": 1, "list": list}));
    }
}
