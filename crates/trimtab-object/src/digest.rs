//! Canonical JSON and its hash. Both are stored formats: a change would roll out every release.

use std::{fmt, io::Write, str::FromStr};

use serde_json::Value;
use sha2::{Digest as _, Sha224};

/// Compact JSON with keys in byte order, and whole numbers written as integers.
pub fn canonical(value: &Value) -> String {
    let mut bytes = Vec::with_capacity(256);
    // Writing to a vector cannot fail, and JSON is UTF-8.
    let _ = write(value, &mut bytes);
    String::from_utf8(bytes).unwrap_or_default()
}

fn write(value: &Value, out: &mut Vec<u8>) -> std::io::Result<()> {
    match value {
        Value::Object(map) => {
            // The map's own order depends on a feature of serde_json that any crate can turn on.
            let mut entries: Vec<_> = map.iter().collect();
            entries.sort_unstable_by_key(|(key, _)| *key);
            out.push(b'{');
            for (index, (key, value)) in entries.into_iter().enumerate() {
                out.extend((index > 0).then_some(b','));
                serde_json::to_writer(&mut *out, key)?;
                out.push(b':');
                write(value, out)?;
            }
            out.push(b'}');
        }
        Value::Array(items) => {
            out.push(b'[');
            for (index, item) in items.iter().enumerate() {
                out.extend((index > 0).then_some(b','));
                write(item, out)?;
            }
            out.push(b']');
        }
        // The API server stores 1.0 as 1, and a template must hash the same when it is read back.
        Value::Number(number) if number.is_f64() => match number.as_f64() {
            Some(float) if float.fract() == 0.0 && float.abs() < 9e18 => {
                write!(out, "{}", float as i64)?
            }
            _ => write!(out, "{number}")?,
        },
        other => serde_json::to_writer(out, other)?,
    }
    Ok(())
}

/// A SHA-224, written in base 36 so that it fits a label.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest([u8; 28]);

impl Digest {
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self(Sha224::digest(bytes).into())
    }

    pub fn of_json(value: &impl serde::Serialize) -> Self {
        Self::of(canonical(&serde_json::to_value(value).unwrap_or_default()))
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut number = self.0;
        let mut digits = Vec::new();
        while digits.is_empty() || number != [0; 28] {
            let mut remainder = 0;
            for byte in &mut number {
                let part = remainder << 8 | u32::from(*byte);
                *byte = (part / 36) as u8;
                remainder = part % 36;
            }
            digits.extend(char::from_digit(remainder, 36));
        }
        f.write_str(&digits.iter().rev().collect::<String>())
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Digest {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let mut number = [0_u8; 28];
        for digit in text.chars() {
            let mut carry = digit.to_digit(36).ok_or(())?;
            for byte in number.iter_mut().rev() {
                let part = u32::from(*byte) * 36 + carry;
                (*byte, carry) = (part as u8, part >> 8);
            }
            if carry > 0 {
                return Err(());
            }
        }
        Ok(Self(number))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn canonical_json_sorts_keys_and_keeps_large_integers_apart() {
        let value =
            json!({"b": [1.0, 0.5, 9_007_199_254_740_993_i64], "a": {"é": null, "Z": "\n"}});
        assert_eq!(canonical(&value), r#"{"a":{"Z":"\n","é":null},"b":[1,0.5,9007199254740993]}"#);
    }

    #[test]
    fn a_digest_is_the_sha_224_in_base_36() {
        // Computed with Python's hashlib.
        let text = "1689w60q5g3miq2guk5wvjrgmk9qakq7h0ohga266ubp";
        assert_eq!(Digest::of("{}").to_string(), text);
        assert_eq!(text.parse(), Ok(Digest::of("{}")));
        assert!("z".repeat(50).parse::<Digest>().is_err());
    }
}
