//! From an author's function to an answer to the API server.

use std::{panic::AssertUnwindSafe, sync::Arc};

use futures::{FutureExt, future::BoxFuture};
use k8s_openapi::api::authentication::v1::UserInfo;
use kube::{
    Client,
    core::{
        DynamicObject,
        admission::{AdmissionRequest, AdmissionResponse},
    },
};
use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use trimtab_object::{key::GroupKind, kinds};
use trimtab_plan::BoxError;

use super::json::rebase;
use crate::{explain, manager::Watched};

/// What the API server asks a webhook about.
#[non_exhaustive]
pub struct Request<K> {
    /// The object as it would be stored, or the one that would be deleted.
    pub object: K,
    /// The object as it is stored, if this is an update.
    pub old: Option<K>,
    /// Who asks.
    pub user: UserInfo,
    /// Whether nothing will be stored.
    pub is_dry_run: bool,
    /// A client for reading other objects. A webhook must change nothing: the request may yet fail.
    pub client: Client,
    warnings: Arc<Mutex<Vec<String>>>,
}

impl<K> Request<K> {
    /// Shows `text` to whoever asks, whether or not the request is allowed.
    pub fn warn(&self, text: impl Into<String>) {
        self.warnings.lock().push(text.into());
    }
}

impl Request<Value> {
    fn typed<K: DeserializeOwned>(self) -> Result<Request<K>, BoxError> {
        let decode = |object: Value| serde_path_to_error::deserialize::<_, K>(object);
        let Self { object, old, user, is_dry_run, client, warnings } = self;
        Ok(Request {
            object: decode(object)?,
            old: old.map(decode).transpose()?,
            user,
            is_dry_run,
            client,
            warnings,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    Mutate,
    Validate,
    ValidateDeletion,
}

/// An author's function. It returns the object to store.
type Call =
    Box<dyn Fn(Request<Value>) -> BoxFuture<'static, Result<Value, BoxError>> + Send + Sync>;

pub(super) struct Hook {
    pub(super) purpose: Purpose,
    pub(super) kind: Watched,
    /// A label that an object must have.
    pub(super) only_with_label: Option<&'static str>,
    call: Call,
}

impl Hook {
    pub(super) fn validating<K, F>(
        purpose: Purpose,
        kind: Watched,
        check: impl Fn(Request<K>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        K: DeserializeOwned + Send + 'static,
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        let call = move |request: Request<Value>| {
            let (object, checking) = (request.object.clone(), request.typed().map(&check));
            async move { checking?.await.map(|()| object) }.boxed()
        };
        Self { purpose, kind, only_with_label: None, call: Box::new(call) }
    }

    pub(super) fn mutating<K, F>(
        kind: Watched,
        change: impl Fn(Request<K>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        K: Serialize + DeserializeOwned + Send + 'static,
        F: Future<Output = Result<K, BoxError>> + Send + 'static,
    {
        let call = move |request: Request<Value>| {
            let raw = request.object.clone();
            let changing = request.typed().map(|request: Request<K>| {
                (serde_json::to_value(&request.object), change(request))
            });
            async move {
                let (before, changing) = changing?;
                let after = serde_json::to_value(changing.await?)?;
                Ok(rebase(&raw, &before?, &after))
            }
            .boxed()
        };
        Self { purpose: Purpose::Mutate, kind, only_with_label: None, call: Box::new(call) }
    }

    /// The webhook's name, which is also its path. It stays the same from one version of a program to
    /// the next, so old and new replicas can answer side by side.
    pub(super) fn name(&self) -> String {
        let purpose = match self.purpose {
            Purpose::Mutate => "mutate",
            Purpose::Validate => "validate",
            Purpose::ValidateDeletion => "validate-deletion",
        };
        let resource = self.kind.resource();
        let parts = [
            self.only_with_label.map_or("", |_| "probe"),
            purpose,
            &resource.version,
            &resource.plural,
            &resource.group,
        ];
        Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join(".")
    }

    async fn ask(&self, request: Request<Value>) -> Result<Value, String> {
        let outcome = AssertUnwindSafe(async { (self.call)(request).await }).catch_unwind().await;
        outcome
            .map_err(|_| "the webhook panicked: see its log".to_owned())?
            .map_err(|error| explain(&*error))
    }
}

/// Whether two states of an object differ in nothing but their metadata.
fn have_same_content(new: &Value, old: &Value) -> bool {
    super::json::differences(old, new)
        .iter()
        .all(|difference| difference.path.first().is_some_and(|field| field == "metadata"))
}

/// Calls each of `hooks` in turn.
pub(super) async fn admit(
    hooks: &[&Hook],
    asked: AdmissionRequest<DynamicObject>,
    client: &Client,
) -> AdmissionResponse {
    let [new, old] = [&asked.object, &asked.old_object]
        .map(|object| object.as_ref().map(|object| json!(object)));
    let (given, old) = match new {
        Some(new) => (new, old),
        None => (old.unwrap_or_default(), None),
    };
    let request = |object: &Value, warnings| Request {
        object: object.clone(),
        old: old.clone(),
        user: asked.user_info.clone(),
        is_dry_run: asked.dry_run,
        client: client.clone(),
        warnings,
    };
    let (mut object, mut refusal, warnings) = (given.clone(), None, Arc::default());
    for hook in hooks {
        match (hook.ask(request(&object, Arc::clone(&warnings))).await, &old) {
            // A new default must not turn the removal of a finalizer into a change that a check refuses.
            (Ok(mut changed), Some(old)) if have_same_content(&given, old) => {
                object["metadata"] = changed["metadata"].take()
            }
            (Ok(changed), _) => object = changed,
            // What is wrong was stored before this check was made, and the update leaves it alone.
            (Err(why), Some(old))
                if have_same_content(&object, old)
                    && hook.ask(request(old, Arc::default())).await.err().as_ref()
                        == Some(&why) => {}
            (Err(why), _) => {
                refusal = Some(why);
                break;
            }
        }
    }

    let rules = kinds::of(&GroupKind::new(&asked.kind.group, &asked.kind.kind));
    let redact = |text: &String| {
        [Some(&given), old.as_ref()]
            .into_iter()
            .flatten()
            .fold(text.clone(), |text, object| kinds::redact(&text, rules, object))
    };
    let mut response = AdmissionResponse::from(&asked);
    response.warnings = Some(warnings.lock().iter().map(redact).collect());
    match refusal {
        Some(why) => response.deny(redact(&why)),
        None if object == given => response,
        None => response
            .clone()
            .with_patch(json_patch::diff(&given, &object))
            .unwrap_or_else(|error| response.deny(error)),
    }
}
