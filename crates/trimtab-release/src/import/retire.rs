//! Retiring Helm's records of a release that trimtab has taken over, so that `helm uninstall` can do no
//! harm. Each is copied to a Secret that Helm does not see, and then deleted. Where a quota or a policy
//! forbids that, it gets the copy's labels, by which Helm no longer finds it.

use k8s_openapi::api::core::v1::Secret;
use kube::Client;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use trimtab_client::{api, api::Collection};
use trimtab_input::{Input, Package};
use trimtab_object::{
    json::Fields,
    kinds::{Denial, causes::Quota},
    names::mark,
    some_of,
};
use trimtab_plan::{Gate, Hold, Op, Plan};
use trimtab_rollout::planner::Verb;

use crate::{
    call::{Doing, Error, Flags},
    releases::Releases,
    session::ALL_RECORDS,
    stored::helm::{HelmHistory, Owner, WhichHooks},
    survey,
};

/// The type of a retired record.
const RETIRED_TYPE: &str = "trimtab.dev/helm-record";
/// The label that tells the records of one import from those of an earlier release of the same name.
const IMPORT_LABEL: &str = "import";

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
    pub(crate) fn new(HelmHistory { namespace, name, records }: &HelmHistory) -> Self {
        let secrets =
            records.iter().map(|record| (record.head().name.clone(), record.head().uid.clone()));
        Self { namespace: namespace.clone(), release: name.clone(), secrets: secrets.collect() }
    }

    /// It is from the latest record, and so stays the same if the retiring is cut off.
    fn import_id(&self) -> String {
        self.secrets.last().map(|(_, uid)| format!("{uid:.8}")).unwrap_or_default()
    }

    /// The step as a plan shows it.
    pub fn describe(&self) -> String {
        let (Self { namespace, release, secrets }, id) = (self, self.import_id());
        let names = Vec::from_iter(secrets.iter().map(|(name, _)| name));
        format!(
            "delete Helm's records of {release} in {namespace}, and keep its history in Secrets with the label {IMPORT_LABEL}={id}: {}",
            some_of(&names)
        )
    }

    fn steps(&self, client: &Client) -> Plan {
        let retire = |(name, uid): &(String, String)| {
            let secrets = Collection::of::<Secret>(Some(&self.namespace));
            let (client, name, uid, id) =
                (client.clone(), name.clone(), uid.clone(), self.import_id());
            Op::delete(format!("Helm's record {name}"), async move {
                Ok(retire(&client, &secrets, [&name, &uid], &id).await?)
            })
        };
        self.secrets.iter().map(retire).collect()
    }
}

async fn retire(
    client: &Client,
    secrets: &Collection,
    [name, uid]: [&str; 2],
    import_id: &str,
) -> Result<(), api::Error> {
    let Some(reply) = secrets.get(name).send_opt(client).await? else { return Ok(()) };
    let record = reply.json::<Value>()?;
    let mut labels = record.at("metadata.labels").clone();
    (labels["owner"], labels[IMPORT_LABEL]) = (Owner::Trimtab.as_str().into(), import_id.into());
    let copy_name =
        format!("helm-history.{}.{import_id}", name.trim_start_matches("sh.helm.release.v1."));
    let copy = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": copy_name, "labels": labels},
        "type": RETIRED_TYPE,
        "immutable": true,
        "data": record["data"],
    });
    let delete = |dry_run: &[&str]| {
        secrets
            .delete(name, &json!({"preconditions": {"uid": uid}, "dryRun": dry_run}))
            .repeatable()
    };
    let moving = async {
        // No copy is made of a record that would stay.
        delete(&["All"]).dry_run().send_opt(client).await?;
        match secrets.create(&copy).send(client).await {
            Err(error) if error.is_conflict() => {}
            created => drop(created?),
        }
        delete(&[]).send_opt(client).await.map(drop)
    };
    match moving.await {
        Err(error) if is_by_quota_or_policy(&error.to_string()) => {
            let relabelled = json!({"metadata": {"uid": uid, "labels": labels}});
            secrets.merge(name, &relabelled).metadata_only().send_opt(client).await.map(drop)
        }
        moved => moved,
    }
}

fn is_by_quota_or_policy(refusal: &str) -> bool {
    Quota::in_message(refusal).is_some() || Denial::in_message(refusal).is_some()
}

impl Releases {
    /// Helm's records of the release that a package takes over, if it has any. `name` is Helm's name for it, unless
    /// the package says.
    pub async fn helm_records(
        &self,
        package: &Package,
        name: &str,
        flags: &Flags,
    ) -> Result<Option<HelmRecords>, Error> {
        let Package { source, template, details, .. } = package;
        let namespace = template.spec.default_namespace.as_deref();
        let Some(namespace) =
            namespace.filter(|_| source.chart.is_some() || source.helm_revisions.is_some())
        else {
            return Ok(None);
        };
        let name = details
            .as_ref()
            .filter(|_| source.chart.is_some())
            .map_or(name, |details| &details.release);
        let history = HelmHistory::read(&self.client, namespace, name, Owner::Helm).await?;
        let adopted = source.helm_revisions.map(|before| before.saturating_add(1));
        if let Some((adopted, latest)) =
            adopted.zip(history.latest_number()).filter(|(adopted, latest)| adopted != latest)
            && history.is_installed()
            && !flags.allow_changes
        {
            return Err(Error::Refused(vec![format!(
                "{} was adopted from Helm's revision {adopted}, and Helm has stored revision {latest} since. `trimtab stack plan` shows what of that the stack would undo. To go ahead, pass --allow-changes",
                package.id
            )]));
        }
        Ok(history.is_installed().then(|| HelmRecords::new(&history)))
    }

    /// The records of a release that Flux keeps in another namespace than its objects.
    pub async fn helm_records_in(
        &self,
        namespace: &str,
        name: &str,
    ) -> Result<Option<HelmRecords>, Error> {
        let history = HelmHistory::read(&self.client, namespace, name, Owner::Helm).await?;
        Ok(history.is_installed().then(|| HelmRecords::new(&history)))
    }

    /// Deletes the planned records, once `package` has rolled out and taken every object. Returns why they
    /// are kept instead, if they are.
    pub async fn retire_helm(
        &self,
        planned: &HelmRecords,
        package: &Package,
        flags: &Flags,
    ) -> Result<Option<String>, Error> {
        let history =
            HelmHistory::read(&self.client, &planned.namespace, &planned.release, Owner::Helm)
                .await?;
        let now = HelmRecords::new(&history);
        if let Some((name, _)) = now.secrets.iter().find(|secret| !planned.secrets.contains(secret))
        {
            let why = format!("Helm has stored {name} since, so its records are kept");
            return Err(Error::Stale(vec![why]));
        }
        let gate = self
            .hold_on_retiring(&history, package, flags)
            .await?
            .map_or_else(Gate::open, Gate::closed);
        let report = now.steps(&self.client).apply(&gate, &()).await.into_iter().flatten();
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

    /// The objects of Helm's latest manifest that still have only Helm's marks.
    async fn left_with_helm(
        &self,
        history: &HelmHistory,
        package: &Package,
    ) -> Result<Vec<trimtab_object::key::Key>, Error> {
        if !history.is_installed() {
            return Ok(Vec::new());
        }
        let (theirs, mut input) = (history.latest(&self.client).await?, Input::new());
        package
            .template
            .spec
            .service_account
            .iter()
            .for_each(|account| input.set_account(account.clone()));
        let content = self
            .content_of(
                &theirs
                    .package(theirs.add_to(input, WhichHooks::Later)?, &package.id.to_string())?,
            )
            .await?;
        let items = Vec::from_iter(content.items());
        let is_helms =
            |live: &Value| theirs.has_marked(live) && live.annotation(mark::REVISION).is_none();
        let live = items.iter().zip(self.metadata_of_each(&items).await?);
        Ok(live
            .filter(|(_, live)| live.as_ref().is_some_and(is_helms))
            .map(|(item, _)| item.key.clone())
            .collect())
    }

    async fn hold_on_retiring(
        &self,
        history: &HelmHistory,
        package: &Package,
        flags: &Flags,
    ) -> Result<Option<Hold>, Error> {
        let mut session = self.open(&package.id.to_string(), ALL_RECORDS).await?;
        let records = session.records()?;
        if records.pauses().release.holds_at(jiff::Timestamp::now()) {
            return Ok(Some(Hold::Paused));
        }
        let changes = survey::changes(&mut session, package, flags).await?;
        let adoptions = changes
            .into_iter()
            .filter(|change| change.verb == Verb::Adopt && !change.item.manifest.controls.shared);
        let mut unadopted =
            std::collections::BTreeSet::from_iter(adoptions.map(|change| change.item.key.clone()));
        unadopted.extend(self.left_with_helm(history, package).await?);
        let unadopted = Vec::from_iter(unadopted);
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
