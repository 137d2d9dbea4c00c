//! A connection to a cluster, and which of its releases a command line means.

use std::{num::NonZeroUsize, time::Duration};

use anyhow::{Result, bail};
use trimtab_client::api::{ConnectArgs, limit_in_flight, retrying};
use trimtab_input::Package;
use trimtab_release::{ApiScope, Error, Flags, ReleaseList, Releases, Resolved, Status};

use crate::{
    VERSION,
    args::{Effect, InputArgs, ReleaseArgs, bare_name},
    input, show,
    timeout::{SERVER, Timeout},
};

/// The time for looking for the release that a name was meant for.
const TO_SUGGEST: Duration = Duration::from_secs(10);

/// A connection, and what the commands that use it share.
pub(crate) struct Cluster {
    pub(crate) releases: Releases,
    /// The context's namespace.
    home: String,
    timeout: Timeout,
}

/// How to connect, for a command that has not connected yet.
pub(crate) struct Connector {
    pub(crate) args: ConnectArgs,
    pub(crate) max_in_flight: NonZeroUsize,
    pub(crate) effect: Effect,
    pub(crate) timeout: Timeout,
}

impl Connector {
    pub(crate) async fn connect(&self) -> Result<Cluster> {
        let connecting =
            Cluster::connect(self.args.clone(), self.max_in_flight, self.effect, self.timeout);
        self.timeout.bound("the credential plug-in", connecting).await
    }

    /// Connects, and finds the id of the release that the arguments mean.
    pub(crate) async fn open(&self, release: ReleaseArgs) -> Result<(Releases, String)> {
        let cluster = self.connect().await?;
        let id = cluster.id(release).await?;
        Ok((cluster.releases, id))
    }

    /// Adds to the error of a command that has not found its release which one was probably meant.
    pub(crate) async fn explain_absence(
        self,
        error: anyhow::Error,
        release: ReleaseArgs,
    ) -> anyhow::Error {
        let Some(Error::NotFound(why)) = error.downcast_ref() else { return error };
        let quiet = Self { effect: Effect::None, timeout: Timeout::start(TO_SUGGEST), ..self };
        let suggesting = async {
            let releases = quiet.connect().await?.releases;
            anyhow::Ok(releases.suggest(&release.name, release.namespace.as_deref()).await)
        };
        match quiet.timeout.bound(SERVER, suggesting).await {
            Ok(Some(advice)) => {
                let absence = why.split(". ").next().unwrap_or_default();
                Error::NotFound(format!("{absence}. {advice}")).into()
            }
            _ => error,
        }
    }

    /// Like [`open`](Self::open), for a command whose `-n` also says where objects are.
    pub(crate) async fn open_near(
        &self,
        name: &str,
        namespace: Option<&str>,
    ) -> Result<(Releases, String)> {
        let cluster = self.connect().await?;
        let id = cluster.id_near(name, namespace).await?;
        Ok((cluster.releases, id))
    }
}

/// Connects. A command that changes a cluster first prints which cluster that is.
pub(crate) async fn client(args: &ConnectArgs, effect: Effect) -> Result<kube::Client> {
    let destination = args.destination()?;
    if effect == Effect::Changes {
        show::note(format_args!("Using {destination}"));
    }
    Ok(destination.client().await?)
}

/// A Helm release, and the trimtab release that takes it over.
pub(crate) struct HelmRelease {
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) new_id: String,
}

impl Cluster {
    pub(crate) async fn connect(
        args: ConnectArgs,
        max_in_flight: NonZeroUsize,
        effect: Effect,
        timeout: Timeout,
    ) -> Result<Self> {
        let client = retrying(limit_in_flight(client(&args, effect).await?, max_in_flight));
        let (home, mut releases) =
            (client.default_namespace().to_owned(), Releases::new(client, VERSION));
        if let Some(cache) = dirs::cache_dir() {
            releases = releases.cache_in(cache.join("trimtab/renderings"));
        }
        Ok(Self { home, releases, timeout })
    }

    /// Finds the release that a name means. If the name has no namespace, prints which one was
    /// chosen.
    async fn resolve(&self, name: &str, namespace: &str) -> Result<Resolved> {
        let resolved = self.timeout.bound(SERVER, self.releases.resolve(name, namespace)).await?;
        if !name.contains('/') {
            let scope = match resolved.scope {
                ApiScope::Cluster => "cluster-wide",
                ApiScope::Namespaced => "namespaced",
            };
            show::note(format_args!("Using the {scope} release {}", resolved.id));
        }
        Ok(resolved)
    }

    /// The release's id, for a command whose `-n` also says where objects are. So the release need
    /// not be in that namespace.
    pub(crate) async fn id_near(&self, name: &str, namespace: Option<&str>) -> Result<String> {
        match namespace {
            Some(namespace) => Ok(self.resolve(name, namespace).await?.id),
            None => Ok(name.to_owned()),
        }
    }

    pub(crate) async fn id(&self, ReleaseArgs { name, namespace }: ReleaseArgs) -> Result<String> {
        let Some(namespace) = namespace else { return Ok(name) };
        let Resolved { id, other_namespace, .. } = self.resolve(&name, &namespace).await?;
        if let Some(other) = other_namespace {
            bail!("there is no release {name} in {namespace}. The cluster-wide one is in {other}");
        }
        Ok(id)
    }

    /// Packages the input, and sets its name to the id of the release that was chosen.
    pub(crate) async fn package(&self, input: &mut InputArgs, flags: &Flags) -> Result<Package> {
        if input.namespace.is_none() {
            self.timeout.bound(SERVER, self.releases.refuse_namesake(&input.name)).await?;
        }
        input.name = self.id_near(&input.name, input.namespace.as_deref()).await?;
        input::package(input, &self.home, Some(&self.releases), flags, self.timeout).await
    }

    pub(crate) async fn list(&self, namespace: Option<&str>, all: bool) -> Result<Vec<Status>> {
        let ReleaseList { releases, omission } = match namespace.is_some() || all {
            true => self.releases.list_in(namespace).await?,
            false => self.releases.list().await?,
        };
        omission.into_iter().for_each(show::note);
        Ok(self.releases.refresh(releases).await?)
    }

    pub(crate) async fn helm_release(
        &self,
        release: &str,
        namespace: Option<&str>,
        new_name: Option<&str>,
    ) -> Result<HelmRelease> {
        let new_id = match (release.split_once('/'), new_name) {
            (Some((own, _)), Some(name)) if !name.contains('/') => format!("{own}/{name}"),
            (_, name) => name.unwrap_or(release).to_owned(),
        };
        let named = [release, &new_id].into_iter().find_map(|id| Some(id.split_once('/')?.0));
        let namespace = namespace.or(named).unwrap_or(&self.home);
        Ok(HelmRelease {
            new_id: self.resolve(&new_id, namespace).await?.id,
            namespace: namespace.to_owned(),
            name: bare_name(release).to_owned(),
        })
    }
}
