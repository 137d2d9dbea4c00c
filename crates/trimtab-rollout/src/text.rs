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

/// 128 random bits, in hexadecimal.
pub(crate) fn unguessable() -> Result<String, String> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(|error| format!("cannot get a random number: {error}"))?;
    Ok(format!("{:032x}", u128::from_le_bytes(bytes)))
}
