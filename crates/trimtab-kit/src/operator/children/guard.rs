//! What a change to a child would destroy.

use std::{collections::HashSet, sync::Arc};

use serde_json::Value;
use tokio::time::Instant;
use trimtab_client::objects::{
    contents,
    contents::{Detail, Lister},
    lists,
    owners::owned_data,
};
use trimtab_object::{
    catalog::Catalog,
    harm::{Harm, Stake},
    json::Fields,
    key::{GroupKind, Key},
    kinds::{self, Contains, Related},
    loss::{Contained, Impact},
};

use super::{
    Children,
    decide::{Live, Subject, Verb},
};
use crate::api::Error;

pub(super) enum Outlook {
    Harmless,
    Harmful(Harm),
    /// The child contains or owns this object, which must stay whatever is allowed.
    ContainsKept(Key),
    /// What a custom resource owns cannot be found out, for this reason, and its parent is being deleted.
    MayOwnData(String),
}

impl Outlook {
    fn of(held: Vec<Contained>, harm: fn(Vec<Contained>) -> Harm) -> Self {
        match held.iter().find(|object| object.is_marked_to_keep || object.written_by_us) {
            Some(kept) => Self::ContainsKept(kept.key.clone()),
            None => Self::Harmful(harm(held)),
        }
    }

    /// What it comes to when the resource itself is deleted, and nobody is there to ask. `going` has
    /// the ids of the other children that are deleted.
    pub(super) fn in_teardown(self, child: &Subject, going: &HashSet<String>) -> Self {
        let rules = child.manifest.rules;
        match self {
            Self::Harmful(Harm::Contained(held) | Harm::Owned(held))
                if child.keeping.is_guarded && rules.contains != Contains::Instances =>
            {
                let staying = held.into_iter().find(|object| !going.contains(&object.key.id()));
                staying.map_or(Self::Harmless, |object| Self::ContainsKept(object.key))
            }
            Self::Harmful(Harm::Unknown(why)) if !rules.built_in => Self::MayOwnData(why),
            Self::Harmful(harm) if !harm.may_strike_others(rules) => Self::Harmless,
            other => other,
        }
    }
}

impl Children {
    pub(super) async fn outlook(&self, child: &Subject, live: &Live, verb: Verb) -> Outlook {
        let rules = child.manifest.rules;
        let stake = match verb {
            Verb::Delete => Stake::of_deletion(rules, &live.verdict),
            Verb::Replace => Stake::of_replacement(rules),
            Verb::Create | Verb::Update | Verb::Keep | Verb::Release => None,
        };
        let may_shrink = child.keeping.is_guarded && rules.deletes_claims_when_scaled.is_some();
        let outlook = match (stake, verb) {
            (Some(Stake::Claims), _) => Ok(Outlook::Harmful(Harm::Claims(Vec::new()))),
            (Some(Stake::Data), _) => Ok(Outlook::Harmful(Harm::Contained(Vec::new()))),
            (Some(Stake::Contents), _) => contents::contained(self, &child.key, &live.object)
                .await
                .map(|held| Outlook::of(held, Harm::Contained)),
            (None, Verb::Delete | Verb::Replace) if child.keeping.is_guarded && !rules.built_in => {
                self.owned(child, live).await
            }
            (None, Verb::Update) if may_shrink || rules.contains == Contains::Instances => {
                self.impact(child, live, verb).await
            }
            (None, Verb::Replace) if may_shrink => self.impact(child, live, verb).await,
            (None, _) => Ok(Outlook::Harmless),
        };
        outlook.unwrap_or_else(|why| Outlook::Harmful(Harm::Unknown(why)))
    }

    /// The claims that the garbage collector would delete along with a custom resource.
    async fn owned(&self, child: &Subject, live: &Live) -> Result<Outlook, String> {
        let owned = owned_data(self, child.key.namespace()).await?;
        match owned.of(&live.verdict.uid) {
            [] => owned.refusal.map_or(Ok(Outlook::Harmless), Err),
            held => Ok(Outlook::of(held.to_vec(), Harm::Owned)),
        }
    }

    /// Whether a namespace has, or may have, a claim that is not among `going`.
    pub(super) async fn has_other_claims(
        &self,
        namespace: Option<&str>,
        going: &HashSet<String>,
    ) -> bool {
        let (list, mut has_one) = (kinds::claims_in(namespace), false);
        let kind = GroupKind::new(&list.resource.group, &list.resource.kind);
        let visit = |claim: Value| {
            has_one |= !going
                .contains(&Key::new(kind.clone(), namespace, claim.text("metadata.name")).id())
        };
        self.for_each(&list, Detail::Metadata, None, visit).await.is_err() || has_one
    }

    async fn impact(&self, child: &Subject, live: &Live, verb: Verb) -> Result<Outlook, String> {
        let claims = match contents::impact(self, &child.manifest, &live.object).await? {
            Impact::Resources(misfits) if !misfits.is_empty() => {
                return Ok(Outlook::Harmful(Harm::Resources(misfits)));
            }
            Impact::Claims { by_replacement, .. } if verb == Verb::Replace => by_replacement?,
            Impact::Claims { by_update, .. } => by_update,
            _ => Vec::new(),
        };
        Ok(if claims.is_empty() { Outlook::Harmless } else { Outlook::of(claims, Harm::ScaleDown) })
    }
}

impl Lister for Children {
    async fn catalog(&self, since: Option<Instant>) -> Result<Arc<Catalog>, Error> {
        self.discovery.catalog(since).await
    }

    async fn for_each(
        &self,
        list: &Related,
        detail: Detail,
        user: Option<&str>,
        visit: impl FnMut(Value) + Send,
    ) -> Result<(), Error> {
        lists::for_each(&self.client, list, detail, user, visit).await
    }
}
