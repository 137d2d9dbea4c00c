//! Comparing a role's rules as a set. Their order means nothing, so one new rule is one change.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use trimtab_object::key::GroupKind;

use super::{FieldChange, compare, effects::RBAC};

/// A rule, with each of its lists as a set.
type Meaning<'a> = BTreeMap<&'a str, BTreeSet<&'a str>>;

struct Rule<'a> {
    index: usize,
    written: &'a Value,
    meaning: Meaning<'a>,
}

pub(crate) fn is_role(kind: &GroupKind) -> bool {
    &*kind.group == RBAC && ["Role", "ClusterRole"].contains(&&*kind.kind)
}

fn rules(role: &Value) -> Option<Vec<Rule<'_>>> {
    let all = role["rules"].as_array()?.iter().enumerate().map(|(index, written)| {
        let lists = written.as_object().into_iter().flatten().filter_map(|(field, list)| {
            let words = BTreeSet::from_iter(list.as_array()?.iter().filter_map(Value::as_str));
            (!words.is_empty()).then_some((field.as_str(), words))
        });
        Rule { index, written, meaning: lists.collect() }
    });
    Some(all.collect())
}

/// The lists in which two rules differ.
fn differences<'a>(old: &Rule<'a>, new: &Rule<'a>) -> BTreeSet<&'a str> {
    let fields = old.meaning.keys().chain(new.meaning.keys()).copied();
    fields.filter(|field| old.meaning.get(field) != new.meaning.get(field)).collect()
}

/// `fields` are those in which two roles differ. The changes to rules are replaced by those to the set.
pub(crate) fn compared_as_sets(
    before: &Value,
    after: &Value,
    mut fields: Vec<FieldChange>,
) -> Vec<FieldChange> {
    let Some((mut old, mut new)) = rules(before).zip(rules(after)) else { return fields };
    if fields.extract_if(.., |field| field.path.starts_with("rules[")).count() == 0 {
        return fields;
    }
    let [in_old, in_new] =
        [&old, &new].map(|all| BTreeSet::from_iter(all.iter().map(|rule| rule.meaning.clone())));
    old.retain(|rule| !in_new.contains(&rule.meaning));
    new.retain(|rule| !in_old.contains(&rule.meaning));

    for rule in &new {
        let path = format!(".rules[{}]", rule.index);
        // A rule for the same resources is the same rule, changed.
        let shares_resources = |other: &Rule<'_>| {
            let resources = other.meaning.get("resources").zip(rule.meaning.get("resources"));
            resources.is_some_and(|(old, new)| !old.is_disjoint(new))
        };
        match old
            .iter()
            .position(|other| shares_resources(other) && differences(other, rule).len() == 1)
        {
            Some(at) => {
                let earlier = old.remove(at);
                for list in differences(&earlier, rule) {
                    compare(
                        earlier.written.get(list),
                        rule.written.get(list),
                        format!("{path}.{list}"),
                        &mut fields,
                    );
                }
            }
            None => compare(None, Some(rule.written), path, &mut fields),
        }
    }
    for rule in old {
        compare(Some(rule.written), None, format!(".rules[{}]", rule.index), &mut fields);
    }
    fields
}

#[test]
fn a_rule_that_is_inserted_or_moved_shifts_no_other() {
    use serde_json::json;
    let rule = |resource: &str, verbs: &[&str]| json!({"resources": [resource], "verbs": verbs});
    let before = json!({"rules": [rule("pods", &["get", "list"]), rule("jobs", &["get"]), rule("events", &["get"])]});
    let after = json!({"rules": [rule("nodes", &["get"]), rule("jobs", &["*"]), rule("pods", &["list", "get"])]});
    let expected = json!([
        {"path": "rules[0].resources", "after": ["nodes"]},
        {"path": "rules[0].verbs", "after": ["get"]},
        {"path": "rules[1].verbs", "before": ["get"], "after": ["*"]},
        {"path": "rules[2].resources", "before": ["events"]},
        {"path": "rules[2].verbs", "before": ["get"]},
    ]);
    assert_eq!(
        json!(compared_as_sets(&before, &after, super::unmasked(&before, &after))),
        expected
    );
}
