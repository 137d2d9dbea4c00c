//! `trimtab ui`, in a real Chromium and over plain HTTP.

mod access;
mod pages;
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
