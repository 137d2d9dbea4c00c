//! Histories of a stack that are written out, each with what must come of it. Every promise is checked
//! on the way, and the commit must converge afterwards.

use std::sync::Arc;

use serde_json::Value;
use trimtab_object::{json::Fields, names::mark};
use trimtab_rollout::{api::Mode, identity::ApiScope};

use super::{
    commit::Edit::*,
    planning::Options,
    world::{Event, Event::*, World},
};

const PLAIN: Options = Options {
    only: None,
    prune: false,
    allow_destroy: false,
    no_hooks: false,
    rollback_on_failure: false,
    adopt: None,
};
const PRUNE: Options = Options { prune: true, ..PLAIN };
const DESTROY: Options = Options { allow_destroy: true, ..PRUNE };
const RED: usize = 0;
const GREEN: usize = 1;

/// Red has `a` and a claim, and green neither. Both have hooks. Then these events happen.
fn after(events: &[Event]) -> World {
    let add = |app| Edit(Add { app, has_hooks: true, rolls_back: false });
    let installed = [
        add(RED),
        add(GREEN),
        Edit(Put("a", RED)),
        Edit(Put("claim-1", RED)),
        Apply(0, PLAIN),
        Rest,
    ];
    let mut world = World::new(ApiScope::Cluster, 0);
    installed.iter().chain(events).for_each(|event| world.take(*event).unwrap());
    world
}

/// Checks how the last run has ended, and which release has `object`, if that is the first of its name.
#[track_caller]
fn assert_ends(mut world: World, outcomes: &str, object: &str, owner: Option<&str>) {
    let ended = match &world.last {
        Ok(all) => Vec::from_iter(all.iter().map(|own| format!("{}={:?}", own.name, own.outcome)))
            .join(" "),
        Err(_) => "refused".to_owned(),
    };
    assert_eq!(ended, outcomes, "{:?}", world.last);
    {
        let server = &world.cluster.lock().server;
        let creates = server.log.iter().filter(|change| change.before.is_none());
        let creates = creates
            .filter_map(|change| change.after.as_ref())
            .filter(|made| made.text("metadata.name") == object);
        assert_eq!(creates.count(), 1, "{object} was made again");
        assert_eq!(
            server.objects.get(object).map(|live| live.label(mark::GROUP).unwrap_or("nobody")),
            owner
        );
    }
    world.settle().unwrap();
}

#[test]
fn a_saved_plan_stops_at_a_release_that_has_had_a_hotfix() {
    let planned = [Edit(Drop("claim-1")), Save(DESTROY), Edit(Put("claim-1", RED))];
    let world =
        after(&[&planned[..], &[Hotfix(RED, "claim-2"), Rest, ApplySaved(0), Rest]].concat());
    assert_ends(world, "red=Failed green=RolledOut", "claim-2", Some("red"));
}

#[test]
fn the_hash_of_a_prune_covers_its_losses() {
    let world = after(&[
        Edit(Remove(GREEN)),
        Save(DESTROY),
        Revert(0),
        Hotfix(GREEN, "claim-2"),
        Rest,
        ApplyByHash(0),
        Rest,
    ]);
    assert_ends(world, "refused", "claim-2", Some("green"));
}

#[test]
fn a_saved_plan_does_not_prune_a_release_that_was_installed_again() {
    let pruned = [Edit(Remove(GREEN)), Save(PRUNE), ApplySaved(0), Rest];
    let again = [Revert(1), Edit(Put("b", GREEN)), Apply(0, PLAIN), Rest, ApplySaved(0), Rest];
    assert_ends(
        after(&[&pruned[..], &again].concat()),
        "red=RolledOut green=Failed",
        "b",
        Some("green"),
    );
}

#[test]
fn a_prune_that_was_planned_to_keep_the_objects_does_not_delete_them() {
    let planned = [SetMode(GREEN, Mode::Observe), Edit(Remove(GREEN)), Save(PRUNE)];
    let world =
        after(&[&planned[..], &[SetMode(GREEN, Mode::Enforce), ApplySaved(0), Rest]].concat());
    assert_ends(world, "red=RolledOut green=Failed", "own-green", Some("green"));
}

#[test]
fn a_taker_that_rolls_back_gives_the_object_back() {
    let run = Apply(0, Options { rollback_on_failure: true, ..PLAIN });
    let world = after(&[
        Edit(Put("a", GREEN)),
        Health("a", false),
        run,
        Rest,
        TimeOut,
        Rest,
        TimeOut,
        Rest,
    ]);
    assert_ends(world, "red=RolledOut green=Failed", "a", Some("red"));
}

#[test]
fn a_rename_runs_no_hook_wherever_it_is_killed() {
    for (is_said, turns) in (0..60).flat_map(|turns| [(true, turns), (false, turns)]) {
        let world = after(&[
            Edit(Rename(RED, is_said)),
            Apply(0, PRUNE),
            Turns(turns),
            Kill(0),
            Apply(0, PRUNE),
            Rest,
        ]);
        let is_hook = |made: &&Arc<Value>| made["kind"] == "Job";
        let hooks = world
            .cluster
            .lock()
            .server
            .log
            .iter()
            .filter(|change| change.before.is_none())
            .flat_map(|change| &change.after)
            .filter(is_hook)
            .count();
        assert_eq!(hooks, 2, "one for each install");
        assert_ends(world, "red-next=RolledOut green=RolledOut", "claim-1", Some("red-next"));
    }
}

#[test]
fn a_release_with_hooks_is_not_pruned_while_it_is_disabled_under_a_new_name() {
    for (is_said, outcomes) in [(false, "refused"), (true, "green=RolledOut")] {
        let world =
            after(&[Edit(Rename(RED, is_said)), Edit(Enable(RED, false)), Apply(0, DESTROY), Rest]);
        assert_ends(world, outcomes, "own-red", Some("red"));
    }
}

#[test]
fn a_hold_on_the_giver_holds_a_move() {
    for (hold, outcomes) in [
        (Pause(RED, true), "red=Failed green=Skipped"),
        (PauseObject(RED, "a", true), "red=RolledOut green=Skipped"),
        (SetMode(RED, Mode::Observe), "red=Observed green=Skipped"),
        (SetMode(RED, Mode::Approve), "red=AwaitingApproval green=Skipped"),
    ] {
        let world = after(&[hold, Edit(Put("a", GREEN)), Apply(0, PLAIN), Rest, TimeOut, Rest]);
        assert_ends(world, outcomes, "a", Some("red"));
    }
}

#[test]
fn a_pause_that_comes_while_the_taker_is_on_its_way_holds_the_move_too() {
    let begun = [Health("own-green", false), Edit(Put("a", GREEN)), Apply(0, PLAIN), Rest];
    let world = after(
        &[&begun[..], &[Pause(RED, true), Health("own-green", true), Rest, TimeOut, Rest]].concat(),
    );
    assert_ends(world, "red=RolledOut green=Failed", "a", Some("red"));
}

#[test]
fn an_object_stays_if_it_becomes_shared_or_moves_to_a_disabled_release() {
    let world = after(&[Edit(Share("a", GREEN)), Apply(0, PLAIN), Rest]);
    assert_ends(world, "red=RolledOut green=RolledOut", "a", Some("green"));
    let world = after(&[Edit(Put("a", GREEN)), Edit(Enable(GREEN, false)), Apply(0, PLAIN), Rest]);
    assert_ends(world, "red=RolledOut", "a", Some("red"));
}

#[test]
fn the_earlier_commit_applies_wherever_a_move_is_killed() {
    for turns in 0..40 {
        let world = after(&[
            Edit(Put("claim-1", GREEN)),
            Apply(0, PLAIN),
            Turns(turns),
            Kill(0),
            Revert(1),
            Apply(0, PLAIN),
            Rest,
        ]);
        assert_ends(world, "red=RolledOut green=RolledOut", "claim-1", Some("red"));
    }
}

#[test]
fn a_killed_run_still_rolls_back_and_what_is_put_back_is_not_tried_again() {
    let run = Apply(0, Options { rollback_on_failure: true, ..PLAIN });
    let failed =
        [Edit(Put("b", GREEN)), Health("b", false), run, Rest, Kill(0), Wait, Rest, Wait, Rest];
    let world = after(&[&failed[..], &[PutBack(GREEN), Rest]].concat());
    assert_ends(world, "red=RolledOut green=RolledOut", "b", None);
}

#[test]
fn of_two_runs_one_drops_a_renames_copy_or_the_other_deletes_its_original_and_never_both() {
    for turns in 0..40 {
        let mut world =
            after(&[Edit(Rename(RED, true)), Apply(0, PLAIN), Turns(turns), Apply(1, PLAIN), Rest]);
        assert!(
            world.cluster.lock().server.objects["a"].label(mark::GROUP).is_some(),
            "after {turns} turns"
        );
        world.settle().unwrap();
    }
}
