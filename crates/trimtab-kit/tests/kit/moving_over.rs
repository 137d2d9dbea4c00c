//! An operator among others: after an earlier one, beside a second, and with names and a status of its own.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Service;
use parking_lot::Mutex;
use serde_json::{Value, json};
use trimtab_kit::{Child, Children, Operator, provenance::CREATED_BY, testing::Offline};

use crate::{cloud::Cloud, site::*, things::*};

#[tokio::test]
async fn two_controllers_of_one_kind_stay_apart() {
    let site = Site::new::<Thing>().await;
    let (things, cloud) = (Things::default(), Cloud::<0>::default());
    // It wants no key, and would prune every one that it took for its own.
    let keyless = Operator::new("keyless", Children::new(|_: &Thing| Ok(Vec::new())));
    let _running = [
        site.start(things.operator(), "1").await,
        site.start(keyless, "1").await,
        site.start(cloud.operator().auxiliary(), "1").await,
    ];
    site.put("t", json!({}), json!({"items": ["a"]})).await;
    let converged = |it: &Value| {
        let conditions = it["status"]["conditions"].as_array().into_iter().flatten();
        conditions.filter(|it| it["status"] == "True").count() == 6
    };
    let resource = site.until("t", converged).await;
    assert_eq!(condition(&resource, "cloud/Ready")["reason"], "Applied");
    assert_eq!(resource["metadata"]["annotations"]["trimtab.dev/external-name-cloud"], "b1");
    assert_eq!(
        (things.items(), resource["metadata"]["finalizers"].as_array().unwrap().len()),
        (vec!["a".to_owned()], 2)
    );

    site.delete("t").await;
    site.gone("t").await;
    assert!(things.items().is_empty() && cloud.names().is_empty());
}

#[tokio::test]
async fn an_auxiliary_controller_finds_its_thing_after_a_rename_and_the_loss_of_the_status() {
    let (site, cloud) = (Site::new::<Thing>().await, Cloud::<0>::default());
    let running = site.start(cloud.operator().auxiliary(), "1").await;
    site.put("t", json!({}), json!({})).await;
    site.until("t", |it| condition(it, "cloud/Converged")["status"] == "True").await;
    drop(running);
    site.patch("t", json!({"status": {"reconcilers": null, "conditions": null}})).await;
    let renamed = Operator::new("renamed", trimtab_kit::external::Adapter::new(cloud.clone()));
    let _running = site.start(renamed.formerly("cloud"), "1").await;
    site.delete("t").await;
    site.gone("t").await;
    assert!(cloud.names().is_empty());
}

#[tokio::test]
async fn a_renamed_controller_takes_over_what_it_has_recorded() {
    let (site, things) = (Site::new::<Thing>().await, Things::default());
    let running = site.start(things.operator(), "1").await;
    site.put("t", json!({}), json!({"items": ["a"]})).await;
    site.converged("t").await;
    drop(running);
    let _running =
        site.start(Operator::new("renamed", things.clone()).formerly("things"), "1").await;
    site.delete("t").await;
    site.gone("t").await;
    assert!(things.items().is_empty());
}

#[tokio::test]
async fn an_operator_that_moves_over_keeps_its_finalizer_and_its_annotations_and_stamps_nothing_as_its_own()
 {
    let (site, cloud) = (Site::new::<Thing>().await, Cloud::<0>::default());
    let running = site.start(cloud.operator(), "").await;
    site.put("of-the-kit", json!({}), json!({})).await;
    site.converged("of-the-kit").await;
    drop(running);
    site.put("theirs", json!({"example.org/paused": "true"}), json!({})).await;
    site.patch("theirs", json!({"metadata": {"finalizers": ["example.org/cleanup"]}})).await;
    site.put("with-status", json!({"example.org/paused": "true"}), json!({})).await;
    site.patch("with-status", json!({"status": {"warnings": ["of another operator"]}})).await;

    let _running = site
        .start(cloud.operator().domain("example.org").finalizer("example.org/cleanup"), "2")
        .await;
    for name in ["theirs", "with-status"] {
        let annotations =
            site.reaches(name, "Observed", "Pending").await["metadata"]["annotations"].take();
        assert_eq!(
            annotations,
            json!({"example.org/paused": "true", "example.org/modified-by-version": "2"})
        );
    }
    site.annotate("theirs", "example.org/paused", None).await;
    assert_eq!(
        site.converged("theirs").await["metadata"]["annotations"]["example.org/external-name"],
        "b2"
    );
    for name in ["of-the-kit", "theirs"] {
        let resource = site
            .until(name, |it| it["metadata"]["finalizers"] == json!(["example.org/cleanup"]))
            .await;
        assert!(resource["metadata"]["annotations"][CREATED_BY].is_null());
        site.delete(name).await;
        site.gone(name).await;
    }
    assert_eq!((cloud.names().len(), cloud.edit(|it| it.creates)), (0, 2));
}

#[tokio::test]
async fn krateos_policy_is_read_and_a_create_that_it_forbids_is_no_failure() {
    let (site, things) = (Site::new::<Thing>().await, Things::default());
    let observed = json!({"krateo.io/management-policy": "observe"});
    let service = |annotations: Value| {
        let (metadata, spec) =
            (json!({"name": "web", "annotations": annotations}), json!({"clusterIP": "None"}));
        Child::new(
            json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}),
        )
    };
    let of_child = observed.clone();
    let operator = things.operator().owns::<Service>().children(move |thing, _| {
        Ok(vec![service(if thing.spec.items.is_empty() { of_child.clone() } else { json!({}) })?])
    });
    let _running = site.start(operator, "1").await;
    for (name, annotations, items, pending) in
        [("resource", observed, json!(["a"]), 2), ("child", json!({}), json!([]), 1)]
    {
        site.put(name, annotations, json!({"items": items})).await;
        let held = site.reaches(name, "Applied", "Pending").await;
        assert_eq!(held["status"]["pendingCount"], pending);
        assert!(converged_message(&held).ends_with("forbidden by the policy observe"));
    }
    assert!(things.items().is_empty());
}

#[tokio::test]
async fn a_chosen_label_or_annotation_wakes_a_resource() {
    let (site, things) = (Site::new::<Thing>().await, Things::default());
    let _running = site
        .start(things.operator().reconciles_on_label("tier").reconciles_on_annotation("note"), "1")
        .await;
    site.put("t", json!({}), json!({})).await;
    site.converged("t").await;
    site.patch("t", json!({"metadata": {"labels": {"tier": "gold"}}})).await;
    things.until(|it| it.plans == 2).await;
    site.annotate("t", "note", Some("hello")).await;
    things.until(|it| it.plans == 3).await;
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl std::io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn a_failure_is_a_warning_and_what_was_reported_before_it_is_stored_with_no_secret() {
    let (site, log) = (Site::new::<Gadget>().await, Log::default());
    let writer = log.clone();
    let logs =
        tracing_subscriber::fmt().with_env_filter("warn").with_writer(move || writer.clone());
    // The operator's tasks run on this thread.
    let _logging = tracing::subscriber::set_default(logs.finish());
    let operator = Operator::new("gadgets", Children::new(|_: &Gadget| Ok(Vec::new()))).children(|_, cx| {
        cx.hide("letmein");
        let backed_up = json!({"type": "BackedUp", "status": "False", "reason": "Refused", "message": "letmein is wrong"});
        cx.report(&json!({"address": "db://letmein@shop", "conditions": [backed_up]}))?;
        Err("letmein does not work".into())
    });
    let _running = site.start(operator, "1").await;
    site.put("t", json!({}), json!({})).await;
    let failed = site.reaches("t", "PlanFailed", "PlanFailed").await;
    assert_eq!(condition(&failed, "BackedUp")["observedGeneration"], 1);
    assert!(
        failed["status"]["address"].as_str().unwrap().ends_with("@shop")
            && !failed.to_string().contains("letmein")
    );
    let log = String::from_utf8(log.0.lock().clone()).unwrap();
    assert!(log.contains("does not work") && !log.contains("letmein"), "{log}");
}

#[tokio::test]
async fn a_report_may_repeat_the_kits_fields_and_not_change_them() {
    let ready = json!({"type": "Ready", "status": "True", "reason": "Applied", "message": "", "lastTransitionTime": "2030-01-01T00:00:00Z"});
    let status = json!({"observedGeneration": 1, "conditions": [ready]});
    let gadget: Gadget =
        serde_json::from_value(json!({"metadata": {}, "spec": {}, "status": status})).unwrap();
    let offline = Offline::new(&gadget).unwrap();
    let cx = offline.context();
    cx.report(&GadgetStatus { address: Some("a".into()), ..gadget.status.unwrap() }).unwrap();
    for (report, why) in [
        (json!({"address": "b", "owned": ["a"]}), "status.owned is the kit's to set"),
        (
            json!({"conditions": [{"type": "Ready", "status": "False"}]}),
            "the condition Ready is the kit's to set",
        ),
    ] {
        assert_eq!(cx.report(&report).unwrap_err().to_string(), why);
    }
    assert_eq!(Value::from(offline.status()), json!({"address": "a"}));
}
