//! Refusing a `values.schema.json` that would have Helm read a file or fetch a URL.

use serde_json::Value;

use super::files::{File, Files};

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
    for (path, file) in &files.entries {
        // Helm cleans such a name, and may then find a schema or a subchart where we see none.
        if path.split('/').any(|part| ["", ".", ".."].contains(&part)) {
            return Err(format!(
                "the chart's archive has a file of the name {path:?}, which a sync does not take"
            ));
        }
        match file {
            File::Subchart(files) => refuse_outside_references(files)?,
            File::Plain(content)
                if path.rsplit('/').next() == Some(NAME) && !content.is_empty() =>
            {
                let schema =
                    serde_json::from_slice(content).map_err(|error| format!("{path}: {error}"))?;
                if let Some(url) = outside_reference(&schema) {
                    return Err(format!(
                        "{path} refers to {url}, and a sync follows no reference out of a schema"
                    ));
                }
            }
            File::Plain(_) => {}
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_schema_cannot_hide_in_a_subchart_or_behind_a_name_that_helm_cleans() {
        let chart = |path: &str, file| {
            let mut files = Files::new_archive();
            files.entries.insert(path.to_owned(), file);
            files
        };
        let schema = || File::Plain(r#"{"$ref": "file:///a"}"#.into());
        assert!(refuse_outside_references(&chart("other.json", schema())).is_ok());
        for files in [
            chart("charts/a.tgz", File::Subchart(chart(NAME, schema()))),
            chart("values.schema.json/.", schema()),
            chart("./charts/a.tgz", schema()),
        ] {
            assert!(refuse_outside_references(&files).is_err());
        }
    }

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
