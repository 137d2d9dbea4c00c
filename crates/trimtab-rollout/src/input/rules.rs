//! The file of `--rules`: settings for a release, and for objects that their user cannot edit.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use trimtab_object::{json::Fields, key::split_api_version, live::Checks, names::control};

use super::{Document, Error, Origin};
use crate::api::{Assertion, CollisionProtection, Mode, Probe};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Rules {
    pub(super) mode: Option<Mode>,
    pub(super) guard_data: Option<bool>,
    pub(super) progress_deadline_minutes: Option<std::num::NonZeroU16>,
    pub(super) revision_history_limit: Option<u8>,
    pub(super) collision_protection: Option<CollisionProtection>,
    pub(super) progression_probes: Option<Vec<Probe>>,
    rules: Vec<Rule>,
    #[serde(skip)]
    source: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Rule {
    select: Select,
    wave: Option<i32>,
    wait: Option<bool>,
    replace: Option<bool>,
    management_policy: Option<String>,
    deletion_policy: Option<String>,
    ignore_fields: Option<Vec<String>>,
    collision_protection: Option<CollisionProtection>,
    assertions: Option<Vec<Assertion>>,
}

/// Every field that is set must match.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Select {
    group: Option<String>,
    kind: Option<String>,
    namespace: Option<String>,
    name: Option<String>,
    labels: BTreeMap<String, String>,
}

impl Rules {
    pub(super) fn new(mut documents: Vec<(Origin, Value)>) -> Result<Self, Error> {
        if let Some((second, _)) = documents.get(1) {
            return Err(second.error("a rules file is one document"));
        }
        let Some((origin, value)) = documents.pop() else { return Ok(Self::default()) };
        let rules: Self =
            serde_path_to_error::deserialize(value).map_err(|error| origin.error(error))?;
        if rules.revision_history_limit.is_some_and(|limit| limit > 50) {
            return Err(origin.error("revisionHistoryLimit: use 0 to 50"));
        }
        let probes =
            rules.progression_probes.iter().flatten().map(|probe| &probe.assertions).enumerate();
        let probes = probes.map(|(index, it)| (format!("progressionProbes[{index}]"), it));
        let own = rules.rules.iter().enumerate();
        let own = own
            .filter_map(|(index, it)| Some((format!("rules[{index}]"), it.assertions.as_ref()?)));
        for (field, assertions) in probes.chain(own) {
            Checks::new(assertions)
                .map_err(|problem| origin.error(format!("{field}.assertions: {problem}")))?;
        }
        Ok(Self { source: origin.source.to_string(), ..rules })
    }

    /// Later rules override earlier ones, and all override the manifest.
    pub(super) fn apply(
        &self,
        documents: &mut [Document],
        namespace: &str,
        warnings: &mut Vec<String>,
    ) {
        for (index, rule) in self.rules.iter().enumerate() {
            let mut selected = documents
                .iter_mut()
                .filter(|it| rule.select.matches(&it.object, namespace))
                .peekable();
            if selected.peek().is_none() {
                warnings.push(format!("{}: rules[{index}] selects no object", self.source));
            }
            for document in selected {
                rule.apply(document);
            }
        }
    }
}

impl Select {
    fn matches(&self, object: &Value, default_namespace: &str) -> bool {
        let namespace = object.at("metadata.namespace").as_str().unwrap_or(default_namespace);
        let fields = [
            (&self.group, split_api_version(object.text("apiVersion")).0),
            (&self.kind, object.text("kind")),
            (&self.namespace, namespace),
            (&self.name, object.text("metadata.name")),
        ];
        fields.iter().all(|(wanted, found)| wanted.as_ref().is_none_or(|wanted| wanted == found))
            && self.labels.iter().all(|(key, value)| object.label(key) == Some(value))
    }
}

impl Rule {
    fn apply(&self, document: &mut Document) {
        let annotations = [
            (control::WAVE, self.wave.map(|wave| wave.to_string())),
            (control::WAIT, self.wait.map(|wait| wait.to_string())),
            (control::REPLACE, self.replace.map(|replace| replace.to_string())),
            (control::MANAGEMENT_POLICY, self.management_policy.clone()),
            (control::DELETION_POLICY, self.deletion_policy.clone()),
            (
                control::IGNORE_FIELDS,
                self.ignore_fields.as_ref().map(|pointers| pointers.join(",")),
            ),
        ];
        for (key, value) in annotations {
            if let Some(value) = value {
                document.annotate(key, value);
            }
        }
        let entry = &mut document.entry;
        entry.collision_protection = self.collision_protection.or(entry.collision_protection);
        entry.assertions = self.assertions.clone().or(entry.assertions.take());
    }
}
