//! The names under which one controller reads and marks its resources.

use kube::core::ObjectMeta;
use trimtab_object::external::{CREATE_PENDING, EXTERNAL_NAME, LAST_CREATED, SECRET_PENDING};

use crate::controls;

/// The domain of the kit's own finalizer and annotations.
const KIT_DOMAIN: &str = "trimtab.dev";

/// How a controller stands to the others that reconcile the same resource.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Role {
    /// It writes the status's own fields.
    Main,
    /// All that it writes carries this name, so that it stays apart from the others.
    Auxiliary(String),
}

#[derive(Clone, Debug)]
pub(crate) struct Conventions {
    pub(super) controller: &'static str,
    pub(super) former_names: Vec<&'static str>,
    pub(super) is_auxiliary: bool,
    pub(super) domain: &'static str,
    pub(super) finalizer: Option<&'static str>,
    /// The labels whose change calls for a reconcile.
    pub(super) watched_labels: Vec<&'static str>,
    /// The annotations of the author's whose change calls for one.
    pub(super) watched_annotations: Vec<&'static str>,
    /// The author's own values of `spec.mode`, which count as Enforce.
    pub(super) own_modes: Vec<&'static str>,
}

impl Conventions {
    pub(crate) fn new(controller: &'static str) -> Self {
        Self {
            controller,
            former_names: Vec::new(),
            is_auxiliary: false,
            domain: KIT_DOMAIN,
            finalizer: None,
            watched_labels: Vec::new(),
            watched_annotations: Vec::new(),
            own_modes: Vec::new(),
        }
    }

    pub(super) fn is_called(&self, name: &str) -> bool {
        name == self.controller || self.former_names.contains(&name)
    }

    /// The name under which the controller has left its marks on a resource as an auxiliary one, if it has.
    pub(super) fn auxiliary_name_on(&self, metadata: &ObjectMeta) -> Option<&'static str> {
        let annotations = metadata.annotations.iter().flat_map(|annotations| annotations.keys());
        let marks = Vec::from_iter(metadata.finalizers.iter().flatten().chain(annotations));
        [self.controller].into_iter().chain(self.former_names.iter().copied()).find(|name| {
            let role = Role::Auxiliary((*name).to_owned());
            ["revoke", EXTERNAL_NAME]
                .iter()
                .flat_map(|key| self.spellings(key, &role))
                .any(|mark| marks.contains(&&mark))
        })
    }

    /// What one of the kit's names is in this controller's domain, and then in the kit's.
    fn spellings(&self, key: &str, role: &Role) -> Vec<String> {
        let name = key.rsplit('/').next().unwrap_or(key);
        let mut spellings = Vec::from([self.domain, KIT_DOMAIN].map(|domain| match role {
            Role::Main => format!("{domain}/{name}"),
            Role::Auxiliary(controller) => format!("{domain}/{name}-{controller}"),
        }));
        spellings.dedup();
        spellings
    }

    /// The finalizer to write, and then those that earlier versions of the controller may have written.
    pub(super) fn finalizers(&self, role: &Role) -> Vec<String> {
        let mut all = self.spellings("revoke", role);
        if let Some(own) = self.finalizer {
            all.retain(|name| name != own);
            all.insert(0, own.to_owned());
        }
        all
    }

    /// The keys under which one of the kit's annotations is read. The first one wins, and is the one to write.
    pub(super) fn annotations(&self, key: &str, role: &Role) -> Vec<String> {
        // Each controller has its own outside thing, whereas a pause or a policy is for all of them.
        let is_of_one =
            [EXTERNAL_NAME, CREATE_PENDING, LAST_CREATED, SECRET_PENDING].contains(&key);
        let mut all = self.spellings(key, if is_of_one { role } else { &Role::Main });
        all.extend(controls::synonym(key).map(str::to_owned));
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_controller_with_a_domain_writes_in_it_and_still_reads_the_kits_names() {
        let own = Conventions { domain: "example.org", ..Conventions::new("backups") };
        let second = Role::Auxiliary("backups".to_owned());
        assert_eq!(Conventions::new("a").finalizers(&Role::Main), ["trimtab.dev/revoke"]);
        assert_eq!(
            own.finalizers(&second),
            ["example.org/revoke-backups", "trimtab.dev/revoke-backups"]
        );
        assert_eq!(
            own.annotations(controls::PAUSED, &second),
            ["example.org/paused", "trimtab.dev/paused", "krateo.io/paused"]
        );
        assert_eq!(own.annotations(EXTERNAL_NAME, &second)[0], "example.org/external-name-backups");
    }
}
