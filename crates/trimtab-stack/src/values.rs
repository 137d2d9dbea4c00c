//! A chart's values, merged in their order: `values`, `valuesFrom`, `secrets` and `set`. Secrets stay in memory.

use std::path::Path;

use serde_json::{Value, json};
use serde_saphyr::Spanned;
use trimtab_input::{
    Error, Input,
    helm::{DataKind, Exact, ObjectValue, ValueKey, overlay, typed_as_by_set},
    program::Bounds,
    secrecy::Places,
    sops,
};
use trimtab_rollout::api::Account;

use crate::{
    file,
    model::{Assignment, Layer, StackRelease},
    scope::Scope,
    source::Source,
};

/// One entry of `valuesFrom`.
pub(crate) struct Reference {
    /// Where it is written, for errors.
    pub(crate) place: String,
    pub(crate) source: ObjectValue,
    /// With none, the text is a values file.
    pub(crate) path: Option<ValueKey>,
}

impl Reference {
    /// The entries of a release whose default namespace is `namespace`.
    pub(crate) fn all_of(
        entry: &StackRelease,
        scope: &Scope,
        namespace: &str,
    ) -> Result<Vec<Self>, Error> {
        let reference = |written: &Spanned<file::ValuesFrom>| {
            let file::ValuesFrom { secret, config_map, key, path } = &written.value;
            let (kind, name) = match (secret, config_map) {
                (Some(name), None) => (DataKind::Secret, name),
                (None, Some(name)) => (DataKind::ConfigMap, name),
                _ => return Err(scope.source.error(written, "give either secret or configMap")),
            };
            let source = ObjectValue {
                kind,
                namespace: namespace.to_owned(),
                name: Some(scope.text(name)?)
                    .filter(|name| !name.is_empty())
                    .ok_or_else(|| scope.error(name, "this needs a name"))?,
                key: scope.text(key)?,
                user: entry.account.as_ref().map(Account::user),
            };
            let path = path
                .as_ref()
                .map(|path| scope.text(path)?.parse().map_err(|why| scope.error(path, why)));
            Ok(Self { place: scope.source.place(written), source, path: path.transpose()? })
        };
        entry.values.from_objects.iter().map(reference).collect()
    }
}

/// What one entry of `valuesFrom` has given.
pub(crate) struct ReadValue {
    pub(crate) reference: Reference,
    pub(crate) text: String,
    pub(crate) is_secret: bool,
    /// Whether the chart of a need has just drawn it at random.
    pub(crate) is_drawn: bool,
}

/// The values so far, and the places of those that are secret.
struct Merged {
    values: Value,
    places: Places,
}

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

/// The documents of a file of values or of patches, with their variables.
pub(crate) fn documents_of(scope: &Scope, path: &Path) -> Result<Vec<Value>, Error> {
    let file = Source::read_input(path)?;
    let documents = Input::documents(&file.name, file.text.as_bytes())?;
    documents.into_iter().map(|document| scope.variables.fill(&file, 1, document)).collect()
}

impl Merged {
    fn add_layer(&mut self, scope: &Scope, layer: &Layer) -> Result<(), Error> {
        match layer {
            Layer::Inline(inline) => {
                overlay(&mut self.values, scope.fill(inline, inline.value.clone())?)
            }
            Layer::File(path) => {
                let (name, documents) = (path.display().to_string(), documents_of(scope, path)?);
                if documents.iter().any(sops::is_encrypted) {
                    return Err(Error(format!(
                        "{name} is encrypted, so list it under helm.secrets"
                    )));
                }
                merge(&mut self.values, &name, documents)?;
            }
        }
        Ok(())
    }

    fn add_text(&mut self, read: &ReadValue) -> Result<(), Error> {
        let (Reference { place, source, path }, text, is_secret) =
            (&read.reference, &*read.text, read.is_secret);
        if let Some(path) = path {
            path.put(&mut self.values, text.into())
                .map_err(|why| Error(format!("{place}: {why}")))?;
            self.places.remove(&path.pointer());
            if is_secret {
                self.places.insert(path.pointer());
            }
            return Ok(());
        }
        // The parser's error may quote a value.
        let documents = Input::documents("", text.as_bytes())
            .ok()
            .filter(|all| all.iter().all(Value::is_object));
        let documents = documents.ok_or_else(|| {
            Error(format!(
                "{place}: {source} holds no values file. To use its text as one value, give a path"
            ))
        })?;
        for document in documents {
            self.places.overlay(&document, if is_secret { &Value::Null } else { &document });
            overlay(&mut self.values, document);
        }
        Ok(())
    }

    async fn add_secrets(
        &mut self,
        paths: &[std::path::PathBuf],
        bounds: &Bounds,
    ) -> Result<(), Error> {
        let (mut secrets, mut places) = (json!({}), Places::default());
        for path in paths {
            let documents = sops::decrypt(path, bounds).await?;
            // sops can leave some values as they are. If the file cannot tell which, all are secret.
            let encrypted =
                std::fs::File::open(path).ok().and_then(|file| Input::documents("", file).ok());
            for (at, document) in documents.iter().enumerate() {
                let as_stored = encrypted.as_ref().and_then(|documents| documents.get(at));
                places.overlay(document, as_stored.unwrap_or(&Value::Null));
            }
            merge(&mut secrets, &path.display().to_string(), documents)?;
        }
        self.places.extend(places.within(&secrets));
        overlay(&mut self.values, secrets);
        Ok(())
    }

    fn assign(
        &mut self,
        scope: &Scope,
        key: &str,
        assignment: &Assignment,
    ) -> Result<ValueKey, Error> {
        let (at, value) = match assignment {
            Assignment::Typed(written) => {
                let text = written
                    .value
                    .as_ref()
                    .map(|text| scope.fill_text(written, text))
                    .transpose()?;
                (
                    Spanned::new((), written.referenced, written.defined),
                    text.as_deref().map_or(Value::Null, typed_as_by_set),
                )
            }
            Assignment::Text(text) => {
                (Spanned::new((), text.0.referenced, text.0.defined), scope.text(text)?.into())
            }
        };
        let key = scope
            .fill_text(&at, key)?
            .parse::<ValueKey>()
            .map_err(|why| scope.source.error(&at, why))?;
        key.put(&mut self.values, value).map_err(|why| scope.source.error(&at, why))?;
        self.places.remove(&key.pointer());
        Ok(key)
    }
}

/// What the stack's own files say of a release's values, with their variables: the merged layers, where each
/// `valuesFrom` goes, and each assignment.
pub(crate) fn written(entry: &StackRelease, scope: &Scope) -> Result<Value, Error> {
    let mut merged = Merged { values: json!({}), places: Places::default() };
    entry.values.layers.iter().try_for_each(|layer| merged.add_layer(scope, layer))?;
    let paths =
        entry.values.from_objects.iter().map(|from| scope.optional(from.value.path.as_ref()));
    let assignments = entry.values.assignments.iter().map(|(key, assignment)| {
        let mut alone = Merged { values: json!({}), places: Places::default() };
        Ok(json!([alone.assign(scope, key, assignment)?.pointer(), alone.values]))
    });
    Ok(json!([
        merged.values,
        paths.collect::<Result<Vec<_>, _>>()?,
        assignments.collect::<Result<Vec<_>, Error>>()?
    ]))
}

/// The release's merged values, and the places of those that are secret. `texts` are what `valuesFrom` has read.
pub(crate) async fn read(
    entry: &StackRelease,
    scope: &Scope,
    texts: &[ReadValue],
    bounds: &Bounds,
) -> Result<(Exact, Places), Error> {
    let mut merged = Merged { values: json!({}), places: Places::default() };
    entry.values.layers.iter().try_for_each(|layer| merged.add_layer(scope, layer))?;
    texts.iter().try_for_each(|read| merged.add_text(read))?;
    merged.add_secrets(&entry.values.secrets, bounds).await?;
    let set = entry
        .values
        .assignments
        .iter()
        .map(|(key, assignment)| merged.assign(scope, key, assignment));
    let set = set.collect::<Result<Vec<_>, _>>()?;
    let places = merged.places.within(&merged.values);
    Ok((Exact::with_integers(merged.values, &set), places))
}
