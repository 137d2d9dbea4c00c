//! Getting charts: from a path, from a repository or a registry, or from the cache of pinned ones.

use std::{
    collections::{BTreeMap, HashMap},
    ffi::OsString,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
    time::Instant,
};

use parking_lot::Mutex;
use sha2::{Digest as _, Sha256};
use tokio::sync::OnceCell;
use trimtab_rollout::api::ChartSource;

use super::{
    Chart, Login, Pin, Pins, Remote, Runner, chart::without_login, dependencies, files::Files,
    flag, unwritable, values,
};
use crate::{cache, program::Bounds};

/// What many renderings need only once: Helm's version, and each chart's files. So a range of versions
/// means one chart for as long as the library lasts.
#[derive(Debug, Default)]
pub struct Library {
    version: OnceCell<String>,
    /// The folder in which the archives of pinned charts are kept, by their digest.
    cache: Option<PathBuf>,
    charts: Mutex<HashMap<Request, Arc<OnceCell<Opened>>>>,
    fingerprints: Mutex<HashMap<Request, Arc<OnceCell<String>>>>,
}

/// Where a pinned chart is looked for first. Either place must have the pinned digest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Preference {
    /// For a release that has not changed, so that no repository is asked.
    Cache,
    /// For one that changes, so that a chart which was published again is noticed.
    Repository,
}

/// What decides a chart's files. It names no release, so those with the same pins share one fetch.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Request {
    arguments: Vec<OsString>,
    pins: Option<(BTreeMap<Remote, Pin>, Preference)>,
}

impl Request {
    fn new(chart: &Chart, preference: Preference) -> Self {
        Self {
            arguments: chart.pull_flags().chain([chart.reference.clone().into()]).collect(),
            pins: chart.pins.as_ref().map(|pins| (pins.by_remote.clone(), preference)),
        }
    }
}

/// A chart that has been read.
#[derive(Clone, Debug)]
pub(super) struct Opened {
    pub(super) files: Files,
    /// The digest of its archive, if it was fetched.
    pub(super) archive: Option<String>,
}

/// A chart that a lock file has to pin.
pub struct Fetched {
    pub chart: Chart,
    /// Its version in `charts/`, if it is a dependency that is there and is not stale.
    pub vendored: Option<String>,
}

fn digest_of(archive: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(archive)))
}

pub(super) async fn read(path: &Path) -> Result<Files, String> {
    let owned = path.to_owned();
    let files = tokio::task::spawn_blocking(move || Files::read(&owned)).await;
    let files = files.map_err(|error| error.to_string()).flatten();
    files.map_err(|why| format!("cannot read the chart {}: {why}", path.display()))
}

async fn unpack(chart: &Chart, archive: Vec<u8>) -> Result<Opened, String> {
    let unpacking = tokio::task::spawn_blocking(move || {
        Ok(Opened { files: Files::unpack(&archive)?, archive: Some(digest_of(&archive)) })
    });
    let opened = unpacking.await.map_err(|error| error.to_string()).flatten();
    opened
        .map_err(|why| format!("cannot read the chart {}: {why}", without_login(&chart.reference)))
}

/// Has Helm fetch the chart's archive.
async fn pull(runner: &Runner, chart: &Chart) -> Result<Vec<u8>, String> {
    let new_folder = || tempfile::tempdir_in(&runner.scratch).map_err(unwritable);
    let (folder, settings, mut helm) = (new_folder()?, new_folder()?, Command::new("helm"));
    chart.ca_file.iter().try_for_each(|file| runner.bounds.confine(file))?;
    let logins = runner.bounds.sandbox.as_ref().map_or(&[][..], |sandbox| &sandbox.keys.logins);
    let named = match Login::for_chart(logins, chart) {
        Some(login) => &login.apply(runner, chart, settings.path(), &mut helm).await?,
        None => chart,
    };
    helm.arg("pull").arg(flag("destination", folder.path())).args(named.pull_flags());
    helm.args(["--", &named.reference]);
    runner.fetch(helm).await.map_err(|why| {
        let urls = chart.repo.iter().chain([&chart.reference]);
        urls.fold(why, |why, url| why.replace(url, &without_login(url)))
    })?;
    let pulled = std::fs::read_dir(&folder).into_iter().flatten().flatten().next();
    let archive = pulled.and_then(|file| std::fs::read(file.path()).ok());
    archive.ok_or_else(|| format!("helm pulled nothing for {}", without_login(&chart.reference)))
}

/// Reads a chart as Helm would: it is fetched unless it is a path, and no dependency is built.
pub(super) async fn open_as_it_is(runner: &Runner, chart: &Chart) -> Result<Opened, String> {
    match chart.is_path() {
        true => Ok(Opened { files: read(Path::new(&chart.reference)).await?, archive: None }),
        false => unpack(chart, pull(runner, chart).await?).await,
    }
}

impl Library {
    /// The archives of pinned charts are kept in `cache`, which can be deleted at any time.
    pub fn new(cache: Option<PathBuf>) -> Self {
        Self { cache, ..Self::default() }
    }

    pub async fn helm_version(&self, bounds: &Bounds) -> Result<&str, String> {
        let ask = async || values::helm_version(&Runner::new(bounds.clone())?).await;
        Ok(self.version.get_or_try_init(ask).await?)
    }

    /// A text that changes when the chart does. Helm runs only for a version that neither the chart's user nor a
    /// lock file has fixed.
    pub async fn fingerprint(&self, chart: &Chart, bounds: &Bounds) -> Result<String, String> {
        let request = Request::new(chart, Preference::Repository);
        let known = Arc::clone(self.fingerprints.lock().entry(request).or_default());
        let work_out = async || match (chart.remote(), chart.pin()) {
            (None, _) => {
                dependencies::fingerprint(self, bounds, chart, Path::new(&chart.reference), 0).await
            }
            (_, Some(pin)) => Ok(pin.digest.clone()),
            (Some(remote), None) if chart.pins.is_none() && chart.has_exact_version() => {
                Ok(remote.to_string())
            }
            (Some(_), None) => {
                let runner = Runner::new(bounds.clone())?;
                Ok(self
                    .open(&runner, chart, Preference::Repository)
                    .await?
                    .files
                    .digest()
                    .to_string())
            }
        };
        known.get_or_try_init(work_out).await.cloned()
    }

    /// Reads a chart, with the dependencies that a folder lacks.
    pub(super) async fn open(
        &self,
        runner: &Runner,
        chart: &Chart,
        preference: Preference,
    ) -> Result<Opened, String> {
        let request = Request::new(chart, preference);
        let opened = Arc::clone(self.charts.lock().entry(request).or_default());
        let open = async || match (chart.is_path(), &chart.pins) {
            (true, _) => {
                let building =
                    dependencies::build(self, runner, chart, Path::new(&chart.reference), 0);
                Ok(Opened { files: building.await?, archive: None })
            }
            (false, Some(pins)) => self.open_pinned(runner, chart, pins, preference).await,
            (false, None) => open_as_it_is(runner, chart).await,
        };
        opened.get_or_try_init(open).await.cloned()
    }

    async fn open_pinned(
        &self,
        runner: &Runner,
        chart: &Chart,
        Pins { file, command, release, .. }: &Pins,
        preference: Preference,
    ) -> Result<Opened, String> {
        let remote = chart.remote().map(|remote| remote.to_string()).unwrap_or_default();
        let pin = chart.pin().ok_or_else(|| {
            format!("{file} no longer fits the stack: it does not pin {remote}. Run: {command}")
        })?;
        let cached = self.cached(pin);
        let is_cached = cached.is_some();
        let archive = match (cached, preference) {
            (Some(cached), Preference::Cache) => cached,
            (cached, _) => {
                let exact = Chart { version: Some(pin.version.clone()), ..chart.clone() };
                pull(runner, &exact).await.or_else(|why| cached.ok_or(why))?
            }
        };
        let (found, Pin { version, digest }) = (digest_of(&archive), pin);
        if found != *digest {
            return Err(format!(
                "the content of {remote} has changed under its version {version}: {file} pins {digest}, and it is {found} now. If you trust that, run: {command} --update {release}"
            ));
        }
        if !is_cached {
            self.keep(digest, &archive);
        }
        let opened = unpack(chart, archive).await?;
        match opened.files.identity().version {
            own if own == *version => Ok(opened),
            own => Err(format!(
                "{file} pins {remote} to {version}, with the digest of {own}. Run: {command} --update {release}"
            )),
        }
    }

    fn cache_file(&self, digest: &str) -> Option<PathBuf> {
        Some(self.cache.as_ref()?.join(format!("{}.tgz", digest.strip_prefix("sha256:")?)))
    }

    fn cached(&self, pin: &Pin) -> Option<Vec<u8>> {
        let archive = std::fs::read(self.cache_file(&pin.digest)?).ok()?;
        (digest_of(&archive) == pin.digest).then_some(archive)
    }

    fn keep(&self, digest: &str, archive: &[u8]) {
        // Without the copy, the next command only has to fetch it again.
        drop(self.cache_file(digest).map(|file| cache::write(&file, archive)));
    }

    /// What the repository gives for `chart` now, whatever a lock file says.
    pub async fn resolve(&self, chart: &Chart, deadline: Instant) -> Result<Pin, String> {
        let archive = pull(&Runner::new(Bounds::until(Some(deadline)))?, chart).await?;
        let digest = digest_of(&archive);
        self.keep(&digest, &archive);
        Ok(Pin { version: unpack(chart, archive).await?.files.identity().version, digest })
    }
}

impl Chart {
    /// The chart itself if it is fetched, and otherwise those of its dependencies that are.
    pub async fn fetched(&self, deadline: Instant) -> Result<Vec<Fetched>, String> {
        match self.is_path() {
            true => {
                dependencies::fetched(
                    &Runner::new(Bounds::until(Some(deadline)))?,
                    self,
                    Path::new(&self.reference),
                    0,
                )
                .await
            }
            false => Ok(vec![Fetched { chart: self.clone(), vendored: None }]),
        }
    }

    /// The chart's name and version, if it is a path that can be read.
    pub async fn local_identity(&self) -> Option<ChartSource> {
        let path = Some(Path::new(&self.reference)).filter(|_| self.is_path())?;
        Some(read(path).await.ok()?.identity())
    }
}
