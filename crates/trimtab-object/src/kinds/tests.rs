use serde_json::json;

use super::*;

#[track_caller]
fn check(kind: &str, spec: Value, mut status: Value, expected: &str) {
    let (kind, group) = kind.split_once('.').unwrap_or((kind, ""));
    if status["observedGeneration"].is_null() {
        status["observedGeneration"] = 2.into();
    }
    let object = json!({"metadata": {"generation": 2}, "spec": spec, "status": status});
    let found = format!("{:?}", of(&GroupKind::new(group, kind)).readiness.unwrap()(&object));
    assert!(found.starts_with(expected), "{found}");
}

fn condition(type_: &str, status: &str, reason: &str) -> Value {
    json!({"conditions": [{"type": type_, "status": status, "reason": reason}]})
}

#[test]
fn a_deployment_is_ready_when_only_new_pods_are_left_and_all_are_available() {
    let check =
        |status, expected| check("Deployment.apps", json!({"replicas": 2}), status, expected);
    check(json!({"replicas": 2, "updatedReplicas": 2, "availableReplicas": 2}), "Ready");
    check(
        json!({"replicas": 3, "updatedReplicas": 2, "availableReplicas": 2}),
        "Waiting(\"old Pods",
    );
    check(
        json!({"replicas": 3, "updatedReplicas": 2, "availableReplicas": 2, "unavailableReplicas": 1}),
        "Waiting(\"new Pods",
    );
    check(json!({"replicas": 2, "updatedReplicas": 2, "availableReplicas": 1}), "Waiting(\"1 of 2");
    check(
        json!({"observedGeneration": 1, "replicas": 2, "updatedReplicas": 2, "availableReplicas": 2}),
        "Rolling",
    );
    check(condition("Available", "True", ""), "Rolling(\"0 of 2 Pods are updated");
    check(condition("Progressing", "False", "ProgressDeadlineExceeded"), "Failed");
}

#[test]
fn pods_that_are_not_updated_by_themselves_must_still_be_ready() {
    let on_delete = || json!({"replicas": 1, "updateStrategy": {"type": "OnDelete"}});
    check("StatefulSet.apps", on_delete(), json!({"replicas": 1}), "Waiting");
    check("StatefulSet.apps", on_delete(), json!({"replicas": 1, "readyReplicas": 1}), "Ready");
    check("StatefulSet.apps", json!({}), json!({"replicas": 1, "readyReplicas": 1}), "Rolling");
    check("DaemonSet.apps", on_delete(), json!({"desiredNumberScheduled": 1}), "Waiting");
    let available = || json!({"desiredNumberScheduled": 1, "numberAvailable": 1});
    check("DaemonSet.apps", on_delete(), available(), "Ready");
    check("DaemonSet.apps", json!({}), available(), "Rolling");
}

#[test]
fn a_stuck_pod_is_deleted_only_if_it_is_broken_and_the_update_would_replace_it() {
    let is_deleted = |hash: &str, state: Value, replicas: u8, strategy: Value| {
        let spec = json!({"selector": {"matchLabels": {"a": "b"}}, "updateStrategy": strategy});
        let status = json!({"observedGeneration": 1, "replicas": replicas, "currentRevision": "old", "updateRevision": "new"});
        let set = json!({"metadata": {"uid": "set"}, "spec": spec, "status": status});
        let metadata = json!({"labels": {"controller-revision-hash": hash}, "ownerReferences": [{"uid": "set"}]});
        let pod = json!({"metadata": metadata, "status": {"phase": "Running", "containerStatuses": [{"state": state}]}});
        let conclusion = (workloads::stuck_pod(&set).unwrap().conclude)(&set, &[pod]);
        matches!(conclusion, Some(Readiness::Blocked(_)))
    };
    let crashed = || json!({"terminated": {"exitCode": 1}});
    let rolling = |partition: u8| json!({"rollingUpdate": {"partition": partition}});
    assert!(is_deleted("failed", crashed(), 3, rolling(0)));
    assert!(is_deleted("old", crashed(), 1, rolling(0)));
    assert!(!is_deleted("old", crashed(), 3, rolling(0)));
    assert!(!is_deleted("old", crashed(), 1, json!({})));
    assert!(!is_deleted("new", crashed(), 3, rolling(0)));
    assert!(!is_deleted("failed", json!({"running": {}}), 3, rolling(0)));
    assert!(!is_deleted("failed", crashed(), 3, rolling(1)));
    assert!(!is_deleted("failed", crashed(), 3, json!({"type": "OnDelete"})));
}

#[test]
fn what_runs_must_finish_well() {
    check("Job.batch", json!({}), json!({"active": 1}), "Waiting");
    check("Job.batch", json!({}), condition("Complete", "True", ""), "Ready");
    check(
        "Job.batch",
        json!({}),
        condition("Failed", "True", "BackoffLimitExceeded"),
        "Failed(\"Backoff",
    );
    check("Pod", json!({}), json!({"phase": "Failed"}), "Failed");
}

#[test]
fn every_form_of_a_secret_value_is_hidden() {
    let secret = json!({"data": {"a": "cGEic3MKd29yZA=="}});
    let message = r#"got cGEic3MKd29yZA==, "pa\"ss\nword", pa"ss and word"#;
    let rules = of(&GroupKind::new("", "Secret"));
    assert_eq!(redact(message, rules, &secret), r#"got ***, "***", *** and ***"#);
}

#[test]
fn a_deadline_that_passed_before_the_last_write_is_not_that_writes_failure() {
    let judge = |written: &str| {
        let mut status = condition("Progressing", "False", "ProgressDeadlineExceeded");
        status["conditions"][0]["lastUpdateTime"] = "2030-01-01T00:00:10Z".into();
        status["observedGeneration"] = 3.into();
        let entries = json!([
            {"time": written, "fieldsV1": {"f:spec": {}}},
            {"time": "2030-01-01T00:00:11Z", "fieldsV1": {"f:status": {}}},
        ]);
        let metadata = json!({"generation": 3, "managedFields": entries});
        workloads::deployment(&json!({"metadata": metadata, "status": status}))
    };
    assert!(matches!(judge("2030-01-01T00:00:06Z"), Readiness::Failed(_)));
    assert!(matches!(judge("2030-01-01T00:00:10Z"), Readiness::FailedEarlier(..)));
}
