//! Bad files, given to commands that connect to a cluster.

use crate::{objects::*, world::*};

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

#[tokio::test]
async fn millions_of_small_maps_are_refused_with_little_memory() {
    let w = World::new().await;
    crate::charts::chart(&w, &[config("a", "1")]);
    let maps = format!("[{}{{}}]", r#"{"a":1},"#.repeat(1_500_000));
    w.file("list.plan", &maps);
    w.file("maps.plan", &format!(r#"{{"format": 1, "plan": {maps}}}"#));
    // What the aliases repeat is within the limit for text.
    let padding = format!("# {}\n", "x".repeat(100_000));
    w.file(
        "maps.yaml",
        &format!("{padding}a: &a [{}]\nb: [{}]", "{}, ".repeat(2000), "*a, ".repeat(1000)),
    );
    for (command, refusal) in [
        ("apply $N --plan list.plan", "list.plan is damaged"),
        ("apply $N --plan maps.plan", "MiB of memory"),
        ("stack apply --plan maps.plan", "MiB of memory"),
        ("stack apply --plan - </dev/zero", "is damaged"),
        ("stack plan --file maps.yaml", "MiB of memory"),
        ("render $N -f maps.yaml", "MiB of memory"),
        ("render $N --helm ./chart --rules maps.yaml", "MiB of memory"),
        ("render $N --helm ./chart --values maps.yaml", "MiB of memory"),
    ] {
        let capped = format!("ulimit -d 300000; TOKIO_WORKER_THREADS=2 trimtab {command}");
        w.shell(&capped).await.fails(refusal);
    }
}
