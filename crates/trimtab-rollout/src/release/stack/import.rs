//! Writing a stack file for Helm's releases, or for a helmfile.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use k8s_openapi::api::core::v1::Secret;
use serde::Serialize;
use serde_json::{Map, Value, json};
use trimtab_kit::api::{Collection, Query};
use trimtab_object::json::Fields;

use crate::{
    api::is_group_name,
    helm::overlay,
    input::{self, Input},
    release::{Doing, Error, Releases, helm},
};

/// A stack file, and what it could not say.
#[derive(Debug)]
#[non_exhaustive]
pub struct Imported {
    /// The file's text. **Its inline values may be secret.**
    pub text: String,
    /// What has not been carried over. The file has these as comments.
    pub omissions: Vec<String>,
}

/// One release, with its keys in the order in which people write them.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Written {
    name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    namespace: String,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

/// Gives each release a name of its own, and writes the file.
fn finish(
    defaults: Value,
    mut releases: Vec<Written>,
    mut omissions: Vec<String>,
) -> Result<Imported, input::Error> {
    let mut counts = BTreeMap::<String, usize>::new();
    releases.iter().for_each(|it| *counts.entry(it.name.clone()).or_default() += 1);
    let mut names = BTreeMap::new();
    for release in &mut releases {
        let old = release.name.clone();
        if counts[&old] > 1 || !is_group_name(&old) {
            release.name = format!("{}-{old}", release.namespace).replace('.', "-");
            if let Some(helm) = release.rest.get_mut("helm") {
                helm["release"] = old.as_str().into();
            }
        }
        names.insert(format!("{}/{old}", release.namespace), release.name.clone());
        names.entry(old).or_insert(release.name.clone());
    }
    for Written { name, namespace, rest } in &mut releases {
        let Some(Value::Array(needs)) = rest.get_mut("needs") else { continue };
        needs.retain_mut(|need| {
            // A helmfile writes [CONTEXT/][NAMESPACE/]NAME.
            let parts = Vec::from_iter(need.as_str().unwrap_or_default().rsplit('/'));
            let of_namespace =
                format!("{}/{}", parts.get(1).copied().unwrap_or(namespace), parts[0]);
            let found = names.get(&of_namespace).or(names.get(parts[0]));
            omissions.extend(
                found
                    .is_none()
                    .then(|| format!("{name}: it needs {need}, which is not in the file")),
            );
            found.map(|it| *need = it.as_str().into()).is_some()
        });
    }
    #[derive(Serialize)]
    struct File {
        name: &'static str,
        defaults: Value,
        releases: Vec<Written>,
    }
    let yaml = serde_saphyr::to_string(&File { name: "imported", defaults, releases });
    let yaml = yaml.map_err(|error| input::Error(error.to_string()))?;
    let comments = omissions
        .iter()
        .map(|it| format!("# Not carried over: {}\n", it.replace(char::is_control, " ")));
    Ok(Imported { text: String::from_iter(comments) + &yaml, omissions })
}

impl Releases {
    /// The releases that Helm has deployed, in one namespace or in all.
    pub async fn import_stack(&self, namespace: Option<&str>) -> Result<Imported, Error> {
        let query =
            Query::new(Collection::of::<Secret>(namespace)).labels("owner=helm").metadata_only();
        let (mut records, _) = query.list(&self.client).await.doing("read Helm's records")?;
        records.sort_by_key(|it| helm::label(it, "version").parse::<u64>().unwrap_or(0));
        let latest = BTreeMap::from_iter(records.iter().map(|it| {
            ((it.head().namespace.clone().unwrap_or_default(), helm::label(it, "name")), it)
        }));
        let (mut releases, mut omissions) = (Vec::new(), Vec::new());
        for ((namespace, name), record) in latest {
            let get = Collection::of::<Secret>(Some(&namespace)).get(&record.head().name);
            let secret = get
                .send(&self.client)
                .await
                .and_then(|it| it.json())
                .doing("read Helm's record")?;
            let status = helm::label(record, "status");
            let Some(record) = helm::decode(&secret).filter(|_| status == "deployed") else {
                omissions.push(format!(
                    "{namespace}/{name}: its latest revision is {status}, or cannot be decoded"
                ));
                continue;
            };
            let [chart, version] =
                ["name", "version"].map(|it| record["chart"]["metadata"].text(it));
            omissions.push(format!("{namespace}/{name}: where the chart {chart} is from, which Helm does not record. Set helm.repo, or make helm.chart a path"));
            let mut helm = json!({"chart": chart, "version": version});
            if record["config"].as_object().is_some_and(|it| !it.is_empty()) {
                helm["values"] = json!([record["config"]]);
            }
            releases.push(Written {
                name: name.to_owned(),
                namespace,
                rest: Map::from_iter([("helm".to_owned(), helm)]),
            });
        }
        if releases.is_empty() && omissions.is_empty() {
            return Err(Error::NotFound(
                "Helm has no release there, in its default storage".to_owned(),
            ));
        }
        omissions
            .push("the order of the releases, which Helm does not record. Add needs".to_owned());
        Ok(finish(json!({}), releases, omissions)?)
    }
}

/// A helmfile, and what of it is left out.
struct Helmfile {
    state: Value,
    omissions: Vec<String>,
}

fn seconds(timeout: &Value) -> Option<Value> {
    Some(format!("{}s", timeout.as_u64().filter(|it| *it > 0)?).into())
}

impl Helmfile {
    fn omit_others(&mut self, subject: &str, map: &Value, known: &[&str]) {
        // `helmfile build` writes out each setting, used or not.
        let unset = [json!(null), json!(false), json!(0), json!(""), json!([]), json!({})];
        let others = map.as_object().into_iter().flatten();
        let others =
            others.filter(|(key, it)| !known.contains(&key.as_str()) && !unset.contains(it));
        self.omissions.extend(others.map(|(key, _)| format!("{subject}{key}")));
    }

    fn chart(&self, release: &Value) -> Value {
        let chart = release.text("chart");
        let named = chart.split_once('/').and_then(|(repository, name)| {
            Some((
                self.state.items("repositories").iter().find(|it| it["name"] == repository)?,
                name,
            ))
        });
        let mut helm = match named {
            Some((it, name)) if it["oci"] == true => {
                json!({"chart": format!("oci://{}/{name}", it.text("url").trim_start_matches("oci://"))})
            }
            Some((it, name)) => json!({"chart": name, "repo": it["url"]}),
            None => json!({"chart": chart}),
        };
        match &release["version"] {
            Value::Null => {}
            Value::String(version) => helm["version"] = version.as_str().into(),
            number => helm["version"] = number.to_string().into(),
        }
        helm
    }

    fn release(&mut self, release: &Value) -> Written {
        let (name, mut helm) = (release.text("name"), self.chart(release));
        let (templates, mut values): (Vec<_>, Vec<_>) = release
            .items("values")
            .iter()
            .cloned()
            .partition(|it| it.as_str().is_some_and(|it| it.ends_with(".gotmpl")));
        self.omissions
            .extend(templates.iter().map(|it| format!("{name}: the values template {it}")));
        for set in release.items("set") {
            let path = set.text("name");
            if path.contains(['[', '\\']) || set["value"].is_null() {
                self.omissions.push(format!("{name}: set {path}"));
                continue;
            }
            // Helm's --set reads these as numbers and booleans.
            let typed = set["value"].as_str().and_then(|it| serde_json::from_str::<Value>(it).ok());
            let value =
                typed.filter(|it| it.is_i64() || it.is_boolean()).unwrap_or(set["value"].clone());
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
        let rest = rest
            .into_iter()
            .filter_map(|(key, value)| Some((key.to_owned(), value.filter(|it| !it.is_null())?)));
        Written {
            name: name.to_owned(),
            namespace: release.text("namespace").to_owned(),
            rest: rest.collect(),
        }
    }
}

impl Imported {
    /// The releases of a helmfile that has no templates. Paths stay as they are, so the file belongs beside it.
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
        let templated =
            releases.iter().filter(|it| it.to_string().contains("{{")).map(|it| it.text("name"));
        file.omissions.extend(
            BTreeSet::from_iter(templated).iter().map(|it| {
                format!("{it}: any meaning that {{{{ }}}} has to helmfile. It stays text")
            }),
        );
        let mut defaults = json!({"createNamespace": settings["createNamespace"] != false});
        if let Some(timeout) = seconds(&settings["timeout"]) {
            defaults["timeout"] = timeout;
        }
        let releases = releases.iter().map(|it| file.release(it)).collect();
        finish(defaults, releases, file.omissions)
    }
}
