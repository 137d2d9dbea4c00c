//! The delays that are too long for a test to wait out, in one table.
//!
//! A debug build of the program lets a test [`replace`] them as it starts. They never change after
//! that, so the functions that read them stay pure.

use std::{collections::BTreeMap, sync::OnceLock, time::Duration};

use serde::{Deserialize, Serialize};

/// The environment variable from which a debug build of the program reads [`Replacements`], as JSON.
pub const VARIABLE: &str = "TRIMTAB_TEST_DELAYS";

/// The length of each delay that is not to have its usual one.
pub type Replacements = BTreeMap<Delay, Duration>;

static REPLACEMENTS: OnceLock<Replacements> = OnceLock::new();

/// Something that trimtab waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Delay {
    /// How long a custom resource's controller has to give it a first status.
    FirstStatus,
    /// How long a controller has, after a write, to take back a failure that it reported before it.
    EarlierFailure,
    /// How long the driver that has announced a Job is given to create it, since it may still be alive.
    AnnouncedJob,
    /// How long a new webhook waits for its backend. It cannot wait for ever: some backends become
    /// ready only once their configuration exists.
    WebhookBackend,
    /// The unit of `progressDeadlineMinutes`.
    DeadlineMinute,
    /// How long a status may be out of date while there are changes to make.
    StatusWhileBusy,
    /// How long the same holds while a command drives the release, and shows the progress itself.
    StatusInCommand,
    /// How long the first list of a kind may take before the other kinds go on without it.
    FirstList,
    /// How long a release stays without a driver after its driver has panicked.
    DriverRestart,
    /// How long a renewal of a Lease lasts.
    Lease,
    /// How long the server is asked to keep a watch open.
    Watch,
    /// How late the server may be in ending a watch, before the watch counts as dead.
    WatchEnd,
    /// How long the server has to open a watch.
    WatchStart,
    /// How long a request waits for its answer to begin. Nothing else shows that a connection is dead.
    Silence,
    /// How long a request may take in all. It is above the API server's own limit of 60 s, so that
    /// the server's answer comes first.
    Request,
    /// How long the API server may take to use a CRD that has just been upgraded.
    CrdUpgrade,
    /// How long a rollout makes no progress before a command looks for the cause, and looks again.
    Diagnosis,
    /// With `--fail-fast`, how long a problem may stand whose outlook is poor.
    PoorOutlook,
    /// With `--fail-fast`, how long a problem may stand that may pass by itself.
    PassingProblem,
    /// How long a deleted resource waits for a Secret that has gone with its namespace.
    LostSecret,
}

impl Delay {
    /// How long the delay is in this process.
    pub fn length(self) -> Duration {
        let replacement = REPLACEMENTS.get().and_then(|replacements| replacements.get(&self));
        replacement.copied().unwrap_or(Duration::from_secs(self.usual_seconds()))
    }

    fn usual_seconds(self) -> u64 {
        match self {
            Self::FirstStatus => 10,
            Self::EarlierFailure => 30,
            Self::AnnouncedJob => 10,
            Self::WebhookBackend => 20,
            Self::DeadlineMinute => 60,
            Self::StatusWhileBusy | Self::StatusInCommand => 4,
            Self::FirstList => 15,
            Self::DriverRestart => 10,
            Self::Lease => 15,
            Self::Watch => 40,
            Self::WatchEnd => 10,
            Self::WatchStart => 20,
            Self::Silence => 45,
            Self::Request => 70,
            Self::CrdUpgrade => 10,
            Self::Diagnosis => 3,
            Self::PoorOutlook => 15,
            Self::PassingProblem | Self::LostSecret => 30,
        }
    }
}

/// Gives these delays other lengths for the rest of the process. Only the first call counts.
pub fn replace(replacements: Replacements) {
    REPLACEMENTS.get_or_init(|| replacements);
}
