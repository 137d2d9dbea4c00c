//! Carrying one Application over.

mod chart;
mod ignored;

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use trimtab_input::helm::without_login;
use trimtab_object::{json::Fields, key::GroupKind};
use trimtab_release::gitops::{Estate, Resource, configures_a_tool};

use super::{
    Translated,
    checkout::{Checkout, files_under},
    is_provision,
    manifests::{Manifests, has_ending, kustomization_in, leaving_out},
    secrecy::Secrecy,
};
use crate::import::release::{Release, is_unset};

const OF_SPEC: [&str; 8] = [
    "destination",
    "ignoreDifferences",
    "info",
    "project",
    "revisionHistoryLimit",
    "source",
    "sources",
    "syncPolicy",
];
const OF_SOURCE: [&str; 10] = [
    "chart",
    "directory",
    "helm",
    "kustomize",
    "name",
    "path",
    "plugin",
    "ref",
    "repoURL",
    "targetRevision",
];
const OF_KUSTOMIZE: [&str; 15] = [
    "commonAnnotations",
    "commonLabels",
    "components",
    "forceCommonAnnotations",
    "forceCommonLabels",
    "ignoreMissingComponents",
    "images",
    "labelIncludeTemplates",
    "labelWithoutSelector",
    "namePrefix",
    "nameSuffix",
    "namespace",
    "patches",
    "replicas",
    "version",
];
/// The sync options that change nothing in the objects, or that ask for what trimtab always does.
const HARMLESS: [&str; 10] = [
    "ApplyOutOfSyncOnly",
    "ClientSideApplyMigration",
    "FailOnSharedResource",
    "PruneLast",
    "PrunePropagationPolicy",
    "Replace",
    "RespectIgnoreDifferences",
    "ServerSideApply",
    "SkipDryRunOnMissingResource",
    "Validate",
];
const SKIPPED_FILE: &str = "+argocd:skip-file-rendering";

struct Application<'a> {
    resource: &'a Resource,
    sources: &'a [Value],
    checkout: &'a Checkout,
    secrecy: &'a Secrecy,
    warnings: Vec<String>,
}

/// Whether `path` matches one of the patterns in `{a,b}`, or the only one. A star also matches a slash.
fn matches(patterns: &str, path: &Path) -> bool {
    let alternatives =
        patterns.split_once('{').and_then(|(before, rest)| Some((before, rest.split_once('}')?)));
    match alternatives {
        Some((before, (listed, after))) => {
            listed.split(',').any(|own| matches(&format!("{before}{own}{after}"), path))
        }
        None => glob::Pattern::new(&patterns.replace("**", "*"))
            .is_ok_and(|pattern| pattern.matches_path(path)),
    }
}

/// Reads `[OLD=]NAME[:TAG][@DIGEST]`.
fn image(text: &str) -> Value {
    let (old, new) = text.split_once('=').map_or((None, text), |(old, new)| (Some(old), new));
    let (new, digest) =
        new.split_once('@').map_or((new, None), |(new, digest)| (new, Some(digest)));
    let (name, tag) = new
        .rsplit_once(':')
        .filter(|(_, tag)| !tag.contains('/'))
        .map_or((new, None), |(name, tag)| (name, Some(tag)));
    let fields = [
        ("name", old.or(Some(name))),
        ("newName", old.and(Some(name))),
        ("newTag", tag),
        ("digest", digest),
    ];
    Value::from_iter(
        fields
            .into_iter()
            .filter_map(|(key, value)| Some((key, value.filter(|value| *value != "*")?))),
    )
}

impl Application<'_> {
    async fn locate(&self, source: &Value, path: &str) -> Result<PathBuf, String> {
        self.checkout.locate(source.text("repoURL"), source.text("targetRevision"), path).await
    }

    fn kustomization(&self, folder: PathBuf, options: &Value, release: &mut Release) -> Manifests {
        release.refuse_others("kustomize", options, &OF_KUSTOMIZE);
        let mut manifests =
            Manifests { kustomizations: vec![folder.clone()], folder, ..Manifests::default() };
        release.todo.extend(manifests.set_common(self.checkout, options));
        manifests.set_images(
            options.items("images").iter().filter_map(Value::as_str).map(image).collect(),
        );
        for key in ["namespace", "commonAnnotations"] {
            manifests.set(key, options[key].clone());
        }
        let count = |entry: &Value| {
            entry["count"]
                .as_str()
                .and_then(|text| text.parse().ok())
                .unwrap_or(entry.count("count"))
        };
        manifests.set(
            "replicas",
            options
                .items("replicas")
                .iter()
                .map(|entry| json!({"name": entry["name"], "count": count(entry)}))
                .collect(),
        );
        if !is_unset(&options["commonLabels"]) {
            let (selectors, templates) =
                (options["labelWithoutSelector"] != true, options["labelIncludeTemplates"] == true);
            manifests.set("labels", json!([{"pairs": options["commonLabels"], "includeSelectors": selectors, "includeTemplates": templates}]));
        }
        if json!([options["images"], options["commonLabels"]]).to_string().contains('$') {
            release
                .todo
                .push("the variables in its images or labels are not carried over".to_owned());
        }
        manifests
    }

    fn directory(folder: PathBuf, options: &Value, release: &mut Release) -> Manifests {
        release.refuse_others("directory", options, &["exclude", "include", "jsonnet", "recurse"]);
        let is_chosen = |file: &PathBuf| {
            let (own, include) =
                (file.strip_prefix(&folder).unwrap_or(file), options.text("include"));
            (options["recurse"] == true || file.parent() == Some(&folder))
                && has_ending(file, &["yaml", "yml", "json", "jsonnet"])
                && (include.is_empty() || matches(include, own))
                && !matches(options.text("exclude"), own)
                && !std::fs::read_to_string(file).is_ok_and(|text| text.contains(SKIPPED_FILE))
        };
        let (programs, files): (Vec<_>, Vec<_>) =
            files_under(&folder).filter(is_chosen).partition(|file| has_ending(file, &["jsonnet"]));
        release.todo.extend((!programs.is_empty()).then(|| {
            "it has Jsonnet, which a stack does not run. Commit what that gives".to_owned()
        }));
        Manifests { folder, files, ..Manifests::default() }
    }

    async fn add_source(&mut self, source: &Value, release: &mut Release) -> Result<(), String> {
        release.refuse_others("source", source, &OF_SOURCE);
        if source.get("plugin").is_some() {
            return Err("a plug-in renders it, which a stack cannot run. Commit what that gives, or use its chart".to_owned());
        } else if !source.text("chart").is_empty() || source.text("repoURL").starts_with("oci://") {
            return self.add_chart(source, None, release).await;
        }
        let folder = self.locate(source, source.text("path")).await?;
        let overrides = [
            ".argocd-source.yaml".to_owned(),
            format!(".argocd-source-{}.yaml", self.resource.name.name),
        ];
        let overrides = overrides.into_iter().filter(|file| folder.join(file).exists());
        release
            .todo
            .extend(overrides.map(|file| format!("the overrides in {file} are not carried over")));
        let is_explicit = |key: &str| source.get(key).is_some();
        let manifests = if is_explicit("helm")
            || !is_explicit("kustomize")
                && !is_explicit("directory")
                && folder.join("Chart.yaml").exists()
        {
            return self.add_chart(source, Some(&folder), release).await;
        } else if is_explicit("kustomize")
            || is_unset(&source["directory"]) && kustomization_in(&folder).is_some()
        {
            self.kustomization(folder, &source["kustomize"], release)
        } else {
            Self::directory(folder, &source["directory"], release)
        };
        let objects = manifests.add_to(self.checkout, release).await?;
        release.patches.extend(leaving_out(objects.iter().map(GroupKind::of)));
        Ok(())
    }

    /// What holds for each of its releases.
    fn settings(&mut self, estate: &Estate) -> Release {
        let (resource, spec) = (self.resource, &self.resource.object["spec"]);
        let mut release = Release {
            namespace: spec.text("destination.namespace").to_owned(),
            ..Release::default()
        };
        release.refuse_others("spec", spec, &OF_SPEC);
        release.refuse_others(
            "syncPolicy",
            &spec["syncPolicy"],
            &["automated", "retry", "syncOptions"],
        );
        for option in spec.items("syncPolicy.syncOptions").iter().filter_map(Value::as_str) {
            match option.split_once('=').unwrap_or((option, "")) {
                ("CreateNamespace", value) => {
                    release.create_namespace = (value == "true").then_some(true)
                }
                ("Prune" | "Delete", "false" | "confirm") => {
                    release.add_rule(json!({}), "deletionPolicy", "orphan".into())
                }
                ("Force", "true") => release.add_rule(json!({}), "replace", true.into()),
                ("Prune" | "Delete" | "Force", _) => {}
                (name, _) if HARMLESS.contains(&name) => {}
                _ => release.todo.push(format!("the sync option {option} is not carried over")),
            }
        }
        spec.items("ignoreDifferences").iter().for_each(|entry| ignored::add(entry, &mut release));
        if !resource.is_automated() || *spec.at("syncPolicy.automated.prune") != true {
            self.warnings.push("Argo CD waits for a person to sync or to prune. `stack apply` and a sync do both at once, unless the mode is Approve".to_owned());
        }
        let parent = estate.parent_of(resource).and_then(|name| estate.get(&name));
        if let Some(set) =
            parent.filter(|parent| parent.object.text("spec.strategy.type") == "RollingSync")
        {
            release.todo.push(format!(
                "the order of the rolling sync of {} is not carried over. Give it needs",
                set.name
            ));
        }
        if !resource.is_for_this_cluster() {
            let cluster =
                spec["destination"]["name"].as_str().unwrap_or(spec.text("destination.server"));
            release.disable(format!(
                "it is for the cluster {}. Move it to an environment with that cluster's context",
                without_login(cluster)
            ));
        }
        release
    }
}

/// Moves the sources of `other` into `release`, unless both have a chart or a kustomization.
fn merge(release: &mut Release, other: Release) -> Option<Release> {
    if release.helm.chart.is_some() && other.helm.chart.is_some()
        || release.kustomize.is_some() && other.kustomize.is_some()
    {
        return Some(other);
    }
    if other.helm.chart.is_some() {
        (release.helm, release.secret_values) = (other.helm, other.secret_values);
    }
    if other.kustomize.is_some() {
        (release.kustomize, release.overlay) = (other.kustomize, other.overlay);
    }
    release.files.extend(other.files);
    let new_patches =
        Vec::from_iter(other.patches.into_iter().filter(|patch| !release.patches.contains(patch)));
    release.patches.extend(new_patches);
    release.todo.extend(other.todo);
    None
}

pub(super) async fn translate(
    resource: &Resource,
    estate: &Estate,
    checkout: &Checkout,
    secrecy: &Secrecy,
) -> Translated {
    let (spec, inventory) = (&resource.object["spec"], &resource.inventory);
    if !inventory.is_empty() && inventory.iter().all(|key| configures_a_tool(key.kind())) {
        return Translated::default();
    }
    let sources = Some(spec.items("sources"))
        .filter(|all| !all.is_empty())
        .unwrap_or(std::slice::from_ref(&spec["source"]));
    let mut application =
        Application { resource, sources, checkout, secrecy, warnings: Vec::new() };
    let settings = application.settings(estate);
    let mut releases = vec![settings.clone()];
    let only_lends_files = |source: &Value| {
        source.get("ref").is_some() && is_unset(&source["path"]) && is_unset(&source["chart"])
    };
    for source in sources.iter().filter(|source| source.is_object() && !only_lends_files(source)) {
        let mut own = Release::default();
        let added = Box::pin(application.add_source(source, &mut own)).await;
        own.todo.extend(added.err());
        if let Some(own) = releases.iter_mut().try_fold(own, |own, release| merge(release, own)) {
            let mut another = settings.clone();
            merge(&mut another, own);
            releases.push(another);
        }
    }
    // A folder that holds only Applications has no file left.
    releases.retain(|release| release.has_source() || !release.todo.is_empty());
    // A chart is not rendered here, so only the inventory tells whether it makes Applications.
    let of_tools = leaving_out(inventory.iter().map(|key| key.kind().clone()));
    for release in
        releases.iter_mut().filter(|release| release.helm.chart.is_some() && !of_tools.is_empty())
    {
        match sources.iter().filter(|source| !only_lends_files(source)).count() {
            1 => release.patches.extend_from_slice(&of_tools),
            _ => release.todo.push(
                "one of its sources makes Applications. If that is its chart, leave those out"
                    .to_owned(),
            ),
        }
    }
    let name = &resource.name.name;
    let named = releases.into_iter().enumerate().map(|(at, release)| {
        (if at == 0 { name.clone() } else { format!("{name}-{}", at + 1) }, release)
    });
    Translated {
        releases: named.collect(),
        warnings: application.warnings,
        provides: inventory.iter().any(|key| is_provision(&key.kind().kind)),
    }
}

#[test]
fn images_and_patterns_are_read_as_argo_cd_reads_them() {
    assert_eq!(image("registry:5000/web:v2"), json!({"name": "registry:5000/web", "newTag": "v2"}));
    assert_eq!(
        image("web=registry:5000/web@sha256:ab"),
        json!({"name": "web", "newName": "registry:5000/web", "digest": "sha256:ab"})
    );
    assert!(
        matches("{*.json,env/*}", Path::new("env/prod/a.yaml"))
            && matches("*.yaml", Path::new("a/b.yaml"))
    );
    assert!(!matches("{*.json,env/*}", Path::new("a.yaml")) && !matches("", Path::new("a.yaml")));
}
