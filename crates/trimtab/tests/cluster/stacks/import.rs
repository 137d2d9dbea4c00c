//! From real Helm and real helmfile to a stack.

use trimtab_testenv::Program;

use super::*;
use crate::charts::write_chart;

/// Applies what `stack import` has printed, which must leave the Pod and the generated password alone.
async fn assert_adopts(w: &World, imported: &str) {
    let state = async || {
        let seen = |it: &Value| it.at("status.observedGeneration") == it.at("metadata.generation");
        w.until("Deployment/web", seen).await;
        let pods = [w.list("Pod").await, w.list("ReplicaSet").await].concat();
        (
            Vec::from_iter(pods.iter().map(|it| it.uid().to_owned())),
            w.get("Secret/password").await["data"].clone(),
        )
    };
    let before = state().await;
    w.file("trimtab.yaml", &imported.replace("name: imported", "name: $N"));
    w.trimtab("stack apply").await.fails("--adopt");
    w.trimtab("stack plan --adopt").await.ok().omits("Restart").omits("Helm still has");
    w.trimtab("stack apply --adopt").await.ok().says("1 rolled out.");
    assert_eq!(state().await, before);
    assert_eq!(w.get("Deployment/web").await.group(), w.name);
    w.helm("status $N").await.fails("not found");
    w.trimtab("stack apply").await.ok().says("1 unchanged.");
}

#[tokio::test]
async fn helms_releases_become_a_stack_with_no_pod_restarted() {
    let w = World::new().await;
    write_chart(&w);
    w.helm("install $N ./chart").await.ok();
    w.helm("upgrade $N ./chart --wait --set image=v2").await.ok();
    let imported = w.trimtab("stack import -n $N").await.ok().says("where the chart shop is from");
    assert_adopts(&w, &imported.stdout.replace("chart: shop", "chart: ./chart")).await;
}

#[tokio::test]
async fn a_helmfile_becomes_a_stack_with_no_pod_restarted() {
    let w = World::new().await;
    write_chart(&w);
    w.file("values.yaml", "extra: false");
    let release = "{name: $N, namespace: $N, chart: ./chart, values: [values.yaml], set: [{name: image, value: '{{ `v2` }}'}]}";
    w.file(
        "helmfile.yaml.gotmpl",
        &format!("helmDefaults: {{wait: true, atomic: true}}\nreleases: [{release}]"),
    );
    let helmfile = Program::Helmfile.locate().await.unwrap().display().to_string();
    w.shell(&format!("{helmfile} sync; {helmfile} sync; {helmfile} build >built.yaml")).await.ok();
    w.trimtab("stack import --helmfile helmfile.yaml.gotmpl").await.fails("build");
    let imported =
        w.trimtab("stack import --helmfile built.yaml").await.ok().says("helmDefaults.atomic");
    assert_eq!(imported.stderr.lines().count(), 1, "{}", imported.stderr);
    assert_adopts(&w, &imported.stdout).await;
}

#[tokio::test]
async fn an_adoption_reads_as_one_and_a_charts_nulls_are_one_line() {
    let w = World::new().await;
    let with_null = |name| config(name, "1").with("metadata.labels", Value::Null);
    crate::charts::chart(&w, &["a", "b", "c"].map(with_null));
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
