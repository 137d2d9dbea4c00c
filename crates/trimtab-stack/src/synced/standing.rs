//! How a release stands to its input in git. It is pure.

use jiff::Timestamp;
use trimtab_object::manifest::Operation;
use trimtab_rollout::{
    api::{Ready, SyncId},
    identity::ReleaseId,
    names::record,
    records::{Membership, Records},
};

/// Whether a rollout that has failed is tried again, though its input is the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retry {
    No,
    /// Someone has asked for that.
    Yes,
}

/// How a release stands to its input.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Standing {
    /// Its input has changed, so it is rendered.
    Changed,
    /// What is stored is from its input, and is applied again: the rollout has not ended, or another release needs it.
    Unfinished,
    /// Its input has rolled out, and is what runs.
    Settled,
    /// Its input has rolled out, and someone has gone back from that.
    RolledBack,
    /// It has work to do, and is paused.
    Paused,
    /// Its input has not rolled out, for this reason.
    Failed(String),
    /// It has work to do, and needs this release, which cannot roll out.
    Behind(ReleaseId),
}

impl Standing {
    pub(crate) fn needs_work(&self) -> bool {
        matches!(self, Self::Changed | Self::Unfinished)
    }

    /// Whether the releases that need it have to wait.
    pub(super) fn is_obstacle(&self) -> bool {
        matches!(self, Self::Paused | Self::Failed(_) | Self::Behind(_))
    }

    /// Why the release is not as git has it, and stays so.
    pub fn why_held(&self) -> Option<String> {
        Some(match self {
            Self::Changed | Self::Unfinished | Self::Settled => return None,
            Self::RolledBack => {
                "it was rolled back, and stays so until its input changes".to_owned()
            }
            Self::Paused => "it is paused".to_owned(),
            Self::Failed(why) => why.clone(),
            Self::Behind(need) => format!("it needs {need}, which has not rolled out"),
        })
    }
}

/// Whether a rollback has taken the place of what the sync stored, or is about to.
pub(super) fn is_rolled_back(records: &Records) -> bool {
    let Some((deployment, mark)) = records.live_deployment().zip(records.sync_mark()) else {
        return false;
    };
    let is_rollback = deployment.directive().is_some_and(|directive| directive.rollback)
        || records.current().is_some_and(|set| set.operation() == Some(Operation::Rollback));
    records.undoing(&mark.template).is_some() || deployment.hash != mark.template && is_rollback
}

/// All that decides one release's standing, but for its needs.
pub(super) struct Facts<'a> {
    pub(super) records: &'a Records,
    /// The digest of its input, if that is known.
    pub(super) input: Option<&'a str>,
    /// What the file says of its place in the stack.
    pub(super) membership: Membership,
    pub(super) sync: &'a SyncId,
    /// Whether its records are under another name than the file gives it.
    pub(super) is_renamed: bool,
    /// Whether the sync's spec adopts it.
    pub(super) is_adopted: bool,
    pub(super) retry: Retry,
    pub(super) now: Timestamp,
}

impl Facts<'_> {
    pub(super) fn standing(&self) -> Standing {
        let is_paused = self.records.pauses().release.holds_at(self.now);
        match self.unpaused() {
            standing if is_paused && standing.needs_work() => Standing::Paused,
            Standing::Settled if !is_paused && self.has_chores() => Standing::Unfinished,
            standing => standing,
        }
    }

    fn unpaused(&self) -> Standing {
        let records = self.records;
        let mark = records
            .sync_mark()
            .filter(|mark| self.input.is_some() && mark.input.as_deref() == self.input);
        let Some((deployment, mark)) = records.live_deployment().zip(mark) else {
            return Standing::Changed;
        };
        let rollout = records.sets.iter().rfind(|set| set.template_hash() == Some(&mark.template));
        let incomplete = rollout.filter(|set| !set.is_completed());
        let failure = incomplete.and_then(|set| set.failure().or(set.reports(&Ready::HOPELESS)));
        let handovers = records.handovers();

        if is_rolled_back(records) {
            let why = failure.unwrap_or("its rollout had not completed");
            let why = why.strip_prefix(record::SUPERSEDED_WHILE).unwrap_or(why);
            match incomplete {
                Some(_) => Standing::Failed(format!(
                    "it was rolled back, and stays so until its input changes: {why}"
                )),
                None => Standing::RolledBack,
            }
        } else if deployment.hash != mark.template || self.is_renamed {
            Standing::Changed
        } else if let Some(why) =
            failure.filter(|_| self.retry == Retry::No && records.of_template().is_some())
        {
            Standing::Failed(why.to_owned())
        } else if !records.has_rolled_out()
            || records.unfinished().count() > 1
            || handovers.open().next().is_some()
            || handovers.renaming.is_some()
        {
            Standing::Unfinished
        } else {
            Standing::Settled
        }
    }

    /// Whether its needs or its sync's name have to be stored, or Helm's records may be left to retire.
    fn has_chores(&self) -> bool {
        let is_current = Membership::of(self.records).is_some_and(|mut stored| {
            stored.sync.take().is_some_and(|mark| mark.name == *self.sync)
                && stored == self.membership
        });
        let source = self.records.live_deployment().and_then(|deployment| deployment.source());
        !is_current
            || self.is_adopted && source.is_some_and(|source| source.helm_revisions.is_some())
    }
}

/// How one release is tied to the others.
pub(super) struct Link<'a> {
    pub(super) name: &'a ReleaseId,
    /// The indexes of its needs, all of which come before it.
    pub(super) needs: Vec<usize>,
    /// Whether it has `valuesFrom`, whose objects a need may be about to change.
    pub(super) reads_values: bool,
    pub(super) is_paused: bool,
}

/// Has a release wait behind a need that cannot roll out, and brings the needs of one that has work into the run, so
/// that it waits for them to be ready.
pub(super) fn follow_needs(standings: &mut [Standing], links: &[Link<'_>]) {
    // For each release: the obstacle that it is or lies behind, and whether it or any need has work.
    let mut passed_on = Vec::<(Option<&ReleaseId>, bool)>::new();
    for (standing, link) in standings.iter_mut().zip(links) {
        let obstacle = link.needs.iter().find_map(|need| passed_on[*need].0);
        let follows_work = link.needs.iter().any(|need| passed_on[*need].1);
        let may_change =
            *standing == Standing::Settled && link.reads_values && follows_work && !link.is_paused;
        match obstacle {
            Some(need) if standing.needs_work() => *standing = Standing::Behind(need.clone()),
            None if may_change => *standing = Standing::Unfinished,
            _ => {}
        }
        let own = standing.is_obstacle().then_some(link.name);
        passed_on.push((obstacle.or(own), follows_work || standing.needs_work()));
    }
    for (at, link) in links.iter().enumerate().rev() {
        for need in &link.needs {
            if standings[at].needs_work()
                && standings[*need] == Standing::Settled
                && !links[*need].is_paused
            {
                standings[*need] = Standing::Unfinished;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use Standing::*;

    use super::*;

    /// Each release needs the one before it, and the last has `valuesFrom`.
    fn in_a_row(mut standings: [Standing; 3]) -> [Standing; 3] {
        let names = ["a", "b", "c"].map(|name| ReleaseId::new(None, name));
        let link = |at: usize| Link {
            name: &names[at],
            needs: at.checked_sub(1).into_iter().collect(),
            reads_values: at == 2,
            is_paused: false,
        };
        follow_needs(&mut standings, &[0, 1, 2].map(link));
        standings
    }

    #[test]
    fn a_release_waits_for_its_needs_and_behind_one_that_cannot_roll_out() {
        let (failed, behind) = (|| Failed(String::new()), || Behind(ReleaseId::new(None, "a")));
        for (found, expected) in [
            ([Settled, Settled, Settled], [Settled, Settled, Settled]),
            ([Settled, Settled, Changed], [Unfinished, Unfinished, Changed]),
            ([Changed, RolledBack, Settled], [Changed, RolledBack, Unfinished]),
            ([RolledBack, Changed, Changed], [RolledBack, Changed, Changed]),
            ([failed(), Settled, Changed], [failed(), Settled, behind()]),
            ([Paused, Changed, Settled], [Paused, behind(), Settled]),
        ] {
            assert_eq!(in_a_row(found), expected);
        }
    }
}
