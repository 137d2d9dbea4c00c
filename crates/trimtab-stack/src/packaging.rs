//! Rendering a stack's releases into packages, each as if the releases that it needs had rolled
//! out.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use trimtab_driver::{InstallCheck, Surroundings};
use trimtab_input as input;
use trimtab_input::{
    Package,
    helm::{Chart, Kind},
};
use trimtab_object::{
    key::Key,
    kinds::{Contains, Rank},
};
use trimtab_release::{Error, Flags, Progress, Releases, Renewal, Secrets};
use trimtab_rollout::{
    content::Content,
    identity::ReleaseId,
    records::{Membership, Records},
};

use crate::{
    Event, Listener, Options, Stack,
    model::StackRelease,
    redact::Redactor,
    rendering::{Findings, Live, Renderer, Upcoming},
    schedule,
    synced::Tracking,
};

/// Packages with their decrypted values, by the releases' names in the file.
pub(crate) type Rendered = BTreeMap<ReleaseId, (Package, Redactor)>;

/// A release of the file, and the records that it is rendered for.
pub(crate) struct Target<'a> {
    pub(crate) entry: &'a StackRelease,
    pub(crate) naming: Naming,
    pub(crate) records: Records,
}

/// Under which name a release's records are.
pub(crate) enum Naming {
    /// The one that the file gives it.
    Own,
    /// This one. Its chart goes on seeing the name that it has seen so far.
    Renamed(ReleaseId),
    /// This one, though the file does not say so. Its chart sees the name that the file gives it.
    Implied(ReleaseId),
    /// None yet, since a rename that was cut off has left records under its name.
    Occupied,
}

impl Target<'_> {
    pub(crate) fn release(&self) -> &ReleaseId {
        match &self.naming {
            Naming::Renamed(release) | Naming::Implied(release) => release,
            Naming::Own | Naming::Occupied => &self.entry.id,
        }
    }

    pub(crate) fn chart(&self) -> Option<Chart> {
        let mut chart = self.entry.chart.clone()?;
        if matches!(self.naming, Naming::Implied(_)) {
            chart.release.get_or_insert_with(|| self.entry.id.name().to_owned());
        }
        Some(chart)
    }

    /// A rename changes nothing, even of a chart that renders otherwise each time.
    pub(crate) fn renewal(&self) -> Renewal {
        let is_renamed =
            *self.release() != self.entry.id || self.records.handovers().original().is_some();
        match self.entry.files.is_empty()
            && self.entry.kustomize.is_none()
            && self.entry.patches.is_empty()
        {
            _ if !is_renamed => Renewal::Always,
            true => Renewal::IfChanged,
            false => Renewal::UnderFormerName,
        }
    }
}

pub(crate) enum Rendering {
    Done(Box<Packaged>),
    /// The release can be rendered only once other steps have run, for this reason.
    Deferred(String),
}

impl Rendering {
    pub(crate) fn packaged(self) -> Option<Packaged> {
        match self {
            Self::Done(packaged) => Some(*packaged),
            Self::Deferred(_) => None,
        }
    }
}

/// What releases are about to add to the cluster.
#[derive(Clone, Default)]
pub(crate) struct ExpectedAdditions {
    served: BTreeSet<Kind>,
    /// Whether any of the releases has yet to roll out.
    has_changes: bool,
    /// Those of their Secrets and ConfigMaps that some `valuesFrom` names.
    objects: BTreeMap<Key, Arc<Upcoming>>,
    pub(crate) surroundings: Surroundings,
}

impl ExpectedAdditions {
    pub(crate) fn add(&mut self, other: &Self) {
        self.served.extend(other.served.iter().cloned());
        self.has_changes |= other.has_changes;
        self.objects.extend(other.objects.clone());
        let (own, other) = (&mut self.surroundings, &other.surroundings);
        own.kinds.extend(other.kinds.iter().cloned());
        own.namespaces.extend(other.namespaces.iter().cloned());
        own.has_workloads |= other.has_workloads;
    }

    fn add_content(&mut self, content: &Content) {
        self.has_changes = true;
        for item in content.items() {
            if let Some(definition) = &item.manifest.defines {
                self.surroundings.kinds.insert(definition.kind.clone());
                self.served.extend(Kind::defined_by(&item.object()));
            }
            let is_namespace = item.manifest.rules.contains == Contains::Namespace;
            self.surroundings.namespaces.extend(is_namespace.then(|| item.key.name().to_owned()));
            self.surroundings.has_workloads |=
                item.rank >= Rank::Workload && item.manifest.rules.built_in;
        }
    }
}

pub(crate) struct Packaged {
    pub(crate) package: Package,
    pub(crate) redactor: Redactor,
    /// The package's manifests, if it has not rolled out yet.
    pub(crate) pending: Option<Arc<Content>>,
    /// What the release's plan and check assume that its needs have done.
    pub(crate) surroundings: Surroundings,
    /// What this release and all that it needs will add to the cluster.
    pub(crate) additions: ExpectedAdditions,
}

impl Packaged {
    /// Finds what `package` would change, and adds that to `additions`, which are those of its
    /// needs.
    pub(crate) async fn new(
        releases: &Releases,
        (package, redactor): (Package, Redactor),
        records: &Records,
        mut additions: ExpectedAdditions,
    ) -> Result<Self, Error> {
        let surroundings = Surroundings {
            install_check: InstallCheck::Thorough,
            ..additions.surroundings.clone()
        };
        let is_stored = records
            .live_deployment()
            .is_some_and(|stored| stored.record.spec.template == package.template);
        let is_done = is_stored && records.has_rolled_out() && records.unfinished().count() == 1;
        let pending = if is_done { None } else { Some(releases.content_of(&package).await?) };
        if let Some(content) = &pending {
            additions.add_content(content);
            additions.surroundings.namespaces.extend(
                package.id.namespace().filter(|_| package.creates_namespace).map(str::to_owned),
            );
        }
        Ok(Self { package, redactor, pending, surroundings, additions })
    }

    /// Tells the releases that need this one what it is about to write into these objects.
    fn announce(mut self, keys: &BTreeSet<Key>) -> Self {
        for (key, (_, item)) in
            keys.iter().filter_map(|key| Some((key, self.pending.as_ref()?.find(key)?)))
        {
            let manifest = item.object();
            let details = self.package.details.iter();
            let drawn =
                details.flat_map(|details| details.generated.fields_of(&manifest)).collect();
            self.additions.objects.insert(
                key.clone(),
                Arc::new(Upcoming { shown: self.package.concealed(&manifest), manifest, drawn }),
            );
        }
        self
    }
}

impl From<Packaged> for (Package, Redactor) {
    fn from(packaged: Packaged) -> Self {
        (packaged.package, packaged.redactor)
    }
}

/// Renders the releases of one stack.
pub(crate) struct Packager {
    pub(crate) stack: Stack,
    /// The namespace of the releases that name none.
    home: String,
    /// Limits how many releases are rendered at once: each run of Helm takes a core, and some
    /// memory.
    turns: Semaphore,
    /// Set if the stack is planned for a sync.
    pub(crate) tracking: Option<Tracking>,
}

impl Packager {
    pub(crate) fn new(stack: Stack, home: &str, tracking: Option<Tracking>) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get());
        Self { stack, tracking, home: home.to_owned(), turns: Semaphore::new(2 * cores) }
    }

    fn namespace<'a>(&'a self, entry: &'a StackRelease) -> &'a str {
        entry.namespace.as_deref().unwrap_or(&self.home)
    }

    /// Renders one release. With no cluster, a chart is rendered as by `helm template`.
    async fn package(
        &self,
        target: &Target<'_>,
        live: Option<Live<'_>>,
        flags: &Flags,
        listen: Listener<'_>,
    ) -> (Result<Package, Error>, Findings) {
        let _turn = self.turns.acquire().await;
        let (name, mut findings) = (target.entry.id.to_string(), Findings::default());
        let renderer = Renderer {
            stack: &self.stack,
            target,
            namespace: self.namespace(target.entry),
            live,
            flags,
            tracking: self.tracking.as_ref(),
        };
        let packaged = Box::pin(renderer.render(&mut findings)).await;
        for warning in self.stack.scope.variables.take_warnings() {
            listen(&self.stack.name, Event::Progress(Progress::Warning(&warning)));
        }
        let redactor = &findings.redactor;
        for warning in findings.warnings.iter().chain(packaged.iter().flat_map(Package::warnings)) {
            listen(&name, Event::Progress(Progress::Warning(&redactor.text(warning))));
        }
        let membership = Membership {
            sync: findings.mark.clone().map(Box::new),
            ..self.stack.membership(target.entry)
        };
        let membership = Some(membership.annotation());
        // Whoever reads a sync's status may not have the file at hand.
        let place =
            self.tracking.as_ref().map(|_| format!("{}: ", target.entry.place)).unwrap_or_default();
        let named = |why: &str| format!("{place}{name}: {}", redactor.text(why));
        let named = |error: Error| match error {
            Error::Refused(reasons) => {
                Error::Refused(reasons.iter().map(|why| named(why)).collect())
            }
            error => input::Error(named(&error.to_string())).into(),
        };
        (packaged.map(|package| Package { membership, ..package }).map_err(named), findings)
    }

    /// Renders these releases against the cluster, each after those of them that it needs. Those in
    /// `rendered` are not rendered again.
    pub(crate) async fn package_all(
        &self,
        releases: &Releases,
        targets: &[Target<'_>],
        rendered: Rendered,
        options: &Options,
        listen: Listener<'_>,
    ) -> Result<Vec<Result<Rendering, Error>>, Error> {
        let cluster = &options.cluster(releases).await?;
        let needs =
            self.stack.needs_among(&Vec::from_iter(targets.iter().map(|target| &target.entry.id)));
        let (rendered, referenced) = (Mutex::new(rendered), &self.stack.referenced(&self.home));
        let renderings = schedule::run(&needs, |at, needed: Vec<&Result<Rendering, Error>>| {
            let (target, mut additions) = (&targets[at], ExpectedAdditions::default());
            let is_occupied = matches!(target.naming, Naming::Occupied);
            let mut obstacle = is_occupied
                .then(|| "a rename that was cut off has left records under its name".to_owned());
            for (need, rendering) in needs[at].iter().zip(needed) {
                match rendering {
                    Ok(Rendering::Done(need)) => additions.add(&need.additions),
                    Ok(Rendering::Deferred(_)) => {
                        obstacle = Some(format!("it needs {}", targets[*need].entry.id))
                    }
                    Err(_) => {}
                }
            }
            let known = rendered
                .lock()
                .remove(&target.entry.id)
                .filter(|(package, _)| package.id == *target.release());
            async move {
                let package = match (obstacle, known) {
                    (Some(why), _) => return Ok(Rendering::Deferred(why)),
                    (None, Some(known)) => known,
                    (None, None) => {
                        let cluster = cluster.clone().with(additions.served.iter().cloned());
                        let live =
                            Live { releases, cluster: &cluster, upcoming: &additions.objects };
                        let flags = &options.flags_for(&target.entry.id);
                        match self.package(target, Some(live), flags, listen).await {
                            // The chart may insist on something that its needs are about to make.
                            (Err(error), findings)
                                if findings.has_looked_up && additions.has_changes =>
                            {
                                let why = format!(
                                    "it reads objects from the cluster, and fails while its needs have not rolled out: {error}"
                                );
                                return Ok(Rendering::Deferred(why));
                            }
                            (package, findings) => (package?, findings.redactor),
                        }
                    }
                };
                Ok(Rendering::Done(Box::new(
                    Packaged::new(releases, package, &target.records, additions)
                        .await?
                        .announce(referenced),
                )))
            }
        });
        Ok(renderings.await)
    }
}

/// All the values, or one refusal with the reasons of all the errors.
pub(crate) fn all_or_refused<T>(results: Vec<Result<T, Error>>) -> Result<Vec<T>, Error> {
    let (mut values, mut reasons) = (Vec::new(), Vec::new());
    for result in results {
        match result {
            Ok(value) => values.push(value),
            Err(Error::Refused(own)) => reasons.extend(own),
            Err(error) => reasons.push(error.to_string()),
        }
    }
    if reasons.is_empty() { Ok(values) } else { Err(Error::Refused(reasons)) }
}

impl Stack {
    /// Renders the stack's releases with no cluster, as the command `render` does. `home` is the
    /// namespace of the releases that name none.
    ///
    /// If a manifest holds anything that came from an encrypted value, the call needs
    /// [`Secrets::Shown`].
    pub async fn package(
        &self,
        home: &str,
        flags: &Flags,
        secrets: Secrets,
        listen: Listener<'_>,
    ) -> Result<Vec<Package>, Error> {
        let packager = Packager::new(self.clone(), home, None);
        let entries = self.entries.iter().filter(|entry| entry.is_active());
        let targets = Vec::from_iter(entries.map(|entry| Target {
            entry,
            naming: Naming::Own,
            records: Records::default(),
        }));
        let packaged = futures::future::join_all(
            targets.iter().map(|target| packager.package(target, None, flags, listen)),
        )
        .await;
        let packages = all_or_refused(packaged.into_iter().map(|(package, _)| package).collect())?;
        let revealing = packages.iter().filter(|package| package.has_encrypted_values());
        let revealing = Vec::from_iter(revealing.map(|package| &package.id));
        if secrets == Secrets::Masked && !revealing.is_empty() {
            return Err(input::Error(format!(
                "the manifests of {} hold values that sops has decrypted, and bundles are not encrypted. To print them, pass --show-secrets",
                trimtab_object::some_of(&revealing)
            )).into());
        }
        Ok(packages)
    }
}
