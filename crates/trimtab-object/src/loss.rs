//! What lies behind an object, and would suffer if it were deleted or written.

use serde_json::Value;

use crate::{
    digest::Digest,
    json::Fields,
    key::{GroupKind, Key},
    kinds::{
        self, Contains,
        schema::{Narrowing, Service},
    },
    managed_fields::{FieldPath, Managers},
    manifest::{KeepMark, Manifest},
    names::mark,
};

/// An object that would be deleted along with its Namespace or its CRD.
#[derive(Clone, Debug)]
pub struct Contained {
    pub key: Key,
    pub uid: String,
    /// Whether trimtab wrote it, for any release.
    pub written_by_us: bool,
    pub release: Option<String>,
    pub is_marked_to_keep: bool,
    /// The kind and name of each of its owners.
    pub owners: Vec<(GroupKind, String)>,
}

fn key_of(kind: &GroupKind, object: &Value) -> Key {
    Key::new(kind.clone(), object.at("metadata.namespace").as_str(), object.text("metadata.name"))
}

fn is_terminating(object: &Value) -> bool {
    !object.at("metadata.deletionTimestamp").is_null()
}

impl Contained {
    /// `None` if `object` is being deleted anyway, or is nobody's data. In a Namespace, an owner is
    /// listed in place of its dependents.
    pub fn new(holder: Contains, kind: &GroupKind, object: &Value) -> Option<Self> {
        let rules = kinds::of(kind);
        let owner =
            |reference: &Value| (GroupKind::of(reference), reference.text("name").to_owned());
        let held = Self {
            key: key_of(kind, object),
            uid: object.text("metadata.uid").to_owned(),
            written_by_us: Managers::of(object).ours().is_some(),
            release: object.label(mark::GROUP).map(str::to_owned),
            is_marked_to_keep: !KeepMark::on(object).is_empty(),
            owners: object.items("metadata.ownerReferences").iter().map(owner).collect(),
        };
        let is_derived = rules.is_generated(held.key.name())
            || kinds::is_ephemeral_claim(kind, object)
            || holder == Contains::Namespace
                && !held.owners.is_empty()
                && rules.contains == Contains::Nothing;
        (!is_terminating(object) && (held.written_by_us || !is_derived)).then_some(held)
    }
}

/// What writing a manifest over a live object would destroy.
#[derive(Clone, Debug)]
pub enum Impact {
    /// Nothing, and no other object had to be read to know that.
    None,
    /// The resources that do not fit a CRD's new schema or versions.
    Resources(Vec<Misfit>),
    /// The claims of the Pods that a workload would lose.
    Claims {
        by_update: Vec<Contained>,
        /// A replacement keeps no count that the manifest does not have.
        by_replacement: Result<Vec<Contained>, String>,
    },
    /// A Secret's keys whose values an adoption would change or remove, and those that only a
    /// replacement would.
    Keys { overwritten: Vec<String>, others: Vec<String> },
}

/// A custom resource that does not fit its CRD's new schema or versions.
#[derive(Clone, Debug)]
pub struct Misfit {
    pub key: Key,
    pub uid: String,
    pub release: Option<String>,
    pub digest: Option<Digest>,
    pub fields: Vec<LostField>,
    /// If the version that the resource is written in is no longer served: that version, and how
    /// the resource could still be read.
    pub unserved: Option<(String, Service)>,
}

#[derive(Clone, Debug)]
pub struct LostField {
    /// Its keys, with `*` for the items of a list.
    pub path: Vec<String>,
    /// Whether trimtab alone has set it, from a manifest.
    pub is_ours: bool,
}

impl Misfit {
    pub fn new(kind: &GroupKind, resource: &Value, narrowing: &Narrowing<'_>) -> Option<Self> {
        let managers = Managers::of(resource);
        let field = |path: Vec<String>| {
            let start = FieldPath::of_names(
                path.iter().map(String::as_str).take_while(|name| *name != "*"),
            );
            let is_ours = managers.we_cover(&start) && managers.owner(&start).is_none();
            LostField { path, is_ours }
        };
        let api_version = format!("{}/{}", kind.group, narrowing.version);
        let is_unserved = match narrowing.service {
            Service::SameVersion => false,
            Service::OtherVersions => managers
                .entries
                .iter()
                .any(|entry| entry.api_version == api_version && entry.subresource.is_empty()),
            Service::NotAtAll => true,
        };
        let misfit = Self {
            key: key_of(kind, resource),
            uid: resource.text("metadata.uid").to_owned(),
            release: resource.label(mark::GROUP).map(str::to_owned),
            digest: resource.annotation(mark::DIGEST).and_then(|digest| digest.parse().ok()),
            fields: narrowing.lost_fields(resource).into_iter().map(field).collect(),
            unserved: is_unserved.then(|| (narrowing.version.to_owned(), narrowing.service)),
        };
        (!is_terminating(resource) && (is_unserved || !misfit.fields.is_empty())).then_some(misfit)
    }
}

impl Impact {
    /// The impact of adopting an object whose `field` holds secret values. `wanted` is what would
    /// be sent.
    pub fn of_adoption(field: &str, live: &Value, wanted: &Value, manifest: &Manifest) -> Self {
        let mut managers = Managers::of(live);
        if !manifest.controls.shared {
            managers.succeed_installers(manifest.rules, &manifest.api_version, &[]);
        }
        let (mut overwritten, mut others) = (Vec::new(), Vec::new());
        let values = live[field].as_object().into_iter().flatten();
        for (key, _) in values.filter(|(key, value)| **value != "" && **value != wanted[field][key])
        {
            let path = FieldPath::of_names([field, key]);
            let is_overwritten = match wanted[field].get(key) {
                Some(new) => new != "",
                None => managers.we_cover(&path) && managers.owner(&path).is_none(),
            };
            if is_overwritten { &mut overwritten } else { &mut others }
                .push(format!("{field}.{key}"));
        }
        Self::Keys { overwritten, others }
    }
}

/// The Pods of a workload.
#[derive(Clone, Debug, Default)]
pub struct Pods {
    pub count: i64,
    /// Each object that one of them needs, with that Pod's name.
    pub needs: std::collections::HashMap<Key, String>,
}

impl Pods {
    pub fn add(&mut self, pod: Value) {
        let name = pod.text("metadata.name").to_owned();
        self.count += 1;
        for key in kinds::used_by(pod) {
            self.needs.entry(key).or_insert_with(|| name.clone());
        }
    }
}
