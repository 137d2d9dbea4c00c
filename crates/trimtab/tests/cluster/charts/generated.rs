//! Charts that draw random values.

use super::*;

const PLAN: &str = "plan $N -n $N --helm ./chart";

/// A Secret with a password that `lookup` keeps, a certificate and a hash that nothing keeps, a file that holds a
/// token, and a workload with the Secret's checksum.
fn write_random_chart(w: &World) {
    chart(w, &[]);
    w.file(
        "chart/values.yaml",
        "{host: a.example.org, level: info, admin: first, note: '{{ uuidv4 }}'}",
    );
    w.file(
        "chart/templates/secret.yaml",
        r#"{{- $old := lookup "v1" "Secret" .Release.Namespace "app" }}
{{- $certificate := genSignedCertWithKey .Values.host nil (list .Values.host) 365 (genCAWithKey "ca" 365 (genPrivateKey "ecdsa")) (genPrivateKey "ecdsa") }}
apiVersion: v1
kind: Secret
metadata: {name: app}
data:
  password: {{ dig "data" "password" (randAlphaNum 16 | b64enc) $old }}
  tls.crt: {{ $certificate.Cert | b64enc }}
  hash: {{ .Values.admin | bcrypt | b64enc }}
"#,
    );
    probe(
        w,
        "file",
        r#"printf "%s %s %d %d" .Values.level (randAlpha 12) (randInt 0 1000000) now.Unix"#,
    );
    probe(w, "note", "tpl .Values.note .");
    let checksum = json!({"checksum": "{{ include (print $.Template.BasePath `/secret.yaml`) . | sha256sum }}"});
    w.file(
        "chart/templates/web.yaml",
        &deployment("web", "v1").with("spec.template.metadata.annotations", checksum).to_string(),
    );
}

#[tokio::test]
async fn a_plan_names_the_random_fields_and_its_hash_holds_in_spite_of_them() {
    let w = World::new().await;
    write_random_chart(&w);
    let hash = async |flags: &str| {
        w.trimtab(&format!("{PLAN} -o json {flags}")).await.json().text("planHash").to_owned()
    };
    w.trimtab(&format!("{APPLY} --plan-hash {}", hash("").await)).await.ok();
    w.trimtab(PLAN)
        .await
        .ok()
        .says("Restarts: Deployment web")
        .says("Deployment web: spec.template.metadata.annotations.checksum")
        .says("Secret app: data.hash, data.tls.crt\n")
        .says("ConfigMap note: data.value")
        .says("keepGenerated");
    // Each of these reaches only a field that is random anyway.
    let reviewed = hash("").await;
    for change in ["admin=second", "host=b.example.org", "level=debug"] {
        w.trimtab(&format!("{APPLY} --plan-hash {reviewed} --set {change}"))
            .await
            .fails("no longer has the hash");
    }
    w.trimtab(&format!("{APPLY} --plan-hash {reviewed}")).await.ok().says("$N-2 has rolled out");
}

#[tokio::test]
async fn a_hash_does_not_depend_on_whether_a_digit_equals_its_stand_in() {
    let w = World::new().await;
    chart(&w, &[]);
    let mut hashes = Vec::new();
    // The first always gives 1, as its stand-in does. The second gives that in one rendering of a million.
    for pipeline in ["randInt 1 2", "randInt -1000000 2"] {
        probe(&w, "a", pipeline);
        hashes.push(w.trimtab(&format!("{PLAN} -o json")).await.json()["planHash"].take());
    }
    assert_eq!(hashes[0], hashes[1]);
}

#[tokio::test]
async fn what_was_drawn_is_kept_until_what_it_was_drawn_from_changes() {
    for w in World::with_each_helm().await {
        write_random_chart(&w);
        w.file("rules.yaml", "keepGenerated: true");
        w.trimtab(APPLY).await.ok();
        let (secret, file) = (w.get("Secret/app").await["data"].take(), probed(&w, "file").await);
        // The rule may come after the install.
        w.trimtab(&format!("{APPLY} --rules rules.yaml")).await.ok().says("$N-1 is up to date");
        w.trimtab(&format!("{PLAN} --exit-code")).await.ok();

        w.trimtab(&format!("{APPLY} --set level=debug,host=b.example.org"))
            .await
            .ok()
            .says("drawn anew for Secret app:");
        let later = w.get("Secret/app").await["data"].take();
        assert_eq!(probed(&w, "file").await, file.replace("info ", "debug "));
        assert_eq!(
            ["password", "hash", "tls.crt"].map(|key| later[key] == secret[key]),
            [true, true, false]
        );
        w.trimtab(&format!("{PLAN} --exit-code")).await.ok();
        w.trimtab("render $N -n $N --helm ./chart --rules rules.yaml").await.fails("lookup");
    }
}
