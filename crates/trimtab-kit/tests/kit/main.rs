//! The kit and its examples, against a real control plane and a real PostgreSQL.
//!
//! Operators run in this process. Aborting one's task stands for a kill: it stops at once, and
//! cleans nothing up.
#![cfg(test)]

#[path = "../../examples/archive.rs"]
#[expect(dead_code, reason = "its main")]
mod archive;
mod external;
#[path = "../../examples/notes.rs"]
#[expect(dead_code, reason = "its main")]
mod notes;
mod ownership;
mod postgres;
#[path = "../../examples/postgres-access.rs"]
#[expect(dead_code, reason = "its main")]
mod postgres_access;
mod reconciling;
mod site;
mod things;

#[test]
fn the_tutorial_shows_the_example_and_it_is_at_most_100_lines() {
    let page = include_str!("../../../../docs/kit-tutorial.md");
    let example = include_str!("../../examples/notes.rs");
    let (controller, test) = example.split_at(example.find("#[cfg(test)]").unwrap());
    assert!(controller.lines().count() <= 100);
    assert!(page.contains(controller.trim()) && page.contains(test.trim()));
}
