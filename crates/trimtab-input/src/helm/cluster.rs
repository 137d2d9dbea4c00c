//! What a chart can ask of a cluster: its version, its kinds, and objects.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, stream};
use kube::{
    Client,
    core::discovery::v2::{ACCEPT_AGGREGATED_DISCOVERY_V2, APIGroupDiscoveryList},
};
use serde::Serialize;
use serde_json::Value;
use trimtab_client::api::{Call, Error};
use trimtab_object::{digest::Digest, json::Fields};

const LOOKUPS_AT_ONCE: usize = 16;

/// The digest of the answer to each path that was asked for.
pub type Lookups = BTreeMap<String, String>;

/// A kind in one version, as `.Capabilities.APIVersions` lists it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Kind {
    pub(super) api_version: String,
    pub(super) kind: String,
}

impl Kind {
    pub(super) fn new(api_version: &str, kind: &str) -> Self {
        Self { api_version: api_version.to_owned(), kind: kind.to_owned() }
    }

    /// The kinds that the cluster will serve once it has `object`, if that is a CRD.
    pub fn defined_by(object: &Value) -> impl Iterator<Item = Self> {
        let is_crd = object["kind"] == "CustomResourceDefinition";
        let served = object
            .items("spec.versions")
            .iter()
            .filter(move |version| is_crd && version["served"] == true);
        served.map(|version| {
            let api_version = format!("{}/{}", object.text("spec.group"), version.text("name"));
            Self::new(&api_version, object.text("spec.names.kind"))
        })
    }
}

/// A cluster, as a chart sees it.
#[derive(Clone)]
pub struct Cluster {
    pub(super) client: Client,
    /// The answer to `/version`.
    pub(super) version: String,
    pub(super) kinds: BTreeSet<Kind>,
    /// As whom a `lookup` reads. `None` for the caller.
    user: Option<String>,
}

pub(super) struct Answer {
    pub(super) code: u16,
    pub(super) body: String,
}

impl Answer {
    pub(super) fn digest(&self) -> String {
        Digest::of(&self.body).to_string()
    }
}

impl Cluster {
    pub async fn read(client: &Client) -> Result<Self, Error> {
        let groups = async |path| {
            let reply = Call::get(path).accept(ACCEPT_AGGREGATED_DISCOVERY_V2).send(client).await?;
            reply.json::<APIGroupDiscoveryList>()
        };
        let (version, core, others) = futures::try_join!(
            Call::get("/version").send(client),
            groups("/api"),
            groups("/apis")
        )?;
        let mut kinds = BTreeSet::new();
        for group in core.items.into_iter().chain(others.items) {
            let name = group.metadata.and_then(|metadata| metadata.name).unwrap_or_default();
            for version in group
                .versions
                .into_iter()
                .filter(|version| version.freshness.as_deref() != Some("Stale"))
            {
                let api_version = format!("{name}/{}", version.version.unwrap_or_default());
                // Helm lists the kinds of subresources too, such as `apps/v1/Scale`.
                let served = version.resources.into_iter().flat_map(|resource| {
                    let of_subresources = resource
                        .subresources
                        .into_iter()
                        .map(|subresource| subresource.response_kind);
                    of_subresources.chain([resource.response_kind])
                });
                let served =
                    served.filter_map(|response| response?.kind).filter(|kind| !kind.is_empty());
                kinds.extend(
                    served.map(|kind| Kind::new(api_version.trim_start_matches('/'), &kind)),
                );
            }
        }
        Ok(Self { client: client.clone(), version: version.text(), kinds, user: None })
    }

    /// The cluster as this user may read it.
    pub fn seen_by(self, user: Option<String>) -> Self {
        Self { user, ..self }
    }

    /// All that `.Capabilities` tells a chart about the cluster.
    pub fn capabilities(&self) -> impl Serialize {
        (&self.version, &self.kinds)
    }

    /// The cluster as it will be once it serves `kinds` too.
    pub fn with(mut self, kinds: impl IntoIterator<Item = Kind>) -> Self {
        self.kinds.extend(kinds);
        self
    }

    pub fn serves(&self, kind: &Kind) -> bool {
        self.kinds.contains(kind)
    }

    pub(super) async fn get(&self, path: &str) -> Answer {
        match Call::get(path).as_user(self.user.as_deref()).send(&self.client).await {
            Ok(reply) => Answer { code: 200, body: reply.text() },
            Err(error) => Answer::failure(error.code().unwrap_or(502), &error.to_string()),
        }
    }

    /// Whether each of these still has the same answer.
    pub async fn confirms(&self, lookups: &Lookups) -> bool {
        let is_same =
            async |(path, digest): (&String, &String)| self.get(path).await.digest() == *digest;
        let answers = stream::iter(Vec::from_iter(lookups.iter().map(is_same)));
        answers.buffer_unordered(LOOKUPS_AT_ONCE).all(std::future::ready).await
    }
}

impl Answer {
    pub(super) fn failure(code: u16, message: &str) -> Self {
        let status = serde_json::json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "message": message});
        Self { code, body: status.to_string() }
    }
}
