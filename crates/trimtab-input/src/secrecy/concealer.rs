//! Hiding what came from encrypted input, in an object or in a message. It is pure.

use std::collections::{BTreeSet, HashMap, HashSet};

use serde_json::Value;
use trimtab_object::mask::{Masker, SHORTEST_HIDDEN};

use crate::details::{Details, Field, Places, Secrecy, fields, fields::object_id, places};

pub const MASK: &str = "(hidden)";
/// For a line or an item, so that its change shows in a diff.
const CHANGED: &str = "(hidden, changed)";

/// What is known of one revision's input.
pub(super) enum Origin<'a> {
    /// The revision says which values were encrypted.
    Traced(&'a Details),
    /// The revision is a stack's, and from before revisions said which values were encrypted.
    Untraced(&'a Details),
    /// The revision has secrets or may have, and its details are lost or forbidden.
    Unreadable,
}

/// How a revision bears on what is shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// The revision's manifests are shown or compared, or the live objects are to have them.
    Involved,
    /// The revision is only in the history.
    Past,
}

/// What a release must not show. The default hides nothing.
#[derive(Default)]
pub struct Concealer {
    /// The secret fields of the revisions that are involved, by object.
    fields: HashMap<String, Vec<Field>>,
    /// The object and path of each secret field that a new value may come from. That is all of
    /// `fields`, less those that only traced revisions before the newest have.
    current: HashSet<(String, String)>,
    /// The fingerprints of every revision's secret fields.
    former: HashSet<String>,
    /// The encrypted values of every revision.
    encrypted: Masker,
    /// The pointer and the value of what involved untraced revisions have where the latest has a secret.
    untraced_secrets: HashSet<(String, String)>,
    /// The values of untraced revisions that are not known to be plain.
    suspects: Masker,
    /// The suspects that are too short for a masker.
    short_suspects: BTreeSet<String>,
    /// The encrypted values, the suspects, and what charts have made of the values.
    texts: BTreeSet<String>,
    all: Masker,
    /// Whether it is unknown what is secret, so that no value is shown.
    is_blind: bool,
}

impl Concealer {
    /// `revisions` come with the newest first.
    pub(super) fn new(revisions: &[(Origin<'_>, Role)]) -> Self {
        let latest = revisions.iter().find_map(|(origin, _)| match origin {
            Origin::Traced(details) => Some(*details),
            _ => None,
        });
        let places = latest.map(|details| details.secrecy.places.clone()).unwrap_or_default();
        let plain = latest.map(|details| places.plain_texts(&details.values)).unwrap_or_default();
        let mut concealer = Self::default();
        let (mut encrypted, mut suspects) = (BTreeSet::new(), BTreeSet::new());
        let newest = revisions.iter().position(|(_, role)| *role == Role::Involved);
        for (at, (origin, role)) in revisions.iter().enumerate() {
            let is_involved = *role == Role::Involved;
            match origin {
                Origin::Traced(Details { secrecy, values, .. }) => {
                    encrypted.extend(secrecy.texts(values));
                    concealer.texts.extend(secrecy.derived.iter().cloned());
                    concealer.former.extend(secrecy.fingerprints().chain(secrecy.former.clone()));
                    concealer.add_fields(is_involved.then_some(secrecy));
                    concealer.add_current((newest == Some(at)).then_some(secrecy));
                }
                Origin::Untraced(Details { values, .. }) => {
                    encrypted.extend(places.secret_texts(values));
                    for pointer in places.pointers(values).into_iter().filter(|_| is_involved) {
                        let texts = values.pointer(&pointer).into_iter().flat_map(places::texts);
                        concealer
                            .untraced_secrets
                            .extend(texts.map(|text| (pointer.clone(), text)));
                    }
                    // The untraced revision's chart has most likely put its secrets where the
                    // latest does.
                    let likely = latest.filter(|_| is_involved).map(|details| &details.secrecy);
                    concealer.add_fields(likely);
                    concealer.add_current(likely);
                    let stored = places::texts(values).filter(|_| is_involved);
                    suspects.extend(stored.filter(|text| !plain.contains(text)));
                }
                Origin::Unreadable => concealer.is_blind |= is_involved,
            }
        }
        concealer.texts.extend(encrypted.iter().chain(&suspects).cloned());
        Self {
            all: Masker::new(&concealer.texts),
            encrypted: Masker::new(&encrypted),
            suspects: Masker::new(&suspects),
            short_suspects: suspects
                .into_iter()
                .filter(|text| text.len() < SHORTEST_HIDDEN)
                .collect(),
            ..concealer
        }
    }

    fn add_fields(&mut self, secrecy: Option<&Secrecy>) {
        for (object, fields) in secrecy.into_iter().flat_map(|secrecy| &secrecy.fields) {
            self.fields.entry(object.clone()).or_default().extend(fields.clone());
        }
    }

    fn add_current(&mut self, secrecy: Option<&Secrecy>) {
        for (object, fields) in secrecy.into_iter().flat_map(|secrecy| &secrecy.fields) {
            self.current.extend(fields.iter().map(|field| (object.clone(), field.path.clone())));
        }
    }

    /// For a revision that has just been rendered. Without `places`, any of its values may be secret.
    pub(crate) fn of_details(details: &Details, places: Option<&Places>) -> Self {
        let origin =
            if places.is_some() { Origin::Traced(details) } else { Origin::Untraced(details) };
        Self::new(&[(origin, Role::Involved)])
    }

    /// A concealer that knows these encrypted values, but not the fields that they went to.
    pub fn of_values(texts: BTreeSet<String>) -> Self {
        let masker = Masker::new(&texts);
        Self { all: masker.clone(), encrypted: masker, texts, ..Self::default() }
    }

    /// A concealer that shows no value, for manifests that hold secrets in unknown fields.
    pub fn blind() -> Self {
        Self { is_blind: true, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.texts.is_empty() && self.fields.is_empty() && self.former.is_empty() && !self.is_blind
    }

    /// All that is masked in free text. `None` if that is unknown.
    pub fn texts(&self) -> Option<&BTreeSet<String>> {
        (!self.is_blind).then_some(&self.texts)
    }

    /// Where `values` has one that some revision had encrypted, or may have had.
    pub fn encrypted_among(&self, values: &Value) -> Places {
        Places::of(values, |pointer, text| {
            self.holds_secret(text)
                || self.untraced_secrets.contains(&(pointer.to_owned(), text.to_owned()))
        })
    }

    /// A message as it may be shown or stored. If the secrets are unknown, it loses all that it quotes.
    pub fn text(&self, text: &str) -> String {
        let masked = self.all.replace(text, MASK);
        if !self.is_blind {
            return masked;
        }
        // A quotation may itself hold quotation marks.
        match masked.split_once('"').map(|(head, rest)| (head, rest.rsplit_once('"'))) {
            Some((head, Some((_, tail)))) => format!("{head}{MASK}{tail}"),
            _ => masked,
        }
    }

    /// A chart's notes as they may be shown. They print values, so even a short suspect counts in them.
    pub fn notes(&self, notes: &str) -> String {
        let shown = self.text(notes);
        let words = shown.split_inclusive(char::is_whitespace).map(|word| match word.trim_end() {
            bare if self.holds_secret(bare) => format!("{MASK}{}", &word[bare.len()..]),
            _ => word.to_owned(),
        });
        words.collect()
    }

    /// A manifest as it may be shown.
    pub fn object(&self, object: &Value) -> Value {
        self.value(&object_id(object), "", object, None)
    }

    /// One field of `object` as it may be shown: its path, its old value and its new one.
    pub fn change(
        &self,
        object: &Value,
        path: &str,
        [before, after]: [Option<&Value>; 2],
    ) -> (String, [Option<Value>; 2]) {
        let (id, full) = (object_id(object), format!(".{path}"));
        let mut shown = [(before, None), (after, before)]
            .map(|(value, earlier)| Some(self.value(&id, &full, value?, earlier)));
        if shown[0] == shown[1] {
            shown.iter_mut().flatten().for_each(|value| *value = MASK.into());
        }
        let is_concealed = [before, after] != shown.each_ref().map(Option::as_ref);
        (self.key(path, is_concealed), shown)
    }

    /// A key or a path. A short secret that stands in one counts only if the value is secret too.
    fn key(&self, key: &str, is_concealed: bool) -> String {
        match is_concealed || self.encrypted.recognises(key) {
            true => self.all.replace(key, MASK),
            false => key.to_owned(),
        }
    }

    fn value(&self, object: &str, path: &str, value: &Value, earlier: Option<&Value>) -> Value {
        if self.is_empty() || fields::is_identity(path) {
            return value.clone();
        }
        let Some(parts) = fields::parts(value) else {
            return self.leaf(object, path, value, earlier);
        };
        let shown = parts
            .into_iter()
            .map(|(step, part)| self.value(object, &format!("{path}{step}"), part, None));
        let Value::Object(map) = value else { return shown.collect() };
        let entries = map.iter().zip(shown).map(|((key, part), shown)| {
            (self.key(key, fields::parts(part).is_none() && *part != shown), shown)
        });
        Value::Object(entries.collect())
    }

    fn leaf(&self, object: &str, path: &str, value: &Value, earlier: Option<&Value>) -> Value {
        if trimtab_object::json::is_hollow(value) {
            return value.clone();
        }
        let (digest, mut pieces) = (fields::digest(value), fields::pieces(value));
        let fields = self.fields.get(object).map_or(&[][..], Vec::as_slice);
        // The server copies some values to other fields, so a value is known wherever it stands.
        let is_copy =
            |field: &&Field| field.digest == digest && (field.path == path || !value.is_boolean());
        let known = Vec::from_iter(fields.iter().filter(is_copy));
        let earlier = earlier.map(fields::pieces);
        // A file that has lost its secret line is readable, or it would look as if all of it were deleted.
        let has_become_plain = earlier.as_ref().is_some_and(|earlier| earlier.len() > 1)
            && !self.current.contains(&(object.to_owned(), path.to_owned()));
        let is_whole = match known.is_empty() {
            true => {
                !has_become_plain && fields.iter().any(|field| field.path == path)
                    || self.former.contains(&fields::fingerprint(object, path, &digest))
            }
            false => known.iter().any(|field| field.pieces.is_empty()),
        };
        let secret = BTreeSet::from_iter(known.iter().flat_map(|field| field.pieces.clone()));
        let mut others = pieces.iter().enumerate().filter(|(at, _)| !secret.contains(at));
        if self.is_blind || is_whole || others.any(|(_, piece)| self.holds_secret(piece)) {
            return MASK.into();
        }
        for (_, piece) in pieces.iter_mut().enumerate().filter(|(at, _)| secret.contains(at)) {
            let is_new = earlier.as_ref().is_some_and(|earlier| !earlier.contains(piece));
            *piece = if is_new { CHANGED } else { MASK }.to_owned();
        }
        match value {
            _ if secret.is_empty() => value.clone(),
            Value::Array(_) => pieces.into(),
            _ => pieces.join("\n").into(),
        }
    }

    /// Whether a secret stands in a value, and not only by chance.
    pub fn holds_secret(&self, piece: &str) -> bool {
        let mut words = piece.split(|character: char| !character.is_alphanumeric()).chain([piece]);
        self.encrypted.recognises(piece)
            || self.suspects.matches(piece)
            || words.any(|word| self.short_suspects.contains(word))
    }
}
