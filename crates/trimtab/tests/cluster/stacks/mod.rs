//! Stacks: many releases from one file.

mod adoption;
mod environments;
mod from_argocd;
mod from_flux;
mod import;
mod kills;
mod members;
mod moves;
mod order;
mod patches;
mod plans;
mod planted;
mod renames;
mod secrets;
mod turns;
mod values;
mod versions;

use serde_json::{Value, json};

use crate::{objects::*, world::*};

/// The name of one of the stack's releases, in the test's scope.
fn id(w: &World, name: &str) -> String {
    w.expand(&format!("$N{}{name}", w.by_scope("-", "/")))
}

pub(crate) fn release(w: &World, name: &str, objects: &[Value], needs: &[&str]) -> Value {
    let needs = Vec::from_iter(needs.iter().map(|need| id(w, need)));
    json!({"name": id(w, name), "files": [w.manifests(objects)], "needs": needs})
}

/// A release of one ConfigMap, which has its name.
pub(crate) fn simple(w: &World, name: &str, needs: &[&str]) -> Value {
    release(w, name, &[config(name, "1")], needs)
}

/// A release of the chart that `charts::chart` writes.
pub(crate) fn of_chart(w: &World, name: &str, needs: &[&str]) -> Value {
    release(w, name, &[], needs).with("files", json!([])).with("helm.chart", "./chart")
}

fn file(releases: &[Value]) -> Value {
    json!({"name": "$N", "defaults": {"namespace": "$N", "timeout": "90s"}, "releases": releases})
}

pub(crate) fn write(w: &World, releases: &[Value]) {
    w.file("trimtab.yaml", &file(releases).to_string());
}

pub(crate) async fn apply(w: &World, releases: &[Value], flags: &str) -> Run {
    write(w, releases);
    w.trimtab(&format!("stack apply {flags}")).await
}

/// What `-o json` has printed, as `name=Outcome …` in the order of the names.
fn outcomes(w: &World, run: &Run) -> String {
    let printed: Value = serde_json::from_str(&run.stdout).expect(&run.stderr);
    let one =
        |it: &Value| format!("{}={}", &it.text("name")[w.name.len() + 1..], it.text("outcome"));
    let mut all = Vec::from_iter(printed.items("releases").iter().map(one));
    all.sort();
    all.join(" ")
}
