//! The entry point of a controller binary: flags, logs, probes, metrics and leader election.
//!
//! Each controller has a Lease of its own, named `<program>-<controller>`, and runs only while this
//! process holds it. On SIGTERM the steps that have started finish, and then the Leases are given up.

mod args;
mod controller;
#[doc(hidden)]
pub mod rbac;
mod servers;
mod shutdown;

use std::{io::IsTerminal, net::SocketAddr, process::ExitCode, sync::Arc};

use clap::{CommandFactory, FromArgMatches, Subcommand};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use prometheus_client::{
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tracing_subscriber::EnvFilter;

use self::args::Print;
#[doc(hidden)]
pub use self::shutdown::Shutdown;
pub use self::{
    args::{BindAddress, LogFormat, ManagerArgs},
    controller::{Context, Controller, Watched},
    servers::label,
};
use crate::{api::ConnectError, lease::Lease};

/// Why a manager did not start, or stopped.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// `--controllers` has a name that was not added.
    #[error("unknown controller {0:?}: the known ones are {1}")]
    UnknownController(String, String),
    /// No client could be made.
    #[error(transparent)]
    Connect(#[from] ConnectError),
    /// A server could not listen.
    #[error("could not listen on {0}")]
    Bind(SocketAddr, #[source] std::io::Error),
    /// Signals could not be caught.
    #[error("could not catch SIGTERM")]
    Signal(#[source] std::io::Error),
    /// A controller panicked.
    #[error("a controller crashed")]
    Crashed(#[from] tokio::task::JoinError),
}

/// Runs controllers until the process is asked to stop.
#[must_use]
pub struct Manager {
    program: &'static str,
    version: &'static str,
    lease_namespace: Option<String>,
    controllers: Vec<Arc<dyn Controller>>,
    crds: Vec<CustomResourceDefinition>,
}

impl Manager {
    /// A manager for `program` at `version`, which is usually `env!("CARGO_PKG_VERSION")`.
    pub fn new(program: &'static str, version: &'static str) -> Self {
        Self { program, version, lease_namespace: None, controllers: Vec::new(), crds: Vec::new() }
    }

    /// Adds a controller.
    pub fn controller(mut self, controller: impl Controller) -> Self {
        self.controllers.push(Arc::new(controller));
        self
    }

    /// Keeps the Leases here, creating the namespace if need be. The default is the Pod's own
    /// namespace, or the kubeconfig context's.
    pub fn lease_namespace(self, namespace: impl Into<String>) -> Self {
        Self { lease_namespace: Some(namespace.into()), ..self }
    }

    /// Adds a CRD to those that the command `crd` prints.
    pub fn crd(mut self, crd: CustomResourceDefinition) -> Self {
        self.crds.push(crd);
        self
    }

    /// A service account in `namespace`, named like the program, with the roles that its controllers need.
    pub fn rbac(&self, namespace: &str) -> Vec<Value> {
        let rules = self.controllers.iter().flat_map(|controller| controller.rules()).collect();
        rbac::objects(
            self.program,
            namespace,
            self.lease_namespace.as_deref().unwrap_or(namespace),
            rules,
        )
    }

    /// A whole `main`: reads the flags, [runs](Self::run), and prints any error. The commands `crd`
    /// and `rbac NAMESPACE` print [CRDs](Self::crd) and [roles](Self::rbac) instead, for `kubectl apply`.
    pub async fn main(self) -> ExitCode {
        let command = ManagerArgs::command().name(self.program).version(self.version);
        let matches =
            Print::augment_subcommands(command).about(None).long_about(None).get_matches();
        if let Ok(print) = Print::from_arg_matches(&matches) {
            let items = match print {
                Print::Crd => json!(self.crds),
                Print::Rbac { namespace } => json!(self.rbac(&namespace)),
            };
            println!("{:#}", json!({"apiVersion": "v1", "kind": "List", "items": items}));
            return ExitCode::SUCCESS;
        }
        let args = ManagerArgs::from_arg_matches(&matches);
        let Err(error) = self.run(args.unwrap_or_else(|error| error.exit())).await else {
            return ExitCode::SUCCESS;
        };
        eprintln!("error: {}", crate::explain(&error));
        ExitCode::FAILURE
    }

    /// Runs until SIGTERM or SIGINT. It sets up logging, unless the program has done so.
    pub async fn run(self, args: ManagerArgs) -> Result<(), Error> {
        let controllers = self.chosen(&args.controllers)?;
        let stop_requested = shutdown::stop_requested().map_err(Error::Signal)?;
        start_logging(args.log_format);
        let destination = args.cluster.destination()?;
        tracing::info!("using {destination}");
        let mut cx = Context::new(destination.client().await?, self.version);
        cx.namespace = args.watch_namespace;

        let mut background = JoinSet::new();

        let mut registry = Registry::with_prefix(self.program.replace('-', "_"));
        let leading = Family::<[(&str, String); 1], Gauge>::default();
        registry.register(
            "leading",
            "1 while this replica runs the controller, and 0 while it stands by",
            leading.clone(),
        );
        for controller in &controllers {
            controller.register(&mut registry);
            background.spawn(controller.serve(cx.clone()));
            for watched in controller.resources() {
                let (resource, namespace) = (watched.resource(), watched.namespace(&cx));
                background.spawn(servers::check_resource(
                    &cx.health,
                    cx.client.clone(),
                    resource,
                    namespace,
                ));
            }
        }
        for (what, address, routes) in [
            ("probes", args.health_probe_bind_address, servers::probes(cx.health.clone())),
            ("metrics", args.metrics_bind_address, servers::metrics(registry, cx.health.clone())),
        ] {
            let Some(listener) = address.listen()? else { continue };
            if let Ok(address) = listener.local_addr() {
                tracing::info!("serving {what} on {address}");
            }
            background.spawn(async move { drop(axum::serve(listener, routes).await) });
        }

        let mut running = JoinSet::new();
        let namespace = self.lease_namespace.as_deref().unwrap_or(cx.client.default_namespace());
        for controller in controllers {
            let name = format!("{}-{}", self.program, controller.name());
            let lease = args.leader_elect.then(|| Lease::new(cx.client.clone(), namespace, &name));
            let leading =
                leading.get_or_create(&[("controller", label(controller.name()))]).clone();
            running.spawn(lead(controller, lease, leading, cx.clone()));
        }
        let outcome = tokio::select! {
            () = stop_requested => Ok(()),
            Some(ended) = running.join_next() => ended,
        };
        cx.shutdown.requested.cancel();
        while running.join_next().await.is_some() {}
        Ok(outcome?)
    }

    fn chosen(&self, names: &[String]) -> Result<Vec<Arc<dyn Controller>>, Error> {
        let known: Vec<_> = self.controllers.iter().map(|controller| controller.name()).collect();
        if let Some(unknown) = names.iter().find(|name| !known.contains(&name.as_str())) {
            return Err(Error::UnknownController(unknown.clone(), known.join(", ")));
        }
        let chosen = |controller: &&Arc<dyn Controller>| {
            names.is_empty() || names.iter().any(|n| n == controller.name())
        };
        Ok(self.controllers.iter().filter(chosen).cloned().collect())
    }
}

async fn lead(controller: Arc<dyn Controller>, lease: Option<Lease>, leading: Gauge, cx: Context) {
    let stop = &cx.shutdown.requested;
    let Some(lease) = lease else {
        leading.set(1);
        return tokio::select! {
            () = cx.shutdown.due() => {}
            () = controller.run(cx.clone()) => {}
        };
    };
    while let Some(mut tenure) =
        stop.run_until_cancelled(lease.acquire(&cx.identity, controller.level(), &cx.health)).await
    {
        tracing::info!(controller = controller.name(), identity = cx.identity, "leading");
        leading.set(1);
        let fenced = Context { client: tenure.fenced_client(), ..cx.clone() };
        tokio::select! {
            () = cx.shutdown.due() => return tenure.release().await,
            () = controller.run(fenced) => return tenure.release().await,
            () = tenure.keep() => tracing::warn!(controller = controller.name(), "lost the Lease"),
        }
        leading.set(0);
    }
}

fn start_logging(format: LogFormat) {
    // kube logs each failed request, which the controllers report with more context.
    let filter =
        EnvFilter::try_from_default_env().unwrap_or_else(|_| "info,kube_client=off".into());
    let colour = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
    // This fails only if the program has set up its own logging, which is then kept.
    let _ = match format {
        LogFormat::Text => logs.with_ansi(colour).with_target(false).try_init(),
        LogFormat::Json => logs.json().flatten_event(true).try_init(),
    };
}
