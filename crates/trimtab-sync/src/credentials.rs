//! What a sync's Secrets hold. They are read once, and again when one of them or the spec changes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use k8s_openapi::api::core::v1::Secret;
use kube::Client;
use secrecy::{ExposeSecret, SecretString};
use trimtab_client::api::Collection;
use trimtab_input::{Keys, helm::Login};
use trimtab_kit::secrets::SecretKeyRef;
use trimtab_object::{digest::Digest, mask::Masker};

use crate::{
    api::{FromSecret, StackSync, SyncSpec},
    git::{Access, Reference, Signers, Url},
};

const AGE_KEY: &str = "AGE-SECRET-KEY-";
/// The keys whose values may stand in a message.
const PUBLIC_KEYS: [&str; 6] = [
    "username",
    "known_hosts",
    "ca.crt",
    "githubAppID",
    "githubAppInstallationID",
    "githubAppBaseURL",
];

/// The text values of one Secret, each without the white space around it.
pub(crate) struct SecretData {
    /// `NAMESPACE/NAME`.
    name: String,
    values: BTreeMap<String, SecretString>,
}

impl SecretData {
    fn get(&self, key: &str) -> Option<&str> {
        self.values.get(key).map(ExposeSecret::expose_secret).filter(|text| !text.is_empty())
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &str> {
        self.values.values().map(ExposeSecret::expose_secret)
    }

    pub(crate) fn lacks(&self, what: &str) -> String {
        format!("the Secret {} needs {what}", self.name)
    }

    pub(crate) fn required(&self, key: &str) -> Result<&str, String> {
        self.get(key).ok_or_else(|| self.lacks(&format!("the key {key}")))
    }

    /// A value that goes into a header.
    pub(crate) fn line(&self, key: &str) -> Result<Option<&str>, String> {
        match self.get(key) {
            Some(text) if text.contains(char::is_control) => {
                Err(self.lacks(&format!("a single line in {key}")))
            }
            text => Ok(text),
        }
    }

    /// Its user name and its password, if it has either.
    pub(crate) fn account(&self) -> Result<Option<(&str, &str)>, String> {
        match self.get("username").or(self.get("password")) {
            Some(_) => Ok(Some((self.required("username")?, self.required("password")?))),
            None => Ok(None),
        }
    }

    pub(crate) fn authority(&self) -> Option<&str> {
        self.get("ca.crt")
    }
}

/// The Secrets that a spec names, by their names. One that cannot be read has the reason.
pub(crate) struct Secrets(BTreeMap<String, Result<SecretData, String>>);

/// The names of the Secrets that reach the repository, and those of the ones that rendering needs.
fn names_for_work(spec: &SyncSpec) -> [Vec<&String>; 2] {
    let (verify, decryption) = (spec.git.verify.iter(), spec.decryption.iter());
    let of_git = spec.git.secret_ref.iter().chain(verify.map(|keys| &keys.secret_ref));
    let of_charts = spec.chart_credentials.iter().map(|login| &login.secret_ref);
    let of_rendering = decryption.map(|keys| &keys.secret_ref).chain(of_charts);
    [of_git.map(|secret| &secret.name).collect(), of_rendering.map(|secret| &secret.name).collect()]
}

pub(crate) fn secret_names(spec: &SyncSpec) -> BTreeSet<String> {
    let of_reports = spec.report.iter().flat_map(|report| {
        let token = report.forge.iter().flat_map(|forge| &forge.token_secret_ref);
        token.chain(&report.webhook_secret_ref).map(|key| &key.name)
    });
    names_for_work(spec).into_iter().flatten().chain(of_reports).cloned().collect()
}

impl Secrets {
    /// An error means that the API server has not answered, so that nothing is known.
    pub(crate) async fn read(
        client: &Client,
        sync: &StackSync,
    ) -> Result<Self, trimtab_client::api::Error> {
        let (id, mut all) = (sync.id(), BTreeMap::new());
        for secret in secret_names(&sync.spec) {
            let name = format!("{}/{secret}", id.home());
            let reply =
                Collection::of::<Secret>(Some(id.home())).get(&secret).send_opt(client).await?;
            let data = match reply.map(|reply| reply.json::<Secret>()).transpose()? {
                None => Err(format!("the Secret {name} does not exist")),
                Some(Secret { data, .. }) => {
                    let values = data.into_iter().flatten();
                    let values = values.filter_map(|(key, bytes)| {
                        Some((key, str::from_utf8(&bytes.0).ok()?.trim().into()))
                    });
                    Ok(SecretData { name, values: values.collect() })
                }
            };
            all.insert(secret, data);
        }
        Ok(Self(all))
    }

    fn get(&self, name: &str) -> Result<&SecretData, String> {
        let read =
            self.0.get(name).ok_or_else(|| format!("the Secret {name} has not been read"))?;
        read.as_ref().map_err(String::clone)
    }

    pub(crate) fn value(&self, reference: &SecretKeyRef) -> Result<SecretString, String> {
        Ok(self.get(&reference.name)?.required(&reference.key)?.into())
    }

    /// Tells whether any of these Secrets has changed. It is never stored.
    fn digest(&self, names: &[&String]) -> String {
        let values = |name: &&String| {
            let values = self.get(name).into_iter().flat_map(|secret| &secret.values);
            Vec::from_iter(values.map(|(key, value)| (key, value.expose_secret())))
        };
        Digest::of_json(&Vec::from_iter(names.iter().map(values))).to_string()
    }

    /// Hides the credentials. The signers' keys are public.
    pub(crate) fn masker(&self, spec: &SyncSpec) -> Masker {
        let signers = spec.git.verify.as_ref().map(|keys| &keys.secret_ref.name);
        let secrets =
            self.0.iter().filter(|(name, _)| Some(*name) != signers).flat_map(|(_, secret)| secret);
        let values = secrets
            .flat_map(|secret| &secret.values)
            .filter(|(key, _)| !PUBLIC_KEYS.contains(&key.as_str()));
        Masker::new(values.map(|(_, value)| value.expose_secret()))
    }

    fn age_identities(&self, keys: &FromSecret) -> Result<SecretString, String> {
        let secret = self.get(&keys.secret_ref.name)?;
        let lines = secret.values().flat_map(str::lines).map(str::trim);
        match Vec::from_iter(lines.filter(|line| line.starts_with(AGE_KEY))) {
            none if none.is_empty() => {
                Err(secret.lacks(&format!("an age identity, which begins with {AGE_KEY}")))
            }
            identities => Ok(identities.join("\n").into()),
        }
    }
}

/// A spec and its Secrets, checked and ready for use.
pub(crate) struct Credentials {
    pub(crate) access: Arc<Access>,
    pub(crate) reference: Reference,
    pub(crate) signers: Option<Signers>,
    pub(crate) keys: Keys,
    /// Changes when a Secret does that fetching needs.
    pub(crate) git_digest: String,
    /// Changes when one does that rendering needs.
    pub(crate) keys_digest: String,
}

impl Credentials {
    pub(crate) fn new(spec: &SyncSpec, secrets: &Secrets) -> Result<Self, String> {
        let url = Url::parse(&spec.git).map_err(|why| format!("spec.git.url: {why}"))?;
        let of_git =
            spec.git.secret_ref.as_ref().map(|secret| secrets.get(&secret.name)).transpose()?;
        let signers = |keys: &FromSecret| Signers::in_secret(secrets.get(&keys.secret_ref.name)?);
        let mut logins = Vec::new();
        for credentials in &spec.chart_credentials {
            let secret = secrets.get(&credentials.secret_ref.name)?;
            let account =
                secret.account()?.map(|(user, password)| (user.to_owned(), password.into()));
            let authority = secret.authority().map(str::to_owned);
            if account.is_none() && authority.is_none() {
                return Err(secret.lacks("username and password, or ca.crt"));
            }
            logins.push(Login { url: credentials.url.clone(), account, authority });
        }
        let age = spec.decryption.as_ref().map(|keys| secrets.age_identities(keys)).transpose()?;
        let [git_digest, keys_digest] = names_for_work(spec).map(|names| secrets.digest(&names));
        Ok(Self {
            reference: Reference::parse(&spec.git)?,
            access: Arc::new(Access::new(url, of_git)?),
            signers: spec.git.verify.as_ref().map(signers).transpose()?,
            keys: Keys { age, logins },
            git_digest,
            keys_digest,
        })
    }
}
