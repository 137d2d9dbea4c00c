//! From one release of a stack file to its package.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::Value;
use trimtab_input as input;
use trimtab_input::{
    Assembly, ChartUse, Input, Package,
    helm::{Chart, Cluster, DataKind, Exact, Helm, Preference, Release, Revision},
    secrecy::Places,
};
use trimtab_object::key::Key;
use trimtab_release::{Error, Flags, Pinned, Progress, Releases, StackChart};
use trimtab_rollout::api::SyncMark;

use crate::{
    Stack, manifests,
    packaging::Target,
    redact::Redactor,
    synced::Tracking,
    values,
    values::{ReadValue, Reference},
};

/// What a rendering has found on its way, also if it has failed.
#[derive(Default)]
pub(crate) struct Findings {
    pub(crate) redactor: Redactor,
    pub(crate) warnings: Vec<String>,
    /// Whether it has asked the cluster for an object, which a need may be about to make.
    pub(crate) has_looked_up: bool,
    /// What a sync is to note on the release.
    pub(crate) mark: Option<SyncMark>,
}

/// A Secret or a ConfigMap that a release's need is about to write.
pub(crate) struct Upcoming {
    pub(crate) manifest: Value,
    /// The same, less what came from encrypted input.
    pub(crate) shown: Value,
    /// The paths of its fields that were drawn at random.
    pub(crate) drawn: Vec<String>,
}

/// The cluster, as it will be once a release's needs have rolled out.
#[derive(Clone, Copy)]
pub(crate) struct Live<'a> {
    pub(crate) releases: &'a Releases,
    pub(crate) cluster: &'a Cluster,
    pub(crate) upcoming: &'a BTreeMap<Key, Arc<Upcoming>>,
}

pub(crate) struct Renderer<'a> {
    pub(crate) stack: &'a Stack,
    pub(crate) target: &'a Target<'a>,
    /// The namespace of the objects that name none.
    pub(crate) namespace: &'a str,
    pub(crate) live: Option<Live<'a>>,
    pub(crate) flags: &'a Flags,
    pub(crate) tracking: Option<&'a Tracking>,
}

impl Renderer<'_> {
    pub(crate) async fn render(&self, findings: &mut Findings) -> Result<Package, Error> {
        let entry = self.target.entry;
        entry.refuse_todo()?;
        let read = self.read_values_from(findings).await?;
        let tracked = self
            .tracking
            .and_then(|tracking| Some((tracking, tracking.releases.get(&entry.id)?, self.live?)));
        let sources = Vec::from_iter(
            read.iter().map(|value| (value.reference.source.clone(), value.text.clone())),
        );
        let mut package = match tracked {
            None => Box::pin(self.render_afresh(&read, findings)).await?,
            Some((tracking, tracked, live)) => {
                let (input, records) = (tracked.input(&read), &self.target.records);
                let mark = tracked.fitting_mark(records, &input);
                let stored = match mark {
                    Some(_) => live.releases.stored_package(self.target.release(), records).await?,
                    None => None,
                };
                match stored.zip(mark) {
                    Some((package, mark)) => {
                        findings.mark = Some(SyncMark { name: tracking.sync.id.clone(), ..mark });
                        package
                    }
                    None => {
                        let mut package = Box::pin(self.render_afresh(&read, findings)).await?;
                        package.source.commit.clone_from(&tracking.sync.commit);
                        findings.mark = Some(tracking.mark(&package, input, live.cluster));
                        package
                    }
                }
            }
        };
        if let Some(live) = self.live {
            Box::pin(live.releases.adopt_running(&mut package, &self.target.records, self.flags))
                .await?;
        }
        // At the release's turn each is read again, with its own rights.
        sources.into_iter().for_each(|(source, text)| package.asked.note_value(source, &text));
        Ok(package)
    }

    /// `read` is what `valuesFrom` has given.
    async fn render_afresh(
        &self,
        read: &[ReadValue],
        findings: &mut Findings,
    ) -> Result<Package, Error> {
        let (entry, name, namespace) =
            (self.target.entry, &self.target.release().to_string(), self.namespace);
        let bounds = self.stack.scope.bounds(entry);
        let owned = (entry.clone(), Arc::clone(&self.stack.scope), namespace.to_owned());
        let reading = tokio::task::spawn_blocking(move || {
            manifests::read(&owned.0, &owned.1, &owned.2, bounds)
        });
        let mut input = reading.await.map_err(|error| input::Error(error.to_string()))??;
        findings.redactor = Redactor::new(input.decrypted_texts());
        // With no cluster the output is applied by something else, which would not skip the hooks.
        if self.flags.no_hooks && self.live.is_none() {
            input.drop_hooks();
        }
        let Some(chart) = &self.target.chart() else {
            let settings = input.settings();
            let (mut package, _) =
                Assembly { name, namespace, chart: None, earlier: None, stored: None }
                    .package(input)
                    .await?;
            if let Some(Live { releases, .. }) = self.live {
                let name = entry.helm_release.as_deref().unwrap_or(entry.id.name());
                Box::pin(releases.adopt_manifests(
                    &mut package,
                    &settings,
                    &self.target.records,
                    name,
                    self.flags,
                ))
                .await?;
            }
            return Ok(package);
        };

        input.release(name, namespace)?;
        let (values, places) = values::read(entry, &self.stack.scope, read, &input.bounds).await?;
        findings.redactor.extend(&Redactor::new(places.secret_texts(&values.json)));
        let Some(live) = self.live else {
            return Box::pin(self.render_offline(input, chart, (values, &places))).await;
        };

        let drawn = read
            .iter()
            .filter(|value| value.is_drawn)
            .filter_map(|value| value.reference.path.as_ref());
        let stack_chart = StackChart {
            namespace,
            encrypted: &places,
            drawn_values: &Vec::from_iter(drawn.map(|path| path.pointer())),
            cluster: live.cluster,
            renewal: self.target.renewal(),
        };
        let rendering =
            self.render_live(live.releases, input, (chart, values), stack_chart, findings);
        Box::pin(rendering).await
    }

    async fn read_values_from(&self, findings: &mut Findings) -> Result<Vec<ReadValue>, Error> {
        let mut read = Vec::new();
        for reference in Reference::all_of(self.target.entry, &self.stack.scope, self.namespace)? {
            let Reference { place, source, .. } = &reference;
            let live = self
                .live
                .ok_or_else(|| input::Error(format!("{place}: valuesFrom needs the cluster")))?;
            // An empty value leaves the key for someone else to fill.
            let upcoming = live.upcoming.get(&source.object()).and_then(|object| {
                Some((
                    object,
                    source.text_in(&object.manifest).ok().filter(|text| !text.is_empty())?,
                ))
            });
            let is_drawn = upcoming
                .as_ref()
                .is_some_and(|(object, _)| object.drawn.contains(&format!("data.{}", source.key)));
            let (text, shown) = match upcoming {
                Some((object, text)) => (text, object.shown.clone()),
                None => {
                    let read = source
                        .read_object(live.cluster)
                        .await
                        .and_then(|object| Ok((source.text_in(&object)?, object)));
                    findings.has_looked_up |= read.is_err();
                    let (text, object) =
                        read.map_err(|why| input::Error(format!("{place}: {why}")))?;
                    match source.kind {
                        DataKind::Secret => (text, Value::Null),
                        DataKind::ConfigMap => (text, live.releases.concealed(&object).await?),
                    }
                }
            };
            // A ConfigMap may hold what sops has decrypted for the release that has it.
            let is_secret = source.kind == DataKind::Secret
                || source.text_in(&shown).ok().as_ref() != Some(&text);
            read.push(ReadValue { reference, text, is_secret, is_drawn });
        }
        Ok(read)
    }

    async fn render_offline(
        &self,
        input: Input,
        chart: &Chart,
        (values, places): (Exact, &Places),
    ) -> Result<Package, Error> {
        let (id, namespace, library) =
            (self.target.release(), self.namespace, &*self.stack.library);
        let helm =
            Helm::with_values(chart, values, (library, Preference::Cache), &input.bounds).await;
        let chart = ChartUse {
            helm: &helm.map_err(input::Error)?,
            places: Some(places),
            drawn_values: &[],
            release: Release {
                name: chart.release.as_deref().unwrap_or(id.name()),
                namespace,
                revision: Revision::FIRST,
            },
            cluster: None,
        };
        Ok(Assembly {
            name: &id.to_string(),
            namespace,
            chart: Some(chart),
            earlier: None,
            stored: None,
        }
        .package(input)
        .await?
        .0)
    }

    async fn render_live(
        &self,
        releases: &Releases,
        input: Input,
        (chart, values): (&Chart, Exact),
        stack_chart: StackChart<'_>,
        findings: &mut Findings,
    ) -> Result<Package, Error> {
        let (id, library, mut preference) =
            (self.target.release(), &*self.stack.library, Preference::Repository);
        if chart.pin().is_some() {
            let helm_version = library.helm_version(&input.bounds).await.map_err(input::Error)?;
            match releases
                .consult_pinned(&input, id, (chart, &values, helm_version), stack_chart)
                .await?
            {
                Pinned::Stored(package) => return Ok(*package),
                Pinned::Needed(from) => preference = from,
            }
        }
        let helm = Helm::with_values(chart, values, (library, preference), &input.bounds)
            .await
            .map_err(input::Error)?;
        let listen = &mut |progress: Progress<'_>| {
            if let Progress::Warning(text) = progress {
                findings.warnings.push(text.to_owned());
            }
        };
        let packaged =
            releases.package_stack_chart(input, id, &helm, stack_chart, self.flags, listen).await;
        findings.has_looked_up = helm.has_looked_up();
        packaged
    }
}
