//! Sorting manifests into phases. The order of phases and of their objects is a stored format.

use std::collections::{BTreeMap, HashMap, HashSet, hash_map};

use serde_json::json;
use trimtab_object::{
    digest::canonical,
    json::Fields,
    key::{GroupKind, Key},
    kinds::{self, Rank},
    manifest::{self, Manifest, Moment},
};

use super::{Document, Error, Input, Origin, Package, Purpose, argo::Timing, spelling};
use crate::{
    SYSTEM_NAMESPACE,
    api::{self, BundleRef, Entry, Phase, RevisionContent, Run, Template},
    bundle::{self, Bundle},
    limits,
};

const PHASE_LIMIT: usize = 256;

struct Object {
    origin: Origin,
    manifest: Manifest,
    entry: Entry,
    /// When it runs, if it is a hook.
    timing: Option<Timing>,
}

/// Where a phase comes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Place {
    /// The first definitions, ahead of the hooks that may need them.
    First(i32),
    PreHooks,
    /// A wave, and the first rank of one of its phases.
    Wave(i32, Rank),
    PostHooks,
}

impl Place {
    fn name(self) -> String {
        match self {
            Self::PreHooks => Moment::Pre.phase().to_owned(),
            Self::PostHooks => Moment::Post.phase().to_owned(),
            Self::First(wave) => Self::Wave(wave, Rank::Definition).name(),
            Self::Wave(0, rank) => rank.phase().to_owned(),
            Self::Wave(wave @ 1.., rank) => format!("wave-{wave}-{}", rank.phase()),
            Self::Wave(wave, rank) => {
                format!("wave-minus-{}-{}", wave.unsigned_abs(), rank.phase())
            }
        }
    }
}

impl Input {
    /// Checks the manifests, and makes the release `name` of them. Objects that name no namespace
    /// go to `namespace`.
    pub fn package(mut self, name: &str, namespace: &str) -> Result<Package, Error> {
        if !api::is_group_name(name) {
            return Err(Error(format!(
                "{name:?} cannot name a release: use at most 52 lower-case letters, digits and \
                 hyphens, and start with a letter"
            )));
        }
        self.rules.apply(&mut self.documents, namespace, &mut self.warnings);
        let notes = self.documents.iter().flat_map(Document::notes).collect();
        let objects = check(self.documents, &mut self.warnings)?;
        if objects.is_empty() {
            return Err(Error(format!(
                "{}: no objects. To remove a release, use `trimtab delete`",
                self.sources.join(", ")
            )));
        }
        let objects = identify(objects, namespace)?;
        let runs = objects.iter().filter(|(_, object)| object.manifest.runs_once);
        let bytes = runs.map(|(key, object)| {
            let times = object.timing.map_or(1, |it| {
                usize::from(it.before) + usize::from(it.during) + usize::from(it.after)
            });
            times * Run::size(key)
        });
        Run::check_size(bytes.sum())
            .map_err(|why| Error(format!("{}: {why}", self.sources.join(", "))))?;
        let places = arrange(&objects);
        if places.len() > PHASE_LIMIT {
            return Err(Error(format!(
                "the waves make {} phases: the limit is {PHASE_LIMIT}",
                places.len()
            )));
        }

        let mut phases = Vec::new();
        let mut bundles = Vec::new();
        for (place, objects) in places {
            let packed = bundle::pack(name, objects.into_iter().map(Object::line));
            let reference = |bundle: &Bundle| BundleRef {
                namespace: Some(
                    self.account
                        .as_ref()
                        .map_or(SYSTEM_NAMESPACE, |account| &account.namespace)
                        .to_owned(),
                ),
                name: bundle.name.clone(),
            };
            let references = packed.iter().map(reference).collect();
            phases.push(Phase {
                name: place.name(),
                bundles: Some(references),
                ..Phase::default()
            });
            bundles.extend(packed);
        }
        // Hooks that run both before and after can fill two phases alike.
        bundles.sort_by(|a, b| a.name.cmp(&b.name));
        bundles.dedup_by(|a, b| a.name == b.name);

        let rules = self.rules;
        let settings = [
            ("mode", json!(rules.mode)),
            ("guardData", json!(rules.guard_data)),
            ("progressDeadlineMinutes", json!(rules.progress_deadline_minutes)),
            ("revisionHistoryLimit", json!(rules.revision_history_limit)),
        ];
        let settings = settings.into_iter().filter(|(_, value)| !value.is_null());
        let spec = RevisionContent {
            default_namespace: Some(namespace.to_owned()),
            collision_protection: rules.collision_protection,
            service_account: self.account,
            progression_probes: rules.progression_probes,
            phases: Some(phases.into()),
        };
        Ok(Package {
            name: name.to_owned(),
            template: Template { metadata: None, spec },
            bundles,
            settings: settings.map(|(key, value)| (key.to_owned(), value)).collect(),
            has_secrets: objects.values().any(|it| it.manifest.rules.secret_field.is_some()),
            purpose: Purpose::Apply,
            warnings: self.warnings,
            notes,
        })
    }
}

impl Document {
    fn notes(&self) -> Vec<String> {
        let object = &self.object;
        let rules = kinds::of(&GroupKind::of(object));
        let mut nulls = manifest::nulls(object, limits::WARNINGS + 1);
        if let Some(last) = nulls.get_mut(limits::WARNINGS) {
            "and more".clone_into(last);
        }
        let mut notes = Vec::new();
        if !nulls.is_empty() {
            let unless = if rules.built_in { "" } else { ", unless the schema allows them" };
            notes.push(format!("nulls are not sent{unless}: {}", nulls.join(", ")));
        }
        if rules.cluster_scoped && !object.text("metadata.namespace").is_empty() {
            notes.push("its namespace is ignored, because its kind has none".to_owned());
        }
        notes
            .iter()
            .map(|note| format!("{}: {}: {note}", self.origin, manifest::describe(object)))
            .collect()
    }
}

fn check(documents: Vec<Document>, warnings: &mut Vec<String>) -> Result<Vec<Object>, Error> {
    let mut objects = Vec::with_capacity(documents.len());
    for mut document in documents {
        let name = manifest::describe(&document.object);
        let mut notes = spelling::slips(&document.object);
        let argo = document.translate_argo_hook(&mut notes);
        let Document { origin, object, entry } = document;
        let mut changes = Vec::new();
        // What is skipped need not be valid here: such hooks often have a `generateName`.
        if argo != Some(Timing::default()) {
            let manifest = Manifest::new(object, &mut changes)
                .map_err(|it| origin.error(format!("{name}: {it}")))?;
            let timing = argo.or(manifest.controls.hook.as_ref().map(|hook| Timing {
                before: hook.has(Moment::Pre),
                during: false,
                after: hook.has(Moment::Post),
            }));
            if timing == Some(Timing::default()) {
                changes = vec!["skipped, because test and delete hooks are not run".to_owned()];
            } else {
                objects.push(Object { origin: origin.clone(), manifest, entry, timing });
            }
        }
        changes.dedup();
        warnings.extend(
            notes
                .iter()
                .chain(&changes)
                .take(limits::WARNINGS)
                .map(|note| format!("{origin}: {name}: {note}")),
        );
    }
    Ok(objects)
}

/// Finds the objects that are listed twice, as far as their scope is known without a cluster.
fn identify(objects: Vec<Object>, default_namespace: &str) -> Result<HashMap<Key, Object>, Error> {
    let defined = objects.iter().filter_map(|object| object.manifest.defines.as_deref());
    let cluster_scoped: HashSet<GroupKind> = defined
        .filter(|definition| !definition.namespaced)
        .map(|definition| definition.kind.clone())
        .collect();
    let mut unique = HashMap::<Key, Object>::with_capacity(objects.len());
    for mut object in objects {
        let manifest = &mut object.manifest;
        let namespaced = !manifest.rules.cluster_scoped && !cluster_scoped.contains(&manifest.kind);
        manifest.namespace = manifest.namespace.take().filter(|_| namespaced);
        let namespace =
            namespaced.then(|| manifest.namespace.as_deref().unwrap_or(default_namespace));
        match unique.entry(Key::new(manifest.kind.clone(), namespace, &manifest.name)) {
            hash_map::Entry::Vacant(entry) => drop(entry.insert(object)),
            hash_map::Entry::Occupied(mut first)
                if first.get().manifest.digest == manifest.digest =>
            {
                // One of them may leave the namespace out. Their order must not decide which is kept.
                let kept = &mut first.get_mut().manifest.namespace;
                *kept = kept.take().or(manifest.namespace.take());
            }
            hash_map::Entry::Occupied(first) => {
                let key = first.key();
                let other = &first.get().origin;
                return Err(object
                    .origin
                    .error(format!("{key} is also at {other}, with different content")));
            }
        }
    }
    Ok(unique)
}

fn arrange(objects: &HashMap<Key, Object>) -> BTreeMap<Place, Vec<&Object>> {
    let mut sorted: Vec<_> = objects.iter().collect();
    sorted.sort_unstable_by_key(|(key, object)| (object.manifest.rules.rank, *key));
    let plain = objects
        .values()
        .map(|object| &object.manifest.controls)
        .filter(|controls| controls.hook.is_none());
    let first_wave = plain.map(|it| it.wave).min().unwrap_or(0);

    let mut places = BTreeMap::<Place, Vec<&Object>>::new();
    for (_, object) in sorted {
        let controls = &object.manifest.controls;
        let rank = object.manifest.rules.rank;
        let in_wave = Place::Wave(
            controls.wave,
            match rank {
                Rank::Definition if object.timing.is_none() => Rank::Definition,
                Rank::Definition | Rank::Referent | Rank::Config => Rank::Referent,
                _ => Rank::Workload,
            },
        );
        let mut add = |place| places.entry(place).or_default().push(object);
        match object.timing {
            Some(Timing { before, during, after }) => {
                let times =
                    [(before, Place::PreHooks), (during, in_wave), (after, Place::PostHooks)];
                times.into_iter().filter(|(runs, _)| *runs).for_each(|(_, place)| add(place));
            }
            None if rank == Rank::Definition
                && (controls.shared || controls.wave == first_wave) =>
            {
                add(Place::First(first_wave));
            }
            None => add(in_wave),
        }
    }
    places
}

impl Object {
    fn line(&self) -> String {
        let mut line = json!(self.entry);
        line["object"] = self.manifest.object(self.manifest.namespace.as_deref());
        canonical(&line)
    }
}
