//! From a package and a call's flags to the deployment that should be stored. It is pure.

use serde_json::json;
use trimtab_kit::conditions::{self, Reason};

use super::{Error, Flags};
use crate::{
    api::{ClusterObjectDeployment, Directive, Ready, annotation},
    input::Package,
    json::map_at,
    names::record,
    planner::{Deployment, Records},
};

const MESSAGE_BYTES: usize = 1024;

/// The deployment as a call means it to be.
pub(super) struct Intent {
    pub(super) deployment: ClusterObjectDeployment,
    /// The id of the directive that the call adds.
    pub(super) directive: Option<String>,
    pub(super) is_new_template: bool,
}

impl Intent {
    pub(super) fn new(records: &Records, package: &Package, flags: &Flags) -> Result<Self, Error> {
        let refuse = |why: String| Err(Error::Refused(vec![why]));
        if records.deployment.is_some() && records.live_deployment().is_none() {
            return refuse(format!(
                "{} is being deleted. `trimtab delete` finishes that",
                package.name
            ));
        }
        if flags.message.as_ref().is_some_and(|it| it.len() > MESSAGE_BYTES) {
            return refuse(format!("--message is longer than {MESSAGE_BYTES} bytes"));
        }
        let hash = package.template.hash();
        let old = records.live_deployment();
        let mut object = old.map_or_else(|| package.deployment(), |it| json!(it.record));
        map_at(&mut object, &["spec"]).extend(package.settings.clone());
        object["spec"]["template"] = json!(package.template);

        let is_new_template = old.is_none_or(|it| it.hash != hash);
        let current = records.current().filter(|_| !is_new_template);
        let status = current.and_then(|set| set.status.as_ref());
        let ready = status.and_then(|it| conditions::find(&it.conditions, Ready::TYPE));
        let has_failed = ready
            .is_some_and(|it| Ready::HOPELESS.iter().any(|reason| it.reason == reason.as_str()));
        let is_unfinished = current.is_none_or(|set| !set.is_completed());
        let has_message = flags.message.is_some()
            && current.is_none_or(|it| {
                annotation(&it.metadata, record::MESSAGE) != flags.message.as_deref()
            });
        // A flag that could have no effect is not stored, so that a pipeline which always passes it writes nothing.
        let is_stalled = records.sets.iter().any(|set| !set.is_active() && !set.is_finished());
        let is_flagged = (flags.adopt || flags.skip_gates || package.is_rollback) && is_unfinished
            || flags.allow_destroy && (is_unfinished || is_stalled);
        let earlier = old
            .filter(|_| !is_new_template && is_unfinished)
            .and_then(Deployment::directive)
            .unwrap_or_default();
        let directive =
            (is_flagged || has_failed || has_message || flags.revert_edits).then(|| Directive {
                template_hash: hash,
                id: format!("{:016x}", fastrand::u64(..)),
                adopt: flags.adopt,
                skip_gates: flags.skip_gates,
                revert_edits: flags.revert_edits,
                allow_destroy: flags.allow_destroy || earlier.allow_destroy,
                rollback: package.is_rollback,
                message: flags.message.clone(),
            });
        let annotations = map_at(&mut object, &["metadata", "annotations"]);
        if let Some(directive) = &directive {
            annotations.insert(record::DIRECTIVE.to_owned(), json!(directive).to_string().into());
        } else if is_new_template {
            annotations.remove(record::DIRECTIVE);
        }
        match serde_json::from_value(object) {
            Ok(deployment) => {
                Ok(Self { deployment, directive: directive.map(|it| it.id), is_new_template })
            }
            Err(error) => refuse(format!("the deployment would be invalid: {error}")),
        }
    }
}
