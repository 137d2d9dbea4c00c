//! Patches on a release's objects. kustomize applies them, so they mean what they do there.
//!
//! kustomize says nothing of a patch that matches no object. So each is preceded by a patch of ours with the
//! same target, which leaves an annotation. Another annotation tells which document an object came from.

use std::collections::{BTreeSet, HashMap};

use serde::{Serialize, Serializer};
use serde_json::{Map, Value, json};
use serde_saphyr::DoubleQuoted;
use trimtab_object::{
    digest::Digest,
    json::{Fields, map_at},
    key::{GroupKind, split_api_version},
    kinds,
    names::control,
};

use crate::{
    Document, Error, Input, Origin, details::fields::object_id, helm::unwritable, kustomize,
    program::Bounds, reading,
};

const POSITION: &str = "trimtab.dev/patch-input";
const MATCHED: &str = "trimtab.dev/patch-matched-";
/// kustomize leaves out an object that has the first annotation, so it gets that under the second name.
const LOCAL_CONFIG: [&str; 2] =
    ["config.kubernetes.io/local-config", "trimtab.dev/patch-local-config"];
/// The manifests may hold secrets, so they go through a pipe where there is a name for one.
const RESOURCES: &str = if cfg!(unix) { "/dev/stdin" } else { "resources.yaml" };

/// One entry of kustomize's `patches`.
#[derive(Clone)]
pub struct Patch {
    /// Where it is written, for errors.
    pub place: String,
    pub target: Option<Value>,
    pub options: Option<Value>,
    /// A strategic merge patch, or the list of a JSON patch's operations.
    pub content: Value,
}

/// `name`, as a regular expression that matches only that.
fn literal(name: &str) -> String {
    let escape = |character: char| character.is_ascii_punctuation().then_some('\\');
    name.chars().flat_map(|character| escape(character).into_iter().chain([character])).collect()
}

fn is_namespaced(object: &Value) -> bool {
    !kinds::of(&GroupKind::of(object)).cluster_scoped
}

/// Block YAML. A patched scalar keeps the quotes of the one that it replaces, so JSON would turn numbers into text.
fn yaml(value: &Value) -> Result<String, String> {
    let text = serde_saphyr::to_string(&Quoting(value)).map_err(|error| error.to_string())?;
    Ok(trimtab_object::escape(text, is_fragile))
}

/// The characters that kustomize's YAML reads as they are only in double quotes.
fn is_fragile(character: char) -> bool {
    character.is_control() && character != '\n'
        || matches!(character, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

/// Writes each string that has a fragile character, or begins with white space, in double quotes.
struct Quoting<'a>(&'a Value);

impl Serialize for Quoting<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::String(text)
                if text.contains(is_fragile) || text.starts_with(char::is_whitespace) =>
            {
                DoubleQuoted(text).serialize(serializer)
            }
            Value::Array(items) => serializer.collect_seq(items.iter().map(Quoting)),
            Value::Object(map) => {
                serializer.collect_map(map.iter().map(|(key, value)| (key, Quoting(value))))
            }
            other => other.serialize(serializer),
        }
    }
}

fn rename(annotations: &mut Map<String, Value>, from: &str, to: &str) {
    if let Some(value) = annotations.remove(from) {
        annotations.insert(to.to_owned(), value);
    }
}

impl Patch {
    /// With no target, a strategic merge patch is for the object that it names.
    fn target(&self, namespace: &str) -> Value {
        self.target.clone().unwrap_or_else(|| {
            let (group, version) = split_api_version(self.content.text("apiVersion"));
            let own = self.content.at("metadata.namespace").as_str().unwrap_or(namespace);
            json!({
                "group": literal(group),
                "version": literal(version),
                "kind": literal(self.content.text("kind")),
                "name": literal(self.content.text("metadata.name")),
                "namespace": literal(if is_namespaced(&self.content) { own } else { "" }),
            })
        })
    }

    fn entry(&self, namespace: &str) -> Result<Value, String> {
        let mut content = self.content.clone();
        if content.is_object() {
            // kustomize insists on these, though a target takes their place.
            map_at(&mut content, &[]).entry("kind").or_insert("Any".into());
            map_at(&mut content, &["metadata"]).entry("name").or_insert("any".into());
        }
        Ok(
            json!({"target": self.target(namespace), "options": self.options, "patch": yaml(&content)?}),
        )
    }

    fn marker(&self, number: usize, namespace: &str) -> Value {
        let path = format!("/metadata/annotations/{}{number}", MATCHED.replace('/', "~1"));
        let operations = json!([{"op": "add", "path": path, "value": "yes"}]);
        json!({"target": self.target(namespace), "patch": operations.to_string()})
    }

    /// Whether it may be for a CRD. Those are large, so kustomize gets them only then.
    fn may_match_definitions(&self, namespace: &str) -> bool {
        let target = self.target(namespace);
        let kind = target.text("kind");
        kind.is_empty()
            || kind == "CustomResourceDefinition"
            || !kind.chars().all(char::is_alphanumeric)
    }
}

/// The object as kustomize gets it.
fn prepared(position: usize, object: &Value, namespace: &str) -> Value {
    let (mut prepared, prefix) = (object.clone(), object.text("metadata.generateName"));
    let annotations = map_at(&mut prepared, &["metadata", "annotations"]);
    // kustomize would turn a null into the text "null".
    annotations.retain(|_, value| !value.is_null());
    rename(annotations, LOCAL_CONFIG[0], LOCAL_CONFIG[1]);
    annotations.insert(POSITION.to_owned(), position.to_string().into());
    if is_namespaced(object) && object.text("metadata.namespace").is_empty() {
        prepared["metadata"]["namespace"] = namespace.into();
    }
    if object.text("metadata.name").is_empty() && !prefix.is_empty() {
        prepared["metadata"]["name"] = prefix.into();
    }
    prepared
}

/// An object as kustomize has printed it, with our annotations taken out.
struct Patched {
    object: Value,
    /// That of its document. A patch may have replaced all annotations.
    position: Option<usize>,
    /// The numbers of the patches that have matched it.
    matches: BTreeSet<usize>,
}

impl Patched {
    fn new(mut object: Value) -> Self {
        let annotations = map_at(&mut object, &["metadata", "annotations"]);
        let position = annotations.remove(POSITION).and_then(|text| text.as_str()?.parse().ok());
        let matches =
            annotations.keys().filter_map(|key| key.strip_prefix(MATCHED)?.parse().ok()).collect();
        annotations.retain(|key, _| !key.starts_with(MATCHED));
        rename(annotations, LOCAL_CONFIG[1], LOCAL_CONFIG[0]);
        if annotations.is_empty() {
            map_at(&mut object, &["metadata"]).remove("annotations");
        }
        Self { object, position, matches }
    }

    /// The document that it is of, with this object less what [`prepared`] has added.
    fn restored(mut self, document: &Document, namespace: &str) -> Document {
        let original = &document.object;
        let metadata = map_at(&mut self.object, &["metadata"]);
        for (field, added) in
            [("namespace", namespace), ("name", original.text("metadata.generateName"))]
        {
            let was_absent = original["metadata"].text(field).is_empty();
            if was_absent && metadata.get(field).is_some_and(|own| own == added) {
                metadata.remove(field);
            }
        }
        let mut restored = Document { object: self.object, ..document.clone() };
        // trimtab has put this mark on the CRDs of `crds/`, so that they are never deleted.
        if let Some(shared) = original
            .annotation(control::SHARED)
            .filter(|_| restored.object.annotation(control::SHARED).is_none())
        {
            restored.annotate(control::SHARED, shared.to_owned());
        }
        restored
    }
}

/// The runs of kustomize on one release.
struct Patching<'a> {
    patches: &'a [Patch],
    namespace: &'a str,
    /// The manifests, as YAML. kustomize takes an identity only once, and a hook may share that of another object.
    batches: Vec<String>,
    bounds: &'a Bounds,
}

impl Patching<'_> {
    /// Applies the first `count` patches, and only marks what the next one matches.
    async fn run(&self, count: usize) -> Result<Vec<Patched>, String> {
        let mut entries = Vec::new();
        for (number, patch) in self.patches.iter().enumerate().take(count + 1) {
            entries.push(patch.marker(number, self.namespace));
            entries.extend((number < count).then(|| patch.entry(self.namespace)).transpose()?);
        }
        let folder = tempfile::tempdir().map_err(unwritable)?;
        let kustomization = yaml(&json!({"resources": [RESOURCES], "patches": entries}))?;
        std::fs::write(folder.path().join("kustomization.yaml"), kustomization)
            .map_err(unwritable)?;

        let mut objects = Vec::new();
        for batch in &self.batches {
            if !cfg!(unix) {
                std::fs::write(folder.path().join(RESOURCES), batch).map_err(unwritable)?;
            }
            let flags = ["--load-restrictor=LoadRestrictionsNone"];
            let output =
                kustomize::build(folder.path(), &flags, Some(batch.as_bytes()), self.bounds)
                    .await?;
            let printed = reading::documents("the output of kustomize", &*output.stdout);
            objects.extend(printed.map_err(|Error(why)| why)?.into_iter().map(Patched::new));
        }
        Ok(objects)
    }

    /// Applies all patches. An error names the first that fails or matches nothing.
    async fn run_all(&self) -> Result<Vec<Patched>, Error> {
        let all = self.run(self.patches.len()).await;
        let has_matched = |objects: &[Patched], number| {
            objects.iter().any(|object| object.matches.contains(&number))
        };
        for (number, patch) in self.patches.iter().enumerate() {
            let refuse = |why: String| Error(format!("{}: {why}", patch.place));
            if all.as_ref().is_ok_and(|objects| has_matched(objects, number)) {
                continue;
            }
            // The mark is also lost if a patch deletes its object.
            if !has_matched(&self.run(number).await.map_err(refuse)?, number) {
                let mut target = patch.target(self.namespace);
                map_at(&mut target, &[]).retain(|_, value| value != "");
                let target = target.to_string().replace(r"\\", "");
                return Err(refuse(format!(
                    "this patch matches no object. Its target is {target}"
                )));
            } else if all.is_err() {
                self.run(number + 1).await.map_err(refuse)?;
            }
        }
        all.map_err(Error)
    }
}

impl Input {
    /// Adds a patch, which is applied to all objects once the chart has been rendered.
    pub fn add_patch(&mut self, patch: Patch) -> Result<(), Error> {
        let Patch { place, target, options, content } = &patch;
        let names_object =
            !content.text("kind").is_empty() && !content.text("metadata.name").is_empty();
        let problem = match content {
            Value::Array(_) if target.is_none() => "a JSON patch needs a target",
            Value::Object(_) if target.is_none() && !names_object => {
                "a patch with no target needs a kind and a metadata.name"
            }
            Value::Array(_) | Value::Object(_) => {
                self.digests.push(Digest::of_json(&(target, options, content)).to_string());
                self.patches.push(patch);
                return Ok(());
            }
            _ => {
                "a patch is a part of a manifest, or a list of JSON patch operations. For a file, use path"
            }
        };
        Err(Error(format!("{place}: {problem}")))
    }

    /// Objects that name no namespace count as being in `namespace`.
    pub(crate) async fn apply_patches(&mut self, namespace: &str) -> Result<(), Error> {
        let Some(first) = self.patches.first() else { return Ok(()) };
        let takes_definitions =
            self.patches.iter().any(|patch| patch.may_match_definitions(namespace));
        let (given, mut documents): (Vec<_>, Vec<_>) =
            std::mem::take(&mut self.documents).into_iter().partition(|document| {
                takes_definitions || document.object["kind"] != "CustomResourceDefinition"
            });

        let (mut batches, mut counts) = (Vec::<String>::new(), HashMap::<_, usize>::new());
        for (position, Document { origin, object, .. }) in given.iter().enumerate() {
            let object = prepared(position, object, namespace);
            if object.text("kind").is_empty() || object.text("metadata.name").is_empty() {
                return Err(origin.error("this object needs a kind and a metadata.name"));
            }
            let count = counts
                .entry((object_id(&object), object.text("metadata.namespace").to_owned()))
                .or_default();
            batches.resize(batches.len().max(*count + 1), String::new());
            batches[*count] += &format!("---\n{}", yaml(&object).map_err(Error)?);
            *count += 1;
        }
        let patching =
            Patching { patches: &self.patches, namespace, batches, bounds: &self.bounds };
        let patched = patching.run_all().await?;

        let original = |patched: &Patched| match patched.position {
            Some(position) => given.get(position),
            None => given
                .iter()
                .find(|document| object_id(&document.object) == object_id(&patched.object)),
        };
        // kustomize also follows a new name in the objects that refer to it.
        let has_renamed = patched.iter().any(|patched| {
            original(patched).is_none_or(|document| {
                document.object.at("metadata.name") != patched.object.at("metadata.name")
            })
        });
        for patched in patched {
            documents.push(match original(&patched) {
                Some(document)
                    if patched.position.is_some() && patched.matches.is_empty() && !has_renamed =>
                {
                    document.clone()
                }
                Some(document) => patched.restored(document, namespace),
                None => {
                    let source = format!("a patch at or after {}", first.place).into();
                    Document::new(Origin { source, line: 1 }, patched.object)
                }
            });
        }
        self.documents = documents;
        Ok(())
    }
}
