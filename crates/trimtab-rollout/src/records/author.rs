//! Who wrote what a namespaced release holds.
//!
//! With no service account, a command writes the objects as its user. A whole team can change the
//! records, so an administrator's command must know whose manifests it is about to write.

use std::fmt;

use kube::core::ObjectMeta;
use trimtab_object::digest::Digest;

use super::{Records, SetRecord};
use crate::{
    api::{RevisionContent, RevisionSource, annotation},
    names::record,
};

/// A user, as the API server knows them.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(default)]
pub struct Author {
    pub username: String,
    pub groups: Vec<String>,
}

/// Who wrote a set of manifests.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Authorship {
    /// This process has made the manifests from its user's input.
    Caller,
    Recorded(Author),
    #[default]
    Unknown,
}

/// A digest of one part of a revision. Bundles are named by their content, so a digest of their
/// names covers what they hold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Part(String);

impl Part {
    pub fn phases(content: &RevisionContent) -> Self {
        Self(Digest::of_json(&(&content.default_namespace, &content.phases)).to_string())
    }

    /// The revision's test and delete hooks.
    pub fn hooks(source: &RevisionSource) -> Self {
        Self(Digest::of_json(&("hooks", &source.hooks)).to_string())
    }

    pub fn values(source: &RevisionSource) -> Self {
        Self(Digest::of_json(&("values", &source.details)).to_string())
    }

    pub fn all(content: &RevisionContent, source: &RevisionSource) -> Vec<Self> {
        let rules = source.rules.as_ref().filter(|bundles| !bundles.is_empty());
        let rules = rules.map(|bundles| Self(Digest::of_json(&("rules", bundles)).to_string()));
        [Self::phases(content), Self::hooks(source), Self::values(source)]
            .into_iter()
            .chain(rules)
            .collect()
    }
}

/// The annotation `trimtab.dev/author`: a line of parts, the user, and each of their groups on a line.
/// The admission policy lets a request set or change it only to name the user who makes that request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Signature {
    pub parts: Vec<Part>,
    pub author: Author,
}

impl Signature {
    /// The signature on `record`, if it covers all of `parts`.
    pub fn of(record: &ObjectMeta, parts: &[Part]) -> Option<Self> {
        let mut lines = annotation(record, record::AUTHOR)?.split('\n').map(str::to_owned);
        let covered = Vec::from_iter(lines.next()?.split(' ').map(|part| Part(part.to_owned())));
        let author = Author { username: lines.next()?, groups: lines.collect() };
        parts.iter().all(|part| covered.contains(part)).then_some(Self { parts: covered, author })
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = Vec::from_iter(self.parts.iter().map(|part| &*part.0)).join(" ");
        write!(f, "{parts}\n{}", self.author.username)?;
        self.author.groups.iter().try_for_each(|group| write!(f, "\n{group}"))
    }
}

impl Records {
    /// The author of `parts`, as the deployment or one of `sets` has it.
    ///
    /// For a rollout that the caller has not asked for, give only its own set. Otherwise a team could
    /// bring back what an administrator has since taken out.
    pub fn authorship<'a>(
        &'a self,
        sets: impl IntoIterator<Item = &'a SetRecord>,
        parts: &[Part],
    ) -> Authorship {
        let deployment = self.deployment.iter().map(|deployment| &deployment.record.metadata);
        let mut records = deployment.chain(sets.into_iter().map(|set| &set.metadata));
        let signature = records.find_map(|record| Signature::of(record, parts));
        signature.map_or(Authorship::Unknown, |signature| Authorship::Recorded(signature.author))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signature_counts_only_for_the_parts_that_it_was_made_for() {
        let content = |namespace: &str| RevisionContent {
            default_namespace: Some(namespace.to_owned()),
            ..RevisionContent::default()
        };
        let author = Author { username: "ada".into(), groups: vec!["a b".into(), "c".into()] };
        let signature = Signature { parts: vec![Part::phases(&content("shop"))], author };
        let annotations = [(record::AUTHOR.to_owned(), signature.to_string())].into();
        let record = ObjectMeta { annotations: Some(annotations), ..ObjectMeta::default() };

        assert_eq!(Signature::of(&record, &signature.parts), Some(signature));
        assert_eq!(Signature::of(&record, &[Part::phases(&content("blog"))]), None);
        let with_hooks = Part::all(&content("shop"), &RevisionSource::default());
        assert_eq!(Signature::of(&record, &with_hooks), None);
    }
}
