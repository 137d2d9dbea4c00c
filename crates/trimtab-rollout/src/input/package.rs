//! What input comes to, and the records that hold it.

use serde_json::{Map, Value, json};

use super::{Error, Input};
use crate::{
    api::{RevisionSource, Template},
    bundle::Bundle,
    details::Details,
    names::record,
    records::Record,
};

/// A release that is ready to be stored: a template, and the bundles that it names.
pub struct Package {
    pub(crate) name: String,
    pub(crate) template: Template,
    pub(crate) bundles: Vec<Bundle>,
    /// What it was made from.
    pub(crate) source: RevisionSource,
    /// The bundles that `source` names, unless they are stored already.
    pub(crate) source_bundles: Vec<Bundle>,
    /// What is in those of `source.details`.
    pub(crate) details: Option<Details>,
    /// The fields of the deployment's spec that the rules set.
    pub(crate) settings: Map<String, Value>,
    pub(crate) has_secrets: bool,
    pub(crate) purpose: Purpose,
    /// The number of the revision that a rollback takes it from.
    pub(crate) rollback_to: Option<i64>,
    pub(crate) warnings: Vec<String>,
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

    /// What its chart tells its user, if it has just been rendered from one.
    pub fn chart_notes(&self) -> Option<&str> {
        self.details.as_ref().map(|details| &*details.notes)
    }

    /// Whether the bundles hold the data of Secrets.
    pub fn has_secrets(&self) -> bool {
        self.has_secrets
    }

    /// The bundles and then the deployment, for another tool to apply.
    pub fn render(&self) -> Vec<Value> {
        // Values stay out of what is meant for a repository.
        let source = RevisionSource { details: Vec::new(), ..self.source.clone() };
        let hooks =
            self.source_bundles.iter().filter(|it| source.bundles().any(|name| *name == it.name));
        let bundles = self.bundles.iter().chain(hooks).map(|bundle| {
            let mut secret = bundle.secret(&self.name, self.template.spec.home());
            // A rollback needs the bundles of earlier revisions, so trimtab collects them itself.
            secret["metadata"]["annotations"] = json!({
                "kustomize.toolkit.fluxcd.io/prune": "disabled",
                "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
                "argocd.argoproj.io/compare-options": "IgnoreExtraneous",
            });
            secret
        });
        let mut deployment = self.deployment();
        if let Some(source) = source.annotation() {
            deployment["metadata"]["annotations"] = json!({record::SOURCE: source});
        }
        bundles.chain([deployment]).collect()
    }

    pub(crate) fn set_details(&mut self, details: Details) -> Result<(), Error> {
        let bundles = details.pack(&self.name).map_err(Error)?;
        let old = std::mem::replace(
            &mut self.source.details,
            bundles.iter().map(|it| it.name.clone()).collect(),
        );
        self.source_bundles.retain(|bundle| !old.contains(&bundle.name));
        self.source_bundles.extend(bundles);
        self.details = Some(details);
        Ok(())
    }

    /// A package that is stored already, which `input` is known to give.
    pub(crate) fn stored(
        name: &str,
        template: Template,
        source: RevisionSource,
        details: Details,
        input: &Input,
    ) -> Self {
        Self {
            source,
            settings: input.rules.settings(),
            // Nothing has been read, so this is the safe answer.
            has_secrets: true,
            purpose: Purpose::Apply,
            warnings: details.warnings,
            notes: details.remarks,
            ..Self::rollback(name, template)
        }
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
            source: RevisionSource { template_hash: template.hash(), ..RevisionSource::default() },
            source_bundles: Vec::new(),
            details: None,
            template,
            bundles,
            settings,
            has_secrets: false,
            purpose: Purpose::Rollback,
            rollback_to: None,
            warnings,
            notes,
        }
    }
}
