//! Reading the cluster once and running the planner on it, for a call that writes nothing.

use std::sync::Arc;

use jiff::Timestamp;
use trimtab_driver::{Load, Loaded, ObjectReader, Observer};
use trimtab_input::Package;
use trimtab_object::{kinds, kinds::Contains, manifest::Operation};
use trimtab_rollout::{
    content::{Content, Item},
    knowledge::Fault,
    planner,
    planner::{Actor, Change, Decision, Freshness, Revision, Situation, Step},
    records::Records,
};

use crate::{
    call::{Error, Flags},
    intent::Intent,
    session::Session,
};

/// Which objects a survey looks at.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Breadth {
    All,
    /// The objects whose manifests change, so that the cost of checking an upgrade follows its size.
    Changed,
    /// No object. Each is taken to be absent, since only the server's answer to creating it is wanted.
    FirstInstall,
}

/// The cluster, read once, and the planner's answer to it.
pub(crate) struct Survey {
    pub(crate) reader: ObjectReader,
    pub(crate) decision: Decision,
    observer: Observer,
}

impl Survey {
    /// Plans again, as a driver would once the server has refused these writes.
    pub(crate) async fn plan_after<'a>(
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
            self.decision = decide(records, &self.reader, &mut self.observer, Actor::Preview).await;
        }
    }
}

async fn decide(
    records: &Records,
    reader: &ObjectReader,
    observer: &mut Observer,
    actor: Actor,
) -> Decision {
    loop {
        let mut decision = planner::plan(&Situation {
            id: &reader.release,
            records,
            revisions: &reader.loaded.revisions,
            template: reader.loaded.template.as_ref(),
            live: &observer.live,
            record_failures: &Default::default(),
            freshness: Freshness::Cached,
            actor,
            now: Timestamp::now(),
        });
        if decision.notes.reads.is_empty() {
            return decision;
        }
        observer.read(reader, std::mem::take(&mut decision.notes.reads)).await;
    }
}

/// Loads the manifests of `records`, for reading their objects.
pub(crate) async fn reader(
    session: &mut Session,
    records: &Records,
    load: Load,
) -> Result<ObjectReader, Error> {
    let catalog = session.catalog().await?;
    let loaded = session.loader.load(&session.shared, &session.id, records, load, &catalog).await;
    let surroundings = Arc::clone(&session.surroundings);
    Ok(ObjectReader {
        surroundings,
        ..ObjectReader::new(&session.shared, &session.id, catalog, loaded)
    })
}

/// What applying `package` would do to each object.
pub(crate) async fn changes(
    session: &mut Session,
    package: &Package,
    flags: &Flags,
) -> Result<Vec<Change>, Error> {
    let survey = of_package(session, package, flags).await?;
    Ok(survey.decision.steps().iter().filter_map(Step::change).cloned().collect())
}

/// The planner's answer to `package`. It fails unless every object could be read.
pub(crate) async fn of_package(
    session: &mut Session,
    package: &Package,
    flags: &Flags,
) -> Result<Survey, Error> {
    let stored = session.records()?;
    let records = Intent::new(&stored, package, flags, fastrand::u64(..))?.records(&stored);
    session.loader.seed(package);
    let reader = reader(session, &records, Load::for_next_plan(&records)).await?;
    let survey = run(session, &records, reader, Breadth::All, Actor::Preview).await;
    match &survey.decision.notes.unreadable {
        Some(why) => {
            Err(Error::Refused(vec![format!("it is not known which objects exist: {why}")]))
        }
        None => Ok(survey),
    }
}

/// Runs the planner on `records`, and makes none of its writes.
pub(crate) async fn run(
    session: &Session,
    records: &Records,
    mut reader: ObjectReader,
    breadth: Breadth,
    actor: Actor,
) -> Survey {
    let mut observer = Observer::new(session.id.clone());
    match breadth {
        Breadth::All if goes_by_name(session, &reader.loaded) => observer.mark_all_unread(&reader),
        Breadth::All => observer.survey(&reader, &session.lookup).await,
        Breadth::FirstInstall => {
            observer.mark_all_unread(&reader);
            let items = reader.loaded.contents().flat_map(|content| content.items());
            items.for_each(|item| observer.live.absent(&item.key));
        }
        Breadth::Changed => {
            reader.loaded = changed(&reader.loaded);
            observer.mark_all_unread(&reader);
        }
    }
    let decision = decide(records, &reader, &mut observer, actor).await;
    Survey { reader, decision, observer }
}

/// Whether all of the release's objects are read by name, and not listed.
fn goes_by_name(session: &Session, loaded: &Loaded) -> bool {
    // Someone who acts through an account may not be able to list across namespaces.
    let has_account =
        loaded.contents().flat_map(|content| content.items()).any(|item| item.user.is_some());
    let objects = loaded.contents().map(|content| content.items().count()).max().unwrap_or(0);
    has_account || session.lookup.goes_by_name(&session.id, objects)
}

/// Leaves out the objects that every revision and the template agree on.
fn changed(loaded: &Loaded) -> Loaded {
    // The last revision may not have written what it lists, so a step that loses data may be pending.
    let is_behind = loaded.revisions.last().is_some_and(|revision| {
        !revision.set.is_completed() || revision.set.operation() == Some(Operation::Rollback)
    });
    // Keep the Namespace of each object that Kubernetes makes in every namespace. Who owns the Namespace
    // decides whether such an object is taken over.
    let newest = loaded.contents().take(1).flat_map(|content| content.items());
    let made =
        newest.filter(|item| item.manifest.rules.in_every_namespace == Some(item.key.name()));
    let homes = Vec::from_iter(made.filter_map(|item| item.key.namespace()).map(kinds::namespace));
    let is_settled = |item: &Item| {
        let agrees = |content: &Arc<Content>| {
            content
                .find(&item.key)
                .is_some_and(|(_, earlier)| earlier.manifest.digest == item.manifest.digest)
        };
        let rules = item.manifest.rules;
        let may_lose = is_behind
            && (rules.contains != Contains::Nothing
                || rules.secret_field.is_some()
                || rules.deletes_claims_when_scaled.is_some());
        item.manifest.controls.hook.is_none()
            && !may_lose
            && !homes.contains(&item.key)
            && loaded.contents().all(agrees)
    };
    let filter = |content: &Arc<Content>| Arc::new(content.filtered(|item| !is_settled(item)));
    let revisions = loaded.revisions.iter().map(|revision| Revision {
        set: Arc::clone(&revision.set),
        content: filter(&revision.content),
    });
    let template = loaded.template.as_ref().map(filter);
    Loaded { revisions: revisions.collect(), template, ..loaded.clone() }
}
