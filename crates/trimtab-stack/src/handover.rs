//! Objects that move from one release of a stack to another, and objects that two releases want.
//!
//! An object that moves gets its new release's label before any rollout. The old release then has
//! nothing to delete, and the new one finds the object as its own. That holds in whichever order
//! they roll out, and wherever a call is interrupted.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use trimtab_client::api::Collection;
use trimtab_object::{
    json::Fields,
    key::{GroupKind, Key},
    names::{FIELD_MANAGER, mark},
};
use trimtab_release::{Access, Doing, Error, OwnedObjects, Releases};
use trimtab_rollout::identity::ReleaseId;

/// A release of the stack, or one that was.
pub(crate) struct Participant {
    pub(crate) id: ReleaseId,
    /// The objects that the release has now.
    pub(crate) held: OwnedObjects,
    /// The objects that the release is to have.
    pub(crate) wanted: OwnedObjects,
    /// Whether it is certain that none of the release's revisions has encrypted values.
    pub(crate) is_plain: bool,
    /// Set if the call does not touch this release: the reason, and what the user can do about it.
    pub(crate) left_alone: Option<&'static str>,
}

/// One object that changes its release. A stored format, in saved plans.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Move {
    group: String,
    version: String,
    kind: String,
    namespace: Option<String>,
    name: String,
    user: Option<String>,
    pub(crate) from: String,
    pub(crate) to: String,
    /// Whether the old release has nothing to hide, so that a plan may show what it has written.
    #[serde(default)]
    pub(crate) is_plain: bool,
}

fn label(release: &str) -> String {
    release.parse::<ReleaseId>().map(|id| id.label().to_owned()).unwrap_or_default()
}

impl Move {
    pub(crate) fn key(&self) -> Key {
        Key::new(GroupKind::new(&self.group, &self.kind), self.namespace.as_deref(), &self.name)
    }

    pub(crate) fn relabelling(&self) -> (Key, (String, String)) {
        (self.key(), (label(&self.from), label(&self.to)))
    }
}

/// The moves, or why the stack is refused.
pub(crate) fn plan(participants: &[Participant]) -> Result<Vec<Move>, Vec<String>> {
    let mut wanting = BTreeMap::<&Key, Vec<&Participant>>::new();
    let mut dropping = HashMap::<&Key, Vec<&Participant>>::new();
    for participant in participants {
        participant.wanted.keys().for_each(|key| wanting.entry(key).or_default().push(participant));
        let dropped = participant.held.keys().filter(|key| !participant.wanted.contains_key(key));
        dropped.for_each(|key| dropping.entry(key).or_default().push(participant));
    }
    let (mut moves, mut refusals) = (Vec::new(), Vec::new());
    for (key, wanting) in wanting {
        let reason = |one: &Participant, other: &Participant| {
            let left_alone = [one, other]
                .into_iter()
                .find_map(|participant| Some((&participant.id, participant.left_alone?)));
            left_alone.map(|(id, why)| format!(". {id} {why}"))
        };
        if let [one, other, ..] = wanting[..] {
            let way_out = reason(one, other).unwrap_or_else(|| {
                ". Leave it to one of them, or give it the annotation trimtab.dev/shared: \"true\"".to_owned()
            });
            let is_ours = wanting.iter().any(|participant| participant.left_alone.is_none());
            refusals.extend(
                is_ours.then(|| {
                    format!("{key} is wanted by both {} and {}{way_out}", one.id, other.id)
                }),
            );
            continue;
        }
        for (to, from) in wanting
            .iter()
            .flat_map(|to| dropping.get(key).into_iter().flatten().map(move |from| (to, from)))
        {
            let Access { version, user } = to.wanted[key].clone();
            match reason(from, to) {
                Some(_) if from.left_alone.is_some() && to.left_alone.is_some() => {}
                Some(why) => {
                    refusals.push(format!("{key} moves from {} to {}{why}", from.id, to.id))
                }
                None => moves.push(Move {
                    group: key.kind().group.to_string(),
                    kind: key.kind().kind.to_string(),
                    namespace: key.namespace().map(str::to_owned),
                    name: key.name().to_owned(),
                    from: from.id.to_string(),
                    to: to.id.to_string(),
                    is_plain: from.is_plain,
                    version,
                    user,
                }),
            }
        }
    }
    if refusals.is_empty() { Ok(moves) } else { Err(refusals) }
}

impl Move {
    /// Changes the object's label, if it still has the old release's.
    pub(crate) async fn hand_over(&self, releases: &Releases) -> Result<(), Error> {
        let (key, (from, to)) = self.relabelling();
        let doing = || format!("hand {key} over to {}", self.to);
        let catalog = releases.catalog(None).await.doing(doing())?;
        let Some(served) = catalog.get(key.kind()) else { return Ok(()) };
        let objects = Collection::new(&served.nearest(&self.version), key.namespace());
        loop {
            let get = objects.get(key.name()).metadata_only().as_user(self.user.as_deref());
            let live = get
                .send_opt(releases.client())
                .await
                .and_then(|reply| reply.map(|reply| reply.json::<Value>()).transpose());
            let Some(live) =
                live.doing(doing())?.filter(|object| object.label(mark::GROUP) == Some(&from))
            else {
                return Ok(());
            };
            let version = live.at("metadata.resourceVersion");
            let patch =
                json!({"metadata": {"resourceVersion": version, "labels": {mark::GROUP: to}}});
            let patch = objects
                .merge(key.name(), &patch)
                .param("fieldManager", FIELD_MANAGER)
                .metadata_only();
            match patch.as_user(self.user.as_deref()).send_opt(releases.client()).await {
                Err(error) if error.is_conflict() => {}
                sent => return sent.map(drop).doing(doing()),
            }
        }
    }
}
