//! A reconciler over a simulated target: a set of names in memory, which fails as a test asks.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures::{StreamExt, stream::BoxStream};
use kube::CustomResource;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use trimtab_kit::{
    BoxError, Context, GracePeriod, Mode, Name, Op, Operator, Plan, Reconciler, Status, manager,
    secrets::SecretKeyRef,
};

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "example.org", version = "v1", kind = "Thing", namespaced, status = "Status")]
pub(crate) struct ThingSpec {
    #[serde(skip_serializing_if = "Option::is_none")]
    mode: Option<Mode>,
    #[serde(default)]
    pub(crate) items: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    secret: Option<SecretKeyRef>,
}

/// A custom kind of child, and a resource with a status of its own.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "example.org", version = "v1", kind = "Gadget", namespaced, status = "GadgetStatus")]
pub(crate) struct GadgetSpec {
    login: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
pub(crate) struct GadgetStatus {
    #[serde(flatten)]
    pub(crate) kit: Status,
    pub(crate) address: Option<String>,
}

#[derive(Default)]
pub(crate) struct State {
    pub(crate) items: BTreeSet<String>,
    pub(crate) plans: usize,
    /// The calls that fail: `connect`, `plan`, `replan`, `revoke-plan`, or a step such as `create a`.
    pub(crate) failing: Vec<&'static str>,
    pub(crate) revokes: bool,
    /// Whether revoking takes an update first.
    pub(crate) unlocks: bool,
    /// Whether the create of `slow` may end.
    pub(crate) is_slow_done: bool,
    pub(crate) grace: Option<Duration>,
    pub(crate) plan_time: Duration,
}

#[derive(Clone, Default)]
pub(crate) struct Things {
    pub(crate) state: watch::Sender<State>,
    pub(crate) triggers: Arc<Mutex<Option<BoxStream<'static, Name>>>>,
}

impl Things {
    pub(crate) fn operator(&self) -> Operator<Self> {
        Operator::new("things", self.clone())
    }

    pub(crate) fn items(&self) -> Vec<String> {
        self.state.borrow().items.iter().cloned().collect()
    }

    pub(crate) fn fail(&self, calls: &[&'static str]) {
        self.state.send_modify(|it| it.failing = calls.to_vec());
    }

    pub(crate) async fn until(&self, test: impl FnMut(&State) -> bool) {
        let mut states = self.state.subscribe();
        drop(tokio::time::timeout(crate::site::PATIENCE, states.wait_for(test)).await.unwrap());
    }

    fn check(&self, call: &str) -> Result<(), BoxError> {
        if self.state.borrow().failing.contains(&call) {
            Err(format!("{call} is broken").into())
        } else {
            Ok(())
        }
    }

    /// An item named `hangs` never returns from its create, and `futile` is never there after it.
    fn create(&self, item: String) -> Op {
        let things = self.clone();
        let is_optional = item == "optional";
        let op = Op::create(item.clone(), async move {
            things.check(&format!("create {item}"))?;
            things
                .state
                .send_modify(|it| it.items.extend((item != "futile").then(|| item.clone())));
            things.until(|it| item != "slow" || it.is_slow_done).await;
            if item == "hangs" { std::future::pending().await } else { Ok(()) }
        });
        if is_optional { op.best_effort() } else { op }
    }

    fn delete(&self, item: &str) -> Plan {
        let things = self.clone();
        let name = item.to_owned();
        Plan::from_iter([Op::delete(item, async move {
            things.check(&format!("delete {name}"))?;
            things.state.send_modify(|it| _ = it.items.remove(&name));
            Ok(())
        })])
    }
}

impl Reconciler for Things {
    type Resource = Thing;
    type Connection = ();

    async fn connect(&self, thing: &Thing, cx: &Context) -> Result<(), BoxError> {
        if let Some(reference) = &thing.spec.secret {
            let secret = cx.secret(reference).await?;
            if secret.expose() != "right" {
                return Err(
                    format!("{secret:?} holds {:?}, which is wrong", secret.expose()).into()
                );
            }
        }
        self.check("connect")
    }

    async fn plan(&self, thing: &Thing, (): &(), _: &Context) -> Result<Plan, BoxError> {
        assert!(self.check("panic").is_ok());
        self.check("plan")?;
        self.state.send_modify(|it| it.plans += 1);
        let time = self.state.borrow().plan_time;
        tokio::time::sleep(time).await;
        let (present, missing): (Vec<_>, _) =
            thing.spec.items.iter().cloned().partition(|it| self.items().contains(it));
        present.iter().try_for_each(|_| self.check("replan"))?;
        Ok(missing.into_iter().map(|item| self.create(item)).collect())
    }

    fn revoke(
        &self,
        _: &Thing,
        (): &(),
        _: &Context,
    ) -> Option<impl Future<Output = Result<Plan, BoxError>>> {
        self.state.borrow().revokes.then_some(async {
            self.check("revoke-plan")?;
            let unlock = self
                .state
                .borrow()
                .unlocks
                .then(|| Op::update("its lock", async { Ok(()) }).named("unlock"));
            let after = Vec::from_iter(unlock.as_ref().map(|_| "unlock"));
            let delete = self
                .delete("account")
                .into_iter()
                .map(|it| after.iter().copied().fold(it, Op::after));
            Ok(unlock.into_iter().chain(delete).collect())
        })
    }

    fn keys(&self, thing: &Thing) -> Vec<String> {
        thing.spec.items.clone()
    }

    async fn prune(&self, _: &Thing, key: &str, (): &(), _: &Context) -> Result<Plan, BoxError> {
        Ok(self.delete(key))
    }

    fn grace_period(&self, _: &Thing) -> Option<GracePeriod> {
        self.state.borrow().grace.map(|length| GracePeriod::new(length, "the account"))
    }

    fn triggers(&self, _: &manager::Context) -> BoxStream<'static, Name> {
        self.triggers.lock().take().unwrap_or_else(|| futures::stream::empty().boxed())
    }
}
