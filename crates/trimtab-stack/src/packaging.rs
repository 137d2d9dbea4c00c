//! Rendering a stack's releases into packages, each as if the releases that it needs had rolled
//! out.

use std::{
    collections::{BTreeSet, HashMap},
    time::Instant,
};

use tokio::sync::Semaphore;
use trimtab_driver::{InstallCheck, Surroundings};
use trimtab_input as input;
use trimtab_input::{
    Input, Package,
    helm::{Cluster, Helm, Kind, Library, Release},
    secrecy::Tracing,
};
use trimtab_object::kinds::{Contains, Rank};
use trimtab_release::{
    Doing, Error, Flags, PendingChange, Progress, Releases, Secrets, StackChart,
};
use trimtab_rollout::{content::Content, identity::ReleaseId};

use crate::{
    Event, Listener, Stack,
    model::{Layer, StackRelease},
    redact::Redactor,
    schedule, values,
};

/// What releases are about to add to the cluster.
#[derive(Clone, Default)]
pub(crate) struct ExpectedAdditions {
    served: BTreeSet<Kind>,
    pub(crate) surroundings: Surroundings,
}

impl ExpectedAdditions {
    pub(crate) fn add(&mut self, other: &Self) {
        self.served.extend(other.served.iter().cloned());
        let (own, other) = (&mut self.surroundings, &other.surroundings);
        own.kinds.extend(other.kinds.iter().cloned());
        own.namespaces.extend(other.namespaces.iter().cloned());
        own.has_workloads |= other.has_workloads;
    }

    fn add_content(&mut self, content: &Content) {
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
    /// What the package would change, if it has not rolled out yet.
    pub(crate) change: Option<PendingChange>,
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
        package: Package,
        redactor: Redactor,
        mut additions: ExpectedAdditions,
    ) -> Result<Self, Error> {
        let surroundings = Surroundings {
            install_check: InstallCheck::Thorough,
            ..additions.surroundings.clone()
        };
        let change = releases.pending_change(&package).await?;
        if let Some(change) = &change {
            additions.add_content(&change.content);
            additions.surroundings.namespaces.extend(
                package.id.namespace().filter(|_| package.creates_namespace).map(str::to_owned),
            );
        }
        Ok(Self { package, redactor, change, surroundings, additions })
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
    pub(crate) async fn package(
        &self,
        entry: &StackRelease,
        cluster: Option<(&Releases, &Cluster)>,
        flags: &Flags,
        listen: Listener<'_>,
    ) -> Result<(Package, Redactor), Error> {
        let _turn = self.turns.acquire().await;
        let (name, mut redactor) = (entry.id.to_string(), Redactor::default());
        let mut warnings = Vec::new();
        let packaged =
            Box::pin(self.render(entry, cluster, flags, &mut redactor, &mut warnings)).await;
        for warning in warnings.iter().chain(packaged.iter().flat_map(Package::warnings)) {
            listen(&name, Event::Progress(Progress::Warning(&redactor.text(warning))));
        }
        match packaged {
            Ok(package) => Ok((
                Package { membership: Some(self.stack.membership(entry)), ..package },
                redactor,
            )),
            Err(error) => {
                Err(input::Error(format!("{name}: {}", redactor.text(&error.to_string()))).into())
            }
        }
    }

    async fn render(
        &self,
        entry: &StackRelease,
        cluster: Option<(&Releases, &Cluster)>,
        flags: &Flags,
        redactor: &mut Redactor,
        warnings: &mut Vec<String>,
    ) -> Result<Package, Error> {
        let (id, name) = (&entry.id, entry.id.to_string());
        let namespace = entry.namespace.as_deref().unwrap_or(&self.home);
        let deadline = Instant::now() + entry.timeout.min(std::time::Duration::from_secs(1 << 30));
        let owned = (entry.clone(), namespace.to_owned());
        let reading = tokio::task::spawn_blocking(move || read(&owned.0, &owned.1, deadline));
        let mut input = reading.await.map_err(|error| input::Error(error.to_string()))??;
        // With no cluster the output is applied by something else, which would not skip the hooks.
        if flags.no_hooks && cluster.is_none() {
            input.drop_hooks();
        }
        let Some(chart) = &entry.chart else { return Ok(input.package(&name, namespace)?) };

        input.release(&name, namespace)?;
        let (values, places) = values::read(entry, deadline).await?;
        *redactor = Redactor::new(places.secret_texts(&values));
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
                warnings.push(text.to_owned());
            }
        };
        let chart = StackChart { helm: &helm, encrypted: &places, library: &self.library, cluster };
        releases.package_stack_chart(input, id, namespace, chart, flags, listen).await
    }

    /// Renders these releases against the cluster, each after those of them that it needs.
    pub(crate) async fn package_all(
        &self,
        releases: &Releases,
        entries: &[&StackRelease],
        flags: &Flags,
        listen: Listener<'_>,
    ) -> Result<Vec<Packaged>, Error> {
        let cluster =
            &Cluster::read(releases.client()).await.doing("discover the cluster's kinds")?;
        let needs = self.needs_among(&Vec::from_iter(entries.iter().map(|entry| &entry.id)));
        let packaged = schedule::run(&needs, |at, needed: Vec<&Result<Packaged, Error>>| {
            let mut additions = ExpectedAdditions::default();
            needed.into_iter().flatten().for_each(|need| additions.add(&need.additions));
            async move {
                let cluster = cluster.clone().with(additions.served.iter().cloned());
                let (package, redactor) =
                    self.package(entries[at], Some((releases, &cluster)), flags, listen).await?;
                Packaged::new(releases, package, redactor, additions).await
            }
        });
        all_or_refused(packaged.await)
    }

    /// For each of `ids`, the indexes in `ids` of the releases that it must wait for. A need that
    /// is not in `ids` is replaced by its own needs.
    pub(crate) fn needs_among(&self, ids: &[&ReleaseId]) -> Vec<Vec<usize>> {
        let places = HashMap::<_, _>::from_iter(ids.iter().copied().zip(0..));
        let mut nearest = HashMap::<&ReleaseId, BTreeSet<usize>>::new();
        for entry in &self.stack.entries {
            let of = |need| {
                places.get(need).map_or_else(
                    || nearest.get(need).cloned().unwrap_or_default(),
                    |at| [*at].into(),
                )
            };
            let own = entry.needs.iter().flat_map(of).collect();
            nearest.insert(&entry.id, own);
        }
        ids.iter().map(|id| Vec::from_iter(nearest.remove(id).unwrap_or_default())).collect()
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
        let packaged = futures::future::join_all(
            entries.map(|entry| packager.package(entry, None, flags, listen)),
        )
        .await;
        let packages =
            Vec::from_iter(all_or_refused(packaged)?.into_iter().map(|(package, _)| package));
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
