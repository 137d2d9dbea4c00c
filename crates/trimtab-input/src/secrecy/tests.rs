use serde_json::{Value, json};

use super::{
    concealer::{Origin, Role},
    decoy::with_decoys,
    trace::{Output, trace},
    *,
};
use crate::details::Details;

fn config(data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "app"}, "data": data})
}

fn places(secret: &Value) -> Places {
    let mut places = Places::default();
    places.overlay(secret, &Value::Null);
    places
}

/// The details and the object of a chart of one ConfigMap, whose data `chart` makes of the values.
fn rendered(plain: Value, secret: Value, chart: impl Fn(&Value) -> Value) -> (Details, Value) {
    let (places, mut values) = (places(&secret), plain);
    crate::helm::overlay(&mut values, secret);
    let render = |values: &Value| {
        let notes = format!("Log in with {} today", chart(values)["note"]);
        Output { objects: vec![config(chart(values))], notes }
    };
    let decoy = render(&with_decoys(&values, &places.pointers(&values)));
    let secrecy =
        trace(Secrecy { places, ..Secrecy::default() }, &values, &render(&values), &[decoy]);
    let object = config(chart(&values));
    (Details { values, secrecy, ..Details::default() }, object)
}

fn involving(revisions: &[&Details]) -> Concealer {
    let origins = revisions.iter().map(|details| (Origin::Traced(details), Role::Involved));
    Concealer::new(&Vec::from_iter(origins))
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

#[test]
fn only_what_the_file_has_encrypted_is_secret_and_the_last_file_decides() {
    let decrypted =
        json!({"db": {"user": "postgres", "password": "one", "pins": [1, 2]}, "a/b": "x"});
    let mut places = Places::default();
    places.overlay(&decrypted, &json!({"db": {"user": "postgres", "password": "ENC[…]"}}));
    assert_eq!(places.names(), ["a/b", "db.password", "db.pins.0", "db.pins.1"]);
    let later = json!({"db": {"password": "public"}});
    places.overlay(&later, &later);
    let merged = json!({"db": {"password": "public", "pins": [1]}, "a/b": "x"});
    assert_eq!(places.within(&merged).names(), ["a/b", "db.pins.0"]);
}

#[test]
fn a_decoy_differs_and_keeps_the_shape_of_its_value() {
    let values = json!({"a": "Zf9-x0", "b": 4809, "c": "aHVudGVyMg==", "d": "!?", "e": true});
    let decoys = with_decoys(&values, &places(&values).pointers(&values));
    assert_eq!(
        decoys,
        json!({"a": "Ga1-y5", "b": 5951, "c": "aXZvdWZzMw==", "d": "xx", "e": true})
    );
}

#[test]
fn short_and_transformed_values_are_hidden_in_fields_keys_notes_and_messages() {
    let (details, object) = rendered(
        json!({"size": 7}),
        json!({"pin": 42, "key": "hunter-two"}),
        |values| {
            let loud = text(&values["key"]).to_uppercase();
            json!({"pin": text(&values["pin"]), "note": loud, "size": text(&values["size"]), &loud: "on"})
        },
    );
    let concealer = involving(&[&details]);
    let data = json!({"pin": MASK, "note": MASK, "size": "7", MASK: MASK});
    assert_eq!(concealer.object(&object), config(data));
    assert_eq!(concealer.text("bad HUNTER-TWO, hunter-two"), "bad (hidden), (hidden)");
    assert_eq!(details.secrecy.notes.unwrap(), "Log in with (hidden) today");
}

#[test]
fn the_other_lines_of_a_file_stay_readable_unless_someone_has_edited_it() {
    let chart = |values: &Value| json!({"file": format!("level: {}\npin: {}", values["level"], values["pin"])});
    let (old, before) = rendered(json!({"level": 1}), json!({"pin": 11}), chart);
    let (new, after) = rendered(json!({"level": 2}), json!({"pin": 77}), chart);
    let (concealer, edited) = (involving(&[&new, &old]), json!("x\nlevel: 1\npin: 11"));
    let shown = |before: &Value| {
        json!(concealer.change(&after, "data.file", [Some(before), Some(&after["data"]["file"])]).1)
    };
    let expected = json!(["level: 1\n(hidden)", "level: 2\n(hidden, changed)"]);
    assert_eq!(shown(&before["data"]["file"]), expected);
    assert_eq!(shown(&edited)[0], MASK);
}

#[test]
fn a_file_that_loses_its_secret_line_stays_readable() {
    let with_pin = |values: &Value| json!({"file": format!("level: 1\npin: {}", values["pin"])});
    let (old, before) = rendered(json!({}), json!({"pin": 11}), with_pin);
    let (new, after) = rendered(json!({}), json!({}), |_| json!({"file": "level: 2"}));
    let sides = [&before, &after].map(|object| Some(&object["data"]["file"]));
    let shown =
        |revisions: &[&Details]| json!(involving(revisions).change(&after, "data.file", sides).1);
    assert_eq!(shown(&[&new, &old]), json!(["level: 1\n(hidden)", "level: 2"]));
    // While the newest revision has a secret there, a value that none has rendered may be made of it.
    assert_eq!(shown(&[&old])[1], MASK);
}

#[test]
fn a_live_object_keeps_its_secret_after_the_revision_has_left_the_history() {
    let chart = |values: &Value| json!({"pin": text(&values["pin"])});
    let (first, live) = rendered(json!({}), json!({"pin": 42}), chart);
    let (mut second, _) = rendered(json!({"pin": "none"}), json!({}), chart);
    second.secrecy.succeed(&first.secrecy);
    let (mut third, plain) = rendered(json!({"pin": "off"}), json!({}), chart);
    third.secrecy.succeed(&second.secrecy);
    let concealer = involving(&[&third]);
    assert_eq!(concealer.object(&live)["data"]["pin"], MASK);
    assert_eq!(concealer.object(&plain), plain);
}

#[test]
fn an_untraced_revision_shows_only_the_values_that_are_still_plain() {
    let values = json!({"user": "postgres", "password": "hunter2", "pin": 42});
    let old = Details { values, ..Details::default() };
    let (new, _) = rendered(json!({"user": "postgres"}), json!({}), |_| json!({}));
    let object =
        config(json!({"user": "postgres", "url": "db:hunter2@", "pin": "p=42", "other": "420"}));
    let shown = |role| {
        let origins = [(Origin::Traced(&new), Role::Involved), (Origin::Untraced(&old), role)];
        Concealer::new(&origins).object(&object)
    };
    let expected = json!({"user": "postgres", "url": MASK, "pin": MASK, "other": "420"});
    assert_eq!(shown(Role::Involved), config(expected));
    assert_eq!(shown(Role::Past), object);
    let notes = Concealer::of_details(&old, None).notes("Use p=42;\nor hunter2, not 420");
    assert_eq!(notes, "Use (hidden)\nor (hidden), not 420");
}

#[test]
fn an_untraced_revision_is_hidden_where_the_latest_has_secrets() {
    let chart = |values: &Value| json!({"key": text(&values["key"]).to_uppercase()});
    let (old, object) = rendered(json!({"key": "first"}), json!({}), chart);
    let (new, _) = rendered(json!({}), json!({"key": "second"}), chart);
    let origins = [(Origin::Traced(&new), Role::Past), (Origin::Untraced(&old), Role::Involved)];
    assert_eq!(Concealer::new(&origins).object(&object)["data"]["key"], MASK);
}

#[test]
fn whoever_cannot_read_what_is_secret_sees_no_value() {
    let concealer = Concealer::new(&[(Origin::Unreadable, Role::Involved)]);
    assert_eq!(concealer.object(&config(json!({"a": "1"}))), config(json!({"a": MASK})));
    assert_eq!(
        concealer.text(r#"Invalid value: "a\"b": too long"#),
        "Invalid value: (hidden): too long"
    );
    assert!(concealer.texts().is_none());
}
