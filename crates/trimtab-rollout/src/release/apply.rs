//! Storing a template, after checking that it would do no harm.

use futures::{StreamExt, TryStreamExt, stream};
use kube::ResourceExt;
use serde_json::{Value, json};
use trimtab_kit::{
    api::MetadataPatch,
    conditions::{self, Reason},
};

use super::{
    ALL_RECORDS, Doing, Ending, Error, Flags, Listener, PUBLIC_RECORDS, Progress, Releases,
    Session, Status, Wait,
    preview::{Breadth, prerequisites},
    setup,
    wait::Goal,
};
use crate::{
    SYSTEM_NAMESPACE,
    api::{ClusterObjectDeployment, Directive, Mode, Ready, annotation},
    driver::collection,
    input::Package,
    json::map_at,
    names::{RECORD_MANAGER, record, stored},
    planner::{Deployment, Record, Records},
};

const MESSAGE_BYTES: usize = 1024;
const BUNDLES_AT_ONCE: usize = 4;

/// The deployment as a call means it to be.
pub(super) struct Intent {
    pub(super) deployment: ClusterObjectDeployment,
    /// The id of the directive that the call adds.
    directive: Option<String>,
    is_new_template: bool,
}

impl Intent {
    pub(super) fn new(
        records: &Records,
        package: &Package,
        flags: &Flags,
        rollback: bool,
    ) -> Result<Self, Error> {
        let refuse = |why: String| Err(Error::Refused(vec![why]));
        if records.deployment.is_some() && records.live_deployment().is_none() {
            return refuse(format!(
                "{} is being deleted. `trimtab delete` finishes that",
                package.name
            ));
        }
        if flags.message.as_ref().is_some_and(|it| it.len() > MESSAGE_BYTES) {
            return refuse(format!("--message is longer than {MESSAGE_BYTES} bytes"));
        }
        let (hash, old) = (package.template.hash(), records.live_deployment());
        let mut object = old.map_or_else(|| package.deployment(), |it| json!(it.record));
        map_at(&mut object, &["spec"]).extend(package.settings.clone());
        object["spec"]["template"] = json!(package.template);

        let is_new_template = old.is_none_or(|it| it.hash != hash);
        let current = records.current().filter(|_| !is_new_template);
        let status = current.and_then(|set| set.status.as_ref());
        let ready = status.and_then(|it| conditions::find(&it.conditions, Ready::TYPE));
        let has_failed = ready
            .is_some_and(|it| Ready::HOPELESS.iter().any(|reason| it.reason == reason.as_str()));
        let is_unfinished = current.is_none_or(|set| !set.is_completed());
        let has_message = flags.message.is_some()
            && current.is_none_or(|it| {
                annotation(&it.metadata, record::MESSAGE) != flags.message.as_deref()
            });
        // A flag that could have no effect is not stored, so that a pipeline which always passes it writes nothing.
        let is_stalled = records.sets.iter().any(|set| !set.is_active() && !set.is_finished());
        let is_flagged = (flags.adopt || flags.skip_gates || rollback) && is_unfinished
            || flags.allow_destroy && (is_unfinished || is_stalled);
        let earlier = old
            .filter(|_| !is_new_template && is_unfinished)
            .and_then(Deployment::directive)
            .unwrap_or_default();
        let directive =
            (is_flagged || has_failed || has_message || flags.revert_edits).then(|| Directive {
                template_hash: hash,
                id: format!("{:016x}", fastrand::u64(..)),
                adopt: flags.adopt,
                skip_gates: flags.skip_gates,
                revert_edits: flags.revert_edits,
                allow_destroy: flags.allow_destroy || earlier.allow_destroy,
                rollback,
                message: flags.message.clone(),
            });
        let annotations = map_at(&mut object, &["metadata", "annotations"]);
        if let Some(directive) = &directive {
            annotations.insert(record::DIRECTIVE.to_owned(), json!(directive).to_string().into());
        } else if is_new_template {
            annotations.remove(record::DIRECTIVE);
        }
        match serde_json::from_value(object) {
            Ok(deployment) => {
                Ok(Self { deployment, directive: directive.map(|it| it.id), is_new_template })
            }
            Err(error) => refuse(format!("the deployment would be invalid: {error}")),
        }
    }
}

impl Releases {
    /// Whether a revision of this release has ever completed, so that the next one is an upgrade.
    pub async fn is_installed(&self, name: &str) -> Result<bool, Error> {
        Ok(self
            .open(name, PUBLIC_RECORDS)
            .await?
            .records()?
            .sets
            .iter()
            .any(|set| set.is_completed()))
    }

    /// Rolls a package out. It installs trimtab's CRDs and namespace if they are missing.
    ///
    /// An upgrade is checked first with dry runs, and changes nothing if the server would refuse it.
    pub async fn apply(
        &self,
        package: &Package,
        flags: &Flags,
        wait: Wait,
        listen: Listener<'_>,
    ) -> Result<(Ending, Status), Error> {
        let session =
            self.open_near(&package.name, ALL_RECORDS, Some(package.template.spec.home())).await?;
        self.roll_out(session, package, flags, false, wait, listen).await
    }

    /// Rolls the template of an earlier revision out as a new one. The default is the last that
    /// completed before the newest.
    pub async fn rollback(
        &self,
        name: &str,
        revision: Option<i64>,
        flags: &Flags,
        wait: Wait,
        listen: Listener<'_>,
    ) -> Result<(Ending, Status), Error> {
        let session = self.open(name, ALL_RECORDS).await?;
        let package = super::history::earlier(&session.existing()?, name, revision)?;
        self.roll_out(session, &package, flags, true, wait, listen).await
    }

    pub(super) async fn roll_out(
        &self,
        session: Session,
        package: &Package,
        flags: &Flags,
        rollback: bool,
        wait: Wait,
        listen: Listener<'_>,
    ) -> Result<(Ending, Status), Error> {
        let outcome = session.roll_out(package, flags, rollback, wait, listen).await;
        let (Err(Error::Stuck { why, status }), true) = (&outcome, flags.rollback_on_failure)
        else {
            return outcome;
        };
        let session = self.open(&package.name, ALL_RECORDS).await?;
        let records = session.records()?;
        let is_ours =
            records.live_deployment().is_some_and(|it| it.hash == package.template.hash());
        // What has completed is not a failed rollout, however it is doing now.
        if !is_ours || records.current().is_none_or(|set| set.is_completed()) {
            return outcome;
        }
        let sequel = match super::history::earlier(&records, &package.name, None) {
            Err(_) => "No earlier revision has completed, so nothing was rolled back".to_owned(),
            Ok(earlier) => {
                listen(Progress::Note("the rollout has failed, so it is being rolled back"));
                let flags = Flags {
                    allow_destroy: flags.allow_destroy,
                    message: Some("rolled back on failure".to_owned()),
                    ..Flags::default()
                };
                match session.roll_out(&earlier, &flags, true, wait, listen).await {
                    Ok((Ending::RolledOut, _)) => "It was rolled back".to_owned(),
                    Ok(_) => "Its rollback has not rolled out yet".to_owned(),
                    Err(error) => format!("Its rollback failed too: {error}"),
                }
            }
        };
        Err(Error::Stuck { why: format!("{why}\n{sequel}"), status: status.clone() })
    }
}

impl Session {
    async fn roll_out(
        mut self,
        package: &Package,
        flags: &Flags,
        rollback: bool,
        wait: Wait,
        listen: Listener<'_>,
    ) -> Result<(Ending, Status), Error> {
        let records = self.records()?;
        let intent = Intent::new(&records, package, flags, rollback)?;
        let was_done =
            !intent.is_new_template && records.current().is_some_and(|set| set.is_completed());
        if !was_done || !self.has_controller {
            self.loader.seed(package);
        }
        if intent.is_new_template || flags.adopt && intent.directive.is_some() {
            self.check(&records, &intent, flags, wait, listen).await?;
        }
        if records.deployment.is_none() {
            setup::ensure(&self.shared.client).await?;
        }
        self.store_bundles(package, &records, true).await?;
        if self.store_deployment(&records, &intent).await? && !package.bundles.is_empty() {
            // One may have been collected before the deployment named it.
            self.shared.store.refresh_bundles(&self.name).await.doing("check the bundles")?;
            self.store_bundles(package, &self.records()?, false).await?;
        }
        let goal = Goal::Rollout { hash: package.template.hash(), directive: intent.directive };
        let (ending, status) = self.settle(&goal, wait, listen).await?;
        Ok((
            if was_done && ending == Ending::RolledOut { Ending::Unchanged } else { ending },
            status,
        ))
    }

    async fn check(
        &mut self,
        records: &Records,
        intent: &Intent,
        flags: &Flags,
        wait: Wait,
        listen: Listener<'_>,
    ) -> Result<(), Error> {
        // A first install has nothing to spare, and dry runs would double its cost.
        let is_first = !flags.adopt && records.sets.iter().all(|set| set.is_finished());
        let (mut problems, mut losses, lens) = if is_first {
            let records = Records {
                deployment: Some(Deployment::new(intent.deployment.clone())),
                ..records.clone()
            };
            let lens = self.lens(&records, true).await?;
            let unreadable =
                lens.loaded.template.as_ref().and_then(|it| it.problem()).map(ToString::to_string);
            (Vec::from_iter(unreadable), Vec::new(), lens)
        } else {
            let (preview, lens) = self
                .preview(intent, if flags.adopt { Breadth::All } else { Breadth::Changed })
                .await?;
            let noted = preview.changes.iter().flat_map(|it| {
                it.notes
                    .iter()
                    .map(move |note| format!("{} {}: {note}", it.action.as_str(), it.object))
            });
            preview
                .warnings
                .iter()
                .cloned()
                .chain(noted)
                .for_each(|it| listen(Progress::Warning(&it)));
            (preview.problems, preview.destroys, lens)
        };
        // Someone who does not wait may mean to supply these later.
        if wait != Wait::No {
            problems.extend(prerequisites(&lens).await);
        }
        if flags.skip_gates || intent.deployment.spec.mode == Mode::Observe {
            problems.drain(..).for_each(|it| listen(Progress::Warning(&it)));
        }
        if flags.allow_destroy || intent.deployment.spec.mode == Mode::Observe {
            losses.clear();
        }
        problems.extend(
            losses.into_iter().map(|loss| format!("{loss}. To go ahead, pass --allow-destroy")),
        );
        if problems.is_empty() { Ok(()) } else { Err(Error::Refused(problems)) }
    }

    /// Creates the bundles that are missing. Once the deployment names them, it also claims those
    /// that an earlier revision let go of, which fails a collection that is in flight.
    async fn store_bundles(
        &self,
        package: &Package,
        records: &Records,
        is_first: bool,
    ) -> Result<(), Error> {
        let home = package.template.spec.home();
        let (bundles, shared) = (collection(Record::Bundle, Some(home)), &self.shared);
        let writes = package.bundles.iter().map(|bundle| {
            let bundles = &bundles;
            async move {
                let call = match records.bundles.iter().find(|it| {
                    it.name.as_ref() == Some(&bundle.name) && it.namespace.as_deref() == Some(home)
                }) {
                    Some(_) if is_first => return Ok(()),
                    Some(stored) => {
                        let claim = MetadataPatch::new(stored).annotation(stored::RELEASED, None);
                        let Some(patch) = claim.finalizer(stored::BUNDLE_FINALIZER, true).json()
                        else {
                            return Ok(());
                        };
                        bundles.merge(&bundle.name, &patch)
                    }
                    None => {
                        let mut secret = bundle.secret(&self.name, home);
                        secret["metadata"]["finalizers"] = json!([stored::BUNDLE_FINALIZER]);
                        bundles.create(&secret)
                    }
                };
                let reply = match call.metadata_only().send(&shared.client).await {
                    Err(error) if error.is_conflict() => return Ok(()),
                    Err(error) if error.is_not_found() && home == SYSTEM_NAMESPACE => {
                        trimtab_kit::api::ensure_namespace(&shared.client, SYSTEM_NAMESPACE)
                            .await?;
                        bundles
                            .create(&bundle.secret(&self.name, home))
                            .metadata_only()
                            .send(&shared.client)
                            .await?
                    }
                    reply => reply?,
                };
                shared.store.wrote(Record::Bundle, &reply.object()?);
                Ok(())
            }
        });
        let writes = stream::iter(writes.collect::<Vec<_>>()).buffer_unordered(BUNDLES_AT_ONCE);
        writes.try_collect::<()>().await.doing("store a bundle")
    }

    /// Returns whether there was anything to write. The write fails if the spec has changed since it
    /// was checked, unless to the same template.
    async fn store_deployment(&self, records: &Records, intent: &Intent) -> Result<bool, Error> {
        let (new, deployments) = (&intent.deployment, collection(Record::Deployment, None));
        let mut old = records.deployment.clone();
        loop {
            let call = match &old {
                None => {
                    let mut object = json!(new);
                    // As for managed objects: this creates or fails, with no wait for a new CRD.
                    object["metadata"]["resourceVersion"] = "1".into();
                    deployments.apply(&self.name, RECORD_MANAGER, &object)
                }
                Some(Deployment { record: old, .. }) => {
                    let directive = annotation(&new.metadata, record::DIRECTIVE);
                    if old.spec == new.spec
                        && annotation(&old.metadata, record::DIRECTIVE) == directive
                    {
                        return Ok(false);
                    }
                    let mut annotations = json!(old.annotations());
                    map_at(&mut annotations, &[]).remove(record::DIRECTIVE);
                    map_at(&mut annotations, &[]).extend(
                        directive.map(|it| (record::DIRECTIVE.to_owned(), Value::from(it))),
                    );
                    deployments.patch(&self.name, &json!([
                        {"op": "replace", "path": "/metadata/resourceVersion", "value": old.metadata.resource_version},
                        {"op": "add", "path": "/metadata/annotations", "value": annotations},
                        {"op": "replace", "path": "/spec", "value": new.spec},
                    ]))
                }
            };
            match call.send(&self.shared.client).await.and_then(|reply| reply.object()) {
                Ok(stored) => {
                    self.shared.store.wrote(Record::Deployment, &stored);
                    return Ok(true);
                }
                Err(error) if error.is_conflict() => {}
                Err(error) => {
                    return Err(error).doing(format!("store the deployment {}", self.name));
                }
            }
            self.shared
                .store
                .read_once(&[Record::Deployment])
                .await
                .doing("read the deployment again")?;
            let generation = |it: &Option<Deployment>| {
                it.as_ref().map(|it| (it.record.uid(), it.record.metadata.generation))
            };
            let latest = self.records()?.deployment;
            let is_same_template =
                latest.as_ref().is_some_and(|it| it.record.spec.template == new.spec.template);
            if generation(&latest) != generation(&old) && !is_same_template {
                return Err(Error::Superseded(self.name.to_string()));
            }
            old = latest;
        }
    }
}
