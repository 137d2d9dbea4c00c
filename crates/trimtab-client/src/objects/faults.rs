//! What the API server's refusal of a write means.

use kube::core::response::StatusCause;
use trimtab_object::{
    fault::{Fault, FaultKind},
    key::Key,
};

use crate::api::Error;

/// Server-side apply answers 500 to a manifest that does not fit its kind's schema.
const MALFORMED: [&str; 3] =
    ["failed to create typed patch object", "failed to convert new object", "error decoding YAML"];
/// A 403 without one of these is a quota, or something that does not exist yet.
const FORBIDDEN: [&str; 5] =
    [" cannot ", "attempting to grant", "violates PodSecurity", "can be resized", "may not be"];

/// Whether a 404 is about the object itself. One about its version of the API is not.
pub fn is_absent(error: &Error, key: &Key) -> bool {
    let details =
        error.status().filter(|_| error.is_not_found()).and_then(|status| status.details.as_ref());
    details.is_some_and(|details| {
        details.name == key.name() && (details.kind != "namespaces" || key.namespace().is_none())
    })
}

/// Whether a webhook or an admission policy said no. Either may choose any status code.
fn is_denial(message: &str) -> bool {
    message.contains("denied the request") || message.contains("denied request")
}

/// The class of a failed write, with a message for it. `api_version` is the manifest's.
pub fn classify(error: &Error, api_version: &str) -> Fault {
    let mut message = error.to_string();
    let details = error.status().and_then(|status| status.details.as_ref());
    let kind = match error.code() {
        Some(_) if is_denial(&message) => FaultKind::Refused,
        Some(500) if MALFORMED.iter().any(|sign| message.contains(sign)) => {
            // What follows the object's name is the field, and what is wrong with it.
            let typed = message.strip_prefix(MALFORMED[0]).and_then(|rest| rest.split_once("): "));
            message = typed
                .map_or(&*message, |(_, fields)| fields)
                .split_whitespace()
                .collect::<Vec<_>>()
                .join(" ");
            FaultKind::Malformed
        }
        Some(400 | 413) => FaultKind::Malformed,
        Some(422) => FaultKind::Invalid,
        Some(403) if FORBIDDEN.iter().any(|sign| message.contains(sign)) => FaultKind::Refused,
        Some(404) => {
            if details.is_none_or(|details| details.name.is_empty()) {
                message = format!("the cluster does not serve this kind in {api_version}");
            }
            FaultKind::Missing
        }
        _ => FaultKind::Transient,
    };
    Fault { kind, message }
}

pub(super) fn causes(error: &Error) -> &[StatusCause] {
    error.status().and_then(|status| status.details.as_ref()).map_or(&[], |details| &details.causes)
}

/// Whether validation named the fields at fault, as it does for those that cannot change.
pub(super) fn names_fields(error: &Error) -> bool {
    let causes = causes(error);
    error.code() == Some(422)
        && !is_denial(&error.to_string())
        && !causes.is_empty()
        && causes.iter().all(|cause| !cause.field.is_empty())
}

/// The fields that validation named, and why, without the values. Those can fill pages.
pub(super) fn fields(error: &Error) -> String {
    let phrases = causes(error).iter().map(|cause| {
        let is_quoted = cause.message.starts_with("Invalid value");
        let why = cause.message.rsplit(": ").next().filter(|_| is_quoted).unwrap_or(&cause.message);
        format!("{}: {why}", cause.field)
    });
    phrases.collect::<Vec<_>>().join("; ")
}
