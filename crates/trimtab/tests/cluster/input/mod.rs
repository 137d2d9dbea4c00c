//! Reading manifests.

mod files;
mod kustomize;
mod manifests;
