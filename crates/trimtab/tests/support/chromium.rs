//! A headless Chromium that reaches nothing but loopback, for the tests and the benchmark. It needs
//! `chromedriver` on the PATH.

use std::{net::TcpListener, path::Path, process::Command};

use anyhow::{Context, Result};
use fantoccini::{Client, ClientBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use serde_json::json;
use trimtab_testenv::Process;

/// Only catches a hang.
const PATIENCE_MS: u32 = 90_000;

pub(crate) async fn start(folder: &Path) -> Result<(Process, Client)> {
    let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
    let mut command = Command::new("chromedriver");
    command.arg(format!("--port={port}"));
    let driver = Process::spawn(&command, &folder.join("chromedriver.log"));
    let driver = driver.context("chromedriver is needed")?;
    driver.printed("started successfully").await?;
    let profile = format!("--user-data-dir={}", folder.join("profile").display());
    let mut args = vec![
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        "--window-size=1280,800",
        &profile,
    ];
    // Chromium does not start as root with its sandbox.
    args.extend(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
    let wanted = json!({"goog:chromeOptions": {"args": args}, "timeouts": {"script": PATIENCE_MS}});
    let mut builder = ClientBuilder::new(HttpConnector::new());
    builder.capabilities(serde_json::from_value(wanted)?);
    Ok((driver, builder.connect(&format!("http://127.0.0.1:{port}")).await?))
}

/// Waits until the page has changed so that `expression` is true.
pub(crate) async fn until(client: &Client, expression: &str) -> Result<()> {
    let script = format!(
        "const look = () => {{ if ({expression}) {{ observer.disconnect(); arguments[0](); }} }};
        const observer = new MutationObserver(look);
        observer.observe(document, {{subtree: true, childList: true, attributes: true, characterData: true}});
        look();"
    );
    Ok(client.execute_async(&script, Vec::new()).await.map(drop)?)
}
