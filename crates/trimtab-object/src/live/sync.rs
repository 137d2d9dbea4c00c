//! The in-sync check: does our entry in `managedFields` still cover every field of the manifest?
//!
//! Whoever edits or removes one of our fields takes it out of that entry. So the check needs no
//! schema and no request, and it ignores defaults and the fields that others add.

use serde_json::Value;

use crate::{
    json,
    managed_fields::{FieldPath, FieldSet, Managers, position, step},
    manifest::Manifest,
};

/// The manifest, less the fields that are never in an entry or are to be left alone.
pub(super) fn comparable(manifest: &Manifest) -> Value {
    let mut wanted = manifest.object(None);
    for pointer in &manifest.controls.ignored {
        pointer.remove(&mut wanted);
    }
    let top = json::map_at(&mut wanted, &[]);
    top.remove("apiVersion");
    top.remove("kind");
    json::map_at(&mut wanted, &["metadata"]).remove("name");
    wanted
}

/// Who defines a kind's schema.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Schema {
    BuiltIn,
    /// A CRD does, so a map that our entry ends at may be free-form rather than atomic.
    Custom,
}

pub(super) struct Check<'a> {
    managers: &'a Managers,
    schema: Schema,
    drifted: Vec<FieldPath>,
}

impl<'a> Check<'a> {
    /// The fields of `wanted` that are no longer ours. `live` is the object, if it is whole.
    pub(super) fn run(
        wanted: &Value,
        live: Option<&Value>,
        managers: &'a Managers,
        schema: Schema,
    ) -> Vec<FieldPath> {
        let mut check = Self { managers, schema, drifted: Vec::new() };
        check.fields(
            wanted,
            managers.ours().unwrap_or(&FieldSet::default()),
            live,
            &mut FieldPath::default(),
        );
        check.drifted
    }

    fn field(
        &mut self,
        wanted: &Value,
        ours: Option<&FieldSet>,
        live: Option<&Value>,
        path: &mut FieldPath,
    ) {
        let intact = match (wanted, ours) {
            (Value::Null, _) => true,
            (Value::Object(map), None) if !map.is_empty() && !self.is_taken_whole(path) => {
                return self.fields(wanted, &FieldSet::default(), live, path);
            }
            // An empty list or map need not be in our entry, but nobody else may have filled it.
            (_, None) if json::is_hollow(wanted) => {
                !self.is_taken_whole(path) || live.is_some_and(json::is_hollow)
            }
            (_, None) => false,
            // Editing the only child of a free-form map leaves an entry that looks atomic.
            (Value::Object(_), Some(ours)) if ours.is_leaf() => {
                self.schema == Schema::BuiltIn
                    || live.is_none_or(|live| json::contains(live, wanted))
            }
            (Value::Object(_), Some(ours)) => return self.fields(wanted, ours, live, path),
            (Value::Array(items), Some(ours)) if !ours.is_leaf() => {
                self.items(items, ours, live, path)
            }
            _ => true,
        };
        if !intact {
            self.drifted.push(path.clone());
        }
    }

    fn is_taken_whole(&self, path: &FieldPath) -> bool {
        self.managers.others().any(|entry| entry.fields.get(path).is_some_and(FieldSet::is_leaf))
    }

    fn fields(
        &mut self,
        wanted: &Value,
        ours: &FieldSet,
        live: Option<&Value>,
        path: &mut FieldPath,
    ) {
        for (name, wanted) in wanted.as_object().into_iter().flatten() {
            let key = format!("f:{name}");
            path.within(&key, |path| {
                self.field(wanted, ours.child(&key), live.map(|parent| &parent[name]), path)
            });
        }
    }

    /// Returns whether all items are there, and in our order.
    fn items(
        &mut self,
        items: &[Value],
        ours: &FieldSet,
        live: Option<&Value>,
        path: &mut FieldPath,
    ) -> bool {
        let items: Vec<Value> = items.iter().filter(|item| !item.is_null()).cloned().collect();
        let keys = ours.match_items(&items);
        for (item, key) in items.iter().zip(&keys).filter_map(|(item, key)| Some((item, (*key)?))) {
            let live = live.map(|list| step(list, key).unwrap_or(&Value::Null));
            path.within(key, |path| self.field(item, ours.child(key), live, path));
        }
        let live = live.and_then(Value::as_array).map_or(&[][..], Vec::as_slice);
        let positions = keys
            .iter()
            .flatten()
            .filter(|key| key.starts_with("k:"))
            .filter_map(|key| position(live, key));
        keys.iter().all(Option::is_some) && positions.is_sorted()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[track_caller]
    fn check(wanted: Value, ours: Value, theirs: Value, live: Option<Value>, expected: &[&str]) {
        let entries = [("trimtab", "Apply", ours), ("trimtab", "Update", theirs)]
            .map(|(manager, operation, fields)| json!({"manager": manager, "operation": operation, "fieldsV1": fields}));
        let managers = Managers::of(&json!({"metadata": {"managedFields": entries}}));
        let drifted = Check::run(&wanted, live.as_ref(), &managers, Schema::Custom);
        assert_eq!(drifted.iter().map(ToString::to_string).collect::<Vec<_>>(), expected);
    }

    #[test]
    fn a_field_has_drifted_when_it_is_not_in_our_apply_entry() {
        let wanted = || json!({"data": {"a": "1", "b": "2"}, "atomic": [1]});
        check(
            wanted(),
            json!({"f:data": {"f:a": {}, "f:b": {}}, "f:atomic": {}}),
            json!({}),
            None,
            &[],
        );
        check(
            wanted(),
            json!({"f:data": {"f:a": {}}}),
            json!({"f:data": {"f:b": {}}}),
            None,
            &["atomic", "data.b"],
        );
        check(wanted(), json!({"f:atomic": {}}), json!({}), None, &["data.a", "data.b"]);
    }

    #[test]
    fn an_item_matches_on_the_key_fields_that_it_has_and_takes_no_others_key() {
        let wanted = || json!({"ports": [{"port": 53}, {"port": 53, "protocol": "UDP"}]});
        let tcp = r#"k:{"port":53,"protocol":"TCP"}"#;
        let udp = r#"k:{"port":53,"protocol":"UDP"}"#;
        let item = json!({".": {}, "f:port": {}, "f:protocol": {}});
        check(wanted(), json!({"f:ports": {tcp: item, udp: item}}), json!({}), None, &[]);
        check(wanted(), json!({"f:ports": {udp: item}}), json!({}), None, &["ports"]);
        let moved =
            json!({"ports": [{"port": 53, "protocol": "UDP"}, {"port": 53, "protocol": "TCP"}]});
        check(
            wanted(),
            json!({"f:ports": {tcp: item, udp: item}}),
            json!({}),
            Some(moved),
            &["ports"],
        );
    }

    #[test]
    fn what_is_empty_has_drifted_only_when_someone_holds_it_whole() {
        let wanted = || json!({"spec": {"ingress": [], "resources": {}}});
        check(wanted(), json!({}), json!({"f:spec": {"f:resources": {"f:limits": {}}}}), None, &[]);
        check(wanted(), json!({}), json!({"f:spec": {"f:ingress": {}}}), None, &["spec.ingress"]);
    }

    #[test]
    fn a_map_that_looks_atomic_in_a_custom_resource_is_compared_by_value() {
        let wanted = || json!({"spec": {"a": 1}});
        let ours = || json!({"f:spec": {}});
        check(wanted(), ours(), json!({}), Some(json!({"spec": {"a": 1, "b": 2}})), &[]);
        check(wanted(), ours(), json!({}), Some(json!({"spec": {"a": 2}})), &["spec"]);
    }
}
