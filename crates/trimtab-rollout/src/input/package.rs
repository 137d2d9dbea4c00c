//! What input comes to, and the records that hold it.

use serde_json::{Map, Value, json};

use crate::{api::Template, bundle::Bundle, records::Record};

/// A release that is ready to be stored: a template, and the bundles that it names.
pub struct Package {
    pub(crate) name: String,
    pub(crate) template: Template,
    pub(crate) bundles: Vec<Bundle>,
    /// The fields of the deployment's spec that the rules set.
    pub(crate) settings: Map<String, Value>,
    pub(crate) has_secrets: bool,
    pub(crate) purpose: Purpose,
    pub(super) warnings: Vec<String>,
    /// What was done to the manifests that is too common to warn of on each apply.
    pub(crate) notes: Vec<String>,
}

/// What a package is rolled out for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    Apply,
    /// It is an earlier revision's.
    Rollback,
    /// Another tool has installed it.
    Import,
}

impl Package {
    /// What was done to the manifests, or looks like a mistake, with the file and line of each.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Whether the bundles hold the data of Secrets.
    pub fn has_secrets(&self) -> bool {
        self.has_secrets
    }

    /// The bundles and then the deployment, for another tool to apply.
    pub fn render(&self) -> Vec<Value> {
        let bundles = self.bundles.iter().map(|bundle| {
            let mut secret = bundle.secret(&self.name, self.template.spec.home());
            // A rollback needs the bundles of earlier revisions, so trimtab collects them itself.
            secret["metadata"]["annotations"] = json!({
                "kustomize.toolkit.fluxcd.io/prune": "disabled",
                "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
                "argocd.argoproj.io/compare-options": "IgnoreExtraneous",
            });
            secret
        });
        bundles.chain([self.deployment()]).collect()
    }

    pub(crate) fn deployment(&self) -> Value {
        let mut spec = self.settings.clone();
        spec.insert("template".to_owned(), json!(self.template));
        Record::Deployment.typed(json!({"metadata": {"name": self.name}, "spec": spec}))
    }

    /// An earlier template, whose bundles are stored already.
    pub(crate) fn rollback(name: &str, template: Template) -> Self {
        let (bundles, settings, warnings, notes) = Default::default();
        Self {
            name: name.to_owned(),
            template,
            bundles,
            settings,
            has_secrets: false,
            purpose: Purpose::Rollback,
            warnings,
            notes,
        }
    }
}
