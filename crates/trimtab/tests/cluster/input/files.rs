//! Bad files reach no cluster.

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
