//! A headless browser for the tests and the benchmark. It is Chromium, which needs `chromedriver` on the PATH, or
//! with `TRIMTAB_BROWSER=firefox` Firefox, which needs `geckodriver`.

use std::{net::TcpListener, path::Path, process::Command};

use anyhow::{Context, Result, bail};
use fantoccini::{Client, ClientBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use serde_json::{Value, json};
use trimtab_testenv::Process;

/// Only catches a hang.
const PATIENCE_MS: u32 = 90_000;

struct Driver {
    program: &'static str,
    /// What it prints once it listens.
    greeting: &'static str,
    capabilities: Value,
}

/// It reaches nothing but loopback.
fn chromium(folder: &Path) -> Driver {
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
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
        "--window-size=1280,800",
        &profile,
    ];
    // Chromium does not start as root with its sandbox.
    args.extend(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
    Driver {
        program: "chromedriver",
        greeting: "started successfully",
        capabilities: json!({"goog:chromeOptions": {"args": args}}),
    }
}

/// No flag keeps it to loopback, so run it in a network namespace.
fn firefox() -> Driver {
    let args = ["--headless", "--width=1280", "--height=800"];
    Driver {
        program: "geckodriver",
        greeting: "Listening on",
        capabilities: json!({"moz:firefoxOptions": {"args": args}}),
    }
}

pub(crate) async fn start(folder: &Path) -> Result<(Process, Client)> {
    let Driver { program, greeting, mut capabilities } =
        match std::env::var("TRIMTAB_BROWSER").as_deref() {
            Err(_) | Ok("chromium") => chromium(folder),
            Ok("firefox") => firefox(),
            Ok(other) => bail!("TRIMTAB_BROWSER is {other}, and must be chromium or firefox"),
        };
    let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
    let mut command = Command::new(program);
    command.arg(format!("--port={port}"));
    let driver = Process::spawn(&command, &folder.join("driver.log"));
    let driver = driver.with_context(|| format!("{program} is needed"))?;
    driver.printed(greeting).await?;
    capabilities["timeouts"] = json!({"script": PATIENCE_MS});
    let mut builder = ClientBuilder::new(HttpConnector::new());
    builder.capabilities(serde_json::from_value(capabilities)?);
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
