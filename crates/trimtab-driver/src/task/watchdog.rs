//! Looking at the Pods of a rollout, in a controller, if a rule says what to do when it fails. A
//! command that waits does the same, with more to show for it.

use std::collections::HashMap;

use jiff::Timestamp;
use tokio::time::Instant;
use trimtab_object::{delay::Delay, json::Fields, key::Key};
use trimtab_rollout::{
    api::{FailureRules, Mode},
    content::ObjectName,
    planner::Actor,
};

use super::Driver;
use crate::trouble::{
    Clocks, OBJECTS_PER_LOOK,
    evidence::{self, BlockingObject, Evidence, Finding},
};

/// What is kept from one look to the next, for one try at a rollout.
#[derive(Default)]
pub(super) struct Watchdog {
    /// When to look next. `None` while there is nothing to watch.
    pub(super) look_at: Option<Instant>,
    clocks: HashMap<ObjectName, Clocks>,
}

impl Driver {
    /// The objects in the way of a revision that may yet fail, and the rules for its failure.
    fn watched(&self) -> Option<(Vec<BlockingObject>, FailureRules)> {
        let records = &self.records;
        let set = records.current().filter(|set| !set.is_completed())?;
        let rules =
            Some(records.failure_rules(set)).filter(|rules| *rules != FailureRules::default())?;
        let is_held =
            records.mode() == Mode::Observe || records.pauses().release.holds_at(Timestamp::now());
        if is_held || records.given_up(set).is_some() {
            return None;
        }
        // A team can write any status, and the controller reads with its own rights.
        let content = &self
            .reader
            .loaded
            .revisions
            .iter()
            .find(|revision| revision.set.name() == set.name())?
            .content;
        let is_own = |blocker: &BlockingObject| {
            let listed = content.find(&Key::from(&blocker.name));
            listed.is_some_and(|(_, item)| self.observer.live.denial(item).is_none())
        };
        let all =
            BlockingObject::all(set.name(), set.created(), &set.status.as_ref()?.observed_phases);
        Some((all.filter(|blocker| blocker.can_be_explained() && is_own(blocker)).collect(), rules))
    }

    /// Looks, if that is due. Returns whether a Pod has been in trouble for too long.
    pub(super) async fn watch_pods(&mut self) -> bool {
        let is_due = matches!(self.shared.actor, Actor::Controller { .. })
            && self.observer.live.failed_pod.is_none();
        let Some((mut blockers, rules)) = is_due.then(|| self.watched()).flatten() else {
            self.watchdog = Watchdog::default();
            return false;
        };
        let next_look = || Instant::now() + Delay::Diagnosis.length();
        if Instant::now() < *self.watchdog.look_at.get_or_insert_with(next_look) {
            return false;
        }
        let clocks = &mut self.watchdog.clocks;
        clocks.retain(|name, _| blockers.iter().any(|blocker| blocker.name == *name));
        blockers.sort_by_key(|blocker| clocks.get(&blocker.name).map(|clocks| clocks.looked_at));
        blockers.truncate(OBJECTS_PER_LOOK);
        let directive = self.records.current().and_then(|set| self.records.directive(set));
        let mut cause = None;
        for blocker in blockers {
            let mut evidence = evidence::gather(&self.shared, &blocker).await;
            if directive.as_ref().is_some_and(|directive| directive.prune_first) {
                evidence.expect_room();
            }
            let findings = match evidence {
                Evidence::Findings(findings) | Evidence::Ended(findings) => findings,
                Evidence::Unreadable => Vec::new(),
            };
            let now = Instant::now();
            let clocks = clocks.entry(blocker.name.clone()).or_insert_with(|| Clocks::new(now));
            clocks.take(&findings, now);
            let worst = findings
                .iter()
                .filter(|finding| finding.is_new)
                .max_by_key(|finding| finding.rank());
            cause = cause.or(clocks
                .overdue(rules.fail_fast)
                .and(worst)
                .map(|worst| describe(&blocker.name, worst)));
        }
        self.watchdog.look_at = Some(next_look());
        self.reader.conceal(cause.iter_mut().collect()).await;
        self.observer.live.failed_pod = cause;
        self.observer.live.failed_pod.is_some()
    }
}

fn describe(object: &ObjectName, finding: &Finding) -> String {
    let pod = finding.pod.iter().filter(|_| object.kind != "Pod");
    let pod = String::from_iter(pod.map(|pod| format!("Pod {}: ", pod.text("metadata.name"))));
    format!("{object}: {pod}{}", finding.problem.summary)
}
