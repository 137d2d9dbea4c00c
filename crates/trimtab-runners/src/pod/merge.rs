//! Laying a user's settings over the defaults.

use serde_json::Value;

/// Maps merge by key, and lists by `mountPath` or `name`. Anything else is replaced, and null removes.
pub(super) fn merge(base: &mut Value, over: Value) {
    let id = |item: &Value| item.get("mountPath").or(item.get("name")).cloned();
    match (base, over) {
        (base, Value::Object(over)) => {
            // A probe has one handler, a volume one source, and a variable one value.
            let is_choice = [
                "exec",
                "httpGet",
                "tcpSocket",
                "grpc",
                "valueFrom",
                "emptyDir",
                "ephemeral",
                "persistentVolumeClaim",
                "hostPath",
            ];
            let keeps = !is_choice.iter().any(|key| over.contains_key(*key));
            let mut map =
                base.as_object_mut().filter(|_| keeps).map(std::mem::take).unwrap_or_default();
            for (key, value) in over {
                merge(map.entry(key).or_insert(Value::Null), value);
            }
            map.retain(|_, value| !value.is_null());
            *base = map.into();
        }
        (Value::Array(base), Value::Array(over))
            if !over.is_empty() && over.iter().all(|item| id(item).is_some()) =>
        {
            for item in over {
                match base.iter_mut().find(|known| id(known) == id(&item)) {
                    Some(same) => merge(same, item),
                    None => base.push(item),
                }
            }
        }
        (base, over) => *base = over,
    }
}
