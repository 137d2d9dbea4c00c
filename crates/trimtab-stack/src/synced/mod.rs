//! Planning a stack as its sync does, in the controller or in a command.
//!
//! The planner is that of any stack. A sync only decides, before anything is rendered, which releases it is given:
//!
//! 1. `rights` holds the file to the sync's account and namespace.
//! 2. `input` works out a digest of each release's input.
//! 3. `standing`, which is pure, compares that with the mark on the release. What needs no work is left out, as by
//!    a selector.
//! 4. A release that is left in with the same input is not rendered: its package is the stored one.

mod input;
mod review;
mod rights;
mod standing;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use trimtab_input::{Package, helm::Cluster};
use trimtab_release::{ActiveSync, Doing, Error, Flags, Releases};
use trimtab_rollout::{
    api::{Account, SyncId, SyncMark, SyncTerms},
    identity::ReleaseId,
    records::Records,
};

use self::standing::Facts;
pub use self::standing::{Retry, Standing};
use crate::{
    Options, Stack,
    members::Members,
    model::StackRelease,
    packaging::all_or_refused,
    roster::Roster,
    schedule,
    values::{ReadValue, Reference},
};

/// The namespace of a new release that names none. A sync has no kubeconfig context to take one from.
const DEFAULT_NAMESPACE: &str = "default";

/// The sync for which a stack is planned.
#[derive(Clone, Debug)]
pub struct Syncing {
    pub id: SyncId,
    pub terms: SyncTerms,
    /// The commit that the files are from. `None` if a command plans what the sync would do, and may not apply that.
    pub commit: Option<String>,
    pub retry: Retry,
}

impl Syncing {
    pub(crate) fn account(&self) -> Option<Account> {
        self.terms.account(&self.id)
    }
}

impl Options {
    /// The same, with what the sync's spec says.
    pub fn for_sync(self, sync: Syncing) -> Self {
        let flags = Flags { sync: Some(sync.id.clone()), ..self.flags };
        Self { flags, prune: self.prune || sync.terms.prune, sync: Some(sync), ..self }
    }

    /// The flags for the release that the file calls `name`.
    pub(crate) fn flags_for(&self, name: &ReleaseId) -> Flags {
        let mut flags = self.flags.clone();
        if let Some(adoption) = self.sync.as_ref().and_then(|sync| sync.terms.adoption_of(name)) {
            flags.adopt = true;
            flags.allow_changes |= adoption.allow_changes;
        }
        flags
    }

    /// The cluster as the stack's charts may see it.
    pub(crate) async fn cluster(&self, releases: &Releases) -> Result<Cluster, Error> {
        let cluster =
            Cluster::read(releases.client()).await.doing("discover the cluster's kinds")?;
        Ok(cluster.seen_by(self.sync.as_ref().and_then(|sync| Some(sync.account()?.user()))))
    }
}

/// The sync that holds the stack's releases, leaving out `own`.
pub(crate) async fn holder(
    releases: &Releases,
    stack: &Stack,
    members: &Members,
    own: Option<&SyncId>,
) -> Result<Option<ActiveSync>, Error> {
    let marks = members
        .values()
        .filter(|member| stack.has(member))
        .filter_map(|member| member.sync.as_ref());
    for id in BTreeSet::from_iter(marks.map(|mark| &mark.name)) {
        if Some(id) != own
            && let Some(sync) = releases.active_sync(id).await?
        {
            return Ok(Some(sync));
        }
    }
    Ok(None)
}

/// What a sync has found of one release of its file.
pub(crate) struct Tracked {
    /// The digest of its input, but for what `valuesFrom` reads.
    files: String,
    pub(crate) standing: Standing,
    /// Whether it is installed, and its template has not rolled out.
    is_underway: bool,
    /// Whether its chart has read from the cluster what a need may change.
    may_read_needs: bool,
}

impl Tracked {
    /// The digest of all its input, once `valuesFrom` has given these values.
    pub(crate) fn input(&self, values: &[ReadValue]) -> String {
        input::with_values(&self.files, values.iter().map(|value| &*value.text))
    }

    /// The release's mark, if what is stored is from this input.
    pub(crate) fn fitting_mark(&self, records: &Records, input: &str) -> Option<SyncMark> {
        let mark = records.sync_mark()?;
        (self.standing == Standing::Unfinished && mark.input.as_deref() == Some(input))
            .then_some(mark)
    }
}

/// What a sync has found of its file's enabled releases.
pub(crate) struct Tracking {
    pub(crate) sync: Syncing,
    pub(crate) releases: BTreeMap<ReleaseId, Tracked>,
    /// How many releases the cluster has as the stack's.
    pub(crate) installed: usize,
}

impl Tracking {
    /// Holds `stack` to the sync's rights, and leaves only the releases that need work selected.
    pub(crate) async fn narrow(
        releases: &Releases,
        stack: &mut Stack,
        roster: &mut Roster,
        (sync, options): (&Syncing, &Options),
    ) -> Result<Self, Error> {
        for entry in stack.entries.iter_mut().filter(|entry| entry.namespace.is_none()) {
            let stored = roster.records_of(&entry.id);
            entry.namespace =
                Some(stored.default_namespace().unwrap_or(DEFAULT_NAMESPACE).to_owned());
        }
        rights::refuse_others_releases(releases, stack, roster, sync).await?;

        let active = Vec::from_iter(stack.entries.iter().filter(|entry| entry.is_active()));
        let (files, cluster) =
            futures::try_join!(input::of_files(stack, &active), options.cluster(releases))?;
        let survey = Survey { releases, stack, roster, sync, cluster: &cluster };
        let standings =
            active.iter().zip(&files).map(|(entry, files)| survey.standing(entry, files));
        let mut standings = all_or_refused(schedule::each(Vec::from_iter(standings)).await)?;
        let ids = Vec::from_iter(active.iter().map(|entry| &entry.id));
        let now = Timestamp::now();
        let links =
            active.iter().zip(stack.needs_among(&ids)).map(|(entry, needs)| standing::Link {
                name: &entry.id,
                needs,
                reads_values: !entry.values.from_objects.is_empty(),
                is_paused: roster.records_of(&entry.id).pauses().release.holds_at(now),
            });
        standing::follow_needs(&mut standings, &Vec::from_iter(links));

        let tracked = active.iter().zip(files).zip(standings).map(|((entry, files), standing)| {
            let records = roster.records_of(&entry.id);
            let has_answers = records.sync_mark().is_some_and(|mark| mark.answers.is_some());
            Tracked {
                files,
                standing,
                is_underway: records.live_deployment().is_some() && !records.has_rolled_out(),
                may_read_needs: has_answers && !entry.needs.is_empty(),
            }
        });
        let tracked = BTreeMap::from_iter(ids.into_iter().cloned().zip(tracked));
        for entry in &mut stack.entries {
            entry.is_selected &= tracked.get(&entry.id).is_none_or(|own| own.standing.needs_work());
        }
        let installed = roster.members.values().filter(|member| stack.has(member)).count();
        Ok(Self { sync: sync.clone(), releases: tracked, installed })
    }

    /// Holds the file to the sync's account and namespace. This comes before any record is read.
    pub(crate) fn bind(stack: &mut Stack, sync: &Syncing) -> Result<(), Error> {
        rights::bind(stack, sync).map_err(Error::Refused)
    }

    /// Whether a release cannot roll out now, so that nothing may be pruned.
    pub(crate) fn has_obstacle(&self) -> bool {
        self.releases.values().any(|release| release.standing.is_obstacle())
    }

    /// The mark for a package that has just been rendered from `input`.
    pub(crate) fn mark(&self, package: &Package, input: String, cluster: &Cluster) -> SyncMark {
        // A package with no details is the stored one, which was rendered with no chance in it.
        let depends_on_cluster = package.source.chart.is_some()
            && package.details.as_ref().is_none_or(|details| {
                let reads_capabilities =
                    details.facts.as_ref().is_some_and(|facts| facts.reads_capabilities);
                let rendering = details.rendering.as_ref();
                rendering
                    .is_some_and(|rendering| reads_capabilities || !rendering.lookups.is_empty())
            });
        SyncMark {
            name: self.sync.id.clone(),
            commit: self.sync.commit.clone(),
            input: Some(input),
            answers: depends_on_cluster.then(|| package.asked.digest(cluster)),
            template: package.template.hash(),
        }
    }
}

/// Reads what decides each release's standing.
struct Survey<'a> {
    releases: &'a Releases,
    stack: &'a Stack,
    roster: &'a Roster,
    sync: &'a Syncing,
    cluster: &'a Cluster,
}

impl Survey<'_> {
    async fn standing(&self, entry: &StackRelease, files: &str) -> Result<Standing, Error> {
        let records = &self.roster.records_of(&entry.id);
        let input = match self.values_from(entry).await {
            Ok(texts) => Some(input::with_values(files, texts.iter().map(String::as_str))),
            // To take that for a change would undo the rollback.
            Err(_) if standing::is_rolled_back(records) => records
                .sync_mark()
                .and_then(|mark| mark.input)
                .filter(|input| input::is_of_files(input, files)),
            // The rendering reports it, unless a need is about to make the object.
            Err(_) => None,
        };
        let facts = Facts {
            records,
            input: input.as_deref(),
            membership: self.stack.membership(entry),
            sync: &self.sync.id,
            is_renamed: *self.roster.names.release_of(&entry.id) != entry.id,
            is_adopted: self.sync.terms.adoption_of(&entry.id).is_some(),
            retry: self.sync.retry,
            now: Timestamp::now(),
        };
        Ok(match facts.standing() {
            Standing::Settled if self.has_other_answers(records).await? => {
                Facts { input: None, ..facts }.standing()
            }
            standing => standing,
        })
    }

    async fn values_from(&self, entry: &StackRelease) -> Result<Vec<String>, String> {
        let namespace = entry.namespace.as_deref().unwrap_or(DEFAULT_NAMESPACE);
        let references =
            Reference::all_of(entry, &self.stack.scope, namespace).map_err(|error| error.0)?;
        let mut texts = Vec::new();
        for reference in references {
            texts.push(reference.source.read(self.cluster).await?);
        }
        Ok(texts)
    }

    /// Whether the chart would find something else in the cluster. A commit renders a release at most once for
    /// that, since a chart may look up what it makes itself.
    async fn has_other_answers(&self, records: &Records) -> Result<bool, Error> {
        let mark = records.sync_mark();
        let is_due =
            |mark: &SyncMark| mark.commit != self.sync.commit || self.sync.retry == Retry::Yes;
        let Some(answers) = mark.filter(is_due).and_then(|mark| mark.answers) else {
            return Ok(false);
        };
        let asked = self.releases.ask_again(records, self.cluster).await?;
        Ok(asked.is_some_and(|asked| asked.digest(self.cluster) != answers))
    }
}
