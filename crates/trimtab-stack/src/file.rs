//! The stack file as it is written. The doc comments are the schema's descriptions.

use std::{collections::BTreeMap, path::PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use serde_saphyr::Spanned;
use trimtab_input::{Error, Input};
use trimtab_object::json::Fields;

const PARSER_STACK_BYTES: usize = 16 << 20;

/// A set of releases, and the order in which they roll out.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(rename = "trimtab stack")]
pub(crate) struct File {
    /// The name by which the cluster remembers which releases are this stack's.
    #[schemars(with = "String")]
    pub(crate) name: Spanned<String>,
    /// What holds for each release that does not say otherwise.
    #[serde(default)]
    pub(crate) defaults: Defaults,
    /// The releases, in any order.
    #[schemars(with = "Vec<Release>")]
    pub(crate) releases: Vec<Spanned<Release>>,
    /// What differs from one cluster to another, by the name that -e takes.
    #[serde(default)]
    pub(crate) environments: BTreeMap<String, Environment>,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct Defaults {
    /// How long one release may take, such as 10m. The default is 5m.
    #[schemars(with = "Option<String>")]
    pub(crate) timeout: Option<Spanned<String>>,
    /// Create a release's namespace if it is missing.
    pub(crate) create_namespace: Option<bool>,
    /// The namespace of the objects that name none. The default is the context's.
    #[schemars(with = "Option<String>")]
    pub(crate) namespace: Option<Spanned<String>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct Environment {
    /// The only kubeconfig context in which it may be used.
    pub(crate) context: Option<String>,
    /// Merged over the file's defaults.
    #[serde(default)]
    pub(crate) defaults: Defaults,
    /// By name, and merged over that release. Rules are merged, and lists of values and of secrets are appended.
    #[serde(default)]
    #[schemars(with = "Option<BTreeMap<String, Release>>")]
    pub(crate) releases: BTreeMap<String, Spanned<Release>>,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct Release {
    /// NAME for a cluster-wide release, or NAMESPACE/NAME.
    #[schemars(with = "Option<String>")]
    pub(crate) name: Option<Spanned<String>>,
    /// The name that it had before. If only that release is installed, it is renamed, and keeps its objects, settings and history.
    #[schemars(with = "Option<String>")]
    pub(crate) renamed_from: Option<Spanned<String>>,
    /// The namespace of its objects that name none.
    #[schemars(with = "Option<String>")]
    pub(crate) namespace: Option<Spanned<String>>,
    /// A chart to render.
    pub(crate) helm: Option<Helm>,
    /// Files and folders of manifests.
    pub(crate) files: Option<Vec<PathBuf>>,
    /// A folder for kustomize to build.
    pub(crate) kustomize: Option<PathBuf>,
    /// The releases that must be ready first.
    #[schemars(with = "Option<Vec<String>>")]
    pub(crate) needs: Option<Vec<Spanned<String>>>,
    /// For -l to select by.
    pub(crate) labels: Option<BTreeMap<String, String>>,
    /// A file of rules, or the rules themselves.
    #[schemars(with = "Option<FileOrInline>")]
    pub(crate) rules: Option<Spanned<Value>>,
    /// The environment's `rules`, once that is merged over it.
    #[serde(skip)]
    pub(crate) later_rules: Option<Spanned<Value>>,
    /// With false, it is neither applied nor pruned.
    pub(crate) enabled: Option<bool>,
    /// How long it may take, such as 10m.
    #[schemars(with = "Option<String>")]
    pub(crate) timeout: Option<Spanned<String>>,
    /// Create its namespace if that is missing.
    pub(crate) create_namespace: Option<bool>,
    /// The account as which its objects are written: NAMESPACE/NAME, or NAME in its own namespace.
    #[schemars(with = "Option<String>")]
    pub(crate) service_account: Option<Spanned<String>>,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct Helm {
    /// A folder or an archive, a name in `repo`, REPO/NAME, or oci://…
    pub(crate) chart: Option<String>,
    /// The URL of the repository in which to find it.
    pub(crate) repo: Option<String>,
    /// Its version.
    pub(crate) version: Option<String>,
    /// Files and inline maps. The last wins.
    #[schemars(with = "Option<Vec<FileOrInline>>")]
    pub(crate) values: Option<Vec<Spanned<Value>>>,
    /// Files that sops decrypts. They win over `values`.
    pub(crate) secrets: Option<Vec<PathBuf>>,
    /// The release's name as the chart sees it.
    pub(crate) release: Option<String>,
    /// Leave out the chart's crds/ folders.
    pub(crate) skip_crds: Option<bool>,
    /// Reach the registry without TLS.
    pub(crate) plain_http: Option<bool>,
    /// The certificates to trust for the repository or the registry.
    pub(crate) ca_file: Option<PathBuf>,
}

/// A path, or what such a file would hold.
#[derive(JsonSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "it is only described")]
enum FileOrInline {
    File(String),
    Inline(serde_json::Map<String, Value>),
}

fn appended<T>(base: Option<Vec<T>>, more: Option<Vec<T>>) -> Option<Vec<T>> {
    Some(base.into_iter().chain(more).flatten().collect())
}

impl Helm {
    fn overlaid_with(self, over: Self) -> Self {
        Self {
            chart: over.chart.or(self.chart),
            repo: over.repo.or(self.repo),
            version: over.version.or(self.version),
            values: appended(self.values, over.values),
            secrets: appended(self.secrets, over.secrets),
            release: over.release.or(self.release),
            skip_crds: over.skip_crds.or(self.skip_crds),
            plain_http: over.plain_http.or(self.plain_http),
            ca_file: over.ca_file.or(self.ca_file),
        }
    }
}

impl Release {
    /// Replaces the inline values and rules with those of `written`, which was parsed by Helm's
    /// rules, so that a scalar such as `0755` means what it does to Helm.
    fn read_as_helm(&mut self, written: &Value) {
        let values = self.helm.iter_mut().flat_map(|helm| helm.values.iter_mut().flatten());
        let all = values
            .zip(written.items("helm.values"))
            .chain(self.rules.iter_mut().zip([&written["rules"]]));
        all.filter(|(_, layer)| layer.is_object())
            .for_each(|(own, layer)| own.value = layer.clone());
    }

    /// This release, with an environment's overrides.
    pub(crate) fn overlaid_with(self, over: Self) -> Self {
        Self {
            name: self.name,
            renamed_from: over.renamed_from.or(self.renamed_from),
            namespace: over.namespace.or(self.namespace),
            helm: self.helm.into_iter().chain(over.helm).reduce(Helm::overlaid_with),
            files: over.files.or(self.files),
            kustomize: over.kustomize.or(self.kustomize),
            needs: over.needs.or(self.needs),
            labels: Some(self.labels.into_iter().chain(over.labels).flatten().collect()),
            rules: self.rules,
            later_rules: over.rules,
            enabled: over.enabled.or(self.enabled),
            timeout: over.timeout.or(self.timeout),
            create_namespace: over.create_namespace.or(self.create_namespace),
            service_account: over.service_account.or(self.service_account),
        }
    }
}

impl Defaults {
    pub(crate) fn overlaid_with(self, over: Self) -> Self {
        Self {
            timeout: over.timeout.or(self.timeout),
            create_namespace: over.create_namespace.or(self.create_namespace),
            namespace: over.namespace.or(self.namespace),
        }
    }
}

/// Says which of `known` was probably meant.
pub(crate) fn hint<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known = Vec::from_iter(known);
    let distance = |candidate: &&&str| {
        strsim::damerau_levenshtein(&word.to_lowercase(), &candidate.to_lowercase())
    };
    match known.iter().min_by_key(distance) {
        Some(nearest) if distance(&nearest) <= word.len().div_ceil(2) => {
            format!("Did you mean {nearest}?")
        }
        Some(_) => format!("There are: {}", known.join(", ")),
        None => "There are none".to_owned(),
    }
}

/// The text of a stack file, for errors that point into it.
pub(crate) struct Source<'a> {
    pub(crate) name: &'a str,
    pub(crate) text: &'a str,
}

impl Source<'_> {
    pub(crate) fn error<T>(&self, at: &Spanned<T>, problem: impl std::fmt::Display) -> Error {
        self.error_at(at.referenced, problem)
    }

    fn error_at(&self, at: serde_saphyr::Location, problem: impl std::fmt::Display) -> Error {
        let (name, line, column) = (self.name, at.line(), at.column());
        let before = |number: u64| usize::try_from(number).unwrap_or(0).saturating_sub(1);
        let text = self.text.lines().nth(before(line)).filter(|quoted| quoted.len() <= 200);
        let problem = trimtab_object::key::one_line(&problem.to_string()).into_owned();
        let caret = text.map(|quoted| format!("\n  {quoted}\n  {:1$}^", "", before(column)));
        Error(format!("{name}:{line}: {problem}{}", caret.unwrap_or_default()))
    }

    pub(crate) fn parse(&self) -> Result<File, Error> {
        Input::check_limits(self.name, self.text.as_bytes())?;
        let documents = Input::documents(self.name, self.text.as_bytes());
        if documents.as_ref().is_ok_and(Vec::is_empty) {
            return Err(Error(format!("{} is empty. A stack has a name and releases", self.name)));
        }
        let (mut file, document) = (self.typed()?, documents?.swap_remove(0));
        let of_file = file.releases.iter_mut().zip(document.items("releases"));
        let of_environments = file.environments.iter_mut().flat_map(|(name, environment)| {
            let written = &document["environments"][name]["releases"];
            environment.releases.iter_mut().map(move |(name, release)| (release, &written[name]))
        });
        of_file
            .chain(of_environments)
            .for_each(|(release, written)| release.value.read_as_helm(written));
        Ok(file)
    }

    /// Deserializes on a thread with a large stack, because the parser needs much of it for each
    /// level of nesting.
    fn typed(&self) -> Result<File, Error> {
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().stack_size(PARSER_STACK_BYTES);
            let parsing = thread.spawn_scoped(scope, || self.deserialize());
            let parsing =
                parsing.map_err(|error| Error(format!("cannot read {}: {error}", self.name)))?;
            parsing.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    fn deserialize(&self) -> Result<File, Error> {
        // The text is within our limits, and this parser's own are far lower.
        let options = serde_saphyr::options! {
            budget: None,
            alias_limits: serde_saphyr::alias_limits! {
                max_total_replayed_events: usize::MAX,
                max_replay_stack_depth: trimtab_rollout::limits::NESTING,
            },
        };
        serde_saphyr::from_str_with_options(self.text, options).map_err(|error| {
            let problem = match error.without_snippet() {
                serde_saphyr::Error::NullIntoString { .. } => "this needs a value".to_owned(),
                serde_saphyr::Error::SerdeUnknownField { field, expected, .. } => {
                    format!("unknown key {field:?}. {}", hint(field, expected.iter().copied()))
                }
                // The place is given once, at the start.
                other => other.to_string().split(" at line ").next().unwrap_or_default().to_owned(),
            };
            let templating = self.text.contains("{{").then_some(". A stack file has no templating");
            let problem = problem + templating.unwrap_or_default();
            match error.location() {
                Some(at) => self.error_at(at, problem),
                None => Error(format!("{}: {problem}", self.name)),
            }
        })
    }
}
