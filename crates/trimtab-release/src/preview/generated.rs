//! What a plan says of the values that a chart draws at random: the fields, and a hash that does without them.

use serde_json::json;
use trimtab_input::{details::Generated, secrecy::Concealer};
use trimtab_rollout::{api::Mode, planner, planner::Verb};

use super::Preview;

impl Preview {
    /// `generated` is of the package that the plan is for.
    pub(crate) fn note_generated(&mut self, generated: &Generated, concealer: &Concealer) {
        for change in self.changes.iter_mut().filter(|change| !change.action.is_removal()) {
            let name = &change.object;
            let object = json!({"apiVersion": name.api_version, "kind": name.kind, "metadata": {"name": name.name}});
            change.generated =
                generated.fields_of(&object).iter().map(|path| concealer.text(path)).collect();
        }
        let is_complete =
            self.plan_hash.is_some() && (self.new_revision.is_some() || !self.hooks.is_empty());
        self.repeatable_hash =
            generated.shape.as_ref().filter(|_| is_complete).map(|shape| self.hash_with(shape));
        // In the other modes the hash is the one that a controller works out for an approval.
        if self.mode == Mode::Enforce && self.repeatable_hash.is_some() {
            self.plan_hash.clone_from(&self.repeatable_hash);
        }
    }

    /// Whether the plan changes an object, or a stored hook, for what the chart has drawn.
    pub(crate) fn changes_by_chance(&self, generated: &Generated) -> bool {
        let is_redrawn = |change: &super::PlannedChange| {
            change.action != Verb::Create && !change.generated.is_empty()
        };
        let drops_hook = self.hooks.iter().any(|hook| hook.action == Verb::Delete);
        self.changes.iter().any(is_redrawn) || drops_hook && generated.has_new_values()
    }

    /// `shape` stands for all manifests. An object that is made may have a random name, so those are only counted.
    fn hash_with(&self, shape: &str) -> String {
        let step = |change: &super::PlannedChange| {
            let object = (change.action != Verb::Create).then_some(&change.object);
            json!([change.action, object, change.held]).to_string()
        };
        let mut steps = Vec::from_iter(self.changes.iter().map(step));
        steps.sort();
        let facts = json!([self.new_revision, steps, self.settings, self.digest_of_losses()]);
        planner::extend_hash(shape, &facts.to_string())
    }

    /// The hash that the same plan has when its chart is rendered again.
    pub fn lasting_hash(&self) -> Option<&String> {
        self.repeatable_hash.as_ref().or(self.plan_hash.as_ref())
    }
}
