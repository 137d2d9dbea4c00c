//! Rendering a stack's releases into packages, each as if the releases that it needs had rolled
//! out.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Instant,
};

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use trimtab_driver::{InstallCheck, Surroundings};
use trimtab_input as input;
use trimtab_input::{
    Input, Package,
    helm::{Chart, Cluster, Helm, Kind, Library, Release},
    secrecy::Tracing,
};
use trimtab_object::kinds::{Contains, Rank};
use trimtab_release::{Doing, Error, Flags, Progress, Releases, Renewal, Secrets, StackChart};
use trimtab_rollout::{content::Content, identity::ReleaseId, records::Records};

use crate::{
    Event, Listener, Stack,
    model::{Layer, StackRelease},
    redact::Redactor,
    schedule, values,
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
    fn release(&self) -> &ReleaseId {
        match &self.naming {
            Naming::Renamed(release) | Naming::Implied(release) => release,
            Naming::Own | Naming::Occupied => &self.entry.id,
        }
    }

    fn chart(&self) -> Option<Chart> {
        let mut chart = self.entry.chart.clone()?;
        if matches!(self.naming, Naming::Implied(_)) {
            chart.release.get_or_insert_with(|| self.entry.id.name().to_owned());
        }
        Some(chart)
    }

    /// A rename changes nothing, even of a chart that renders otherwise each time.
    fn renewal(&self) -> Renewal {
        let is_renamed =
            *self.release() != self.entry.id || self.records.handovers().original().is_some();
        match self.entry.files.is_empty() && self.entry.kustomize.is_none() {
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

/// What a rendering has found on its way, also if it has failed.
#[derive(Default)]
struct Findings {
    redactor: Redactor,
    warnings: Vec<String>,
    has_looked_up: bool,
}

/// What releases are about to add to the cluster.
#[derive(Clone, Default)]
pub(crate) struct ExpectedAdditions {
    served: BTreeSet<Kind>,
    /// Whether any of the releases has yet to roll out.
    has_changes: bool,
    pub(crate) surroundings: Surroundings,
}

impl ExpectedAdditions {
    pub(crate) fn add(&mut self, other: &Self) {
        self.served.extend(other.served.iter().cloned());
        self.has_changes |= other.has_changes;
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
    library: Library,
    /// Limits how many releases are rendered at once: each run of Helm takes a core, and some
    /// memory.
    turns: Semaphore,
}

impl Packager {
    pub(crate) fn new(stack: &Stack, home: &str) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get());
        Self {
            stack: stack.clone(),
            home: home.to_owned(),
            library: Library::default(),
            turns: Semaphore::new(2 * cores),
        }
    }

    /// Renders one release. If `cluster` is `None`, a chart is rendered as by `helm template`.
    async fn package(
        &self,
        target: &Target<'_>,
        cluster: Option<(&Releases, &Cluster)>,
        flags: &Flags,
        listen: Listener<'_>,
    ) -> (Result<Package, Error>, Findings) {
        let _turn = self.turns.acquire().await;
        let (name, mut findings) = (target.entry.id.to_string(), Findings::default());
        let packaged = Box::pin(self.render(target, cluster, flags, &mut findings)).await;
        let redactor = &findings.redactor;
        for warning in findings.warnings.iter().chain(packaged.iter().flat_map(Package::warnings)) {
            listen(&name, Event::Progress(Progress::Warning(&redactor.text(warning))));
        }
        let membership = Some(serde_json::json!(self.stack.membership(target.entry)).to_string());
        let named = |error: Error| {
            input::Error(format!("{name}: {}", redactor.text(&error.to_string()))).into()
        };
        (packaged.map(|package| Package { membership, ..package }).map_err(named), findings)
    }

    async fn render(
        &self,
        target: &Target<'_>,
        cluster: Option<(&Releases, &Cluster)>,
        flags: &Flags,
        findings: &mut Findings,
    ) -> Result<Package, Error> {
        let (entry, id, name) = (target.entry, target.release(), target.release().to_string());
        let namespace = entry.namespace.as_deref().unwrap_or(&self.home);
        let deadline = Instant::now() + entry.timeout.min(std::time::Duration::from_secs(1 << 30));
        let owned = (entry.clone(), namespace.to_owned());
        let reading = tokio::task::spawn_blocking(move || read(&owned.0, &owned.1, deadline));
        let mut input = reading.await.map_err(|error| input::Error(error.to_string()))??;
        // With no cluster the output is applied by something else, which would not skip the hooks.
        if flags.no_hooks && cluster.is_none() {
            input.drop_hooks();
        }
        let Some(chart) = &target.chart() else { return Ok(input.package(&name, namespace)?) };

        input.release(&name, namespace)?;
        let (values, places) = values::read(entry, deadline).await?;
        findings.redactor = Redactor::new(places.secret_texts(&values));
        let helm = Helm::with_values(chart, values, &self.library, Some(deadline))
            .await
            .map_err(input::Error)?;
        let Some((releases, cluster)) = cluster else {
            let release = Release {
                name: chart.release.as_deref().unwrap_or(id.name()),
                namespace,
                is_upgrade: false,
            };
            let tracing = Tracing {
                helm: &helm,
                places: Some(&places),
                earlier: None,
                library: &self.library,
                release,
                cluster: None,
                deadline: Some(deadline),
            };
            return Ok(Box::pin(tracing.package(input, &name)).await?.0);
        };
        let listen = &mut |progress: Progress<'_>| {
            if let Progress::Warning(text) = progress {
                findings.warnings.push(text.to_owned());
            }
        };
        let chart = StackChart {
            helm: &helm,
            encrypted: &places,
            library: &self.library,
            cluster,
            renewal: target.renewal(),
        };
        let packaged =
            releases.package_stack_chart(input, id, namespace, chart, flags, listen).await;
        findings.has_looked_up = helm.has_looked_up();
        packaged
    }

    /// Renders these releases against the cluster, each after those of them that it needs. Those in
    /// `rendered` are not rendered again.
    pub(crate) async fn package_all(
        &self,
        releases: &Releases,
        targets: &[Target<'_>],
        rendered: Rendered,
        flags: &Flags,
        listen: Listener<'_>,
    ) -> Result<Vec<Result<Rendering, Error>>, Error> {
        let cluster =
            &Cluster::read(releases.client()).await.doing("discover the cluster's kinds")?;
        let needs =
            self.stack.needs_among(&Vec::from_iter(targets.iter().map(|target| &target.entry.id)));
        let rendered = Mutex::new(rendered);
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
                        match self.package(target, Some((releases, &cluster)), flags, listen).await
                        {
                            // The chart may insist on something that its needs are about to make.
                            (Err(error), findings)
                                if findings.has_looked_up && additions.has_changes =>
                            {
                                let why = format!(
                                    "its chart looks objects up, and fails while its needs have not rolled out: {error}"
                                );
                                return Ok(Rendering::Deferred(why));
                            }
                            (package, findings) => (package?, findings.redactor),
                        }
                    }
                };
                Ok(Rendering::Done(Box::new(
                    Packaged::new(releases, package, &target.records, additions).await?,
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

/// Reads all of a release's input except its chart.
fn read(entry: &StackRelease, namespace: &str, deadline: Instant) -> Result<Input, input::Error> {
    let mut input = Input::new();
    input.set_deadline(deadline);
    entry.files.iter().try_for_each(|path| input.add_path(path))?;
    entry.kustomize.iter().try_for_each(|folder| input.add_kustomization(folder))?;
    // Rules that are removed from the stack file must not stay on the release.
    input.reset_rules();
    match &entry.rules {
        Some(Layer::File(path)) => input.set_rules(path)?,
        Some(Layer::Inline(place, rules)) => {
            input.read_rules(&format!("the rules at {place}"), rules.to_string().as_bytes())?
        }
        None => {}
    }
    entry.account.iter().for_each(|account| input.set_account(account.clone()));
    if entry.creates_namespace {
        input.add_namespace(namespace);
    }
    Ok(input)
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
        let packager = Packager::new(self, home);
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
