//! Releases that get another name.

use trimtab_testenv::{Fate, Proxy};

use super::*;
use crate::{charts::chart, scopes::*};

in_both_scopes!(a_rename_changes_only_labels_whether_or_not_the_file_says_so);

/// A chart with a hook for every event, and a password that its install hook draws at random.
fn write_chart(w: &World) {
    let password = secret("password", json!({}))
        .with("stringData.key", "{{ randAlphaNum 16 }}")
        .hook("pre-install");
    let hooks =
        ["pre-upgrade", "pre-delete", "post-delete"].map(|event| job(event, "v1").hook(event));
    chart(
        w,
        &[&[deployment("{{ .Release.Name }}", "{{ .Values.image }}"), password][..], &hooks]
            .concat(),
    );
}

fn app(w: &World, name: &str, image: &str) -> Value {
    of_chart(w, name, &[]).with("helm.values", json!([{"image": image}]))
}

/// All objects that a hook or a restart would change.
async fn state(w: &World) -> Vec<(String, Value, Value)> {
    let all = [
        w.list("Pod").await,
        w.list("Job").await,
        w.list("Deployment").await,
        vec![w.get("Secret/password").await],
    ];
    all.concat()
        .iter()
        .map(|object| (object.uid().to_owned(), object["spec"].clone(), object["data"].clone()))
        .collect()
}

async fn a_rename_changes_only_labels_whether_or_not_the_file_says_so(scope: ApiScope) {
    let w = World::new().await.in_scope(scope).await;
    write_chart(&w);
    let (other, first) = (simple(&w, "other", &[]), w.expand(w.by_scope("$N-first", "first")));
    for image in ["v1", "v2"] {
        apply(&w, &[app(&w, "first", image), other.clone()], "").await.ok();
    }
    let record =
        |name: &str| w.expand(&format!("ClusterObjectDeployment/{}{name}", w.by_scope("$N-", "")));
    w.patch(
        &record("first"),
        json!({"spec": {"mode": "Enforce"}, "metadata": {"annotations": {"team": "shop"}}}),
    )
    .await;
    eventually(async || {
        w.list("Pod").await.iter().all(|pod| {
            pod.text("spec.containers.0.image") != "v1"
                || pod.group().is_empty() && pod.text("metadata.name").starts_with("pre-")
        })
    })
    .await;
    let before = state(&w).await;

    let said = app(&w, "second", "v2").with("renamedFrom", id(&w, "first"));
    let implied = app(&w, "third", "v2").with("helm.release", &*first);
    for (renamed, name, flags) in [(said, "second", ""), (implied, "third", "--prune")] {
        write(&w, &[renamed, other.clone()]);
        if !flags.is_empty() {
            w.trimtab("stack apply").await.fails("renamedFrom");
        }
        w.trimtab(&format!("stack plan {flags}"))
            .await
            .ok()
            .says("1 to rename")
            .says("runs no hook")
            .omits("Hooks:");
        let run = w.trimtab(&format!("stack apply {flags} -o json")).await.ok();
        assert_eq!(outcomes(&w, &run), format!("other=Unchanged {name}=Renamed"));
        assert_eq!(state(&w).await, before);
        assert!(w.get(&format!("Deployment/{first}")).await.group().contains(name));
        assert_eq!(w.get(&record(name)).await.at("metadata.annotations")["team"], "shop");
        w.trimtab(&format!("values {} 1", id(&w, name))).await.ok().says("v1");
    }
    w.trimtab(&format!("status {}", id(&w, "first"))).await.fails("there is no release");

    // The first commit applies again, and so does a rollback from before the renames.
    apply(&w, &[app(&w, "first", "v2"), other], "").await.ok().says("1 renamed");
    assert_eq!(state(&w).await, before);
    w.trimtab(&format!("rollback {} 1", id(&w, "first"))).await.ok();
    assert_eq!(
        w.get(&format!("Deployment/{first}")).await.text("spec.template.spec.containers.0.image"),
        "v1"
    );
}

#[tokio::test]
async fn a_rename_that_is_cut_off_finishes_or_goes_back_under_a_controller() {
    let w = World::controlled().await;
    let objects =
        [deployment("web", "v1"), idle_claim("data"), job("cleanup", "v1").hook("pre-delete")];
    let (old, new) = (
        [release(&w, "old", &objects, &[])],
        [release(&w, "new", &objects, &[]).with("renamedFrom", id(&w, "old"))],
    );
    apply(&w, &old, "").await.ok();
    let uids = async || {
        [w.get(CLAIM).await, w.get("Deployment/web").await].map(|object| object.uid().to_owned())
    };
    let before = uids().await;

    // While the records are copied, before the old ones are deleted, and in the last step.
    let cuts = [
        ("PATCH", "clusterobjectsets/$N-new", 1),
        ("DELETE", "-old", 1),
        ("PATCH", "clusterobjectdeployments/$N-new", 3),
    ];
    for (at, (cut_method, path, nth)) in cuts.into_iter().enumerate() {
        let (path, count) = (w.expand(path), std::sync::atomic::AtomicUsize::new(1));
        let rule = move |method: &str, uri: &str| {
            let is_meant = method == cut_method && uri.contains(&path) && !uri.contains("dryRun");
            if is_meant && count.fetch_add(1, std::sync::atomic::Ordering::Relaxed) >= nth {
                Fate::Refuse(403)
            } else {
                Fate::Pass
            }
        };
        let proxy = Proxy::start(&w.user, rule).await.unwrap();
        write(&w, &new);
        w.trimtab_as(proxy.user(), "stack apply").await.fails("have failed");
        if at % 2 == 0 {
            w.trimtab("stack apply").await.ok();
            assert_eq!(w.get(CLAIM).await.group(), id(&w, "new"));
        }
        apply(&w, &old, "").await.ok();
        assert_eq!((uids().await, w.get(CLAIM).await.group()), (before.clone(), &*id(&w, "old")));
        assert!(!w.has("ClusterObjectDeployment/$N-new").await && !w.has("Job/cleanup").await);
    }
    w.assert_repairs("Deployment/web").await;
}

#[tokio::test]
async fn a_release_that_takes_from_several_is_refused_if_it_has_hooks_and_theirs_do_not_run() {
    let w = World::new().await;
    let part = |name: &str| {
        release(
            &w,
            name,
            &[config(name, "1"), job(&format!("end-{name}"), "v1").hook("pre-delete")],
            &[],
        )
    };
    apply(&w, &[part("a"), part("b"), simple(&w, "other", &[])], "").await.ok();

    let merged = [config("a", "1"), config("b", "1"), job("setup", "v1").hook("pre-install")];
    let stack = |new: Value| [new, simple(&w, "other", &[])];
    apply(&w, &stack(release(&w, "c", &merged, &[])), "--prune").await.fails("renamedFrom: $N-a");
    apply(&w, &stack(release(&w, "c", &merged, &[]).with("renamedFrom", "$N-a")), "--prune")
        .await
        .ok();
    assert_eq!(
        [w.get("ConfigMap/a").await.group(), w.get("ConfigMap/b").await.group()],
        [id(&w, "c"), id(&w, "c")]
    );
    assert!(w.list("Job").await.is_empty());
}

#[tokio::test]
async fn a_rename_applies_what_has_changed_beside_a_chart_and_keeps_its_history_across_scopes() {
    let w = World::new().await;
    w.trimtab("install --no-controller").await.ok();
    chart(&w, &[config("random", "{{ randAlphaNum 8 }}")]);
    let named = |name: &str, value| {
        [of_chart(&w, "a", &[])
            .with("files", json!([w.manifests(&[config("plain", value)])]))
            .with("name", name)]
    };
    apply(&w, &named("$N", "1"), "").await.ok();
    apply(&w, &named("$N/team", "2").map(|new| new.with("renamedFrom", "$N")), "").await.ok();
    assert_eq!(w.get("ConfigMap/plain").await.text("data.value"), "2");

    apply(&w, &named("$N", "3"), "").await.fails("renamedFrom: $N/team");
    apply(&w, &named("$N", "3").map(|new| new.with("renamedFrom", "$N/team")), "")
        .await
        .ok()
        .omits("not carried over");
    w.trimtab("rollback $N 1").await.ok();
    assert_eq!(w.get("ConfigMap/plain").await.text("data.value"), "1");
}

#[tokio::test]
async fn a_forged_rename_gets_a_team_nothing_of_another_release() {
    let w = World::new().await;
    w.trimtab("install --no-controller").await.ok();
    let kept = simple(&w, "kept", &[]);
    apply(&w, std::slice::from_ref(&kept), "").await.ok();
    for (name, object) in [("$N/forged", "mine"), ("$N-orphan", "theirs")] {
        w.trimtab(&format!("apply {name} -n $N -f {}", w.manifests(&[config(object, "1")])))
            .await
            .ok();
    }
    let uid = w.get("ClusterObjectDeployment/$N-orphan").await.uid().to_owned();
    let forge = async |original: &str| {
        let renaming = json!({"renaming": {"from": {"release": original, "uid": uid, "state": "", "isCopied": true}}});
        let marks = json!({})
            .control("stack", r#"{"name": "$N"}"#)
            .control("handovers", &renaming.to_string());
        w.patch("ObjectDeployment/forged", marks).await
    };

    // It claims to be a release that runs, one that has lost its deployment, and one that is yet to be installed.
    forge("$N-orphan").await;
    w.trimtab("stack apply").await.fails("has not taken the place of");
    w.kubectl("delete clusterobjectdeployment $N-orphan --cascade=orphan").await.ok();
    w.trimtab("stack apply").await.ok();
    assert_eq!(w.get("ConfigMap/theirs").await.group(), id(&w, "orphan"));
    forge("$N-new").await;
    let run = apply(&w, &[kept, simple(&w, "new", &[])], "").await.ok();
    run.omits("it was $N/forged");
    assert!(w.has("ConfigMap/mine").await);
}

#[tokio::test]
async fn a_move_that_cannot_be_made_is_refused_first_and_one_that_was_held_does_not_outlive_its_release()
 {
    let w = World::new().await;
    w.trimtab("install --no-controller").await.ok();
    let own = w.manifests(&[namespace("$N-own"), config("a", "1")]);
    w.trimtab(&format!("apply $N-own -n $N-own -f {own}")).await.ok();
    w.trimtab("move $N-own").await.fails("nothing was changed").says("Namespace $N-own");

    w.apply(&[config("a", "1")]).await;
    w.patch(COD, json!({"spec": {"mode": "Approve"}})).await;
    w.trimtab("move $N").await.fails("awaits approval");
    w.trimtab("delete $N").await.ok();
    assert!(!w.has("ConfigMap/a").await);
}
