//! Which proxy a server is reached through, by the rules of Go's `httpproxy`. It is pure.

use std::net::IpAddr;

use http::Uri;
use ipnet::IpNet;
use percent_encoding::percent_decode_str;

use super::ConnectError;

/// The proxy that the environment sets for `server`, if any. `variable` reads the environment.
pub(super) fn from_environment(
    server: &Uri,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<Option<Uri>, ConnectError> {
    let either_case = |name: &str| {
        [name, &name.to_lowercase()]
            .into_iter()
            .find_map(|spelling| variable(spelling).filter(|value| !value.is_empty()))
    };
    let (name, default_port) = if server.scheme_str() == Some("https") {
        ("HTTPS_PROXY", 443)
    } else {
        ("HTTP_PROXY", 80)
    };
    let host = unbracketed(server.host().unwrap_or_default()).to_lowercase();
    let port = server.port_u16().unwrap_or(default_port).to_string();
    let is_loopback = host == "localhost" || address(&host).is_some_and(|ip| ip.is_loopback());
    let exemptions = either_case("NO_PROXY").unwrap_or_default().to_lowercase();
    let is_direct =
        is_loopback || exemptions.split(',').any(|entry| exempts(entry.trim(), &host, &port));
    let Some(proxy) = either_case(name).filter(|_| !is_direct) else { return Ok(None) };
    let url = if proxy.contains("://") { proxy } else { format!("http://{proxy}") };
    parse(&url, name).map(Some).map_err(ConnectError::Kubeconfig)
}

/// An error names `setting`, and does not quote the URL, which may hold a password.
pub(super) fn parse(url: &str, setting: &str) -> Result<Uri, String> {
    let is_known =
        |url: &Uri| matches!(url.scheme_str(), Some("http" | "https" | "socks5" | "socks5h"));
    let url = url.parse().ok().filter(is_known);
    url.ok_or_else(|| {
        format!("{setting} must be a URL that starts with http://, https:// or socks5://")
    })
}

fn unbracketed(host: &str) -> &str {
    host.trim_start_matches('[').trim_end_matches(']')
}

fn address(host: &str) -> Option<IpAddr> {
    host.parse::<IpAddr>().ok().map(|ip| ip.to_canonical())
}

/// Whether one entry of `NO_PROXY` covers a server. One that makes no sense covers none.
fn exempts(entry: &str, host: &str, port: &str) -> bool {
    if let Ok(network) = entry.parse::<IpNet>() {
        return address(host).is_some_and(|ip| network.contains(&ip));
    }
    let (name, only_port) = match entry.rsplit_once(':') {
        Some((name, port)) if name.starts_with('[') || !name.contains(':') => {
            (unbracketed(name), port)
        }
        _ => (entry, ""),
    };
    let covers_host = match (address(host), name.strip_prefix("*.").or(name.strip_prefix('.'))) {
        (Some(host), _) => address(name) == Some(host),
        (None, Some(parent)) => host.ends_with(&format!(".{parent}")),
        (None, None) => !name.is_empty() && (host == name || host.ends_with(&format!(".{name}"))),
    };
    entry == "*" || covers_host && (only_port.is_empty() || only_port == port)
}

/// The user's name and password in a proxy's URL.
pub(super) fn login(url: &Uri) -> Option<(String, String)> {
    let (login, _) = url.authority()?.as_str().rsplit_once('@')?;
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    Some((decode(user), decode(password)))
}

/// A URL that is safe to show.
pub(super) fn without_login(url: &Uri) -> String {
    let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
    let (scheme, host) = (url.scheme_str().unwrap_or_default(), url.host().unwrap_or_default());
    format!("{scheme}://{host}{port}{}", url.path().trim_end_matches('/'))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn route(server: &str, variables: &[(&str, &str)]) -> Option<String> {
        let variable =
            |name: &str| variables.iter().find(|pair| pair.0 == name).map(|pair| pair.1.to_owned());
        let proxy = from_environment(&server.parse().unwrap(), variable).unwrap();
        proxy.as_ref().map(without_login)
    }

    #[test]
    fn no_proxy_is_read_as_go_reads_it() {
        for (server, no_proxy, is_direct) in [
            ("api.corp.test", "", false),
            ("api.corp.test", "other.test,", false),
            ("api.corp.test", "*", true),
            ("api.corp.test", "169.254/16, *.local, CORP.test", true),
            ("corp.test", "corp.test", true),
            ("corp.test", ".corp.test", false),
            ("api.corp.test", "*.corp.test", true),
            ("mycorp.test", "corp.test", false),
            ("api.corp.test:6443", "corp.test:6443", true),
            ("api.corp.test", "corp.test:6443", false),
            ("api.corp.test", "corp.test:443", true),
            ("192.0.2.7", "192.0.2.0/24", true),
            ("192.0.2.7", "192.0/16,2.7", false),
            ("192.0.2.7:6443", "192.0.2.7:6443", true),
            ("[2001:db8::1]:6443", "2001:db8::1", true),
            ("[2001:db8::1]:6443", "[2001:db8::1]:443", false),
            ("[2001:db8::1]:6443", "2001:db8::/32", true),
            ("localhost:6443", "", true),
            ("127.0.0.2", "", true),
            ("[::1]", "", true),
        ] {
            let variables = [("HTTPS_PROXY", "proxy.test:3128"), ("no_proxy", no_proxy)];
            let expected = (!is_direct).then(|| "http://proxy.test:3128".to_owned());
            assert_eq!(
                route(&format!("https://{server}"), &variables),
                expected,
                "{server} {no_proxy}"
            );
        }
    }

    #[test]
    fn the_servers_scheme_chooses_the_variable() {
        let variables =
            [("HTTPS_PROXY", ""), ("https_proxy", "socks5://s.test"), ("HTTP_PROXY", "p.test")];
        assert_eq!(route("https://a.test", &variables).unwrap(), "socks5://s.test");
        assert_eq!(route("http://a.test", &variables).unwrap(), "http://p.test");
    }

    #[test]
    fn a_login_is_decoded() {
        let url = parse("http://me:p%40ss@p.test", "it").unwrap();
        assert_eq!(login(&url), Some(("me".to_owned(), "p@ss".to_owned())));
    }
}
