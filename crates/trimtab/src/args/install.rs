//! The flags of `install`.

use clap::{Args, ValueEnum, builder::NonEmptyStringValueParser};
use k8s_openapi::api::core::v1::Toleration;

use super::team_namespace;

#[derive(Debug, Default, Args)]
pub(crate) struct InstallArgs {
    /// The controller's image. Syncs need the one whose tag ends in -sync
    #[arg(long, required_unless_present = "no_controller", value_parser = NonEmptyStringValueParser::new())]
    pub(crate) image: Option<String>,
    /// Install only what teams need: the CRDs, the admission policies, and rights for view, edit and admin
    #[arg(long, conflicts_with_all = ["image", "require_service_account", "PodArgs", "monitoring", "monitoring_label"])]
    pub(crate) no_controller: bool,
    /// Install only a controller for this namespace's releases and StackSyncs. That takes the admin role there
    #[arg(short, long, value_parser = team_namespace)]
    #[arg(conflicts_with_all = ["no_controller", "controllers", "require_service_account", "monitoring", "monitoring_label"])]
    pub(crate) namespace: Option<String>,
    /// The controllers to run, and to give rights to [default: rollouts,runners,syncs]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    pub(crate) controllers: Option<Vec<ControllerName>>,
    /// Refuse revisions and syncs that name no service account. The controller then needs no right to write their objects
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub(crate) require_service_account: Option<bool>,
    #[command(flatten)]
    pub(crate) pod: PodArgs,
    /// Add a ServiceMonitor and a PrometheusRule [default: if their CRDs exist, and not with --dry-run]
    #[arg(long)]
    pub(crate) monitoring: bool,
    /// A label for those two, by which your Prometheus selects them. May be repeated
    #[arg(long, value_name = "KEY=VALUE", value_delimiter = ',', value_parser = pair)]
    pub(crate) monitoring_label: Option<Vec<(String, String)>>,
    /// Start from the defaults. Without this, an upgrade keeps each setting whose flag is not given
    #[arg(long)]
    pub(crate) reset: bool,
}

#[derive(Debug, Default, Args)]
pub(crate) struct PodArgs {
    /// A Secret in the controller's namespace to pull its image with. May be repeated
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    pub(crate) image_pull_secret: Option<Vec<String>>,
    /// The container's requests [default: cpu=50m,memory=128Mi]
    #[arg(long, value_name = "NAME=QUANTITY", value_delimiter = ',', value_parser = pair)]
    pub(crate) requests: Option<Vec<(String, String)>>,
    /// The container's limits, such as memory=1Gi
    #[arg(long, value_name = "NAME=QUANTITY", value_delimiter = ',', value_parser = pair)]
    pub(crate) limits: Option<Vec<(String, String)>>,
    /// A label that the controller's nodes must have. May be repeated
    #[arg(long, value_name = "KEY=VALUE", value_delimiter = ',', value_parser = pair)]
    pub(crate) node_selector: Option<Vec<(String, String)>>,
    /// A taint to tolerate, as kubectl taint writes it. May be repeated
    #[arg(long, value_name = "KEY[=VALUE][:EFFECT]", value_parser = toleration)]
    pub(crate) toleration: Option<Vec<Toleration>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ControllerName {
    Rollouts,
    Runners,
    Syncs,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) =
        text.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or("it must be KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

fn toleration(text: &str) -> Result<Toleration, &'static str> {
    let (taint, effect) =
        text.split_once(':').map_or((text, None), |(taint, effect)| (taint, Some(effect)));
    let (key, value) =
        taint.split_once('=').map_or((taint, None), |(key, value)| (key, Some(value)));
    if key.is_empty() {
        return Err("it must start with the taint's key");
    }
    if effect
        .is_some_and(|effect| !["NoSchedule", "PreferNoSchedule", "NoExecute"].contains(&effect))
    {
        return Err("the effect must be NoSchedule, PreferNoSchedule or NoExecute");
    }
    Ok(Toleration {
        key: Some(key.to_owned()),
        operator: Some(if value.is_some() { "Equal" } else { "Exists" }.to_owned()),
        value: value.filter(|value| !value.is_empty()).map(str::to_owned),
        effect: effect.map(str::to_owned),
        toleration_seconds: None,
    })
}

impl InstallArgs {
    pub(crate) fn controller_namespace(&self) -> &str {
        self.namespace.as_deref().unwrap_or(trimtab_object::names::SYSTEM_NAMESPACE)
    }
}
