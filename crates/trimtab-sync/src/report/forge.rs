//! A commit's status on its forge.

use std::sync::Arc;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::StatusCode;
use secrecy::ExposeSecret;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use trimtab_forge::http;
use trimtab_object::{key::one_line, shorten};

use super::{Delivery, Notice};
use crate::{
    api::{CommitResult, Forge, ForgeType, StackSync},
    credentials::Secrets,
    git::Access,
};

/// The URL and the body of the request. `path` is the repository's on its host.
fn request(forge: &Forge, path: &str, context: &str, notice: &Notice<'_>) -> (String, Value) {
    let (base, commit) = (forge.url.trim_end_matches('/'), &notice.record.commit);
    // A forge that is served under a path has that in its HTTPS URLs too.
    let under = base.splitn(4, '/').nth(3).map(|prefix| format!("{prefix}/"));
    let path = under.and_then(|prefix| path.strip_prefix(&prefix)).unwrap_or(path);
    let url = match forge.type_ {
        ForgeType::Gitea | ForgeType::Forgejo => {
            format!("{base}/api/v1/repos/{path}/statuses/{commit}")
        }
        ForgeType::GitHub if base == "https://github.com" => {
            format!("https://api.github.com/repos/{path}/statuses/{commit}")
        }
        ForgeType::GitHub => format!("{base}/api/v3/repos/{path}/statuses/{commit}"),
        ForgeType::GitLab => {
            format!(
                "{base}/api/v4/projects/{}/statuses/{commit}",
                utf8_percent_encode(path, NON_ALPHANUMERIC)
            )
        }
    };
    let state = match (notice.record.result, forge.type_) {
        (CommitResult::Progressing | CommitResult::Waiting, _) => "pending",
        (CommitResult::Applied, _) => "success",
        (CommitResult::Failed, ForgeType::GitLab) => "failed",
        (CommitResult::Failed, _) => "failure",
        (CommitResult::Superseded, ForgeType::GitLab) => "canceled",
        (CommitResult::Superseded, ForgeType::GitHub) => "error",
        (CommitResult::Superseded, _) => "warning",
    };
    let room = if forge.type_ == ForgeType::GitHub { 140 } else { 255 };
    let description = shorten(&one_line(&notice.text().replace('\n', " ")), room);
    (url, json!({"state": state, "context": context, "description": description}))
}

pub(super) fn delivery(
    forge: &Forge,
    sync: &StackSync,
    notice: &Notice<'_>,
    secrets: &Secrets,
    access: &Arc<Access>,
) -> Delivery {
    let environment =
        sync.spec.terms.environment.as_ref().map(|name| format!("/{name}")).unwrap_or_default();
    let context =
        forge.context.clone().unwrap_or_else(|| format!("trimtab/{}{environment}", sync.id()));
    let (url, body) = request(forge, &access.url.path, &context, notice);
    let (token, access) =
        (forge.token_secret_ref.as_ref().map(|key| secrets.value(key)), Arc::clone(access));
    let is_gitlab = forge.type_ == ForgeType::GitLab;
    let sending = async move {
        let token = match (token, access.app()) {
            (Some(token), _) => token?,
            (None, Some(app)) => app.token().await?,
            (None, None) => return Err("spec.report.forge needs tokenSecretRef".to_owned()),
        };
        let request = super::post(&super::client(access.authority.as_deref())?, &url, &body);
        match http::send::<IgnoredAny>(request.bearer_auth(token.expose_secret())).await {
            // GitLab refuses to make a status pending that is so already.
            Err(http::Error::Refused { status: StatusCode::BAD_REQUEST, .. })
                if is_gitlab && body["state"] == "pending" =>
            {
                Ok(())
            }
            reply => reply.map(drop).map_err(|error| error.to_string()),
        }
    };
    Box::pin(async {
        sending.await.map_err(|why| format!("the commit has no status on the forge: {why}"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::CommitRecord;

    #[test]
    fn each_forge_gets_its_own_url_and_word_for_a_failure() {
        let record = CommitRecord {
            commit: "c".to_owned(),
            subject: String::new(),
            fetched_at: trimtab_kit::conditions::time(jiff::Timestamp::UNIX_EPOCH),
            result: CommitResult::Failed,
            message: Some("é".repeat(300)),
            changed: Vec::new(),
        };
        for (type_, url, path, expected, state) in [
            (
                ForgeType::Forgejo,
                "https://a.org/git/",
                "git/o/r",
                "https://a.org/git/api/v1/repos/o/r/statuses/c",
                "failure",
            ),
            (
                ForgeType::GitHub,
                "https://github.com",
                "o/r",
                "https://api.github.com/repos/o/r/statuses/c",
                "failure",
            ),
            (
                ForgeType::GitHub,
                "https://a.org",
                "o/r",
                "https://a.org/api/v3/repos/o/r/statuses/c",
                "failure",
            ),
            (
                ForgeType::GitLab,
                "https://a.org",
                "o/g/r",
                "https://a.org/api/v4/projects/o%2Fg%2Fr/statuses/c",
                "failed",
            ),
        ] {
            let forge = Forge { type_, url: url.to_owned(), token_secret_ref: None, context: None };
            let (url, body) =
                request(&forge, path, "", &Notice { record: &record, follows_failure: false });
            assert_eq!((&*url, body["state"].as_str()), (expected, Some(state)));
            assert!(body["description"].as_str().unwrap().chars().count() <= 140);
        }
    }
}
