//! JSON and YAML that cannot drive a terminal, and still read back as the same value.

use anyhow::Result;
use serde::{Serialize, Serializer};
use serde_json::Value;
use serde_saphyr::DoubleQuoted;

/// The characters that steer a terminal or reorder text, and that JSON allows as they are.
pub(super) fn is_hazard(character: char) -> bool {
    matches!(character, '\u{7f}'..='\u{9f}' | '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Escapes each hazard. It must already be inside double quotes, where JSON and YAML read the same
/// escape.
fn escape(text: String) -> String {
    trimtab_object::escape(text, is_hazard)
}

pub(super) fn json(value: &impl Serialize) -> Result<String> {
    Ok(escape(serde_json::to_string_pretty(value)?) + "\n")
}

pub(super) fn json_line(value: &impl Serialize) -> Result<String> {
    Ok(escape(serde_json::to_string(value)?) + "\n")
}

pub(super) fn yaml(value: &impl Serialize) -> Result<String> {
    let text = serde_saphyr::to_string(value)?;
    if !text.contains(is_hazard) {
        return Ok(text);
    }
    // The YAML writer cannot be told to quote a key. If a key has a hazard, the output is JSON,
    // which quotes all keys and is valid YAML.
    let quoted = serde_saphyr::to_string(&Quoting(&serde_json::to_value(value)?));
    quoted.map_or_else(|_| json(value), |text| Ok(escape(text)))
}

/// Writes each string that has a hazard in double quotes. Serialising fails if a key has a hazard.
struct Quoting<'a>(&'a Value);

impl Serialize for Quoting<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::String(text) if text.contains(is_hazard) => {
                DoubleQuoted(text).serialize(serializer)
            }
            Value::Array(items) => serializer.collect_seq(items.iter().map(Quoting)),
            Value::Object(map) if map.keys().any(|key| key.contains(is_hazard)) => {
                Err(serde::ser::Error::custom("a key needs quotes"))
            }
            Value::Object(map) => {
                serializer.collect_map(map.iter().map(|(key, value)| (key, Quoting(value))))
            }
            other => other.serialize(serializer),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hazards_are_escaped_and_read_back_the_same() {
        for text in [
            "a\u{202e}b",
            "\u{9b}2J",
            "\x1b[2J",
            "one\n\u{2066}two\n",
            "\\\u{202e}'\"",
            "\u{85}\u{2028}",
        ] {
            for key in ["key", text] {
                let value = serde_json::json!({"data": {key: [text, "plain"]}});
                let (json, yaml) = (json(&value).unwrap(), yaml(&value).unwrap());
                for shown in [&json, &yaml] {
                    assert!(
                        shown
                            .chars()
                            .all(|character| character == '\n' || matches!(character, ' '..='~')),
                        "{shown:?}"
                    );
                }
                assert_eq!(serde_json::from_str::<Value>(&json).unwrap(), value);
                assert_eq!(serde_saphyr::from_str::<Value>(&yaml).unwrap(), value, "{yaml}");
                assert!(key == text || yaml.starts_with("data:"), "{yaml}");
            }
        }
    }
}
