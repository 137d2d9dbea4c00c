//! Writing a stack file for Helm's releases.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Secret;
use serde::Serialize;
use serde_json::{Map, Value, json};
use trimtab_client::api::{Collection, Query};
use trimtab_input as input;
use trimtab_object::json::Fields;
use trimtab_release::{Doing, Error, decode_helm_record, helm_label};
use trimtab_rollout::names::is_group_name;

use crate::Stacks;

/// A generated stack file, and what it could not express.
#[derive(Debug)]
pub struct Imported {
    /// The file's text. **Its inline values may be secret.**
    pub text: String,
    /// What has not been carried over. The file has these as comments.
    pub omissions: Vec<String>,
}

/// One release, with its keys in the order in which people write them.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ImportedRelease {
    pub(crate) name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) namespace: String,
    #[serde(flatten)]
    pub(crate) rest: Map<String, Value>,
}

/// Gives each release a unique and valid name, resolves its `needs`, and renders the file.
pub(crate) fn finish(
    defaults: Value,
    mut releases: Vec<ImportedRelease>,
    mut omissions: Vec<String>,
) -> Result<Imported, input::Error> {
    let mut counts = BTreeMap::<String, usize>::new();
    releases.iter().for_each(|release| *counts.entry(release.name.clone()).or_default() += 1);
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
    for ImportedRelease { name, namespace, rest } in &mut releases {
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
            found.map(|renamed| *need = renamed.as_str().into()).is_some()
        });
    }
    #[derive(Serialize)]
    struct File {
        name: &'static str,
        defaults: Value,
        releases: Vec<ImportedRelease>,
    }
    let yaml = serde_saphyr::to_string(&File { name: "imported", defaults, releases });
    let yaml = yaml.map_err(|error| input::Error(error.to_string()))?;
    let comments = omissions.iter().map(|omission| {
        format!("# Not carried over: {}\n", omission.replace(char::is_control, " "))
    });
    Ok(Imported { text: String::from_iter(comments) + &yaml, omissions })
}

impl Stacks {
    /// A stack file for the releases that Helm has deployed, in one namespace or in all.
    pub async fn import(&self, namespace: Option<&str>) -> Result<Imported, Error> {
        let query =
            Query::new(Collection::of::<Secret>(namespace)).labels("owner=helm").metadata_only();
        let (mut records, _) = query.list(self.client()).await.doing("read Helm's records")?;
        records.sort_by_key(|record| helm_label(record, "version").parse::<u64>().unwrap_or(0));
        let latest = BTreeMap::from_iter(records.iter().map(|record| {
            (
                (record.head().namespace.clone().unwrap_or_default(), helm_label(record, "name")),
                record,
            )
        }));
        let (mut releases, mut omissions) = (Vec::new(), Vec::new());
        for ((namespace, name), record) in latest {
            let get = Collection::of::<Secret>(Some(&namespace)).get(&record.head().name);
            let secret = get
                .send(self.client())
                .await
                .and_then(|reply| reply.json())
                .doing("read Helm's record")?;
            let status = helm_label(record, "status");
            let Some(record) = decode_helm_record(&secret).filter(|_| status == "deployed") else {
                omissions.push(format!(
                    "{namespace}/{name}: its latest revision is {status}, or cannot be decoded"
                ));
                continue;
            };
            let [chart, version] =
                ["name", "version"].map(|field| record["chart"]["metadata"].text(field));
            omissions.push(format!("{namespace}/{name}: where the chart {chart} is from, which Helm does not record. Set helm.repo, or make helm.chart a path"));
            let mut helm = json!({"chart": chart, "version": version});
            if record["config"].to_string().contains(char::REPLACEMENT_CHARACTER) {
                omissions.push(format!("{namespace}/{name}: the bytes of its values that were not UTF-8, which Helm does not record"));
            }
            if record["config"].as_object().is_some_and(|values| !values.is_empty()) {
                helm["values"] = json!([record["config"]]);
            }
            releases.push(ImportedRelease {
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

#[test]
fn imported_values_read_back_as_they_were() {
    let texts = [
        "no",
        "y",
        "On",
        "0755",
        "0o7",
        "0b1",
        "1_000",
        "1e3",
        "~",
        "",
        "<<",
        "a\n b\n\n",
        " a\r\n",
        "\u{85}",
    ];
    let values = Map::from_iter(texts.map(|text| (text.to_owned(), json!([text, null, {}, 1.5]))));
    let rest = Map::from_iter([("helm".to_owned(), json!({"values": [values]}))]);
    let written = ImportedRelease { name: "web".to_owned(), rest, ..ImportedRelease::default() };
    let text = finish(json!({}), vec![written], Vec::new()).unwrap().text;
    let read = input::Input::documents("", text.as_bytes()).unwrap();
    assert_eq!(read[0]["releases"][0]["helm"]["values"][0], json!(values), "{text}");
}
