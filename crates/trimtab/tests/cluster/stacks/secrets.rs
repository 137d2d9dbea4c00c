//! Values that real sops has encrypted, with a key of real age's.

use trimtab_testenv::Program;

use super::*;
use crate::charts::{chart, probe, probed};

const KEYS: &str = ".config/sops/age/keys.txt";

/// Writes `secrets.yaml`. sops leaves a key named `user` as it is.
pub(super) async fn encrypt(w: &World, values: Value) {
    let keygen = Program::AgeKeygen.locate().await.unwrap().display().to_string();
    if std::fs::read(w.file(".config/sops/age/other", "").with_file_name("keys.txt")).is_err() {
        w.shell(&format!("{keygen} -o {KEYS}")).await.ok();
    }
    w.file("secrets.yaml", &values.to_string());
    w.shell(&format!("sops --encrypt --unencrypted-regex ^user$ --in-place --age $({keygen} -y {KEYS}) secrets.yaml"))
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
        encrypt(&w, json!({"db": {"password": password}})).await;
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
    w.file("chart/templates/bad.yaml", "{{ fail (print `bad ` (upper .Values.db.password)) }}");
    run("stack apply").await.fails("bad (hidden)").omits("MARKER");
    assert_eq!(std::fs::read_to_string(format!("{folder}/found")).unwrap(), "");

    w.file(KEYS, "");
    run("stack apply").await.fails("cannot decrypt secrets.yaml");
    let mistaken = helm.with("secrets", json!([])).with("values.0", "secrets.yaml");
    apply(&w, &[of_chart(&w, "db", &[]).with("helm", mistaken)], "")
        .await
        .fails("list it under helm.secrets");
}

const PASSWORD: &str = "sesame-opens";
const PIN: &str = "p=73;";

/// A chart that has the password in a Secret and a URL, and makes something of a PIN of two digits.
fn careless_chart(w: &World) {
    chart(w, &[secret("db", json!({"password": "{{ .Values.password }}"}))]);
    probe(w, "url", "print `db://app:` .Values.password");
    probe(w, "pin", "print `p=` .Values.pin `;`");
    probe(w, "level", ".Values.level");
    w.file("chart/templates/NOTES.txt", "Your PIN is p={{ .Values.pin }}; keep it.");
}

fn write_release(w: &World, values: Value, secrets: &[&str]) {
    let helm = json!({"chart": "./chart", "values": [values], "secrets": secrets});
    write(w, &[json!({"name": "$N", "helm": helm})]);
}

async fn hiding(w: &World, args: &str) -> Run {
    w.trimtab(args).await.omits(PASSWORD).omits(PIN)
}

#[tokio::test]
async fn an_encrypted_value_stays_secret_through_a_hotfix_a_rollback_and_a_move() {
    let w = World::new().await;
    careless_chart(&w);
    // It refuses any decoy for this value.
    w.file("chart/values.schema.json", r#"{"properties": {"mode": {"enum": ["on"]}}}"#);
    encrypt(&w, json!({"password": PASSWORD, "pin": 73, "mode": "on"})).await;
    write_release(&w, json!({"level": "quiet"}), &["secrets.yaml"]);
    hiding(&w, "stack render").await.fails("--show-secrets").omits("objects.jsonl.gz");
    let rendered = w.trimtab("stack render --show-secrets").await.ok().says("objects.jsonl.gz");
    w.file("rendered.yaml", &rendered.stdout);
    let against = "plan $N -n $N --helm ./chart --set password=other,pin=1 --against rendered.yaml";
    hiding(&w, &format!("{against} --full")).await.ok().says("(hidden)");
    hiding(&w, "stack apply").await.ok();

    let mut audit = w.audit().await;
    let mut w = w;
    let real = w.helm.clone();
    let script =
        format!("case \"$*\" in *--dry-run=server*) exit 1;; esac\nexec {} \"$@\"", real.display());
    w.helm = crate::charts::script(&w, "bin/helm", &script);
    hiding(&w, "stack apply -o json").await.ok().says("Unchanged");
    assert!(all_writes(&mut audit).await.is_empty());
    w.helm = real;

    let is_secret = async |name: &str| {
        hiding(&w, &format!("get {name}")).await.ok().says("(hidden)");
        hiding(&w, &format!("notes {name}")).await.ok().says("Your PIN is (hidden) keep it.");
        hiding(&w, &format!("values {name}"))
            .await
            .fails("password, pin. To print them, pass --show-secrets");
        for command in ["get", "notes"] {
            w.trimtab(&format!("{command} {name} --show-secrets")).await.ok().says(PIN);
        }
        w.trimtab(&format!("values {name} --show-secrets")).await.ok().says(PASSWORD);
    };
    probe(&w, "more", "print `p=` .Values.pin `;`");
    let hotfix = "apply $N -n $N --helm ./chart --reuse-values --set level=loud";
    hiding(&w, &format!("{hotfix} --dry-run --full")).await.ok().says(r#""quiet" → "loud""#);
    hiding(&w, hotfix).await.ok().says("Your PIN is");
    is_secret("$N").await;
    hiding(&w, "rollback $N").await.ok();
    is_secret("$N").await;
    hiding(&w, "move $N").await.ok();
    is_secret("$N/$N").await;
}

#[tokio::test]
async fn a_servers_message_is_concealed_before_it_is_stored_and_a_log_needs_the_right_to_mask_it() {
    let w = World::new().await;
    let label = "{{ upper .Values.password }}!";
    chart(&w, &[config("a", "1").with("metadata.labels.key", label)]);
    encrypt(&w, json!({"password": PASSWORD})).await;
    write_release(&w, json!({}), &["secrets.yaml"]);
    let quiet = async |args: &str| hiding(&w, args).await.omits("SESAME").omits("OPENS");
    quiet("stack apply --skip-gates").await.says("(hidden)");
    quiet("stack status -o json").await.says("(hidden)");
    quiet("history $N -o json").await.says("(hidden)");
    let stored = w.get("ClusterObjectSet/$N-1").await.to_string();
    assert!(stored.contains("(hidden)") && !stored.contains("SESAME"), "{stored}");

    w.node.set(|_| trimtab_testenv::PodState::CrashLoop);
    let output = json!({trimtab_testenv::SimulatedNode::OUTPUT: format!("got {label}")});
    chart(&w, &[deployment("web", "v1").with("spec.template.metadata.annotations", output)]);
    quiet("stack apply --fail-fast-after 1s").await.fails("exited with code 1");
    quiet("status $N").await.says("got ***");
    let viewer = w.plane.user(&w.expand("$N-viewer")).unwrap();
    w.kubectl("create clusterrole $N --verb=get,list --resource=cod,cos,pods,pods/log,events,deployments,replicasets").await.ok();
    w.kubectl("create clusterrolebinding $N --clusterrole=$N --user=$N-viewer").await.ok();
    eventually(async || w.trimtab_as(&viewer, "status $N").await.code == Some(0)).await;
    w.trimtab_as(&viewer, "status $N").await.says("encrypted values cannot be read").omits("got ");
}

#[tokio::test]
async fn a_revision_that_does_not_say_what_was_encrypted_is_judged_by_the_next_and_learns_it() {
    let w = World::new().await;
    careless_chart(&w);
    write_release(&w, json!({"password": PASSWORD, "pin": 73, "level": "quiet"}), &[]);
    w.trimtab("stack apply").await.ok();
    // Such a revision has all its values among the plain ones, and no mark.
    for record in [COD, "ClusterObjectSet/$N-1"] {
        let stored = w.get(record).await;
        let source = stored["metadata"]["annotations"]["trimtab.dev/source"].as_str().unwrap();
        assert!(source.contains(r#""encrypted":false,"#), "{source}");
        let source = source.replace(r#""encrypted":false,"#, "");
        w.patch(record, json!({"metadata": {"annotations": {"trimtab.dev/source": source}}})).await;
    }
    hiding(&w, "values $N").await.fails("not known to be plain");

    write_release(
        &w,
        json!({"password": "public", "pin": 0, "level": "loud", "was": "quiet"}),
        &[],
    );
    let plan = hiding(&w, "stack plan --full").await.ok();
    plan.says(r#""(hidden)" → "db://app:public""#).says(r#""quiet" → "loud""#);

    encrypt(&w, json!({"password": PASSWORD, "pin": 73})).await;
    write_release(&w, json!({"level": "quiet"}), &["secrets.yaml"]);
    let mut audit = w.audit().await;
    hiding(&w, "stack apply -o json").await.ok().says("Unchanged");
    assert_eq!(managed_writes(&mut audit).await, [""; 0]);
    assert!(!w.has("ClusterObjectSet/$N-2").await);
    hiding(&w, "get $N").await.ok().says("quiet");
    hiding(&w, "values $N").await.fails("--show-secrets");
}

#[tokio::test]
async fn what_another_release_has_written_is_shown_only_if_that_had_no_secrets() {
    let w = World::new().await;
    careless_chart(&w);
    encrypt(&w, json!({"password": PASSWORD, "pin": 73})).await;
    write_release(&w, json!({"level": "quiet"}), &["secrets.yaml"]);
    hiding(&w, "stack apply").await.ok();

    let moved = |from: &str, to: &str, level: &str| {
        let values = json!([{"password": "public", "pin": 0, "level": level}]);
        let giver = simple(&w, &format!("before-{to}"), &[]).with("name", from);
        write(&w, &[giver, of_chart(&w, to, &[]).with("helm.values", values)]);
    };
    moved("$N", "b", "quiet");
    for format in ["text --full", "markdown", "html", "json"] {
        hiding(&w, &format!("stack plan -o {format}")).await.ok().says("db://app:public");
    }
    let adopting =
        "plan $N-c -n $N --helm ./chart --set password=public,pin=0,level=1 --adopt --full";
    hiding(&w, adopting).await.ok().says("its old values are hidden");
    w.trimtab("delete $N --orphan").await.ok();
    hiding(&w, adopting).await.ok().says(r#""(hidden)" → "db://app:public""#);

    hiding(&w, "stack apply --adopt --allow-destroy").await.ok();
    moved("$N-b", "d", "loud");
    hiding(&w, "stack plan --full").await.ok().says(r#""quiet" → "loud""#);
}
