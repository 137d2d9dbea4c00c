//! Webhooks and API services.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::Value;

use crate::{
    invalid::Note,
    json::{self, Fields},
    key::{GroupKind, Key},
};

/// The annotations that ask an injector for a CA bundle.
const INJECTORS: [&str; 4] = [
    "cert-manager.io/inject-ca-from",
    "cert-manager.io/inject-ca-from-secret",
    "cert-manager.io/inject-apiserver-ca",
    "service.beta.openshift.io/inject-cabundle",
];

/// Removes the CA bundles that hold no PEM, or that an injector owns. A placeholder keeps a CRD
/// from being established, and each apply would undo the injection.
pub(super) fn drop_placeholders(object: &mut Value, patterns: &[&str], notes: &mut Vec<Note>) {
    for pattern in patterns {
        let injected = INJECTORS
            .iter()
            .any(|key| object.annotation(key).is_some_and(|value| value != "false"));
        json::each_field(object, pattern, &mut |map, key| {
            let text: String = map[key].as_str().unwrap_or_default().split_whitespace().collect();
            let bundle = STANDARD.decode(text).unwrap_or_default();
            let is_pem = String::from_utf8_lossy(&bundle).contains("-----BEGIN ");
            if injected || !is_pem {
                map.remove(key);
                let why = if is_pem { "an injector owns it" } else { "it holds no PEM" };
                notes.push(format!("{pattern} is not sent, because {why}"));
            }
        });
    }
}

pub(super) fn webhook_backends(configuration: &Value) -> Vec<Key> {
    let webhooks = configuration.items("webhooks").iter();
    webhooks.filter_map(|webhook| service(webhook.at("clientConfig.service"))).collect()
}

pub(super) fn api_backend(api: &Value) -> Vec<Key> {
    service(api.at("spec.service")).into_iter().collect()
}

fn service(reference: &Value) -> Option<Key> {
    let kind = GroupKind::new("", "Service");
    Some(Key::new(kind, reference["namespace"].as_str(), reference["name"].as_str()?))
}
