//! Carrying one release of a helmfile over. A key that no table here has becomes a `todo`.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use trimtab_input::helm::without_login;
use trimtab_object::json::Fields;
use trimtab_rollout::api::OnFailure;

use super::{State, sensitive::Sensitive};
use crate::import::{
    paths,
    release::{Found, MOST_HISTORY, Naming, Origin, Release, is_unset},
};
/// The settings of a release or of `helmDefaults` that are carried over.
const SETTINGS: [&str; 8] = [
    "atomic",
    "createNamespace",
    "historyMax",
    "kubeContext",
    "plainHttp",
    "rollbackOnFailure",
    "skipCRDs",
    "timeout",
];
/// Those that change nothing in the objects, or that ask for what trimtab always does.
const HARMLESS: [&str; 22] = [
    "apiVersions",
    "cleanupOnFail",
    "deleteTimeout",
    "deleteWait",
    "description",
    "diffArgs",
    "disableAutoDetectedKubeVersionForDiff",
    "disableOpenAPIValidation",
    "disableValidation",
    "disableValidationOnInstall",
    "forceConflicts",
    "kubeVersion",
    "serverSide",
    "skipDeps",
    "skipRefresh",
    "suppressDiff",
    "suppressOutputLineRegex",
    "syncReleaseLabels",
    "unitTests",
    "wait",
    "waitForJobs",
    "waitRetries",
];
const OF_RELEASE: [&str; 17] = [
    "chart",
    "chartPath",
    "condition",
    "installed",
    "jsonPatches",
    "labels",
    "missingFileHandler",
    "name",
    "namespace",
    "needs",
    "secrets",
    "set",
    "setString",
    "strategicMergePatches",
    "values",
    "valuesPathPrefix",
    "version",
];
const OF_STATE: [&str; 15] = [
    "apiVersions",
    "commonLabels",
    "filepath",
    "helmBinary",
    "helmDefaults",
    "helmfiles",
    "kubeContext",
    "kubeVersion",
    "kustomizeBinary",
    "lockFilePath",
    "missingFileHandler",
    "namespace",
    "releases",
    "repositories",
    "templates",
];
const OF_REPOSITORY: [&str; 5] = ["caFile", "name", "oci", "plainHttp", "url"];
/// What `helmfile build` has applied already, and still prints.
const APPLIED: [&str; 13] = [
    "bases",
    "conditionTemplate",
    "defaultInherit",
    "directory",
    "environments",
    "inherit",
    "installedTemplate",
    "renderedvalues",
    "setTemplate",
    "values",
    "valuesTemplate",
    "verifyTemplate",
    "waitTemplate",
];

/// Whether helmfile installs a release with this `condition`. `None` if that is an error.
fn is_met(condition: &str, values: &Value) -> Option<bool> {
    if let Ok(literal) = condition.to_lowercase().parse() {
        return Some(literal);
    }
    let parent =
        condition.strip_suffix(".enabled")?.split('.').try_fold(values, |map, key| map.get(key))?;
    parent.is_object().then(|| parent["enabled"] == true)
}

pub(super) struct Translation<'a> {
    /// All states of the environment.
    states: &'a [State],
    pub(super) state: &'a State,
    pub(super) written: &'a Value,
    pub(super) environment: &'a str,
    /// The folder of the stack file.
    base: &'a Path,
    pub(super) release: Release,
}

impl<'a> Translation<'a> {
    pub(super) fn new(
        states: &'a [State],
        state: &'a State,
        written: &'a Value,
        environment: &'a str,
        base: &'a Path,
    ) -> Self {
        Self { states, state, written, environment, base, release: Release::default() }
    }

    pub(super) fn todo(&mut self, text: String) {
        self.release.todo.push(text);
    }

    /// A path as the stack file has it.
    pub(super) fn relative(&self, path: &Path) -> String {
        paths::relative(path, self.base)
    }

    /// The release's own setting, or else the default.
    fn setting(&self, key: &str) -> &'a Value {
        Some(&self.written[key])
            .filter(|own| !own.is_null())
            .unwrap_or(&self.state.document["helmDefaults"][key])
    }

    /// Only the key is named, since its value may be secret.
    fn refuse_others(&mut self, subject: &str, map: &Value, is_known: impl Fn(&str) -> bool) {
        let applied = if self.state.is_built { &APPLIED[..] } else { &[] };
        let keys = map.as_object().into_iter().flatten();
        for (key, _) in keys.filter(|(key, value)| {
            !is_known(key) && !applied.contains(&&***key) && !is_unset(value)
        }) {
            self.todo(format!("{subject}{key} is not carried over"));
        }
    }

    fn refuse_unknown_keys(&mut self) {
        let (own, written) = (&self.state.document, self.written);
        let is_setting = |key: &str| SETTINGS.contains(&key) || HARMLESS.contains(&key);
        self.refuse_others("", written, |key| is_setting(key) || OF_RELEASE.contains(&key));
        self.refuse_others("helmDefaults.", &own["helmDefaults"], |key| {
            is_setting(key) || !written[key].is_null()
        });
        self.refuse_others("the helmfile's ", own, |key| OF_STATE.contains(&key));
        if !self.state.is_built && written.to_string().contains("{{") {
            self.todo("it may have a template, which only helmfile can render".to_owned());
        }
    }

    /// The repository of this name, and the state that has it. helmfile adds each to Helm, so a file can use another's.
    fn repository(&self, alias: &str) -> Option<(&'a State, &'a Value)> {
        let find = |state: &'a State| {
            Some((
                state,
                state
                    .document
                    .items("repositories")
                    .iter()
                    .rfind(|known| known["name"] == alias)?,
            ))
        };
        let earlier = self.states.iter().take_while(|other| !std::ptr::eq(*other, self.state));
        find(self.state)
            .or_else(|| earlier.filter_map(find).last())
            .or_else(|| self.states.iter().find_map(find))
    }

    fn add_folder_of_manifests(&mut self, folder: &Path) {
        let entries = Vec::from_iter(
            folder
                .read_dir()
                .into_iter()
                .flatten()
                .flatten()
                .map(|entry| entry.file_name().display().to_string()),
        );
        let written = self.relative(folder);
        if entries.iter().any(|name| name.ends_with(".gotmpl")) {
            self.todo(format!("{written} has templates, which a stack does not render"));
        }
        if ["values", "secrets", "set", "setString"].iter().any(|key| !is_unset(&self.written[key]))
        {
            self.todo(format!("its values are not carried over, since {written} is no chart"));
        }
        match entries.iter().any(|name| name.to_lowercase().starts_with("kustomization")) {
            true => self.release.kustomize = Some(written),
            false => self.release.files.push(written),
        }
    }

    fn add_remote_chart(&mut self, (state, repository): (&State, &Value), name: &str) {
        let (given, alias) = (repository.text("url"), repository.text("name"));
        let url = without_login(given);
        self.refuse_others(&format!("the repository {alias}'s "), repository, |key| {
            OF_REPOSITORY.contains(&key)
        });
        if url != given {
            self.todo(format!(
                "the login in the URL of the repository {alias} is not carried over"
            ));
        }
        let is_registry = repository["oci"] == true || url.starts_with("oci://");
        if !is_registry && !["http://", "https://"].iter().any(|scheme| url.starts_with(scheme)) {
            self.todo(format!("the repository {alias} needs a plug-in of Helm's. Check that it is installed where the stack is applied"));
        }
        let ca_file =
            repository["caFile"].as_str().map(|file| self.relative(&state.folder().join(file)));
        let helm = &mut self.release.helm;
        (helm.ca_file, helm.plain_http) = (ca_file, repository["plainHttp"] == true);
        (helm.chart, helm.repo) = match is_registry {
            true => (
                Some(format!(
                    "oci://{}/{name}",
                    url.trim_start_matches("oci://").trim_end_matches('/')
                )),
                None,
            ),
            false => (Some(name.to_owned()), Some(url)),
        };
    }

    fn add_chart(&mut self) {
        let chart = Some(self.written.text("chart"))
            .filter(|chart| !chart.is_empty())
            .unwrap_or(self.written.text("directory"));
        let path: PathBuf = self.state.folder().join(chart);
        let named =
            chart.split_once('/').and_then(|(alias, name)| Some((self.repository(alias)?, name)));
        if !chart.is_empty() && path.is_dir() && !path.join("Chart.yaml").exists() {
            return self.add_folder_of_manifests(&path);
        } else if !chart.is_empty() && path.exists() {
            self.release.helm.chart = Some(self.relative(&path));
        } else if let Some((repository, name)) = named {
            self.add_remote_chart(repository, name);
        } else {
            let is_url =
                ["oci://", "http://", "https://"].iter().any(|scheme| chart.starts_with(scheme));
            let shown = without_login(chart);
            if !is_url || shown != chart || !chart.starts_with("oci://") && chart.contains('@') {
                self.todo(format!("the chart {shown} is no path here, in no repository of the helmfile, and at no plain URL"));
            }
            self.release.helm.chart =
                Some(if chart.starts_with('.') { self.relative(&path) } else { shown });
        }
        // Helm ignores the version of a chart that is a path.
        self.release.helm.version = self.written["version"]
            .as_str()
            .filter(|version| !version.is_empty() && !path.exists())
            .map(str::to_owned);
        self.release.helm.plain_http |= *self.setting("plainHttp") == true;
        self.release.helm.skip_crds = *self.setting("skipCRDs") == true;
    }

    fn add_settings(&mut self) {
        self.release.create_namespace = (*self.setting("createNamespace") != false).then_some(true);
        self.release.timeout = self
            .setting("timeout")
            .as_u64()
            .filter(|seconds| *seconds > 0)
            .map(|seconds| format!("{seconds}s"));
        if ["atomic", "rollbackOnFailure"].iter().any(|key| *self.setting(key) == true) {
            self.release.rules.insert("onFailure".to_owned(), json!(OnFailure::RollBack));
        }
        match self.setting("historyMax").as_u64() {
            Some(limit @ 1..=MOST_HISTORY) => {
                drop(self.release.rules.insert("revisionHistoryLimit".to_owned(), limit.into()))
            }
            Some(_) => {
                self.todo(format!("historyMax is not carried over: the rule revisionHistoryLimit is at most {MOST_HISTORY}"))
            }
            None => {}
        }
        self.release.labels = self.written["labels"].as_object().cloned().unwrap_or_default();
        // helmfile adds these itself.
        self.release.labels.retain(|key, _| !["name", "namespace", "chart"].contains(&&**key));

        let condition = self.written.text("condition");
        let is_wanted = if condition.is_empty() {
            Some(true)
        } else {
            is_met(condition, &self.state.document["renderedvalues"])
        };
        if is_wanted.is_none() {
            self.todo(format!(
                "it is not known whether its condition {condition} holds, so it is disabled"
            ));
        }
        self.release.enabled =
            (is_wanted != Some(true) || self.written["installed"] == false).then_some(false);
    }

    fn origin(&self) -> Origin {
        let (own, state) = (self.written, &self.state.document);
        let first = |texts: &[&str]| {
            texts.iter().copied().find(|text| !text.is_empty()).unwrap_or_default().to_owned()
        };
        Origin {
            context: first(&[
                state.text("kubeContext"),
                own.text("kubeContext"),
                self.state.context(self.environment),
            ]),
            namespace: first(&[state.text("namespace"), own.text("namespace")]),
            name: own.text("name").to_owned(),
        }
    }

    pub(super) async fn finish(mut self, sensitive: &Sensitive) -> Found {
        self.refuse_unknown_keys();
        self.add_chart();
        self.add_settings();
        if self.release.helm.chart.is_some() {
            self.add_values(sensitive).await;
        }
        self.add_patches(sensitive);
        let origin = self.origin();
        // A need is [[CONTEXT/]NAMESPACE/]NAME.
        let need = |need: &str| {
            let mut parts = need.rsplitn(3, '/');
            let [name, namespace, context] = [&origin.name, &origin.namespace, &origin.context]
                .map(|own| parts.next().unwrap_or(own).to_owned());
            Origin { context, namespace, name }
        };
        let needs =
            self.written.items("needs").iter().filter_map(Value::as_str).map(need).collect();
        Found { origin, naming: Naming::Own, needs, release: self.release }
    }
}
