//! In which order releases go, what a failure stops, and what a stack costs.

use trimtab_testenv::{PodState, Verb};

use super::*;
use crate::{charts::chart, scopes::*};

in_both_scopes!(
    a_release_waits_for_its_own_needs_alone_and_is_deleted_before_them,
    a_failure_stops_what_needs_it_and_lets_the_rest_finish,
    an_unchanged_stack_renders_and_writes_nothing_but_repairs,
);

async fn a_release_waits_for_its_own_needs_alone_and_is_deleted_before_them(scope: ApiScope) {
    let w = World::new().await.in_scope(scope).await;
    let database = release(&w, "db", &[deployment("db", "unready")], &[]);
    let releases = [
        simple(&w, "web", &["db", "queue"]),
        database,
        simple(&w, "queue", &[]),
        simple(&w, "worker", &["queue"]),
    ];
    let meanwhile = async {
        w.until("ConfigMap/worker", Value::is_object).await;
        w.until("Pod/", Value::is_object).await;
        assert!(!w.has("ConfigMap/web").await);
        w.node.set(PodState::healthy);
    };
    let (run, ()) = tokio::join!(apply(&w, &releases, ""), meanwhile);
    run.ok().says(&format!("{}: rolled out", id(&w, "web"))).says("4 rolled out.");

    // Each is an ordinary release.
    w.trimtab(&format!("status {}", id(&w, "db"))).await.ok().says("Ready");
    w.trimtab("stack status").await.ok().says(&id(&w, "worker")).omits("NotInstalled");

    let mut audit = w.audit().await;
    w.trimtab("stack delete --dry-run").await.ok().says("to delete");
    assert_eq!(all_writes(&mut audit).await.len(), 0);
    w.trimtab("stack delete").await.ok().says("4 deleted.");
    let deletes = managed_writes(&mut audit).await;
    let place = |name| deletes.iter().position(|it| it.ends_with(name)).expect(name);
    for (first, second) in [("/web", "/db"), ("/web", "/queue"), ("/worker", "/queue")] {
        assert!(place(first) < place(second), "{deletes:?}");
    }
    w.trimtab("stack status").await.ok().says("NotInstalled");
    w.trimtab("stack delete").await.ok().says("no release");
}

async fn a_failure_stops_what_needs_it_and_lets_the_rest_finish(scope: ApiScope) {
    let w = World::new().await.in_scope(scope).await;
    apply(&w, &[simple(&w, "old", &[]), release(&w, "docs", &[config("docs", "0")], &[])], "")
        .await
        .ok();
    let stack = |image| {
        let migration = release(&w, "db", &[job("migrate", image)], &[]);
        [
            migration,
            simple(&w, "api", &["db"]),
            simple(&w, "web", &["api"]),
            simple(&w, "docs", &[]),
        ]
    };
    let run =
        apply(&w, &stack("fails"), "--prune -o json").await.fails("these releases have failed");
    assert_eq!(outcomes(&w, &run), "api=Skipped db=Failed docs=RolledOut old=Skipped web=Skipped");
    assert!(w.has("ConfigMap/old").await && !w.has("ConfigMap/api").await);
    w.trimtab("stack apply")
        .await
        .fails("Job $N/migrate")
        .says("which has failed")
        .says("2 skipped");

    let run = apply(&w, &stack("v1"), "--prune -o json").await.ok();
    assert_eq!(
        outcomes(&w, &run),
        "api=RolledOut db=RolledOut docs=Unchanged old=Deleted web=RolledOut"
    );
}

async fn an_unchanged_stack_renders_and_writes_nothing_but_repairs(scope: ApiScope) {
    let mut w = World::new().await.in_scope(scope).await;
    // It notes each rendering of the chart.
    let log = w.file("renderings", "");
    let noting = format!(
        "case \"$*\" in *--dry-run=server*) echo >>{};; esac\nexec {} \"$@\"",
        log.display(),
        w.helm.display()
    );
    w.helm = crate::charts::script(&w, "bin/helm", &noting);
    let renderings = || std::fs::read_to_string(&log).unwrap().lines().count();
    chart(
        &w,
        &[config("{{ .Release.Name }}", "{{ .Values.value }}"), service("{{ .Release.Name }}")],
    );
    let stack = |last: &str| {
        let one = |(name, needs, value): (&str, &[&str], &str)| {
            of_chart(&w, name, needs)
                .with("helm.release", name)
                .with("helm.values", json!([{"value": value}]))
        };
        [("a", &[][..], "1"), ("b", &["a"], "1"), ("c", &["a"], "1"), ("d", &["b", "c"], last)]
            .map(one)
    };
    let mut audit = w.audit().await;
    apply(&w, &stack("1"), "").await.ok();
    assert_eq!(renderings(), 4);
    let requests = without_renewals(&mut audit).await;
    let watches = requests.iter().filter(|it| it.verb == Verb::Watch && it.resource == "services");
    assert_eq!(watches.count(), 1, "they share one");

    apply(&w, &stack("1"), "").await.ok().says("4 unchanged.");
    let requests = without_renewals(&mut audit).await;
    let count = |resource| {
        requests.iter().filter(|it| it.resource == resource && it.verb == Verb::List).count()
    };
    assert_eq!((renderings(), count("services")), (4, 1));
    assert!(
        !requests.iter().any(|it| it.is_write() && !it.resource.ends_with("reviews")),
        "{requests:#?}"
    );

    apply(&w, &stack("2"), "").await.ok().says("1 rolled out, 3 unchanged.");
    assert_eq!(
        (renderings(), managed_writes(&mut audit).await),
        (5, vec!["Patch configmaps/d".to_owned()])
    );

    w.delete("ConfigMap/b").await;
    w.patch("ConfigMap/c", json!({"data": {"value": "edited"}})).await;
    w.trimtab("stack plan --exit-code").await.fails("to repair");
    apply(&w, &stack("2"), "").await.ok().says("2 repaired");
    assert_eq!((renderings(), managed_writes(&mut audit).await.len()), (5, 2));
    for name in ["ConfigMap/b", "ConfigMap/c"] {
        assert_eq!(w.get(name).await.text("data.value"), "1");
    }
    w.trimtab("stack plan --exit-code").await.ok();
}

#[tokio::test]
async fn a_controller_drives_a_stacks_releases_and_takes_what_is_rendered() {
    let w = World::controlled().await;
    let stack = |value| [release(&w, "a", &[config("a", value)], &[]), simple(&w, "b", &["a"])];
    apply(&w, &stack("1"), "").await.ok().says("2 rolled out.");
    apply(&w, &stack("2"), "").await.ok().says("1 rolled out, 1 unchanged.");
    w.assert_repairs("ConfigMap/b").await;

    write(&w, &stack("3"));
    w.file("rendered.yaml", &w.trimtab("stack render").await.ok().stdout);
    w.kubectl("apply --server-side --force-conflicts -n trimtab-system -f rendered.yaml")
        .await
        .ok();
    w.until("ConfigMap/a", |it| it.text("data.value") == "3").await;
    w.trimtab("stack delete").await.ok().says("2 deleted.");
}

#[tokio::test]
async fn a_terminal_gets_live_lines_and_a_pipe_gets_plain_ones() {
    let w = World::new().await;
    let stack = |image| [release(&w, "a", &[deployment("a", image)], &[]), simple(&w, "b", &["a"])];
    let plain = apply(&w, &stack("v1"), "").await.ok().says("$N-a: revision 1");
    assert!(!plain.stderr.contains(['\r', '\x1b']));
    write(&w, &stack("v2"));
    let screen = w.trimtab_on_screen("stack apply").await;
    assert!(screen.contains("\x1b[2K") && screen.contains("revision 2"), "{screen:?}");
    assert!(!screen.contains(&w.expand("$N-a: revision")), "{screen:?}");
}
