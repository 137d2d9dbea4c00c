//! How objects and their fields are named. A stored revision has these names, and so has a plan.

use std::collections::{BTreeMap, BTreeSet};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::Value;
use trimtab_object::{digest::Digest, json::Fields, key::GroupKind};

/// An object's group, kind and name. The namespace is left out, since a manifest need not have one.
pub(crate) fn object_id(object: &Value) -> String {
    let kind = GroupKind::of(object);
    format!("{}/{}/{}", kind.group, kind.kind, object.text("metadata.name"))
}

/// The fields by which an object is known. Its records have them too, so they cannot be hidden.
pub(crate) fn is_identity(path: &str) -> bool {
    [".apiVersion", ".kind", ".metadata.name", ".metadata.namespace"].contains(&path)
}

/// The parts of a value that are compared one by one, each with its step in a path.
pub fn parts(value: &Value) -> Option<Vec<(String, &Value)>> {
    match value {
        Value::Object(map) if !map.is_empty() => {
            Some(map.iter().map(|(key, child)| (format!(".{key}"), child)).collect())
        }
        Value::Array(items) if items.iter().any(Value::is_object) => {
            let is_unique = |name: &Value| {
                name.is_string() && items.iter().filter(|other| other["name"] == *name).count() == 1
            };
            let step = |index, item: &Value| match item["name"]
                .as_str()
                .filter(|_| is_unique(&item["name"]))
            {
                Some(name) => format!("[name={name}]"),
                None => format!("[{index}]"),
            };
            Some(items.iter().enumerate().map(|(index, item)| (step(index, item), item)).collect())
        }
        _ => None,
    }
}

/// Each field that has no parts, with its path.
pub(crate) fn leaves(object: &Value) -> Vec<(String, &Value)> {
    let (mut found, mut open) = (Vec::new(), vec![(String::new(), object)]);
    while let Some((path, value)) = open.pop() {
        match parts(value) {
            Some(parts) => {
                open.extend(parts.into_iter().map(|(step, part)| (format!("{path}{step}"), part)))
            }
            None => found.push((path, value)),
        }
    }
    found
}

/// The lines of a text or the items of a list, which can be hidden one by one. Any other value is one piece.
pub(crate) fn pieces(value: &Value) -> Vec<String> {
    let item = |item: &Value| item.as_str().map_or_else(|| item.to_string(), str::to_owned);
    match value {
        Value::String(text) => text.split('\n').map(str::to_owned).collect(),
        Value::Array(items) => items.iter().map(item).collect(),
        other => vec![other.to_string()],
    }
}

/// `text`, and then what is under each of its layers of base64.
pub(crate) fn layers(text: String) -> impl Iterator<Item = String> {
    let decode = |text: &String| String::from_utf8(STANDARD.decode(text).ok()?).ok();
    std::iter::successors(Some(text), decode).take_while(|text| !text.is_empty())
}

pub(crate) fn digest(value: &Value) -> String {
    Digest::of_json(value).to_string().chars().take(16).collect()
}

/// Stands for one value of one field of one object.
pub(crate) fn fingerprint(object: &str, path: &str, value_digest: &str) -> String {
    digest(&Value::from([object, path, value_digest]))
}

/// Each object's counterpart in another rendering: the one of its name, or else the next of its kind that has
/// none, since a name may be random.
pub(crate) fn counterparts<'a>(objects: &[Value], others: &'a [Value]) -> Vec<Option<&'a Value>> {
    let identity =
        |object: &Value| (object_id(object), object.text("metadata.namespace").to_owned());
    let mut by_name = BTreeMap::<_, Vec<_>>::new();
    for (at, other) in others.iter().enumerate().rev() {
        by_name.entry(identity(other)).or_default().push(at);
    }
    let named =
        Vec::from_iter(objects.iter().map(|object| by_name.get_mut(&identity(object))?.pop()));
    let mut left = BTreeSet::from_iter(by_name.into_values().flatten());
    let mut of_kind = |object: &Value| {
        let at = *left.iter().find(|at| others[**at]["kind"] == object["kind"])?;
        left.take(&at)
    };
    let found = objects.iter().zip(named).map(|(object, at)| at.or_else(|| of_kind(object)));
    found.map(|at| others.get(at?)).collect()
}
