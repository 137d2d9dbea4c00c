//! Files as people save them, compared with the real kubectl.

use std::io::Read;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::Value;

use crate::{Offline, objects::*};

const FILE: &str = "# A comment alone.
---
---
apiVersion: example.org/v1
kind: Sample
metadata: {name: a}
spec:
  truths: [yes, No, on, OFF, y, N, True, 'yes']
  numbers: [0400, 0o17, 0x1F, 0b101, 1_000, +5, -0, 1e3, 1.50, .5, 089, 9007199254740993, -9223372036854775808]
  texts: [1.2.3, 12:30, 2030-01-01, 2030-01-01T00:00:00Z, 1e, 0x, é, \"\\u00e9\\t\", !!str 5, 'it''s']
  keys: {1: a, true: b, 1.5: c}
  base: &base {a: 1, b: 2}
  merged: {<<: *base, b: 3}
  several: {<<: [{a: 0}, *base]}
  literal: |
    one
      two
  folded: >-
    one
    two
--- # A comment here.
{\"apiVersion\": \"example.org/v1\", \"kind\": \"Sample\", \"metadata\": {\"name\": \"b\"}, \"spec\": {\"a\": 1}}
---
apiVersion: v1
kind: List
items:
- apiVersion: example.org/v1
  kind: Sample
  metadata: {name: c}
  spec:
    last: |
      no newline after this";

fn stream(text: &str) -> Vec<Value> {
    serde_json::Deserializer::from_str(text).into_iter().map(Result::unwrap).collect()
}

/// The objects in the bundles that `render` printed.
fn unpack(rendered: &Value) -> Vec<Value> {
    let all = rendered.as_array().map_or(rendered.items("items"), Vec::as_slice);
    let mut lines = String::new();
    for packed in all.iter().filter_map(|it| it["data"]["objects.jsonl.gz"].as_str()) {
        flate2::read::GzDecoder::new(&*STANDARD.decode(packed).unwrap())
            .read_to_string(&mut lines)
            .unwrap();
    }
    stream(&lines).into_iter().map(|mut entry| entry["object"].take()).collect()
}

#[tokio::test]
async fn a_file_gives_the_objects_that_kubectl_reads_however_it_was_saved() {
    let w = Offline::new().await;
    let windows = FILE.replace('\n', "\r\n");
    let marked = format!("\u{feff}{windows}");
    for (name, bytes) in [
        ("plain", FILE.as_bytes().to_vec()),
        ("CRLF", windows.clone().into_bytes()),
        ("a byte-order mark", marked.clone().into_bytes()),
        ("UTF-16 LE", marked.encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("UTF-16 BE", marked.encode_utf16().flat_map(u16::to_be_bytes).collect()),
    ] {
        std::fs::write(w.file("a.yaml", ""), bytes).unwrap();
        let theirs = stream(&w.kubectl("label --local -f a.yaml -o json a=b").await.ok().stdout);
        let ours = unpack(&w.trimtab("render shop -f a.yaml -o json").await.json());
        let specs =
            |objects: &[Value]| Vec::from_iter(objects.iter().map(|object| object["spec"].clone()));
        assert_eq!((specs(&ours), ours.len()), (specs(&theirs), 3), "{name}");
    }
}
