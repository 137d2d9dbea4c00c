//! Pausing, resuming and approving.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use kube::core::ObjectMeta;
use trimtab_driver::Load;
use trimtab_object::{controls::Pause, key::Key};
use trimtab_rollout::{
    api::{HeldLosses, Mode, Pauses, annotation},
    names::record,
    planner::Actor,
    records::{DeploymentRecord, RecordOp},
};

use crate::{
    apply::on_failure,
    call::{Ending, Error, Listener},
    follow,
    follow::{goal::Goal, recheck},
    releases::Releases,
    session::{Session, limit::Wait},
    status::Status,
    survey,
    survey::{Breadth, Survey},
};

const ACKNOWLEDGE_WITHIN: Duration = Duration::from_secs(60);

impl Releases {
    /// Stops writes to a release, or to one object of it, written `KIND/NAME`. It returns once the
    /// controller has seen the pause. `namespace` tells objects of one name apart.
    pub async fn pause(
        &self,
        name: &str,
        object: Option<&str>,
        namespace: Option<&str>,
        pause: Pause,
        listen: Listener<'_>,
    ) -> Result<Status, Error> {
        let limit = Wait::For(ACKNOWLEDGE_WITHIN).begin();
        let mut session = self.open_within(name, limit).await?;
        limit
            .bound(
                &self.client,
                "storing the pause",
                set_pause(&mut session, object, namespace, pause),
            )
            .await?;
        Ok(follow::settle(session, &Goal::Acknowledged, limit, listen).await?.1)
    }

    /// Ends a pause, and waits for a rollout that it was holding up.
    pub async fn resume(
        &self,
        name: &str,
        object: Option<&str>,
        namespace: Option<&str>,
        wait: Wait,
        listen: Listener<'_>,
    ) -> Result<(Ending, Status), Error> {
        let limit = wait.begin();
        let mut session = self.open_within(name, limit).await?;
        limit
            .bound(
                &self.client,
                "ending the pause",
                set_pause(&mut session, object, namespace, Pause::No),
            )
            .await?;
        let records = session.records()?;
        let prunes = records.unfinished().any(|set| !set.is_active() && !set.waits_for_old_pods());
        let is_held_up = (prunes || records.current().is_none_or(|set| !set.is_completed()))
            && !records.pauses().release.holds_at(Timestamp::now());
        let is_teardown = records.live_deployment().is_none()
            && records.unfinished().all(|set| set.is_terminating() || set.owner().is_some());
        let goal = match records.live_deployment().filter(|_| is_held_up) {
            Some(deployment) => Goal::Rollout { hash: deployment.hash.clone(), directive: None },
            None if is_held_up && is_teardown => Goal::Gone,
            None => Goal::Acknowledged,
        };
        on_failure::settle(self, session, &goal, limit, listen).await
    }

    /// Lets the plan of this hash go ahead, or allows the held losses of this hash, if those wait.
    pub async fn approve(
        &self,
        name: &str,
        hash: &str,
        wait: Wait,
        listen: Listener<'_>,
    ) -> Result<(Ending, Status), Error> {
        let limit = wait.begin();
        let mut session = self.open_within(name, limit).await?;
        let goal = limit
            .bound(&self.client, "checking the hash", store_approval(&mut session, hash))
            .await?;
        on_failure::settle(self, session, &goal, limit, listen).await
    }
}

/// Stores the approval, and returns what it lets happen.
async fn store_approval(session: &mut Session, hash: &str) -> Result<Goal, Error> {
    let name = session.id.clone();
    let records = session.existing()?;
    let refuse = |why: String| Err(Error::Refused(vec![why]));
    let mut annotated = records
        .deployment
        .iter()
        .map(|deployment| &deployment.record.metadata)
        .chain(records.unfinished().map(|set| &set.metadata));
    let mut held = records.held_losses().cloned();
    let is_held =
        |held: &Option<HeldLosses>| held.as_ref().is_some_and(|losses| losses.hash == hash);
    // With no controller, `status` shows what it works out, and not what is stored.
    if !is_held(&held) && !session.has_controller(&records) {
        held = recheck::observe(session).await?.records.held_losses().cloned();
    }
    if is_held(&held)
        || annotated.any(|metadata| annotation(metadata, record::ALLOW_DESTROY) == Some(hash))
    {
        return allow_losses(session, hash).await;
    }
    let Some(deployment) = records.live_deployment().filter(|_| records.mode() == Mode::Approve)
    else {
        return refuse(match held {
            Some(_) => format!(
                "{hash} is not the hash of the losses that are held. Review them again with `trimtab status {name}`"
            ),
            None => format!("{name} is not in Approve mode, and holds no loss"),
        });
    };
    if records.handovers().plan_hash().as_deref() == Some(hash) {
        session.amend_deployment(|old| RecordOp::ApprovePlan(old, hash.to_owned())).await?;
        return Ok(Goal::Acknowledged);
    }
    let is_approved = deployment.record.spec.approved_plan.as_deref() == Some(hash);
    if records.lacks_revision() {
        let reader = survey::reader(session, &records, Load::WithTemplate).await?;
        let Survey { decision, .. } =
            survey::run(session, &records, reader, Breadth::All, Actor::Preview).await;
        if decision.plan_hash.as_deref() != Some(hash) {
            return refuse(format!(
                "{hash} is not the plan that waits: the template or the cluster has changed. Review it again with `trimtab status {name}`"
            ));
        }
    } else if !is_approved {
        return refuse(format!("no plan of {name} waits for approval, so {hash} is stale"));
    }
    session.amend_deployment(|old| RecordOp::ApprovePlan(old, hash.to_owned())).await?;
    Ok(Goal::Rollout { hash: deployment.hash.clone(), directive: None })
}

/// Stores `hash` as a permission to lose data. The driver compares it with the losses that are held
/// when it acts, so a stale hash allows nothing.
async fn allow_losses(session: &Session, hash: &str) -> Result<Goal, Error> {
    let records = session.records()?;
    let permission = || vec![(record::ALLOW_DESTROY, Some(hash.to_owned()))];
    if let Some(deployment) = records.live_deployment() {
        session.amend_deployment(|old| RecordOp::AnnotateDeployment(old, permission())).await?;
        return Ok(Goal::Rollout { hash: deployment.hash.clone(), directive: None });
    }
    session
        .amend(|latest| {
            Ok(latest.unfinished().last().map(|set| RecordOp::annotate(set, permission())))
        })
        .await?;
    let is_teardown = records.sets.iter().all(|set| set.is_terminating());
    Ok(if is_teardown { Goal::Gone } else { Goal::Acknowledged })
}

async fn set_pause(
    session: &mut Session,
    object: Option<&str>,
    namespace: Option<&str>,
    pause: Pause,
) -> Result<(), Error> {
    let id = match object {
        Some(object) => Some(find_object(session, object, namespace).await?.id()),
        None => None,
    };
    let annotations = |metadata: &ObjectMeta| match &id {
        None => vec![(record::PAUSED, (pause != Pause::No).then(|| pause.to_string()))],
        Some(id) => {
            let mut pauses = Pauses::of(metadata);
            pauses.objects.insert(id.clone(), pause);
            vec![(record::PAUSED_OBJECTS, pauses.objects_annotation(Timestamp::now()))]
        }
    };
    if session.existing()?.deployment.is_some() {
        let annotate = |old: Arc<DeploymentRecord>| {
            let annotations = annotations(&old.metadata);
            RecordOp::AnnotateDeployment(old, annotations)
        };
        return session.amend_deployment(annotate).await;
    }
    // With the deployment gone, each revision has its own copy of the pauses. The last revision's
    // copy counts, and a driver may finish the teardown as soon as that copy has changed.
    let uids = Vec::from_iter(session.existing()?.unfinished().map(|set| set.uid()));
    for uid in uids {
        session
            .amend(|records| {
                let set = records.unfinished().find(|set| set.uid() == uid);
                Ok(set.map(|set| RecordOp::annotate(set, annotations(&set.metadata))))
            })
            .await?;
    }
    Ok(())
}

/// The one object that `KIND/NAME` names. The kind may be written in any way that kubectl takes.
async fn find_object(
    session: &mut Session,
    object: &str,
    namespace: Option<&str>,
) -> Result<Key, Error> {
    let (kind, name) = object.split_once('/').ok_or_else(|| {
        Error::NotFound(format!("write {object:?} as KIND/NAME, such as deployment/web"))
    })?;
    let kind = kind.to_lowercase();
    let (word, group) =
        kind.split_once('.').map_or((&*kind, None), |(word, group)| (word, Some(group)));
    let reader = survey::reader(session, &session.existing()?, Load::WithTemplate).await?;
    let is_named = |key: &&Key| {
        let aliases = reader
            .catalog
            .get(key.kind())
            .into_iter()
            .flat_map(|served| served.short_names.iter().chain([&served.plural]));
        let is_kind = key.kind().kind.eq_ignore_ascii_case(word)
            || aliases.into_iter().any(|alias| alias == word);
        let is_near =
            namespace.is_none() || key.namespace().is_none() || key.namespace() == namespace;
        key.name() == name
            && is_kind
            && is_near
            && group.is_none_or(|group| group == &*key.kind().group)
    };
    let keys = reader.loaded.contents().flat_map(|content| content.items()).map(|item| &item.key);
    match &Vec::from_iter(keys.filter(is_named).collect::<std::collections::BTreeSet<_>>())[..] {
        [key] => Ok((*key).clone()),
        [] => Err(Error::NotFound(format!(
            "{} has no {object}. `trimtab get {0}` shows its objects",
            session.id
        ))),
        several => Err(Error::NotFound(format!(
            "{object} could be {}. Choose with -n, or write KIND.GROUP/NAME",
            trimtab_object::some_of(several)
        ))),
    }
}
