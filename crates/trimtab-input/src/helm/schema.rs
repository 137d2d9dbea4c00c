//! Refusing a `values.schema.json` that would have Helm read a file or fetch a URL.

use serde_json::Value;

use super::files::Files;

const NAME: &str = "values.schema.json";
const REFERENCES: [&str; 3] = ["$ref", "$dynamicRef", "$recursiveRef"];
/// The drafts that are built into Helm.
const DRAFTS: [&str; 6] = [
    "schema",
    "draft-04/schema",
    "draft-06/schema",
    "draft-07/schema",
    "draft/2019-09/schema",
    "draft/2020-12/schema",
];

fn is_built_in(url: &str) -> bool {
    let address = url.strip_prefix("https://").or(url.strip_prefix("http://"));
    let draft = address.and_then(|address| address.strip_prefix("json-schema.org/"));
    draft.is_some_and(|draft| DRAFTS.contains(&draft.trim_end_matches('#')))
}

/// The first reference to anything but the schema itself.
fn outside_reference(schema: &Value) -> Option<&str> {
    match schema {
        Value::Array(items) => items.iter().find_map(outside_reference),
        Value::Object(fields) => fields.iter().find_map(|(key, value)| match value.as_str() {
            Some(url) if key == "$schema" => Some(url).filter(|url| !is_built_in(url)),
            Some(url) if REFERENCES.contains(&&**key) => {
                Some(url).filter(|url| !url.starts_with('#'))
            }
            _ => outside_reference(value),
        }),
        _ => None,
    }
}

/// Checks the schemas of a chart and of its subcharts.
pub(super) fn refuse_outside_references(files: &Files) -> Result<(), String> {
    let mut schemas = Vec::new();
    files.clone().for_each(&mut |name, content| {
        // An archive may write a name with `./` or `../` in it.
        let is_schema = name.rsplit('/').next() == Some(NAME) && !content.is_empty();
        schemas.extend(is_schema.then(|| content.clone()));
    });
    for content in schemas {
        let schema =
            serde_json::from_slice(&content).map_err(|error| format!("{NAME}: {error}"))?;
        if let Some(url) = outside_reference(&schema) {
            return Err(format!(
                "a {NAME} of the chart refers to {url}, and a sync follows no reference out of a schema"
            ));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_references_within_a_schema_and_to_known_drafts_pass() {
        for (schema, expected) in [
            (
                json!({"$schema": "http://json-schema.org/draft-07/schema#", "$ref": "#/definitions/a"}),
                None,
            ),
            (json!({"properties": {"$ref": {"type": "string"}}}), None),
            (json!({"allOf": [{"$ref": "file:///etc/passwd"}]}), Some("file:///etc/passwd")),
            (json!({"properties": {"a": {"$dynamicRef": "b.json#c"}}}), Some("b.json#c")),
            (
                json!({"$schema": "http://json-schema.org/other"}),
                Some("http://json-schema.org/other"),
            ),
        ] {
            assert_eq!(outside_reference(&schema), expected);
        }
    }
}
