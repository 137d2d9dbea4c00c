//! Choosing a cluster as kubectl does.

use std::{num::NonZeroUsize, path::PathBuf, sync::Arc};

use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};
use tokio::sync::Semaphore;

/// The flags that choose a cluster.
#[derive(Clone, Debug, Default, clap::Args)]
#[non_exhaustive]
pub struct ConnectArgs {
    /// The kubeconfig file to use, instead of $KUBECONFIG or ~/.kube/config
    #[arg(long, global = true, value_name = "FILE", help_heading = "Cluster")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use
    #[arg(long, global = true, value_name = "NAME", help_heading = "Cluster")]
    pub context: Option<String>,
}

/// No client could be made.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ConnectError {
    /// No usable kubeconfig was found.
    #[error("could not load a kubeconfig: {0}. Name one with --kubeconfig or KUBECONFIG")]
    Kubeconfig(String),
    /// Its settings do not work.
    #[error("could not use the kubeconfig's settings")]
    Client(#[from] kube::Error),
}

impl From<KubeconfigError> for ConnectError {
    fn from(error: KubeconfigError) -> Self {
        // A parser's message quotes the lines around the fault, which hold credentials.
        Self::Kubeconfig(error.to_string().lines().next().unwrap_or_default().to_owned())
    }
}

impl ConnectArgs {
    /// The settings from the chosen kubeconfig, or from the Pod's service account if there is none.
    pub async fn config(&self) -> Result<Config, ConnectError> {
        let file = self.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from);
        let chosen = self.kubeconfig.is_some() || self.context.is_some();
        let options = KubeConfigOptions { context: self.context.clone(), ..Default::default() };
        let mut config = match file {
            Ok(file) => Config::from_custom_kubeconfig(file, &options).await?,
            Err(error @ (KubeconfigError::ReadConfig(..) | KubeconfigError::FindPath))
                if !chosen =>
            {
                Config::incluster().map_err(|_| error)?
            }
            Err(error) => return Err(error.into()),
        };
        // kube would repeat any verb on 503 and 504 for minutes, and hide that an API is down.
        config.default_retry = false;
        Ok(config)
    }

    /// A client for the chosen cluster. This makes no request.
    pub async fn client(&self) -> Result<Client, ConnectError> {
        Ok(super::transport::client(self.config().await?)?)
    }
}

/// A client that has at most `limit` requests waiting for an answer, served in order of arrival.
/// An open watch does not count.
pub fn limit_in_flight(client: Client, limit: NonZeroUsize) -> Client {
    let namespace = client.default_namespace().to_owned();
    let permits = Arc::new(Semaphore::new(limit.get().min(Semaphore::MAX_PERMITS)));
    let service = tower::service_fn(move |request| {
        let client = client.clone();
        let permits = Arc::clone(&permits);
        async move {
            let _permit = permits.acquire().await;
            client.send(request).await
        }
    });
    Client::new(service, namespace)
}
