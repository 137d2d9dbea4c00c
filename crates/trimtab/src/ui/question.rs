//! What one page reads for itself, beyond what the site follows for all.

use std::{sync::Arc, time::Duration};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use maud::Markup;
use trimtab_release::{
    ObjectName, Preview,
    monitor::{PodsRead, Version},
};
use trimtab_rollout::{api::SyncId, identity::ReleaseId};
use trimtab_sync::waiting;

use super::{
    Site, pages,
    route::{Route, Tab},
};
use crate::show::{self, Subject};

/// The least time before a plan or a diff that could not be read is read again.
const RETRY: Duration = Duration::from_secs(2);

/// A read, and all that its answer depends on. So an answer is current for as long as its question is.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Question {
    Pods(ReleaseId, ObjectName),
    Review(Review),
}

/// A plan or a diff.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Review {
    Diff(ReleaseId, [i64; 2], Version),
    Plan(ReleaseId, Version),
    /// With the plan's hash.
    SyncPlan(SyncId, String),
}

pub(super) enum Answer {
    Pods(PodsRead),
    Review(Result<Markup, String>),
}

impl Question {
    pub(super) fn of(site: &Site, route: &Route) -> Option<Self> {
        let review = match route {
            Route::Sync(id) => {
                Review::SyncPlan(id.clone(), pages::waiting_plan(&*site.sync(id)?)?.plan_hash)
            }
            Route::Release(id, focus) => {
                let (id, view) = (id.clone(), site.monitor.release(id)?.ok()?);
                match focus.view {
                    _ if !view.has_manifests => return None,
                    None => {
                        return Some(Self::Pods(
                            id,
                            pages::open_workload(&view, focus)?.name.clone(),
                        ));
                    }
                    Some(Tab::Diff) => {
                        let revisions = pages::compared(&view.status, focus)?.into();
                        Review::Diff(id, revisions, view.version_of_diff(revisions))
                    }
                    Some(Tab::Plan) if pages::has_plan(&view.status) => {
                        Review::Plan(id, view.version_of_plan())
                    }
                    Some(Tab::Plan | Tab::History) => return None,
                }
            }
            Route::Releases(_) | Route::Stack(_) | Route::Unknown => return None,
        };
        Some(Self::Review(review))
    }

    /// The answer, and each later one that takes its place.
    pub(super) fn ask(self, site: Arc<Site>) -> BoxStream<'static, Answer> {
        let review = match self {
            Self::Pods(id, workload) => {
                return site.monitor.pods(id, workload).map(Answer::Pods).boxed();
            }
            Self::Review(review) => review,
        };
        // After an error it is read again on news, such as that the cluster can be reached.
        let mut changes = site.monitor.changes();
        changes.mark_changed();
        let attempts = stream::unfold(Some((changes, Duration::ZERO)), move |next| {
            let (site, review) = (Arc::clone(&site), review.clone());
            async move {
                let (mut changes, delay) = next?;
                tokio::time::sleep(delay).await;
                changes.changed().await.ok()?;
                let outcome = Box::pin(review.read(&site)).await;
                let next = outcome.is_err().then_some((changes, RETRY));
                Some((Answer::Review(outcome), next))
            }
        });
        attempts.boxed()
    }
}

impl Review {
    async fn read(self, site: &Site) -> Result<Markup, String> {
        let markup = match self {
            Self::Diff(id, [from, to], _) => {
                site.monitor.diff(&id, from, to).await.map(|differences| {
                    let mut preview = Preview::default();
                    preview.changes.extend(differences.into_iter().map(Into::into));
                    show::plan_markup(
                        Subject::Difference(&format!("{id}, from revision {from} to {to}")),
                        &preview,
                    )
                })
            }
            Self::Plan(id, _) => (site.monitor.plan_waiting(&id).await).map(|mut preview| {
                site.connection.aim_plan(&mut preview);
                show::plan_markup(Subject::Waiting(&id.to_string()), &preview)
            }),
            Self::SyncPlan(id, hash) => match waiting::read(site.monitor.client(), &id).await {
                Ok(Some(mut plan)) if plan.plan_hash.as_ref() == Some(&hash) => {
                    for release in &mut plan.releases {
                        site.connection.aim_plan(&mut release.preview);
                    }
                    Ok(show::stack_plan::markup(&plan))
                }
                Ok(_) => {
                    return Err(format!(
                        "The plan is not stored. To have it made again: trimtab sync now {id}"
                    ));
                }
                Err(error) => Err(error),
            },
        };
        markup.map_err(|error| error.to_string())
    }
}
