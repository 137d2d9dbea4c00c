//! The values and notes that a revision was made from.

use serde_json::Value;
use trimtab_input as input;
use trimtab_input::{
    details::Details,
    secrecy::{Concealer, Vault},
};
use trimtab_object::{json::Fields, names::mark, some_of};
use trimtab_rollout::identity::ReleaseId;

use super::history::Secrets;
use crate::{call::Error, releases::Releases, session::PUBLIC_RECORDS, stored, stored::revisions};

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
        let (details, vault) = read_details(self, name, revision).await?;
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

    /// A live object, less what the release that has it must not show. The data of a Secret stays.
    pub async fn concealed(&self, object: &Value) -> Result<Value, Error> {
        let Some(label) = object.label(mark::GROUP) else { return Ok(object.clone()) };
        let owner = ReleaseId::of_object(object.at("metadata.namespace").as_str(), label);
        let records = match self.open(&owner.to_string(), PUBLIC_RECORDS).await {
            Err(Error::Request(_, error)) if error.is_forbidden() => {
                return Ok(Concealer::blind().object(object));
            }
            session => session?.records()?,
        };
        Ok(Vault::of_live(&records, |_| true).open(&self.client).await.object(object))
    }

    /// The notes of a revision's chart. The default is the newest.
    pub async fn notes(
        &self,
        name: &str,
        revision: Option<i64>,
        secrets: Secrets,
    ) -> Result<String, Error> {
        let (Details { notes, secrecy, .. }, vault) = read_details(self, name, revision).await?;
        Ok(match secrets {
            Secrets::Shown => notes,
            Secrets::Masked => {
                vault.open(&self.client).await.notes(&secrecy.notes.unwrap_or(notes))
            }
        })
    }
}

async fn read_details(
    releases: &Releases,
    name: &str,
    revision: Option<i64>,
) -> Result<(Details, Vault), Error> {
    let records = releases.open(name, PUBLIC_RECORDS).await?.existing()?;
    let set = revisions::chosen(&records, name, revision)?;
    let source = records.source(set).unwrap_or_default();
    let details =
        stored::details(&releases.client, &set.spec.content, &source).await?.ok_or_else(|| {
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
