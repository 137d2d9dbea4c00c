//! Carrying one resource of Flux's over: what both kinds have, and the objects that they refer to.

mod helm_release;
mod kustomization;

use std::path::PathBuf;

use serde_json::{Value, json};
use trimtab_object::{
    json::Fields,
    key::{GroupKind, Key},
};
use trimtab_release::{
    Releases,
    gitops::{Estate, Kind, Resource},
};

use super::{Translated, checkout::Checkout, secrecy::Secrecy, selector};
use crate::import::release::{Release, is_unset};

/// The keys that both kinds have, and that are carried over or change nothing in the objects.
const COMMON: [&str; 8] = [
    "commonMetadata",
    "dependsOn",
    "interval",
    "kubeConfig",
    "serviceAccountName",
    "suspend",
    "targetNamespace",
    "timeout",
];
const SOURCES: &str = "source.toolkit.fluxcd.io";

struct Flux<'a> {
    resource: &'a Resource,
    spec: &'a Value,
    estate: &'a Estate,
    checkout: &'a Checkout,
    secrecy: &'a Secrecy,
    releases: &'a Releases,
    release: Release,
    warnings: Vec<String>,
}

impl Flux<'_> {
    /// The object of this group that `reference` names. It is in `namespace`, unless that says.
    async fn read(
        &self,
        group: &str,
        reference: &Value,
        namespace: &str,
    ) -> Result<Option<Value>, String> {
        let namespace = reference["namespace"].as_str().unwrap_or(namespace);
        let key = Key::new(
            GroupKind::new(group, reference.text("kind")),
            Some(namespace),
            reference.text("name"),
        );
        self.releases.object_of(&key, "", None).await.map_err(|error| error.to_string())
    }

    async fn source(&self, reference: &Value, namespace: &str) -> Result<Value, String> {
        if !["GitRepository", "HelmChart", "HelmRepository", "OCIRepository"]
            .contains(&reference.text("kind"))
        {
            let (kind, name) = (reference.text("kind"), reference.text("name"));
            return Err(format!(
                "its source is the {kind} {name}, which is not carried over. Name its files in this checkout"
            ));
        }
        let missing = || {
            format!(
                "its source, the {} {}, does not exist",
                reference.text("kind"),
                reference.text("name")
            )
        };
        self.read(SOURCES, reference, namespace).await?.ok_or_else(missing)
    }

    /// What a source has at `path`, if that is in this checkout.
    async fn locate(&self, source: &Value, path: &str) -> Result<PathBuf, String> {
        let (kind, spec) = (source.text("kind"), &source["spec"]);
        if kind != "GitRepository" {
            return Err(format!(
                "its files are in the {kind} {}, and a stack reads them from git. Copy them here",
                source.text("metadata.name")
            ));
        } else if !is_unset(&spec["include"]) {
            return Err("its GitRepository includes others, which is not carried over".to_owned());
        }
        let revision = ["commit", "name", "semver", "tag", "branch"]
            .into_iter()
            .find_map(|key| spec["ref"][key].as_str());
        self.checkout
            .locate(
                spec.text("url"),
                revision.unwrap_or_default(),
                if path.is_empty() { "." } else { path },
            )
            .await
    }

    fn parent(&self) -> Option<&Resource> {
        self.estate
            .get(&self.estate.parent_of(self.resource)?)
            .filter(|parent| parent.name.kind == Kind::Kustomization)
    }

    /// Those of these patches that have no secret value.
    fn without_secrets(&mut self, patches: &[Value]) -> Vec<Value> {
        let (secret, plain): (Vec<_>, Vec<_>) =
            patches.iter().cloned().partition(|patch| self.secrecy.may_be_in(patch.text("patch")));
        self.release.todo.extend(
            (!secret.is_empty())
                .then(|| "a patch may have a secret value, so it is left out".to_owned()),
        );
        plain
    }

    /// Adds a rule for each entry of a list of ignored paths.
    fn ignore(&mut self, entries: &[Value]) {
        for entry in entries {
            let mut target = entry["target"].as_object().into_iter().flatten();
            let is_pattern = |(key, value): (&String, &Value)| {
                key.ends_with("Selector")
                    || value
                        .as_str()
                        .is_some_and(|text| text.contains(['*', '|', '(', '[', '+', '?', '^', '$']))
            };
            match target.any(is_pattern) || entry.items("paths").contains(&json!("")) {
                true => self.release.todo.push("an ignored path is for a selector, a pattern or whole objects. Write a rule for it".to_owned()),
                false => self.release.add_rule(selector(&entry["target"]), "ignoreFields", entry["paths"].clone()),
            }
        }
    }

    fn add_common_settings(&mut self, known: &[&str]) {
        let (spec, release) = (self.spec, &mut self.release);
        release.refuse_others("spec", spec, &[known, &COMMON].concat());
        release.timeout = release.timeout.take().or(spec["timeout"].as_str().map(str::to_owned));
        release.service_account = spec["serviceAccountName"]
            .as_str()
            .map(|name| format!("{}/{name}", self.resource.name.namespace));
        if !is_unset(&spec["commonMetadata"]) {
            release.patches.push(
                json!({"target": {"kind": ".*"}, "patch": {"metadata": spec["commonMetadata"]}}),
            );
        }
        if spec.items("dependsOn").iter().any(|entry| entry.get("readyExpr").is_some()) {
            release.todo.push("the readyExpr of a dependency is not carried over: a need is waited for until it is ready".to_owned());
        }
        if self.resource.is_suspended() {
            release.todo.push("it is suspended, and the stack would apply it".to_owned());
        }
        if !self.resource.is_for_this_cluster() {
            release.disable(
                "it is for another cluster. Move it to an environment with that cluster's context"
                    .to_owned(),
            );
        }
    }
}

pub(super) async fn translate(
    resource: &Resource,
    estate: &Estate,
    checkout: &Checkout,
    secrecy: &Secrecy,
    releases: &Releases,
) -> Translated {
    let (spec, release, warnings) = (&resource.object["spec"], Release::default(), Vec::new());
    let flux = Flux { resource, spec, estate, checkout, secrecy, releases, release, warnings };
    match resource.name.kind {
        Kind::HelmRelease => Box::pin(flux.helm_release()).await,
        _ => Box::pin(flux.kustomization()).await,
    }
}
