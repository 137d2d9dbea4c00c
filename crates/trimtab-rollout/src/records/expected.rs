//! The precondition of a step that acts on a whole release.
//!
//! Such a step may run long after it was planned: its stack's other releases go first, or the plan
//! was saved. So at its turn it checks that the release is either as it was then, or as the same
//! plan makes it. The second is what lets a run that was cut off go on, and two runs of one commit
//! overlap.

use serde::{Deserialize, Serialize};
use trimtab_object::digest::Digest;

use super::{Membership, Records};
use crate::api::{ClusterObjectDeploymentSpec, Handovers, Mode, Template};

/// What a plan has seen of a release. A stored format, in saved plans.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Snapshot {
    /// The uid of its deployment, also if that is gone and its teardown has not finished.
    pub installation: Option<String>,
    pub template_hash: Option<String>,
    /// A digest of its settings, rules, chart and hooks.
    pub configuration: Option<String>,
    pub mode: Mode,
    pub stack: Option<Membership>,
    pub handovers: Handovers,
}

impl Snapshot {
    pub fn of(records: &Records) -> Self {
        let of_teardown = || records.unfinished().last()?.owner();
        let deployment = records.live_deployment();
        let configuration = deployment.map(|deployment| {
            let settings = ClusterObjectDeploymentSpec {
                approved_plan: None,
                template: Template::default(),
                ..deployment.record.spec.clone()
            };
            let source = deployment.source().unwrap_or_default();
            Digest::of_json(&(settings, source.rules, source.chart, source.hooks)).to_string()
        });
        Self {
            installation: records.installation().or_else(of_teardown).map(str::to_owned),
            template_hash: deployment.map(|deployment| deployment.hash.clone()),
            configuration,
            mode: records.mode(),
            stack: Membership::of(records),
            handovers: records.handovers(),
        }
    }

    /// Whether the release has a deployment that is not being deleted.
    pub fn is_installed(&self) -> bool {
        self.template_hash.is_some()
    }
}

/// A release as it was planned, and what that plan's own steps store in it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Expected {
    pub planned: Snapshot,
    /// The hash of the template that the plan applies. `None` if it deletes the release.
    pub template_hash: Option<String>,
    pub stack: Option<Membership>,
    /// Each value that the plan stores, one after another.
    pub handovers: Vec<Handovers>,
}

impl Expected {
    /// How the release has changed, other than by the plan itself.
    pub fn difference(&self, records: &Records) -> Option<&'static str> {
        self.difference_of(&Snapshot::of(records))
    }

    pub fn difference_of(&self, now: &Snapshot) -> Option<&'static str> {
        let planned = &self.planned;
        let is_applied = now.is_installed() && now.template_hash == self.template_hash;
        let is_deleted_as_planned = !now.is_installed() && self.template_hash.is_none();
        let is_same_stack = |other: &Option<Membership>| match (other, &now.stack) {
            (Some(one), Some(other)) => other.is_of(&one.name, one.environment.as_deref()),
            (one, other) => one.is_none() && other.is_none(),
        };
        Some(match (&planned.installation, &now.installation) {
            (_, None) if !planned.is_installed() || is_deleted_as_planned => return None,
            (Some(_), None) => "it has been deleted",
            (None, Some(_)) if !is_applied => "it has been installed",
            (Some(old), Some(new)) if old != new && (planned.is_installed() || !is_applied) => {
                "it has been deleted and installed again"
            }
            _ if planned.is_installed() && !now.is_installed() && !is_deleted_as_planned => {
                "it is being deleted"
            }
            _ if now.is_installed()
                && now.template_hash != planned.template_hash
                && !is_applied =>
            {
                "it has another template"
            }
            // The plan of its deletion has said that its objects are kept.
            _ if self.template_hash.is_none()
                && now.is_installed()
                && planned.mode == Mode::Observe
                && now.mode != Mode::Observe =>
            {
                "it has left Observe mode"
            }
            _ if !is_same_stack(&planned.stack) && !is_same_stack(&self.stack) => {
                "it is of another stack"
            }
            _ if now.handovers != planned.handovers && !self.handovers.contains(&now.handovers) => {
                "another run is handing its objects over, or renaming it"
            }
            _ => return None,
        })
    }

    /// Whether its settings, rules, chart or hooks are no longer those that were planned on.
    pub fn is_reconfigured(&self, records: &Records) -> bool {
        Snapshot::of(records).configuration != self.planned.configuration
    }
}
