//! Reading the cluster once and running the planner on it, for a call that writes nothing.

use std::sync::Arc;

use jiff::Timestamp;

use super::{Error, Session};
use crate::{
    content::{Content, Item},
    driver::{Lens, Loaded, Observer},
    planner::{self, Decision, Freshness, Records, Revision, Runner, Situation},
};

/// Which objects a survey looks at.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Breadth {
    All,
    /// Those whose manifests change, so that checking an upgrade costs what changed.
    Changed,
}

/// The cluster, read once, and the planner's answer to it.
pub(super) struct Survey {
    pub(super) lens: Lens,
    pub(super) decision: Decision,
}

impl Session {
    pub(super) async fn lens(
        &mut self,
        records: &Records,
        with_template: bool,
    ) -> Result<Lens, Error> {
        let catalog = self.catalog().await?;
        let shared = &self.shared;
        let loaded = self
            .loader
            .load(&shared.client, &shared.store, &self.name, records, with_template, &catalog)
            .await;
        Ok(Lens { client: shared.client.clone(), catalog, group: Arc::clone(&self.name), loaded })
    }

    /// Runs the planner on `records`, and makes none of its writes.
    pub(super) async fn survey(
        &self,
        records: &Records,
        mut lens: Lens,
        breadth: Breadth,
        runner: Runner,
    ) -> Survey {
        let mut observer = Observer::new(Arc::clone(&self.name));
        match breadth {
            // Someone who acts through an account may not be able to list across namespaces.
            Breadth::All
                if lens.loaded.contents().flat_map(|it| it.items()).any(|it| it.user.is_some()) =>
            {
                observer.glance(&lens)
            }
            Breadth::All => observer.survey(&lens).await,
            Breadth::Changed => {
                lens.loaded = changed(&lens.loaded);
                observer.glance(&lens);
            }
        }
        loop {
            let mut decision = planner::plan(&Situation {
                group: &self.name,
                records,
                revisions: &lens.loaded.revisions,
                template: lens.loaded.template.as_ref(),
                live: &observer.live,
                stumbles: &Default::default(),
                freshness: Freshness::Cached,
                runner,
                now: Timestamp::now(),
            });
            if decision.reads.is_empty() {
                return Survey { lens, decision };
            }
            observer.read(&lens, std::mem::take(&mut decision.reads)).await;
        }
    }
}

/// Leaves out the objects that every revision and the template agree on.
fn changed(loaded: &Loaded) -> Loaded {
    let is_settled = |item: &Item| {
        let agrees = |content: &Arc<Content>| {
            content
                .find(&item.key)
                .is_some_and(|(_, it)| it.manifest.digest == item.manifest.digest)
        };
        item.manifest.controls.hook.is_none() && loaded.contents().all(agrees)
    };
    let filter = |content: &Arc<Content>| Arc::new(content.filtered(|item| !is_settled(item)));
    let revisions = loaded
        .revisions
        .iter()
        .map(|it| Revision { set: Arc::clone(&it.set), content: filter(&it.content) });
    Loaded { revisions: revisions.collect(), template: loaded.template.as_ref().map(filter) }
}
