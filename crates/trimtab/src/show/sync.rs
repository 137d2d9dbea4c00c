//! Syncs, and what has become of their commits.

use serde::Serialize;
use trimtab_rollout::api::SyncId;
use trimtab_sync::api::{
    CommitRecord, GitSource, ReleaseState, StackSync, SyncReport, SyncedRelease, short,
};

use super::{BOLD, aside, clean, clean_message, paint, table};

/// A sync, for programs.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Summary {
    name: SyncId,
    url: String,
    is_paused: bool,
    #[serde(flatten)]
    report: SyncReport,
}

impl Summary {
    pub(crate) fn of(sync: &StackSync) -> Self {
        Self { name: sync.id(), url: url(sync), is_paused: sync.is_paused(), report: sync.report() }
    }
}

/// The controller refuses a URL with a password, but the resource may have one.
pub(crate) fn url(sync: &StackSync) -> String {
    let url = &sync.spec.git.url;
    let login = url.strip_prefix("ssh://").and_then(|rest| Some(rest.rsplit_once('@')?.0));
    match login.is_some_and(|login| !login.contains(':')) {
        true => url.clone(),
        false => trimtab_input::helm::without_login(url),
    }
}

pub(crate) fn reference(git: &GitSource) -> &str {
    let named = git.branch.as_deref().or(git.tag.as_deref()).or(git.semver.as_deref());
    named.or(git.commit.as_deref().map(short)).unwrap_or("HEAD")
}

pub(crate) fn state(sync: &StackSync) -> String {
    match sync.report().state {
        _ if sync.is_paused() => "Paused".to_owned(),
        Some(state) if sync.is_observed() => format!("{state:?}"),
        _ => "Pending".to_owned(),
    }
}

fn commit(id: Option<&String>) -> String {
    id.map_or("-", |id| short(id)).to_owned()
}

pub(crate) fn describe(state: ReleaseState) -> &'static str {
    match state {
        ReleaseState::Failed => "failed",
        ReleaseState::Paused => "paused",
        ReleaseState::AwaitingApproval => "awaiting approval",
        ReleaseState::Skipped => "skipped",
        ReleaseState::RolledBack => "rolled back",
        ReleaseState::Observed => "observed",
        ReleaseState::RollingOut => "rolling out",
        ReleaseState::Pending => "pending",
        ReleaseState::RolledOut => "rolled out",
        ReleaseState::Deleted => "deleted",
    }
}

fn first_line(text: Option<&String>) -> String {
    text.and_then(|text| text.lines().next()).unwrap_or_default().to_owned()
}

pub(crate) fn progress(SyncedRelease { name, state, message }: &SyncedRelease) {
    let why =
        message.as_ref().map(|_| format!(": {}", first_line(message.as_ref()))).unwrap_or_default();
    aside(&clean(format_args!("{name}: {}{why}", describe(*state))));
}

pub(crate) fn list(syncs: &[StackSync]) -> String {
    if syncs.is_empty() {
        return "There is no sync.".to_owned();
    }
    let row = |sync: &StackSync| {
        let report = sync.report();
        let [fetched, applied] =
            [&report.fetched_commit, &report.applied_commit].map(|id| commit(id.as_ref()));
        [
            sync.id().to_string(),
            state(sync),
            reference(&sync.spec.git).to_owned(),
            fetched,
            applied,
            url(sync),
        ]
    };
    table(["NAME", "STATE", "FOLLOWS", "FETCHED", "APPLIED", "REPOSITORY"], syncs.iter().map(row))
}

/// The releases that are not simply unchanged, and where the sync stands.
pub(crate) fn outcome(sync: &StackSync) -> String {
    let report = sync.report();
    let listed = report.releases.iter().map(|release| {
        [
            release.name.clone(),
            describe(release.state).to_owned(),
            first_line(release.message.as_ref()),
        ]
    });
    let left = report
        .left
        .iter()
        .map(|name| [name.clone(), "left".to_owned(), "it has left the file".to_owned()]);
    let releases = match report.releases.len() + report.left.len() {
        0 => String::new(),
        _ => table(["RELEASE", "STATE", "NOTES"], listed.chain(left)) + "\n",
    };
    let message = report.message.as_deref().unwrap_or("no controller has looked at it");
    format!(
        "{releases}{} {}",
        paint(BOLD, format_args!("{}:", state(sync))),
        clean_message(message)
    )
}

pub(crate) fn status(sync: &StackSync) -> String {
    let (report, git) = (sync.report(), &sync.spec.git);
    let row = |record: &CommitRecord| {
        let changed = if record.changed.is_empty() {
            "-".to_owned()
        } else {
            trimtab_object::some_of(&record.changed)
        };
        let result = format!("{:?}", record.result);
        [
            short(&record.commit).to_owned(),
            record.fetched_at.0.to_string(),
            result,
            changed,
            record.subject.clone(),
        ]
    };
    let commits = match report.commits.is_empty() {
        true => String::new(),
        false => {
            table(
                ["COMMIT", "FETCHED", "RESULT", "CHANGED", "SUBJECT"],
                report.commits.iter().map(row),
            ) + "\n"
        }
    };
    let title =
        format!("{} follows {} in {} of {}", sync.id(), sync.spec.file, reference(git), url(sync));
    format!("{}\n\n{commits}{}", paint(BOLD, title), outcome(sync))
}
