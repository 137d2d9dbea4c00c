//! Reading manifests, and refusing input that is past a limit.

mod files;
mod kustomize;
mod limits;
mod manifests;
