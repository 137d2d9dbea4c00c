//! What the rollout controller exports.

use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};
use trimtab_client::manager::label;
use trimtab_object::{conditions, conditions::Reason};
use trimtab_rollout::{
    api::{Available, Mode, Progressing},
    identity::ReleaseId,
    records::Records,
};

type Labels<const N: usize> = [(&'static str, String); N];

#[derive(Clone, Default)]
pub struct Metrics {
    rollouts: Family<Labels<1>, Counter>,
    repairs: Family<Labels<2>, Counter>,
    write_errors: Counter,
    available: Family<Labels<1>, Gauge>,
    progressed: Family<Labels<1>, Gauge>,
    pending: Family<Labels<1>, Gauge>,
    revision: Family<Labels<1>, Gauge>,
    observed: Family<Labels<1>, Gauge>,
}

impl Metrics {
    pub(crate) fn register(&self, registry: &mut Registry) {
        registry.register(
            "rollouts",
            "Rollouts that started, completed or stalled",
            self.rollouts.clone(),
        );
        registry.register(
            "drift_repairs",
            "Repairs, by kind and by the manager that caused them",
            self.repairs.clone(),
        );
        registry.register(
            "rollout_write_errors",
            "Writes to managed objects that failed",
            self.write_errors.clone(),
        );
        registry.register(
            "release_available",
            "Whether the release is available",
            self.available.clone(),
        );
        registry.register(
            "release_progressed",
            "Whether the release's template has rolled out",
            self.progressed.clone(),
        );
        registry.register(
            "release_pending_steps",
            "The release's steps that have not run",
            self.pending.clone(),
        );
        registry.register(
            "release_revision",
            "The release's newest active revision",
            self.revision.clone(),
        );
        registry.register(
            "release_observed",
            "Whether the release is in Observe mode",
            self.observed.clone(),
        );
    }

    /// Counts an event, if its reason is one of a rollout's.
    pub fn count(&self, reason: &str) {
        if let Some(event) = reason.strip_prefix("Rollout") {
            self.rollouts.get_or_create(&[("event", event.to_lowercase())]).inc();
        }
    }

    pub fn repaired(&self, kind: &str, manager: Option<&str>) {
        self.repairs
            .get_or_create(&[
                ("kind", label(kind)),
                ("manager", label(manager.unwrap_or_default())),
            ])
            .inc();
    }

    pub(crate) fn write_failed(&self) {
        self.write_errors.inc();
    }

    /// Sets the release's gauges, or removes them if it has no deployment with a status.
    pub fn observe(&self, release: &ReleaseId, records: &Records) {
        let labels = [("release", label(&release.to_string()))];
        let gauges =
            [&self.available, &self.progressed, &self.pending, &self.revision, &self.observed];
        let Some(status) =
            records.deployment.as_ref().and_then(|deployment| deployment.record.status.as_ref())
        else {
            return gauges.into_iter().for_each(|gauge| _ = gauge.remove(&labels));
        };
        let is = |type_, reason: &str| {
            conditions::find(&status.conditions, type_)
                .is_some_and(|condition| condition.reason == reason)
                .into()
        };
        let values = [
            is(Available::TYPE, Available::Available.as_str()),
            is(Progressing::TYPE, Progressing::NewClusterObjectSetProgressed.as_str()),
            status.pending_count.into(),
            status.revision.unwrap_or_default(),
            records
                .deployment
                .as_ref()
                .is_some_and(|deployment| deployment.record.spec.mode == Mode::Observe)
                .into(),
        ];
        gauges
            .into_iter()
            .zip(values)
            .for_each(|(gauge, value)| _ = gauge.get_or_create(&labels).set(value));
    }
}
