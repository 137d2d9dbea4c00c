//! The kit and its examples, against a real control plane and a real PostgreSQL.
//!
//! Operators run in this process. Aborting one's task stands for a kill: it stops at once, and
//! cleans nothing up.
#![cfg(test)]

#[path = "../../examples/archive.rs"]
#[expect(dead_code, reason = "its main")]
mod archive;
#[path = "../../examples/cache.rs"]
#[expect(dead_code, reason = "its main")]
mod cache;
mod children;
mod cloud;
mod external;
mod leaks;
mod lifetime;
mod moving_over;
#[path = "../../examples/notes.rs"]
#[expect(dead_code, reason = "its main")]
mod notes;
mod ownership;
mod paths;
mod postgres;
#[path = "../../examples/postgres-access.rs"]
#[expect(dead_code, reason = "its main")]
mod postgres_access;
mod reconciling;
mod related;
mod site;
mod things;
mod versions;
#[path = "../../examples/web-app.rs"]
#[expect(dead_code, reason = "its main")]
mod web_app;
mod webhooks;

#[test]
fn the_tutorial_shows_the_examples_and_they_are_short() {
    let page = include_str!("../../../../docs/kit-tutorial.md");
    let blocks = page.split("```rust\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    let code = Vec::from_iter(blocks).join("\n");
    for (example, lines) in [
        (include_str!("../../examples/web-app.rs"), 120),
        (include_str!("../../examples/notes.rs"), 100),
        (include_str!("../../examples/cache.rs"), 250),
    ] {
        assert!(example.lines().count() <= lines, "{}", example.lines().count());
        assert!(code.contains(example), "the tutorial differs from {example}");
    }
}
