//! The marks by which Argo CD and Flux know an object as theirs.

use std::fmt;

use serde_json::Value;

use crate::{
    json::Fields,
    managed_fields::{FieldPath, Managers},
};

/// The field managers of Argo CD. The second is that of its earlier versions.
pub const ARGO_CD: [&str; 2] = ["argocd-controller", "argocd-application-controller"];
pub const KUSTOMIZE_CONTROLLER: &str = "kustomize-controller";
pub const HELM_CONTROLLER: &str = "helm-controller";

const TRACKING_ID: &str = "argocd.argoproj.io/tracking-id";
const INSTALLATION_ID: &str = "argocd.argoproj.io/installation-id";
/// Argo CD before 3.0 overwrites this label with its Application's name, unless it is told to use the next.
const INSTANCE: &str = "app.kubernetes.io/instance";
const ARGO_INSTANCE: &str = "argocd.argoproj.io/instance";
/// These labels hold the namespace and the name of a resource of Flux's.
const OF_KUSTOMIZATION: [&str; 2] =
    ["kustomize.toolkit.fluxcd.io/namespace", "kustomize.toolkit.fluxcd.io/name"];
pub const OF_HELM_RELEASE: [&str; 2] =
    ["helm.toolkit.fluxcd.io/namespace", "helm.toolkit.fluxcd.io/name"];

/// The resource that an object says it was deployed by.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tracker {
    /// `NAME`, or `NAMESPACE_NAME` outside Argo CD's own namespace. With no annotation that names it, only the
    /// field manager tells.
    Application(Option<String>),
    Kustomization {
        namespace: String,
        name: String,
    },
    HelmRelease {
        namespace: String,
        name: String,
    },
}

impl fmt::Display for Tracker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Application(Some(name)) => write!(f, "the Application {name}"),
            Self::Application(None) => f.write_str("an Application of Argo CD"),
            Self::Kustomization { namespace, name } => {
                write!(f, "the Kustomization {namespace}/{name}")
            }
            Self::HelmRelease { namespace, name } => {
                write!(f, "the HelmRelease {namespace}/{name}")
            }
        }
    }
}

fn is_written_by_argo_cd(object: &Value) -> bool {
    Managers::of(object).others().any(|entry| ARGO_CD.contains(&&*entry.manager))
}

fn application(object: &Value) -> Option<&str> {
    Some(object.annotation(TRACKING_ID)?.split_once(':')?.0)
}

impl Tracker {
    pub fn of(object: &Value) -> Option<Self> {
        let named = |[namespace, name]: [&str; 2]| {
            Some((object.label(namespace)?.to_owned(), object.label(name)?.to_owned()))
        };
        if let Some((namespace, name)) = named(OF_HELM_RELEASE) {
            Some(Self::HelmRelease { namespace, name })
        } else if let Some((namespace, name)) = named(OF_KUSTOMIZATION) {
            Some(Self::Kustomization { namespace, name })
        } else if let Some(name) = application(object) {
            Some(Self::Application(Some(name.to_owned())))
        } else {
            // It may track by any label, and marks no CRD.
            let is_adopted = object.label(crate::names::mark::GROUP).is_some();
            (!is_adopted && is_written_by_argo_cd(object)).then_some(Self::Application(None))
        }
    }
}

/// Each mark that means nothing to anyone else, as its map in the metadata and its key.
fn own_marks() -> impl Iterator<Item = [&'static str; 2]> {
    let labels = OF_KUSTOMIZATION.into_iter().chain(OF_HELM_RELEASE).chain([ARGO_INSTANCE]);
    labels
        .map(|key| ["labels", key])
        .chain([TRACKING_ID, INSTALLATION_ID].map(|key| ["annotations", key]))
}

/// The paths of those that `object` has.
pub fn marks(object: &Value) -> Vec<FieldPath> {
    let present = own_marks().filter(|[map, key]| object["metadata"][*map].get(key).is_some());
    present.map(|[map, key]| FieldPath::of_names(["metadata", map, key])).collect()
}

/// Whether the field of `live` at this dotted path is a mark.
pub fn is_mark(live: &Value, path: &str) -> bool {
    let is_at = |[map, key]: [&str; 2]| path == format!("metadata.{map}.{key}");
    let names_application = |label| application(live).is_none_or(|name| name == label);
    own_marks().any(is_at)
        || is_at(["labels", INSTANCE])
            && live.label(INSTANCE).is_some_and(names_application)
            && is_written_by_argo_cd(live)
}

#[test]
fn a_label_that_charts_set_too_is_a_mark_only_where_argo_cd_has_written_it() {
    use serde_json::json;
    let path = "metadata.labels.app.kubernetes.io/instance";
    let mut object = json!({"metadata": {"labels": {INSTANCE: "web"}}});
    assert_eq!((Tracker::of(&object), is_mark(&object, path)), (None, false));
    object["metadata"]["managedFields"] =
        json!([{"manager": ARGO_CD[0], "operation": "Update", "fieldsV1": {"f:data": {}}}]);
    assert_eq!(
        (Tracker::of(&object), is_mark(&object, path)),
        (Some(Tracker::Application(None)), true)
    );
    object["metadata"]["annotations"] = json!({TRACKING_ID: "shop:/ConfigMap:shop/web"});
    assert_eq!(
        (Tracker::of(&object), is_mark(&object, path)),
        (Some(Tracker::Application(Some("shop".into()))), false)
    );
}
