//! Building the dependencies of a chart in a folder, where its `charts/` lacks them or has stale ones.
//!
//! It chooses what `helm dependency build` would. The result is only in memory, so the user's folder stays as
//! it is, and no repository has to be added to Helm first.

use std::path::{Path, PathBuf};

use serde_json::Value;
use trimtab_object::{digest::Digest, json::Fields};

use super::{
    Chart, Runner,
    files::{Files, Subchart, scalar_text},
    library::{self, Fetched, Library, Preference},
    values::is_within,
};
use crate::program::Bounds;

/// How deep charts may depend on charts in other folders. It ends a circle.
const DEPTH: usize = 16;

/// An entry of `dependencies`, in `Chart.yaml` or in `Chart.lock`.
struct Dependency {
    name: String,
    version: String,
    repository: String,
}

impl Dependency {
    /// The entries of these files. Charts of `apiVersion: v1` have the second.
    fn all_in(files: &Files, names: [&str; 2]) -> Vec<Self> {
        let documents = names.map(|name| files.document(name));
        let entry = |entry: &Value| Self {
            name: scalar_text(&entry["name"]),
            version: scalar_text(&entry["version"]),
            repository: scalar_text(&entry["repository"]),
        };
        documents.iter().flat_map(|document| document.items("dependencies")).map(entry).collect()
    }

    /// The chart to fetch, with the settings of `parent`.
    fn chart(&self, version: &str, parent: &Chart) -> Chart {
        let repository = self.repository.trim_end_matches('/');
        let alias = repository.strip_prefix('@').or(repository.strip_prefix("alias:"));
        let (reference, repo) =
            match alias.or(repository.starts_with("oci://").then_some(repository)) {
                Some(prefix) => (format!("{prefix}/{}", self.name), None),
                None => (self.name.clone(), Some(repository.to_owned())),
            };
        let version = (!version.is_empty()).then(|| version.to_owned());
        Chart { reference, repo, version, ..parent.clone() }
    }
}

/// Where one dependency comes from.
enum Supply {
    /// From `charts/`, if it is there.
    AsItIs,
    Folder(PathBuf),
    Repository(Box<Chart>),
}

struct Need {
    supply: Supply,
    /// What `charts/` has of it, unless that is stale.
    vendored: Option<Subchart>,
}

async fn first_within<T>(
    runner: &Runner,
    candidates: Vec<(String, T)>,
    range: &str,
) -> Result<Option<T>, String> {
    for (version, candidate) in candidates {
        if is_within(runner, &version, range).await? {
            return Ok(Some(candidate));
        }
    }
    Ok(None)
}

async fn needs(
    runner: &Runner,
    parent: &Chart,
    folder: &Path,
    files: &Files,
) -> Result<Vec<Need>, String> {
    let declared = Dependency::all_in(files, ["Chart.yaml", "requirements.yaml"]);
    let (locked, mut needs) =
        (Dependency::all_in(files, ["Chart.lock", "requirements.lock"]), Vec::new());
    let subcharts = if declared.is_empty() { Vec::new() } else { files.subcharts() };
    for dependency in declared {
        let Dependency { name, version: range, repository } = &dependency;
        let source = repository.strip_prefix("file://").map(|path| folder.join(path));
        source.iter().try_for_each(|source| runner.bounds.confine(source))?;
        let locked =
            locked.iter().filter(|entry| entry.name == *name && entry.repository == *repository);
        let locked = locked.filter(|_| source.is_none() && !repository.is_empty());
        let locked =
            Vec::from_iter(locked.map(|entry| (entry.version.clone(), entry.version.clone())));
        let wanted = first_within(runner, locked, range).await?.unwrap_or(range.clone());

        let namesakes = subcharts.iter().filter(|subchart| subchart.identity.chart == *name);
        let namesakes = Vec::from_iter(
            namesakes.map(|subchart| (subchart.identity.version.clone(), subchart.clone())),
        );
        // Helm renders a subchart whose version it cannot compare.
        let vendored = first_within(runner, namesakes.clone(), &wanted).await;
        let vendored =
            vendored.unwrap_or_else(|_| namesakes.into_iter().next().map(|(_, subchart)| subchart));
        let supply = match source {
            _ if repository.is_empty() => Supply::AsItIs,
            None => Supply::Repository(Box::new(dependency.chart(&wanted, parent))),
            // Someone has put a folder there by hand.
            Some(_) if vendored.as_ref().is_some_and(Subchart::is_unpacked) => Supply::AsItIs,
            Some(source) => {
                let version = library::read(&source).await.map(|files| files.identity().version);
                match version {
                    Ok(version) if is_within(runner, &version, range).await? => {
                        Supply::Folder(source)
                    }
                    _ if vendored.is_some() => Supply::AsItIs,
                    Ok(version) => {
                        let (parent, source) = (folder.display(), source.display());
                        return Err(format!(
                            "{parent} depends on {name} {range}, and {source} has {version}"
                        ));
                    }
                    Err(why) => return Err(why),
                }
            }
        };
        needs.push(Need { supply, vendored });
    }
    Ok(needs)
}

async fn read_files(
    bounds: &Bounds,
    chart: &Chart,
    path: &Path,
    depth: usize,
) -> Result<Files, String> {
    if depth > DEPTH {
        return Err(format!("the dependencies of {} lie more than {DEPTH} deep", chart.reference));
    }
    bounds.confine(path)?;
    library::read(path).await
}

async fn read(
    runner: &Runner,
    chart: &Chart,
    path: &Path,
    depth: usize,
) -> Result<(Files, Vec<Need>), String> {
    let files = read_files(&runner.bounds, chart, path, depth).await?;
    let needs = if path.is_dir() { needs(runner, chart, path, &files).await? } else { Vec::new() };
    Ok((files, needs))
}

/// The files of the chart at `path`, which is `chart` or one of its dependencies.
pub(super) async fn build(
    library: &Library,
    runner: &Runner,
    chart: &Chart,
    path: &Path,
    depth: usize,
) -> Result<Files, String> {
    let (mut files, needs) = read(runner, chart, path, depth).await?;
    let (mut kept, mut built) = (Vec::new(), Vec::new());
    // Such a `charts/` is left from other dependencies, and Helm's build would clear it of their archives.
    if needs.iter().any(|need| need.vendored.is_none() && !matches!(need.supply, Supply::AsItIs)) {
        let is_needed =
            |subchart: &Subchart| needs.iter().any(|need| need.vendored.as_ref() == Some(subchart));
        let left_over = files
            .subcharts()
            .into_iter()
            .filter(|subchart| !subchart.is_unpacked() && !is_needed(subchart));
        left_over.for_each(|subchart| files.remove_subchart(&subchart));
    }
    for Need { supply, vendored } in needs {
        let is_obeyed = |remote: &Chart, subchart: &Subchart| {
            remote.pin().is_none_or(|pin| pin.version == subchart.identity.version)
        };
        match (supply, vendored) {
            (Supply::AsItIs, vendored) => kept.extend(vendored),
            (Supply::Repository(remote), Some(subchart)) if is_obeyed(&remote, &subchart) => {
                kept.push(subchart)
            }
            (Supply::Repository(remote), _) => {
                let opened = Box::pin(library.open(runner, &remote, Preference::Cache)).await;
                let context = |why| format!("cannot get a dependency of {}: {why}", path.display());
                built.push(opened.map_err(context)?.files);
            }
            (Supply::Folder(source), _) => {
                built.push(Box::pin(build(library, runner, chart, &source, depth + 1)).await?);
            }
        }
    }
    files.replace_subcharts(built, &kept);
    Ok(files)
}

/// The dependencies of the chart at `path` that come from a repository, and those of its local ones.
pub(super) async fn fetched(
    runner: &Runner,
    chart: &Chart,
    path: &Path,
    depth: usize,
) -> Result<Vec<Fetched>, String> {
    let mut all = Vec::new();
    for Need { supply, vendored } in read(runner, chart, path, depth).await?.1 {
        match supply {
            Supply::AsItIs => {}
            Supply::Folder(source) => {
                all.extend(Box::pin(fetched(runner, chart, &source, depth + 1)).await?)
            }
            Supply::Repository(remote) => {
                let vendored = vendored.map(|subchart| subchart.identity.version);
                all.push(Fetched { chart: *remote, vendored });
            }
        }
    }
    Ok(all)
}

/// The digest of the chart at `path`, and of each dependency that its own files do not settle.
pub(super) async fn fingerprint(
    library: &Library,
    bounds: &Bounds,
    chart: &Chart,
    path: &Path,
    depth: usize,
) -> Result<String, String> {
    let files = read_files(bounds, chart, path, depth).await?;
    let mut parts = vec![files.digest().to_string()];
    let declared = Dependency::all_in(&files, ["Chart.yaml", "requirements.yaml"]);
    let locked = Dependency::all_in(&files, ["Chart.lock", "requirements.lock"]);
    for dependency in declared.iter().filter(|_| path.is_dir()) {
        let Dependency { name, version, repository } = dependency;
        let locked = locked.iter().find(|entry| entry.name == *name);
        let is_vendored = files.subcharts().iter().any(|subchart| subchart.identity.chart == *name);
        let remote = dependency.chart(locked.map_or(version, |entry| &entry.version), chart);
        match repository.strip_prefix("file://").map(|source| path.join(source)) {
            Some(source) if is_vendored && !source.exists() => {}
            Some(source) => {
                parts.push(Box::pin(fingerprint(library, bounds, chart, &source, depth + 1)).await?)
            }
            None if repository.is_empty() || is_vendored && remote.pin().is_none() => {}
            None => parts.push(Box::pin(library.fingerprint(&remote, bounds)).await?),
        }
    }
    Ok(Digest::of_json(&parts).to_string())
}
