//! Text that has to fit a status, or to pass through YAML or a terminal.

use std::fmt::{Display, Write};

/// Cuts `text` to at most `limit` bytes, and marks the cut.
pub fn shorten(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    format!("{}…", &text[..text.floor_char_boundary(limit.saturating_sub('…'.len_utf8()))])
}

/// Writes each special character as `\uXXXX`, which JSON and YAML both read inside double quotes.
pub fn escape(text: String, is_special: impl Fn(char) -> bool) -> String {
    if !text.contains(&is_special) {
        return text;
    }
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if is_special(character) {
            let _ = write!(escaped, "\\u{:04x}", u32::from(character));
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// How many things a message names before it counts the rest.
pub const NAMED: usize = 3;

/// The first few of `things`, and how many more there are.
pub fn some_of(things: &[impl Display]) -> String {
    let named: Vec<_> = things.iter().take(NAMED).map(ToString::to_string).collect();
    match things.len() - named.len() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shortening_keeps_whole_characters() {
        assert_eq!(shorten("ééééé", 8), "éé…");
        assert_eq!(shorten("éééé", 8), "éééé");
    }
}
