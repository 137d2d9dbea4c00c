//! Situations that break other deployment tools. Each test is one kind of fault, and tries more
//! than one example where there is one. `docs/behaviour.md` says what users see of them.

mod changes;
mod charts;
mod claims;
mod connecting;
mod crds;
mod deleting;
mod gates;
mod import;
mod input;
mod jobs;
mod keeping;
mod limits;
mod permission;
mod readiness;
mod recovery;
mod reporting;
mod rollbacks;
mod sharing;
mod truth;
mod versions;
