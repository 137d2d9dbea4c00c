//! The kit's items that are defined in internal crates keep the paths that its rustdoc shows.
//!
//! `cargo-semver-checks` takes such a re-export for a removal, so this stands in for it: it fails to
//! compile if one of them goes.

#![expect(unused_imports, reason = "the imports are the test")]

use trimtab_kit::{
    Backoff,
    api::{
        Call, Collection, ConnectArgs, ConnectError, Destination, Error, Event, Failures, Head,
        Health, HealthCheck, MetadataPatch, Query, RawObject, Reply, ResourceVersion,
        ensure_namespace, limit_in_flight, write_status,
    },
    conditions::{Condition, Converged, Reason, Truth, find, set, shorten, time},
    controls,
    events::{Event as _, Recorder},
    explain,
    external::{CREATE_PENDING, EXTERNAL_NAME, LAST_CREATED, SECRET_PENDING},
    lease::Lease,
    manager::{
        BindAddress, Context, Controller, Error as _, LogFormat, Manager, ManagerArgs, Watched,
        label,
    },
    provenance::{CREATED_BY, MODIFIED_BY, Traces, due},
    reasons, with_initial_status,
};
