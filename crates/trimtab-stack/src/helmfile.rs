//! Writing a stack file for a helmfile.

use std::{collections::BTreeSet, path::Path};

use serde_json::{Value, json};
use trimtab_input as input;
use trimtab_input::{Input, helm::overlay};
use trimtab_object::json::Fields;

use crate::import::{Imported, ImportedRelease, finish};

/// A helmfile, and what of it is left out.
struct Helmfile {
    state: Value,
    omissions: Vec<String>,
}

fn seconds(timeout: &Value) -> Option<Value> {
    Some(format!("{}s", timeout.as_u64().filter(|seconds| *seconds > 0)?).into())
}

impl Helmfile {
    fn omit_others(&mut self, subject: &str, map: &Value, known: &[&str]) {
        // `helmfile build` writes out each setting, used or not.
        let unset = [json!(null), json!(false), json!(0), json!(""), json!([]), json!({})];
        let others = map.as_object().into_iter().flatten();
        let others =
            others.filter(|(key, value)| !known.contains(&key.as_str()) && !unset.contains(value));
        self.omissions.extend(others.map(|(key, _)| format!("{subject}{key}")));
    }

    fn chart(&self, release: &Value) -> Value {
        let chart = release.text("chart");
        let named = chart.split_once('/').and_then(|(repository, name)| {
            Some((
                self.state
                    .items("repositories")
                    .iter()
                    .find(|known| known["name"] == repository)?,
                name,
            ))
        });
        let mut helm = match named {
            Some((repository, name)) if repository["oci"] == true => {
                json!({"chart": format!("oci://{}/{name}", repository.text("url").trim_start_matches("oci://"))})
            }
            Some((repository, name)) => json!({"chart": name, "repo": repository["url"]}),
            None => json!({"chart": chart}),
        };
        match &release["version"] {
            Value::Null => {}
            Value::String(version) => helm["version"] = version.as_str().into(),
            number => helm["version"] = number.to_string().into(),
        }
        helm
    }

    fn release(&mut self, release: &Value) -> ImportedRelease {
        let (name, mut helm) = (release.text("name"), self.chart(release));
        let (templates, mut values): (Vec<_>, Vec<_>) = release
            .items("values")
            .iter()
            .cloned()
            .partition(|layer| layer.as_str().is_some_and(|path| path.ends_with(".gotmpl")));
        self.omissions.extend(
            templates.iter().map(|template| format!("{name}: the values template {template}")),
        );
        for set in release.items("set") {
            let path = set.text("name");
            if path.contains(['[', '\\']) || set["value"].is_null() {
                self.omissions.push(format!("{name}: set {path}"));
                continue;
            }
            // Helm's --set reads these as numbers and booleans.
            let typed =
                set["value"].as_str().and_then(|text| serde_json::from_str::<Value>(text).ok());
            let value = typed
                .filter(|value| value.is_i64() || value.is_boolean())
                .unwrap_or(set["value"].clone());
            values.push(path.rsplit('.').fold(value, |inner, key| json!({key: inner})));
        }
        for (key, list) in [("values", values), ("secrets", release.items("secrets").to_vec())] {
            if !list.is_empty() {
                helm[key] = list.into();
            }
        }
        let rest = [
            ("helm", Some(helm)),
            ("needs", release.get("needs").cloned()),
            ("labels", release.get("labels").cloned()),
            ("enabled", release.get("installed").cloned()),
            ("createNamespace", release.get("createNamespace").cloned()),
            ("timeout", seconds(&release["timeout"])),
        ];
        let known = [
            "name",
            "namespace",
            "chart",
            "chartPath",
            "version",
            "values",
            "set",
            "secrets",
            "needs",
            "labels",
            "installed",
            "createNamespace",
            "timeout",
            "wait",
            "waitForJobs",
        ];
        self.omit_others(&format!("{name}: "), release, &known);
        let rest = rest.into_iter().filter_map(|(key, value)| {
            Some((key.to_owned(), value.filter(|value| !value.is_null())?))
        });
        ImportedRelease {
            name: name.to_owned(),
            namespace: release.text("namespace").to_owned(),
            rest: rest.collect(),
        }
    }
}

impl Imported {
    /// Converts a helmfile that has no templates. Paths stay as they are, so the stack file belongs
    /// beside the helmfile.
    pub fn from_helmfile(path: &Path) -> Result<Self, input::Error> {
        let name = path.display().to_string();
        let bytes = std::fs::read(path)
            .map_err(|error| input::Error(format!("cannot read {name}: {error}")))?;
        if name.ends_with(".gotmpl") {
            return Err(input::Error(format!(
                "{name} is a template. Import what helmfile makes of it for one environment: helmfile -f {name} build > built.yaml"
            )));
        }
        let (mut state, mut releases) = (json!({}), Vec::new());
        for document in Input::documents(&name, &bytes[..])? {
            releases.extend_from_slice(document.items("releases"));
            overlay(&mut state, document);
        }
        if releases.is_empty() {
            return Err(input::Error(format!("{name} has no releases")));
        }
        let mut file = Helmfile { state: state.clone(), omissions: Vec::new() };
        file.omit_others(
            "",
            &state,
            &[
                "releases",
                "repositories",
                "helmDefaults",
                "filepath",
                "helmBinary",
                "kustomizeBinary",
                "renderedvalues",
            ],
        );
        let settings = &state["helmDefaults"];
        file.omit_others(
            "helmDefaults.",
            settings,
            &["timeout", "createNamespace", "wait", "waitForJobs"],
        );
        for repository in state.items("repositories") {
            file.omit_others(
                &format!("the repository {}: ", repository.text("name")),
                repository,
                &["name", "url", "oci"],
            );
        }
        let templated = releases
            .iter()
            .filter(|release| release.to_string().contains("{{"))
            .map(|release| release.text("name"));
        file.omissions.extend(BTreeSet::from_iter(templated).iter().map(|name| {
            format!("{name}: any meaning that {{{{ }}}} has to helmfile. It stays text")
        }));
        let mut defaults = json!({"createNamespace": settings["createNamespace"] != false});
        if let Some(timeout) = seconds(&settings["timeout"]) {
            defaults["timeout"] = timeout;
        }
        let releases = releases.iter().map(|release| file.release(release)).collect();
        finish(defaults, releases, file.omissions)
    }
}
