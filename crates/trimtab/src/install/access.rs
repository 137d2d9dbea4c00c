//! What lets people who administer no cluster use trimtab: admission policies, and then roles.

use serde_json::{Value, json};
use trimtab_object::names::SYSTEM_NAMESPACE;
use trimtab_rollout::names;

use super::manifests::{ADMISSION, NAME, RBAC, READ, named, object, rule};

/// The roles that let a team use a cluster-wide release through its own account.
const USER: &str = "trimtab-user";
const LEASE_READER: &str = "trimtab-lease-reader";

/// The policies and the roles. Each policy is written before the rights that it narrows.
pub(super) fn objects() -> Vec<Value> {
    [
        cluster_policy(),
        namespaced_policy(),
        sync_policy(),
        user_roles(),
        aggregated_roles(),
        lease_reader(),
    ]
    .concat()
}

fn user_roles() -> [Value; 2] {
    let crds = ["clusterobjectdeployments.trimtab.dev", "clusterobjectsets.trimtab.dev"];
    let cluster = [
        rule("trimtab.dev", "clusterobjectdeployments", READ),
        // A command reads the sync of a release, to see whether that is paused.
        rule("trimtab.dev", "clusterstacksyncs", "get"),
        // The admission policy narrows this to the releases that the user may update.
        rule("trimtab.dev", "clusterobjectsets", "get list watch patch delete"),
        named(rule("apiextensions.k8s.io", "customresourcedefinitions", "get"), &crds),
        named(rule("", "namespaces", "get"), &[SYSTEM_NAMESPACE]),
    ];
    let system = [rule("coordination.k8s.io", "leases", READ), rule("", "configmaps", READ)];
    [
        object(RBAC, "ClusterRole", USER, json!({"rules": cluster})),
        object(RBAC, "Role", USER, json!({"rules": system})),
    ]
}

/// The roles that extend the built-in ones. Kubernetes adds what `view` has to `edit`, and what
/// `edit` has to `admin`.
fn aggregated_roles() -> [Value; 2] {
    let records = "objectdeployments objectdeployments/status objectsets objectsets/status stacksyncs stacksyncs/status";
    let edit = [
        rule("trimtab.dev", records, "create update patch delete deletecollection"),
        // This grants nothing new: the same user may write these events through the core group.
        rule("events.k8s.io", "events", "create"),
    ];
    [("view", &[rule("trimtab.dev", records, READ), read_leases()][..]), ("edit", &edit)].map(
        |(role, rules)| {
            let mut object =
                object(RBAC, "ClusterRole", &format!("{NAME}-{role}"), json!({"rules": rules}));
            let label = format!("rbac.authorization.k8s.io/aggregate-to-{role}");
            object["metadata"]["labels"][label] = "true".into();
            object
        },
    )
}

fn read_leases() -> Value {
    named(rule("coordination.k8s.io", "leases", READ), &[names::LEASE, names::SYNC_LEASE])
}

/// The right to read the controllers' Leases, which tell a team's command that it can leave a rollout to the
/// controller, and that a stored status is current.
fn lease_reader() -> [Value; 2] {
    let rules = [read_leases()];
    let group = "rbac.authorization.k8s.io";
    let binding = json!({
        "roleRef": {"apiGroup": group, "kind": "Role", "name": LEASE_READER},
        "subjects": [{"apiGroup": group, "kind": "Group", "name": "system:authenticated"}],
    });
    [
        object(RBAC, "Role", LEASE_READER, json!({"rules": rules})),
        object(RBAC, "RoleBinding", LEASE_READER, binding),
    ]
}

/// The variables `content`, `old` and `account`, and a check that the user may act as that account,
/// in the namespace that this expression gives.
fn account_check(namespace: &str) -> (Vec<(&'static str, String)>, Value) {
    let is_set = "request.kind.kind.endsWith('ObjectSet')";
    let content = |object: &str| {
        format!("{object} == null ? null : {is_set} ? {object}.spec : {object}.spec.template.spec")
    };
    // The annotation names delete hooks, which run as the account too.
    let expression = format!(
        "variables.account == null \
        || variables.old != null \
            && object.metadata.?annotations[?'trimtab.dev/source'] == oldObject.metadata.?annotations[?'trimtab.dev/source'] \
            && ({is_set} \
            ? variables.content.?progressionProbes == variables.old.?progressionProbes : variables.content == variables.old) \
        || authorizer.group('').resource('serviceaccounts').namespace({namespace})\
            .name(variables.account.name).check('impersonate').allowed()"
    );
    // A field that may be left out may also be null.
    let account = "variables.content != null && has(variables.content.serviceAccount) ? dyn(variables.content.serviceAccount) : null";
    let variables = vec![
        ("content", content("object")),
        ("old", content("oldObject")),
        ("account", account.to_owned()),
    ];
    (variables, check(&expression, "name only a serviceAccount that you may impersonate"))
}

fn check(expression: &str, message: &str) -> Value {
    json!({"expression": expression, "reason": "Forbidden", "message": message})
}

fn cluster_policy() -> [Value; 2] {
    let (mut variables, may_impersonate) = account_check("variables.account.namespace");
    variables.extend([
        ("record", "object == null ? oldObject : object".to_owned()),
        ("group", "request.kind.kind == 'ClusterObjectSet' && has(variables.record.spec.group) && dyn(variables.record.spec.group) != null ? variables.record.spec.group : variables.record.metadata.name".to_owned()),
    ]);
    let may_update = json!({
        "expression": "authorizer.group('trimtab.dev').resource('clusterobjectdeployments').name(variables.group).check('update').allowed()",
        "reason": "Forbidden",
        "messageExpression": "'this takes the right to update the ClusterObjectDeployment ' + variables.group",
    });
    let rule = json!({
        "operations": ["CREATE", "UPDATE", "DELETE"],
        "resources": ["clusterobjectdeployments", "clusterobjectsets", "clusterobjectsets/status"],
    });
    policy(NAME, rule, variables, &[may_update, may_impersonate])
}

fn namespaced_policy() -> [Value; 2] {
    let (mut variables, may_impersonate) = account_check("request.namespace");
    let author =
        |object| format!("{object}.metadata.?annotations[?'trimtab.dev/author'].orValue('')");
    variables.push(("author", author("object")));
    let is_own_account = check(
        "variables.account == null || variables.account.?namespace.orValue(request.namespace) == request.namespace",
        "name only a serviceAccount in this namespace",
    );
    let is_own_name = format!(
        r"variables.author == '' || oldObject != null && variables.author == {} || variables.author.split('\n', 2)[?1].orValue('') == ([request.userInfo.username] + request.userInfo.?groups.orValue([])).join('\n')",
        author("oldObject")
    );
    let is_own_name = check(&is_own_name, "name only yourself in trimtab.dev/author");
    let rule = json!({"operations": ["CREATE", "UPDATE"], "resources": ["objectdeployments", "objectsets"]});
    policy("trimtab-namespaced", rule, variables, &[is_own_account, may_impersonate, is_own_name])
}

/// A sync lends the controller's rights to whoever can commit, and sends its Secrets to hosts that its author chooses. So
/// that author must have those rights. An approval takes only the right to change the sync.
fn sync_policy() -> [Value; 2] {
    let is_covered = |one: &str, other: &str| {
        format!(
            "dyn({one}.spec).all(key, key == 'approvedPlan' || key in dyn({other}.spec) && dyn({one}.spec)[key] == dyn({other}.spec)[key])"
        )
    };
    let variables = vec![
        (
            "isUnchanged",
            format!(
                "oldObject != null && {} && {}",
                is_covered("object", "oldObject"),
                is_covered("oldObject", "object")
            ),
        ),
        ("isClusterWide", "request.kind.kind == 'ClusterStackSync'".to_owned()),
        ("home", format!("variables.isClusterWide ? '{SYSTEM_NAMESPACE}' : request.namespace")),
        (
            "account",
            "has(object.spec.serviceAccount) ? dyn(object.spec.serviceAccount) : null".to_owned(),
        ),
    ];
    let accounts = "authorizer.group('').resource('serviceaccounts')";
    let checks = [
        (
            "variables.isClusterWide || variables.account == null || variables.account.?namespace.orValue(variables.home) == variables.home".to_owned(),
            "name only a serviceAccount in this namespace",
        ),
        (
            format!("variables.account == null || {accounts}.namespace(variables.account.?namespace.orValue(variables.home)).name(variables.account.name).check('impersonate').allowed()"),
            "name only a serviceAccount that you may impersonate",
        ),
        (
            format!("variables.account != null || {accounts}.namespace(variables.home).name('{NAME}').check('impersonate').allowed()"),
            "a sync with no serviceAccount acts as the controller, so this takes the right to impersonate the controller's account",
        ),
        (
            "authorizer.group('').resource('secrets').namespace(variables.home).check('get').allowed()".to_owned(),
            "this takes the right to read the Secrets of the sync's namespace, which for a ClusterStackSync is trimtab-system",
        ),
        (
            "!variables.isClusterWide || authorizer.group('trimtab.dev').resource('clusterobjectdeployments').check('update').allowed()".to_owned(),
            "this takes the right to update every ClusterObjectDeployment",
        ),
    ];
    let checks = checks.map(|(expression, message)| {
        check(&format!("variables.isUnchanged || {expression}"), message)
    });
    let rule = json!({"operations": ["CREATE", "UPDATE"], "resources": ["clusterstacksyncs", "stacksyncs"]});
    policy("trimtab-syncs", rule, variables, &checks)
}

fn policy(
    name: &str,
    mut rule: Value,
    variables: Vec<(&str, String)>,
    checks: &[Value],
) -> [Value; 2] {
    rule["apiGroups"] = json!(["trimtab.dev"]);
    rule["apiVersions"] = json!(["*"]);
    let variables = variables
        .into_iter()
        .map(|(name, expression)| json!({"name": name, "expression": expression}));
    let spec = json!({
        "failurePolicy": "Fail",
        "matchConstraints": {"resourceRules": [rule]},
        "variables": Vec::from_iter(variables),
        "validations": checks,
    });
    let binding = json!({"spec": {"policyName": name, "validationActions": ["Deny"]}});
    [
        object(ADMISSION, "ValidatingAdmissionPolicy", name, json!({"spec": spec})),
        object(ADMISSION, "ValidatingAdmissionPolicyBinding", name, binding),
    ]
}
