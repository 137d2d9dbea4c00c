//! What input comes to, and the records that hold it.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use trimtab_object::digest;
use trimtab_rollout::{
    api::{Handovers, RecordLabels, RevisionSource, Template},
    bundle,
    bundle::{Bundle, Unstored},
    identity::ReleaseId,
    names::record,
    records::{Authorship, Part, Record},
};

use crate::{
    Error, Input,
    details::{Details, Secrecy},
    helm::Asked,
    rules::{Provenance, RECORD_LABELS, Rules},
    secrecy::Concealer,
};

/// A release that is ready to be stored: a template, and the bundles that it names.
#[derive(Clone)]
pub struct Package {
    pub id: ReleaseId,
    pub template: Template,
    pub bundles: Vec<Bundle>,
    /// What the release was made from.
    pub source: RevisionSource,
    /// The bundles that `source` names, unless they are stored already.
    pub source_bundles: Vec<Bundle>,
    /// The content of the bundles that `source.details` names.
    pub details: Option<Details>,
    /// The fields of the deployment's spec that the rules set. Null stands for a field's default.
    pub settings: Map<String, Value>,
    /// What is in the bundles of `source.rules`, unless they are stored already.
    pub rules: Option<Value>,
    /// Whether no rules were given, and it is not known which the release had.
    pub omits_rules: bool,
    pub has_secrets: bool,
    pub purpose: Purpose,
    /// The annotation that says which stack the release belongs to.
    pub membership: Option<String>,
    /// What the release gives to others and takes from them, if its stack has worked that out.
    pub handovers: Option<Handovers>,
    /// What the chart has asked of the cluster.
    pub asked: Asked,
    pub authorship: Authorship,
    /// Whether a namespaced release's namespace is made if it is missing. The namespace is no part
    /// of the release.
    pub creates_namespace: bool,
    /// The number of the revision that a rollback takes the template from.
    pub rollback_to: Option<i64>,
    pub warnings: Vec<String>,
    /// What was done to the manifests that is too common to warn of on each apply.
    pub notes: Vec<String>,
    /// How it takes over from another tool, if it is to.
    pub adoption: Option<Adoption>,
}

/// What is known of a package that is to take the place of another tool's release. It is a stored format,
/// in saved plans, which have the import in a form of their own.
#[derive(Clone, Serialize, Deserialize)]
pub struct Adoption<P = Package> {
    /// What the other tool has deployed, such as `Helm's revision 3 of web`.
    pub origin: String,
    /// The namespace and the name that the release has there.
    pub release: (String, String),
    /// A line for each object that is not as that tool wrote it.
    pub differences: Vec<String>,
    /// What that tool wrote. It is rolled out first, and the package is then an upgrade. With none, the
    /// package itself is what that tool wrote.
    pub import: Option<Box<P>>,
    /// Whether the package upgrades what runs, of which that tool has kept no manifests to import.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub upgrades: bool,
}

impl<P> Adoption<P> {
    /// The same, with the import in another form. `None` if that cannot be made.
    pub fn convert<Q>(&self, convert: impl FnOnce(&P) -> Option<Q>) -> Option<Adoption<Q>> {
        let Self { origin, release, differences, import, upgrades } = self;
        let import = match import {
            Some(import) => Some(Box::new(convert(import)?)),
            None => None,
        };
        Some(Adoption {
            origin: origin.clone(),
            release: release.clone(),
            differences: differences.clone(),
            upgrades: *upgrades,
            import,
        })
    }
}

/// What a package is rolled out for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Apply,
    /// The template is an earlier revision's.
    Rollback,
    /// Another tool has installed the objects.
    Import,
}

impl Package {
    /// What was done to the manifests, or looks like a mistake, with the file and line of each.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// The package that has to be rolled out before this one.
    pub fn import(&self) -> Option<&Self> {
        self.adoption.as_ref()?.import.as_deref()
    }

    /// Whether its objects run already as it has them, so that its hooks and its Jobs have run.
    pub fn is_running(&self) -> bool {
        self.purpose == Purpose::Import
            || self
                .adoption
                .as_ref()
                .is_some_and(|adoption| adoption.import.is_none() && !adoption.upgrades)
    }

    /// Has an import hide the values and the fields that are secret in the package which follows it.
    pub fn hide_as(&mut self, next: &Self) -> Result<(), Error> {
        let secrecy =
            next.details.as_ref().map(|details| details.secrecy.clone()).unwrap_or_default();
        self.source.encrypted = Some(!secrecy.is_empty());
        let Some(details) = self.details.as_mut().filter(|_| !secrecy.is_empty()) else {
            return Ok(());
        };
        details.secrecy = Secrecy { notes: None, ..secrecy };
        let concealer = Concealer::of_details(details, Some(&details.secrecy.places));
        self.conceal(&concealer)
    }

    /// What its chart tells its user, if it has just been rendered from one. What came from
    /// encrypted values is hidden.
    pub fn chart_notes(&self) -> Option<&str> {
        self.details
            .as_ref()
            .map(|details| &**details.secrecy.notes.as_ref().unwrap_or(&details.notes))
    }

    /// Whether a manifest that has just been rendered holds anything that came from an encrypted value.
    pub fn has_encrypted_values(&self) -> bool {
        self.details.as_ref().is_some_and(|details| details.secrecy.has_fields())
    }

    /// One of its manifests as it may be shown, but for the data of a Secret.
    pub fn concealed(&self, manifest: &Value) -> Value {
        match &self.details {
            Some(details) => {
                Concealer::of_details(details, Some(&details.secrecy.places)).object(manifest)
            }
            None if self.source.encrypted == Some(true) => Concealer::blind().object(manifest),
            None => manifest.clone(),
        }
    }

    /// Whether the bundles hold the data of Secrets.
    pub fn has_secrets(&self) -> bool {
        self.has_secrets
    }

    /// One of its bundles, as a Secret of its own.
    pub fn secret(&self, bundle: &Bundle) -> Value {
        Unstored::single(bundle).secret(&self.id, self.template.spec.home(), &self.record_labels())
    }

    /// The bundles in memory that the template or `source` names.
    pub fn bundles_for(&self, source: &RevisionSource) -> Vec<&Bundle> {
        let is_named = |bundle: &&Bundle| source.bundles().any(|name| *name == bundle.name);
        self.bundles.iter().chain(self.source_bundles.iter().filter(is_named)).collect()
    }

    /// The `recordLabels` that it sets.
    pub fn record_labels(&self) -> RecordLabels {
        self.settings
            .get(RECORD_LABELS)
            .and_then(|labels| RecordLabels::deserialize(labels).ok())
            .unwrap_or_default()
    }

    /// Adds to the `recordLabels` that the rules have given, if they have.
    pub fn add_record_labels(&mut self, labels: &RecordLabels) {
        if !labels.is_empty() {
            let all = RecordLabels::from_iter(self.record_labels().iter().chain(labels.iter()));
            self.settings.insert(RECORD_LABELS.to_owned(), json!(all));
        }
    }

    /// The bundles and then the deployment, for another tool to apply. Each bundle is a Secret of its own,
    /// so that a change to one leaves the files of the others as they are.
    pub fn render(&self) -> Vec<Value> {
        // Values stay out of what is meant for a repository.
        let is_exposed =
            self.details.as_ref().is_some_and(|details| details.secrecy.has_exposed_fields());
        let source = RevisionSource {
            details: Vec::new(),
            rules: None,
            encrypted: is_exposed.then_some(true),
            ..self.source.clone()
        };
        let keep_marks = json!({
            "kustomize.toolkit.fluxcd.io/prune": "disabled",
            "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
            "argocd.argoproj.io/compare-options": "IgnoreExtraneous",
        });
        let bundles = self.bundles_for(&source).into_iter().map(|bundle| {
            let mut secret = self.secret(bundle);
            // A rollback needs the bundles of earlier revisions, so trimtab collects them itself.
            secret["metadata"]["annotations"] = keep_marks.clone();
            secret
        });
        let mut deployment = self.deployment();
        for (key, value) in
            [(record::SOURCE, source.annotation()), (record::STACK, self.membership.clone())]
        {
            if let Some(value) = value {
                deployment["metadata"]["annotations"][key] = value.into();
            }
        }
        let namespace = self.id.namespace().filter(|_| self.creates_namespace);
        let namespace = namespace.map(
            |name| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "annotations": keep_marks}}),
        );
        namespace.into_iter().chain(bundles).chain([deployment]).collect()
    }

    /// The parts that `authorship` applies to. For an import these are only the phases: it compares
    /// its objects with the live ones, but has nothing to compare hooks and values with.
    pub fn own_parts(&self) -> Vec<Part> {
        match self.purpose {
            Purpose::Import => vec![Part::phases(&self.template.spec)],
            _ => Part::all(&self.template.spec, &self.source),
        }
    }

    pub fn set_rules(&mut self, rules: &Rules, provenance: Provenance) {
        let document = Value::from(rules.for_objects.clone());
        let line = (!rules.for_objects.is_empty()).then(|| digest::canonical(&document));
        let bundles = bundle::pack(&self.id, line);
        self.source.rules = Some(bundles.iter().map(|bundle| bundle.name.clone()).collect());
        self.source_bundles.extend(bundles);
        self.rules = Some(document);
        self.settings = rules.settings(provenance);
        self.omits_rules = provenance == Provenance::Omitted;
    }

    pub fn set_details(&mut self, details: Details) -> Result<(), Error> {
        let bundles = details.pack(&self.id).map_err(Error)?;
        let old = std::mem::replace(
            &mut self.source.details,
            bundles.iter().map(|bundle| bundle.name.clone()).collect(),
        );
        self.source_bundles.retain(|bundle| !old.contains(&bundle.name));
        self.source_bundles.extend(bundles);
        self.details = Some(details);
        Ok(())
    }

    /// A package that is stored already, which `input` is known to give.
    pub fn stored(
        id: &ReleaseId,
        template: Template,
        source: RevisionSource,
        details: &Details,
        input: &Input,
    ) -> Self {
        let mut package = Self {
            source,
            // Nothing has been read, so this is the safe answer.
            has_secrets: true,
            purpose: Purpose::Apply,
            warnings: details.warnings.clone(),
            notes: details.remarks.clone(),
            ..Self::rollback(id, template)
        };
        package.set_rules(&input.rules, input.provenance);
        package.add_record_labels(&input.record_labels);
        package
    }

    pub fn deployment(&self) -> Value {
        let mut spec = self.settings.clone();
        spec.retain(|_, value| !value.is_null());
        spec.insert("template".to_owned(), json!(self.template));
        let mut deployment = json!({"metadata": {"name": self.id.name()}, "spec": spec});
        if let Some(namespace) = self.id.namespace() {
            deployment["metadata"]["namespace"] = namespace.into();
        }
        for (key, value) in self.record_labels().iter() {
            deployment["metadata"]["labels"][key] = value.into();
        }
        Record::Deployment.typed(self.id.scope(), deployment)
    }

    /// An earlier template, whose bundles are stored already.
    pub fn rollback(id: &ReleaseId, template: Template) -> Self {
        let (bundles, settings, warnings, notes) = Default::default();
        Self {
            id: id.clone(),
            source: RevisionSource { template_hash: template.hash(), ..RevisionSource::default() },
            source_bundles: Vec::new(),
            details: None,
            template,
            bundles,
            settings,
            rules: None,
            omits_rules: false,
            has_secrets: false,
            purpose: Purpose::Rollback,
            membership: None,
            handovers: None,
            asked: Asked::default(),
            authorship: Authorship::Unknown,
            creates_namespace: false,
            rollback_to: None,
            warnings,
            notes,
            adoption: None,
        }
    }
}
