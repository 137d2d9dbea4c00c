//! An Application's `ignoreDifferences`, as rules.

use serde_json::Value;
use trimtab_object::json::Fields;

use crate::import::{gitops::selector, release::Release};

/// The JSON pointer for a jq expression that is a plain path, such as `.data["tls.crt"]` or `.spec.ports[0].nodePort`.
fn pointer_of(expression: &str) -> Option<String> {
    let (mut rest, mut pointer) = (expression.trim(), String::new());
    while !rest.is_empty() {
        let (step, after) = if let Some(inner) = rest.strip_prefix('[').or(rest.strip_prefix(".["))
        {
            match inner.strip_prefix('"') {
                Some(quoted) => quoted.split_once("\"]")?,
                None => {
                    inner.split_once(']').filter(|(index, _)| index.parse::<usize>().is_ok())?
                }
            }
        } else if let Some(quoted) = rest.strip_prefix(".\"") {
            quoted.split_once('"')?
        } else {
            let name = rest.strip_prefix('.')?;
            name.split_at(
                name.find(|character: char| !character.is_ascii_alphanumeric() && character != '_')
                    .unwrap_or(name.len()),
            )
        };
        let step = Some(step).filter(|step| !step.is_empty() && !step.contains('\\'))?;
        pointer += &format!("/{}", step.replace('~', "~0").replace('/', "~1"));
        rest = after.trim_start_matches('?');
    }
    Some(pointer).filter(|pointer| !pointer.is_empty())
}

pub(super) fn add(entry: &Value, release: &mut Release) {
    let mut select = selector(entry);
    // With no group it is the core group's kind.
    if entry.text("group").is_empty() && entry.text("kind") == "*" {
        select["group"] = "".into();
    }
    let mut fields = entry.items("jsonPointers").to_vec();
    for expression in entry.items("jqPathExpressions").iter().filter_map(Value::as_str) {
        match pointer_of(expression) {
            Some(pointer) => fields.push(pointer.into()),
            None => release.todo.push(format!(
                "the ignored difference {expression} is no plain path. A field that the manifest does not set needs no rule. For another, use leaveTo or ignoreFields"
            )),
        }
    }
    if !fields.is_empty() {
        release.add_rule(select.clone(), "ignoreFields", fields.into());
    }
    if !entry.items("managedFieldsManagers").is_empty() {
        release.add_rule(select, "leaveTo", entry["managedFieldsManagers"].clone());
    }
}

#[test]
fn only_a_plain_path_becomes_a_pointer() {
    for (expression, expected) in [
        (r#".data["tls.crt"]"#, Some("/data/tls.crt")),
        (r#".metadata.annotations."a/b""#, Some("/metadata/annotations/a~1b")),
        (".spec.ports[0]?.nodePort", Some("/spec/ports/0/nodePort")),
        (".webhooks[]?.clientConfig.caBundle", None),
        (".spec.containers | select(.name)", None),
        (".", None),
    ] {
        assert_eq!(pointer_of(expression).as_deref(), expected, "{expression}");
    }
}
