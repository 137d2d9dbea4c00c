//! What a manager needs of the server of its webhooks. The kit has the one implementation, so a
//! program with no webhooks links no TLS server.

use clap::{ArgMatches, Command};
use futures::future::BoxFuture;
use k8s_openapi::{
    api::rbac::v1::PolicyRule,
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use serde_json::Value;

use super::{Context, Error};

/// Where a program runs.
#[derive(Clone, Debug)]
pub struct Site {
    pub program: &'static str,
    pub namespace: String,
    pub watch_namespace: Option<String>,
}

impl Site {
    /// The name of its cluster-scoped objects. Installs that each watch a namespace do not share them.
    pub fn cluster_name(&self) -> String {
        match &self.watch_namespace {
            Some(watched) => format!("{}-{watched}", self.program),
            None => self.program.to_owned(),
        }
    }
}

/// What webhooks add to an install.
#[derive(Default)]
pub struct Parts {
    pub configurations: Vec<Value>,
    /// The rights in the program's own namespace.
    pub own_rules: Vec<PolicyRule>,
    pub cluster_rules: Vec<PolicyRule>,
    pub flags: Vec<String>,
    /// The container's port, if the API server is to reach it through a Service.
    pub port: Option<u16>,
}

pub trait WebhookServer: Send + Sync + 'static {
    /// Adds its flags.
    fn add_flags(&self, command: Command) -> Command;

    fn read_flags(&mut self, matches: &ArgMatches) -> Result<(), clap::Error>;

    /// Listens on a free port of loopback, and has the API server call that.
    fn prepare_for_test(&mut self) -> Result<(), Error>;

    /// Adds the versions that it converts between to `crds`.
    fn install(&self, site: &Site, crds: &mut Vec<CustomResourceDefinition>) -> Parts;

    fn serve(self: Box<Self>, site: Site, cx: Context) -> Result<BoxFuture<'static, ()>, Error>;
}
