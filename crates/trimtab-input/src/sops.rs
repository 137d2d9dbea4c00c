//! Files and manifests that sops has encrypted. The user's own `sops` decrypts them, into memory.

use std::{collections::BTreeSet, io::Write, path::Path, process::Command};

use base64::{Engine, engine::general_purpose::STANDARD};
use secrecy::ExposeSecret;
use serde_json::Value;
use trimtab_object::json::Fields;

use crate::{
    Error, Input, Origin,
    details::{Places, places},
    helm::unwritable,
    program,
    program::{Bounds, Network},
};

/// An operator decrypts the resources of this group in the cluster, so they are applied as they are.
const OPERATOR_GROUP: &str = "isindir.github.com/";
/// What an object is known by cannot be hidden, and a Secret's type is no secret.
const PUBLIC_FIELDS: [&str; 5] =
    ["apiVersion", "kind", "metadata.name", "metadata.namespace", "type"];

pub fn is_encrypted(document: &Value) -> bool {
    document["sops"]["mac"].is_string()
}

pub(crate) fn is_to_decrypt(manifest: &Value) -> bool {
    is_encrypted(manifest) && !manifest.text("apiVersion").starts_with(OPERATOR_GROUP)
}

/// Whether a whole value is one that sops has encrypted, as it is or in base64.
fn has_ciphertext(manifest: &Value) -> bool {
    const START: &str = "ENC[AES256_GCM,";
    let encoded = STANDARD.encode(START);
    places::texts(manifest).any(|text| text.starts_with(START) || text.starts_with(&encoded))
}

async fn run(
    name: &str,
    flags: &[&str],
    path: &Path,
    bounds: &Bounds,
) -> Result<Vec<Value>, Error> {
    let mut sops = Command::new("sops");
    if let Some(sandbox) = &bounds.sandbox {
        let missing = || Error(format!("{name} is encrypted, and the sync has no spec.decryption"));
        sops.env("SOPS_AGE_KEY", sandbox.keys.age.as_ref().ok_or_else(missing)?.expose_secret());
    }
    // The `./` keeps a path that starts with a hyphen from being read as a flag.
    sops.arg("--decrypt").args(flags).arg(Path::new(".").join(path));
    let output = bounds.run(sops, Some(&[]), Network::Unneeded).await;
    let output = output.map_err(|why| Error(format!("cannot decrypt {name}: {why}")))?;
    let output = output.ok_or_else(|| Error(format!("{name} needs sops on the PATH")))?;
    // The parser's error may quote a value.
    Input::documents("", &output.stdout[..])
        .map_err(|_| Error(format!("{name} does not decrypt to YAML or JSON")))
}

/// The documents of an encrypted file.
pub async fn decrypt(path: &Path, bounds: &Bounds) -> Result<Vec<Value>, Error> {
    run(&path.display().to_string(), &[], path, bounds).await
}

/// The text of a file at `path` that has all of `values` encrypted, by the user's own configuration for that path.
pub async fn encrypt(values: &Value, path: &Path) -> Result<Vec<u8>, String> {
    let mut sops = Command::new("sops");
    // It looks for its configuration from its working folder upwards. One for manifests encrypts only some keys.
    sops.current_dir(path.ancestors().find(|folder| folder.is_dir()).unwrap_or(Path::new(".")));
    sops.args([
        "encrypt",
        "--input-type=json",
        "--output-type=yaml",
        "--encrypted-regex=.*",
        "--filename-override",
    ])
    .arg(path);
    let output = program::run(sops, Some(values.to_string().as_bytes()), None).await?;
    let text = output.ok_or("sops is not on the PATH")?.stdout;
    let stored = Input::documents("", &text[..])
        .into_iter()
        .flatten()
        .find(is_encrypted)
        .unwrap_or_default();
    let is_readable = |(pointer, value): &(String, &Value)| {
        places::texts(value).next().is_some()
            && stored.pointer(pointer).is_none_or(|own| own == *value)
    };
    match places::scalars(values).iter().any(is_readable) {
        true => Err("sops would leave some of the values readable".to_owned()),
        false => Ok(text),
    }
}

/// Decrypts a manifest that kustomize has built. That changes the fields which the file's MAC is of, so only
/// each value's own is checked.
async fn decrypt_built(
    origin: &Origin,
    manifest: &Value,
    bounds: &Bounds,
) -> Result<Vec<Value>, Error> {
    let write = || {
        let mut file = tempfile::Builder::new().suffix(".json").tempfile()?;
        file.write_all(manifest.to_string().as_bytes()).map(|()| file)
    };
    let file = write().map_err(|error| origin.error(unwritable(error)))?;
    let name = format!("{} in {origin}", trimtab_object::manifest::describe(manifest));
    run(&name, &["--ignore-mac"], file.path(), bounds).await
}

impl Input {
    /// Has the manifests that are added from now on decrypted, if sops has encrypted them.
    pub fn decrypt_manifests(&mut self) {
        self.decrypts = true;
    }

    /// The values that have been decrypted in manifests.
    pub fn decrypted_texts(&self) -> BTreeSet<String> {
        self.documents
            .iter()
            .flat_map(|document| document.encrypted.secret_texts(&document.object))
            .collect()
    }

    /// Adds the documents of the file at `path`.
    pub(crate) fn add_of_file(
        &mut self,
        path: &Path,
        documents: Vec<(Origin, Value)>,
    ) -> Result<(), Error> {
        let Some((first, _)) =
            documents.iter().find(|(_, manifest)| self.decrypts && is_to_decrypt(manifest))
        else {
            return documents
                .into_iter()
                .try_for_each(|(origin, value)| self.add_object(origin, value));
        };
        let decrypting = async { decrypt(path, &self.bounds).await.map_err(|Error(why)| why) };
        let decrypted = program::block_on(decrypting).map_err(Error)?;
        for (at, manifest) in decrypted.into_iter().enumerate() {
            let (origin, encrypted) =
                documents.get(at).map_or((first, &Value::Null), |(origin, value)| (origin, value));
            self.add_decrypted(origin, manifest, encrypted)?;
        }
        Ok(())
    }

    /// Adds one document of kustomize's output.
    pub(crate) fn add_built(&mut self, origin: Origin, manifest: Value) -> Result<(), Error> {
        if self.decrypts && !is_encrypted(&manifest) && has_ciphertext(&manifest) {
            return Err(origin.error(format!(
                "{} has values that sops has encrypted, and kustomize has dropped what decrypts them. That happens to the items of a List, and to a generator's files: put each object into a file of its own",
                trimtab_object::manifest::describe(&manifest)
            )));
        } else if !self.decrypts || !is_to_decrypt(&manifest) {
            return self.add_object(origin, manifest);
        }
        let decrypting = async {
            decrypt_built(&origin, &manifest, &self.bounds).await.map_err(|Error(why)| why)
        };
        let decrypted = program::block_on(decrypting).map_err(Error)?;
        decrypted.into_iter().try_for_each(|plain| self.add_decrypted(&origin, plain, &manifest))
    }

    /// A value that can be read in `encrypted` is no secret.
    fn add_decrypted(
        &mut self,
        origin: &Origin,
        manifest: Value,
        encrypted: &Value,
    ) -> Result<(), Error> {
        let (mut secret, first) = (Places::default(), self.documents.len());
        secret.overlay(&manifest, encrypted);
        let secret = secret.secret_texts(&manifest);
        // A sops file of nothing but comments has an empty document.
        if manifest.as_object().is_none_or(|fields| !fields.is_empty()) {
            self.add_object(origin.clone(), manifest)?;
        }
        for document in &mut self.documents[first..] {
            let public =
                PUBLIC_FIELDS.iter().flat_map(|field| places::texts(document.object.at(field)));
            let secret = &secret - &public.collect();
            document.encrypted = Places::of(&document.object, |_, text| secret.contains(text));
        }
        Ok(())
    }
}
