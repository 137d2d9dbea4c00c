//! What a stack promises, checked against what the simulated server really holds. This shares no code
//! with the planners, and reads none of the handovers that they store.
//!
//! - An object keeps its uid for as long as every commit that is applied lists it.
//! - A run changes only releases that its plan names, and only if they are as it found them.
//! - No object is deleted that the plan had in view and did not show to be deleted, and no claim without
//!   a permission for that very claim.
//! - Nothing is written or taken away behind a hold.
//! - No hook runs on an application that lives on under another name.
//! - A template that was rolled back is not tried again by itself.
//! - Once faults stop, a commit converges.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use trimtab_object::{json::Fields, names::mark};
use trimtab_rollout::{
    api::{Mode, Template, annotation},
    identity::ReleaseId,
    names::record,
    planner::{Change, Verb},
    records::Records,
};

use super::commit::{APPS, Commit, MOVABLE, OWN};
use crate::{
    checks::{Broken, Checker, Write, ensure, is_listed, listing},
    objects::{DELETE_HOOK, INSTALL_HOOK},
    server::Server,
};

/// The uid of a release's deployment, and its template.
type Installed = Option<(Option<String>, Template)>;

fn installed(records: &Records) -> Installed {
    let deployment = &records.deployment.as_ref()?.record;
    Some((deployment.uid(), deployment.spec.template.clone()))
}

fn uid(object: &Value) -> String {
    object.text("metadata.uid").to_owned()
}

fn owner(object: &Value) -> Option<ReleaseId> {
    Some(ReleaseId::of_object(Some("default"), object.label(mark::GROUP)?))
}

/// What a user has read in a plan, and the cluster at that time.
#[derive(Clone, Default)]
pub(super) struct Shown {
    commit: Commit,
    allows_losses: bool,
    found: BTreeMap<ReleaseId, Installed>,
    /// The release of each object, by its uid.
    owners: BTreeMap<String, ReleaseId>,
    /// The uids of the revisions. A plan cannot count on one that is made after it, such as a rollback.
    revisions: BTreeSet<Option<String>>,
    /// The uid of each object, by its name.
    uids: BTreeMap<String, String>,
    /// The objects, by release and name, that a template with no revision was about to make.
    unborn: BTreeSet<(ReleaseId, String)>,
    /// With `--plan-hash`, the uids of the objects that there were when the user read the plan.
    read_uids: Option<BTreeSet<String>>,
    /// The new template of each release that is applied or deleted, and the objects that it deletes.
    releases: BTreeMap<ReleaseId, (Option<Template>, BTreeSet<String>)>,
    /// The words of the other steps.
    words: BTreeSet<String>,
}

impl Shown {
    pub(super) fn new(server: &Server, commit: &Commit, allows_losses: bool) -> Self {
        // A stated limit: a plan does not count on a template that has no revision yet.
        let is_in_view = |release: &ReleaseId| {
            server.records_of(release).is_some_and(|records| !records.lacks_revision())
        };
        let waiting = server.releases().filter(|(id, _)| !is_in_view(id));
        let unborn = waiting.flat_map(|(id, records)| {
            let is_made = |name: &&str| {
                let spec = records.latest_spec();
                !server.objects.contains_key(*name)
                    && spec.is_some_and(|spec| is_listed(spec, name))
            };
            MOVABLE.into_iter().filter(is_made).map(|name| (id.clone(), name.to_owned()))
        });
        Self {
            unborn: unborn.collect(),
            commit: commit.clone(),
            allows_losses,
            found: server
                .releases()
                .map(|(id, records)| (id.clone(), installed(records)))
                .collect(),
            owners: server
                .objects
                .values()
                .filter_map(|object| Some((uid(object), owner(object).filter(is_in_view)?)))
                .collect(),
            uids: server.objects.iter().map(|(name, object)| (name.clone(), uid(object))).collect(),
            revisions: server
                .releases()
                .flat_map(|(_, records)| &records.sets)
                .map(|set| set.uid())
                .collect(),
            ..Self::default()
        }
    }

    pub(super) fn release(
        &mut self,
        id: &ReleaseId,
        template: Option<Template>,
        deleted: BTreeSet<String>,
    ) {
        self.releases.insert(id.clone(), (template, deleted));
    }

    pub(super) fn steps(&mut self, lines: impl Iterator<Item = String>) {
        lines.for_each(|line| self.words.extend(line.split([' ', ',']).map(str::to_owned)));
    }

    /// This plan, which nobody has read, as far as its user has allowed it by the hash of `read`.
    pub(super) fn with_losses_of(&self, read: &Self) -> Self {
        Self { read_uids: Some(read.uids.values().cloned().collect()), ..self.clone() }
    }
}

#[derive(Default)]
pub(super) struct Promises {
    /// The objects that a whole commit has rolled out, and that every commit since has listed.
    protected: BTreeSet<String>,
    /// For each release, the last plan that has applied or deleted it, unless there has been a hotfix since.
    behind: BTreeMap<ReleaseId, Shown>,
    /// The objects, by release and uid, whose deletion a run's plan has shown, or that a hotfix has
    /// dropped. It may have been held since.
    dropped: BTreeSet<(ReleaseId, String)>,
    /// The objects that a run has dropped before they were made, so that its plan could not show them.
    unborn: BTreeSet<(ReleaseId, String)>,
    /// The uids of the claims that a plan has shown to be lost, with permission.
    losable: BTreeSet<String>,
    /// The server's version when each hold on a release, or on one of its objects, was set.
    holds: BTreeMap<(ReleaseId, Hold), u64>,
    /// The release and the template for which each install hook has last run, with its application's uid.
    installs: BTreeMap<String, (ReleaseId, String)>,
    /// The template that each release was rolled back from, until a command applies anything.
    undone: BTreeMap<ReleaseId, String>,
    newest: BTreeMap<ReleaseId, Option<String>>,
    /// The first promise that a command has broken.
    pub(super) broken: Option<Broken>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Hold {
    Pause,
    Observe,
    /// The release was at rest when it was put in Approve mode, and nothing has been approved since.
    Approval,
    PauseOf(&'static str),
}

impl Promises {
    pub(super) fn set_hold(
        &mut self,
        server: &Server,
        release: &ReleaseId,
        hold: Hold,
        is_set: bool,
    ) {
        match is_set {
            true => _ = self.holds.entry((release.clone(), hold)).or_insert(server.version),
            false => _ = self.holds.remove(&(release.clone(), hold)),
        }
    }

    /// A hold that keeps `object` in the release, and that was set by this version.
    fn hold(&self, release: &ReleaseId, object: Option<&str>, version: u64) -> Option<Hold> {
        let mut holds =
            self.holds.iter().filter(|((of, _), since)| of == release && **since <= version);
        let applies = |hold: &Hold| !matches!(hold, Hold::PauseOf(name) if object.is_some_and(|object| object != *name));
        holds.find_map(|((_, hold), _)| Some(*hold).filter(applies))
    }

    /// A run has begun.
    pub(super) fn note_start(&mut self, shown: &Shown) {
        self.protected.retain(|name| shown.commit.lists(name));
        self.unborn
            .extend(shown.unborn.iter().filter(|(_, name)| !shown.commit.lists(name)).cloned());
        for (release, (_, deleted)) in &shown.releases {
            let uids = deleted.iter().filter_map(|name| shown.uids.get(name));
            self.dropped.extend(uids.map(|uid| (release.clone(), uid.clone())));
        }
        let deleted = shown
            .releases
            .values()
            .flat_map(|(_, deleted)| deleted)
            .filter(|_| shown.allows_losses);
        let uids = deleted.filter_map(|name| shown.uids.get(name));
        self.losable.extend(
            uids.filter(|uid| shown.read_uids.as_ref().is_none_or(|read| read.contains(*uid)))
                .cloned(),
        );
    }

    /// A run has rolled all of this commit out, and nothing else has happened meanwhile.
    pub(super) fn note_success(&mut self, commit: &Commit) {
        let enabled = commit.entries.values().filter(|entry| entry.is_enabled);
        self.protected
            .extend(enabled.flat_map(|entry| entry.objects.keys()).map(|name| (*name).to_owned()));
    }

    /// Someone gives this template, by hand, to the release that the server has turned to.
    pub(super) fn note_hotfix(&mut self, server: &Server, template: &Template) {
        let (release, before) = (&server.release(), &server.records);
        let unlisted = server.objects.iter().filter(|(name, _)| !is_listed(&template.spec, name));
        self.dropped.extend(unlisted.map(|(_, object)| (release.clone(), uid(object))));
        let was_listed =
            |name: &str| before.sets.iter().any(|set| is_listed(&set.spec.content, name));
        self.protected.retain(|name| !was_listed(name) || is_listed(&template.spec, name));
        self.behind.remove(release);
        self.undone.remove(release);
    }

    pub(super) fn unprotect(&mut self, name: &str) {
        self.protected.remove(name);
    }

    /// Checks a run's write to the records of the release that the server has turned to.
    pub(super) fn note_command(&mut self, server: &Server, shown: &Shown, before: &Records) {
        let (release, was, is) = (&server.release(), installed(before), installed(&server.records));
        let (found, planned) =
            (shown.found.get(release).cloned().flatten(), shown.releases.get(release));
        let is_named = shown.words.contains(&release.to_string());
        let is_own = was.as_ref().is_some_and(|(_, template)| {
            planned.is_some_and(|(own, _)| own.as_ref() == Some(template))
        });
        // The copy of a rename is neither in the cluster nor in the plan under its name.
        let is_copy = is_named && planned.is_none();

        let mut checked = ensure(is_named || planned.is_some() || was == is, || {
            format!("a run changes {release}, which its plan does not name")
        });
        if was != is && !is_copy {
            checked = checked.and(ensure(was == found || is_own, || {
                format!("a run changes {release}, which is not as its plan found it")
            }));
        }
        if planned.is_some_and(|(own, _)| own.as_ref() == is.as_ref().map(|(_, template)| template))
        {
            self.behind.insert(release.clone(), shown.clone());
        } else if is_copy && was != is {
            self.behind.remove(release);
        }
        if is.is_none() {
            self.holds.retain(|(of, _), _| of != release);
        }
        if is.is_some() && was.is_none() {
            self.newest.remove(release);
        }
        self.undone.remove(release);
        self.broken = self.broken.take().or(checked.err());
    }

    /// Checks the newest revision of the release that the server has turned to.
    pub(super) fn note_revisions(&mut self, server: &Server) -> Result<(), Broken> {
        let (release, sets) = (server.release(), &server.records.sets);
        let [.., failed, newest] = &sets[..] else { return Ok(()) };
        if server.records.deployment.is_none()
            || self.newest.insert(release.clone(), newest.uid()) == Some(newest.uid())
        {
            return Ok(());
        }
        let undone = self.undone.remove(&release);
        let is_automatic = annotation(&newest.metadata, record::MESSAGE)
            .is_some_and(|text| text.starts_with("rolled back on failure"));
        let directive = server
            .records
            .deployment
            .as_ref()
            .and_then(|own| annotation(&own.record.metadata, record::DIRECTIVE));
        // A command may have applied the template again since the rollback was decided on.
        let id = directive.and_then(|text| serde_json::from_str::<Value>(text).ok());
        let undoes = annotation(&newest.metadata, record::UNDOES).unwrap_or_default();
        if is_automatic && id.is_none_or(|directive| undoes.contains(directive.text("id"))) {
            self.undone
                .extend(failed.template_hash().map(|hash| (release.clone(), hash.to_owned())));
        }
        ensure(undone.is_none() || undone.as_deref() != newest.template_hash(), || {
            format!("{} tries again what was rolled back", newest.name())
        })
    }

    fn may_run_hook(
        &mut self,
        server: &Server,
        known: &Records,
        change: &Change,
    ) -> Result<(), Broken> {
        let (release, name) = (server.release(), change.item.key.name());
        let Some(set) = known.sets.iter().find(|set| set.name() == &*change.revision) else {
            return Ok(());
        };
        if name.starts_with(DELETE_HOOK) {
            let Some(Shown { commit, .. }) = self.behind.get(&release) else {
                return Ok(());
            };
            let is_shared = |object: &Value| object.annotation("trimtab.dev/shared").is_some();
            let was_its_own = |name: &str| {
                listing(&set.spec.content, name).is_some_and(|(_, listed)| !is_shared(listed))
            };
            let mut objects = server.objects.iter().filter(|(_, object)| !is_shared(object));
            let living = objects.find(|(name, _)| was_its_own(name) && commit.lists(name));
            return ensure(living.is_none(), || {
                format!("{release} runs {name}, though {} lives on", living.unwrap().0)
            });
        }
        let own = APPS
            .iter()
            .zip(OWN)
            .find(|(app, _)| name.ends_with(**app))
            .and_then(|(_, own)| server.objects.get(own));
        let run = (release.clone(), set.template_hash().unwrap_or_default().to_owned());
        let earlier = self.installs.insert(name.to_owned(), run.clone());
        let is_repeated = earlier.is_some_and(|earlier| earlier.0 != run.0 && earlier.1 == run.1);
        let is_live = own.is_some_and(|own| self.protected.contains(own.text("metadata.name")));
        let is_first = !known
            .sets
            .iter()
            .any(|other| other.is_completed() && other.spec.revision < set.spec.revision);
        ensure(!(is_repeated && is_live && is_first), || {
            format!("{release} runs {name} on an application that is installed")
        })
    }
}

/// When the driver last read the records of another release.
pub(super) struct Terms(u64);

impl Checker for Promises {
    type Terms = Terms;

    fn terms(&self, _: &Server, _: usize, others_read_at: u64) -> Terms {
        Terms(others_read_at)
    }

    fn may_decide(
        &mut self,
        known: &Records,
        server: &Server,
        change: &Change,
    ) -> Result<(), Broken> {
        let (release, name) = (server.release(), change.item.key.name());
        let step = format!("{:?} {name} by {}", change.verb, change.revision);
        let deployment = known.deployment.as_ref().map(|deployment| &deployment.record);
        let is_held = deployment.is_some_and(|own| {
            own.spec.mode == Mode::Observe || annotation(&own.metadata, record::PAUSED).is_some()
        });
        ensure(!is_held, || format!("{step} runs behind a hold"))?;
        if name.starts_with(INSTALL_HOOK) || name.starts_with(DELETE_HOOK) {
            return if change.verb == Verb::Create {
                self.may_run_hook(server, known, change)
            } else {
                Ok(())
            };
        }

        let Some(object) = server.objects.get(name).filter(|_| change.verb == Verb::Delete) else {
            return Ok(());
        };
        let is_rollback = known
            .newest()
            .is_some_and(|set| annotation(&set.metadata, record::OPERATION) == Some("rollback"));
        let plan =
            self.behind.get(&release).filter(|_| !is_rollback && known.is_same(&server.records));
        let deleter = server.set(&change.revision).and_then(|set| set.uid());
        let plan = plan.filter(|plan| {
            plan.owners.get(&uid(object)) == Some(&release) && plan.revisions.contains(&deleter)
        });
        let was_unborn = self.unborn.contains(&(release.clone(), name.to_owned()));
        ensure(
            plan.is_none() || was_unborn || self.dropped.contains(&(release, uid(object))),
            || format!("{step}, which its plan has not shown"),
        )
    }

    fn may_write(
        &mut self,
        server: &Server,
        terms: &Terms,
        write: &Write<'_>,
    ) -> Result<(), Broken> {
        let Some(before) = write.before else { return Ok(()) };
        let (release, name) = (server.release(), write.change.item.key.name());
        let step = format!("{:?} {name} by {}", write.change.verb, write.change.revision);
        if write.after.is_none() {
            self.unborn.remove(&(release.clone(), name.to_owned()));
            ensure(!self.protected.contains(name), || format!("{step}, which every commit lists"))?;
            let is_claim = before["kind"] == "PersistentVolumeClaim";
            ensure(!is_claim || self.losable.contains(&uid(before)), || {
                format!("{step}, which nobody has allowed")
            })?;
        }
        let giver = owner(before).filter(|giver| *giver != release);
        let hold = giver.as_ref().and_then(|giver| self.hold(giver, Some(name), terms.0));
        ensure(hold.is_none(), || {
            format!("{step} takes it from {} behind its {:?}", giver.unwrap(), hold.unwrap())
        })
    }
}

/// Whether the cluster is as the commit says, once it has been applied with no fault.
pub(super) fn has_converged(server: &Server, commit: &Commit) -> Result<(), Broken> {
    for entry in commit.entries.values() {
        let release = commit.name(entry);
        let records = server.records_of(&release).cloned().unwrap_or_default();
        ensure(records.newest().is_some_and(|set| set.is_completed()), || {
            format!("{release} never completes")
        })?;
        ensure(records.unfinished().count() == 1, || {
            format!("{release} has revisions that never finish")
        })?;
        for (name, listing) in &entry.objects {
            let object =
                server.objects.get(*name).ok_or_else(|| format!("{name} ends up missing"))?;
            let has_value = object["kind"] != "ConfigMap"
                || object.text("data.value") == listing.value.to_string();
            ensure(
                listing.is_shared || has_value && owner(object).as_ref() == Some(&release),
                || format!("{name} ends as {object}, and not in {release}"),
            )?;
        }
    }
    let names = Vec::from_iter(commit.entries.values().map(|entry| commit.name(entry)));
    let surplus = server.releases().find(|(id, _)| !names.contains(id));
    ensure(surplus.is_none(), || format!("{} is never deleted", surplus.unwrap().0))
}
