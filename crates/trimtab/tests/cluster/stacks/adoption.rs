//! `stack apply --adopt`, on releases that real Helm has installed.

use super::*;
use crate::{
    charts::{chart, probe, probed},
    requests::*,
};

fn web(w: &World, values: Value) -> Value {
    of_chart(w, "web", &[]).with("helm.values", json!([values]))
}

/// The content of each Secret and ConfigMap, and the spec of each Deployment, by uid.
async fn contents(w: &World) -> Value {
    let all =
        [w.list("Secret").await, w.list("ConfigMap").await, w.list("Deployment").await].concat();
    let own = all.iter().filter(|it| !it.text("type").contains("helm"));
    Value::from_iter(
        own.map(|it| {
            (it.uid().to_owned(), json!([it["metadata"]["name"], it["data"], it["spec"]]))
        }),
    )
}

/// Each way in which charts use what they draw.
const DRAWING: &str = r#"{{- $ca := genCA "ca" 365 }}{{ $cert := genSignedCert .Values.host nil (list .Values.host) 365 $ca }}
{{- $password := randAlphaNum 16 }}{{ $token := uuidv4 | sha256sum }}
{{- $old := (lookup "v1" "Secret" .Release.Namespace "kept").data | default dict }}
{apiVersion: v1, kind: Secret, metadata: {name: kept}, data: {key: {{ $old.key | default (randAlpha 12 | b64enc) }}}}
---
{apiVersion: v1, kind: Secret, metadata: {name: tls}, data: {ca: {{ b64enc $ca.Cert }}, cert: {{ b64enc $cert.Cert }}, key: {{ b64enc $cert.Key }}}}
---
apiVersion: v1
kind: Secret
metadata: {name: drawn}
stringData:
  password: {{ $password }}
  token: "{{ $token }}"
  file: |
    level: {{ .Values.level }}
    url: db://app:{{ $password }}@db?token= {{ $token }}
    since: {{ now | unixEpoch }}
"#;

#[tokio::test]
async fn an_adoption_keeps_all_that_helm_drew_and_runs_no_hook() {
    let w = World::new().await;
    let checksum = "{{ include (print $.Template.BasePath `/drawing.yaml`) . | sha256sum }}";
    chart(
        &w,
        &[
            deployment("web", "v1")
                .with("spec.template.metadata.annotations", json!({"checksum": checksum})),
            pod("test-{{ randAlpha 5 | lower }}", "v1").hook("test"),
            job("migrate", "v1").hook("pre-upgrade"),
        ],
    );
    w.file("chart/values.yaml", "{host: a.example.org, level: info}");
    w.file("chart/templates/drawing.yaml", DRAWING);
    w.helm("install $N-web chart").await.ok();
    let before = contents(&w).await;

    write(&w, &[web(&w, json!({}))]);
    let plan = w
        .trimtab("stack plan --adopt -o json")
        .await
        .omits("llowChanges")
        .omits("generated")
        .omits("adoptionChanges")
        .json();
    w.trimtab(&format!("stack apply --adopt --plan-hash {}", plan.text("planHash"))).await.ok();
    w.trimtab("stack apply").await.ok().says("1 unchanged.");
    assert_eq!(contents(&w).await, before);
    assert!(!w.has("Job/migrate").await);
    w.helm("status $N-web").await.fails("not found");

    // With the rule, a change reaches only what it is about. The authority's key was never stored.
    let (drawn, tls) =
        (w.get("Secret/drawn").await["data"].take(), w.get("Secret/tls").await["data"].take());
    let changed = web(&w, json!({"level": "warn", "host": "b.example.org"}))
        .with("rules", json!({"keepGenerated": true}));
    apply(&w, &[changed], "").await.ok();
    let file = |data: &Value| {
        String::from_utf8(
            base64::Engine::decode(&base64::prelude::BASE64_STANDARD, data.text("file")).unwrap(),
        )
        .unwrap()
    };
    let now = w.get("Secret/drawn").await["data"].take();
    assert_eq!(
        (file(&now), &now["password"], &now["token"]),
        (file(&drawn).replace("info", "warn"), &drawn["password"], &drawn["token"])
    );
    let renewed = w.get("Secret/tls").await["data"].take();
    assert!(["ca", "cert", "key"].iter().all(|key| renewed[key] != tls[key]));
}

#[tokio::test]
async fn an_adoptions_hash_does_not_depend_on_which_draws_can_be_read_back() {
    let w = World::new().await;
    // About half of all draws have no 0, and so stand in the manifest as they were drawn.
    let pins = json!({
        "one": "{{ randNumeric 7 | replace `0` `1` }}",
        "other": "{{ randNumeric 7 | replace `0` `1` }}",
    });
    let (old, new) = (secret("old", pins), secret("new", json!({"pin": "{{ randNumeric 7 }}"})));
    chart(&w, std::slice::from_ref(&old));
    w.helm("install $N-web chart").await.ok();
    write(&w, &[web(&w, json!({}))]);

    for objects in [vec![old.clone()], vec![old, new]] {
        chart(&w, &objects);
        let hash = async || {
            w.trimtab("stack plan --adopt -o json").await.json().text("planHash").to_owned()
        };
        let first = hash().await;
        assert!(!first.is_empty());
        for _ in 0..3 {
            assert_eq!(hash().await, first, "with {} Secrets", objects.len());
        }
    }
}

#[tokio::test]
async fn what_differs_from_helms_is_refused_and_then_is_an_upgrade_of_revision_1() {
    let w = World::new().await;
    let seed = job("seed", "v1").with("spec.ttlSecondsAfterFinished", 0);
    let password = secret("db", json!({"password": "{{ randAlphaNum 16 }}"}));
    let staying = [
        deployment("web", "{{ .Values.image }}"),
        seed,
        password,
        config("hook", "1").hook("pre-upgrade"),
    ];
    chart(&w, &[&staying[..], &[config("old", "1"), idle_claim("data")]].concat());
    w.helm("install $N-web chart --set image=v1").await.ok();
    w.gone("Job/seed").await;
    let password = w.get("Secret/db").await["data"].take();
    chart(&w, &staying);
    write(&w, &[web(&w, json!({"image": "v2"}))]);

    let mut audit = w.audit().await;
    let plan = w
        .trimtab("stack plan --adopt")
        .await
        .ok()
        .says("Needs --allow-changes")
        .says("v1 → v2")
        .omits("seed");
    plan.says("ConfigMap $N/old is in Helm's release, and not in the stack's")
        .says("import Helm's revision 1 of $N-web as $N-web-1");
    w.trimtab("stack apply --adopt --allow-destroy").await.fails("--allow-changes");
    w.trimtab("stack apply --adopt --allow-changes").await.fails("--allow-loss");
    assert!(all_writes(&mut audit).await.is_empty());

    w.trimtab("stack plan --adopt --allow-changes --allow-destroy --out saved").await.ok();
    w.trimtab("stack apply --plan saved").await.ok();
    assert!(
        w.has("ConfigMap/hook").await
            && !w.has("ConfigMap/old").await
            && !w.has("PersistentVolumeClaim/data").await
    );
    assert!(!managed_writes(&mut audit).await.iter().any(|it| it.contains("jobs")));
    assert_eq!(w.get("Secret/db").await["data"], password);
    w.helm("status $N-web").await.fails("not found");
    w.trimtab("stack apply").await.ok().says("1 unchanged.");

    w.trimtab("rollback $N-web 1").await.ok();
    assert_eq!(w.get("Deployment/web").await.at(CONTAINER)["image"], "v1");
    assert!(w.has("ConfigMap/old").await);
}

#[tokio::test]
async fn an_edit_by_hand_is_not_undone_unasked_nor_on_the_way_to_an_upgrade() {
    let w = World::new().await;
    chart(&w, &[deployment("web", "{{ .Values.image }}")]);
    w.helm("install $N-web chart --set image=v1").await.ok();
    w.kubectl("set image deployment/web *=unready").await.ok();
    apply(&w, &[web(&w, json!({"image": "v1"}))], "--adopt")
        .await
        .fails("Deployment $N/web would change in spec.template");

    // The import does not wait for the Pod that the upgrade mends.
    w.kubectl("delete replicaset --all").await.ok();
    apply(&w, &[web(&w, json!({"image": "v2"}))], "--adopt --allow-changes").await.ok();
    let images = Vec::from_iter(
        w.list("ReplicaSet").await.iter().map(|it| it.at(CONTAINER).text("image").to_owned()),
    );
    assert!(images.contains(&"v2".to_owned()) && !images.contains(&"v1".to_owned()), "{images:?}");
}

#[tokio::test]
async fn a_release_that_helm_does_not_have_is_an_install_and_its_namespace_is_left_alone() {
    let w = World::new().await;
    let hooks =
        ["install", "upgrade"].map(|event| config(event, "1").hook(&format!("pre-{event}")));
    chart(&w, &[&hooks[..], &[deployment("web", "v1"), config("early", "1")]].concat());
    probe(&w, "operation", ".Release.IsInstall");
    w.put(&config("early", "0")).await;
    let release = web(&w, json!({})).with("createNamespace", true);
    apply(&w, std::slice::from_ref(&release), "--adopt")
        .await
        .fails("ConfigMap $N/early would change in data.value");
    apply(&w, &[release], "--adopt --allow-changes").await.ok();
    assert!(w.has("ConfigMap/install").await && !w.has("ConfigMap/upgrade").await);
    assert_eq!(
        (&*probed(&w, "operation").await, w.get("Namespace/$N").await.group()),
        ("true", "")
    );

    // What runs already is not installed again.
    w.trimtab("delete $N-web --orphan").await.ok();
    w.trimtab("apply $N -n $N --helm chart --adopt").await.ok();
    assert!(w.has("ConfigMap/upgrade").await && probed(&w, "operation").await == "false");
}

#[tokio::test]
async fn an_adoption_that_a_mode_holds_goes_on_from_its_import_and_leaves_the_charts_crds() {
    let w = World::controlled().await;
    chart(&w, &[config("a", "{{ .Values.a }}"), config("observed", "1")]);
    w.file("chart/crds/widgets.yaml", &crd_of(&[]).to_string());
    w.helm("install $N-web chart --set a=old").await.ok();
    let newer = w.put(&crd_of(&["a"])).await;
    let observing =
        json!({"rules": [{"select": {"name": "observed"}, "managementPolicy": "observe"}]});
    let release = web(&w, json!({"a": "new"}));
    apply(
        &w,
        &[release.clone().with("rules", observing.clone().with("mode", "Observe"))],
        "--adopt --allow-changes",
    )
    .await
    .ok();
    assert_eq!(w.get("ConfigMap/a").await.group(), "");

    apply(&w, &[release.clone().with("rules", observing)], "")
        .await
        .fails("adoption from Helm has not finished");
    w.trimtab("stack apply --adopt").await.fails("--allow-changes");
    w.trimtab("stack apply --adopt --allow-changes")
        .await
        .ok()
        .says("Helm's records are kept")
        .says("ConfigMap $N/observed");
    w.helm("status $N-web").await.ok();
    apply(&w, &[release], "--adopt").await.ok();
    w.helm("status $N-web").await.fails("not found");
    assert_eq!((&*probed(&w, "a").await, &w.get(CRD).await["spec"]), ("new", &newer["spec"]));
}

#[tokio::test]
async fn what_is_unhealthy_is_adopted_as_it_is_with_a_warning() {
    let w = World::new().await;
    chart(&w, &[deployment("web", "unready"), deployment("well", "v1")]);
    w.helm("install $N-web chart").await.ok();
    apply(&w, &[web(&w, json!({}))], "--adopt")
        .await
        .ok()
        .says("warning: $N-web: Deployment $N/web: ")
        .omits("has not seen");
    w.helm("status $N-web").await.fails("not found");
    w.times_out("stack apply", &["Deployment $N/web"]).await;
}

#[tokio::test]
async fn an_adoption_reads_as_one_and_a_charts_nulls_are_one_line() {
    let w = World::new().await;
    let with_null = |name| config(name, "1").with("metadata.labels", Value::Null);
    chart(&w, &["a", "b", "c"].map(with_null));
    w.helm("install $N-web chart").await.ok();
    write(&w, &[of_chart(&w, "web", &[])]);
    let plan = w
        .trimtab("stack plan --adopt --full")
        .await
        .ok()
        .says("1 to adopt: $N-web")
        .omits("to install");
    let plan = plan.omits("meta.helm.sh").omits("managed-by").says("nulls in 3 objects");
    assert_eq!(plan.stderr.matches("nulls").count(), 1, "{}", plan.stderr);
}

#[tokio::test]
async fn a_later_run_retires_helms_records_unless_helm_has_upgraded_since() {
    let w = World::controlled().await;
    chart(&w, &[config("a", "{{ .Values.a }}")]);
    w.helm("install $N-web chart --set a=one").await.ok();
    write(&w, &[web(&w, json!({"a": "one"})).with("rules", json!({"mode": "Approve"}))]);
    w.trimtab("stack apply --adopt").await.says("trimtab approve");
    let waiting = w.get("ClusterObjectDeployment/$N-web").await;
    w.trimtab(&format!("approve $N-web {}", waiting.text("status.planHash"))).await.ok();
    w.trimtab("stack plan --adopt").await.ok().says("delete Helm's records");

    w.helm("upgrade $N-web chart --set a=one").await.ok();
    w.trimtab("stack apply --adopt").await.fails("Helm has stored revision 2 since");
    w.trimtab("stack apply --adopt --allow-changes").await.ok();
    w.helm("status $N-web").await.fails("not found");
}

#[tokio::test]
async fn a_commit_that_has_changed_is_no_checksum_and_helms_hook_loses_what_it_drops() {
    let w = World::new().await;
    let write_chart = |digit: &str, key: &str| {
        let hook =
            config("hook", "").with("data", json!({key: "1"})).hook("pre-install,pre-upgrade");
        let marked = config("a", "{{ randAlpha 9 }}").annotated("commit", &digit.repeat(40));
        chart(&w, &[marked, hook.annotated("helm.sh/hook-delete-policy", "hook-failed")]);
    };
    write_chart("a", "old");
    w.helm("install $N-web chart").await.ok();
    write_chart("b", "old");
    apply(&w, &[web(&w, json!({}))], "--adopt")
        .await
        .fails("differs from Helm's in metadata.annotations.commit");
    write_chart("b", "new");
    w.trimtab("stack apply --adopt --allow-changes").await.ok();
    assert_eq!(w.get("ConfigMap/hook").await["data"], json!({"new": "1"}));
}
