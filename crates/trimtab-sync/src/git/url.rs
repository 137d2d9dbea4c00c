//! A repository's URL, checked so that it can be neither an option nor another transport.

use crate::api::GitSource;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Transport {
    Https,
    Http,
    Ssh,
}

impl Transport {
    /// What git calls it.
    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::Https => "https",
            Self::Http => "http",
            Self::Ssh => "ssh",
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Url {
    text: String,
    pub(crate) transport: Transport,
    /// The repository's path on its host, with no `.git` and no slash at either end.
    pub(crate) path: String,
}

/// Whether `text` is not empty, begins with no hyphen, and has only letters, digits and these characters.
fn is_plain(text: &str, others: &str) -> bool {
    !text.is_empty()
        && !text.starts_with('-')
        && text
            .chars()
            .all(|character| character.is_ascii_alphanumeric() || others.contains(character))
}

impl Url {
    /// No error quotes the URL, which may hold a password.
    pub(crate) fn parse(source: &GitSource) -> Result<Self, &'static str> {
        const FORMS: &str = "write it as https://HOST/PATH, ssh://USER@HOST/PATH or USER@HOST:PATH";
        let (transport, parts) = match source.url.split_once("://") {
            Some(("https", rest)) => (Transport::Https, rest.split_once('/')),
            Some(("http", rest)) if source.plain_http => (Transport::Http, rest.split_once('/')),
            Some(("http", _)) => {
                return Err("http:// is not encrypted. To use it all the same, set plainHttp");
            }
            Some(("ssh", rest)) => (Transport::Ssh, rest.split_once('/')),
            None => {
                (Transport::Ssh, source.url.split_once(':').filter(|(host, _)| host.contains('@')))
            }
            Some(_) => return Err(FORMS),
        };
        let (authority, path) = parts.ok_or(FORMS)?;
        let (user, host) =
            authority.split_once('@').map_or((None, authority), |(user, host)| (Some(user), host));
        if user.is_some_and(|user| transport != Transport::Ssh || user.contains(':')) {
            return Err(
                "it must have no user name and no password. Put those into the Secret of secretRef",
            );
        }
        if !user.is_none_or(|user| is_plain(user, "._-"))
            || !is_plain(host, ".-_:[]")
            || !is_plain(path, "._-/~+%")
        {
            return Err(FORMS);
        }
        let path = path.trim_matches('/');
        Ok(Self {
            text: source.url.clone(),
            transport,
            path: path.strip_suffix(".git").unwrap_or(path).to_owned(),
        })
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.text
    }
}

/// Says what is wrong with a source's URL, if anything is.
pub fn check_url(source: &GitSource) -> Result<(), &'static str> {
    Url::parse(source).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(url: &str) -> Result<String, &'static str> {
        Url::parse(&GitSource { url: url.to_owned(), ..GitSource::default() }).map(|url| url.path)
    }

    #[test]
    fn the_forms_that_forges_offer_are_taken() {
        for url in [
            "https://a.org:8443/ops/web.git",
            "ssh://git@[::1]:22/ops/web/",
            "git@a.org:ops/web.git",
        ] {
            assert_eq!(parse(url).as_deref(), Ok("ops/web"), "{url}");
        }
    }

    #[test]
    fn a_url_is_no_option_no_shell_word_and_no_other_transport() {
        for url in [
            "--upload-pack=touch x",
            "-a@a.org:b",
            "ssh://-oProxyCommand=x/b",
            "git@a.org:-b",
            "git@a.org:$(x)",
            "ext::sh -c x",
            "a@b::c",
            "file:///srv/a",
            "/srv/a",
            "git://a.org/b",
            "http://a.org/b",
            "https://user:password@a.org/b",
            "https://a.org/b\nc",
        ] {
            assert!(parse(url).is_err(), "{url}");
        }
    }
}
