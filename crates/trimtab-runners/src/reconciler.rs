//! A pool as the kit sees it: reading the cluster and the forge, and handing over a plan.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream::BoxStream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use parking_lot::Mutex;
use prometheus_client::registry::Registry;
use trimtab_kit::{
    BoxError, Context, GracePeriod, Name, Op, Plan, Reconciler, Unreachable,
    api::{Collection, Event, Failures, Query},
    controls::RECONCILE,
    manager,
    secrets::SecretValue,
};

use crate::{
    api::{ForgeType, RunnerPool, seconds},
    forge::{self, Forge},
    metrics::Metrics,
    planner::{self, Inventory, Memory, Runner},
    pod::{self, POOL, POOL_ID},
    steps::PoolContext,
};

/// Forgejo's webhooks may come before the job exists, so the forge is asked again after one.
const SECOND_LOOK: Duration = Duration::from_secs(2);
/// The grace period of a pool that has no runner to wait for.
const EMPTY_GRACE: Duration = Duration::from_secs(10);

/// What is kept of a pool while it has this uid and this version of its CA.
struct Kept {
    basis: (Option<String>, Option<String>),
    client: reqwest::Client,
    memory: Arc<Mutex<Memory>>,
}

#[derive(Default)]
pub(crate) struct Pools {
    kept: Mutex<HashMap<Name, Kept>>,
    metrics: Metrics,
}

impl Reconciler for Pools {
    type Resource = RunnerPool;
    type Connection = Arc<PoolContext>;

    async fn connect(&self, pool: &RunnerPool, cx: &Context) -> Result<Arc<PoolContext>, BoxError> {
        let token = cx.secret(&pool.spec.forge.token_secret_ref).await?;
        let ca = match &pool.spec.forge.ca_secret_ref {
            Some(reference) => Some(cx.secret(reference).await?),
            None => None,
        };
        let basis = (pool.uid(), ca.as_ref().map(|ca| ca.version().to_owned()));
        let mut all = self.kept.lock();
        let kept = match all.remove(cx.name()).filter(|kept| kept.basis == basis) {
            Some(kept) => kept,
            None => {
                let memory = Memory::new(pool.status.clone().unwrap_or_default().history);
                Kept {
                    basis,
                    client: forge::client(ca.as_ref().map(SecretValue::expose))?,
                    memory: Arc::new(Mutex::new(memory)),
                }
            }
        };
        let forge = Forge::new(kept.client.clone(), &pool.spec, token);
        let memory = Arc::clone(&kept.memory);
        all.insert(cx.name().clone(), kept);
        Ok(Arc::new(PoolContext {
            pool: pool.clone(),
            cx: cx.clone(),
            forge,
            ca,
            memory,
            metrics: self.metrics.clone(),
        }))
    }

    async fn plan(
        &self,
        pool: &RunnerPool,
        site: &Arc<PoolContext>,
        cx: &Context,
    ) -> Result<Plan, BoxError> {
        let now = Timestamp::now();
        let inventory = inventory(site).await?;
        let mut memory = site.memory.lock();
        memory.observe(pool, &inventory, now);
        let decision = planner::plan(pool, &inventory, &memory, now);
        cx.report(&memory.history)?;
        cx.report(&decision.counts)?;
        self.metrics.observe(cx.name(), &decision.counts);

        let poked = pool
            .annotations()
            .get(RECONCILE)
            .and_then(|text| text.parse::<Timestamp>().ok()?.checked_add(SECOND_LOOK).ok());
        let times = decision
            .wake
            .into_iter()
            .chain(poked)
            .filter_map(|time| time.duration_since(now).try_into().ok());
        times
            .chain([seconds(pool.spec.poll_interval_seconds)])
            .for_each(|delay| cx.look_again_in(delay));
        Ok(decision
            .tasks
            .into_iter()
            .enumerate()
            .flat_map(|(index, task)| site.steps(index, task))
            .collect())
    }

    /// The planner drains a pool that is being deleted.
    fn revoke(
        &self,
        pool: &RunnerPool,
        site: &Arc<PoolContext>,
        cx: &Context,
    ) -> Option<impl Future<Output = Result<Plan, BoxError>> + Send> {
        Some(async {
            let error = match self.plan(pool, site, cx).await {
                Err(error) if error.is::<Unreachable>() => error,
                planned => return planned,
            };
            let tasks = planner::without_forge(in_cluster(site).await?);
            if tasks.is_empty() {
                return Err(error);
            }
            let mut plan = Plan::from_iter(tasks.into_iter().flat_map(|task| site.steps(0, task)));
            let rest = Op::delete("the runners' registrations", async { Ok(()) });
            plan.push(rest.waiting_for(format!("the forge: {error}")));
            Ok(plan)
        })
    }

    fn grace_period(&self, pool: &RunnerPool) -> Option<GracePeriod> {
        let counts = &pool.status.as_ref()?.counts;
        let length = seconds(pool.spec.deletion_grace_seconds);
        let is_empty =
            [counts.starting, counts.idle, counts.busy].iter().all(|count| count.unwrap_or(0) == 0);
        let leaves = format!(
            "the forge's runners named {}*, and the Pods and Secrets labelled {POOL_ID}={},",
            pool.prefix(),
            pool.identity()
        );
        Some(GracePeriod::new(if is_empty { length.min(EMPTY_GRACE) } else { length }, leaves))
    }

    fn triggers(&self, cx: &manager::Context) -> BoxStream<'static, Name> {
        let pods =
            Query::new(Collection::of::<Pod>(cx.namespace.as_deref())).labels(POOL).metadata_only();
        let pools = |event| {
            let pods = match event {
                Event::Listed(pods, _) => pods,
                Event::Changed(pod) | Event::Removed(pod) => vec![pod],
                Event::Failed(_) => Vec::new(),
            };
            futures::stream::iter(pods.into_iter().filter_map(|pod| {
                Some(Name::new(pod.head().namespace.as_deref(), pod.head().labels.get(POOL)?))
            }))
        };
        pods.report_to(&cx.health, Failures::Unanswered)
            .watch(cx.client.clone())
            .flat_map(pools)
            .boxed()
    }

    fn register(&self, registry: &mut Registry) {
        self.metrics.register(registry);
    }

    fn forget(&self, name: &Name) {
        self.kept.lock().remove(name);
        self.metrics.forget(name);
    }
}

/// The runners' Pods and Secrets. They are read from the API server, not from a cache: a stale count
/// would pass the maximum.
async fn in_cluster(site: &PoolContext) -> Result<BTreeMap<String, Runner>, BoxError> {
    let client = site.cx.client();
    let selector = format!("{POOL_ID}={}", site.pool.identity());
    let pods = Query::new(site.pods()).labels(&selector);
    let secrets = Query::new(site.secrets()).labels(&selector).metadata_only();
    let ((pods, _), (secrets, _)) = futures::try_join!(pods.list(client), secrets.list(client))?;
    let mut runners = BTreeMap::<_, Runner>::new();
    for pod in pods {
        runners.entry(pod.head().name.clone()).or_default().pod =
            Some(pod::Pod::read(&pod.decode()?));
    }
    for secret in secrets {
        runners.entry(secret.head().name.clone()).or_default().has_secret = true;
    }
    runners.retain(|name, _| name.starts_with(&site.pool.prefix()));
    Ok(runners)
}

/// The cluster comes before the forge, so that a Pod which has ended is never paired with an older registration.
async fn inventory(site: &PoolContext) -> Result<Inventory, BoxError> {
    let runners = in_cluster(site).await?;
    let labels = site.pool.spec.label_names();
    let prefix = site.pool.prefix();
    let forge::Survey { mut jobs, registrations, running } =
        site.forge.survey(&labels).await.map_err(Unreachable::new)?;
    jobs.retain(|job| job.labels.iter().all(|label| labels.contains(&label.as_str())));
    jobs.sort_by_key(|job| job.id);

    let mut inventory = Inventory { runners, jobs };
    for registration in registrations {
        let runner = inventory.runners.entry(registration.name.clone()).or_default();
        // Anyone who may register a runner may choose its name.
        if runner.pod.as_ref().is_none_or(|pod| pod.runner_id == Some(registration.id)) {
            runner.registration = Some(registration);
        }
    }
    inventory.runners.retain(|name, _| name.starts_with(&prefix));
    for runner in inventory.runners.values_mut().filter(|runner| runner.registration.is_none()) {
        let live = runner
            .pod
            .as_ref()
            .filter(|pod| pod.running_since().is_some())
            .and_then(|pod| pod.runner_id);
        if let Some(id) = live
            && site.forge.has(id).await.map_err(Unreachable::new)?
        {
            // Busy is the guess that does no harm.
            runner.registration = Some(forge::Registration {
                id,
                is_busy: true,
                is_unlisted: true,
                ..Default::default()
            });
        }
    }
    if site.pool.spec.forge.r#type == ForgeType::Forgejo {
        inventory.runners.values_mut().for_each(|runner| runner.infer_job(&running));
    }
    Ok(inventory)
}
