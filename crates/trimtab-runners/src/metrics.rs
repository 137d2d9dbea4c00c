//! What pools export, beside the kit's metrics.

use std::time::Duration;

use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};
use trimtab_kit::Name;

use crate::api::{Counts, Reason};

const GAUGES: [(&str, &str); 4] = [
    ("waiting_jobs", "The jobs that the pool could run now"),
    ("starting", "The pool's runners whose Pods are not running yet"),
    ("idle", "The pool's runners that wait for a job"),
    ("busy", "The pool's runners that have a job"),
];

#[derive(Clone)]
pub(crate) struct Metrics {
    gauges: [Family<[(&'static str, String); 2], Gauge>; GAUGES.len()],
    destroyed: Family<[(&'static str, String); 1], Counter>,
    time_to_pod: Histogram,
}

impl Default for Metrics {
    fn default() -> Self {
        let (gauges, destroyed) = Default::default();
        Self { gauges, destroyed, time_to_pod: Histogram::new(exponential_buckets(0.05, 3.0, 11)) }
    }
}

impl Metrics {
    pub(crate) fn register(&self, registry: &mut Registry) {
        for ((name, help), gauge) in GAUGES.iter().zip(&self.gauges) {
            registry.register(*name, *help, gauge.clone());
        }
        registry.register(
            "destroyed",
            "Runners that were removed, by reason",
            self.destroyed.clone(),
        );
        registry.register(
            "time_to_pod_seconds",
            "From first seeing a job to making a Pod for it",
            self.time_to_pod.clone(),
        );
    }

    pub(crate) fn observe(&self, pool: &Name, counts: &Counts) {
        for (gauge, count) in
            self.gauges.iter().zip([counts.waiting_jobs, counts.starting, counts.idle, counts.busy])
        {
            gauge.get_or_create(&pool.labels()).set(count.unwrap_or_default().into());
        }
    }

    pub(crate) fn destroyed(&self, reason: Reason) {
        self.destroyed.get_or_create(&[("reason", format!("{reason:?}"))]).inc();
    }

    pub(crate) fn served(&self, waited: Duration) {
        self.time_to_pod.observe(waited.as_secs_f64());
    }

    pub(crate) fn forget(&self, pool: &Name) {
        for gauge in &self.gauges {
            gauge.remove(&pool.labels());
        }
    }
}
