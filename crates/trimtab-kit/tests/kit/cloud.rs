//! A simulated service that names its things itself, lags, loses replies and deletes slowly.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use kube::ResourceExt;
use tokio::sync::watch;
use trimtab_kit::{
    BoxError, Context, Name, Operator,
    external::{Adapter, CreateError, Created, External, Observation},
};

use crate::{site::PATIENCE, things::Thing};

pub(crate) const PASSWORD: &str = "shown-only-once";

/// What becomes of one call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fate {
    Works,
    Refused,
    /// Nothing is done, and the caller cannot tell.
    Dropped,
    /// It is done, and the caller cannot tell.
    ReplyLost,
    /// It is done, and the reply waits for `State::replies`.
    Hangs,
}

pub(crate) struct Item {
    pub(crate) name: String,
    pub(crate) resource: String,
    shows_at: Instant,
    gone_at: Option<Instant>,
}

#[derive(Default)]
pub(crate) struct State {
    pub(crate) items: Vec<Item>,
    pub(crate) calls: usize,
    pub(crate) creates: usize,
    pub(crate) deletes: usize,
    /// The resources for which a thing was made while they had one.
    pub(crate) duplicated: Vec<String>,
    /// Those of the next creates and deletes.
    pub(crate) fates: VecDeque<Fate>,
    /// With this, fates and delays are drawn.
    pub(crate) random: Option<fastrand::Rng>,
    /// Whether everything looks missing.
    pub(crate) is_blind: bool,
    pub(crate) replies: bool,
    pub(crate) has_passwords: bool,
}

impl State {
    fn fate(&mut self) -> Fate {
        use Fate::*;
        let drawn = self
            .random
            .as_mut()
            .and_then(|it| it.choice([Works, Works, Works, Refused, Dropped, ReplyLost, Hangs]));
        self.fates.pop_front().or(drawn).unwrap_or(Works)
    }

    fn later(&mut self, most: Duration) -> Instant {
        Instant::now() + most.mul_f64(self.random.as_mut().map_or(0.0, fastrand::Rng::f64))
    }
}

#[derive(Clone, Default)]
pub(crate) struct Cloud<const LAG_MS: u64>(pub(crate) watch::Sender<State>);

impl<const LAG_MS: u64> Cloud<LAG_MS> {
    pub(crate) fn operator(&self) -> Operator<Adapter<Self>> {
        Operator::new("cloud", Adapter::new(self.clone()))
    }

    pub(crate) fn edit<T>(&self, edit: impl FnOnce(&mut State) -> T) -> T {
        let mut outcome = None;
        self.0.send_modify(|state| {
            state.items.retain(|it| it.gone_at.is_none_or(|time| Instant::now() < time));
            outcome = Some(edit(state));
        });
        outcome.unwrap()
    }

    pub(crate) fn names(&self) -> Vec<String> {
        self.edit(|it| it.items.iter().map(|it| it.name.clone()).collect())
    }

    pub(crate) async fn until(&self, test: impl FnMut(&State) -> bool) {
        drop(tokio::time::timeout(PATIENCE, self.0.subscribe().wait_for(test)).await.unwrap());
    }

    async fn reply(&self, fate: Fate) -> Result<(), BoxError> {
        // Whoever counts calls should not wait for one that hangs.
        self.edit(|it| it.calls += if fate == Fate::Hangs { 100 } else { 1 });
        self.until(|it| fate != Fate::Hangs || it.replies).await;
        matches!(fate, Fate::Works | Fate::Hangs).then_some(()).ok_or(format!("{fate:?}").into())
    }
}

impl<const LAG_MS: u64> External for Cloud<LAG_MS> {
    type Resource = Thing;
    type Connection = ();

    const NOUN: &'static str = "bucket";
    const MAX_LAG: Duration = Duration::from_millis(LAG_MS);

    async fn connect(&self, _: &Thing, _: &Context) -> Result<(), BoxError> {
        self.reply(Fate::Works).await
    }

    async fn observe(&self, (): &(), _: &Thing, name: &str) -> Result<Observation, BoxError> {
        Ok(self.edit(|state| {
            state.calls += 1;
            let item =
                state.items.iter().find(|it| it.name == name && it.shows_at <= Instant::now());
            match item.filter(|_| !state.is_blind) {
                None => Observation::Missing,
                Some(Item { gone_at: Some(_), .. }) => Observation::Deleting,
                Some(_) => Observation::Current,
            }
        }))
    }

    async fn create_with_secret(&self, (): &(), thing: &Thing) -> Result<Created, CreateError> {
        let (fate, created) = self.edit(|state| {
            state.creates += 1;
            let (fate, name, resource) =
                (state.fate(), format!("b{}", state.creates), thing.name_any());
            if !matches!(fate, Fate::Refused | Fate::Dropped) {
                let has_one = state.items.iter().any(|it| it.resource == resource);
                state.duplicated.extend(has_one.then(|| resource.clone()));
                let shows_at = state.later(Self::MAX_LAG);
                state.items.push(Item { name: name.clone(), resource, shows_at, gone_at: None });
            }
            let created = Created::new(name);
            match state.has_passwords {
                true => (
                    fate,
                    created
                        .with_secret(Name::new(None, &thing.name_any()), [("password", PASSWORD)]),
                ),
                false => (fate, created),
            }
        });
        match self.reply(fate).await {
            Err(error) if fate == Fate::Refused => Err(CreateError::Refused(error)),
            outcome => outcome.map(|()| created).map_err(CreateError::Unknown),
        }
    }

    async fn update(&self, (): &(), _: &Thing, _: &str) -> Result<(), BoxError> {
        Err("nothing is ever outdated".into())
    }

    /// One that is dropped has been accepted, and fails later.
    async fn delete(&self, (): &(), _: &Thing, name: &str) -> Result<(), BoxError> {
        let fate = self.edit(|state| {
            state.deletes += 1;
            let (fate, gone_at) = (state.fate(), state.later(Self::MAX_LAG));
            let item = state.items.iter_mut().find(|it| it.name == name);
            if let Some(item) = item.filter(|_| !matches!(fate, Fate::Refused | Fate::Dropped)) {
                item.gone_at = Some(gone_at);
            }
            fate
        });
        self.reply(if fate == Fate::Dropped { Fate::Works } else { fate }).await
    }
}
