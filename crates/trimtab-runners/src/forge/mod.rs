//! The few calls that a pool makes to its forge. What differs between forges is in their modules.

mod forgejo;
mod gitea;

use std::collections::{BTreeMap, HashSet};

use reqwest::{Client, Method, RequestBuilder};
use secrecy::SecretString;
use serde::de::IgnoredAny;
use serde_json::Value;
use trimtab_forge::http;
pub(crate) use trimtab_forge::http::{Error, client};
use trimtab_kit::secrets::SecretValue;

use crate::api::{ForgeType, RunnerPoolSpec, Scope};

const PAGE: usize = 50;
/// Ends the paging of a forge that never runs out.
const PAGES: usize = 2000;

/// A job that could run now.
#[derive(Clone, Debug, Default)]
pub(crate) struct Job {
    pub(crate) id: u64,
    pub(crate) labels: Vec<String>,
    /// What binds a runner to the job, where the forge can do that.
    pub(crate) handle: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Registration {
    pub(crate) id: u64,
    pub(crate) name: String,
    pub(crate) is_busy: bool,
    /// Whether the forge's list has missed the runner, so that nothing is known of it.
    pub(crate) is_unlisted: bool,
    /// Whether the runner has been made to match no job.
    pub(crate) is_fenced: bool,
}

pub(crate) struct Survey {
    pub(crate) jobs: Vec<Job>,
    pub(crate) registrations: Vec<Registration>,
    /// The handles of the jobs that have started.
    pub(crate) running: HashSet<String>,
}

/// What lets one runner, and no other, take a job.
#[derive(Clone, Debug)]
pub(crate) struct Credential {
    pub(crate) id: u64,
    pub(crate) uuid: String,
    pub(crate) token: SecretString,
}

#[derive(Clone)]
pub(crate) struct Forge {
    client: Client,
    type_: ForgeType,
    url: String,
    /// The URL of the scope's `actions`.
    actions: String,
    token: SecretValue,
}

impl Forge {
    pub(crate) fn new(client: Client, spec: &RunnerPoolSpec, token: SecretValue) -> Self {
        // The CRD lets no character into a name that has a meaning in a URL.
        let scope = match &spec.scope {
            Some(Scope { organization: Some(name), .. }) => format!("orgs/{name}"),
            Some(Scope { repository: Some(name), .. }) => format!("repos/{name}"),
            Some(_) => "user".to_owned(),
            None => "admin".to_owned(),
        };
        let url = spec.forge.url.trim_end_matches('/').to_owned();
        Self {
            client,
            type_: spec.forge.r#type,
            actions: format!("{url}/api/v1/{scope}/actions"),
            url,
            token,
        }
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.client.request(method, format!("{}/{path}", self.actions));
        request.header("authorization", format!("token {}", self.token.expose().trim()))
    }

    /// The jobs that could run, whatever their labels, and the runners, whoever's they are.
    pub(crate) async fn survey(&self, labels: &[&str]) -> Result<Survey, Error> {
        match self.type_ {
            ForgeType::Gitea => gitea::survey(self).await,
            ForgeType::Forgejo => forgejo::survey(self, labels).await,
        }
    }

    /// Whether a runner exists. A list that shifts between its pages can miss one.
    pub(crate) async fn has(&self, id: u64) -> Result<bool, Error> {
        self.touch(Method::GET, id).await
    }

    /// Deletes a runner's registration. The forge deletes even a busy runner's, which strands its
    /// job.
    pub(crate) async fn deregister(&self, id: u64) -> Result<(), Error> {
        self.touch(Method::DELETE, id).await.map(drop)
    }

    async fn touch(&self, method: Method, id: u64) -> Result<bool, Error> {
        match http::send::<IgnoredAny>(self.request(method, &format!("runners/{id}"))).await {
            Err(error) if error.is_not_found() => Ok(false),
            outcome => outcome.map(|_| true),
        }
    }

    /// This is not idempotent, and its reply is the only source of the credential.
    pub(crate) async fn register(&self, name: &str, labels: &[&str]) -> Result<Credential, Error> {
        match self.type_ {
            ForgeType::Gitea => gitea::register(self, name, labels).await,
            ForgeType::Forgejo => forgejo::register(self, name).await,
        }
    }

    /// Makes a runner match no job. Only Gitea can.
    pub(crate) async fn fence(&self, credential: &Credential) -> Result<(), Error> {
        gitea::fence(self, credential).await
    }
}

fn json(request: RequestBuilder, body: &Value) -> RequestBuilder {
    request.header("content-type", "application/json").body(body.to_string())
}

/// Adds pages to `all`, by id, until it holds as many items as the forge counts, or a page is empty.
async fn page_through<T, F>(
    mut all: BTreeMap<u64, T>,
    page: impl Fn(usize) -> F,
) -> Result<Vec<T>, Error>
where
    F: Future<Output = Result<(Vec<(u64, T)>, Option<usize>), Error>>,
{
    for number in 1..=PAGES {
        let (items, total) = page(number).await?;
        let is_last = items.is_empty();
        all.extend(items);
        if is_last || total.is_some_and(|total| all.len() >= total) {
            return Ok(all.into_values().collect());
        }
    }
    Err(Error::Undecodable(format!("a list of over {PAGES} pages")))
}
