//! From the children that are wanted, and the cache, to a verdict on each.

use std::{
    collections::{BTreeMap, HashMap},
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
    live::{self, Owner, Target, Verdict},
    manifest::Manifest,
};

use super::{
    CONTROLLER, Children, OWNER, OwnedKind, Parent,
    cache::key_of,
    custody::{self, Member, Stay},
    decide::{Live, Subject, Writes},
    listed::{Listed, may_be_collected},
};
use crate::api::{Collection, RawObject};

pub(super) fn is_reference_to(uid: &str, reference: &Value) -> bool {
    reference["uid"] == uid
}

impl OwnedKind {
    /// Decodes an object and adds its `apiVersion` and `kind`, which neither an item of a list nor
    /// bare metadata has.
    pub(super) fn decode(&self, object: &RawObject) -> Value {
        let mut object = object.decode().unwrap_or_default();
        let top = map_at(&mut object, &[]);
        top.insert("apiVersion".to_owned(), self.resource.api_version.clone().into());
        top.insert("kind".to_owned(), self.resource.kind.clone().into());
        object
    }
}

/// One resource's children. An error says why one of them could not be judged.
pub(super) struct Survey {
    /// In the order in which they were listed.
    pub(super) wanted: Vec<Result<Subject, String>>,
    pub(super) leftovers: Vec<Result<Subject, String>>,
}

/// Whether a child stays, and whether the data guard is on for it.
#[derive(Clone)]
pub(super) struct Keeping {
    pub(super) stay: Option<Stay>,
    pub(super) is_guarded: bool,
}

impl Children {
    pub(super) fn kind(&self, kind: &GroupKind) -> Result<&OwnedKind, String> {
        let undeclared =
            || format!("the operator does not declare the kind {kind} with `Operator::owns`");
        self.kinds.get(kind).ok_or_else(undeclared)
    }

    async fn served(&self, kind: &GroupKind) -> Result<Served, String> {
        for since in [None, Some(Instant::now())] {
            let catalog = self.discovery.catalog(since).await.map_err(|error| error.to_string())?;
            if let Some(served) = catalog.get(kind) {
                return Ok(served.clone());
            }
        }
        Err(format!("the cluster does not serve the kind {kind}. Is its CRD installed?"))
    }

    fn decoded(&self, objects: impl IntoIterator<Item = (Key, RawObject)>) -> BTreeMap<Key, Value> {
        let decode = |(key, object): (Key, RawObject)| {
            let object = self.kinds.get(key.kind())?.decode(&object);
            Some((key, object))
        };
        objects.into_iter().filter_map(decode).collect()
    }

    /// All that has a resource's label, by the cache.
    pub(super) fn labelled(&self, parent: &Parent<'_>) -> BTreeMap<Key, Value> {
        let cached = self.cache.lock().of(&self.owner(parent.name));
        self.decoded(cached)
    }

    /// The same, past the cache.
    pub(super) async fn list(&self, parent: &Parent<'_>) -> Result<BTreeMap<Key, Value>, String> {
        let mut all = Vec::new();
        for (kind, owned) in &self.kinds {
            let query = self.query(owned, &format!(",{OWNER}={}", self.owner(parent.name)));
            match query
                .for_each(&self.client, |object| all.push((key_of(kind, &object), object)))
                .await
            {
                Err(error) if !error.is_not_found() => {
                    return Err(format!("cannot list the children of kind {kind}: {error}"));
                }
                _ => {}
            }
        }
        Ok(self.decoded(all))
    }

    /// Adds the children that an earlier operator has left, and that have no label yet.
    pub(super) async fn add_inherited(
        &self,
        parent: &Parent<'_>,
        children: &mut BTreeMap<Key, Value>,
    ) -> Result<(), String> {
        for id in &parent.facts.inherited {
            let [kind, namespace, name] = Vec::from_iter(id.splitn(3, '/'))[..] else { continue };
            let Some(kind) = self.kinds.keys().find(|owned| owned.to_string() == kind) else {
                continue;
            };
            let key = Key::new(
                kind.clone(),
                Some(namespace).filter(|namespace| !namespace.is_empty()),
                name,
            );
            if !children.contains_key(&key) {
                let found =
                    self.read(&key).await?.filter(|object| has_reference(parent.uid, object));
                children.extend(found.map(|object| (key, object)));
            }
        }
        Ok(())
    }

    /// Judges the children that are wanted, and the rest of `labelled`. Only a child that is not among
    /// those is read.
    pub(super) async fn survey(
        &self,
        parent: &Parent<'_>,
        listed: &[Listed],
        mut labelled: BTreeMap<Key, Value>,
        writes: &HashMap<Key, Writes>,
    ) -> Survey {
        let mut found = Vec::new();
        for Listed { key, .. } in listed {
            found.push(match labelled.remove(key) {
                Some(object) => Ok(Some(object)),
                None => self.read(key).await,
            });
        }
        let objects = Vec::from_iter(listed.iter().map(Listed::object));
        let of_wanted =
            listed.iter().zip(&objects).zip(&found).map(|((listed, wanted), found)| Member {
                key: &listed.key,
                wanted: Some(wanted),
                live: found.as_ref().ok().and_then(Option::as_ref),
            });
        let of_leftovers =
            labelled.iter().map(|(key, live)| Member { key, wanted: None, live: Some(live) });
        let members = Vec::from_iter(of_wanted.chain(of_leftovers));
        let guards_data = parent.permit.guards_data;
        let keeping = |(stay, member): (_, &Member<'_>)| Keeping {
            stay,
            is_guarded: guards_data && !member.is_disposable(),
        };
        let keepings = Vec::from_iter(
            custody::stays(&members, guards_data).into_iter().zip(&members).map(keeping),
        );

        let (mut keepings, mut memo) = (keepings.into_iter(), Memo::default());
        let mut survey = Survey { wanted: Vec::new(), leftovers: Vec::new() };
        for ((listed, found), keeping) in listed.iter().zip(found).zip(keepings.by_ref()) {
            survey.wanted.push(match found {
                Ok(found) => self.wanted(parent, listed, found, keeping, writes, &mut memo).await,
                Err(why) => Err(why),
            });
        }
        for ((key, object), keeping) in labelled.into_iter().zip(keepings) {
            survey.leftovers.extend(self.leftover(parent, key, object, keeping).await.transpose());
        }
        survey
    }

    async fn read(&self, key: &Key) -> Result<Option<Value>, String> {
        let problem = self.cache.lock().problem_of(key.kind());
        problem.map_or(Ok(()), Err)?;
        let kind = self.kind(key.kind())?;
        let get = Collection::new(&kind.resource, key.namespace()).get(key.name());
        let get = if kind.is_whole { get } else { get.metadata_only() };
        let found = get
            .send_opt(&self.client)
            .await
            .and_then(|reply| reply.map(|reply| reply.object()).transpose());
        Ok(found
            .map_err(|why| format!("cannot read {key}: {why}"))?
            .map(|object| kind.decode(&object)))
    }

    pub(super) async fn wanted(
        &self,
        parent: &Parent<'_>,
        listed: &Listed,
        found: Option<Value>,
        keeping: Keeping,
        writes: &HashMap<Key, Writes>,
        memo: &mut Memo,
    ) -> Result<Subject, String> {
        let (key, served) = (listed.key.clone(), self.served(listed.key.kind()).await?);
        let can_refer =
            parent.name.namespace.as_deref().is_none_or(|own| key.namespace() == Some(own));
        // A repair adds no reference, since the manifest that it goes back to may be why there is none.
        let may_add = listed.written_as.is_none()
            || found.as_ref().is_none_or(|live| has_reference(parent.uid, live));
        let is_collected = can_refer
            && may_add
            && may_be_collected(parent, &listed.plain, keeping.stay.is_some(), keeping.is_guarded);
        let manifest = self.manifest(parent, listed, keeping.stay.as_ref(), is_collected);
        let manifest = Arc::new(manifest.map_err(|why| format!("{key}: {why}"))?);
        let mut live = found.map(|object| self.live(parent, object, &manifest, &served));
        if let Some(Live { object, verdict, is_followed, .. }) = &mut live {
            memo.yield_to_autoscaler(&self.client, &key, verdict)
                .await
                .map_err(|why| format!("{key}: {why}"))?;
            writes.get(&key).inspect(|writes| writes.repairs.excuse(verdict));
            if let Some(inquiry) = inquiry(&key, object, verdict) {
                *is_followed &= memo.inquire(&self.client, &inquiry, None, object, verdict).await;
            }
        }
        let plain = Arc::clone(&listed.plain);
        let mut subject =
            Subject { key, served, manifest, plain, live, keeping, is_collected, run: None };
        if let Some(once_for) = &listed.once_for {
            subject.run = Some(self.run(parent, &subject, once_for).await?);
        }
        Ok(subject)
    }

    async fn leftover(
        &self,
        parent: &Parent<'_>,
        key: Key,
        object: Value,
        keeping: Keeping,
    ) -> Result<Option<Subject>, String> {
        let bare = json!({"apiVersion": object["apiVersion"], "kind": object["kind"], "metadata": {"name": key.name()}});
        let manifest =
            Arc::new(Manifest::new(bare, &mut Vec::new()).map_err(|why| format!("{key}: {why}"))?);
        let (served, plain) = (self.served(key.kind()).await?, Arc::clone(&manifest));
        let is_collected =
            may_be_collected(parent, &manifest, keeping.stay.is_some(), keeping.is_guarded);
        // A copy that someone has made of a child has its labels, and was not written by us.
        let live = Some(self.live(parent, object, &manifest, &served)).filter(|live| {
            live.verdict.has_our_entry || parent.facts.inherited.contains(&key.id())
        });
        Ok(live.map(|live| Subject {
            key,
            served,
            manifest,
            plain,
            live: Some(live),
            keeping,
            is_collected,
            run: None,
        }))
    }

    pub(super) fn judge(
        &self,
        owner: &str,
        object: &Value,
        manifest: &Manifest,
        served: &Served,
    ) -> Verdict {
        let owner = Owner { label: OWNER, name: owner, field_manager: &self.field_manager };
        let (is_whole, targets) =
            (!manifest.rules.holds_values(), [Target { manifest, checks: None }]);
        live::judge(object, is_whole, &targets, served, owner, Timestamp::now())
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
            has_reference: has_reference(parent.uid, &object),
            has_old_reference: references.iter().any(|reference| {
                is_reference_to(parent.uid, reference)
                    && reference["apiVersion"] != self.parents.api_version
            }),
            object,
        }
    }
}

pub(super) fn has_reference(uid: &str, object: &Value) -> bool {
    object.items("metadata.ownerReferences").iter().any(|reference| is_reference_to(uid, reference))
}
