//! Making and renewing the webhooks' certificate. It does no I/O, and reads no clock.
//!
//! The authority keeps its key through renewals. So its old and its new certificate both vouch for the old
//! and the new one of the server, and replicas and `caBundle`s may change over in any order.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::{SignedDuration, Timestamp, tz::Offset};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::ResourceExt;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, IsCa, KeyPair, KeyUsagePurpose, PKCS_ECDSA_P256_SHA256,
};
use rustls::{
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};
use trimtab_plan::BoxError;

/// An annotation on the Secret: when its certificate is renewed. A Secret without it is someone else's.
pub(super) const RENEW_AT: &str = "trimtab.dev/renew-at";
/// An annotation on the Secret: the hosts that its certificate is for, separated by commas.
const HOSTS: &str = "trimtab.dev/hosts";

const DAY: SignedDuration = SignedDuration::from_hours(24);
const AUTHORITY_DAYS: i32 = 3650;
const SERVER_DAYS: i32 = 365;
const RENEWAL_DAYS: i32 = 240;

pub(super) fn value<'a>(secret: &'a Secret, key: &str) -> Option<&'a ByteString> {
    secret.data.as_ref()?.get(key).filter(|value| !value.0.is_empty())
}

/// The cryptography that the program has chosen, or else kube's.
pub(super) fn provider() -> Arc<CryptoProvider> {
    #[expect(deprecated, reason = "kube uses ring, and the other provider doubles the build")]
    CryptoProvider::get_default()
        .cloned()
        .unwrap_or_else(|| Arc::new(rustls::crypto::ring::default_provider()))
}

/// What the server presents. No error quotes the key.
pub(super) fn identity(secret: &Secret) -> Result<CertifiedKey, &'static str> {
    let [chain, key] =
        ["tls.crt", "tls.key"].map(|key| value(secret, key).map_or(&[][..], |value| &value.0));
    let chain = CertificateDer::pem_slice_iter(chain).collect::<Result<Vec<_>, _>>();
    let chain = chain
        .ok()
        .filter(|chain| !chain.is_empty())
        .ok_or("tls.crt holds no certificate in PEM")?;
    let key =
        PrivateKeyDer::from_pem_slice(key).map_err(|_| "tls.key holds no private key in PEM")?;
    CertifiedKey::from_der(chain, key, &provider())
        .map_err(|_| "tls.key is not the key of tls.crt, or is of a type that is not supported")
}

/// When the kit renews the certificate, if it has made it. A time that cannot be read has come.
pub(super) fn renewal(secret: &Secret) -> Option<Timestamp> {
    Some(secret.annotations().get(RENEW_AT)?.parse().unwrap_or(Timestamp::UNIX_EPOCH))
}

fn hosts(secret: &Secret) -> BTreeSet<String> {
    secret
        .annotations()
        .get(HOSTS)
        .into_iter()
        .flat_map(|hosts| hosts.split(','))
        .map(str::to_owned)
        .collect()
}

/// Whether a Secret that the kit has made needs a new certificate.
pub(super) fn is_due(secret: &Secret, needed: &BTreeSet<String>, now: Timestamp) -> bool {
    let is_usable = identity(secret).is_ok()
        && value(secret, "ca.crt").is_some()
        && needed.is_subset(&hosts(secret));
    renewal(secret).is_some_and(|time| time <= now || !is_usable)
}

fn parameters(
    name: &str,
    hosts: Vec<String>,
    now: Timestamp,
    days: i32,
) -> Result<CertificateParams, BoxError> {
    let date = |days: i32| {
        let date = Offset::UTC.to_datetime(now.checked_add(DAY * days)?).date();
        Ok::<_, BoxError>(rcgen::date_time_ymd(
            date.year().into(),
            date.month().try_into()?,
            date.day().try_into()?,
        ))
    };
    let mut parameters = CertificateParams::new(hosts)?;
    parameters.distinguished_name = DistinguishedName::new();
    parameters.distinguished_name.push(DnType::CommonName, name);
    // The API server's clock may be behind.
    (parameters.not_before, parameters.not_after) = (date(-1)?, date(days)?);
    Ok(parameters)
}

/// `secret`, with a new certificate. It is for the earlier hosts too, which other replicas may need.
pub(super) fn renewed(
    mut secret: Secret,
    needed: &BTreeSet<String>,
    now: Timestamp,
) -> Result<Secret, BoxError> {
    let new_key = || KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256);
    let kept_key = value(&secret, "ca.key")
        .and_then(|pem| KeyPair::from_pem(str::from_utf8(&pem.0).ok()?).ok());
    let authority_key = kept_key.map_or_else(new_key, Ok)?;
    let authority_pem = authority_key.serialize_pem();
    let mut authority = parameters("webhook authority", Vec::new(), now, AUTHORITY_DAYS)?;
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let authority = CertifiedIssuer::self_signed(authority, authority_key)?;

    let (hosts, key) = (Vec::from_iter(&hosts(&secret) | needed), new_key()?);
    let mut server = parameters("webhook server", hosts.clone(), now, SERVER_DAYS)?;
    server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    let data = [
        ("ca.crt", authority.pem()),
        ("ca.key", authority_pem),
        ("tls.crt", server.signed_by(&key, &authority)?.pem()),
        ("tls.key", key.serialize_pem()),
    ];
    secret.data =
        Some(BTreeMap::from(data.map(|(key, pem)| (key.to_owned(), ByteString(pem.into())))));
    secret.type_ = Some("kubernetes.io/tls".to_owned());
    let renew_at = crate::conditions::time(now.checked_add(DAY * RENEWAL_DAYS)?).0;
    secret
        .annotations_mut()
        .extend([(RENEW_AT.to_owned(), renew_at.to_string()), (HOSTS.to_owned(), hosts.join(","))]);
    Ok(secret)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use rustls::{
        RootCertStore, client::verify_server_cert_signed_by_trust_anchor as verify,
        pki_types::UnixTime, server::ParsedCertificate,
    };

    use super::*;

    fn vouches(bundle: &Secret, server: &Secret, time: Timestamp) -> bool {
        let mut roots = RootCertStore::empty();
        roots
            .add(CertificateDer::from_pem_slice(&value(bundle, "ca.crt").unwrap().0).unwrap())
            .unwrap();
        let (server, algorithms) =
            (identity(server).unwrap(), provider().signature_verification_algorithms);
        let time = UnixTime::since_unix_epoch(Duration::from_secs(time.as_second().unsigned_abs()));
        verify(
            &ParsedCertificate::try_from(&server.cert[0]).unwrap(),
            &roots,
            &[],
            time,
            algorithms.all,
        )
        .is_ok()
    }

    #[test]
    fn a_renewal_comes_before_the_end_and_old_and_new_certificates_work_together() {
        let (hosts, start) =
            (BTreeSet::from(["a.svc".to_owned()]), "2030-01-01T00:00:00Z".parse().unwrap());
        let old = renewed(Secret::default(), &hosts, start).unwrap();
        let due = renewal(&old).unwrap();
        assert!(!is_due(&old, &hosts, due - DAY) && is_due(&old, &hosts, due));
        assert!(is_due(&old, &["b.svc".to_owned()].into(), start));

        let new = renewed(old.clone(), &hosts, due).unwrap();
        assert!(vouches(&old, &new, due) && vouches(&new, &old, due));
        assert!(vouches(&new, &new, start + DAY * 400) && !vouches(&new, &old, start + DAY * 400));
        assert!(!vouches(&renewed(Secret::default(), &hosts, due).unwrap(), &new, due));
    }
}
