//! Deleting Helm's records of a release that trimtab has taken over, so that `helm uninstall` can do no
//! harm.

use k8s_openapi::api::core::v1::Secret;
use kube::Client;
use serde::{Deserialize, Serialize};
use serde_json::json;
use trimtab_client::api::{Collection, RawObject};
use trimtab_input::Package;
use trimtab_object::some_of;
use trimtab_plan::{Gate, Hold, Op, Plan};
use trimtab_rollout::planner::Verb;

use crate::{
    call::{Doing, Error, Flags},
    releases::Releases,
    session::ALL_RECORDS,
    stored::helm,
    survey,
};

/// Helm's records of one release, as a plan has found them. A stored format, in saved plans.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HelmRecords {
    pub namespace: String,
    pub release: String,
    /// The name and the uid of each Secret. They are deleted in this order, and the latest is last, so
    /// that an import which is cut off still finds it.
    pub secrets: Vec<(String, String)>,
}

impl HelmRecords {
    /// `records` are in the order of Helm's revisions.
    pub(crate) fn new(namespace: &str, release: &str, records: &[RawObject]) -> Self {
        let secrets =
            records.iter().map(|record| (record.head().name.clone(), record.head().uid.clone()));
        Self {
            namespace: namespace.to_owned(),
            release: release.to_owned(),
            secrets: secrets.collect(),
        }
    }

    async fn read(client: &Client, namespace: &str, release: &str) -> Result<Self, Error> {
        let records =
            helm::records(client, namespace, release).await.doing("read Helm's records")?;
        Ok(Self::new(namespace, release, &records))
    }

    /// The step as a plan shows it.
    pub fn describe(&self) -> String {
        let Self { namespace, release, secrets } = self;
        let names = Vec::from_iter(secrets.iter().map(|(name, _)| name));
        format!(
            "delete Helm's records of {release} in {namespace}, with its history: {}",
            some_of(&names)
        )
    }

    fn deletes(&self, client: &Client) -> Plan {
        let delete = |(name, uid): &(String, String)| {
            let secrets = Collection::of::<Secret>(Some(&self.namespace));
            let call = secrets.delete(name, &json!({"preconditions": {"uid": uid}})).repeatable();
            let client = client.clone();
            Op::delete(format!("Helm's record {name}"), async move {
                Ok(call.send_opt(&client).await.map(drop)?)
            })
        };
        self.secrets.iter().map(delete).collect()
    }
}

impl Releases {
    /// Helm's records of the release that a chart's package would take over, if it has any.
    pub async fn helm_records(&self, package: &Package) -> Result<Option<HelmRecords>, Error> {
        let namespace = package.template.spec.default_namespace.as_deref();
        let details = package.details.as_ref().filter(|_| package.source.chart.is_some());
        let Some((details, namespace)) = details.zip(namespace) else {
            return Ok(None);
        };
        let records = HelmRecords::read(&self.client, namespace, &details.release).await?;
        Ok((!records.secrets.is_empty()).then_some(records))
    }

    /// Deletes the planned records, once `package` has rolled out and taken every object. Returns why they
    /// are kept instead, if they are.
    pub async fn retire_helm(
        &self,
        planned: &HelmRecords,
        package: &Package,
        flags: &Flags,
    ) -> Result<Option<String>, Error> {
        let now = HelmRecords::read(&self.client, &planned.namespace, &planned.release).await?;
        if let Some((name, _)) = now.secrets.iter().find(|secret| !planned.secrets.contains(secret))
        {
            let why = format!("Helm has stored {name} since, so its records are kept");
            return Err(Error::Stale(vec![why]));
        }
        let gate =
            self.hold_on_retiring(package, flags).await?.map_or_else(Gate::open, Gate::closed);
        let report = now.deletes(&self.client).apply(&gate, &()).await.into_iter().flatten();
        for (_, outcome) in report {
            match outcome {
                trimtab_plan::Outcome::Held(hold) => {
                    return Ok(Some(format!("Helm's records are kept: {hold}")));
                }
                trimtab_plan::Outcome::Failed(error) => {
                    let error = error.downcast().map_or_else(
                        |other| trimtab_client::api::Error::Unreachable(other.to_string()),
                        |error| *error,
                    );
                    return Err(error).doing("retire Helm's record");
                }
                _ => {}
            }
        }
        Ok(None)
    }

    async fn hold_on_retiring(
        &self,
        package: &Package,
        flags: &Flags,
    ) -> Result<Option<Hold>, Error> {
        let mut session = self.open(&package.id.to_string(), ALL_RECORDS).await?;
        let records = session.records()?;
        if records.pauses().release.holds_at(jiff::Timestamp::now()) {
            return Ok(Some(Hold::Paused));
        }
        let changes = survey::changes(&mut session, package, flags).await?;
        let adoptions = changes.iter().filter(|change| change.verb == Verb::Adopt);
        let unadopted = Vec::from_iter(adoptions.map(|change| &change.item.key));
        let is_ours = records.has_rolled_out()
            && records
                .live_deployment()
                .is_some_and(|stored| stored.hash == package.template.hash());
        let which =
            if unadopted.is_empty() { "the release".to_owned() } else { some_of(&unadopted) };
        Ok((!is_ours || !unadopted.is_empty())
            .then(|| Hold::Waiting(format!("trimtab to take over {which}").into())))
    }
}
