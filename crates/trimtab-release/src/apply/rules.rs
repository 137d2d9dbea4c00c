//! Keeping a release's rules for an `apply` that gives none.

use std::collections::BTreeSet;

use kube::Client;
use serde_json::{Value, json};
use trimtab_driver::{Loaded, Scope};
use trimtab_input::{Input, details::Location};
use trimtab_object::{controls::DeletionPolicy, manifest::Controls, names::control, some_of};
use trimtab_plan::Policy;
use trimtab_rollout::{
    api::{RevisionContent, RevisionSource},
    identity::ReleaseId,
    records::{Part, Record, Records},
};

use crate::{Doing, Error, Releases};

/// The rules that `source` names, as one document. `None` if they were never stored, or are lost.
pub(crate) async fn read(
    client: &Client,
    spec: &RevisionContent,
    source: &RevisionSource,
) -> Result<Option<Value>, Error> {
    match source.rules.as_deref() {
        None => Ok(None),
        Some([]) => Ok(Some(json!({}))),
        Some(names) => {
            Location::beside(spec, names).read(client).await.doing("read the stored rules")
        }
    }
}

impl Releases {
    /// Gives `input` the rules that the release was last applied with, unless it has been given its own.
    /// [`package_chart`](Self::package_chart) does this itself.
    pub async fn keep_rules(&self, input: &mut Input, name: &str) -> Result<(), Error> {
        let Some(id) = name.parse::<ReleaseId>().ok().filter(|_| input.omits_rules()) else {
            return Ok(());
        };
        let scope = Scope::One(id.clone());
        let store = self.shared(scope.clone()).store;
        let read = store.read_once(&scope, &[Record::Deployment]).await;
        read.doing(format!("read the release {id}"))?;
        self.keep_rules_of(input, &store.records(&id).unwrap_or_default()).await
    }

    pub(crate) async fn keep_rules_of(
        &self,
        input: &mut Input,
        records: &Records,
    ) -> Result<(), Error> {
        let deployment = records.live_deployment().filter(|_| input.omits_rules());
        let Some((deployment, source)) =
            deployment.and_then(|deployment| Some((deployment, deployment.source()?)))
        else {
            return Ok(());
        };
        let Some(bundles) = &source.rules else { return Ok(()) };
        let spec = &deployment.record.spec.template.spec;
        let Some(rules) = read(&self.client, spec, &source).await? else {
            return Err(Error::Refused(vec![format!(
                "the rules that {} was last applied with are lost. Pass them with --rules, or pass --reset-rules",
                deployment.record.name()
            )]));
        };
        // A team can store anything, so rules that are reused from the records keep their recorded
        // author.
        let author =
            (!bundles.is_empty()).then(|| records.authorship([], &Part::all(spec, &source)));
        Ok(input.keep_rules(&rules, author)?)
    }
}

/// The annotations that protect an object, and that it has in `before` but not in `after`.
fn lost_marks(before: &Controls, after: &Controls) -> impl Iterator<Item = &'static str> {
    let is_kept = |controls: &Controls| controls.deletion != DeletionPolicy::Delete;
    // The marks of other tools are in manifests, never in rules.
    let by_rule = before.keep_marks.iter().any(|mark| mark.key() == control::DELETION_POLICY);
    [
        (control::DELETION_POLICY, by_rule && is_kept(before) && !is_kept(after)),
        (
            control::MANAGEMENT_POLICY,
            before.policy != Policy::Default && after.policy == Policy::Default,
        ),
        (control::IGNORE_FIELDS, !before.ignored.is_empty() && after.ignored.is_empty()),
    ]
    .into_iter()
    .filter_map(|(mark, is_lost)| is_lost.then_some(mark))
}

/// Why a call that gives no rules is refused, if the last rules were never stored: the new template
/// lacks protective annotations that those rules may have set.
pub(crate) fn dropped_marks(loaded: &Loaded) -> Option<String> {
    let newest = loaded.revisions.iter().rfind(|revision| revision.set.is_active())?;
    let dropped = loaded.template.as_ref()?.items().flat_map(|item| {
        let before = newest.content.find(&item.key).map(|(_, before)| &before.manifest.controls);
        let marks =
            before.into_iter().flat_map(|before| lost_marks(before, &item.manifest.controls));
        marks.map(|mark| format!("{mark} of {}", item.key))
    });
    let dropped = Vec::from_iter(BTreeSet::from_iter(dropped));
    (!dropped.is_empty()).then(|| {
        format!(
            "this would drop {}, which rules may have set. The release's rules are not stored, so pass them once with --rules. If the marks are meant to go, pass --reset-rules",
            some_of(&dropped)
        )
    })
}
