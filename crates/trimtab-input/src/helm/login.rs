//! Credentials for chart repositories and registries. Helm gets them in files, and only for the URL that they are for.

use std::{path::Path, process::Command};

use base64::{Engine, engine::general_purpose::STANDARD};
use secrecy::{ExposeSecret, SecretString};
use serde_json::json;

use super::{Chart, Runner, unwritable};

/// What Helm calls the one repository that it is told of.
const REPOSITORY: &str = "private";

/// How to reach the charts at or under one URL.
#[derive(Clone)]
pub struct Login {
    pub url: String,
    /// A user name and a password.
    pub account: Option<(String, SecretString)>,
    /// The certificates to trust, in PEM.
    pub authority: Option<String>,
}

impl Login {
    fn covers(&self, url: &str) -> bool {
        let rest = url.strip_prefix(self.url.trim_end_matches('/'));
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }

    /// The login with the longest URL that the chart's repository or registry lies under.
    pub(super) fn for_chart<'a>(logins: &'a [Self], chart: &Chart) -> Option<&'a Self> {
        let url = chart
            .repo
            .as_ref()
            .or(Some(&chart.reference).filter(|url| url.starts_with("oci://")))?;
        // A commit must not have a password sent in the clear.
        let is_safe = |login: &&Self| {
            !chart.plain_http || !login.url.starts_with("oci://") || is_loopback(url)
        };
        logins
            .iter()
            .filter(|login| login.covers(url))
            .filter(is_safe)
            .max_by_key(|login| login.url.len())
    }

    /// Has `helm` use the login, by files in `folder`. Returns the chart as that command has to name it.
    pub(super) async fn apply(
        &self,
        runner: &Runner,
        chart: &Chart,
        folder: &Path,
        helm: &mut Command,
    ) -> Result<Chart, String> {
        let write = |name: &str, content: &str| {
            let path = folder.join(name);
            std::fs::write(&path, content).map(|()| path).map_err(unwritable)
        };
        let authority = self.authority.as_ref().map(|pem| write("ca.crt", pem)).transpose()?;
        // With a password, only the sync says whom to trust.
        let ca_file = authority.or(chart.ca_file.clone().filter(|_| self.account.is_none()));
        let chart = Chart { ca_file, ..chart.clone() };
        let Some((user, password)) = &self.account else { return Ok(chart) };
        let password = password.expose_secret();

        let Some(url) = &chart.repo else {
            let auth = STANDARD.encode(format!("{user}:{password}"));
            let config = json!({"auths": {host(&self.url): {"auth": auth}}});
            helm.env("HELM_REGISTRY_CONFIG", write("registry.json", &config.to_string())?);
            return Ok(chart);
        };
        // Helm sends a repository's password to no other host that its index names.
        let entry = json!({"name": REPOSITORY, "url": url, "username": user, "password": password, "caFile": chart.ca_file});
        let config = write("repositories.yaml", &json!({"repositories": [entry]}).to_string())?;
        let variables =
            [("HELM_REPOSITORY_CONFIG", config), ("HELM_REPOSITORY_CACHE", folder.to_owned())];
        let mut update = Command::new("helm");
        update.args(["repo", "update", REPOSITORY]).envs(variables.clone());
        runner.fetch(update).await?;
        helm.envs(variables);
        Ok(Chart { reference: format!("{REPOSITORY}/{}", chart.reference), repo: None, ..chart })
    }
}

/// The host of a URL, with its port.
fn host(url: &str) -> &str {
    url.split('/').nth(2).unwrap_or_default()
}

fn is_loopback(url: &str) -> bool {
    host(url).parse::<std::net::SocketAddr>().is_ok_and(|address| address.ip().is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_is_for_its_own_host_and_path_only() {
        let login = |url: &str| Login { url: url.to_owned(), account: None, authority: None };
        let logins = ["https://a.org", "https://a.org/team/", "oci://b.org/charts"].map(login);
        let found = |chart: Chart| Login::for_chart(&logins, &chart).map(|login| &*login.url);
        for (repo, expected) in [
            ("https://a.org/other", Some("https://a.org")),
            ("https://a.org/team", Some("https://a.org/team/")),
            ("https://a.org.example.org", None),
            ("https://a.org@example.org", None),
            ("https://a.org:8443", None),
            ("http://a.org", None),
        ] {
            assert_eq!(
                found(Chart { repo: Some(repo.to_owned()), ..Chart::default() }),
                expected,
                "{repo}"
            );
        }
        let registry = Chart { reference: "oci://b.org/charts/web".to_owned(), ..Chart::default() };
        assert_eq!(found(registry.clone()), Some("oci://b.org/charts"));
        assert_eq!(found(Chart { plain_http: true, ..registry }), None);
    }
}
