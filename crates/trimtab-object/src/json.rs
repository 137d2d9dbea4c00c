//! Reaching into JSON objects.

use serde_json::{Map, Value};

/// Reads that give a zero value when the field is missing, as Kubernetes means them.
pub trait Fields {
    /// The value at a path of keys separated by dots.
    fn at(&self, path: &str) -> &Value;

    fn text(&self, path: &str) -> &str {
        self.at(path).as_str().unwrap_or_default()
    }

    fn count(&self, path: &str) -> i64 {
        self.at(path).as_i64().unwrap_or_default()
    }

    fn items(&self, path: &str) -> &[Value] {
        self.at(path).as_array().map_or(&[], Vec::as_slice)
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.at("metadata.annotations")[key].as_str()
    }

    fn label(&self, key: &str) -> Option<&str> {
        self.at("metadata.labels")[key].as_str()
    }

    /// The status condition of this type, or null.
    fn condition(&self, type_: &str) -> &Value {
        self.items("status.conditions")
            .iter()
            .find(|condition| condition["type"] == type_)
            .unwrap_or(&Value::Null)
    }
}

impl Fields for Value {
    fn at(&self, path: &str) -> &Value {
        path.split('.').fold(self, |value, key| &value[key])
    }
}

/// Calls `visit` with each map that holds the last key of `pattern`, and that key. In the pattern,
/// keys are separated by dots, and `*` stands for every item of a list.
pub fn each_field(
    value: &mut Value,
    pattern: &str,
    visit: &mut impl FnMut(&mut Map<String, Value>, &str),
) {
    match (pattern.split_once('.'), value) {
        (Some(("*", rest)), Value::Array(items)) => {
            for item in items.iter_mut() {
                each_field(item, rest, visit);
            }
        }
        (Some((key, rest)), Value::Object(map)) => {
            if let Some(child) = map.get_mut(key) {
                each_field(child, rest, visit);
            }
        }
        (None, Value::Object(map)) if map.contains_key(pattern) => visit(map, pattern),
        _ => {}
    }
}

/// The map at these keys. Whatever is in the way is replaced by a map.
pub fn map_at<'a>(value: &'a mut Value, keys: &[&str]) -> &'a mut Map<String, Value> {
    let map = match value {
        Value::Object(map) => map,
        other => {
            *other = Value::Object(Map::new());
            return map_at(other, keys);
        }
    };
    match keys {
        [] => map,
        [key, rest @ ..] => map_at(map.entry(*key).or_insert(Value::Null), rest),
    }
}

/// Whether `value` sets nothing: it is null, an empty list, or maps that hold only such things.
pub fn is_hollow(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Array(items) => items.is_empty(),
        Value::Object(map) => map.values().all(is_hollow),
        _ => false,
    }
}

/// Whether `live` has everything that `wanted` sets. It may have more keys, but no more items.
pub fn contains(live: &Value, wanted: &Value) -> bool {
    match (wanted, live) {
        (Value::Object(wanted), Value::Object(_)) => {
            wanted.iter().all(|(key, field)| contains(&live[key], field))
        }
        (Value::Array(wanted), Value::Array(live)) => {
            wanted.len() == live.len()
                && live.iter().zip(wanted).all(|(live, item)| contains(live, item))
        }
        (Value::Number(wanted), Value::Number(live)) if wanted.is_f64() || live.is_f64() => {
            wanted.as_f64() == live.as_f64()
        }
        (Value::Null, _) => true,
        // The API server leaves out most zero values.
        (_, Value::Null) => is_zero(wanted),
        _ => wanted == live,
    }
}

/// Whether `value` is hollow, or Go's zero of its type.
pub fn is_zero(value: &Value) -> bool {
    is_hollow(value) || *value == "" || *value == 0 || *value == false
}
