//! Sorting manifests into phases. The order of phases and of their objects is a stored format.

use std::collections::BTreeMap;

use serde_json::json;
use trimtab_object::{
    digest::canonical,
    json::Fields,
    key::{GroupKind, Key},
    kinds,
    kinds::{Contains, Rank},
    manifest,
    manifest::{Moment, Occasion},
    names::control,
};
use trimtab_rollout::{
    api::{BundleRef, Phase, RevisionContent, RevisionSource, Run, Template},
    bundle, limits,
    records::Authorship,
};

use crate::{
    Document, Error, Input, Package, Purpose,
    argo::Timing,
    details::Details,
    document::Author,
    identify::{Object, check, confine, identify},
};

const PHASE_LIMIT: usize = 256;

/// Where the CRDs and Namespaces of a chart's templates come, if the chart has hooks that run first.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Layout {
    /// After those hooks, as with Helm.
    #[default]
    HooksFirst,
    /// As in the templates of formats 1 and 2.
    DefinitionsFirst,
}

/// Where a phase comes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Place {
    /// The first definitions, ahead of the hooks that may need them.
    First(i32),
    /// The same, in a template whose other definitions follow those hooks.
    Prerequisites,
    PreHooks,
    /// A wave, and the first rank of one of its phases.
    Wave(i32, Rank),
    PostHooks,
}

impl Place {
    fn name(self) -> String {
        match self {
            Self::Prerequisites => "prerequisites".to_owned(),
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
    /// Whether `stored` may be what this input gives with [`Layout::DefinitionsFirst`], and not otherwise.
    pub(crate) fn may_have_had_definitions_first(&self, stored: &Template) -> bool {
        let is_templated_definition = |document: &Document| {
            document.author == Author::Chart
                && kinds::of(&GroupKind::of(&document.object)).rank == Rank::Definition
                && document.object.annotation(control::SHARED).is_none()
        };
        let is_laid_out_so = matches!(stored.spec.phases(), [first, second, ..]
            if first.name != Place::Prerequisites.name() && second.name == Place::PreHooks.name());
        is_laid_out_so && self.documents.iter().any(is_templated_definition)
    }
    /// Checks the manifests, and makes the release `name` of them. Objects that name no namespace
    /// go to `namespace`. A name of the form `NAMESPACE/NAME` makes a namespaced release.
    pub fn package(mut self, name: &str, namespace: &str) -> Result<Package, Error> {
        let id = &self.release(name, namespace)?;
        let home = self.home(id).to_owned();
        let mut namespaces = std::mem::take(&mut self.namespaces);
        let creates_namespace =
            namespaces.extract_if(.., |listed| id.namespace() == Some(listed)).count() > 0;
        // With only its namespace, an emptied file would read as "delete what was here".
        namespaces.retain(|_| !self.documents.is_empty());
        for name in namespaces {
            self.list_namespace(&name);
        }
        self.rules.apply(&mut self.documents, namespace, &mut self.warnings);
        let notes = self.documents.iter().flat_map(Document::notes);
        let notes = notes.chain(nulls_of_chart(&self.documents)).collect();
        let mut objects = check(self.documents, &mut self.warnings)?;
        objects.retain(|object| !self.drops_hooks || object.timing.is_none());
        let mut objects = identify(objects, namespace, &mut self.warnings)?;
        objects.sort_unstable_by(|(a, one), (b, other)| {
            let (one, other) = (&one.manifest, &other.manifest);
            (one.rules.rank, a, one.digest).cmp(&(other.rules.rank, b, other.digest))
        });
        if let Some(namespace) = id.namespace() {
            confine(&objects, namespace)?;
        }
        let places = arrange(&objects, self.layout);
        if places.is_empty() {
            return Err(Error(format!(
                "{}: no objects. To remove a release, use `trimtab delete`",
                self.sources.join(", ")
            )));
        }

        let runs = objects.iter().filter(|(_, object)| object.manifest.runs_once);
        let bytes = runs.map(|(key, object)| {
            let times = object.timing.map_or(1, |timing| {
                usize::from(timing.before) + usize::from(timing.during) + usize::from(timing.after)
            });
            times * Run::size(key)
        });
        Run::check_size(bytes.sum())
            .map_err(|why| Error(format!("{}: {why}", self.sources.join(", "))))?;
        if places.len() > PHASE_LIMIT {
            return Err(Error(format!(
                "the waves make {} phases: the limit is {PHASE_LIMIT}",
                places.len()
            )));
        }

        let mut phases = Vec::new();
        let mut bundles = Vec::new();
        for (place, objects) in places {
            let packed = bundle::pack(id, objects.into_iter().map(Object::line));
            let references =
                packed.iter().map(|bundle| BundleRef::new(&home, &bundle.name)).collect();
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

        let mut source = RevisionSource::default();
        let mut source_bundles = Vec::new();
        for occasion in Occasion::ALL {
            let hooks = objects.iter().filter(|(_, object)| object.occasions.contains(&occasion));
            for bundle in bundle::pack(id, hooks.map(|(_, object)| object.line())) {
                source
                    .hooks
                    .entry(occasion.as_str().to_owned())
                    .or_default()
                    .push(bundle.name.clone());
                let is_new =
                    !bundles.iter().chain(&source_bundles).any(|known| known.name == bundle.name);
                source_bundles.extend(is_new.then_some(bundle));
            }
        }

        let rules = self.rules;
        let spec = RevisionContent {
            default_namespace: Some(namespace.to_owned()),
            collision_protection: rules.collision_protection,
            service_account: self.account,
            progression_probes: rules.progression_probes.clone(),
            phases: Some(phases.into()),
            record_namespace: id.namespace().map(str::to_owned),
        };
        let template = Template { metadata: None, spec };
        let (chart, details) = (self.chart, self.details);
        let mut package = Package {
            handovers: None,
            id: id.clone(),
            source: RevisionSource { template_hash: template.hash(), chart, ..source },
            source_bundles,
            details: None,
            template,
            bundles,
            settings: Default::default(),
            rules: None,
            omits_rules: false,
            has_secrets: objects
                .iter()
                .any(|(_, object)| object.manifest.rules.secret_field.is_some()),
            purpose: Purpose::Apply,
            membership: None,
            asked: self.asked,
            authorship: self.rules_author.unwrap_or(Authorship::Caller),
            creates_namespace,
            rollback_to: None,
            warnings: self.warnings,
            notes,
            adoption: None,
        };
        package.set_rules(&rules, self.provenance);
        package.add_record_labels(&self.record_labels);
        if let Some(details) = details {
            let (warnings, remarks) = (package.warnings.clone(), package.notes.clone());
            package.set_details(Details { warnings, remarks, ..details })?;
        }
        Ok(package)
    }
}

/// One note for all the nulls that a chart has rendered, since its user cannot mend them.
fn nulls_of_chart(documents: &[Document]) -> Option<String> {
    let of_chart = documents.iter().filter(|document| document.author == Author::Chart);
    let mut having = of_chart.filter_map(|document| {
        let field = manifest::nulls(&document.object, 1).pop()?;
        Some(format!("{}: {field}", manifest::describe(&document.object)))
    });
    let first = having.next()?;
    Some(match having.count() {
        0 => format!("the chart renders nulls, which are not sent, such as in {first}"),
        more => format!(
            "the chart renders nulls in {} objects, which are not sent, such as in {first}",
            more + 1
        ),
    })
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
        if !nulls.is_empty() && self.author == Author::User {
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

/// Sorts objects into phases. `sorted` are in the order of writing.
fn arrange(sorted: &[(Key, Object)], layout: Layout) -> BTreeMap<Place, Vec<&Object>> {
    let plain = sorted
        .iter()
        .map(|(_, object)| &object.manifest.controls)
        .filter(|controls| controls.hook.is_none());
    let first_wave = plain.map(|controls| controls.wave).min().unwrap_or(0);

    let pre_hooks =
        sorted.iter().filter(|(_, object)| object.timing.is_some_and(|timing| timing.before));
    let pre_hooks = Vec::from_iter(pre_hooks.map(|(key, _)| key));
    // Helm changes no template's object before those hooks have run. What they cannot be made without stays ahead.
    let follows_hooks = |Object { manifest, author, timing, .. }: &Object| {
        let is_needed_by = |hook: &&Key| {
            manifest.defines.as_ref().is_some_and(|definition| definition.kind == *hook.kind())
                || manifest.rules.contains == Contains::Namespace
                    && hook.namespace() == Some(&manifest.name)
        };
        layout == Layout::HooksFirst
            && *author == Author::Chart
            && timing.is_none()
            && manifest.rules.rank == Rank::Definition
            && !manifest.controls.shared
            && !pre_hooks.is_empty()
            && !pre_hooks.iter().any(is_needed_by)
    };
    let first = match sorted.iter().any(|(_, object)| follows_hooks(object)) {
        true => Place::Prerequisites,
        false => Place::First(first_wave),
    };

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
                && !follows_hooks(object)
                && (controls.shared || controls.wave == first_wave) =>
            {
                add(first);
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
