//! Runs each Cache as a StatefulSet with a password, migrates its data, and lists it in a registry.

use std::{fs, path::PathBuf, process::ExitCode, time::Duration};

use k8s_openapi::api::{
    apps::v1::StatefulSet,
    batch::v1::Job,
    core::v1::{Secret, Service},
};
use kube::{CustomResource, CustomResourceExt, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use trimtab_kit::{
    BoxError, Child, Context, Mode, Operator, Status,
    external::{Adapter, CreateError, External, Observation},
    manager::Manager,
    secrets::random_password,
    webhooks::{Request, Webhooks},
};

/// A Redis server that keeps its data.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "example.org", version = "v2", kind = "Cache", namespaced, status = "Status")]
pub(crate) struct CacheSpec {
    #[serde(default)]
    mode: Mode,
    /// The version of Redis.
    version: String,
    /// The size of its volume.
    storage: String,
}

pub(crate) mod v1 {
    use super::*;

    /// A Redis server that keeps its data.
    #[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
    #[kube(group = "example.org", version = "v1", kind = "Cache", namespaced, status = "Status")]
    pub(crate) struct CacheSpec {
        #[serde(default)]
        pub(crate) mode: Mode,
        /// The version of Redis.
        pub(crate) version: String,
        /// The size of its volume.
        pub(crate) size: String,
    }
}

pub(crate) fn up(old: v1::CacheSpec) -> Result<CacheSpec, BoxError> {
    Ok(CacheSpec { mode: old.mode, version: old.version, storage: old.size })
}

fn down(new: CacheSpec) -> Result<v1::CacheSpec, BoxError> {
    Ok(v1::CacheSpec { mode: new.mode, version: new.version, size: new.storage })
}

async fn validate(request: Request<Cache>) -> Result<(), BoxError> {
    match request.old {
        Some(old) if old.spec.storage != request.object.spec.storage => {
            Err("the size of the volume cannot change".into())
        }
        _ => Ok(()),
    }
}

trimtab_kit::reasons! {
    /// Whether clients can connect, even if a migration is still to come.
    enum Serving { PodReady = True, NoPodReady = False }
}

/// The objects that a Cache should have.
pub(crate) fn children(cache: &Cache, cx: &Context) -> Result<Vec<Child>, BoxError> {
    let (name, spec) = (cache.name_any(), &cache.spec);
    let live = cx.child::<StatefulSet>(&name)?;
    match live.and_then(|server| server.status?.ready_replicas) {
        Some(1..) => cx.set_condition(Serving::PodReady, "clients can connect")?,
        _ => cx.set_condition(Serving::NoPodReady, "no Pod is ready")?,
    }

    let labels = json!({"app.kubernetes.io/name": "cache", "app.kubernetes.io/instance": name});
    let metadata = json!({"name": name, "labels": labels});
    let password = Child::new(json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": metadata,
        "stringData": {"REDISCLI_AUTH": random_password()?},
    }))?;
    let service = Child::new(json!({
        "apiVersion": "v1", "kind": "Service", "metadata": metadata,
        "spec": {"selector": labels, "ports": [{"port": 6379}]},
    }))?;
    let login = json!([{"secretRef": {"name": name}}]);
    let redis = json!({
        "name": "redis",
        "image": format!("redis:{}", spec.version),
        "args": ["--appendonly", "yes", "--requirepass", "$(REDISCLI_AUTH)"],
        "envFrom": login,
        "readinessProbe": {"tcpSocket": {"port": 6379}},
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
    });
    let volume = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": spec.storage}}});
    let server = Child::new(json!({
        "apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": metadata,
        "spec": {
            "replicas": 1,
            "serviceName": name,
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": {"containers": [redis]}},
            "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": volume}],
        },
    }))?;
    let rewrite = json!({
        "name": "rewrite",
        "image": "redis:8-alpine",
        "command": ["redis-cli", "-e", "-h", name, "BGREWRITEAOF"],
        "envFrom": login,
    });
    let migration = Child::new(json!({
        "apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": format!("{name}-migrate")},
        "spec": {"template": {"spec": {"restartPolicy": "Never", "containers": [rewrite]}}},
    }))?;
    let migration = migration.once_for(&spec.version).after(&server).after(&service);
    Ok(vec![server.after(&password), password.once(), service, migration])
}

/// Lists each cache in a file. The folder stands for a service outside the cluster.
struct Registry(PathBuf);

fn entry(cache: &Cache) -> String {
    let (name, namespace) = (cache.name_any(), cache.namespace().unwrap_or_default());
    format!("{name}.{namespace}.svc:6379 {}", cache.spec.version)
}

impl Registry {
    /// Anyone who can edit a Cache can set its external name.
    fn path(&self, id: &str) -> Result<PathBuf, BoxError> {
        Ok(self.0.join(id.parse::<u128>()?.to_string()))
    }
}

impl External for Registry {
    type Resource = Cache;
    type Connection = ();

    const NOUN: &'static str = "registry entry";
    const MAX_LAG: Duration = Duration::ZERO;

    async fn connect(&self, _: &Cache, _: &Context) -> Result<(), BoxError> {
        Ok(fs::read_dir(&self.0).map(drop).map_err(|why| format!("the registry: {why}"))?)
    }

    async fn observe(&self, (): &(), cache: &Cache, id: &str) -> Result<Observation, BoxError> {
        let path = self.path(id)?;
        Ok(match path.try_exists()? {
            false => Observation::Missing,
            true if fs::read_to_string(path)? == entry(cache) => Observation::Current,
            true => Observation::Outdated,
        })
    }

    async fn create(&self, (): &(), cache: &Cache) -> Result<String, CreateError> {
        let id = std::time::UNIX_EPOCH.elapsed()?.as_nanos().to_string();
        fs::write(self.path(&id)?, entry(cache))?;
        Ok(id)
    }

    async fn update(&self, (): &(), cache: &Cache, id: &str) -> Result<(), BoxError> {
        Ok(fs::write(self.path(id)?, entry(cache))?)
    }

    async fn delete(&self, (): &(), _: &Cache, id: &str) -> Result<(), BoxError> {
        Ok(fs::remove_file(self.path(id)?)?)
    }
}

pub(crate) fn manager(registry: PathBuf) -> Manager {
    let operator = Operator::new("caches", Adapter::new(Registry(registry)))
        .children(children)
        .owns::<Secret>()
        .owns::<Service>()
        .owns::<StatefulSet>()
        .owns::<Job>();
    Manager::new("cache", env!("CARGO_PKG_VERSION"))
        .crd(trimtab_kit::with_initial_status(Cache::crd()))
        .webhooks(Webhooks::new().convert::<v1::Cache, Cache>(up, down).validate(validate))
        .controller(operator)
}

#[tokio::main]
async fn main() -> ExitCode {
    manager("registry".into()).main().await
}

#[cfg(test)]
mod tests {
    use kube::Api;
    use trimtab_kit::testing;
    use trimtab_testenv::{ControlPlane, PodState, SimulatedNode};

    use super::*;

    #[tokio::test]
    async fn a_cache_that_is_made_in_v1_is_read_in_v2() -> Result<(), BoxError> {
        let (plane, registry) = (ControlPlane::start().await?, tempfile::tempdir()?);
        let client = plane.admin("test")?.client().await?;
        let _node = SimulatedNode::start(Api::all(client.clone()), PodState::healthy);
        let _operator = testing::deploy(manager(registry.path().into()), client.clone()).await?;

        let spec = v1::CacheSpec { mode: Mode::Enforce, version: "8".into(), size: "1Gi".into() };
        let old = v1::Cache::new("shop", spec);
        Api::default_namespaced(client.clone()).create(&Default::default(), &old).await?;
        let new: Cache = testing::ready(&Api::default_namespaced(client), "shop").await?;
        assert_eq!(new.spec.storage, "1Gi");
        Ok(())
    }
}
