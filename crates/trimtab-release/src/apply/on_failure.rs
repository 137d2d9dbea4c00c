//! What a command adds to `onFailure: RollBack`: it says that its own wait has failed, and follows the
//! rollback. The rollback itself is the planner's, so it needs no command.

use jiff::Timestamp;
use trimtab_rollout::{identity::ReleaseId, planner};

use super::stages::Prepared;
use crate::{
    call::{Ending, Error, Flags, Listener, Progress},
    follow,
    follow::goal::Goal,
    releases::Releases,
    session::{Session, limit::Limit},
    status::Status,
    stored::revisions,
};

/// Waits for `goal`, and then for the rollback that follows if it is a rollout that fails.
pub(crate) async fn settle(
    releases: &Releases,
    session: Session,
    goal: &Goal,
    limit: Limit,
    listen: Listener<'_>,
) -> Result<(Ending, Status), Error> {
    let id = session.id.clone();
    let outcome = follow::settle(session, goal, limit, listen).await;
    match goal {
        Goal::Rollout { hash, .. } => conclude(releases, &id, hash, outcome, limit, listen).await,
        _ => outcome,
    }
}

/// Follows the rollback, if the rollout of the template of this hash has failed and is to have one.
pub(crate) async fn conclude(
    releases: &Releases,
    id: &ReleaseId,
    hash: &str,
    outcome: Result<(Ending, Status), Error>,
    limit: Limit,
    listen: Listener<'_>,
) -> Result<(Ending, Status), Error> {
    match outcome {
        Err(Error::Stuck { why, status }) if status.template_to_undo.as_deref() == Some(hash) => {
            let rolling_back = Box::pin(roll_back(releases, id, hash, &why, limit.again(), listen));
            let sequel = rolling_back
                .await
                .unwrap_or_else(|error| Some(format!("Its rollback failed too: {error}")));
            let why = sequel.map_or_else(|| why.clone(), |sequel| format!("{why}\n{sequel}"));
            Err(Error::Stuck { why, status })
        }
        outcome => outcome,
    }
}

/// Returns what became of the rollback, or `None` if there is nothing to roll back.
async fn roll_back(
    releases: &Releases,
    id: &ReleaseId,
    hash: &str,
    why: &str,
    limit: Limit,
    listen: Listener<'_>,
) -> Result<Option<String>, Error> {
    let mut session = releases.open_afresh(id, limit).await?;
    let records = session.records()?;
    let has_begun = records.undoing(hash).is_some();
    let failed = records
        .of_template()
        .filter(|set| set.template_hash() == Some(hash) && !set.is_completed());
    let is_paused = records.pauses().release.holds_at(Timestamp::now());
    match failed {
        _ if has_begun => {}
        // A pause is no failure: the rollout goes on when it ends.
        Some(_) if is_paused => return Ok(None),
        Some(set) if records.fallback(set).is_some() => {}
        Some(_) => {
            return Ok(Some(
                "No earlier revision has completed, so nothing was rolled back".to_owned(),
            ));
        }
        None => return Ok(None),
    }
    let cause = why.lines().next().unwrap_or_default();
    listen(Progress::Note(&format!("the rollout has failed, so it is being rolled back: {cause}")));
    if !has_begun {
        // The check says what the rollback will leave. Nothing that it finds is a reason to stay.
        let (earlier, flags) = (revisions::earlier(&records, id, None)?, Flags::default());
        let checking = Box::pin(Prepared::new(session, &earlier, &flags)?.check(limit, listen));
        drop(limit.bound(&releases.client, "checking the rollback", checking).await);
        session = releases.open_afresh(id, limit).await?;
        let giving_up = session.amend(|records| {
            let set = records
                .of_template()
                .filter(|set| set.template_hash() == Some(hash) && !set.is_completed());
            Ok(set.map(|set| planner::give_up(records, set, set.failure().unwrap_or(cause), None)))
        });
        limit.bound(&releases.client, "storing the failure", giving_up).await?;
    }
    session.loader.trusts_history = true;
    let (ending, status) =
        follow::settle(session, &Goal::Undone { hash: hash.to_owned() }, limit, listen).await?;
    Ok(Some(match (ending, status.newest().and_then(|newest| newest.rollback_to)) {
        (Ending::RolledOut, Some(number)) => format!("It was rolled back to revision {number}"),
        (Ending::Unchanged, _) => "It has completed since, so it was not rolled back".to_owned(),
        _ => "Its rollback has not rolled out yet".to_owned(),
    }))
}
