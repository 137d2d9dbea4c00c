//! Reading all of a release's input except its chart: manifests, patches and rules.

use serde_json::{Map, Value, json};
use serde_saphyr::Spanned;
use trimtab_input::{Error, Input, Patch, program::Bounds, sops};

use crate::{
    file,
    model::{Rules, StackRelease},
    scope::Scope,
    values,
};

pub(crate) fn read(
    entry: &StackRelease,
    scope: &Scope,
    namespace: &str,
    bounds: Bounds,
) -> Result<Input, Error> {
    let mut input = Input::new();
    input.bounds = bounds;
    input.decrypt_manifests();
    entry.files.iter().try_for_each(|path| input.add_path(path))?;
    entry.kustomize.iter().try_for_each(|folder| input.add_kustomization(folder))?;
    for written in &entry.patches {
        patches(scope, written)?.into_iter().try_for_each(|patch| input.add_patch(patch))?;
    }
    // Rules that are removed from the stack file must not stay on the release.
    input.reset_rules();
    match &entry.rules {
        Some(Rules::File(path)) => input.set_rules(path)?,
        Some(Rules::Inline { place, document, shared }) => {
            input.read_rules(&format!("the rules at {place}"), document.to_string().as_bytes())?;
            input.share_rules(*shared);
        }
        None => {}
    }
    entry.account.iter().for_each(|account| input.set_account(account.clone()));
    if entry.creates_namespace {
        input.add_namespace(namespace);
    }
    Ok(input)
}

fn target(scope: &Scope, written: &file::Target) -> Result<Value, Error> {
    let file::Target { group, version, kind, name, namespace, label_selector, annotation_selector } =
        written;
    let fields = [
        ("group", group),
        ("version", version),
        ("kind", kind),
        ("name", name),
        ("namespace", namespace),
        ("labelSelector", label_selector),
        ("annotationSelector", annotation_selector),
    ];
    let given = fields.into_iter().filter_map(|(key, text)| Some((key, text.as_ref()?)));
    let filled = given.map(|(key, text)| Ok((key.to_owned(), scope.text(text)?.into())));
    Ok(filled.collect::<Result<Map<_, _>, Error>>()?.into())
}

/// A patch is parsed before its variables are replaced, so that none can change its structure.
pub(crate) fn patches(scope: &Scope, written: &Spanned<file::Patch>) -> Result<Vec<Patch>, Error> {
    let (file::Patch { patch, path, options, .. }, place) =
        (&written.value, scope.source.place(written));
    let documents = match (patch, path) {
        (None, Some(path)) => values::documents_of(scope, &scope.path(path)?)?,
        (Some(inline), None) => {
            let documents = match &inline.value {
                Value::String(text) => {
                    Input::documents(&format!("{place}: in the patch, line"), text.as_bytes())?
                }
                content => vec![content.clone()],
            };
            documents
                .into_iter()
                .map(|content| scope.fill(written, content))
                .collect::<Result<_, _>>()?
        }
        _ => return Err(scope.source.error(written, "give either patch or path")),
    };
    if documents.is_empty() {
        return Err(scope.source.error(written, "this patch is empty"));
    } else if documents.iter().any(sops::is_encrypted) {
        return Err(scope.source.error(
            written,
            "a patch cannot be encrypted. Put the value into a Secret under files",
        ));
    }
    let target = written.value.target.as_ref().map(|written| target(scope, written)).transpose()?;
    let options = options.as_ref().map(|options| json!(options));
    let patch = |content| Patch {
        place: place.clone(),
        target: target.clone(),
        options: options.clone(),
        content,
    };
    Ok(documents.into_iter().map(patch).collect())
}
