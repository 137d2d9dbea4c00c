//! A stack file, checked and resolved for one environment.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use serde_json::Value;
use serde_saphyr::Spanned;
use trimtab_input::{
    Error,
    helm::{Chart, Library},
};
use trimtab_object::key::Key;
use trimtab_rollout::{api::Account, identity::ReleaseId};

use crate::{file, scope::Scope, selector::Selector, values::Reference};

pub(crate) const TIMEOUT: Duration = Duration::from_secs(300);

/// One layer of values: a file, or a map in the stack file.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Layer {
    File(PathBuf),
    Inline(Spanned<Value>),
}

/// One entry of `set` or of `setString`.
#[derive(Clone)]
pub(crate) enum Assignment {
    Typed(Spanned<Option<String>>),
    Text(file::Text),
}

/// A chart's values, in the order in which they are merged.
///
/// Their variables are replaced only when the release is rendered. So a command that does not render it needs
/// no `--var` for its image tag.
#[derive(Clone, Default)]
pub(crate) struct Values {
    pub(crate) layers: Vec<Layer>,
    pub(crate) from_objects: Vec<Spanned<file::ValuesFrom>>,
    pub(crate) secrets: Vec<PathBuf>,
    /// By key.
    pub(crate) assignments: Vec<(String, Assignment)>,
}

/// A release's rules.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Rules {
    File(PathBuf),
    Inline {
        /// Where they are written, as `FILE:LINE` for each part.
        place: String,
        document: Value,
        /// How many of the first entries of its `rules` are from the defaults.
        shared: usize,
    },
}

/// One release of the file.
#[derive(Clone)]
pub(crate) struct StackRelease {
    pub(crate) id: ReleaseId,
    /// Its name with no variable replaced, by which the lock file knows it.
    pub(crate) written_name: String,
    /// `FILE:LINE`.
    pub(crate) place: String,
    pub(crate) renamed_from: Option<ReleaseId>,
    /// The default namespace of the release's objects. `None` uses that of the kubeconfig context.
    pub(crate) namespace: Option<String>,
    pub(crate) chart: Option<Chart>,
    /// The name of the release of Helm's that it adopts, if that is not its own and it has no chart.
    pub(crate) helm_release: Option<String>,
    pub(crate) values: Values,
    pub(crate) files: Vec<PathBuf>,
    pub(crate) kustomize: Option<PathBuf>,
    /// Their variables are replaced when those of the values are.
    pub(crate) patches: Vec<Spanned<file::Patch>>,
    pub(crate) rules: Option<Rules>,
    pub(crate) account: Option<Account>,
    pub(crate) creates_namespace: bool,
    pub(crate) timeout: Duration,
    pub(crate) needs: Vec<ReleaseId>,
    pub(crate) labels: BTreeMap<String, String>,
    /// What an import could not carry over, each after its place in the file.
    pub(crate) todo: Vec<String>,
    pub(crate) is_enabled: bool,
    pub(crate) is_selected: bool,
}

impl StackRelease {
    pub(crate) fn is_active(&self) -> bool {
        self.is_enabled && self.is_selected
    }

    pub(crate) fn refuse_todo(&self) -> Result<(), Error> {
        let lines = String::from_iter(self.todo.iter().map(|line| format!("\n    {line}")));
        match self.todo.is_empty() {
            true => Ok(()),
            false => Err(Error(format!(
                "it has a todo. See to that, and take it out of the file:{lines}"
            ))),
        }
    }

    /// When the programs that render it, or fetch its chart, are stopped if they start now.
    pub(crate) fn deadline(&self) -> std::time::Instant {
        std::time::Instant::now() + self.timeout.min(Duration::from_secs(1 << 30))
    }
}

/// The releases of a stack file, in one of its environments.
#[derive(Clone)]
pub struct Stack {
    pub(crate) name: String,
    pub(crate) environment: Option<String>,
    /// The names of all the file's environments.
    pub(crate) environments: Vec<String>,
    pub(crate) context: Option<String>,
    /// The releases, each after those that it needs.
    pub(crate) entries: Vec<StackRelease>,
    pub(crate) has_selector: bool,
    /// The namespace of the StackSync for which it is planned.
    pub(crate) sync_namespace: Option<String>,
    pub(crate) scope: Arc<Scope>,
    /// The environments that are read together share it, so they get the same charts.
    pub(crate) library: Arc<Library>,
}

impl Stack {
    /// Selects, in each of these environments, only the releases whose labels match one of `selectors`. Each
    /// release also has `name` and `namespace` as labels.
    pub fn select(stacks: &mut [Self], selectors: &[String]) -> Result<(), Error> {
        let mut parsed = Vec::new();
        for text in selectors {
            let selector = Selector::parse(text).map_err(Error)?;
            if !stacks
                .iter()
                .flat_map(|stack| &stack.entries)
                .any(|entry| selector.matches(&entry.labels))
            {
                let name = stacks.first().map_or("", Self::name);
                return Err(Error(format!("the selector {text:?} matches no release of {name}")));
            }
            parsed.push(selector);
        }
        for stack in stacks.iter_mut().filter(|_| !parsed.is_empty()) {
            stack.has_selector = true;
            for entry in &mut stack.entries {
                entry.is_selected = parsed.iter().any(|selector| selector.matches(&entry.labels));
            }
        }
        Ok(())
    }

    /// Selects all that the selected releases need, directly or not.
    pub fn include_needs(&mut self) {
        let mut needed = BTreeSet::new();
        for entry in self.entries.iter_mut().rev() {
            let is_needed = needed.contains(&entry.id);
            if is_needed || entry.is_active() {
                needed.extend(entry.needs.iter().cloned());
            }
            entry.is_selected |= is_needed;
        }
    }

    /// Sets what charts are told of the cluster when they are rendered without one, as Helm's
    /// `--kube-version` and `--api-versions` do.
    pub fn assume_cluster(&mut self, kube_version: Option<&str>, api_versions: &[String]) {
        for chart in self.entries.iter_mut().filter_map(|entry| entry.chart.as_mut()) {
            chart.kube_version = kube_version.map(str::to_owned);
            chart.api_versions = api_versions.to_vec();
        }
    }

    /// The stack's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn environment(&self) -> Option<&str> {
        self.environment.as_deref()
    }

    /// The Secrets and ConfigMaps that some `valuesFrom` names. A release that names no namespace counts as in `home`. A
    /// mistake in a reference is reported when its release is rendered.
    pub(crate) fn referenced(&self, home: &str) -> BTreeSet<Key> {
        let active = self.entries.iter().filter(|entry| entry.is_enabled);
        let all = active.flat_map(|entry| {
            Reference::all_of(entry, &self.scope, entry.namespace.as_deref().unwrap_or(home))
        });
        all.flatten().map(|reference| reference.source.object()).collect()
    }

    /// The names of the Secrets and ConfigMaps that some `valuesFrom` names, in any namespace.
    pub fn names_of_value_sources(&self) -> BTreeSet<String> {
        self.referenced("").iter().map(|key| key.name().to_owned()).collect()
    }

    /// The only kubeconfig context in which the chosen environment may be used.
    pub fn context(&self) -> Option<&str> {
        self.context.as_deref()
    }

    /// For each of `ids`, the indexes in `ids` of the releases that it must wait for. A need that
    /// is not in `ids` is replaced by its own needs.
    pub(crate) fn needs_among(&self, ids: &[&ReleaseId]) -> Vec<Vec<usize>> {
        let places = HashMap::<_, _>::from_iter(ids.iter().copied().zip(0..));
        let mut nearest = HashMap::<&ReleaseId, BTreeSet<usize>>::new();
        for entry in &self.entries {
            let of = |need| {
                places.get(need).map_or_else(
                    || nearest.get(need).cloned().unwrap_or_default(),
                    |at| [*at].into(),
                )
            };
            let own = entry.needs.iter().flat_map(of).collect();
            nearest.insert(&entry.id, own);
        }
        ids.iter().map(|id| Vec::from_iter(nearest.remove(id).unwrap_or_default())).collect()
    }

    /// The JSON Schema of the file.
    pub fn schema() -> Value {
        let settings = schemars::generate::SchemaSettings::draft07();
        settings.into_generator().into_root_schema_for::<file::File>().to_value()
    }
}
