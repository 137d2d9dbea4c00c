//! Finding out from Helm's manifests what a chart drew at random for them. It is pure.
//!
//! A result that stands in a manifest as it was drawn is read back, so that a later rendering can be given it.
//! One that the chart has transformed, as by `sha256sum`, cannot be. Another is drawn and kept in its place, and
//! a [`Substitution`] turns what the chart makes of that into what Helm wrote.

use std::collections::{BTreeMap, BTreeSet};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use trimtab_object::json::Fields;

use super::{fields, fields::object_id, generated, places};
use crate::helm::Draw;

/// Stands for the half of a certificate that no manifest has, which is most often an authority's key.
const LOST_HALF: &str = "trimtab: this was not in Helm's manifests";
/// A text of this length is not drawn twice, so it is substituted in any field.
const UNIQUE_LENGTH: usize = 16;

/// Where a field has `drawn` as its text, one of its lines or one of its words, it gets `written`. It is a
/// stored format, and as secret as a Secret.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Substitution {
    /// The object's id and the field's path.
    field: String,
    drawn: String,
    written: String,
    /// Whether it holds in every field.
    everywhere: bool,
}

/// Calls `visit` with the path and the text of each string and number. A Secret's data is given decoded.
fn each_text(object: &mut Value, visit: &mut impl FnMut(&str, &mut String)) {
    fn walk(value: &mut Value, path: &str, visit: &mut impl FnMut(&str, &mut String)) {
        let steps =
            Vec::from_iter(fields::parts(value).into_iter().flatten().map(|(step, _)| step));
        let inner = match value {
            Value::Object(map) => Vec::from_iter(map.values_mut()),
            Value::Array(items) => Vec::from_iter(items),
            Value::String(text) => return visit(path, text),
            Value::Number(number) => {
                let mut text = number.to_string();
                visit(path, &mut text);
                return text.parse().into_iter().for_each(|other| *number = other);
            }
            Value::Bool(_) | Value::Null => return,
        };
        for (at, value) in inner.into_iter().enumerate() {
            let step = steps.get(at).cloned().unwrap_or_else(|| format!("[{at}]"));
            walk(value, &format!("{path}{step}"), visit);
        }
    }
    let is_secret = object["kind"] == "Secret";
    walk(object, "", &mut |path, text| {
        let is_encoded = is_secret && path.starts_with(".data.");
        match fields::layers(text.clone()).nth(1).filter(|_| is_encoded) {
            None => visit(path, text),
            Some(decoded) => {
                let mut changed = decoded.clone();
                visit(path, &mut changed);
                if changed != decoded {
                    *text = STANDARD.encode(changed);
                }
            }
        }
    });
}

fn texts(object: &Value) -> BTreeMap<String, String> {
    let mut all = BTreeMap::new();
    each_text(&mut object.clone(), &mut |path, text| {
        drop(all.insert(path.to_owned(), text.clone()))
    });
    all
}

/// The manifest that one of the `live` objects was written with, as far as `rendered` has the same fields.
pub(crate) fn as_written(rendered: &Value, namespace: &str, live: &[Value]) -> Option<Value> {
    fn fill(own: &mut Value, live: &Value) {
        match (own, live) {
            (Value::Object(own), live) => {
                own.iter_mut().for_each(|(key, own)| fill(own, &live[key]))
            }
            (Value::Array(own), Value::Array(live)) => {
                own.iter_mut().zip(live).for_each(|(own, live)| fill(own, live))
            }
            (own @ Value::String(_), Value::String(_))
            | (own @ Value::Number(_), Value::Number(_)) => own.clone_from(live),
            _ => {}
        }
    }
    let namespace = Some(rendered.text("metadata.namespace"))
        .filter(|own| !own.is_empty())
        .unwrap_or(namespace);
    let is_it = |live: &&Value| {
        object_id(live) == object_id(rendered)
            && ["", namespace].contains(&live.text("metadata.namespace"))
    };
    let (mut live, mut written) = (live.iter().find(is_it)?.clone(), rendered.clone());
    if rendered.get("stringData").is_some() {
        let data = live["data"].as_object().into_iter().flatten();
        let decoded = data.filter_map(|(key, value)| {
            Some((key.clone(), String::from_utf8(STANDARD.decode(value.as_str()?).ok()?).ok()?))
        });
        live["stringData"] = Value::from_iter(decoded);
    }
    fill(&mut written, &live);
    Some(written)
}

impl generated::Generated {
    /// Has each checksum in an annotation be what the chart makes of it, and not what another tool wrote.
    pub fn forget_checksums(&mut self) {
        self.substitutions
            .retain(|substitution| !substitution.field.contains(".metadata.annotations"));
    }
}

/// A field that Helm wrote otherwise than we have rendered it.
struct Mismatch {
    /// The index of our object.
    object: usize,
    path: String,
    ours: String,
    written: String,
}

fn mismatches(objects: &[Value], written: &[Value]) -> Vec<Mismatch> {
    let mut found = Vec::new();
    let pairs = objects.iter().zip(fields::counterparts(objects, written)).enumerate();
    for (at, (object, other)) in pairs {
        let Some(mut theirs) = other.filter(|other| *other != object).map(texts) else { continue };
        for (path, ours) in texts(object) {
            let written = theirs.remove(&path).filter(|written| *written != ours);
            found.extend(written.map(|written| Mismatch { object: at, path, ours, written }));
        }
    }
    found
}

/// The PEM blocks of a text, less their indentation.
fn pem_blocks(text: &str) -> Vec<String> {
    let block = |rest: &str| {
        let (body, after) = rest.split_once("-----END ")?;
        let whole = format!("-----BEGIN {body}-----END {}-----", after.split_once("-----")?.0);
        Some(String::from_iter(whole.lines().flat_map(|line| [line.trim(), "\n"])))
    };
    text.split("-----BEGIN ").skip(1).filter_map(block).collect()
}

/// The block of `written` that stands where `ours` has `block`.
fn read_block(block: &str, ours: &str, written: &str) -> Option<String> {
    let (own, mut theirs) = (pem_blocks(ours), pem_blocks(written));
    let at = own.iter().position(|own| own == block).filter(|_| own.len() == theirs.len())?;
    Some(theirs.swap_remove(at)).filter(|theirs| theirs.lines().next() == block.lines().next())
}

/// The text of `written` that stands where `ours` has `value`. All results of one call have one length, so it is
/// known by what stands ahead of it on its line. `all` are the results that may be among that.
fn read_text(value: &str, all: &[&str], ours: &str, written: &str) -> Option<String> {
    let (number, line, start) = ours
        .lines()
        .enumerate()
        .find_map(|(number, line)| Some((number, line, line.find(value)?)))?;
    let end = start + value.len();
    let drawn = all.iter().flat_map(|other| line.match_indices(other));
    let drawn = BTreeSet::from_iter(drawn.flat_map(|(at, other)| at..at + other.len()));
    let fits = |theirs: &&str| {
        let agrees =
            |at| drawn.contains(&at) || theirs.as_bytes().get(at) == line.as_bytes().get(at);
        theirs.len() >= end && (0..start).chain([end]).all(agrees)
    };
    let theirs = match Vec::from_iter(written.lines().filter(fits))[..] {
        [only] => only,
        _ if ours.lines().count() != written.lines().count() => return None,
        _ => written.lines().nth(number).filter(fits)?,
    };
    theirs.get(start..end).map(str::to_owned)
}

/// What Helm drew for those of `draws` whose results stand in `written`, by the number of the call. `objects`
/// were rendered with `draws`.
pub(crate) fn read_back(
    draws: &[Draw],
    objects: &[Value],
    written: &[Value],
) -> BTreeMap<usize, Draw> {
    let layers = mismatches(objects, written).into_iter();
    let layers = Vec::from_iter(
        layers.flat_map(|field| fields::layers(field.ours).zip(fields::layers(field.written))),
    );
    let plain = draws.iter().filter(|draw| !draw.is_short() && !draw.value.contains('\n'));
    let plain = Vec::from_iter(plain.map(|draw| &*draw.value));
    let block =
        |block: &str| layers.iter().find_map(|(ours, written)| read_block(block, ours, written));
    let read = |draw: &Draw| {
        let mut certificate = serde_json::from_str::<Value>(&draw.value).unwrap_or_default();
        if certificate["Cert"].is_string() {
            let halves = ["Cert", "Key"].map(|half| (half, block(certificate.text(half))));
            halves.iter().find_map(|(_, block)| block.as_ref())?;
            for (half, block) in halves {
                certificate[half] = block.as_deref().unwrap_or(LOST_HALF).into();
            }
            Some(certificate.to_string())
        } else if plain.contains(&&*draw.value) {
            layers.iter().find_map(|(ours, written)| read_text(&draw.value, &plain, ours, written))
        } else {
            block(&draw.value)
        }
    };
    // Its arguments may hold other results, so they are known only once the chart is rendered with those.
    let recovered =
        |draw: &Draw| Some(Draw { value: read(draw)?, arguments: String::new(), ..draw.clone() });
    draws.iter().enumerate().filter_map(|(number, draw)| Some((number, recovered(draw)?))).collect()
}

impl Draw {
    /// Whether it is a certificate of which only a half is known, so that it can sign nothing.
    pub(crate) fn is_half(&self) -> bool {
        self.value.contains(LOST_HALF)
    }
}

/// Whether a chart has written out the half of a certificate that is not known.
pub(crate) fn has_lost_half<'a>(objects: impl Iterator<Item = &'a Value>) -> bool {
    objects.flat_map(places::texts).flat_map(fields::layers).any(|text| text.contains(LOST_HALF))
}

/// The words of a line and what is between them. A timestamp, a UUID or a piece of base64 is one word.
fn words(line: &str) -> Vec<&str> {
    let is_in_word =
        |byte: &u8| byte.is_ascii_alphanumeric() || !byte.is_ascii() || b"+/=_.:-".contains(byte);
    let runs = line.as_bytes().chunk_by(|one, next| is_in_word(one) == is_in_word(next));
    runs.filter_map(|run| str::from_utf8(run).ok()).collect()
}

/// The parts of three texts, side by side, if they have as many.
fn side_by_side<'a>(
    texts: [&'a str; 3],
    split: fn(&'a str) -> Vec<&'a str>,
) -> Option<Vec<[&'a str; 3]>> {
    let [ours, other, written] = texts.map(split);
    (ours.len() == other.len() && ours.len() == written.len())
        .then(|| (0..ours.len()).map(|at| [ours[at], other[at], written[at]]).collect())
}

/// The pieces of `ours` that depend on chance, each with what Helm wrote for it. `other` is the same field with
/// other results. What the two have in common is the chart's own text, and is never substituted.
fn by_chance(texts @ [ours, other, written]: [&str; 3]) -> Vec<[&str; 3]> {
    let pieces = match side_by_side(texts, |text| text.split('\n').collect()) {
        Some(lines) => lines
            .into_iter()
            .flat_map(|line| side_by_side(line, words).unwrap_or(vec![line]))
            .collect(),
        None => Vec::from_iter((!other.contains('\n')).then_some([ours, other, written])),
    };
    pieces.into_iter().filter(|[ours, other, written]| ours != other && ours != written).collect()
}

fn is_checksum(field: &Mismatch) -> bool {
    [".metadata.annotations.", ".metadata.labels."].iter().any(|map| field.path.contains(map))
        && generated::is_hash(&field.ours)
        && generated::is_hash(&field.written)
}

/// What turns `objects` into `written`, as far as they differ by chance. `others` are the same objects, with
/// stand-ins for the results that could not be read back. `may_be_by_chance` says whether a hash of ours can be a checksum of anything drawn.
pub(crate) fn substitutions(
    objects: &[Value],
    others: &[Value],
    written: &[Value],
    may_be_by_chance: impl Fn(&str) -> bool,
) -> Vec<Substitution> {
    let others = fields::counterparts(objects, others);
    let of = |field: &Mismatch, drawn: &str, written: &str| Substitution {
        field: format!("{}{}", object_id(&objects[field.object]), field.path),
        drawn: drawn.to_owned(),
        written: written.to_owned(),
        everywhere: drawn.len() >= UNIQUE_LENGTH && !is_checksum(field),
    };
    let (checksums, plain): (Vec<_>, Vec<_>) =
        mismatches(objects, written).into_iter().partition(is_checksum);
    let mut found = Vec::new();
    for field in &plain {
        let Some(other) = others[field.object].and_then(|other| texts(other).remove(&field.path))
        else {
            continue;
        };
        let pieces = by_chance([&field.ours, &other, &field.written]);
        found.extend(pieces.into_iter().map(|[drawn, _, written]| of(field, drawn, written)));
    }

    // A chart takes a checksum by rendering a Secret once more, for which Helm drew values that it never stored.
    // So Helm's checksum holds if every Secret and ConfigMap is as Helm wrote it.
    let mut substituted = objects.to_vec();
    substitute(&found, substituted.iter_mut());
    let is_as_written =
        written.iter().zip(fields::counterparts(written, &substituted)).all(|(theirs, ours)| {
            !["Secret", "ConfigMap"].contains(&theirs.text("kind"))
                || ours.is_some_and(|ours| {
                    ["data", "stringData", "binaryData"].iter().all(|key| ours[key] == theirs[key])
                })
        });
    found.extend(
        checksums
            .iter()
            .filter(|field| is_as_written && may_be_by_chance(&field.ours))
            .map(|field| of(field, &field.ours, &field.written)),
    );
    found
}

/// Makes the substitutions, and returns those that had anything to replace.
pub(crate) fn substitute<'a>(
    all: &[Substitution],
    objects: impl Iterator<Item = &'a mut Value>,
) -> Vec<Substitution> {
    let mut used = BTreeSet::new();
    for object in objects.filter(|_| !all.is_empty()) {
        let id = object_id(object);
        each_text(object, &mut |path, text| {
            let present = Vec::from_iter(all.iter().filter(|known| text.contains(&known.drawn)));
            let mut written = |piece: &str| {
                let mut fitting = present.iter().filter(|known| known.drawn == piece);
                let own = fitting.clone().find(|known| known.field.strip_prefix(&id) == Some(path));
                let known = own.or(fitting.find(|known| known.everywhere))?;
                used.insert(*known);
                Some(known.written.clone())
            };
            if !present.is_empty() {
                *text = written(text).unwrap_or_else(|| {
                    let lines = text.split('\n').map(|line| {
                        written(line).unwrap_or_else(|| {
                            words(line)
                                .into_iter()
                                .map(|word| written(word).unwrap_or_else(|| word.to_owned()))
                                .collect()
                        })
                    });
                    Vec::from_iter(lines).join("\n")
                });
            }
        });
    }
    used.into_iter().cloned().collect()
}

/// The fingerprint of each field of `written`.
pub(crate) fn fingerprints(written: &[Value]) -> BTreeSet<String> {
    let of = |object: &Value| {
        let id = object_id(object);
        let leaves = fields::leaves(object).into_iter();
        Vec::from_iter(
            leaves.map(|(path, value)| fields::fingerprint(&id, &path, &fields::digest(value))),
        )
    };
    written.iter().flat_map(of).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn secret(text: &str) -> Value {
        json!({"kind": "Secret", "metadata": {"name": "a"}, "data": {"file": STANDARD.encode(text)}})
    }

    fn read(drawn: &[&str], ours: &str, written: &str) -> Vec<String> {
        let draws = Vec::from_iter(
            drawn.iter().map(|value| Draw { value: (*value).to_owned(), ..Draw::default() }),
        );
        read_back(&draws, &[secret(ours)], &[secret(written)])
            .into_values()
            .map(|draw| draw.value)
            .collect()
    }

    #[test]
    fn a_result_is_read_back_from_its_own_place_and_never_in_part() {
        let (drawn, ours) = (["first", "other"], "bob=first\ndb://first:other@host");
        assert_eq!(
            read(&drawn, ours, "new: line\nbob=helm1\ndb://helm1:helm2@host"),
            ["helm1", "helm2"]
        );
        assert!(read(&drawn, ours, "eve=helm1").is_empty());
        assert!(read(&drawn, ours, "bob=helm1-and-longer").is_empty());
        assert_eq!(read(&drawn, "- first\n- other", "- helm1\n- helm2"), ["helm1", "helm2"]);
    }

    #[test]
    fn a_certificate_is_read_back_whatever_its_indentation_and_its_key_may_be_lost() {
        let pem = |kind: &str, body: &str| {
            format!("-----BEGIN {kind}-----\n{body}\n-----END {kind}-----\n")
        };
        let drawn =
            json!({"Cert": pem("CERTIFICATE", "ours"), "Key": pem("KEY", "ours")}).to_string();
        let file = |body| format!("ca: |\n  {}", pem("CERTIFICATE", body).replace('\n', "\n  "));
        let expected = json!({"Cert": pem("CERTIFICATE", "two\nlines"), "Key": LOST_HALF});
        assert_eq!(read(&[&drawn], &file("ours"), &file("two\nlines")), [expected.to_string()]);
    }

    #[test]
    fn only_what_depends_on_chance_is_substituted() {
        let file = |level: &str, token: &str| {
            [secret(&format!("{{\"level\": \"{level}\", \"token\": \"{token}\"}}\n"))]
        };
        let found = substitutions(
            &file("debug", "ours"),
            &file("debug", "aaaa"),
            &file("info", "helms"),
            |_| true,
        );
        let mut later = file("trace", "ours");
        assert_eq!(substitute(&found, later.iter_mut()).len(), 1);
        assert_eq!(later, file("trace", "helms"));
    }

    #[test]
    fn helms_checksum_stands_only_for_the_configuration_that_helm_wrote() {
        let objects = |digit: &str, level: &str| {
            [
                json!({"kind": "Pod", "metadata": {"annotations": {"checksum": digit.repeat(64)}}}),
                secret(level),
            ]
        };
        let ours = objects("1", "info");
        assert!(substitutions(&ours, &ours, &objects("2", "debug"), |_| true).is_empty());
        assert!(substitutions(&ours, &ours, &objects("2", "info"), |_| false).is_empty());
        let found = substitutions(&ours, &ours, &objects("2", "info"), |_| true);
        for (mut later, expected) in [
            (objects("1", "info"), objects("2", "info")),
            (objects("3", "warn"), objects("3", "warn")),
        ] {
            substitute(&found, later.iter_mut());
            assert_eq!(later, expected);
        }
    }
}
