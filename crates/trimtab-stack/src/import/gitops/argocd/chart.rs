//! A chart of an Application, and its values.

use std::path::{Path, PathBuf};

use serde_json::Value;
use trimtab_input::{
    Input,
    helm::{ValueKey, without_login},
    sops,
};
use trimtab_object::json::Fields;

use super::Application;
use crate::import::{
    cluster::add_values, gitops::manifests::documents_in, release::Release, secrets::looks_secret,
};

const OF_HELM: [&str; 12] = [
    "fileParameters",
    "ignoreMissingValueFiles",
    "namespace",
    "parameters",
    "passCredentials",
    "releaseName",
    "skipCrds",
    "skipTests",
    "valueFiles",
    "values",
    "valuesObject",
    "version",
];
/// How the plug-in helm-secrets is asked to decrypt a file.
const ENCRYPTED: &str = "secrets://";

impl Application<'_> {
    /// Whether the text of a parameter is secret.
    fn is_secret(&self, key: &ValueKey, text: &str) -> bool {
        let mut alone = Value::Null;
        key.put(&mut alone, text.into()).is_ok()
            && (looks_secret(key, &alone) || !self.secrecy.among(&alone).in_secrets.is_empty())
    }

    fn add_inline_values(&self, values: Value, release: &mut Release) {
        let secret = self.secrecy.among(&values);
        add_values(release, values, secret);
    }
    /// `text` with the variables of Argo CD that no commit changes. It fails for any other.
    fn expand(&self, source: &Value, text: &str) -> Result<String, String> {
        let spec = &self.resource.object["spec"];
        let known = [
            ("ARGOCD_APP_NAMESPACE", spec.text("destination.namespace")),
            ("ARGOCD_APP_NAME", &self.resource.name.name),
            ("ARGOCD_APP_PROJECT_NAME", spec.text("project")),
            ("ARGOCD_APP_SOURCE_PATH", source.text("path")),
            ("ARGOCD_APP_SOURCE_TARGET_REVISION", source.text("targetRevision")),
        ];
        let expand = |part: &str| {
            let replace = |text: String, (name, value): &(&str, &str)| {
                text.replace(&format!("${{{name}}}"), value).replace(&format!("${name}"), value)
            };
            Some(known.iter().fold(part.to_owned(), replace)).filter(|text| !text.contains('$'))
        };
        let parts = text.split("$$").map(expand).collect::<Option<Vec<_>>>();
        parts
            .map(|parts| parts.join("$"))
            .ok_or_else(|| "has a variable that only Argo CD knows".to_owned())
    }

    /// The folder at which a path of a values file starts, and the rest of it. `chart` is the chart's folder.
    async fn start_of(
        &self,
        source: &Value,
        chart: Option<&Path>,
        path: &str,
    ) -> Result<(PathBuf, String), String> {
        let lent = path.strip_prefix('$').and_then(|rest| rest.split_once('/'));
        let lent = lent.and_then(|(name, rest)| {
            Some((self.sources.iter().find(|other| other["ref"] == name)?, rest))
        });
        match (lent, chart) {
            _ if path.contains("://") => Err("is at a URL. Commit it".to_owned()),
            (Some((lender, rest)), _) => {
                let rest = self.expand(source, rest)?;
                let nearest = rest
                    .split(['*', '?', '['])
                    .next()
                    .filter(|_| self.checkout.resolve(&self.checkout.root, &rest).is_err());
                let nearest = nearest.map_or(&*rest, |known| {
                    known.rsplit_once('/').map_or(".", |(folder, _)| folder)
                });
                match self.locate(lender, nearest).await {
                    Err(why) if !why.ends_with("is not in this checkout") => {
                        Err(format!("cannot be used: {why}"))
                    }
                    _ => Ok((self.checkout.root.clone(), rest)),
                }
            }
            (None, Some(chart)) => Ok((chart.to_owned(), self.expand(source, path)?)),
            (None, None) => Err("is inside the chart. Copy it here".to_owned()),
        }
    }

    async fn add_values_file(
        &self,
        source: &Value,
        chart: Option<&Path>,
        written: &str,
        release: &mut Release,
    ) -> Result<(), String> {
        let (folder, path) =
            self.start_of(source, chart, written.trim_start_matches(ENCRYPTED)).await?;
        let mut files = Vec::from_iter(self.checkout.resolve(&folder, &path));
        if files.is_empty() {
            let (folder, pattern) = path
                .strip_prefix('/')
                .map_or((&folder, &*path), |rest| (&self.checkout.root, rest));
            let matching = crate::import::helmfile::matches(folder, pattern);
            files = matching
                .iter()
                .filter_map(|file| file.canonicalize().ok())
                .filter(|file| file.starts_with(&self.checkout.root))
                .collect();
        }
        if files.is_empty() && *source.at("helm.ignoreMissingValueFiles") != true {
            return Err("is not in this checkout".to_owned());
        }
        for file in files {
            match documents_in(&file)
                .is_ok_and(|documents| documents.iter().any(sops::is_encrypted))
            {
                true => release.helm.secrets.push(self.checkout.relative(&file)),
                false => release.helm.values.push(self.checkout.relative(&file).into()),
            }
        }
        Ok(())
    }

    fn set(
        &self,
        release: &mut Release,
        name: &str,
        text: String,
        is_text: bool,
    ) -> Result<(), String> {
        let key = name
            .parse::<ValueKey>()
            .map_err(|_| "has a key that a stack cannot read".to_owned())?;
        // A file of values would have these as text.
        let is_keyword = !is_text
            && matches!(trimtab_input::helm::typed_as_by_set(&text), Value::Bool(_) | Value::Null);
        let is_secret = !is_keyword && self.is_secret(&key, &text);
        if is_secret && key == key.whole() {
            release.keep_secret(&key, text.into());
        } else if is_secret {
            return Err("is secret, and in a list. Give that list in helm.secrets".to_owned());
        } else {
            let entries =
                if is_text { &mut release.helm.set_string } else { &mut release.helm.set };
            entries.insert(key.to_string(), text.into());
        }
        Ok(())
    }

    fn add_parameter(
        &self,
        source: &Value,
        parameter: &Value,
        release: &mut Release,
    ) -> Result<(), String> {
        let (name, text) = (parameter.text("name"), self.expand(source, parameter.text("value"))?);
        if text.replace("\\,", "").contains('\\') {
            return Err("has a backslash, which Helm reads as an escape".to_owned());
        }
        let is_text = parameter["forceString"] == true;
        match text.strip_prefix('{').and_then(|list| list.strip_suffix('}')) {
            Some(list) if list.contains('\\') => Err("is a list with an escape".to_owned()),
            Some(list) => {
                // A list that is set replaces the whole of an earlier one.
                let typed = |item: &str| {
                    if is_text { item.into() } else { trimtab_input::helm::typed_as_by_set(item) }
                };
                let mut values = Value::Null;
                name.parse::<ValueKey>()?.put(&mut values, list.split(',').map(typed).collect())?;
                self.add_inline_values(values, release);
                Ok(())
            }
            None => self.set(release, name, text.replace("\\,", ","), is_text),
        }
    }

    async fn add_file_parameter(
        &mut self,
        source: &Value,
        chart: Option<&Path>,
        parameter: &Value,
        release: &mut Release,
    ) -> Result<(), String> {
        let (folder, path) = self.start_of(source, chart, parameter.text("path")).await?;
        let file =
            self.checkout.resolve(&folder, &path).map_err(|why| format!("has no file: {why}"))?;
        let text =
            std::fs::read_to_string(&file).map_err(|error| format!("cannot be read: {error}"))?;
        self.warnings.push(format!(
            "the stack has a copy of the text of {}, so edit it there from now on",
            self.checkout.relative(&file)
        ));
        self.set(release, parameter.text("name"), text, true)
    }

    fn locate_chart(source: &Value, release: &mut Release) {
        let (given, chart) = (source.text("repoURL").trim_end_matches('/'), source.text("chart"));
        let url = without_login(given);
        release.todo.extend(
            (url != given)
                .then(|| "the login in the URL of its repository is not carried over".to_owned()),
        );
        (release.helm.chart, release.helm.repo) = match url.split_once("://") {
            Some(("oci", _)) => (Some(url), None),
            Some(_) => (Some(chart.to_owned()), Some(url)),
            None => (Some(format!("oci://{url}/{chart}")), None),
        };
        release.helm.version = Some(source.text("targetRevision"))
            .filter(|version| !["", "*", "HEAD"].contains(version))
            .map(str::to_owned);
    }

    /// `folder` is the chart's, unless it is in a repository.
    pub(super) async fn add_chart(
        &mut self,
        source: &Value,
        folder: Option<&Path>,
        release: &mut Release,
    ) -> Result<(), String> {
        let helm = &source["helm"];
        release.refuse_others("helm", helm, &OF_HELM);
        match folder {
            Some(folder) => release.helm.chart = Some(self.checkout.relative(folder)),
            None => Self::locate_chart(source, release),
        }
        if !["", self.resource.object.text("spec.destination.namespace")]
            .contains(&helm.text("namespace"))
        {
            release.todo.push(
                "helm.namespace is not carried over: a chart sees the release's namespace"
                    .to_owned(),
            );
        }
        release.helm.skip_crds = helm["skipCrds"] == true;
        release.helm.release = Some(
            helm["releaseName"]
                .as_str()
                .filter(|name| !name.is_empty())
                .unwrap_or(&self.resource.name.name)
                .to_owned(),
        );

        // A chart's own values are always read first.
        let files = helm.items("valueFiles").iter().filter_map(Value::as_str).enumerate();
        for (_, written) in
            files.filter(|(at, file)| (*at, file.trim_start_matches("./")) != (0, "values.yaml"))
        {
            let added = self.add_values_file(source, folder, written, release).await;
            release.todo.extend(
                added.err().map(|why| format!("the values file {} {why}", without_login(written))),
            );
        }
        let inline = match helm.get("valuesObject").filter(|values| values.is_object()) {
            Some(values) => values.clone(),
            None => {
                let documents = Input::documents("", helm.text("values").as_bytes());
                documents.map_err(|_| "helm.values is not valid YAML")?.pop().unwrap_or_default()
            }
        };
        self.add_inline_values(inline, release);
        let named =
            |parameter: &Value, why| format!("the parameter {} {why}", parameter.text("name"));
        for parameter in helm.items("parameters") {
            let added = self.add_parameter(source, parameter, release);
            release.todo.extend(added.err().map(|why| named(parameter, why)));
        }
        for parameter in helm.items("fileParameters") {
            let added = self.add_file_parameter(source, folder, parameter, release).await;
            release.todo.extend(added.err().map(|why| named(parameter, why)));
        }
        Ok(())
    }
}
