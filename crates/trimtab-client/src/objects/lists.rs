//! Listing the other objects on which the verdict on one object depends.

use std::collections::HashMap;

use kube::Client;
use serde_json::Value;
use trimtab_object::{
    key::Key,
    kinds,
    kinds::{Inquiry, Readiness, Related},
    live::Verdict,
};

use super::contents::Detail;
use crate::api::{Collection, Error, Query, RawObject};

fn query(related: &Related, user: Option<&str>) -> Query {
    let query = Query::new(Collection::new(&related.resource, related.namespace.as_deref()));
    related.labels.iter().fold(query.as_user(user), Query::labels)
}

/// Lists the objects whole, as `user` if there is one.
pub async fn list_related(
    client: &Client,
    related: &Related,
    user: Option<&str>,
) -> Result<Vec<Value>, Error> {
    let (objects, _) = query(related, user).list(client).await?;
    objects.iter().map(RawObject::decode).collect()
}

/// Calls `visit` with each listed object, and holds only one page in memory.
pub async fn for_each(
    client: &Client,
    list: &Related,
    detail: Detail,
    user: Option<&str>,
    mut visit: impl FnMut(Value) + Send,
) -> Result<(), Error> {
    let query = query(list, user);
    let query = if detail == Detail::Whole { query } else { query.metadata_only() };
    let mut outcome = Ok(());
    let decode = |object: RawObject| match object.decode() {
        Ok(object) => visit(object),
        Err(error) => outcome = Err(error),
    };
    query.for_each(client, decode).await?;
    outcome
}

/// What to list, if `object` is not ready and may be waiting for something that excuses it.
pub fn inquiry(key: &Key, object: &Value, verdict: &Verdict) -> Option<Inquiry> {
    let is_waiting = matches!(verdict.readiness, Readiness::Waiting(_) | Readiness::Rolling(_));
    (kinds::of(key.kind()).inquiry)(object).filter(|_| is_waiting)
}

/// Lists that one pass has made already.
#[derive(Default)]
pub struct Memo(HashMap<ListId, Result<Vec<Value>, Error>>);

/// A collection, a label selector and a user.
type ListId = (Collection, [Option<String>; 2]);

impl Memo {
    async fn list(
        &mut self,
        client: &Client,
        related: &Related,
        user: Option<&str>,
    ) -> Result<&[Value], Error> {
        let id = (
            Collection::new(&related.resource, related.namespace.as_deref()),
            [related.labels.clone(), user.map(str::to_owned)],
        );
        if !self.0.contains_key(&id) {
            self.0.insert(id.clone(), list_related(client, related, user).await);
        }
        self.0.get(&id).map_or(Ok(&[]), |listed| listed.as_deref().map_err(Error::clone))
    }

    /// Takes out of `verdict` a count of replicas that an autoscaler has set.
    pub async fn yield_to_autoscaler(
        &mut self,
        client: &Client,
        key: &Key,
        verdict: &mut Verdict,
    ) -> Result<(), String> {
        if verdict.is_rescaled() {
            let autoscalers = self.list(client, &kinds::autoscalers(key), None).await;
            let autoscalers = autoscalers.map_err(|error| {
                format!("cannot tell whether an autoscaler has scaled it: {error}")
            })?;
            if autoscalers.iter().any(|autoscaler| kinds::scales(autoscaler, key)) {
                verdict.yield_to_autoscaler();
            }
        }
        Ok(())
    }

    /// Lists the related objects, and updates `verdict` by them. Returns whether that has settled
    /// the object's readiness. If not, no watch will.
    pub async fn inquire(
        &mut self,
        client: &Client,
        inquiry: &Inquiry,
        user: Option<&str>,
        object: &Value,
        verdict: &mut Verdict,
    ) -> bool {
        let related = self.list(client, &inquiry.related, user).await;
        let conclusion = related.ok().and_then(|related| (inquiry.conclude)(object, related));
        conclusion.map(|readiness| verdict.readiness = readiness).is_some()
    }
}
