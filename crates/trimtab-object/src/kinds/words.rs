//! What the words mean in which operators name states and reasons. Only their letters count, in any case.

const WELL: &str = "accepted active applied available bound complete completed created deployed \
    enabled established finished green healthy installed ok online provisioned ready reconciled \
    running succeeded success successful synced valid";
const UNWELL: &str = "bootstrapping creating degraded deleting deploying initializing installing \
    invalid notready provisioning red rejected restarting starting terminating unavailable \
    unhealthy updating upgrading";
const UNDER_WAY: &str = "inprogress migrating pending processing progressing queued reconciling \
    restoring scaling";
const SWITCHED_OFF: &str = "disabled halted hibernated hibernating notapplicable notconfigured \
    notrequired paused reconcilepaused scaledtozero stopped suspended";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Meaning {
    Well,
    Failed,
    /// The object does not work, or is changing in a way that ends.
    Unwell,
    /// The object may be changing. Some operators rest in such a state.
    UnderWay,
    SwitchedOff,
    Unknown,
}

fn letters(word: &str) -> String {
    word.chars()
        .filter(char::is_ascii_alphabetic)
        .map(|letter| letter.to_ascii_lowercase())
        .collect()
}

pub(super) fn meaning(word: &str) -> Meaning {
    let word = letters(word);
    let is_among = |list: &str| list.split_whitespace().any(|listed| listed == word);
    let begins_badly = ["fail", "error"].iter().any(|start| word.starts_with(start))
        && !word.starts_with("failover");
    let ends_badly = ["failed", "failure", "error"].iter().any(|end| word.ends_with(end))
        && !word.starts_with("no");
    match () {
        () if is_among(WELL) => Meaning::Well,
        () if begins_badly || ends_badly => Meaning::Failed,
        () if is_among(UNWELL) => Meaning::Unwell,
        () if is_among(UNDER_WAY) => Meaning::UnderWay,
        () if is_among(SWITCHED_OFF) => Meaning::SwitchedOff,
        () => Meaning::Unknown,
    }
}

/// Whether the reason of `Progressing` says that it is over.
pub(super) fn is_done(reason: &str) -> bool {
    let ends = ["available", "complete", "completed", "succeeded", "success", "asexpected"];
    ends.iter().any(|end| letters(reason).ends_with(end))
}
