//! An [`External`], as a [`Reconciler`].

use std::{collections::HashMap, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use jiff::Timestamp;
use parking_lot::Mutex;
use trimtab_plan::{Action, BoxError, Op, Plan};

use super::{
    CREATE_PENDING, CreateError, Created, EXTERNAL_NAME, External, LAST_CREATED, Observation,
    SECRET_PENDING, STEP,
    secret::{self, Unstored},
    standing::{Marks, Standing},
};
use crate::{
    Backoff, Context, GracePeriod, Name, Reconciler,
    conditions::time,
    events::Event,
    operator::{Basis, Thing, Unwritten},
};

const RETRY: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(10));
/// About five minutes.
const TRIES: u32 = 40;
const SHORTEST_POLL: Duration = Duration::from_millis(250);
const LONGEST_POLL: Duration = Duration::from_secs(30);

/// What each resource's create has returned, until it has been stored.
type Secrets = Arc<AssertUnwindSafe<Mutex<HashMap<Name, Unstored>>>>;

/// The [`Reconciler`] of an [`External`].
pub struct Adapter<E> {
    external: Arc<E>,
    secrets: Secrets,
}

/// All that a step needs.
struct StepContext<E: External> {
    external: Arc<E>,
    secrets: Secrets,
    connection: E::Connection,
    resource: E::Resource,
    cx: Context,
}

impl<E: External> Adapter<E> {
    /// Wraps `external`.
    pub fn new(external: E) -> Self {
        Self { external: Arc::new(external), secrets: Arc::default() }
    }

    fn step_context(
        &self,
        resource: &E::Resource,
        connection: &E::Connection,
        cx: &Context,
    ) -> StepContext<E> {
        StepContext {
            external: Arc::clone(&self.external),
            secrets: Arc::clone(&self.secrets),
            connection: connection.clone(),
            resource: resource.clone(),
            cx: cx.clone(),
        }
    }
}

/// Looks again the sooner, the less time has passed since `start`.
fn poll(cx: &Context, start: Option<Timestamp>) {
    let passed = start.map(|start| {
        Duration::try_from(Timestamp::now().duration_since(start)).unwrap_or_default()
    });
    cx.look_again_in(
        passed.map_or(LONGEST_POLL, |passed| (passed / 2).clamp(SHORTEST_POLL, LONGEST_POLL)),
    );
}

/// Stores a create's result in annotations, and retries for minutes: nothing else remembers it.
async fn record(cx: &Context, annotations: &[(&str, Option<&str>)]) -> Result<(), Unwritten> {
    for failures in 1..TRIES {
        match cx.annotate(Basis::Fact, annotations).await {
            Err(Unwritten::Failed(error)) => {
                tracing::warn!(resource = %cx.name(), %error, "cannot record a create's result yet")
            }
            outcome => return outcome,
        }
        tokio::time::sleep(RETRY.after(failures)).await;
    }
    cx.annotate(Basis::Fact, annotations).await
}

fn last_created(name: &str) -> String {
    format!("{} {name}", Timestamp::now())
}

/// Has the status repeat what the annotations say.
fn note(cx: &Context, owned_by: Option<&Name>) {
    let recorded = cx.thing().and_then(|thing| thing.secret);
    let secret = cx.annotation(SECRET_PENDING).or(recorded).filter(|_| owned_by.is_none());
    let (last_created, owned_by) = (cx.annotation(LAST_CREATED), owned_by.map(Name::to_string));
    cx.set_thing(cx.annotation(EXTERNAL_NAME).map(|name| Thing {
        name,
        last_created,
        secret,
        owned_by,
    }));
}

impl<E: External> StepContext<E> {
    async fn observe(&self, name: Option<&str>) -> Result<Observation, BoxError> {
        let Some(name) = name else { return Ok(Observation::Missing) };
        self.external.observe(&self.connection, &self.resource, name).await
    }

    /// The name of the resource's thing and how it stands, which is `Missing` while it may lag.
    async fn find(&self) -> Result<Option<(String, Observation)>, BoxError> {
        let (cx, noun) = (&self.cx, E::NOUN);
        note(cx, None);
        let [name_key, pending_key, last_key] =
            [EXTERNAL_NAME, CREATE_PENDING, LAST_CREATED].map(|key| cx.key(key));
        let last = cx.annotation(LAST_CREATED);
        let last = last.as_deref().and_then(|mark| mark.split_once(' '));
        let marks = Marks {
            name: cx.annotation(EXTERNAL_NAME),
            pending: cx.annotation(CREATE_PENDING),
            last_created: last.and_then(|(time, name)| Some((time.parse().ok()?, name.to_owned()))),
        };
        // Take the time before asking: the answer may show the state at the time of the question.
        let (asked, pending) = (Timestamp::now(), marks.pending.clone());
        let named = self.observe(marks.name.as_deref()).await?;
        let displaced =
            self.observe(marks.displaced().filter(|_| named == Observation::Missing)).await?;
        match marks.standing(named, displaced, E::MAX_LAG, asked) {
            Standing::Nothing => Ok(None),
            Standing::Found(name, observation) => {
                if let Some(time) = pending {
                    let marks = [(CREATE_PENDING, None), (LAST_CREATED, Some(&*last_created(&name)))];
                    cx.annotate(Basis::Intent, &marks).await?;
                    note(cx, None);
                    let note = format!("the create at {time} had no known result, and the {noun} {name:?} exists. If that create made another, nothing tracks it");
                    cx.publish(Event::normal("Reconcile", "CreateResolved", note));
                }
                Ok(Some((name, observation)))
            }
            Standing::Lagging(name, created) => {
                poll(cx, Some(created));
                Ok(Some((name, Observation::Missing)))
            }
            Standing::Unknown(time) => Err(format!(
                "a {noun} may have been created at {time}, and its name was not recorded. If it exists, put its name in \
                 the annotation {name_key}. If not, remove the annotation {pending_key}"
            )
            .into()),
            Standing::Displaced(made) => Err(format!(
                "{name_key} names a {noun} that does not exist, and {made:?} was created for this resource. Put that \
                 name there, or remove the annotation {last_key} to have another made"
            )
            .into()),
        }
    }

    async fn create(self) -> Result<(), BoxError> {
        let cx = &self.cx;
        // This write fails if the resource has changed since it was planned, so a stale view
        // creates nothing.
        let now = time(Timestamp::now()).0.to_string();
        cx.annotate(Basis::Intent, &[(CREATE_PENDING, Some(&now))]).await?;
        let Created { name, secret } =
            match self.external.create_with_secret(&self.connection, &self.resource).await {
                Ok(created) => created,
                Err(CreateError::Refused(error)) => {
                    record(cx, &[(CREATE_PENDING, None)]).await?;
                    return Err(error);
                }
                Err(CreateError::Unknown(error)) => return Err(error),
            };
        tracing::info!(resource = %cx.name(), "created the {} {name:?}", E::NOUN);
        let secret_name = secret.as_ref().map(|secret| secret.name.to_string());
        self.secrets.lock().remove(cx.name());
        self.secrets.lock().extend(secret.map(|secret| (cx.name().clone(), secret)));
        let marks = [
            (EXTERNAL_NAME, Some(&*name)),
            (LAST_CREATED, Some(&*last_created(&name))),
            (SECRET_PENDING, secret_name.as_deref()),
            (CREATE_PENDING, None),
        ];
        record(cx, &marks)
            .await
            .map_err(|error| format!("it was created as {name:?}, but {error}"))?;
        note(cx, None);
        // If storing fails, it becomes a step of the next plan, which reports the failure.
        drop(self.store_secret().await);
        Ok(())
    }

    async fn store_secret(&self) -> Result<(), BoxError> {
        let cx = &self.cx;
        let Some(secret) = self.secrets.lock().get(cx.name()).cloned() else {
            return Err(format!(
                "the controller stopped before it could confirm that this was stored. If the Secret lacks the {}'s \
                 values, reset them and store them by hand. Then remove the annotation {}",
                E::NOUN,
                cx.key(SECRET_PENDING)
            )
            .into());
        };
        secret.hide(cx);
        secret.store(cx).await?;
        cx.annotate(Basis::Fact, &[(SECRET_PENDING, None)]).await?;
        self.secrets.lock().remove(cx.name());
        Ok(())
    }
}

fn waiting(action: Action, target: String, what: &str) -> Op {
    Op::new(action, target, async { Ok(()) }).waiting_for(what)
}

impl<E: External> Reconciler for Adapter<E> {
    type Resource = E::Resource;
    type Connection = E::Connection;

    async fn connect(
        &self,
        resource: &E::Resource,
        cx: &Context,
    ) -> Result<E::Connection, BoxError> {
        self.external.connect(resource, cx).await
    }

    async fn plan(
        &self,
        resource: &E::Resource,
        connection: &E::Connection,
        cx: &Context,
    ) -> Result<Plan, BoxError> {
        if let Some(rival) = cx.rival() {
            note(cx, Some(rival));
            let (noun, name, key) =
                (E::NOUN, cx.annotation(EXTERNAL_NAME).unwrap_or_default(), cx.key(EXTERNAL_NAME));
            return Err(format!(
                "the {noun} {name:?} belongs to {rival}. To have one made for this resource, remove the annotation {key}"
            )
            .into());
        }
        let step_context = self.step_context(resource, connection, cx);
        let Some((name, observation)) = step_context.find().await? else {
            return Ok(Plan::from_iter([Op::create(E::NOUN, step_context.create()).named(STEP)]));
        };
        let target = format!("{} {name:?}", E::NOUN);
        let step = match observation {
            Observation::Current => None,
            Observation::Missing => {
                Some(waiting(Action::Create, target, "it to show, since it has just been made"))
            }
            Observation::Deleting => {
                poll(cx, None);
                Some(waiting(
                    Action::Create,
                    E::NOUN.to_owned(),
                    &format!("the old {target} to go"),
                ))
            }
            Observation::Outdated => Some(Op::update(target, async move {
                step_context
                    .external
                    .update(&step_context.connection, &step_context.resource, &name)
                    .await
            })),
        };
        let mut plan = Plan::from_iter(step.map(|step| step.named(STEP)));
        if let Some(secret) = cx.annotation(SECRET_PENDING) {
            let step_context = self.step_context(resource, connection, cx);
            plan.push(
                Op::create(
                    format!("Secret {secret}"),
                    async move { step_context.store_secret().await },
                )
                .best_effort(),
            );
        }
        Ok(plan)
    }

    fn revoke(
        &self,
        resource: &E::Resource,
        connection: &E::Connection,
        cx: &Context,
    ) -> Option<impl Future<Output = Result<Plan, BoxError>> + Send> {
        Some(async {
            let is_anothers = |thing: Thing| {
                thing.owned_by.is_some() && cx.annotation(EXTERNAL_NAME) == Some(thing.name)
            };
            if cx.rival().is_some() || cx.thing().is_some_and(is_anothers) {
                return Ok(Plan::new());
            }
            cx.confirm_removal();
            let step_context = self.step_context(resource, connection, cx);
            let Some((name, observation)) = step_context.find().await? else {
                let Some(secret) = cx.thing().and_then(|thing| thing.secret) else {
                    return Ok(Plan::new());
                };
                return Ok(Plan::from_iter(secret::disposal(cx, &secret).await?));
            };
            poll(cx, cx.deleted_at());
            let target = format!("{} {name:?}", E::NOUN);
            Ok(Plan::from_iter([match observation {
                Observation::Missing => waiting(
                    Action::Delete,
                    target,
                    "proof that it is gone, since it has just been made",
                ),
                Observation::Deleting => waiting(Action::Delete, target, "it to go"),
                Observation::Current | Observation::Outdated => Op::delete(target, async move {
                    step_context
                        .external
                        .delete(&step_context.connection, &step_context.resource, &name)
                        .await
                }),
            }]))
        })
    }

    fn grace_period(&self, resource: &E::Resource) -> Option<GracePeriod> {
        self.external.grace_period(resource)
    }

    fn location(&self, resource: &E::Resource) -> Option<String> {
        Some(self.external.location(resource))
    }

    fn forget(&self, name: &Name) {
        self.secrets.lock().remove(name);
    }
}
