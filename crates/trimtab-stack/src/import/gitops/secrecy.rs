//! Which of the values in a resource are secret. The cluster has them in the clear, even where git does not.

use serde_json::Value;
use trimtab_input::{
    helm::{DataKind, ObjectValue, RecordedValues, ValueKey},
    sops,
};
use trimtab_object::{
    json::Fields,
    key::{GroupKind, Key},
};
use trimtab_release::{
    Error, HelmHistory, Releases,
    gitops::{Estate, Kind, Resource},
};

use super::{
    checkout::{Checkout, files_under},
    manifests::{documents_in, has_ending},
};

/// A shorter value, such as a port or `true`, stands in too many others by chance.
const SHORTEST_SECRET: usize = 5;
/// Parents may form a cycle.
const GENERATIONS: usize = 16;

#[derive(Default)]
pub(super) struct Secrecy {
    /// What Flux has substituted into the resource from Secrets.
    substituted: Vec<String>,
    /// The Secrets that the resource has deployed.
    deployed: Vec<Value>,
    /// The values that stand in a Secret of Helm's manifests.
    recorded: Vec<ValueKey>,
    /// Whether any text may be secret, since the resource is encrypted in git or a Secret could not be read.
    is_total: bool,
}

/// The text of one key of a Secret or a ConfigMap.
pub(super) fn text_of(object: &Value, key: &str) -> Option<String> {
    let kind = if object["kind"] == "Secret" { DataKind::Secret } else { DataKind::ConfigMap };
    let (namespace, name) =
        (object.text("metadata.namespace").to_owned(), object.text("metadata.name").to_owned());
    ObjectValue { kind, namespace, name, key: key.to_owned(), user: None }.text_in(object).ok()
}

fn is_encrypted_in_git(resource: &Resource, parent: &Resource, checkout: &Checkout) -> bool {
    let folder = checkout.resolve(&checkout.root, parent.object.text("spec.path")).ok();
    let files = folder
        .filter(|_| parent.object.at("spec.decryption").is_object())
        .into_iter()
        .flat_map(|folder| files_under(&folder));
    let mut documents = files
        .filter(|file| has_ending(file, &["yaml", "yml"]))
        .flat_map(|file| documents_in(&file).unwrap_or_default());
    documents.any(|own| {
        sops::is_encrypted(&own)
            && own["kind"] == resource.object["kind"]
            && own.text("metadata.name") == resource.name.name
    })
}

impl Secrecy {
    pub(super) async fn of(
        resource: &Resource,
        estate: &Estate,
        checkout: &Checkout,
        releases: &Releases,
    ) -> Self {
        let mut secrecy = Self::default();
        let read = async {
            secrecy.read_deployed(resource, releases).await?;
            secrecy.read_substituted(resource, estate, checkout, releases).await
        };
        let is_known = read.await.is_ok();
        Self { is_total: secrecy.is_total || !is_known, ..secrecy }
    }

    async fn read_deployed(
        &mut self,
        resource: &Resource,
        releases: &Releases,
    ) -> Result<(), Error> {
        if resource.name.kind == Kind::Application && resource.is_for_this_cluster() {
            for key in
                resource.inventory.iter().filter(|key| *key.kind() == GroupKind::new("", "Secret"))
            {
                self.deployed.extend(releases.object_of(key, "", None).await?);
            }
        } else if resource.name.kind == Kind::HelmRelease {
            let names = resource.helm_names();
            let all = HelmHistory::all(releases.client(), Some(&names.storage)).await?;
            if let Some(history) = all.iter().find(|history| history.name == names.release) {
                self.recorded =
                    history.latest(releases.client()).await?.examine_values().await.in_secrets;
            }
        }
        Ok(())
    }

    /// A value may have come down through several parents' `substitute`.
    async fn read_substituted(
        &mut self,
        resource: &Resource,
        estate: &Estate,
        checkout: &Checkout,
        releases: &Releases,
    ) -> Result<(), Error> {
        let mut child = resource.clone();
        for _ in 0..GENERATIONS {
            let Some(name) =
                estate.parent_of(&child).filter(|name| name.kind == Kind::Kustomization)
            else {
                break;
            };
            let parent = match estate.get(&name) {
                Some(listed) => Some(listed.clone()),
                None => releases.resource(&name, None).await?,
            };
            let Some(parent) = parent else { break };
            self.is_total |= is_encrypted_in_git(&child, &parent, checkout);
            for reference in parent
                .object
                .items("spec.postBuild.substituteFrom")
                .iter()
                .filter(|own| own["kind"] == "Secret")
            {
                let key = Key::new(
                    GroupKind::new("", "Secret"),
                    Some(&name.namespace),
                    reference.text("name"),
                );
                let secret = releases.object_of(&key, "", None).await?.unwrap_or_default();
                self.is_total |= secret.is_null() && reference["optional"] != true;
                let texts = secret["data"]
                    .as_object()
                    .into_iter()
                    .flatten()
                    .filter_map(|(key, _)| text_of(&secret, key));
                self.substituted.extend(
                    texts.map(|text| text.trim().to_owned()).filter(|text| !text.is_empty()),
                );
            }
            child = parent;
        }
        Ok(())
    }

    pub(super) fn may_be_in(&self, text: &str) -> bool {
        self.is_total
            || self.substituted.iter().any(|secret| {
                secret == text || secret.len() >= SHORTEST_SECRET && text.contains(secret)
            })
    }

    /// Those of `values` that are secret.
    pub(super) fn among(&self, values: &Value) -> RecordedValues {
        let mut found = RecordedValues::in_objects(values, &self.deployed);
        let is_secret = |key: &ValueKey, value: &Value| match value {
            _ if self.recorded.contains(key) => true,
            Value::String(text) => self.may_be_in(text),
            Value::Number(number) => self.may_be_in(&number.to_string()),
            _ => false,
        };
        found.in_secrets.extend(
            ValueKey::leaves(values)
                .into_iter()
                .filter(|(key, value)| is_secret(key, value))
                .map(|(key, _)| key),
        );
        found
    }
}
