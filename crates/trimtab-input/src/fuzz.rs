//! Seeded fuzzing of the parsers that are written here: valid input, damaged at random, must give an
//! answer and no panic.

use std::cell::RefCell;

use proptest::{
    collection::vec,
    sample::select,
    strategy::Strategy,
    test_runner::{Config, RngSeed, TestRunner},
};
use serde_json::{Value, json};
use trimtab_object::{
    catalog::Served,
    live,
    live::{Checks, FieldPath, Managers},
    manifest::Pointer,
};
use trimtab_rollout::{
    bundle,
    content::{Content, Sources},
};

use crate::Input;

/// `parse` says whether it took the input. Both answers must occur, or the damage is of no use.
fn fuzz(valid: &str, parse: impl Fn(&str) -> bool) {
    let pieces = [
        "",
        "[",
        "]",
        "{",
        "}",
        "\"",
        "'",
        ".",
        "/",
        "~",
        ":",
        ",",
        "-",
        "*",
        "&",
        "\n",
        " ",
        "\\",
        "é",
        "0",
        "99999999999999999999",
        "null",
        "k:",
        "i:",
        "v:",
        "f:",
    ];
    let damage = (0..=valid.len(), 0..4_usize, select(pieces.to_vec()));
    let texts = vec(damage, 1..4).prop_map(|damages| {
        let mut text = valid.to_owned();
        for (at, length, piece) in damages {
            let (start, end) =
                (text.floor_char_boundary(at), text.floor_char_boundary(at + length));
            text.replace_range(start..end, piece);
        }
        text
    });
    let config = Config {
        cases: 3000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let answers = RefCell::new([0, 0]);
    let outcome = TestRunner::new(config).run(&texts, |text| {
        let is_taken = parse(&text);
        answers.borrow_mut()[usize::from(is_taken)] += 1;
        Ok(())
    });
    outcome.unwrap();
    assert!(answers.borrow().iter().all(|count| *count > 30), "{answers:?}");
}

fn sample() -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "spec": {"list": [{"name": "a", "ports": [80]}]}})
}

#[test]
fn field_paths() {
    fuzz("spec.list[0]['a.b']", |path| {
        let assertion =
            json!([{"type": "FieldValue", "fieldValue": {"fieldPath": path, "value": ""}}]);
        Checks::new(&serde_json::from_value::<Vec<_>>(assertion).unwrap()).is_ok()
    });
    fuzz("/spec/list/0/ports/0", |text| {
        let touch = |pointer: Pointer| {
            (
                pointer.copy(&sample(), &mut json!({"spec": {"list": []}})),
                pointer.remove(&mut sample()),
            )
        };
        text.parse().map(touch).is_ok()
    });
}

#[test]
fn yaml_and_manifests() {
    let valid = "apiVersion: v1\nkind: Secret\nmetadata: &m\n  name: a\n  annotations: {trimtab.dev/wave: '1', helm.sh/hook: pre-install}\nstringData: {<<: {a: b}}\nother: [*m, 0400]\n";
    fuzz(valid, |text| {
        let mut input = Input::new();
        input
            .add_reader("a.yaml", text.as_bytes())
            .and_then(|()| input.package("shop", "shop"))
            .is_ok()
    });
}

#[test]
fn bundles() {
    let valid = format!(
        "{}\n",
        json!({"object": sample(), "assertions": [{"type": "CEL", "cel": {"expression": "true"}}]})
    );
    let shop = "shop/web".parse().unwrap();
    fuzz(&valid, |text| {
        bundle::pack(&shop, [text.to_owned()])
            .iter()
            .all(|packed| trimtab_rollout::content::Source::unstored(packed).is_ok())
    });

    let secret = bundle::pack(&shop, [valid]).remove(0).secret(&shop, "shop");
    fuzz(&secret.to_string(), |text| {
        serde_json::from_str(text)
            .is_ok_and(|secret| trimtab_rollout::content::Source::new(secret).is_ok())
    });
}

#[test]
fn managed_fields() {
    let spec = json!({"defaultNamespace": "a", "phases": [{"name": "a", "objects": [{"object": sample()}]}]});
    let content = Content::new(
        &serde_json::from_value(spec).unwrap(),
        &Sources::default(),
        &Default::default(),
    );
    let item = content.items().next().unwrap();
    let served = Served {
        kind: item.key.kind().clone(),
        plural: String::new(),
        short_names: Vec::new(),
        namespaced: true,
        versions: Vec::new(),
        has_status: false,
        has_scale: false,
    };
    let fields = json!({"f:spec": {"f:list": {r#"k:{"name":"a"}"#: {".": {}, "f:name": {}, "f:ports": {"v:80": {}, "i:0": {}}}}}});
    fuzz(&fields.to_string(), |text| {
        let Ok(fields) = serde_json::from_str::<Value>(text) else { return false };
        let entry = |manager, operation| json!({"manager": manager, "operation": operation, "apiVersion": "v1", "fieldsV1": fields});
        let mut object = sample();
        object["metadata"] = json!({
            "labels": {"trimtab.dev/group": "shop"},
            "annotations": {"trimtab.dev/digest": item.manifest.digest.to_string()},
            "managedFields": [entry("trimtab", "Apply"), entry("kubectl-edit", "Update")],
        });
        live::judge(
            &object,
            true,
            &[item.target()],
            &served,
            live::Owner::release("shop"),
            Default::default(),
        );
        let mut managers = Managers::of(&object);
        for path in managers.leftovers(&object, &json!({}), &json!({})) {
            path.set(&mut sample(), None);
        }
        managers.claim(&managers.edits(&item.manifest), "v1");
        managers.we_cover(&FieldPath::dotted("spec"))
    });
}
