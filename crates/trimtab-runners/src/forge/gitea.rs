//! Gitea's API, and the part of its runner protocol that registers and relabels.

use std::collections::{BTreeMap, HashSet};

use reqwest::Method;
use secrecy::ExposeSecret;
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::{Value, json};

use super::{Credential, Error, Forge, Job, PAGE, Registration, Survey, http, page_through};

const FENCE: &str = "trimtab-fenced";

#[derive(Deserialize)]
struct List<T> {
    #[serde(alias = "jobs", alias = "runners")]
    items: Option<Vec<Listed<T>>>,
    total_count: usize,
}

#[derive(Deserialize)]
struct Listed<T> {
    id: u64,
    #[serde(flatten)]
    fields: T,
}

#[derive(Deserialize)]
struct JobFields {
    labels: Option<Vec<String>>,
    #[serde(default)]
    runner_id: u64,
}

#[derive(Deserialize)]
struct RunnerFields {
    name: String,
    labels: Option<Vec<Label>>,
}

#[derive(Deserialize)]
struct Label {
    name: String,
}

/// Gitea reorders items between pages, so pages are used only if it does not give all at once.
async fn list<T: DeserializeOwned>(forge: &Forge, query: &str) -> Result<Vec<Listed<T>>, Error> {
    let get = |path: String| async move {
        let (List::<T> { items, total_count }, _) =
            http::send(forge.request(Method::GET, &path)).await?;
        Ok((
            Vec::from_iter(items.into_iter().flatten().map(|item| (item.id, item))),
            Some(total_count),
        ))
    };
    let (items, total) = get(query.to_owned()).await?;
    let all = BTreeMap::from_iter(items);
    if total <= Some(all.len()) {
        return Ok(all.into_values().collect());
    }
    page_through(all, |page| get(format!("{query}&limit={PAGE}&page={page}"))).await
}

pub(super) async fn survey(forge: &Forge) -> Result<Survey, Error> {
    // `waiting` means blocked. In this order, a job that starts meanwhile is never missed.
    let queued = list::<JobFields>(forge, "jobs?status=queued").await?;
    let running = list::<JobFields>(forge, "jobs?status=in_progress").await?;
    let runners = list::<RunnerFields>(forge, "runners?").await?;
    let (started, busy): (HashSet<_>, HashSet<_>) =
        running.iter().map(|job| (job.id, job.fields.runner_id)).unzip();

    let jobs = queued.into_iter().filter(|job| !started.contains(&job.id));
    let jobs = jobs.map(|Listed { id, fields }| Job {
        id,
        labels: fields.labels.unwrap_or_default(),
        handle: None,
    });
    let runners = runners.into_iter().map(|Listed { id, fields }| Registration {
        id,
        // Gitea's own `busy` field is false just after the runner takes a job.
        is_busy: busy.contains(&id),
        is_fenced: fields.labels.iter().flatten().any(|label| label.name == FENCE),
        name: fields.name,
        is_unlisted: false,
    });
    Ok(Survey { jobs: jobs.collect(), registrations: runners.collect(), running: HashSet::new() })
}

fn call(forge: &Forge, method: &str, body: &Value) -> reqwest::RequestBuilder {
    super::json(
        forge.client.post(format!("{}/api/actions/runner.v1.RunnerService/{method}", forge.url)),
        body,
    )
}

pub(super) async fn register(
    forge: &Forge,
    name: &str,
    labels: &[&str],
) -> Result<Credential, Error> {
    // This token is reusable, so it goes nowhere but back to the forge.
    let (reusable, _) =
        http::send::<Value>(forge.request(Method::POST, "runners/registration-token")).await?;
    let body =
        json!({"name": name, "token": reusable["token"], "labels": labels, "ephemeral": true});
    let (reply, _) = http::send::<Value>(call(forge, "Register", &body)).await?;
    let field = |name| reply["runner"][name].as_str();
    let credential = || {
        Some(Credential {
            id: field("id")?.parse().ok()?,
            uuid: field("uuid")?.to_owned(),
            token: field("token")?.into(),
        })
    };
    credential().ok_or_else(|| Error::Undecodable("Register".to_owned()))
}

pub(super) async fn fence(forge: &Forge, credential: &Credential) -> Result<(), Error> {
    let declare = call(forge, "Declare", &json!({"version": FENCE, "labels": [FENCE]}));
    let declare = declare
        .header("x-runner-uuid", &credential.uuid)
        .header("x-runner-token", credential.token.expose_secret());
    http::send::<IgnoredAny>(declare).await.map(drop)
}
