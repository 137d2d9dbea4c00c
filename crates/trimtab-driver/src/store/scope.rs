//! Which releases a process follows, and the feeds that it takes.

use trimtab_rollout::identity::{ApiScope, ReleaseId};

use super::feed::Feed;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Scope {
    /// The next two together.
    All,
    /// The cluster-wide releases.
    Cluster,
    /// The namespaced releases, of one namespace or of all.
    Namespaced(Option<String>),
    One(ReleaseId),
}

impl Scope {
    pub fn contains(&self, release: &ReleaseId) -> bool {
        match self {
            Self::All => true,
            Self::One(only) => only == release,
            _ => {
                self.api_scope() == release.scope()
                    && self.namespace().is_none_or(|only| release.namespace() == Some(only))
            }
        }
    }

    /// The only namespace in which it asks for anything.
    pub fn namespace(&self) -> Option<&str> {
        match self {
            Self::All | Self::Cluster => None,
            Self::Namespaced(namespace) => namespace.as_deref(),
            Self::One(release) => release.namespace(),
        }
    }

    /// [`Self::All`] has feeds of its own only for Secrets, which are one resource in both scopes.
    pub(super) fn api_scope(&self) -> ApiScope {
        match self {
            Self::All | Self::Cluster => ApiScope::Cluster,
            Self::Namespaced(_) => ApiScope::Namespaced,
            Self::One(release) => release.scope(),
        }
    }

    /// Each feed, with the releases that it has the records of.
    pub(super) fn feeds(&self) -> Vec<(Feed, Self)> {
        let records = [Feed::Deployments, Feed::Sets, Feed::Witnesses];
        let (others, scopes) = match self {
            Self::All => {
                ([Feed::Bundles, Feed::Parts], vec![Self::Cluster, Self::Namespaced(None)])
            }
            Self::One(_) => ([Feed::Bundles, Feed::LoneSets], vec![self.clone()]),
            _ => ([Feed::Bundles, Feed::Parts], vec![self.clone()]),
        };
        let records = scopes.iter().flat_map(|scope| records.map(|feed| (feed, scope.clone())));
        let has_source_feed = matches!(self, Self::One(release) if release.namespace().is_none());
        let others = others.into_iter().chain(has_source_feed.then_some(Feed::SourceBundles));
        records.chain(others.map(|feed| (feed, self.clone()))).collect()
    }
}
