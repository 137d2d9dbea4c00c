//! What the flags of `install` choose. An upgrade reads the earlier choices back from what is installed.

use std::collections::BTreeMap;

use clap::ValueEnum;
use k8s_openapi::{
    api::{apps::v1::Deployment, core::v1::Toleration},
    apimachinery::pkg::api::resource::Quantity,
};
use serde::Serialize;
use serde_json::json;

use super::manifests::NAME;
use crate::args::{ControllerName, InstallArgs};

type Pairs = BTreeMap<String, String>;

/// Each field has the name of its flag.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Settings {
    pub(super) image: String,
    pub(super) controllers: Vec<ControllerName>,
    pub(super) require_service_account: bool,
    pub(super) image_pull_secret: Vec<String>,
    pub(super) requests: Pairs,
    pub(super) limits: Pairs,
    pub(super) node_selector: Pairs,
    pub(super) toleration: Vec<Toleration>,
    pub(super) monitoring_label: Pairs,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            image: String::new(),
            controllers: ControllerName::value_variants().to_vec(),
            require_service_account: false,
            image_pull_secret: Vec::new(),
            requests: [("cpu", "50m"), ("memory", "128Mi")]
                .map(|(name, quantity)| (name.into(), quantity.into()))
                .into(),
            limits: Pairs::new(),
            node_selector: Pairs::new(),
            toleration: Vec::new(),
            monitoring_label: Pairs::new(),
        }
    }
}

impl Settings {
    /// Reads the settings back from an installed controller, of any version.
    pub(crate) fn of(deployment: Deployment, monitoring_label: Pairs) -> Option<Self> {
        let pod = deployment.spec?.template.spec?;
        let container = pod.containers.into_iter().find(|container| container.name == NAME)?;
        let (flags, resources) =
            (container.args.unwrap_or_default(), container.resources.unwrap_or_default());
        let names = flags.iter().find_map(|flag| flag.strip_prefix("--controllers="));
        let known = |names: &str| {
            names.split(',').flat_map(|name| ControllerName::from_str(name, false)).collect()
        };
        let quantities = |all: Option<BTreeMap<String, Quantity>>| {
            all.into_iter().flatten().map(|(name, quantity)| (name, quantity.0)).collect()
        };
        Some(Self {
            image: container.image?,
            controllers: names.map_or(Self::default().controllers, known),
            require_service_account: flags.iter().any(|flag| flag == "--require-service-account"),
            image_pull_secret: pod
                .image_pull_secrets
                .into_iter()
                .flatten()
                .map(|secret| secret.name)
                .collect(),
            requests: quantities(resources.requests),
            limits: quantities(resources.limits),
            node_selector: pod.node_selector.unwrap_or_default(),
            toleration: pod.tolerations.unwrap_or_default(),
            monitoring_label,
        })
    }

    /// Replaces each setting whose flag is given.
    pub(crate) fn with(self, args: &InstallArgs) -> Self {
        let pairs =
            |given: &Option<Vec<_>>, earlier| given.clone().map_or(earlier, Pairs::from_iter);
        let controllers = args
            .namespace
            .as_ref()
            .map(|_| vec![ControllerName::Rollouts, ControllerName::Syncs])
            .or(args.controllers.clone());
        Self {
            image: args.image.clone().unwrap_or(self.image),
            controllers: controllers.unwrap_or(self.controllers),
            require_service_account: args
                .require_service_account
                .unwrap_or(self.require_service_account),
            image_pull_secret: args.pod.image_pull_secret.clone().unwrap_or(self.image_pull_secret),
            requests: pairs(&args.pod.requests, self.requests),
            limits: pairs(&args.pod.limits, self.limits),
            node_selector: pairs(&args.pod.node_selector, self.node_selector),
            toleration: args.pod.toleration.clone().unwrap_or(self.toleration),
            monitoring_label: pairs(&args.monitoring_label, self.monitoring_label),
        }
    }

    pub(crate) fn runs(&self, controller: ControllerName) -> bool {
        self.controllers.contains(&controller)
    }

    /// A line for each setting that differs from `earlier`.
    pub(super) fn changes_since(&self, earlier: &Self) -> Vec<String> {
        let (now, earlier) = (json!(self), json!(earlier));
        let changed =
            now.as_object().into_iter().flatten().filter(|(flag, value)| earlier[*flag] != **value);
        changed.map(|(flag, value)| format!("--{flag}: {} → {value}", earlier[flag])).collect()
    }
}
