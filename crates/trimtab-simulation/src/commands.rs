//! The commands. What they decide is the real code's: only their requests are simulated.

use serde_json::json;
use trimtab_input::{Package, Purpose};
use trimtab_plan::Gate;
use trimtab_release as release;
use trimtab_release::{Intent, check};
use trimtab_rollout::{
    api::Mode,
    names::record,
    planner::{Actor, teardown, teardown::Request},
    records::Records,
};

use crate::{
    agent::let_through,
    checks::{Broken, ensure},
    event::{DeleteFlag, Flags},
    ledger::{Grant, Means, Operation, Orphaning},
    objects::Template,
    world::World,
};

/// The ids of the losses that a command allows, and the lines that it has shown of them.
type Permitted = (Vec<String>, Vec<String>);

impl World {
    /// Plans on `records`, with dry runs. An error is the command's refusal.
    fn check(&mut self, records: Records, allow_destroy: bool) -> Result<Permitted, Vec<String>> {
        let losses = self.agent(Actor::Preview).preview(&self.server, records).losses();
        let ids = check::permit(&losses, &[], allow_destroy, &mut |_| {})
            .inspect_err(|refusals| self.refusals.extend_from_slice(refusals))?;
        Ok((ids, losses.iter().filter(|_| allow_destroy).map(|loss| loss.text.clone()).collect()))
    }

    pub(crate) fn apply(
        &mut self,
        template: Template,
        purpose: Purpose,
        flags: Flags,
    ) -> Result<(), Broken> {
        if self.is_tearing_down() {
            return Ok(());
        }
        let mut package = Package::rollback(&self.server.release(), template.api());
        package.purpose = purpose;
        let Flags { skip_gates, adopt, allow_destroy, prune_first } = flags;
        let flags =
            release::Flags { skip_gates, adopt, allow_destroy, prune_first, ..Default::default() };
        let stored = self.server.records.clone();
        let mut intent = Intent::new(&stored, &package, &flags, self.server.version).unwrap();
        let records = intent.records(&stored);
        let is_checked = intent.has_work && records.mode() != Mode::Observe;
        let checked = if is_checked {
            self.check(records.clone(), allow_destroy)
        } else {
            Ok(Default::default())
        };
        let (ids, shown) = match checked {
            Ok(permitted) => permitted,
            Err(refusals) => {
                let is_rollback = purpose == Purpose::Rollback && records.lacks_revision();
                return ensure(!is_rollback, || format!("a rollback is refused: {refusals:?}"));
            }
        };
        intent.allow(ids);
        if intent.has_work {
            self.ledger.applied = package.template.hash();
            self.ledger.revoke(Means::Flag);
            self.ledger.grant(Grant::new(
                &self.server,
                Operation::of(&records),
                Means::Flag,
                shown,
            ));
        }
        self.ledger.was_adopting |= adopt;
        self.server.deploy(|deployment| *deployment = intent.deployment);
        self.templates.push(template);
        Ok(())
    }

    /// Runs `trimtab delete`, and kills the command after `rounds` of writes.
    pub(crate) fn delete(&mut self, flag: DeleteFlag, rounds: usize) {
        let records = self.server.records.clone();
        if records.deployment.is_some() && records.pauses().release.holds_at(self.server.now) {
            return;
        }
        let (request, shown) = if flag == DeleteFlag::Orphan
            || records.mode() == Mode::Observe
            || teardown::is_orphaning(&records)
        {
            (Request::Orphan, Vec::new())
        } else {
            let allow_destroy = flag == DeleteFlag::AllowDestroy;
            let losses =
                if allow_destroy { teardown::Losses::Allowed } else { teardown::Losses::Held };
            let Ok((ids, shown)) = self
                .check(teardown::foreseen(&records, losses, &Default::default()), allow_destroy)
            else {
                return;
            };
            (Request::Delete(ids), shown)
        };
        let grant = Grant::new(&self.server, Operation::Teardown, Means::Flag, shown);
        for _ in 0..rounds {
            let before = self.server.records.clone();
            for step in
                let_through(teardown::next(&before, &request, &Default::default()), &Gate::open())
            {
                self.server.perform(step.record_op().unwrap()).unwrap();
            }
            self.ledger.note_guard(&before);
        }
        let records = &self.server.records;
        let has_begun =
            records.deployment.is_none() && Operation::of(records) == Operation::Teardown;
        let is_any_deleted = records.unfinished().any(|set| set.is_terminating());
        // Archived sets without an owner are torn down only once they are deleted themselves.
        let is_any_owned = records.unfinished().any(|set| set.owner().is_some());
        self.ledger.orphaning = match request {
            Request::Orphan if has_begun && (is_any_deleted || is_any_owned) => Orphaning::Begun,
            Request::Orphan => Orphaning::Asked,
            // A set that was deleted by hand keeps the flag that it had.
            Request::Delete(_)
                if is_any_deleted
                    && records
                        .unfinished()
                        .any(|set| set.annotations().contains_key(record::ORPHAN_FLAG)) =>
            {
                self.ledger.orphaning
            }
            Request::Delete(_) => Orphaning::No,
        };
        if has_begun {
            self.ledger.revoke(Means::Flag);
            self.ledger.revoke(Means::Hash);
            self.ledger.grant(grant);
        }
    }

    pub(crate) fn allow_losses_by_id(&mut self, count: usize) {
        let held = self.server.records.held_losses().into_iter().flat_map(|held| &held.steps);
        let lines = Vec::from_iter(held.take(count).cloned());
        let id = |line: &String| line.trim_end_matches(')').rsplit(' ').next()?.parse().ok();
        let ids = lines.iter().map(|line| id(line).unwrap());
        self.server.deploy(|deployment| deployment.spec.allow_losses.extend(ids));
        let operation = Operation::of(&self.server.records);
        self.ledger.grant(Grant::new(&self.server, operation, Means::Id, lines));
    }

    /// Someone reads the held losses in a status, and annotates their hash.
    pub(crate) fn allow_losses(&mut self) {
        let records = self.server.records.clone();
        let Some(held) = records.held_losses() else { return };
        // The status may be of an earlier operation, and its hash allows nothing in another.
        for (_, operation) in
            self.ledger.reported.clone().into_iter().filter(|(hash, _)| *hash == held.hash)
        {
            self.ledger.grant(Grant::new(&self.server, operation, Means::Hash, held.steps.clone()));
        }
        self.server.annotate(record::ALLOW_DESTROY, Some(&held.hash));
        if let Some(set) = records.unfinished().last().filter(|_| records.deployment.is_none()) {
            let patch = json!({"metadata": {"annotations": {record::ALLOW_DESTROY: held.hash}}});
            self.server.patch_set(set.name(), &patch).unwrap();
        }
    }
}
