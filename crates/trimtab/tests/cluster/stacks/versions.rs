//! The versions of charts, the lock file, and the dependencies of a local chart.

use super::*;
use crate::{
    charts::{chart, probe, probed},
    repository::Repository,
};

/// A stack that has `shop` from the repository as `web`, and from the registry as `api`.
fn write_stack(w: &World, repository: &Repository, range: &str, note: &str) {
    let address = &repository.address;
    let of = |name: &str, chart: &str| {
        of_chart(w, name, &[])
            .with("helm", json!({"chart": chart, "version": range, "set": {"note": note}}))
    };
    let repositories = json!({"acme": format!("http://{address}"), "images": {"url": format!("oci://{address}/charts"), "plainHttp": true}});
    w.file(
        "trimtab.yaml",
        &file(&[of("web", "acme/shop"), of("api", "images/shop")])
            .with("repositories", repositories)
            .to_string(),
    );
}

async fn publish(w: &World, repository: &Repository, version: &str, content: &str) {
    chart(w, &[config("{{ .Release.Name }}", &format!("{content} {{{{ .Values.note }}}}"))]);
    repository.publish(w, "chart", "shop", version).await;
}

fn clear_cache(w: &World) {
    std::fs::remove_dir_all(w.folder.join(".cache")).unwrap();
}

#[tokio::test]
async fn a_lock_is_obeyed_until_it_is_updated_and_spares_the_repository() {
    for w in World::with_each_helm().await {
        let repository = Repository::start().await;
        publish(&w, &repository, "1.0.0", "first").await;
        write_stack(&w, &repository, "~1.0", "a");
        w.trimtab("stack lock").await.ok().says("1.0.0");
        publish(&w, &repository, "1.0.1", "second").await;
        publish(&w, &repository, "2.0.0", "third").await;
        w.trimtab("stack apply").await.ok();
        assert_eq!([probed(&w, "$N-web").await, probed(&w, "$N-api").await], ["first a"; 2]);

        clear_cache(&w);
        repository.take_requests();
        w.trimtab("stack lock").await.ok();
        w.trimtab("stack plan --exit-code").await.ok().says("$N-web: shop 1.0.0");
        w.trimtab("stack apply").await.ok().says("2 unchanged");
        assert_eq!(repository.take_requests(), 0);

        let outdated = w.trimtab("stack outdated -o json").await.json();
        assert_eq!(
            ["current", "allowed", "latest"].map(|key| outdated["charts"][1].text(key)),
            ["1.0.0", "1.0.1", "2.0.0"]
        );
        w.trimtab("stack lock --update $N-wbe").await.fails("Did you mean $N-web?");
        w.trimtab("stack lock --update $N-web").await.ok().says("was 1.0.0");
        w.trimtab("stack status").await.ok().says("shop 1.0.0 → 1.0.1");
        w.trimtab("stack plan")
            .await
            .ok()
            .says("$N-web: shop 1.0.0 → 1.0.1\n  $N-api: shop 1.0.0\n");
        w.trimtab("stack apply").await.ok();
        assert_eq!(
            [probed(&w, "$N-web").await, probed(&w, "$N-api").await],
            ["second a", "first a"]
        );
        w.trimtab("list -n $N").await.ok().says("shop 1.0.1");
    }
}

#[tokio::test]
async fn a_lock_that_no_longer_fits_and_a_chart_that_was_published_again_are_refused() {
    let (w, repository) = (World::new().await, Repository::start().await);
    publish(&w, &repository, "1.0.0", "first").await;
    write_stack(&w, &repository, "1.0.0", "a");
    w.trimtab("stack lock").await.ok();
    w.trimtab("stack apply").await.ok();
    let lock = std::fs::read_to_string(w.folder.join("trimtab.lock")).unwrap();

    write_stack(&w, &repository, "^1", "a");
    w.trimtab("stack apply")
        .await
        .fails("trimtab.lock no longer fits the stack")
        .says("Run: trimtab stack lock");
    write_stack(&w, &repository, "1.0.0", "b");
    publish(&w, &repository, "1.0.0", "tampered").await;
    for command in ["apply", "lock --update"] {
        w.trimtab(&format!("stack {command}"))
            .await
            .fails("has changed under its version 1.0.0")
            .says("--update $N-api");
    }
    assert_eq!(std::fs::read_to_string(w.folder.join("trimtab.lock")).unwrap(), lock);

    w.file("trimtab.lock", &lock.replace("  version:", "<<<<<<< HEAD\n  version:"));
    w.trimtab("stack apply").await.fails("trimtab.lock:");
    w.file("trimtab.lock", &format!("\u{feff}{}", lock.replace('\n', "\r\n")));
    w.trimtab("stack lock --update $N-web $N-api").await.ok();
    w.trimtab("stack apply").await.ok();
    assert_eq!(probed(&w, "$N-api").await, "tampered b");
}

#[tokio::test]
async fn the_dependencies_of_a_local_chart_are_built_when_they_are_missing_or_stale() {
    let (w, repository) = (World::new().await, Repository::start().await);
    w.file("db/Chart.yaml", "{apiVersion: v2, name: db, version: 1.0.0}");
    w.file("db/templates/a.yaml", &config("db", "{{ .Chart.Version }}").to_string());
    repository.publish(&w, "db", "db", "1.0.0").await;
    w.file("common/Chart.yaml", "{apiVersion: v2, name: common, version: 1.0.0, type: library}");
    let define = |text: &str| {
        w.file("common/templates/_a.tpl", &format!("{{{{ define `word` }}}}{text}{{{{ end }}}}"))
    };
    let depend = |range: &str| {
        let remote = json!({"name": "db", "version": range, "repository": format!("http://{}", repository.address)});
        let local = json!({"name": "common", "version": "1.x", "repository": "file://../common"});
        w.file("chart/Chart.yaml", &json!({"apiVersion": "v2", "name": "shop", "version": "1.0.0", "dependencies": [remote, local]}).to_string());
    };
    let applied = async || {
        apply(&w, &[of_chart(&w, "web", &[])], "").await.ok();
        [probed(&w, "db").await, probed(&w, "word").await]
    };
    define("one");
    depend("1.x");
    probe(&w, "word", "include `word` .");
    assert_eq!(applied().await, ["1.0.0", "one"]);
    assert!(!w.folder.join("chart/charts").exists());

    // What Helm has put into `charts/` serves for as long as it fits.
    w.helm("dependency update chart").await.ok();
    for version in ["1.1.0", "2.0.0"] {
        repository.publish(&w, "db", "db", version).await;
    }
    define("two");
    repository.take_requests();
    assert_eq!(
        (applied().await, repository.take_requests()),
        (["1.0.0", "two"].map(str::to_owned), 0)
    );
    depend("2.x");
    w.trimtab("stack lock").await.ok().says("2.0.0");
    repository.publish(&w, "db", "db", "2.1.0").await;
    // This is left from a dependency that has gone.
    w.file("gone/Chart.yaml", "{apiVersion: v2, name: gone, version: 1.0.0}");
    w.file("gone/templates/a.yaml", &config("gone", "1").to_string());
    w.helm("package gone --destination chart/charts").await.ok();
    assert_eq!(applied().await, ["2.0.0", "two"]);
    assert!(!w.has("ConfigMap/gone").await);
}
