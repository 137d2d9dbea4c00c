//! The objects of the simulated release, and the templates that are made of them.
//!
//! No two objects share a name, whatever their kinds.

use std::{
    fmt,
    sync::{Arc, LazyLock},
};

use serde_json::{Value, json};
use trimtab_object::{
    catalog::Catalog,
    json::Fields,
    key::{GroupKind, Key},
};

pub const GROUP: &str = "shop";
pub const CONFIGS: [&str; 4] = ["a", "b", "c", "d"];
pub const CLAIM: &str = "data";
pub const SPACE: &str = "space";
/// A claim in [`SPACE`].
pub const INNER: &str = "inner";
pub const CRD: &str = "widgets.example.org";
pub const WIDGET: &str = "mine";
pub const SECRET: &str = "password";
pub const JOB: &str = "migrate";
/// The value of a Job that has a time to live. A case must remove it itself.
pub const SELF_DELETING: u8 = 9;
pub const NAMES: [&str; 11] = ["a", "b", "c", "d", CLAIM, SPACE, INNER, CRD, WIDGET, SECRET, JOB];
/// Objects that an operator makes, each with its owner. The garbage collector deletes them with it.
pub const OWNED: [(&str, &str); 5] = [
    ("claim-of-a", "a"),
    ("claim-of-mine", WIDGET),
    ("note-of-mine", WIDGET),
    ("claim-of-note", "note-of-mine"),
    ("claim-of-widget-1", "widget-1"),
];
/// The fields that a Widget can have. A CRD of value `n` has the first `n + 1`.
pub const FIELDS: [&str; 4] = ["w", "x", "y", "z"];

/// `value` decides a ConfigMap's or a Secret's data, a Job's image, a CRD's fields, and a claim's
/// class, which cannot change.
pub fn manifest(name: &str, value: u8) -> Value {
    let text = value.to_string();
    let (api_version, kind, mut object) = match name {
        SPACE => ("v1", "Namespace", json!({})),
        CRD => {
            let fields = FIELDS
                .iter()
                .take(usize::from(value) + 1)
                .map(|field| (field.to_string(), json!({"type": "string"})));
            let spec = json!({"type": "object", "properties": Value::from_iter(fields)});
            let schema =
                json!({"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}});
            let versions =
                json!([{"name": "v1", "served": true, "storage": true, "schema": schema}]);
            let names = json!({"kind": "Widget", "plural": "widgets"});
            let spec = json!({"group": "example.org", "scope": "Namespaced", "names": names, "versions": versions});
            ("apiextensions.k8s.io/v1", "CustomResourceDefinition", json!({"spec": spec}))
        }
        SECRET => ("v1", "Secret", json!({"data": {"value": format!("AAA{value}")}})),
        JOB if value == SELF_DELETING => {
            ("batch/v1", "Job", json!({"spec": {"image": text, "ttlSecondsAfterFinished": 0}}))
        }
        _ if name == JOB || name.starts_with("job") => {
            ("batch/v1", "Job", json!({"spec": {"image": text}}))
        }
        _ if [CLAIM, INNER].contains(&name) || name.starts_with("claim") => {
            let metadata = json!({"annotations": {"trimtab.dev/replace": "true"}});
            (
                "v1",
                "PersistentVolumeClaim",
                json!({"metadata": metadata, "spec": {"storageClassName": text}}),
            )
        }
        _ if name == WIDGET || name.starts_with("widget") => {
            ("example.org/v1", "Widget", json!({"spec": {FIELDS[usize::from(value)]: "set"}}))
        }
        _ => ("v1", "ConfigMap", json!({"data": {"value": text}})),
    };
    object["apiVersion"] = api_version.into();
    object["kind"] = kind.into();
    object["metadata"]["name"] = name.into();
    if ![SPACE, CRD].contains(&name) {
        let is_inside = name == INNER || name.ends_with("-inside");
        object["metadata"]["namespace"] = if is_inside { SPACE } else { "default" }.into();
    }
    object
}

/// How the names of a stack's hooks begin.
pub const INSTALL_HOOK: &str = "job-setup";
pub const DELETE_HOOK: &str = "job-cleanup";

/// The manifest of one of a stack's hooks.
pub fn hook(name: &str) -> Value {
    let mut object = manifest(name, 0);
    let event = if name.starts_with(INSTALL_HOOK) { "pre-install" } else { "pre-delete" };
    object["metadata"]["annotations"] = json!({"helm.sh/hook": event, "helm.sh/hook-delete-policy": "hook-succeeded,before-hook-creation"});
    object
}

pub fn key(object: &Value) -> Key {
    Key::new(
        GroupKind::of(object),
        object.at("metadata.namespace").as_str(),
        object.text("metadata.name"),
    )
}

/// Which kinds a catalog has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CatalogKinds {
    BuiltIn,
    /// Also the Widget, which the CRD defines.
    All,
}

/// The cluster's kinds, with or without the one that the CRD defines.
pub fn catalog(kinds: CatalogKinds) -> &'static Arc<Catalog> {
    static CATALOGS: LazyLock<[Arc<Catalog>; 2]> = LazyLock::new(|| {
        let group = |name: &str| {
            let object = manifest(name, 0);
            let scope =
                if object.at("metadata.namespace").is_null() { "Cluster" } else { "Namespaced" };
            let kind = json!({"resource": object["kind"], "responseKind": {"kind": object["kind"]}, "scope": scope, "verbs": ["watch"]});
            json!({"metadata": {"name": &*GroupKind::of(&object).group}, "versions": [{"version": "v1", "resources": [kind]}]})
        };
        let kinds = ["a", CLAIM, SPACE, CRD, SECRET, JOB, WIDGET].map(group);
        [6, 7].map(|count| {
            Arc::new(Catalog::new([
                serde_json::from_value(json!({"items": kinds[..count]})).unwrap()
            ]))
        })
    });
    &CATALOGS[usize::from(kinds == CatalogKinds::All)]
}

/// How a template lists an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Listing {
    pub phase: u8,
    pub value: u8,
    /// A hook, which is to be deleted once it has succeeded.
    pub is_hook: bool,
}

/// How a template lists each object, in the order of [`NAMES`].
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Template(pub [Option<Listing>; NAMES.len()]);

impl Template {
    /// Reads `a=1 b=0@p2 migrate=0@p1(hook)`, as it prints. The default phase is 0.
    pub fn parse(text: &str) -> Self {
        let mut template = Self::default();
        for word in text.split_whitespace() {
            let (word, is_hook) =
                word.strip_suffix("(hook)").map_or((word, false), |rest| (rest, true));
            let (word, phase) = word.split_once("@p").unwrap_or((word, "0"));
            let (name, value) = word.split_once('=').unwrap();
            let listing =
                Listing { phase: phase.parse().unwrap(), value: value.parse().unwrap(), is_hook };
            template.list(name, Some(listing));
        }
        template
    }

    pub fn list(&mut self, name: &str, listing: Option<Listing>) {
        self.0[NAMES.iter().position(|known| *known == name).unwrap()] = listing;
    }

    /// The listed objects, less those that could never be written for want of their Namespace,
    /// their CRD or a field of that CRD.
    fn listed(&self) -> impl Iterator<Item = (&'static str, Listing)> {
        let all =
            NAMES.into_iter().zip(self.0).filter_map(|(name, listing)| Some((name, listing?)));
        let resident =
            move |wanted| all.clone().find(|(name, listing)| *name == wanted && !listing.is_hook);
        let (space, crd) = (resident(SPACE), resident(CRD));
        NAMES.into_iter().zip(self.0).filter_map(move |(name, listing)| {
            let mut listing = listing?;
            match name {
                SPACE | CRD => listing.phase = 0,
                INNER => _ = space?,
                WIDGET => listing.value = listing.value.min(crd?.1.value),
                _ => {}
            }
            Some((name, listing))
        })
    }

    pub fn api(&self) -> trimtab_rollout::api::Template {
        let entry = |(name, listing): (&str, Listing)| {
            let mut object = manifest(name, listing.value);
            if listing.is_hook {
                object["metadata"]["annotations"]["helm.sh/hook"] =
                    "pre-install,pre-upgrade".into();
                object["metadata"]["annotations"]["helm.sh/hook-delete-policy"] =
                    "hook-succeeded".into();
            }
            json!({"object": object})
        };
        template([0, 1, 2].map(|index| {
            self.listed().filter(|(_, listing)| listing.phase == index).map(entry).collect()
        }))
    }
}

/// A template with these entries in its phases. A ConfigMap is ready while it says that it is healthy.
pub fn template(phases: [Vec<Value>; 3]) -> trimtab_rollout::api::Template {
    let phases = phases
        .into_iter()
        .enumerate()
        .map(|(index, objects)| json!({"name": format!("p{index}"), "objects": objects}));
    let assertion =
        json!({"type": "FieldValue", "fieldValue": {"fieldPath": "data.healthy", "value": "true"}});
    let probe = json!({"selector": {"type": "GroupKind", "groupKind": {"kind": "ConfigMap"}}, "assertions": [assertion]});
    let spec = json!({"defaultNamespace": "default", "progressionProbes": [probe], "phases": Vec::from_iter(phases)});
    serde_json::from_value(json!({"spec": spec})).unwrap()
}

/// `[a=1@p0 migrate=0@p2(hook)]`
impl fmt::Debug for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let one = |(name, listing): (&str, Listing)| {
            format!(
                "{name}={}@p{}{}",
                listing.value,
                listing.phase,
                if listing.is_hook { "(hook)" } else { "" }
            )
        };
        write!(f, "[{}]", Vec::from_iter(self.listed().map(one)).join(" "))
    }
}
