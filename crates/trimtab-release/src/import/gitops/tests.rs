use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{
    resource::{LONGEST_RELEASE_NAME, argo_key, flux_key},
    *,
};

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
    let (automated, manual) = (json!({"automated": {}}), json!({"automated": {"enabled": false}}));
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
    assert!(!application("web", json!({}), listing("other", "Synced")).manages(&objects, &marks));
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
        HelmNames { release: "shop-web".into(), namespace: "shop".into(), storage: "flux".into() }
    );
    assert_eq!(names(&"a".repeat(60)).release.len(), LONGEST_RELEASE_NAME);
}
