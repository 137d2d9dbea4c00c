//! A child as its author lists it, or as it was last written.

use std::{collections::HashSet, sync::Arc};

use serde_json::{Value, json};
use trimtab_object::{
    digest::Digest,
    json::{Fields, map_at},
    key::{GroupKind, Key},
    kinds::Contains,
    manifest::{Manifest, describe},
    names::mark,
};
use trimtab_plan::StepId;

use super::{
    CONTROLLER, Children, OWNER, Parent,
    custody::{KEPT_FOR, Stay},
};
use crate::{Child, Name, Permanent};

/// An annotation: the manifest that the child was written from. A repair goes back to that while the
/// child's next manifest is held, or is not known.
pub(super) const LAST_APPLIED: &str = "trimtab.dev/last-applied";
/// A quarter of what all of an object's annotations may hold.
const LAST_APPLIED_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub(super) struct Listed {
    pub(super) key: Key,
    /// The author's manifest, with none of the operator's marks.
    pub(super) plain: Arc<Manifest>,
    /// The digest that it was written with, if this is not the author's word but a memory.
    pub(super) written_as: Option<Digest>,
    pub(super) id: Option<StepId>,
    pub(super) after: Vec<StepId>,
    pub(super) once_for: Option<String>,
}

impl Listed {
    pub(super) fn written(key: Key, plain: Arc<Manifest>, digest: Digest) -> Self {
        Self { key, plain, written_as: Some(digest), id: None, after: Vec::new(), once_for: None }
    }

    /// What a live child says that it was written from.
    pub(super) fn on(key: &Key, live: &Value) -> Option<Self> {
        let object = serde_json::from_str(live.annotation(LAST_APPLIED)?).ok()?;
        let plain = Manifest::new(object, &mut Vec::new()).ok()?;
        let is_of_it = plain.kind == *key.kind()
            && plain.name == key.name()
            && live["apiVersion"] == *plain.api_version;
        let digest = live.annotation(mark::DIGEST)?.parse().ok()?;
        (is_of_it && may_carry_itself(&plain))
            .then(|| Self::written(key.clone(), Arc::new(plain), digest))
    }

    pub(super) fn object(&self) -> Value {
        self.plain.object(self.key.namespace())
    }
}

/// Whether the manifest goes in [`LAST_APPLIED`]. A Secret's values must not, and a role that its
/// editor has forged there would be written with the operator's rights.
pub(super) fn may_carry_itself(plain: &Manifest) -> bool {
    let rules = plain.rules;
    rules.secret_field.is_none()
        && !rules.grants_rights
        && !plain.runs_once
        && plain.size() <= LAST_APPLIED_BYTES
}

impl Children {
    /// Checks all that can be checked with no request.
    pub(super) fn check(
        &self,
        parent: &Name,
        children: &[Child],
    ) -> Result<Vec<Listed>, Permanent> {
        let mut keys = HashSet::new();
        let mut check = |child: &Child| {
            let plain = Manifest::new(child.object.clone(), &mut Vec::new())
                .map_err(|why| why.to_string())?;
            let key = self.key(parent, &child.object)?;
            if !keys.insert(key.clone()) {
                return Err("it is listed twice".to_owned());
            }
            if !child.object.at("metadata.ownerReferences").is_null() {
                return Err("metadata.ownerReferences: is for the operator to set".to_owned());
            }
            if child.once_for.is_some() && !plain.runs_once {
                return Err("`once_for` is for a Job, or a Pod that runs to an end".to_owned());
            }
            let (after, once_for) = (child.after.clone(), child.once_for.clone());
            Ok(Listed {
                key,
                plain: Arc::new(plain),
                written_as: None,
                id: Some(child.into()),
                after,
                once_for,
            })
        };
        let named = |child| {
            check(child)
                .map_err(|why| Permanent::new(format!("{}: {why}", describe(&child.object))))
        };
        children.iter().map(named).collect()
    }

    fn key(&self, parent: &Name, object: &Value) -> Result<Key, String> {
        let kind = GroupKind::of(object);
        let owned = self.kind(&kind)?;
        if object["apiVersion"] != owned.resource.api_version {
            return Err(format!(
                "apiVersion: the operator watches it in {}",
                owned.resource.api_version
            ));
        }
        let own = Some(object.text("metadata.namespace")).filter(|namespace| !namespace.is_empty());
        let namespace = match (own.or(parent.namespace.as_deref()), self.namespace.as_deref()) {
            _ if !owned.is_namespaced => None,
            (None, _) => return Err("metadata.namespace: is missing".to_owned()),
            (Some(own), Some(watched)) if own != watched => {
                return Err(format!("metadata.namespace: only {watched} is watched"));
            }
            (namespace, _) => namespace,
        };
        Ok(Key::new(kind, namespace, object.text("metadata.name")))
    }

    /// The child with the operator's marks, and with an owner reference if `is_collected`.
    pub(super) fn manifest(
        &self,
        parent: &Parent<'_>,
        listed: &Listed,
        stay: Option<&Stay>,
        is_collected: bool,
    ) -> Result<Manifest, String> {
        let mut object = listed.object();
        let labels = map_at(&mut object, &["metadata", "labels"]);
        labels.insert(CONTROLLER.to_owned(), self.controller.into());
        labels.insert(OWNER.to_owned(), self.owner(parent.name).into());
        if let Some(holders) = stay.and_then(Stay::kept_for) {
            map_at(&mut object, &["metadata", "annotations"])
                .insert(KEPT_FOR.to_owned(), holders.into());
        }
        if is_collected {
            object["metadata"]["ownerReferences"] = json!([{
                "apiVersion": self.parents.api_version,
                "kind": self.parents.kind,
                "name": parent.name.name,
                "uid": parent.uid,
                "controller": true,
                "blockOwnerDeletion": true,
            }]);
        }
        let mut manifest =
            Manifest::new(object, &mut Vec::new()).map_err(|invalid| invalid.to_string())?;
        manifest.digest = listed.written_as.unwrap_or_else(|| manifest.digest_of_managed_fields());
        Ok(manifest)
    }
}

/// Whether the garbage collector may delete a child along with its resource. It would not look at
/// what a Namespace or a CRD holds, or at the claims that a custom resource owns.
pub(super) fn may_be_collected(
    parent: &Parent<'_>,
    plain: &Manifest,
    stays: bool,
    is_guarded: bool,
) -> bool {
    let needs_a_look = matches!(plain.rules.contains, Contains::Namespace | Contains::Instances)
        || is_guarded && !plain.rules.built_in;
    !(stays || needs_a_look || parent.permit.never_removes())
}
