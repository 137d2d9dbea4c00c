//! The stages of one rollout. Each is a value, so that a caller can stop or wait between two.
//!
//! 1. [`Prepared`]: the deployment that should be stored is known. `plan` previews this.
//! 2. [`Checked`]: nothing stands against it, and its losses are allowed. Nothing has been written.
//! 3. [`Committed`]: it is stored, and goes on whether or not it is followed.

use std::sync::Arc;

use tokio::time::timeout;
use trimtab_client::api;
use trimtab_input::{Package, Purpose};
use trimtab_object::{
    key::{GroupKind, split_api_version},
    kinds,
    kinds::Contains,
};
use trimtab_rollout::{api::Mode, planner, planner::Verb, records::Records};

use super::{first_revision, namespace, room::Room, source, storing};
use crate::{
    call::{Doing, Ending, Error, Flags, Listener, Progress},
    check,
    check::prerequisites,
    conceal, follow,
    follow::{goal::Goal, warnings},
    intent::Intent,
    preview,
    preview::{DetailedPreview, Preview, settings},
    releases::Releases,
    session::{
        OTHER_RECORDS, Session, crds,
        limit::{Limit, TO_EXPLAIN, Wait},
    },
    status::{ObjectName, Status},
    stored,
    survey::Breadth,
};

/// A rollout whose deployment has been worked out. Nothing has been checked or written.
pub struct Prepared<'a> {
    releases: &'a Releases,
    session: Session,
    package: &'a Package,
    flags: &'a Flags,
    /// The records as they were before the call.
    records: Records,
    intent: Intent,
}

/// A rollout that nothing stands against. Nothing has been written.
pub struct Checked<'a> {
    prepared: Prepared<'a>,
    room: Option<Room>,
}

/// A rollout that has been stored.
pub struct Committed {
    session: Session,
    goal: Goal,
    has_work: bool,
    /// Whether the template had rolled out already.
    was_done: bool,
    /// Whether the rollout does not wait for unhealthy objects.
    takes_as_found: bool,
}

impl Releases {
    /// Reads the release, and works out the deployment that rolls `package` out. It fails if `flags`
    /// name the hash of another plan.
    pub async fn prepare<'a>(
        &'a self,
        package: &'a Package,
        flags: &'a Flags,
    ) -> Result<Prepared<'a>, Error> {
        let session = check_hash(self, self.open_for(package).await?, package, flags).await?;
        Prepared::new(self, session, package, flags)
    }

    /// Fails as [`apply`](Self::apply) would before it has stored anything. Returns the ids of what it
    /// would be allowed to lose.
    pub async fn check(
        &self,
        package: &Package,
        flags: &Flags,
        wait: Wait,
    ) -> Result<Vec<String>, Error> {
        let limit = wait.begin();
        let checking = Box::pin(async {
            let checked = self.prepare(package, flags).await?.check(limit, &mut |_| {}).await?;
            let allowed = checked
                .prepared
                .intent
                .directive
                .as_ref()
                .and_then(|flags| flags.allowed_losses.clone());
            checked.dry_run_commit().await.map(|()| allowed.unwrap_or_default())
        });
        limit.bound(&self.client, "checking the change", checking).await
    }
}

impl<'a> Prepared<'a> {
    /// Works out the deployment from the cached records, and makes no request.
    pub(crate) fn new(
        releases: &'a Releases,
        session: Session,
        package: &'a Package,
        flags: &'a Flags,
    ) -> Result<Self, Error> {
        let records = session.records()?;
        let intent = Intent::new(&records, package, flags, fastrand::u64(..))?;
        Ok(Self { releases, session, package, flags, records, intent })
    }

    /// Finds out from the cluster what `--adopt` means for this call.
    async fn settle_adoption(&mut self) -> Result<(), Error> {
        let (releases, package) = (self.releases, self.package);
        if let Some(import) = package.import() {
            self.intent.foreseen_import = releases.foresee(import, &self.records).await?;
        } else if self.flags.adopt
            && package.adoption.is_none()
            && package.purpose == Purpose::Apply
        {
            let is_upgrade = match first_revision::has_been_installed(&self.records) {
                Some(has_been) => has_been,
                None => releases.runs_already(package).await?,
            };
            if !is_upgrade {
                self.intent.make_it_an_install();
            }
        }
        self.keep_adopt_if_it_matters().await
    }

    /// Stores `--adopt` for a completed revision too, if that still has something to adopt: a shared
    /// object that it only uses.
    async fn keep_adopt_if_it_matters(&mut self) -> Result<(), Error> {
        if self.flags.adopt && self.intent.directive.is_none() {
            let adopting = self.intent.with_flags(self.package, self.flags, fastrand::u64(..));
            let preview =
                preview::of_intent(&mut self.session, &adopting, Breadth::All).await?.preview;
            if preview.changes.iter().any(|change| change.action == Verb::Adopt) {
                self.intent = adopting;
            }
        }
        Ok(())
    }

    pub(crate) fn into_session(self) -> Session {
        self.session
    }

    /// What the rollout would do to every object, and what it would lose.
    pub(crate) async fn preview(&mut self) -> Result<Preview, Error> {
        self.session.loader.seed(self.package);
        self.settle_adoption().await?;
        let Self { session, package, records, intent, .. } = self;
        // A chart may name its tests at random, and a call that changes nothing else stores no new ones.
        if intent.reconfiguration().digest().is_some()
            && let Some(old) = source::kept(&session.shared.client, package, records, intent).await
        {
            intent.set_source(old);
        }
        let DetailedPreview { mut preview, reader, .. } =
            preview::of_intent(session, intent, Breadth::All).await?;
        let reconfiguration = intent.reconfiguration();
        preview.settings =
            settings::describe_settings(session, &reconfiguration, Some(package)).await?;
        // The loader has kept only the bundles of the rollout.
        session.loader.seed(package);
        preview.hooks =
            settings::describe_hooks(session, &reconfiguration, &intent.records(records)).await?;
        if let Some(digest) = reconfiguration.digest().filter(|_| !intent.notes_other_changes()) {
            preview.plan_hash = preview.plan_hash.map(|hash| planner::extend_hash(&hash, &digest));
        }
        // In the other modes the hash is the one that a controller works out for an approval.
        if let Some(lost) = preview.digest_of_losses().filter(|_| preview.mode == Mode::Enforce) {
            preview.plan_hash = preview.plan_hash.map(|hash| planner::extend_hash(&hash, &lost));
        }
        if let Some(adoption) = &package.adoption {
            // Helm has stored the same ones.
            preview.hooks.retain(|_| !adoption.differences.is_empty());
            let number = intent.foreseen_import.as_ref().map(|set| set.spec.revision);
            let number = number.or(preview.new_revision.filter(|_| package.is_running()));
            preview
                .steps
                .extend(number.map(|number| {
                    format!("import {} as {}-{number}", adoption.origin, package.id)
                }));
        }
        preview.chart.clone_from(&intent.source.chart);
        if let Some(details) =
            package.details.as_ref().filter(|details| !details.generated.is_empty())
        {
            let concealer = session.concealer(&intent.records(records)).await;
            preview.note_generated(&details.generated, &concealer);
            let keeps = package.rules.as_ref().is_some_and(|rules| rules["keepGenerated"] == true);
            if !keeps && preview.changes_by_chance(&details.generated) {
                let advice = "the chart draws new random values each time. To keep them, set the rule keepGenerated: true";
                preview.warnings.push(advice.to_owned());
            }
        }
        let imported = package.import().map(|import| import.source.digest());
        for step in imported.iter().chain(&preview.dropped_revisions) {
            let hashes = preview.plan_hash.iter_mut().chain(&mut preview.repeatable_hash);
            hashes.for_each(|hash| *hash = planner::extend_hash(hash, step));
        }
        preview.problems.extend(intent.dropped_marks(&reader));
        preview.problems.extend(prerequisites::missing(&reader).await);
        preview.warnings.extend(session.outdated_controller());
        preview.warnings.extend_from_slice(&intent.warnings);
        preview.warnings.extend_from_slice(&package.notes);
        Ok(preview)
    }

    /// Checks the change with dry runs, and refuses the losses that the flags do not allow.
    pub async fn check(mut self, limit: Limit, listen: Listener<'_>) -> Result<Checked<'a>, Error> {
        self.releases.refuse_if_synced(&self.records, self.package, self.flags).await?;
        self.session.loader.seed(self.package);
        self.settle_adoption().await?;
        let Self { session, package, flags, records, intent, .. } = &mut self;
        session.refuse_outdated_controller()?;
        intent.warnings.iter().for_each(|warning| listen(Progress::Warning(warning)));
        let client = session.shared.client.clone();
        let source = source::to_store(&client, package, records, intent);
        let (clearance, (source, signature)) =
            futures::join!(check::rollout(session, records, intent, flags, limit, listen), source);
        let check::Clearance { losses, room } = clearance?;
        intent.set_source(source);
        intent.sign(signature);
        intent.allow(losses);
        // The stored source may have been kept, and then nothing new is stored.
        let is_whole = stored::is_whole(records, &package.template.spec, &intent.source);
        let room = room.filter(|_| intent.has_work || !is_whole);
        Ok(Checked { prepared: self, room })
    }
}

impl Checked<'_> {
    /// Asks the server whether it would store the deployment. A commit installs CRDs that are missing.
    async fn dry_run_commit(self) -> Result<(), Error> {
        let Prepared { session, package, records, intent, .. } = self.prepared;
        let Some(op) = intent.operation(records.deployment.as_ref()) else { return Ok(()) };
        let Err(error) = session.bookkeeper().dry_run().send(&op).await else { return Ok(()) };
        let lacks =
            error.status().and_then(|status| status.details.as_ref()).map(|details| &*details.kind);
        // A controller may have stored a status since the read, and the real write reads again.
        if error.is_conflict()
            || error.is_not_found() && (lacks != Some("namespaces") || package.creates_namespace)
        {
            return Ok(());
        }
        Err(error).doing(format!("store the deployment {}", session.id))
    }

    /// Stores the bundles and the deployment. It fails if the deployment has changed since the check.
    pub async fn commit(self, listen: Listener<'_>) -> Result<Committed, Error> {
        let Prepared { session, package, mut records, intent, .. } = self.prepared;
        if let Some(room) = &self.room {
            listen(Progress::Warning(&format!("this has to {}", room.describe())));
            room.make(&session).await?;
        }
        let is_wide = session.id.namespace().is_none();
        if is_wide
            && namespace::is_in_doubt(&records)
            && namespace::ensure(&session, listen).await?
        {
            session.read(OTHER_RECORDS).await.doing("read the bundles again")?;
            records.bundles = session.records()?.bundles;
        }
        let mut store = async || {
            if records.deployment.as_ref().is_none_or(|stored| !intent.is_stored_in(&stored.record))
            {
                crds::set_up(&session, listen).await?;
            }
            storing::store(&session, package, &records, &intent).await
        };
        match (store().await, session.id.namespace()) {
            // A team may not read its namespace, so only a write shows that it is missing.
            (Err(Error::Request(_, error)), Some(namespace)) if error.is_not_found() => {
                if !package.creates_namespace {
                    return Err(Error::Refused(vec![format!(
                        "{error}. Create {namespace}, or pass --create-namespace"
                    )]));
                }
                let made = api::ensure_namespace(&session.shared.client, namespace).await;
                made.doing(format!("create the namespace {namespace}"))?;
                store().await?;
            }
            (stored, _) => stored?,
        }
        let was_done = !intent.is_new_template && records.has_rolled_out();
        let takes_as_found = intent.directive.as_ref().is_some_and(|directive| directive.as_found);
        let goal = Goal::Rollout {
            hash: package.template.hash(),
            directive: intent.directive.map(|directive| directive.id),
        };
        Ok(Committed { session, goal, has_work: intent.has_work, was_done, takes_as_found })
    }
}

impl Committed {
    /// Waits for the rollout, and drives it if no controller does.
    pub async fn follow(
        self,
        limit: Limit,
        listen: Listener<'_>,
    ) -> Result<(Ending, Status), Error> {
        let (shared, id) = (Arc::clone(&self.session.shared), self.session.id.clone());
        let has_controller = self.session.has_controller(&self.session.records()?);
        let is_remote = self.has_work && limit.waits && has_controller;
        let records = self.session.records()?;
        let mut outcome = follow::settle(self.session, &self.goal, limit, listen).await;
        match &mut outcome {
            Ok((_, status)) => conceal::status(&shared.client, &records, status).await,
            Err(Error::Stuck { status, .. }) => {
                conceal::status(&shared.client, &records, status).await
            }
            Err(_) => {}
        }
        if is_remote {
            let warnings = timeout(TO_EXPLAIN, warnings::of_controller(&shared, &id)).await;
            warnings
                .into_iter()
                .flatten()
                .flatten()
                .for_each(|warning| listen(Progress::Warning(&warning)));
        }
        let (ending, status) = outcome?;
        let phases = status
            .revisions
            .iter()
            .filter(|_| self.takes_as_found)
            .flat_map(|revision| &revision.phases);
        let of_found = phases
            .flat_map(|phase| &phase.object_details)
            .map(|detail| format!("{}: {}", ObjectName::from(detail), detail.message));
        of_found
            .chain(data_notes(&status, self.has_work))
            .for_each(|note| listen(Progress::Warning(&note)));
        let is_unchanged = self.was_done && ending == Ending::RolledOut;
        Ok((if is_unchanged { Ending::Unchanged } else { ending }, status))
    }
}

/// Warns of drift that is left unrepaired to protect data. After a rollout, also warns of the objects
/// that it left as they are, among those that hold data and those that it dropped.
fn data_notes(status: &Status, has_rolled_out: bool) -> impl Iterator<Item = String> {
    status.revisions.iter().flat_map(move |revision| {
        let is_dropped = Some(revision.revision) != status.revision;
        let details = revision.phases.iter().flat_map(|phase| &phase.object_details);
        details.filter(|detail| !detail.blocking).filter_map(move |detail| {
            let kind = GroupKind::new(split_api_version(&detail.api_version).0, &detail.kind);
            let is_left = is_dropped || kinds::of(&kind).contains != Contains::Nothing;
            (has_rolled_out && is_left || detail.message.starts_with(planner::UNREPAIRED))
                .then(|| format!("{}: {}", ObjectName::from(detail), detail.message))
        })
    })
}

/// Refuses unless the plan has the hash of the call's flags, if they have one.
pub(crate) async fn check_hash(
    releases: &Releases,
    session: Session,
    package: &Package,
    flags: &Flags,
) -> Result<Session, Error> {
    let Some(wanted) = &flags.plan_hash else { return Ok(session) };
    let mut prepared = Prepared::new(releases, session, package, flags)?;
    let preview = prepared.preview().await?;
    let why = match preview.plan_hash {
        Some(hash) if hash == *wanted => return Ok(prepared.into_session()),
        Some(_) if preview.mode != Mode::Enforce && preview.repeatable_hash.is_some() => {
            "The chart draws random values, and an approval is of the very values. Save the plan with --out, and apply that".to_owned()
        }
        Some(_) => "The input, the flags, the release or one of its objects has changed. Review `trimtab plan` again".to_owned(),
        None => [preview.problems, preview.warnings].concat().join(". "),
    };
    Err(Error::Refused(vec![format!("the plan no longer has the hash {wanted}. {why}")]))
}
