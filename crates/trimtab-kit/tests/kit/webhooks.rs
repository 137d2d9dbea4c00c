//! Webhooks that a real API server calls on loopback, and the objects that install a program.

use std::sync::Arc;

use k8s_openapi::api::{
    admissionregistration::v1::ValidatingWebhookConfiguration,
    core::v1::{ConfigMap, PersistentVolumeClaim, Secret},
};
use kube::ResourceExt;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde_json::{Value, json};
use trimtab_kit::{
    BoxError, Children, Operator,
    api::{Call, Collection},
    manager::{Install, Manager},
    testing,
    webhooks::{Request, WebhookArgs, Webhooks},
};

use crate::{cache, site::*, things::Thing};

/// Sends a dry run until it passes, and then the request. No watch tells when the API server has taken up a bundle.
pub(crate) async fn until_accepted(site: &Site, call: impl Fn() -> Call) -> Value {
    let accepted = async { while call().dry_run().send(&site.client).await.is_err() {} };
    tokio::time::timeout(PATIENCE, accepted).await.unwrap();
    site.send(call()).await
}

/// Waits until the program's configuration has the authority of `secret`, and checks that its server presents that certificate.
pub(crate) async fn presented(site: &Site, program: &str, secret: &Value) {
    let configurations = Collection::of::<ValidatingWebhookConfiguration>(None);
    let is_current =
        |it: &Value| it["webhooks"][0]["clientConfig"]["caBundle"] == secret["data"]["ca.crt"];
    let configuration = site.named(configurations, program, is_current).await;
    let url: http::Uri =
        configuration["webhooks"][0]["clientConfig"]["url"].as_str().unwrap().parse().unwrap();
    let data = serde_json::from_value::<Secret>(secret.clone()).unwrap().data.unwrap();
    let [authority, certificate] =
        ["ca.crt", "tls.crt"].map(|key| CertificateDer::from_pem_slice(&data[key].0).unwrap());
    let mut roots = rustls::RootCertStore::empty();
    roots.add(authority).unwrap();
    let provider = Arc::clone(rustls::crypto::CryptoProvider::get_default().unwrap());
    let config = rustls::ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap();
    let config = config.with_root_certificates(roots).with_no_client_auth();
    let stream = tokio::net::TcpStream::connect(url.authority().unwrap().as_str()).await.unwrap();
    let connector = tokio_rustls::TlsConnector::from(Arc::new(config));
    let stream = connector.connect("127.0.0.1".try_into().unwrap(), stream).await.unwrap();
    assert_eq!(stream.get_ref().1.peer_certificates().unwrap()[0], certificate);
}

async fn label(mut request: Request<ConfigMap>) -> Result<ConfigMap, BoxError> {
    request.warn("a label has been added");
    let by = request.user.username.take().unwrap_or_default();
    request.object.annotations_mut().entry("by".to_owned()).or_insert(by);
    request
        .object
        .data
        .get_or_insert_default()
        .entry("colour".to_owned())
        .or_insert("grey".to_owned());
    Ok(request.object)
}

async fn validate(request: Request<ConfigMap>) -> Result<(), BoxError> {
    match request.object.data.unwrap_or_default().get("size").map(String::as_str) {
        Some("huge") => Err("data.size: is too large".into()),
        Some("odd") => panic!("an author's mistake"),
        _ => Ok(()),
    }
}

fn guard() -> Manager {
    let quotes = async |request: Request<Secret>| match request
        .object
        .data
        .unwrap_or_default()
        .get("weak")
    {
        Some(value) => Err(format!("{} is weak", String::from_utf8_lossy(&value.0)).into()),
        None => Ok(()),
    };
    let protects = async |request: Request<ConfigMap>| match request.object.name_any().as_str() {
        "precious" => Err("it is precious".into()),
        _ => Ok(()),
    };
    let webhooks = Webhooks::new()
        .mutate(label)
        .validate(validate)
        .validate(quotes)
        .validate_deletion(protects);
    Manager::new("guard", "1").webhooks(webhooks)
}

#[tokio::test]
async fn typed_functions_change_and_refuse_requests_and_outlast_the_loss_of_their_certificate() {
    let site = Site::alone::<ConfigMap>().await;
    let object =
        |name: &str, size: &str| json!({"metadata": {"name": name}, "data": {"size": size}});
    let refusal = async |call: Call| call.send(&site.client).await.err().unwrap().to_string();
    site.send(site.resources.create(&object("old", "huge"))).await;
    let _running = testing::deploy(guard(), site.client.clone()).await.unwrap();

    let reply =
        site.resources.create(&object("precious", "small")).send(&site.client).await.unwrap();
    assert_eq!(reply.warnings(), ["a label has been added"]);
    assert_eq!(reply.json::<Value>().unwrap()["metadata"]["annotations"], json!({"by": "someone"}));
    assert!(
        refusal(site.resources.create(&object("new", "huge")))
            .await
            .ends_with("data.size: is too large")
    );
    assert!(
        refusal(site.resources.create(&object("new", "odd")))
            .await
            .contains("the webhook panicked")
    );
    assert!(
        refusal(site.resources.delete("precious", &json!({}))).await.ends_with("it is precious")
    );
    let weak = json!({"metadata": {"name": "login"}, "stringData": {"weak": "letmein"}});
    let why = refusal(site.all::<Secret>().create(&weak)).await;
    assert!(why.ends_with(" is weak") && !why.contains("letmein"), "{why}");

    // What was stored before the check may have its metadata changed, and nothing else.
    site.patch("old", json!({"metadata": {"finalizers": ["example.org/a"]}})).await;
    assert!(
        refusal(site.resources.merge("old", &json!({"data": {"more": ""}})))
            .await
            .contains("too large")
    );

    let first = site.get::<Secret>("guard-webhooks").await;
    site.send(site.all::<Secret>().delete("guard-webhooks", &json!({}))).await;
    let second = site
        .object::<Secret>("guard-webhooks", |it| it.is_object() && uid(it) != uid(&first))
        .await;
    presented(&site, "guard", &second).await;

    // A bundle that a tool has wiped comes back.
    let wipe = json!([{"op": "remove", "path": "/webhooks/0/clientConfig/caBundle"}]);
    site.send(Collection::of::<ValidatingWebhookConfiguration>(None).patch("guard", &wipe)).await;
    presented(&site, "guard", &second).await;
    until_accepted(&site, || site.resources.create(&object("new", "small"))).await;
}

#[tokio::test]
async fn a_certificate_that_is_given_is_served_followed_and_never_written() {
    let site = Site::alone::<ConfigMap>().await;
    let give = async || {
        let rcgen::CertifiedKey { cert, signing_key } =
            rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        site.put_secret("given", json!({"ca.crt": cert.pem(), "tls.crt": cert.pem(), "tls.key": signing_key.serialize_pem()})).await;
        site.get::<Secret>("given").await
    };
    let first = give().await;
    let mut args = WebhookArgs::default();
    args.webhook_secret = Some("given".to_owned());
    let manager =
        Manager::new("guard", "1").webhooks(Webhooks::new().validate(validate).args(args));
    let mut audit = site.audit().await;
    let _running = testing::deploy(manager, site.user.client().await.unwrap()).await.unwrap();
    presented(&site, "guard", &first).await;
    presented(&site, "guard", &give().await).await;
    assert!(
        audit.take().await.unwrap().iter().all(|it| it.resource != "secrets" || !it.is_write())
    );
}

#[tokio::test]
async fn the_printed_objects_install_the_program_with_rights_in_the_watched_namespace_only() {
    let site = Site::new::<Thing>().await;
    let (home, watched) = (site.user.name(), Site::new::<Thing>().await.user.name().to_owned());
    let restricted =
        json!({"metadata": {"labels": {"pod-security.kubernetes.io/warn": "restricted"}}});
    site.send(
        Collection::of::<k8s_openapi::api::core::v1::Namespace>(None).merge(home, &restricted),
    )
    .await;
    let claims = Operator::new("claims", Children::new(|_: &Thing| Ok(Vec::new())))
        .owns::<PersistentVolumeClaim>();
    let objects = cache::manager("unused".into())
        .controller(claims)
        .manifests(&Install::new(home).image("cache:1").watching(&watched));
    let kinds = Vec::from_iter(objects.iter().map(|it| it["kind"].as_str().unwrap())).join(" ");
    assert_eq!(
        kinds,
        "CustomResourceDefinition ServiceAccount ClusterRole ClusterRoleBinding Role RoleBinding Role RoleBinding \
         Deployment Service PodDisruptionBudget ValidatingWebhookConfiguration"
    );
    // Only the roles are stored: the API server would look for the Service beyond loopback.
    for object in &objects {
        let create = collection_of(object).create(object).param("fieldValidation", "Strict");
        let is_role = object["apiVersion"] == "rbac.authorization.k8s.io/v1";
        let reply =
            (if is_role { create } else { create.dry_run() }).send(&site.client).await.unwrap();
        assert_eq!(reply.warnings(), [""; 0], "{object}");
    }
    let of_cluster = Vec::from_iter(
        objects[2]["rules"].as_array().unwrap().iter().map(|it| it["resources"][0].clone()),
    );
    assert_eq!(
        of_cluster,
        ["storageclasses", "customresourcedefinitions", "validatingwebhookconfigurations"]
    );

    let account = format!("system:serviceaccount:{home}:cache");
    let read = |namespace: &str, name: &str| {
        Collection::of::<Secret>(Some(namespace)).get(name).as_user(Some(&account))
    };
    let is_forbidden =
        async |call: Call| call.send(&site.client).await.err().unwrap().is_forbidden();
    let allowed = async {
        while is_forbidden(read(&watched, "a")).await
            || is_forbidden(read(home, "cache-webhooks")).await
        {}
    };
    tokio::time::timeout(PATIENCE, allowed).await.unwrap();
    assert!(is_forbidden(read(home, "a")).await && is_forbidden(read("default", "a")).await);
}
