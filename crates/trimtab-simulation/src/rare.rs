//! Histories that take tens of thousands of seeds to come up, written out so that they always run.

use trimtab_rollout::{api::Mode, identity::ApiScope};

use crate::{
    event::{DeleteFlag, Event, Fate, Flags, News},
    objects::{SECRET, Template},
    random_histories::run,
};

fn apply(template: &str) -> Event {
    Event::Apply(Template::parse(template), Flags::default())
}

fn work(agent: usize, steps: usize, hears: News, fate: Fate) -> Event {
    Event::Work { agent, steps, hears, fate }
}

#[test]
fn a_revision_that_is_being_deleted_learns_of_guard_data() {
    let events = [
        apply("a=2@p2 data=0@p2 migrate=1@p2"),
        work(0, 23, News::All, Fate::Done),
        Event::DeleteNewest,
        Event::GuardData(true),
        Event::Sync(Template::parse("a=2@p2 migrate=1@p2")),
        work(1, 31, News::All, Fate::Done),
        Event::DeleteDeployment { orphans: true },
        Event::ArchiveNewest,
    ];
    assert_eq!(run(ApiScope::Cluster, 0, &events).err(), None);
}

#[test]
fn a_lagging_watch_does_not_pass_an_earlier_installations_secret_for_this_ones() {
    let adopt = Flags { adopt: true, ..Flags::default() };
    let events = [
        Event::Apply(Template::parse("data=0@p1 password=1@p2 migrate=2@p0"), adopt),
        work(0, 22, News::All, Fate::Refused),
        Event::Apply(Template::parse("data=0@p1 password=1@p0 migrate=2@p0"), adopt),
        Event::Hear { agent: 0, events: 0, deployment: true, sets: true },
        Event::Delete(DeleteFlag::AllowDestroy, 5),
        work(1, 23, News::All, Fate::Refused),
        Event::Stranger(SECRET, 3),
        Event::Sync(Template::parse("data=0@p0 password=1@p0 migrate=0@p1")),
        work(0, 17, News::None, Fate::Done),
        work(0, 22, News::All, Fate::Done),
    ];
    assert_eq!(run(ApiScope::Cluster, 0, &events).err(), None);
}

#[test]
fn a_hook_does_not_write_over_a_later_revision_that_was_archived() {
    let apply = |template, allow_destroy| {
        Event::Apply(Template::parse(template), Flags { allow_destroy, ..Flags::default() })
    };
    let events = [
        apply("widgets.example.org=1@p0(hook)", false),
        apply("a=0@p0 widgets.example.org=1@p0(hook)", false),
        apply("a=0@p0 space=0@p0(hook) widgets.example.org=1@p0(hook)", false),
        work(0, 10, News::All, Fate::Done),
        work(0, 9, News::All, Fate::Done),
        apply("a=1@p0 space=0@p0(hook) widgets.example.org=1@p0(hook)", false),
        work(0, 22, News::All, Fate::Done),
        Event::Stranger("widget-inside", 1),
        work(0, 2, News::All, Fate::Done),
        Event::ArchiveNewest,
        Event::Sync(Template::parse("space=0@p0 widgets.example.org=1@p0(hook)")),
        work(1, 4, News::All, Fate::Refused),
        apply("space=0@p0 widgets.example.org=0@p0", false),
        work(0, 14, News::All, Fate::Done),
        apply("space=0@p0 widgets.example.org=0@p0", true),
        work(1, 17, News::None, Fate::Done),
        Event::ArchiveNewest,
        work(0, 5, News::All, Fate::Refused),
        work(0, 1, News::All, Fate::Done),
    ];
    assert_eq!(run(ApiScope::Cluster, 14442, &events).err(), None);
}

#[test]
fn a_driver_that_joined_a_teardown_does_not_take_its_objects_for_the_next_installations() {
    let template = Template::parse("a=0@p1 widgets.example.org=0@p0 password=0@p0");
    let events = [
        Event::Apply(template, Flags::default()),
        work(0, 19, News::All, Fate::Done),
        Event::DeleteDeployment { orphans: false },
        work(1, 3, News::All, Fate::Refused),
        work(0, 6, News::All, Fate::Done),
        work(0, 4, News::All, Fate::Done),
        Event::Stranger(SECRET, 1),
        Event::Apply(template, Flags::default()),
        work(1, 5, News::None, Fate::Done),
        work(0, 2, News::All, Fate::Done),
        work(0, 2, News::All, Fate::Done),
        work(0, 5, News::All, Fate::Done),
    ];
    assert_eq!(run(ApiScope::Cluster, 90240, &events).err(), None);
}

#[test]
fn an_orphaning_delete_counts_for_a_revision_that_is_made_after_it() {
    let events = [
        apply("a=0@p0 password=0@p0"),
        work(0, 3, News::All, Fate::Done),
        apply("a=0@p0 password=0@p0 migrate=0@p0"),
        Event::SetMode(Mode::Approve),
        work(0, 1, News::All, Fate::Done),
        work(0, 9, News::All, Fate::Done),
        Event::SetMode(Mode::Observe),
        Event::Remove("a"),
        Event::SetMode(Mode::Enforce),
        work(0, 2, News::All, Fate::Done),
        Event::Delete(DeleteFlag::Orphan, 3),
    ];
    assert_eq!(run(ApiScope::Namespaced, 705, &events).err(), None);
}

#[test]
fn the_last_witness_stays_until_the_next_revision_has_its_own() {
    let events = [
        apply("data=0@p0"),
        work(0, 9, News::All, Fate::Done),
        Event::ArchiveNewest,
        work(0, 2, News::All, Fate::Done),
        Event::DeleteDeployment { orphans: true },
        work(0, 1, News::All, Fate::Done),
        work(0, 8, News::All, Fate::Done),
    ];
    assert_eq!(run(ApiScope::Namespaced, 57195, &events).err(), None);
}

#[test]
fn a_witness_that_is_made_after_an_orphaning_delete_does_not_undo_it() {
    let events = [
        apply("data=0@p0"),
        work(0, 9, News::All, Fate::Done),
        Event::ArchiveNewest,
        work(1, 6, News::All, Fate::Done),
        Event::DeleteDeployment { orphans: true },
        work(1, 2, News::All, Fate::Done),
        work(0, 6, News::All, Fate::Done),
    ];
    assert_eq!(run(ApiScope::Namespaced, 57195, &events).err(), None);
}

#[test]
fn a_first_revision_writes_nothing_if_its_witness_came_too_late_for_an_orphaning_delete() {
    let events = [
        apply("a=0@p0"),
        work(1, 6, News::All, Fate::Done),
        Event::DeleteDeployment { orphans: true },
        work(1, 2, News::AllButTheDeployment, Fate::Done),
        work(1, 1, News::All, Fate::Done),
    ];
    assert_eq!(run(ApiScope::Namespaced, 217737, &events).err(), None);
}

#[test]
fn a_crd_stays_for_a_mark_that_only_the_list_of_its_resources_has_seen() {
    let events = [
        apply("widgets.example.org=0@p0 mine=0@p0"),
        Event::Hear { agent: 1, events: 0, deployment: false, sets: false },
        work(0, 3, News::All, Fate::Done),
        work(0, 10, News::All, Fate::Done),
        work(0, 2, News::All, Fate::Done),
        work(1, 3, News::All, Fate::Done),
        Event::Stranger("widget-2", 0),
        Event::Delete(DeleteFlag::AllowDestroy, 3),
        Event::MarkToKeep("mine"),
        work(0, 5, News::None, Fate::Done),
    ];
    assert_eq!(run(ApiScope::Cluster, 12192, &events).err(), None);
}

#[test]
fn two_drivers_agree_on_a_paused_teardown_once_its_object_has_gained_a_claim() {
    let events = [
        apply("a=0@p0"),
        work(0, 6, News::All, Fate::Done),
        Event::Pause(true),
        work(0, 5, News::All, Fate::Done),
        Event::DeleteDeployment { orphans: false },
        work(0, 1, News::All, Fate::Done),
        Event::Stranger("claim-of-a", 0),
    ];
    assert_eq!(run(ApiScope::Cluster, 94776, &events).err(), None);
}

#[test]
fn the_mark_of_an_orphaning_delete_stays_until_a_later_revision_has_left_its_objects() {
    let events = [
        apply(""),
        work(0, 6, News::All, Fate::Done),
        work(1, 2, News::All, Fate::Done),
        Event::Sync(Template::parse("a=0@p0")),
        apply("a=0@p0"),
        work(0, 1, News::All, Fate::Done),
        Event::SetMode(Mode::Observe),
        Event::Delete(DeleteFlag::None, 2),
    ];
    assert_eq!(run(ApiScope::Namespaced, 228108, &events).err(), None);
}
