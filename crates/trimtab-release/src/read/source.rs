//! What a revision was made from: choosing what to store beside the template, and reading it back.

use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::Client;
use serde::Deserialize;
use serde_json::{Value, json};
use trimtab_client::api::Collection;
use trimtab_input as input;
use trimtab_input::{
    Package,
    details::{Details, Location},
    secrecy::Vault,
};
use trimtab_object::{json::Fields, some_of};
use trimtab_rollout::{
    api::{RevisionContent, RevisionSource},
    records::{Author, Authorship, Part, Records, Signature, named_secrets},
};

use super::history;
use crate::{Doing, Error, PUBLIC_RECORDS, Releases, Secrets, apply::intent::Intent};

/// A chart's stored values and notes. `None` if there are none, or if they are lost.
pub(crate) async fn details(
    client: &Client,
    spec: &RevisionContent,
    source: &RevisionSource,
) -> Result<Option<Details>, Error> {
    Location::of(spec, source).read(client).await.doing("read the stored values")
}

/// Whether the records have every bundle of a template and its source.
pub(crate) fn is_whole(records: &Records, spec: &RevisionContent, source: &RevisionSource) -> bool {
    let mut missing = named_secrets(spec, Some(source.clone()));
    for bundle in records.bundles.iter().filter(|bundle| bundle.deletion_timestamp.is_none()) {
        missing.remove(&bundle.namespace.clone().zip(bundle.name.clone()).unwrap_or_default());
    }
    missing.is_empty()
}

/// Whom the API server takes the caller for. The review stores nothing, as the dry run tells an auditor.
async fn caller(client: &Client) -> Option<Author> {
    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
    let reply =
        Collection::of::<SelfSubjectReview>(None).create(&review).dry_run().send(client).await;
    Author::deserialize(reply.ok()?.json::<Value>().ok()?.at("status.userInfo")).ok()
}

/// The stored source, if the call has the same chart and values. Notes and the names of tests may differ
/// with each rendering, and keeping the stored ones avoids a write.
pub(crate) async fn kept(
    client: &Client,
    package: &Package,
    records: &Records,
    intent: &Intent,
) -> Option<RevisionSource> {
    if intent.is_new_template {
        return None;
    }
    let (spec, new, given) = (&package.template.spec, &package.source, package.details.as_ref()?);
    let old = records.live_deployment()?.source().filter(|old| is_whole(records, spec, old))?;
    let stored = details(client, spec, &old).await.ok()??;
    let is_same = (&stored.inputs, &stored.release) == (&given.inputs, &given.release)
        && (new.encrypted.is_none() || stored.secrecy.places == given.secrecy.places)
        && (old.hooks == new.hooks || given.is_volatile && old.hooks.keys().eq(new.hooks.keys()));
    let encrypted = old.encrypted.or(new.encrypted.map(|_| !stored.secrecy.is_empty()));
    is_same.then_some(RevisionSource { encrypted, rules: intent.source.rules.clone(), ..old })
}

/// The source to store with `package`, and the caller's signature if the deployment needs a new one.
pub(crate) async fn to_store(
    client: &Client,
    package: &Package,
    records: &Records,
    intent: &Intent,
) -> (RevisionSource, Option<Signature>) {
    let spec = &package.template.spec;
    let is_signed = package.id.namespace().is_some() && spec.service_account.is_none();
    let lacks_signature =
        |parts: &[Part]| is_signed && records.authorship([], parts) == Authorship::Unknown;
    if let Some(old) = kept(client, package, records, intent).await
        && !lacks_signature(&Part::all(spec, &old))
    {
        return (old, None);
    }
    let (mut source, parts) = (intent.source.clone(), package.own_parts());
    let signs = lacks_signature(&parts) && package.authorship != Authorship::Unknown;
    let caller = if intent.is_new_template || signs { caller(client).await } else { None };
    if intent.is_new_template {
        source.applied_by = caller.as_ref().map(|author| author.username.clone());
    }
    let is_own = |caller: &Author| match &package.authorship {
        Authorship::Recorded(author) => author.username == caller.username,
        Authorship::Caller | Authorship::Unknown => true,
    };
    (
        source,
        caller.filter(|author| signs && is_own(author)).map(|author| Signature { parts, author }),
    )
}

impl Releases {
    /// The values that a revision's chart was given, without its defaults. The default is the newest.
    ///
    /// Programs read them, so none is masked: if one was encrypted, the call needs [`Secrets::Shown`].
    pub async fn values(
        &self,
        name: &str,
        revision: Option<i64>,
        secrets: Secrets,
    ) -> Result<Value, Error> {
        let (details, vault) = self.details(name, revision).await?;
        if secrets == Secrets::Shown {
            return Ok(details.values);
        }
        let mut places = details.secrecy.places;
        if places.is_empty() {
            // This revision names no encrypted value, but another may know that one of these was
            // encrypted.
            places = vault.open(&self.client).await.encrypted_among(&details.values);
        }
        match places.is_empty() {
            true => Ok(details.values),
            false => Err(input::Error(format!(
                "these values of {name} were encrypted, or are not known to be plain: {}. To print them, pass --show-secrets",
                some_of(&places.names())
            ))
            .into()),
        }
    }

    /// The notes of a revision's chart. The default is the newest.
    pub async fn notes(
        &self,
        name: &str,
        revision: Option<i64>,
        secrets: Secrets,
    ) -> Result<String, Error> {
        let (Details { notes, secrecy, .. }, vault) = self.details(name, revision).await?;
        Ok(match secrets {
            Secrets::Shown => notes,
            Secrets::Masked => {
                vault.open(&self.client).await.notes(&secrecy.notes.unwrap_or(notes))
            }
        })
    }

    async fn details(&self, name: &str, revision: Option<i64>) -> Result<(Details, Vault), Error> {
        let records = self.open(name, PUBLIC_RECORDS).await?.existing()?;
        let set = history::chosen(&records, name, revision)?;
        let source = records.source(set).unwrap_or_default();
        let details = details(&self.client, &set.spec.content, &source).await?.ok_or_else(|| {
            let why = match source.details.is_empty() {
                true => {
                    "it is not from a chart, or was stored by `trimtab render` or an older trimtab"
                }
                false => "their bundle is lost",
            };
            Error::NotFound(format!(
                "{} has no stored values or notes: {why}. Applying its chart again stores them",
                set.name()
            ))
        })?;
        Ok((details, Vault::of_revisions(&records, &[set.spec.revision])))
    }
}
