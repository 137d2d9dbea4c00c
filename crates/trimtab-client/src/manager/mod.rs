//! The entry point of a controller binary: flags, logs, probes, metrics and leader election.
//!
//! Each controller has a Lease of its own, named `<program>-<controller>`, and runs only while this
//! process holds it. On SIGTERM the steps that have started finish, and then the Leases are given up.

mod args;
mod controller;
mod install;
#[doc(hidden)]
pub mod rbac;
mod servers;
mod shutdown;
#[doc(hidden)]
pub mod webhooks;

use std::{io::IsTerminal, net::SocketAddr, process::ExitCode, sync::Arc};

use clap::{CommandFactory, FromArgMatches, Subcommand};
use futures::future::BoxFuture;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use prometheus_client::{
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tracing_subscriber::EnvFilter;

#[doc(hidden)]
pub use self::shutdown::Shutdown;
use self::{
    args::Print,
    webhooks::{Site, WebhookServer},
};
pub use self::{
    args::{BindAddress, LogFormat, ManagerArgs},
    controller::{Context, Controller, Watched},
    install::Install,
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
    webhooks: Option<Box<dyn WebhookServer>>,
}

impl Manager {
    /// A manager for `program` at `version`, which is usually `env!("CARGO_PKG_VERSION")`.
    pub fn new(program: &'static str, version: &'static str) -> Self {
        Self {
            program,
            version,
            lease_namespace: None,
            controllers: Vec::new(),
            crds: Vec::new(),
            webhooks: None,
        }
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

    /// Serves these admission and conversion webhooks, on every replica. The kit's `Webhooks` makes them.
    pub fn webhooks(self, webhooks: impl WebhookServer) -> Self {
        Self { webhooks: Some(Box::new(webhooks)), ..self }
    }

    /// Adds a CRD to those that are printed. If webhooks convert its kind, this is the version that is stored.
    pub fn crd(mut self, crd: CustomResourceDefinition) -> Self {
        self.crds.push(crd);
        self
    }

    /// A service account in `namespace`, named like the program, with the roles that its controllers need.
    pub fn rbac(&self, namespace: &str) -> Vec<Value> {
        self.objects(&Install::new(namespace)).rbac
    }

    fn printed(&self, print: Print, args: &ManagerArgs) -> Result<Vec<Value>, &'static str> {
        let install = |namespace: String| {
            args.watch_namespace.iter().fold(Install::new(namespace), Install::watching)
        };
        match print {
            Print::Rbac { namespace } => Ok(self.objects(&install(namespace)).rbac),
            Print::Manifests { namespace, image } => {
                Ok(self.manifests(&image.into_iter().fold(install(namespace), Install::image)))
            }
            Print::Crd => {
                let crds = self.objects(&install(String::new())).crds;
                match crds.iter().any(|crd| {
                    crd["spec"]["conversion"]["webhook"]["clientConfig"]["service"].is_object()
                }) {
                    true => Err(
                        "a CRD that is converted names the program's Service: print both with `manifests NAMESPACE`",
                    ),
                    false => Ok(crds),
                }
            }
        }
    }

    /// A whole `main`: reads the flags, [runs](Self::run), and prints any error. The commands `manifests`,
    /// `crd` and `rbac` print [all that installs the program](Self::manifests), or a part of it, for `kubectl apply`.
    pub async fn main(mut self) -> ExitCode {
        let command = ManagerArgs::command().name(self.program).version(self.version);
        let command = Print::augment_subcommands(
            command.mut_arg("watch_namespace", |flag| flag.global(true)),
        );
        let command =
            self.webhooks.iter().fold(command, |command, webhooks| webhooks.add_flags(command));
        let matches = command.about(None).long_about(None).get_matches();
        let args = ManagerArgs::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        if let Some(webhooks) = &mut self.webhooks {
            webhooks.read_flags(&matches).unwrap_or_else(|error| error.exit());
        }
        if let Ok(print) = Print::from_arg_matches(&matches) {
            let Ok(items) = self.printed(print, &args).map_err(|why| eprintln!("error: {why}"))
            else {
                return ExitCode::FAILURE;
            };
            println!("{:#}", json!({"apiVersion": "v1", "kind": "List", "items": items}));
            return ExitCode::SUCCESS;
        }
        let Err(error) = self.run(args).await else {
            return ExitCode::SUCCESS;
        };
        eprintln!("error: {}", crate::explain(&error));
        ExitCode::FAILURE
    }

    /// Runs until SIGTERM or SIGINT. It sets up logging, unless the program has done so.
    pub async fn run(mut self, args: ManagerArgs) -> Result<(), Error> {
        let controllers = self.chosen(&args.controllers)?;
        let stop_requested = shutdown::stop_requested().map_err(Error::Signal)?;
        start_logging(args.log_format);
        let destination = args.cluster.destination()?;
        tracing::info!("using {destination}");
        let mut cx = Context::new(destination.client().await?, self.version);
        cx.namespace = args.watch_namespace;

        let mut background = JoinSet::new();
        background.extend(self.serve_webhooks(&cx)?);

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

    fn serve_webhooks(&mut self, cx: &Context) -> Result<Option<BoxFuture<'static, ()>>, Error> {
        let (namespace, watch_namespace) =
            (cx.client.default_namespace().to_owned(), cx.namespace.clone());
        let site = Site { program: self.program, namespace, watch_namespace };
        self.webhooks.take().map(|webhooks| webhooks.serve(site, cx.clone())).transpose()
    }

    /// Starts the controllers with no Lease, and the webhooks on loopback. Returns the CRDs and the
    /// webhooks' configurations, and the tasks.
    #[doc(hidden)]
    pub fn start_for_test(
        mut self,
        client: kube::Client,
    ) -> Result<(Vec<Value>, JoinSet<()>), Error> {
        self.webhooks.iter_mut().try_for_each(|webhooks| webhooks.prepare_for_test())?;
        let objects = self.objects(&Install::new(client.default_namespace()));
        let cx = Context::new(client, self.version);
        let mut tasks = JoinSet::from_iter(self.serve_webhooks(&cx)?);
        for controller in self.controllers {
            let cx = cx.clone();
            tasks.spawn(async move {
                futures::join!(controller.serve(cx.clone()), controller.run(cx)).1
            });
        }
        Ok(([objects.crds, objects.configurations].concat(), tasks))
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
