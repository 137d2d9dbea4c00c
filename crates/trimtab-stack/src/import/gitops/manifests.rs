//! A release for a folder of manifests or a kustomization, with the settings that a resource lays over it.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};
use trimtab_input::{Error, Input};
use trimtab_object::{json::Fields, key::GroupKind};
use trimtab_release::gitops::configures_a_tool;

use super::checkout::{Checkout, files_under};
use crate::import::{NewFile, paths, release::Release};

const OVERLAYS: &str = "overlays";
const KUSTOMIZATIONS: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];
/// The keys of a kustomization that hold paths.
const PATHS: [&str; 2] = ["resources", "components"];

pub(super) fn kustomization_in(folder: &Path) -> Option<PathBuf> {
    KUSTOMIZATIONS.iter().map(|name| folder.join(name)).find(|file| file.is_file())
}

pub(super) fn documents_in(file: &Path) -> Result<Vec<Value>, String> {
    let opened = std::fs::File::open(file)
        .map_err(|error| format!("cannot read {}: {error}", file.display()))?;
    Input::documents(&file.file_name().unwrap_or_default().to_string_lossy(), opened)
        .map_err(|Error(why)| why)
}

pub(super) fn has_ending(file: &Path, endings: &[&str]) -> bool {
    endings.iter().any(|ending| file.extension().is_some_and(|own| own == *ending))
}

pub(super) fn is_of_a_tool(object: &Value) -> bool {
    configures_a_tool(&GroupKind::of(object))
}

/// `overlay`, whose paths start at `from`, as the text of a kustomization in the folder `to`.
fn overlay_text(overlay: &Value, from: &Path, to: &Path) -> Result<String, Error> {
    let (mut overlay, to) =
        (overlay.clone(), paths::real_path(to).map_err(|error| Error(error.to_string()))?);
    for key in PATHS {
        for path in overlay.get_mut(key).and_then(Value::as_array_mut).into_iter().flatten() {
            *path = paths::relative(&from.join(path.as_str().unwrap_or_default()), &to).into();
        }
    }
    serde_saphyr::to_string(&overlay).map_err(|error| Error(error.to_string()))
}

/// Gives the release a file for its overlay, or with no folder a `todo`.
pub(in crate::import) fn overlay_file(
    folder: Option<&Path>,
    name: &str,
    release: &mut Release,
) -> Result<Option<NewFile>, Error> {
    let Some(overlay) = release.overlay.take() else { return Ok(None) };
    let own = format!("{OVERLAYS}/{name}");
    release.kustomize = Some(format!("./{own}"));
    let Some(folder) = folder else {
        release.todo.push("its settings for kustomize need an overlay. Import with --out DIR to have that written".to_owned());
        return Ok(None);
    };
    let content = overlay_text(&overlay, folder, &folder.join(&own))?.into_bytes();
    Ok(Some(NewFile { path: folder.join(own).join(KUSTOMIZATIONS[0]), content, is_private: false }))
}

/// What a resource deploys from one folder.
#[derive(Default)]
pub(super) struct Manifests {
    pub(super) folder: PathBuf,
    pub(super) files: Vec<PathBuf>,
    pub(super) kustomizations: Vec<PathBuf>,
    /// Keys of a kustomization, which apply to all of that. Its paths start at the stack file.
    pub(super) settings: Map<String, Value>,
}

/// Whether kustomize's `namespace` would do more to an object than to give it one.
fn is_moved_by(namespace: &str, object: &Value) -> bool {
    let kind = object.text("kind");
    let names_namespaces = ["Namespace", "APIService", "CustomResourceDefinition"].contains(&kind)
        || kind.ends_with("RoleBinding")
        || kind.ends_with("WebhookConfiguration");
    !is_of_a_tool(object)
        && (names_namespaces || !["", namespace].contains(&object.text("metadata.namespace")))
}

/// Whether a patch is only for resources of Argo CD or Flux.
fn is_for_a_tool(patch: &Value) -> bool {
    let first = Input::documents("", patch.text("patch").as_bytes())
        .ok()
        .and_then(|mut all| all.pop())
        .unwrap_or_default();
    let kinds = ["Application", "ApplicationSet", "HelmRelease", "Kustomization"];
    match patch.get("target") {
        Some(target) => {
            kinds.contains(&target.text("kind"))
                || target.text("group").ends_with(".toolkit.fluxcd.io")
        }
        None => is_of_a_tool(&first),
    }
}

/// The patches that leave out the resources of Argo CD and Flux, which are of these kinds.
pub(super) fn leaving_out(kinds: impl IntoIterator<Item = GroupKind>) -> Vec<Value> {
    let kinds = std::collections::BTreeSet::from_iter(kinds.into_iter().filter(configures_a_tool));
    let patch = |kind: GroupKind| json!({"target": {"group": *kind.group, "kind": *kind.kind}, "patch": {"$patch": "delete"}});
    kinds.into_iter().map(patch).collect()
}

impl Manifests {
    async fn build(
        &self,
        checkout: &Checkout,
        settings: &Map<String, Value>,
    ) -> Result<(Value, Vec<Value>), String> {
        let mut overlay = Value::from(settings.clone());
        overlay["resources"] =
            self.kustomizations.iter().map(|folder| checkout.relative(folder)).collect();
        let scratch = tempfile::tempdir().map_err(|error| error.to_string())?;
        let text =
            overlay_text(&overlay, &checkout.base, scratch.path()).map_err(|Error(why)| why)?;
        std::fs::write(scratch.path().join(KUSTOMIZATIONS[0]), text)
            .map_err(|error| error.to_string())?;
        let built = Input::built_from(scratch.path()).await;
        let root = format!("{}/", checkout.root.display());
        let shortened = |Error(why): Error| {
            let cause = why.rsplit("': ").next().unwrap_or(&why).replace(&root, "");
            format!(
                "kustomize cannot build {}: {}",
                checkout.relative(&self.folder),
                trimtab_object::key::one_line(&cause)
            )
        };
        Ok((overlay, built.map_err(shortened)?))
    }

    /// Adds the plain files to the release, but for those with no object of its own. Returns their objects.
    fn add_files(&self, checkout: &Checkout, release: &mut Release) -> Vec<Value> {
        let (mut objects, mut kept) = (Vec::new(), Vec::new());
        for file in &self.files {
            let is_object = |document: &Value| {
                document.get("kind").is_some() && document.get("apiVersion").is_some()
            };
            match documents_in(file) {
                Ok(documents)
                    if !documents.iter().any(|own| is_object(own) && !is_of_a_tool(own)) =>
                {
                    continue;
                }
                Ok(documents) => objects.extend(documents),
                Err(why) => release.todo.push(why),
            }
            kept.push(file.clone());
        }
        let is_all = files_under(&self.folder)
            .filter(|file| has_ending(file, &["yaml", "yml", "json"]))
            .eq(kept.iter().cloned());
        let is_whole_folder =
            is_all && !kept.is_empty() && !checkout.base.starts_with(&self.folder);
        let listed = if is_whole_folder { std::slice::from_ref(&self.folder) } else { &kept };
        release.files.extend(listed.iter().map(|path| checkout.relative(path)));
        objects
    }

    /// Adds them to `release`, and returns the objects that they give.
    pub(super) async fn add_to(
        mut self,
        checkout: &Checkout,
        release: &mut Release,
    ) -> Result<Vec<Value>, String> {
        let mut objects = self.add_files(checkout, release);
        let namespace = self.settings.get("namespace").and_then(Value::as_str).map(str::to_owned);
        let stays = |objects: &[Value]| {
            namespace.iter().all(|name| !objects.iter().any(|object| is_moved_by(name, object)))
        };
        if !objects.is_empty() {
            let mut left = self.settings.clone();
            let patches = left.remove("patches").unwrap_or_default();
            release.patches.extend(patches.as_array().into_iter().flatten().cloned());
            self.settings.remove("patches");
            left.retain(|key, _| key != "namespace" || !stays(&objects));
            release.todo.extend(left.keys().map(|key| format!("kustomize's {key} is not carried over for plain files. Give their folder a kustomization.yaml")));
        }
        if self.kustomizations.is_empty() {
            return Ok(objects);
        }

        release.kustomize = Some(checkout.relative(&self.kustomizations[0]));
        let has_only_namespace = self.settings.keys().all(|key| key == "namespace");
        let settings = if has_only_namespace { &Map::new() } else { &self.settings };
        let (mut overlay, mut built) = self.build(checkout, settings).await?;
        let is_as_it_is = has_only_namespace && stays(&built);
        if has_only_namespace && !is_as_it_is {
            (overlay, built) = self.build(checkout, &self.settings).await?;
        }
        if built.iter().all(is_of_a_tool) {
            release.kustomize = None;
            return Ok(objects);
        } else if !is_as_it_is || self.kustomizations.len() > 1 {
            release.overlay = Some(overlay);
            if self.kustomizations.iter().any(|folder| checkout.base.starts_with(folder)) {
                release.todo.push("its overlay lies inside the kustomization that it builds on, which kustomize refuses. Move it out".to_owned());
            }
        }
        objects.extend(built);
        Ok(objects)
    }

    /// Sets `images`. The tools edit the folder's own kustomization, so an entry there of the same name has not
    /// renamed the image yet. In an overlay it has.
    pub(super) fn set_images(&mut self, mut images: Vec<Value>) {
        let own = self.own_kustomization();
        for image in &mut images {
            let earlier =
                own.items("images").iter().find(|earlier| earlier["name"] == image["name"]);
            if let Some(renamed) = earlier.and_then(|earlier| earlier.get("newName")) {
                let original = std::mem::replace(&mut image["name"], renamed.clone());
                trimtab_object::json::map_at(image, &[]).entry("newName").or_insert(original);
            }
        }
        self.set("images", images.into());
    }

    fn own_kustomization(&self) -> Value {
        kustomization_in(&self.folder)
            .and_then(|file| documents_in(&file).ok()?.pop())
            .unwrap_or_default()
    }

    pub(super) fn set(&mut self, key: &str, value: Value) {
        if !crate::import::release::is_unset(&value) {
            self.settings.insert(key.to_owned(), value);
        }
    }

    /// Sets what both tools spell alike in `spec`. Returns a `todo` for what cannot be set.
    pub(super) fn set_common(&mut self, checkout: &Checkout, spec: &Value) -> Vec<String> {
        let (mut todo, mut components, own) = (Vec::new(), Vec::new(), self.own_kustomization());
        for key in ["namePrefix", "nameSuffix"].into_iter().filter(|key| !spec.text(key).is_empty())
        {
            todo.extend(own.get(key).map(|_| format!("its {key} takes the place of the kustomization's own, which an overlay cannot do")));
            self.set(key, spec[key].clone());
        }
        for path in spec.items("components").iter().filter_map(Value::as_str) {
            match checkout.resolve(&self.folder, path) {
                Ok(folder) => components.push(checkout.relative(&folder)),
                Err(_) if spec["ignoreMissingComponents"] == true => {}
                Err(why) => todo.push(format!("the component {why}")),
            }
        }
        self.set("components", components.into());
        let mut patches = spec.items("patches").to_vec();
        for patch in &mut patches {
            let Some(path) = trimtab_object::json::map_at(patch, &[]).remove("path") else {
                continue;
            };
            let file = checkout.resolve(&self.folder, path.as_str().unwrap_or_default());
            match file
                .and_then(|file| std::fs::read_to_string(file).map_err(|error| error.to_string()))
            {
                Ok(text) => patch["patch"] = text.into(),
                Err(why) => todo.push(format!("the patch {why}")),
            }
        }
        patches.retain(|patch| patch.get("patch").is_some() && !is_for_a_tool(patch));
        self.set("patches", patches.into());
        todo
    }
}
