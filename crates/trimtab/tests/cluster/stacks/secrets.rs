//! Values that real sops has encrypted, with a key of real age's.

use trimtab_testenv::Program;

use super::*;
use crate::charts::{chart, probe, probed};

const KEYS: &str = ".config/sops/age/keys.txt";

async fn encrypt(w: &World, password: &str) {
    let keygen = Program::AgeKeygen.locate().await.unwrap().display().to_string();
    if std::fs::read(w.file(".config/sops/age/other", "").with_file_name("keys.txt")).is_err() {
        w.shell(&format!("{keygen} -o {KEYS}")).await.ok();
    }
    w.file("secrets.yaml", &json!({"db": {"password": password}}).to_string());
    w.shell(&format!("sops --encrypt --in-place --age $({keygen} -y {KEYS}) secrets.yaml"))
        .await
        .ok();
}

#[tokio::test]
async fn decrypted_values_reach_the_cluster_and_no_output_or_file() {
    let w = World::new().await;
    chart(&w, &[secret("db", json!({"password": "{{ .Values.db.password }}"}))]);
    // A careless chart.
    probe(&w, "url", r#"printf "postgres://app:%s@db" .Values.db.password"#);
    probe(&w, "encoded", ".Values.db.password | b64enc");
    let helm = json!({"chart": "./chart", "values": [{"db": {"password": "plain"}}], "secrets": ["secrets.yaml"]});
    write(&w, &[of_chart(&w, "db", &[]).with("helm", helm.clone())]);
    // What Helm is given is looked for while it runs.
    let folder = w.file("tmp/empty", "").parent().unwrap().parent().unwrap().display().to_string();
    let mut w = w;
    let searching = format!(
        "/bin/grep -rl -e -sops-marker {folder} >>{folder}/found\necho \"$*\" >>{folder}/arguments\nexec {} \"$@\"",
        w.helm.display()
    );
    let searching = searching.replace("-sops-marker", "'[-]sops-marker'");
    w.helm = crate::charts::script(&w, "bin/helm", &searching);
    let run = async |args: &str| {
        let variables = [("TMPDIR", &*format!("{folder}/tmp")), ("RUST_LOG", "trace")];
        w.run_with(&variables, "trimtab", args)
            .await
            .omits("-sops-marker")
            .omits("LXNvcHMtbWFya2Vy")
    };
    // With three letters before it, the marker is the same in base64.
    for password in ["one-sops-marker", "two-sops-marker"] {
        encrypt(&w, password).await;
        for format in ["text --full", "markdown", "html", "json"] {
            run(&format!("stack plan -o {format}")).await.ok().says("(hidden)");
        }
        run("stack apply").await.ok();
        assert_eq!(probed(&w, "url").await, format!("postgres://app:{password}@db"));
    }
    w.file("chart/templates/bad.yaml", &service("{{ .Values.db.password }}_").to_string());
    run("stack apply").await.fails("(hidden)");
    w.file("chart/templates/bad.yaml", "{{ fail .Values.db.password }}");
    run("stack apply").await.fails("(hidden)");
    assert_eq!(std::fs::read_to_string(format!("{folder}/found")).unwrap(), "");

    w.file(KEYS, "");
    run("stack apply").await.fails("cannot decrypt secrets.yaml");
    let mistaken = helm.with("secrets", json!([])).with("values.0", "secrets.yaml");
    apply(&w, &[of_chart(&w, "db", &[]).with("helm", mistaken)], "")
        .await
        .fails("list it under helm.secrets");
}
