//! From files, charts and overlays to a template: reading, checking, sorting into phases and packing into
//! bundles. It may read a cluster, for a chart's `lookup`, and never writes to one.
//!
//! The template of plain manifests depends on them alone, never on a cluster or on the order of the files.
//!
//! This crate is internal, and may change in any release.

#![allow(missing_docs, reason = "only trimtab's own crates use this one")]

mod argo;
mod assembly;
mod budget;
pub mod cache;
mod chart;
pub mod details;
mod document;
mod files;
pub mod fingerprint;
mod foreign;
#[cfg(test)]
mod fuzz;
pub mod helm;
mod identify;
mod kustomize;
mod package;
mod patches;
mod phases;
pub mod program;
mod random;
mod reading;
mod rules;
mod sandbox;
mod scalar;
pub mod secrecy;
pub mod sops;
mod spelling;
mod yaml;

use std::{io::Read, path::Path};

use serde_json::{Value, json};
use trimtab_object::{
    digest::Digest,
    json::Fields,
    key::{GroupKind, Key},
    kinds,
};
use trimtab_rollout::{
    api::{Account, ChartSource, RecordLabels},
    identity::ReleaseId,
    limits,
    records::Authorship,
};

pub use self::{
    assembly::{Assembly, ChartUse},
    document::{Document, Error, Origin},
    helm::Chart,
    package::{Adoption, Package, Purpose},
    patches::Patch,
    reading::text,
    sandbox::{Keys, Sandbox, private_folder},
    spelling::hint,
};
use self::{
    budget::Budget,
    details::Details,
    phases::Layout,
    rules::{Provenance, Rules},
};

/// The manifests of a release, as they are gathered.
#[derive(Clone, Default)]
pub struct Input {
    documents: Vec<Document>,
    sources: Vec<String>,
    rules: Rules,
    provenance: Provenance,
    record_labels: RecordLabels,
    /// Who wrote the rules, if they are stored ones.
    rules_author: Option<Authorship>,
    account: Option<Account>,
    warnings: Vec<String>,
    budget: Budget,
    pub bounds: program::Bounds,
    /// The Namespaces to add, unless a manifest has them.
    namespaces: Vec<String>,
    drops_hooks: bool,
    layout: Layout,
    decrypts: bool,
    patches: Vec<Patch>,
    /// The digest of each text that has been read.
    digests: Vec<String>,
    asked: self::helm::Asked,
    /// What the chart has asked of the cluster, if its result depends on nothing else.
    lookups: Option<self::helm::Lookups>,
    pub chart: Option<ChartSource>,
    pub details: Option<Details>,
}

impl Input {
    /// No manifests yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a file, or the `.yaml`, `.yml` and `.json` files of a folder and its subfolders.
    pub fn add_path(&mut self, path: &Path) -> Result<(), Error> {
        for file in files::find(path)? {
            let documents =
                self.read_documents(&file.display().to_string(), files::open(&file)?)?;
            self.add_of_file(&file, documents)?;
        }
        self.sources.push(path.display().to_string());
        Ok(())
    }

    /// Adds YAML or JSON documents. `source` names them in errors.
    pub fn add_reader(&mut self, source: &str, reader: impl Read) -> Result<(), Error> {
        self.sources.push(source.to_owned());
        let bytes = self.read(source, reader)?;
        self.add_documents(source, &bytes)
    }

    fn read_documents(
        &mut self,
        source: &str,
        reader: impl Read,
    ) -> Result<Vec<(Origin, Value)>, Error> {
        let bytes = self.read(source, reader)?;
        self.parse(source, &bytes)
    }

    fn add_bytes(&mut self, source: &str, bytes: &[u8]) -> Result<(), Error> {
        self.budget.read(bytes.len()).map_err(|problem| Error(format!("{source}: {problem}")))?;
        self.add_documents(source, bytes)
    }

    fn add_documents(&mut self, source: &str, bytes: &[u8]) -> Result<(), Error> {
        for (origin, value) in self.parse(source, bytes)? {
            self.add_object(origin, value)?;
        }
        Ok(())
    }

    /// Adds the Namespace of this name, as `--create-namespace` does: it is made if it is missing,
    /// shared if it is not, and never deleted.
    pub fn add_namespace(&mut self, name: &str) {
        self.namespaces.push(name.to_owned());
    }

    fn list_namespace(&mut self, name: &str) {
        let is_listed = |document: &Document| {
            document.object["kind"] == "Namespace" && document.object.text("metadata.name") == name
        };
        if !self.documents.iter().any(is_listed) {
            let mut document = Document::new(
                Origin { source: "--create-namespace".into(), line: 1 },
                json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}),
            );
            document.share();
            self.documents.push(document);
        }
    }

    /// Has `helm`, `kustomize` and a post-renderer killed if they still run at this time.
    pub fn set_deadline(&mut self, deadline: std::time::Instant) {
        self.bounds.deadline = Some(deadline);
    }

    /// Leaves every hook out of the package, as `helm template --no-hooks` does.
    pub fn drop_hooks(&mut self) {
        self.drops_hooks = true;
    }

    /// The namespace that holds the release's bundles.
    pub fn home<'a>(&'a self, release: &'a ReleaseId) -> &'a str {
        let of_account = self.account.as_ref().map(|account| &*account.namespace);
        release.namespace().or(of_account).unwrap_or(trimtab_object::names::SYSTEM_NAMESPACE)
    }

    /// The release of this name, if the input's namespace and account suit it.
    pub fn release(&self, name: &str, namespace: &str) -> Result<ReleaseId, Error> {
        let id = ReleaseId::of_deployment(name).map_err(Error)?;
        let Some(own) = id.namespace() else { return Ok(id) };
        if own != namespace {
            return Err(Error(format!("{id} can hold only objects in {own}, not in {namespace}")));
        }
        match self.account.as_ref().filter(|account| account.namespace != own) {
            Some(Account { namespace, name, .. }) => Err(Error(format!(
                "{id} can act only as a service account in {own}, not as {namespace}/{name}"
            ))),
            None => Ok(id),
        }
    }

    /// The objects that have been added so far.
    pub fn objects(&self) -> impl Iterator<Item = &Value> {
        self.documents.iter().map(|document| &document.object)
    }

    /// Takes these labels off each object that has been added.
    pub fn remove_labels(&mut self, keys: &[&str]) {
        let labels = self.documents.iter_mut().filter_map(|document| {
            document.object.pointer_mut("/metadata/labels")?.as_object_mut()
        });
        labels.for_each(|labels| labels.retain(|key, _| !keys.contains(&key.as_str())));
    }

    /// The names of the sources, joined by commas, and their objects.
    pub fn into_objects(self) -> (String, Vec<Value>) {
        (
            self.sources.join(", "),
            self.documents.into_iter().map(|document| document.object).collect(),
        )
    }

    /// Stands for all that has been added and set so far.
    pub fn fingerprint(&self) -> impl serde::Serialize {
        (&self.digests, &self.rules.for_objects, &self.account, &self.namespaces, self.drops_hooks)
    }

    /// The digest of the manifests, the patches and the rules, before any chart has been added.
    pub fn other_inputs(&self) -> String {
        Digest::of_json(&(&self.digests, &self.rules.for_objects)).to_string()
    }

    /// The rules and the account, with no manifests, for another revision of the same release.
    pub fn settings(&self) -> Self {
        let mut rules = self.rules.clone();
        // They were written for other objects, so they need not select any.
        rules.shared = usize::MAX;
        Self {
            rules,
            provenance: self.provenance,
            record_labels: self.record_labels.clone(),
            account: self.account.clone(),
            bounds: self.bounds.clone(),
            ..Self::default()
        }
    }

    /// Gives the regular object of this identity another manifest, or takes it out. An object that names no
    /// namespace is in `namespace`.
    pub fn replace(&mut self, key: &Key, namespace: &str, manifest: Option<&Value>) {
        self.documents.retain_mut(|Document { object, .. }| {
            let own = Some(object.text("metadata.namespace")).filter(|own| !own.is_empty());
            let is_meant = key.name() == object.text("metadata.name")
                && *key.kind() == GroupKind::of(object)
                && key.namespace().is_none_or(|named| named == own.unwrap_or(namespace))
                && object.annotation(trimtab_object::manifest::HELM_HOOK).is_none();
            !is_meant || manifest.map(|manifest| object.clone_from(manifest)).is_some()
        });
    }

    /// Has every object written as `account`, and keeps the bundles in its namespace.
    pub fn set_account(&mut self, account: Account) {
        self.account = Some(account);
    }

    /// What a rules file holds, once it has been checked.
    pub fn rules_in(path: &Path) -> Result<Value, Error> {
        let (source, mut input) = (path.display().to_string(), Self::new());
        let bytes = input.read(&source, files::open(path)?)?;
        let mut documents = input.parse(&source, &bytes)?;
        Rules::new(documents.clone())?;
        Ok(documents.pop().map_or(json!({}), |(_, rules)| rules))
    }

    /// Reads the file of `--rules`.
    pub fn set_rules(&mut self, path: &Path) -> Result<(), Error> {
        self.read_rules(&path.display().to_string(), files::open(path)?)
    }

    /// Has every rule and setting that [`set_rules`](Self::set_rules) does not give go back to its default.
    pub fn reset_rules(&mut self) {
        self.provenance = Provenance::Complete;
    }

    /// Gives the release's records these labels, besides those of the rules.
    pub fn set_record_labels(&mut self, labels: RecordLabels) {
        self.record_labels = labels;
    }

    /// Says that the first `count` rules are shared with other releases, so they need not select any object.
    pub fn share_rules(&mut self, count: usize) {
        self.rules.shared = count;
    }

    pub fn keeps_generated(&self) -> bool {
        self.rules.keep_generated == Some(true)
    }

    pub fn omits_rules(&self) -> bool {
        self.provenance == Provenance::Omitted
    }

    /// Takes the rules that the release was last applied with.
    pub fn keep_rules(&mut self, rules: &Value, author: Option<Authorship>) -> Result<(), Error> {
        let origin = Origin { source: "the stored rules".into(), line: 1 };
        self.rules = Rules::new(vec![(origin, rules.clone())])?;
        (self.provenance, self.rules_author) = (Provenance::Stored, author);
        Ok(())
    }

    /// The documents of a file that holds no manifests.
    pub fn documents(source: &str, reader: impl Read) -> Result<Vec<Value>, Error> {
        reading::documents(source, reader)
    }

    pub fn read_rules(&mut self, source: &str, reader: impl Read) -> Result<(), Error> {
        let documents = self.read_documents(source, reader)?;
        self.warnings.extend(documents.is_empty().then(|| format!("{source} holds no rules")));
        self.rules = Rules::new(documents)?;
        // The fingerprint has the rules' content, not the file's digest, so that it stays the same
        // once they are the stored ones.
        self.digests.pop();
        if self.omits_rules() {
            self.provenance = Provenance::Given;
        }
        Ok(())
    }

    fn read(&mut self, source: &str, reader: impl Read) -> Result<Vec<u8>, Error> {
        let bytes = reading::read(source, reader, &mut self.budget)?;
        self.digests.push(Digest::of(&bytes).to_string());
        Ok(bytes)
    }

    fn parse(&mut self, source: &str, bytes: &[u8]) -> Result<Vec<(Origin, Value)>, Error> {
        reading::parse(source, bytes, &mut self.budget, &mut self.warnings)
    }

    fn add_object(&mut self, origin: Origin, mut object: Value) -> Result<(), Error> {
        if !object.is_object() {
            return Err(
                origin.error("this document is not an object with apiVersion, kind and metadata")
            );
        }
        if is_list(&object) {
            let item_kind = object.text("kind").strip_suffix("List").unwrap_or_default().to_owned();
            let items = object["items"].take();
            for mut item in serde_json::from_value::<Vec<Value>>(items).unwrap_or_default() {
                // The items of a typed list, as the API server writes one, leave these out.
                if item.is_object() && !item_kind.is_empty() && item["kind"].is_null() {
                    item["kind"] = item_kind.as_str().into();
                    item["apiVersion"] = object["apiVersion"].clone();
                }
                self.add_object(origin.clone(), item)?;
            }
            return Ok(());
        }
        if object["apiVersion"].is_null()
            && object["kind"].is_null()
            && object["metadata"].is_null()
        {
            return Err(origin.error("this document has no apiVersion, kind or metadata. If it holds a chart's values, pass it with --values"));
        }
        if object.text("apiVersion").starts_with("kustomize.config.k8s.io/") {
            return Err(origin.error("this is a kustomization. Pass its folder with -k"));
        }
        if self.documents.len() >= limits::OBJECTS {
            return Err(
                origin.error(format!("a release holds at most {} objects", limits::OBJECTS))
            );
        }
        self.documents.push(Document::new(origin, object));
        Ok(())
    }
}

/// Whether `object` only wraps other objects. A custom kind may end in `List` too, and have `items`
/// of its own: such a resource has a name, and its items are no objects.
fn is_list(object: &Value) -> bool {
    let has_name = |value: &Value| !value.text("metadata.name").is_empty();
    let items = object.items("items");
    let wraps_objects = !items.is_empty() && items.iter().all(has_name);
    let kind = GroupKind::of(object);
    kind.kind.ends_with("List")
        && matches!(object.get("items"), Some(Value::Array(_) | Value::Null))
        && (!has_name(object) || wraps_objects || kinds::of(&kind).built_in)
}

#[cfg(test)]
mod tests;
