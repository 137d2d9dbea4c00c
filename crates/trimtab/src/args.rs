//! The commands and their flags. The doc comments are the help text.

pub(crate) mod from_helm;
mod input;
mod install;
mod plan;
pub(crate) mod stack;
pub(crate) mod sync;

use std::{num::NonZeroUsize, process::ExitCode, time::Duration};

use clap::{Args, Parser, Subcommand, ValueEnum};
use trimtab_kit::{
    api::ConnectArgs,
    manager::{BindAddress, ManagerArgs},
};
use trimtab_object::names::SYSTEM_NAMESPACE;
use trimtab_release::{Deletion, Error, Flags, Hooks, Objects, Wait};
use trimtab_rollout::api::LossId;

pub(crate) use self::{
    input::InputArgs,
    install::{ControllerName, InstallArgs},
    plan::{ApplyArgs, DryRunArgs, PlanArgs, PlanFormat, PlanOutput},
};
use crate::timeout::Timeout;

/// Roll out Kubernetes manifests as phased, self-repairing revisions
#[derive(Parser)]
#[command(name = "trimtab", version = crate::VERSION, max_term_width = 100)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
    #[command(flatten)]
    pub(crate) cluster: ConnectArgs,
    /// The most requests that rollouts have in flight, open watches aside. One release uses up to 32
    #[arg(
        long,
        global = true,
        value_name = "COUNT",
        default_value = "64",
        help_heading = "Cluster"
    )]
    pub(crate) max_in_flight: NonZeroUsize,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Roll manifests out, and wait until they are ready and what they replace is gone
    Apply(Box<ApplyArgs>),
    /// Show what apply would do, and store nothing. With no input, show the plan that waits for approval
    Plan(Box<PlanArgs>),
    /// Plan, apply or delete many releases, from one file
    #[command(subcommand)]
    Stack(Box<stack::StackCommand>),
    /// Have the cluster pull a stack from git
    #[command(subcommand)]
    Sync(Box<sync::SyncCommand>),
    /// Show a release's revisions and phases, and what is in the way
    Status {
        #[command(flatten)]
        release: ReleaseArgs,
        /// Show each change, until the release is deleted
        #[arg(short, long)]
        watch: bool,
        #[command(flatten)]
        output: OutputArgs,
    },
    /// List the cluster-wide releases, or those of your namespace if you may not read them
    #[command(visible_alias = "ls")]
    List {
        /// List the releases of both scopes in this namespace
        #[arg(short, long)]
        namespace: Option<String>,
        /// List every release of both scopes
        #[arg(short = 'A', long, conflicts_with = "namespace")]
        all_namespaces: bool,
        #[command(flatten)]
        output: OutputArgs,
    },
    /// Serve a read-only web view of all releases on loopback, and print its address
    Ui {
        /// The port to listen on [default: any that is free]
        #[arg(long, value_name = "N")]
        port: Option<u16>,
        /// The namespace to show, if you may not list the releases of all [default: the context's]
        #[arg(short, long, value_parser = team_namespace)]
        namespace: Option<String>,
        /// Do not open a browser
        #[arg(long)]
        no_open: bool,
    },
    /// List a release's revisions
    History {
        #[command(flatten)]
        release: ReleaseArgs,
        #[command(flatten)]
        output: OutputArgs,
    },
    /// Print a revision's manifests
    Get {
        #[command(flatten)]
        release: ReleaseArgs,
        /// The revision [default: the newest]
        revision: Option<i64>,
        /// Print the values of Secrets and what came from encrypted values, which are otherwise masked
        #[arg(long)]
        show_secrets: bool,
        #[command(flatten)]
        output: OutputArgs,
    },
    /// Print the values that a revision's chart was given. They may be secret
    Values {
        #[command(flatten)]
        release: ReleaseArgs,
        /// The revision [default: the newest]
        revision: Option<i64>,
        /// Print them even if some came from an encrypted file
        #[arg(long)]
        show_secrets: bool,
        #[command(flatten)]
        output: OutputArgs,
    },
    /// Print the notes of a revision's chart
    Notes {
        #[command(flatten)]
        release: ReleaseArgs,
        /// The revision [default: the newest]
        revision: Option<i64>,
        /// Print what came from encrypted values, which is otherwise masked
        #[arg(long)]
        show_secrets: bool,
        #[command(flatten)]
        output: OutputArgs,
    },
    /// Run a release's test hooks, and print their logs
    Test {
        #[command(flatten)]
        release: ReleaseArgs,
        #[command(flatten)]
        timeout: TimeoutArgs,
        #[command(flatten)]
        output: OutputArgs,
    },
    /// Show what changed between two revisions
    Diff {
        #[command(flatten)]
        release: ReleaseArgs,
        /// The earlier revision
        from: i64,
        /// The later revision
        to: i64,
        #[command(flatten)]
        output: PlanOutput,
    },
    /// Roll an earlier revision's manifests out as a new revision
    Rollback {
        #[command(flatten)]
        release: ReleaseArgs,
        /// The revision [default: the last that completed before the newest]
        revision: Option<i64>,
        #[command(flatten)]
        taking: TakingArgs,
        #[command(flatten)]
        rollout: RolloutArgs,
        #[command(flatten)]
        dry_run: DryRunArgs,
    },
    /// Let the plan that waits in Approve mode go ahead, or allow the losses that are held
    Approve {
        #[command(flatten)]
        release: ReleaseArgs,
        /// The hash that plan, apply or status printed
        hash: String,
        #[command(flatten)]
        wait: WaitArgs,
        #[command(flatten)]
        output: OutputArgs,
    },
    /// Stop all writes to a release, or to one of its objects
    Pause {
        #[command(flatten)]
        target: TargetArgs,
        /// End the pause by itself after this long, such as 2h
        #[arg(long = "for", value_name = "DURATION", value_parser = duration)]
        length: Option<Duration>,
        #[command(flatten)]
        output: OutputArgs,
    },
    /// End a pause
    Resume {
        #[command(flatten)]
        target: TargetArgs,
        #[command(flatten)]
        wait: WaitArgs,
        #[command(flatten)]
        output: OutputArgs,
    },
    /// Take a release over from another tool
    #[command(subcommand)]
    Import(Import),
    /// Make a cluster-wide release a namespaced one. No Pod restarts, and it keeps its settings and history
    Move {
        /// The cluster-wide release. All of its objects must be in its namespace
        name: String,
        #[command(flatten)]
        timeout: TimeoutArgs,
        #[command(flatten)]
        dry_run: DryRunArgs,
    },
    /// Delete a release and its objects, and wait until they are gone
    Delete {
        #[command(flatten)]
        release: ReleaseArgs,
        #[command(flatten)]
        deletion: DeletionArgs,
        #[command(flatten)]
        wait: WaitArgs,
        #[command(flatten)]
        dry_run: DryRunArgs,
    },
    /// Print a release's deployment and bundles, for a GitOps tool. Needs no cluster
    #[command(mut_group("source", |group| group.required(true)))]
    Render {
        #[command(flatten)]
        input: Box<InputArgs>,
        /// Leave out the hooks
        #[arg(long)]
        no_hooks: bool,
        #[command(flatten)]
        timeout: TimeoutArgs,
        #[command(flatten)]
        output: OutputArgs,
    },
    /// Run the controllers
    Run {
        /// Serve only this namespace's releases and StackSyncs, with no right outside it. The cluster's controller leaves them to this one
        #[arg(short, long, value_parser = team_namespace, conflicts_with_all = ["watch_namespace", "webhook_bind_address"])]
        namespace: Option<String>,
        /// Refuse revisions and syncs that name no service account
        #[arg(long)]
        require_service_account: bool,
        /// Where to receive the forges' webhooks for runner pools, or 0 for nowhere
        #[arg(long, value_name = "ADDRESS", default_value = "0")]
        webhook_bind_address: BindAddress,
        /// Where to receive the forges' webhooks for syncs, or 0 for nowhere
        #[arg(long, value_name = "ADDRESS", default_value = "0")]
        sync_webhook_bind_address: BindAddress,
        #[command(flatten)]
        manager: ManagerArgs,
    },
    /// Put the controller in the cluster, or upgrade it
    Install {
        #[command(flatten)]
        install: Box<InstallArgs>,
        /// Print the objects, and do not apply them. This needs no cluster
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        output: OutputArgs,
    },
    /// Remove the controller, the CRDs and all history. Every workload keeps running
    Uninstall {
        /// Do not ask first. It is needed where there is no terminal to ask on
        #[arg(short, long)]
        yes: bool,
        /// Remove only the controller that `install -n` has put in this namespace
        #[arg(long, value_name = "NAMESPACE", value_parser = team_namespace)]
        controller_in: Option<String>,
        // These are taken only to tell someone who means `helm uninstall` which command to use.
        #[arg(hide = true)]
        releases: Vec<String>,
        #[arg(short, long, hide = true)]
        namespace: Option<String>,
        #[command(flatten)]
        output: OutputArgs,
    },
    /// Print trimtab's CRDs
    Crds {
        #[command(flatten)]
        output: OutputArgs,
    },
    /// Take a tour on a throwaway local control plane
    #[cfg(all(feature = "demo", unix))]
    Demo {
        /// Leave the control plane up until Ctrl-C, and print its kubeconfig's path
        #[arg(long)]
        keep: bool,
    },
    /// Print a completion script for a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

/// What a command does to a cluster.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Effect {
    None,
    Changes,
}

impl Command {
    /// A command without the flag has no limit but that of each request.
    pub(crate) fn timeout(&self) -> Duration {
        let given = match self {
            Self::Apply(apply) => apply.rollout.wait.timeout.timeout,
            Self::Plan(plan) => plan.timeout.timeout,
            Self::Rollback { rollout, .. } => rollout.wait.timeout.timeout,
            Self::Approve { wait, .. } | Self::Resume { wait, .. } | Self::Delete { wait, .. } => {
                wait.timeout.timeout
            }
            Self::Render { timeout, .. }
            | Self::Test { timeout, .. }
            | Self::Move { timeout, .. }
            | Self::Import(Import::Helm { timeout, .. }) => timeout.timeout,
            _ => return Duration::MAX,
        };
        given.unwrap_or(Duration::from_secs(300))
    }

    pub(crate) fn effect(&self) -> Effect {
        match self {
            Self::Apply(apply) if apply.dry_run.dry_run => Effect::None,
            Self::Sync(command) if command.changes_cluster() => Effect::Changes,
            Self::Rollback { dry_run, .. }
            | Self::Delete { dry_run, .. }
            | Self::Move { dry_run, .. }
            | Self::Import(Import::Helm { dry_run, .. })
                if dry_run.dry_run =>
            {
                Effect::None
            }
            Self::Apply(_)
            | Self::Rollback { .. }
            | Self::Approve { .. }
            | Self::Pause { .. }
            | Self::Resume { .. }
            | Self::Import(_)
            | Self::Move { .. }
            | Self::Test { .. }
            | Self::Delete { .. }
            | Self::Install { .. }
            | Self::Uninstall { .. } => Effect::Changes,
            _ => Effect::None,
        }
    }

    /// The release that it needs to exist.
    pub(crate) fn existing_release(&self) -> Option<ReleaseArgs> {
        let (name, namespace) = match self {
            Self::Status { release, .. }
            | Self::History { release, .. }
            | Self::Get { release, .. }
            | Self::Values { release, .. }
            | Self::Notes { release, .. }
            | Self::Test { release, .. }
            | Self::Diff { release, .. }
            | Self::Rollback { release, .. }
            | Self::Approve { release, .. }
            | Self::Delete { release, .. } => (&release.name, &release.namespace),
            Self::Pause { target, .. } | Self::Resume { target, .. } => {
                (&target.name, &target.namespace)
            }
            Self::Plan(plan) if !plan.input.has_source() => {
                (&plan.input.name, &plan.input.namespace)
            }
            _ => return None,
        };
        Some(ReleaseArgs { name: name.clone(), namespace: namespace.clone() })
    }

    pub(crate) fn error_status(&self) -> ExitCode {
        let has_exit_code = match self {
            Self::Plan(plan) => plan.exit_code,
            Self::Stack(stack) => {
                matches!(
                    **stack,
                    stack::StackCommand::Plan { exit_code: true, .. }
                        | stack::StackCommand::Status { exit_code: true, .. }
                )
            }
            _ => false,
        };
        ExitCode::from(if has_exit_code { 2 } else { 1 })
    }

    /// How it prints an `outcome`, if it has one.
    pub(crate) fn outcome_output(&self) -> Option<OutputArgs> {
        let output = match self {
            Self::Stack(command) => match &**command {
                stack::StackCommand::Apply { dry_run, .. }
                | stack::StackCommand::Delete { dry_run, .. }
                    if !dry_run.dry_run =>
                {
                    dry_run.output()
                }
                _ => return None,
            },
            _ if self.effect() == Effect::None => return None,
            Self::Apply(apply) => apply.dry_run.output(),
            Self::Rollback { dry_run, .. }
            | Self::Move { dry_run, .. }
            | Self::Import(Import::Helm { dry_run, .. }) => dry_run.output(),
            Self::Approve { output, .. } | Self::Resume { output, .. } => *output,
            _ => return None,
        };
        (output.format != Format::Text).then_some(output)
    }
}

/// The NAME of `NAMESPACE/NAME`.
pub(crate) fn bare_name(release: &str) -> &str {
    release.split_once('/').map_or(release, |(_, name)| name)
}

/// What `--show-secrets` asks for.
pub(crate) fn secrets(show_secrets: bool) -> trimtab_release::Secrets {
    if show_secrets { trimtab_release::Secrets::Shown } else { trimtab_release::Secrets::Masked }
}

#[derive(Subcommand)]
pub(crate) enum Import {
    /// Make a Helm release's manifest revision 1, and retire Helm's record. No Pod restarts
    Helm {
        /// The Helm release. NAMESPACE/NAME makes a namespaced release of it
        release: String,
        /// Its namespace [default: the context's]
        #[arg(short, long)]
        namespace: Option<String>,
        /// The name to give it, if a release has this one [default: Helm's]
        #[arg(long)]
        name: Option<String>,
        #[command(flatten)]
        losses: LossArgs,
        #[command(flatten)]
        timeout: TimeoutArgs,
        #[command(flatten)]
        dry_run: DryRunArgs,
    },
}

#[derive(Args)]
pub(crate) struct LossArgs {
    /// Allow every loss of data that the plan lists
    #[arg(long)]
    allow_destroy: bool,
    /// Allow one loss, by the id that a plan or a refusal has printed. May be repeated
    #[arg(long, value_name = "ID")]
    allow_loss: Vec<LossId>,
}

impl LossArgs {
    /// `flags`, with these.
    pub(crate) fn add_to(&self, mut flags: Flags) -> Flags {
        flags.allow_destroy = self.allow_destroy;
        flags.allow_losses.clone_from(&self.allow_loss);
        flags
    }
}

#[derive(Args)]
pub(crate) struct DeletionArgs {
    /// Leave the objects running
    #[arg(long, conflicts_with_all = ["allow_destroy", "allow_loss", "keep_data"])]
    orphan: bool,
    /// Leave what holds data, with the Secrets that its Pods used, and delete the rest
    #[arg(long, conflicts_with_all = ["allow_destroy", "allow_loss"])]
    keep_data: bool,
    #[command(flatten)]
    losses: LossArgs,
    /// Do not run the delete hooks, or wait for one that has begun
    #[arg(long)]
    no_hooks: bool,
}

impl DeletionArgs {
    pub(crate) fn deletion(&self) -> Deletion {
        let objects = match self {
            Self { orphan: true, .. } => Objects::Orphan,
            Self { keep_data: true, .. } => Objects::KeepData,
            Self { losses: LossArgs { allow_destroy: true, .. }, .. } => Objects::Destroy,
            _ => Objects::Delete,
        };
        let hooks = if self.no_hooks { Hooks::Skip } else { Hooks::Run };
        Deletion {
            objects,
            hooks,
            allow_losses: self.losses.allow_loss.clone(),
            ..Deletion::default()
        }
    }
}

#[derive(Args)]
pub(crate) struct TakingArgs {
    /// Take objects that Helm, kubectl or another release installed
    #[arg(long)]
    adopt: bool,
    /// Remove the fields that were added by hand with kubectl
    #[arg(long)]
    revert_edits: bool,
    /// Write every phase at once, and go past what the checks refuse. For a hotfix
    #[arg(long)]
    skip_gates: bool,
    /// Do not run the hooks of this rollout
    #[arg(long)]
    no_hooks: bool,
}

impl TakingArgs {
    pub(crate) fn flags(&self) -> Flags {
        let Self { adopt, revert_edits, skip_gates, no_hooks } = *self;
        Flags { adopt, revert_edits, skip_gates, no_hooks, ..Flags::default() }
    }
}

#[derive(Args)]
pub(crate) struct RolloutArgs {
    /// A note for the release's history
    #[arg(short, long, value_name = "TEXT")]
    message: Option<String>,
    #[command(flatten)]
    losses: LossArgs,
    /// If the rollout fails or times out, roll back to the last revision that completed
    #[arg(long, conflicts_with = "no_wait")]
    rollback_on_failure: bool,
    /// Like --rollback-on-failure, and undo a failed first install, but for what it adopted or what holds data
    #[arg(long, conflicts_with = "no_wait")]
    atomic: bool,
    /// Fail once a new Pod has crashed or been unable to start for 15 s, or for 30 s has failed its readiness probe or waited for a node, a volume or a quota
    #[arg(long, conflicts_with = "no_wait")]
    fail_fast: bool,
    /// Like --fail-fast, with this time for every cause
    #[arg(long, value_name = "DURATION", value_parser = duration, conflicts_with = "no_wait")]
    fail_fast_after: Option<Duration>,
    /// Delete what the revision drops at once, not when it has completed. For what holds a quota that its successor needs
    #[arg(long)]
    prune_first: bool,
    #[command(flatten)]
    pub(crate) wait: WaitArgs,
}

impl RolloutArgs {
    pub(crate) fn flags(&self, taking: &TakingArgs) -> Flags {
        let mut flags = self.losses.add_to(taking.flags());
        flags.rollback_on_failure = self.rollback_on_failure;
        flags.atomic = self.atomic;
        flags.fail_fast = self.fail_fast;
        flags.fail_fast_after = self.fail_fast_after;
        flags.prune_first = self.prune_first;
        flags.message = self.message.clone();
        flags
    }
}

#[derive(Args)]
pub(crate) struct TimeoutArgs {
    /// How long the whole command may take, or in a stack each release [default: 5m]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    timeout: Option<Duration>,
}

#[derive(Args)]
pub(crate) struct WaitArgs {
    #[command(flatten)]
    timeout: TimeoutArgs,
    /// Do not wait for readiness. With no controller, wait until every object is written or pruned
    #[arg(long)]
    no_wait: bool,
}

impl WaitArgs {
    /// Makes a call of the library, within the command's time.
    pub(crate) async fn call<T>(
        &self,
        timeout: Timeout,
        call: impl AsyncFnOnce(Wait) -> Result<T, Error>,
    ) -> anyhow::Result<T> {
        let wait = if self.no_wait { timeout.wait().for_writes() } else { timeout.wait() };
        Ok(call(wait).await?)
    }
}

#[derive(Args)]
pub(crate) struct ReleaseArgs {
    /// The release: NAMESPACE/NAME, or NAME for a cluster-wide one
    pub(crate) name: String,
    /// The release's namespace. NAME then finds a namespaced release too
    #[arg(short, long)]
    pub(crate) namespace: Option<String>,
}

#[derive(Args)]
pub(crate) struct TargetArgs {
    /// The release: NAMESPACE/NAME, or NAME for a cluster-wide one
    pub(crate) name: String,
    /// One object of it, such as deployment/web
    #[arg(value_name = "KIND/NAME")]
    pub(crate) object: Option<String>,
    /// The object's namespace, if several have its name. NAME then finds a namespaced release too
    #[arg(short, long)]
    pub(crate) namespace: Option<String>,
}

#[derive(Args, Clone, Copy)]
pub(crate) struct OutputArgs {
    /// How to print the result
    #[arg(short = 'o', long = "output", value_name = "FORMAT", value_enum, default_value_t)]
    pub(crate) format: Format,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub(crate) enum Format {
    #[default]
    Text,
    Json,
    Yaml,
}

fn team_namespace(text: &str) -> Result<String, String> {
    if text == SYSTEM_NAMESPACE {
        return Err(format!("{text} is the namespace of the cluster's controller"));
    }
    check_namespace(text).map(|()| text.to_owned())
}

pub(crate) fn check_namespace(text: &str) -> Result<(), String> {
    let is_label = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    if (1..=63).contains(&text.len())
        && text.bytes().all(is_label)
        && text.trim_matches('-') == text
    {
        return Ok(());
    }
    Err(format!(
        "{text:?} cannot name a namespace: use at most 63 lower-case letters, digits and hyphens"
    ))
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let parsed =
        text.parse::<jiff::SignedDuration>().ok().and_then(|duration| duration.try_into().ok());
    parsed.filter(|duration: &Duration| !duration.is_zero()).ok_or("write it like 90s, 5m or 1h30m")
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn the_flags_do_not_clash() {
        Cli::command().debug_assert();
    }
}
