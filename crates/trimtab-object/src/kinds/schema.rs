//! What a change to a CRD takes from the resources of its kind.
//!
//! The API server drops a field that the schema does not list, on each read and for good at the
//! next write. The schemas are compared first, so that resources are read only if one could lose.

use serde_json::Value;

use crate::json::{self, Fields};

const KEEPS_UNKNOWN: &str = "x-kubernetes-preserve-unknown-fields";

/// The schema of a field that may hold anything.
static ANYTHING: std::sync::LazyLock<Value> =
    std::sync::LazyLock::new(|| serde_json::json!({KEEPS_UNKNOWN: true}));

/// A version that is served now, and that the new CRD narrows or stops serving.
pub struct Narrowing<'a> {
    pub version: &'a str,
    pub service: Service,
    old: &'a Value,
    /// The narrower schemas through which a resource of this version would pass.
    new: Vec<&'a Value>,
}

/// How a resource could be read afterwards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    SameVersion,
    OtherVersions,
    NotAtAll,
}

fn schema(version: &Value) -> &Value {
    version.at("schema.openAPIV3Schema")
}

fn with_flag<'a>(crd: &'a Value, flag: &'a str) -> impl Iterator<Item = &'a Value> {
    crd.items("spec.versions").iter().filter(move |version| version[flag] == true)
}

/// The version in which a CRD's resources are read as nearly as possible as they are stored.
pub fn readable_version(crd: &Value) -> Option<&Value> {
    with_flag(crd, "served").min_by_key(|version| version["storage"] != true)
}

/// The versions of the `live` CRD whose resources could lose fields, or become unreadable, under
/// `new`.
pub fn narrowings<'a>(live: &'a Value, new: &'a Value) -> Vec<Narrowing<'a>> {
    // Without a webhook, a resource is stored with the fields that it was read with.
    let is_converted = new.text("spec.conversion.strategy") == "Webhook";
    let stored_as = with_flag(new, "storage").next().filter(|_| !is_converted);
    let readable = readable_version(live).or(with_flag(live, "storage").next());
    let narrowing = |old: &'a Value| {
        let is_readable = readable.is_some_and(|version| version["name"] == old["name"]);
        let same = new.items("spec.versions").iter().find(|version| version["name"] == old["name"]);
        let same = same.filter(|version| version["served"] == true || version["storage"] == true);
        let service = match same {
            _ if old["served"] != true => Service::SameVersion,
            Some(version) if version["served"] == true => Service::SameVersion,
            _ if with_flag(new, "served").next().is_some() => Service::OtherVersions,
            _ => Service::NotAtAll,
        };
        let schemas = same.into_iter().chain(stored_as.filter(|_| is_readable)).map(schema);
        let mut new = Vec::from_iter(schemas.filter(|new| is_narrower(schema(old), new)));
        new.dedup();
        (old["served"] == true || is_readable).then_some(())?;
        (service != Service::SameVersion || !new.is_empty()).then(|| Narrowing {
            version: old.text("name"),
            service,
            old: schema(old),
            new,
        })
    };
    live.items("spec.versions").iter().filter_map(narrowing).collect()
}

/// The schema of a field, unless the server would drop that field.
fn field<'a>(schema: &'a Value, name: &str) -> Option<&'a Value> {
    schema["properties"].get(name).or_else(|| other_fields(schema))
}

/// The schema of the fields that are not listed.
fn other_fields(schema: &Value) -> Option<&Value> {
    match &schema["additionalProperties"] {
        each @ Value::Object(_) => Some(each),
        flag => (*flag == true || schema[KEEPS_UNKNOWN] == true).then_some(&ANYTHING),
    }
}

fn items(schema: &Value) -> &Value {
    schema.get("items").unwrap_or(&ANYTHING)
}

/// Whether some value that `old` keeps would not be kept by `new`.
fn is_narrower(old: &Value, new: &Value) -> bool {
    if old == new || *new == *ANYTHING {
        return false;
    }
    let is_retyped =
        !matches!((old.text("type"), new.text("type")), (_, "") | ("integer", "number"))
            && old["type"] != new["type"];
    let names =
        [old, new].into_iter().filter_map(|schema| schema["properties"].as_object()).flatten();
    let listed = names.map(|(name, _)| (field(old, name), field(new, name)));
    let mut fields = listed.chain([(other_fields(old), other_fields(new))]);
    is_retyped
        || fields
            .any(|(old, new)| old.is_some_and(|old| new.is_none_or(|new| is_narrower(old, new))))
        || is_narrower(items(old), items(new))
}

impl Narrowing<'_> {
    /// The fields of `resource` that would be dropped, or that would no longer be of their type.
    /// Each is its keys, with `*` for the items of a list.
    pub fn lost_fields(&self, resource: &Value) -> Vec<Vec<String>> {
        let mut lost = Vec::new();
        for new in &self.new {
            find_lost(resource, self.old, Some(new), &mut Vec::new(), &mut lost);
        }
        lost.sort();
        lost.dedup();
        lost
    }
}

fn find_lost(
    value: &Value,
    old: &Value,
    new: Option<&Value>,
    path: &mut Vec<String>,
    lost: &mut Vec<Vec<String>>,
) {
    if says_nothing(value, old) || new == Some(&*ANYTHING) {
        return;
    }
    let Some(new) = new.filter(|new| fits(value, new) || !fits(value, old)) else {
        return lost.push(path.clone());
    };
    let is_resource = path.is_empty() || new["x-kubernetes-embedded-resource"] == true;
    let mut visit = |key: &str, value, old, new| {
        path.push(key.to_owned());
        find_lost(value, old, new, path, lost);
        path.pop();
    };
    match value {
        Value::Object(fields) => {
            for (name, value) in fields {
                if !(is_resource && ["apiVersion", "kind", "metadata"].contains(&name.as_str())) {
                    visit(name, value, field(old, name).unwrap_or(&ANYTHING), field(new, name));
                }
            }
        }
        Value::Array(all) => {
            all.iter().for_each(|item| visit("*", item, items(old), Some(items(new))))
        }
        _ => {}
    }
}

/// Whether a value is empty, or only what the server fills in on each read.
fn says_nothing(value: &Value, schema: &Value) -> bool {
    let fields_say_nothing = |fields: &serde_json::Map<_, _>| {
        fields
            .iter()
            .all(|(name, value): (&String, _)| says_nothing(value, &schema["properties"][name]))
    };
    json::is_hollow(value)
        || *value == schema["default"]
        || value.as_object().is_some_and(fields_say_nothing)
}

fn fits(value: &Value, schema: &Value) -> bool {
    match schema.text("type") {
        "object" => value.is_object(),
        "array" => value.is_array(),
        "string" => value.is_string(),
        "boolean" => value.is_boolean(),
        "integer" => value.is_i64() || value.is_u64(),
        "number" => value.is_number(),
        _ => schema["x-kubernetes-int-or-string"] != true || value.is_string() || value.is_i64(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn version(name: &str, spec: &Value) -> Value {
        let schema = json!({"type": "object", "properties": {"spec": spec}});
        json!({"name": name, "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}})
    }

    fn crd(versions: &[Value]) -> Value {
        json!({"spec": {"versions": versions}})
    }

    fn map(properties: Value) -> Value {
        json!({"type": "object", "properties": properties})
    }

    /// `None` if no resource needs to be read.
    fn lost(old: &Value, new: &Value, spec: Value) -> Option<String> {
        let resource = json!({"kind": "Widget", "metadata": {"name": "a"}, "spec": spec});
        let lost = narrowings(old, new).first()?.lost_fields(&resource);
        Some(Vec::from_iter(lost.iter().map(|path| path.join("."))).join(" "))
    }

    #[test]
    fn a_field_is_lost_if_it_is_used_and_no_longer_kept() {
        let [text, whole, number] =
            ["string", "integer", "number"].map(|type_| json!({"type": type_}));
        let open = json!({"type": "object", KEEPS_UNKNOWN: true});
        let list = |item: &Value| json!({"type": "array", "items": item});
        let (a, ab) = (map(json!({"a": text})), map(json!({"a": text, "b": text})));
        let defaulted = map(json!({"a": text, "b": {"type": "string", "default": "x"}}));
        let any_key = json!({"type": "object", "additionalProperties": text});
        let described = json!({"type": "string", "description": "new", "maxLength": 9});
        for (old, new, spec, expected) in [
            (&a, &ab, json!({"a": "1"}), None),
            (&text, &described, json!("1"), None),
            (&whole, &number, json!(1), None),
            (&ab, &open, json!({"b": "1"}), None),
            (&ab, &any_key, json!({"b": "1"}), None),
            (&ab, &a, json!({"a": "1"}), Some("")),
            (&ab, &a, json!({"a": "1", "b": "2"}), Some("spec.b")),
            (&defaulted, &a, json!({"a": "1", "b": "x"}), Some("")),
            (&defaulted, &a, json!({"b": "y"}), Some("spec.b")),
            (&open, &a, json!({"a": "1", "c": {"d": 1}, "e": {}}), Some("spec.c")),
            (&any_key, &a, json!({"a": "1", "c": "1"}), Some("spec.c")),
            (&list(&ab), &list(&a), json!([{"a": "1"}, {"b": "1"}, {"b": "2"}]), Some("spec.*.b")),
            (&text, &a, json!("1"), Some("spec")),
            (&number, &whole, json!(1), Some("")),
            (&number, &whole, json!(1.5), Some("spec")),
        ] {
            let [old, new] = [old, new].map(|spec| crd(&[version("v1", spec)]));
            assert_eq!(
                lost(&old, &new, spec.clone()).as_deref(),
                expected,
                "{spec}: {old} to {new}"
            );
        }
    }

    #[test]
    fn a_new_storage_version_must_keep_the_fields_unless_a_webhook_converts_them() {
        let [a, b] = ["a", "b"].map(|name| map(json!({name: {"type": "string"}})));
        let old = crd(&[version("v1", &a)]);
        let mut new = crd(&[version("v1", &a), version("v2", &b)]);
        new["spec"]["versions"][0]["storage"] = false.into();
        assert_eq!(lost(&old, &new, json!({"a": "1"})).as_deref(), Some("spec.a"));
        new["spec"]["conversion"] = json!({"strategy": "Webhook"});
        assert_eq!(lost(&old, &new, json!({"a": "1"})), None);

        new["spec"]["versions"][0]["served"] = false.into();
        assert_eq!(narrowings(&old, &new)[0].service, Service::OtherVersions);
        new["spec"]["versions"][1]["served"] = false.into();
        assert_eq!(narrowings(&old, &new)[0].service, Service::NotAtAll);
    }
}
