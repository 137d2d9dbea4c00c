//! A kind whose newer version has fields that the older one lacks, written through both.

use kube::{CustomResource, CustomResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use trimtab_kit::{
    Children, Operator, Status, api::Call, manager::Manager, testing, webhooks::Webhooks,
};

use crate::site::*;

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "example.org", version = "v2", kind = "Disk", namespaced, status = "Status")]
struct DiskSpec {
    capacity: u8,
    replicas: Option<u8>,
    backup: Option<Backup>,
    #[serde(default)]
    zones: Vec<String>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
struct Backup {
    bucket: Option<String>,
    days: Option<u8>,
}

mod v1 {
    use super::*;

    #[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
    #[kube(group = "example.org", version = "v1", kind = "Disk", namespaced, status = "Status")]
    pub(super) struct DiskSpec {
        pub(super) size: u8,
    }
}

fn second_release() -> Manager {
    let webhooks = Webhooks::new().convert::<v1::Disk, Disk>(
        |old| Ok(DiskSpec { capacity: old.size, replicas: None, backup: None, zones: Vec::new() }),
        |new| Ok(v1::DiskSpec { size: new.capacity }),
    );
    let operator = Operator::new("disks", Children::new(|_: &Disk| Ok(Vec::new())));
    Manager::new("disks", "2").crd(Disk::crd()).webhooks(webhooks).controller(operator)
}

fn apply(site: &Site, manager: &str, name: &str, spec: Value) -> Call {
    let is_old = spec.get("size").is_some();
    let (version, all) =
        if is_old { ("v1", site.all::<v1::Disk>()) } else { ("v2", site.all::<Disk>()) };
    let disk = json!({"apiVersion": format!("example.org/{version}"), "kind": "Disk", "metadata": {"name": name}, "spec": spec});
    all.apply(name, manager, &disk)
}

#[tokio::test]
async fn server_side_apply_keeps_and_removes_the_right_fields_whichever_versions_its_managers_use()
{
    let site = Site::alone::<Disk>().await;
    let _running = testing::deploy(second_release(), site.client.clone()).await.unwrap();
    let spec = async |call| site.send(call).await["spec"].take();

    site.send(apply(&site, "old", "shared", json!({"size": 1}))).await;
    site.converged("shared").await;
    for replicas in [2, 2, 3] {
        let applied = spec(apply(&site, "new", "shared", json!({"replicas": replicas}))).await;
        assert_eq!(applied, json!({"capacity": 1, "replicas": replicas, "zones": []}));
    }
    site.send(apply(&site, "old", "shared", json!({"size": 4}))).await;
    assert_eq!(
        site.get::<Disk>("shared").await["spec"],
        json!({"capacity": 4, "replicas": 3, "zones": []})
    );

    let whole =
        json!({"capacity": 1, "replicas": 2, "backup": {"bucket": "a", "days": 7}, "zones": ["a"]});
    site.send(apply(&site, "new", "own", whole)).await;
    site.send(site.all::<v1::Disk>().merge("own", &json!({"metadata": {"labels": {"by": "v1"}}})))
        .await;
    let less =
        spec(apply(&site, "new", "own", json!({"capacity": 1, "backup": {"days": 7}}))).await;
    assert_eq!(less, json!({"capacity": 1, "backup": {"days": 7}, "zones": []}));
}
