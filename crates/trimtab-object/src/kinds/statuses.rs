//! Statuses of custom resources, and what the rules make of each.

use serde_json::{Value, json};

use crate::key::GroupKind;

/// Reads `Ready=True/Reason@generation#second`, in which all after the status may be left out.
fn conditions(text: &str) -> Value {
    let condition = |word: &str| {
        let (word, second) = word.split_once('#').unwrap_or((word, "00"));
        let (word, generation) = word.split_once('@').unwrap_or((word, ""));
        let (word, reason) = word.split_once('/').unwrap_or((word, ""));
        let (type_, status) = word.split_once('=').unwrap();
        json!({"type": type_, "status": status, "reason": reason, "observedGeneration": generation.parse::<u8>().ok(),
            "lastTransitionTime": format!("2030-01-01T00:00:{second}Z")})
    };
    text.split(' ').map(condition).collect()
}

/// The object is at generation 2.
#[track_caller]
fn check(kind: &str, spec: Value, status: Value, expected: &str) {
    let (kind, group) = kind.split_once('.').unwrap();
    let metadata = json!({"generation": 2, "namespace": "shop"});
    let object = json!({"apiVersion": format!("{group}/v1"), "kind": kind, "metadata": metadata, "spec": spec, "status": status});
    let found =
        format!("{:?}", super::of(&GroupKind::new(group, kind)).readiness.unwrap()(&object));
    assert!(found.starts_with(expected), "{status}: {found}");
}

#[test]
fn conditions_hold_an_object_only_if_they_are_clear() {
    for (text, expected) in [
        ("Ready=True", "Ready"),
        ("Ready=true", "Ready"),
        ("Ready=False/NoPower", "Waiting(\"the condition Ready is False: NoPower"),
        ("Available=Unknown", "Waiting"),
        ("Available=True Degraded=False Progressing=False", "Ready"),
        ("Available=True Degraded=True", "Waiting(\"the condition Degraded"),
        ("Ready=True Synced=False", "Waiting(\"the condition Synced"),
        ("Stalled=True", "Failed"),
        // What is left over from earlier.
        ("Failed=True#10 Available=True#20", "Assumed(\"the condition Failed is True, but"),
        ("Failed=True#20 Available=True#10", "Waiting"),
        ("Ready=False#10 Ready=True#20", "Ready"),
        ("Ready=True#20 Ready=False#10", "Ready"),
        // Parts, and what only sounds like one.
        ("DatabaseReady=False", "Waiting"),
        ("BackupReady=False Ready=True", "Assumed"),
        ("BackupReady=False/NotConfigured", "Assumed(\"its status follows no"),
        ("UpgradeAvailable=False NoErrors=True", "Assumed(\"its status follows no"),
        ("Progressing=True/Deploying", "Waiting"),
        ("Progressing=True/Deploying Available=True", "Assumed"),
        ("Initializing=True", "Waiting"),
        ("initializing=True#10 ready=True#20", "Ready"),
        ("Wired=False/LookupFailed", "Waiting"),
        ("Degraded=False/ReconcileError Failed=False/Failed", "Assumed(\"its status follows no"),
        ("Progressing=True/NewReplicaSetAvailable Available=True", "Ready"),
        ("Progressing=False/ProgressDeadlineExceeded Available=True", "Waiting"),
        // Off on purpose.
        ("Ready=False/Suspended", "Excused"),
        ("Ready=True Synced=False/ReconcilePaused", "Ready"),
        ("Ready=False@1 Paused=True@1", "Excused"),
        // Generations.
        ("Available=True@1", "Rolling"),
        ("Available=True@0", "Ready"),
        ("Available=True@1 Reconciled=True@2", "Ready"),
        ("Available=True@2 Degraded=True@1", "Ready"),
        ("Ready=True@1 Reconciled=True@2", "Rolling"),
    ] {
        check("Widget.example.org", json!({}), json!({"conditions": conditions(text)}), expected);
    }
}

#[test]
fn states_and_counts_are_read_in_their_usual_spellings() {
    for (status, expected) in [
        (json!({}), "Ready"),
        (json!({"phase": "Running"}), "Ready"),
        (
            json!({"phase": "Failed", "message": "no disk"}),
            "Waiting(\"status.phase is Failed: no disk",
        ),
        (json!({"state": "CREATE_FAILED"}), "Waiting"),
        (json!({"status": "not-ready"}), "Waiting"),
        (json!({"health": {"status": "Degraded"}}), "Waiting"),
        (json!({"phase": "Pending"}), "Waiting"),
        (json!({"phase": "Pending", "conditions": conditions("Ready=True")}), "Assumed"),
        (json!({"phase": "Failed", "conditions": conditions("Ready=True")}), "Waiting"),
        (json!({"phase": "Paused", "conditions": conditions("Ready=False")}), "Excused"),
        (json!({"phase": "Humming"}), "Assumed(\"status.phase is Humming, which is no known state"),
        (json!({"state": "NoError"}), "Assumed"),
        (json!({"clusterState": "Failed"}), "Waiting(\"status.clusterState is Failed"),
        (json!({"clusterState": "Failed", "phase": "Running"}), "Assumed"),
        (json!({"lastBackupStatus": "Failed"}), "Assumed"),
        (json!({"readyReplicas": 2}), "Waiting(\"status.readyReplicas is 2 of 3"),
        (json!({"readyReplicas": 2, "desiredReplicas": 2}), "Ready"),
        (json!({"readyReplicas": 2, "conditions": conditions("Ready=True")}), "Assumed"),
        (json!({"replicas": 3}), "Assumed"),
        (json!({"ready": false}), "Waiting"),
        (json!({"error": {"message": "no disk"}}), "Waiting"),
        (json!({"phase": "Running", "observedGeneration": "1"}), "Rolling"),
    ] {
        check("Widget.example.org", json!({"replicas": 3}), status, expected);
    }
}

#[test]
fn a_route_must_be_accepted_by_each_parent_that_it_names() {
    let entry = |name: &str, text| json!({"parentRef": {"name": name, "namespace": "shop"}, "conditions": conditions(text)});
    let good = || entry("edge", "Accepted=True@2 ResolvedRefs=True@2");
    for (parents, expected) in [
        (json!([good()]), "Ready"),
        (
            json!([entry("edge", "Accepted=False@2")]),
            "Waiting(\"for Gateway edge, the condition Accepted",
        ),
        (json!([entry("edge", "Accepted=True@2 ResolvedRefs=False@2")]), "Waiting"),
        (json!([entry("edge", "Accepted=True@1")]), "Rolling"),
        (
            json!([
                good(),
                entry("edge", "Accepted=False@1"),
                entry("dropped", "Accepted=False@2")
            ]),
            "Ready",
        ),
        (json!([entry("dropped", "Accepted=True@1")]), "Assumed(\"Gateway edge has not reported"),
    ] {
        let spec = json!({"parentRefs": [{"name": "edge"}]});
        check("HTTPRoute.gateway.networking.k8s.io", spec, json!({"parents": parents}), expected);
    }
    let listeners = json!([{"name": "https", "conditions": conditions("ResolvedRefs=False")}]);
    let status =
        json!({"conditions": conditions("Accepted=True Programmed=True"), "listeners": listeners});
    check(
        "Gateway.gateway.networking.k8s.io",
        json!({}),
        status,
        "Waiting(\"for the listener https",
    );
}

#[test]
fn a_row_of_the_table_decides_for_its_kinds() {
    let tasks = |state: &str| json!({"connectorStatus": {"tasks": [{"state": "RUNNING"}, {"state": state}]}});
    let routers = |text| json!({"ingress": [{"conditions": conditions("Admitted=False")}, {"conditions": conditions(text)}]});
    for (kind, spec, status, expected) in [
        (
            "postgresql.acid.zalan.do",
            json!({}),
            json!({"PostgresClusterStatus": "SyncFailed"}),
            "Waiting(\"by the rule for postgresql, status.Postgres",
        ),
        (
            "postgresql.acid.zalan.do",
            json!({}),
            json!({"PostgresClusterStatus": "Running"}),
            "Ready",
        ),
        ("KafkaConnector.kafka.strimzi.io", json!({}), tasks("FAILED"), "Waiting"),
        ("KafkaConnector.kafka.strimzi.io", json!({}), tasks("RUNNING"), "Ready"),
        (
            "Fleet.agones.dev",
            json!({"replicas": 3}),
            json!({"replicas": 3, "readyReplicas": 1}),
            "Ready",
        ),
        ("Fleet.agones.dev", json!({"replicas": 3}), json!({"replicas": 2}), "Waiting"),
        (
            "Rollout.argoproj.io",
            json!({}),
            json!({"phase": "Healthy", "observedGeneration": "1"}),
            "Rolling",
        ),
        ("Rollout.argoproj.io", json!({}), json!({"phase": "Paused"}), "Excused"),
        (
            "HelmRepository.source.toolkit.fluxcd.io",
            json!({"type": "oci"}),
            json!({"observedGeneration": -1}),
            "Excused",
        ),
        (
            "VirtualMachine.kubevirt.io",
            json!({}),
            json!({"printableStatus": "Running", "observedGeneration": 1}),
            "Ready",
        ),
        (
            "Bucket.s3.services.k8s.aws",
            json!({}),
            json!({"conditions": conditions("ACK.Terminal=True")}),
            "Waiting",
        ),
        ("Route.route.openshift.io", json!({}), routers("Admitted=True"), "Ready"),
        ("Route.route.openshift.io", json!({}), routers("Admitted=False"), "Waiting"),
    ] {
        check(kind, spec, status, expected);
    }
    let writes_none =
        |kind| super::writes_no_status(&GroupKind::new("monitoring.coreos.com", kind));
    assert!(writes_none("ServiceMonitor") && !writes_none("Prometheus"));
}
