//! The address of each view. The address holds all that a reader has chosen, so that survives a
//! reload.

use axum::http::Uri;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use trimtab_rollout::{api::SyncId, identity::ReleaseId};
use trimtab_stack::StackName;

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
    Release(ReleaseId, Focus),
    Sync(SyncId),
    Unknown,
}

impl Route {
    pub(super) fn release(id: &ReleaseId, focus: impl Into<Focus>) -> Self {
        Self::Release(id.clone(), focus.into())
    }

    pub(super) fn parse(uri: &Uri) -> Self {
        let query = uri.query().unwrap_or_default();
        let path = percent_decode_str(uri.path()).decode_utf8_lossy();
        let route = match path.strip_prefix('/').map(|path| path.split_once('/').ok_or(path)) {
            Some(Err("")) => serde_urlencoded::from_str(query).ok().map(Self::Releases),
            Some(Err("stack")) => serde_urlencoded::from_str(query).ok().map(Self::Stack),
            Some(Ok(("syncs", id))) => id.parse().ok().map(Self::Sync),
            Some(Ok(("releases", id))) => {
                let parts = id.parse().ok().zip(serde_urlencoded::from_str(query).ok());
                parts.map(|(id, focus)| Self::Release(id, focus))
            }
            _ => None,
        };
        route.unwrap_or(Self::Unknown)
    }

    pub(super) fn href(&self) -> String {
        let (path, query) = match self {
            Self::Releases(filter) => ("/".to_owned(), serde_urlencoded::to_string(filter)),
            Self::Stack(stack) => ("/stack".to_owned(), serde_urlencoded::to_string(stack)),
            Self::Release(id, focus) => (
                format!("/releases/{}", utf8_percent_encode(&id.to_string(), IN_PATH)),
                serde_urlencoded::to_string(focus),
            ),
            Self::Sync(id) => return format!("/syncs/{id}"),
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
                &"shop/web".parse().unwrap(),
                Focus { from: Some(1), open: Some(odd()), ..Tab::Diff.into() },
            ),
            Route::Sync("shop/main".parse().unwrap()),
        ] {
            assert_eq!(Route::parse(&route.href().parse().unwrap()), route);
        }
        assert_eq!(Route::parse(&"//example.org/?token=a".parse().unwrap()).href(), "/");
    }
}
