//! Files as people save them, compared with the real kubectl, and input past the limits.

use std::io::Read;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::Value;

use crate::{objects::*, world::*};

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
    let w = World::new().await;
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

#[tokio::test]
async fn input_past_a_limit_is_refused_within_a_cap_on_memory_and_time() {
    let w = World::new().await;
    let many = |count| {
        (0..count).map(|n| format!("{}\n", config(&format!("c{n}"), ""))).collect::<String>()
    };
    let laughs: String =
        (1..30).map(|n| format!("a{n}: &a{n} [*a{m}, *a{m}, *a{m}]\n", m = n - 1)).collect();
    let waves: String = (0..257)
        .map(|n| format!("{}\n", config(&format!("c{n}"), "").control("wave", &n.to_string())))
        .collect();
    let render = |file: &str| {
        format!("ulimit -d 1500000; ulimit -t 60; trimtab render shop -f {file} > out.yaml")
    };
    for (text, refusal) in [
        (many(100_001), "at most 100000 objects"),
        (format!("a0: &a0 [lol]\n{laughs}"), "alias"),
        (format!("a: {}", "[".repeat(100_000)), "nested more than 100"),
        (config("a", &"x".repeat(4 << 20)).to_string(), "larger than the 3 MiB"),
        (waves, "the limit is 256"),
    ] {
        w.file("a.yaml", &text);
        w.shell(&render("a.yaml")).await.fails(refusal).says("error: ");
    }
    w.shell(&render("- < /dev/zero")).await.fails("larger than 256 MiB");
    w.file("a.yaml", &many(50_000));
    w.shell(&render("a.yaml")).await.ok();
}

#[tokio::test]
async fn bad_input_names_its_file_and_line_and_writes_nothing() {
    let w = World::new().await;
    let good = config("a", "1");
    let mut audit = w.audit().await;
    for (text, error) in [
        (format!("{good}\n---\nkey: [unclosed\n"), "bad.yaml:"),
        (format!("{good}\n---\napiVersion: v1\nmetadata: {{name: b}}\n"), "bad.yaml:3"),
        (format!("{good}\n---\napiVersion: v1\nkind: Secret\n"), "bad.yaml:3"),
        (format!("{good}\n---\n{}\n", config("a", "2")), "also at bad.yaml:1"),
        ("# nothing\n".to_owned(), "bad.yaml: no objects"),
    ] {
        w.file("bad.yaml", &text);
        w.trimtab("apply $N -n $N -f bad.yaml").await.fails(error);
    }
    assert!(all_writes(&mut audit).await.is_empty());
}
