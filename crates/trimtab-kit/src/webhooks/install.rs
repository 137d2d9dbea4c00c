//! The objects and the rights that webhooks need. It does no I/O.

use k8s_openapi::{
    api::{
        admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration},
        core::v1::Secret,
        rbac::v1::PolicyRule,
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::core::ApiResource;
use serde_json::{Value, json};
use trimtab_object::{json::Fields, key::GroupKind, kinds};

use super::{
    Webhooks,
    admission::{Hook, Purpose},
    conversion::{Converter, version_of},
};
use crate::manager::{
    Watched,
    rbac::{rule, rule_for},
    webhooks::{Parts, Site},
};

/// The start of the path of a conversion, which ends in the CRD's name.
pub(super) const CONVERT: &str = "convert.";
const NAMESPACE_LABEL: &str = "kubernetes.io/metadata.name";

fn configuration_of(purpose: Purpose) -> ApiResource {
    match purpose {
        Purpose::Mutate => ApiResource::erase::<MutatingWebhookConfiguration>(&()),
        Purpose::Validate | Purpose::ValidateDeletion => {
            ApiResource::erase::<ValidatingWebhookConfiguration>(&())
        }
    }
}

fn only(name: &str, rule: PolicyRule) -> PolicyRule {
    PolicyRule { resource_names: Some(vec![name.to_owned()]), ..rule }
}

impl Webhooks {
    pub(super) fn secret_name(&self, site: &Site) -> String {
        self.args.webhook_secret.clone().unwrap_or_else(|| format!("{}-webhooks", site.program))
    }

    /// The kind and the name of each object that has a `caBundle`.
    pub(super) fn bundle_holders(&self, site: &Site) -> Vec<(ApiResource, String)> {
        let crds = self
            .converters
            .keys()
            .map(|name| (ApiResource::erase::<CustomResourceDefinition>(&()), name.clone()));
        crds.chain(self.configurations().map(|(kind, _)| (kind, site.cluster_name()))).collect()
    }

    /// The kinds of configuration that are needed, each with one hook of every name.
    fn configurations(&self) -> impl Iterator<Item = (ApiResource, Vec<&Hook>)> {
        [Purpose::Mutate, Purpose::Validate].into_iter().map(configuration_of).filter_map(|kind| {
            let mut hooks = Vec::from_iter(
                self.hooks.iter().filter(|hook| configuration_of(hook.purpose) == kind),
            );
            hooks.sort_by_key(|hook| hook.name());
            hooks.dedup_by_key(|hook| hook.name());
            (!hooks.is_empty()).then_some((kind, hooks))
        })
    }

    pub(super) fn parts(&self, site: &Site, crds: &mut Vec<CustomResourceDefinition>) -> Parts {
        for (name, converter) in &self.converters {
            let given = crds.iter().position(|crd| crd.metadata.name.as_ref() == Some(name));
            let stored = given.map(|at| crds.remove(at)).or_else(|| converter.crds.last().cloned());
            let client = self.client_config(site, &format!("{CONVERT}{name}"));
            crds.extend(stored.map(|stored| with_versions(stored, converter, client)));
        }
        let configuration = |(kind, hooks): (ApiResource, Vec<&Hook>)| {
            let webhooks = Vec::from_iter(hooks.into_iter().map(|hook| self.entry(site, hook)));
            json!({"apiVersion": kind.api_version, "kind": kind.kind, "metadata": {"name": site.cluster_name()}, "webhooks": webhooks})
        };
        let to_patch = |(kind, name): (ApiResource, String)| {
            only(&name, rule(&kind.group, &kind.plural, &["get", "list", "watch", "patch"]))
        };

        let (secret, args) = (self.secret_name(site), &self.args);
        let mut own_rules = vec![only(&secret, rule_for::<Secret>(&["get", "list", "watch"]))];
        if args.webhook_secret.is_none() {
            // A rule cannot limit a create to one name.
            own_rules.extend([
                only(&secret, rule_for::<Secret>(&["update"])),
                rule_for::<Secret>(&["create"]),
            ]);
        }
        let flags = [
            args.webhook_bind_address.map(|address| {
                (
                    "bind-address",
                    address.socket().map_or("0".to_owned(), |socket| socket.to_string()),
                )
            }),
            args.webhook_url.as_ref().map(|url| ("url", url.to_string())),
            args.webhook_secret.clone().map(|name| ("secret", name)),
        ];
        Parts {
            configurations: self.configurations().map(configuration).collect(),
            own_rules,
            cluster_rules: self.bundle_holders(site).into_iter().map(to_patch).collect(),
            flags: flags
                .into_iter()
                .flatten()
                .map(|(flag, value)| format!("--webhook-{flag}={value}"))
                .collect(),
            port: args.bind_address().socket().map(|socket| socket.port()),
        }
    }

    pub(super) fn client_config(&self, site: &Site, path: &str) -> Value {
        match &self.args.webhook_url {
            Some(url) => json!({"url": format!("{url}{path}")}),
            None => {
                json!({"service": {"namespace": site.namespace, "name": site.program, "path": format!("/{path}"), "port": 443}})
            }
        }
    }

    fn entry(&self, site: &Site, hook: &Hook) -> Value {
        let resource = hook.kind.resource();
        let operations = if hook.purpose == Purpose::ValidateDeletion {
            &["DELETE"][..]
        } else {
            &["CREATE", "UPDATE"]
        };
        let rule = json!({"apiGroups": [resource.group], "apiVersions": [resource.version], "resources": [resource.plural], "operations": operations});
        let mut entry = json!({
            "name": hook.name(),
            "clientConfig": self.client_config(site, &hook.name()),
            "rules": [rule],
            "admissionReviewVersions": ["v1"],
            "failurePolicy": "Fail",
            "sideEffects": "None",
        });
        if let Some(label) = hook.only_with_label {
            entry["objectSelector"] =
                json!({"matchExpressions": [{"key": label, "operator": "Exists"}]});
            return entry;
        }
        let watched =
            site.watch_namespace.as_ref().filter(|_| matches!(hook.kind, Watched::Namespaced(_)));
        let mut namespaces = Vec::from_iter(
            watched.map(|name| json!({"key": NAMESPACE_LABEL, "operator": "In", "values": [name]})),
        );
        // The program's own Pods and Secret, and the cluster's, must be made while it does not answer.
        if kinds::of(&GroupKind::new(&resource.group, &resource.kind)).built_in {
            let own = self.args.webhook_url.is_none().then_some(site.namespace.as_str());
            let spared = Vec::from_iter(own.into_iter().chain(["kube-system", "kube-node-lease"]));
            namespaces.push(json!({"key": NAMESPACE_LABEL, "operator": "NotIn", "values": spared}));
        }
        if *resource == ApiResource::erase::<Secret>(&()) {
            let expression = format!(
                "request.namespace != '{}' || request.name != '{}'",
                site.namespace,
                self.secret_name(site)
            );
            entry["matchConditions"] =
                json!([{"name": "not-the-certificate", "expression": expression}]);
        }
        if !namespaces.is_empty() {
            entry["namespaceSelector"] = json!({"matchExpressions": namespaces});
        }
        entry
    }
}

/// The CRD of the stored version, with all the others.
fn with_versions(
    mut crd: CustomResourceDefinition,
    converter: &Converter,
    client: Value,
) -> CustomResourceDefinition {
    let has_initial_status = !json!(crd.spec.versions)[0]
        .at("schema.openAPIV3Schema.properties.status.default")
        .is_null();
    for other in &converter.crds {
        if crd.spec.versions.iter().all(|version| version.name != version_of(other)) {
            let mut versions = other.spec.versions.clone();
            versions.iter_mut().for_each(|version| version.storage = false);
            crd.spec.versions.extend(versions);
        }
    }
    let webhook = json!({"clientConfig": client, "conversionReviewVersions": ["v1"]});
    crd.spec.conversion =
        serde_json::from_value(json!({"strategy": "Webhook", "webhook": webhook})).ok();
    if has_initial_status { crate::with_initial_status(crd) } else { crd }
}
