//! From a package and a call's flags to the deployment that should be stored. It is pure.
//!
//! - `configuration` finds what the call changes besides objects.
//! - `marks` finds the protective annotations that a call with no rules would drop.

pub(crate) mod configuration;
pub(crate) mod marks;

use std::sync::Arc;

use serde_json::{Value, json};
use trimtab_driver::ObjectReader;
use trimtab_input::{Package, Purpose};
use trimtab_object::{conditions, conditions::Reason, digest::Digest, json::map_at};
use trimtab_rollout::{
    api::{Combined, Directive, LossId, Mode, OnFailure, Ready, RevisionSource, annotation},
    bundle,
    names::record,
    records::{Deployment, DeploymentRecord, Membership, RecordOp, Records, SetRecord, Signature},
};

use self::configuration::{Configuration, Reconfiguration};
use crate::{
    call::{Error, Flags},
    planned::Planned,
    session::forgotten_account,
    stored::is_whole,
};

const MESSAGE_BYTES: usize = 1024;
/// The annotations of the deployment that a call sets.
const ANNOTATIONS: [&str; 8] = [
    record::DIRECTIVE,
    record::APPLIED_TEMPLATE,
    record::SOURCE,
    record::AUTHOR,
    record::STACK,
    record::MODE_FROM_STACK,
    record::OTHER_CHANGES,
    record::CHANGED_SETTINGS,
];

/// How the manifests of a stack's release differ from those of the tool that it is adopted from.
#[derive(Clone)]
pub(crate) enum Differences {
    /// A line for each object that does.
    FromRecord(Vec<String>),
    /// There is no record of those, so only the live objects tell.
    Unknown,
}

/// The deployment as a call means it to be.
#[derive(Clone)]
pub struct Intent {
    pub deployment: DeploymentRecord,
    /// The directive that the call stores. With `--allow-destroy` it covers any loss, until
    /// [`allow`](Self::allow) narrows it.
    pub(crate) directive: Option<Directive>,
    pub(crate) source: RevisionSource,
    pub(crate) is_new_template: bool,
    /// Whether the call goes on to retire Helm's records itself.
    pub(crate) is_import: bool,
    /// The namespace and the name of the Helm release whose records a stack goes on to retire.
    pub(crate) retires: Option<(String, String)>,
    /// Set if the call is a stack's, and adopts.
    pub(crate) adoption_differences: Option<Differences>,
    /// The revision of the import that the call rolls out first, until that is stored.
    pub(crate) foreseen_import: Option<Arc<SetRecord>>,
    /// Whether a revision has still to be made, to complete, or to remove what it holds.
    pub has_work: bool,
    /// The deployment as it is stored.
    before: Option<Deployment>,
    /// Whether the template has no revision yet.
    lacks_revision: bool,
    /// Whether the call gives no rules, and the release may have had some that were never stored.
    may_drop_rules: bool,
    /// The ids of `--allow-loss`, until [`allow`](Self::allow).
    named_losses: Vec<LossId>,
    planned: Option<Planned>,
    /// Whether the call stores the release's handovers. Only a stack does.
    sets_handovers: bool,
    /// Warnings of effects that the user may not expect.
    pub(crate) warnings: Vec<String>,
}

/// The stored deployment, or a new one, with the package's settings and template.
fn merged(old: Option<&Deployment>, package: &Package) -> Value {
    let mut object = old.map_or_else(|| package.deployment(), |old| json!(old.record));
    let mut settings = package.settings.clone();
    if package.membership.is_some() {
        // An operator may have set the mode by hand. A stack's file resets the mode only if the file set
        // it.
        let annotations = map_at(&mut object, &["metadata", "annotations"]);
        let was_given = annotations.remove(record::MODE_FROM_STACK).is_some();
        if settings.get("mode").is_some_and(|mode| !mode.is_null()) {
            annotations.insert(record::MODE_FROM_STACK.to_owned(), "true".into());
        } else if !was_given {
            settings.remove("mode");
        }
    }
    let spec = map_at(&mut object, &["spec"]);
    spec.extend(settings);
    spec.retain(|_, value| !value.is_null());
    spec.insert("template".to_owned(), json!(package.template));
    object
}

fn warnings(records: &Records, package: &Package) -> Vec<String> {
    let omits_account =
        package.template.spec.service_account.is_none() && package.purpose != Purpose::Rollback;
    let stack = records.live_deployment().filter(|_| package.membership.is_none()).and_then(|old| {
        let (Membership { name, sync, .. }, id) = (Membership::annotated(&old.record.metadata)?, &package.id);
Some(match (sync, package.purpose) {
    (Some(mark), Purpose::Rollback) => format!(
        "the sync {} leaves {id} as it is from now on, until the release's input changes, in git or in what its valuesFrom reads", mark.name
    ),
    (Some(mark), _) => format!(
        "{id} is from the sync {}, which undoes this once it runs again, unless git gets the same change", mark.name
    ),
    (None, _) => format!(
        "{id} is of the stack {name}, so the next `trimtab stack apply` undoes this, unless the stack's files get the same change"
    ),
})
    });
    forgotten_account(records).filter(|_| omits_account).into_iter().chain(stack).collect()
}

/// The annotation that names the release's stack, if the call changes it.
fn membership(records: &Records, package: &Package) -> Option<String> {
    package.membership.clone().or_else(|| {
        // After an apply by hand, the release no longer has the input that its sync last rendered.
        let mut stored = Membership::annotated(&records.live_deployment()?.record.metadata)?;
        stored.sync.as_mut().filter(|_| package.purpose != Purpose::Rollback)?.input = None;
        Some(stored.annotation())
    })
}

/// The Secret in which the call keeps the package's small bundles. What is stored whole stays where it is.
fn combined(records: &Records, package: &Package) -> Option<Combined> {
    if package.bundles.is_empty() {
        return package.source.combined.clone();
    }
    let same = records.live_deployment().filter(|old| old.hash == package.source.template_hash);
    match same.map(|old| old.source().unwrap_or_default()) {
        Some(old) if is_whole(records, &package.template.spec, &old) => old.combined,
        _ => bundle::combine(&package.id, package.bundles_for(&package.source).into_iter()),
    }
}

fn directive(package: &Package, flags: &Flags, id: u64) -> Directive {
    // Helm never upgrades a chart's `crds/`, so the live ones often differ from the chart's.
    let is_from_helm = package.source.helm_revisions.is_some() && package.membership.is_some();
    let adopted = package.adoption.as_ref().filter(|_| package.is_running());
    Directive {
        template_hash: package.template.hash(),
        id: format!("{id:016x}"),
        adopt: flags.adopt,
        install: false,
        beside: flags.beside,
        // Unless changes are allowed, the check has made sure that there are none.
        as_found: package.purpose == Purpose::Import || adopted.is_some() && !flags.allow_changes,
        leave_shared: flags.adopt
            && package.source.helm_revisions.is_some()
            && (package.adoption.is_some() || is_from_helm && !flags.allow_changes),
        skip_gates: flags.skip_gates,
        revert_edits: flags.revert_edits,
        allow_destroy: flags.allow_destroy,
        allowed_losses: None,
        no_hooks: flags.no_hooks || adopted.is_some(),
        import: package.is_running(),
        on_failure: (flags.rollback_on_failure || flags.atomic).then_some(OnFailure::RollBack),
        fail_fast: flags.fail_fast(),
        rollback: package.purpose == Purpose::Rollback,
        rollback_to: package.rollback_to,
        prune_first: flags.prune_first,
        message: flags
            .message
            .clone()
            .or(adopted.map(|adoption| format!("imported from {}", adoption.origin))),
    }
}

/// Has an adoption that is made again go on as it began, since the live objects no longer show whether its hooks
/// are due. `earlier` is the stored directive for the same template.
fn resume_adoption(
    directive: &mut Directive,
    earlier: &Directive,
    package: &Package,
    flags: &Flags,
) {
    let has_begun = !earlier.beside || package.adoption.is_none();
    if earlier.adopt && directive.adopt && package.purpose == Purpose::Apply && has_begun {
        (directive.import, directive.no_hooks) = (earlier.import, earlier.import || flags.no_hooks);
        directive.as_found = earlier.as_found && !flags.allow_changes;
    }
}

impl Intent {
    /// Works out the deployment that rolls `package` out over `records`. `id` tells this call from every
    /// other.
    pub fn new(
        records: &Records,
        package: &Package,
        flags: &Flags,
        id: u64,
    ) -> Result<Self, Error> {
        let refuse = |why: String| Error::Refused(vec![why]);
        if let Some(why) = flags.planned.as_ref().and_then(|planned| planned.difference(records)) {
            return Err(Error::Stale(vec![why]));
        }
        if let Some(original) = records
            .handovers()
            .original()
            .filter(|_| package.handovers.is_none() && records.deployment.is_some())
        {
            return Err(refuse(format!(
                "{} is being renamed from {}. Run that `trimtab stack apply` or `trimtab move` again",
                package.id, original.release
            )));
        }
        if records.deployment.is_some() && records.live_deployment().is_none() {
            return Err(refuse(format!(
                "{} is being deleted. `trimtab delete` finishes that",
                package.id
            )));
        }
        if flags.message.as_ref().is_some_and(|message| message.len() > MESSAGE_BYTES) {
            return Err(refuse(format!("--message is longer than {MESSAGE_BYTES} bytes")));
        }
        let hash = package.template.hash();
        let old = records.live_deployment();
        let mut deployment = serde_json::from_value(merged(old, package))
            .map(DeploymentRecord::located)
            .map_err(|error| refuse(format!("the deployment would be invalid: {error}")))?;

        let is_new_template = old.is_none_or(|old| old.hash != hash);
        let current = records.of_template().filter(|_| !is_new_template);
        // Only a new directive has a template tried again that was given up, or rolled back.
        let is_given_up = current.is_some_and(|set| records.given_up(set).is_some())
            || records
                .newest()
                .and_then(|set| set.undoes())
                .is_some_and(|undoes| undoes.template_hash == hash);
        let status = current.and_then(|set| set.status.as_ref());
        let ready = status.and_then(|status| conditions::find(&status.conditions, Ready::TYPE));
        let has_failed = ready.is_some_and(|ready| {
            Ready::HOPELESS.iter().any(|reason| ready.reason == reason.as_str())
        });
        let is_unfinished = current.is_none_or(|set| !set.is_completed());
        let has_work = is_unfinished || records.unfinished().count() > 1;
        let has_message = flags.message.is_some()
            && current.is_none_or(|set| {
                annotation(&set.metadata, record::MESSAGE) != flags.message.as_deref()
            });
        // An earlier command's `--allow-destroy` ends here, since each command is judged by its own
        // flags.
        let ends_permission = !is_new_template
            && old.and_then(Deployment::directive).is_some_and(|directive| directive.allow_destroy);
        // A flag that could have no effect is not stored, so that a pipeline which always passes it writes nothing.
        let is_flagged = (flags.adopt
            || flags.skip_gates
            || flags.no_hooks
            || flags.prune_first
            || flags.rollback_on_failure
            || flags.atomic
            || flags.fail_fast().is_some()
            || package.purpose != Purpose::Apply)
            && is_unfinished
            || (flags.allow_destroy || !flags.allow_losses.is_empty() || ends_permission)
                && has_work;
        let mut directive =
            (is_flagged || has_failed || is_given_up || has_message || flags.revert_edits)
                .then(|| directive(package, flags, id));
        if let Some(earlier) = old.and_then(Deployment::directive) {
            let is_as_before =
                !is_new_template && directive.is_none() && deployment.spec.mode == Mode::Observe;
            if earlier.beside && !flags.adopt && !is_as_before {
                return Err(refuse(format!(
                    "{} only observes what another tool manages. To change it, use `trimtab stack apply --adopt`",
                    package.id
                )));
            }
            let resumed = directive.iter_mut().filter(|_| !is_new_template && is_unfinished);
            resumed.for_each(|directive| resume_adoption(directive, &earlier, package, flags));
        }
        if is_new_template {
            deployment.annotations_mut().remove(record::DIRECTIVE);
        }
        let membership =
            membership(records, package).map(|membership| (record::STACK.to_owned(), membership));
        deployment.annotations_mut().extend(membership);
        deployment.set_annotations(
            package.handovers.iter().map(|handovers| (record::HANDOVERS, handovers.annotation())),
        );
        if has_work {
            deployment.annotations_mut().insert(record::APPLIED_TEMPLATE.to_owned(), hash);
        }
        let same = old.filter(|_| !is_new_template).map(|old| old.source().unwrap_or_default());
        let (applied_by, commit) =
            same.map_or((None, package.source.commit.clone()), |old| (old.applied_by, old.commit));
        let old_rules = old.and_then(|old| old.source()?.rules);
        let is_news =
            |rules: &Vec<String>| is_new_template || !rules.is_empty() || old_rules.is_some();
        let source = RevisionSource {
            template_hash: package.template.hash(),
            applied_by,
            commit,
            // Learning that an unchanged release has no rules is not worth a write.
            rules: package.source.rules.clone().filter(is_news),
            combined: combined(records, package),
            ..package.source.clone()
        };
        let mut intent = Self {
            deployment,
            directive,
            source,
            is_new_template,
            is_import: package.purpose == Purpose::Import,
            planned: flags.planned.clone(),
            sets_handovers: package.handovers.is_some(),
            retires: (package.template.spec.default_namespace.clone())
                .zip(package.details.as_ref().map(|details| details.release.clone()))
                .filter(|_| {
                    flags.adopt && package.membership.is_some() && package.source.chart.is_some()
                })
                .or(package.adoption.as_ref().map(|adoption| adoption.release.clone())),
            adoption_differences: match &package.adoption {
                Some(adoption) => Some(Differences::FromRecord(adoption.differences.clone())),
                None => (flags.adopt
                    && package.membership.is_some()
                    && package.purpose == Purpose::Apply)
                    .then_some(Differences::Unknown),
            },
            foreseen_import: None,
            has_work,
            before: old.cloned(),
            lacks_revision: current.is_none(),
            may_drop_rules: package.omits_rules && old_rules.is_none_or(|rules| !rules.is_empty()),
            named_losses: flags.allow_losses.clone(),
            warnings: warnings(records, package),
        };
        intent.annotate();
        let is_reconfigured = intent
            .planned
            .as_ref()
            .is_some_and(|planned| planned.expected.is_reconfigured(records));
        if is_reconfigured && intent.reconfiguration().digest().is_some() {
            let why = "its settings, rules, chart or hooks have changed since it was planned";
            return Err(Error::Stale(vec![why.to_owned()]));
        }
        Ok(intent)
    }

    /// Fails if the call is a step of a stack's plan, and the release is no longer as planned.
    pub(crate) fn check_planned(&self, records: &Records) -> Result<(), Error> {
        let difference = self.planned.as_ref().and_then(|planned| planned.difference(records));
        difference.map_or(Ok(()), |why| Err(Error::Stale(vec![why])))
    }

    /// The annotations of the deployment that this call sets.
    fn annotations(&self) -> impl Iterator<Item = &'static str> {
        ANNOTATIONS.into_iter().chain(self.sets_handovers.then_some(record::HANDOVERS))
    }

    /// A copy that stores the call's flags even though the revision has completed.
    pub(crate) fn with_flags(&self, package: &Package, flags: &Flags, id: u64) -> Self {
        let mut intent = Self { directive: Some(directive(package, flags, id)), ..self.clone() };
        intent.annotate();
        intent
    }

    /// Has the first revision be an install, though the call adopts what is in its way.
    pub(crate) fn make_it_an_install(&mut self) {
        self.directive.iter_mut().for_each(|directive| directive.install = true);
        self.annotate();
    }

    /// Narrows the call's permission to the losses of these ids, which it has shown.
    pub fn allow(&mut self, ids: Vec<String>) {
        if let Some(directive) = &mut self.directive {
            directive.allow_destroy = !ids.is_empty();
            directive.allowed_losses = directive.allow_destroy.then_some(ids);
        }
        self.named_losses.clear();
        self.annotate();
    }

    pub(crate) fn set_source(&mut self, source: RevisionSource) {
        self.source = source;
        self.annotate();
    }

    pub(crate) fn sign(&mut self, signature: Option<Signature>) {
        let annotation =
            signature.map(|signature| (record::AUTHOR.to_owned(), signature.to_string()));
        self.deployment.annotations_mut().extend(annotation);
    }

    /// The records as they will be once this deployment is stored.
    pub fn records(&self, stored: &Records) -> Records {
        let mut records = Records {
            deployment: Some(Deployment::new(self.deployment.clone())),
            named_losses: self.named_losses.clone(),
            ..stored.clone()
        };
        records.sets.extend(self.foreseen_import.clone());
        records
    }

    /// What the call changes besides objects.
    pub(crate) fn reconfiguration(&self) -> Reconfiguration {
        Reconfiguration {
            before: self.before.as_ref().map(Configuration::of).unwrap_or_default(),
            after: Configuration::of(&Deployment::new(self.deployment.clone())),
        }
    }

    /// Whether the deployment notes the [`reconfiguration`](Self::reconfiguration), so that the
    /// planner's own hash covers it. An approval needs that: a controller works the hash out again when
    /// the old settings are gone.
    pub(crate) fn notes_other_changes(&self) -> bool {
        self.lacks_revision && self.deployment.spec.mode != Mode::Enforce
    }

    /// Why the call is refused for giving no rules. `reader` has the revisions and the template.
    pub(crate) fn dropped_marks(&self, reader: &ObjectReader) -> Option<String> {
        self.may_drop_rules.then(|| marks::dropped_marks(&reader.loaded)).flatten()
    }

    /// Whether `stored` is as the call means it to be.
    pub(crate) fn is_stored_in(&self, stored: &DeploymentRecord) -> bool {
        let is_same =
            |key| annotation(&stored.metadata, key) == annotation(&self.deployment.metadata, key);
        stored.spec == self.deployment.spec && self.annotations().all(is_same)
    }

    /// The write that makes `stored` as the call means it to be, unless it is so already.
    pub fn operation(&self, stored: Option<&Deployment>) -> Option<RecordOp> {
        let mut wanted = self.deployment.clone();
        let Some(Deployment { record: stored, .. }) = stored else {
            return Some(RecordOp::CreateDeployment(Arc::new(wanted)));
        };
        // Someone may have changed the other annotations since the call began.
        let is_ours = |key: &String| self.annotations().any(|ours| ours == key);
        let theirs = stored.annotations().clone().into_iter().filter(|(key, _)| !is_ours(key));
        wanted.annotations_mut().retain(|key, _| is_ours(key));
        wanted.annotations_mut().extend(theirs);
        let op =
            RecordOp::UpdateDeployment { stored: Arc::clone(stored), wanted: Arc::new(wanted) };
        (!self.is_stored_in(stored)).then_some(op)
    }

    fn annotate(&mut self) {
        let directive = self
            .directive
            .iter()
            .map(|directive| (record::DIRECTIVE.to_owned(), json!(directive).to_string()));
        let annotations = self.deployment.annotations_mut();
        annotations.extend(directive);
        annotations.remove(record::SOURCE);
        annotations
            .extend(self.source.annotation().map(|source| (record::SOURCE.to_owned(), source)));
        self.note_other_changes();
    }

    /// Notes a digest of what the call changes outside the template. While one template waits, each such
    /// call is chained onto the earlier digest, and so gives the plan another hash.
    fn note_other_changes(&mut self) {
        if self.is_new_template {
            self.deployment.annotations_mut().remove(record::OTHER_CHANGES);
            self.deployment.annotations_mut().remove(record::CHANGED_SETTINGS);
        }
        if !self.notes_other_changes() {
            return;
        }
        let waiting = self.before.as_ref().filter(|_| !self.is_new_template);
        let earlier = waiting.and_then(Deployment::other_changes).map(str::to_owned);
        let digest = match self.reconfiguration().digest() {
            Some(own) => Some(Digest::of_json(&(earlier, own)).to_string()),
            None => earlier,
        };
        let note = digest.map(|digest| format!("{} {digest}", self.source.template_hash));
        let mut settings = waiting.map(configuration::noted).unwrap_or_default();
        settings.extend(self.reconfiguration().changed_deployment_settings());
        let annotations = self.deployment.annotations_mut();
        if !settings.is_empty() {
            annotations.insert(record::CHANGED_SETTINGS.to_owned(), json!(settings).to_string());
        }
        annotations.remove(record::OTHER_CHANGES);
        annotations.extend(note.map(|note| (record::OTHER_CHANGES.to_owned(), note)));
    }
}
