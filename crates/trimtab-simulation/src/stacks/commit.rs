//! A stack's file, and the edits that lead from one commit to the next.

use std::collections::BTreeMap;

use serde_json::json;
use trimtab_input::{Package, Purpose};
use trimtab_rollout::{api::RevisionSource, identity::ReleaseId, records::Membership};

use crate::objects::{DELETE_HOOK, INSTALL_HOOK, hook, manifest};

/// An application keeps its objects' and its hooks' names when its release is renamed.
pub(super) const APPS: [&str; 3] = ["red", "green", "blue"];
/// The object that each application always has.
pub(super) const OWN: [&str; 3] = ["own-red", "own-green", "own-blue"];
/// The objects that can be in any release.
pub(super) const MOVABLE: [&str; 4] = ["a", "b", "claim-1", "claim-2"];

/// An index into [`APPS`].
pub(super) type App = usize;

/// How a release lists an object.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Listing {
    pub(super) value: u8,
    pub(super) is_shared: bool,
}

/// One release of the file.
#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub(super) app: App,
    /// Which of its application's two names it has.
    has_second_name: bool,
    /// Whether it says that it is renamed from the other.
    says_rename: bool,
    pub(super) is_enabled: bool,
    pub(super) has_hooks: bool,
    /// Whether it has `onFailure: RollBack`.
    pub(super) rolls_back: bool,
    pub(super) needs: Option<App>,
    pub(super) objects: BTreeMap<&'static str, Listing>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Edit {
    Add {
        app: App,
        has_hooks: bool,
        rolls_back: bool,
    },
    Remove(App),
    /// With `true`, the file says `renamedFrom`.
    Rename(App, bool),
    Enable(App, bool),
    /// The first needs the second, unless that makes a cycle.
    Needs(App, App),
    /// The release gets the object for itself, and every other loses it.
    Put(&'static str, App),
    /// The release gets the object as a shared one, and one that has it for itself loses it.
    Share(&'static str, App),
    Drop(&'static str),
    /// The object gets another value, which a claim cannot.
    Change(&'static str),
}

#[derive(Clone, Debug, Default)]
pub(super) struct Commit {
    /// The namespace of its releases, if they are namespaced.
    pub(super) namespace: Option<&'static str>,
    pub(super) entries: BTreeMap<App, Entry>,
}

impl Commit {
    pub(super) fn edit(&mut self, edit: Edit) {
        let entries = &mut self.entries;
        match edit {
            Edit::Add { app, has_hooks, rolls_back } => {
                let objects = [(OWN[app], Listing { value: 0, is_shared: false })].into();
                let (has_second_name, says_rename, is_enabled, needs) = (false, false, true, None);
                entries.entry(app).or_insert(Entry {
                    app,
                    has_second_name,
                    says_rename,
                    is_enabled,
                    has_hooks,
                    rolls_back,
                    needs,
                    objects,
                });
            }
            Edit::Remove(app) => {
                entries.remove(&app);
                entries.values_mut().for_each(|entry| _ = entry.needs.take_if(|need| *need == app));
            }
            Edit::Rename(app, is_said) => {
                entries.entry(app).and_modify(|entry| {
                    (entry.has_second_name, entry.says_rename) = (!entry.has_second_name, is_said)
                });
            }
            Edit::Enable(app, is_enabled) => {
                _ = entries.entry(app).and_modify(|entry| entry.is_enabled = is_enabled)
            }
            Edit::Needs(app, need) => {
                let mut chain = std::iter::successors(Some(need), |at| entries.get(at)?.needs);
                if entries.contains_key(&need) && !chain.any(|at| at == app) {
                    entries.entry(app).and_modify(|entry| entry.needs = Some(need));
                }
            }
            Edit::Put(name, app) | Edit::Share(name, app) if entries.contains_key(&app) => {
                let is_shared = matches!(edit, Edit::Share(..));
                let value = entries
                    .values()
                    .find_map(|entry| entry.objects.get(name))
                    .map_or(0, |listing| listing.value);
                for entry in entries.values_mut() {
                    entry
                        .objects
                        .retain(|other, listing| *other != name || is_shared && listing.is_shared);
                    entry
                        .objects
                        .extend((entry.app == app).then_some((name, Listing { value, is_shared })));
                }
            }
            Edit::Drop(name) => {
                entries.values_mut().for_each(|entry| _ = entry.objects.remove(name))
            }
            Edit::Change(name) if !name.starts_with("claim") => {
                let listings = entries.values_mut().filter_map(|entry| entry.objects.get_mut(name));
                listings.for_each(|listing| listing.value = (listing.value + 1) % 3);
            }
            Edit::Put(..) | Edit::Share(..) | Edit::Change(_) => {}
        }
    }

    /// Both names that an application's release can have.
    pub(super) fn names_of(&self, app: App) -> [ReleaseId; 2] {
        ["", "-next"]
            .map(|suffix| ReleaseId::new(self.namespace, &format!("{}{suffix}", APPS[app])))
    }

    pub(super) fn name(&self, entry: &Entry) -> ReleaseId {
        self.names_of(entry.app)[usize::from(entry.has_second_name)].clone()
    }

    pub(super) fn renamed_from(&self, entry: &Entry) -> Option<ReleaseId> {
        entry
            .says_rename
            .then(|| self.names_of(entry.app)[usize::from(!entry.has_second_name)].clone())
    }

    pub(super) fn lists(&self, object: &str) -> bool {
        self.entries.values().any(|entry| entry.objects.contains_key(object))
    }

    pub(super) fn membership(&self, entry: &Entry) -> Membership {
        let needs = entry.needs.iter().map(|need| self.name(&self.entries[need]).to_string());
        Membership {
            name: "simulated".to_owned(),
            environment: None,
            needs: needs.collect(),
            sync: None,
        }
    }
}

impl Entry {
    /// What the entry renders to, for the records of this name.
    pub(super) fn package(&self, release: &ReleaseId) -> Package {
        let listed = |(name, listing): (&&str, &Listing)| {
            let mut object = manifest(name, listing.value);
            if listing.is_shared {
                object["metadata"]["annotations"]["trimtab.dev/shared"] = "true".into();
            }
            json!({"object": object})
        };
        // Its own object comes first, so that a rollout can be stuck before it has reached the others.
        let (own, movable): (Vec<_>, Vec<_>) =
            self.objects.iter().partition(|(name, _)| OWN.contains(name));
        let setup = self
            .has_hooks
            .then(|| json!({"object": hook(&format!("{INSTALL_HOOK}-{}", APPS[self.app]))}));
        let phases = [
            Vec::from_iter(setup),
            own.into_iter().map(listed).collect(),
            movable.into_iter().map(listed).collect(),
        ];

        let mut template = crate::objects::template(phases);
        template.spec.record_namespace = release.namespace().map(str::to_owned);
        let cleanup = self
            .has_hooks
            .then(|| ("pre-delete".to_owned(), vec![format!("{DELETE_HOOK}-{}", APPS[self.app])]));
        let rules = json!({"onFailure": self.rolls_back.then_some("RollBack"), "progressDeadlineMinutes": 60, "revisionHistoryLimit": 1});
        Package {
            purpose: Purpose::Apply,
            source: RevisionSource {
                template_hash: template.hash(),
                hooks: cleanup.into_iter().collect(),
                ..Default::default()
            },
            settings: rules.as_object().cloned().unwrap(),
            ..Package::rollback(release, template)
        }
    }
}
