//! From the children that an author lists, and the cache, to a verdict on each.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::Instant;
use trimtab_client::objects::lists::{Memo, inquiry};
use trimtab_object::{
    catalog::Served,
    json::{Fields, map_at},
    key::{GroupKind, Key},
    kinds::{self, Contains},
    live::{self, Owner, Target, Verdict},
    manifest::{KeepMark, Manifest, describe},
    names::control,
};
use trimtab_plan::{Action, BoxError, Policy};

use super::{
    CONTROLLER, Children, OWNER, OwnedKind, Parent,
    cache::key_of,
    decide::{Live, Subject, Writes},
};
use crate::{
    Child, Name, Permanent,
    api::{Collection, RawObject},
};

/// Whether a manifest, or a live object, says that it is not to be deleted. A policy that cannot be
/// read was not meant to allow that.
fn stays(key: &Key, object: &Value) -> bool {
    let allows_deleting =
        |text: &str| text.trim().parse().is_ok_and(|policy: Policy| policy.allows(Action::Delete));
    !KeepMark::on(object).is_empty()
        || object.annotation(control::SHARED).is_some_and(|value| value.trim() != "false")
        || !object.annotation(control::MANAGEMENT_POLICY).is_none_or(allows_deleting)
        || (kinds::of(key.kind()).permanent)(key.name())
}

pub(super) fn is_reference_to(uid: &str, reference: &Value) -> bool {
    reference["uid"] == uid
}

impl OwnedKind {
    /// Decodes an object and adds its `apiVersion` and `kind`, which neither an item of a list nor
    /// bare metadata has.
    fn decode(&self, object: &RawObject) -> Value {
        let mut object = object.decode().unwrap_or_default();
        let top = map_at(&mut object, &[]);
        top.insert("apiVersion".to_owned(), self.resource.api_version.clone().into());
        top.insert("kind".to_owned(), self.resource.kind.clone().into());
        object
    }
}

impl Children {
    pub(super) fn kind(&self, kind: &GroupKind) -> Result<&OwnedKind, String> {
        let undeclared =
            || format!("the operator does not declare the kind {kind} with `Operator::owns`");
        self.kinds.get(kind).ok_or_else(undeclared)
    }

    pub(super) async fn served(&self, kind: &GroupKind) -> Result<Served, BoxError> {
        for since in [None, Some(Instant::now())] {
            if let Some(served) = self.discovery.catalog(since).await?.get(kind) {
                return Ok(served.clone());
            }
        }
        Err(format!("the cluster does not serve the kind {kind}. Is its CRD installed?").into())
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

    /// The child, with its labels, and with an owner reference if the garbage collector can do the job.
    fn manifest(
        &self,
        parent: &Parent<'_>,
        key: &Key,
        mut object: Value,
        stays: bool,
    ) -> Result<Manifest, String> {
        if !object.at("metadata.ownerReferences").is_null() {
            return Err("metadata.ownerReferences: is for the operator to set".to_owned());
        }
        let labels = map_at(&mut object, &["metadata", "labels"]);
        labels.insert(CONTROLLER.to_owned(), self.controller.into());
        labels.insert(OWNER.to_owned(), self.owner(parent.name).into());
        let can_refer =
            parent.name.namespace.as_deref().is_none_or(|own| key.namespace() == Some(own));
        // The garbage collector would not look at what a Namespace or a CRD holds.
        let needs_guard =
            matches!(kinds::of(key.kind()).contains, Contains::Namespace | Contains::Instances);
        if can_refer && !(stays || needs_guard || parent.permit.never_removes()) {
            object["metadata"]["ownerReferences"] = json!([{
                "apiVersion": self.parents.api_version,
                "kind": self.parents.kind,
                "name": parent.name.name,
                "uid": parent.uid,
                "controller": true,
                "blockOwnerDeletion": true,
            }]);
        }
        Manifest::new(object, &mut Vec::new()).map_err(|invalid| invalid.to_string())
    }

    /// The children that are wanted, in their order, and those that are left over. Only a child that
    /// the cache lacks is read.
    pub(super) async fn survey(
        &self,
        parent: &Parent<'_>,
        children: &[Child],
        writes: &HashMap<Key, Writes>,
    ) -> Result<(Vec<Subject>, Vec<Subject>), BoxError> {
        let mut cached = {
            let cache = self.cache.lock();
            cache.problem().map_or(Ok(()), Err)?;
            cache.of(&self.owner(parent.name))
        };
        let (mut wanted, mut keys, mut memo) = (Vec::new(), HashSet::new(), Memo::default());
        for Child { object, .. } in children {
            let invalid = |why: String| Permanent::new(format!("{}: {why}", describe(object)));
            // The plainest errors come first.
            Manifest::new(object.clone(), &mut Vec::new())
                .map_err(|why| invalid(why.to_string()))?;
            let key = self.key(parent.name, object).map_err(invalid)?;
            if !keys.insert(key.clone()) {
                return Err(invalid("it is listed twice".to_owned()).into());
            }
            let (kind, served) = (self.kind(key.kind())?, self.served(key.kind()).await?);
            let found = match cached.remove(&key) {
                Some(found) => Some(found),
                None => self
                    .read(kind, &key)
                    .await
                    .map_err(|why| format!("cannot read {key}: {why}"))?,
            };
            let found = found.map(|raw| kind.decode(&raw));
            let stays = stays(&key, object) || found.as_ref().is_some_and(|live| stays(&key, live));
            let manifest = self.manifest(parent, &key, object.clone(), stays).map_err(invalid)?;
            let mut live = found.map(|object| self.live(parent, object, &manifest, &served));
            if let Some(Live { object, verdict, is_followed, .. }) = &mut live {
                memo.yield_to_autoscaler(&self.client, &key, verdict)
                    .await
                    .map_err(|why| format!("{key}: {why}"))?;
                writes.get(&key).inspect(|writes| writes.repairs.excuse(verdict));
                if let Some(inquiry) = inquiry(&key, object, verdict) {
                    *is_followed &=
                        memo.inquire(&self.client, &inquiry, None, object, verdict).await;
                }
            }
            wanted.push(Subject { key, manifest: Arc::new(manifest), live, stays });
        }
        Ok((wanted, self.leftovers(parent, cached).await?))
    }

    async fn read(
        &self,
        kind: &OwnedKind,
        key: &Key,
    ) -> Result<Option<RawObject>, crate::api::Error> {
        let get = Collection::new(&kind.resource, key.namespace()).get(key.name());
        let get = if kind.is_whole { get } else { get.metadata_only() };
        get.send_opt(&self.client).await?.map(|reply| reply.object()).transpose()
    }

    /// All of a resource's children, past the cache.
    pub(super) async fn list(&self, parent: &Parent<'_>) -> Result<Vec<Subject>, BoxError> {
        let mut all = Vec::new();
        for (kind, owned) in &self.kinds {
            let query = self.query(owned, &format!(",{OWNER}={}", self.owner(parent.name)));
            match query
                .for_each(&self.client, |object| all.push((key_of(kind, &object), object)))
                .await
            {
                Err(error) if !error.is_not_found() => {
                    return Err(format!("cannot list the children of kind {kind}: {error}").into());
                }
                _ => {}
            }
        }
        all.sort_by(|(a, _), (b, _)| a.cmp(b));
        self.leftovers(parent, all).await
    }

    /// Whether the garbage collector would delete a child along with the resource, if that is known.
    pub(in crate::operator) fn would_be_collected(&self, parent: &Parent<'_>) -> Option<bool> {
        let cache = self.cache.lock();
        let refers = |child: RawObject| {
            let child: Value = child.decode().unwrap_or_default();
            child
                .items("metadata.ownerReferences")
                .iter()
                .any(|reference| is_reference_to(parent.uid, reference))
        };
        cache
            .problem()
            .is_none()
            .then(|| cache.of(&self.owner(parent.name)).into_values().any(refers))
    }

    async fn leftovers(
        &self,
        parent: &Parent<'_>,
        objects: impl IntoIterator<Item = (Key, RawObject)>,
    ) -> Result<Vec<Subject>, BoxError> {
        let mut leftovers = Vec::new();
        for (key, object) in objects {
            let object = self.kind(key.kind())?.decode(&object);
            let bare = json!({"apiVersion": object["apiVersion"], "kind": object["kind"], "metadata": {"name": key.name()}});
            let manifest = Arc::new(Manifest::new(bare, &mut Vec::new())?);
            let stays = stays(&key, &object);
            let live = self.live(parent, object, &manifest, &self.served(key.kind()).await?);
            // A copy that someone has made of a child has its labels, and was not written by us.
            if live.verdict.has_our_entry {
                leftovers.push(Subject { key, manifest, live: Some(live), stays });
            }
        }
        Ok(leftovers)
    }

    pub(super) fn judge(
        &self,
        owner: &str,
        object: &Value,
        manifest: &Manifest,
        served: &Served,
    ) -> Verdict {
        let owner = Owner { label: OWNER, name: owner, field_manager: &self.field_manager };
        let is_whole = manifest.rules.readiness.is_some();
        live::judge(
            object,
            is_whole,
            &[Target { manifest, checks: None }],
            served,
            owner,
            Timestamp::now(),
        )
    }

    fn live(
        &self,
        parent: &Parent<'_>,
        object: Value,
        manifest: &Manifest,
        served: &Served,
    ) -> Live {
        let owner = self.owner(parent.name);
        let is_labelled = object.label(OWNER) == Some(&owner);
        let references = object.items("metadata.ownerReferences");
        let is_ours = match references.iter().find(|reference| reference["controller"] == true) {
            Some(controller) if is_reference_to(parent.uid, controller) => true,
            // An earlier resource of this name controlled the child, as before a restore.
            Some(controller) => {
                is_labelled
                    && controller["kind"] == self.parents.kind
                    && controller["name"] == parent.name.name
            }
            None => is_labelled,
        };
        Live {
            verdict: self.judge(&owner, &object, manifest, served),
            is_ours,
            is_followed: is_labelled && object.label(CONTROLLER) == Some(self.controller),
            has_reference: references
                .iter()
                .any(|reference| is_reference_to(parent.uid, reference)),
            object,
        }
    }
}
