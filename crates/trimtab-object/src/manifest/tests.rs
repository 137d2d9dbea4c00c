use serde_json::json;

use super::*;

fn object(api_version: &str, kind: &str, mut fields: Value) -> Value {
    fields["apiVersion"] = api_version.into();
    fields["kind"] = kind.into();
    fields["metadata"]["name"] = "x".into();
    fields
}

/// Also checks that normalising again changes nothing, and says nothing.
#[track_caller]
fn check(api_version: &str, kind: &str, input: Value, expected: Value) {
    let manifest = Manifest::new(object(api_version, kind, input), &mut Vec::new()).unwrap();
    assert_eq!(manifest.object(None), object(api_version, kind, expected));
    let mut notes = Vec::new();
    assert_eq!(
        Manifest::new(manifest.object(Some("a")), &mut notes).unwrap().digest,
        manifest.digest
    );
    assert_eq!(notes, [""; 0]);
}

#[track_caller]
fn refused(kind: &str, input: Value) -> String {
    Manifest::new(object("v1", kind, input), &mut Vec::new()).unwrap_err().to_string()
}

#[test]
fn what_the_server_and_other_tools_set_is_dropped() {
    let metadata = json!({"uid": "1", "labels": {"trimtab.dev/group": "a"}, "finalizers": [], "annotations": null});
    check(
        "v1",
        "ConfigMap",
        json!({"metadata": metadata, "status": {}, "data": {"a": null}}),
        json!({"data": {}}),
    );
}

#[test]
fn nulls_stay_in_a_custom_resource_until_its_schema_is_known() {
    check("example.org/v1", "Widget", json!({"spec": {"a": null}}), json!({"spec": {"a": null}}));
    let mut value = json!({"a": null, "b": null, "list": [null, {"c": null}], "map": {"d": null}});
    let nullable = json!({"nullable": true});
    drop_nulls(
        &mut value,
        &json!({"properties": {"a": nullable, "map": {"additionalProperties": nullable}}}),
    );
    assert_eq!(value, json!({"a": null, "list": [{}], "map": {"d": null}}));
}

#[test]
fn string_data_is_folded_into_data_and_wins() {
    let input = json!({"data": {"a": "eA==", "b": "eA\n=="}, "stringData": {"a": "y"}});
    check("v1", "Secret", input, json!({"data": {"a": "eQ==", "b": "eA=="}}));
}

#[test]
fn what_others_fill_is_not_sent() {
    let rbac = "rbac.authorization.k8s.io/v1";
    let rule = json!({"clusterRoleSelectors": []});
    check(
        rbac,
        "ClusterRole",
        json!({"aggregationRule": rule, "rules": []}),
        json!({"aggregationRule": rule}),
    );
    check(rbac, "ClusterRole", json!({"rules": []}), json!({"rules": []}));
    check("v1", "ServiceAccount", json!({"secrets": [], "imagePullSecrets": []}), json!({}));
    let spec = json!({"clusterIP": "", "ports": [{"port": 1, "nodePort": 0}]});
    check("v1", "Service", json!({"spec": spec}), json!({"spec": {"ports": [{"port": 1}]}}));
    let hooks = |config| json!({"webhooks": [{"clientConfig": config}]});
    let admission = "admissionregistration.k8s.io/v1";
    let kind = "MutatingWebhookConfiguration";
    check(admission, kind, hooks(json!({"caBundle": "Cg=="})), hooks(json!({})));
}

#[test]
fn the_last_variable_of_a_name_wins_and_is_there_for_those_that_used_the_first() {
    let pod = |env| json!({"spec": {"containers": [{"env": env}]}});
    let first = json!({"name": "A", "value": "1"});
    let last = json!({"name": "A", "value": "2"});
    let other = json!({"name": "B", "value": "b"});
    let user = json!({"name": "B", "value": "$(A)"});
    check("v1", "Pod", pod(json!([first, other, last])), pod(json!([other, last])));
    check("v1", "Pod", pod(json!([first, user, last])), pod(json!([last, user])));
}

#[test]
fn an_error_names_the_field_and_no_secret() {
    assert_eq!(
        refused("Secret", json!({"data": {"a": "hunter2!"}})),
        "data.a: is not base64. Use stringData for plain text"
    );
    assert!(
        refused("Secret", json!({"stringData": {"pin": 1234}}))
            .starts_with("stringData.pin: must be a string")
    );
    assert!(
        refused("Pod", json!({"metadata": {"labels": {"v": 1.0}}}))
            .starts_with("metadata.labels.v: must")
    );
    for key in ["wave", "wait", "replace", "management-policy", "deletion-policy", "ignore-fields"]
    {
        let key = format!("trimtab.dev/{key}");
        let error = refused("Pod", json!({"metadata": {"annotations": {&key: "maybe"}}}));
        assert!(error.starts_with(&format!("the annotation {key}: ")), "{error}");
    }
}
