//! Finding that a chart would render to the template that is stored, so that it need not be rendered.

use std::{collections::BTreeSet, path::PathBuf};

use trimtab_input::{
    Input, Package, Purpose, cache,
    details::{Details, Rendering},
    helm::{Asked, Chart, ChartFacts, Cluster},
    secrecy::Places,
};
use trimtab_object::digest::Digest;
use trimtab_rollout::{
    api::{Ready, RevisionSource},
    identity::ReleaseId,
    names::record,
    records::{Authorship, Part, Records},
};

use crate::{call::Error, releases::Releases, session::ALL_RECORDS, stored};

/// The release, and what its template was made from.
pub(crate) struct StoredRelease {
    pub(super) id: ReleaseId,
    pub(super) records: Records,
    pub(super) source: RevisionSource,
    pub(super) details: Option<Details>,
    /// The cache file that notes a rendering which changed nothing. Noting that in the cluster would be
    /// a write.
    note: Option<PathBuf>,
}

/// All that decides what a chart renders to, but for the answers to its lookups.
pub(super) struct Ingredients<'a> {
    pub(super) input: &'a Input,
    pub(super) chart: &'a Chart,
    pub(super) facts: &'a ChartFacts,
    /// The digest of the chart's files and of the values.
    pub(super) inputs: String,
    pub(super) places: Option<&'a Places>,
    /// The release's name, as the chart sees it.
    pub(super) release: &'a str,
    pub(super) namespace: &'a str,
    pub(super) cluster: &'a Cluster,
    /// trimtab's, and Helm's.
    pub(super) versions: [&'a str; 2],
}

impl Ingredients<'_> {
    pub(super) fn digest(&self, id: &ReleaseId) -> String {
        let (Self { release, namespace, facts, .. }, [own_version, helm_version]) =
            (self, self.versions);
        let all = (
            own_version,
            id.to_string(),
            (release, namespace),
            self.input.fingerprint(),
            &self.inputs,
            (helm_version, self.chart.skip_crds),
            facts.reads_capabilities.then(|| self.cluster.capabilities()),
        );
        Digest::of_json(&all).to_string()
    }
}

impl StoredRelease {
    /// `home` is the namespace of the bundles that the caller is about to store.
    pub(super) async fn read(
        releases: &Releases,
        id: &ReleaseId,
        home: &str,
    ) -> Result<Self, Error> {
        let records =
            releases.open_with_home(&id.to_string(), ALL_RECORDS, Some(home)).await?.records()?;
        let source = records
            .live_deployment()
            .and_then(|deployment| deployment.source())
            .unwrap_or_default();
        let details = match records.live_deployment() {
            // A user who may not read the stored values can still apply.
            Some(deployment) => {
                match stored::details(
                    &releases.client,
                    &deployment.record.spec.template.spec,
                    &source,
                )
                .await
                {
                    Err(Error::Request(_, error)) if error.is_forbidden() => None,
                    read => read?,
                }
            }
            None => None,
        };
        let note = releases.cache.as_ref().zip(records.installation());
        let note =
            note.map(|(folder, installation)| folder.join(Digest::of(installation).to_string()));
        Ok(Self { id: id.clone(), records, source, details, note })
    }

    /// A team can store anything, so content that is reused from the records keeps its recorded author.
    pub(super) fn authorship(&self) -> Option<Authorship> {
        self.records
            .latest_spec()
            .map(|spec| self.records.authorship([], &Part::all(spec, &self.source)))
    }

    /// The stored package and its details, if those are from the same chart and values.
    fn of_same_values(&self, given: &Ingredients<'_>) -> Option<(Package, &Details)> {
        let (deployment, details) = self.records.live_deployment().zip(self.details.as_ref())?;
        let template = &deployment.record.spec.template;
        // A command refuses to write manifests that someone else has stored, and rendering afresh is
        // the way out. So a namespaced release reuses its template only if it is ready and its
        // author is known, or if it is written as a service account.
        let is_ready = self
            .records
            .current()
            .is_some_and(|set| set.reports(&[Ready::AllObjectsReady]).is_some());
        let is_settled = self.id.namespace().is_none()
            || is_ready && self.authorship() != Some(Authorship::Unknown)
            || template.spec.service_account.is_some();
        let is_same = is_settled
            && !self.records.is_adopting()
            && details.inputs == given.inputs
            && given.places.is_none_or(|places| *places == details.secrecy.places)
            && given.input.decrypted_texts() == details.secrecy.decrypted
            && given.chart.post_renderer.is_none()
            && stored::is_whole(&self.records, &template.spec, &self.source);
        is_same.then(|| {
            let package = Package::stored(
                &self.id,
                template.clone(),
                self.source.clone(),
                details,
                given.input,
            );
            (Package { authorship: self.authorship().unwrap_or_default(), ..package }, details)
        })
    }

    /// The stored package, if it is what these ingredients would give.
    pub(super) async fn reusable(&self, given: &Ingredients<'_>) -> Option<Package> {
        let ((package, details), digest) = (self.of_same_values(given)?, given.digest(&self.id));
        let noted = self
            .note
            .as_ref()
            .and_then(|file| serde_json::from_slice(&std::fs::read(file).ok()?).ok());
        let is_of_these =
            |known: &&Rendering| known.input == digest && known.result == self.source.digest();
        let known = noted.iter().chain(&details.rendering).find(is_of_these)?;
        given.cluster.confirms(&known.lookups).await.then(|| {
            let asked =
                Asked::new(given.facts.groups.clone(), Some(given.cluster), known.lookups.clone());
            Package { asked, ..package }
        })
    }

    /// The stored package, if a new one could differ from it only by chance, or by being an upgrade.
    pub(super) async fn equivalent(&self, given: &Ingredients<'_>) -> Option<Package> {
        let (package, details) = self.of_same_values(given)?;
        let is_equivalent = details.release == given.release
            && !details.differs_beside_chart(&given.input.other_inputs())
            && (details.is_volatile || given.facts.reads_operation)
            && self.records.has_rolled_out()
            && match &details.rendering {
                Some(last) => given.cluster.confirms(&last.lookups).await,
                None => true,
            };
        is_equivalent.then_some(package)
    }

    /// Notes a rendering that has given what is stored.
    pub(super) fn note_if_same(&self, rendering: &Rendering) {
        if let Some(file) = self.note.as_ref().filter(|_| rendering.result == self.source.digest())
        {
            // Without the note, the next call only takes longer.
            drop(cache::write(file, serde_json::json!(rendering).to_string().as_bytes()));
        }
    }
}

impl Releases {
    /// The package that leaves a release as `records` have it, so that its rollout can be taken up again with
    /// nothing rendered. `None` if the template has changed since, or a bundle is lost.
    pub async fn stored_package(
        &self,
        id: &ReleaseId,
        records: &Records,
    ) -> Result<Option<Package>, Error> {
        let Some(known) = records.live_deployment() else { return Ok(None) };
        let stored = StoredRelease::read(self, id, known.record.spec.template.spec.home()).await?;
        let is_intact = |hash: &String| {
            let spec = &known.record.spec.template.spec;
            *hash == known.hash && stored::is_whole(&stored.records, spec, &stored.source)
        };
        let deployment = stored.records.live_deployment().filter(|now| is_intact(&now.hash));
        let Some(record) = deployment.map(|deployment| &deployment.record) else { return Ok(None) };

        let mut package = Package {
            source: RevisionSource { template_hash: known.hash.clone(), ..stored.source.clone() },
            has_secrets: true,
            purpose: Purpose::Apply,
            authorship: stored.authorship().unwrap_or_default(),
            details: stored.details.clone(),
            ..Package::rollback(id, record.spec.template.clone())
        };
        if record.annotations().contains_key(record::MODE_FROM_STACK) {
            package.settings.insert("mode".to_owned(), record.spec.mode.as_str().into());
        }
        package.add_record_labels(&record.spec.record_labels);
        Ok(Some(package))
    }

    async fn stored_details(&self, records: &Records) -> Result<Option<Details>, Error> {
        let Some(deployment) = records.live_deployment() else { return Ok(None) };
        let source = deployment.source().unwrap_or_default();
        stored::details(&self.client, &deployment.record.spec.template.spec, &source).await
    }

    /// The secret values that the stored template was made with.
    pub async fn stored_secrets(&self, records: &Records) -> Result<BTreeSet<String>, Error> {
        let source = records.live_deployment().and_then(|deployment| deployment.source());
        if source.is_none_or(|source| source.encrypted != Some(true)) {
            return Ok(BTreeSet::new());
        }
        let Details { secrecy, values, .. } =
            self.stored_details(records).await?.unwrap_or_default();
        Ok(secrecy.texts(&values))
    }

    /// What the cluster answers now to all that the stored chart has asked. `None` if that is not stored.
    pub async fn ask_again(
        &self,
        records: &Records,
        cluster: &Cluster,
    ) -> Result<Option<Asked>, Error> {
        let details = self.stored_details(records).await?;
        let Some((facts, rendering)) =
            details.and_then(|details| details.facts.zip(details.rendering))
        else {
            return Ok(None);
        };
        Ok(Some(Asked::again(facts.groups, cluster, &rendering.lookups).await))
    }
}
