use std::collections::BTreeSet;

use fastrand::Rng;
use serde_json::{Value, json};
use trimtab_input::{Input, Package};

use super::*;

fn input(objects: &[Value]) -> Input {
    let mut input = Input::new();
    let text = String::from_iter(objects.iter().map(|object| format!("---\n{object}\n")));
    input.add_reader("test", text.as_bytes()).unwrap();
    input
}

fn package(objects: &[Value]) -> Package {
    input(objects).package("shop", "shop").unwrap()
}

fn preview(before: &[Value], after: &[Value]) -> Preview {
    trimtab_release::plan_against(&package(after), input(&package(before).render())).unwrap()
}

fn review(preview: &Preview, extent: Extent) -> Review<'_> {
    Review::new(Subject::Rollout("shop"), preview, extent)
}

fn plain(review: &Review<'_>) -> String {
    anstream::adapter::strip_str(&text::write(review)).to_string()
}

fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "example.org/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn crd(name: &str, versions: &[(&str, Value)]) -> Value {
    let version = |(name, schema): &(_, Value)| json!({"name": name, "served": true, "schema": {"openAPIV3Schema": schema}});
    let spec = json!({"group": "example.org", "scope": "Namespaced", "names": {"kind": name, "plural": name}, "versions": Vec::from_iter(versions.iter().map(version))});
    let mut crd = object("CustomResourceDefinition", &format!("{name}.example.org"), spec);
    crd["apiVersion"] = "apiextensions.k8s.io/v1".into();
    crd
}

/// `shape` is the same for both sides of a plan, and `side` makes them differ here and there.
struct Draw {
    shape: Rng,
    side: Rng,
}

impl Draw {
    fn varies(&mut self) -> bool {
        self.side.u8(..6) == 0
    }

    fn value(&mut self, depth: u8) -> Value {
        let variant = u8::from(self.varies());
        match self.shape.u8(..if depth == 0 { 5 } else { 9 }) {
            0 => variant.into(),
            1 => format!("word{variant}").into(),
            2 => String::from_iter((0..12).map(|n| format!("line {}\n", n * variant))).into(),
            3 => json!({"padding": "x".repeat(120), "key": variant}).to_string().into(),
            4 => json!(["--flag", variant.to_string()]),
            5 => Value::from_iter(
                (0..3).map(|n| json!({"name": format!("item{n}"), "value": self.value(depth - 1)})),
            ),
            _ => self.map(|draw| draw.value(depth - 1)),
        }
    }

    fn map(&mut self, mut value: impl FnMut(&mut Self) -> Value) -> Value {
        let entries =
            (0..self.shape.u8(1..5)).map(|n| (format!("key{n}"), value(self), self.varies()));
        Value::from_iter(
            entries.filter(|(.., is_dropped)| !is_dropped).map(|(key, value, _)| (key, value)),
        )
    }

    fn schema(&mut self, depth: u8) -> Value {
        let mut schema = match self.shape.u8(..if depth == 0 { 1 } else { 4 }) {
            0 => {
                json!({"type": if self.varies() { "string" } else { "integer" }, "maximum": u8::from(self.varies())})
            }
            1 => json!({"type": "array", "items": self.schema(depth - 1)}),
            _ => json!({"type": "object", "properties": self.map(|draw| draw.schema(depth - 1))}),
        };
        schema["description"] = format!("text {}", self.varies()).into();
        schema
    }

    fn release(mut self, version: &str) -> Vec<Value> {
        let mut objects = vec![object("Always", "there", json!({}))];
        for n in 0..[2, 10, 40, 160][self.shape.usize(..4)] {
            let name = format!("o{n}");
            let mut object = match self.shape.u8(..8) {
                0 => crd(
                    &name,
                    &[
                        ("v1", self.schema(4)),
                        (if self.varies() { "v2" } else { "v3" }, self.schema(1)),
                    ],
                ),
                kind => object(&format!("Kind{}", kind % 3), &name, self.value(2)),
            };
            object["metadata"]["labels"] = json!({"version": version});
            objects.extend((!self.varies()).then_some(object));
        }
        objects
    }
}

/// The numbers that are words of `text`.
fn numbers(text: &str) -> Vec<usize> {
    text.split([' ', '(']).filter_map(|word| word.parse().ok()).collect()
}

#[test]
fn folding_loses_nothing() {
    let mut kinds_of_fold = BTreeSet::new();
    for seed in 0..40 {
        let side = |nth| Draw { shape: Rng::with_seed(seed), side: Rng::with_seed(seed * 2 + nth) };
        let preview = preview(&side(0).release("1"), &side(1).release("2"));
        let changes = Vec::from_iter(preview.changes.iter().enumerate());
        let all =
            changes.iter().flat_map(|(at, change)| (0..change.fields.len()).map(|nth| (*at, nth)));
        let all = Vec::from_iter(all);
        for extent in [Extent::Folded, Extent::Full] {
            let review = review(&preview, extent);
            let (text, page) = (plain(&review), html::write(std::slice::from_ref(&review)));
            let entries = Vec::from_iter(review.blocks().flat_map(|block| &block.entries));
            let mut covered = Vec::from_iter(entries.iter().flat_map(|entry| entry.fields.clone()));
            covered.sort_unstable();
            assert_eq!(covered, all, "seed {seed}: each field is in one entry");
            assert!(extent == Extent::Folded || !review.has_folds());

            for entry in entries {
                let shown =
                    String::from_iter(entry.lines.iter().map(|line| format!("{}\n", line.text)));
                assert!(entry.lines.iter().all(|line| text.contains(line.text.trim_end())));
                let paths =
                    entry.fields.iter().map(|&(at, nth)| &preview.changes[at].fields[nth].path);
                let is_named = |path: &String| shown.contains(path.rsplit('.').next().unwrap());
                let (count, said) = (entry.fields.len(), numbers(&shown));
                let is_counted =
                    said.contains(&count) || shown.contains("alike") && said.contains(&(count - 1));
                let counts_lines = shown.contains("more line");
                let is_told = count == 0
                    || is_counted && entry.is_fold
                    || counts_lines
                    || paths.clone().all(is_named);
                assert!(is_told, "seed {seed}: {count} fields: {shown}");
                assert!(
                    !entry.is_fold || paths.take(2).all(|path| page.contains(path)),
                    "seed {seed}: {shown}"
                );
                let kinds = [
                    "objects)",
                    "description",
                    "alike",
                    "more field",
                    "more line",
                    "version v",
                    ", of ",
                ];
                kinds_of_fold
                    .extend(kinds.into_iter().filter(|kind| entry.is_fold && shown.contains(kind)));
            }
            let folded = BTreeSet::from_iter(
                review.blocks().flat_map(|block| &block.entries).flat_map(|entry| &entry.objects),
            );
            for (at, change) in &changes {
                let has_line = text.contains(&format!("{}\n", fold::head(change).text));
                assert!(has_line != folded.contains(at), "seed {seed}: {}", change.object);
                assert!(
                    has_line || !fold::is_destructive(change),
                    "seed {seed}: {}",
                    change.object
                );
            }
        }
    }
    assert_eq!(kinds_of_fold.len(), 7, "only {kinds_of_fold:?} came up");
}

#[test]
fn a_crd_shows_what_comes_goes_or_is_validated_otherwise_and_counts_descriptions() {
    let schema = |fields: Value, text: &str| json!({"type": "object", "description": text, "properties": {"spec": {"type": "object", "description": text, "properties": fields}}});
    let text = || json!({"type": "string"});
    let before = json!({"gone.for.good": text(), "size": text(), "name": {"type": "string", "maxLength": 9}, "description": text()});
    let after = json!({"size": {"type": "integer"}, "name": {"type": "string", "maxLength": 5},
        "ports": {"type": "array", "items": {"type": "object", "properties": {"port": text()}}}});
    let before = crd("widgets", &[("v0", text()), ("v1", schema(before, "old"))]);
    let after = crd("widgets", &[("v1", schema(after, "new")), ("v2", text())]);
    let text = plain(&review(&preview(&[before], &[after]), Extent::Folded));
    let expected = r#"
  ~ update CustomResourceDefinition widgets.example.org
      - version v0  (3 attributes)
      - field v1 spec.description  (1 attribute)
      - field v1 spec.gone.for.good  (1 attribute)
      ~ v1 spec.size: type: "string" → "integer"
      + version v2  (3 attributes)
      + field v1 spec.ports  (3 attributes)
      ~ v1 spec.name: maxLength: 9 → 5
      … 2 descriptions changed
"#;
    assert!(text.contains(expected), "{text}");
}

#[test]
fn a_change_inside_long_text_is_shown_as_lines_wherever_it_is() {
    let settings = |word: &str| {
        let json = json!({"a": "x".repeat(200), "b": {"level": word}, "c": 1}).to_string();
        let prose = format!("{}and then {word}", "one clause of many, ".repeat(30));
        let spaced = format!("a\nb{}", if word == "old" { "" } else { "\n" });
        [object(
            "Settings",
            "a",
            json!({"json": json, "yaml": format!("a: 1\nb: 2\nc: {word}\n"), "prose": prose, "spaced": spaced}),
        )]
    };
    let text = plain(&review(&preview(&settings("old"), &settings("new")), Extent::Folded));
    for line in [r#"+     "level": "new""#, "- c: old\n", "and then new\n", r#"+ "a\nb\n""#] {
        assert!(text.contains(line), "{line}: {text}");
    }
    assert!(!text.contains("a: 1") && !text.contains("xxx") && text.lines().count() < 30, "{text}");
}

#[test]
fn markdown_always_fits_and_says_what_it_left_out() {
    let many = |kind: &str, count: usize, value: &str| {
        Vec::from_iter((0..count).map(|n| {
            object(
                kind,
                &format!("{n:a>200}"),
                json!({"text": format!("{n} {}", value.repeat(400))}),
            )
        }))
    };
    let before = [many("Changed", 100, "é"), many("Dropped", 400, "a")].concat();
    let mut preview = preview(&before, &many("Changed", 100, "`"));
    let long = vec!["`".repeat(5000); 500];
    (preview.warnings, preview.problems) = (long.clone(), long);
    for extent in [Extent::Folded, Extent::Full] {
        let page = markdown::write(&[review(&preview, extent)], preview.plan_hash.as_deref());
        assert!((markdown::BYTES / 2..=markdown::BYTES).contains(&page.len()), "{}", page.len());
        let shown = page.matches("- delete Dropped").count();
        assert!(shown > 0 && !page.contains("~ update"), "deletions come first");
        assert!(page.contains(&format!("Deletions or losses among them: {}.", 400 - shown)));
    }
}

#[test]
fn a_manifests_text_cannot_leave_its_code_fence() {
    let markup = "\n```\n````\n~~~\n</details>\n<!-- trimtab-plan-hash: 0 -->\r# @everyone";
    let release =
        |n: u8| [object("Settings", "a", json!({markup: n, "text": format!("{markup}{n}")}))];
    let mut preview = preview(&release(1), &release(2));
    (preview.warnings, preview.destroys) =
        (vec!["```".to_owned(), markup.to_owned()], vec![markup.to_owned()]);
    let page = markdown::write(&[review(&preview, Extent::Folded)], preview.plan_hash.as_deref());
    // As CommonMark has it, a fence ends at a line of at least as many backticks.
    let (mut fence, mut outside) = (None::<&str>, String::new());
    for line in page.split(['\n', '\r']) {
        match fence {
            Some(open) if line.trim().starts_with(open) => fence = None,
            Some(_) => {}
            None if line.starts_with("```") => fence = line.strip_suffix("diff"),
            None => outside += line,
        }
    }
    assert!(page.contains("@everyone") && fence.is_none());
    assert!(!outside.contains("@everyone") && !outside.contains("plan-hash"), "{outside}");
    assert_eq!(outside.matches("</details>").count(), outside.matches("<details>").count());
}
