//! Converting a custom resource between its versions, so that nothing is lost. It does no I/O.

use std::{
    collections::{BTreeMap, VecDeque},
    panic::{AssertUnwindSafe, catch_unwind},
};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};
use trimtab_object::{
    digest::Digest,
    json::{Fields, map_at},
    key::split_api_version,
};
use trimtab_plan::BoxError;

use super::json::{Difference, differences, without_nulls};
use crate::explain;

/// The start of each annotation that holds a field which the resource has in some version, and would lose in the
/// one that it is in. Each field has its own, since server-side apply works out what to remove from which keys exist.
const ONLY_IN: &str = "trimtab.dev/only-in-";

pub(super) type Function = Box<dyn Fn(Value) -> Result<Value, BoxError> + Send + Sync>;

pub(super) fn erase<From: DeserializeOwned, To: Serialize>(
    convert: impl Fn(From) -> Result<To, BoxError> + Send + Sync + 'static,
) -> Function {
    Box::new(move |value| {
        Ok(without_nulls(serde_json::to_value(convert(serde_path_to_error::deserialize(value)?)?)?))
    })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Part {
    Spec,
    Status,
}

impl Part {
    fn field(self) -> &'static str {
        match self {
            Self::Spec => "spec",
            Self::Status => "status",
        }
    }
}

/// The versions of one kind, and the functions between them.
#[derive(Default)]
pub(super) struct Converter {
    /// A CRD of each version alone, in the order in which they were named.
    pub(super) crds: Vec<CustomResourceDefinition>,
    /// By the two versions.
    functions: BTreeMap<(String, String), BTreeMap<Part, Function>>,
}

pub(super) fn version_of(crd: &CustomResourceDefinition) -> &str {
    crd.spec.versions.first().map_or("", |version| &version.name)
}

impl Converter {
    pub(super) fn add(
        &mut self,
        crds: [CustomResourceDefinition; 2],
        part: Part,
        [up, down]: [Function; 2],
    ) {
        let [old, new] = crds.each_ref().map(|crd| version_of(crd).to_owned());
        self.functions.entry((old.clone(), new.clone())).or_default().insert(part, up);
        self.functions.entry((new, old)).or_default().insert(part, down);
        for crd in crds {
            if !self.crds.contains(&crd) {
                self.crds.push(crd);
            }
        }
    }

    /// The fewest conversions that lead from one version to another.
    fn route<'a>(&'a self, from: &'a str, to: &str) -> Option<Vec<(&'a str, &'a str)>> {
        let (mut routes, mut seen) = (VecDeque::from([(from, Vec::new())]), vec![from]);
        while let Some((end, route)) = routes.pop_front() {
            if end == to {
                return Some(route);
            }
            for (_, next) in self.functions.keys().filter(|(start, _)| start == end) {
                if !seen.contains(&next.as_str()) {
                    seen.push(next);
                    routes.push_back((next, [&route[..], &[(end, next)]].concat()));
                }
            }
        }
        None
    }

    pub(super) fn convert(&self, mut object: Value, api_version: &str) -> Result<Value, String> {
        let from = split_api_version(object.text("apiVersion")).1.to_owned();
        let to = split_api_version(api_version).1;
        let name = trimtab_object::manifest::describe(&object);
        let failed = |why: String| format!("cannot convert {name} from {from} to {to}: {why}");
        for (from, to) in
            self.route(&from, to).ok_or_else(|| failed("no conversion leads there".to_owned()))?
        {
            self.step(&mut object, from, to).map_err(failed)?;
        }
        object["apiVersion"] = api_version.into();
        Ok(object)
    }

    fn call(&self, part: Part, value: &Value, from: &str, to: &str) -> Result<Value, String> {
        let function = self
            .functions
            .get(&(from.to_owned(), to.to_owned()))
            .and_then(|parts| parts.get(&part));
        let Some(function) = function.filter(|_| !value.is_null()) else {
            return Ok(value.clone());
        };
        let outcome = catch_unwind(AssertUnwindSafe(|| function(value.clone())));
        let outcome =
            outcome.unwrap_or_else(|_| Err("the conversion panicked: see its log".into()));
        outcome.map_err(|error| format!("{}: {}", part.field(), explain(&*error)))
    }

    fn step(&self, object: &mut Value, from: &str, to: &str) -> Result<(), String> {
        let annotations = map_at(object, &["metadata", "annotations"]);
        let is_of = |key: &str, version: &str| key.starts_with(&format!("{ONLY_IN}{version}."));
        let kept = annotations.iter().filter(|(key, _)| is_of(key, to));
        let kept = Vec::from_iter(
            kept.filter_map(|(_, kept)| serde_json::from_str::<Difference>(kept.as_str()?).ok()),
        );
        annotations.retain(|key, _| !is_of(key, from) && !is_of(key, to));

        for part in [Part::Spec, Part::Status] {
            let Some(given) = object.get(part.field()).cloned().map(without_nulls) else {
                continue;
            };
            object[part.field()] = self.whole_or_partly(part, &given, from, to)?;
            if part == Part::Spec {
                self.keep_losses(object, &given, &kept, from, to);
            }
        }
        map_at(object, &["metadata"])
            .retain(|key, value| key != "annotations" || *value != json!({}));
        Ok(())
    }

    /// Gives a converted spec back what it lost when it last left its version, and notes what `given` loses now.
    fn keep_losses(
        &self,
        object: &mut Value,
        given: &Value,
        kept: &[Difference],
        from: &str,
        to: &str,
    ) {
        let mut restored = object["spec"].clone();
        let (absences, values): (Vec<_>, Vec<_>) =
            kept.iter().cloned().partition(|difference| difference.to.is_null());
        values.into_iter().chain(absences).for_each(|difference| difference.apply(&mut restored));
        // Anyone who may edit the resource may edit the annotation, so the result has to be a spec.
        for spec in [restored, object["spec"].clone()] {
            let Ok(back) = self.whole_or_partly(Part::Spec, &spec, to, from) else { continue };
            let losses = differences(&back, given);
            // If server-side apply takes a value's annotation away, the field must not come back as a default.
            let defaulted = losses.iter().filter(|lost| !lost.from.is_null());
            let absences = Vec::from_iter(
                defaulted.map(|lost| Difference { to: Value::Null, ..lost.clone() }),
            );
            for lost in losses.into_iter().chain(absences) {
                let id = Digest::of_json(&(&lost.path, lost.to.is_null())).to_string();
                let key =
                    format!("{ONLY_IN}{from}.{}", String::from_iter(id.chars().rev().take(10)));
                map_at(object, &["metadata", "annotations"])
                    .insert(key, json!(lost).to_string().into());
            }
            object["spec"] = spec;
            return;
        }
    }

    fn whole_or_partly(
        &self,
        part: Part,
        given: &Value,
        from: &str,
        to: &str,
    ) -> Result<Value, String> {
        self.call(part, given, from, to)
            .or_else(|why| self.partly(part, given, from, to).ok_or(why))
    }

    /// Converts a value that lacks required fields, as server-side apply asks while it works out who owns what. The
    /// gaps are filled in two ways, and whatever differs between the results has come from them.
    fn partly(&self, part: Part, given: &Value, from: &str, to: &str) -> Option<Value> {
        let crd = json!(self.crds.iter().find(|crd| version_of(crd) == from)?);
        let schema =
            &crd["spec"]["versions"][0].at("schema.openAPIV3Schema.properties")[part.field()];
        let [mut first, second] = [false, true]
            .map(|other| self.call(part, &filled(given, schema, other), from, to).ok());
        for difference in differences(first.as_ref()?, &second?) {
            Difference { to: Value::Null, ..difference }.apply(first.as_mut()?);
        }
        first
    }
}

/// `value`, with a stand-in for each required field that it lacks. `other` chooses between two sets of them.
fn filled(value: &Value, schema: &Value, other: bool) -> Value {
    let choices = schema.items("enum");
    match (value, schema.text("type")) {
        (Value::Array(items), _) => {
            items.iter().map(|item| filled(item, &schema["items"], other)).collect()
        }
        (Value::Object(_), _) | (Value::Null, "object") => {
            let mut fields: Map<_, _> = value.as_object().cloned().unwrap_or_default();
            for required in schema.items("required").iter().filter_map(Value::as_str) {
                fields.entry(required).or_insert(Value::Null);
            }
            let of = |key: &str| {
                schema["properties"].get(key).unwrap_or(&schema["additionalProperties"])
            };
            Map::from_iter(
                fields.iter().map(|(key, field)| (key.clone(), filled(field, of(key), other))),
            )
            .into()
        }
        (Value::Null, _) if !choices.is_empty() => {
            choices[usize::from(other) % choices.len()].clone()
        }
        (Value::Null, "array") => json!([]),
        (Value::Null, "boolean") => other.into(),
        (Value::Null, "integer" | "number") => (1 + u8::from(other)).into(),
        (Value::Null, _) => (1 + u8::from(other)).to_string().into(),
        _ => value.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::webhooks::Webhooks;

    macro_rules! version {
        ($module:ident, $version:literal, { $($field:ident: $type:ty),* }) => {
            mod $module {
                #[derive(kube::CustomResource, Clone, Debug, serde::Deserialize, serde::Serialize, schemars::JsonSchema)]
                #[kube(group = "example.org", version = $version, kind = "Disk")]
                pub(super) struct DiskSpec { $(pub(super) $field: $type),* }
            }
        };
    }
    version!(v1, "v1", { size: u8, zone: String });
    version!(v2, "v2", { capacity: u8, zone: String });
    version!(v3, "v3", { capacity: u8, zones: Vec<String>, tier: Option<String> });

    fn convert(object: &Value, version: &str) -> Result<Value, String> {
        let webhooks = Webhooks::new()
            .convert::<v1::Disk, v2::Disk>(
                |v1::DiskSpec { size, zone }| Ok(v2::DiskSpec { capacity: size, zone }),
                |v2::DiskSpec { capacity, zone }| Ok(v1::DiskSpec { size: capacity, zone }),
            )
            .convert::<v2::Disk, v3::Disk>(
                |v2::DiskSpec { capacity, zone }| {
                    Ok(v3::DiskSpec { capacity, zones: vec![zone], tier: None })
                },
                |v3::DiskSpec { capacity, zones, .. }| {
                    Ok(v2::DiskSpec { capacity, zone: zones[0].clone() })
                },
            );
        webhooks.converters["disks.example.org"]
            .convert(object.clone(), &format!("example.org/{version}"))
    }

    fn disk(version: &str, spec: Value) -> Value {
        let metadata = json!({"name": "a"});
        json!({"apiVersion": format!("example.org/{version}"), "kind": "Disk", "metadata": metadata, "spec": spec})
    }

    #[test]
    fn what_an_old_version_has_no_field_for_comes_back_unless_it_was_edited_there() {
        let new = disk("v3", json!({"capacity": 1, "zones": ["a", "b"], "tier": "fast"}));
        let mut old = convert(&new, "v1").unwrap();
        assert_eq!(old["spec"], json!({"size": 1, "zone": "a"}));
        assert_eq!(convert(&old, "v3"), Ok(new));

        old["spec"] = json!({"size": 2, "zone": "c"});
        assert_eq!(
            convert(&old, "v3"),
            Ok(disk("v3", json!({"capacity": 2, "zones": ["c"], "tier": "fast"})))
        );
    }

    #[test]
    fn a_part_of_a_spec_is_converted_with_nothing_made_up() {
        assert_eq!(
            convert(&disk("v1", json!({"size": 7})), "v2").unwrap()["spec"],
            json!({"capacity": 7})
        );
        assert_eq!(convert(&disk("v1", json!({})), "v2").unwrap()["spec"], json!({}));
    }

    #[test]
    fn a_failure_names_the_object_and_the_field() {
        let why = convert(&disk("v1", json!({"size": "big", "zone": "a"})), "v3").unwrap_err();
        assert!(why.starts_with("cannot convert Disk a from v1 to v3: spec: size: "), "{why}");
        assert!(
            convert(&disk("v3", json!({"capacity": 1, "zones": []})), "v2")
                .unwrap_err()
                .contains("panicked")
        );
    }
}
