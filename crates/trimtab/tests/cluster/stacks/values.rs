//! Variables, `set`, `valuesFrom`, and manifests that sops has encrypted.

use super::{secrets::encrypt, *};
use crate::charts::{chart, probe, probed};

#[tokio::test]
async fn a_tag_from_the_command_line_is_typed_as_by_helms_set() {
    let w = World::new().await;
    chart(&w, &[]);
    probe(&w, "typed", r#"printf "%s %v" (kindOf .Values.image.tag) .Values.image.tag"#);
    probe(&w, "host", ".Values.host");
    w.file("values.yaml", "# The host.\nhost: shop.${vars.domain}\nimage: {tag: replaced}\n");
    let helm =
        json!({"chart": "./chart", "values": ["values.yaml"], "set": {"image.tag": "${vars.tag}"}});
    let stack = file(&[of_chart(&w, "web", &[]).with("helm", helm)])
        .with("vars", json!({"domain": "example.org", "tag": null}));
    w.file("trimtab.yaml", &stack.to_string());

    w.trimtab("stack apply").await.fails("trimtab.yaml:1: the variable tag has no value");
    w.trimtab("stack apply --var tag=").await.fails("the variable tag has no value");
    w.trimtab("stack apply --var tga=1").await.fails("Did you mean tag?");
    w.trimtab("stack plan --var tag=1")
        .await
        .ok()
        .says("Variables: domain=example.org, tag (from --var)");
    for tag in ["20240115", "1.10", "007", "True"] {
        w.trimtab(&format!("stack apply --var tag={tag}")).await.ok();
        let by_helm =
            w.helm(&format!("template chart --set image.tag={tag} -s templates/typed.yaml")).await;
        by_helm.ok().says(&format!("value: \"{}\"", probed(&w, "typed").await));
    }
    assert_eq!(probed(&w, "host").await, "shop.example.org");
    w.trimtab("stack status --exit-code").await.ok().says("shop 1.0.0");
    w.file("values.yaml", "host: shop.${var.domain}\n");
    w.trimtab("stack plan --var tag=1").await.ok().says("Did you mean ${vars.domain}?");
    w.file("values.yaml", "# The host.\nhost: shop.${vars.domian}\n");
    w.trimtab("stack plan --var tag=1")
        .await
        .fails("values.yaml:2: there is no variable \"domian\"");
}

fn taking_from(w: &World, needs: &[&str], values_from: Value) -> Value {
    chart(w, &[]);
    probe(w, "url", r#"printf "%s@%s" .Values.db.password .Values.db.host"#);
    let helm = json!({"chart": "./chart", "values": [{"db": {"host": "replaced"}}], "valuesFrom": values_from});
    of_chart(w, "web", needs).with("helm", helm)
}

#[tokio::test]
async fn values_from_a_needs_secret_are_planned_before_it_exists_and_are_hidden() {
    let w = World::new().await;
    w.file("db/Chart.yaml", "{apiVersion: v2, name: db, version: 1.0.0}");
    let drawn = secret("db", json!({"password": "marker-{{ randAlphaNum 12 }}"}));
    w.file(
        "db/templates/all.yaml",
        &format!("{drawn}\n---\n{}", config("settings", "{db: {host: db.example.org}}")),
    );
    let from = json!([{"secret": "db", "key": "password", "path": "db.password"}, {"configMap": "settings", "key": "value"}]);
    write(
        &w,
        &[of_chart(&w, "db", &[]).with("helm.chart", "./db"), taking_from(&w, &["db"], from)],
    );
    // Each round draws another password, which the release that needs it gets in the same run.
    for _ in 0..2 {
        let plan = w.trimtab("stack plan -o json").await.omits("marker-").json();
        w.trimtab(&format!("stack apply --plan-hash {}", plan.text("planHash")))
            .await
            .ok()
            .omits("marker-");
        let password = w
            .kubectl("get secret db -o go-template={{.data.password|base64decode}}")
            .await
            .ok()
            .stdout;
        assert_eq!(probed(&w, "url").await, format!("{password}@db.example.org"));
    }
    w.trimtab("get $N-web").await.ok().omits("marker-");
    w.trimtab("values $N-web").await.fails("db.password");
    w.trimtab("stack render --show-secrets").await.fails("valuesFrom needs the cluster");
}

#[tokio::test]
async fn values_are_read_as_the_releases_account_and_a_missing_key_is_named() {
    let w = World::new().await;
    w.put(&secret("db", json!({"password": "the-marker"}))).await;
    w.kubectl("create serviceaccount deployer").await.ok();
    let web = |key: &str| {
        taking_from(&w, &[], json!([{"secret": "db", "key": key, "path": "db.password"}]))
    };
    apply(&w, &[web("pasword")], "").await.fails("has no key \"pasword\". Did you mean password?");
    let whole = taking_from(&w, &[], json!([{"secret": "db", "key": "password"}]));
    apply(&w, &[whole], "").await.fails("holds no values file").omits("the-marker");
    apply(&w, &[web("password").with("serviceAccount", "deployer")], "")
        .await
        .fails("cannot read the key password of Secret $N/db")
        .says("system:serviceaccount:$N:deployer");
    assert!(!w.has("ConfigMap/url").await);
}

#[tokio::test]
async fn encrypted_manifests_are_decrypted_and_hidden_from_a_file_and_from_kustomize() {
    let w = World::new().await;
    encrypt(
        &w,
        object(
            "v1",
            "ConfigMap",
            "app",
            json!({"data": {"token": "first-marker", "pin": "73", "user": "ada"}}),
        ),
    )
    .await;
    let plain = release(&w, "app", &[], &[]).with("files", json!(["secrets.yaml"]));
    write(&w, std::slice::from_ref(&plain));
    w.trimtab("stack plan --full")
        .await
        .ok()
        .says("ada")
        .says("data.pin: \"(hidden)\"")
        .omits("-marker");
    w.trimtab("stack render").await.fails("--show-secrets");
    w.trimtab("stack apply").await.ok();
    assert_eq!(
        w.get("ConfigMap/app").await["data"],
        json!({"token": "first-marker", "pin": "73", "user": "ada"})
    );
    w.trimtab("get $N-app").await.ok().omits("-marker");
    let mut audit = w.audit().await;
    w.trimtab("stack apply").await.ok().says("1 unchanged");
    assert_eq!(managed_writes(&mut audit).await, [""; 0]);

    w.file(
        "overlay/app.yaml",
        &object("v1", "ConfigMap", "app", json!({"data": {"token": "second-marker"}})).to_string(),
    );
    w.shell("sops --encrypt --encrypted-regex ^data$ --in-place --age $(grep -o 'age1.*' .config/sops/age/keys.txt) overlay/app.yaml".replace("grep", "/bin/grep").as_str()).await.ok();
    w.file("overlay/kustomization.yaml", "{resources: [app.yaml], namespace: $N}");
    write(&w, &[plain.with("files", json!([])).with("kustomize", "overlay")]);
    w.trimtab("stack plan --full").await.ok().omits("-marker");
    w.trimtab("stack apply").await.ok();
    assert_eq!(w.get("ConfigMap/app").await["data"], json!({"token": "second-marker"}));
    w.trimtab("diff $N-app 1 2").await.ok().omits("-marker");

    w.file("overlay/app.yaml", &config("app", "ENC[AES256_GCM,data:AAAA,type:str]").to_string());
    w.trimtab("stack apply").await.fails("kustomize has dropped what decrypts them");
}

#[tokio::test]
async fn a_decrypted_value_stays_hidden_in_a_release_that_reads_it_from_a_config_map() {
    let w = World::new().await;
    encrypt(
        &w,
        object("v1", "ConfigMap", "app", json!({"data": {"token": "the-marker", "user": "ada"}})),
    )
    .await;
    let from = json!([{"configMap": "app", "key": "token", "path": "db.password"}, {"configMap": "app", "key": "user", "path": "db.host"}]);
    write(
        &w,
        &[
            release(&w, "app", &[], &[]).with("files", json!(["secrets.yaml"])),
            taking_from(&w, &["app"], from),
        ],
    );
    // The first reads the manifest that is about to be written, and the second the live object.
    for flags in ["", "-l name=$N-web"] {
        w.trimtab(&format!("stack apply {flags}")).await.ok();
        w.trimtab("get $N-web").await.ok().omits("the-marker");
        w.trimtab("values $N-web").await.fails("plain: db.password.");
    }
}
