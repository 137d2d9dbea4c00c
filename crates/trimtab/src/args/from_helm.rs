//! Our names for the commands and flags that someone types who is used to Helm.

use clap::error::{ContextKind, ContextValue};

const APPLY: &str = "trimtab apply NAME --helm CHART";

/// By how the command line begins.
const COMMANDS: &[(&[&str], &str)] = &[
    (&["upgrade"], APPLY),
    (&["template"], "trimtab render NAME --helm CHART"),
    (&["diff", "upgrade"], "trimtab plan NAME --helm CHART"),
    (&["diff", "revision"], "trimtab diff NAME FROM TO"),
    (&["get", "values"], "trimtab values NAME [REVISION]"),
    (&["get", "notes"], "trimtab notes NAME [REVISION]"),
    (&["get", "manifest"], "trimtab get NAME [REVISION]"),
    (&["get", "hooks"], "trimtab get NAME [REVISION]"),
    (&["get", "all"], "trimtab get, trimtab values and trimtab notes"),
    (&["get", "metadata"], "trimtab history NAME -o json"),
    (&["del"], "trimtab delete NAME"),
    (&["un"], "trimtab delete NAME"),
    (&["hist"], "trimtab history NAME"),
    (&["version"], "trimtab --version"),
    (&["completion"], "trimtab completions SHELL"),
];

/// These are about charts, and not about releases.
const LEFT_TO_HELM: &[&str] = &[
    "create",
    "dep",
    "dependency",
    "lint",
    "package",
    "plugin",
    "pull",
    "push",
    "registry",
    "repo",
    "search",
    "show",
    "verify",
];

const FLAGS: &[(&[&str], &str)] = &[
    (&["--version"], "a chart's version is --chart-version"),
    (&["--install", "-i"], "leave it out: `trimtab apply` installs and upgrades"),
    (&["--wait", "--wait-for-jobs"], "leave it out: trimtab waits unless it is given --no-wait"),
    (&["--dry-run"], "here it takes no value, and is for apply, rollback and delete"),
    (&["--kube-context"], "here it is --context"),
    (&["--description"], "here it is --message"),
    (&["--take-ownership"], "here it is --adopt"),
    (&["--history-max"], "here it is revisionHistoryLimit, in the file of --rules"),
    (
        &["--force", "--force-replace"],
        "the annotation trimtab.dev/replace, or `replace` in the file of --rules, has an object made again",
    ),
    (
        &["--force-conflicts", "--server-side"],
        "leave it out: trimtab always applies on the server's side, and takes its fields",
    ),
    (&["--reset-then-reuse-values"], "here it is --reuse-values"),
    (&["--cleanup-on-fail"], "--atomic undoes a rollout that fails"),
    (&["--include-crds"], "leave it out: crds/ are included unless you pass --skip-crds"),
    (&["--dependency-update"], "run `helm dependency update` first"),
    (&["--username", "--password"], "log in with `helm repo add` or `helm registry login` first"),
    (&["--revision"], "the revision follows the release's name"),
    (&["--logs"], "leave it out: `trimtab test` always prints the logs"),
    (&["--keep-history"], "a deleted release has no history. --orphan leaves its objects running"),
    (&["--cascade"], "--orphan leaves the objects running"),
    (&["--generate-name", "-g"], "a release needs a name, which follows the command"),
    (&["--all-namespaces", "-A"], "only `trimtab list` looks across namespaces"),
];

/// What to add to the `error` that these arguments have given.
pub(crate) fn tip(arguments: &[String], error: &clap::Error) -> Option<String> {
    if !error.use_stderr() {
        return None;
    }
    let rejected =
        [ContextKind::InvalidSubcommand, ContextKind::InvalidArg].map(|kind| {
            match error.get(kind) {
                Some(ContextValue::String(text)) => &**text,
                _ => "",
            }
        });
    // Flags for the cluster may come ahead of the command.
    let mut words = arguments;
    while let [flag, rest @ ..] = words
        && flag.starts_with('-')
    {
        words = if flag.contains('=') { rest } else { rest.get(1..).unwrap_or_default() };
    }
    let begins =
        |command: &[&str]| words.get(..command.len()).is_some_and(|first| first == command);
    let is_unexpected = error.kind() == clap::error::ErrorKind::UnknownArgument;
    let is_word = is_unexpected && !rejected[1].starts_with('-');
    if let Some((theirs, ours)) = COMMANDS.iter().find(|(theirs, _)| begins(theirs)) {
        Some(format!("for `helm {}`, use: {ours}", theirs.join(" ")))
    } else if LEFT_TO_HELM.contains(&rejected[0]) {
        Some(format!(
            "use `helm {}`. trimtab fetches and renders charts with your own helm",
            rejected[0]
        ))
    } else if begins(&["install"]) && is_unexpected {
        Some(format!("`trimtab install` installs trimtab itself. For `helm install`, use: {APPLY}"))
    } else if begins(&["uninstall"]) && is_unexpected {
        Some("`trimtab uninstall` removes trimtab itself. For `helm uninstall`, use: trimtab delete NAME".to_owned())
    } else if is_word && ["apply", "plan", "render"].iter().any(|command| begins(&[command])) {
        Some(format!("if that is a chart, write --helm {}", rejected[1]))
    } else {
        let (_, advice) =
            FLAGS.iter().find(|(flags, _)| is_unexpected && flags.contains(&rejected[1]))?;
        Some(format!("for Helm's {}: {advice}", rejected[1]))
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::args::Cli;

    fn tip_for(line: &str) -> Option<String> {
        let arguments = Vec::from_iter(line.split(' ').map(str::to_owned));
        let error = Cli::try_parse_from(["trimtab"].into_iter().chain(line.split(' '))).err()?;
        tip(&arguments, &error)
    }

    #[test]
    fn helms_words_are_answered_with_ours() {
        for (line, expected) in [
            ("upgrade --install shop ./chart", APPLY),
            ("--context a install shop ./chart", APPLY),
            ("install -n shop shop ./chart", APPLY),
            ("get values shop", "trimtab values NAME"),
            ("diff upgrade shop ./chart", "trimtab plan"),
            ("repo add a b", "use `helm repo`"),
            ("apply shop ./chart", "--helm ./chart"),
            ("apply shop --helm a --version=1.0.0", "--chart-version"),
            ("uninstall shop --wait", "trimtab delete"),
        ] {
            assert!(
                tip_for(line).is_some_and(|tip| tip.contains(expected)),
                "{line}: {:?}",
                tip_for(line)
            );
        }
        for line in ["get values", "apply shop --helm a --nonsense", "upgrades", "apply --help"] {
            assert_eq!(tip_for(line), None, "{line}");
        }
    }

    #[test]
    fn every_listed_flag_is_one_that_some_command_refuses() {
        for flag in FLAGS.iter().flat_map(|(flags, _)| *flags) {
            assert!(tip_for(&format!("status shop {flag}")).is_some(), "{flag}");
        }
    }
}
