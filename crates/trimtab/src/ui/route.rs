//! The address of each view. The address holds all that a reader has chosen, so that survives a
//! reload.

use axum::http::Uri;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::{Deserialize, Serialize};

const IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'/');

/// Which releases the list shows. An empty field lets all through.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Filter {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) q: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) namespace: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) stack: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) state: String,
    pub(super) page: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct StackName {
    pub(super) name: String,
    pub(super) environment: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Tab {
    History,
    Diff,
    Plan,
}

/// What is shown of one release.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Focus {
    /// The tab that is open. `None` is the overview, with the phases and objects.
    pub(super) view: Option<Tab>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) q: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) phase: String,
    pub(super) page: Option<usize>,
    /// The workload that is open, as `Kind namespace/name`.
    pub(super) open: Option<String>,
    pub(super) from: Option<i64>,
    pub(super) to: Option<i64>,
}

impl From<Tab> for Focus {
    fn from(tab: Tab) -> Self {
        Self { view: Some(tab), ..Self::default() }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Route {
    Releases(Filter),
    Stack(StackName),
    Release(String, Focus),
    Unknown,
}

impl Route {
    pub(super) fn release(id: &str, focus: impl Into<Focus>) -> Self {
        Self::Release(id.to_owned(), focus.into())
    }

    pub(super) fn parse(uri: &Uri) -> Self {
        let query = uri.query().unwrap_or_default();
        let route = match (uri.path(), uri.path().strip_prefix("/releases/")) {
            ("/", _) => serde_urlencoded::from_str(query).map(Self::Releases),
            ("/stack", _) => serde_urlencoded::from_str(query).map(Self::Stack),
            (_, Some(id)) => {
                let id = percent_decode_str(id).decode_utf8_lossy().into_owned();
                serde_urlencoded::from_str(query).map(|focus| Self::Release(id, focus))
            }
            _ => Ok(Self::Unknown),
        };
        route.unwrap_or(Self::Unknown)
    }

    pub(super) fn href(&self) -> String {
        let (path, query) = match self {
            Self::Releases(filter) => ("/".to_owned(), serde_urlencoded::to_string(filter)),
            Self::Stack(stack) => ("/stack".to_owned(), serde_urlencoded::to_string(stack)),
            Self::Release(id, focus) => (
                format!("/releases/{}", utf8_percent_encode(id, IN_PATH)),
                serde_urlencoded::to_string(focus),
            ),
            Self::Unknown => return "/".to_owned(),
        };
        match query.unwrap_or_default() {
            query if query.is_empty() => path,
            query => format!("{path}?{query}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_view_is_read_back_from_its_address_and_a_name_stays_text_there() {
        let odd = || "a&b=c #?/%".to_owned();
        for route in [
            Route::Releases(Filter::default()),
            Route::Releases(Filter { q: odd(), page: Some(2), ..Filter::default() }),
            Route::Stack(StackName { name: odd(), environment: Some(odd()) }),
            Route::release(
                "shop/web",
                Focus { from: Some(1), open: Some(odd()), ..Tab::Diff.into() },
            ),
            Route::release(&odd(), Focus::default()),
        ] {
            assert_eq!(Route::parse(&route.href().parse().unwrap()), route);
        }
        assert_eq!(Route::parse(&"//example.org/?token=a".parse().unwrap()).href(), "/");
    }
}
