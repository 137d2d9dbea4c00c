//! A cluster with the kinds of Argo CD and Flux. Their controllers are simulated: a test writes what they would.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use trimtab_testenv::ArgoCd;

use crate::{objects::*, world::*};

const OF_FLUX: [(&str, &str, &str); 5] = [
    ("kustomize", "Kustomization", "kustomizations"),
    ("helm", "HelmRelease", "helmreleases"),
    ("source", "GitRepository", "gitrepositories"),
    ("source", "HelmRepository", "helmrepositories"),
    ("source", "OCIRepository", "ocirepositories"),
];

pub(crate) fn of_flux(kind: &str, name: &str, spec: Value) -> Value {
    let (group, ..) = OF_FLUX.iter().find(|(_, own, _)| *own == kind).unwrap();
    object(&format!("{group}.toolkit.fluxcd.io/v1"), kind, name, json!({"spec": spec}))
}

/// The fields of an object that no adoption may change, which leaves out each tool's marks.
pub(crate) fn unmarked(object: &Value) -> Value {
    let marks = [
        "trimtab.dev/",
        "argocd.argoproj.io/tracking-id",
        ".toolkit.fluxcd.io/name",
        "meta.helm.sh/",
        "last-applied",
        "/managed-by",
    ];
    let own = |path: &str| {
        let entries = object.at(path).as_object().into_iter().flatten();
        Value::from_iter(
            entries
                .filter(|(key, _)| !marks.iter().any(|mark| key.contains(mark)))
                .map(|(key, value)| (key.clone(), value.clone())),
        )
    };
    let metadata = json!([object.uid(), own("metadata.labels"), own("metadata.annotations")]);
    object.clone().with("metadata", metadata).with("status", Value::Null)
}

impl World {
    /// On a control plane that has those kinds, and that only tests of those tools share.
    pub(crate) async fn with_gitops_kinds() -> Self {
        static PLANE: tokio::sync::Mutex<std::sync::Weak<Plane>> =
            tokio::sync::Mutex::const_new(std::sync::Weak::new());
        let mut shared = PLANE.lock().await;
        if let Some(plane) = shared.upgrade() {
            return Self::on(plane).await;
        }
        let w = Self::alone().await;
        w.add_gitops_kinds().await;
        *shared = std::sync::Arc::downgrade(&w.plane);
        w
    }

    pub(crate) async fn add_gitops_kinds(&self) {
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let versions = json!([{"name": "v1", "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}}]);
        let of_flux = OF_FLUX.map(|(group, kind, plural)| {
            let group = format!("{group}.toolkit.fluxcd.io");
            let spec = json!({"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": versions});
            object("apiextensions.k8s.io/v1", "CustomResourceDefinition", &format!("{plural}.{group}"), json!({"spec": spec}))
        });
        let all =
            Vec::from_iter(ArgoCd::crds().unwrap().iter().map(|crd| json!(crd)).chain(of_flux));
        let file = self.manifests(&all);
        self.shell(&format!(
            "kubectl apply -f {file}; kubectl wait --for condition=Established -f {file}"
        ))
        .await
        .ok();
        for crd in &all {
            self.list(crd.text("spec.names.kind")).await;
        }
    }

    /// Each object of these kinds, [`unmarked`].
    pub(crate) async fn snapshot(&self, kinds: &[&str]) -> BTreeMap<String, Value> {
        let mut all = BTreeMap::new();
        for kind in kinds {
            let own = self.list(kind).await.into_iter().filter(|it| {
                !it.text("type").contains("helm") && !it.text("type").contains("trimtab")
            });
            all.extend(
                own.map(|it| (format!("{kind}/{}", it.text("metadata.name")), unmarked(&it))),
            );
        }
        all
    }

    /// The stack file that an import prints, by the names of its releases.
    pub(crate) fn releases_in(text: &str) -> Value {
        let file: Value = serde_saphyr::from_str(text).unwrap();
        Value::from_iter(
            file.items("releases").iter().map(|release| (release.text("name"), release.clone())),
        )
    }
}
