//! Certificates. Each user has one of its own, so the audit log tells parallel tests apart.

use std::path::{Path, PathBuf};

use base64::{Engine, engine::general_purpose::STANDARD};
use kube::config::{KubeConfigOptions, Kubeconfig};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair,
    PKCS_ECDSA_P256_SHA256,
};
use serde_json::json;

use crate::error::{Doing, Error};

/// The API server verifies a client's certificate for every request. That takes ten times as long
/// with rcgen's default curve, P-384.
pub(crate) fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)
}

pub(crate) struct Authority(CertifiedIssuer<'static, KeyPair>);

/// A certificate and its key, in PEM.
pub(crate) struct Identity {
    pub(crate) certificate: String,
    pub(crate) key: String,
}

impl Authority {
    pub(crate) fn new() -> Result<Self, Error> {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer = new_key().and_then(|key| CertifiedIssuer::self_signed(params, key));
        issuer.map(Self).doing("make a certificate authority")
    }

    pub(crate) fn pem(&self) -> String {
        self.0.pem()
    }

    pub(crate) fn issue(&self, name: &str, group: &str) -> Result<Identity, Error> {
        let issue = || {
            let mut params = CertificateParams::new(["127.0.0.1".to_owned()])?;
            params.distinguished_name = DistinguishedName::new();
            params.distinguished_name.push(DnType::CommonName, name);
            params.distinguished_name.push(DnType::OrganizationName, group);
            let key = new_key()?;
            let certificate = params.signed_by(&key, &self.0)?.pem();
            Ok::<_, rcgen::Error>(Identity { certificate, key: key.serialize_pem() })
        };
        issue().doing(format!("make a certificate for {name}"))
    }

    pub(crate) fn kubeconfig(&self, server: &str, user: &Identity) -> String {
        json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "trimtab",
            "contexts": [{"name": "trimtab", "context": {"cluster": "trimtab", "user": "trimtab"}}],
            "clusters": [{"name": "trimtab", "cluster": {
                "server": server,
                "certificate-authority-data": STANDARD.encode(self.pem()),
            }}],
            "users": [{"name": "trimtab", "user": {
                "client-certificate-data": STANDARD.encode(&user.certificate),
                "client-key-data": STANDARD.encode(&user.key),
            }}],
        })
        .to_string()
    }
}

/// Someone whom a [`ControlPlane`](crate::ControlPlane) knows by name.
#[derive(Clone, Debug)]
pub struct User {
    pub(crate) name: String,
    pub(crate) kubeconfig: PathBuf,
}

impl User {
    /// The name that RBAC and the audit log use.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// A kubeconfig file for programs that should act as this user.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// A new client, which belongs to the current Tokio runtime. It retries nothing.
    pub async fn client(&self) -> Result<kube::Client, Error> {
        let doing = "read a kubeconfig";
        let file = Kubeconfig::read_from(&self.kubeconfig).doing(doing)?;
        let options = KubeConfigOptions::default();
        let mut config = kube::Config::from_custom_kubeconfig(file, &options).await.doing(doing)?;
        config.proxy_url = None;
        config.default_retry = false;
        Ok(config.try_into()?)
    }
}
