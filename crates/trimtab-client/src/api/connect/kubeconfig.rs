//! Finding and merging kubeconfigs, and choosing a context, by kubectl's rules.

use std::{
    collections::HashSet,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use http::Uri;
use kube::{
    Config,
    config::{AuthInfo, Cluster, ExecAuthCluster, Kubeconfig, KubeconfigError},
};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use secrecy::{ExposeSecret, SecretString};

use super::{ConnectError, Destination, proxy};

pub(super) enum Found {
    Files(Box<Kubeconfig>),
    /// No file exists. The text says where one was looked for.
    Nothing(String),
}

/// The first line of the error. A parser's message goes on to quote the lines around the fault,
/// which hold credentials.
pub(super) fn describe(error: &KubeconfigError) -> String {
    error.to_string().lines().next().unwrap_or_default().to_owned()
}

/// Where kubeconfigs are looked for.
pub(super) fn paths(flag: Option<&Path>) -> Vec<PathBuf> {
    match (flag, std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty())) {
        (Some(path), _) => vec![path.to_owned()],
        (None, Some(list)) => std::env::split_paths(&list).collect(),
        (None, None) => Vec::from_iter(std::env::home_dir().map(|home| home.join(".kube/config"))),
    }
}

/// The file of `--kubeconfig`, which must exist, or else those of `KUBECONFIG` that do.
pub(super) fn load(flag: Option<&Path>) -> Result<Found, ConnectError> {
    match merge(&paths(flag))? {
        Found::Nothing(why) if flag.is_some() => Err(ConnectError::unloadable(why)),
        found => Ok(found),
    }
}

/// The first file that has a name or a current context wins.
fn merge(paths: &[PathBuf]) -> Result<Found, ConnectError> {
    let mut merged = None::<Kubeconfig>;
    for path in paths {
        let refuse = |why: String| ConnectError::unloadable(format!("{}: {why}", path.display()));
        let mut file = match Kubeconfig::read_from(path) {
            Err(KubeconfigError::ReadConfig(error, _)) if error.kind() == ErrorKind::NotFound => {
                continue;
            }
            Err(KubeconfigError::ReadConfig(error, _)) => return Err(refuse(error.to_string())),
            file => file.map_err(|error| refuse(describe(&error)))?,
        };
        if let Some(name) = repeated_name(&file) {
            return Err(refuse(format!("{name} is listed twice")));
        }
        file.current_context = given(file.current_context);
        merged = Some(merged.unwrap_or_default().merge(file)?);
    }
    let missing = || {
        let paths = Vec::from_iter(paths.iter().map(|path| path.display().to_string()));
        Found::Nothing(format!("there is no file at {}", paths.join(" or ")))
    };
    Ok(merged.map_or_else(missing, |file| Found::Files(Box::new(file))))
}

fn repeated_name(file: &Kubeconfig) -> Option<String> {
    let clusters = file.clusters.iter().map(|cluster| ("cluster", &cluster.name));
    let contexts = file.contexts.iter().map(|context| ("context", &context.name));
    let users = file.auth_infos.iter().map(|user| ("user", &user.name));
    let mut seen = HashSet::new();
    let (what, name) = clusters.chain(contexts).chain(users).find(|named| !seen.insert(*named))?;
    Some(format!("the {what} {name:?}"))
}

/// To Go, an empty field is one that is not set.
fn given(field: Option<String>) -> Option<String> {
    field.filter(|text| !text.is_empty())
}

/// kube has made each path relative to the file's folder, so an empty one now names that folder.
fn given_path(field: Option<String>) -> Option<String> {
    given(field).filter(|path| !path.ends_with(std::path::is_separator))
}

fn given_secret(field: Option<SecretString>) -> Option<SecretString> {
    field.filter(|secret| !secret.expose_secret().is_empty())
}

pub(super) fn choose(file: Kubeconfig, flag: Option<&str>) -> Result<Destination, ConnectError> {
    let name = given(flag.map(str::to_owned)).or(file.current_context).ok_or_else(|| {
        ConnectError::Kubeconfig(
            "the kubeconfig has no current-context. Name one with --context".into(),
        )
    })?;
    let refuse = |why: String| ConnectError::Kubeconfig(format!("the context {name} {why}"));
    let context =
        file.contexts.into_iter().find(|named| named.name == name).and_then(|named| named.context);
    let context = context.ok_or_else(|| refuse("is not in the kubeconfig".to_owned()))?;
    let cluster = file.clusters.into_iter().find(|named| named.name == context.cluster);
    let cluster = cluster.and_then(|named| named.cluster).ok_or_else(|| {
        refuse(format!("names the cluster {:?}, which is not in the kubeconfig", context.cluster))
    })?;
    let (mut config, cluster) =
        reach(cluster).map_err(|why| refuse(format!("cannot be used: {why}")))?;

    let user = file.auth_infos.into_iter().find(|named| Some(&named.name) == context.user.as_ref());
    config.auth_info =
        identity(user.and_then(|named| named.auth_info).unwrap_or_default(), &config.cluster_url);
    if let Some(plugin) = &mut config.auth_info.exec {
        plugin.cluster = plugin.provide_cluster_info.then_some(cluster);
    }
    config.default_namespace = given(context.namespace).unwrap_or(config.default_namespace);
    Ok(Destination { context: Some(name), config })
}

/// The settings of a cluster, and the same as a credential plug-in is told them.
fn reach(cluster: Cluster) -> Result<(Config, ExecAuthCluster), String> {
    let cluster = Cluster {
        certificate_authority: given_path(cluster.certificate_authority),
        certificate_authority_data: given(cluster.certificate_authority_data),
        proxy_url: given(cluster.proxy_url),
        tls_server_name: given(cluster.tls_server_name),
        ..cluster
    };
    let loaded = ExecAuthCluster::try_from(&cluster).map_err(|error| describe(&error))?;
    let server = cluster.server.and_then(|url| url.parse::<Uri>().ok());
    // Given no scheme, kubectl would speak plain HTTP, and as nobody.
    let server = server.filter(|url| matches!(url.scheme_str(), Some("http" | "https")));
    let mut config =
        Config::new(server.ok_or("its server must be a URL, such as https://HOST:6443")?);
    if let Some(pem) = &loaded.certificate_authority_data {
        let certificates =
            CertificateDer::pem_slice_iter(pem).map(|certificate| Some(certificate.ok()?.to_vec()));
        let certificates = certificates.collect::<Option<Vec<_>>>().filter(|all| !all.is_empty());
        config.root_cert = Some(certificates.ok_or("its certificate-authority is not PEM")?);
    }
    let proxy = cluster.proxy_url.map(|url| proxy::parse(&url, "its proxy-url"));
    config.proxy_url = proxy.transpose()?;
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify == Some(true);
    config.disable_compression = cluster.disable_compression == Some(true);
    config.tls_server_name = cluster.tls_server_name;
    Ok((config, loaded))
}

/// What kubectl would use of a user's entry.
fn identity(user: AuthInfo, server: &Uri) -> AuthInfo {
    let impersonation = AuthInfo {
        impersonate: given(user.impersonate),
        impersonate_uid: given(user.impersonate_uid),
        impersonate_groups: user.impersonate_groups,
        impersonate_user_extra: user.impersonate_user_extra,
        ..AuthInfo::default()
    };
    // No credential is sent in the clear.
    if server.scheme_str() != Some("https") {
        return impersonation;
    }
    let fixed = AuthInfo {
        username: given(user.username),
        password: given_secret(user.password),
        token: given_secret(user.token),
        token_file: given_path(user.token_file),
        client_certificate: given_path(user.client_certificate),
        client_certificate_data: given(user.client_certificate_data),
        client_key: given_path(user.client_key),
        client_key_data: given_secret(user.client_key_data),
        ..impersonation
    };
    let has_header =
        fixed.token.is_some() || fixed.token_file.is_some() || fixed.username.is_some();
    let has_certificate =
        fixed.client_certificate.is_some() || fixed.client_certificate_data.is_some();
    AuthInfo {
        auth_provider: user.auth_provider.filter(|_| !has_header),
        exec: user.exec.filter(|_| !has_header && !has_certificate),
        ..fixed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const REAL: &str = "{current-context: a, contexts: [{name: a, context: {cluster: a}}],
        clusters: [{name: a, cluster: {server: 'https://a.test'}}]}";

    /// `None` stands for a file that does not exist.
    fn outcome(files: &[Option<&str>]) -> String {
        let folder = tempfile::tempdir().unwrap();
        let paths =
            Vec::from_iter((0..files.len()).map(|index| folder.path().join(index.to_string())));
        for (path, text) in paths.iter().zip(files) {
            text.map(|text| std::fs::write(path, text)).transpose().unwrap();
        }
        let chosen = merge(&paths).and_then(|found| match found {
            Found::Files(file) => Ok(choose(*file, None)?.to_string()),
            Found::Nothing(_) => Ok("the Pod's own cluster".to_owned()),
        });
        chosen.unwrap_or_else(|error| error.to_string())
    }

    #[test]
    fn a_pods_own_cluster_is_used_only_if_no_file_exists() {
        assert_eq!(outcome(&[None, Some(REAL)]), "the context a (https://a.test)");
        assert_eq!(outcome(&[None, None]), "the Pod's own cluster");
        assert!(outcome(&[Some("")]).contains("no current-context"));
        assert!(outcome(&[Some("a: ["), Some(REAL)]).contains("0: failed to parse"));
    }

    #[test]
    fn a_password_in_a_url_is_never_shown() {
        for (from, to) in [("a.test", "me:hunter2@a.test"), ("https://", "me:hunter2@")] {
            let said = outcome(&[Some(&REAL.replace(from, to))]);
            assert!(said.contains("the context a") && !said.contains("hunter2"), "{said}");
        }
    }
}
