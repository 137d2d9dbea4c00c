//! Objects that move between releases while something fails, is held or is cut off.

use std::sync::atomic::{AtomicBool, Ordering};

use trimtab_testenv::{Fate, Proxy};

use super::*;
use crate::{charts::chart, scopes::*};

in_both_scopes!(
    a_taker_that_rolls_back_gives_the_object_back,
    a_hold_on_either_release_or_on_the_object_holds_its_move,
    an_object_stays_if_it_becomes_shared_or_moves_to_a_disabled_release,
    the_earlier_commit_takes_back_what_an_unfinished_move_has_taken,
);

/// The releases `a` and `b`, of which `holder` has these objects too.
fn pair(w: &World, holder: &str, moving: &[Value]) -> [Value; 2] {
    ["a", "b"].map(|name| {
        release(
            w,
            name,
            &[&[config(name, "1")][..], if name == holder { moving } else { &[] }].concat(),
            &[],
        )
    })
}

/// The object's uid, and the name of its release.
async fn whose(w: &World, reference: &str) -> (String, String) {
    let object = w.get(reference).await;
    assert!(w.is_intact(reference).await, "{reference}");
    let label = object.group().trim_end_matches("_namespaced");
    (object.uid().to_owned(), label.rsplit('-').next().unwrap().to_owned())
}

async fn a_taker_that_rolls_back_gives_the_object_back(scope: ApiScope) {
    let w = World::new().await.in_scope(scope).await;
    apply(&w, &pair(&w, "a", &[deployment("web", "v1")]), "").await.ok();
    let before = whose(&w, "Deployment/web").await;

    let failing = [deployment("web", "v2"), job("migrate", "fails").control("wave", "1")];
    let run = apply(&w, &pair(&w, "b", &failing), "--rollback-on-failure -o json")
        .await
        .fails("rolled back to revision 1");
    assert_eq!(outcomes(&w, &run), "a=RolledOut b=Failed");
    assert_eq!(whose(&w, "Deployment/web").await, before);
    assert_eq!(w.get("Deployment/web").await.text("spec.template.spec.containers.0.image"), "v1");

    apply(&w, &pair(&w, "b", &[deployment("web", "v2")]), "").await.ok();
    assert_eq!(whose(&w, "Deployment/web").await, (before.0.clone(), "b".to_owned()));
    // A rollback by hand spares it too, since the file still lists it.
    w.trimtab(&format!("rollback {} 1", id(&w, "b"))).await.ok();
    assert_eq!(whose(&w, "Deployment/web").await.0, before.0);
}

async fn a_hold_on_either_release_or_on_the_object_holds_its_move(scope: ApiScope) {
    let w = World::new().await.in_scope(scope).await;
    let (a, b, moving) = (id(&w, "a"), id(&w, "b"), [config("moving", "1")]);
    apply(&w, &pair(&w, "a", &moving), "").await.ok();
    let (uid, _) = whose(&w, "ConfigMap/moving").await;
    let mode = async |name: &str, mode: &str| {
        let reference = format!("ClusterObjectDeployment/{}", name.rsplit('/').next().unwrap());
        w.patch(&reference, json!({"spec": {"mode": mode}})).await
    };
    let assert_held = async || {
        assert_eq!(whose(&w, "ConfigMap/moving").await, (uid.clone(), "a".to_owned()));
        assert_eq!(w.get("ConfigMap/moving").await.text("data.value"), "fixed by hand");
    };

    w.trimtab(&format!("pause {a} ConfigMap/moving")).await.ok();
    w.patch("ConfigMap/moving", json!({"data": {"value": "fixed by hand"}})).await;
    write(&w, &pair(&w, "b", &moving));
    w.trimtab("stack plan").await.ok().says("is handed over").says("held: a pause in");
    let run = w.trimtab("stack apply -o json").await.fails("holds the handover");
    assert_eq!((outcomes(&w, &run).as_str(), run.code), ("a=RolledOut b=Skipped", Some(1)));
    assert_held().await;

    // From here on the giver repairs nothing, so that the fix shows whether the taker has written.
    mode(&a, "Observe").await;
    w.trimtab(&format!("resume {a} ConfigMap/moving")).await.ok();
    w.trimtab("stack apply").await.fails("is in Observe mode");
    assert_held().await;

    w.patch("ConfigMap/moving", json!({}).control("paused", "true")).await;
    mode(&a, "Enforce").await;
    w.times_out("stack apply", &["paused"]).await;
    assert_held().await;

    w.trimtab(&format!("pause {b}")).await.ok();
    w.trimtab(&format!("pause {a}")).await.ok();
    w.patch("ConfigMap/moving", json!({}).control("paused", "false")).await;
    w.trimtab("stack apply --timeout 2s").await.says("holds the handover");
    assert_held().await;

    for name in [&a, &b] {
        w.trimtab(&format!("resume {name} --no-wait")).await.ok();
    }
    w.trimtab("stack apply").await.ok();
    assert_eq!(whose(&w, "ConfigMap/moving").await, (uid.clone(), "b".to_owned()));

    // On the way back, each side's approval is needed in turn.
    mode(&a, "Approve").await;
    mode(&b, "Approve").await;
    write(&w, &pair(&w, "a", &moving));
    for (expected, approved) in
        [("a=Skipped b=AwaitingApproval", &b), ("a=AwaitingApproval b=Unchanged", &a)]
    {
        let run = w.trimtab("stack apply -o json").await;
        assert_eq!(outcomes(&w, &run), expected);
        assert_eq!(whose(&w, "ConfigMap/moving").await.1, "b");
        let hash = w
            .trimtab(&format!("status {approved} -o json"))
            .await
            .json()
            .text("planHash")
            .to_owned();
        w.trimtab(&format!("approve {approved} {hash}")).await.ok();
    }
    w.trimtab("stack apply").await.ok();
    assert_eq!(whose(&w, "ConfigMap/moving").await, (uid, "a".to_owned()));
}

async fn an_object_stays_if_it_becomes_shared_or_moves_to_a_disabled_release(scope: ApiScope) {
    let w = World::new().await.in_scope(scope).await;
    let (shared, parked) = (config("shared", "1"), config("parked", "1"));
    apply(&w, &pair(&w, "a", &[shared.clone(), parked.clone()]), "").await.ok();
    let before = (whose(&w, "ConfigMap/shared").await.0, whose(&w, "ConfigMap/parked").await.0);

    let stack = |is_enabled: bool| {
        let later =
            release(&w, "c", std::slice::from_ref(&parked), &[]).with("enabled", is_enabled);
        [&pair(&w, "b", &[shared.clone().control("shared", "true")])[..], &[later]].concat()
    };
    write(&w, &stack(false));
    w.trimtab("stack plan").await.ok().says("which is disabled").omits("to delete");
    w.trimtab("stack apply").await.ok();
    assert_eq!(whose(&w, "ConfigMap/shared").await, (before.0, "b".to_owned()));
    assert_eq!(whose(&w, "ConfigMap/parked").await, (before.1.clone(), "a".to_owned()));
    let mut audit = w.audit().await;
    w.trimtab("stack apply").await.ok().says("2 unchanged.");
    let writes = all_writes(&mut audit).await;
    assert!(writes.iter().all(|write| write.resource.ends_with("reviews")), "{writes:?}");

    apply(&w, &stack(true), "").await.ok();
    assert_eq!(whose(&w, "ConfigMap/parked").await, (before.1, "c".to_owned()));
}

async fn the_earlier_commit_takes_back_what_an_unfinished_move_has_taken(scope: ApiScope) {
    let w = World::new().await.in_scope(scope).await;
    let earlier = [release(&w, "a", &[config("a", "1"), idle_claim("data")], &[])];
    apply(&w, &earlier, "").await.ok();
    let before = whose(&w, CLAIM).await;

    let stuck = [idle_claim("data"), job("migrate", "fails").control("wave", "1")];
    let skipped = [
        release(&w, "first", &[job("check", "fails")], &[]),
        simple(&w, "a", &[]),
        release(&w, "b", &stuck, &["first"]),
    ];
    for (later, holder) in
        [(&skipped[..], "a"), (&[simple(&w, "a", &[]), release(&w, "b", &stuck, &[])], "b")]
    {
        apply(&w, later, "").await.fails("have failed");
        assert_eq!(whose(&w, CLAIM).await.1, holder);
        apply(&w, &earlier, "").await.ok();
        assert_eq!(whose(&w, CLAIM).await, before);
    }
    w.trimtab("stack apply --prune").await.ok().says("2 deleted");
    assert_eq!(whose(&w, CLAIM).await, before);
}

#[tokio::test]
async fn a_crd_moves_from_a_charts_crds_folder_to_another_releases_templates() {
    let w = World::new().await;
    chart(&w, &[config("operator", "1")]);
    let file = w.file("chart/crds/widgets.yaml", &crd_of(&["size"]).to_string());
    apply(&w, &[of_chart(&w, "a", &[])], "").await.ok();
    w.put(&widget("theirs", json!({"size": "1"}))).await;
    let (uid, _) = whose(&w, CRD).await;

    std::fs::remove_file(file).unwrap();
    write(&w, &[of_chart(&w, "a", &["b"]), release(&w, "b", &[crd_of(&["size", "colour"])], &[])]);
    w.trimtab("stack plan").await.ok().says("is handed over").says("colour");
    w.trimtab("stack apply").await.ok().says("2 rolled out.");
    assert_eq!(whose(&w, CRD).await, (uid, "b".to_owned()));
    assert!(w.is_intact("Widget/theirs").await);
}

#[tokio::test]
async fn one_error_or_lost_reply_on_any_request_of_a_move_and_a_prune_ends_nothing() {
    let w = World::new().await;
    for fate in [Fate::Refuse(500), Fate::LoseReply] {
        let moving = [config("moving", "1")];
        apply(&w, &[&pair(&w, "a", &moving)[..], &[simple(&w, "old", &[])]].concat(), "")
            .await
            .ok();
        let (uid, _) = whose(&w, "ConfigMap/moving").await;

        // The first request of each method and path meets the fault.
        let (seen, has_struck) = (
            parking_lot::Mutex::new(std::collections::HashSet::new()),
            std::sync::Arc::new(AtomicBool::new(false)),
        );
        let struck = std::sync::Arc::clone(&has_struck);
        let rule = move |method: &str, uri: &str| {
            let is_first = !uri.contains("watch=")
                && seen.lock().insert(format!("{method} {}", uri.split('?').next().unwrap()));
            struck.fetch_or(is_first && method == "DELETE", Ordering::Relaxed);
            if is_first { fate } else { Fate::Pass }
        };
        let proxy = Proxy::start(&w.user, rule).await.unwrap();
        write(&w, &pair(&w, "b", &moving));
        let run = w.trimtab_as(proxy.user(), "stack apply --prune -o json").await.ok();
        assert_eq!(outcomes(&w, &run), "a=RolledOut b=RolledOut old=Deleted");
        assert_eq!(whose(&w, "ConfigMap/moving").await, (uid, "b".to_owned()));
        assert!(has_struck.load(Ordering::Relaxed) && !w.has("ConfigMap/old").await);
    }
}
