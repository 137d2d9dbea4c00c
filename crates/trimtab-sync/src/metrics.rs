//! What syncs export, besides what the kit does for any resource.

use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};
use trimtab_kit::Name;

use crate::api::{ReleaseState, Stalled, SyncReport, SyncState};

const GAUGES: [(&str, &str); 3] = [
    ("stalled", "Whether the sync has failed, or holds a loss or a prune of most releases"),
    ("unreachable", "Whether the sync's last poll of its repository has failed"),
    (
        "rolled_back_releases",
        "The sync's releases that differ from git because someone has rolled them back",
    ),
];

#[derive(Clone, Default)]
pub(crate) struct Metrics {
    renderings: Counter,
    report_failures: Counter,
    gauges: [Family<[(&'static str, String); 2], Gauge>; GAUGES.len()],
}

impl Metrics {
    pub(crate) fn register(&self, registry: &mut Registry) {
        registry.register(
            "renderings",
            "Releases that were rendered because their input had changed",
            self.renderings.clone(),
        );
        registry.register(
            "report_failures",
            "Commit statuses and chat messages that were not delivered",
            self.report_failures.clone(),
        );
        for ((name, help), gauge) in GAUGES.iter().zip(&self.gauges) {
            registry.register(*name, *help, gauge.clone());
        }
    }

    pub(crate) fn rendered(&self, releases: usize) {
        self.renderings.inc_by(releases as u64);
    }

    pub(crate) fn report_failed(&self) {
        self.report_failures.inc();
    }

    pub(crate) fn observe(&self, name: &Name, report: &SyncReport) {
        let rolled_back =
            report.releases.iter().filter(|release| release.state == ReleaseState::RolledBack);
        let values = [
            i64::from(report.stalled() == Stalled::Stuck),
            i64::from(report.state == Some(SyncState::Unreachable)),
            rolled_back.count().try_into().unwrap_or(i64::MAX),
        ];
        for (gauge, value) in self.gauges.iter().zip(values) {
            gauge.get_or_create(&name.labels()).set(value);
        }
    }

    pub(crate) fn forget(&self, name: &Name) {
        for gauge in &self.gauges {
            gauge.remove(&name.labels());
        }
    }
}
