//! The steps for children that are no longer wanted, and for those that must outlive their resource.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use serde_json::Value;
use trimtab_object::{controls::DeletionPolicy, kinds::Contains};
use trimtab_plan::{BoxError, Hold, Plan};

use super::{
    Children, Parent,
    custody::{Stay, is_marked},
    decide::{Change, Subject, Verb},
    survey::has_reference,
};
use crate::{Name, operator::task::Task};

/// What has to be done so that a deletion of the resource takes nothing that must stay.
pub(in crate::operator) struct Custody {
    pub(in crate::operator) releases: Plan<Task>,
    pub(in crate::operator) needs_finalizer: bool,
}

impl Children {
    /// It rests on the cache alone, and on none of the author's code.
    pub(in crate::operator) async fn custody(self: &Arc<Self>, parent: &Parent<'_>) -> Custody {
        let permit = parent.permit;
        let mut children = self.labelled(parent);
        let lacks_some = self.add_inherited(parent, &mut children).await.is_err();
        let survey = self.survey(parent, &[], children, &HashMap::new()).await;
        let is_blind = lacks_some
            || self.cache.lock().problem().is_some()
            || survey.leftovers.iter().any(Result::is_err);
        let needs_finalizer = is_blind && (permit.is_paused || !permit.may_remove());
        let mut custody = Custody { releases: Plan::new(), needs_finalizer };
        for child in survey.leftovers.iter().flatten() {
            custody.needs_finalizer |= child.needs_finalizer(permit);
            if child.needs_release() {
                let release = self.step(parent, child, Verb::Release.into(), None).await;
                custody.releases.push(release.noting(", so that the garbage collector leaves it"));
            }
        }
        custody
    }

    /// Whether someone has marked a child to stay that the garbage collector would still delete.
    pub(in crate::operator) fn has_marked_dependent(&self, name: &Name, uid: &str) -> bool {
        let children = self.cache.lock().of(&self.owner(name));
        children.iter().any(|(key, child)| {
            child
                .decode()
                .is_ok_and(|child: Value| has_reference(uid, &child) && is_marked(key, &child))
        })
    }

    /// The steps that a deleted resource's children still need, by a fresh list.
    pub(in crate::operator) async fn teardown(
        self: &Arc<Self>,
        parent: &Parent<'_>,
    ) -> Result<Plan<Task>, BoxError> {
        let deletion = if parent.permit.may_remove() {
            DeletionPolicy::Delete
        } else {
            DeletionPolicy::Orphan
        };
        let mut children = self.list(parent).await?;
        self.add_inherited(parent, &mut children).await?;
        let survey = self.survey(parent, &[], children, &HashMap::new()).await;
        let children = survey.leftovers.into_iter().collect::<Result<Vec<_>, _>>()?;
        Ok(self.removals(parent, &children, deletion, None).await.into_iter().collect())
    }

    /// What is kept comes first, so that a kill half-way has deleted nothing that told why it stays.
    pub(super) async fn removals(
        self: &Arc<Self>,
        parent: &Parent<'_>,
        children: &[Subject],
        deletion: DeletionPolicy,
        hold: Option<Hold>,
    ) -> Vec<Task> {
        // What becomes of a Secret depends on the workloads, and what becomes of a Namespace on both.
        let mut children = Vec::from_iter(children);
        children.sort_by_key(|child| {
            let is_holder =
                matches!(child.manifest.rules.contains, Contains::Namespace | Contains::Instances);
            (is_holder, matches!(child.keeping.stay, Some(Stay::Opens(_))))
        });
        let (mut kept, mut deleted) = (Vec::new(), Vec::new());
        // The ids of the children that go, and of those among them that have turned out to own no data.
        let (mut going, mut dataless) = (HashSet::new(), HashSet::new());
        for child in children {
            let Some(mut verb) = child.removal(deletion, parent.is_deleted) else { continue };
            // A custom resource's operator may have made claims that have no owner.
            if matches!(&child.keeping.stay, Some(Stay::Opens(holders)) if holders.iter().all(|id| dataless.contains(id)))
                && !self.has_other_claims(child.key.namespace(), &going).await
            {
                verb = Verb::Delete;
            }
            let change = Change { hold: hold.clone(), ..verb.into() };
            let (verb, task) = self.guarded_step(parent, child, change, None, &going).await;
            if verb == Verb::Keep {
                kept.push(task);
                continue;
            }
            going.insert(child.key.id());
            dataless.extend(
                (!child.manifest.rules.built_in && task.losses.is_empty()).then(|| child.key.id()),
            );
            deleted.push(task);
        }
        kept.into_iter().chain(deleted).collect()
    }
}
