//! Moving a release over from Helm.

use base64::{Engine, engine::general_purpose::STANDARD};
use k8s_openapi::api::core::v1::Secret;
use kube::Client;
use serde_json::{Value, json};
use trimtab_kit::api::{self, Collection, Query, RawObject};

use super::{ALL_RECORDS, Doing, Ending, Error, Flags, Listener, Progress, Releases, Status, Wait};
use crate::{bundle, input::Input, json::Fields};

/// The metadata of each revision that Helm keeps of a release, in its default storage.
pub(super) async fn records(
    client: &Client,
    namespace: &str,
    name: &str,
) -> Result<Vec<RawObject>, api::Error> {
    let query =
        Query::new(Collection::of::<Secret>(Some(namespace))).labels("owner=helm").metadata_only();
    let (records, _) = query.list(client).await?;
    Ok(records.into_iter().filter(|it| label(it, "name") == name).collect())
}

fn label<'a>(record: &'a RawObject, key: &str) -> &'a str {
    record.head().labels.get(key).map_or("", String::as_str)
}

/// Helm stores gzipped JSON, in base64 of its own beneath the Secret's.
fn decode(secret: &Secret) -> Option<Value> {
    let packed = STANDARD.decode(&secret.data.as_ref()?.get("release")?.0).ok()?;
    serde_json::from_slice(&bundle::unpack(&packed).ok()?).ok()
}

/// The stored manifest, with the chart's CRDs, which Helm leaves out of it.
fn manifests(release: &Value) -> String {
    let mut text = release.text("manifest").to_owned();
    for file in release.items("chart.files") {
        let name = file.text("name");
        if name.starts_with("crds/")
            && [".yaml", ".yml", ".json"].iter().any(|it| name.ends_with(it))
        {
            let content = STANDARD.decode(file.text("data")).unwrap_or_default();
            text +=
                &format!("\n---\n# Source: chart/{name}\n{}", String::from_utf8_lossy(&content));
        }
    }
    text
}

impl Releases {
    /// Makes the manifest that Helm last deployed revision 1 of the release `name`. Once that has
    /// rolled out, Helm's records are deleted, so that `helm uninstall` can do no harm.
    pub async fn import_helm(
        &self,
        release: &str,
        namespace: &str,
        name: &str,
        flags: &Flags,
        timeout: std::time::Duration,
        listen: Listener<'_>,
    ) -> Result<(Ending, Status), Error> {
        let secrets = Collection::of::<Secret>(Some(namespace));
        let refuse = |why| Error::Refused(vec![why]);
        let mut stored =
            records(&self.client, namespace, release).await.doing("read Helm's records")?;
        stored.sort_by_key(|it| label(it, "version").parse::<u64>().unwrap_or(0));
        let latest = stored.last().ok_or_else(|| {
            Error::NotFound(format!("Helm has no release {release} in the namespace {namespace}"))
        })?;
        if label(latest, "status") != "deployed" {
            let status = label(latest, "status");
            return Err(refuse(format!(
                "Helm's latest revision of {release} is {status}, so its objects may not match any manifest. Finish it, or `helm rollback`, first"
            )));
        }
        let secret =
            secrets.get(&latest.head().name).send(&self.client).await.and_then(|it| it.json());
        let record = decode(&secret.doing("read Helm's record")?).ok_or_else(|| {
            refuse(format!("Helm's record {} cannot be decoded", latest.head().name))
        })?;
        let mut input = Input::new();
        input.add_rendered(
            &format!("Helm's manifest of {release}"),
            manifests(&record).as_bytes(),
        )?;
        let package = input.package(name, namespace)?;
        for it in package.warnings() {
            listen(Progress::Warning(it));
        }

        let session = self.open(name, ALL_RECORDS).await?;
        if session.records()?.deployment.is_some_and(|it| it.hash != package.template.hash()) {
            return Err(refuse(format!(
                "trimtab has another release named {name}. Choose a name with --name"
            )));
        }
        let chart = format!(
            "{} {}",
            record.text("chart.metadata.name"),
            record.text("chart.metadata.version")
        );
        let message = flags.message.clone().or(Some(format!("imported from Helm: {chart}")));
        // The objects run already, so an unhealthy one is no reason to leave the rest with Helm.
        let flags = Flags {
            adopt: true,
            skip_gates: true,
            rollback_on_failure: false,
            message,
            ..flags.clone()
        };
        let mut quiet = |progress: Progress<'_>| match progress {
            Progress::Warning(text) if text.starts_with(STILL_RECORDED) => {}
            progress => listen(progress),
        };
        let outcome =
            self.roll_out(session, &package, &flags, Wait::For(timeout), &mut quiet).await?;
        for record in &stored {
            let options = json!({"preconditions": {"uid": record.head().uid}});
            secrets
                .delete(&record.head().name, &options)
                .send_opt(&self.client)
                .await
                .doing("retire Helm's record")?;
        }
        Ok(outcome)
    }
}

/// How the warning of an adoption from Helm starts.
pub(super) const STILL_RECORDED: &str = "Helm still has a record";
