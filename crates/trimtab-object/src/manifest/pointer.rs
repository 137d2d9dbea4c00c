//! JSON pointers to the fields that are left as they are.

use std::str::FromStr;

use serde_json::Value;

use crate::kinds::Kind;

/// The keys and indexes of a JSON pointer, as in RFC 6901.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pointer(Vec<String>);

impl FromStr for Pointer {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // Stored manifests may have a `~` that begins no escape. It stands for itself.
        let escaped = text.replace('~', "~0").replace("~01", "~1").replace("~00", "~0");
        let pointer = match jsonptr::Pointer::parse(&escaped) {
            Ok(pointer) if text.len() > 1 => pointer,
            _ => {
                return Err(format!(
                    "{text:?} is not a JSON pointer. Write it like /spec/replicas"
                ));
            }
        };
        if ["/apiVersion", "/kind", "/metadata", "/metadata/name", "/metadata/namespace"]
            .contains(&text)
        {
            return Err(format!("{text} names the object, and cannot be ignored"));
        }
        Ok(Self(pointer.tokens().map(|token| token.decoded().into_owned()).collect()))
    }
}

impl Pointer {
    pub fn of_keys<'a>(keys: impl IntoIterator<Item = &'a str>) -> Self {
        Self(keys.into_iter().map(str::to_owned).collect())
    }

    /// From keys separated by dots.
    pub fn dotted(path: &str) -> Self {
        Self::of_keys(path.split('.'))
    }

    /// Points to where the server stores the field, if the field itself can only be written.
    pub(super) fn into_stored(mut self, rules: &Kind) -> Self {
        if let (Some(first), Some((written, stored))) = (self.0.first_mut(), rules.write_only)
            && first == written
        {
            stored.clone_into(first);
        }
        self
    }

    pub fn segments(&self) -> &[String] {
        &self.0
    }

    /// Makes the field in `object` what it is in `live`: the same value, or absent.
    pub fn copy(&self, live: &Value, object: &mut Value) {
        copy(&self.0, Some(live), object);
    }

    /// Takes the field out of `object`. An item of a list becomes null, so that no index moves.
    pub fn remove(&self, object: &mut Value) {
        let Some((last, parents)) = self.0.split_last() else { return };
        let parent = parents.iter().try_fold(object, |value, segment| match value {
            Value::Array(items) => items.get_mut(segment.parse::<usize>().ok()?),
            other => other.get_mut(segment),
        });
        match parent {
            Some(Value::Object(map)) => drop(map.remove(last)),
            Some(Value::Array(items)) => {
                drop(last.parse().ok().and_then(|at: usize| Some(items.get_mut(at)?.take())))
            }
            _ => {}
        }
    }
}

fn copy(path: &[String], live: Option<&Value>, object: &mut Value) {
    let Some((segment, rest)) = path.split_first() else { return };
    match object {
        Value::Object(map) => match (live.and_then(|live| live.get(segment)), rest) {
            (None, []) => drop(map.remove(segment)),
            (Some(live), []) => drop(map.insert(segment.clone(), live.clone())),
            (Some(live @ Value::Object(_)), _) if !map.contains_key(segment) => {
                let mut child = Value::Object(serde_json::Map::new());
                copy(rest, Some(live), &mut child);
                if !crate::json::is_hollow(&child) {
                    map.insert(segment.clone(), child);
                }
            }
            (live, _) => map.get_mut(segment).into_iter().for_each(|child| copy(rest, live, child)),
        },
        Value::Array(items) => {
            let Some(index) = segment.parse().ok().filter(|&index: &usize| index < items.len())
            else {
                return;
            };
            let live = live.and_then(Value::as_array).map_or(&[][..], Vec::as_slice);
            // An injected container or variable may have moved the live item.
            let live = match items[index].get("name") {
                Some(name) => live.iter().find(|item| item["name"] == *name),
                None => live.get(index),
            };
            // An item that is new is being created, so it keeps the manifest's values.
            match (live, rest) {
                (Some(live), []) => items[index] = live.clone(),
                (Some(live), _) => copy(rest, Some(live), &mut items[index]),
                (None, _) => {}
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn escapes_are_undone_once_and_a_stray_tilde_stays() {
        let pointer: Pointer = "/a~1b/~0/~01/~00/~~1/x~/~2//0".parse().unwrap();
        assert_eq!(pointer.segments(), ["a/b", "~", "~1", "~0", "~/", "x~", "~2", "", "0"]);
        for text in ["", "/", "spec", "/metadata/name"] {
            assert!(text.parse::<Pointer>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_copied_field_is_the_live_one_wherever_its_item_has_moved() {
        let live = json!({"a/b": 2, "m": {"x": 9}, "list": [{"name": "injected"}, {"name": "app", "v": 2}]});
        let mut object = json!({"a/b": 1, "gone": 1, "list": [{"name": "app", "v": 1}, {"name": "new", "v": 1}]});
        for pointer in ["/a~1b", "/gone", "/m/x", "/list/0/v", "/list/1/v", "/list/7/v", "/no/such"]
        {
            pointer.parse::<Pointer>().unwrap().copy(&live, &mut object);
        }
        let list = json!([{"name": "app", "v": 2}, {"name": "new", "v": 1}]);
        assert_eq!(object, json!({"a/b": 2, "m": {"x": 9}, "list": list}));
    }
}
