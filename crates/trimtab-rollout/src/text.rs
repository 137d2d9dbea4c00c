//! Lists in messages.

use std::fmt::Display;

/// How many things a message names before it counts the rest.
pub(crate) const NAMED: usize = 3;

/// The first few of `things`, and how many more there are.
pub(crate) fn some_of(things: &[impl Display]) -> String {
    let named: Vec<_> = things.iter().take(NAMED).map(ToString::to_string).collect();
    match things.len() - named.len() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}
