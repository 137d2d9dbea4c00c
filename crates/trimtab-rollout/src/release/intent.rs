//! From a package and a call's flags to the deployment that should be stored. It is pure.

use std::sync::Arc;

use serde_json::json;
use trimtab_kit::conditions::{self, Reason};
use trimtab_object::json::map_at;

use super::{Error, Flags};
use crate::{
    api::{Directive, Ready, RevisionSource, annotation},
    input::{Package, Purpose},
    names::record,
    records::{Deployment, DeploymentRecord, RecordOp, Records, Signature},
};

const MESSAGE_BYTES: usize = 1024;
/// The annotations of the deployment that a call sets.
const ANNOTATIONS: [&str; 5] =
    [record::DIRECTIVE, record::APPLIED_TEMPLATE, record::SOURCE, record::AUTHOR, record::STACK];

/// The deployment as a call means it to be.
#[derive(Clone)]
pub(crate) struct Intent {
    pub(crate) deployment: DeploymentRecord,
    /// What the call adds. With `--allow-destroy` it covers any loss, until [`allow`](Self::allow).
    pub(super) directive: Option<Directive>,
    pub(super) source: RevisionSource,
    pub(super) is_new_template: bool,
    /// Whether the call goes on to retire Helm's records itself.
    pub(super) is_import: bool,
    /// The namespace and the name of the Helm release whose records a stack goes on to retire.
    pub(super) retires: Option<(String, String)>,
    /// Whether a revision has still to be made, to complete, or to remove what it holds.
    pub(crate) has_work: bool,
}

fn directive(package: &Package, flags: &Flags, id: u64) -> Directive {
    Directive {
        template_hash: package.template.hash(),
        id: format!("{id:016x}"),
        adopt: flags.adopt,
        skip_gates: flags.skip_gates,
        revert_edits: flags.revert_edits,
        allow_destroy: flags.allow_destroy,
        allowed_losses: None,
        no_hooks: flags.no_hooks,
        import: package.purpose.takes_over(),
        rollback: package.purpose == Purpose::Rollback,
        rollback_to: package.rollback_to,
        prune_first: flags.prune_first,
        message: flags.message.clone(),
    }
}

impl Intent {
    /// `id` tells this call from every other.
    pub(crate) fn new(
        records: &Records,
        package: &Package,
        flags: &Flags,
        id: u64,
    ) -> Result<Self, Error> {
        let refuse = |why: String| Error::Refused(vec![why]);
        if records.deployment.is_some() && records.live_deployment().is_none() {
            return Err(refuse(format!(
                "{} is being deleted. `trimtab delete` finishes that",
                package.id
            )));
        }
        if flags.message.as_ref().is_some_and(|it| it.len() > MESSAGE_BYTES) {
            return Err(refuse(format!("--message is longer than {MESSAGE_BYTES} bytes")));
        }
        let hash = package.template.hash();
        let old = records.live_deployment();
        let mut object = old.map_or_else(|| package.deployment(), |it| json!(it.record));
        map_at(&mut object, &["spec"]).extend(package.settings.clone());
        object["spec"]["template"] = json!(package.template);
        let mut deployment = serde_json::from_value(object)
            .map(DeploymentRecord::located)
            .map_err(|error| refuse(format!("the deployment would be invalid: {error}")))?;

        let is_new_template = old.is_none_or(|it| it.hash != hash);
        let current = records.current().filter(|_| !is_new_template);
        let status = current.and_then(|set| set.status.as_ref());
        let ready = status.and_then(|it| conditions::find(&it.conditions, Ready::TYPE));
        let has_failed = ready.is_some_and(|ready| {
            Ready::HOPELESS.iter().any(|reason| ready.reason == reason.as_str())
        });
        let is_unfinished = current.is_none_or(|set| !set.is_completed());
        let has_work = is_unfinished || records.unfinished().count() > 1;
        let has_message = flags.message.is_some()
            && current.is_none_or(|it| {
                annotation(&it.metadata, record::MESSAGE) != flags.message.as_deref()
            });
        // An earlier command's permission ends here, since each is judged by its own flags.
        let ends_permission = !is_new_template
            && old.and_then(Deployment::directive).is_some_and(|it| it.allow_destroy);
        // A flag that could have no effect is not stored, so that a pipeline which always passes it writes nothing.
        let is_flagged = (flags.adopt
            || flags.skip_gates
            || flags.no_hooks
            || flags.prune_first
            || package.purpose != Purpose::Apply)
            && is_unfinished
            || (flags.allow_destroy || ends_permission) && has_work;
        let directive = (is_flagged || has_failed || has_message || flags.revert_edits)
            .then(|| directive(package, flags, id));
        if is_new_template {
            deployment.annotations_mut().remove(record::DIRECTIVE);
        }
        let membership = package.membership.clone().map(|it| (record::STACK.to_owned(), it));
        deployment.annotations_mut().extend(membership);
        if has_work {
            deployment.annotations_mut().insert(record::APPLIED_TEMPLATE.to_owned(), hash);
        }
        let applied_by = old.filter(|_| !is_new_template).and_then(|it| it.source()?.applied_by);
        let source = RevisionSource {
            template_hash: package.template.hash(),
            applied_by,
            ..package.source.clone()
        };
        let mut intent = Self {
            deployment,
            directive,
            source,
            is_new_template,
            is_import: package.purpose.takes_over(),
            retires: (package.template.spec.default_namespace.clone())
                .zip(package.details.as_ref().map(|it| it.release.clone()))
                .filter(|_| flags.adopt && package.membership.is_some()),
            has_work,
        };
        intent.annotate();
        Ok(intent)
    }

    /// The same, with the call's flags stored even though the revision has completed.
    pub(super) fn with_flags(&self, package: &Package, flags: &Flags, id: u64) -> Self {
        let mut intent = Self { directive: Some(directive(package, flags, id)), ..self.clone() };
        intent.annotate();
        intent
    }

    /// Narrows the call's permission to the losses of these ids, which it has shown.
    pub(crate) fn allow(&mut self, ids: Vec<String>) {
        if let Some(directive) = &mut self.directive {
            directive.allow_destroy &= !ids.is_empty();
            directive.allowed_losses = directive.allow_destroy.then_some(ids);
        }
        self.annotate();
    }

    pub(super) fn set_source(&mut self, source: RevisionSource) {
        self.source = source;
        self.annotate();
    }

    pub(super) fn sign(&mut self, signature: Option<Signature>) {
        let annotation = signature.map(|it| (record::AUTHOR.to_owned(), it.to_string()));
        self.deployment.annotations_mut().extend(annotation);
    }

    /// `stored`, once the deployment is as the call means it to be.
    pub(crate) fn records(&self, stored: &Records) -> Records {
        Records { deployment: Some(Deployment::new(self.deployment.clone())), ..stored.clone() }
    }

    /// Whether `stored` is as the call means it to be.
    pub(super) fn is_stored_in(&self, stored: &DeploymentRecord) -> bool {
        let is_same =
            |key| annotation(&stored.metadata, key) == annotation(&self.deployment.metadata, key);
        stored.spec == self.deployment.spec && ANNOTATIONS.into_iter().all(is_same)
    }

    /// The write that makes `stored` as the call means it to be, unless it is so already.
    pub(super) fn operation(&self, stored: Option<&Deployment>) -> Option<RecordOp> {
        let mut wanted = self.deployment.clone();
        let Some(Deployment { record: stored, .. }) = stored else {
            return Some(RecordOp::CreateDeployment(Arc::new(wanted)));
        };
        // Someone may have changed the other annotations since the call began.
        let is_ours = |key: &String| ANNOTATIONS.contains(&key.as_str());
        let theirs = stored.annotations().clone().into_iter().filter(|(key, _)| !is_ours(key));
        wanted.annotations_mut().retain(|key, _| is_ours(key));
        wanted.annotations_mut().extend(theirs);
        let op =
            RecordOp::UpdateDeployment { stored: Arc::clone(stored), wanted: Arc::new(wanted) };
        (!self.is_stored_in(stored)).then_some(op)
    }

    fn annotate(&mut self) {
        let directive =
            self.directive.iter().map(|it| (record::DIRECTIVE.to_owned(), json!(it).to_string()));
        let annotations = self.deployment.annotations_mut();
        annotations.extend(directive);
        annotations.remove(record::SOURCE);
        annotations
            .extend(self.source.annotation().map(|source| (record::SOURCE.to_owned(), source)));
    }
}
