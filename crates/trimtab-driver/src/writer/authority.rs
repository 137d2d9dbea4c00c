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

use super::PendingWrite;

/// The kinds that Kubernetes' `edit` role may write, by API group.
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

impl PendingWrite<'_> {
    /// The reason to refuse the write, if it could lend the caller's rights to the revision's
    /// author.
    pub(super) async fn refusal(&self) -> Result<Option<String>, Error> {
        let Some(namespace) = self.reader.release.namespace() else { return Ok(None) };
        if self.write.dry_run
            || self.change.verb.is_removal()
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
        let why = match (self.review_access(namespace, author).await, author) {
            // Every administrator may create an access review. A user who may not has no more
            // rights to lend than the author has.
            (Err(error), _) if error.is_forbidden() => None,
            (Err(error), _) => return Err(error),
            (Ok(_), None) => Some("it is not known who wrote its manifest".to_owned()),
            (Ok(false), Some(Author { username, .. })) => {
                Some(format!("its manifest is from {username}, who may not write it"))
            }
            (Ok(true), Some(author)) => self.dry_run_as(author).await?,
        };
        Ok(why.map(|why| {
            format!(
                "it is not written with your rights, because {why}. If you want it, apply the release from your own files and values"
            )
        }))
    }

    async fn review_access(&self, namespace: &str, author: Option<&Author>) -> Result<bool, Error> {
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

    /// Makes the write as a dry run that impersonates the author, and returns why it was refused.
    ///
    /// An access review is not enough: the right to write a RoleBinding is not the right to grant
    /// every role. If the caller may not impersonate, the write goes ahead, because such a caller
    /// administers one namespace, as this author does.
    async fn dry_run_as(&self, author: &Author) -> Result<Option<String>, Error> {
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
            // The object is replaced because an update is invalid. Its creation is checked
            // separately.
            Some(422) if self.change.verb == Verb::Replace => Ok(None),
            Some(400 | 403 | 422) => {
                Ok(Some(format!("its manifest is from {}, who is told: {error}", author.username)))
            }
            _ => Err(error),
        }
    }
}

/// Whether a 403 refuses the impersonation itself. Only the start of the message is trusted,
/// because other refusals may quote the author's text further on.
fn is_refused_impersonation(message: &str) -> bool {
    let subject = ["users \"", "groups \"", "serviceaccounts \""];
    subject.iter().any(|subject| message.starts_with(subject))
        && message.contains("cannot impersonate")
}
