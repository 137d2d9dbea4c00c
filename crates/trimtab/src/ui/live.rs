//! One open page: what it has read beyond the monitor's cache, and sending it again as it changes.

use std::{convert::Infallible, sync::Arc, time::Duration};

use axum::{
    http::StatusCode,
    response::{
        Html, Sse,
        sse::{Event, KeepAlive},
    },
};
use futures::{FutureExt, Stream, future::BoxFuture, stream};
use maud::Markup;
use tokio::time::{sleep, timeout};
use trimtab_release::{
    Preview,
    monitor::{Inspector, ObjectView, ReleaseView},
};

use super::{
    Site,
    pages::{self, Content, Details},
    route::{Focus, Route, StackName, Tab},
};
use crate::show::{self, Subject};

/// The least time between two versions of a page.
const PACE: Duration = Duration::from_millis(200);
/// How long the first version of a page waits for its reads. A late answer comes with the next
/// version.
const PATIENCE: Duration = Duration::from_millis(500);
/// The time between heartbeats. The page's script takes a stream for dead after missing three.
const HEARTBEAT: Duration = Duration::from_secs(5);

/// A plan or a diff, and all that it depends on.
#[derive(Clone, Debug, PartialEq)]
enum Question {
    Diff(i64, i64),
    Plan(Option<String>, Vec<String>),
}

impl Question {
    fn of(view: &ReleaseView, focus: &Focus) -> Option<Self> {
        let status = &view.status;
        match focus.view.filter(|_| view.has_manifests)? {
            Tab::Diff => pages::compared(status, focus).map(|(from, to)| Self::Diff(from, to)),
            Tab::Plan => pages::has_plan(status)
                .then(|| Self::Plan(status.plan_hash.clone(), status.pending.clone())),
            Tab::History => None,
        }
    }

    async fn answer(self, site: Arc<Site>, id: String) -> Result<Markup, String> {
        let markup = match self {
            Self::Diff(from, to) => site.monitor.diff(&id, from, to).await.map(|differences| {
                let mut preview = Preview::default();
                preview.changes.extend(differences.into_iter().map(Into::into));
                show::plan_markup(
                    Subject::Difference(&format!("{id}, from revision {from} to {to}")),
                    &preview,
                )
            }),
            Self::Plan(..) => Box::pin(site.monitor.plan_waiting(&id))
                .await
                .map(|preview| show::plan_markup(Subject::Waiting(&id), &preview)),
        };
        markup.map_err(|error| error.to_string())
    }
}

enum Review {
    Reading(BoxFuture<'static, Result<Markup, String>>),
    Read(Result<Markup, String>),
}

/// What the monitor knows for a release's page: all that the page is made from, but its own reads.
struct Facts {
    view: ReleaseView,
    outage: Option<String>,
}

impl Facts {
    /// `None` unless the route is to a release that can be read.
    fn of(site: &Site, route: &Route) -> Option<Self> {
        let Route::Release(id, _) = route else { return None };
        Some(Self { view: site.monitor.release(id)?.ok()?, outage: site.monitor.outage() })
    }

    fn is_same(&self, other: &Self) -> bool {
        let (old, new) = (&self.view, &other.view);
        let stack = |view: &ReleaseView| view.stack.as_ref().map(StackName::of);
        let has_same_objects = match (old.objects(), new.objects()) {
            (Some(old), Some(new)) => old.iter().map(object_facts).eq(new.iter().map(object_facts)),
            (old, new) => old.is_none() && new.is_none(),
        };
        self.outage == other.outage
            && (&old.status, &old.basis, old.has_manifests)
                == (&new.status, &new.basis, new.has_manifests)
            && stack(old) == stack(new)
            && has_same_objects
    }
}

fn object_facts(object: &ObjectView) -> impl PartialEq {
    let ObjectView {
        name,
        phase,
        is_present,
        is_synced,
        standing,
        message,
        drift,
        held,
        is_workload,
    } = object;
    (name, phase, is_present, is_synced, standing, message, drift, held, is_workload)
}

pub(super) struct Page {
    site: Arc<Site>,
    route: Route,
    inspector: Option<Inspector>,
    review: Option<(Question, Review)>,
}

impl Page {
    pub(super) fn new(site: Arc<Site>, route: Route) -> Self {
        let inspector = match &route {
            Route::Release(id, Focus { view: None, .. }) => site.monitor.inspector(id),
            _ => None,
        };
        Self { site, route, inspector, review: None }
    }

    /// The page, made from what is at hand, with no request.
    fn content(&mut self) -> Content {
        let site = &*self.site;
        match &self.route {
            Route::Releases(filter) => pages::releases(site, filter),
            Route::Stack(name) => pages::stack(site, name),
            Route::Unknown => pages::unknown(),
            Route::Release(id, focus) => match site.monitor.release(id) {
                Some(Ok(view)) => {
                    self.inspector.iter_mut().for_each(|inspector| inspector.narrow(&view));
                    let question = Question::of(&view, focus);
                    let review = match &self.review {
                        Some((asked, Review::Read(review))) if Some(asked) == question.as_ref() => {
                            Some(review)
                        }
                        _ => None,
                    };
                    pages::release(
                        site,
                        &view,
                        focus,
                        Details { inspector: self.inspector.as_ref(), review },
                    )
                }
                Some(Err(why)) => pages::unreadable(id, &why),
                None => pages::missing(site, id),
            },
        }
    }

    /// Waits until something has to be read, and reads it. `None` at once if nothing ever will.
    async fn read(&mut self) -> Option<()> {
        let Route::Release(id, focus) = &self.route else { return None };
        let view = self.site.monitor.release(id)?.ok()?;
        if let Some(inspector) = &mut self.inspector {
            inspector
                .look(&view, pages::open_workload(&view, focus).map(|workload| &workload.name))
                .await;
            return Some(());
        }
        let question = Question::of(&view, focus)?;
        self.review.take_if(|(asked, _)| *asked != question);
        let answer = || question.clone().answer(Arc::clone(&self.site), id.clone()).boxed();
        let (_, review) =
            self.review.get_or_insert_with(|| (question.clone(), Review::Reading(answer())));
        let Review::Reading(reading) = review else { return None };
        *review = Review::Read(reading.await);
        Some(())
    }

    pub(super) async fn once(mut self) -> (StatusCode, Html<String>) {
        let (site, mut changes) = (Arc::clone(&self.site), self.site.monitor.changes());
        drop(timeout(PATIENCE, changes.wait_for(|()| site.monitor.is_loaded())).await);
        _ = timeout(PATIENCE, self.read()).await;
        let content = self.content();
        (content.status, Html(pages::document(&site, &content).into_string()))
    }

    /// The page as it is, and again whenever that differs.
    pub(super) fn stream(self) -> Sse<impl Stream<Item = Result<Event, Infallible>>> {
        let (sender, receiver) = tokio::sync::mpsc::channel(1);
        tokio::spawn(async move {
            tokio::select! {
                () = sender.closed() => {}
                _ = self.follow(&sender) => {}
            }
        });
        let events = stream::unfold(receiver, async |mut receiver| {
            // As JSON it is one line, whatever line breaks the cluster's text has.
            let page: String = receiver.recv().await?;
            Some((Ok(Event::default().data(serde_json::Value::from(page).to_string())), receiver))
        });
        Sse::new(events).keep_alive(
            KeepAlive::new().interval(HEARTBEAT).event(Event::default().event("beat").data("-")),
        )
    }

    async fn follow(mut self, pages: &tokio::sync::mpsc::Sender<String>) -> Option<()> {
        let site = Arc::clone(&self.site);
        let (mut changes, mut last) = (site.monitor.changes(), String::new());
        // So that the first version says no less than the page that it replaces.
        _ = timeout(PATIENCE, self.read()).await;
        loop {
            changes.mark_unchanged();
            let (route, shown) = (self.route.clone(), Facts::of(&site, &self.route));
            let page = pages::app(&site, &self.content()).into_string();
            if page != last {
                pages.send(page.clone()).await.ok()?;
                last = page;
            }
            // A read goes on through changes that leave this page's facts as they are, such as those
            // of other releases.
            let changed = async {
                loop {
                    sleep(PACE).await;
                    changes.changed().await.ok()?;
                    let is_same = shown.as_ref().is_some_and(|shown| {
                        Facts::of(&site, &route).is_some_and(|now| now.is_same(shown))
                    });
                    if !is_same {
                        return Some(());
                    }
                }
            };
            tokio::select! {
                Some(()) = self.read() => {}
                changed = changed => changed?,
            }
        }
    }
}
