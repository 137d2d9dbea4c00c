//! Reaching the cluster that kubectl would, as the same user and by the same route.
//!
//! kube parses kubeconfigs, speaks TLS and renews OIDC tokens. This adds what it does otherwise than
//! kubectl: which files count, Go's rules for proxies, and credentials that change.

mod credentials;
mod kubeconfig;
mod plugin;
mod proxy;
mod retry;
mod task;
mod transport;

use std::{fmt, num::NonZeroUsize, path::PathBuf, sync::Arc};

use kube::{Client, Config, config::KubeconfigError};
use tokio::sync::Semaphore;

pub(super) use self::retry::Repeatable;
pub use self::retry::retrying;
use super::error::root_cause;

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
    /// No usable kubeconfig was found, or it does not say which cluster to reach.
    #[error("{0}")]
    Kubeconfig(String),
    /// The kubeconfig's settings do not work, or the user's credentials cannot be had.
    #[error("{}", root_cause(.0))]
    Client(kube::Error),
}

impl ConnectError {
    fn unloadable(why: impl fmt::Display) -> Self {
        Self::Kubeconfig(format!(
            "could not load a kubeconfig: {why}. Name one with --kubeconfig or KUBECONFIG"
        ))
    }
}

impl From<kube::Error> for ConnectError {
    fn from(error: kube::Error) -> Self {
        Self::Client(error)
    }
}

impl From<KubeconfigError> for ConnectError {
    fn from(error: KubeconfigError) -> Self {
        Self::unloadable(kubeconfig::describe(&error))
    }
}

/// A cluster, and the user to act as. It displays as its context and server.
#[derive(Clone, Debug)]
pub struct Destination {
    /// `None` for the Pod's own cluster.
    context: Option<String>,
    config: Config,
}

impl Destination {
    /// The name of its kubeconfig context, unless it is the Pod's own cluster.
    pub fn context(&self) -> Option<&str> {
        self.context.as_deref()
    }

    /// A client. This runs the user's credential plug-in, if there is one, and makes no request.
    pub async fn client(&self) -> Result<Client, ConnectError> {
        transport::client(self.clone()).await
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let server = proxy::without_login(&self.config.cluster_url);
        match &self.context {
            Some(context) => write!(f, "the context {context} ({server})"),
            None => write!(f, "the Pod's own cluster ({server})"),
        }
    }
}

impl ConnectArgs {
    /// The context of the chosen kubeconfig, or the Pod's service account if there is no such file.
    pub fn destination(&self) -> Result<Destination, ConnectError> {
        let mut destination = match kubeconfig::load(self.kubeconfig.as_deref())? {
            kubeconfig::Found::Files(file) => kubeconfig::choose(*file, self.context.as_deref())?,
            kubeconfig::Found::Nothing(why) => {
                let config = Config::incluster().ok().filter(|_| self.context.is_none());
                Destination {
                    context: None,
                    config: config.ok_or_else(|| ConnectError::unloadable(why))?,
                }
            }
        };
        let config = &mut destination.config;
        if config.proxy_url.is_none() {
            let variable = |name: &str| std::env::var(name).ok();
            config.proxy_url = proxy::from_environment(&config.cluster_url, variable)?;
        }
        // kube would repeat any verb on 503 and 504 for minutes, and hide that an API is down.
        config.default_retry = false;
        Ok(destination)
    }

    /// The kubeconfig files that are read, as absolute paths.
    pub fn files(&self) -> Vec<PathBuf> {
        let paths = kubeconfig::paths(self.kubeconfig.as_deref()).into_iter();
        paths.filter(|path| path.exists()).flat_map(std::path::absolute).collect()
    }

    /// The settings of the [destination](Self::destination).
    pub async fn config(&self) -> Result<Config, ConnectError> {
        Ok(self.destination()?.config)
    }

    /// A client for the chosen cluster. This makes no request.
    pub async fn client(&self) -> Result<Client, ConnectError> {
        self.destination()?.client().await
    }
}

fn is_watch(uri: &http::Uri) -> bool {
    uri.query().unwrap_or_default().split('&').any(|parameter| parameter == "watch=true")
}

/// A client that has at most `limit` requests waiting for an answer, served in order of arrival.
/// A watch does not count, and does not wait its turn.
pub fn limit_in_flight(client: Client, limit: NonZeroUsize) -> Client {
    let namespace = client.default_namespace().to_owned();
    let permits = Arc::new(Semaphore::new(limit.get().min(Semaphore::MAX_PERMITS)));
    task::client(namespace, move |request| {
        let client = client.clone();
        let permits = Arc::clone(&permits);
        async move {
            let _permit =
                if is_watch(request.uri()) { None } else { Some(permits.acquire().await) };
            Ok(client.send(request).await?)
        }
    })
}

/// A client that can only read, and only as its own user, whatever its caller asks for.
#[doc(hidden)]
pub fn read_only(client: Client) -> Client {
    let namespace = client.default_namespace().to_owned();
    let service = tower::service_fn(move |mut request: http::Request<kube::client::Body>| {
        let client = client.clone();
        async move {
            if request.method() != http::Method::GET {
                return Err(tower::BoxError::from("this client only reads"));
            }
            request.headers_mut().remove("impersonate-user");
            Ok(client.send(request).await?)
        }
    });
    Client::new(service, namespace)
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use futures::FutureExt;
    use kube::client::Body;

    use super::*;

    #[tokio::test]
    async fn a_watch_opens_while_every_turn_is_taken() {
        let (arrivals, mut arrived) = tokio::sync::mpsc::unbounded_channel();
        let silent = tower::service_fn(move |request: http::Request<Body>| {
            arrivals.send(request.uri().to_string()).unwrap();
            std::future::pending::<Result<http::Response<Body>, Infallible>>()
        });
        let client = limit_in_flight(Client::new(silent, "default"), NonZeroUsize::MIN);
        let send = |uri| client.send(http::Request::get(uri).body(Body::empty()).unwrap());
        let sending = futures::future::join_all(["/a", "/b", "/c?watch=true"].map(send));
        let first_two = async { [arrived.recv().await.unwrap(), arrived.recv().await.unwrap()] };
        tokio::select! {
            _ = sending => panic!("nothing answers"),
            uris = tokio::time::timeout(std::time::Duration::from_secs(30), first_two) => {
                assert_eq!(uris.unwrap(), ["/a", "/c?watch=true"]);
            }
        }
    }

    #[tokio::test]
    async fn a_request_that_is_dropped_or_no_longer_polled_gives_its_turn_back() {
        let (arrivals, mut arrived) = tokio::sync::mpsc::unbounded_channel();
        let server = tower::service_fn(move |request: http::Request<Body>| {
            let (answer, answered) = tokio::sync::oneshot::channel::<()>();
            if request.uri() == "/held" {
                arrivals.send(answer).unwrap();
            }
            answered.map(|_| Ok::<_, Infallible>(http::Response::new(Body::empty())))
        });
        let client = limit_in_flight(Client::new(server, "default"), NonZeroUsize::MIN);
        let send = |uri| client.send(http::Request::get(uri).body(Body::empty()).unwrap());
        let mut hold = async || {
            let mut request = Box::pin(send("/held"));
            tokio::select! {
                _ = &mut request => panic!("it has no answer yet"),
                answer = arrived.recv() => (request, answer.unwrap()),
            }
        };
        let turns = async {
            let (dropped, _no_answer) = hold().await;
            drop(dropped);
            let (_unpolled, answer) = hold().await;
            answer.send(()).unwrap();
            send("/next").await.unwrap();
        };
        tokio::time::timeout(std::time::Duration::from_secs(30), turns).await.unwrap();
    }
}
