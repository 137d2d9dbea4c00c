//! What a YAML scalar means to kubectl, which follows YAML 1.1.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Number, Value};

/// The value of a scalar with this core tag, or of a plain one with none.
pub(crate) fn resolve(text: &str, tag: Option<&str>) -> Result<Value, &'static str> {
    match tag {
        None | Some("int" | "float" | "bool" | "null") => plain(text),
        Some("binary") => {
            let bytes = STANDARD.decode(text.split_whitespace().collect::<String>());
            let bytes = bytes.map_err(|_| "a !!binary value is not base64")?;
            Ok(String::from_utf8_lossy(&bytes).into())
        }
        Some(_) => Ok(text.into()),
    }
}

fn plain(text: &str) -> Result<Value, &'static str> {
    Ok(match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => {
            true.into()
        }
        "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => {
            false.into()
        }
        ".nan" | ".NaN" | ".NAN" => return Err(NO_NUMBER),
        _ if matches!(unsigned(text), ".inf" | ".Inf" | ".INF") => return Err(NO_NUMBER),
        _ => number(text).map_or_else(|| text.into(), Value::Number),
    })
}

const NO_NUMBER: &str = "JSON has no infinity or NaN. Put the value in quotes";

fn unsigned(text: &str) -> &str {
    text.strip_prefix(['+', '-']).unwrap_or(text)
}

fn number(text: &str) -> Option<Number> {
    if !text.starts_with(|first: char| first.is_ascii_digit() || "+-.".contains(first)) {
        return None;
    }
    let text = text.replace('_', "");
    let digits = unsigned(&text);
    let (radix, body) = match digits.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &digits[2..]),
        [b'0', b'o' | b'O', ..] => (8, &digits[2..]),
        [b'0', b'b' | b'B', ..] => (2, &digits[2..]),
        [b'0', _, ..] => (8, &digits[1..]),
        _ => (10, digits),
    };
    let magnitude =
        i128::from_str_radix(body, radix).ok().filter(|_| !body.starts_with(['+', '-']));
    let integer = magnitude
        .map(|value| if text.starts_with('-') { -value } else { value })
        .and_then(Number::from_i128);
    // Rust would also read `inf` and `nan`.
    let numeric = text.bytes().all(|byte| byte.is_ascii_digit() || b"+-.eE".contains(&byte));
    integer.or_else(|| Number::from_f64(text.parse().ok().filter(|_| numeric)?))
}
