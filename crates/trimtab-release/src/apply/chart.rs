//! Packaging a chart for one cluster: reading all that `rendering` needs.

use trimtab_input as input;
use trimtab_input::{
    Input, Package,
    details::Details,
    helm::{Chart, Cluster, Exact, Helm, Preference},
    secrecy::Places,
};
use trimtab_object::some_of;
use trimtab_rollout::identity::ReleaseId;

use super::{
    rendering::Preparation,
    reuse::{Ingredients, StoredRelease},
    rules,
};
use crate::{
    call::{Doing, Error, Flags, Listener},
    releases::Releases,
};

/// Where a chart's values come from.
#[derive(Clone, Copy)]
pub(crate) enum ValuesFrom<'a> {
    /// A command's flags, and the stored values if it reuses them.
    Flags,
    Stack(StackChart<'a>),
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

/// What a stack knows of one of its charts, besides the chart and its values.
#[derive(Clone, Copy)]
pub struct StackChart<'a> {
    /// The release's default namespace.
    pub namespace: &'a str,
    /// Which of the values are secret.
    pub encrypted: &'a Places,
    /// The JSON pointers of the values that another release's chart has just drawn at random.
    pub drawn_values: &'a [String],
    /// The cluster as it will be once the release's needs have rolled out.
    pub cluster: &'a Cluster,
    pub renewal: Renewal,
}

/// What a release's records say of a chart that is pinned.
pub enum Pinned {
    /// It would render to this, which is stored.
    Stored(Box<Package>),
    /// It has to be got, from here if possible.
    Needed(Preference),
}

impl StoredRelease {
    /// The release's name, as `chart` is to see it.
    pub(super) fn name_for<'a>(&'a self, chart: &'a Chart, from: ValuesFrom<'_>) -> &'a str {
        // The objects of a chart are often named after its release, so a renamed one keeps that name.
        let handovers = self.records.handovers();
        let is_renamed = !handovers.former_names.is_empty()
            || handovers.original().is_some()
            || matches!(from, ValuesFrom::Stack(stack) if stack.renewal != Renewal::Always);
        let former = self.details.as_ref().filter(|_| is_renamed).map(|details| &*details.release);
        chart.release.as_deref().or(former).unwrap_or(self.id.name())
    }

    /// Under `keepGenerated`, refuses a chart that has drawn anew because the earlier values cannot be read. Returns
    /// a warning if it has for another reason.
    pub(super) fn check_kept(
        &self,
        last: Option<&Details>,
        new: &Details,
    ) -> Result<Option<String>, Error> {
        let has_drawn = new.generated.has_new_values() && self.source.chart.is_some();
        match last {
            None if has_drawn && !self.source.details.is_empty() => Err(Error::Refused(vec![format!(
                "keepGenerated cannot keep the random values of {}: you may not read the Secret with its stored values, or that is lost. To draw new ones, apply once without that rule",
                self.id
            )])),
            last if has_drawn && last.is_none_or(|last| last.facts.is_none() && !last.generated.inherited) => Ok(Some(
                "the last revision did not store what its chart drew at random, so keepGenerated keeps what is drawn now".to_owned(),
            )),
            last => {
                let redrawn = last.map(|last| new.generated.redrawn_since(&last.generated)).unwrap_or_default();
                Ok((!redrawn.is_empty()).then(|| {
                    format!("in spite of keepGenerated, values are drawn anew for {}: the chart now asks for other ones, or for more", some_of(&redrawn))
                }))
            }
        }
    }

    /// Which of the chart's values are secret. A reused secret value stays secret, and so does a value
    /// that is set in its place. `None` if the stored revision does not say.
    pub(super) fn secret_places(&self, helm: &Helm<'_>, from: ValuesFrom<'_>) -> Option<Places> {
        match (from, self.details.as_ref().filter(|_| helm.chart.reuse_values)) {
            (ValuesFrom::Stack(stack), _) => Some(stack.encrypted.clone()),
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
pub(super) fn omissions(
    last: &Details,
    helm: &Helm<'_>,
    release: &str,
    from: ValuesFrom<'_>,
) -> Vec<String> {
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
            Ok(Helm::prepare(chart, reused, input.bounds.deadline).await.map_err(input::Error)?)
        };
        let read_cluster =
            async { Cluster::read(&self.client).await.doing("discover the cluster's kinds") };
        let reusing;
        // As with Helm, a call that gives no values keeps the last ones.
        let keeps_values = chart.reuse_values || !chart.has_values() && !chart.reset_values;
        let (stored, cluster, helm) = if keeps_values {
            let (stored, cluster) =
                futures::try_join!(StoredRelease::read(self, &id, input.home(&id)), read_cluster)?;
            let values = stored.values(name, chart)?;
            reusing = Chart { reuse_values: values.is_some(), ..chart.clone() };
            let helm = prepare(&reusing, values).await?;
            (stored, cluster, helm)
        } else {
            let (helm, stored, cluster) = futures::try_join!(
                prepare(chart, None),
                StoredRelease::read(self, &id, input.home(&id)),
                read_cluster
            )?;
            (stored, cluster, helm)
        };
        rules::keep_rules_of(&self.client, &mut input, &stored.records).await?;
        let (helm, from, cluster) = (&helm, ValuesFrom::Flags, &cluster);
        Preparation { releases: self, helm, from, namespace, cluster, stored: &stored, flags }
            .package(input, listen)
            .await
    }

    /// Like [`package_chart`](Self::package_chart), for a release of a stack, which reuses no values.
    pub async fn package_stack_chart(
        &self,
        input: Input,
        id: &ReleaseId,
        helm: &Helm<'_>,
        stack: StackChart<'_>,
        flags: &Flags,
        listen: Listener<'_>,
    ) -> Result<Package, Error> {
        let (stored, from) =
            (&StoredRelease::read(self, id, input.home(id)).await?, ValuesFrom::Stack(stack));
        let StackChart { namespace, cluster, .. } = stack;
        Preparation { releases: self, helm, from, namespace, cluster, stored, flags }
            .package(input, listen)
            .await
    }

    /// Finds out, without the chart itself, whether a release has the chart that a lock file pins, with these
    /// values. `helm_version` is that of the Helm which would render it.
    pub async fn consult_pinned(
        &self,
        input: &Input,
        id: &ReleaseId,
        (chart, values, helm_version): (&Chart, &Exact, &str),
        stack: StackChart<'_>,
    ) -> Result<Pinned, Error> {
        let stored = StoredRelease::read(self, id, input.home(id)).await?;
        let version = stored.source.chart.as_ref().map(|chart| &chart.version);
        let pin = chart.pin().filter(|pin| version == Some(&pin.version));
        let Some((pin, details)) = pin.zip(stored.details.as_ref()) else {
            return Ok(Pinned::Needed(Preference::Repository));
        };
        let Some(facts) = &details.facts else { return Ok(Pinned::Needed(Preference::Cache)) };
        let given = Ingredients {
            input,
            chart,
            facts,
            inputs: values.digest_with(&facts.files),
            places: Some(stack.encrypted),
            release: stored.name_for(chart, ValuesFrom::Stack(stack)),
            namespace: stack.namespace,
            cluster: stack.cluster,
            versions: [self.version, helm_version],
        };
        let is_pinned =
            facts.archive.as_ref() == Some(&pin.digest) && stored.source.encrypted.is_some();
        Ok(match if is_pinned { stored.reusable(&given).await } else { None } {
            Some(package) => Pinned::Stored(Box::new(package)),
            None if given.inputs == details.inputs => Pinned::Needed(Preference::Cache),
            None => Pinned::Needed(Preference::Repository),
        })
    }
}
