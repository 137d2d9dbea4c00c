//! A stack for the releases that Helm has in a cluster.

use std::collections::BTreeSet;

use serde_json::Value;
use trimtab_client::api::{self, Query};
use trimtab_driver::RecordCollections;
use trimtab_input::helm::{RecordedValues, ValueKey};
use trimtab_release::{Doing, Error, HelmHistory};
use trimtab_rollout::{identity::ApiScope, records::Record};

use super::{
    Draft,
    layout::Variant,
    release::{Found, Helm, Naming, Origin, Release},
    secrets::looks_secret,
};
use crate::{Stacks, packaging::all_or_refused, schedule};

/// Gives the release Helm's values: the secret ones apart, and the integers under `set`.
pub(super) fn add_values(
    release: &mut Release,
    mut values: Value,
    RecordedValues { integers, in_secrets }: RecordedValues,
) {
    let leaves = ValueKey::leaves(&values);
    let secret = Vec::from_iter(
        leaves
            .iter()
            .map(|(key, _)| key)
            .filter(|key| in_secrets.contains(key) || looks_secret(key, &values)),
    );
    for (key, value) in &leaves {
        if value.as_str().is_some_and(|text| text.contains(char::REPLACEMENT_CHARACTER)) {
            release.todo.push(format!("the value {key} had bytes that were not UTF-8, which Helm does not record. Give it with helm.valuesFrom"));
        } else if integers.contains(key) && secret.contains(&key) {
            // A file can hold no integer, and text is printed as one.
            values
                .pointer_mut(&key.pointer())
                .into_iter()
                .for_each(|own| *own = value.to_string().into());
        } else if integers.contains(key) {
            release.helm.set.insert(key.to_string(), value.clone());
            key.take(&mut values);
        }
    }
    for whole in secret.iter().map(|key| key.whole()) {
        whole.take(&mut values).into_iter().for_each(|value| release.keep_secret(&whole, value));
    }
    release.helm.values.extend(
        Some(values).filter(|values| values.as_object().is_some_and(|keys| !keys.is_empty())),
    );
}

impl Stacks {
    /// The names of trimtab's cluster-wide releases. `None` if the user may not have any.
    async fn cluster_wide_names(&self) -> Result<Option<BTreeSet<String>>, Error> {
        let query =
            Query::new(Record::Deployment.collection(ApiScope::Cluster, None)).metadata_only();
        match query.list(self.client()).await {
            Err(error) if error.is_forbidden() => Ok(None),
            Err(error) if api::Error::is_not_found(&error) => Ok(Some(BTreeSet::new())),
            listed => Ok(Some(
                listed
                    .doing("list the releases")?
                    .0
                    .iter()
                    .map(|own| own.head().name.clone())
                    .collect(),
            )),
        }
    }

    async fn found(&self, history: &HelmHistory, naming: Naming) -> Result<Found, Error> {
        let theirs = history.latest(self.client()).await?;
        let chart = theirs.chart();
        let source = format!(
            "Helm does not record where the chart {} is from. Set helm.repo, or make helm.chart a path",
            chart.chart
        );
        let mut release = Release {
            todo: [source].into_iter().chain(history.obstacle()).collect(),
            helm: Helm {
                chart: Some(chart.chart),
                version: Some(chart.version),
                ..Helm::default()
            },
            ..Release::default()
        };
        add_values(&mut release, theirs.values(), theirs.examine_values().await);
        let origin = Origin {
            context: String::new(),
            namespace: history.namespace.clone(),
            name: history.name.clone(),
        };
        Ok(Found { origin, naming, needs: Vec::new(), release })
    }

    /// Reads the releases that Helm has, in one namespace or in all.
    pub async fn import(&self, namespace: Option<&str>) -> Result<Draft, Error> {
        let (histories, taken) = futures::try_join!(
            HelmHistory::all(self.client(), namespace),
            self.cluster_wide_names()
        )?;
        if histories.is_empty() {
            return Err(Error::NotFound(
                "Helm has no release there, in its default storage".to_owned(),
            ));
        }
        // Another namespace may be imported later, into another stack.
        let elsewhere = match namespace.filter(|_| taken.is_some()) {
            Some(_) => HelmHistory::all(self.client(), None).await.unwrap_or_default(),
            None => Vec::new(),
        };
        let naming = |own: &HelmHistory| match &taken {
            None => Naming::Namespaced,
            Some(taken) if taken.contains(&own.name) => Naming::Qualified,
            Some(_)
                if elsewhere
                    .iter()
                    .any(|other| other.name == own.name && other.namespace != own.namespace) =>
            {
                Naming::Qualified
            }
            Some(_) => Naming::Own,
        };
        let reads =
            Vec::from_iter(histories.iter().map(|history| self.found(history, naming(history))));
        let releases = all_or_refused(schedule::each(reads).await)?;
        let warnings = Vec::from_iter((releases.len() > 1).then(|| {
            "Helm records no order of its releases. Add needs where one matters".to_owned()
        }));
        let variants = vec![Variant { environment: None, context: String::new(), releases }];
        Ok(Draft { subject: namespace.unwrap_or("cluster").to_owned(), variants, warnings })
    }
}
