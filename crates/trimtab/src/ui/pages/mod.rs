//! The pages, as pure functions of what the monitor knows. `maud` escapes all that is not a literal.

mod history;
mod objects;
mod parts;
mod release;
mod releases;
mod stack;

use axum::http::StatusCode;
pub(super) use history::compared;
use maud::{DOCTYPE, Markup, html};
pub(super) use objects::open_workload;
pub(super) use release::{Details, has_plan, release};
pub(super) use releases::releases;
pub(super) use stack::stack;

use self::parts::{Tone, notice, text};
use super::Site;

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

pub(super) fn unknown() -> Content {
    Content::empty(StatusCode::NOT_FOUND, "There is no such page", html! {})
}

pub(super) fn unreadable(id: &str, why: &str) -> Content {
    Content::empty(StatusCode::OK, &format!("{id} cannot be read"), html! { p { (text(why)) } })
}

pub(super) fn missing(site: &Site, id: &str) -> Content {
    let limits = site.monitor.limits();
    if !limits.is_empty() && !site.monitor.follows(id) {
        let why = html! { @for limit in limits { p { (text(limit)) } } };
        return Content::empty(StatusCode::FORBIDDEN, &format!("You may not see {id}"), why);
    }
    let why = html! { p { "It has been deleted, or has not been applied yet. If it appears, this page shows it." } };
    match site.monitor.is_loaded() {
        true => Content::empty(StatusCode::NOT_FOUND, &format!("There is no release {id}"), why),
        false => Content::loading(),
    }
}

/// The part of a page that the script replaces.
pub(super) fn app(site: &Site, content: &Content) -> Markup {
    let outage = site.monitor.outage();
    html! {
        div #app data-title={ (text(&content.title)) " · trimtab" } data-outage[outage.is_some()] {
            div #outage role="alert" {
                @if let Some(why) = &outage {
                    (notice(Tone::Failing, "The cluster cannot be followed", html! {
                        p { "What is below may be out of date. trimtab keeps trying." }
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
                    span.cluster { "context " (text(&site.cluster)) }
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
