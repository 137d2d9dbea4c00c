//! A revision's objects, read from wherever they are stored and given their identities.

mod name;
mod search;
mod source;

use std::{collections::HashMap, sync::Arc};

pub use name::ObjectName;
pub(crate) use search::Found;
pub use search::{Findings, Kinds};
use source::Listed;
pub use source::{Problem, Source, Sources};
use trimtab_object::{
    catalog::Catalog,
    digest::Digest,
    json,
    key::{GroupKind, Key},
    kinds::{self, Rank},
    live::{Checks, Probes, Target},
    manifest::Manifest,
};

use crate::api::{CollisionProtection, Phase, RevisionContent, Run};

/// One object of one revision.
#[derive(Debug)]
pub struct Item {
    pub key: Key,
    pub manifest: Arc<Manifest>,
    pub rank: Rank,
    pub(crate) protection: CollisionProtection,
    /// The assertions that replace the built-in rules of readiness.
    pub checks: Option<Arc<Checks>>,
    /// The workloads of this revision that the object, such as a webhook, sends requests to.
    pub(crate) backends: Vec<Key>,
    /// The user as whom the object is read and written, if the revision has a service account.
    pub user: Option<Arc<str>>,
}

impl Item {
    pub fn object(&self) -> serde_json::Value {
        self.manifest.object(self.key.namespace())
    }

    pub fn target(&self) -> Target<'_> {
        Target { manifest: &self.manifest, checks: self.checks.as_deref() }
    }

    /// Whether the object is the CRD of `kind`.
    pub fn defines(&self, kind: &GroupKind) -> bool {
        self.manifest.defines.as_ref().is_some_and(|defined| defined.kind == *kind)
    }

    /// Whether the object's readiness cannot be judged from its metadata alone.
    pub fn needs_full_object(&self) -> bool {
        self.checks.is_some() || self.manifest.rules.readiness.is_some()
    }
}

#[derive(Debug)]
pub struct PhaseContent {
    pub name: Arc<str>,
    /// In the order of writing. Empty if there is a problem.
    pub items: Vec<Arc<Item>>,
    /// The digest of its objects, or why they cannot be read.
    pub digest: Result<String, Problem>,
}

impl PhaseContent {
    fn with_items(&self, items: Vec<Arc<Item>>) -> Self {
        Self { name: Arc::clone(&self.name), items, digest: self.digest.clone() }
    }
}

/// A revision's objects, by phase and by key.
#[derive(Debug, Default)]
pub struct Content {
    pub phases: Vec<PhaseContent>,
    /// Each object's item and the index of its phase. Of several items with one key, this has the
    /// one that is no hook, or else the first.
    index: HashMap<Key, (usize, Arc<Item>)>,
    /// The other hooks that have the same key as an item in `index`.
    same_key_hooks: HashMap<Key, Vec<(usize, Arc<Item>)>>,
    crds: Vec<Arc<Item>>,
    /// The bytes that the outcomes of the revision's runs take in a status.
    pub(crate) run_bytes: usize,
    /// If there has been a search, what it found or why it failed.
    pub found: Option<Result<Found, String>>,
}

impl Content {
    pub fn new(spec: &RevisionContent, sources: &Sources, catalog: &Catalog) -> Self {
        let listed: Vec<_> = spec.phases().iter().map(|phase| sources.read(phase)).collect();
        let all = listed.iter().flatten().flatten().map(|listed| Arc::clone(&listed.manifest));
        let mut resolver = Resolver::new(spec, catalog, all.collect());
        let mut content = Self::default();
        for (phase, listed) in spec.phases().iter().zip(listed) {
            let read =
                listed.and_then(|listed| Ok((digest(&listed), resolver.items(phase, listed)?)));
            let read = read.and_then(|(digest, items)| Ok((digest, content.add(items)?)));
            let (digest, items) = read.map_or_else(
                |error| (Err(error), Vec::new()),
                |(digest, items)| (Ok(digest), items),
            );
            content.phases.push(PhaseContent { name: phase.name.as_str().into(), items, digest });
        }
        content
    }

    /// The phases of a revision that may not be read at all.
    pub fn refused(spec: &RevisionContent, why: &str) -> Self {
        let phase = |phase: &Phase| PhaseContent {
            name: phase.name.as_str().into(),
            items: Vec::new(),
            digest: Err(Problem::Invalid(why.to_owned())),
        };
        Self { phases: spec.phases().iter().map(phase).collect(), ..Self::default() }
    }

    /// Like [`filtered`](Self::filtered), at a cost that follows the keys, not the content. An
    /// object has only the entry of [`find`](Self::find).
    pub fn only<'a>(&self, keys: impl IntoIterator<Item = &'a Key>) -> Self {
        let phases = self.phases.iter().map(|phase| phase.with_items(Vec::new())).collect();
        let mut content = Self { phases, crds: self.crds.clone(), ..Self::default() };
        for (at, item) in keys.into_iter().filter_map(|key| self.find(key)) {
            let Some(phase) = content.phases.get_mut(at) else { continue };
            phase.items.push(Arc::clone(item));
            content.index.insert(item.key.clone(), (at, Arc::clone(item)));
        }
        content
    }

    fn add(&mut self, items: Vec<Item>) -> Result<Vec<Arc<Item>>, Problem> {
        let phase = self.phases.len();
        let mut added = Vec::with_capacity(items.len());
        for item in items.into_iter().map(Arc::new) {
            let is_hook = |item: &Item| item.manifest.controls.hook.is_some();
            let mut entry = (phase, Arc::clone(&item));
            let is_repeated = self.listings(&item.key).any(|(at, earlier)| {
                earlier.manifest.digest == item.manifest.digest && (at == phase || !is_hook(&item))
            });
            match self.index.get_mut(&item.key) {
                None => drop(self.index.insert(item.key.clone(), entry)),
                Some(_) if is_repeated => continue,
                Some((_, first)) if !is_hook(first) && !is_hook(&item) => {
                    return Err(Problem::Invalid(format!(
                        "{} is listed twice, with different content",
                        item.key
                    )));
                }
                Some(first) => {
                    if !is_hook(&item) {
                        std::mem::swap(first, &mut entry);
                    }
                    self.same_key_hooks.entry(item.key.clone()).or_default().push(entry);
                }
            }
            self.crds.extend(item.manifest.defines.is_some().then(|| Arc::clone(&item)));
            self.run_bytes += if item.manifest.runs_once { Run::size(&item.key) } else { 0 };
            added.push(item);
        }
        Ok(added)
    }

    /// The same phases, with only some of their objects. [`find`](Self::find) still knows all.
    pub fn filtered(&self, keep: impl Fn(&Item) -> bool) -> Self {
        let narrowed = |phase: &PhaseContent| {
            phase.with_items(phase.items.iter().filter(|item| keep(item)).cloned().collect())
        };
        let mut found = self.found.clone();
        found.iter_mut().flatten().for_each(|found| found.items.retain(|item| keep(item)));
        Self {
            phases: self.phases.iter().map(narrowed).collect(),
            index: self.index.clone(),
            same_key_hooks: self.same_key_hooks.clone(),
            crds: self.crds.clone(),
            run_bytes: self.run_bytes,
            found,
        }
    }

    /// Every entry of this identity, with its phase. The first is the one of [`find`](Self::find).
    pub fn listings(&self, key: &Key) -> impl Iterator<Item = (usize, &Arc<Item>)> + use<'_> {
        let same_key_hooks = self.same_key_hooks.get(key).into_iter().flatten();
        self.index.get(key).into_iter().chain(same_key_hooks).map(|(phase, item)| (*phase, item))
    }

    /// The object of this identity and the index of its phase. A hook yields to any other object.
    pub fn find(&self, key: &Key) -> Option<(usize, &Arc<Item>)> {
        self.index.get(key).map(|(phase, item)| (*phase, item))
    }

    pub(crate) fn crd_of(&self, kind: &GroupKind) -> Option<&Arc<Item>> {
        self.crds.iter().find(|crd| crd.defines(kind))
    }

    pub fn lists(&self, key: &Key) -> bool {
        self.index.contains_key(key)
    }

    /// Like [`lists`](Self::lists), but not of an object that a search has found.
    pub(crate) fn has_manifest_of(&self, key: &Key) -> bool {
        self.find(key).is_some_and(|(phase, _)| phase < self.phases.len())
    }

    pub fn items(&self) -> impl Iterator<Item = &Arc<Item>> {
        self.phases.iter().flat_map(|phase| &phase.items).chain(self.found_items())
    }

    pub fn problem(&self) -> Option<&Problem> {
        self.phases.iter().find_map(|phase| phase.digest.as_ref().err())
    }
}

/// Checks that a release in `namespace` may hold this object.
pub fn confine(key: &Key, namespace: &str) -> Result<(), String> {
    let (fault, way_out) = match key.namespace() {
        Some(own) if own == namespace => return Ok(()),
        Some(_) => {
            ("is in another namespace", "Remove its metadata.namespace, give it a release there")
        }
        None => ("is cluster-scoped", "Leave it out (a chart often has a value for that)"),
    };
    Err(format!(
        "{key} {fault}, and a namespaced release holds only objects in its own namespace, {namespace}. {way_out}, or have an administrator apply a cluster-wide release: NAME with no NAMESPACE/"
    ))
}

/// The digest of a phase's objects. It is a stored format, and leaves out all that depends on the
/// cluster.
fn digest(listed: &[Listed]) -> String {
    let mut bytes = Vec::with_capacity(listed.len() * 40);
    for Listed { manifest, .. } in listed {
        bytes.extend(manifest.digest.as_bytes());
        bytes.extend(manifest.namespace.as_deref().unwrap_or_default().bytes().chain([0]));
    }
    Digest::of(bytes).to_string()
}

/// Turns manifests into items, by giving each its namespace, rank, probes and backends.
struct Resolver<'a> {
    spec: &'a RevisionContent,
    catalog: &'a Catalog,
    /// The kinds that the revision defines, and whether each is namespaced.
    defined: HashMap<GroupKind, bool>,
    probes: Probes<'a>,
    all: Vec<Arc<Manifest>>,
    user: Option<Arc<str>>,
}

impl<'a> Resolver<'a> {
    fn new(spec: &'a RevisionContent, catalog: &'a Catalog, all: Vec<Arc<Manifest>>) -> Self {
        let defined = all.iter().filter_map(|manifest| manifest.defines.as_deref());
        Self {
            spec,
            catalog,
            defined: defined
                .map(|definition| (definition.kind.clone(), definition.namespaced))
                .collect(),
            probes: Probes::new(spec.progression_probes.as_deref().unwrap_or_default()),
            user: spec.service_account.as_ref().map(|account| account.user().into()),
            all,
        }
    }

    fn items(&mut self, phase: &Phase, listed: Vec<Listed>) -> Result<Vec<Item>, Problem> {
        let mut items = Vec::with_capacity(listed.len());
        for Listed { manifest, protection, assertions } in listed {
            let key = self.key(&manifest)?;
            if let Some(namespace) = &self.spec.record_namespace {
                confine(&key, namespace).map_err(Problem::Invalid)?;
            }
            if let Some((account, sustains)) =
                self.spec.service_account.as_ref().zip(manifest.rules.sustains)
                && manifest.controls.policy.allows(trimtab_plan::Action::Delete)
                && manifest.controls.deletion == Default::default()
                && sustains(&manifest.object(key.namespace()), account)
            {
                return Err(Problem::Invalid(format!(
                    "the release's own account needs {key}, so its teardown could not finish. Move that to another release"
                )));
            }
            let checks = self.probes.checks(&manifest, &assertions);
            let protection =
                protection.or(phase.collision_protection).or(self.spec.collision_protection);
            let is_own = self.defined.contains_key(&manifest.kind);
            items.push(Item {
                checks: checks
                    .map_err(|problem| Problem::Invalid(format!("a probe of {key}: {problem}")))?,
                rank: if is_own { Rank::OwnResource } else { manifest.rules.rank },
                protection: protection.unwrap_or_default(),
                backends: self.backends(&manifest),
                user: self.user.clone(),
                key,
                manifest,
            });
        }
        let weight = |item: &Item| item.manifest.controls.hook.as_ref().map(|hook| hook.weight);
        items.sort_by(|a, b| {
            (weight(a), a.rank).cmp(&(weight(b), b.rank)).then_with(|| match weight(a) {
                Some(_) => a.key.name().cmp(b.key.name()),
                None => std::cmp::Ordering::Equal,
            })
        });
        Ok(items)
    }

    fn key(&self, manifest: &Manifest) -> Result<Key, Problem> {
        let served = self.catalog.get(&manifest.kind).map(|resource| resource.namespaced);
        let known = served.or_else(|| self.defined.get(&manifest.kind).copied());
        let namespace = manifest.namespace.as_deref().or(self.spec.default_namespace.as_deref());
        if known == Some(true) && namespace.is_none() {
            return Err(Problem::Invalid(format!(
                "{} {} has no namespace: set its metadata.namespace, or the revision's defaultNamespace",
                manifest.kind.kind, manifest.name
            )));
        }
        // Nothing is written to a kind that is not served, so a guess at its scope does no harm.
        let namespaced = known.unwrap_or(!manifest.rules.cluster_scoped);
        Ok(Key::new(manifest.kind.clone(), namespace.filter(|_| namespaced), &manifest.name))
    }

    fn backends(&self, manifest: &Manifest) -> Vec<Key> {
        if manifest.rules.rank != Rank::Interceptor {
            return Vec::new();
        }
        let services = (manifest.rules.backends)(&manifest.object(None));
        let keyed =
            || self.all.iter().filter_map(|manifest| Some((self.key(manifest).ok()?, manifest)));
        let mut workloads = Vec::new();
        for (service, manifest) in keyed().filter(|(key, _)| services.contains(key)) {
            let object = manifest.object(None);
            let selector = kinds::backend_selector(&object);
            let nearby = keyed().filter(|(key, other)| {
                key.namespace() == service.namespace() && other.rules.rank == Rank::Workload
            });
            let selected = nearby.filter(|(_, other)| {
                let object = other.object(None);
                !other.runs_once
                    && other
                        .rules
                        .pod_labels(&object)
                        .is_some_and(|labels| json::contains(labels, selector))
            });
            workloads.extend(selected.map(|(key, _)| key).filter(|_| !json::is_hollow(selector)));
        }
        workloads
    }
}
