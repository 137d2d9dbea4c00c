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

/// Serves for as long as the tests run. `mutate` turns an object into a JSON patch. Returns the
/// `clientConfig`.
pub(crate) fn serve(mutate: fn(&Value) -> Value) -> Value {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
    #[expect(deprecated, reason = "there is only one provider")]
    let config = ServerConfig::builder().with_no_client_auth();
    let config =
        Arc::new(config.with_single_cert(vec![identity.cert.der().clone()], key.into()).unwrap());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            drop(answer(
                StreamOwned::new(ServerConnection::new(Arc::clone(&config)).unwrap(), stream),
                mutate,
            ));
        }
    });
    json!({"url": url, "caBundle": STANDARD.encode(identity.cert.pem())})
}

fn answer(stream: impl Read + Write, mutate: fn(&Value) -> Value) -> std::io::Result<()> {
    let mut stream = BufReader::new(stream);
    stream
        .by_ref()
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty())
        .for_each(drop);
    let review: Value =
        serde::Deserialize::deserialize(&mut serde_json::Deserializer::from_reader(&mut stream))?;
    let patch = STANDARD.encode(mutate(&review["request"]["object"]).to_string());
    let response = json!({"uid": review["request"]["uid"], "allowed": true, "patchType": "JSONPatch", "patch": patch});
    let body = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}).to_string();
    let head = "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nConnection: close";
    write!(stream.get_mut(), "{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len())?;
    stream.get_mut().flush()
}
