//! `trimtab ui`, in a real browser and over plain HTTP.

mod access;
mod commands;
mod node;
mod pages;
mod place;
mod runs;
mod states;
mod syncs;
mod trouble;

use serde_json::{Value, json};
use trimtab_testenv::Process;

use crate::{browser::*, objects::*, world::*};

struct Ui {
    process: Process,
    /// Such as `http://127.0.0.1:8080`.
    origin: String,
    token: String,
}

impl Ui {
    async fn start(w: &World) -> Self {
        Self::of(w.spawn(&w.user, "ui --no-open -n $N")).await
    }

    async fn of(process: Process) -> Self {
        process.printed("/?token=").await.unwrap();
        let output = process.output();
        let (origin, token) = output.lines().find_map(|it| it.split_once("/?token=")).unwrap();
        Self { origin: origin.to_owned(), token: token.to_owned(), process }
    }

    /// The address of a page, with the token.
    fn address(&self, path: &str) -> String {
        let separator = if path.contains('?') { '&' } else { '?' };
        format!("{}{path}{separator}token={}", self.origin, self.token)
    }

    /// Runs `checks` once the page at `path` is live.
    async fn browse(&self, w: &World, path: &str, checks: impl AsyncFnOnce(&Browser)) {
        let checks = async |page: &Browser| {
            page.shows("#link", "Live").await;
            checks(page).await;
        };
        Browser::at(w, &self.address(&w.expand(path)), checks).await;
    }
}

/// Follows a link, and waits until its page is live.
async fn follow(page: &Browser, selector: &str) {
    page.click(selector).await;
    page.shows("#link", "Live").await;
}

/// Runs the first command that is offered under `selector`, as it stands.
async fn run_offered(w: &World, page: &Browser, selector: &str) -> Run {
    let selector = format!("{selector} .command code");
    page.has(&selector).await;
    let line = format!("document.querySelector({}).textContent", Value::from(selector));
    w.shell(page.evaluate(&line).await.as_str().unwrap()).await
}

/// The selector of the element with this id, which may have a slash.
fn by_id(w: &World, id: &str) -> String {
    w.expand(&format!("[id='{id}']"))
}
