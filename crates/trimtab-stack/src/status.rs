//! How a stack's releases are doing.

use futures::future::OptionFuture;
use serde::Serialize;
use trimtab_release::{Error, Status};
use trimtab_rollout::{api::ChartSource, identity::ReleaseId};

use crate::{
    LastRun, Stack, Stacks, journal::Journal, members, model::StackRelease, schedule, versions,
};

/// A release of a stack, as it is now.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ReleaseState {
    pub name: ReleaseId,
    /// Whether the stack file lists the release.
    pub is_in_file: bool,
    /// The name that the file gives it, if it has yet to be renamed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub new_name: Option<ReleaseId>,
    /// The chart that the file and its lock give it, if that is known with no repository.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wanted_chart: Option<ChartSource>,
    /// `None` if the release is not installed.
    pub status: Option<Status>,
    /// `None` if no run has had anything to do for it.
    pub last_run: Option<LastRun>,
}

impl Stacks {
    /// The stack's selected releases as they are now, and then those that have left its file.
    pub async fn status(&self, stack: &Stack) -> Result<Vec<ReleaseState>, Error> {
        let (many, members) =
            futures::try_join!(self.for_many(), members::all(self.client(), stack))?;
        // An environment with releases of its own may just not have been applied yet.
        let is_elsewhere =
            |entry: &StackRelease| members.get(&entry.id).is_some_and(|member| !stack.has(member));
        let mut active = stack.entries.iter().filter(|entry| entry.is_active()).peekable();
        if active.peek().is_none() || active.any(is_elsewhere) {
            members::refuse_other_environment(&members, stack)?;
        }

        let mut own = members.clone();
        own.retain(|_, member| stack.has(member));
        let mut states = Vec::new();
        let state = |name: &ReleaseId, is_in_file| ReleaseState {
            name: name.clone(),
            is_in_file,
            new_name: None,
            wanted_chart: None,
            status: None,
            last_run: None,
        };
        for entry in &stack.entries {
            let is_installed = own.remove(&entry.id).is_some() || members.contains_key(&entry.id);
            let old = entry
                .renamed_from
                .as_ref()
                .filter(|old| !is_installed && own.remove(old).is_some());
            if entry.is_selected && (entry.is_enabled || is_installed || old.is_some()) {
                let chart = entry.chart.as_ref().filter(|_| entry.is_enabled);
                states.push(ReleaseState {
                    wanted_chart: OptionFuture::from(chart.map(versions::wanted_chart))
                        .await
                        .flatten(),
                    new_name: old.map(|_| entry.id.clone()),
                    ..state(old.unwrap_or(&entry.id), true)
                });
            }
        }
        states.extend(own.keys().map(|id| state(id, false)));

        let in_file = Vec::from_iter(
            states.iter().map(|state| state.new_name.clone().unwrap_or(state.name.clone())),
        );
        let names = Vec::from_iter(states.iter().map(|state| state.name.to_string()));
        let statuses =
            schedule::each(Vec::from_iter(names.iter().map(|name| many.releases.status(name))));
        let (statuses, journal) = futures::join!(
            statuses,
            Journal::open(self.client().clone(), stack.full_name(), in_file.clone())
        );
        for ((state, status), name) in states.iter_mut().zip(statuses).zip(&in_file) {
            if matches!(status, Err(Error::NotFound(_))) {
                journal.open_guests(name).await;
            }
            state.status = match status {
                Err(Error::NotFound(_)) => None,
                status => Some(status?),
            };
            state.last_run =
                journal.last_run(name).await.map(|last| last.in_view_of(state.status.as_ref()));
        }
        Ok(states)
    }
}
