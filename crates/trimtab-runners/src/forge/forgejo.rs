//! Forgejo's API.

use std::collections::BTreeMap;

use reqwest::Method;
use serde::Deserialize;
use serde_json::json;

use super::{Credential, Error, Forge, Job, PAGE, Registration, http, page_through};

#[derive(Deserialize)]
struct ListedJob {
    id: u64,
    status: String,
    runs_on: Option<Vec<String>>,
    handle: Option<String>,
}

#[derive(Deserialize)]
struct ListedRunner {
    id: u64,
    name: String,
    status: String,
}

pub(super) async fn survey(
    forge: &Forge,
    labels: &[&str],
) -> Result<(Vec<Job>, Vec<Registration>), Error> {
    // This list has no pages, includes running jobs, and is null when it is empty.
    let path = format!("runners/jobs?labels={}", labels.join(",").replace('+', "%2B"));
    let (jobs, _) = http::send::<Option<Vec<ListedJob>>>(forge.request(Method::GET, &path)).await?;
    let jobs = jobs.into_iter().flatten().filter(|job| job.status == "waiting").map(|job| Job {
        id: job.id,
        labels: job.runs_on.unwrap_or_default(),
        handle: job.handle.filter(|handle| !handle.is_empty()),
    });

    let page = |page| async move {
        let request = forge.request(Method::GET, &format!("runners?limit={PAGE}&page={page}"));
        let (runners, headers) = http::send::<Option<Vec<ListedRunner>>>(request).await?;
        let registration = |runner: ListedRunner| {
            (
                runner.id,
                Registration {
                    id: runner.id,
                    is_busy: runner.status == "active",
                    name: runner.name,
                    is_fenced: false,
                },
            )
        };
        let total = headers.get("x-total-count").and_then(|it| it.to_str().ok()?.parse().ok());
        Ok((runners.into_iter().flatten().map(registration).collect(), total))
    };
    Ok((jobs.collect(), page_through(BTreeMap::new(), page).await?))
}

pub(super) async fn register(forge: &Forge, name: &str) -> Result<Credential, Error> {
    #[derive(Deserialize)]
    struct Registered {
        id: u64,
        uuid: String,
        token: String,
    }
    let body = json!({"name": name, "description": "An ephemeral runner of a trimtab RunnerPool", "ephemeral": true});
    let (Registered { id, uuid, token }, _) =
        http::send(super::json(forge.request(Method::POST, "runners"), &body)).await?;
    Ok(Credential { id, uuid, token: token.into() })
}
