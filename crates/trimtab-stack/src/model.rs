//! A stack file, checked and resolved for one environment. The only I/O here is on local files: the
//! stack file, the rules that an environment merges, and whether a chart is a path.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    io::Read,
    path::{Path, PathBuf},
    time::Duration,
};

use serde_json::Value;
use serde_saphyr::Spanned;
use trimtab_input as input;
use trimtab_input::{Error, Input, helm::Chart};
use trimtab_rollout::{api::Account, identity::ReleaseId, names::is_namespace_name};

use crate::{
    file,
    file::{Defaults, File, Source, hint},
    schedule,
    selector::Selector,
};

const BYTES: u64 = 4 << 20;
const RELEASES: usize = 5000;
pub(crate) const TIMEOUT: Duration = Duration::from_secs(300);

/// One layer of values or rules: a file, or a map in the stack file.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Layer {
    File(PathBuf),
    /// The map's place in the stack file, as `FILE:LINE`, and the map.
    Inline(String, Value),
}

/// One release of the file.
#[derive(Clone, Debug)]
pub(crate) struct StackRelease {
    pub(crate) id: ReleaseId,
    pub(crate) renamed_from: Option<ReleaseId>,
    /// The default namespace of the release's objects. `None` uses that of the kubeconfig context.
    pub(crate) namespace: Option<String>,
    pub(crate) chart: Option<Chart>,
    pub(crate) values: Vec<Layer>,
    pub(crate) secrets: Vec<PathBuf>,
    pub(crate) files: Vec<PathBuf>,
    pub(crate) kustomize: Option<PathBuf>,
    pub(crate) rules: Option<Layer>,
    pub(crate) account: Option<Account>,
    pub(crate) creates_namespace: bool,
    pub(crate) timeout: Duration,
    pub(crate) needs: Vec<ReleaseId>,
    labels: BTreeMap<String, String>,
    pub(crate) is_enabled: bool,
    pub(crate) is_selected: bool,
}

impl StackRelease {
    pub(crate) fn is_active(&self) -> bool {
        self.is_enabled && self.is_selected
    }
}

/// The releases of a stack file, in one of its environments.
#[derive(Clone, Debug)]
pub struct Stack {
    pub(crate) name: String,
    pub(crate) environment: Option<String>,
    /// The names of all the file's environments.
    pub(crate) environments: Vec<String>,
    pub(crate) context: Option<String>,
    /// The releases, each after those that it needs.
    pub(crate) entries: Vec<StackRelease>,
    pub(crate) has_selector: bool,
}

impl Stack {
    /// Reads and checks a stack file. An error has the file's name, the line, and that line's text.
    pub fn read(path: &Path, environment: Option<&str>) -> Result<Self, Error> {
        let (name, mut bytes) = (path.display().to_string(), Vec::new());
        let read =
            std::fs::File::open(path).and_then(|file| file.take(BYTES + 1).read_to_end(&mut bytes));
        if read.map_err(|error| Error(format!("cannot read {name}: {error}")))? as u64 > BYTES {
            return Err(Error(format!("{name} is larger than {} MiB", BYTES >> 20)));
        }
        let text =
            input::text(&bytes).ok_or_else(|| Error(format!("{name} is not UTF-8 or UTF-16")))?;
        Self::parse(
            &Source { name: &name, text: &text },
            path.parent().unwrap_or(Path::new("")),
            environment,
        )
    }

    pub(crate) fn parse(
        source: &Source<'_>,
        folder: &Path,
        environment: Option<&str>,
    ) -> Result<Self, Error> {
        let file = source.parse()?;
        if !is_namespace_name(&file.name.value) {
            return Err(source.error(
                &file.name,
                "name a stack with at most 63 lower-case letters, digits and hyphens",
            ));
        } else if let Some(surplus) = file.releases.get(RELEASES) {
            return Err(source.error(surplus, format!("a stack has at most {RELEASES} releases")));
        }
        let resolver = Resolver::new(source, folder, &file)?;
        // Check the other environments too, so that a mistake in one is found early.
        for other in file.environments.keys().filter(|name| Some(name.as_str()) != environment) {
            resolver.overrides(Some(other))?;
        }
        let chosen = environment.map(|name| {
            file.environments.get(name).ok_or_else(|| {
                let known = file.environments.keys().map(String::as_str);
                Error(format!("{} has no environment {name:?}. {}", source.name, hint(name, known)))
            })
        });
        Ok(Self {
            context: chosen.transpose()?.and_then(|chosen| chosen.context.clone()),
            entries: resolver.entries(environment)?,
            name: file.name.value.clone(),
            environment: environment.map(str::to_owned),
            environments: file.environments.keys().cloned().collect(),
            has_selector: false,
        })
    }

    /// Selects only the releases whose labels match. Each release also has `name` and `namespace`
    /// as labels.
    pub fn select(&mut self, selector: &str) -> Result<(), Error> {
        let parsed = Selector::parse(selector).map_err(Error)?;
        self.has_selector = true;
        self.entries
            .iter_mut()
            .for_each(|entry| entry.is_selected &= parsed.matches(&entry.labels));
        match self.entries.iter().any(|entry| entry.is_selected) {
            true => Ok(()),
            false => {
                Err(Error(format!("the selector {selector:?} matches no release of {}", self.name)))
            }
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
        settings.into_generator().into_root_schema_for::<File>().to_value()
    }
}

/// Merges `later` over `base`. Maps are merged and lists are appended. `null` removes a setting,
/// and any other value replaces it.
fn merge_rules(base: &mut Value, later: Value) {
    match (base, later) {
        (Value::Object(base), Value::Object(later)) => {
            for (key, value) in later {
                match value {
                    Value::Null => drop(base.remove(&key)),
                    value => merge_rules(base.entry(key).or_insert(Value::Null), value),
                }
            }
        }
        (Value::Array(base), Value::Array(later)) => base.extend(later),
        (base, later) => *base = later,
    }
}

struct Resolver<'a> {
    source: &'a Source<'a>,
    folder: &'a Path,
    file: &'a File,
    /// The ids of the file's releases, in the file's order.
    ids: Vec<ReleaseId>,
}

impl<'a> Resolver<'a> {
    fn new(source: &'a Source<'a>, folder: &'a Path, file: &'a File) -> Result<Self, Error> {
        let (mut ids, mut lines) = (Vec::new(), BTreeMap::new());
        for release in &file.releases {
            let name = release
                .value
                .name
                .as_ref()
                .ok_or_else(|| source.error(release, "this release has no name"))?;
            let id =
                ReleaseId::of_deployment(&name.value).map_err(|why| source.error(name, why))?;
            if let Some(line) = lines.insert(id.clone(), name.referenced.line()) {
                return Err(source.error(name, format!("the release {id} is also on line {line}")));
            }
            ids.push(id);
        }
        Ok(Self { source, folder, file, ids })
    }

    /// The index of the release with this name. A namespaced release may go by its bare name, if no
    /// other release has that name.
    fn find<T>(&self, name: &str, at: &Spanned<T>) -> Result<usize, Error> {
        let (namespace, bare) = name.split_once('/').map_or((None, name), |(a, b)| (Some(a), b));
        let namesakes =
            Vec::from_iter((0..self.ids.len()).filter(|index| self.ids[*index].name() == bare));
        let exact = namesakes.iter().find(|index| self.ids[**index].namespace() == namespace);
        match (exact, &namesakes[..]) {
            (Some(found), _) => Ok(*found),
            (None, [only]) if namespace.is_none() => Ok(*only),
            _ => {
                let known = Vec::from_iter(self.ids.iter().map(ToString::to_string));
                let hint = hint(name, known.iter().map(String::as_str));
                Err(self.source.error(at, format!("the stack has no release {name:?}. {hint}")))
            }
        }
    }

    fn overrides(
        &self,
        environment: Option<&str>,
    ) -> Result<BTreeMap<usize, file::Release>, Error> {
        let releases = environment
            .and_then(|name| self.file.environments.get(name))
            .map(|environment| &environment.releases);
        let mut found = BTreeMap::new();
        for (name, release) in releases.into_iter().flatten() {
            if let Some(name) = &release.value.name {
                return Err(self.source.error(name, "an environment cannot rename a release"));
            }
            let at = self.find(name, release)?;
            if found.insert(at, release.value.clone()).is_some() {
                let problem = format!("this environment names {} twice", self.ids[at]);
                return Err(self.source.error(release, problem));
            }
        }
        Ok(found)
    }

    fn entries(&self, environment: Option<&str>) -> Result<Vec<StackRelease>, Error> {
        let mut overrides = self.overrides(environment)?;
        let of_environment = environment.and_then(|name| self.file.environments.get(name));
        let defaults = self.file.defaults.clone().overlaid_with(
            of_environment.map(|environment| environment.defaults.clone()).unwrap_or_default(),
        );
        let (mut entries, mut needs, mut places) = (Vec::new(), Vec::new(), Vec::new());
        let mut former_names = BTreeMap::new();
        for (at, written) in self.file.releases.iter().enumerate() {
            let release =
                written.value.clone().overlaid_with(overrides.remove(&at).unwrap_or_default());
            let own = release.needs.clone().unwrap_or_default();
            let found = own
                .iter()
                .map(|need| self.find(&need.value, need))
                .collect::<Result<Vec<_>, _>>()?;
            let former = release
                .renamed_from
                .as_ref()
                .map(|name| self.former_name(at, name, &mut former_names));
            let renamed_from = former.transpose()?;
            let mut entry = self.entry(&self.ids[at], written, release, &defaults)?;
            entry.renamed_from = renamed_from;
            entry.needs = found.iter().map(|index| self.ids[*index].clone()).collect();
            entries.push(Some(entry));
            needs.push(found);
            places.push(own);
        }
        let order = schedule::order(&needs).map_err(|cycle| {
            let names = cycle.iter().chain(cycle.first()).map(|index| self.ids[*index].to_string());
            let problem =
                format!("these releases need each other: {}", Vec::from_iter(names).join(" → "));
            let (first, next) = (cycle[0], cycle[1 % cycle.len()]);
            let place = needs[first].iter().position(|need| *need == next).unwrap_or_default();
            self.source.error(&places[first][place], problem)
        })?;
        Ok(order.into_iter().filter_map(|at| entries[at].take()).collect())
    }

    /// Checks the `renamedFrom` of the release at this index. `seen` has those of the releases before it.
    fn former_name(
        &self,
        at: usize,
        name: &Spanned<String>,
        seen: &mut BTreeMap<ReleaseId, usize>,
    ) -> Result<ReleaseId, Error> {
        let former =
            ReleaseId::of_deployment(&name.value).map_err(|why| self.source.error(name, why))?;
        if self.ids.contains(&former) {
            let problem = format!(
                "{former} is still in the file, so {} cannot be it under a new name",
                self.ids[at]
            );
            return Err(self.source.error(name, problem));
        } else if let Some(other) = seen.insert(former.clone(), at) {
            return Err(self
                .source
                .error(name, format!("{} is renamed from {former} too", self.ids[other])));
        }
        Ok(former)
    }

    fn layer(&self, written: Spanned<Value>) -> Result<Layer, Error> {
        match &written.value {
            Value::String(path) => Ok(Layer::File(self.folder.join(path))),
            Value::Object(_) => Ok(Layer::Inline(
                format!("{}:{}", self.source.name, written.referenced.line()),
                written.value,
            )),
            _ => Err(self.source.error(&written, "give the path of a file, or a map")),
        }
    }

    /// Merges a release's rules and those of the environment into one layer. The later wins.
    fn rules(&self, written: [Option<Spanned<Value>>; 2]) -> Result<Option<Layer>, Error> {
        let layers = written.into_iter().flatten().map(|layer| self.layer(layer));
        let mut layers = layers.collect::<Result<Vec<_>, _>>()?;
        if layers.len() < 2 {
            return Ok(layers.pop());
        }
        let (mut places, mut merged) = (Vec::new(), Value::Object(Default::default()));
        for layer in layers {
            let (place, rules) = match layer {
                Layer::File(path) => (path.display().to_string(), Input::rules_in(&path)?),
                Layer::Inline(place, rules) => {
                    let source = format!("the rules at {place}");
                    Input::new().read_rules(&source, rules.to_string().as_bytes())?;
                    (place, rules)
                }
            };
            merge_rules(&mut merged, rules);
            places.push(place);
        }
        Ok(Some(Layer::Inline(places.join(" and "), merged)))
    }

    fn namespace(
        &self,
        id: &ReleaseId,
        own: Option<&Spanned<String>>,
        defaults: &Defaults,
    ) -> Result<Option<String>, Error> {
        match (id.namespace(), own.or(defaults.namespace.as_ref())) {
            (Some(of_name), _) if let Some(other) = own.filter(|own| own.value != of_name) => {
                Err(self.source.error(other, format!("{id} can hold only objects in {of_name}")))
            }
            (Some(of_name), _) => Ok(Some(of_name.to_owned())),
            (None, Some(name)) if !is_namespace_name(&name.value) => Err(self.source.error(
                name,
                "name a namespace with at most 63 lower-case letters, digits and hyphens",
            )),
            (None, name) => Ok(name.map(|name| name.value.clone())),
        }
    }

    fn chart(&self, helm: &file::Helm) -> Option<Chart> {
        let reference = helm.chart.clone()?;
        let path = self.folder.join(&reference);
        let is_path = helm.repo.is_none() && (reference.starts_with('.') || path.exists());
        Some(Chart {
            reference: if is_path { path.display().to_string() } else { reference },
            release: helm.release.clone(),
            version: helm.version.clone(),
            repo: helm.repo.clone(),
            plain_http: helm.plain_http.unwrap_or_default(),
            ca_file: helm.ca_file.as_ref().map(|ca_file| self.folder.join(ca_file)),
            skip_crds: helm.skip_crds.unwrap_or_default(),
            ..Chart::default()
        })
    }

    fn entry(
        &self,
        id: &ReleaseId,
        written: &Spanned<file::Release>,
        release: file::Release,
        defaults: &Defaults,
    ) -> Result<StackRelease, Error> {
        let namespace = self.namespace(id, release.namespace.as_ref(), defaults)?;
        let paths = |paths: Option<Vec<PathBuf>>| {
            Vec::from_iter(paths.into_iter().flatten().map(|path| self.folder.join(path)))
        };
        let chart = release.helm.as_ref().map(|helm| {
            self.chart(helm).ok_or_else(|| {
                self.source.error(written, format!("{id} has helm, but no helm.chart"))
            })
        });
        let (chart, files, helm) =
            (chart.transpose()?, paths(release.files), release.helm.unwrap_or_default());
        if chart.is_none() && files.is_empty() && release.kustomize.is_none() {
            return Err(self.source.error(
                written,
                format!("{id} has nothing to apply: give it helm, files or kustomize"),
            ));
        }
        let timeout = release.timeout.as_ref().or(defaults.timeout.as_ref()).map(|text| {
            let parsed = text
                .value
                .parse::<jiff::SignedDuration>()
                .ok()
                .and_then(|signed| signed.try_into().ok());
            parsed
                .filter(|duration: &Duration| !duration.is_zero())
                .ok_or_else(|| self.source.error(text, "write a timeout like 90s, 5m or 1h30m"))
        });
        let account = release.service_account.map(|text| {
            let own = namespace.as_ref().filter(|_| !text.value.contains('/'));
            let full = own.map_or(text.value.clone(), |own| format!("{own}/{}", text.value));
            full.parse().map_err(|why| self.source.error(&text, why))
        });
        let implicit = [("name", Some(id.name())), ("namespace", namespace.as_deref())];
        let implicit = implicit
            .into_iter()
            .filter_map(|(key, value)| Some((key.to_owned(), value?.to_owned())));
        Ok(StackRelease {
            id: id.clone(),
            labels: implicit.chain(release.labels.unwrap_or_default()).collect(),
            chart,
            values: helm
                .values
                .into_iter()
                .flatten()
                .map(|layer| self.layer(layer))
                .collect::<Result<_, _>>()?,
            secrets: paths(helm.secrets),
            files,
            kustomize: release.kustomize.map(|folder| self.folder.join(folder)),
            rules: self.rules([release.rules, release.later_rules])?,
            account: account.transpose()?,
            creates_namespace: release
                .create_namespace
                .or(defaults.create_namespace)
                .unwrap_or_default(),
            timeout: timeout.transpose()?.unwrap_or(TIMEOUT),
            renamed_from: None,
            needs: Vec::new(),
            is_enabled: release.enabled.unwrap_or(true),
            is_selected: true,
            namespace,
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn parse(text: &str, folder: &Path, environment: Option<&str>) -> Result<Stack, String> {
        let stack = Stack::parse(&Source { name: "stack.yaml", text }, folder, environment);
        stack.map_err(|error| error.to_string())
    }

    #[test]
    fn the_rules_of_an_environment_are_merged_over_those_of_the_release() {
        let folder = tempfile::tempdir().unwrap();
        let keep = json!({"select": {"kind": "Secret"}, "deletionPolicy": "orphan"});
        let wave = json!({"select": {}, "wave": 1});
        let own = json!({"guardData": true, "mode": "Approve", "progressDeadlineMinutes": 5, "rules": [keep]});
        let prod = json!({"mode": null, "progressDeadlineMinutes": 30, "rules": [wave]});
        for (name, rules) in [("own", &own), ("prod", &prod), ("typo", &json!({"mod": 1}))] {
            std::fs::write(folder.path().join(name), rules.to_string()).unwrap();
        }
        let rules = |own: &Value, prod: &Value| {
            let file = json!({
                "name": "shop",
                "releases": [{"name": "web", "files": ["web"], "rules": own}],
                "environments": {"prod": {"releases": {"web": {"rules": prod}}}},
            });
            parse(&file.to_string(), folder.path(), Some("prod"))
                .map(|mut stack| stack.entries.remove(0).rules)
        };
        let merged =
            json!({"guardData": true, "progressDeadlineMinutes": 30, "rules": [keep, wave]});
        for own in [own, json!("own")] {
            for prod in [&prod, &json!("prod")] {
                let found = rules(&own, prod).unwrap();
                assert!(
                    matches!(&found, Some(Layer::Inline(_, found)) if *found == merged),
                    "{found:?}"
                );
            }
            assert!(rules(&own, &json!("typo")).unwrap_err().contains("typo:1: mod"));
        }
    }

    #[test]
    fn an_environment_cannot_name_a_release_twice() {
        let text = "{name: a, releases: [{name: shop/web, files: [a]}], environments: {prod: {releases: {web: {}, shop/web: {}}}}}";
        assert!(parse(text, Path::new(""), None).unwrap_err().contains("names shop/web twice"));
    }

    /// A stack of `count` releases, the first of which has `first` as its values, and each other `rest`.
    fn with_values(count: usize, first: &str, rest: &str) -> Result<Value, String> {
        let release = |number| {
            let values = if number == 0 { first } else { rest };
            format!("- {{name: r{number}, helm: {{chart: a/b, values: [{values}]}}}}\n")
        };
        let text = format!("name: a\nreleases:\n{}", String::from_iter((0..count).map(release)));
        let mut stack = parse(&text, Path::new(""), None)?;
        assert_eq!(stack.entries.len(), count);
        match stack.entries.remove(count - 1).values.remove(0) {
            Layer::Inline(_, values) => Ok(values),
            Layer::File(path) => Err(path.display().to_string()),
        }
    }

    #[test]
    fn a_file_is_read_up_to_the_stated_limits_and_refused_past_them() {
        let values =
            format!("{{{}}}", String::from_iter((0..20).map(|key| format!("k{key}: {key}, "))));
        assert_eq!(with_values(200, &format!("&shared {values}"), "*shared").unwrap()["k19"], 19);
        assert_eq!(with_values(RELEASES, &values, &values).unwrap()["k19"], 19);
        assert!(with_values(RELEASES + 1, "{}", "{}").unwrap_err().contains("at most 5000"));

        // The file, its releases, one of them, its `helm` and its `values` are five levels.
        let nested = |levels| format!("{}1{}", "{a: ".repeat(levels), "}".repeat(levels));
        assert_eq!(with_values(1, &nested(95), "").unwrap().pointer(&"/a".repeat(95)).unwrap(), 1);
        assert!(with_values(1, &nested(96), "").unwrap_err().contains("nested more than 100"));

        let laughs = (1..30).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}], ", n - 1));
        let laughs = format!("{{a0: &a0 x, {}}}", String::from_iter(laughs));
        assert!(with_values(1, &laughs, "").unwrap_err().contains("aliases expand"));
        assert!(with_values(1, "&own {a: *own}", "").unwrap_err().starts_with("stack.yaml:3: "));
    }
}
