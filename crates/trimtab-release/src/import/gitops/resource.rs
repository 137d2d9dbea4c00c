//! One resource: what it manages, and the patch that stops it.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use trimtab_object::{
    json::Fields,
    key::{GroupKind, Key},
    live::tracking::{self, Tracker},
    managed_fields::{FieldPath, Managers},
};

use super::{Kind, Name};

const SKIP_RECONCILE: &str = "argocd.argoproj.io/skip-reconcile";
/// Holds the merge patch that puts back what was changed on the resource.
const UNDO: &str = "trimtab.dev/undo";
const IN_CLUSTER: &str = "https://kubernetes.default.svc";
/// Flux shortens a longer name of a release.
pub(super) const LONGEST_RELEASE_NAME: usize = 53;

/// Where a HelmRelease has its release.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HelmNames {
    pub release: String,
    pub namespace: String,
    /// The namespace of Helm's records.
    pub storage: String,
}

#[derive(Clone, Debug)]
pub struct Resource {
    pub name: Name,
    pub object: Value,
    /// The objects that it has last reported as its own, but for hooks and those that it is yet to prune.
    pub inventory: BTreeSet<Key>,
}

/// Reads `NAMESPACE_NAME_GROUP_KIND`, in whose name two underscores stand for a colon.
pub(super) fn flux_key(id: &str) -> Option<Key> {
    let (namespace, rest) = id.split_once('_')?;
    let (rest, kind) = rest.rsplit_once('_')?;
    let (name, group) = rest.rsplit_once('_')?;
    Some(Key::new(
        GroupKind::new(group, kind),
        Some(namespace).filter(|name| !name.is_empty()),
        &name.replace("__", ":"),
    ))
}

pub(super) fn argo_key(entry: &Value) -> Key {
    let namespace = Some(entry.text("namespace")).filter(|name| !name.is_empty());
    Key::new(GroupKind::new(entry.text("group"), entry.text("kind")), namespace, entry.text("name"))
}

/// These delete the objects, or run delete hooks.
fn is_of_argo_cd(finalizer: &Value) -> bool {
    finalizer.as_str().is_some_and(|name| name.contains("-finalizer.argocd.argoproj.io"))
}

impl Resource {
    pub fn new(kind: Kind, object: Value) -> Self {
        let name = Name::new(kind, object.text("metadata.namespace"), object.text("metadata.name"));
        let inventory = match kind {
            Kind::Application => {
                let entries = object.items("status.resources").iter();
                entries
                    .filter(|entry| entry["hook"] != true && entry["requiresPruning"] != true)
                    .map(argo_key)
                    .collect()
            }
            Kind::ApplicationSet => BTreeSet::new(),
            Kind::Kustomization | Kind::HelmRelease => object
                .items("status.inventory.entries")
                .iter()
                .filter_map(|entry| flux_key(entry.text("id")))
                .collect(),
        };
        Self { name, object, inventory }
    }

    pub fn is_for_this_cluster(&self) -> bool {
        let destination = self.object.at("spec.destination");
        match self.name.kind {
            Kind::Application => {
                let server =
                    destination.text("server").trim_end_matches('/').trim_end_matches(":443");
                server.trim_end_matches(".cluster.local") == IN_CLUSTER
                    || destination["name"] == "in-cluster"
            }
            _ => self.object.at("spec.kubeConfig").is_null(),
        }
    }

    /// For a HelmRelease.
    pub fn helm_names(&self) -> HelmNames {
        let given = |path| Some(self.object.text(path)).filter(|text| !text.is_empty());
        let target = given("spec.targetNamespace");
        let mut release = match (given("spec.releaseName"), target) {
            (Some(name), _) => name.to_owned(),
            (None, Some(target)) => format!("{target}-{}", self.name.name),
            (None, None) => self.name.name.clone(),
        };
        if release.len() > LONGEST_RELEASE_NAME {
            release = format!("{release:.40}-{:.12}", hex::encode(Sha256::digest(&release)));
        }
        let own = &*self.name.namespace;
        let storage = given("spec.storageNamespace").unwrap_or(own).to_owned();
        HelmNames { release, namespace: target.unwrap_or(own).to_owned(), storage }
    }

    pub fn is_named_by(&self, tracker: &Tracker) -> bool {
        let own = &self.name;
        own.kind == Kind::of(tracker)
            && match tracker {
                Tracker::Application(name) => name.as_ref().is_some_and(|name| {
                    *name == own.name || *name == format!("{}_{}", own.namespace, own.name)
                }),
                Tracker::Kustomization { namespace, name }
                | Tracker::HelmRelease { namespace, name } => {
                    (namespace, name) == (&own.namespace, &own.name)
                }
            }
    }

    /// Whether it manages any of these objects, which have these marks. Whoever can write an object can forge a
    /// mark, and an inventory may be of another cluster, so it takes both unless nothing speaks against one.
    pub fn manages(&self, objects: &BTreeSet<Key>, marks: &BTreeSet<Tracker>) -> bool {
        let is_named = marks.iter().any(|mark| self.is_named_by(mark));
        match self.inventory.is_disjoint(objects) {
            false => self.is_for_this_cluster() || is_named,
            true => self.is_for_this_cluster() && is_named && self.inventory.is_empty(),
        }
    }

    /// Those that a resource of Flux's has in `dependsOn`.
    pub fn dependencies(&self) -> Vec<Name> {
        let named = |entry: &Value| {
            Name::new(
                self.name.kind,
                entry["namespace"].as_str().unwrap_or(&self.name.namespace),
                entry.text("name"),
            )
        };
        self.object.items("spec.dependsOn").iter().map(named).collect()
    }

    pub fn is_automated(&self) -> bool {
        let automated = self.object.at("spec.syncPolicy.automated");
        automated.is_object() && automated["enabled"] != false
    }

    fn is_skipped(&self) -> bool {
        self.object.annotation(SKIP_RECONCILE) == Some("true")
    }

    pub fn is_suspended(&self) -> bool {
        *self.object.at("spec.suspend") == true
    }

    fn has_finalizer(&self) -> bool {
        self.object.items("metadata.finalizers").iter().any(is_of_argo_cd)
    }

    /// The merge patch that undoes all that trimtab has changed on it.
    fn undo(&self) -> Option<Value> {
        serde_json::from_str(self.object.annotation(UNDO)?).ok()
    }

    /// Makes this copy what it was before trimtab stopped it.
    pub fn undo_stop(&mut self) {
        self.undo().iter().for_each(|undo| json_patch::merge(&mut self.object, undo));
    }

    /// Whether its controller is writing its objects now, which stopping it would not interrupt.
    pub fn is_busy(&self) -> bool {
        let reconciling = self.object.condition("Reconciling");
        match self.name.kind.is_of_flux() {
            true => {
                !self.is_suspended()
                    && reconciling["status"] == "True"
                    && reconciling["reason"] == "Progressing"
                    // A HelmRelease says so for as long as a dependency or its source is missing.
                    && reconciling["message"] != "Fulfilling prerequisites"
            }
            false => !self.is_skipped() && self.object["operation"].is_object(),
        }
    }

    /// The merge patch that stops it from writing and deleting its objects, unless it is stopped.
    pub fn stopping(&self) -> Option<Value> {
        let (object, spec) = (&self.object, &self.object["spec"]);
        let (mut patch, mut undo) = (json!({}), json!({}));
        if self.name.kind.is_of_flux() {
            if self.is_suspended() && self.undo().is_some() {
                return None;
            }
            (patch["spec"]["suspend"], undo["spec"]["suspend"]) =
                (true.into(), spec["suspend"].clone());
            for (field, harmless) in [("prune", json!(false)), ("deletionPolicy", json!("Orphan"))]
            {
                if let Some(value) = spec.get(field) {
                    (patch["spec"][field], undo["spec"][field]) = (harmless, value.clone());
                }
            }
        } else {
            if self.is_skipped() && !self.is_automated() && !self.has_finalizer() {
                return None;
            }
            patch["metadata"]["annotations"][SKIP_RECONCILE] = "true".into();
            undo["metadata"]["annotations"][SKIP_RECONCILE] = Value::Null;
            if self.is_automated() {
                patch["spec"]["syncPolicy"]["automated"] = Value::Null;
                undo["spec"]["syncPolicy"]["automated"] = spec["syncPolicy"]["automated"].clone();
            }
            if self.has_finalizer() {
                let finalizers = object.items("metadata.finalizers");
                patch["metadata"]["finalizers"] =
                    finalizers.iter().filter(|name| !is_of_argo_cd(name)).cloned().collect();
                undo["metadata"]["finalizers"] = finalizers.into();
            }
        }
        undo["metadata"]["annotations"][UNDO] = Value::Null;
        // An earlier stop has been undone in part, and knows better what the resource was.
        let earlier = self.undo().unwrap_or_default();
        for (field, value) in earlier["spec"].as_object().into_iter().flatten() {
            undo["spec"][field] = value.clone();
        }
        if let Some(finalizers) = earlier["metadata"].get("finalizers") {
            undo["metadata"]["finalizers"] = finalizers.clone();
        }
        patch["metadata"]["annotations"][UNDO] = undo.to_string().into();
        patch["metadata"]["resourceVersion"] = object["metadata"]["resourceVersion"].clone();
        Some(patch)
    }

    /// Whether a Kustomization still lists objects, which it would prune if it were resumed.
    pub fn has_inventory_to_clear(&self) -> bool {
        self.name.kind == Kind::Kustomization && !self.inventory.is_empty()
    }

    pub fn has_let_go(&self) -> bool {
        self.stopping().is_none() && !self.has_inventory_to_clear()
    }

    /// Whether a tool that applies its manifest again would undo [`stopping`](Self::stopping). A field that the
    /// manifest does not have stays.
    pub(super) fn is_undone_by_an_apply(&self) -> bool {
        if !self.name.kind.is_of_flux() {
            return self.is_automated() || self.has_finalizer();
        }
        let managers = Managers::of(&self.object);
        let is_tool = |manager: &str| {
            manager == tracking::KUSTOMIZE_CONTROLLER || tracking::ARGO_CD.contains(&manager)
        };
        let path = FieldPath::dotted("spec.suspend");
        let is_in_manifest = managers
            .others()
            .any(|entry| is_tool(&entry.manager) && entry.fields.get(&path).is_some());
        // Flux takes away what kubectl has set, and whoever has suspended it may have overwritten a `false`.
        is_in_manifest != self.is_suspended()
    }

    /// Whether it applies its manifests with nobody asking.
    pub(super) fn acts_alone(&self) -> bool {
        match self.name.kind {
            Kind::Application => self.is_automated() && !self.is_skipped(),
            Kind::ApplicationSet => !["create-only", "create-delete"]
                .contains(&self.object.text("spec.syncPolicy.applicationsSync")),
            Kind::Kustomization | Kind::HelmRelease => !self.is_suspended(),
        }
    }
}
