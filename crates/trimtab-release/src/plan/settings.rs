//! What a call changes besides objects: settings, rules, the chart, and the hooks of later events.

use std::collections::{BTreeMap, HashMap};

use serde_json::{Value, json};
use trimtab_input::Package;
use trimtab_object::{digest::Digest, json::map_at, manifest::Occasion};
use trimtab_rollout::{
    api::{ClusterObjectDeploymentSpec, RevisionContent, RevisionSource, annotation},
    names::record,
    records::{Deployment, Records, SetRecord},
};

use super::diff;
use crate::{
    Difference, Effects, Error, FieldChange, ObjectName, PlannedChange, Session, apply::rules,
    conceal,
};

/// All of a release but its phases. The default is that of a release which is not installed.
#[derive(Clone, Default)]
pub(crate) struct Configuration {
    spec: ClusterObjectDeploymentSpec,
    source: RevisionSource,
    /// The annotation that names the release's stack.
    membership: Option<String>,
    is_installed: bool,
}

impl Configuration {
    pub(crate) fn of(deployment: &Deployment) -> Self {
        Self {
            spec: deployment.record.spec.clone(),
            source: deployment.source().unwrap_or_default(),
            membership: annotation(&deployment.record.metadata, record::STACK).map(str::to_owned),
            is_installed: true,
        }
    }

    /// The same settings, with the template and the source of a revision.
    pub(crate) fn with_revision(mut self, set: Option<&SetRecord>) -> Self {
        self.spec.template.spec = set.map(|set| set.spec.content.clone()).unwrap_or_default();
        Self { source: set.and_then(SetRecord::source).unwrap_or_default(), ..self }
    }

    fn content(&self) -> &RevisionContent {
        &self.spec.template.spec
    }

    /// The settings outside the template, under the names that plans give them.
    fn settings(&self) -> Value {
        let spec = &self.spec;
        let chart = self.source.chart.as_ref();
        json!({
            "guardData": spec.guard_data != Some(false),
            "allowLosses": (!spec.allow_losses.is_empty()).then_some(&spec.allow_losses),
            "mode": spec.mode,
            "revisionHistoryLimit": spec.revision_history_limit,
            "progressDeadlineMinutes": spec.progress_deadline_minutes,
            "chart": chart.map(|chart| format!("{} {}", chart.chart, chart.version)),
        })
    }

    /// The fields of the template that no object shows.
    fn template_settings(&self) -> Value {
        let content = self.content();
        let account = content.service_account.as_ref();
        json!({
            "serviceAccount": account.map(|account| format!("{}/{}", account.namespace, account.name)),
            "collisionProtection": content.collision_protection,
            "progressionProbes": content.progression_probes,
        })
    }
}

/// One release, before and after a call.
pub(crate) struct Reconfiguration {
    pub(crate) before: Configuration,
    pub(crate) after: Configuration,
}

fn changed_fields(mut before: Value, mut after: Value) -> Vec<FieldChange> {
    for settings in [&mut before, &mut after] {
        map_at(settings, &[]).retain(|_, value| !value.is_null());
    }
    diff::unmasked(&before, &after)
}

/// The settings that commands have changed along with the template that waits for approval.
pub(crate) fn noted(deployment: &Deployment) -> Vec<FieldChange> {
    let noted = annotation(&deployment.record.metadata, record::CHANGED_SETTINGS);
    let noted = noted.filter(|_| deployment.other_changes().is_some());
    noted.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

impl Reconfiguration {
    fn changed_settings(&self) -> Vec<FieldChange> {
        let [before, after] = [&self.before, &self.after].map(|side| {
            let mut settings = side.settings();
            // Membership is left out for a first install, since a stack's plan says which releases it
            // installs.
            let membership = side.membership.as_ref().filter(|_| self.before.is_installed);
            settings["stack"] =
                membership.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
            settings
        });
        changed_fields(before, after)
    }

    /// The changed settings that no revision records. Once the deployment is stored, they cannot be
    /// worked out again.
    pub(crate) fn changed_deployment_settings(&self) -> impl Iterator<Item = FieldChange> {
        self.changed_settings().into_iter().filter(|change| change.path != "chart")
    }

    /// Whether the rules change. Rules that were never stored cannot be compared, but what they do to
    /// objects still shows.
    fn changes_rules(&self) -> bool {
        let none = (!self.before.is_installed).then(Vec::new);
        let before = self.before.source.rules.as_ref().or(none.as_ref());
        before.zip(self.after.source.rules.as_ref()).is_some_and(|(before, after)| before != after)
    }

    fn changed_occasions(&self) -> impl Iterator<Item = Occasion> {
        Occasion::ALL.into_iter().filter(|occasion| {
            let [before, after] =
                [&self.before, &self.after].map(|side| side.source.hooks.get(occasion.as_str()));
            before != after
        })
    }

    /// A digest of all that changes outside the template, if anything does. Bundles are named by their
    /// content, so this needs no request.
    pub(crate) fn digest(&self) -> Option<String> {
        let (settings, source) = (self.changed_settings(), &self.after.source);
        let rules = source.rules.as_ref().filter(|_| self.changes_rules());
        let hooks = self.changed_occasions().map(Occasion::as_str);
        let hooks = BTreeMap::from_iter(hooks.map(|name| (name, source.hooks.get(name))));
        (!settings.is_empty() || rules.is_some() || !hooks.is_empty())
            .then(|| Digest::of_json(&(settings, rules, hooks)).to_string())
    }
}

impl Session {
    /// The settings and rules that change. `package` has the new rules, unless they are stored.
    pub(crate) async fn describe_settings(
        &self,
        change: &Reconfiguration,
        package: Option<&Package>,
    ) -> Result<Vec<FieldChange>, Error> {
        let Reconfiguration { before, after } = change;
        let mut fields = change.changed_settings();
        fields.extend(changed_fields(before.template_settings(), after.template_settings()));
        if change.changes_rules() {
            let read = async |side: &Configuration| {
                let stored = rules::read(&self.shared.client, side.content(), &side.source).await?;
                let lost = || json!({"rules": "(their bundle is lost)"});
                Ok::<_, Error>(stored.unwrap_or_else(lost))
            };
            let new = match package.and_then(|package| package.rules.clone()) {
                Some(given) => given,
                None => read(after).await?,
            };
            let old = if before.is_installed { read(before).await? } else { Value::Null };
            let [old, new] = [old, new].map(|all| json!({"rules": all["rules"]}));
            fields.extend(changed_fields(old, new));
        }
        Ok(fields)
    }

    /// The hooks of a release for one occasion, with their manifests.
    async fn hooks_of(
        &mut self,
        release: &Configuration,
        occasion: Occasion,
    ) -> Result<Vec<(ObjectName, Value)>, Error> {
        let phase = release.source.phase(occasion, release.content().home());
        let phases = Some(Vec::from_iter(phase).into());
        let spec = RevisionContent { phases, ..release.content().clone() };
        let catalog = self.catalog().await?;
        let content = self.loader.content(&self.shared.client, &spec, &catalog).await;
        Ok(content.items().map(|item| (ObjectName::of(item), item.object())).collect())
    }

    /// The delete and test hooks that are added, changed or dropped. None of them runs in a rollout.
    /// `records` are the release's once the change is stored.
    pub(crate) async fn describe_hooks(
        &mut self,
        change: &Reconfiguration,
        records: &Records,
    ) -> Result<Vec<PlannedChange>, Error> {
        let occasions = Vec::from_iter(change.changed_occasions());
        if occasions.is_empty() {
            return Ok(Vec::new());
        }
        // Conceal with both the old and the new secrets. Hooks can be replaced with no new revision, and
        // then the new records no longer know the old hooks' secrets.
        let (earlier, later) =
            (self.concealer(&self.records()?).await, self.concealer(records).await);
        let mut changes = Vec::new();
        for occasion in occasions {
            let old = self.hooks_of(&change.before, occasion).await?;
            let new = self.hooks_of(&change.after, occasion).await?;
            let [before, after] = [&old, &new].map(|hooks| {
                HashMap::<_, _>::from_iter(hooks.iter().map(|(name, hook)| (name, hook)))
            });
            let dropped = old.iter().filter(|(name, _)| !after.contains_key(name));
            for (name, _) in new.iter().chain(dropped) {
                let [old, new] =
                    [&before, &after].map(|side| side.get(name).copied().unwrap_or(&Value::Null));
                if old != new {
                    let mut difference = Difference::concealed(name.clone(), old, new, &later);
                    difference.fields = conceal::fields(name, difference.fields, &earlier);
                    let effects = Effects { is_hook: true, ..Effects::default() };
                    let phase = occasion.as_str().to_owned();
                    changes.push(PlannedChange { phase, effects, ..difference.into() });
                }
            }
        }
        Ok(changes)
    }
}
