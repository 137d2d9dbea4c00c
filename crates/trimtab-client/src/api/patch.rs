//! The writes that a controller makes to its own resources.
//!
//! Each carries the `resourceVersion` that was read, so it fails with a conflict rather than undo
//! what someone else wrote in between.

use k8s_openapi::api::core::v1::Namespace;
use kube::{Client, core::ObjectMeta};
use serde::Serialize;
use serde_json::{Value, json};

use super::{Call, Collection, Error};

/// Replaces the whole status of the object that `metadata` describes.
pub fn write_status(
    collection: &Collection,
    metadata: &ObjectMeta,
    status: &impl Serialize,
) -> Call {
    let operations = json!([
        {"op": "replace", "path": "/metadata/resourceVersion", "value": metadata.resource_version},
        {"op": "add", "path": "/status", "value": status},
    ]);
    collection
        .patch(metadata.name.as_deref().unwrap_or_default(), &operations)
        .subresource("status")
}

/// A change to an object's finalizers and annotations, which leaves other people's alone.
#[derive(Debug)]
#[must_use]
pub struct MetadataPatch<'a> {
    old: &'a ObjectMeta,
    finalizers: Option<Vec<String>>,
    annotations: serde_json::Map<String, Value>,
}

impl<'a> MetadataPatch<'a> {
    /// No change yet to the object that `metadata` describes.
    pub fn new(metadata: &'a ObjectMeta) -> Self {
        Self { old: metadata, finalizers: None, annotations: serde_json::Map::new() }
    }

    /// Makes `finalizer` present or absent.
    pub fn finalizer(mut self, finalizer: &str, present: bool) -> Self {
        let current = self.finalizers.as_ref().or(self.old.finalizers.as_ref());
        let mut finalizers = current.cloned().unwrap_or_default();
        if finalizers.iter().any(|name| name == finalizer) != present {
            finalizers.retain(|name| name != finalizer);
            finalizers.extend(present.then(|| finalizer.to_owned()));
            self.finalizers = Some(finalizers);
        }
        self
    }

    /// Sets or removes an annotation.
    pub fn annotation(mut self, key: &str, value: Option<&str>) -> Self {
        let old = self.old.annotations.as_ref().and_then(|annotations| annotations.get(key));
        if old.map(String::as_str) != value {
            self.annotations.insert(key.to_owned(), value.into());
        }
        self
    }

    /// The merge patch, unless the object is as wanted already.
    pub fn json(self) -> Option<Value> {
        if self.finalizers.is_none() && self.annotations.is_empty() {
            return None;
        }
        let mut metadata =
            json!({"resourceVersion": self.old.resource_version, "annotations": self.annotations});
        if let Some(finalizers) = self.finalizers {
            metadata["finalizers"] = finalizers.into();
        }
        Some(json!({"metadata": metadata}))
    }
}

/// Creates a namespace if it is missing.
pub async fn ensure_namespace(client: &Client, name: &str) -> Result<(), Error> {
    let namespaces = Collection::of::<Namespace>(None);
    if namespaces.get(name).metadata_only().send_opt(client).await?.is_some() {
        return Ok(());
    }
    match namespaces.create(&json!({"metadata": {"name": name}})).send(client).await {
        Err(error) if !error.is_conflict() => Err(error),
        _ => Ok(()),
    }
}
