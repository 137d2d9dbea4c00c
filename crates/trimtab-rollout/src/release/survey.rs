//! Reading the cluster once and running the planner on it, for a call that writes nothing.

use std::sync::Arc;

use jiff::Timestamp;
use trimtab_object::{kinds::Holds, manifest::Operation};

use super::{Error, Session};
use crate::{
    content::{Content, Item},
    driver::{Lens, Loaded, Observer},
    knowledge::Fault,
    planner::{self, Change, Decision, Freshness, Records, Revision, Runner, Situation},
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
    observer: Observer,
}

impl Survey {
    /// Plans again, as a driver would once the server has refused these writes.
    pub(super) async fn plan_after<'a>(
        &mut self,
        records: &Records,
        failures: impl Iterator<Item = (&'a Change, &'a Fault)>,
    ) {
        let mut has_failed = false;
        for (Change { item, .. }, fault) in failures {
            self.observer.live.failed(
                &item.key,
                item.manifest.digest,
                fault.clone(),
                0,
                Timestamp::now(),
            );
            has_failed = true;
        }
        if has_failed {
            self.decision = decide(records, &self.lens, &mut self.observer, Runner::Preview).await;
        }
    }
}

async fn decide(
    records: &Records,
    lens: &Lens,
    observer: &mut Observer,
    runner: Runner,
) -> Decision {
    loop {
        let mut decision = planner::plan(&Situation {
            group: &lens.group,
            records,
            revisions: &lens.loaded.revisions,
            template: lens.loaded.template.as_ref(),
            live: &observer.live,
            stumbles: &Default::default(),
            freshness: Freshness::Cached,
            runner,
            now: Timestamp::now(),
        });
        if decision.notes.reads.is_empty() {
            return decision;
        }
        observer.read(lens, std::mem::take(&mut decision.notes.reads)).await;
    }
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
        Ok(Lens {
            client: shared.client.clone(),
            discovery: Arc::clone(&shared.discovery),
            catalog,
            group: Arc::clone(&self.name),
            loaded,
        })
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
        let decision = decide(records, &lens, &mut observer, runner).await;
        Survey { lens, decision, observer }
    }
}

/// Leaves out the objects that every revision and the template agree on.
fn changed(loaded: &Loaded) -> Loaded {
    // The last revision may not have written what it lists, so a step that loses data may be pending.
    let is_behind = loaded.revisions.last().is_some_and(|it| {
        !it.set.is_completed() || it.set.operation() == Some(Operation::Rollback)
    });
    let is_settled = |item: &Item| {
        let agrees = |content: &Arc<Content>| {
            content
                .find(&item.key)
                .is_some_and(|(_, it)| it.manifest.digest == item.manifest.digest)
        };
        let rules = item.manifest.rules;
        let may_lose = is_behind && (rules.holds != Holds::Nothing || rules.secret_field.is_some());
        item.manifest.controls.hook.is_none() && !may_lose && loaded.contents().all(agrees)
    };
    let filter = |content: &Arc<Content>| Arc::new(content.filtered(|item| !is_settled(item)));
    let revisions = loaded
        .revisions
        .iter()
        .map(|it| Revision { set: Arc::clone(&it.set), content: filter(&it.content) });
    Loaded { revisions: revisions.collect(), template: loaded.template.as_ref().map(filter) }
}
