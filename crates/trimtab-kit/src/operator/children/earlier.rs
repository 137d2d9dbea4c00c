//! What each child last was. It is kept that way while its next manifest is held, or is not known.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use serde_json::Value;
use trimtab_client::objects::lists::Memo;
use trimtab_object::{
    controls::DELETION_POLICY,
    json::{Fields, map_at},
    key::Key,
    kinds::Contains,
    manifest::Manifest,
    names::mark,
};

use super::{
    Children, Parent,
    custody::is_marked,
    decide::{Subject, Writes},
    listed::Listed,
};

impl Children {
    /// Notes what a wanted child was written from, so that it can be made again if it is deleted.
    pub(super) fn remember(&self, owner: &str, child: &Subject) {
        let Some(live) = child.live.as_ref().filter(|live| live.is_ours) else { return };
        let written = match live.verdict.digest == Some(child.manifest.digest) {
            true => Some(Listed::written(
                child.key.clone(),
                Arc::clone(&child.plain),
                child.manifest.digest,
            )),
            false => self.earlier(owner, &child.key, Some(&live.object)),
        };
        self.recall(owner, |memory| {
            memory.written.extend(written.map(|written| (child.key.clone(), written)))
        });
    }

    pub(super) fn forget_unlisted(&self, owner: &str, listed: &[Listed]) {
        let keys = HashSet::<_>::from_iter(listed.iter().map(|listed| &listed.key));
        self.recall(owner, |memory| {
            memory.writes.retain(|key, _| keys.contains(key));
            memory.written.retain(|key, _| keys.contains(key));
            memory.last_runs.retain(|key, _| keys.contains(key));
        });
    }

    /// Only the author's word makes a Job run again, or an empty claim take the place of one that was deleted.
    fn earlier(&self, owner: &str, key: &Key, live: Option<&Value>) -> Option<Listed> {
        let digest = live.and_then(|live| live.annotation(mark::DIGEST)?.parse().ok());
        let remembered = self.recall(owner, |memory| memory.written.get(key).cloned()).flatten();
        let remembered =
            remembered.filter(|written| digest.is_none() || written.written_as == digest);
        let earlier = remembered.or_else(|| Listed::on(key, live?))?;
        let is_lost = live.is_none() && earlier.plain.rules.contains == Contains::Data;
        (!earlier.plain.runs_once && !is_lost).then_some(earlier)
    }

    /// The children that are not in a list which is only a part of the whole.
    pub(super) fn unlisted(
        &self,
        owner: &str,
        listed: &[Listed],
        labelled: &BTreeMap<Key, Value>,
    ) -> Vec<Listed> {
        let remembered =
            self.recall(owner, |memory| Vec::from_iter(memory.written.keys().cloned()));
        let mut keys =
            BTreeSet::from_iter(remembered.into_iter().flatten().chain(labelled.keys().cloned()));
        keys.retain(|key| listed.iter().all(|listed| listed.key != *key));
        keys.iter().filter_map(|key| self.earlier(owner, key, labelled.get(key))).collect()
    }

    /// A wanted child, judged by the manifest that it was last written from.
    pub(super) async fn as_it_last_was(
        &self,
        parent: &Parent<'_>,
        child: &Subject,
        writes: &HashMap<Key, Writes>,
    ) -> Option<Subject> {
        let live = child.live.as_ref().map(|live| &live.object);
        let mut earlier = self.earlier(&self.owner(parent.name), &child.key, live)?;
        // A mark that the next manifest brings does not wait with it.
        let mut object = earlier.object();
        if is_marked(&child.key, &child.plain.object(None)) && !is_marked(&child.key, &object) {
            map_at(&mut object, &["metadata", "annotations"])
                .insert(DELETION_POLICY.to_owned(), "orphan".into());
            earlier.plain = Arc::new(Manifest::new(object, &mut Vec::new()).ok()?);
        }
        let keeping = child.keeping.clone();
        self.wanted(parent, &earlier, live.cloned(), keeping, writes, &mut Memo::default())
            .await
            .ok()
    }
}
