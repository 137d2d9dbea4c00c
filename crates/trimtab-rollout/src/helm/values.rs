//! The values that were given, as Helm merges them.
//!
//! Helm's `--set` has a syntax of its own, so Helm is asked: it renders a chart with no values of its
//! own and one template, which prints them.

use std::{ffi::OsString, process::Command};

use serde::Deserialize;
use serde_json::Value;

use super::{Chart, Runner, report, unwritable};

pub(super) struct Values {
    pub(super) merged: Value,
    pub(super) helm_version: String,
    /// What gives them to Helm again: these flags, and this on standard input.
    pub(super) flags: Vec<OsString>,
    pub(super) input: String,
}

#[derive(Deserialize)]
struct Printed {
    version: String,
    values: Value,
}

impl Values {
    /// Values that are merged already, so that Helm need not be run for each chart.
    pub(super) fn given(merged: Value, helm_version: &str) -> Self {
        let (flags, input) = (vec!["--values=-".into()], as_yaml(&merged));
        Self { merged, helm_version: helm_version.to_owned(), flags, input }
    }

    pub(super) async fn merge(
        runner: &Runner,
        chart: &Chart,
        reused: Option<Value>,
    ) -> Result<Self, String> {
        let (mut flags, mut input) = (Vec::from_iter(chart.file_flags()), String::new());
        let mut base = reused;
        if !chart.has_only_plain_files() {
            let read = print(runner, &std::mem::take(&mut flags), None).await?;
            overlay(base.get_or_insert_default(), read.values);
        }
        if let Some(base) = base {
            flags.insert(0, "--values=-".into());
            input = as_yaml(&base);
        }
        // These stay flags, since a number in one of them is an integer, and in a file it is not.
        flags.extend(chart.set_flags());
        let Printed { version, values } = print(runner, &flags, Some(input.as_bytes())).await?;
        Ok(Self { merged: values, helm_version: version, flags, input })
    }

    pub(super) fn is_helm_3(&self) -> bool {
        self.helm_version.starts_with("v3.")
    }
}

/// Helm reads YAML, which takes fewer characters as they are than JSON does.
fn as_yaml(values: &Value) -> String {
    trimtab_object::escape(values.to_string(), |it| matches!(it, '\u{7f}'..='\u{ffff}'))
}

pub(super) async fn helm_version(runner: &Runner) -> Result<String, String> {
    Ok(print(runner, &[], Some(&[])).await?.version)
}

async fn print(
    runner: &Runner,
    flags: &[OsString],
    input: Option<&[u8]>,
) -> Result<Printed, String> {
    let folder = runner.scratch.path().join("values");
    let template =
        report::template(r#"dict "version" .Capabilities.HelmVersion.Version "values" .Values"#);
    std::fs::create_dir_all(folder.join("templates"))
        .and_then(|()| {
            std::fs::write(
                folder.join("Chart.yaml"),
                "{apiVersion: v2, name: values, version: 1.0.0}",
            )
        })
        .and_then(|()| std::fs::write(folder.join(report::FILE), template))
        .map_err(unwritable)?;
    let mut helm = Command::new("helm");
    helm.arg("template").args(flags).args(["--", "values"]).arg(folder);
    let output = runner.run(helm, input).await?;
    Ok(report::take(&String::from_utf8_lossy(&output.stdout))?.0)
}

/// As Helm puts one values file over another.
pub(crate) fn overlay(base: &mut Value, later: Value) {
    match (base, later) {
        (Value::Object(base), Value::Object(later)) => {
            for (key, value) in later {
                overlay(base.entry(key).or_insert(Value::Null), value);
            }
        }
        (base, later) => *base = later,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn maps_are_merged_and_all_else_is_replaced() {
        let mut base = json!({"a": {"b": 1, "c": [1, 2]}, "d": {"e": 1}});
        super::overlay(&mut base, json!({"a": {"c": [3]}, "d": null}));
        assert_eq!(base, json!({"a": {"b": 1, "c": [3]}, "d": null}));
    }
}
