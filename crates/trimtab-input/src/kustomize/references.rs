//! The files that a kustomization reads, found without running kustomize.
//!
//! kustomize takes a URL wherever it takes a path, and has no flag against that. So this also refuses what it
//! would fetch.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use serde_json::Value;

use crate::{Error, Input, files, program::Bounds};

const NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];
/// How deep a plug-in's configuration may hold another's.
const DEPTH: usize = 8;

/// What the texts under a key are.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Meaning {
    Data,
    /// Files, or the folders of other kustomizations.
    Paths,
    /// Files, each of which may have `KEY=` before it.
    KeyedFiles,
    /// Files that configure built-in plug-ins, or those configurations themselves.
    Plugins,
}

impl Meaning {
    /// `None` for a key whose own keys are the user's. kustomize takes a key in any case.
    fn of(key: &str) -> Option<Self> {
        Some(match &*key.to_uppercase().to_lowercase() {
            "resources"
            | "bases"
            | "components"
            | "crds"
            | "configurations"
            | "path"
            | "paths"
            | "env"
            | "envs"
            | "patches"
            | "patchesstrategicmerge"
            | "targetfilepath" => Self::Paths,
            "files" => Self::KeyedFiles,
            "generators" | "transformers" | "validators" => Self::Plugins,
            "annotations" | "commonannotations" | "commonlabels" | "labels" | "metadata"
            | "fieldspecs" => return None,
            _ => Self::Data,
        })
    }
}

/// Whether kustomize would fetch it, over HTTP or with git, even if a file has that name.
fn is_remote(reference: &str) -> bool {
    let text = reference.trim().to_lowercase();
    let first = text.split('/').next().unwrap_or_default();
    // An inline patch has white space before any URL in it.
    !first.contains(char::is_whitespace)
        && (first.contains([':', '@']) && !first.starts_with(['{', '[']) || first == "github.com")
}

struct Walk<'a> {
    bounds: &'a Bounds,
    files: Vec<PathBuf>,
    folders: HashSet<PathBuf>,
}

/// The files that kustomize reads to build `folder`. One that is missing is left for kustomize to report.
pub(crate) fn files_of(folder: &Path, bounds: &Bounds) -> Result<Vec<PathBuf>, Error> {
    let mut walk = Walk { bounds, files: Vec::new(), folders: HashSet::new() };
    let mut pending = vec![folder.to_owned()];
    while let Some(folder) = pending.pop() {
        walk.kustomization(&folder, &mut pending)?;
    }
    Ok(walk.files)
}

/// Where a reference is written.
#[derive(Clone, Copy)]
struct Place<'a> {
    file: &'a Path,
    /// The kustomization's folder, in which its paths start.
    folder: &'a Path,
    depth: usize,
}

impl Place<'_> {
    fn error(self, problem: impl std::fmt::Display) -> Error {
        Error(format!("{}: {problem}", self.file.display()))
    }
}

impl Walk<'_> {
    fn kustomization(&mut self, folder: &Path, pending: &mut Vec<PathBuf>) -> Result<(), Error> {
        self.bounds.confine(folder).map_err(Error)?;
        // kustomize resolves the links in a folder's path before it follows any `..`.
        let folder = &folder.canonicalize().unwrap_or_else(|_| folder.to_owned());
        if !self.folders.insert(folder.clone()) {
            return Ok(());
        }
        for file in NAMES.map(|name| folder.join(name)).iter().filter(|file| file.is_file()) {
            self.files.push(file.clone());
            for document in Input::documents(&file.display().to_string(), files::open(file)?)? {
                self.value(&document, Meaning::Data, Place { file, folder, depth: 0 }, pending)?;
            }
        }
        Ok(())
    }

    fn value(
        &mut self,
        value: &Value,
        meaning: Meaning,
        place: Place<'_>,
        pending: &mut Vec<PathBuf>,
    ) -> Result<(), Error> {
        match value {
            Value::Object(fields) => fields
                .iter()
                .filter_map(|(key, value)| Some((value, Meaning::of(key)?)))
                .try_for_each(|(value, meaning)| self.value(value, meaning, place, pending)),
            Value::Array(items) => {
                items.iter().try_for_each(|item| self.value(item, meaning, place, pending))
            }
            Value::String(_) if meaning == Meaning::Data => Ok(()),
            Value::String(text) if meaning == Meaning::KeyedFiles => {
                let path = text.split_once('=').map_or(&**text, |(_, path)| path);
                self.reference(path, meaning, place, pending)
            }
            Value::String(text) => self.reference(text, meaning, place, pending),
            _ => Ok(()),
        }
    }

    fn reference(
        &mut self,
        text: &str,
        meaning: Meaning,
        place: Place<'_>,
        pending: &mut Vec<PathBuf>,
    ) -> Result<(), Error> {
        if is_remote(text) {
            return Err(place.error(format_args!(
                "{} is remote, and a sync builds only what is in its repository. Commit a copy of it",
                crate::helm::without_login(text)
            )));
        }
        let path = cleaned(&place.folder.join(text));
        if path.exists() {
            self.bounds.confine(&path).map_err(|why| place.error(why))?;
        }
        match meaning {
            Meaning::Plugins if path.is_dir() || place.depth >= DEPTH => Err(place.error(format_args!(
                "a sync cannot tell what the generators or transformers in {text} would read. List their files"
            ))),
            Meaning::Plugins => {
                let (name, inner) = (place.file.display().to_string(), Place { depth: place.depth + 1, ..place });
                let documents = match path.is_file() {
                    true => Input::documents(&path.display().to_string(), files::open(&path)?)?,
                    false => Input::documents(&name, text.as_bytes())?,
                };
                self.files.extend(path.is_file().then_some(path));
                documents.iter().try_for_each(|document| self.value(document, Meaning::Data, inner, pending))
            }
            _ if path.is_dir() => {
                pending.push(path);
                Ok(())
            }
            _ => {
                self.files.extend(path.is_file().then_some(path));
                Ok(())
            }
        }
    }
}

/// `path` with no `..` in it. Like kustomize, this does not look at what a `..` follows.
fn cleaned(path: &Path) -> PathBuf {
    let mut cleaned = PathBuf::new();
    for component in path.components() {
        if component != std::path::Component::ParentDir || !cleaned.pop() {
            cleaned.push(component);
        }
    }
    cleaned
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::{Keys, Sandbox};

    /// The files that `overlay` reads, in a repository beside which there is another kustomization.
    fn files(kustomization: &str) -> Result<Vec<String>, String> {
        let scratch = tempfile::tempdir().unwrap();
        for (name, content) in [
            ("other/kustomization.yaml", "{}"),
            ("tree/base/kustomization.yaml", "resources: [web.yaml, ../overlay]"),
            ("tree/base/web.yaml", "{}"),
            ("tree/base/README.md", ""),
            ("tree/overlay/app.conf", ""),
            ("tree/overlay/patch.yaml", "{}"),
            ("tree/overlay/transformer.yaml", "{kind: PatchTransformer, path: patch.yaml}"),
            ("tree/overlay/kustomization.yaml", kustomization),
        ] {
            crate::cache::write(&scratch.path().join(name), content.as_bytes()).unwrap();
        }
        let sandbox =
            Arc::new(Sandbox::new(&scratch.path().join("tree"), Keys::default()).unwrap());
        let bounds = Bounds { deadline: None, sandbox: Some(Arc::clone(&sandbox)) };
        let files = files_of(&sandbox.root().join("overlay"), &bounds).map_err(|Error(why)| why)?;
        Ok(files.iter().skip(1).map(|file| sandbox.shorten_paths(file.to_str().unwrap())).collect())
    }

    #[test]
    fn only_the_files_that_are_named_are_input() {
        for (kustomization, expected) in [
            ("resources: [../base]", &["base/kustomization.yaml", "base/web.yaml"][..]),
            (
                "configMapGenerator: [{files: [a=app.conf], literals: ['b=https://b']}]",
                &["overlay/app.conf"],
            ),
            (
                "transformers: [transformer.yaml]",
                &["overlay/transformer.yaml", "overlay/patch.yaml"],
            ),
            ("commonAnnotations: {path: 'https://example.org'}", &[]),
            ("patchesStrategicMerge: [\"kind: A\\nurl: https://example.org\"]", &[]),
        ] {
            assert_eq!(files(kustomization).unwrap(), expected, "{kustomization}");
        }
    }

    #[test]
    fn what_is_remote_or_outside_is_refused() {
        for (kustomization, why) in [
            ("resources: ['https://example.org/a.yaml']", "is remote"),
            ("Resources: [github.com/a/b]", "is remote"),
            ("components: ['git@example.org:a/b']", "is remote"),
            ("bases: ['file:///srv/a']", "is remote"),
            ("patches: [{path: 'http://example.org/a'}]", "is remote"),
            ("secretGenerator: [{files: ['a=http://example.org/a']}]", "is remote"),
            (
                "transformers: ['{kind: PatchTransformer, path: \"http://example.org/a\"}']",
                "is remote",
            ),
            ("transformers: [../base]", "cannot tell"),
            ("resources: [../../other]", "outside the repository"),
            ("resources: [missing/../../../other]", "outside the repository"),
        ] {
            let error = files(kustomization).unwrap_err();
            assert!(error.contains(why) && error.contains("overlay/kustomization.yaml"), "{error}");
        }
    }
}
