//! trimtab beside Helm on any charts, each tool on a control plane of its own.
//!
//! `TRIMTAB_CHARTS` names a folder of charts. Beside a chart `NAME` there
//! may be `NAME.yaml` with its values, and for the upgrade `NAME.change.yaml` with more of them and
//! `NAME.next` with a newer version. A chart that has the last is also imported from Helm.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use kube::discovery::{Discovery, verbs};
use serde_json::json;
use trimtab_kit::api::{Collection, Query};
use trimtab_testenv::{Program, SimulatedNode};

use super::*;
use crate::objects::*;

/// What a simulated node cannot make ready.
const RULES: &str = "rules: [{select: {kind: PersistentVolumeClaim}, wait: false}, {select: {kind: Service}, wait: false},
    {select: {kind: APIService}, wait: false}, {select: {kind: Ingress}, wait: false}]";
/// What the server allocates, and each tool's own marks.
const IGNORED: [&str; 7] = [
    "trimtab.dev/",
    "meta.helm.sh/",
    "deployment.kubernetes.io/revision",
    "controller-uid",
    "clusterIP",
    "odePort",
    "deprecated.daemonset",
];

/// Each object's fields, by their paths.
type Objects = BTreeMap<String, BTreeMap<String, Value>>;

fn flatten(value: &Value, path: &str, fields: &mut BTreeMap<String, Value>) {
    match value {
        Value::Object(map) => {
            map.iter().for_each(|(key, it)| flatten(it, &format!("{path}.{key}"), fields))
        }
        Value::Array(items) => items
            .iter()
            .enumerate()
            .for_each(|(at, it)| flatten(it, &format!("{path}.{at}"), fields)),
        _ if IGNORED.iter().any(|it| path.contains(it)) => {}
        _ => drop(fields.insert(path.to_owned(), value.clone())),
    }
}

/// The objects that either tool has written, less its records.
async fn written(w: &World) -> Objects {
    let discovery = Discovery::new(w.client.clone()).run_aggregated().await.unwrap();
    let kinds = discovery.groups().flat_map(|group| group.recommended_resources());
    let kinds = kinds.filter(|(it, can)| {
        can.supports_operation(verbs::WATCH) && it.group != "trimtab.dev" && it.kind != "Event"
    });
    let lists = kinds.map(async |(kind, _)| {
        (Query::new(Collection::new(&kind, None)).list(&w.client).await, kind.kind)
    });
    let mut all = Objects::new();
    for (list, kind) in futures::future::join_all(lists).await {
        // Discovery may still name a kind whose CRD has just been deleted.
        if list.as_ref().is_err_and(|error| error.is_not_found()) {
            continue;
        }
        for object in list.unwrap().0 {
            let mut object: Value = object.decode().unwrap();
            let managers = object.items("metadata.managedFields");
            let is_written =
                managers.iter().any(|it| ["helm", "trimtab"].contains(&it.text("manager")));
            let (namespace, name) =
                (object.text("metadata.namespace"), object.text("metadata.name"));
            let id = format!("{kind} {namespace}/{name}");
            if !is_written
                || id.contains("trimtab-system")
                || name.starts_with("sh.helm.release")
                || !object.at("metadata.deletionTimestamp").is_null()
            {
                continue;
            }
            object["status"].take();
            object["metadata"] = json!({"labels": object.at("metadata.labels"), "annotations": object.at("metadata.annotations")});
            let fields = all.entry(id).or_default();
            flatten(&object, "", fields);
            fields.retain(|path, value| {
                !value.is_null() && path != ".metadata.labels.app.kubernetes.io/managed-by"
            });
        }
    }
    all
}

struct Chart(PathBuf);

impl Chart {
    fn beside(&self, suffix: &str) -> Option<String> {
        Some(format!("{}{suffix}", self.0.display())).filter(|path| Path::new(path).exists())
    }

    /// The chart and its flags, before the upgrade or for it.
    fn arguments(&self, is_upgrade: bool) -> String {
        let path =
            self.beside(".next").filter(|_| is_upgrade).unwrap_or(self.0.display().to_string());
        let values = [self.beside(".yaml"), self.beside(".change.yaml").filter(|_| is_upgrade)];
        values.iter().flatten().fold(path, |arguments, file| format!("{arguments} --values {file}"))
    }
}

struct Oracle {
    theirs: World,
    ours: World,
    differences: Vec<String>,
}

impl Oracle {
    /// The fields that come out otherwise each time, such as passwords, by the names of their objects.
    async fn random_fields(&self, name: &str, arguments: &str) -> BTreeSet<(String, String)> {
        let render = async || {
            let text =
                self.theirs.helm(&format!("template {name} {arguments} -n {name}")).await.stdout;
            let mut all = BTreeSet::new();
            for document in
                text.split("\n---\n").filter(|it| !it.contains("\nkind: CustomResourceDefinition"))
            {
                let (object, mut fields) =
                    (serde_saphyr::from_str(document).unwrap_or(Value::Null), BTreeMap::new());
                flatten(&object, "", &mut fields);
                let name = object.text("metadata.name");
                all.extend(fields.iter().map(|(path, it)| {
                    (name.to_owned(), path.replace(".stringData.", ".data."), it.to_string())
                }));
            }
            all
        };
        let (one, other) = tokio::join!(render(), render());
        one.difference(&other).map(|(name, path, _)| (name.clone(), path.clone())).collect()
    }

    /// Helm never upgrades `crds/`, and leaves that to its users.
    async fn upgrade_crds(&self, name: &str, arguments: &str) {
        let w = &self.theirs;
        let line = format!("template {name} {arguments} -n {name}");
        let with_crds = format!("{line} --include-crds");
        let (templates, all) = tokio::join!(w.helm(&line), w.helm(&with_crds));
        let crds = all.stdout.split("\n---\n").filter(|it| {
            it.contains("\nkind: CustomResourceDefinition") && !templates.stdout.contains(it)
        });
        let crds = Vec::from_iter(crds);
        if !crds.is_empty() {
            w.file("crds.yaml", &crds.join("\n---\n"));
            let apply = "apply --server-side --force-conflicts --field-manager helm -f crds.yaml";
            w.kubectl(apply).await.ok();
            w.kubectl("wait --for condition=Established -f crds.yaml").await.ok();
        }
    }

    async fn compare(
        &mut self,
        step: &str,
        earlier: &Objects,
        random: &BTreeSet<(String, String)>,
    ) {
        let (theirs, ours) = tokio::join!(written(&self.theirs), written(&self.ours));
        let ids = BTreeSet::from_iter(
            theirs.keys().chain(ours.keys()).filter(|id| !earlier.contains_key(*id)),
        );
        println!("{step}: {} objects", ids.len());
        for id in ids {
            let has = |objects: &Objects, key: &str| {
                objects
                    .get(id)
                    .is_some_and(|it| it.contains_key(&format!(".metadata.annotations.{key}")))
            };
            let (Some(by_helm), Some(by_us)) = (theirs.get(id), ours.get(id)) else {
                // As in the manual, a delete removes the hooks too, unless they hold data.
                let kinds = ["PersistentVolume", "CustomResourceDefinition", "Namespace"];
                let is_known = step.ends_with("delete")
                    && has(&theirs, "helm.sh/hook")
                    && !kinds.iter().any(|kind| id.starts_with(kind));
                let who = if ours.contains_key(id) { "trimtab" } else { "Helm" };
                self.note(is_known, format!("{step}: only {who} has {id}"));
                continue;
            };
            let name = id.rsplit('/').next().unwrap();
            let mut paths = by_helm.keys().chain(by_us.keys());
            let differs = |path: &&String| {
                by_helm.get(*path) != by_us.get(*path)
                    && !random.contains(&(name.to_owned(), (*path).clone()))
            };
            if let Some(path) = paths.find(differs) {
                // Helm leaves a key that the chart has dropped from `stringData`.
                let is_dropped_key = id.starts_with("Secret ")
                    && path.starts_with(".data.")
                    && !by_us.contains_key(path);
                let is_known = !step.ends_with("install") && is_dropped_key;
                let values = format!(
                    "{:.200}",
                    format!("{:?} with Helm, and {:?}", by_helm.get(path), by_us.get(path))
                );
                self.note(is_known, format!("{step}: {id}: {path} is {values}"));
            }
        }
    }

    fn note(&mut self, is_known: bool, text: String) {
        println!("  {}{text}", if is_known { "as in the manual: " } else { "" });
        self.differences.extend((!is_known).then_some(text));
    }

    fn succeeds(&mut self, step: &str, runs: &[Run]) -> bool {
        for run in runs.iter().filter(|run| run.code != Some(0)) {
            self.note(false, format!("{step}: {run:?}"));
        }
        runs.iter().all(|run| run.code == Some(0))
    }

    async fn check(&mut self, name: &str, chart: &Chart) {
        let mut earlier = written(&self.theirs).await;
        earlier.append(&mut written(&self.ours).await);
        let mut random = BTreeSet::new();
        for w in [&self.theirs, &self.ours] {
            w.put(&namespace(name)).await;
        }
        for (verb, arguments) in
            [("install", chart.arguments(false)), ("upgrade", chart.arguments(true))]
        {
            random.append(&mut self.random_fields(name, &arguments).await);
            if verb == "upgrade" {
                self.upgrade_crds(name, &arguments).await;
            }
            let by_helm = format!("{verb} {name} {arguments} -n {name}");
            let by_us = format!(
                "apply {name} -n {name} --rules rules.yaml --timeout 100s --helm {arguments}"
            );
            let runs = tokio::join!(self.theirs.helm(&by_helm), self.ours.trimtab(&by_us));
            if self.succeeds(name, &<[Run; 2]>::from(runs)) {
                self.compare(&format!("{name}, {verb}"), &earlier, &random).await;
            }
        }
        let (by_helm, by_us) =
            (format!("uninstall {name} -n {name}"), format!("delete {name} --timeout 100s"));
        let runs = tokio::join!(self.theirs.helm(&by_helm), self.ours.trimtab(&by_us));
        if self.succeeds(name, &<[Run; 2]>::from(runs)) {
            self.compare(&format!("{name}, delete"), &earlier, &random).await;
        }
    }
}

async fn world(helm: Program) -> World {
    let mut w = World::alone().await;
    if helm == Program::Helm3 {
        w.helm = helm.locate().await.unwrap();
    }
    w.node = SimulatedNode::start(kube::Api::all(w.client.clone()), by_image);
    w.file("rules.yaml", RULES);
    w
}

/// No Pod restarts and no Secret changes in the import. Nor do they when the same chart is applied
/// after it, unless Helm would change something too, as where a checksum is of a password drawn twice.
async fn import(helm: Program, name: &str, chart: &Chart) {
    let w = world(helm).await;
    w.helm(&format!("install {name} {} -n {name} --create-namespace", chart.arguments(false)))
        .await
        .ok();
    w.kubectl(&format!("rollout status deployments,statefulsets -n {name}")).await.ok();
    let state = async || {
        let all = w
            .kubectl(&format!("get pods,replicasets,controllerrevisions,secrets -n {name} -o json"))
            .await
            .json();
        let lasting = all.items("items").iter().filter(|it| {
            let is_record =
                ["helm.sh/release.v1", "trimtab.dev/helm-record"].contains(&it.text("type"));
            !is_record && it.at("metadata.labels")["job-name"].is_null()
        });
        BTreeSet::from_iter(lasting.map(|it| {
            let data = trimtab_object::digest::Digest::of_json(&it["data"]);
            format!("{} {} {} {data}", it.text("kind"), it.text("metadata.name"), it.uid())
        }))
    };
    let before = state().await;
    let installed = w.helm(&format!("get manifest {name} -n {name}")).await.ok().stdout;
    let again = format!("upgrade {name} {} -n {name}", chart.arguments(false));
    let again = w.helm(&format!("{again} --dry-run=server -o json")).await.json();
    let is_stable = again.text("manifest").trim() == installed.trim();
    let apply = format!("apply {name} -n {name} --rules rules.yaml --timeout 100s --helm");
    w.trimtab(&format!("import helm {name} -n {name} --timeout 100s")).await.ok();
    assert_eq!(state().await, before, "{name}: the import has changed a Pod or a Secret");
    w.trimtab(&format!("{apply} {} --reuse-values", chart.0.display())).await.ok();
    let after = state().await;
    let changed = Vec::from_iter(before.symmetric_difference(&after));
    assert!(
        changed.iter().all(|it| !is_stable && !it.starts_with("Secret ")),
        "{name}: its own chart has changed a Pod or a Secret"
    );
    println!(
        "{name}: its own chart changes {} objects. With Helm, none: {is_stable}",
        changed.len()
    );
    // The newer version may need the CRDs upgraded that Helm has made from `crds/`.
    w.trimtab(&format!("{apply} {} --adopt", chart.arguments(true))).await.ok();
    w.trimtab(&format!("rollback {name} --timeout 100s")).await.ok();
    w.trimtab(&format!("delete {name} --timeout 100s")).await.ok();
    println!(
        "{name}: imported with its {} Pods, templates and Secrets unchanged, upgraded, rolled back and deleted",
        before.len()
    );
}

/// With no folder, it checks one small chart.
fn charts(w: &World) -> Vec<(String, Chart)> {
    let folder = std::env::var_os("TRIMTAB_CHARTS").map(PathBuf::from).unwrap_or_else(|| {
        crate::charts::write_chart(w);
        w.file("chart.change.yaml", "{image: v2, extra: false}").with_file_name("")
    });
    let paths =
        BTreeSet::from_iter(std::fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()));
    let charts =
        paths.into_iter().filter(|it| it.join("Chart.yaml").exists() && it.extension().is_none());
    charts
        .map(|path| (path.file_name().unwrap().to_str().unwrap().to_owned(), Chart(path)))
        .collect()
}

#[tokio::test]
async fn the_objects_are_helms_after_an_install_an_upgrade_and_a_delete() {
    compare_with(Program::Helm).await;
}

#[tokio::test]
#[ignore = "the same again, for the long checks"]
async fn the_objects_are_helms_under_helm_3_too() {
    compare_with(Program::Helm3).await;
}

async fn compare_with(helm: Program) {
    let (theirs, ours) = tokio::join!(world(helm), world(helm));
    let mut oracle = Oracle { theirs, ours, differences: Vec::new() };
    let charts = charts(&oracle.ours);
    assert!(!charts.is_empty());
    for (name, chart) in &charts {
        oracle.check(name, chart).await;
    }
    assert_eq!(oracle.differences, [""; 0]);
    drop(oracle);
    for (name, chart) in charts.iter().filter(|(_, chart)| chart.beside(".next").is_some()) {
        import(helm, name, chart).await;
    }
}
