//! Running one test with a cluster-wide release, and with a namespaced one as a user who has only `edit`.

use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use serde_json::{Value, json};
use trimtab_kit::api::Collection;
pub(crate) use trimtab_release::ApiScope;
use trimtab_testenv::User;

use crate::{objects::*, world::*};

/// Makes two tests of each function that takes a scope.
macro_rules! in_both_scopes {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[tokio::test]
            async fn cluster_wide() {
                super::$test(super::ApiScope::Cluster).await;
            }

            #[tokio::test]
            async fn namespaced() {
                super::$test(super::ApiScope::Namespaced).await;
            }
        }
    )*};
}
pub(crate) use in_both_scopes;

pub(crate) fn binding(name: &str, role: &str, subject: Value) -> Value {
    let role =
        json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role});
    let rest = json!({"roleRef": role, "subjects": [subject]});
    object("rbac.authorization.k8s.io/v1", "RoleBinding", name, rest)
}

pub(crate) fn person(name: &str) -> Value {
    json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "User", "name": name})
}

impl World {
    /// A namespaced release gets no service account, so its commands drive it.
    pub(crate) async fn in_scope(self, scope: ApiScope) -> Self {
        if scope == ApiScope::Cluster {
            return self;
        }
        // This gives `edit` the rights to namespaced releases. Once for each control plane is enough.
        let install = || async { drop(self.trimtab("install --no-controller").await.ok()) };
        self.plane.has_roles.get_or_init(install).await;
        let user = self.member("edit", "$N").await;
        let mut world = self;
        (world.user, world.scope) = (user, scope);
        world
    }

    /// A namespaced release gets a service account, so that a controller serves it.
    pub(crate) async fn served_in(self, scope: ApiScope) -> Self {
        let mut world = self.in_scope(scope).await;
        if scope == ApiScope::Namespaced {
            world.add_deployer("$N").await;
            world.has_account = true;
        }
        world
    }

    /// The user `<namespace>-<role>`, who has nothing but that role in that namespace.
    pub(crate) async fn member(&self, role: &str, namespace: &str) -> User {
        let name = self.expand(&format!("{namespace}-{role}"));
        self.put(&binding(&name, role, person(&name)).with("metadata.namespace", namespace)).await;
        let verb = if role == "view" { "list" } else { "create" };
        self.until_allowed(&name, verb, "objectsets", namespace).await;
        self.plane.user(&name).unwrap()
    }

    /// The service account `deployer`, which has `edit`.
    pub(crate) async fn add_deployer(&self, namespace: &str) {
        let subject = json!({"kind": "ServiceAccount", "namespace": namespace, "name": "deployer"});
        let account = object("v1", "ServiceAccount", "deployer", json!({}));
        for object in [account, binding("deployer", "edit", subject)] {
            self.put(&object.with("metadata.namespace", namespace)).await;
        }
        let user = format!("system:serviceaccount:{namespace}:deployer");
        self.until_allowed(&user, "create", "objectsets", namespace).await;
    }

    /// Roles take a moment to be aggregated, and to reach the authorizer.
    async fn until_allowed(&self, user: &str, verb: &str, resource: &str, namespace: &str) {
        let attributes = json!({"verb": verb, "group": "trimtab.dev", "resource": resource, "namespace": namespace});
        let spec = json!({"user": user, "resourceAttributes": attributes});
        let question = Collection::of::<SubjectAccessReview>(None)
            .create(&self.expanded(&json!({"spec": spec})));
        eventually(async || {
            let answer: Value = question.clone().send(&self.client).await.unwrap().json().unwrap();
            *answer.at("status.allowed") == true
        })
        .await;
    }

    pub(crate) async fn kubectl_as(&self, user: &User, args: &str) -> Run {
        self.kubectl(&format!("--kubeconfig {} {args}", user.kubeconfig().display())).await
    }

    /// The arguments that make the test's release of these objects.
    pub(crate) fn input(&self, objects: &[Value]) -> String {
        let account = if self.has_account { "--service-account deployer" } else { "" };
        format!("$R -n $N {account} -f {}", self.manifests(objects))
    }

    /// The namespaced twin of one of trimtab's kinds, if the test's release is namespaced.
    pub(crate) fn kind_in_scope<'a>(&self, kind: &'a str) -> &'a str {
        let twin = kind.strip_prefix("Cluster").filter(|it| it.starts_with("Object"));
        self.by_scope(kind, twin.unwrap_or(kind))
    }

    /// The same for a deployment or a set, which gets the account too.
    pub(crate) fn record_in_scope(&self, object: &Value) -> Value {
        let kind = self.kind_in_scope(object.text("kind"));
        if kind == object.text("kind") {
            return object.clone();
        }
        let spec = if kind == "ObjectSet" { "spec" } else { "spec.template.spec" };
        object.clone().with("kind", kind).with(&format!("{spec}.serviceAccount.name"), "deployer")
    }
}
