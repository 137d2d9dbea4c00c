//! A stack for a helmfile.
//!
//! - `program` has the user's own helmfile do the templating, the environments and the sub-files. Without it, `plain`
//!   reads the files that need none of that. Either gives the [`State`] of each file.
//! - `translation` carries one release over, and `values` its values. `sensitive` says which of those are secret.

mod plain;
mod program;
mod sensitive;
mod translation;
mod values;

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use futures::{StreamExt, stream};
use serde_json::Value;
use trimtab_input::Error;
use trimtab_object::json::Fields;

use self::{sensitive::Sensitive, translation::Translation};
use super::{
    Draft,
    layout::Variant,
    paths::real_path,
    release::{Found, Origin},
};
use crate::source::Source;

/// How many runs of helmfile render values at once.
const AT_ONCE: usize = 4;

/// The environment that helmfile takes if it is given none.
const DEFAULT: &str = "default";

/// One file of a helmfile, as `helmfile build` prints it.
struct State {
    path: PathBuf,
    document: Value,
    /// Whether helmfile has made it, so that no template is left in it.
    is_built: bool,
}

impl State {
    fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }

    /// The context of its releases that name none.
    fn context(&self, environment: &str) -> &str {
        let own = &self.document;
        let contexts = [own, &own["environments"][environment], &own["helmDefaults"]]
            .map(|part| part.text("kubeContext"));
        contexts.into_iter().find(|context| !context.is_empty()).unwrap_or_default()
    }
}

/// The states of one environment, in the order in which helmfile goes through them.
struct Built {
    environment: String,
    states: Vec<State>,
}

/// The files of a folder such as `helmfile.d`, in their order, or else the path itself.
fn files_at(path: &Path) -> Result<Vec<PathBuf>, Error> {
    let unreadable = |error| Error(format!("cannot read {}: {error}", path.display()));
    if !path.metadata().map_err(unreadable)?.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let entries = path.read_dir().and_then(|entries| {
        entries.map(|entry| Ok(entry?.path())).collect::<Result<BTreeSet<_>, _>>()
    });
    let is_state = |path: &PathBuf| {
        [".yaml", ".yml"]
            .iter()
            .any(|ending| path.to_string_lossy().trim_end_matches(".gotmpl").ends_with(ending))
    };
    Ok(entries.map_err(unreadable)?.into_iter().filter(is_state).collect())
}

/// The paths that match a pattern, which starts at `folder`.
pub(super) fn matches(folder: &Path, pattern: &str) -> Vec<PathBuf> {
    let folder = glob::Pattern::escape(&folder.to_string_lossy());
    glob::glob(&Path::new(&folder).join(pattern).to_string_lossy())
        .into_iter()
        .flatten()
        .flatten()
        .collect()
}

/// Reads the helmfile at `path` for these environments, or for all that it has.
async fn read(
    path: &Path,
    environments: &[String],
    warnings: &mut Vec<String>,
) -> Result<Vec<Built>, Error> {
    let files = files_at(path)?;
    let sources =
        files.iter().map(|file| Source::read_input(file)).collect::<Result<Vec<_>, _>>()?;
    let only = |states| vec![Built { environment: DEFAULT.to_owned(), states }];
    if let ([file], [source], []) = (&files[..], &sources[..], environments)
        && let Some(states) = program::saved_output(file, source)
    {
        return states.map(only);
    }
    let why = match program::build_all(&files, &sources, environments, warnings).await {
        Ok(built) => return Ok(built),
        Err(why) if environments.is_empty() => why,
        Err(why) => return Err(Error(why)),
    };
    let states =
        plain::read(&files).map_err(|Error(obstacle)| Error(format!("{obstacle}\n{why}")))?;
    *warnings = vec![format!("{} was read without helmfile, since {why}", path.display())];
    Ok(only(states))
}

/// helmfile finishes one file before it begins the next.
fn keep_order(files: &mut [Vec<Found>]) {
    let mut last = Vec::<Origin>::new();
    for releases in files.iter_mut().filter(|releases| !releases.is_empty()) {
        let own = Vec::from_iter(releases.iter().map(|found| found.origin.clone()));
        let needed = BTreeSet::from_iter(releases.iter().flat_map(|found| found.needs.clone()));
        let first =
            releases.iter_mut().filter(|found| !found.needs.iter().any(|need| own.contains(need)));
        first.for_each(|found| found.needs.extend(last.iter().cloned()));
        last = own.into_iter().filter(|origin| !needed.contains(origin)).collect();
    }
}

async fn variant(
    Built { environment, states }: &Built,
    base: &Path,
    warnings: &mut Vec<String>,
) -> Result<Variant, Error> {
    let sensitive = Sensitive::of(states, environment);
    warnings.extend(sensitive.warning());
    let mut files = Vec::new();
    for state in states {
        let translations = state.document.items("releases").iter().map(|written| {
            Translation::new(states, state, written, environment, base).finish(&sensitive)
        });
        files.push(
            stream::iter(Vec::from_iter(translations)).buffered(AT_ONCE).collect::<Vec<_>>().await,
        );
    }
    keep_order(&mut files);
    let mut releases = Vec::from_iter(files.into_iter().flatten());
    let mut seen = BTreeSet::new();
    if let Some(Found { origin: Origin { namespace, name, .. }, .. }) =
        releases.iter().find(|found| !seen.insert(found.origin.clone()))
    {
        return Err(Error(format!(
            "the helmfile has the release {namespace}/{name} twice in the environment {environment}"
        )));
    }

    // One environment of a stack is of one cluster.
    let of_root = states.last().map_or("", |root| root.context(environment));
    let context = match releases.iter().any(|found| found.origin.context == of_root) {
        true => of_root.to_owned(),
        false => releases.first().map(|found| found.origin.context.clone()).unwrap_or_default(),
    };
    for Found { origin, release, .. } in
        releases.iter_mut().filter(|found| found.origin.context != context)
    {
        let own = if origin.context.is_empty() { "the current one" } else { &origin.context };
        release.enabled = Some(false);
        release.todo.push(format!("its kubeContext is {own}, and not the stack's. Move it to an environment with that context"));
    }
    Ok(Variant {
        environment: Some(environment.clone()).filter(|name| name != DEFAULT),
        context,
        releases,
    })
}

impl Draft {
    /// Reads a helmfile, or a folder of them, in these environments or else in all. Paths are written for a stack
    /// file in `folder`, or else for one beside `path`.
    pub async fn of_helmfile(
        path: &Path,
        environments: &[String],
        folder: Option<&Path>,
    ) -> Result<Self, Error> {
        let unreadable = |error| Error(format!("cannot read {}: {error}", path.display()));
        let home = real_path(path).map_err(unreadable)?.with_file_name("");
        let base = folder.map(real_path).transpose().map_err(unreadable)?.unwrap_or(home.clone());
        let (mut variants, mut warnings) = (Vec::new(), Vec::new());
        for built in read(path, environments, &mut warnings).await? {
            variants.push(variant(&built, &base, &mut warnings).await?);
        }
        if variants.iter().all(|variant| variant.releases.is_empty()) {
            return Err(Error(format!("{} has no releases", path.display())));
        }
        warnings.sort();
        warnings.dedup();
        Ok(Self {
            subject: home.file_name().unwrap_or_default().display().to_string(),
            variants,
            warnings,
        })
    }
}
