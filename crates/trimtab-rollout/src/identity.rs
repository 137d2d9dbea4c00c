//! Which release is meant.

use std::{fmt, str::FromStr, sync::Arc};

use kube::core::ObjectMeta;

use crate::names::{is_group_name, is_namespace_name};

/// Ends the label of a namespaced release. No name has an underscore, so no cluster-wide release
/// has such a label.
const NAMESPACED: &str = "_namespaced";

/// Whether a release's deployment and revisions are cluster-scoped or in a namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
pub enum ApiScope {
    /// A ClusterObjectDeployment and ClusterObjectSets. Its objects can be anywhere.
    Cluster,
    /// An ObjectDeployment and ObjectSets, in the one namespace that has its objects.
    Namespaced,
}

impl ApiScope {
    pub const BOTH: [Self; 2] = [Self::Cluster, Self::Namespaced];

    /// The scope of a deployment or a set.
    pub fn of(record: &ObjectMeta) -> Self {
        if record.namespace.is_some() { Self::Namespaced } else { Self::Cluster }
    }
}

/// What caches, watches and drivers know a release by. It is cheap to clone, and is displayed as
/// commands take it: `NAME` or `NAMESPACE/NAME`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ReleaseId(Arc<Parts>);

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Parts {
    namespace: Option<String>,
    name: String,
    label: String,
}

impl ReleaseId {
    /// With no namespace, a cluster-wide release.
    pub fn new(namespace: Option<&str>, name: &str) -> Self {
        let label = format!("{name}{}", if namespace.is_some() { NAMESPACED } else { "" });
        let (namespace, name) = (namespace.map(str::to_owned), name.to_owned());
        Self(Arc::new(Parts { namespace, name, label }))
    }

    /// The release that the label of an object in `namespace` names.
    pub fn of_object(namespace: Option<&str>, label: &str) -> Self {
        match label.strip_suffix(NAMESPACED) {
            Some(name) if namespace.is_some() => Self::new(namespace, name),
            _ => Self::new(None, label),
        }
    }

    /// Like `parse`, for a release that has a deployment, whose name is more limited than a set's.
    pub fn of_deployment(text: &str) -> Result<Self, String> {
        text.parse().ok().filter(|id: &Self| is_group_name(id.name())).ok_or_else(|| {
            format!(
                "{text:?} cannot name a release: use NAME or NAMESPACE/NAME, where NAME is at most 52 \
                 lower-case letters, digits and hyphens, and starts with a letter"
            )
        })
    }

    /// The name of the release's deployment.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The namespace of the release's records and of all its objects, unless it is cluster-wide.
    pub fn namespace(&self) -> Option<&str> {
        self.0.namespace.as_deref()
    }

    /// The value of the label on the release's objects.
    pub fn label(&self) -> &str {
        &self.0.label
    }

    pub fn scope(&self) -> ApiScope {
        if self.namespace().is_some() { ApiScope::Namespaced } else { ApiScope::Cluster }
    }
}

impl FromStr for ReleaseId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (namespace, name) = text.split_once('/').map_or((None, text), |(a, b)| (Some(a), b));
        let id = Self::new(namespace, name);
        // A set that names no release is one of its own, and may have dots in its name.
        let is_name = id.label().len() <= 63 && name.split('.').all(is_namespace_name);
        if is_name && namespace.is_none_or(is_namespace_name) {
            return Ok(id);
        }
        Err(format!(
            "{text:?} cannot name a release: use NAME or NAMESPACE/NAME, in lower-case letters, digits and hyphens"
        ))
    }
}

impl serde::Serialize for ReleaseId {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> serde::Deserialize<'de> for ReleaseId {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

impl fmt::Display for ReleaseId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace() {
            Some(namespace) => write!(f, "{namespace}/{}", self.name()),
            None => f.write_str(self.name()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn releases_of_one_name_are_told_apart_by_the_label_and_namespace_of_an_object() {
        let [wide, shop, blog] =
            ["web", "shop/web", "blog/web"].map(|text| text.parse::<ReleaseId>());
        let [wide, shop, blog] = [wide, shop, blog].map(Result::unwrap);
        assert_eq!(ReleaseId::of_object(Some("shop"), wide.label()), wide);
        assert_eq!(ReleaseId::of_object(Some("shop"), shop.label()), shop);
        // A copy of another team's label claims nothing of theirs.
        assert_eq!(ReleaseId::of_object(Some("blog"), shop.label()), blog);
        assert_eq!(ReleaseId::of_object(None, shop.label()).namespace(), None);
    }

    #[test]
    fn only_names_that_fit_a_label_a_path_and_a_selector_are_taken() {
        let longest = format!("shop/{}", "a".repeat(52));
        assert_eq!(ReleaseId::of_deployment(&longest).unwrap().to_string(), longest);
        let too_long = format!("{longest}a");
        for text in [
            "",
            "/web",
            "shop/",
            "a/b/c",
            "../web",
            "shop/..",
            "a,b=c",
            "web_namespaced",
            &too_long,
        ] {
            assert!(text.parse::<ReleaseId>().is_err(), "{text}");
        }
    }
}
