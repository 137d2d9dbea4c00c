//! Values as Helm holds them, which is more than JSON can say.
//!
//! A number from a file is a float, and one from `--set` an integer: a template prints the first as
//! `1e+06` and the second as `1000000`. And `--set-file` gives bytes that need not be UTF-8.

use std::collections::{BTreeMap, BTreeSet};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use trimtab_object::digest::Digest;

/// What the JSON of some values leaves out, by JSON pointer. It is a stored format, and as secret as
/// the values.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ValueTypes {
    pub(super) integers: BTreeSet<String>,
    /// The base64 of each string that has U+FFFD in JSON, which stands for a byte that is not UTF-8.
    pub(super) bytes: BTreeMap<String, String>,
}

impl ValueTypes {
    pub fn is_empty(&self) -> bool {
        self.integers.is_empty() && self.bytes.is_empty()
    }
}

/// Values, with their types.
#[derive(Clone)]
pub struct Exact {
    pub json: Value,
    pub types: ValueTypes,
}

/// One step into a map or a list.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(untagged)]
pub(super) enum Step {
    Index(usize),
    Key(String),
}

pub(super) fn pointer(path: &[Step]) -> String {
    let part = |step: &Step| match step {
        Step::Index(index) => format!("/{index}"),
        Step::Key(key) => format!("/{}", key.replace('~', "~0").replace('/', "~1")),
    };
    path.iter().map(part).collect()
}

/// `text` as one key or one value of `--set`.
pub(super) fn escaped(text: &str) -> String {
    let escape = |character| ".,=[]{}\\".contains(character).then_some('\\');
    text.chars().flat_map(|character| escape(character).into_iter().chain([character])).collect()
}

/// The path as `--set` takes it, such as `hosts[0].name`.
pub(super) fn set_key(path: &[Step]) -> String {
    let part = |(depth, step): (usize, &Step)| match step {
        Step::Index(index) => format!("[{index}]"),
        Step::Key(key) if depth == 0 => escaped(key),
        Step::Key(key) => format!(".{}", escaped(key)),
    };
    path.iter().enumerate().map(part).collect()
}

/// Calls `visit` with all that is no map and no list, and with the path to it.
pub(super) fn each_leaf(value: &mut Value, visit: &mut impl FnMut(&[Step], &mut Value)) {
    fn walk(value: &mut Value, path: &mut Vec<Step>, visit: &mut impl FnMut(&[Step], &mut Value)) {
        let inner = match value {
            Value::Object(map) => {
                Vec::from_iter(map.iter_mut().map(|(key, inner)| (Step::Key(key.clone()), inner)))
            }
            Value::Array(items) => Vec::from_iter((0..).map(Step::Index).zip(items)),
            leaf => return visit(path, leaf),
        };
        for (step, value) in inner {
            path.push(step);
            walk(value, path, visit);
            path.pop();
        }
    }
    walk(value, &mut Vec::new(), visit);
}

fn replaced_text(leaf: &Value) -> Option<&str> {
    leaf.as_str().filter(|text| text.contains(char::REPLACEMENT_CHARACTER))
}

/// A leaf that a values file cannot give.
pub(super) enum Special {
    Integer(i64),
    Bytes(Vec<u8>),
    /// Text that was stored without its bytes, by Helm or by an earlier trimtab.
    Lost,
}

impl Exact {
    /// What a values file with this content gives.
    pub(super) fn of_file(mut json: Value) -> Self {
        let mut types = ValueTypes::default();
        each_leaf(&mut json, &mut |path, leaf| {
            let encoded = replaced_text(leaf).map(|text| (pointer(path), STANDARD.encode(text)));
            types.bytes.extend(encoded);
        });
        Self { json, types }
    }

    /// Other values of the same shape, whose integers are where these have theirs.
    pub(crate) fn with_json(&self, json: Value) -> Self {
        let mut other = Self::of_file(json);
        let is_integer = |pointer: &&String| other.json.pointer(pointer).is_some_and(Value::is_i64);
        other.types.integers = self.types.integers.iter().filter(is_integer).cloned().collect();
        other
    }

    /// The digest of these values and a chart's files, which have the digest `files`.
    pub fn digest_with(&self, files: &str) -> String {
        // Most values have no types. Their digests are stored, so they must not change.
        match self.types.is_empty() {
            true => Digest::of_json(&(files, &self.json)).to_string(),
            false => Digest::of_json(&(files, &self.json, &self.types)).to_string(),
        }
    }

    /// Calls `visit` with each leaf that a values file cannot give.
    pub(super) fn each_special(&mut self, mut visit: impl FnMut(&[Step], &mut Value, Special)) {
        let ValueTypes { integers, bytes } = &self.types;
        each_leaf(&mut self.json, &mut |path, leaf| {
            if let Some(number) = leaf.as_i64().filter(|_| integers.contains(&pointer(path))) {
                visit(path, leaf, Special::Integer(number));
            } else if replaced_text(leaf).is_some() {
                let bytes = bytes.get(&pointer(path)).and_then(|text| STANDARD.decode(text).ok());
                visit(path, leaf, bytes.map_or(Special::Lost, Special::Bytes));
            }
        });
    }

    /// The key of the first value that Helm would not take for the same in `other`.
    pub(super) fn first_difference(&self, other: &Self) -> Option<String> {
        let mut path = Vec::new();
        self.differs(other, &self.json, &other.json, &mut path).then(|| set_key(&path))
    }

    /// Whether `own` and `theirs` differ. If so, `path` is left at the difference.
    fn differs(&self, other: &Self, own: &Value, theirs: &Value, path: &mut Vec<Step>) -> bool {
        let mut inner_differs = |step, own: Option<&Value>, theirs: Option<&Value>| {
            path.push(step);
            let differs =
                own.zip(theirs).is_none_or(|(own, theirs)| self.differs(other, own, theirs, path));
            path.truncate(path.len() - usize::from(!differs));
            differs
        };
        match (own, theirs) {
            (Value::Object(own), Value::Object(theirs)) => own
                .keys()
                .chain(theirs.keys().filter(|key| !own.contains_key(*key)))
                .any(|key| inner_differs(Step::Key(key.clone()), own.get(key), theirs.get(key))),
            (Value::Array(own), Value::Array(theirs)) => (0..own.len().max(theirs.len()))
                .any(|index| inner_differs(Step::Index(index), own.get(index), theirs.get(index))),
            (Value::Number(own), Value::Number(theirs)) => {
                match [self, other].map(|values| values.types.integers.contains(&pointer(path))) {
                    [true, true] => own != theirs,
                    [false, false] => own.as_f64() != theirs.as_f64(),
                    _ => true,
                }
            }
            (Value::String(_), Value::String(_)) if replaced_text(own).is_some() => {
                let pointer = pointer(path);
                self.types.bytes.get(&pointer) != other.types.bytes.get(&pointer)
            }
            _ => own != theirs,
        }
    }
}

/// Unguessable strings that stand in for special leaves while Helm merges other values over them.
/// Those that are still there afterwards have not been overridden.
pub(super) struct StandIns {
    prefix: String,
    leaves: Vec<(Value, Special)>,
}

impl StandIns {
    pub(super) fn new() -> Result<Self, String> {
        Ok(Self {
            prefix: format!("trimtab-{}-", crate::random::unguessable()?),
            leaves: Vec::new(),
        })
    }

    /// `json` is how JSON shows the leaf.
    pub(super) fn add(&mut self, json: Value, special: Special) -> String {
        self.leaves.push((json, special));
        format!("{}{}", self.prefix, self.leaves.len() - 1)
    }

    pub(super) fn put_into(&mut self, mut values: Exact) -> Value {
        values.each_special(|_, leaf, special| *leaf = self.add(leaf.take(), special).into());
        values.json
    }

    pub(super) fn take_out_of(&self, values: &mut Exact) -> Result<(), String> {
        let (types, mut lost) = (&mut values.types, Vec::new());
        each_leaf(&mut values.json, &mut |path, leaf| {
            let number = leaf.as_str().and_then(|text| text.strip_prefix(&self.prefix));
            let found = number.and_then(|number| self.leaves.get(number.parse::<usize>().ok()?));
            let Some((json, special)) = found else { return };
            leaf.clone_from(json);
            match special {
                Special::Integer(_) => types.integers.extend([pointer(path)]),
                Special::Bytes(_) if replaced_text(json).is_none() => {}
                Special::Bytes(bytes) => {
                    types.bytes.insert(pointer(path), STANDARD.encode(bytes));
                }
                Special::Lost => lost.push(set_key(path)),
            }
        });
        match &lost[..] {
            [] => Ok(()),
            [first, ..] => Err(format!(
                "the stored values have lost the bytes of {} that were not UTF-8. Give them once more, as in --reuse-values --set-file {first}=FILE",
                trimtab_object::some_of(&lost)
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn exact(json: Value, types: Value) -> Exact {
        Exact { json, types: ValueTypes::deserialize(types).unwrap() }
    }

    #[test]
    fn values_differ_where_a_template_could_tell() {
        let json = json!({"a.b": [{"n": 1}], "file": "\u{fffd}", "gone": null, "float": 2.0});
        let types = json!({"integers": ["/a.b/0/n"], "bytes": {"/file": "/w=="}});
        let given = exact(json.clone(), types.clone());
        let changed = |mut document: Value, key: &str, value: Option<Value>| {
            let map = document.as_object_mut().unwrap();
            map.remove(key);
            map.extend(value.map(|value| (key.to_owned(), value)));
            document
        };
        for (json, types, expected) in [
            (changed(json.clone(), "float", Some(json!(2))), types.clone(), None),
            (changed(json.clone(), "gone", None), types.clone(), Some("gone")),
            (changed(json.clone(), "more", Some(json!({}))), types.clone(), Some("more")),
            (json.clone(), changed(types.clone(), "integers", None), Some(r"a\.b[0].n")),
            (json, changed(types, "bytes", Some(json!({"/file": "/g=="}))), Some("file")),
        ] {
            assert_eq!(given.first_difference(&exact(json, types)).as_deref(), expected);
        }
    }

    #[test]
    fn bytes_that_were_not_stored_must_be_given_again() {
        let mut stand_ins = StandIns::new().unwrap();
        let json = stand_ins.put_into(exact(json!({"tls": {"store": "a\u{fffd}"}}), json!({})));
        let refusal = stand_ins.take_out_of(&mut exact(json, json!({}))).unwrap_err();
        assert!(refusal.contains("--set-file tls.store=FILE"), "{refusal}");
        stand_ins.take_out_of(&mut exact(json!({"tls": {"store": "new"}}), json!({}))).unwrap();
    }
}
