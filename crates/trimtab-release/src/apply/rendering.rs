//! From a chart and a release's records to the package. The chart is not rendered if `reuse` finds that the result
//! is stored already.

use trimtab_input::{
    Assembly, ChartUse, Input, Package,
    details::{Details, Rendering},
    helm::{Cluster, Helm, Lookups, Release, Revision},
    secrecy::Places,
};
use trimtab_rollout::api::RevisionContent;

use super::{
    chart::{Renewal, StackChart, ValuesFrom, omissions},
    reuse::{Ingredients, StoredRelease},
    running,
};
use crate::{
    call::{Error, Flags, Listener, Progress},
    releases::Releases,
    stored::helm::{HelmHistory, HelmRelease, Owner, WhichHooks},
};

/// All that has been read for the packaging of one chart.
#[derive(Clone, Copy)]
pub(super) struct Preparation<'a> {
    pub(super) releases: &'a Releases,
    pub(super) helm: &'a Helm<'a>,
    pub(super) from: ValuesFrom<'a>,
    pub(super) namespace: &'a str,
    pub(super) cluster: &'a Cluster,
    pub(super) stored: &'a StoredRelease,
    pub(super) flags: &'a Flags,
}

/// A package, and what its chart asked of the cluster if the result depends on nothing else.
type Rendered = (Package, Option<Lookups>);

/// Renders one input, as any revision.
struct Renderer<'a> {
    of: Preparation<'a>,
    input: &'a Input,
    /// The release's id.
    name: String,
    places: Option<&'a Places>,
    /// The details of the revision that the new one follows.
    earlier: Option<Details>,
}

impl Renderer<'_> {
    fn assembly(&self, revision: Revision) -> Assembly<'_> {
        let Preparation { helm, from, namespace, cluster, stored, .. } = self.of;
        let chart = ChartUse {
            helm,
            places: self.places,
            drawn_values: self.of.stack().map_or(&[][..], |stack| stack.drawn_values),
            release: Release { name: stored.name_for(helm.chart, from), namespace, revision },
            cluster: Some(cluster),
        };
        let template =
            stored.records.live_deployment().map(|deployment| &deployment.record.spec.template);
        Assembly {
            name: &self.name,
            namespace,
            chart: Some(chart),
            earlier: self.earlier.as_ref(),
            stored: template,
        }
    }

    async fn render(&self, revision: Revision) -> Result<Rendered, Error> {
        Ok(Box::pin(self.assembly(revision).package(self.input.clone())).await?)
    }

    /// Has the chart get the random values that it had in this release of Helm's.
    async fn follow(&mut self, theirs: &HelmRelease) -> Result<(), Error> {
        let (_, written) = theirs.add_to(Input::new(), WhichHooks::All)?.into_objects();
        let (earlier, assembly) = (self.earlier.take(), self.assembly(theirs.rendered_as));
        let generated = Box::pin(assembly.recover(self.input, &theirs.values(), &written)).await;
        self.earlier = Some(Details {
            generated,
            inputs: String::new(),
            ..earlier.unwrap_or_else(|| theirs.details())
        });
        Ok(())
    }

    /// The chart as Helm rendered it, if that gives Helm's objects, and otherwise as Helm's next upgrade would.
    async fn adopt(&mut self, theirs: &HelmRelease) -> Result<Rendered, Error> {
        let Preparation { releases, helm, .. } = self.of;
        self.follow(theirs).await?;
        let (mut package, mut lookups) = self.render(theirs.rendered_as).await?;
        let differences = releases.differences_from(theirs, self.input, &package).await?;
        if !differences.is_empty() && helm.facts().reads_operation {
            (package, lookups) =
                self.render(Revision::upgrade(theirs.number.saturating_add(1))).await?;
        }
        releases.add_adoption(&mut package, theirs, self.input, differences).await?;
        Ok((package, lookups))
    }

    /// The chart with the random values that the live objects of `first` have. Argo CD renders each time as an install.
    async fn follow_live(&mut self, first: Rendered) -> Result<Rendered, Error> {
        let has_draws =
            first.0.details.as_ref().is_some_and(|details| !details.generated.is_empty());
        if !has_draws && !first.0.asked.has_lookups() {
            return Ok(first);
        }
        let releases = self.of.releases;
        let (live, earlier) = (releases.live_objects(&first.0).await?, self.earlier.take());
        let generated =
            Box::pin(self.assembly(Revision::FIRST).recover_from_live(self.input, &live)).await;
        // Only the build that is stored conceals its errors.
        let generated = generated.unwrap_or_default();
        self.earlier =
            Some(Details { generated, inputs: String::new(), ..earlier.unwrap_or_default() });
        let rendered = self.render(Revision::FIRST).await?;
        if !releases.changes_data(&rendered.0, &live).await? {
            return Ok(rendered);
        }
        // A checksum then differs for a reason, and has to restart its Pods.
        self.earlier.iter_mut().for_each(|earlier| earlier.generated.forget_checksums());
        self.render(Revision::FIRST).await
    }

    /// The chart as the stored template was rendered, if that gives it again, and otherwise as the next revision.
    async fn upgrade(&mut self, given: &Ingredients<'_>) -> Result<Rendered, Error> {
        let Preparation { releases, helm, stored, flags, .. } = self.of;
        let (mut next, is_same_input) = (None, stored.is_of_same_input(given, helm));
        // An adoption that was cut off may have changed some objects, so it goes on with its own template.
        let directive =
            stored.records.live_deployment().and_then(|deployment| deployment.directive());
        let is_resumed = is_same_input
            && directive.is_some_and(|directive| directive.adopt && !directive.beside);
        if self.of.stack().is_some()
            && running::is_first_adoption(&stored.records, flags)
            && !is_resumed
        {
            // A chart that cannot be rendered as an install is not what Argo CD runs.
            if let Ok(first) = self.render(Revision::FIRST).await {
                if !releases.trackers_of(&first.0).await?.is_empty() {
                    return Box::pin(self.follow_live(first)).await;
                }
                next = Some(first).filter(|_| stored.records.deployment.is_none());
            }
        }
        if (is_same_input || self.input.keeps_generated())
            && let Some(theirs) = self.of.imported_release().await?
        {
            self.follow(&theirs).await?;
        }
        for revision in stored.stored_revisions(given).into_iter().filter(|_| is_same_input) {
            // An error that counts is that of the next revision.
            let rendered = self.render(revision).await.ok();
            if let Some(same) = rendered
                .filter(|(package, _)| package.template.hash() == stored.source.template_hash)
            {
                return Ok(same);
            }
        }
        let rendered = match next {
            Some(rendered) => rendered,
            None => self.render(stored.next_revision()).await?,
        };
        let may_run_already =
            flags.adopt && stored.records.sets.is_empty() && helm.facts().reads_operation;
        match may_run_already && releases.runs_already(&rendered.0).await? {
            true => self.render(Revision::upgrade(2)).await,
            false => Ok(rendered),
        }
    }
}

impl<'a> Preparation<'a> {
    fn stack(self) -> Option<StackChart<'a>> {
        if let ValuesFrom::Stack(stack) = self.from { Some(stack) } else { None }
    }

    /// The retired record of Helm's that the stored template was imported from, if it was and that is still there.
    async fn imported_release(self) -> Result<Option<HelmRelease>, Error> {
        let Self { releases, namespace, stored, .. } = self;
        let Some(details) = stored.details.as_ref().filter(|_| stored.source.imported) else {
            return Ok(None);
        };
        let mut history =
            HelmHistory::read(&releases.client, namespace, &details.release, Owner::Trimtab)
                .await?;
        history.keep_revision(stored.source.helm_revisions.unwrap_or(0).saturating_add(1));
        match history.is_installed() {
            true => history.latest(&releases.client).await.map(Some),
            false => Ok(None),
        }
    }

    pub(super) async fn package(
        self,
        input: Input,
        listen: Listener<'_>,
    ) -> Result<Package, Error> {
        let Self { releases, helm, from, namespace, cluster, stored, flags } = self;
        let (release, stack) = (stored.name_for(helm.chart, from), self.stack());
        for warning in stored.details.iter().flat_map(|last| omissions(last, helm, release, from)) {
            listen(Progress::Warning(&warning));
        }
        let places = stored.secret_places(helm, from);
        // Only a release that is or was in a stack records whether it has secrets.
        let declares_secrets = places.is_some()
            && (stack.is_some()
                || stored.source.encrypted.is_some()
                || stored.records.is_in_stack());
        let declared = |details: &Details| declares_secrets.then_some(!details.secrecy.is_empty());

        let given = Ingredients {
            input: &input,
            chart: helm.chart,
            facts: helm.facts(),
            inputs: helm.digest(),
            places: places.as_ref(),
            release,
            namespace,
            cluster,
            versions: [releases.version, helm.version()],
        };
        let theirs = match stack {
            Some(_) => {
                releases.release_to_adopt(&stored.records, namespace, release, flags).await?
            }
            None => None,
        };
        if theirs.is_none()
            && let Some(mut package) = stored.reusable(&given).await
        {
            package.source.encrypted = stored.details.as_ref().and_then(declared);
            return Ok(package);
        }
        let is_renamed = stack.is_some_and(|stack| stack.renewal == Renewal::IfChanged);
        let equivalent = if is_renamed { stored.equivalent(&given).await } else { None };

        let (name, earlier) = (stored.id.to_string(), stored.details.clone());
        let mut renderer =
            Renderer { of: self, input: &input, name, places: places.as_ref(), earlier };
        let (mut package, lookups) = match &theirs {
            Some(theirs) => Box::pin(renderer.adopt(theirs)).await?,
            None => Box::pin(renderer.upgrade(&given)).await?,
        };
        package.source.helm_revisions =
            package.source.helm_revisions.or(stored.source.helm_revisions);
        let settings = |package: &Package| {
            (
                RevisionContent { phases: None, ..package.template.spec.clone() },
                package.source.rules.clone(),
            )
        };
        let has_same_rules = package.source.rules.as_deref().unwrap_or_default()
            == stored.source.rules.as_deref().unwrap_or_default();
        if let Some(kept) =
            equivalent.filter(|kept| has_same_rules && settings(kept) == settings(&package))
        {
            return Ok(kept);
        }

        if let Some(authorship) = stored.authorship().filter(|_| helm.chart.reuse_values) {
            package.authorship = authorship;
        }
        let rendering = lookups.map(|lookups| Rendering {
            input: given.digest(&stored.id),
            lookups,
            result: package.source.digest(),
        });
        rendering.iter().for_each(|rendering| stored.note_if_same(rendering));
        if let Some(mut details) = package.details.take() {
            if input.keeps_generated()
                && let Some(warning) = stored.check_kept(renderer.earlier.as_ref(), &details)?
            {
                listen(Progress::Warning(&warning));
            }
            let reused = stored.details.as_ref().filter(|_| helm.chart.reuse_values);
            let reused_files = reused.map(|last| last.values_files.clone()).unwrap_or_default();
            details.values_files.retain(|file| !reused_files.contains(file));
            details.values_files.splice(..0, reused_files);
            package.source.encrypted = declared(&details);
            package.set_details(Details { rendering, ..details })?;
        }
        Ok(package)
    }
}
