//! From the planner's tasks to the steps of a plan.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Pod, Secret};
use parking_lot::Mutex;
use secrecy::ExposeSecret;
use serde_json::{Value, json};
use trimtab_kit::{
    Action, BoxError, Context, Op,
    api::{Call, Collection},
    secrets::SecretValue,
};

use crate::{
    api::RunnerPool,
    forge::{Credential, Forge, Job},
    metrics::Metrics,
    planner::{Memory, Removal, Task},
    pod,
};

/// All that one pool's reconcile works with.
pub(crate) struct PoolContext {
    pub(crate) pool: RunnerPool,
    pub(crate) cx: Context,
    pub(crate) forge: Forge,
    pub(crate) ca: Option<SecretValue>,
    pub(crate) memory: Arc<Mutex<Memory>>,
    pub(crate) metrics: Metrics,
}

impl PoolContext {
    pub(crate) fn pods(&self) -> Collection {
        Collection::of::<Pod>(self.cx.name().namespace.as_deref())
    }

    pub(crate) fn secrets(&self) -> Collection {
        Collection::of::<Secret>(self.cx.name().namespace.as_deref())
    }

    /// `index` tells the steps of one plan apart.
    pub(crate) fn steps(self: &Arc<Self>, index: usize, task: Task) -> Vec<Op> {
        let site = Arc::clone(self);
        let step = match task {
            Task::Start(job) => return self.start(index, job).into(),
            Task::Await(name, what) => {
                Op::delete(format!("runner {name}"), async { Ok(()) }).waiting_for(what)
            }
            Task::Remove(removal) => {
                Op::delete(format!("runner {} ({:?})", removal.name, removal.reason), async move {
                    site.remove(removal).await
                })
            }
            // Fencing is the first half of a removal, so a policy that forbids deleting forbids it.
            Task::Fence(name) => Op::delete(format!("the labels of runner {name}"), async move {
                site.fence(&name).await
            }),
            Task::Protect(name) => {
                Op::update(format!("Pod {name}, so that it is not evicted"), async move {
                    Ok(site
                        .pods()
                        .merge(&name, &pod::protection())
                        .send_opt(site.cx.client())
                        .await
                        .map(drop)?)
                })
            }
        };
        // While the pool lives, one runner that cannot be removed must not stop the others.
        vec![if self.pool.metadata.deletion_timestamp.is_none() {
            step.best_effort()
        } else {
            step
        }]
    }

    async fn fence(&self, name: &str) -> Result<(), BoxError> {
        let secret = self.secrets().get(name).send(self.cx.client()).await?.json()?;
        Ok(self
            .forge
            .fence(&pod::credential(secret).ok_or("its Secret holds no credential")?)
            .await?)
    }

    /// The registration goes first, so that the runner cannot take a job while its Pod ends.
    async fn remove(&self, removal: Removal) -> Result<(), BoxError> {
        let name = &removal.name;
        let runner = &removal.runner;
        let client = self.cx.client();
        if let Some(registration) = &runner.registration {
            self.forge.deregister(registration.id).await?;
        }
        if runner.has_secret {
            self.secrets().delete(name, &json!({})).send_opt(client).await?;
        }
        if runner.pod.is_some() {
            // The Pod's own grace period is as long as a job, and this runner has none. This
            // shortens an eviction too.
            self.pods().delete(name, &json!({"gracePeriodSeconds": 30})).send_opt(client).await?;
        }
        self.metrics.destroyed(removal.reason);
        let mut memory = self.memory.lock();
        memory.removed(&removal, self.pool.generation(), Timestamp::now());
        Ok(self.cx.report(&memory.history)?)
    }

    fn create_pod(&self, pod: &Value) -> Call {
        self.pods().create(pod).param("fieldValidation", "Strict").metadata_only()
    }

    /// The three steps that start a runner. Its name is random, so it stays out of the
    /// descriptions: the plan's hash would never settle.
    fn start(self: &Arc<Self>, index: usize, job: Option<Job>) -> [Op; 3] {
        let suffix: String = std::iter::repeat_with(fastrand::lowercase).take(6).collect();
        let name = self.pool.prefix() + &suffix;
        let purpose = job
            .as_ref()
            .map_or("a spare runner".to_owned(), |job| format!("a runner for job {}", job.id));

        let site = Arc::clone(self);
        let runner = name.clone();
        let (register, credential) = Op::returning(
            format!("register-{index}"),
            Action::Create,
            format!("the registration of {purpose}"),
            async move {
                // A Pod that the server would refuse should cost no registration.
                site.create_pod(&pod::pod(&site.pool, &runner, 0, "", None))
                    .dry_run()
                    .send(site.cx.client())
                    .await?;
                let credential =
                    site.forge.register(&runner, &site.pool.spec.label_names()).await?;
                site.cx.hide(credential.token.expose_secret());
                Ok(credential)
            },
        );

        let site = Arc::clone(self);
        let runner = name.clone();
        let store = Op::using(
            &credential,
            Action::Create,
            format!("the Secret of {purpose}"),
            |credential: Credential| async move {
                let secret = pod::secret(
                    &site.pool,
                    &runner,
                    &credential,
                    site.ca.as_ref().map(SecretValue::expose),
                );
                Ok(site
                    .secrets()
                    .create(&secret)
                    .metadata_only()
                    .send(site.cx.client())
                    .await
                    .map(drop)?)
            },
        );

        let site = Arc::clone(self);
        let run = Op::using(
            &credential,
            Action::Create,
            format!("the Pod of {purpose}"),
            |Credential { id, uuid, .. }| async move {
                let handle = job.as_ref().and_then(|job| job.handle.as_deref());
                site.create_pod(&pod::pod(&site.pool, &name, id, &uuid, handle))
                    .send(site.cx.client())
                    .await?;
                let waited =
                    job.and_then(|job| site.memory.lock().served(job.id, Timestamp::now()));
                if let Some(waited) = waited {
                    site.metrics.served(waited);
                }
                Ok(())
            },
        );
        let stored = format!("store-{index}");
        [register, store.named(stored.clone()), run.after(stored)]
    }
}
