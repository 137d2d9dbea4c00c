//! Comparing a chart's rendering with those that had decoys for its secret values. It is pure.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use serde_json::Value;
use trimtab_object::mask::Masker;

use super::MASK;
use crate::details::{
    Field, Secrecy, fields,
    fields::{counterparts, object_id},
};

/// A shorter word that has changed with a secret is too common to be masked in free text.
const SHORTEST_DERIVED: usize = 4;

/// What a chart has rendered.
#[derive(Default)]
pub(super) struct Output {
    pub(super) objects: Vec<Value>,
    pub(super) notes: String,
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|character: char| !character.is_alphanumeric())
}

/// What `text` has of a secret in a form that `masker` does not know: each word that `decoy` lacks, and
/// all from the first such word to the last.
fn derived(text: &str, decoy: &str, masker: &Masker) -> Vec<String> {
    let (text, common) = (masker.replace(text, " "), HashSet::<_>::from_iter(words(decoy)));
    let own =
        Vec::from_iter(words(&text).filter(|word| !word.is_empty() && !common.contains(word)));
    let span = own
        .first()
        .zip(own.last())
        .and_then(|(first, last)| text.get(text.find(first)?..text.rfind(last)? + last.len()));
    let found = own.into_iter().chain(span).filter(|word| word.len() >= SHORTEST_DERIVED);
    found.map(str::to_owned).collect()
}

/// `text`, less each word that the same line of a decoy lacks.
pub(super) fn common_words(text: &str, decoys: &[&str]) -> String {
    let lines = Vec::from_iter(text.split('\n'));
    let decoys = Vec::from_iter(decoys.iter().map(|decoy| Vec::from_iter(decoy.split('\n'))));
    let has = |decoy: &Vec<&str>, at: usize, word: &str| {
        let candidates = if decoy.len() == lines.len() { &decoy[at..=at] } else { &decoy[..] };
        candidates.iter().any(|line| line.split(' ').any(|other| other == word))
    };
    let masked = lines.iter().enumerate().map(|(at, line)| {
        let is_common =
            |word: &str| word.is_empty() || decoys.iter().all(|decoy| has(decoy, at, word));
        Vec::from_iter(line.split(' ').map(|word| if is_common(word) { word } else { MASK }))
            .join(" ")
    });
    Vec::from_iter(masked).join("\n")
}

struct Tracer {
    masker: Masker,
    derived: BTreeSet<String>,
}

impl Tracer {
    /// The secret fields of `object`. It has one counterpart, or none, in each decoy.
    fn fields(&mut self, object: &Value, counterparts: &[Option<&Value>]) -> Vec<Field> {
        let others = Vec::from_iter(counterparts.iter().map(|other| {
            HashMap::<_, _>::from_iter(other.map(fields::leaves).unwrap_or_default())
        }));
        let mut found = Vec::new();
        for (path, value) in fields::leaves(object) {
            let own = fields::pieces(value);
            let mut secret =
                BTreeSet::from_iter((0..own.len()).filter(|at| self.masker.recognises(&own[*at])));
            for other in others.iter().filter(|other| other.get(&path) != Some(&value)) {
                secret.extend(self.differing(&path, &own, other));
            }
            if !secret.is_empty() {
                let pieces =
                    Vec::from_iter(secret.iter().copied().filter(|_| secret.len() < own.len()));
                found.push(Field { path, digest: fields::digest(value), pieces });
            }
        }
        found
    }

    /// Which of the pieces of the field at `path` are not in the decoy's object, which has these fields.
    fn differing(
        &mut self,
        path: &str,
        own: &[String],
        decoy: &HashMap<String, &Value>,
    ) -> Vec<usize> {
        let Some(other) = decoy.get(path).map(|other| fields::pieces(other)) else {
            // A key may be made of a secret. Then the decoy has a path that differs only in that.
            let depth = |path: &str| words(path).count();
            let alike = decoy.keys().filter(|other| depth(other) == depth(path));
            let differences = alike.map(|other| derived(path, other, &self.masker));
            self.derived.extend(differences.min_by_key(Vec::len).unwrap_or_default());
            return (0..own.len()).collect();
        };
        let is_aligned = other.len() == own.len();
        let differing =
            Vec::from_iter((0..own.len()).filter(|at| !is_aligned || own[*at] != other[*at]));
        let all = other.join("\n");
        for &at in &differing {
            let counterpart = if is_aligned { &other[at] } else { &all };
            self.derived.extend(derived(&own[at], counterpart, &self.masker));
        }
        differing
    }
}

/// What of `real` came from the secret input that `given` names: what holds some of that, or differs in a decoy.
pub(super) fn trace(given: Secrecy, values: &Value, real: &Output, decoys: &[Output]) -> Secrecy {
    let masker = Masker::new(given.texts(values));
    let mut tracer = Tracer { masker, derived: BTreeSet::new() };
    let paired =
        Vec::from_iter(decoys.iter().map(|decoy| counterparts(&real.objects, &decoy.objects)));
    let mut fields = BTreeMap::<_, Vec<_>>::new();
    for (at, object) in real.objects.iter().enumerate() {
        let counterparts = Vec::from_iter(paired.iter().map(|decoy| decoy[at]));
        fields.entry(object_id(object)).or_default().extend(tracer.fields(object, &counterparts));
    }
    fields.retain(|_, secret| !secret.is_empty());
    let notes =
        common_words(&real.notes, &Vec::from_iter(decoys.iter().map(|decoy| &*decoy.notes)));
    let notes = Some(tracer.masker.replace(&notes, MASK));
    Secrecy { fields, derived: tracer.derived, notes, ..given }
}
