//! What a chart has drawn at random for one revision, and how a later rendering gets the same. It is pure.
//!
//! Results are kept for calls, and not for fields. So a certificate is made again if its names change, a
//! hash follows its password, and a file that holds a generated token still takes every other change.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use trimtab_object::{digest::Digest, json::Fields};

use super::{fields, fields::object_id, places};
use crate::helm::Draw;

/// A shorter result would be found in fields by chance.
const SHORTEST_NEEDLE: usize = 5;

/// It is a stored format: see `docs/formats.md`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Generated {
    pub(crate) draws: Vec<Draw>,
    /// The paths of the fields that another rendering of the same input would fill otherwise, by object.
    fields: BTreeMap<String, Vec<String>>,
    /// Stands for the template and the hooks, whatever is drawn. It is set if there are such fields.
    pub shape: Option<String>,
    /// The annotations that hold a checksum of something drawn: by object, and then by JSON pointer.
    checksums: BTreeMap<String, BTreeMap<String, String>>,
    /// The digest of the Secrets and ConfigMaps, if there are such checksums.
    configuration: String,
}

impl Draw {
    /// A piece of the result that shows where it stands, in lower case, as names have it.
    fn needle(&self) -> Option<String> {
        let certificate = serde_json::from_str::<Value>(&self.value).unwrap_or_default();
        let text = certificate["Cert"].as_str().unwrap_or(&self.value);
        // A PEM block may be indented. Its last full line is the one that is surely its own.
        let line = text.lines().rev().nth(2).unwrap_or(text);
        (line.len() >= SHORTEST_NEEDLE).then(|| line.to_lowercase())
    }
}

/// Notes in which fields of `objects` each draw stands, under any layers of base64.
pub(crate) fn locate<'a>(draws: &mut [Draw], objects: impl Iterator<Item = &'a Value>) {
    let needles = Vec::from_iter(draws.iter().map(Draw::needle));
    let decode = |text: &String| String::from_utf8(STANDARD.decode(text).ok()?).ok();
    for object in objects.filter(|_| needles.iter().any(Option::is_some)) {
        for (path, value) in fields::leaves(object) {
            let layers = places::texts(value).flat_map(|text| {
                std::iter::successors(Some(text), decode).take_while(|text| !text.is_empty())
            });
            let text = Vec::from_iter(layers).join("\n").to_lowercase();
            for (draw, needle) in draws.iter_mut().zip(&needles) {
                if needle.as_ref().is_some_and(|needle| text.contains(needle)) {
                    // A name may itself be drawn.
                    let home = format!("{}{path}", object_id(object)).to_lowercase();
                    draw.homes.insert(
                        needles.iter().flatten().fold(home, |home, drawn| home.replace(drawn, "")),
                    );
                }
            }
        }
    }
}

fn is_checksum(pointer: &str, text: &str) -> bool {
    pointer.contains("/metadata/annotations/")
        && [40, 64].contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn configuration_digest<'a>(objects: impl Iterator<Item = &'a Value>) -> String {
    let holders = objects.filter(|object| ["Secret", "ConfigMap"].contains(&object.text("kind")));
    let contents = holders.map(|object| {
        let content =
            (object_id(object), ["data", "stringData", "binaryData"].map(|field| &object[field]));
        Digest::of_json(&content).to_string()
    });
    Digest::of_json(&BTreeSet::from_iter(contents)).to_string()
}

impl Generated {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The fields of `object` that are drawn anew with each rendering, as a plan names them.
    pub fn fields_of(&self, object: &Value) -> Vec<String> {
        let paths = self.fields.get(&object_id(object)).into_iter().flatten();
        let as_stored = |path: &String| match path.strip_prefix(".stringData.") {
            Some(key) => format!("data.{key}"),
            None => path.trim_start_matches('.').to_owned(),
        };
        paths.map(as_stored).collect()
    }

    /// For each of the draws of a new rendering, the stored one whose place it takes.
    ///
    /// That is the one which stood in the same field. A result that stands nowhere as it is, such as an
    /// authority that only signs, is known by the place of its call.
    pub(crate) fn counterparts(&self, new: &[Draw]) -> BTreeMap<usize, Draw> {
        type Test = fn(&Draw, &Draw) -> bool;
        let has_home: Test = |old, new| !old.homes.is_disjoint(&new.homes);
        let has_site: Test =
            |old, new| old.site == new.site && (old.homes.is_empty() || new.homes.is_empty());
        let has_call: Test = |old, new| old.site == new.site && old.arguments == new.arguments;
        let (mut left, mut found) = (Vec::from_iter(&self.draws), BTreeMap::new());
        for tests in [&[has_home, has_call][..], &[has_home], &[has_site, has_call], &[has_site]] {
            for (number, new) in new.iter().enumerate() {
                let fits = |old: &&Draw| {
                    old.function == new.function && tests.iter().all(|test| test(old, new))
                };
                if let Some(at) =
                    left.iter().position(fits).filter(|_| !found.contains_key(&number))
                {
                    found.insert(number, left.remove(at).clone());
                }
            }
        }
        found
    }

    /// Puts the stored checksums back, if no Secret and no ConfigMap has changed.
    ///
    /// A chart takes a checksum by rendering a Secret once more, which at an install draws other values. Once
    /// `lookup` finds the Secret, the checksum would change, and restart Pods whose Secret has not.
    pub(crate) fn restore_checksums(&self, mut objects: Vec<&mut Value>) {
        if self.configuration != configuration_digest(objects.iter().map(|object| &**object)) {
            return;
        }
        for object in &mut objects {
            for (pointer, stored) in self.checksums.get(&object_id(object)).into_iter().flatten() {
                if let Some(Value::String(text)) = object.pointer_mut(pointer)
                    && is_checksum(pointer, text)
                {
                    text.clone_from(stored);
                }
            }
        }
    }

    /// Notes the fields in which `objects` differ from a rendering with stand-ins. Returns whether any does.
    pub(crate) fn compare(&mut self, objects: &[Value], with_stand_ins: &[Value]) -> bool {
        for (object, other) in objects.iter().zip(fields::counterparts(objects, with_stand_ins)) {
            let Some(other) = other.filter(|other| *other != object) else { continue };
            let theirs = HashMap::<_, _>::from_iter(fields::leaves(other));
            let differing = fields::leaves(object)
                .into_iter()
                .filter(|(path, value)| theirs.get(path) != Some(value));
            let paths = BTreeSet::from_iter(differing.map(|(path, _)| path));
            self.fields.entry(object_id(object)).or_default().extend(paths);
            for (pointer, value) in places::scalars(object) {
                let text = value.as_str().filter(|text| is_checksum(&pointer, text));
                if let Some(text) = text.filter(|_| other.pointer(&pointer) != Some(value)) {
                    self.checksums
                        .entry(object_id(object))
                        .or_default()
                        .insert(pointer, text.to_owned());
                }
            }
        }
        objects != with_stand_ins
    }

    /// Goes on knowing the checksums of the revision before, as far as `objects` still have them.
    pub(crate) fn succeed(&mut self, earlier: Option<&Self>, objects: &[Value]) {
        for object in objects {
            let id = object_id(object);
            let stored =
                earlier.and_then(|earlier| earlier.checksums.get(&id)).into_iter().flatten();
            for (pointer, text) in stored
                .filter(|(pointer, text)| object.pointer(pointer).is_some_and(|own| own == *text))
            {
                self.checksums.entry(id.clone()).or_default().insert(pointer.clone(), text.clone());
            }
        }
        if !self.checksums.is_empty() {
            self.configuration = configuration_digest(objects.iter());
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// One helper draws a password for each of these Secrets, in this order.
    fn passwords(secrets: &[(&str, &str)]) -> Vec<Draw> {
        let secret = |(name, value): &(&str, &str)| json!({"kind": "Secret", "metadata": {"name": name}, "data": {"password": STANDARD.encode(value)}});
        let objects = Vec::from_iter(secrets.iter().map(secret));
        let mut draws = Vec::from_iter(
            secrets.iter().map(|(_, value)| Draw { value: (*value).to_owned(), ..Draw::default() }),
        );
        locate(&mut draws, objects.iter());
        draws
    }

    #[test]
    fn a_password_stays_in_its_secret_when_another_is_drawn_ahead_of_it() {
        let stored = Generated {
            draws: passwords(&[("db", "first-db"), ("web", "first-web")]),
            ..Generated::default()
        };
        let kept = stored.counterparts(&passwords(&[
            ("cache", "new-cache"),
            ("db", "new-db"),
            ("web", "new-web"),
        ]));
        let kept = Vec::from_iter(kept.iter().map(|(number, draw)| (*number, &*draw.value)));
        assert_eq!(kept, [(1, "first-db"), (2, "first-web")]);
    }

    #[test]
    fn a_checksum_is_kept_only_while_the_configuration_is() {
        let objects = |digit: &str, level: &str| {
            let workload =
                json!({"kind": "Pod", "metadata": {"annotations": {"checksum": digit.repeat(64)}}});
            [workload, json!({"kind": "ConfigMap", "data": {"level": level}})]
        };
        let mut stored = Generated::default();
        assert!(stored.compare(&objects("1", "info"), &objects("0", "info")));
        stored.succeed(None, &objects("1", "info"));
        for (level, expected) in [("info", "1"), ("debug", "2")] {
            let mut later = objects("2", level);
            stored.restore_checksums(later.iter_mut().collect());
            assert_eq!(later, objects(expected, level));
        }
    }
}
