//! Counting requests from the API server's audit log, which records every client alike.

use std::{
    fs::File,
    io::{BufRead, BufReader, Seek, SeekFrom},
    path::PathBuf,
    sync::atomic::{AtomicU64, Ordering},
    time::{Duration, Instant},
};

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::MicroTime, jiff::Timestamp};
use serde::Deserialize;
use serde_json::json;

use crate::error::{Doing, Error};

pub(crate) const MARKER_USER: &str = "testenv-marker";
pub(crate) const UNLOGGED_USER: &str = "testenv-internal";

pub(crate) fn policy() -> String {
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "rules": [
            {"level": "None", "users": ["system:apiserver", UNLOGGED_USER]},
            // A watch counts when it starts.
            {"level": "Metadata", "verbs": ["watch"], "omitStages": ["ResponseComplete"]},
            {"level": "Metadata", "omitStages": ["ResponseStarted"]},
        ],
    })
    .to_string()
}

pub(crate) fn get(path: &str) -> http::Request<Vec<u8>> {
    let mut request = http::Request::new(Vec::new());
    *request.uri_mut() = path.parse().unwrap_or_default();
    request
}

/// A request's verb, as RBAC names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
#[expect(missing_docs, reason = "the names are Kubernetes' own")]
pub enum Verb {
    Get,
    List,
    Watch,
    Create,
    Update,
    Patch,
    Delete,
    DeleteCollection,
    #[serde(other)]
    Other,
}

/// One request that the API server answered.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Request {
    /// What was asked.
    pub verb: Verb,
    /// The path and query.
    pub uri: String,
    /// The resource's plural name. It is empty for discovery and the like.
    pub resource: String,
    /// The object's name, if the request was for one.
    pub name: String,
    /// The HTTP status of the reply.
    pub code: u16,
    /// When the server received it.
    pub received: Timestamp,
}

impl Request {
    /// Whether the request asked for a change, even one that failed. A dry run asks for none.
    pub fn is_write(&self) -> bool {
        !matches!(self.verb, Verb::Get | Verb::List | Verb::Watch) && !self.uri.contains("dryRun=")
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct AuditEvent {
    verb: Verb,
    #[serde(rename = "requestURI")]
    uri: String,
    request_received_timestamp: MicroTime,
    #[serde(default)]
    user: Fields,
    #[serde(default)]
    object_ref: Fields,
    #[serde(default)]
    response_status: Fields,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    username: String,
    resource: String,
    name: String,
    code: u16,
}

/// One user's requests, from [`ControlPlane::audit`](crate::ControlPlane::audit).
pub struct Audit {
    log: BufReader<File>,
    partial_line: Vec<u8>,
    user: String,
    marker: kube::Client,
}

impl Audit {
    pub(crate) async fn open(
        log: PathBuf,
        user: &str,
        marker: kube::Client,
    ) -> Result<Self, Error> {
        let mut log = BufReader::new(File::open(log).doing("open the audit log")?);
        log.seek(SeekFrom::End(0)).doing("open the audit log")?;
        let mut audit = Self { log, partial_line: Vec::new(), user: user.to_owned(), marker };
        // The end may have been in the middle of a line.
        let marker = audit.mark().await?;
        while !String::from_utf8_lossy(&audit.line().await?).contains(&marker) {}
        Ok(audit)
    }

    /// The requests that were answered since the last call, in order.
    pub async fn take(&mut self) -> Result<Vec<Request>, Error> {
        let marker = self.mark().await?;
        let mut requests = Vec::new();
        loop {
            let entry: AuditEvent =
                serde_json::from_slice(&self.line().await?).doing("parse the audit log")?;
            if entry.uri == marker {
                return Ok(requests);
            }
            if entry.user.username == self.user {
                let AuditEvent { verb, uri, object_ref: Fields { resource, name, .. }, .. } = entry;
                requests.push(Request {
                    verb,
                    uri,
                    resource,
                    name,
                    code: entry.response_status.code,
                    received: entry.request_received_timestamp.0,
                });
            }
        }
    }

    /// Makes a request that shows, in the log, how far to read.
    async fn mark(&self) -> Result<String, Error> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let uri = format!("/version?marker=-{}-", NEXT.fetch_add(1, Ordering::Relaxed));
        self.marker.request_text(get(&uri)).await?;
        Ok(uri)
    }

    async fn line(&mut self) -> Result<Vec<u8>, Error> {
        let deadline = Instant::now() + Duration::from_secs(60);
        while Instant::now() < deadline {
            self.log.read_until(b'\n', &mut self.partial_line).doing("read the audit log")?;
            if self.partial_line.ends_with(b"\n") {
                return Ok(std::mem::take(&mut self.partial_line));
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        Err("a request never showed in it").doing("read the audit log")
    }
}
