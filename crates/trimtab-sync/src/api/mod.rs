//! ClusterStackSync, and its namespaced twin StackSync. One type stands for both.

#![expect(clippy::duplicated_attributes, reason = "printer columns share types")]

mod status;

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSONSchemaProps, ValidationRule,
};
use kube::{CustomResource, CustomResourceExt, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use trimtab_kit::{controls::RECONCILE, secrets::SecretKeyRef};
use trimtab_rollout::api::{DurationText, Pauses, SyncId, SyncTerms};

pub use self::status::*;

/// Where a stack comes from, and how it is applied.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "trimtab.dev", version = "v1alpha1", kind = "ClusterStackSync", root = "StackSync")]
#[kube(doc = "Keeps a stack as a git repository has it. Its Secrets are in trimtab-system.")]
#[kube(status = "SyncStatus", category = "trimtab")]
#[kube(printcolumn(name = "State", type_ = "string", json_path = ".status.state"))]
#[kube(printcolumn(name = "Applied", type_ = "string", json_path = ".status.appliedCommit"))]
#[kube(printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"))]
#[kube(printcolumn(name = "Message", type_ = "string", json_path = ".status.message"))]
#[serde(rename_all = "camelCase")]
pub struct SyncSpec {
    /// The repository, and which of its commits to follow.
    pub git: GitSource,
    /// The stack file's path in the repository.
    #[serde(default = "default_file")]
    #[schemars(length(min = 1, max = 1024))]
    pub file: String,
    /// How often the repository is asked for a new commit, such as 5m. The least is 1s.
    #[serde(default = "default_interval")]
    pub interval: DurationText,
    #[serde(flatten)]
    pub terms: SyncTerms,
    /// The status.waiting.planHash that may go ahead.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approved_plan: Option<String>,
    /// The age identities with which sops decrypts: each value of the Secret has one or more.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decryption: Option<FromSecret>,
    /// How to reach private chart repositories and registries.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub chart_credentials: Vec<ChartCredentials>,
    /// The secret with which the forge signs its webhooks. Without it, none is accepted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub webhook_secret_ref: Option<SecretKeyRef>,
    /// Whom to tell what has become of each commit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub report: Option<Reporting>,
}

fn default_file() -> String {
    "trimtab.yaml".to_owned()
}

fn default_interval() -> DurationText {
    DurationText::of_minutes(1)
}

/// A repository. With no branch, tag, semver or commit, its default branch is followed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GitSource {
    /// `https://HOST/PATH`, `ssh://USER@HOST/PATH` or `USER@HOST:PATH`.
    #[schemars(length(min = 1, max = 2048))]
    pub url: String,
    /// Follow this branch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub branch: Option<String>,
    /// Follow this tag.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tag: Option<String>,
    /// Follow the highest tag in this range of versions, such as 1.x or ">=1.2.0 <2.0.0".
    #[serde(skip_serializing_if = "Option::is_none")]
    pub semver: Option<String>,
    /// Stay at this commit, with all of its digits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
    /// Allow a URL that begins with http://, over which a password goes in the clear.
    #[serde(default)]
    pub plain_http: bool,
    /// A Secret with username and password, with bearerToken, with identity and known_hosts, or with githubAppID,
    /// githubAppInstallationID and githubAppPrivateKey. It may also have ca.crt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<SecretName>,
    /// Apply only commits that are signed with one of these keys: each value of the Secret has SSH or OpenPGP public keys.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verify: Option<FromSecret>,
}

/// A Secret in the sync's namespace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SecretName {
    /// The Secret's name.
    #[schemars(length(max = 253), regex(pattern = r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"))]
    pub name: String,
}

/// Keys that are in a Secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FromSecret {
    /// The Secret that has them.
    pub secret_ref: SecretName,
}

/// How to reach some charts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ChartCredentials {
    /// They are used for the repositories or the registry at or under this URL, and for no other.
    #[schemars(length(max = 2048), regex(pattern = r"^(https?|oci)://[^/@]+(/.*)?$"))]
    pub url: String,
    /// A Secret with username and password, with ca.crt, or with all three.
    pub secret_ref: SecretName,
}

/// Where a sync reports. A failure to do so stops nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Reporting {
    /// The forge on which each commit gets a status.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub forge: Option<Forge>,
    /// The URL of a chat tool's incoming webhook, which is told of each change, failure and plan that waits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub webhook_secret_ref: Option<SecretKeyRef>,
}

/// The forge that has the repository.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Forge {
    /// Which API it has.
    #[serde(rename = "type")]
    pub type_: ForgeType,
    /// Its address in a browser, such as `https://github.com`.
    #[schemars(length(max = 2048), regex(pattern = r"^https?://[^/@]+(/.*)?$"))]
    pub url: String,
    /// A token that may write commit statuses. A GitHub App needs none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token_secret_ref: Option<SecretKeyRef>,
    /// The name of the status, which must differ between clusters. The default has the sync's name and its environment.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 100))]
    pub context: Option<String>,
}

/// The kinds of forge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ForgeType {
    Gitea,
    Forgejo,
    GitHub,
    GitLab,
}

impl SyncSpec {
    /// A spec with every default.
    pub fn of(git: GitSource) -> Self {
        Self {
            git,
            file: default_file(),
            interval: default_interval(),
            terms: SyncTerms::default(),
            approved_plan: None,
            decryption: None,
            chart_credentials: Vec::new(),
            webhook_secret_ref: None,
            report: None,
        }
    }

    pub(crate) fn poll_interval(&self) -> Result<Duration, String> {
        let length = self.interval.length().map_err(|why| format!("spec.interval: {why}"))?;
        Ok(length.max(Duration::from_secs(1)))
    }
}

impl StackSync {
    pub fn id(&self) -> SyncId {
        SyncId { namespace: self.namespace(), name: self.name_any() }
    }

    pub fn is_paused(&self) -> bool {
        Pauses::of(&self.metadata).release.holds_at(Timestamp::now())
    }

    /// The latest request to fetch.
    pub fn request(&self) -> Option<&str> {
        self.annotations().get(RECONCILE).map(String::as_str)
    }

    /// What its controller last reported.
    pub fn report(&self) -> SyncReport {
        self.status.as_ref().map(|status| status.report.clone()).unwrap_or_default()
    }

    /// Whether its status is about its present spec.
    pub fn is_observed(&self) -> bool {
        self.status
            .as_ref()
            .is_some_and(|status| status.common.observed_generation == self.metadata.generation)
    }
}

fn rule(rule: &str, message: &str) -> Option<Vec<ValidationRule>> {
    Some(vec![ValidationRule {
        rule: rule.to_owned(),
        message: Some(message.to_owned()),
        ..Default::default()
    }])
}

/// The schema of the field at `path`.
fn field<'a>(
    crd: &'a mut CustomResourceDefinition,
    path: &[&str],
) -> Option<&'a mut JSONSchemaProps> {
    let root = crd.spec.versions.first_mut()?.schema.as_mut()?.open_api_v3_schema.as_mut();
    path.iter().try_fold(root?, |schema, name| schema.properties.as_mut()?.get_mut(*name))
}

/// The definitions of ClusterStackSync and StackSync.
pub fn crds() -> [CustomResourceDefinition; 2] {
    let mut cluster_wide = trimtab_rollout::api::finished(StackSync::crd());
    if let Some(root) = field(&mut cluster_wide, &[]) {
        root.x_kubernetes_validations = rule(
            "self.metadata.name.size() <= 63 && !self.metadata.name.contains('.')",
            "use a name of at most 63 lower-case letters, digits and hyphens",
        );
    }
    if let Some(git) = field(&mut cluster_wide, &["spec", "git"]) {
        git.x_kubernetes_validations = rule(
            "[has(self.branch), has(self.tag), has(self.semver), has(self.commit)].filter(given, given).size() <= 1",
            "give only one of branch, tag, semver and commit",
        );
    }

    let mut namespaced = cluster_wide.clone();
    let names = &mut namespaced.spec.names;
    names.kind = names.kind.replace("Cluster", "");
    for name in
        names.singular.iter_mut().chain([&mut names.plural]).chain(&mut namespaced.metadata.name)
    {
        *name = name.replace("cluster", "");
    }
    namespaced.spec.scope = "Namespaced".to_owned();
    if let Some(root) = field(&mut namespaced, &[]) {
        let text = "Keeps a stack of this namespace's releases as a git repository has it. Only the namespace's own controller serves it.";
        root.description = Some(text.to_owned());
    }
    if let Some(account) = field(&mut namespaced, &["spec", "serviceAccount"]) {
        account.required = Some(vec!["name".to_owned()]);
    }
    [cluster_wide, namespaced]
}
