//! The commands of `trimtab sync`.

use std::time::Duration;

use clap::{ArgGroup, Args, Subcommand, ValueEnum};
use trimtab_rollout::api::{DurationText, SyncId};

use super::{OutputArgs, PlanOutput, duration, plan::hash, stack::VariableParser, team_namespace};

#[derive(Args)]
pub(crate) struct SyncName {
    /// NAME for a ClusterStackSync, or NAMESPACE/NAME for a StackSync
    name: SyncId,
    /// The namespace of a StackSync
    #[arg(short, long, value_parser = team_namespace)]
    namespace: Option<String>,
}

impl SyncName {
    pub(crate) fn id(&self) -> anyhow::Result<SyncId> {
        let (own, given) = (self.name.namespace.as_ref(), self.namespace.as_ref());
        anyhow::ensure!(
            own.zip(given).is_none_or(|(own, given)| own == given),
            "{} is not in the namespace of -n",
            self.name
        );
        Ok(SyncId { namespace: own.or(given).cloned(), name: self.name.name.clone() })
    }
}

#[derive(Args, Clone, Copy)]
pub(crate) struct FollowArgs {
    /// Return at once, and do not follow the rollout
    #[arg(long)]
    pub(crate) no_wait: bool,
    /// How long to follow. The rollout goes on after that
    #[arg(long, value_name = "DURATION", default_value = "30m", value_parser = duration)]
    pub(crate) timeout: Duration,
    #[command(flatten)]
    pub(crate) output: OutputArgs,
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub(crate) enum SyncMode {
    #[default]
    Enforce,
    Observe,
    Approve,
}

#[derive(Args)]
#[command(group = ArgGroup::new("reference").args(["branch", "tag", "semver", "commit"]))]
pub(crate) struct CreateArgs {
    #[command(flatten)]
    pub(crate) sync: SyncName,
    /// The repository, over HTTPS or SSH
    #[arg(long)]
    pub(crate) url: String,
    /// The branch to follow [default: the repository's default branch]
    #[arg(long)]
    pub(crate) branch: Option<String>,
    /// The tag to follow
    #[arg(long)]
    pub(crate) tag: Option<String>,
    /// Follow the highest tag in this range of versions, such as 1.x
    #[arg(long, value_name = "RANGE")]
    pub(crate) semver: Option<String>,
    /// Stay at this commit
    #[arg(long)]
    pub(crate) commit: Option<String>,
    /// Allow a URL that is not encrypted
    #[arg(long)]
    pub(crate) plain_http: bool,
    /// The Secret with the repository's credentials, in the sync's namespace or in trimtab-system
    #[arg(long, value_name = "NAME")]
    pub(crate) secret: Option<String>,
    /// The Secret with the public keys that may sign commits
    #[arg(long, value_name = "NAME")]
    pub(crate) verify_secret: Option<String>,
    /// The Secret with the age identities that sops decrypts with
    #[arg(long, value_name = "NAME")]
    pub(crate) decryption_secret: Option<String>,
    /// The stack file's path in the repository
    #[arg(short, long, value_name = "FILE", default_value = "trimtab.yaml")]
    pub(crate) file: String,
    /// One of the file's environments
    #[arg(short, long, value_name = "NAME")]
    pub(crate) environment: Option<String>,
    /// Set a variable to this text. Whoever can read the sync can read it
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = VariableParser)]
    pub(crate) variables: Vec<(String, String)>,
    /// How often to ask the repository for a new commit
    #[arg(long, value_name = "DURATION", default_value = "1m")]
    pub(crate) interval: DurationText,
    /// Delete the releases that leave the file
    #[arg(long)]
    pub(crate) prune: bool,
    /// Let this release take over what another tool has installed. May be repeated
    #[arg(long, value_name = "RELEASE", value_delimiter = ',')]
    pub(crate) adopt: Vec<String>,
    /// With --adopt, go ahead even if objects would then differ from what that tool wrote
    #[arg(long, requires = "adopt")]
    pub(crate) allow_changes: bool,
    /// Whether commits are rolled out, only planned, or rolled out once they are approved
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    pub(crate) mode: SyncMode,
    /// The account that bounds every release: NAMESPACE/NAME, or for a StackSync NAME
    #[arg(long, value_name = "ACCOUNT")]
    pub(crate) service_account: Option<String>,
    /// Print the resource, and do not create it. This needs no cluster
    #[arg(long)]
    pub(crate) dry_run: bool,
    #[command(flatten)]
    pub(crate) follow: FollowArgs,
}

#[derive(Subcommand)]
pub(crate) enum SyncCommand {
    /// Have the cluster pull a stack from git, and follow its first rollout
    Create(Box<CreateArgs>),
    /// List the syncs that you may read
    #[command(visible_alias = "ls")]
    List {
        /// List only the StackSyncs of this namespace
        #[arg(short, long, value_parser = team_namespace)]
        namespace: Option<String>,
        #[command(flatten)]
        output: OutputArgs,
    },
    /// Show a sync's commits, and the releases that differ from git
    Status {
        #[command(flatten)]
        sync: SyncName,
        #[command(flatten)]
        output: OutputArgs,
    },
    /// Fetch at once, try again what has failed, and follow the rollout
    Now {
        #[command(flatten)]
        sync: SyncName,
        #[command(flatten)]
        follow: FollowArgs,
    },
    /// Show the plan that waits
    Plan {
        #[command(flatten)]
        sync: SyncName,
        #[command(flatten)]
        output: PlanOutput,
    },
    /// Let the plan that waits go ahead, and follow the rollout
    Approve {
        #[command(flatten)]
        sync: SyncName,
        /// The hash that sync plan or sync status printed
        #[arg(value_parser = hash)]
        hash: String,
        #[command(flatten)]
        follow: FollowArgs,
    },
    /// Stop applying commits, so that releases can be applied by hand. Drift is still repaired
    Pause {
        #[command(flatten)]
        sync: SyncName,
        /// End the pause by itself after this long, such as 2h
        #[arg(long = "for", value_name = "DURATION", value_parser = duration)]
        length: Option<Duration>,
    },
    /// End a pause, and follow the rollout of what has waited
    Resume {
        #[command(flatten)]
        sync: SyncName,
        #[command(flatten)]
        follow: FollowArgs,
    },
    /// Delete a sync. Its releases keep running
    Delete {
        #[command(flatten)]
        sync: SyncName,
    },
}

impl SyncCommand {
    pub(crate) fn changes_cluster(&self) -> bool {
        match self {
            Self::Create(create) => !create.dry_run,
            Self::List { .. } | Self::Status { .. } | Self::Plan { .. } => false,
            _ => true,
        }
    }
}
