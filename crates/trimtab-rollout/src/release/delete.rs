//! Tearing a release down.

use std::sync::Arc;

use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::json;

use super::{
    ALL_RECORDS, Doing, Ending, Error, Listener, Progress, Releases, Session, Verb, Wait,
    goal::Goal,
    survey::{Breadth, Survey},
};
use crate::{
    api::{LifecycleState, Mode},
    driver::collection,
    kinds::Holds,
    names::{record, stored},
    planner::{Record, Records, Runner},
};

/// What becomes of a deleted release's objects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Objects {
    /// They are deleted, unless other people's resources would go with a CRD.
    Delete,
    /// They are deleted even then.
    Destroy,
    /// They are left running.
    Orphan,
}

impl Releases {
    /// Deletes a release, with its history and its bundles.
    pub async fn delete(
        &self,
        name: &str,
        mut objects: Objects,
        wait: Wait,
        listen: Listener<'_>,
    ) -> Result<Ending, Error> {
        let mut session = self.open(name, ALL_RECORDS).await?;
        // What a teardown that was cut off has left is still finished.
        let records = session
            .records()
            .ok()
            .filter(|it| !it.is_empty())
            .map_or_else(|| session.existing(), Ok)?;
        if records.deployment.is_some() && records.pauses().release.holds_at(Timestamp::now()) {
            return Err(Error::Refused(vec![format!(
                "{name} is paused. `trimtab resume {name}` first"
            )]));
        }
        if records.mode() == Mode::Observe && objects != Objects::Orphan {
            listen(Progress::Warning("the release is in Observe mode, so its objects are kept"));
            objects = Objects::Orphan;
        }
        if objects != Objects::Orphan {
            session.check_teardown(&records, objects, listen).await?;
        }
        session.condemn(&records, objects).await.doing(format!("delete {name}"))?;
        Ok(session.settle(&Goal::Gone, wait, listen).await?.0)
    }
}

impl Session {
    async fn check_teardown(
        &mut self,
        records: &Records,
        objects: Objects,
        listen: Listener<'_>,
    ) -> Result<(), Error> {
        let mut archived = Records { deployment: None, ..records.clone() };
        for set in archived.sets.iter_mut().map(Arc::make_mut) {
            set.spec.lifecycle_state = LifecycleState::Archived;
            set.annotations_mut().extend(
                (objects == Objects::Destroy)
                    .then(|| (record::ALLOW_DESTROY.to_owned(), "true".to_owned())),
            );
        }
        let lens = self.lens(&archived, false).await?;
        let is_notable = |item: &crate::content::Item| {
            let controls = &item.manifest.controls;
            item.manifest.rules.holds != Holds::Nothing
                || controls.deletion != Default::default()
                || controls.policy != Default::default()
        };
        if !lens.loaded.contents().flat_map(|it| it.items()).any(|item| is_notable(item)) {
            return Ok(());
        }
        let Survey { decision, .. } =
            self.survey(&archived, lens, Breadth::All, Runner::Preview).await;
        if let Some(why) = decision.endangered {
            return Err(Error::Refused(vec![why]));
        }
        for change in decision.changes.steps().iter().filter_map(|step| step.change()) {
            let verb = if change.verb == Verb::Keep { "kept" } else { "deleted" };
            if let Some(why) = &change.note {
                listen(Progress::Warning(&format!("{} is {verb}: {why}", change.item.key)))
            }
        }
        Ok(())
    }

    /// Deletes the records. The sets learn their fate first: the garbage collector may be quick.
    /// It may also take a while to notice a new CRD, so it is not waited for.
    async fn condemn(
        &self,
        records: &Records,
        objects: Objects,
    ) -> Result<(), trimtab_kit::api::Error> {
        let client = &self.shared.client;
        let store = &self.shared.store;
        let sets = collection(Record::Set, None);
        for set in records.sets.iter().filter(|set| !set.is_finished()) {
            // A set that still seemed restored, or paused, would keep its objects.
            let mut annotations = json!({record::UID: set.uid(), record::PAUSED: null, record::PAUSED_OBJECTS: null, record::MODE: null});
            match objects {
                Objects::Delete => {}
                Objects::Destroy => annotations[record::ALLOW_DESTROY] = "true".into(),
                Objects::Orphan => annotations[record::DELETION_POLICY] = "orphan".into(),
            }
            let is_news = |(key, value): (&String, &serde_json::Value)| {
                set.annotations().get(key).map(String::as_str) != value.as_str()
            };
            if annotations.as_object().into_iter().flatten().any(is_news) {
                sets.merge(&set.name_any(), &json!({"metadata": {"annotations": annotations}}))
                    .send_opt(client)
                    .await?;
            }
        }
        let background = json!({"propagationPolicy": "Background"});
        if records.deployment.is_some() {
            collection(Record::Deployment, None)
                .delete(&self.name, &background)
                .send_opt(client)
                .await?;
        }
        store.confirm(&self.name).await?;
        let latest = store.records(&self.name).unwrap_or_default();
        for set in latest
            .sets
            .iter()
            .filter(|set| !set.is_terminating() && latest.live_deployment().is_none())
        {
            sets.delete(&set.name_any(), &background).send_opt(client).await?;
        }
        // A bundle that no revision has used would otherwise stay for an hour.
        let is_named = |name: &str| {
            records.sets.iter().any(|set| set.spec.content.secrets().any(|(_, it)| it == name))
        };
        for (bundle, name) in records
            .bundles
            .iter()
            .filter_map(|it| Some((it, it.name.as_deref().filter(|it| !is_named(it))?)))
        {
            let released = json!({"metadata": {"annotations": {stored::RELEASED: "true"}}});
            collection(Record::Bundle, bundle.namespace.as_deref())
                .merge(name, &released)
                .metadata_only()
                .send_opt(client)
                .await?;
        }
        store.read_once(ALL_RECORDS).await
    }
}
