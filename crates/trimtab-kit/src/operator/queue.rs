//! When each resource is next reconciled. It does no I/O, and reads no clock.
//!
//! A resource is never reconciled twice at once, and what happens during a reconcile is not lost.

use std::collections::{BTreeSet, HashMap};

use tokio::time::Instant;

use super::{Name, outline::Signature};
use crate::api::{RawObject, ResourceVersion};

struct QueuedResource {
    object: RawObject,
    /// Nothing older than this is news.
    floor: ResourceVersion,
    signature: Signature,
    due: Option<Instant>,
    retries: u32,
    /// Whether a trigger has brought the reconcile forward, so that it is no retry.
    is_early: bool,
}

#[derive(Default)]
pub(super) struct Queue {
    entries: HashMap<Name, QueuedResource>,
    due: BTreeSet<(Instant, Name)>,
    /// The resources that are being reconciled, each with whether it was triggered meanwhile.
    running: HashMap<Name, bool>,
}

impl Queue {
    pub(super) fn names(&self) -> impl Iterator<Item = &Name> {
        self.entries.keys()
    }

    pub(super) fn running(&self) -> usize {
        self.running.len()
    }

    pub(super) fn next_due(&self) -> Option<Instant> {
        self.due.first().map(|(time, _)| *time)
    }

    /// Takes in an object, and returns whether its signature is news. `None` if a later one is known.
    pub(super) fn put(
        &mut self,
        object: RawObject,
        signature: Signature,
        now: Instant,
    ) -> Option<bool> {
        let name = Name::of(&object);
        let old = self.entries.get(&name);
        let floor = object.head().resource_version.clone();
        if old.is_some_and(|old| floor.is_before(&old.floor)) {
            return None;
        }
        let is_news = old.is_none_or(|old| old.signature != signature);
        let (due, retries, is_early) =
            old.map_or((None, 0, false), |old| (old.due, old.retries, old.is_early));
        self.entries.insert(
            name.clone(),
            QueuedResource { object, floor, signature, due, retries, is_early },
        );
        if is_news && !self.running.contains_key(&name) {
            self.entries.entry(name.clone()).and_modify(|entry| entry.retries = 0);
            self.schedule(&name, now);
        }
        Some(is_news)
    }

    /// Lets the next list replace every object, though it has lower versions.
    pub(super) fn forget_versions(&mut self) {
        self.entries.values_mut().for_each(|entry| entry.floor = ResourceVersion::default());
    }

    pub(super) fn remove(&mut self, name: &Name) {
        if let Some(due) = self.entries.remove(name).and_then(|entry| entry.due) {
            self.due.remove(&(due, name.clone()));
        }
    }

    pub(super) fn trigger(&mut self, name: &Name, now: Instant) {
        match self.running.get_mut(name) {
            Some(triggered) => *triggered = true,
            None => self.schedule(name, now),
        }
        self.entries.entry(name.clone()).and_modify(|entry| entry.is_early = true);
    }

    fn schedule(&mut self, name: &Name, time: Instant) {
        if let Some(entry) =
            self.entries.get_mut(name).filter(|entry| entry.due.is_none_or(|due| time < due))
        {
            if let Some(old) = entry.due.replace(time) {
                self.due.remove(&(old, name.clone()));
            }
            self.due.insert((time, name.clone()));
        }
    }

    /// Starts the reconcile of the resource that has been due for longest.
    pub(super) fn start(&mut self, now: Instant) -> Option<RawObject> {
        self.next_due().filter(|due| *due <= now)?;
        let (_, name) = self.due.pop_first()?;
        let entry = self.entries.get_mut(&name)?;
        entry.due = None;
        self.running.insert(name, false);
        Some(entry.object.clone())
    }

    /// How many reconciles in a row have left work undone, once this one is counted. Those that a burst
    /// of triggers brings count as one, or a short outage would be followed by a long wait.
    pub(super) fn count(&mut self, name: &Name, needs_retry: bool) -> u32 {
        let Some(entry) = self.entries.get_mut(name) else { return 0 };
        let is_triggered_again = self.running.get(name) == Some(&true);
        let step = u32::from(!std::mem::replace(&mut entry.is_early, is_triggered_again));
        entry.retries = if needs_retry { entry.retries.saturating_add(step).max(1) } else { 0 };
        entry.retries
    }

    /// Ends a reconcile that acted on `reconciled`. Returns whether the resource still exists.
    pub(super) fn finish(
        &mut self,
        name: &Name,
        reconciled: Signature,
        next: Instant,
        now: Instant,
    ) -> bool {
        let was_triggered = self.running.remove(name) == Some(true);
        let Some(entry) = self.entries.get(name) else { return false };
        let has_changed = reconciled != entry.signature;
        self.schedule(name, if was_triggered || has_changed { now } else { next });
        true
    }

    pub(super) fn has(&self, object: &RawObject) -> bool {
        self.entries
            .get(&Name::of(object))
            .is_some_and(|known| known.object.head().uid == object.head().uid)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::operator::{Conventions, outline::Outline};

    #[test]
    fn failures_that_triggers_bring_forward_do_not_lengthen_the_wait() {
        let object: RawObject = serde_json::from_str(r#"{"metadata": {"name": "a"}}"#).unwrap();
        let signature =
            Outline::read(&object, &Arc::new(Conventions::new("a"))).unwrap().signature();
        let (mut queue, name, now) = (Queue::default(), Name::of(&object), Instant::now());
        queue.put(object, signature, now);
        let retries = [false, true, true, false].map(|is_triggered| {
            if is_triggered {
                queue.trigger(&name, now);
            }
            queue.start(now).unwrap();
            let retries = queue.count(&name, true);
            queue.finish(&name, signature, now, now);
            retries
        });
        assert_eq!(retries, [1, 1, 1, 2]);
    }
}
