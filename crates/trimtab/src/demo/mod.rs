//! A tour on a throwaway control plane. Every request that it counts is from the audit log.

mod scenes;
mod stack;
mod sync;

use std::{
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::{Api, ResourceExt, runtime::wait::await_condition};
use trimtab_input::{Input, Package};
use trimtab_release::{Error, Flags, Releases, Wait};
use trimtab_testenv::{Audit, ControlPlane, PodState, Process, SimulatedNode, Verb};

use crate::{
    VERSION,
    show::{self, BOLD, listener, paint},
};

/// No name in the demo is one that the manual's examples use, so that they can be tried on its cluster.
const BOOKSTORE: &str = include_str!("bookstore.yaml");
/// Objects that never change, to show that they cost nothing.
const PRODUCTS: usize = 93;
/// A limit that only catches a hang. Each step ends on a signal, however busy the machine is.
const PATIENCE: Duration = Duration::from_secs(600);

/// The flags of a rollout that is meant to fail, which end it once a Pod has been seen in trouble.
fn failing_fast() -> Flags {
    Flags { fail_fast_after: Some(Duration::from_secs(1)), ..Flags::default() }
}

fn bookstore(api: &str, web: &str) -> Result<Package> {
    let product = |n| {
        format!(
            "---\n{{apiVersion: v1, kind: ConfigMap, metadata: {{name: product-{n}}}, data: {{price: '{n}'}}}}\n"
        )
    };
    let text = BOOKSTORE
        .replace("api:1.0", &format!("api:{api}"))
        .replace("web:1.0", &format!("web:{web}"));
    let mut input = Input::new();
    input.add_reader(
        "bookstore.yaml",
        (text + &(0..PRODUCTS).map(product).collect::<String>()).as_bytes(),
    )?;
    Ok(input.package("bookstore", "bookstore")?)
}

/// How the simulated node runs a Pod, which the last word of its image's tag decides.
fn pod_state(pod: &Pod) -> PodState {
    let mut images = pod
        .spec
        .iter()
        .flat_map(|spec| &spec.containers)
        .filter_map(|container| container.image.as_ref());
    let state = images.find_map(|image| match image.rsplit('-').next() {
        Some("broken") => Some(PodState::NotReady),
        Some("missing") => Some(PodState::ImageMissing),
        Some("crashes") => Some(PodState::CrashLoop),
        _ => None,
    });
    state.unwrap_or_else(|| PodState::healthy(pod))
}

struct Tour {
    releases: Releases,
    audit: Audit,
    costs: Vec<String>,
}

impl Tour {
    fn step(&self, title: &str, command: &str) -> Result<()> {
        show::line(&format!(
            "\n{}\n$ {command}",
            paint(BOLD, format_args!("{}. {title}", self.costs.len() + 1))
        ))
        .map(drop)
    }

    async fn apply(&self, package: &Package, flags: &Flags) -> Result<(), Error> {
        let (ending, status) =
            self.releases.apply(package, flags, Wait::For(PATIENCE), &mut listener()).await?;
        drop(show::line(&show::ending(ending, &status)));
        Ok(())
    }

    /// Counts what the command line and the controller together have asked since the last step.
    async fn count(&mut self, step: &str) -> Result<()> {
        let mut requests = self.audit.take().await?;
        requests.retain(|request| request.resource != "leases" && request.verb != Verb::Watch);
        let writes: Vec<_> = requests.iter().filter(|request| request.is_write()).collect();
        let objects = writes
            .iter()
            .filter(|request| {
                request.uri.starts_with("/api") && request.uri.contains("/namespaces/bookstore")
            })
            .count();
        self.costs.push(format!("{step:22}{:>9}{:>8}{objects:>12}", requests.len(), writes.len()));
        Ok(())
    }
}

pub(crate) async fn run(keep: bool) -> Result<()> {
    let started = Instant::now();
    show::line("Starting a real etcd, kube-apiserver and kube-controller-manager on loopback.")?;
    show::line("The node is simulated: it marks Pods ready, and runs no container.")?;
    let plane = ControlPlane::with_crds(&crate::crds()).await?;
    let trimtab = plane.admin("trimtab")?;
    let person = plane.admin("you")?;
    let client = person.client().await?;
    let _node = SimulatedNode::start(Api::all(client.clone()), pod_state);
    let mut run = Command::new(std::env::current_exe()?);
    // A runner pool would register runners with a real forge, for Pods that never run.
    run.args([
        "run",
        "--controllers=rollouts,syncs",
        "--metrics-bind-address=0",
        "--health-probe-bind-address=0",
        "--kubeconfig",
    ])
    .arg(trimtab.kubeconfig());
    let controller = Process::spawn(&run, &plane.folder().join("trimtab.log"))?;
    controller.printed("leading controller=\"rollouts\"").await?;
    let releases = Releases::new(trimtab.client().await?, VERSION);
    let mut tour = Tour { releases, audit: plane.audit(&trimtab).await?, costs: Vec::new() };

    tour.step("Install 100 objects", "trimtab apply bookstore -f bookstore/ -n bookstore")?;
    tour.apply(&bookstore("1.0", "1.0")?, &Flags::default()).await?;
    tour.count("install").await?;

    let upgrade = bookstore("1.0", "1.1")?;
    tour.step("Upgrade one image", "trimtab plan bookstore -f bookstore/ -n bookstore")?;
    let previewer = Releases::new(client.clone(), VERSION);
    show::line(&show::plan_text("bookstore", &previewer.plan(&upgrade, &Flags::default()).await?))?;
    show::line("$ trimtab apply bookstore -f bookstore/ -n bookstore")?;
    tour.apply(&upgrade, &Flags::default()).await?;
    tour.count("upgrade one object").await?;

    tour.step("Apply the same again", "trimtab apply bookstore -f bookstore/ -n bookstore")?;
    tour.apply(&upgrade, &Flags::default()).await?;
    tour.count("apply unchanged").await?;

    tour.step("Delete an object by hand", "kubectl delete configmap settings -n bookstore")?;
    let settings = Api::<ConfigMap>::namespaced(client, "bookstore");
    let old = settings.get("settings").await?.uid();
    settings.delete("settings", &Default::default()).await?;
    let is_back = await_condition(settings, "settings", |found: Option<&ConfigMap>| {
        found.is_some_and(|config| config.uid() != old)
    });
    tokio::time::timeout(PATIENCE, is_back).await.context("the ConfigMap was not repaired")??;
    controller.printed("DriftRepaired").await?;
    show::line("The controller has put it back.")?;
    tour.count("repair").await?;

    tour.step(
        "Roll out a broken API, and a storefront that needs it",
        "trimtab apply bookstore -f bookstore/ -n bookstore --fail-fast-after 1s",
    )?;
    match tour.apply(&bookstore("2.0-broken", "2.0")?, &failing_fast()).await {
        Err(error @ Error::Stuck { .. }) => show::error(&error.into()),
        other => bail!("the broken revision was not held: {other:?}"),
    }
    let status = previewer.status("bookstore").await?;
    show::line(&format!("$ trimtab status bookstore\n{}", show::status(&status)))?;
    ensure!(
        trimtab_kit::conditions::find(&status.conditions, "Available")
            .is_some_and(|condition| condition.status == "True"),
        "the bookstore went down"
    );
    show::line("The old Pods still serve, and the storefront was never touched.")?;
    tour.count("bad revision, held").await?;

    tour.step("Roll back", "trimtab rollback bookstore")?;
    let (ending, status) = tour
        .releases
        .rollback("bookstore", None, &Flags::default(), Wait::For(PATIENCE), &mut listener())
        .await?;
    show::line(&show::ending(ending, &status))?;
    tour.count("roll back").await?;

    let folder = plane.folder().join("back-office");
    let stack = stack::write(&folder)?;
    tour.step("Roll out a stack: four releases, each after what it needs", "cat trimtab.yaml")?;
    show::line(&format!("{}$ trimtab stack apply", stack::FILE))?;
    Box::pin(stack::apply(&tour.releases, &stack)).await?;
    tour.count("install a stack").await?;

    tour.step("Apply the same stack again", "trimtab stack apply")?;
    Box::pin(stack::apply(&tour.releases, &stack)).await?;
    tour.count("stack unchanged").await?;

    let repository = sync::Repository::of(&folder, previewer.client().clone()).await?;
    match &repository {
        Some(repository) => {
            let command = format!(
                "trimtab sync create {} --url {} --plain-http",
                sync::NAME,
                repository.url()
            );
            tour.step("Have the cluster pull that stack from git", &command)?;
            repository.create_sync().await?;
            tour.count("start a sync").await?;

            let command =
                format!("git commit -am 'Upgrade the mailer'\n$ trimtab sync now {}", sync::NAME);
            tour.step("Commit a change", &command)?;
            repository.upgrade_mailer().await?;
            tour.count("one commit").await?;
        }
        None => drop(show::line(
            "\nWith git installed, the tour would also show a commit rolling out.",
        )?),
    }

    let header =
        format!("{:22}{:>9}{:>8}{:>12}", "What each step cost", "requests", "writes", "to objects");
    show::line(&format!("\n{}\n{}", paint(BOLD, header), tour.costs.join("\n")))?;
    show::line(&format!(
        "From the API server's audit log, less watches and the Lease. The tour took {:.0?}.",
        started.elapsed()
    ))?;
    if keep {
        Box::pin(scenes::leave(&previewer, plane.folder())).await?;
        let (program, kubeconfig) = (std::env::current_exe()?, person.kubeconfig().display());
        show::line(&format!(
            "\nThe control plane stays up until Ctrl-C, and the stack is in {}. To change that, commit.\n\
             The release checkout is stuck on a crashing Pod, and billing awaits approval. To see them all:\n\
             {} ui --kubeconfig {kubeconfig}\n\
             For other commands:\nexport KUBECONFIG={kubeconfig}",
            stack.display(),
            program.display(),
        ))?;
        tokio::signal::ctrl_c().await?;
    }
    Ok(())
}
