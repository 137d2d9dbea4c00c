//! What commands print, for a terminal and for a script.

use serde_json::{Value, json};

use crate::{objects::*, world::*};

#[tokio::test]
async fn a_watch_ends_when_its_output_cannot_be_written() {
    let w = World::new().await;
    w.apply(&[config("a", "1")]).await;
    w.shell("trimtab status $N --watch | read -r line").await.ok();
    for format in ["text", "json", "yaml"] {
        w.shell(&format!("trimtab status $N --watch -o {format} >/dev/full"))
            .await
            .fails("cannot write the output");
    }
}

#[tokio::test]
async fn what_is_printed_cannot_drive_a_terminal() {
    let w = World::new().await;
    let (name, value) = ("a\u{202e}\u{1b}[2J", "x\u{202e}y\u{9b}z");
    let role = object("rbac.authorization.k8s.io/v1", "Role", name, json!({}));
    w.file("objects.json", &format!("{}{role}", config("a", value)));
    w.trimtab("apply $N -n $N -f objects.json").await.ok();
    let is_plain =
        |run: &Run| !(run.stdout.clone() + &run.stderr).contains(['\u{202e}', '\u{9b}', '\u{1b}']);
    for command in ["pause $N role/", "resume $N role/", "pause $N other/"] {
        let run = w.trimtab(&format!("{command}{name}")).await.says("\\u{202e}");
        assert!(is_plain(&run), "{run:?}");
    }
    let (json, yaml) = (w.trimtab("get $N -o json").await, w.trimtab("get $N").await.ok());
    assert!(is_plain(&json) && is_plain(&yaml));
    let documents: Vec<serde_json::Value> = serde_saphyr::from_multiple(&yaml.stdout).unwrap();
    assert_eq!(json.json()["items"], json!(documents));
    assert!(documents.iter().any(|it| it.text("data.value") == value));
}

#[tokio::test]
async fn json_has_an_outcome_and_a_reason_however_an_apply_fails() {
    let w = World::new().await;
    let printed = |run: Run| {
        let printed: Value = serde_json::from_str(&run.stdout).expect(&run.stderr);
        assert_eq!(run.code, Some(1));
        assert!(run.stderr.contains(printed.text("error.message")));
        format!(
            "{} {} {}",
            printed.text("outcome"),
            printed.text("error.reason"),
            printed["revision"]
        )
    };
    w.file("broken.yaml", "kind: [");
    assert_eq!(
        printed(w.trimtab("apply $N -n $N -f broken.yaml -o json").await),
        "Refused InvalidInput null"
    );
    assert_eq!(printed(w.trimtab("rollback $N -o json").await), "Failed NotFound null");
    let invalid = [config("a", "1").with("data", json!({"not a key": ""}))];
    assert_eq!(printed(w.try_apply(&invalid, "-o json").await), "Refused CheckFailed null");
    assert_eq!(printed(w.try_apply(&[job("migrate", "fails")], "-o json").await), "Failed Stuck 1");
}
