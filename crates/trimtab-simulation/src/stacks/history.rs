//! Random histories of a stack, and the test that runs them.

use proptest::{
    bool::weighted,
    collection::vec,
    option,
    prelude::*,
    sample::{Index, select},
};
use trimtab_rollout::{api::Mode, identity::ApiScope};

use super::{
    commit::{APPS, App, Edit, MOVABLE, OWN},
    planning::Options,
    world::{Event, World},
};
use crate::{
    checks::Broken,
    event::{Fate, News},
    random_histories::check_all,
};

fn app() -> impl Strategy<Value = App> {
    0..APPS.len()
}

fn movable() -> impl Strategy<Value = &'static str> {
    select(&MOVABLE)
}

fn add(app: impl Strategy<Value = App>) -> impl Strategy<Value = Edit> {
    (app, weighted(0.3), weighted(0.4)).prop_map(|(app, has_hooks, rolls_back)| Edit::Add {
        app,
        has_hooks,
        rolls_back,
    })
}

fn edit() -> impl Strategy<Value = Event> {
    let edits = prop_oneof![
        3 => add(app()),
        3 => app().prop_map(Edit::Remove),
        4 => (app(), any::<bool>()).prop_map(|(app, is_said)| Edit::Rename(app, is_said)),
        1 => (app(), weighted(0.3)).prop_map(|(app, is_enabled)| Edit::Enable(app, is_enabled)),
        2 => (app(), app()).prop_map(|(app, need)| Edit::Needs(app, need)),
        10 => (movable(), app()).prop_map(|(name, app)| Edit::Put(name, app)),
        2 => (movable(), app()).prop_map(|(name, app)| Edit::Share(name, app)),
        2 => movable().prop_map(Edit::Drop),
        2 => select([MOVABLE[0], MOVABLE[1], OWN[0], OWN[1], OWN[2]].to_vec()).prop_map(Edit::Change),
    ];
    prop_oneof![6 => edits.prop_map(Event::Edit), 1 => (1..3_usize).prop_map(Event::Revert)]
}

fn options() -> impl Strategy<Value = Options> {
    (option::weighted(0.12, app()), weighted(0.75), weighted(0.6), weighted(0.3)).prop_map(
        |(only, prune, allow_destroy, rollback_on_failure)| Options {
            only,
            prune,
            allow_destroy,
            rollback_on_failure,
            no_hooks: false,
            adopt: None,
        },
    )
}

/// What comes between a run's steps, or between two runs.
fn disturbance() -> impl Strategy<Value = Event> {
    let mode = select(&[Mode::Enforce, Mode::Approve, Mode::Observe]);
    let fate = select(&[Fate::Done, Fate::Refused, Fate::ReplyLost]);
    let hears = select(&[News::All, News::AllButTheDeployment, News::None]);
    let unsteady = select([MOVABLE[0], MOVABLE[1], OWN[0], OWN[1], OWN[2]].to_vec());
    prop_oneof![
        10 => (1..30_usize).prop_map(Event::Turns),
        3 => Just(Event::Rest),
        3 => (0..2_usize).prop_map(Event::Kill),
        3 => Just(Event::TimeOut),
        1 => Just(Event::Wait),
        3 => (app(), 1..20_usize, hears, fate).prop_map(|(app, steps, hears, fate)| Event::Work { app, steps, hears, fate }),
        1 => app().prop_map(Event::Crash),
        4 => (unsteady, weighted(0.25)).prop_map(|(name, is_healthy)| Event::Health(name, is_healthy)),
        1 => (app(), weighted(0.6)).prop_map(|(app, is_paused)| Event::Pause(app, is_paused)),
        1 => (app(), movable(), weighted(0.7)).prop_map(|(app, name, is_paused)| Event::PauseObject(app, name, is_paused)),
        2 => (app(), mode).prop_map(|(app, mode)| Event::SetMode(app, mode)),
        2 => (app(), any::<bool>()).prop_map(|(app, is_of_handovers)| Event::Approve(app, is_of_handovers)),
        2 => (app(), movable()).prop_map(|(app, name)| Event::Hotfix(app, name)),
        1 => app().prop_map(Event::PutBack),
    ]
}

/// A commit, and a run of it or of an earlier plan.
fn round() -> impl Strategy<Value = Vec<Event>> {
    let pipeline = || weighted(0.25).prop_map(usize::from);
    let run = prop_oneof![
        8 => (pipeline(), options()).prop_map(|(pipeline, options)| Event::Apply(pipeline, options)),
        3 => pipeline().prop_map(Event::ApplySaved),
        1 => pipeline().prop_map(Event::ApplyByHash),
    ];
    let save = option::weighted(0.35, options().prop_map(Event::Save));
    let end =
        select(vec![vec![], vec![Event::Rest], vec![Event::Rest, Event::TimeOut, Event::Rest]]);
    (vec(edit(), 0..3), save, vec(disturbance(), 0..3), run, vec(disturbance(), 0..4), end)
        .prop_map(|(edits, save, before, run, during, end)| {
            [edits, Vec::from_iter(save), before, vec![run], during, end].concat()
        })
}

/// Sequences that chance alone seldom puts together, with one disturbance somewhere in them.
fn story() -> impl Strategy<Value = Vec<Event>> {
    let destroy = Options { prune: true, allow_destroy: true, ..Options::default() };
    let roll_back = Options { rollback_on_failure: true, ..destroy };
    let stories = (0..2_usize, movable(), 0..3).prop_map(move |(app, name, kind)| {
        use Event::{
            Apply, ApplyByHash, ApplySaved, Health, Hotfix, PutBack, Rest, Revert, Save, TimeOut,
        };
        let (remove, change) =
            (Event::Edit(Edit::Remove(app)), Event::Edit(Edit::Change(OWN[app])));
        match kind {
            0 => vec![remove, Save(destroy), Hotfix(app, name), Rest, ApplyByHash(0), Rest],
            1 => vec![
                remove,
                Save(destroy),
                ApplySaved(0),
                Rest,
                Revert(1),
                Apply(0, destroy),
                Rest,
                ApplySaved(0),
                Rest,
            ],
            _ => vec![
                change,
                Health(OWN[app], false),
                Apply(0, roll_back),
                Rest,
                TimeOut,
                Rest,
                Health(OWN[app], true),
                Rest,
                PutBack(app),
                Rest,
            ],
        }
    });
    (stories, disturbance(), any::<Index>()).prop_map(|(mut events, disturbance, at)| {
        events.insert(at.index(events.len() + 1), disturbance);
        events
    })
}

fn histories() -> impl Strategy<Value = Vec<Event>> {
    let releases = (add(Just(0)), add(Just(1)), option::of(add(Just(2))));
    let objects = vec((movable(), 0..2_usize).prop_map(|(name, app)| Edit::Put(name, app)), 1..5);
    (releases, objects, vec(prop_oneof![12 => round(), 1 => story()], 1..5)).prop_map(
        |((first, second, third), objects, rounds)| {
            let edits = [first, second].into_iter().chain(third).chain(objects).map(Event::Edit);
            let install = [Event::Apply(0, Options::default()), Event::Rest];
            edits.chain(install).chain(rounds.into_iter().flatten()).collect()
        },
    )
}

/// The world at the end, or the promise that was broken.
pub(super) fn run(scope: ApiScope, seed: u64, events: &[Event]) -> Result<World, Broken> {
    let mut world = World::new(scope, seed);
    events.iter().try_for_each(|event| world.take(*event))?;
    world.settle().map(|()| world)
}

#[test]
fn every_history_of_a_stack_keeps_the_promises() {
    let scopes = |seed: u64| vec![ApiScope::BOTH[usize::from(seed.is_multiple_of(4))]];
    check_all(
        100,
        scopes,
        |_| histories(),
        |scope, seed, events| run(scope, seed, events).map(drop),
    );
}
