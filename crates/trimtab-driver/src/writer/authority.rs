//! Keeping a command from lending its user's rights to whoever wrote a namespaced release.
//!
//! Anyone who may write such a release has `edit`, so there is nothing to gain from the kinds that
//! `edit` may write. For any other, the API server is asked whether the author could make the write.

use k8s_openapi::api::authorization::v1::LocalSubjectAccessReview;
use serde_json::{Value, json};
use trimtab_client::api::{Collection, Error};
use trimtab_object::{json::Fields, key::GroupKind, names::FIELD_MANAGER};
use trimtab_rollout::{
    planner::Verb,
    records::{Author, Authorship},
};

use super::Attempt;

/// By group.
pub const EDITORS_KINDS: [(&str, &[&str]); 7] = [
    ("", &["ConfigMap", "PersistentVolumeClaim", "Pod", "Secret", "Service", "ServiceAccount"]),
    ("apps", &["DaemonSet", "Deployment", "ReplicaSet", "StatefulSet"]),
    ("autoscaling", &["HorizontalPodAutoscaler"]),
    ("batch", &["CronJob", "Job"]),
    ("coordination.k8s.io", &["Lease"]),
    ("networking.k8s.io", &["Ingress", "NetworkPolicy"]),
    ("policy", &["PodDisruptionBudget"]),
];

/// Whether Kubernetes' `edit` role may write this kind.
pub fn is_open_to_editors(kind: &GroupKind) -> bool {
    EDITORS_KINDS
        .iter()
        .any(|(group, kinds)| *group == &*kind.group && kinds.contains(&&*kind.kind))
}

impl Attempt<'_> {
    /// Why the write must not be made.
    pub(super) async fn objection(&self) -> Result<Option<String>, Error> {
        let Some(namespace) = self.reader.release.namespace() else { return Ok(None) };
        let is_removal = matches!(self.change.verb, Verb::Delete | Verb::Keep);
        if self.write.dry_run
            || is_removal
            || self.write.user.is_some()
            || is_open_to_editors(self.write.key.kind())
        {
            return Ok(None);
        }
        let author = match self.reader.loaded.authors.get(&*self.change.revision) {
            Some(Authorship::Caller) => return Ok(None),
            Some(Authorship::Recorded(author)) => Some(author),
            Some(Authorship::Unknown) | None => None,
        };
        let why = match (self.review(namespace, author).await, author) {
            // Every administrator may ask, so this user has no more to lend than the author has.
            (Err(error), _) if error.is_forbidden() => None,
            (Err(error), _) => return Err(error),
            (Ok(_), None) => Some("it is not known who wrote its manifest".to_owned()),
            (Ok(false), Some(Author { username, .. })) => {
                Some(format!("its manifest is from {username}, who may not write it"))
            }
            (Ok(true), Some(author)) => self.rehearse_as(author).await?,
        };
        Ok(why.map(|why| {
            format!(
                "it is not written with your rights, because {why}. If you want it, apply the release from your own files and values"
            )
        }))
    }

    async fn review(&self, namespace: &str, author: Option<&Author>) -> Result<bool, Error> {
        let attributes = json!({
            "namespace": namespace,
            "verb": if self.change.verb == Verb::Create { "create" } else { "patch" },
            "group": &*self.write.key.kind().group,
            "resource": self.write.served.plural,
            "name": self.write.key.name(),
        });
        let review = json!({
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "LocalSubjectAccessReview",
            "metadata": {"namespace": namespace},
            "spec": {
                "user": author.map_or("system:anonymous", |author| &author.username),
                "groups": author.map(|author| &author.groups),
                "resourceAttributes": attributes,
            },
        });
        let call = Collection::of::<LocalSubjectAccessReview>(Some(namespace)).create(&review);
        let review: Value = call.send(&self.reader.client).await?.json()?;
        Ok(*review.at("status.allowed") == true)
    }

    /// The right to write a RoleBinding is not the right to grant every role, which only a dry run
    /// shows. Whoever may not impersonate administers one namespace, as this author does.
    async fn rehearse_as(&self, author: &Author) -> Result<Option<String>, Error> {
        let apply = self.write.collection().apply(
            self.write.key.name(),
            FIELD_MANAGER,
            &self.write.wanted().await?,
        );
        let apply = apply.as_user(Some(&author.username)).in_groups(&author.groups);
        let Err(error) = apply.dry_run().metadata_only().send(&self.reader.client).await else {
            return Ok(None);
        };
        match error.code() {
            Some(403) if is_refused_impersonation(&error.to_string()) => Ok(None),
            // That is why it is replaced. Its creation is checked too.
            Some(422) if self.change.verb == Verb::Replace => Ok(None),
            Some(400 | 403 | 422) => {
                Ok(Some(format!("its manifest is from {}, who is told: {error}", author.username)))
            }
            _ => Err(error),
        }
    }
}

/// Another refusal may quote the author's text, but never at its start.
fn is_refused_impersonation(message: &str) -> bool {
    let subject = ["users \"", "groups \"", "serviceaccounts \""];
    subject.iter().any(|subject| message.starts_with(subject))
        && message.contains("cannot impersonate")
}
