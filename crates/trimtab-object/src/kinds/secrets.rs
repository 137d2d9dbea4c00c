//! Secrets, whose values must show nowhere.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::Value;

use super::kind::Kind;
use crate::{
    invalid::{Invalid, Note},
    json::{Fields, map_at},
    mask::Masker,
};

/// Moves `stringData` into `data`. The server would do that too, but then nobody would own the
/// values, so that an edit would not show. Checking the values here also keeps the server from
/// quoting one in an error.
pub(super) fn fold_string_data(secret: &mut Value, notes: &mut Vec<Note>) -> Result<(), Invalid> {
    let mut data = serde_json::Map::new();
    for field in ["data", "stringData"] {
        let values = match map_at(secret, &[]).remove(field) {
            None => continue,
            Some(Value::Object(values)) => values,
            Some(_) => return Err(Invalid::new(field, "must be a map")),
        };
        for (key, value) in values {
            let invalid = |problem| Invalid::new(format!("{field}.{key}"), problem);
            let text = value
                .as_str()
                .ok_or_else(|| invalid("must be a string. Put the value in quotes"))?;
            let bytes = match field {
                "data" => decode(text)
                    .ok_or_else(|| invalid("is not base64. Use stringData for plain text"))?,
                _ => text.as_bytes().to_vec(),
            };
            data.insert(key, STANDARD.encode(bytes).into());
        }
    }
    // The token controller fills these, and would do so again after each repair.
    if secret.text("type") == "kubernetes.io/service-account-token"
        && data.values().any(|value| value == "")
    {
        data.retain(|_, value| value != "");
        notes.push("empty keys of a token are left for the cluster to fill".to_owned());
    }
    if !data.is_empty() {
        secret["data"] = data.into();
    }
    Ok(())
}

/// Decodes base64 as Go does: line breaks are skipped, and stray bits at the end are accepted.
fn decode(text: &str) -> Option<Vec<u8>> {
    use base64::{alphabet, engine};
    const LENIENT: engine::GeneralPurpose = engine::GeneralPurpose::new(
        &alphabet::STANDARD,
        engine::GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true),
    );
    LENIENT.decode(text.replace(['\r', '\n'], "")).ok()
}

/// The values in the `data` of a Secret, decoded.
pub fn secret_values(data: &Value) -> impl Iterator<Item = Vec<u8>> {
    data.as_object()
        .into_iter()
        .flat_map(|map| map.values())
        .filter_map(|value| decode(value.as_str()?))
}

/// Hides the secret values of `object` in a message from the server, which may quote them.
pub fn redact(message: &str, rules: &Kind, object: &Value) -> String {
    let data = rules.secret_field.map_or(&Value::Null, |field| &object[field]);
    Masker::new(secret_values(data)).mask(message)
}
