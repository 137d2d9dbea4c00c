//! How a stack's release takes the place of one of Helm's.
//!
//! If the stack gives the objects that Helm wrote, its package is revision 1, and no hook runs. Otherwise Helm's
//! manifest is revision 1, and the package is an upgrade of that.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::Value;
use trimtab_driver::{Effect, Loader};
use trimtab_input::{Adoption, Input, Package, Purpose};
use trimtab_object::{
    json::Fields,
    key::Key,
    live::ownership,
    manifest::{HELM_HOOK, Occasion},
    names::mark,
    some_of,
};
use trimtab_rollout::{api::RevisionContent, content::Item, planner::Verb, records::Records};

use crate::{
    call::{Doing, Error, Flags},
    diff,
    import::gitops::Kind,
    preview::{describe::drops_helms_mark, dry_run},
    releases::Releases,
    stored::helm::{HelmHistory, HelmRelease, Owner, WhichHooks},
    survey,
    survey::Breadth,
};

/// A package's objects and hooks, by their identity and, for a hook, its events.
type Items = BTreeMap<(Key, Option<String>), Arc<Item>>;

impl HelmRelease {
    /// Makes the revision that imports `input`, which has this release's manifests.
    pub(crate) fn package(&self, input: Input, name: &str) -> Result<Package, Error> {
        let mut package = input.package(name, &self.namespace)?;
        package.purpose = Purpose::Import;
        (package.source.imported, package.source.helm_revisions) =
            (true, Some(self.number.saturating_sub(1)));
        Ok(package)
    }

    /// Whether Helm has marked a live object as this release's.
    pub(crate) fn has_marked(&self, live: &Value) -> bool {
        ownership::helm_release(live)
            .is_some_and(|(namespace, name)| namespace == self.namespace && name == self.name)
    }
}

/// Gives `manifest` the live value of each field that writing it would change. `written` is what the server would
/// make of it.
fn keep_live_values(manifest: &mut Value, live: &Value, written: &Value) {
    match (manifest, live, written) {
        _ if live == written => {}
        (Value::Object(manifest), Value::Object(live), Value::Object(written)) => {
            manifest.retain(|key, _| live.contains_key(key) || !written.contains_key(key));
            for (key, value) in live.iter().filter(|(key, value)| written.get(*key) != Some(value))
            {
                keep_live_values(
                    manifest.entry(key).or_insert(Value::Null),
                    value,
                    written.get(key).unwrap_or(&Value::Null),
                );
            }
        }
        (Value::Array(own), Value::Array(live), Value::Array(written))
            if own.len() == live.len() && live.len() == written.len() =>
        {
            own.iter_mut()
                .zip(live.iter().zip(written))
                .for_each(|(own, (live, written))| keep_live_values(own, live, written));
        }
        (manifest, ..) => manifest.clone_from(live),
    }
}

/// The manifest of an object that someone has edited since Helm wrote it, with those edits.
fn as_it_runs(item: &Item, live: &Value, written: &Value) -> Option<Value> {
    let [mut live, written] = [live, written].map(diff::comparable_part);
    let changes = diff::unmasked(&live, &written);
    for (map, key) in changes
        .iter()
        .filter(|change| drops_helms_mark(change))
        .filter_map(|change| change.path.strip_prefix("metadata.")?.split_once('.'))
    {
        trimtab_object::json::map_at(&mut live, &["metadata", map]).remove(key);
    }
    let mut manifest = item.object();
    keep_live_values(&mut manifest, &live, &written);
    (!changes.iter().all(drops_helms_mark)).then_some(manifest)
}

impl Releases {
    /// The release of Helm's whose place a stack's release is to take, if there is one.
    pub(super) async fn release_to_adopt(
        &self,
        records: &Records,
        namespace: &str,
        name: &str,
        flags: &Flags,
    ) -> Result<Option<HelmRelease>, Error> {
        // The upgrade that follows an import needs the flag only for Helm's records to be retired.
        let is_from_helm =
            records.live_deployment().and_then(|stored| stored.source()?.helm_revisions).is_some();
        let may_be_due = match flags.adopt {
            true => records.sets.is_empty(),
            false => is_from_helm && !records.has_rolled_out(),
        };
        let directive = records.live_deployment().and_then(|stored| stored.directive());
        let is_from_elsewhere = !is_from_helm
            && directive.is_some_and(|directive| directive.import && !directive.beside);
        if !may_be_due && !records.is_adopting() || is_from_elsewhere {
            return Ok(None);
        }
        let history = HelmHistory::read(&self.client, namespace, name, Owner::Helm).await?;
        match (history.is_installed(), flags.adopt) {
            (false, _) => Ok(None),
            (true, true) if !is_from_helm && Box::pin(self.is_superseded(&history)).await? => {
                Ok(None)
            }
            (true, true) => history.deployed(&self.client).await.map(Some),
            (true, false) => Err(Error::Refused(vec![
                "its adoption from Helm has not finished. Pass --adopt again".to_owned(),
            ])),
        }
    }

    /// Whether an Application or a Kustomization has taken the objects over from Helm, whose record is then out of date.
    async fn is_superseded(&self, history: &HelmHistory) -> Result<bool, Error> {
        let catalog = self.catalog(None).await.doing("discover the cluster's kinds")?;
        if [Kind::Application, Kind::Kustomization]
            .iter()
            .all(|kind| catalog.get(&kind.group_kind()).is_none())
        {
            return Ok(false);
        }
        let theirs = history.latest(&self.client).await?;
        let package =
            theirs.package(theirs.add_to(Input::new(), WhichHooks::Later)?, "imported")?;
        Ok(self
            .trackers_of(&package)
            .await?
            .iter()
            .any(|tracker| Kind::of(tracker) != Kind::HelmRelease))
    }

    /// Has a stack's release with no chart take the place of Helm's release of this name, if they have an object in
    /// common. helmfile makes such a release of a folder of manifests. `input` is what the package was made from.
    pub async fn adopt_manifests(
        &self,
        package: &mut Package,
        input: &Input,
        records: &Records,
        name: &str,
        flags: &Flags,
    ) -> Result<(), Error> {
        package.source.helm_revisions =
            records.live_deployment().and_then(|stored| stored.source()?.helm_revisions);
        let namespace = package.template.spec.default_namespace.clone().unwrap_or_default();
        let Some(theirs) = self.release_to_adopt(records, &namespace, name, flags).await? else {
            return Ok(());
        };
        let (ours, written) =
            (self.items_of(package).await?, self.items_of_helm(&theirs, input, package).await?);
        if written.keys().any(|id| ours.contains_key(id)) {
            let differences = self.differences_from(&theirs, input, package).await?;
            self.add_adoption(package, &theirs, input, differences).await?;
        }
        Ok(())
    }

    async fn items_of(&self, package: &Package) -> Result<Items, Error> {
        let spec = &package.template.spec;
        let hooks = Occasion::ALL
            .into_iter()
            .filter_map(|occasion| package.source.phase(occasion, spec.home()));
        let phases = Vec::from_iter(spec.phases().iter().cloned().chain(hooks));
        let (catalog, mut loader) =
            (self.catalog(None).await.doing("discover the cluster's kinds")?, Loader::default());
        loader.seed(package);
        let mut items = Items::new();
        // A hook may be in several phases, and share its identity with a regular object.
        for phase in phases {
            let spec = RevisionContent { phases: Some(vec![phase].into()), ..spec.clone() };
            let content = loader.content(&self.client, &spec, &catalog).await;
            if let Some(problem) = content.problem() {
                return Err(Error::Refused(vec![problem.to_string()]));
            }
            for item in content.items() {
                let events = item
                    .manifest
                    .controls
                    .hook
                    .as_ref()
                    .and_then(|_| item.object().annotation(HELM_HOOK).map(str::to_owned));
                items.insert((item.key.clone(), events), Arc::clone(item));
            }
        }
        Ok(items)
    }

    /// Helm's objects and hooks, under the rules of `input`.
    async fn items_of_helm(
        &self,
        theirs: &HelmRelease,
        input: &Input,
        ours: &Package,
    ) -> Result<Items, Error> {
        let all = theirs.add_to(input.settings(), WhichHooks::All)?;
        self.items_of(&theirs.package(all, &ours.id.to_string())?).await
    }

    /// A line for each object of Helm's release that `package` has otherwise or lacks, and for each that it would
    /// add to the cluster. `input` has its rules.
    pub(super) async fn differences_from(
        &self,
        theirs: &HelmRelease,
        input: &Input,
        package: &Package,
    ) -> Result<Vec<String>, Error> {
        let (mut ours, mut lines) = (self.items_of(package).await?, Vec::new());
        let subject = |(key, events): &(Key, Option<String>)| match events {
            Some(events) => format!("the {events} hook {key}"),
            None => key.to_string(),
        };
        for (id, written) in self.items_of_helm(theirs, input, package).await? {
            match ours.remove(&id) {
                None => lines
                    .push(format!("{} is in Helm's release, and not in the stack's", subject(&id))),
                Some(own) if own.manifest.digest == written.manifest.digest => {}
                Some(own) => {
                    let mut paths = Vec::from_iter(
                        diff::unmasked(&written.object(), &own.object())
                            .into_iter()
                            .map(|field| field.path),
                    );
                    paths.extend(
                        (own.manifest.version() != written.manifest.version())
                            .then(|| "apiVersion".to_owned()),
                    );
                    lines.push(format!(
                        "{} differs from Helm's in {}",
                        subject(&id),
                        some_of(&paths)
                    ));
                }
            }
        }
        // Helm's manifest has neither the chart's `crds/` nor what was applied beside it. The plan compares those with
        // the live objects.
        ours.retain(|_, item| !item.manifest.controls.shared);
        let live = self.metadata_of_each(&Vec::from_iter(ours.values())).await?;
        let new =
            ours.keys().zip(live).filter(|((_, events), live)| events.is_some() || live.is_none());
        lines.extend(new.map(|(id, _)| {
            format!("{} is in the stack's release, and not in Helm's", subject(id))
        }));
        Ok(lines)
    }

    pub(super) async fn add_adoption(
        &self,
        package: &mut Package,
        theirs: &HelmRelease,
        input: &Input,
        differences: Vec<String>,
    ) -> Result<(), Error> {
        let mut import = None;
        if !differences.is_empty() {
            let mut first = Box::pin(self.import_as_it_runs(theirs, input, package)).await?;
            first.hide_as(package)?;
            import = Some(Box::new(first)).filter(|first| first.template != package.template);
        }
        package.source.helm_revisions = Some(theirs.number.saturating_sub(1));
        package.adoption = Some(Adoption {
            origin: format!("Helm's revision {} of {}", theirs.number, theirs.name),
            release: (theirs.namespace.clone(), theirs.name.clone()),
            differences,
            import,
            upgrades: false,
        });
        Ok(())
    }

    /// Helm's manifest as a revision whose rollout only marks objects, so that all changes are the upgrade's.
    ///
    /// It leaves out what is missing, and what is not that release's any more. A whole team can write Helm's
    /// records, so one must not be enough to have an object changed or pruned.
    async fn import_as_it_runs(
        &self,
        theirs: &HelmRelease,
        input: &Input,
        ours: &Package,
    ) -> Result<Package, Error> {
        let (name, namespace) = (&ours.id.to_string(), &*theirs.namespace);
        let mut manifests = theirs.add_to(input.settings(), WhichHooks::Later)?;
        let whole = theirs.package(manifests.clone(), name)?;
        let content = self.content_of(&whole).await?;
        let (items, mut count) = (Vec::from_iter(content.items()), 0);
        for (item, live) in items.iter().zip(self.metadata_of_each(&items).await?) {
            let is_kept = match &live {
                Some(live) => live
                    .label(mark::GROUP)
                    .map_or(theirs.has_marked(live), |label| label == ours.id.label()),
                None => item.manifest.runs_once,
            };
            count += usize::from(is_kept);
            if !is_kept {
                manifests.replace(&item.key, namespace, None);
            }
        }
        if count == 0 {
            return Err(Error::Refused(vec![format!(
                "Helm has a record of {}, and none of its objects exists with Helm's marks. If it is gone, `helm uninstall` it first",
                theirs.name
            )]));
        }

        let present = theirs.package(manifests.clone(), name)?;
        let survey =
            survey::of_package(&mut self.open_for(&present).await?, &present, &Flags::of_import())
                .await?;
        // A custom resource gets no dry run along with its CRD.
        let steps = survey
            .decision
            .steps()
            .iter()
            .filter(|step| step.change().is_some_and(|change| !change.verb.is_removal()));
        let (definitions, others): (Vec<_>, Vec<_>) = steps.cloned().partition(|step| {
            step.change().is_some_and(|change| change.item.manifest.defines.is_some())
        });
        for steps in [definitions, others] {
            for (key, (change, effect)) in dry_run::run(&survey.reader, &steps, Breadth::All).await
            {
                match effect {
                    Effect::Stored { object, before: Some(live), .. }
                        if change.verb != Verb::Replace =>
                    {
                        as_it_runs(&change.item, &live, &object)
                            .iter()
                            .for_each(|running| manifests.replace(&key, namespace, Some(running)));
                    }
                    // It cannot be written as Helm had it, so it is left to the upgrade.
                    Effect::Failed(fault)
                        if fault.kind == trimtab_rollout::knowledge::FaultKind::Immutable =>
                    {
                        manifests.replace(&key, namespace, None)
                    }
                    Effect::Failed(fault) => {
                        return Err(Error::Refused(vec![format!(
                            "{key} cannot be imported: {}",
                            fault.message
                        )]));
                    }
                    _ => {}
                }
            }
        }
        theirs.package(manifests, name)
    }
}

#[test]
fn a_manifest_takes_the_edits_that_writing_it_would_undo_and_no_default() {
    use serde_json::json;
    let mut manifest = json!({"cpu": "1000m", "gone": 1, "list": [{"image": "v1"}], "args": ["a"]});
    let live = json!({"cpu": "1", "default": 1, "list": [{"image": "fix", "port": 1}], "args": ["a", "b"]});
    let written = json!({"cpu": "1", "default": 1, "gone": 1, "list": [{"image": "v1", "port": 1}], "args": ["a"]});
    keep_live_values(&mut manifest, &live, &written);
    assert_eq!(manifest, json!({"cpu": "1000m", "list": [{"image": "fix"}], "args": ["a", "b"]}));
}
