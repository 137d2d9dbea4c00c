//! ObjectDeployment and ObjectSet, which are derived from the cluster-wide kinds so that they
//! cannot differ by accident.

use std::sync::Arc;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSONSchemaProps, JSONSchemaPropsOrArray,
};

use super::RevisionContent;
use crate::names::GROUP_NAME_LIMIT;

pub(super) fn twin(mut crd: CustomResourceDefinition) -> CustomResourceDefinition {
    let names = &mut crd.spec.names;
    names.kind = names.kind.replace("Cluster", "");
    for name in names.singular.iter_mut().chain([&mut names.plural]).chain(&mut crd.metadata.name) {
        *name = name.replace("cluster", "");
    }
    for name in names.short_names.iter_mut().flatten() {
        *name = name.trim_start_matches('c').to_owned();
    }
    crd.spec.scope = "Namespaced".to_owned();
    let schemas = crd.spec.versions.iter_mut().filter_map(|version| version.schema.as_mut());
    for schema in schemas.filter_map(|validation| validation.open_api_v3_schema.as_mut()) {
        // The label on its objects is longer than its name.
        for rule in schema.x_kubernetes_validations.iter_mut().flatten() {
            for text in rule.message.iter_mut().chain([&mut rule.rule]) {
                *text = text.replace("63", &GROUP_NAME_LIMIT.to_string());
            }
        }
        adapt(schema);
    }
    crd
}

fn adapt(schema: &mut JSONSchemaProps) {
    for text in schema.title.iter_mut().chain(&mut schema.description) {
        *text = text
            .replace("ClusterObject", "Object")
            .replace("The default is trimtab-system", "It can only be the release's own");
    }
    for (name, property) in schema.properties.iter_mut().flatten() {
        if name == "serviceAccount" {
            property.required = Some(vec!["name".to_owned()]);
            property.description = Some(
                "An account in the release's namespace, as which every object is read and written. With none, no controller acts on the release".to_owned(),
            );
        }
        adapt(property);
    }
    if let Some(JSONSchemaPropsOrArray::Schema(item)) = &mut schema.items {
        adapt(item);
    }
}

impl RevisionContent {
    /// Ties the content to a record in `namespace`, and fills that in wherever a namespace is left
    /// out.
    pub(crate) fn locate(&mut self, namespace: &str) {
        self.record_namespace = Some(namespace.to_owned());
        let fill = |field: &mut Option<String>| {
            field.get_or_insert_with(|| namespace.to_owned());
        };
        fill(&mut self.default_namespace);
        if let Some(account) =
            self.service_account.as_mut().filter(|account| account.namespace.is_empty())
        {
            namespace.clone_into(&mut account.namespace);
        }
        for phase in self.phases.iter_mut().flat_map(Arc::make_mut) {
            let entries = phase.objects.iter_mut().flatten();
            entries
                .filter_map(|entry| entry.reference.as_mut())
                .for_each(|reference| fill(&mut reference.namespace));
            phase.bundles.iter_mut().flatten().for_each(|bundle| fill(&mut bundle.namespace));
        }
    }
}
