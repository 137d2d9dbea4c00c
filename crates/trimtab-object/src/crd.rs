//! What trimtab's CRDs and those of the kit's users have in common.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSON,
};

/// Makes a resource that has no status yet read as `observedGeneration: 0`. Without that, kstatus
/// and the tools that use it take a new resource for a ready one.
pub fn with_initial_status(mut crd: CustomResourceDefinition) -> CustomResourceDefinition {
    let schemas = crd
        .spec
        .versions
        .iter_mut()
        .filter_map(|version| version.schema.as_mut()?.open_api_v3_schema.as_mut());
    for status in schemas.filter_map(|schema| schema.properties.as_mut()?.get_mut("status")) {
        status.default = Some(JSON(serde_json::json!({"observedGeneration": 0})));
    }
    crd
}
