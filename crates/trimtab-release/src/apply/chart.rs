//! Packaging a chart for one cluster, and not rendering it when the result is stored already.

use std::{io::Write, path::PathBuf};

use trimtab_input as input;
use trimtab_input::{
    Input, Package,
    details::{Details, Rendering},
    helm::{Chart, Cluster, Exact, Helm, Library, Release},
    secrecy::{Places, Tracing},
};
use trimtab_object::{digest::Digest, some_of};
use trimtab_rollout::{
    api::{Ready, RevisionContent, RevisionSource},
    identity::ReleaseId,
    records::{Authorship, Part, Records},
};

use super::rules;
use crate::{
    call::{Doing, Error, Flags, Listener, Progress},
    releases::Releases,
    session::ALL_RECORDS,
    stored,
};

/// The release, and what its template was made from.
pub(crate) struct StoredRelease {
    records: Records,
    source: RevisionSource,
    pub(crate) details: Option<Details>,
}

/// Where a chart's values come from.
#[derive(Clone, Copy)]
pub(crate) enum ValuesFrom<'a> {
    /// A command's flags, and the stored values if it reuses them.
    Flags,
    /// A stack's file, with the places of the values that it had encrypted.
    Stack(&'a Places, &'a Library, Renewal),
}

/// When a chart that renders otherwise each time, or as an upgrade, gets a new template.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Renewal {
    Always,
    /// Always, and the chart goes on seeing the name that it has seen so far. This is for a release that is
    /// being renamed, and has manifests beside its chart.
    UnderFormerName,
    /// Only if the chart, its values or its rules have changed. This is for a release that is being
    /// renamed, and has no other input.
    IfChanged,
}

/// A chart of a stack, with the values that its file gives it.
pub struct StackChart<'a> {
    pub helm: &'a Helm<'a>,
    /// Which of its values were encrypted.
    pub encrypted: &'a Places,
    pub library: &'a Library,
    /// The cluster as it will be once the release's needs have rolled out.
    pub cluster: &'a Cluster,
    pub renewal: Renewal,
}

impl StoredRelease {
    /// Which of the chart's values are secret. A reused secret value stays secret, and so does a value
    /// that is set in its place. `None` if the stored revision does not say.
    fn secret_places(&self, helm: &Helm<'_>, from: ValuesFrom<'_>) -> Option<Places> {
        match (from, self.details.as_ref().filter(|_| helm.chart.reuse_values)) {
            (ValuesFrom::Stack(places, ..), _) => Some(places.clone()),
            (ValuesFrom::Flags, None) => Some(Places::default()),
            (ValuesFrom::Flags, Some(_))
                if self.source.encrypted.is_none() && self.records.is_in_stack() =>
            {
                None
            }
            (ValuesFrom::Flags, Some(reused)) => {
                Some(reused.secrecy.places.clone().within(helm.values()))
            }
        }
    }
}

/// Warns of the flags that the last `apply` had, and that this one seems to have forgotten. No warning
/// quotes a value.
fn omissions(last: &Details, helm: &Helm<'_>, release: &str, from: ValuesFrom<'_>) -> Vec<String> {
    let is_of_stack = matches!(from, ValuesFrom::Stack(..));
    let (chart, mut warnings) = (helm.chart, Vec::new());
    if last.release != release {
        let setting = if is_of_stack { "helm.release:" } else { "--helm-release" };
        warnings.push(format!( "the last revision was rendered with {setting} {}, and this one is as {release}, so its objects may be renamed",
            last.release
        ));
    }
    let keys = Vec::from_iter(last.values.as_object().into_iter().flat_map(|values| values.keys()));
    let files = &last.values_files;
    let has_values = helm.values().as_object().is_some_and(|values| !values.is_empty());
    let is_dropped =
        chart.has_values() && (!has_values || chart.values.is_empty() && !files.is_empty());
    if is_dropped && !keys.is_empty() && !chart.reuse_values && !chart.reset_values {
        let (named, way_out) = if is_of_stack {
            ("from", "")
        } else {
            ("with --values", ", unless you pass --reuse-values")
        };
        let origin =
            if files.is_empty() { String::new() } else { format!(", {named} {}", some_of(files)) };
        warnings.push(format!(
            "the last revision had values for {}{origin}. Those that are not given again go back to the chart's defaults{way_out}",
            some_of(&keys)
        ));
    }
    warnings
}

impl StoredRelease {
    /// The values to start from, for a call that has `--reuse-values` or gives none.
    fn values(&self, name: &str, chart: &Chart) -> Result<Option<Exact>, Error> {
        let had_chart = self.source.chart.is_some() || !self.source.details.is_empty();
        let is_unknown = self.details.is_none()
            && (had_chart || chart.reuse_values && self.records.deployment.is_some());
        if is_unknown {
            return Err(Error::Refused(vec![format!(
                "{name} has no stored values to reuse. Pass all of them once, or pass --reset-values for the chart's defaults"
            )]));
        }
        let details = self.details.as_ref();
        let details = details
            .filter(|details| details.values.as_object().is_some_and(|keys| !keys.is_empty()));
        Ok(details.map(|details| Exact {
            json: details.values.clone(),
            types: details.value_types.clone(),
        }))
    }
}

impl Releases {
    /// Adds `chart` to `input`, as Helm would render it against this cluster, and makes the package.
    ///
    /// Helm renders nothing if the stored template is from the same input, the chart drew no random
    /// value and did not read the clock, and the cluster still gives the answers that it did. The
    /// package then names bundles without holding them, and serves only for this cluster.
    pub async fn package_chart(
        &self,
        mut input: Input,
        name: &str,
        namespace: &str,
        chart: &Chart,
        flags: &Flags,
        listen: Listener<'_>,
    ) -> Result<Package, Error> {
        let id = input.release(name, namespace)?;
        let prepare = async |chart, reused| {
            Ok(Helm::prepare(chart, reused, input.deadline).await.map_err(input::Error)?)
        };
        let read_cluster =
            async { Cluster::read(&self.client).await.doing("discover the cluster's kinds") };
        let reusing;
        // As with Helm, a call that gives no values keeps the last ones.
        let keeps_values = chart.reuse_values || !chart.has_values() && !chart.reset_values;
        let (stored, cluster, helm) = if keeps_values {
            let (stored, cluster) =
                futures::try_join!(read_stored(self, name, input.home(&id)), read_cluster)?;
            let values = stored.values(name, chart)?;
            reusing = Chart { reuse_values: values.is_some(), ..chart.clone() };
            let helm = prepare(&reusing, values).await?;
            (stored, cluster, helm)
        } else {
            let (helm, stored, cluster) = futures::try_join!(
                prepare(chart, None),
                read_stored(self, name, input.home(&id)),
                read_cluster
            )?;
            (stored, cluster, helm)
        };
        rules::keep_rules_of(&self.client, &mut input, &stored.records).await?;
        package_prepared(
            self,
            input,
            &id,
            namespace,
            &helm,
            ValuesFrom::Flags,
            &cluster,
            stored,
            flags,
            listen,
        )
        .await
    }

    /// Like [`package_chart`](Self::package_chart), for a release of a stack, which reuses no values.
    pub async fn package_stack_chart(
        &self,
        input: Input,
        id: &ReleaseId,
        namespace: &str,
        StackChart { helm, encrypted, library, cluster, renewal }: StackChart<'_>,
        flags: &Flags,
        listen: Listener<'_>,
    ) -> Result<Package, Error> {
        let stored = read_stored(self, &id.to_string(), input.home(id)).await?;
        let from = ValuesFrom::Stack(encrypted, library, renewal);
        package_prepared(self, input, id, namespace, helm, from, cluster, stored, flags, listen)
            .await
    }
}

fn write_note(file: &std::path::Path, rendering: &Rendering) -> std::io::Result<()> {
    let folder = file.parent().unwrap_or(file);
    std::fs::create_dir_all(folder)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    draft.write_all(serde_json::json!(rendering).to_string().as_bytes())?;
    draft.persist(file)?;
    Ok(())
}

/// The rest of [`Releases::package_chart`], once all that it needs has been read.
#[expect(
    clippy::too_many_arguments,
    reason = "each is read on its own, and some for many releases"
)]
async fn package_prepared(
    releases: &Releases,
    input: Input,
    id: &ReleaseId,
    namespace: &str,
    helm: &Helm<'_>,
    from: ValuesFrom<'_>,
    cluster: &Cluster,
    stored: StoredRelease,
    flags: &Flags,
    listen: Listener<'_>,
) -> Result<Package, Error> {
    let (name, chart) = (&id.to_string(), helm.chart);
    // The objects of a chart are often named after its release, so a renamed one keeps that name.
    let handovers = stored.records.handovers();
    let is_renamed = !handovers.former_names.is_empty()
        || handovers.original().is_some()
        || matches!(from, ValuesFrom::Stack(.., Renewal::UnderFormerName | Renewal::IfChanged));
    let former =
        stored.details.as_ref().filter(|_| is_renamed).map(|details| details.release.clone());
    let release = Release {
        name: chart.release.as_deref().or(former.as_deref()).unwrap_or(id.name()),
        namespace,
        // Adoption counts as an upgrade.
        is_upgrade: flags.adopt || stored.records.sets.iter().any(|set| set.is_completed()),
    };
    for warning in stored.details.iter().flat_map(|last| omissions(last, helm, release.name, from))
    {
        listen(Progress::Warning(&warning));
    }

    let inputs = helm.digest().to_string();
    let (reads_operation, reads_capabilities) = helm.reads_context();
    let all = (
        releases.version,
        name,
        Release { is_upgrade: release.is_upgrade && reads_operation, ..release },
        input.fingerprint(),
        &inputs,
        helm.settings(),
        reads_capabilities.then(|| cluster.capabilities()),
    );
    let digest = Digest::of_json(&all).to_string();
    drop(all);
    // A team can store anything, so content that is reused from the records keeps its recorded
    // author.
    let of_stored = stored
        .records
        .latest_spec()
        .map(|spec| stored.records.authorship([], &Part::all(spec, &stored.source)));
    let note = note_file(releases, &stored.records);
    let places = stored.secret_places(helm, from);
    let reused = stored.details.as_ref().filter(|_| chart.reuse_values);
    let reused_files = reused.map(|last| last.values_files.clone()).unwrap_or_default();
    let earlier = stored.details.as_ref().map(|details| details.secrecy.clone());
    // Only a release that is or was in a stack records whether it has secrets.
    let declares_secrets = places.is_some()
        && (matches!(from, ValuesFrom::Stack(..))
            || stored.source.encrypted.is_some()
            || stored.records.is_in_stack());
    let mut unchanged = None;
    if let Some((deployment, details)) = stored.records.live_deployment().zip(stored.details) {
        let template = &deployment.record.spec.template;
        let noted =
            note.as_ref().and_then(|file| serde_json::from_slice(&std::fs::read(file).ok()?).ok());
        let mut known = noted.iter().chain(&details.rendering);
        let known = known.find(|rendering: &&Rendering| {
            rendering.input == digest && rendering.result == stored.source.digest()
        });
        // A command refuses to write manifests that someone else has stored, and rendering afresh is
        // the way out. So a namespaced release reuses its template only if it is ready and its
        // author is known, or if it is written as a service account.
        let is_settled = id.namespace().is_none()
            || stored
                .records
                .current()
                .is_some_and(|set| set.reports(&[Ready::AllObjectsReady]).is_some())
                && of_stored != Some(Authorship::Unknown)
            || template.spec.service_account.is_some();
        let is_same_input = is_settled
            && details.inputs == inputs
            && places.as_ref().is_none_or(|places| *places == details.secrecy.places)
            && chart.post_renderer.is_none()
            && stored::is_whole(&stored.records, &template.spec, &stored.source);
        if let Some(known) = known
            && is_same_input
            && cluster.confirms(&known.lookups).await
        {
            let asked = helm.asked(Some(cluster), known.lookups.clone());
            let encrypted = declares_secrets.then_some(!details.secrecy.is_empty());
            let source = RevisionSource { encrypted, ..stored.source };
            let package = Package::stored(id, template.clone(), source, details, &input);
            return Ok(Package { authorship: of_stored.unwrap_or_default(), asked, ..package });
        }
        let is_kept = matches!(from, ValuesFrom::Stack(.., Renewal::IfChanged))
            && is_same_input
            && details.release == release.name
            && (details.is_volatile || reads_operation)
            && stored.records.has_rolled_out()
            && match &details.rendering {
                Some(last) => cluster.confirms(&last.lookups).await,
                None => true,
            };
        unchanged = is_kept
            .then(|| Package::stored(id, template.clone(), stored.source.clone(), details, &input));
    }

    let own_library = Library::default();
    let library = if let ValuesFrom::Stack(_, library, _) = from { library } else { &own_library };
    let tracing = Tracing {
        helm,
        places: places.as_ref(),
        earlier: earlier.as_ref(),
        library,
        release,
        cluster: Some(cluster),
        deadline: input.deadline,
    };
    let (mut package, lookups) = Box::pin(tracing.package(input, name)).await?;
    let settings = |package: &Package| {
        (
            RevisionContent { phases: None, ..package.template.spec.clone() },
            package.source.rules.clone(),
        )
    };
    let has_same_rules = package.source.rules.as_deref().unwrap_or_default()
        == stored.source.rules.as_deref().unwrap_or_default();
    if let Some(kept) =
        unchanged.filter(|kept| has_same_rules && settings(kept) == settings(&package))
    {
        return Ok(Package { authorship: of_stored.unwrap_or_default(), ..kept });
    }
    if let Some(authorship) = of_stored.filter(|_| chart.reuse_values) {
        package.authorship = authorship;
    }
    let rendering = lookups.map(|lookups| Rendering {
        input: digest,
        lookups,
        result: package.source.digest(),
    });
    if let Some((file, rendering)) = note
        .zip(rendering.as_ref())
        .filter(|(_, rendering)| rendering.result == stored.source.digest())
    {
        // Without the note, the next call only takes longer.
        drop(write_note(&file, rendering));
    }
    if let Some(mut details) = package.details.take() {
        details.values_files.retain(|file| !reused_files.contains(file));
        details.values_files.splice(..0, reused_files);
        package.source.encrypted = declares_secrets.then_some(!details.secrecy.is_empty());
        package.set_details(Details { rendering, ..details })?;
    }
    Ok(package)
}

async fn read_stored(releases: &Releases, name: &str, home: &str) -> Result<StoredRelease, Error> {
    let records = releases.open_with_home(name, ALL_RECORDS, Some(home)).await?.records()?;
    let source =
        records.live_deployment().and_then(|deployment| deployment.source()).unwrap_or_default();
    let details = match records.live_deployment() {
        // A user who may not read the stored values can still apply.
        Some(deployment) => {
            match stored::details(&releases.client, &deployment.record.spec.template.spec, &source)
                .await
            {
                Err(Error::Request(_, error)) if error.is_forbidden() => None,
                read => read?,
            }
        }
        None => None,
    };
    Ok(StoredRelease { records, source, details })
}

/// The cache file that notes a rendering which changed nothing. Noting that in the cluster would be
/// a write.
fn note_file(releases: &Releases, records: &Records) -> Option<PathBuf> {
    Some(releases.cache.as_ref()?.join(Digest::of(records.installation()?).to_string()))
}
