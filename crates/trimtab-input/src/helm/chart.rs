//! A chart and its values, as Helm's flags give them.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    path::{Path, PathBuf},
};

use super::flag;

/// What is asked of a repository or a registry. It has no user name and no password.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Remote {
    pub chart: String,
    pub repo: Option<String>,
    /// A version, or a range of them.
    pub version: Option<String>,
}

impl std::fmt::Display for Remote {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.chart)?;
        self.version.iter().try_for_each(|version| write!(f, " {version}"))?;
        self.repo.iter().try_for_each(|repo| write!(f, " from {repo}"))
    }
}

/// The one archive that is to answer a [`Remote`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pin {
    pub version: String,
    /// `sha256:`, and that of the archive in hexadecimal.
    pub digest: String,
}

/// What a lock file says of one release's chart and its dependencies.
#[derive(Clone, Debug)]
pub struct Pins {
    pub by_remote: BTreeMap<Remote, Pin>,
    /// The lock file, the command that brings it up to date, and the release, for errors.
    pub file: String,
    pub command: String,
    pub release: String,
}

/// `url`, less the user name and the password that it may have.
pub fn without_login(url: &str) -> String {
    let Some((scheme, rest)) = url.split_once("://") else { return url.to_owned() };
    let authority = rest.split('/').next().unwrap_or_default();
    format!("{scheme}://{}", authority.rfind('@').map_or(rest, |at| &rest[at + 1..]))
}

/// A chart, and the values to render it with.
#[derive(Clone, Debug, Default)]
pub struct Chart {
    /// A folder, an archive, a URL or a name in a repository.
    pub reference: String,
    /// The release's name as the chart sees it, for `Releases::package_chart`. The default is its own.
    pub release: Option<String>,
    /// For `--version`.
    pub version: Option<String>,
    /// For `--repo`.
    pub repo: Option<String>,
    /// For `--devel`.
    pub devel: bool,
    /// For `--plain-http`.
    pub plain_http: bool,
    /// For `--ca-file`.
    pub ca_file: Option<PathBuf>,
    /// For `--values`.
    pub values: Vec<PathBuf>,
    /// For `--set`.
    pub set: Vec<String>,
    /// For `--set-string`.
    pub set_string: Vec<String>,
    /// For `--set-file`.
    pub set_file: Vec<String>,
    /// For `--set-json`.
    pub set_json: Vec<String>,
    /// For `--set-literal`.
    pub set_literal: Vec<String>,
    /// Start from the release's stored values. Only `Releases::package_chart` has them.
    pub reuse_values: bool,
    /// Use the chart's defaults if no values are given, and not the release's stored values.
    pub reset_values: bool,
    /// Leave out `crds/`.
    pub skip_crds: bool,
    /// A program to pass the manifests through.
    pub post_renderer: Option<PathBuf>,
    /// Its arguments.
    pub post_renderer_args: Vec<String>,
    /// For `--kube-version`, where there is no cluster.
    pub kube_version: Option<String>,
    /// For `--api-versions`, where there is no cluster.
    pub api_versions: Vec<String>,
    /// If there is a lock file, nothing is fetched but what that pins.
    pub pins: Option<Pins>,
}

fn repeated<'a, T: Into<OsString>>(
    name: &'a str,
    values: impl IntoIterator<Item = T> + 'a,
) -> impl Iterator<Item = OsString> + 'a {
    values.into_iter().map(move |value| flag(name, value))
}

impl Chart {
    /// By Helm's rule, under which a missing `./shop` is not looked for in a repository.
    pub(super) fn is_path(&self) -> bool {
        let path = Path::new(&self.reference);
        self.repo.is_none()
            && (path.exists() || path.is_absolute() || self.reference.starts_with('.'))
    }

    /// What is asked for, unless the chart is a path.
    pub fn remote(&self) -> Option<Remote> {
        (!self.is_path()).then(|| Remote {
            chart: without_login(&self.reference),
            repo: self.repo.as_deref().map(|url| without_login(url.trim_end_matches('/'))),
            version: self.version.clone(),
        })
    }

    /// Whether it asks for one version, and not for a range.
    pub(super) fn has_exact_version(&self) -> bool {
        let version = self.version.as_deref().unwrap_or_default();
        semver::Version::parse(version.strip_prefix('v').unwrap_or(version)).is_ok()
    }

    /// What the lock file pins the chart to, if it does.
    pub fn pin(&self) -> Option<&Pin> {
        self.pins.as_ref()?.by_remote.get(&self.remote()?)
    }

    pub(super) fn pull_flags(&self) -> impl Iterator<Item = OsString> {
        repeated("version", &self.version)
            .chain(repeated("repo", &self.repo))
            .chain(repeated("ca-file", &self.ca_file))
            .chain(self.devel.then(|| "--devel".into()))
            .chain(self.plain_http.then(|| "--plain-http".into()))
    }

    /// All flags for single values, but for `--set-file`. Helm ranks them by their kind.
    pub(super) fn set_flags(&self) -> impl Iterator<Item = OsString> {
        repeated("set", &self.set)
            .chain(repeated("set-string", &self.set_string))
            .chain(repeated("set-json", &self.set_json))
            .chain(repeated("set-literal", &self.set_literal))
    }

    pub fn has_values(&self) -> bool {
        !self.values.is_empty() || !self.set_file.is_empty() || self.set_flags().next().is_some()
    }

    pub(super) fn capability_flags(&self) -> impl Iterator<Item = OsString> {
        repeated("kube-version", &self.kube_version)
            .chain(repeated("api-versions", &self.api_versions))
    }
}
