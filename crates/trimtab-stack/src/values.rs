//! A release's values: its files and maps, and then its secrets, which stay in memory.

use std::{path::Path, process::Command, time::Instant};

use serde_json::{Value, json};
use trimtab_input::{Error, Input, helm::overlay, program, secrecy::Places};

use crate::model::{Layer, StackRelease};

/// Merges each document over those before it, as Helm does.
fn merge(base: &mut Value, source: &str, documents: Vec<Value>) -> Result<(), Error> {
    for document in documents {
        if !document.is_object() {
            return Err(Error(format!("{source}: values must be a map")));
        }
        overlay(base, document);
    }
    Ok(())
}

async fn decrypt(path: &Path, deadline: Instant) -> Result<Vec<Value>, Error> {
    let name = path.display();
    let mut sops = Command::new("sops");
    // The `./` keeps a path that starts with a hyphen from being read as a flag.
    sops.arg("--decrypt").arg(Path::new(".").join(path));
    let output = program::run(sops, Some(&[]), Some(deadline)).await;
    let output = output.map_err(|why| Error(format!("cannot decrypt {name}: {why}")))?;
    let output = output.ok_or_else(|| Error(format!("{name} needs sops on the PATH")))?;
    // The parser's error may quote a value.
    Input::documents("", &output.stdout[..])
        .map_err(|_| Error(format!("{name} does not decrypt to YAML or JSON")))
}

/// The release's merged values, and the places of those that were encrypted.
pub(crate) async fn read(
    entry: &StackRelease,
    deadline: Instant,
) -> Result<(Value, Places), Error> {
    let (mut values, mut secrets) = (json!({}), json!({}));
    for layer in &entry.values {
        match layer {
            Layer::Inline(_, inline) => overlay(&mut values, inline.clone()),
            Layer::File(path) => {
                let name = path.display().to_string();
                let file = std::fs::File::open(path)
                    .map_err(|error| Error(format!("cannot read {name}: {error}")))?;
                let documents = Input::documents(&name, file)?;
                if documents.iter().any(|document| document["sops"]["mac"].is_string()) {
                    return Err(Error(format!(
                        "{name} is encrypted, so list it under helm.secrets"
                    )));
                }
                merge(&mut values, &name, documents)?;
            }
        }
    }
    let mut places = Places::default();
    for path in &entry.secrets {
        let documents = decrypt(path, deadline).await?;
        // sops can leave some values as they are. If the file cannot tell which, all are secret.
        let encrypted =
            std::fs::File::open(path).ok().and_then(|file| Input::documents("", file).ok());
        for (at, document) in documents.iter().enumerate() {
            let as_stored = encrypted.as_ref().and_then(|documents| documents.get(at));
            places.overlay(document, as_stored.unwrap_or(&Value::Null));
        }
        merge(&mut secrets, &path.display().to_string(), documents)?;
    }
    overlay(&mut values, secrets.clone());
    Ok((values, places.within(&secrets)))
}
