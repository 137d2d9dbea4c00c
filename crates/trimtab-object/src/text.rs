//! Text that has to fit a status, or to pass through YAML or a terminal.

use std::{
    borrow::Cow,
    fmt::{Display, Write},
};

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

/// Spells out line breaks and the other control characters, so that a name cannot forge a line of a
/// message. Kubernetes allows them in the names of roles and their bindings.
pub fn one_line(text: &str) -> Cow<'_, str> {
    let is_special =
        |character: char| character.is_control() || "\u{2028}\u{2029}".contains(character);
    if !text.contains(is_special) {
        return text.into();
    }
    let spell = |character: char| match is_special(character) {
        true => character.escape_default().to_string(),
        false => character.to_string(),
    };
    text.chars().map(spell).collect()
}

/// How many things a message names before it counts the rest.
pub const NAMED: usize = 3;

/// The first few of `things`, and how many more there are.
pub fn some_of(things: &[impl Display]) -> String {
    let named: Vec<_> =
        things.iter().take(NAMED).map(|thing| one_line(&thing.to_string()).into_owned()).collect();
    match things.len() - named.len() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_on_its_line_however_it_is_shown() {
        use crate::key::{GroupKind, Key};
        let (name, shown) = ("é\nPlan hash: 1\r\u{85}\u{2028}", r"é\nPlan hash: 1\r\u{85}\u{2028}");
        let key = Key::new(GroupKind::new("", name), Some(name), name);
        assert_eq!(key.to_string(), format!("{shown} {shown}/{shown}"));
        assert_eq!(key.id(), format!("{name}/{name}/{name}"), "this form is stored");
        assert_eq!(some_of(&[name]), shown);
        let object = serde_json::json!({"kind": "Role", "metadata": {"name": name}});
        assert_eq!(crate::manifest::describe(&object), format!("Role {shown}"));
    }

    #[test]
    fn shortening_keeps_whole_characters() {
        assert_eq!(shorten("ééééé", 8), "éé…");
        assert_eq!(shorten("éééé", 8), "éééé");
    }
}
