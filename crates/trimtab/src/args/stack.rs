//! The commands of `trimtab stack`.

use std::{ffi::OsStr, path::PathBuf};

use clap::{Args, Subcommand};
use trimtab_release::Flags;
use trimtab_stack::Options;

use super::{
    DeletionArgs, DryRunArgs, LossArgs, OutputArgs, PlanOutput, RolloutArgs, TakingArgs,
    TimeoutArgs, plan::hash,
};

#[derive(Args)]
pub(crate) struct FileArgs {
    /// The stack file. Its paths start at its folder
    #[arg(short, long, value_name = "FILE", default_value = "trimtab.yaml")]
    pub(crate) file: PathBuf,
    /// Set a variable to this text. It wins over the file and the environment
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = VariableParser)]
    pub(crate) variables: Vec<(String, String)>,
}

#[derive(Args)]
pub(crate) struct StackArgs {
    #[command(flatten)]
    pub(crate) file: FileArgs,
    /// One of the file's environments. plan, apply and status take several, in order, each in its own context
    #[arg(short, long = "environment", value_name = "NAME")]
    pub(crate) environments: Vec<String>,
    /// Only the releases with these labels, such as tier=base,name!=web. With several, one must match
    #[arg(short = 'l', long = "selector", value_name = "SELECTOR")]
    pub(crate) selectors: Vec<String>,
    /// Also the releases that the selected ones need
    #[arg(long)]
    pub(crate) include_needs: bool,
}

#[derive(Args)]
pub(crate) struct ImportArgs {
    /// Read this helmfile, or folder of them, and no cluster
    #[arg(long, value_name = "FILE")]
    pub(crate) helmfile: Option<PathBuf>,
    /// Read the cluster's Applications of Argo CD. Run it in a checkout of their repository
    #[arg(long, conflicts_with_all = ["helmfile", "flux"])]
    pub(crate) argocd: bool,
    /// Read the cluster's Kustomizations and HelmReleases of Flux. Run it in a checkout of their repository
    #[arg(long, conflicts_with = "helmfile")]
    pub(crate) flux: bool,
    /// Only these environments of the helmfile
    #[arg(short, long = "environment", value_name = "NAME", requires = "helmfile")]
    pub(crate) environments: Vec<String>,
    /// Only the Helm releases in this namespace, or the resources of Argo CD or Flux in it
    #[arg(short, long, conflicts_with = "helmfile")]
    pub(crate) namespace: Option<String>,
    /// Write trimtab.yaml into this folder, with secret values in files of their own. Without it, the file is printed
    #[arg(long, value_name = "DIR")]
    pub(crate) out: Option<PathBuf>,
}

/// clap's own errors quote the argument, which may be a secret that has lost its name.
#[derive(Clone)]
pub(super) struct VariableParser;

impl clap::builder::TypedValueParser for VariableParser {
    type Value = (String, String);

    fn parse_ref(
        &self,
        command: &clap::Command,
        _: Option<&clap::Arg>,
        value: &OsStr,
    ) -> Result<Self::Value, clap::Error> {
        let parts = value
            .to_str()
            .and_then(|text| text.split_once('='))
            .filter(|(name, _)| !name.is_empty());
        let invalid = || {
            command.clone().error(clap::error::ErrorKind::InvalidValue, "write --var NAME=VALUE")
        };
        parts.map(|(name, text)| (name.to_owned(), text.to_owned())).ok_or_else(invalid)
    }
}

#[derive(Subcommand)]
pub(crate) enum StackCommand {
    /// Show what apply would do to every release, and store nothing
    Plan {
        #[command(flatten)]
        stack: StackArgs,
        #[command(flatten)]
        taking: TakingArgs,
        /// Plan as if apply were given this flag
        #[arg(long)]
        allow_changes: bool,
        /// Plan as if apply were given this flag
        #[arg(long)]
        prune: bool,
        #[command(flatten)]
        losses: LossArgs,
        /// Plan as if apply were given this flag
        #[arg(long)]
        prune_first: bool,
        /// Save the plan with its manifests, for `stack apply --plan`. The file holds the values of Secrets
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
        /// Fail if apply with the same flags would be refused
        #[arg(long)]
        check: bool,
        /// Exit with 1 if anything would change, and with 2 on an error
        #[arg(long)]
        exit_code: bool,
        #[command(flatten)]
        timeout: TimeoutArgs,
        #[command(flatten)]
        output: PlanOutput,
    },
    /// Roll each release out once what it needs is ready
    Apply {
        #[command(flatten)]
        stack: StackArgs,
        /// Delete the releases that have left the file, once all others have rolled out
        #[arg(long)]
        prune: bool,
        /// Apply exactly what `stack plan --out` has saved, or refuse if that is stale. - is standard input
        #[arg(long, value_name = "FILE")]
        #[arg(conflicts_with_all = ["selectors", "include_needs", "variables", "prune", "adopt", "revert_edits", "skip_gates", "no_hooks", "prune_first"])]
        plan: Option<PathBuf>,
        /// Apply only if the plan still has this hash
        #[arg(long, value_name = "HASH", value_parser = hash)]
        plan_hash: Option<String>,
        #[command(flatten)]
        taking: TakingArgs,
        /// With --adopt, go ahead even if objects would then differ from what Helm or another tool wrote
        #[arg(long)]
        allow_changes: bool,
        #[command(flatten)]
        rollout: RolloutArgs,
        #[command(flatten)]
        dry_run: DryRunArgs,
    },
    /// Show the state of each release, and those that have left the file
    Status {
        #[command(flatten)]
        stack: StackArgs,
        /// Exit with 1 unless every release is ready, and with 2 on an error
        #[arg(long)]
        exit_code: bool,
        #[command(flatten)]
        output: OutputArgs,
    },
    /// Run the tests of each release's chart
    Test {
        #[command(flatten)]
        stack: StackArgs,
        #[command(flatten)]
        timeout: TimeoutArgs,
        #[command(flatten)]
        output: OutputArgs,
    },
    /// Pin the version and the digest of each chart in trimtab.lock, for all environments. Needs no cluster
    Lock {
        #[command(flatten)]
        file: FileArgs,
        /// Move the pins of these releases, or of all, to the newest versions that the file allows
        #[arg(long, value_name = "RELEASE", num_args = 0..)]
        update: Option<Vec<String>>,
        #[command(flatten)]
        output: OutputArgs,
    },
    /// List the charts that have a newer version. Needs no cluster
    Outdated {
        #[command(flatten)]
        stack: StackArgs,
        #[command(flatten)]
        output: OutputArgs,
    },
    /// Print each release's deployment and bundles, for a GitOps tool. Needs no cluster
    Render {
        #[command(flatten)]
        stack: StackArgs,
        /// Leave out the hooks
        #[arg(long)]
        no_hooks: bool,
        /// Print the bundles even if they hold values that sops has decrypted
        #[arg(long)]
        show_secrets: bool,
        #[command(flatten)]
        capabilities: super::input::CapabilityArgs,
        #[command(flatten)]
        output: OutputArgs,
    },
    /// Delete the releases, each once those that need it have gone
    Delete {
        #[command(flatten)]
        stack: StackArgs,
        /// Delete the releases that have left the file too
        #[arg(long)]
        prune: bool,
        /// With --prune, do so even if the file lists none of the stack's releases
        #[arg(long, requires = "prune")]
        adopt: bool,
        #[command(flatten)]
        deletion: DeletionArgs,
        #[command(flatten)]
        timeout: TimeoutArgs,
        #[command(flatten)]
        dry_run: DryRunArgs,
    },
    /// Write a stack file for the cluster's Helm releases, or for a helmfile
    Import(ImportArgs),
    /// Print the stack file's JSON Schema, for an editor
    Schema,
}

impl StackCommand {
    pub(crate) fn options(&self) -> Options {
        let (mut options, mut flags) = (Options::default(), Flags::default());
        match self {
            Self::Plan { taking, allow_changes, prune, losses, prune_first, timeout, .. } => {
                flags = losses.add_to(taking.flags());
                (flags.prune_first, flags.allow_changes) = (*prune_first, *allow_changes);
                (options.prune, options.timeout) = (*prune, timeout.timeout);
            }
            Self::Apply { prune, plan_hash, taking, allow_changes, rollout, .. } => {
                flags = Flags { allow_changes: *allow_changes, ..rollout.flags(taking) };
                flags.plan_hash.clone_from(plan_hash);
                (options.prune, options.timeout) = (*prune, rollout.wait.timeout.timeout);
                options.no_wait = rollout.wait.no_wait;
            }
            Self::Delete { prune, adopt, deletion, timeout, .. } => {
                flags = deletion.losses.add_to(Flags { adopt: *adopt, ..flags });
                (options.objects, flags.no_hooks) =
                    (deletion.deletion().objects, deletion.no_hooks);
                (options.prune, options.timeout) = (*prune, timeout.timeout);
            }
            Self::Render { no_hooks, .. } => flags.no_hooks = *no_hooks,
            Self::Test { timeout, .. } => options.timeout = timeout.timeout,
            Self::Status { .. }
            | Self::Lock { .. }
            | Self::Outdated { .. }
            | Self::Import(_)
            | Self::Schema => {}
        }
        options.flags = flags;
        options
    }
}
