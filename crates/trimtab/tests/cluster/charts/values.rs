//! What a revision remembers of what it was made from.

use serde_json::json;

use super::*;
use crate::objects::*;

#[tokio::test]
async fn the_flags_for_values_give_what_they_give_helm() {
    for w in World::with_each_helm().await {
        chart(&w, &[]);
        w.file("chart/values.yaml", "{kept: 1, dropped: 1}");
        probe(&w, "all", "list (toJson .Values | b64enc) .Values.int .Values.float");
        w.file("a.yaml", "{float: 1000000, map: {a: 1}, dropped: null}");
        w.file("text", "line\u{85}\n");
        let flags = r#"--values a.yaml --values - --set int=1000000,list[1]=x --set-string s=1 --set-file f=text --set-json 'j={"a":[1]}' --set-literal 'l=a,b=c'"#;
        let run = async |command: &str| {
            w.shell(&format!("echo 'map: {{b: 2}}' | {command} {flags}")).await.ok()
        };
        run("helm install $N -n $N ./chart").await;
        let (rendered, given) =
            (probed(&w, "all").await, w.helm("get values $N -o json").await.json());
        w.helm("uninstall $N").await.ok();
        run(&format!("trimtab {APPLY}")).await;
        assert_eq!(probed(&w, "all").await, rendered);
        assert_eq!(w.trimtab("values $N -o json").await.json(), given);

        w.trimtab(&format!("{APPLY} --reuse-values --set map.a=3")).await.ok().omits("warning");
        assert_eq!(w.trimtab("values $N -o json").await.json(), given.clone().with("map.a", 3));
        // What it prints can be given back, though a file makes each number a float.
        w.file("back.yaml", &w.trimtab("values $N").await.ok().stdout);
        w.trimtab(&format!("{APPLY} --values back.yaml --set int=1000000"))
            .await
            .ok()
            .says("up to date");
        assert_eq!(w.trimtab("values $N 1 -o json").await.json(), given);
    }
}

#[tokio::test]
async fn a_revision_remembers_its_chart_values_notes_user_and_failure() {
    for w in [World::new().await, World::controlled().await] {
        chart(&w, &[deployment("web", "{{ .Values.image }}")]);
        w.file(
            "chart/templates/NOTES.txt",
            "It runs {{ .Values.image }}{{ .Values.none }}.\x1b[2J",
        );
        w.file("rules.yaml", "revisionHistoryLimit: 2");
        w.trimtab(&format!("{APPLY} --rules rules.yaml --set image=v1,password=hunter2"))
            .await
            .ok()
            .says("It runs v1.")
            .omits("\x1b");
        w.node.set(crashes_if_unready);
        let failing = format!("{APPLY} --set image=unready --fail-fast-after 1s --atomic");
        w.trimtab(&failing).await.fails("It was rolled back");

        let history = w.trimtab("history $N -o json").await.omits("hunter2").json();
        for revision in history.items("") {
            assert_eq!(
                revision["source"],
                json!({"chart": "shop", "version": "1.0.0", "appVersion": "2.0"})
            );
            assert_eq!(revision.text("appliedBy"), w.user.name());
            assert_eq!(
                revision.text("failure").contains("Deployment"),
                revision["revision"] == 2,
                "{revision}"
            );
        }
        w.trimtab("values $N").await.ok().says("password: hunter2");
        w.trimtab("notes $N 2").await.ok().says("It runs unready");
        w.kubectl("get clusterobjectdeployments,clusterobjectsets,events -A -o json")
            .await
            .ok()
            .omits("hunter2");

        // A value that no template reads makes no revision, and is remembered all the same.
        w.trimtab(&format!("{APPLY} --set image=v1,password=other"))
            .await
            .ok()
            .says("$N-3 is up to date");
        w.trimtab("values $N").await.ok().says("password: other");
        let bundles = "get secrets -n trimtab-system -o name";
        w.kubectl(bundles).await.ok().says("secret/$N-");
        w.trimtab("delete $N").await.ok();
        w.kubectl(bundles).await.ok().omits("secret/$N-");
    }
}

#[tokio::test]
async fn a_revision_that_no_command_waited_for_keeps_its_failure_too() {
    let w = World::controlled().await;
    w.sync(&[job("migrate", "fails")], "").await;
    w.reaches("ClusterObjectSet/$N-1", "Ready", "ObjectsFailed").await;
    w.sync(&[config("a", "1")], "").await;
    w.reaches("ClusterObjectSet/$N-1", "Ready", "Archived").await;
    let history = w.trimtab("history $N -o json").await.json();
    assert!(history.text("0.failure").contains("BackoffLimitExceeded"), "{history}");
    w.trimtab("values $N").await.fails("no stored values");
    chart(&w, &[config("a", "1")]);
    w.trimtab(&format!("{APPLY} --reuse-values")).await.fails("no stored values");
}

#[tokio::test]
async fn an_import_brings_helms_values_along_and_the_way_back_is_open() {
    for w in World::with_each_helm().await {
        chart(
            &w,
            &[
                deployment("web", "{{ .Values.image }}"),
                job("bye", "v1").hook("pre-install,pre-delete"),
            ],
        );
        w.file("chart/templates/NOTES.txt", "Welcome");
        w.helm("install $N ./chart --set image=v1 --wait").await.ok();
        w.trimtab("import helm $N -n $N").await.ok();
        w.trimtab("notes $N").await.ok().says("Welcome");
        w.trimtab(&format!("{APPLY} --reuse-values")).await.ok();
        assert_eq!(w.list("ReplicaSet").await.len(), 1);
        assert_eq!(w.trimtab("values $N 1 -o json").await.json(), json!({"image": "v1"}));

        // trimtab goes on holding the count that the chart drops.
        let mut web = deployment("web", "{{ .Values.image }}");
        web["spec"].as_object_mut().unwrap().remove("replicas");
        for web in [web.clone().with("spec.replicas", 2), web] {
            chart(&w, &[web]);
            w.trimtab(&format!("{APPLY} --set image=v2")).await.ok();
        }
        w.shell("trimtab values $N >values.yaml; trimtab delete $N --orphan").await.ok();
        w.helm("install $N ./chart --values values.yaml --take-ownership --no-hooks --wait")
            .await
            .ok();
        assert_eq!(w.list("ReplicaSet").await.len(), 2);
        assert_eq!(w.get("Deployment/web").await.at("spec.replicas"), 2);
        w.helm("upgrade $N ./chart --set image=v3 --wait").await.ok();
        assert_eq!(w.get("Deployment/web").await.at(CONTAINER)["image"], "v3");
        w.helm("uninstall $N --no-hooks").await.ok();
        w.gone("Deployment/web").await;
    }
}

#[tokio::test]
async fn atomic_undoes_a_first_install_but_for_what_was_there_and_what_holds_data() {
    for w in [World::new().await, World::controlled().await] {
        let theirs = w.put(&config("adopted", "1")).await;
        let objects = |image| {
            [config("adopted", "1"), config("made", "1"), idle_claim("data"), job("migrate", image)]
        };
        w.try_apply(&objects("fails"), "--atomic --adopt")
            .await
            .fails("The install was undone")
            .says("exited with code 1");
        assert!(!w.has(COD).await && !w.has("ConfigMap/made").await && !w.has("Job/migrate").await);
        assert!(w.is_intact(CLAIM).await && w.get("ConfigMap/adopted").await.uid() == theirs.uid());

        // What it left is taken back, and is left again.
        w.try_apply(&objects("fails"), "--atomic").await.fails("The install was undone");
        assert!(w.has("ConfigMap/adopted").await);
        w.try_apply(&objects("v1"), "--atomic").await.ok();
        w.trimtab("delete $N --allow-destroy").await.ok();
        assert!(!w.has("ConfigMap/adopted").await);
    }
}

#[tokio::test]
async fn the_version_and_the_kinds_of_a_real_cluster_cannot_be_given() {
    let w = World::new().await;
    chart(&w, &[config("a", "1")]);
    for flag in ["--kube-version 1.29.3", "--api-versions a.example.org/v1"] {
        w.trimtab(&format!("{APPLY} {flag}")).await.fails("the chart sees the cluster's own");
    }
}

#[tokio::test]
async fn atomic_rolls_back_after_a_time_out() {
    for w in [World::new().await, World::controlled().await] {
        w.apply(&[deployment("web", "v1")]).await;
        w.apply_times_out(&[deployment("web", "unready")], "--atomic", &["It was rolled back"])
            .await;
        assert_eq!(w.get("Deployment/web").await.at(CONTAINER)["image"], "v1");
        let history = w.trimtab("history $N -o json").await.json();
        let failure = history.items("").iter().rev().nth(1).unwrap().text("failure");
        assert!(failure.contains("timed out") && failure.contains("Deployment"), "{history}");
    }
}
