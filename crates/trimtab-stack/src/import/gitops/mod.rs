//! A stack for the Applications of Argo CD, or the Kustomizations and HelmReleases of Flux.
//!
//! - `argocd` and `flux` carry one resource over. A key that no table there has becomes a `todo`.
//! - `manifests` is what both do for a folder, and `checkout` finds that folder.
//! - `secrecy` finds the values that must stay out of the file, and `order` works out the `needs`.

mod argocd;
mod checkout;
mod flux;
mod manifests;
mod order;
mod secrecy;

use std::{collections::BTreeMap, path::Path};

use serde_json::{Value, json};
use trimtab_object::json::Fields;
use trimtab_release::{
    Error,
    gitops::{Estate, Kind, Name, Resource, configures_a_tool},
};

pub(super) use self::manifests::overlay_file;
use self::{
    checkout::Checkout,
    order::{Node, Order},
    secrecy::Secrecy,
};
use super::{
    Draft,
    layout::Variant,
    release::{Found, Naming, Origin, Release, is_unset},
};
use crate::{Stacks, schedule};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GitOpsTool {
    ArgoCd,
    Flux,
}

impl GitOpsTool {
    /// The kinds that become releases.
    fn kinds(self) -> &'static [Kind] {
        match self {
            Self::ArgoCd => &[Kind::Application],
            Self::Flux => &[Kind::Kustomization, Kind::HelmRelease],
        }
    }
}

/// What one resource has become. One that only makes other resources has no release.
#[derive(Default)]
struct Translated {
    /// Each with the name that it should have.
    releases: Vec<(String, Release)>,
    warnings: Vec<String>,
    /// Whether it makes a namespace or configuration.
    provides: bool,
}

fn is_provision(kind: &str) -> bool {
    ["Namespace", "Secret", "ConfigMap"].contains(&kind)
}

impl Release {
    /// Adds a `todo` for each key that is set in `map`, and that is not among `known`. No value is named, since
    /// it may be secret.
    fn refuse_others(&mut self, path: &str, map: &Value, known: &[&str]) {
        let keys = map.as_object().into_iter().flatten();
        let others = keys.filter(|(key, value)| !known.contains(&key.as_str()) && !is_unset(value));
        self.todo.extend(others.map(|(key, _)| format!("{path}.{key} is not carried over")));
    }

    /// Adds a rule for objects.
    fn add_rule(&mut self, select: Value, setting: &str, value: Value) {
        if let Value::Array(rules) = self.rules.entry("rules").or_insert(json!([])) {
            rules.push(json!({"select": select, setting: value}));
        }
    }

    fn disable(&mut self, why: String) {
        self.enabled = Some(false);
        self.todo.insert(0, why);
    }

    fn has_source(&self) -> bool {
        self.helm.chart.is_some() || self.kustomize.is_some() || !self.files.is_empty()
    }
}

/// The keys of a rule's `select` that `target` has. A star stands for any.
fn selector(target: &Value) -> Value {
    let given = ["group", "kind", "namespace", "name"]
        .into_iter()
        .filter(|key| !["", "*"].contains(&target.text(key)));
    Value::from_iter(given.map(|key| (key, target[key].clone())))
}

/// Gives each release its origin and its needs.
fn connect(estate: &Estate, all: Vec<(&Name, Translated)>) -> Vec<Found> {
    let charts = all
        .iter()
        .flat_map(|(_, own)| &own.releases)
        .filter(|(_, release)| release.helm.chart.is_some());
    let of_charts = Vec::from_iter(charts.map(|(name, _)| name.clone()));
    let (mut nodes, mut found) = (BTreeMap::new(), Vec::new());
    for (resource, Translated { releases, provides, .. }) in all {
        let mut node = Node { provides, ..Node::default() };
        for (name, release) in releases {
            let has_chart = release.helm.chart.is_some();
            // A Kustomization is often named after the HelmRelease in it.
            let name = if !has_chart && of_charts.contains(&name) {
                format!("{name}-manifests")
            } else {
                name
            };
            let origin = Origin {
                context: resource.to_string(),
                namespace: release.namespace.clone(),
                name,
            };
            node.releases.extend(release.enabled.is_none().then(|| origin.clone()));
            let naming = if has_chart { Naming::Own } else { Naming::Unseen };
            found.push((resource, Found { origin, naming, needs: Vec::new(), release }));
        }
        nodes.insert(resource.clone(), node);
    }
    let order = Order::new(estate, &nodes);
    found
        .into_iter()
        .map(|(resource, found)| Found { needs: order.needs_of(resource), ..found })
        .collect()
}

impl Stacks {
    /// Reads the tool's resources, in one namespace or in all. Paths are those of the checkout around the current
    /// folder, and are written for a stack file in `out`, or else here.
    pub async fn import_from(
        &self,
        tool: GitOpsTool,
        namespace: Option<&str>,
        out: Option<&Path>,
    ) -> Result<Draft, Error> {
        let (mut estate, checkout) =
            (self.releases.estate(namespace, None).await?, Checkout::find(out).await?);
        estate.resources.iter_mut().for_each(Resource::undo_stop);
        if let Some(kind) = tool.kinds().iter().find(|kind| estate.forbidden.contains(kind)) {
            let advice =
                if namespace.is_none() { " in all namespaces. Name one with -n" } else { " there" };
            return Err(Error::Refused(vec![format!("you may not list each {kind:?}{advice}")]));
        }
        let own = Vec::from_iter(
            estate.resources.iter().filter(|resource| tool.kinds().contains(&resource.name.kind)),
        );
        let translations = own.iter().map(|resource| async {
            let secrecy = &Secrecy::of(resource, &estate, &checkout, &self.releases).await;
            match tool {
                GitOpsTool::ArgoCd => {
                    argocd::translate(resource, &estate, &checkout, secrecy).await
                }
                GitOpsTool::Flux => {
                    flux::translate(resource, &estate, &checkout, secrecy, &self.releases).await
                }
            }
        });
        let translated = schedule::each(Vec::from_iter(translations)).await;
        let (mut all, mut warnings) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for (resource, mut translated) in own.into_iter().zip(translated) {
            if translated.releases.is_empty()
                && resource.inventory.iter().any(|key| !configures_a_tool(key.kind()))
            {
                let todo = vec![
                    "it has deployed objects, and its sources in this checkout give none"
                        .to_owned(),
                ];
                translated
                    .releases
                    .push((resource.name.name.clone(), Release { todo, ..Release::default() }));
            }
            for (_, release) in
                translated.releases.iter_mut().filter(|(_, release)| !release.has_source())
            {
                // The file is valid only if it names one. The `todo` says what is missing.
                release.files.push("./todo".to_owned());
            }
            translated
                .warnings
                .drain(..)
                .for_each(|text| warnings.entry(text).or_default().push(&resource.name));
            all.push((&resource.name, translated));
        }
        let releases = connect(&estate, all);
        if releases.is_empty() {
            let kinds =
                Vec::from_iter(tool.kinds().iter().map(|kind| format!("{kind:?}"))).join(" or ");
            return Err(Error::NotFound(format!(
                "there is no {kinds} there that deploys anything"
            )));
        }
        Ok(Draft {
            subject: checkout.root.file_name().unwrap_or_default().display().to_string(),
            variants: vec![Variant { environment: None, context: String::new(), releases }],
            warnings: warnings
                .into_iter()
                .map(|(text, names)| format!("{}: {text}", trimtab_object::some_of(&names)))
                .collect(),
        })
    }
}
