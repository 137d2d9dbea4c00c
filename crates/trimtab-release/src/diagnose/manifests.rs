//! What a diagnosis needs of the revisions' manifests. They are fetched only once there is a cause.

use std::sync::Arc;

use jiff::Timestamp;
use trimtab_driver::{Loader, Shared};
use trimtab_input::secrecy::{Concealer, Vault};
use trimtab_object::{key::Key, some_of};
use trimtab_rollout::{content::Item, records::Records};

use super::evidence::Room;
use crate::status::ObjectName;

#[derive(Default)]
pub(crate) struct Manifests {
    /// The names of the unfinished revisions when the manifests were loaded.
    revisions: Vec<String>,
    /// The Secrets of every stored revision. A Pod may have started with any of their values.
    pub(super) secrets: Vec<Arc<Item>>,
    /// When the oldest stored revision was made, if there were earlier ones.
    pub(super) history_begins: Option<Timestamp>,
    vault: Vault,
    /// The objects that are pruned once the newest revision has completed.
    dropped: Vec<Arc<Item>>,
}

impl Manifests {
    /// Takes note of where the secrets of `records` are. It makes no request.
    pub(super) fn follow(&mut self, records: &Records) {
        let vault = Vault::of_live(records, |_| true);
        if !vault.is_same(&self.vault) {
            self.vault = vault;
        }
    }

    pub(super) async fn concealer(&self, shared: &Shared) -> Arc<Concealer> {
        self.vault.open(&shared.client).await
    }

    /// Loads the manifests, unless the revisions are the same as before. What cannot be read is left
    /// out.
    pub(crate) async fn load(&mut self, shared: &Shared, records: &Records) {
        self.follow(records);
        let revisions = Vec::from_iter(records.unfinished().map(|set| set.name().to_owned()));
        let Ok(catalog) = shared.discovery.catalog(None).await else { return };
        if revisions == self.revisions {
            return;
        }
        let (mut loader, mut contents) = (Loader::default(), Vec::new());
        for set in records.unfinished() {
            contents.push(loader.content(&shared.client, &set.content(), &catalog).await);
        }
        let oldest = records.sets.first().filter(|set| set.spec.revision > 1);
        let history_begins =
            oldest.and_then(|set| Some(set.metadata.creation_timestamp.as_ref()?.0));
        *self = Self {
            revisions,
            history_begins,
            vault: std::mem::take(&mut self.vault),
            ..Self::default()
        };
        for set in records.sets.iter().filter(|set| set.is_finished()) {
            self.add_secrets(
                loader.content(&shared.client, &set.content(), &catalog).await.items(),
            );
        }
        self.add_secrets(contents.iter().flat_map(|content| content.items()));
        let is_rolling = records.newest().is_some_and(|set| !set.is_completed());
        if let Some((newest, older)) = contents.split_last().filter(|_| is_rolling) {
            let items = older.iter().flat_map(|content| content.items());
            let dropped =
                items.filter(|item| newest.problem().is_none() && !newest.lists(&item.key));
            self.dropped = dropped.cloned().collect();
        }
    }

    pub(crate) fn add_secrets<'a>(&mut self, items: impl Iterator<Item = &'a Arc<Item>>) {
        self.secrets
            .extend(items.filter(|item| item.manifest.rules.secret_field.is_some()).cloned());
    }

    /// The way out, if dropped objects may hold the room that `object` needs.
    pub(super) fn advice(&self, object: &ObjectName, room: &Room) -> Option<String> {
        let holds_it = |item: &&Arc<Item>| {
            let is_of_kind = match room {
                Room::ForPods => item.manifest.rules.keeps_pods(&item.object()),
                Room::ForKind(kind) => item.key.kind() == kind,
            };
            is_of_kind && item.key.namespace() == object.namespace.as_deref()
        };
        let holders = self.dropped.iter().filter(holds_it).map(|item| &item.key);
        let holders: Vec<&Key> =
            std::collections::BTreeSet::from_iter(holders).into_iter().collect();
        (!holders.is_empty()).then(|| {
            format!(
                "The room may be held by what this revision drops, which goes only once it has completed: \
                 {}. To delete that first, at the price of an outage, apply again with --prune-first",
                some_of(&holders)
            )
        })
    }
}
