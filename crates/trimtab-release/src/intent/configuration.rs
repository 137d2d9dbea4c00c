//! What a call changes besides objects: settings, rules, the chart, and the hooks of later events.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use trimtab_object::{digest::Digest, json::map_at, manifest::Occasion};
use trimtab_rollout::{
    api::{ClusterObjectDeploymentSpec, RevisionContent, RevisionSource, annotation},
    names::record,
    records::{Deployment, SetRecord},
};

use crate::{diff, diff::FieldChange};

/// All of a release but its phases. The default is that of a release which is not installed.
#[derive(Clone, Default)]
pub(crate) struct Configuration {
    spec: ClusterObjectDeploymentSpec,
    pub(crate) source: RevisionSource,
    /// The annotation that names the release's stack.
    membership: Option<String>,
    pub(crate) is_installed: bool,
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

    pub(crate) fn content(&self) -> &RevisionContent {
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
            "onFailure": spec.on_failure,
            "failFastAfter": spec.fail_fast_after,
            "recordLabels": (!spec.record_labels.is_empty()).then_some(&spec.record_labels),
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

pub(crate) fn changed_fields(mut before: Value, mut after: Value) -> Vec<FieldChange> {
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
            // What a sync notes there changes with each rendering, and is no setting.
            if let Some(fields) = settings["stack"].as_object_mut() {
                fields.remove("sync");
            }
            settings
        });
        changed_fields(before, after)
    }

    /// The changed settings, outside the template and in it.
    pub(crate) fn all_changed_settings(&self) -> Vec<FieldChange> {
        let mut fields = self.changed_settings();
        fields.extend(changed_fields(
            self.before.template_settings(),
            self.after.template_settings(),
        ));
        fields
    }

    /// The changed settings that no revision records. Once the deployment is stored, they cannot be
    /// worked out again.
    pub(crate) fn changed_deployment_settings(&self) -> impl Iterator<Item = FieldChange> {
        self.changed_settings().into_iter().filter(|change| change.path != "chart")
    }

    /// Whether the rules change. Rules that were never stored cannot be compared, but what they do to
    /// objects still shows.
    pub(crate) fn changes_rules(&self) -> bool {
        let none = (!self.before.is_installed).then(Vec::new);
        let before = self.before.source.rules.as_ref().or(none.as_ref());
        before.zip(self.after.source.rules.as_ref()).is_some_and(|(before, after)| before != after)
    }

    pub(crate) fn changed_occasions(&self) -> impl Iterator<Item = Occasion> {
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
