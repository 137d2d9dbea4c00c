//! A Kustomization, less the resources of Flux's in it, which become releases of their own.

use std::{collections::BTreeSet, path::PathBuf};

use serde_json::{Value, json};
use trimtab_object::{json::Fields, key::GroupKind, some_of};
use trimtab_release::gitops::configures_a_tool;

use super::Flux;
use crate::import::{
    gitops::{
        Translated,
        checkout::files_under,
        is_provision,
        manifests::{Manifests, has_ending, is_of_a_tool, kustomization_in, leaving_out},
    },
    release::is_unset,
};

const KNOWN: [&str; 18] = [
    "components",
    "decryption",
    "deletionPolicy",
    "force",
    "healthChecks",
    "ignore",
    "ignoreMissingComponents",
    "images",
    "namePrefix",
    "nameSuffix",
    "patches",
    "path",
    "postBuild",
    "prune",
    "retryInterval",
    "sourceRef",
    "wait",
    "validation",
];
const SUBSTITUTE: &str = "kustomize.toolkit.fluxcd.io/substitute";
/// These annotations of an object, with these values, have Flux write it otherwise than trimtab would.
const POLICIES: [(&str, &str, &str); 3] = [
    ("kustomize.toolkit.fluxcd.io/ssa", "IfNotPresent", "observe-create-update with ignoreFields"),
    ("kustomize.toolkit.fluxcd.io/ssa", "Ignore", "observe"),
    ("kustomize.toolkit.fluxcd.io/reconcile", "disabled", "observe"),
];

/// Where a folder has no kustomization, Flux takes each file under it, and each folder that has one as a whole.
fn scan(folder: PathBuf) -> Manifests {
    let (mut files, mut kustomizations) = (Vec::new(), Vec::new());
    for file in files_under(&folder) {
        let inside = file.ancestors().skip(1).take_while(|parent| parent.starts_with(&folder));
        match inside.filter(|parent| kustomization_in(parent).is_some()).last() {
            Some(own) if kustomizations.iter().any(|known| known == own) => {}
            Some(own) => kustomizations.push(own.to_owned()),
            None => files.extend(has_ending(&file, &["yaml", "yml"]).then_some(file)),
        }
    }
    Manifests { folder, files, kustomizations, ..Manifests::default() }
}

/// The names of the variables that Flux would substitute in `object`.
fn variables_in(object: &Value) -> Vec<String> {
    if object.annotation(SUBSTITUTE).or(object.label(SUBSTITUTE)) == Some("disabled") {
        return Vec::new();
    }
    let name = |rest: &str| {
        String::from_iter(
            rest.chars()
                .take_while(|character| character.is_ascii_alphanumeric() || *character == '_'),
        )
    };
    object.to_string().split("${").skip(1).map(name).filter(|name| !name.is_empty()).collect()
}

impl Flux<'_> {
    /// Returns the objects that it gives.
    async fn add_manifests(&mut self) -> Result<Vec<Value>, String> {
        let source = self.source(&self.spec["sourceRef"], &self.resource.name.namespace).await?;
        let mut manifests = scan(self.locate(&source, self.spec.text("path")).await?);
        let mut spec = self.spec.clone();
        spec["patches"] = self.without_secrets(self.spec.items("patches")).into();
        self.release.todo.extend(manifests.set_common(self.checkout, &spec));
        manifests.set_images(spec.items("images").to_vec());
        manifests.set("namespace", spec["targetNamespace"].clone());
        manifests.add_to(self.checkout, &mut self.release).await
    }

    fn refuse_what_only_flux_does(&mut self, objects: &[&Value]) {
        let variables = Vec::from_iter(BTreeSet::from_iter(
            objects.iter().flat_map(|object| variables_in(object)),
        ));
        if !is_unset(&self.spec["postBuild"]) && !variables.is_empty() {
            self.release.todo.push(format!(
                "Flux substitutes {} in its manifests, and a stack has variables only in values and patches. Write them out, or patch those fields",
                some_of(&variables)
            ));
        }
        for (key, value, policy) in POLICIES {
            let marked = objects.iter().filter(|object| {
                object
                    .annotation(key)
                    .or(object.label(key))
                    .is_some_and(|own| own.eq_ignore_ascii_case(value))
            });
            let names =
                Vec::from_iter(marked.map(|object| {
                    format!("{} {}", object.text("kind"), object.text("metadata.name"))
                }));
            let todo = || {
                format!(
                    "{key}: {value} is not carried over for {}. The nearest rule is the managementPolicy {policy}",
                    some_of(&names)
                )
            };
            self.release.todo.extend((!names.is_empty()).then(todo));
        }
    }

    pub(super) async fn kustomization(mut self) -> Translated {
        let (spec, inventory) = (self.spec, &self.resource.inventory);
        spec.text("targetNamespace").clone_into(&mut self.release.namespace);
        let objects = match self.add_manifests().await {
            Ok(objects) if objects.iter().all(is_of_a_tool) && self.release.files.is_empty() => {
                return Translated::default();
            }
            Err(_)
                if !inventory.is_empty()
                    && inventory.iter().all(|key| configures_a_tool(key.kind())) =>
            {
                return Translated::default();
            }
            Ok(objects) => objects,
            Err(why) => {
                self.release.todo.push(why);
                Vec::new()
            }
        };
        let own = Vec::from_iter(objects.iter().filter(|object| !is_of_a_tool(object)));
        self.refuse_what_only_flux_does(&own);
        self.add_common_settings(&KNOWN);
        self.release.patches.extend(leaving_out(objects.iter().map(GroupKind::of)));
        self.ignore(spec.items("ignore"));
        if spec["prune"] != false && spec["deletionPolicy"] == "Orphan" {
            self.warnings.push("its objects are never deleted, as its deletionPolicy asks, and so they are not pruned either".to_owned());
        }
        if spec["prune"] == false || spec["deletionPolicy"] == "Orphan" {
            self.release.add_rule(json!({}), "deletionPolicy", "orphan".into());
        }
        if spec["force"] == true {
            self.release.add_rule(json!({}), "replace", true.into());
        }
        if own.iter().any(|object| trimtab_input::sops::is_encrypted(object)) {
            self.warnings.push("it has encrypted files, so `stack apply` needs your sops keys, and a sync needs --decryption-secret".to_owned());
        }
        if own.iter().any(|object| {
            object["kind"] == "Deployment"
                && object.label("app.kubernetes.io/part-of") == Some("flux")
        }) {
            self.release.disable("it installs Flux itself. Leave that to Flux, and move anything else in it to a release of its own".to_owned());
        }
        let provides = own.iter().any(|object| is_provision(object.text("kind")));
        Translated {
            releases: vec![(self.resource.name.name.clone(), self.release)],
            warnings: self.warnings,
            provides,
        }
    }
}
