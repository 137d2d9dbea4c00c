//! What the tour leaves to be looked at: a release that is stuck, and one that awaits approval.

use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use trimtab_input::{Input, Package};
use trimtab_release::{Ending, Error, Flags, Releases, Wait};
use trimtab_testenv::SimulatedNode;

use super::{PATIENCE, failing_fast};

const LOG: &str = "checkout 2.0 is starting
reading /etc/checkout/settings
error: the setting PAYMENTS_URL is missing
(This log is simulated.)";

fn deployment(name: &str, image: &str, wave: u8) -> Value {
    let labels = json!({"app": name});
    let mut pod = json!({
        "metadata": {"labels": labels},
        "spec": {"containers": [{"name": name, "image": format!("example.org/bookstore/{name}:{image}")}]},
    });
    if image.ends_with("crashes") {
        pod["metadata"]["annotations"] = json!({SimulatedNode::OUTPUT: LOG});
    }
    let metadata = json!({"name": name, "annotations": {"trimtab.dev/wave": wave.to_string()}});
    let spec = json!({"replicas": 2, "selector": {"matchLabels": labels}, "template": pod});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec})
}

fn package(name: &str, image: &str, rules: Option<&Path>) -> Result<Package> {
    let version = image.split('-').next().unwrap_or(image);
    let data = json!({"currency": "EUR", "version": version});
    let settings =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data});
    let objects =
        [settings, deployment(name, image, 0), deployment(&format!("{name}-worker"), version, 1)];
    let mut input = Input::new();
    input.add_namespace(name);
    input.add_reader(name, objects.map(|object| format!("---\n{object}\n")).concat().as_bytes())?;
    rules.map(|path| input.set_rules(path)).transpose()?;
    Ok(input.package(name, name)?)
}

pub(super) async fn leave(releases: &Releases, folder: &Path) -> Result<()> {
    let apply = async |package: Package, message: &str, mut flags: Flags| {
        flags.message = Some(message.to_owned());
        Box::pin(releases.apply(&package, &flags, Wait::For(PATIENCE), &mut |_| {})).await
    };
    for name in ["checkout", "billing"] {
        apply(package(name, "1.0", None)?, "The first version", Flags::default()).await?;
    }
    let rules = folder.join("approve.yaml");
    std::fs::write(&rules, "mode: Approve\n")?;
    let (ending, _) =
        apply(package("billing", "1.1", Some(&rules))?, "Round to whole cents", Flags::default())
            .await?;
    ensure!(ending == Ending::AwaitingApproval, "billing does not await approval");
    let crashing = package("checkout", "2.0-crashes", None)?;
    let stuck = apply(crashing, "Use the new payment service", failing_fast()).await;
    ensure!(matches!(stuck, Err(Error::Stuck { .. })), "checkout is not stuck: {stuck:?}");
    Ok(())
}
