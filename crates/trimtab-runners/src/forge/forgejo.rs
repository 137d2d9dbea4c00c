//! Forgejo's API.

use std::collections::BTreeMap;

use reqwest::Method;
use serde::Deserialize;
use serde_json::json;

use super::{Credential, Error, Forge, Job, PAGE, Registration, Survey, http, page_through};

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

pub(super) async fn survey(forge: &Forge, labels: &[&str]) -> Result<Survey, Error> {
    // This list has no pages, includes running jobs, and is null when it is empty.
    let path = format!("runners/jobs?labels={}", labels.join(",").replace('+', "%2B"));
    let (jobs, _) = http::send::<Option<Vec<ListedJob>>>(forge.request(Method::GET, &path)).await?;
    let (waiting, others): (Vec<_>, _) =
        jobs.into_iter().flatten().partition(|job| job.status == "waiting");
    let running =
        others.into_iter().filter(|job| job.status == "running").filter_map(|job| job.handle);
    let jobs = waiting.into_iter().map(|job| Job {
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
                    // `active` says only that the runner has reported in the last 10 s.
                    is_busy: runner.status == "active",
                    name: runner.name,
                    ..Registration::default()
                },
            )
        };
        let total =
            headers.get("x-total-count").and_then(|value| value.to_str().ok()?.parse().ok());
        Ok((runners.into_iter().flatten().map(registration).collect(), total))
    };
    let registrations = page_through(BTreeMap::new(), page).await?;
    Ok(Survey { jobs: jobs.collect(), registrations, running: running.collect() })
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
