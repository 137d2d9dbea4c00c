//! The records that Helm keeps of its own releases.

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use k8s_openapi::api::core::v1::Secret;
use kube::Client;
use serde_json::Value;
use trimtab_client::{
    api,
    api::{Collection, Query, RawObject},
};
use trimtab_input::{
    Input,
    details::Details,
    helm::{RecordedValues, Release, Revision},
};
use trimtab_object::{json::Fields, manifest::Occasion};
use trimtab_rollout::{
    api::{ChartSource, RecordLabels},
    bundle,
};

use crate::call::{Doing, Error};

/// Whose a record is, by its label `owner`.
#[derive(Clone, Copy)]
pub(crate) enum Owner {
    Helm,
    /// It is the copy of a record that has been retired.
    Trimtab,
}

impl Owner {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Helm => "helm",
            Self::Trimtab => "trimtab",
        }
    }
}

/// A label of one of Helm's records, such as `name`, `version` or `status`. It is empty if missing.
fn label<'a>(record: &'a RawObject, key: &str) -> &'a str {
    record.head().labels.get(key).map_or("", String::as_str)
}

fn number_of(record: &RawObject) -> i64 {
    label(record, "version").parse().unwrap_or(0)
}

async fn list(
    client: &Client,
    namespace: Option<&str>,
    owner: Owner,
) -> Result<Vec<RawObject>, api::Error> {
    let selector = format!("owner={}", owner.as_str());
    let query = Query::new(Collection::of::<Secret>(namespace)).labels(&selector).metadata_only();
    let (mut records, _) = query.list(client).await?;
    records.sort_by_key(number_of);
    Ok(records)
}

/// The metadata of each revision that Helm keeps of one release, in its default storage.
pub struct HelmHistory {
    pub namespace: String,
    pub name: String,
    /// The latest is last.
    pub(crate) records: Vec<RawObject>,
}

impl HelmHistory {
    /// What `helm --labels` has put on the latest record.
    pub fn own_labels(&self) -> RecordLabels {
        const HELMS: [&str; 6] = ["name", "owner", "status", "version", "createdAt", "modifiedAt"];
        let labels =
            self.records.last().into_iter().flat_map(|record| record.head().labels.clone());
        labels.filter(|(key, _)| !HELMS.contains(&key.as_str())).collect()
    }
    pub(crate) async fn read(
        client: &Client,
        namespace: &str,
        name: &str,
        owner: Owner,
    ) -> Result<Self, Error> {
        let mut records =
            list(client, Some(namespace), owner).await.doing("read Helm's records")?;
        records.retain(|record| label(record, "name") == name);
        Ok(Self { namespace: namespace.to_owned(), name: name.to_owned(), records })
    }

    /// Those of the releases that Helm has installed, in one namespace or in all.
    pub async fn all(client: &Client, namespace: Option<&str>) -> Result<Vec<Self>, Error> {
        let mut by_release = BTreeMap::<_, Vec<_>>::new();
        for record in list(client, namespace, Owner::Helm).await.doing("read Helm's records")? {
            let namespace = record.head().namespace.clone().unwrap_or_default();
            by_release
                .entry((namespace, label(&record, "name").to_owned()))
                .or_default()
                .push(record);
        }
        let all = by_release.into_iter().map(|((namespace, name), records)| Self {
            namespace,
            name,
            records,
        });
        Ok(all.filter(Self::is_installed).collect())
    }

    /// Leaves out what came after this revision.
    pub(crate) fn keep_revision(&mut self, number: i64) {
        self.records.retain(|record| number_of(record) <= number);
    }

    pub(crate) fn latest_number(&self) -> Option<i64> {
        self.records.last().map(number_of)
    }

    fn status(&self) -> Option<&str> {
        self.records.last().map(|latest| label(latest, "status"))
    }

    /// `helm uninstall --keep-history` leaves records of a release that is gone.
    pub(crate) fn is_installed(&self) -> bool {
        self.status().is_some_and(|status| status != "uninstalled")
    }

    /// Why the release cannot be taken over as it is.
    pub fn obstacle(&self) -> Option<String> {
        let (name, status) = (&self.name, self.status().filter(|status| *status != "deployed")?);
        Some(format!(
            "Helm's latest revision of {name} is {status}, so its objects may not match any manifest. First have `helm upgrade` or `helm rollback` succeed"
        ))
    }

    /// Helm stores gzipped JSON, in base64 of its own beneath the Secret's.
    async fn decode(&self, client: &Client, record: &RawObject) -> Result<Value, Error> {
        let name = &record.head().name;
        let reply = Collection::of::<Secret>(Some(&self.namespace)).get(name).send(client).await;
        let secret = reply.and_then(|reply| reply.json::<Secret>()).doing("read Helm's record")?;
        let decode = || {
            let packed = STANDARD.decode(&secret.data.as_ref()?.get("release")?.0).ok()?;
            serde_json::from_slice(&bundle::unpack(&packed).ok()?).ok()
        };
        decode()
            .ok_or_else(|| Error::Refused(vec![format!("Helm's record {name} cannot be decoded")]))
    }

    /// The latest revision, whatever its status.
    pub async fn latest(&self, client: &Client) -> Result<HelmRelease, Error> {
        let Self { namespace, name, records } = self;
        let latest = records.last().ok_or_else(|| {
            Error::NotFound(format!("Helm has no release {name} in the namespace {namespace}"))
        })?;
        let (record, number) = (self.decode(client, latest).await?, number_of(latest));
        // A rollback renders nothing, and has the manifests of the revision that it went back to.
        let (mut origin, mut description) = (number, record.text("info.description").to_owned());
        while let Some(earlier) = rollback_target(&description).filter(|earlier| *earlier < origin)
        {
            origin = earlier;
            let Some(earlier) = records.iter().find(|record| number_of(record) == origin) else {
                break;
            };
            description = self.decode(client, earlier).await?.text("info.description").to_owned();
        }
        let is_install = origin <= 1 || description == "Install complete";
        let rendered_as = if is_install { Revision::FIRST } else { Revision::upgrade(origin) };
        Ok(HelmRelease {
            namespace: namespace.clone(),
            name: name.clone(),
            number,
            rendered_as,
            record,
        })
    }

    /// The latest revision, unless there is an [obstacle](Self::obstacle).
    pub(crate) async fn deployed(&self, client: &Client) -> Result<HelmRelease, Error> {
        match self.obstacle() {
            Some(why) => Err(Error::Refused(vec![why])),
            None => self.latest(client).await,
        }
    }
}

fn rollback_target(description: &str) -> Option<i64> {
    description.strip_prefix("Rollback to ")?.parse().ok()
}

/// Which of a record's hooks are taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum WhichHooks {
    All,
    /// Those for a deletion and for tests. The others have run.
    Later,
}

/// One revision of a release of Helm's. It has the values of Secrets.
pub struct HelmRelease {
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) number: i64,
    pub(crate) rendered_as: Revision,
    record: Value,
}

impl HelmRelease {
    pub fn chart(&self) -> ChartSource {
        let text = |field| self.record["chart"]["metadata"].text(field).to_owned();
        ChartSource {
            chart: text("name"),
            version: text("version"),
            app_version: text("appVersion"),
        }
    }

    /// The values that it was given.
    pub fn values(&self) -> Value {
        self.record["config"].as_object().cloned().unwrap_or_default().into()
    }

    /// What its manifests show of those values.
    pub async fn examine_values(&self) -> RecordedValues {
        let hooks = self.record.items("hooks").iter().map(|hook| hook.text("manifest"));
        let manifests =
            Vec::from_iter([self.record.text("manifest")].into_iter().chain(hooks)).join("\n---\n");
        let release =
            Release { name: &self.name, namespace: &self.namespace, revision: self.rendered_as };
        RecordedValues::find(&self.record, release, &manifests).await
    }

    /// Adds its manifests to `input`. A chart's `crds/` are no part of them: Helm never upgrades those, so the live
    /// ones are often newer than the chart's.
    pub(crate) fn add_to(&self, mut input: Input, hooks: WhichHooks) -> Result<Input, Error> {
        input.add_rendered(
            &format!("Helm's manifest of {}", self.name),
            self.record.text("manifest").as_bytes(),
        )?;
        for hook in self.record.items("hooks") {
            let (source, manifest) =
                (format!("Helm's hook {}", hook.text("path")), hook.text("manifest"));
            let is_later =
                |event: &Value| Occasion::ALL.iter().any(|occasion| event == occasion.as_str());
            match hooks {
                WhichHooks::All => input.add_reader(&source, format!("{manifest}\n").as_bytes())?,
                WhichHooks::Later if hook.items("events").iter().any(is_later) => {
                    input.add_later_hook(&source, manifest)?
                }
                WhichHooks::Later => {}
            }
        }
        // Flux adds these after the chart has been rendered.
        input.remove_labels(&trimtab_object::live::tracking::OF_HELM_RELEASE);
        input.chart = Some(self.chart());
        input.details = Some(self.details());
        Ok(input)
    }

    pub(crate) fn details(&self) -> Details {
        Details {
            release: self.name.clone(),
            revision: Some(self.rendered_as),
            values: self.values(),
            notes: self.record.text("info.notes").to_owned(),
            ..Details::default()
        }
    }
}
