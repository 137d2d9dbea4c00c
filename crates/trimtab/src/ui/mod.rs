//! `trimtab ui`: pages on loopback that show what the engine's monitor knows.
//!
//! `guard` lets a request in, `route` says which page it is for, and `pages` writes that from the `site`. The same
//! address, asked for as an event stream, sends the page again whenever it changes: see `live`. What only one
//! page needs, such as a diff, is a `question`.

mod connection;
mod guard;
mod live;
mod pages;
mod question;
mod route;
mod site;

use std::{net::Ipv4Addr, num::NonZeroUsize, process::ExitCode, sync::Arc};

use anyhow::{Context, Result};
use axum::{
    Router,
    extract::State,
    http::{HeaderMap, StatusCode, Uri, header},
    middleware,
    response::{IntoResponse, Response},
    routing::get,
};
use tokio::net::TcpListener;
use trimtab_kit::api::{ConnectArgs, limit_in_flight};
use trimtab_release::monitor::Monitor;

use self::{connection::Connection, guard::Guard, live::Page, route::Route, site::Site};
use crate::show;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Browser {
    Open,
    Leave,
}

async fn page(State(site): State<Arc<Site>>, uri: Uri, headers: HeaderMap) -> Response {
    let page = Page::new(site, Route::parse(&uri));
    match headers.get(header::ACCEPT).is_some_and(|accept| accept == "text/event-stream") {
        true => page.stream().into_response(),
        false => page.once().await.into_response(),
    }
}

fn routes(site: Site, guard: Arc<Guard>) -> Router {
    let asset = |type_, text: String| get(([(header::CONTENT_TYPE, type_)], text));
    Router::new()
        .route("/app.css", asset("text/css", [include_str!("app.css"), show::LINES_STYLE].concat()))
        .route("/app.js", asset("text/javascript", include_str!("app.js").to_owned()))
        .route("/login.js", asset("text/javascript", include_str!("login.js").to_owned()))
        .route("/icon.svg", asset("image/svg+xml", include_str!("icon.svg").to_owned()))
        .route("/favicon.ico", get(StatusCode::NO_CONTENT))
        .fallback(get(page))
        .with_state(Arc::new(site))
        .layer(middleware::from_fn_with_state(guard, guard::check))
}

pub(crate) async fn run(
    args: &ConnectArgs,
    max_in_flight: NonZeroUsize,
    port: Option<u16>,
    namespace: Option<&str>,
    browser: Browser,
) -> Result<ExitCode> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port.unwrap_or(0))).await;
    let listener =
        listener.with_context(|| format!("cannot listen on port {}", port.unwrap_or(0)))?;
    let destination = args.destination()?;
    let monitor =
        Monitor::start(limit_in_flight(destination.client().await?, max_in_flight), namespace)
            .await?;
    let site = Site::new(monitor, Connection::new(&args.files(), destination.context()));
    let guard = Arc::new(Guard::new(listener.local_addr()?)?);

    show::note(format_args!(
        "Showing {destination} until Ctrl-C. Whoever has this address can read what you can:"
    ));
    show::line(&guard.address())?;
    if browser == Browser::Open
        && let Err(error) = open::that_detached(guard.address_for_one_use()?)
    {
        show::note(format_args!(
            "No browser could be opened ({error}), so open the address yourself."
        ));
    }
    tokio::select! {
        served = axum::serve(listener, routes(site, guard)).into_future() => served?,
        signal = tokio::signal::ctrl_c() => signal?,
    }
    Ok(ExitCode::SUCCESS)
}
