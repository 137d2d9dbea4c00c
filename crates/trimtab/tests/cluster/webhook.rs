//! An admission webhook on loopback.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    sync::Arc,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use rustls::{ServerConfig, ServerConnection, StreamOwned, pki_types::PrivatePkcs8KeyDer};
use serde_json::{Value, json};

use crate::objects::object;

/// A fail-closed configuration of this kind, for writes to `resource` in the test's namespace.
pub(crate) fn configuration(kind: &str, resource: &str, client_config: Value) -> Value {
    let webhook = json!({
        "name": "gate.$N.example.org",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": client_config,
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "$N"}},
        "rules": [{"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"], "resources": [resource]}],
    });
    object(
        "admissionregistration.k8s.io/v1",
        &format!("{kind}WebhookConfiguration"),
        "$N",
        json!({"webhooks": [webhook]}),
    )
}

/// A certificate for loopback, as a `caBundle`.
pub(crate) fn ca_bundle() -> String {
    STANDARD
        .encode(rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap().cert.pem())
}

/// Serves an admission webhook. `mutate` turns an object into a JSON patch. Returns the `clientConfig`.
pub(crate) fn serve(mutate: fn(&Value) -> Value) -> Value {
    let (url, pem) = https(move |_, body| {
        let review: Value =
            serde::Deserialize::deserialize(&mut serde_json::Deserializer::from_reader(body))
                .unwrap_or_default();
        let patch = STANDARD.encode(mutate(&review["request"]["object"]).to_string());
        let response = json!({"uid": review["request"]["uid"], "allowed": true, "patchType": "JSONPatch", "patch": patch});
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
    });
    json!({"url": url, "caBundle": STANDARD.encode(pem)})
}

/// Answers every request, from its own URL and the body, for as long as the tests run. Returns the URL
/// and the certificate.
pub(crate) fn https(
    answer: impl Fn(&str, &mut dyn Read) -> Value + Send + 'static,
) -> (String, String) {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
    #[expect(deprecated, reason = "there is only one provider")]
    let config = ServerConfig::builder().with_no_client_auth();
    let config =
        Arc::new(config.with_single_cert(vec![identity.cert.der().clone()], key.into()).unwrap());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    let own_url = url.clone();
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let mut stream = BufReader::new(StreamOwned::new(
                ServerConnection::new(Arc::clone(&config)).unwrap(),
                stream,
            ));
            if stream.by_ref().lines().map_while(Result::ok).any(|line| line.is_empty()) {
                let body = answer(&own_url, &mut stream).to_string();
                let stream = stream.get_mut();
                let head = "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nConnection: close";
                drop(
                    write!(stream, "{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len())
                        .and_then(|()| stream.flush()),
                );
                // Closing with a body unread would reset the connection.
                drop(std::io::copy(stream, &mut std::io::sink()));
            }
        }
    });
    (url, identity.cert.pem())
}
