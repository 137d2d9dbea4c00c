//! The resources of Argo CD and Flux: what each manages, who manages it, and how it is made to let go. It is pure.
//!
//! | Kind | Deletes its objects | So it gets |
//! |---|---|---|
//! | Application | When it is deleted with a finalizer, and when it prunes | `skip-reconcile`, no automated sync, and no finalizer of Argo CD's |
//! | Kustomization | Those of its inventory that have its labels, unless it is suspended | `suspend`, no pruning, and no inventory |
//! | HelmRelease | By uninstalling, unless it is suspended | `suspend`. Helm's records are retired once the objects are taken |
//!
//! Flux puts its finalizer back even on a suspended resource, and then deletes nothing for it.

use std::{collections::BTreeSet, fmt};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use trimtab_object::{
    json::Fields,
    key::{GroupKind, Key},
    live::tracking::{self, Tracker},
    managed_fields::{FieldPath, Managers},
};

const SKIP_RECONCILE: &str = "argocd.argoproj.io/skip-reconcile";
/// Holds the merge patch that puts back what was changed on the resource.
const UNDO: &str = "trimtab.dev/undo";
const IN_CLUSTER: &str = "https://kubernetes.default.svc";
/// Flux shortens a longer name of a release.
const LONGEST_RELEASE_NAME: usize = 53;

/// A stored format, in saved plans.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Kind {
    Application,
    ApplicationSet,
    Kustomization,
    HelmRelease,
}

impl Kind {
    pub const ALL: [Self; 4] =
        [Self::Application, Self::ApplicationSet, Self::Kustomization, Self::HelmRelease];

    pub fn group_kind(self) -> GroupKind {
        match self {
            Self::Application => GroupKind::new("argoproj.io", "Application"),
            Self::ApplicationSet => GroupKind::new("argoproj.io", "ApplicationSet"),
            Self::Kustomization => GroupKind::new("kustomize.toolkit.fluxcd.io", "Kustomization"),
            Self::HelmRelease => GroupKind::new("helm.toolkit.fluxcd.io", "HelmRelease"),
        }
    }

    pub fn of(tracker: &Tracker) -> Self {
        match tracker {
            Tracker::Application(_) => Self::Application,
            Tracker::Kustomization { .. } => Self::Kustomization,
            Tracker::HelmRelease { .. } => Self::HelmRelease,
        }
    }

    pub fn is_of_flux(self) -> bool {
        matches!(self, Self::Kustomization | Self::HelmRelease)
    }
}

/// Whether objects of this kind only configure Argo CD or Flux, so that no release takes them.
pub fn configures_a_tool(kind: &GroupKind) -> bool {
    kind.group.ends_with(".fluxcd.io")
        || &*kind.group == "argoproj.io"
            && ["Application", "ApplicationSet", "AppProject"].contains(&&*kind.kind)
}

/// A stored format, in saved plans.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Name {
    pub kind: Kind,
    pub namespace: String,
    pub name: String,
}

impl Name {
    pub fn new(kind: Kind, namespace: &str, name: &str) -> Self {
        Self { kind, namespace: namespace.to_owned(), name: name.to_owned() }
    }

    pub fn key(&self) -> Key {
        Key::new(self.kind.group_kind(), Some(&self.namespace), &self.name)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the {:?} {}/{}", self.kind, self.namespace, self.name)
    }
}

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
fn flux_key(id: &str) -> Option<Key> {
    let (namespace, rest) = id.split_once('_')?;
    let (rest, kind) = rest.rsplit_once('_')?;
    let (name, group) = rest.rsplit_once('_')?;
    Some(Key::new(
        GroupKind::new(group, kind),
        Some(namespace).filter(|name| !name.is_empty()),
        &name.replace("__", ":"),
    ))
}

fn argo_key(entry: &Value) -> Key {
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
    fn is_undone_by_an_apply(&self) -> bool {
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
    fn acts_alone(&self) -> bool {
        match self.name.kind {
            Kind::Application => self.is_automated() && !self.is_skipped(),
            Kind::ApplicationSet => !["create-only", "create-delete"]
                .contains(&self.object.text("spec.syncPolicy.applicationsSync")),
            Kind::Kustomization | Kind::HelmRelease => !self.is_suspended(),
        }
    }
}

/// The resources that a cluster has.
#[derive(Clone, Debug, Default)]
pub struct Estate {
    pub resources: Vec<Resource>,
    /// The kinds that the cluster serves.
    pub served: BTreeSet<Kind>,
    /// Those of them that the user may not list everywhere.
    pub forbidden: BTreeSet<Kind>,
}

impl Estate {
    pub fn get(&self, name: &Name) -> Option<&Resource> {
        self.resources.iter().find(|resource| resource.name == *name)
    }

    /// The resource that has made this one. It may be gone.
    pub fn parent_of(&self, child: &Resource) -> Option<Name> {
        let owners = child.object.items("metadata.ownerReferences");
        if let Some(set) = owners.iter().find(|owner| owner["kind"] == "ApplicationSet") {
            return Some(Name::new(Kind::ApplicationSet, &child.name.namespace, set.text("name")));
        }
        let (key, tracker) = (BTreeSet::from([child.name.key()]), Tracker::of(&child.object));
        let parent = match &tracker {
            Some(
                mark @ (Tracker::Kustomization { namespace, name }
                | Tracker::HelmRelease { namespace, name }),
            ) => Some(Name::new(Kind::of(mark), namespace, name)),
            _ => {
                let marks = BTreeSet::from_iter(tracker.clone());
                let mut others = self.resources.iter().filter(|other| other.name != child.name);
                others.find(|other| other.manages(&key, &marks)).map(|other| other.name.clone())
            }
        };
        parent.filter(|parent| *parent != child.name)
    }

    /// Why the resource cannot be made to let go for good.
    pub fn obstacle(&self, child: &Resource) -> Option<String> {
        let own = &child.name;
        if !child.object.at("metadata.deletionTimestamp").is_null() && !child.has_let_go() {
            return Some(format!("{own} is being deleted, and may take its objects along"));
        }
        let name = self.parent_of(child).filter(|_| child.stopping().is_some())?;
        if name.kind != Kind::ApplicationSet && !child.is_undone_by_an_apply() {
            return None;
        }
        let Some(parent) = self.get(&name) else {
            return self.forbidden.contains(&name.kind).then(|| {
                format!("{name} may start {own} again, and you may not read it to find out")
            });
        };
        // Someone may have stopped the parent by hand, where its own parent is about to undo that.
        let grandparent =
            self.parent_of(parent).and_then(|name| self.get(&name)).filter(|grandparent| {
                let entries = grandparent.object.items("status.resources").iter();
                grandparent.acts_alone()
                    && entries
                        .filter(|entry| entry["status"] == "OutOfSync")
                        .any(|entry| argo_key(entry) == name.key())
            });
        let culprit = Some(parent).filter(|parent| parent.acts_alone()).or(grandparent)?;
        let remedy = match culprit.name.kind {
            Kind::Application => {
                "Turn off that one's automated sync first. Its other children go on syncing"
            }
            Kind::ApplicationSet => {
                "First set its spec.syncPolicy.applicationsSync to create-only. Its other Applications go on syncing"
            }
            _ if child.is_suspended() => {
                "It was suspended by hand. Resume it, so that trimtab suspends it, or suspend that one too"
            }
            _ if own.kind.is_of_flux() => {
                "Take `suspend` out of the manifest in git first, or suspend that one"
            }
            _ => "Suspend that one first",
        };
        Some(format!("{own} has to be stopped, and {} would undo that. {remedy}", culprit.name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn application(name: &str, policy: Value, resources: Value) -> Resource {
        let spec = json!({"destination": {"name": "in-cluster"}, "syncPolicy": policy});
        let metadata = json!({"name": name, "namespace": "argocd"});
        Resource::new(
            Kind::Application,
            json!({"metadata": metadata, "spec": spec, "status": {"resources": resources}}),
        )
    }

    fn listing(name: &str, status: &str) -> Value {
        json!([{"group": "argoproj.io", "kind": "Application", "namespace": "argocd", "name": name, "status": status}])
    }

    #[test]
    fn the_parent_that_would_undo_a_stop_is_named() {
        let (automated, manual) =
            (json!({"automated": {}}), json!({"automated": {"enabled": false}}));
        for (child, parent, status, expected) in [
            (&automated, &automated, "Synced", Some("argocd/parent would undo")),
            (&manual, &automated, "Synced", None),
            (&automated, &manual, "Synced", None),
            (&automated, &manual, "OutOfSync", Some("argocd/root would undo")),
        ] {
            let resources = vec![
                application("child", child.clone(), json!([])),
                application("parent", parent.clone(), listing("child", "Synced")),
                application("root", automated.clone(), listing("parent", status)),
            ];
            let estate = Estate { resources, ..Estate::default() };
            let found = estate.obstacle(&estate.resources[0]);
            assert_eq!(found.is_some(), expected.is_some(), "{found:?}");
            assert!(found.zip(expected).is_none_or(|(found, expected)| found.contains(expected)));
        }
    }

    #[test]
    fn neither_a_forged_mark_nor_another_clusters_inventory_makes_a_manager() {
        let entry = json!({"kind": "ConfigMap", "namespace": "shop", "name": "web"});
        let (objects, marks) = (
            BTreeSet::from([argo_key(&entry)]),
            BTreeSet::from([Tracker::Application(Some("web".into()))]),
        );
        assert!(
            !application("web", json!({}), listing("other", "Synced")).manages(&objects, &marks)
        );
        let mut remote = application("web", json!({}), json!([entry]));
        assert!(remote.manages(&objects, &BTreeSet::new()));
        remote.object["spec"]["destination"] = json!({"server": "https://prod.example.org"});
        assert!(!remote.manages(&objects, &BTreeSet::new()) && remote.manages(&objects, &marks));
    }

    #[test]
    fn fluxs_names_are_read_as_flux_writes_them() {
        let role = flux_key("_system__viewer_rbac.authorization.k8s.io_ClusterRole").unwrap();
        assert_eq!((role.namespace(), role.name()), (None, "system:viewer"));
        assert_eq!(
            flux_key("shop_web__Service").unwrap(),
            Key::new(GroupKind::new("", "Service"), Some("shop"), "web")
        );
        let names = |name: &str| {
            let object = json!({"metadata": {"name": name, "namespace": "flux"}, "spec": {"targetNamespace": "shop"}});
            Resource::new(Kind::HelmRelease, object).helm_names()
        };
        assert_eq!(
            names("web"),
            HelmNames {
                release: "shop-web".into(),
                namespace: "shop".into(),
                storage: "flux".into()
            }
        );
        assert_eq!(names(&"a".repeat(60)).release.len(), LONGEST_RELEASE_NAME);
    }
}
