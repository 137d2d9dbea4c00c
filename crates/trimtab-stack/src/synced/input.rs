//! The digest of a release's input. It is a stored format: a release whose digest changes is rendered again, and a
//! chart that draws random values then rolls out.
//!
//! It leaves out all that does not reach the release's package, such as its name, its needs and its time-out, and
//! the versions of trimtab and Helm.

use std::sync::Arc;

use serde_json::{Value, json};
use trimtab_input as input;
use trimtab_input::{Input, fingerprint};
use trimtab_object::digest::Digest;
use trimtab_release::Error;

use crate::{
    Stack, manifests,
    model::{Rules, StackRelease},
    packaging::all_or_refused,
    schedule,
    scope::Scope,
    values,
};

/// All of the input that is in files, but for the chart.
fn beside_chart(entry: &StackRelease, scope: &Scope) -> Result<Value, input::Error> {
    entry.refuse_todo()?;
    let documents = |paths: &[std::path::PathBuf]| {
        paths.iter().map(|path| fingerprint::of_documents(path)).collect::<Result<Vec<_>, _>>()
    };
    let kustomization =
        |folder: &std::path::PathBuf| fingerprint::of_kustomization(folder, &scope.bounds(entry));
    let mut patches = Vec::new();
    for written in &entry.patches {
        let all = manifests::patches(scope, written)?.into_iter();
        patches.extend(all.map(|patch| json!([patch.target, patch.options, patch.content])));
    }
    let rules = match &entry.rules {
        Some(Rules::File(path)) => Input::rules_in(path)?,
        Some(Rules::Inline { document, .. }) => document.clone(),
        None => json!({}),
    };
    Ok(json!({
        "namespace": entry.namespace,
        "createNamespace": entry.creates_namespace,
        "account": entry.account,
        "helmRelease": entry.helm_release,
        "skipCrds": entry.chart.as_ref().map(|chart| chart.skip_crds),
        "values": values::written(entry, scope)?,
        "secrets": documents(&entry.values.secrets)?,
        "files": documents(&entry.files)?,
        "kustomize": entry.kustomize.as_ref().map(kustomization).transpose()?,
        "patches": patches,
        "rules": rules,
    }))
}

async fn of_release(stack: &Stack, entry: &StackRelease) -> Result<String, input::Error> {
    let (owned, scope) = (entry.clone(), Arc::clone(&stack.scope));
    let digest = move || Ok(Digest::of_json(&beside_chart(&owned, &scope)?).to_string());
    let rest: Result<String, input::Error> = tokio::task::spawn_blocking(digest)
        .await
        .map_err(|error| input::Error(error.to_string()))?;
    let chart = match &entry.chart {
        Some(chart) => Some(stack.library.fingerprint(chart, &stack.scope.bounds(entry)).await),
        None => None,
    };
    Ok(Digest::of_json(&(rest?, chart.transpose().map_err(input::Error)?)).to_string())
}

/// The digest of each release's input, but for what `valuesFrom` reads.
pub(super) async fn of_files(
    stack: &Stack,
    entries: &[&StackRelease],
) -> Result<Vec<String>, Error> {
    let mut digests = Vec::new();
    for entry in entries {
        digests.push(async move {
            let digest = of_release(stack, entry).await;
            digest.map_err(|why| {
                Error::Refused(vec![format!("{}: {}: {why}", entry.place, entry.id)])
            })
        });
    }
    all_or_refused(schedule::each(digests).await)
}

/// Whether `input` was made of these files, whatever `valuesFrom` gave.
pub(super) fn is_of_files(input: &str, files: &str) -> bool {
    input.split('.').next() == Some(files)
}

/// The digest of all of a release's input.
pub(super) fn with_values<'a>(files: &str, texts: impl Iterator<Item = &'a str>) -> String {
    format!("{files}.{}", Digest::of_json(&(files, Vec::from_iter(texts))))
}

/// If this fails, an upgrade of trimtab would render every synced release again.
#[tokio::test]
async fn the_digest_of_an_input_never_changes() {
    let folder = tempfile::tempdir().unwrap();
    let release = "{name: web, namespace: shop, files: [all.yaml], rules: {keepGenerated: true},
        patches: [{patch: {kind: Secret}}], helm: {chart: ./chart, values: [{a: 1}], set: {b: c}}}";
    for (name, text) in [
        ("trimtab.yaml", &*format!("{{name: shop, releases: [{release}]}}")),
        ("all.yaml", "{apiVersion: v1, kind: Secret, metadata: {name: web}}"),
        ("chart/Chart.yaml", "{apiVersion: v2, name: web, version: 1.0.0}"),
    ] {
        std::fs::create_dir_all(folder.path().join("chart")).unwrap();
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    let stack = crate::StackFile::read(&folder.path().join("trimtab.yaml"), &[], None)
        .unwrap()
        .stack(None)
        .unwrap();
    let files = of_release(&stack, &stack.entries[0]).await.unwrap();
    assert_eq!(
        with_values(&files, ["text"].into_iter()),
        "2tbpjhuaq6vd6tflv38fvt4j90spm6bdbwm8a2uiq9lb.1416yrapm6haa5rkztyik1adit7ffg079dx2h61i59oh"
    );
}
