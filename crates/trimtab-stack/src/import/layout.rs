//! Naming the stack and its releases, and putting its environments into one file. It is pure.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use trimtab_object::digest::Digest;
use trimtab_rollout::names::is_group_name;

use super::release::{Found, Helm, Naming, Origin, Release};

/// How much of a text goes into a name that also has a digest.
const STEM_LENGTH: usize = 32;

/// The releases of one environment, or of none.
pub(super) struct Variant {
    pub(super) environment: Option<String>,
    /// Its kubeconfig context. Empty for any.
    pub(super) context: String,
    pub(super) releases: Vec<Found>,
}

#[derive(Serialize)]
pub(super) struct File {
    name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    context: String,
    releases: Vec<Release>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    environments: BTreeMap<String, Environment>,
}

#[derive(Serialize)]
struct Environment {
    #[serde(skip_serializing_if = "Option::is_none")]
    context: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    releases: BTreeMap<String, Release>,
}

impl File {
    /// Each release that is written, with its environment and its name.
    pub(super) fn releases_mut(
        &mut self,
    ) -> impl Iterator<Item = (Option<&str>, String, &mut Release)> {
        let own = self.releases.iter_mut().map(|release| (None, release.name.clone(), release));
        own.chain(self.environments.iter_mut().flat_map(|(environment, own)| {
            own.releases
                .iter_mut()
                .map(|(name, release)| (Some(&**environment), name.clone(), release))
        }))
    }
}

/// A valid name that is like `text`, and that nothing with other `facts` gets.
fn unique_name(text: &str, facts: &impl Serialize) -> String {
    let text = text.to_ascii_lowercase();
    let words = text
        .split(|character: char| !character.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty());
    let stem = format!("{:.STEM_LENGTH$}", Vec::from_iter(words).join("-"));
    let stem =
        stem.trim_start_matches(|first: char| !first.is_ascii_lowercase()).trim_end_matches('-');
    let digest = String::from_iter(Digest::of_json(facts).to_string().chars().rev().take(6));
    format!("{}-{digest}", if stem.is_empty() { "imported" } else { stem })
}

/// `all` are the releases of every environment, and `own` those of this release's.
fn name_of(found: &Found, own: &[Found], all: &BTreeSet<Origin>) -> String {
    let origin @ Origin { context, namespace, name } = &found.origin;
    let mut namesakes = own
        .iter()
        .map(|other| &other.origin)
        .filter(|other| other.name == *name && *other != origin);
    // Two environments may share a cluster.
    let is_taken = namesakes.clone().next().is_some()
        || all
            .iter()
            .any(|other| other.name == *name && other.context == *context && other != origin);
    let candidate = match found.naming {
        Naming::Namespaced => name.clone(),
        Naming::Own | Naming::Unseen if !is_taken && is_group_name(name) => name.clone(),
        Naming::Own | Naming::Unseen | Naming::Qualified => format!("{namespace}-{name}"),
    };
    let is_anothers = candidate != *name
        && all.iter().any(|other| {
            other.name == candidate
                || other.namespace != *namespace
                    && format!("{}-{}", other.namespace, other.name) == candidate
        });
    let is_usable = is_group_name(&candidate)
        && !is_anothers
        && !namesakes.any(|other| other.namespace == *namespace);
    let valid = if is_usable { candidate } else { unique_name(name, &(context, namespace, name)) };
    if found.naming == Naming::Namespaced { format!("{namespace}/{valid}") } else { valid }
}

fn named(own: Vec<Found>, all: &BTreeSet<Origin>) -> Vec<Release> {
    let names = BTreeMap::from_iter(
        own.iter().map(|found| (found.origin.clone(), name_of(found, &own, all))),
    );
    let name = |Found { origin, naming, needs, mut release }: Found| {
        release.name = names[&origin].clone();
        let own = release.name.rsplit('/').next().map(str::to_owned);
        let seen_by_chart = release.helm.release.take().unwrap_or(origin.name);
        release.helm.release = Some(seen_by_chart)
            .filter(|name| Some(name) != own.as_ref() && naming != Naming::Unseen);
        if naming != Naming::Namespaced {
            release.namespace = origin.namespace;
        }
        for need in needs {
            match names.get(&need) {
                Some(name) if release.needs.contains(name) => {}
                Some(name) => release.needs.push(name.clone()),
                None => release.todo.push(format!(
                    "it needs {}/{}, which is not among the releases",
                    need.namespace, need.name
                )),
            }
        }
        release
    };
    own.into_iter().map(name).collect()
}

/// What an environment has to say so that the file's `base` becomes its `own`.
fn difference(base: &Release, own: Release) -> Option<Release> {
    fn changed(base: &Option<String>, own: &Option<String>) -> Option<String> {
        own.clone().filter(|_| base != own)
    }
    let part = Release {
        enabled: (base.enabled != own.enabled).then(|| own.enabled.unwrap_or(true)),
        timeout: changed(&base.timeout, &own.timeout),
        helm: Helm { version: changed(&base.helm.version, &own.helm.version), ..Helm::default() },
        ..Release::default()
    };
    let mut merged = Release { enabled: own.enabled, ..base.clone() };
    merged.timeout = part.timeout.clone().or(merged.timeout);
    merged.helm.version = part.helm.version.clone().or(merged.helm.version);
    // Values that are merged over the file's could not take any of those back.
    (*base != own).then(|| {
        if merged == own { part } else { Release { name: String::new(), replace: true, ..own } }
    })
}

/// The file for these variants. Its name is from `subject` and from its releases, so that two imports never make
/// one stack, whose prune would delete the other's releases.
pub(super) fn arrange(subject: &str, variants: Vec<Variant>) -> File {
    let all = BTreeSet::from_iter(
        variants.iter().flat_map(|variant| &variant.releases).map(|found| found.origin.clone()),
    );
    let name = unique_name(
        subject,
        &Vec::from_iter(all.iter().map(|origin| (&origin.namespace, &origin.name))),
    );
    let mut file =
        File { name, context: String::new(), releases: Vec::new(), environments: BTreeMap::new() };
    let (unnamed, others): (Vec<_>, Vec<_>) =
        variants.into_iter().partition(|variant| variant.environment.is_none());
    for Variant { context, releases, .. } in unnamed {
        (file.context, file.releases) = (context, named(releases, &all));
    }
    for Variant { environment, context, releases } in others {
        let mut own = BTreeMap::from_iter(
            named(releases, &all).into_iter().map(|release| (release.name.clone(), release)),
        );
        let mut releases = BTreeMap::new();
        for base in &file.releases {
            let part = match own.remove(&base.name) {
                Some(own) => difference(base, own),
                None => Some(Release { enabled: Some(false), ..Release::default() }),
            };
            releases.extend(part.map(|part| (base.name.clone(), part)));
        }
        releases.extend(
            own.into_iter()
                .map(|(name, release)| (name, Release { name: String::new(), ..release })),
        );
        let context = Some(context).filter(|context| *context != file.context);
        file.environments
            .insert(environment.unwrap_or_default(), Environment { context, releases });
    }
    file
}

#[cfg(test)]
mod tests {
    use super::*;

    fn variant(environment: Option<&str>, releases: &[(&str, &str)]) -> Variant {
        let found = |(namespace, name): &(&str, &str)| Found {
            origin: Origin {
                context: String::new(),
                namespace: (*namespace).to_owned(),
                name: (*name).to_owned(),
            },
            naming: Naming::Own,
            needs: Vec::new(),
            release: Release::default(),
        };
        Variant {
            environment: environment.map(str::to_owned),
            context: String::new(),
            releases: releases.iter().map(found).collect(),
        }
    }

    #[test]
    fn no_two_releases_of_one_cluster_get_one_name() {
        let base = [
            ("a", "web"),
            ("b", "web"),
            ("x", "a-web"),
            ("a", "db"),
            ("a", "1.cache"),
            ("a", "solo"),
        ];
        let mut file =
            arrange("shop", vec![variant(None, &base), variant(Some("prod"), &[("prod", "db")])]);
        let names = file
            .releases_mut()
            .filter(|(_, _, release)| release.enabled.is_none())
            .map(|(_, name, _)| name);
        let names = Vec::from_iter(names);
        assert!(
            names.iter().all(|name| is_group_name(name)) && BTreeSet::from_iter(&names).len() == 7,
            "{names:?}"
        );
        assert_eq!(
            [&names[1], &names[3], &names[5], &names[6]],
            ["b-web", "a-db", "solo", "prod-db"]
        );
    }

    #[test]
    fn imports_of_other_releases_are_other_stacks() {
        let name = |namespace| arrange("My Shop", vec![variant(None, &[(namespace, "web")])]).name;
        assert!(
            name("a").starts_with("my-shop-") && name("a") == name("a") && name("a") != name("b")
        );
    }
}
