//! What every page is made from.

use std::{collections::BTreeMap, sync::Arc};

use trimtab_client::api::{Collection, Query, RawObject};
use trimtab_release::monitor::{Listing, Membership, Monitor};
use trimtab_rollout::{api::SyncId, identity::ReleaseId};
use trimtab_stack::{JournalPage, LastRun, StackName};
use trimtab_sync::api::StackSync;

use super::connection::Connection;

/// By release, what the runs of one stack have left.
pub(super) type Runs = BTreeMap<ReleaseId, LastRun>;

pub(super) struct Site {
    pub(super) monitor: Monitor,
    pub(super) connection: Connection,
    journals: Arc<Listing<JournalPage>>,
    cluster_syncs: Arc<Listing<StackSync>>,
    team_syncs: Arc<Listing<StackSync>>,
}

pub(super) fn stack_of(membership: &Membership) -> StackName {
    StackName { name: membership.name.clone(), environment: membership.environment.clone() }
}

impl Site {
    pub(super) fn new(mut monitor: Monitor, connection: Connection) -> Self {
        fn syncs(kind_of: Option<&str>, namespace: Option<&str>) -> Query {
            Query::new(Collection::new(&SyncId::resource_in(kind_of), namespace))
        }
        let sync = |object: &RawObject| object.decode().ok();
        Self {
            journals: monitor
                .follow(|namespace| Some(JournalPage::query(namespace)), JournalPage::decode),
            cluster_syncs: monitor
                .follow(|namespace| namespace.is_none().then(|| syncs(None, None)), sync),
            team_syncs: monitor.follow(|namespace| Some(syncs(Some(""), namespace)), sync),
            monitor,
            connection,
        }
    }

    /// Whether the first lists are over. Until then, what is not known may exist.
    pub(super) fn is_loaded(&self) -> bool {
        let listings = [
            self.journals.is_loaded(),
            self.cluster_syncs.is_loaded(),
            self.team_syncs.is_loaded(),
        ];
        self.monitor.is_loaded() && !listings.contains(&false)
    }

    /// The runs of every stack. A release may have an entry in two ConfigMaps, and then the later one counts.
    pub(super) fn runs(&self) -> BTreeMap<StackName, Runs> {
        let mut all = BTreeMap::<_, Runs>::new();
        for page in self.journals.all() {
            let runs = all.entry(page.stack.clone()).or_default();
            for (release, entry) in &page.releases {
                if runs.get(release).is_none_or(|known| known.at < entry.at) {
                    runs.insert(release.clone(), entry.clone());
                }
            }
        }
        all
    }

    fn syncs_like(&self, id: &SyncId) -> &Listing<StackSync> {
        if id.namespace.is_some() { &self.team_syncs } else { &self.cluster_syncs }
    }

    pub(super) fn syncs(&self) -> Vec<Arc<StackSync>> {
        [self.cluster_syncs.all(), self.team_syncs.all()].concat()
    }

    pub(super) fn sync(&self, id: &SyncId) -> Option<Arc<StackSync>> {
        self.syncs_like(id).get(id.namespace.as_deref(), &id.name)
    }

    /// Whether the user would see this sync, if it existed.
    pub(super) fn may_see(&self, id: &SyncId) -> bool {
        self.syncs_like(id).covers(id.namespace.as_deref())
    }
}
