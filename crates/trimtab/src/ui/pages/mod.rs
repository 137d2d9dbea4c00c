//! The pages, as pure functions of what the monitor knows. `maud` escapes all that is not a literal.

mod graph;
mod history;
mod notices;
mod objects;
mod parts;
mod release;
mod releases;
mod stack;
mod sync;

use axum::http::StatusCode;
pub(super) use history::compared;
use maud::{DOCTYPE, Markup, html};
pub(super) use notices::has_plan;
pub(super) use objects::open_workload;
pub(super) use sync::waiting_plan;
use trimtab_rollout::identity::ReleaseId;

use self::parts::{Tone, notice, text};
use super::{Site, question::Answer, route::Route};

pub(super) struct Content {
    pub(super) status: StatusCode,
    title: String,
    body: Markup,
}

impl Content {
    fn new(title: impl Into<String>, body: Markup) -> Self {
        Self { status: StatusCode::OK, title: title.into(), body }
    }

    /// A page that has nothing to show, and says why.
    fn empty(status: StatusCode, title: &str, why: Markup) -> Self {
        let body =
            html! { div.empty { h1 { (text(title)) } (why) p { a href="/" { "All releases" } } } };
        Self { status, ..Self::new(title, body) }
    }

    fn loading() -> Self {
        Self::new("Loading", html! { div.empty { h1 { "Reading the cluster…" } } })
    }
}

/// The page at `route`. `answer` is what has been read for it alone.
pub(super) fn content(site: &Site, route: &Route, answer: Option<&Answer>) -> Content {
    match route {
        _ if !site.is_loaded() => Content::loading(),
        Route::Releases(filter) => releases::releases(site, filter),
        Route::Stack(name) => stack::stack(site, name),
        Route::Sync(id) => sync::sync(site, id, answer),
        Route::Release(id, focus) => match site.monitor.release(id) {
            Some(Ok(view)) => release::release(site, &view, focus, answer),
            Some(Err(why)) => Content::empty(
                StatusCode::OK,
                &format!("{id} cannot be read"),
                html! { p { (text(why)) } },
            ),
            None => missing(site, id),
        },
        Route::Unknown => Content::empty(StatusCode::NOT_FOUND, "There is no such page", html! {}),
    }
}

fn missing(site: &Site, id: &ReleaseId) -> Content {
    if !site.monitor.follows(id.namespace()) {
        let why = html! { @for limit in site.monitor.limits() { p { (text(limit)) } } };
        return Content::empty(StatusCode::FORBIDDEN, &format!("You may not see {id}"), why);
    }
    let why = html! { p { "It has been deleted, or has not been applied yet. If it appears, this page shows it." } };
    Content::empty(StatusCode::NOT_FOUND, &format!("There is no release {id}"), why)
}

/// The part of a page that the script replaces.
pub(super) fn app(site: &Site, content: &Content) -> Markup {
    let outage = site.monitor.outage();
    html! {
        div #app data-title={ (text(&content.title)) " · trimtab" } data-outage[outage.is_some()] {
            div #outage role="alert" {
                @if let Some(why) = &outage {
                    (notice(Tone::Failing, "The cluster cannot be followed", html! {
                        p { "What is below is what was last known. trimtab keeps trying." }
                        p.muted { (text(why)) }
                    }))
                }
            }
            main #main tabindex="-1" { (content.body) }
        }
    }
}

pub(super) fn document(site: &Site, content: &Content) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" data-link="connecting" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (text(&content.title)) " · trimtab" }
                link rel="icon" href="/icon.svg";
                link rel="stylesheet" href="/app.css";
                script src="/app.js" defer {}
            }
            body {
                a.skip href="#main" { "Skip to the content" }
                header.top {
                    a.brand href="/" { img src="/icon.svg" alt="" width="22" height="22"; "trimtab" }
                    span.cluster { @if let Some(context) = &site.connection.context { "context " (text(context)) } }
                    span #link role="status" { "Not live" }
                }
                div #offline role="alert" hidden {
                    (notice(Tone::Failing, "This page has lost trimtab ui", html! {
                        p { "What is below is out of date. If you have started it again, open the new address that it printed." }
                    }))
                }
                (app(site, content))
            }
        }
    }
}
