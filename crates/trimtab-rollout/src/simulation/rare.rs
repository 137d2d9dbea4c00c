//! Histories that take tens of thousands of seeds to come up, written out so that they always run.

use super::{
    history::{DeleteFlag, Event, Fate, Flags, News},
    objects::{CLAIM, JOB, Listing, NAMES, SECRET, Template},
    run,
};

/// Takes each object's name, value and phase.
fn template(objects: &[(&str, u8, u8)]) -> Template {
    Template(NAMES.map(|name| {
        let &(_, value, phase) = objects.iter().find(|(listed, ..)| *listed == name)?;
        Some(Listing { phase, value, is_hook: false })
    }))
}

fn work(agent: usize, steps: usize, hears: News, fate: Fate) -> Event {
    Event::Work { agent, steps, hears, fate }
}

#[test]
fn a_revision_that_is_being_deleted_learns_of_guard_data() {
    let events = [
        Event::Apply(template(&[("a", 2, 2), (CLAIM, 0, 2), (JOB, 1, 2)]), Flags::default()),
        work(0, 23, News::All, Fate::Done),
        Event::DeleteNewest,
        Event::GuardData(true),
        Event::SyncState(template(&[("a", 2, 2), (JOB, 1, 2)])),
        work(1, 31, News::All, Fate::Done),
        Event::DeleteDeployment { orphans: true },
        Event::ArchiveNewest,
    ];
    assert_eq!(run(0, &events).err(), None);
}

#[test]
fn a_lagging_watch_does_not_pass_an_earlier_installations_secret_for_this_ones() {
    let adopt = Flags { adopt: true, ..Flags::default() };
    let events = [
        Event::Apply(template(&[(CLAIM, 0, 1), (SECRET, 1, 2), (JOB, 2, 0)]), adopt),
        work(0, 22, News::All, Fate::Refused),
        Event::Apply(template(&[(CLAIM, 0, 1), (SECRET, 1, 0), (JOB, 2, 0)]), adopt),
        Event::Hear { agent: 0, events: 0, deployment: true, sets: true },
        Event::Delete(DeleteFlag::AllowDestroy, 5),
        work(1, 23, News::All, Fate::Refused),
        Event::Stranger(SECRET, 3),
        Event::SyncState(template(&[(CLAIM, 0, 0), (SECRET, 1, 0), (JOB, 0, 1)])),
        work(0, 17, News::None, Fate::Done),
        work(0, 22, News::All, Fate::Done),
    ];
    assert_eq!(run(0, &events).err(), None);
}
