//! The external trait, through the `archive` example.

use std::{
    fs,
    marker::PhantomData,
    path::{Path, PathBuf},
    sync::Arc,
};

use kube::core::{ApiResource, DynamicObject};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{sync::Notify, task::JoinSet};
use trimtab_kit::{
    BoxError, Context, Operator,
    external::{Adapter, CREATE_PENDING, CreateError, EXTERNAL_NAME, External, Observation},
    manager::Watched,
};

use crate::{archive::Archive, site::*, things::Thing};

/// Records the calls that change something.
#[derive(Clone, Default)]
struct Calls {
    made: Arc<Mutex<Vec<&'static str>>>,
    /// If it is set, a create tells it, and then never returns.
    created: Option<Arc<Notify>>,
}

struct Spy<E>(E, Calls);

impl<E: External> External for Spy<E> {
    type Resource = E::Resource;
    type Connection = E::Connection;

    const NOUN: &'static str = E::NOUN;
    const MAX_LAG: std::time::Duration = E::MAX_LAG;

    async fn connect(&self, it: &E::Resource, cx: &Context) -> Result<E::Connection, BoxError> {
        self.0.connect(it, cx).await
    }

    async fn observe(
        &self,
        to: &E::Connection,
        it: &E::Resource,
        name: &str,
    ) -> Result<Observation, BoxError> {
        self.0.observe(to, it, name).await
    }

    async fn create(&self, to: &E::Connection, it: &E::Resource) -> Result<String, CreateError> {
        self.1.made.lock().push("create");
        let name = self.0.create(to, it).await;
        let Some(created) = &self.1.created else { return name };
        created.notify_one();
        std::future::pending().await
    }

    async fn update(
        &self,
        to: &E::Connection,
        it: &E::Resource,
        name: &str,
    ) -> Result<(), BoxError> {
        self.1.made.lock().push("update");
        self.0.update(to, it, name).await
    }

    async fn delete(
        &self,
        to: &E::Connection,
        it: &E::Resource,
        name: &str,
    ) -> Result<(), BoxError> {
        self.1.made.lock().push("delete");
        self.0.delete(to, it, name).await
    }
}

async fn start(site: &Site, kind: &str, folder: &Path, calls: &Calls) -> JoinSet<()> {
    fn spy<K>(folder: &Path, calls: &Calls) -> Spy<Archive<K>> {
        Spy(Archive(folder.to_owned(), PhantomData), calls.clone())
    }
    let watched = Watched::Namespaced(ApiResource::erase::<Thing>(&()));
    match kind {
        "typed" => {
            site.start(Operator::new("copies", Adapter::new(spy::<Thing>(folder, calls))), "1")
                .await
        }
        _ => {
            site.start(
                Operator::dynamic(
                    "copies",
                    watched,
                    Adapter::new(spy::<DynamicObject>(folder, calls)),
                ),
                "1",
            )
            .await
        }
    }
}

fn files(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()).collect()
}

#[tokio::test]
async fn every_policy_makes_the_same_calls_for_typed_and_dynamic_resources() {
    let spec = json!({"items": ["a"]});
    let states = ["missing", "outdated", "current", "deleted"];
    let table = [
        ("management-policy", "default", ["create", "update", "", "delete"]),
        ("management-policy", "observe-create-update", ["create", "update", "", ""]),
        ("management-policy", "observe-delete", ["", "", "", "delete"]),
        ("management-policy", "observe", ["", "", "", ""]),
        ("deletion-policy", "orphan", ["create", "update", "", ""]),
    ];
    for kind in ["typed", "dynamic"] {
        let site = Site::new::<Thing>().await;
        let folder = tempfile::tempdir().unwrap();
        let calls = Calls::default();
        let _running = start(&site, kind, folder.path(), &calls).await;
        for (annotation, policy, expected) in table {
            for (state, expected) in states.into_iter().zip(expected) {
                let name = format!("{policy}-{state}");
                let copy = folder.path().join("aa.json");
                match state {
                    "missing" => drop(fs::remove_file(&copy)),
                    "outdated" => fs::write(&copy, "old").unwrap(),
                    _ => fs::write(&copy, spec.to_string()).unwrap(),
                }
                let annotations =
                    json!({format!("trimtab.dev/{annotation}"): policy, EXTERNAL_NAME: "aa"});
                site.put(&name, annotations, spec.clone()).await;
                let is_held = expected.is_empty() && ["missing", "outdated"].contains(&state);
                site.reaches(&name, "Applied", if is_held { "Pending" } else { "Converged" }).await;
                if state == "deleted" {
                    site.delete(&name).await;
                    site.gone(&name).await;
                    assert_eq!(copy.exists(), expected.is_empty());
                }
                assert_eq!(
                    std::mem::take(&mut *calls.made.lock()).join(" "),
                    expected,
                    "{kind} {name}"
                );
                // The next resource names the same copy, which has only one owner.
                if state != "deleted" {
                    site.annotate(&name, "trimtab.dev/deletion-policy", Some("orphan")).await;
                    site.delete(&name).await;
                    site.gone(&name).await;
                }
            }
        }
    }
}

#[tokio::test]
async fn a_create_whose_name_was_lost_is_not_repeated() {
    let site = Site::new::<Thing>().await;
    let folder = tempfile::tempdir().unwrap();
    let created = Arc::new(Notify::new());
    let running = start(
        &site,
        "typed",
        folder.path(),
        &Calls { created: Some(Arc::clone(&created)), ..Calls::default() },
    )
    .await;
    site.put("t", json!({}), json!({"items": []})).await;
    tokio::time::timeout(PATIENCE, created.notified()).await.unwrap();
    drop(running);

    let _running = start(&site, "typed", folder.path(), &Calls::default()).await;
    assert!(
        ready_message(&site.reaches("t", "PlanFailed", "PlanFailed").await)
            .contains(CREATE_PENDING)
    );
    let [copy] = &files(folder.path())[..] else { panic!("there is not one copy") };
    let name = Value::from(copy.file_stem().unwrap().to_str());
    site.patch("t", json!({"metadata": {"annotations": {EXTERNAL_NAME: name}}})).await;
    site.converged("t").await;
    site.delete("t").await;
    site.gone("t").await;
    assert!(files(folder.path()).is_empty());
}
