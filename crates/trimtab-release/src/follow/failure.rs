//! What a call adds to a rollout or a teardown that it gives up on.

use trimtab_client::api;
use trimtab_object::{
    manifest::{Moment, Occasion},
    shorten, some_of,
};
use trimtab_rollout::{
    api::Ready,
    limits,
    names::record,
    records::{Record, RecordOp, Records, SetRecord},
};

use crate::session::Session;

/// Annotates the revision of this template with why the call gave up. The revision's status cannot
/// say so, since a driver knows nothing of a call's time-out.
pub(crate) async fn record_failure(
    session: &Session,
    hash: &str,
    why: &str,
) -> Result<(), api::Error> {
    session.read(&[Record::Set]).await?;
    let records = session.records().unwrap_or_default();
    let set = records.current().filter(|set| set.template_hash() == Some(hash));
    let failure = vec![(record::FAILURE, Some(shorten(why, limits::FAILURE_BYTES)))];
    // A driver gives up on a revision that is to stay only for a Pod's cause, and has stored that.
    let is_explained =
        |set: &SetRecord| records.given_up(set).is_some() && !records.rolls_back(set);
    let unexplained = set.filter(|set| !set.is_completed() && !is_explained(set));
    let Some(op) = unexplained.and_then(|set| RecordOp::annotate(set, failure).if_needed()) else {
        return Ok(());
    };
    session.bookkeeper().send(&op).await?;
    session.shared.publish(&records, op.event()).await;
    Ok(())
}

/// Advice for the user, if hooks have a part in the wait.
pub(crate) async fn advice(session: &mut Session, records: &Records) -> Option<String> {
    let Some(set) = records.current() else {
        let status =
            records.unfinished().last().filter(|set| set.has_delete_hooks())?.status.as_ref()?;
        let mut phases =
            Occasion::ALL.iter().filter_map(|occasion| status.phase(occasion.as_str()));
        let way_out =
            format!("`trimtab delete {} --no-hooks` goes on without the hooks", session.id);
        return phases.any(|phase| phase.completed_at.is_none()).then_some(way_out);
    };
    set.reports(&[Ready::ObjectsNotReady]).filter(|_| !set.is_completed())?;
    let open =
        set.status.as_ref()?.observed_phases.iter().find(|phase| phase.completed_at.is_none())?;
    let later = Moment::Post.phase();
    if [Moment::Pre.phase(), later].contains(&&*open.name)
        || !set.spec.content.phases().iter().any(|phase| phase.name == later)
    {
        return None;
    }
    let content = session.content(set).await.ok()?;
    let hooks =
        content.phases.iter().filter(|phase| *phase.name == *later).flat_map(|phase| &phase.items);
    let operation = set.operation()?;
    let due = hooks.filter(|item| {
        item.manifest.controls.hook.as_ref().is_some_and(|hook| hook.runs(later, operation))
    });
    let due = Vec::from_iter(due.map(|item| &item.key));
    (!due.is_empty()).then(|| {
        format!(
            "These post-{} hooks wait for that: {}. If the Pods need a hook in order to become ready, pass --skip-gates, which runs it at once",
            operation.as_str(),
            some_of(&due)
        )
    })
}
