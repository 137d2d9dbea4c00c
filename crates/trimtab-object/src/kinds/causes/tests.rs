use serde_json::json;

use super::*;

fn pod(container: Value) -> Value {
    let mut status = json!({"name": "main", "ready": false, "restartCount": 0});
    status.as_object_mut().unwrap().extend(container.as_object().unwrap().clone());
    json!({"spec": {"containers": [{"name": "main", "image": "web:2", "startupProbe": {}}]}, "status": {"phase": "Pending", "containerStatuses": [status]}})
}

fn event(second: u8, reason: &str, message: &str) -> Value {
    let time = format!("2030-01-01T00:00:{second:02}Z");
    json!({"reason": reason, "message": message, "lastTimestamp": time, "involvedObject": {"fieldPath": "spec.containers{main}"}})
}

fn exit(code: u8, reason: &str) -> Value {
    json!({"terminated": {"exitCode": code, "reason": reason, "startedAt": "2030-01-01T00:00:30Z"}})
}

fn waiting(reason: &str) -> Value {
    json!({"waiting": {"reason": reason}})
}

#[test]
fn the_most_telling_problem_of_a_pod_wins_with_its_outlook() {
    use Outlook::*;
    use Trouble::*;
    let running = || json!({"running": {}});
    let unready = || event(59, "Unhealthy", "Readiness probe failed: no");
    let killed = || event(10, "Killing", "Container main failed liveness probe, will be restarted");
    let no_secret = || event(10, "FailedMount", r#"failed for volume "v" : secret "s" not found"#);
    let creating = || json!({"state": waiting("ContainerCreating")});
    let again =
        |count: u8, last| json!({"state": running(), "lastState": last, "restartCount": count});
    for (container, events, expected) in [
        (json!({"state": running()}), vec![], None),
        (json!({"state": running()}), vec![unready()], Some((Probe, MayPass))),
        (
            json!({"state": running(), "started": false}),
            vec![event(1, "Unhealthy", "Startup probe failed: no")],
            Some((Probe, Open)),
        ),
        (json!({"state": exit(1, "Error")}), vec![unready()], Some((Exit, Poor))),
        (json!({"state": exit(0, "Completed")}), vec![], Some((Exit, Poor))),
        (again(1, exit(1, "Error")), vec![unready()], Some((Exit, MayPass))),
        (again(2, exit(1, "Error")), vec![killed()], Some((Exit, Poor))),
        (again(2, exit(137, "Error")), vec![killed()], Some((Killed, Poor))),
        (again(2, exit(137, "OOMKilled")), vec![killed()], Some((OutOfMemory, Poor))),
        (again(2, json!({})), vec![unready()], Some((Restart, MayPass))),
        (json!({"state": running(), "lastState": exit(1, "Error"), "ready": true}), vec![], None),
        (json!({"state": waiting("InvalidImageName")}), vec![], Some((Image, Hopeless))),
        (creating(), vec![no_secret()], Some((Reference, Poor))),
        (creating(), vec![no_secret(), event(11, "Pulling", "")], None),
        (creating(), vec![event(10, "FailedAttachVolume", "busy")], Some((Setup, MayPass))),
    ] {
        let found = of_pod(&pod(container.clone()), &events, &[])
            .map(|problem| (problem.trouble, problem.outlook));
        assert_eq!(found, expected, "{container} {events:?}");
    }
}

#[test]
fn what_a_container_may_have_written_stays_out_of_the_summary() {
    let start =
        json!({"state": {"waiting": {"reason": "RunContainerError", "message": "exec: hunter2"}}});
    let probe = [event(1, "Unhealthy", "Readiness probe failed: hunter2")];
    for problem in [
        of_pod(&pod(start), &[], &[]),
        of_pod(&pod(json!({"state": {"running": {}}})), &probe, &[]),
    ] {
        let Problem { summary, output, .. } = problem.unwrap();
        assert!(!summary.contains("hunter2") && output.unwrap().contains("hunter2"), "{summary}");
    }
}

#[test]
fn a_pod_for_which_a_node_is_being_added_is_left_to_wait() {
    let pod = json!({"status": {"conditions": [{"type": "PodScheduled", "status": "False"}]}});
    let outlook = |events: &[Value]| of_pod(&pod, events, &[]).unwrap().outlook;
    assert_eq!(
        [outlook(&[]), outlook(&[event(1, "TriggeredScaleUp", "")])],
        [Outlook::MayPass, Outlook::Open]
    );
}

#[test]
fn a_deployments_pods_are_told_apart_by_their_replica_set() {
    let owned = |uid: &str, owner: &str, revision: &str| {
        let annotations = json!({"deployment.kubernetes.io/revision": revision});
        json!({"metadata": {"uid": uid, "ownerReferences": [{"uid": owner}], "annotations": annotations}})
    };
    let templates = |observed: u8| {
        let family = Family {
            workload: json!({"kind": "Deployment", "metadata": {"uid": "d", "generation": 2}, "status": {"observedGeneration": observed}}),
            replica_sets: Some(vec![
                owned("new", "d", "10"),
                owned("old", "d", "9"),
                owned("theirs", "e", "11"),
            ]),
            pods: ["old", "new", "theirs", "job"].map(|owner| owned("", owner, "")).into(),
        };
        Vec::from_iter(family.unready_pods().into_iter().map(|(_, template)| template))
    };
    assert_eq!(templates(2), [Template::Earlier, Template::Current]);
    assert_eq!(templates(1), [Template::Unknown; 2]);
}

#[test]
fn a_quotas_refusal_is_out_of_date_once_its_amounts_have_changed() {
    let message = "exceeded quota: small, requested: pods=1,requests.cpu=1, used: pods=1,requests.cpu=500m, limited: pods=1,requests.cpu=1";
    let quota = Quota::in_message(message).unwrap();
    let live = |pods| json!({"status": {"used": {"pods": pods, "requests.cpu": "500m"}, "hard": {"pods": "1", "requests.cpu": "1"}}});
    assert_eq!(
        (quota.name, quota.has_changed(&live("1")), quota.has_changed(&live("0"))),
        ("small", false, true)
    );
}
