//! Whether a Pod may have read values of a Secret that can no longer be found, and so not masked. It is pure.

use jiff::Timestamp;
use serde_json::Value;
use trimtab_object::{json::Fields, names::FIELD_MANAGER};

/// Which of a Secret's values are at hand.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum KnownValues {
    OnlyLive,
    /// The live values, and all that the release has written to the Secret. If older revisions are gone,
    /// `since` is when the stored history begins.
    OwnWrites {
        since: Option<Timestamp>,
    },
}

fn time(value: &Value, path: &str) -> Option<Timestamp> {
    value.text(path).parse().ok()
}

/// When the first of the containers that the Pod's status still tells of was started.
fn first_run(pod: &Value) -> Option<Timestamp> {
    let statuses = pod
        .items("status.initContainerStatuses")
        .iter()
        .chain(pod.items("status.containerStatuses"));
    let states = ["state.running", "state.terminated", "lastState.terminated"];
    statuses
        .flat_map(|status| states.map(|state| time(status.at(state), "startedAt")))
        .flatten()
        .min()
}

/// Whether some reference to the Secret of this name lets the Pod start without it.
fn is_optional(spec: &Value, name: &str) -> bool {
    match spec {
        Value::Object(map) => {
            spec["optional"] == true && (spec["name"] == name || spec["secretName"] == name)
                || map.values().any(|child| is_optional(child, name))
        }
        Value::Array(items) => items.iter().any(|item| is_optional(item, name)),
        _ => false,
    }
}

/// `secret` is the live Secret of this name, if there is one.
pub(super) fn has_unknown_values(
    pod: &Value,
    name: &str,
    secret: Option<&Value>,
    known: KnownValues,
) -> bool {
    let Some(first_run) = first_run(pod) else { return false };
    // The Pod cannot have started without a required Secret. If that is now missing, or newer than the
    // Pod's first run, the Pod read an earlier one whose values are lost.
    let had_another = known == KnownValues::OnlyLive && !is_optional(&pod["spec"], name);
    let Some(secret) = secret else { return had_another };
    let created = time(secret, "metadata.creationTimestamp");
    if had_another && created > Some(first_run) {
        return true;
    }
    let started = time(pod, "metadata.creationTimestamp");
    secret.items("metadata.managedFields").iter().any(|entry| {
        // Times are in whole seconds, so a change in the Pod's first second may have come after it.
        let written = time(entry, "time");
        let is_later = written > created && written >= started;
        let is_known = entry["manager"] == FIELD_MANAGER
            && matches!(known, KnownValues::OwnWrites { since } if since <= started);
        is_later && !is_known && !entry["fieldsV1"]["f:data"].is_null()
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn at(second: u8) -> String {
        format!("2025-01-01T00:00:{second:02}Z")
    }

    #[test]
    fn only_a_change_after_the_start_whose_old_values_are_not_stored_counts() {
        let status = json!({"containerStatuses": [{"state": {"running": {"startedAt": at(22)}}}]});
        let pod = json!({"metadata": {"creationTimestamp": at(20)}, "status": status});
        let (live, own) = (KnownValues::OnlyLive, KnownValues::OwnWrites { since: None });
        let recent = KnownValues::OwnWrites { since: at(25).parse().ok() };
        for (created, written, manager, field, known, expected) in [
            (10, 15, "kubectl", "f:data", live, false),
            (20, 20, "kubectl", "f:data", live, false),
            (21, 21, "cert-manager", "f:data", live, false),
            (10, 30, "kubectl", "f:metadata", live, false),
            (10, 30, FIELD_MANAGER, "f:data", own, false),
            (10, 30, "kubectl", "f:data", own, true),
            (10, 30, FIELD_MANAGER, "f:data", live, true),
            (10, 30, FIELD_MANAGER, "f:data", recent, true),
            (30, 30, "kubectl", "f:data", live, true),
        ] {
            let entry = json!({"manager": manager, "time": at(written), "fieldsV1": {field: {}}});
            let secret =
                json!({"metadata": {"creationTimestamp": at(created), "managedFields": [entry]}});
            assert_eq!(has_unknown_values(&pod, "db", Some(&secret), known), expected, "{secret}");
        }
        assert!(has_unknown_values(&pod, "db", None, live));
        let optional = json!({"spec": {"volumes": [{"secret": {"secretName": "db", "optional": true}}]}, "status": status});
        assert!(!has_unknown_values(&optional, "db", None, live));
    }
}
