//! What a reviewer asks first of a change: what restarts, which images run, and who gains rights.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::Value;
use trimtab_object::{
    json::Fields, key::GroupKind, kinds, kinds::Contains, live::PodHold, manifest::HELM_HOOK,
};
use trimtab_rollout::planner::Verb;

use super::FieldChange;

/// The most pairs of a group and a resource that are looked at in one role.
const RESOURCES: usize = 10_000;

/// What a change means, beyond its fields.
#[derive(Clone, Debug, Default, PartialEq, Serialize, serde::Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Effects {
    /// Whether the object is a hook.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_hook: bool,
    /// Whether the object is a Deployment, a StatefulSet or a DaemonSet whose Pods are replaced.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub restarts: bool,
    /// Why some or all of its Pods go on running as they are, though its template changes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keeps_old_pods: Option<PodHold>,
    /// The images that it names and did not before, in any field.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<ImageChange>,
    /// The rights that a role gains, or that a binding gives.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gains: Vec<String>,
}

/// An image that an object starts to use.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, serde::Deserialize)]
pub struct ImageChange {
    /// The image.
    pub after: String,
    /// The image that it replaces.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before: Option<String>,
}

impl Effects {
    /// `before` is null for a new object, and `fields` are those in which the two differ.
    pub(crate) fn of(verb: Verb, before: &Value, after: &Value, fields: &[FieldChange]) -> Self {
        let is_hook = [after, before].iter().any(|object| object.annotation(HELM_HOOK).is_some());
        let kind = GroupKind::of(after);
        let rules = kinds::of(&kind);
        let is_opaque = rules.secret_field.is_some() || rules.contains == Contains::Instances;
        if matches!(verb, Verb::Delete | Verb::Keep) || is_opaque {
            return Self { is_hook, ..Self::default() };
        }
        let has_new_template = fields.iter().any(|field| field.path.starts_with("spec.template."));
        // A StatefulSet that is made again takes over the Pods that it still selects.
        let loses_pods = verb == Verb::Replace
            && (&*kind.kind != "StatefulSet"
                || before.at("spec.selector") != after.at("spec.selector"));
        let has_new_pods = loses_pods
            || (has_new_template || verb == Verb::Replace) && PodHold::replaces_any(after)
            || PodHold::is_lifted(before, after);
        let is_workload = &*kind.group == "apps"
            && ["Deployment", "StatefulSet", "DaemonSet"].contains(&&*kind.kind);
        let has_pods = is_workload && verb != Verb::Create;
        Self {
            is_hook,
            restarts: has_pods && has_new_pods,
            keeps_old_pods: PodHold::of(after)
                .filter(|_| has_pods && has_new_template && !loses_pods),
            images: images(before, after),
            gains: match (&*kind.group, &*kind.kind) {
                (RBAC, "Role" | "ClusterRole") => role_gains(before, after),
                (RBAC, "RoleBinding" | "ClusterRoleBinding") => binding_gains(before, after),
                _ => Vec::new(),
            },
        }
    }
}

pub(super) const RBAC: &str = "rbac.authorization.k8s.io";

/// Operators are given images in flags, variables and settings, so any word may be one.
fn looks_like_image(word: &str) -> bool {
    let Some((path, last)) = word.rsplit_once('/') else { return false };
    let is_plain =
        |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"._-:/".contains(&byte);
    let tag = last.split_once([':', '@']).map_or("", |(_, tag)| tag);
    path.starts_with(|first: char| first.is_ascii_alphanumeric())
        && path.bytes().all(is_plain)
        && !word.contains("//")
        && last.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-:@".contains(&byte))
        && (tag == "latest" || tag.contains(|character: char| character.is_ascii_digit()))
}

/// Collects each image with the path of its `image` field. The path is empty for one found in other
/// text.
fn find_images<'a>(value: &'a Value, path: &str, found: &mut Vec<(String, &'a str)>) {
    match value {
        Value::String(text) if path.ends_with(".image") => found.push((path.to_owned(), text)),
        Value::String(text) => {
            let words = text
                .split(|character: char| character.is_whitespace() || "=,\"'".contains(character));
            found.extend(
                words.filter(|word| looks_like_image(word)).map(|word| (String::new(), word)),
            );
        }
        Value::Array(items) => {
            for child in items {
                find_images(child, &format!("{path}[{}]", child.text("name")), found);
            }
        }
        Value::Object(map) => {
            let is_content = |key: &str| !path.is_empty() || key != "metadata" && key != "status";
            for (key, child) in map.iter().filter(|(key, _)| is_content(key)) {
                find_images(child, &format!("{path}.{key}"), found);
            }
        }
        _ => {}
    }
}

fn repository(image: &str) -> &str {
    let name = image.rfind('/').map_or(0, |at| at + 1);
    image[name..].find([':', '@']).map_or(image, |at| &image[..name + at])
}

fn images(before: &Value, after: &Value) -> Vec<ImageChange> {
    let [old, new] = [before, after].map(|object| {
        let mut found = Vec::new();
        find_images(object, "", &mut found);
        found
    });
    let by_place = BTreeMap::from_iter(old.iter().map(|(place, image)| (&**place, *image)));
    let by_repository =
        BTreeMap::from_iter(old.iter().map(|(_, image)| (repository(image), *image)));
    let known = BTreeSet::from_iter(old.iter().map(|(_, image)| *image));
    let changes = new.iter().filter_map(|(place, image)| {
        let before = match by_place.get(&**place).filter(|_| !place.is_empty()) {
            None if known.contains(image) => return None,
            before => before.or(by_repository.get(repository(image))),
        };
        let change = ImageChange {
            after: (*image).to_owned(),
            before: before.map(|image| (*image).to_owned()),
        };
        (before != Some(image)).then_some(change)
    });
    Vec::from_iter(BTreeSet::from_iter(changes))
}

fn words<'a>(rule: &'a Value, list: &str) -> impl Iterator<Item = &'a str> + Clone + use<'a> {
    rule.items(list).iter().filter_map(Value::as_str)
}

fn role_gains(before: &Value, after: &Value) -> Vec<String> {
    let allows = |rule: &Value, list: &str, word: &str| {
        words(rule, list).any(|listed| listed == word || listed == "*")
    };
    let targets = after.items("rules").iter().flat_map(|rule| {
        let of_group =
            move |group| words(rule, "resources").map(move |resource| (Some(group), resource));
        let urls = words(rule, "nonResourceURLs").map(|url| (None, url));
        words(rule, "apiGroups").flat_map(of_group).chain(urls).map(move |target| (rule, target))
    });
    let mut gained = BTreeMap::<String, BTreeSet<&str>>::new();
    for (rule, (group, resource)) in targets.take(RESOURCES) {
        let names = rule.items("resourceNames");
        let covers = |old: &&Value| {
            let old_names = old.items("resourceNames");
            let has_names = old_names.is_empty()
                || !names.is_empty() && names.iter().all(|name| old_names.contains(name));
            match group {
                Some(group) => {
                    allows(old, "apiGroups", group)
                        && allows(old, "resources", resource)
                        && has_names
                }
                None => allows(old, "nonResourceURLs", resource),
            }
        };
        let old = Vec::from_iter(before.items("rules").iter().filter(covers));
        for verb in
            words(rule, "verbs").filter(|verb| !old.iter().any(|rule| allows(rule, "verbs", verb)))
        {
            let group = group.filter(|group| !group.is_empty()).map(|group| format!(".{group}"));
            let names = (!names.is_empty())
                .then(|| format!(" ({})", Vec::from_iter(words(rule, "resourceNames")).join(", ")));
            let target =
                format!("{resource}{}{}", group.unwrap_or_default(), names.unwrap_or_default());
            gained.entry(target).or_default().insert(verb);
        }
    }
    let mut by_verbs = BTreeMap::<_, Vec<_>>::new();
    for (target, verbs) in gained {
        by_verbs.entry(Vec::from_iter(verbs).join(", ")).or_default().push(target);
    }
    let rights = by_verbs.into_iter().map(|(verbs, on)| format!("{verbs} on {}", on.join(", ")));
    let labels = after.at("metadata.labels").as_object().into_iter().flatten();
    let aggregates = labels
        .filter(|(key, value)| *value == "true" && before.at("metadata.labels")[key] != **value)
        .filter_map(|(key, _)| key.split_once("/aggregate-to-"));
    rights
        .chain(aggregates.map(|(_, role)| format!("its rules are added to the role {role}")))
        .collect()
}

fn binding_gains(before: &Value, after: &Value) -> Vec<String> {
    let role = |binding: &Value| {
        format!("{} {}", binding.text("roleRef.kind"), binding.text("roleRef.name"))
    };
    // An account that names no namespace is in the binding's.
    let own =
        [after, before].into_iter().find_map(|binding| binding.at("metadata.namespace").as_str());
    let subjects = |binding: &Value| {
        BTreeSet::from_iter(binding.items("subjects").iter().map(|subject| {
            let namespace = subject["namespace"]
                .as_str()
                .or(own)
                .filter(|_| subject["kind"] == "ServiceAccount");
            let namespace = namespace.map(|namespace| format!("{namespace}/")).unwrap_or_default();
            format!(
                "{} {namespace}{} gets {}",
                subject.text("kind"),
                subject.text("name"),
                role(binding)
            )
        }))
    };
    Vec::from_iter(&subjects(after) - &subjects(before))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn images_are_found_in_containers_flags_and_settings_and_paired_with_what_they_replace() {
        let pod = |main: &str, helper: &str| {
            let args =
                ["--listen=http://host/a:80", &format!("--helper={helper}"), "a/b:c", "/bin/x:1"];
            json!({"spec": {"containers": [{"name": "main", "image": main, "args": args}, {"name": "same", "image": "nginx"}]}})
        };
        let before = pod("old", "example.org/helper:1");
        let changes = images(&before, &pod("nginx", "example.org/helper:2@sha256:ab"));
        let expected = json!([
            {"after": "example.org/helper:2@sha256:ab", "before": "example.org/helper:1"},
            {"after": "nginx", "before": "old"},
        ]);
        assert_eq!(json!(changes), expected);
        assert_eq!(images(&before, &before), []);
        assert_eq!(images(&Value::Null, &before).len(), 3);
    }

    #[test]
    fn a_role_gains_only_what_no_earlier_rule_allowed_in_any_order() {
        let rule = |group: &str, resources: &[&str], verbs: &[&str]| json!({"apiGroups": [group], "resources": resources, "verbs": verbs});
        let mut named = rule("", &["secrets"], &["get"]);
        named["resourceNames"] = json!(["one"]);
        let before =
            json!({"rules": [rule("apps", &["*"], &["get"]), rule("", &["pods"], &["*"]), named]});
        let after = json!({"rules": [
            rule("", &["pods", "secrets"], &["get"]),
            rule("apps", &["deployments", "daemonsets"], &["get", "patch"]),
            {"nonResourceURLs": ["/metrics"], "verbs": ["get"]},
        ]});
        assert_eq!(
            role_gains(&before, &after),
            ["get on /metrics, secrets", "patch on daemonsets.apps, deployments.apps"]
        );
        assert_eq!(role_gains(&after, &before), ["* on pods", "get on *.apps"]);
    }

    #[test]
    fn a_binding_gives_its_role_to_new_subjects_or_a_new_role_to_all() {
        let binding = |role: &str, users: &[&str]| {
            let subjects =
                Vec::from_iter(users.iter().map(|user| json!({"kind": "User", "name": user})));
            json!({"roleRef": {"kind": "Role", "name": role}, "subjects": subjects})
        };
        let before = binding("reader", &["ada"]);
        assert_eq!(
            binding_gains(&before, &binding("reader", &["bob", "ada"])),
            ["User bob gets Role reader"]
        );
        assert_eq!(
            binding_gains(&before, &binding("writer", &["ada"])),
            ["User ada gets Role writer"]
        );
    }
}
