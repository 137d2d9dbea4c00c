//! What an operator exports, for the controller and for each resource.

use std::time::Duration;

use jiff::Timestamp;
use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use super::{Name, Ready, Status};
use crate::{
    conditions::{self, Converged, Reason, Truth},
    manager::label,
};

const GAUGES: [(&str, &str); 5] = [
    ("ready", "Whether the resource's last reconcile succeeded"),
    ("converged", "Whether the resource has no pending step"),
    ("pending_steps", "The resource's steps that have not run"),
    ("last_plan_timestamp_seconds", "When the resource was last planned"),
    ("last_apply_timestamp_seconds", "When one of the resource's steps last ran"),
];

#[derive(Clone)]
pub(super) struct Metrics {
    reconciles: Counter,
    errors: Counter,
    duration: Histogram,
    gauges: [Family<[(&'static str, String); 2], Gauge>; GAUGES.len()],
}

impl Name {
    /// The labels `namespace` and `name`, for a metric of one resource.
    pub fn labels(&self) -> [(&'static str, String); 2] {
        [
            ("namespace", label(self.namespace.as_deref().unwrap_or_default())),
            ("name", label(&self.name)),
        ]
    }
}

impl Metrics {
    pub(super) fn new() -> Self {
        let (reconciles, errors, gauges) = Default::default();
        Self {
            reconciles,
            errors,
            gauges,
            duration: Histogram::new(exponential_buckets(0.005, 3.0, 10)),
        }
    }

    pub(super) fn register(&self, registry: &mut Registry) {
        registry.register("reconciles", "Reconciles", self.reconciles.clone());
        registry.register("reconcile_errors", "Reconciles that failed", self.errors.clone());
        registry.register(
            "reconcile_duration_seconds",
            "How long reconciles took",
            self.duration.clone(),
        );
        for ((name, help), gauge) in GAUGES.iter().zip(&self.gauges) {
            registry.register(*name, *help, gauge.clone());
        }
    }

    pub(super) fn reconciled(&self, duration: Duration, has_failed: bool) {
        self.reconciles.inc();
        self.errors.inc_by(has_failed.into());
        self.duration.observe(duration.as_secs_f64());
    }

    pub(super) fn observe(&self, name: &Name, status: &Status, was_planned: bool) {
        let is = |type_| {
            conditions::find(&status.conditions, type_)
                .is_some_and(|condition| condition.status == Truth::True.as_str())
        };
        let planned = if was_planned {
            Some(Timestamp::now())
        } else {
            status.last_planned_time.as_ref().map(|time| time.0)
        };
        let values = [
            Some(is(Ready::TYPE).into()),
            Some(is(Converged::TYPE).into()),
            status.pending_count.map(i64::from),
            planned.map(|time| time.as_second()),
            status.last_applied_time.as_ref().map(|time| time.0.as_second()),
        ];
        for (gauge, value) in self.gauges.iter().zip(values) {
            match value {
                Some(value) => _ = gauge.get_or_create(&name.labels()).set(value),
                None => _ = gauge.remove(&name.labels()),
            }
        }
    }

    pub(super) fn forget(&self, name: &Name) {
        for gauge in &self.gauges {
            gauge.remove(&name.labels());
        }
    }
}
