//! From the releases as they are written to those of one environment. The only I/O here is on local files: the
//! rules that are merged, and whether a chart is a path.

use std::{collections::BTreeMap, time::Duration};

use serde::Deserialize;
use serde_json::Value;
use serde_saphyr::Spanned;
use trimtab_input::{Error, Input, helm::Chart, hint};
use trimtab_object::{json::Fields, key::one_line};
use trimtab_rollout::{api::Account, identity::ReleaseId, names::is_namespace_name};

use crate::{
    file::{self, Defaults, Environment, File, Repository, Text},
    model::{Assignment, Layer, Rules, StackRelease, TIMEOUT, Values},
    schedule,
    scope::Scope,
};

/// One release as it is written: in the file, in the environment, or in both.
struct Written<'a> {
    id: ReleaseId,
    name: &'a str,
    first: &'a Spanned<file::Release>,
    /// The environment's part, if the file has one too.
    later: Option<&'a file::Release>,
}

impl<'a> Written<'a> {
    fn parts(&self) -> impl DoubleEndedIterator<Item = &'a file::Release> + use<'a> {
        let is_replaced = self.later.is_some_and(|later| later.replace == Some(true));
        (!is_replaced).then_some(&self.first.value).into_iter().chain(self.later)
    }

    fn charts(&self) -> impl DoubleEndedIterator<Item = &'a file::Helm> + use<'a> {
        self.parts().filter_map(|part| part.helm.as_ref())
    }

    /// A key that the environment replaces.
    fn last<T>(&self, key: impl Fn(&'a file::Release) -> &'a Option<T>) -> Option<&'a T> {
        self.parts().rev().find_map(|part| key(part).as_ref())
    }

    fn last_of_chart<T>(&self, key: impl Fn(&'a file::Helm) -> &'a Option<T>) -> Option<&'a T> {
        self.charts().rev().find_map(|helm| key(helm).as_ref())
    }
}

impl file::Release {
    fn has_manifests(&self) -> bool {
        self.helm.as_ref().is_some_and(|helm| helm.chart.is_some())
            || self.files.is_some()
            || self.kustomize.is_some()
    }
}

impl file::Helm {
    fn has_only_release(&self) -> bool {
        let has_values =
            self.values.is_some() || self.values_from.is_some() || self.secrets.is_some();
        self.release.is_some() && !has_values && self.set.is_none() && self.set_string.is_none()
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

pub(crate) struct Resolver<'a> {
    scope: &'a Scope,
    repositories: &'a BTreeMap<String, Spanned<Value>>,
    /// The file's, and the environment's.
    defaults: [&'a Defaults; 2],
    /// The file's releases in its order, and then those that the environment adds.
    releases: Vec<Written<'a>>,
}

impl<'a> Resolver<'a> {
    pub(crate) fn new(
        scope: &'a Scope,
        file: &'a File,
        environment: &'a Environment,
    ) -> Result<Self, Error> {
        let (source, mut releases, mut lines) = (&scope.source, Vec::new(), BTreeMap::new());
        for first in &file.releases {
            let name = first
                .value
                .name
                .as_ref()
                .ok_or_else(|| source.error(first, "this release has no name"))?;
            let id = ReleaseId::of_deployment(&scope.text(name)?)
                .map_err(|why| scope.error(name, why))?;
            if let Some(line) = lines.insert(id.clone(), name.0.referenced.line()) {
                return Err(scope.error(name, format!("the release {id} is also on line {line}")));
            }
            if first.value.replace.is_some() {
                return Err(source.error(first, "only an environment's release can have `replace`"));
            }
            releases.push(Written { id, name: &name.0.value, first, later: None });
        }
        let defaults = [&file.defaults, &environment.defaults];
        let (mut resolver, mut added) =
            (Self { scope, repositories: &file.repositories, defaults, releases }, Vec::new());
        for (key, release) in &environment.releases {
            if let Some(name) = &release.value.name {
                return Err(scope
                    .error(name, "in an environment, a release goes by its key, and has no name"));
            }
            let name = scope.fill_text(release, key)?;
            let is_ambiguous = resolver.releases.iter().any(|written| written.id.name() == name);
            match resolver.find(&name) {
                Ok(at) if resolver.releases[at].later.replace(&release.value).is_none() => {}
                Ok(at) => {
                    let problem =
                        format!("this environment names {} twice", resolver.releases[at].id);
                    return Err(source.error(release, problem));
                }
                Err(_) if release.value.has_manifests() && !is_ambiguous => {
                    let id = ReleaseId::of_deployment(&name)
                        .map_err(|why| source.error(release, why))?;
                    if lines.insert(id.clone(), 0).is_some() {
                        return Err(
                            source.error(release, format!("this environment names {id} twice"))
                        );
                    }
                    added.push(Written { id, name: key, first: release, later: None });
                }
                Err(why) => return Err(source.error(release, why)),
            }
        }
        resolver.releases.extend(added);
        Ok(resolver)
    }

    /// The index of the release with this name. A namespaced release may go by its bare name, if no
    /// other release has that name.
    fn find(&self, name: &str) -> Result<usize, String> {
        let (namespace, bare) = name.split_once('/').map_or((None, name), |(a, b)| (Some(a), b));
        let ids = || self.releases.iter().map(|written| &written.id);
        let namesakes = Vec::from_iter(ids().enumerate().filter(|(_, id)| id.name() == bare));
        match (namesakes.iter().find(|(_, id)| id.namespace() == namespace), &namesakes[..]) {
            (Some((found, _)), _) => Ok(*found),
            (None, [(only, _)]) if namespace.is_none() => Ok(*only),
            _ => {
                let known = Vec::from_iter(ids().map(ToString::to_string));
                Err(format!(
                    "the stack has no release {name:?}. {}",
                    hint(name, known.iter().map(String::as_str))
                ))
            }
        }
    }

    fn default<T>(&self, key: impl Fn(&'a Defaults) -> &'a Option<T>) -> Option<&'a T> {
        self.defaults.into_iter().rev().find_map(|defaults| key(defaults).as_ref())
    }

    /// The releases, each after those that it needs.
    pub(crate) fn entries(&self) -> Result<Vec<StackRelease>, Error> {
        let (mut entries, mut needs, mut places) = (Vec::new(), Vec::new(), Vec::new());
        let mut former_names = BTreeMap::new();
        for written in &self.releases {
            let own = written.last(|release| &release.needs).map_or(&[][..], Vec::as_slice);
            let find = |need| {
                self.find(&self.scope.text(need)?).map_err(|why| self.scope.error(need, why))
            };
            let found = own.iter().map(find).collect::<Result<Vec<_>, _>>()?;
            let former = written.last(|release| &release.renamed_from);
            let renamed_from = former
                .map(|name| self.former_name(&written.id, name, &mut former_names))
                .transpose()?;
            let ids = found.iter().map(|index| self.releases[*index].id.clone()).collect();
            entries.push(Some(StackRelease { renamed_from, needs: ids, ..self.entry(written)? }));
            needs.push(found);
            places.push(own);
        }
        let order = schedule::order(&needs).map_err(|cycle| {
            let names =
                cycle.iter().chain(cycle.first()).map(|index| self.releases[*index].id.to_string());
            let problem =
                format!("these releases need each other: {}", Vec::from_iter(names).join(" → "));
            let (first, next) = (cycle[0], cycle[1 % cycle.len()]);
            let place = needs[first].iter().position(|need| *need == next).unwrap_or_default();
            self.scope.error(&places[first][place], problem)
        })?;
        Ok(order.into_iter().filter_map(|at| entries[at].take()).collect())
    }

    /// Checks the `renamedFrom` of a release. `seen` has those of the releases before it.
    fn former_name(
        &self,
        id: &ReleaseId,
        name: &Text,
        seen: &mut BTreeMap<ReleaseId, ReleaseId>,
    ) -> Result<ReleaseId, Error> {
        let refuse = |problem: String| self.scope.error(name, problem);
        let former = ReleaseId::of_deployment(&self.scope.text(name)?).map_err(refuse)?;
        if self.releases.iter().any(|written| written.id == former) {
            return Err(refuse(format!(
                "{former} is still in the file, so {id} cannot be it under a new name"
            )));
        } else if let Some(other) = seen.insert(former.clone(), id.clone()) {
            return Err(refuse(format!("{other} is renamed from {former} too")));
        }
        Ok(former)
    }

    fn layer(&self, written: &Spanned<Value>) -> Result<Layer, Error> {
        match &written.value {
            Value::String(path) => Ok(Layer::File(self.scope.path_at(written, path)?)),
            Value::Object(_) => Ok(Layer::Inline(written.clone())),
            _ => Err(self.scope.source.error(written, "give the path of a file, or a map")),
        }
    }

    /// Merges the rules of the defaults, of the release and of its environment. The later wins.
    fn rules(&self, written: &Written<'_>) -> Result<Option<Rules>, Error> {
        let of_defaults =
            Vec::from_iter(self.defaults.iter().filter_map(|defaults| defaults.rules.as_ref()));
        let own = written.parts().filter_map(|part| part.rules.as_ref());
        let layers = of_defaults.iter().copied().chain(own).map(|layer| self.layer(layer));
        let layers = layers.collect::<Result<Vec<_>, _>>()?;
        if let ([Layer::File(path)], []) = (&layers[..], &of_defaults[..]) {
            return Ok(Some(Rules::File(path.clone())));
        }
        let (mut places, mut document, mut shared) =
            (Vec::new(), Value::Object(Default::default()), 0);
        for layer in layers {
            let (place, rules) = match layer {
                Layer::File(path) => (path.display().to_string(), Input::rules_in(&path)?),
                Layer::Inline(at) => {
                    let (place, rules) =
                        (self.scope.source.place(&at), self.scope.fill(&at, at.value.clone())?);
                    Input::new().read_rules(
                        &format!("the rules at {place}"),
                        rules.to_string().as_bytes(),
                    )?;
                    (place, rules)
                }
            };
            merge_rules(&mut document, rules);
            places.push(place);
            let count = document.items("rules").len();
            shared = if places.len() <= of_defaults.len() { count } else { shared.min(count) };
        }
        Ok((!places.is_empty()).then(|| Rules::Inline {
            place: places.join(" and "),
            document,
            shared,
        }))
    }

    fn namespace(&self, written: &Written<'_>) -> Result<Option<String>, Error> {
        let (id, own) = (&written.id, written.last(|release| &release.namespace));
        let given = own
            .or(self.default(|defaults| &defaults.namespace).filter(|_| id.namespace().is_none()));
        let Some(given) = given else { return Ok(id.namespace().map(str::to_owned)) };
        match (self.scope.text(given)?, id.namespace()) {
            (name, Some(of_name)) if name != of_name => {
                Err(self.scope.error(given, format!("{id} can hold only objects in {of_name}")))
            }
            (name, _) if !is_namespace_name(&name) => Err(self.scope.error(
                given,
                "name a namespace with at most 63 lower-case letters, digits and hyphens",
            )),
            (name, _) => Ok(Some(name)),
        }
    }

    fn repository(&self, name: &str) -> Result<Option<Repository>, Error> {
        let Some(written) = self.repositories.get(name) else { return Ok(None) };
        let refuse = |why: &dyn std::fmt::Display| {
            self.scope.source.error(written, format!("the repository {name}: {why}"))
        };
        let repository = match self.scope.fill(written, written.value.clone())? {
            Value::String(url) => Repository { url, ..Repository::default() },
            other => Repository::deserialize(other).map_err(|error| refuse(&error))?,
        };
        match repository.url.contains("://") {
            true => Ok(Some(repository)),
            false => {
                Err(refuse(&"its URL must begin with https:// or, for a registry, with oci://"))
            }
        }
    }

    fn chart(&self, written: &Written<'_>) -> Result<Option<Chart>, Error> {
        let scope = self.scope;
        let Some(mut reference) = scope.optional(written.last_of_chart(|helm| &helm.chart))? else {
            // Without a chart, only the name of Helm's release means anything.
            return match written.charts().find(|helm| !helm.has_only_release()) {
                Some(_) => Err(scope
                    .source
                    .error(written.first, format!("{} has helm, but no helm.chart", written.id))),
                None => Ok(None),
            };
        };
        let mut repo = scope.optional(written.last_of_chart(|helm| &helm.repo))?;
        let (prefix, name) = repo
            .as_deref()
            .map(|repo| (repo, &*reference))
            .or(reference.split_once('/'))
            .unwrap_or_default();
        let (repository, path) = (self.repository(prefix)?, scope.folder.join(&reference));
        match &repository {
            Some(Repository { url, .. }) if url.starts_with("oci://") => {
                (reference, repo) = (format!("{}/{name}", url.trim_end_matches('/')), None);
            }
            Some(Repository { url, .. }) => {
                (reference, repo) = (name.to_owned(), Some(url.clone()))
            }
            None if repo.is_none() && (reference.starts_with('.') || path.exists()) => {
                reference = path.display().to_string();
            }
            None => {}
        }
        let Repository { plain_http, ca_file, .. } = repository.unwrap_or_default();
        let ca_file = scope.optional(written.last_of_chart(|helm| &helm.ca_file))?.or(ca_file);
        Ok(Some(Chart {
            reference,
            repo,
            release: scope.optional(written.last_of_chart(|helm| &helm.release))?,
            version: scope.optional(written.last_of_chart(|helm| &helm.version))?,
            plain_http: scope
                .switch(written.last_of_chart(|helm| &helm.plain_http))?
                .or(plain_http)
                .unwrap_or_default(),
            ca_file: ca_file.map(|file| scope.folder.join(file)),
            skip_crds: scope
                .switch(written.last_of_chart(|helm| &helm.skip_crds))?
                .unwrap_or_default(),
            ..Chart::default()
        }))
    }

    fn values(&self, written: &Written<'_>) -> Result<Values, Error> {
        let mut values = Values::default();
        for helm in written.charts() {
            for layer in helm.values.iter().flatten() {
                values.layers.push(self.layer(layer)?);
            }
            values.from_objects.extend(helm.values_from.iter().flatten().cloned());
            for path in helm.secrets.iter().flatten() {
                values.secrets.push(self.scope.path(path)?);
            }
            let typed = helm
                .set
                .iter()
                .flatten()
                .map(|(key, value)| (key.clone(), Assignment::Typed(value.clone())));
            let texts = helm
                .set_string
                .iter()
                .flatten()
                .map(|(key, text)| (key.clone(), Assignment::Text(text.clone())));
            let later = Vec::from_iter(typed.chain(texts));
            // What an environment replaces needs none of its variables.
            values.assignments.retain(|(key, _)| later.iter().all(|(other, _)| other != key));
            values.assignments.extend(later);
        }
        Ok(values)
    }

    fn timeout(&self, written: &Written<'_>) -> Result<Duration, Error> {
        let given =
            written.last(|release| &release.timeout).or(self.default(|defaults| &defaults.timeout));
        let Some(given) = given else { return Ok(TIMEOUT) };
        let parsed = self
            .scope
            .text(given)?
            .parse::<jiff::SignedDuration>()
            .ok()
            .and_then(|signed| signed.try_into().ok());
        parsed
            .filter(|duration: &Duration| !duration.is_zero())
            .ok_or_else(|| self.scope.error(given, "write a timeout like 90s, 5m or 1h30m"))
    }

    fn account(
        &self,
        written: &Written<'_>,
        namespace: Option<&str>,
    ) -> Result<Option<Account>, Error> {
        let given = written
            .last(|release| &release.service_account)
            .or(self.default(|defaults| &defaults.service_account));
        let Some(given) = given else { return Ok(None) };
        let full = match (self.scope.text(given)?, namespace) {
            (name, _) if name.is_empty() => return Ok(None),
            (name, Some(own)) if !name.contains('/') => format!("{own}/{name}"),
            (full, _) => full,
        };
        full.parse()
            .map(Some)
            .map_err(|why| self.scope.error(given, format!("{}: {why}", written.id)))
    }

    fn entry(&self, written: &Written<'_>) -> Result<StackRelease, Error> {
        let (scope, id, namespace, chart) =
            (self.scope, &written.id, self.namespace(written)?, self.chart(written)?);
        let files = written
            .last(|release| &release.files)
            .into_iter()
            .flatten()
            .map(|path| scope.path(path));
        let files = files.collect::<Result<Vec<_>, _>>()?;
        let kustomize = written
            .last(|release| &release.kustomize)
            .map(|folder| scope.path(folder))
            .transpose()?;
        if chart.is_none() && files.is_empty() && kustomize.is_none() {
            return Err(scope.source.error(
                written.first,
                format!("{id} has nothing to apply: give it helm, files or kustomize"),
            ));
        }
        let mut labels = BTreeMap::from([("name".to_owned(), id.name().to_owned())]);
        labels.extend(namespace.clone().map(|namespace| ("namespace".to_owned(), namespace)));
        for (key, value) in written.parts().flat_map(|part| part.labels.iter().flatten()) {
            labels.insert(scope.fill_text(&value.0, key)?, scope.text(value)?);
        }
        let creates_namespace = written
            .last(|release| &release.create_namespace)
            .or(self.default(|defaults| &defaults.create_namespace));
        Ok(StackRelease {
            id: id.clone(),
            written_name: written.name.to_owned(),
            place: scope.source.place(written.first),
            renamed_from: None,
            chart,
            helm_release: scope.optional(written.last_of_chart(|helm| &helm.release))?,
            todo: written
                .last(|release| &release.todo)
                .into_iter()
                .flatten()
                .map(|text| format!("{}: {}", scope.source.place(text), one_line(&text.value)))
                .collect(),
            values: self.values(written)?,
            files,
            kustomize,
            patches: written
                .parts()
                .flat_map(|part| part.patches.iter().flatten().cloned())
                .collect(),
            rules: self.rules(written)?,
            account: self.account(written, namespace.as_deref())?,
            creates_namespace: scope.switch(creates_namespace)?.unwrap_or_default(),
            timeout: self.timeout(written)?,
            needs: Vec::new(),
            labels,
            is_enabled: scope.switch(written.last(|release| &release.enabled))?.unwrap_or(true),
            is_selected: true,
            namespace,
        })
    }
}
