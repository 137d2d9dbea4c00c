//! Admission and conversion webhooks, from typed functions.
//!
//! Give [`Webhooks`] to [`Manager::webhooks`](crate::manager::Manager::webhooks). Every replica then
//! serves them, keeps a certificate for that in a Secret, and keeps the `caBundle`s current. The
//! command `manifests` prints their configurations.
//!
//! ```
//! use k8s_openapi::api::core::v1::Service;
//! use trimtab_kit::{BoxError, manager::Manager, webhooks::{Request, Webhooks}};
//!
//! async fn validate(request: Request<Service>) -> Result<(), BoxError> {
//!     match request.object.spec.and_then(|spec| spec.type_).as_deref() {
//!         Some("NodePort") => Err("spec.type: use an Ingress".into()),
//!         _ => Ok(()),
//!     }
//! }
//!
//! let manager = Manager::new("guard", "1.0.0").webhooks(Webhooks::new().validate(validate));
//! assert_eq!(manager.rbac("guard")[0]["kind"], "ServiceAccount");
//! ```

mod admission;
mod certificate;
mod conversion;
mod install;
mod json;
mod probe;
mod server;
mod upkeep;

use std::{collections::BTreeMap, net::Ipv4Addr};

pub use admission::Request;
use admission::{Hook, Purpose};
use clap::{ArgMatches, Args, Command, FromArgMatches};
use conversion::{Converter, Part};
use futures::future::BoxFuture;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    CustomResourceExt, Resource,
    core::object::{HasSpec, HasStatus},
};
pub(crate) use probe::answer;
use serde::{Serialize, de::DeserializeOwned};
use tokio::net::TcpListener;
use trimtab_plan::BoxError;

use crate::manager::{
    self, BindAddress, Watched,
    webhooks::{Parts, Site, WebhookServer},
};

const PORT: u16 = 9443;

/// The flags of [`Webhooks`]. [`Manager::main`](manager::Manager::main) reads them. A program that
/// parses its own flags adds them with `#[command(flatten)]`, and gives them to [`Webhooks::args`].
#[derive(Clone, Debug, Default, Args)]
#[command(about = None, long_about = None)]
#[non_exhaustive]
pub struct WebhookArgs {
    /// Where to serve the webhooks [default: :9443, or the address of --webhook-url if that is on loopback]
    #[arg(long, value_name = "ADDRESS", global = true)]
    pub webhook_bind_address: Option<BindAddress>,
    /// Where the API server reaches a program that runs outside the cluster, such as https://127.0.0.1:9443
    #[arg(long, value_name = "URL", value_parser = https, global = true)]
    pub webhook_url: Option<http::Uri>,
    /// A TLS Secret in the program's namespace that someone else issues and renews, such as cert-manager
    #[arg(long, value_name = "NAME", global = true)]
    pub webhook_secret: Option<String>,
}

fn https(text: &str) -> Result<http::Uri, &'static str> {
    let url = text.parse().ok();
    url.filter(|url: &http::Uri| {
        url.scheme_str() == Some("https") && url.path() == "/" && url.query().is_none()
    })
    .ok_or("use https://HOST:PORT")
}

impl WebhookArgs {
    /// The host of `--webhook-url`, as a certificate names it.
    fn host(&self) -> Option<&str> {
        Some(self.webhook_url.as_ref()?.host()?.trim_matches(['[', ']']))
    }

    fn bind_address(&self) -> BindAddress {
        let port = self.webhook_url.as_ref().and_then(http::Uri::port_u16).unwrap_or(PORT);
        let host = self.host().map(|host| if host == "localhost" { "127.0.0.1" } else { host });
        let loopback =
            host.and_then(|host| host.parse().ok()).filter(std::net::IpAddr::is_loopback);
        self.webhook_bind_address.unwrap_or_else(|| {
            BindAddress::new((loopback.unwrap_or(Ipv4Addr::UNSPECIFIED.into()), port).into())
        })
    }
}

/// A program's webhooks. While none of its replicas answers, the requests that they cover fail.
#[derive(Default)]
#[must_use]
pub struct Webhooks {
    hooks: Vec<Hook>,
    /// By the name of the CRD.
    converters: BTreeMap<String, Converter>,
    args: WebhookArgs,
    listener: Option<TcpListener>,
}

impl Webhooks {
    /// None yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Refuses a create or an update for which `check` returns an error.
    ///
    /// An object that `check` would refuse as it is stored may still have its metadata changed, so a
    /// stricter check keeps no finalizer from being removed.
    pub fn validate<K, F>(mut self, check: impl Fn(Request<K>) -> F + Send + Sync + 'static) -> Self
    where
        K: Resource<DynamicType = (), Scope: 'static> + DeserializeOwned + Send + 'static,
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        self.hooks.push(Hook::validating(Purpose::Validate, Watched::of::<K>(), check));
        self
    }

    /// Refuses a deletion for which `check` returns an error.
    pub fn validate_deletion<K, F>(
        mut self,
        check: impl Fn(Request<K>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        K: Resource<DynamicType = (), Scope: 'static> + DeserializeOwned + Send + 'static,
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        self.hooks.push(Hook::validating(Purpose::ValidateDeletion, Watched::of::<K>(), check));
        self
    }

    /// Stores what `change` returns, on a create or an update. Fields that `K` does not have are kept.
    pub fn mutate<K, F>(mut self, change: impl Fn(Request<K>) -> F + Send + Sync + 'static) -> Self
    where
        K: Resource<DynamicType = (), Scope: 'static>
            + Serialize
            + DeserializeOwned
            + Send
            + 'static,
        F: Future<Output = Result<K, BoxError>> + Send + 'static,
    {
        self.hooks.push(Hook::mutating(Watched::of::<K>(), change));
        self
    }

    /// Serves two versions of a custom resource, and converts between their specs.
    ///
    /// The CRD gets both versions. The one that is given to [`Manager::crd`](manager::Manager::crd)
    /// is stored. A third version needs a conversion to only one of these. What a version has no
    /// field for is kept in an annotation, and comes back.
    pub fn convert<Old, New>(
        self,
        up: impl Fn(Old::Spec) -> Result<New::Spec, BoxError> + Send + Sync + 'static,
        down: impl Fn(New::Spec) -> Result<Old::Spec, BoxError> + Send + Sync + 'static,
    ) -> Self
    where
        Old: CustomResourceExt + HasSpec<Spec: Serialize + DeserializeOwned>,
        New: CustomResourceExt + HasSpec<Spec: Serialize + DeserializeOwned>,
    {
        self.converting(
            [Old::crd(), New::crd()],
            Part::Spec,
            [conversion::erase(up), conversion::erase(down)],
        )
    }

    /// Converts between the statuses of two versions. Without this, a status is passed on as it is.
    pub fn convert_status<Old, New>(
        self,
        up: impl Fn(Old::Status) -> Result<New::Status, BoxError> + Send + Sync + 'static,
        down: impl Fn(New::Status) -> Result<Old::Status, BoxError> + Send + Sync + 'static,
    ) -> Self
    where
        Old: CustomResourceExt + HasStatus<Status: Serialize + DeserializeOwned>,
        New: CustomResourceExt + HasStatus<Status: Serialize + DeserializeOwned>,
    {
        self.converting(
            [Old::crd(), New::crd()],
            Part::Status,
            [conversion::erase(up), conversion::erase(down)],
        )
    }

    fn converting(
        mut self,
        crds: [CustomResourceDefinition; 2],
        part: Part,
        functions: [conversion::Function; 2],
    ) -> Self {
        let name = crds[1].metadata.name.clone().unwrap_or_default();
        self.converters.entry(name).or_default().add(crds, part, functions);
        self
    }

    /// Uses these flags, in a program that does not call [`Manager::main`](manager::Manager::main).
    pub fn args(self, args: WebhookArgs) -> Self {
        Self { args, ..self }
    }
}

impl WebhookServer for Webhooks {
    fn add_flags(&self, command: Command) -> Command {
        let image = |flag: clap::Arg| flag.required(false).required_unless_present("webhook_url");
        WebhookArgs::augment_args(command)
            .mut_subcommand("manifests", |manifests| manifests.mut_arg("image", image))
    }

    fn read_flags(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.args.update_from_arg_matches(matches)
    }

    fn prepare_for_test(&mut self) -> Result<(), manager::Error> {
        self.listener = BindAddress::new((Ipv4Addr::LOCALHOST, 0).into()).listen()?;
        let address = self.listener.as_ref().and_then(|listener| listener.local_addr().ok());
        self.args.webhook_url =
            address.and_then(|address| format!("https://{address}").parse().ok());
        self.hooks.extend(probe::hooks());
        Ok(())
    }

    fn install(&self, site: &Site, crds: &mut Vec<CustomResourceDefinition>) -> Parts {
        self.parts(site, crds)
    }

    fn serve(
        mut self: Box<Self>,
        site: Site,
        cx: manager::Context,
    ) -> Result<BoxFuture<'static, ()>, manager::Error> {
        let listener = match self.listener.take() {
            Some(listener) => Some(listener),
            None => self.args.bind_address().listen()?,
        };
        let Some(listener) = listener else { return Ok(Box::pin(async {})) };
        let (upkeep, presented) = upkeep::Upkeep::new(&self, &site, &cx);
        let serving = server::serve(listener, presented, *self, cx.client);
        Ok(Box::pin(async move { futures::join!(upkeep.run(), serving).0 }))
    }
}
