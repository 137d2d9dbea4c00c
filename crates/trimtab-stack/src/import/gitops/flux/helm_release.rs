//! A HelmRelease, with its chart's source and its values.

use serde_json::{Value, json};
use trimtab_input::{
    Input,
    helm::{typed_as_by_set, without_login},
};
use trimtab_object::{json::Fields, some_of};
use trimtab_rollout::api::OnFailure;

use super::Flux;
use crate::import::{
    cluster::add_values,
    gitops::{Translated, secrecy::text_of},
    release::{MOST_HISTORY, is_unset},
};

const KNOWN: [&str; 16] = [
    "chart",
    "chartRef",
    "driftDetection",
    "install",
    "maxHistory",
    "persistentClient",
    "postRenderStrategy",
    "postRenderers",
    "releaseName",
    "rollback",
    "storageNamespace",
    "test",
    "uninstall",
    "upgrade",
    "values",
    "valuesFrom",
];
/// Those of `install` and of `upgrade`.
const OF_ACTION: [&str; 16] = [
    "chartNameChangeStrategy",
    "cleanupOnFail",
    "crds",
    "createNamespace",
    "disableOpenAPIValidation",
    "disableTakeOwnership",
    "disableWait",
    "disableWaitForJobs",
    "force",
    "remediation",
    "replace",
    "serverSideApply",
    "skipCRDs",
    "strategy",
    "timeout",
    "waitStrategy",
];
const OF_CHART: [&str; 7] = [
    "chart",
    "ignoreMissingValuesFiles",
    "interval",
    "reconcileStrategy",
    "sourceRef",
    "valuesFiles",
    "version",
];
/// The characters of the ten that kustomize appends to the name of an object that it generates.
const OF_GENERATED_SUFFIX: &str = "2456789bcdfghkmt";

fn is_generated(name: &str) -> bool {
    name.rsplit_once('-').is_some_and(|(_, suffix)| {
        suffix.len() == 10 && suffix.chars().all(|own| OF_GENERATED_SUFFIX.contains(own))
    })
}

/// The keys at which both give a value, and not the same.
fn overlap(first: &Value, second: &Value) -> Vec<String> {
    let (Some(first), Some(second)) = (first.as_object(), second.as_object()) else {
        return Vec::new();
    };
    let differing = first
        .iter()
        .filter_map(|(key, own)| Some((key, own, second.get(key).filter(|other| *other != own)?)));
    let keys = differing.flat_map(|(key, own, other)| match own.is_object() && other.is_object() {
        true => overlap(own, other).iter().map(|inner| format!("{key}.{inner}")).collect(),
        false => vec![key.clone()],
    });
    keys.collect()
}

impl Flux<'_> {
    /// Notes what a repository or a registry needs besides its URL, and returns that.
    fn url_of(&mut self, source: &Value) -> String {
        let (spec, name) = (&source["spec"], source.text("metadata.name"));
        let url = without_login(spec.text("url").trim_end_matches('/'));
        let has_login = url != spec.text("url").trim_end_matches('/')
            || !["", "generic"].contains(&spec.text("provider"));
        if has_login
            || ["secretRef", "certSecretRef", "serviceAccountName"]
                .iter()
                .any(|key| spec.get(key).is_some())
        {
            self.release.todo.push(format!("the login of the {} {name} is not carried over. Log in with helm, or give a sync chartCredentials", source.text("kind")));
        }
        if spec.get("verify").is_some() {
            self.warnings.push("its chart's signature is not verified. `trimtab stack lock` pins the chart's digest".to_owned());
        }
        self.release.helm.plain_http = spec["insecure"] == true;
        url
    }

    async fn add_referenced_chart(&mut self, reference: &Value) -> Result<(), String> {
        let source = self.source(reference, &self.resource.name.namespace).await?;
        if source["kind"] == "HelmChart" {
            return self.add_chart(&source["spec"], source.text("metadata.namespace")).await;
        }
        let (url, wanted) = (self.url_of(&source), source.at("spec.ref"));
        self.release.helm.chart =
            Some(wanted["digest"].as_str().map_or(url.clone(), |digest| format!("{url}@{digest}")));
        self.release.helm.version = wanted["semver"]
            .as_str()
            .or(wanted["tag"].as_str())
            .filter(|tag| *tag != "latest")
            .map(str::to_owned);
        self.warnings.push("Flux appends a digest to the chart's version, so labels that hold the version will change".to_owned());
        Ok(())
    }

    async fn add_chart(&mut self, chart: &Value, namespace: &str) -> Result<(), String> {
        let name = chart.text("chart");
        self.release.helm.chart = Some(name.to_owned());
        self.release.refuse_others("chart", chart, &OF_CHART);
        let (source, files) =
            (self.source(&chart["sourceRef"], namespace).await?, chart.items("valuesFiles"));
        if source["kind"] == "HelmRepository" {
            let (url, helm) = (self.url_of(&source), &mut self.release.helm);
            (helm.chart, helm.repo) = if url.starts_with("oci://") {
                (Some(format!("{url}/{name}")), None)
            } else {
                (helm.chart.take(), Some(url))
            };
            helm.version =
                chart["version"].as_str().filter(|version| *version != "*").map(str::to_owned);
            return match files.iter().all(|file| file == "values.yaml") {
                true => Ok(()),
                false => Err("its valuesFiles are inside the chart. Copy them here".to_owned()),
            };
        }
        self.release.helm.chart = Some(self.checkout.relative(&self.locate(&source, name).await?));
        if chart["reconcileStrategy"] == "Revision" {
            self.warnings.push("Flux appends a commit to the chart's version, so labels that hold the version will change".to_owned());
        }
        for path in files.iter().filter_map(Value::as_str) {
            match self.checkout.resolve(&self.checkout.root, path) {
                Ok(file) => self.release.helm.values.push(self.checkout.relative(&file).into()),
                Err(_) if chart["ignoreMissingValuesFiles"] == true => {}
                Err(why) => self.release.todo.push(format!("the values file {why}")),
            }
        }
        Ok(())
    }

    /// Flux has `values` win over a values file from the cluster, and a stack has them lose.
    async fn add_values_from(&mut self, reference: &Value) -> Result<(), String> {
        let (name, key) =
            (reference.text("name"), reference["valuesKey"].as_str().unwrap_or("values.yaml"));
        let object = self.read("", reference, &self.resource.name.namespace).await?;
        let Some(text) = object.and_then(|object| text_of(&object, key)) else {
            if reference["optional"] != true {
                return Err(format!("has no key {key}, or does not exist"));
            }
            self.warnings
                .push(format!("the optional values from {name} do not exist, and are left out"));
            return Ok(());
        };
        let (path, is_secret) = (reference["targetPath"].as_str(), reference["kind"] == "Secret");
        if path.is_none() && !is_secret && self.release.helm.values_from.is_empty() {
            let near = self.parent().and_then(|parent| {
                self.checkout.resolve(&self.checkout.root, parent.object.text("spec.path")).ok()
            });
            if let Some(file) = near.and_then(|folder| self.checkout.file_with(&text, &folder)) {
                self.release.helm.values.push(self.checkout.relative(&file).into());
                return Ok(());
            }
        }

        let mut entry = json!({if is_secret { "secret" } else { "configMap" }: name, "key": key});
        path.into_iter().for_each(|path| entry["path"] = path.into());
        self.release.helm.values_from.push(entry);
        let is_parsed = reference["literal"] != true
            && (!typed_as_by_set(&text).is_string()
                || text.contains([',', '\\'])
                || text.starts_with(['{', '"', '\'']));
        let values = Input::documents("", text.as_bytes())
            .ok()
            .and_then(|mut all| all.pop())
            .unwrap_or_default();
        let both =
            overlap(&self.spec["values"], if path.is_none() { &values } else { &Value::Null });
        if self.release.namespace != self.resource.name.namespace {
            Err(format!(
                "is in {}, and a stack reads it in the release's namespace. Put it there",
                self.resource.name.namespace
            ))
        } else if is_generated(name) {
            Err("gets another name from kustomize whenever it changes. Give its file under helm.values or helm.secrets".to_owned())
        } else if path.is_some() && is_parsed {
            Err("has a text that Flux reads as --set does, and that a stack takes as it is"
                .to_owned())
        } else if !both.is_empty() {
            Err(format!(
                "also gives {}. In a stack it would win over `values`, so keep only one of each",
                some_of(&both)
            ))
        } else {
            Ok(())
        }
    }

    fn add_actions(&mut self) {
        let (spec, release) = (self.spec, &mut self.release);
        let (install, upgrade) = (&spec["install"], &spec["upgrade"]);
        release.refuse_others("install", install, &OF_ACTION);
        release.refuse_others("upgrade", upgrade, &OF_ACTION);
        release.refuse_others(
            "rollback",
            &spec["rollback"],
            &[&OF_ACTION[..], &["recreate"]].concat(),
        );
        release.refuse_others(
            "uninstall",
            &spec["uninstall"],
            &["disableWait", "keepHistory", "timeout"],
        );
        release.timeout = upgrade["timeout"].as_str().map(str::to_owned);
        release.create_namespace = (install["createNamespace"] == true).then_some(true);
        release.helm.skip_crds = install["crds"] == "Skip" || install["skipCRDs"] == true;
        let remediation = &upgrade["remediation"];
        if remediation["remediateLastFailure"].as_bool().unwrap_or(remediation.count("retries") > 0)
        {
            release.rules.insert("onFailure".to_owned(), json!(OnFailure::RollBack));
        }
        if let Some(limit) = spec["maxHistory"].as_u64() {
            release.rules.insert(
                "revisionHistoryLimit".to_owned(),
                (if limit == 0 { MOST_HISTORY } else { limit.min(MOST_HISTORY) }).into(),
            );
        }
        if upgrade["disableWait"] == true {
            release.add_rule(json!({}), "wait", false.into());
        }
        if *spec.at("test.enable") == true {
            self.warnings.push("its chart's tests run only with `trimtab stack test`".to_owned());
        }
    }

    pub(super) async fn helm_release(mut self) -> Translated {
        let (spec, names) = (self.spec, self.resource.helm_names());
        self.release.namespace = names.namespace;
        let chart = match spec.get("chartRef") {
            Some(reference) => self.add_referenced_chart(reference).await,
            None => self.add_chart(spec.at("chart.spec"), &self.resource.name.namespace).await,
        };
        self.release.todo.extend(chart.err());
        self.release.helm.chart.get_or_insert_with(|| "./todo".to_owned());
        for reference in spec.items("valuesFrom") {
            let added = self.add_values_from(reference).await;
            let subject =
                format!("the {} {} in valuesFrom", reference.text("kind"), reference.text("name"));
            self.release.todo.extend(added.err().map(|why| format!("{subject} {why}")));
        }
        add_values(&mut self.release, spec["values"].clone(), self.secrecy.among(&spec["values"]));
        for renderer in spec.items("postRenderers") {
            self.release.refuse_others(
                "postRenderers.kustomize",
                &renderer["kustomize"],
                &["patches"],
            );
            let patches = self.without_secrets(renderer.items("kustomize.patches"));
            self.release.patches.extend(patches);
        }
        self.add_actions();
        if !is_unset(spec.at("driftDetection.ignore")) {
            self.ignore(spec.items("driftDetection.ignore"));
        }
        self.add_common_settings(&[&KNOWN[..], &["waitStrategy"]].concat());
        self.release.helm.release = Some(names.release);
        Translated {
            releases: vec![(self.resource.name.name.clone(), self.release)],
            warnings: self.warnings,
            provides: false,
        }
    }
}

#[test]
fn values_overlap_where_both_set_a_key_differently() {
    let inline = json!({"image": {"tag": "v2", "name": "web"}, "ports": [80], "own": 1});
    assert_eq!(
        overlap(
            &inline,
            &json!({"image": {"tag": "v1", "name": "web"}, "ports": [81], "other": 1})
        ),
        ["image.tag", "ports"]
    );
    assert!(is_generated("values-7h2bk9cf4m") && !is_generated("values-production"));
}
