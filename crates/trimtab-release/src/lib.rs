//! What people do to releases: apply, plan, inspect, roll back, pause and delete.
//!
//! While no controller holds the Lease, a call that changes a release drives it in this process.
//! There is no lock, so a call that was cut off is simply made again.
//!
//! A call names a cluster-wide release as `NAME`, and a namespaced one as `NAMESPACE/NAME`.
//!
//! # Layers
//!
//! A module uses only those that are listed before it.
//!
//! | Layer | Modules |
//! |---|---|
//! | What a call takes and reports | `leader` (who holds the Lease), `status` with `state` (that in one word), `planned` (a stack's precondition), `call` (flags, progress and errors), `diagnose` (why Pods are not ready) |
//! | Opening a release | `session` (one release's records and Lease), `releases` (opens sessions), `stored` (values, rules and earlier revisions), `synced` (whether a sync holds it) |
//! | Comparing objects | `diff`, `conceal` |
//! | The parts of a change | `intent` (the deployment to store), `survey` (the planner on the live cluster), `preview` (its steps, with dry runs), `check`, `follow` |
//! | The commands | `delete`, `apply`, `plan`, `import`, `handover`, `control`, `test_hooks`, `read`, `monitor` |
//!
//! Each command is a public method of [`Releases`], in the module that does its work. Modules import
//! from each other by full paths, so that the imports show the layers. The re-exports here are for other
//! crates.
//!
//! This crate is internal, and may change in any release.

#![allow(missing_docs, reason = "only trimtab's own crates use this one")]

mod apply;
mod call;
pub mod check;
mod conceal;
mod control;
mod delete;
mod diagnose;
mod diff;
mod follow;
pub mod handover;
mod import;
mod intent;
mod leader;
pub mod monitor;
mod plan;
mod planned;
mod preview;
mod read;
mod releases;
mod session;
mod state;
mod status;
mod stored;
mod survey;
mod synced;
mod test_hooks;

pub use trimtab_rollout::{identity::ApiScope, planner::Verb};

pub use self::{
    apply::{
        chart::{Pinned, Renewal, StackChart},
        stages::{Checked, Committed, Prepared},
    },
    call::{Doing, Ending, Error, Flags, Listener, Progress},
    check::{TO_ALLOW, permit},
    delete::{Deletion, Guarding, Hooks, Objects, TO_KEEP},
    diff::{
        Difference, FieldChange,
        effects::{Effects, ImageChange},
    },
    import::{
        gitops,
        letting_go::{Predecessor, Writing},
        rename::Rename,
        retire::HelmRecords,
    },
    intent::Intent,
    plan::{
        offline::plan_against,
        saved::{Contents as SavedContents, SavedPlan, seal, unseal},
    },
    planned::Planned,
    preview::{PlannedChange, Preview},
    read::{
        finding::ReleaseList,
        footprint::{Claim, Listing, Listings, listings},
        history::Secrets,
    },
    releases::{Releases, resolve::Resolved},
    session::{
        crds::is_downgrade,
        limit::{Limit, Wait},
    },
    state::{Assessment, Category, RevisionState, State},
    status::{Cause, DataGuard, ObjectName, RevisionStatus, Status},
    stored::helm::{HelmHistory, HelmRelease},
    synced::ActiveSync,
    test_hooks::{TestOutcome, TestResult},
};
