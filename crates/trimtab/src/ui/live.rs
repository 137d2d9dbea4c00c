//! One open page, and sending it again as it changes.

use std::{convert::Infallible, future::pending, sync::Arc, time::Duration};

use axum::{
    http::StatusCode,
    response::{
        Html, Sse,
        sse::{Event, KeepAlive},
    },
};
use futures::{
    Stream, StreamExt,
    stream::{self, BoxStream, Fuse},
};
use tokio::time::{sleep, timeout};

use super::{
    Site,
    pages::{self, Content},
    question::{Answer, Question},
    route::Route,
};

/// The least time between two versions of a page.
const PACE: Duration = Duration::from_millis(200);
/// How long the first version of a page waits for its reads. A late answer comes with the next
/// version.
const PATIENCE: Duration = Duration::from_millis(500);
/// The time between heartbeats. The page's script takes a stream for dead after missing three.
const HEARTBEAT: Duration = Duration::from_secs(5);

/// A question that has been asked. Its read goes on through changes that leave the question as it is.
struct Inquiry {
    question: Question,
    answers: Fuse<BoxStream<'static, Answer>>,
    latest: Option<Answer>,
}

pub(super) struct Page {
    site: Arc<Site>,
    route: Route,
    inquiry: Option<Inquiry>,
}

impl Page {
    pub(super) fn new(site: Arc<Site>, route: Route) -> Self {
        site.monitor.look_for_kinds();
        Self { site, route, inquiry: None }
    }

    /// Drops an answer that is out of date, and asks what the page needs now.
    fn ask(&mut self) {
        let question = Question::of(&self.site, &self.route);
        if question.as_ref() != self.inquiry.as_ref().map(|inquiry| &inquiry.question) {
            self.inquiry = question.map(|question| Inquiry {
                answers: question.clone().ask(Arc::clone(&self.site)).fuse(),
                question,
                latest: None,
            });
        }
    }

    /// Waits for the next answer, which may be for ever. Dropping the future loses none.
    async fn answered(&mut self) {
        let Some(inquiry) = &mut self.inquiry else { return pending().await };
        match inquiry.answers.next().await {
            Some(answer) => inquiry.latest = Some(answer),
            None => pending().await,
        }
    }

    /// Gives the first version of a page a moment to be whole.
    async fn prepare(&mut self) {
        let mut changes = self.site.monitor.changes();
        drop(timeout(PATIENCE, changes.wait_for(|()| self.site.is_loaded())).await);
        self.ask();
        if self.inquiry.is_some() {
            _ = timeout(PATIENCE, self.answered()).await;
        }
    }

    /// The page, made from what is at hand, with no request.
    fn content(&mut self) -> Content {
        self.ask();
        let answer = self.inquiry.as_ref().and_then(|inquiry| inquiry.latest.as_ref());
        pages::content(&self.site, &self.route, answer)
    }

    pub(super) async fn once(mut self) -> (StatusCode, Html<String>) {
        self.prepare().await;
        let content = self.content();
        (content.status, Html(pages::document(&self.site, &content).into_string()))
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
        let (mut changes, mut last) = (self.site.monitor.changes(), String::new());
        // So that the first version says no less than the page that it replaces.
        self.prepare().await;
        loop {
            changes.mark_unchanged();
            let content = self.content();
            let page = pages::app(&self.site, &content).into_string();
            if page != last {
                pages.send(page.clone()).await.ok()?;
                last = page;
            }
            let changed = async {
                sleep(PACE).await;
                changes.changed().await
            };
            tokio::select! {
                () = self.answered() => {}
                changed = changed => changed.ok()?,
            }
        }
    }
}
