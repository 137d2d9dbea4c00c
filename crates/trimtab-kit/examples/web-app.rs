//! Serves the page of each WebApp from a Deployment, behind a Service.

use std::process::ExitCode;

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Service},
};
use kube::{CustomResource, CustomResourceExt, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use trimtab_kit::{
    BoxError, Child, Children, Mode, Operator, Status,
    manager::{Controller, Manager},
};

/// A web server with one page.
#[derive(CustomResource, Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[kube(group = "example.org", version = "v1", kind = "WebApp", namespaced, status = "Status")]
pub(crate) struct WebAppSpec {
    #[serde(default)]
    mode: Mode,
    /// An image that serves /usr/share/nginx/html on port 80.
    image: String,
    /// The text of index.html.
    page: String,
    /// How many Pods to run, unless an autoscaler says otherwise.
    replicas: Option<u16>,
    /// The port of the Service. Without it there is no Service.
    port: Option<u16>,
}

/// The objects that a WebApp should have.
fn children(app: &WebApp) -> Result<Vec<Child>, BoxError> {
    let (name, spec) = (app.name_any(), &app.spec);
    let labels = json!({"app.kubernetes.io/name": name});
    let metadata = json!({"name": name, "labels": labels});
    let page = Child::new(json!({
        "apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata,
        "data": {"index.html": spec.page},
    }))?;
    let pod = json!({
        "containers": [{
            "name": "web",
            "image": spec.image,
            "readinessProbe": {"httpGet": {"port": 80}},
            "volumeMounts": [{"name": "page", "mountPath": "/usr/share/nginx/html"}],
        }],
        "volumes": [{"name": "page", "configMap": {"name": name}}],
    });
    let server = Child::new(json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata,
        "spec": {
            "replicas": spec.replicas,
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
    }))?;
    let mut children = vec![server.after(&page), page];
    if let Some(port) = spec.port {
        children.push(Child::new(json!({
            "apiVersion": "v1", "kind": "Service", "metadata": metadata,
            "spec": {"selector": labels, "ports": [{"port": port, "targetPort": 80}]},
        }))?);
    }
    Ok(children)
}

pub(crate) fn operator() -> impl Controller {
    Operator::new("web-apps", Children::new(children))
        .owns::<ConfigMap>()
        .owns::<Deployment>()
        .owns::<Service>()
}

#[tokio::main]
async fn main() -> ExitCode {
    let crd = trimtab_kit::with_initial_status(WebApp::crd());
    Manager::new("web-app", env!("CARGO_PKG_VERSION")).crd(crd).controller(operator()).main().await
}

#[cfg(test)]
mod tests {
    use kube::Api;
    use trimtab_kit::testing;
    use trimtab_testenv::{ControlPlane, PodState, SimulatedNode};

    use super::*;

    fn app() -> WebApp {
        WebApp::new("shop", WebAppSpec { image: "nginx".into(), ..WebAppSpec::default() })
    }

    #[test]
    fn with_no_port_there_is_no_service_among_the_children() -> Result<(), BoxError> {
        let kinds = Vec::from_iter(children(&app())?.iter().map(|it| it.object()["kind"].clone()));
        assert_eq!(kinds, ["Deployment", "ConfigMap"]);
        Ok(())
    }

    #[tokio::test]
    async fn an_app_is_ready_when_its_children_are() -> Result<(), BoxError> {
        let plane = ControlPlane::with_crds(&[WebApp::crd()]).await?;
        let client = plane.admin("test")?.client().await?;
        let _node = SimulatedNode::start(Api::all(client.clone()), PodState::healthy);
        let _operator = testing::start(operator(), client.clone());

        let apps = Api::default_namespaced(client.clone());
        apps.create(&Default::default(), &app()).await?;
        testing::ready(&apps, "shop").await?;
        let server = Api::<Deployment>::default_namespaced(client).get("shop").await?;
        assert_eq!(server.status.and_then(|it| it.available_replicas), Some(1));
        Ok(())
    }
}
