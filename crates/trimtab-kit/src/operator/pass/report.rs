//! Storing the outcome of a reconcile: its status, its metrics and its events.

use jiff::Timestamp;

use super::{OLD_CRD, Pass, Verdict};
use crate::{
    conditions::{self, Reason},
    events::Event,
    operator::{
        Basis, Ready, Reconciler, Status, Unwritten,
        status::{Failure, Obstacle, Steps, Success},
    },
};

impl<R: Reconciler> Pass<'_, R> {
    pub(super) async fn report(
        &self,
        outcome: Result<Success, Failure>,
    ) -> Result<Verdict, Unwritten> {
        let cx = self.cx;
        let generation = self.start.metadata.generation;
        let old = &self.stored;
        let mut status =
            old.after(&outcome, &self.applied, generation, Timestamp::now(), |text| cx.clean(text));
        status.owned = self.owned.iter().cloned().collect();
        if let Err(Failure { reason, message, .. }) = &outcome {
            tracing::warn!(resource = %cx.name(), reason = reason.as_str(), "{}", cx.clean(message));
        }
        let additions = std::mem::take(&mut cx.0.wishes.lock().additions);
        let (additions, facts) =
            (additions.cleaned(&|text| cx.clean(text)), cx.0.facts.lock().clone());
        self.shared.metrics.observe(cx.name(), &status, outcome.is_ok());
        cx.0.record.store(Basis::Fact, &status, &facts, &additions).await?;
        if !cx.0.record.state.lock().outline.has_shares() {
            self.shared.old_crd.call_once(|| tracing::warn!("{OLD_CRD}"));
        }

        // A failure that repeats itself is one event.
        let message = |status: &Status| {
            conditions::find(&status.conditions, Ready::TYPE).map(|ready| ready.message.clone())
        };
        let news = message(&status).filter(|new| Some(new) != message(old).as_ref());
        match (&outcome, news) {
            (Err(failure), Some(news)) => {
                cx.publish(Event::warning("Reconcile", failure.reason.as_str(), news));
            }
            (Ok(Success { obstacle: Some(obstacle), .. }), Some(news))
                if !matches!(obstacle.reason, Ready::ChildNotReady | Ready::Progressing) =>
            {
                tracing::warn!(resource = %cx.name(), reason = obstacle.reason.as_str(), "{news}");
                cx.publish(Event::warning("Reconcile", obstacle.reason.as_str(), news));
            }
            (Ok(success), Some(_)) => self.warn(&success.warnings),
            (_, None) => {}
        }
        Ok(match outcome {
            Ok(Success { obstacle: Some(Obstacle { is_watched: false, .. }), .. }) => {
                Verdict::Unconverged
            }
            Ok(Success { pending: Ok(Steps { is_runnable: false, .. }), .. }) => Verdict::Settled,
            Ok(_) => Verdict::Unconverged,
            Err(Failure { is_permanent: true, .. }) => Verdict::FailedForGood,
            Err(_) => Verdict::Failed,
        })
    }

    pub(super) fn warn(&self, warnings: &[String]) {
        if !warnings.is_empty() {
            self.cx.publish(Event::warning("Apply", "PartiallyApplied", warnings.join("; ")));
        }
    }

    pub(super) async fn publish_events(&self) {
        let events = std::mem::take(&mut self.cx.0.wishes.lock().events);
        for event in events {
            let event = event.with_note(self.cx.clean(event.note()));
            self.shared.recorder.publish(&self.cx.reference(), &event).await;
        }
    }
}
