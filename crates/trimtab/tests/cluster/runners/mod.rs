//! Runner pools. Gitea is real. The runner program is a stand-in, and Forgejo is simulated.

mod forgejo;
pub(crate) mod gitea;

use serde_json::{Value, json};
use trimtab_testenv::{PodState, Process};

use crate::{objects::*, world::*};

const POOL: &str = "RunnerPool/linux";

fn pool(type_: &str, url: &str) -> Value {
    let forge =
        json!({"type": type_, "url": url, "tokenSecretRef": {"name": "forge", "key": "token"}});
    let spec = json!({"forge": forge, "scope": {"organization": "$N"}, "labels": ["linux"], "pollIntervalSeconds": 1});
    object("trimtab.dev/v1alpha1", "RunnerPool", "linux", json!({"spec": spec}))
}

fn with_image(pool: Value, image: &str) -> Value {
    pool.with("spec.podTemplate.spec.containers", json!([{"name": "runner", "image": image}]))
}

impl World {
    /// Stores the token. Pods then run until they are deleted.
    async fn for_runners(self, token: &str) -> Self {
        let w = self;
        w.node.set(|pod| {
            Some(by_image(pod))
                .filter(|state| *state != PodState::Succeeded)
                .unwrap_or(PodState::Ready)
        });
        w.put(&secret("forge", json!({"token": format!("{token}\n"), "hook": "hook-secret"})))
            .await;
        w
    }

    fn runners(&self) -> Process {
        let flags = "--controllers=runners --watch-namespace=$N --leader-elect=false --webhook-bind-address=127.0.0.1:0";
        self.replica(&self.user, flags)
    }

    /// Waits until a pool has this many waiting jobs, and idle and busy runners, and none starting.
    async fn counts(&self, pool: &str, [waiting, idle, busy]: [u32; 3]) -> Value {
        self.until(pool, |stored| {
            let counts = ["waitingJobs", "starting", "idle", "busy"]
                .map(|field| stored["status"][field].clone());
            !stored.reason("Ready").is_empty() && json!(counts) == json!([waiting, 0, idle, busy])
        })
        .await
    }

    async fn destroyed(&self, reason: &str) -> Value {
        self.until(POOL, |it| it.text("status.destroyed.0.reason") == reason).await
    }

    async fn assert_no_runner_is_left(&self) {
        eventually(async || self.list("Pod").await.is_empty()).await;
        assert_eq!(
            Vec::from_iter(self.list("Secret").await.iter().map(|it| it.text("metadata.name"))),
            ["forge"]
        );
    }
}

#[tokio::test]
async fn the_api_server_refuses_a_pool_that_makes_no_sense() {
    let w = World::new().await;
    let good = pool("Gitea", "https://git.example.org");
    w.put(&good).await;
    for (path, value, why) in [
        ("spec.minIdle", json!(6), "more than maxRunners"),
        ("spec.maxRunners", json!(-1), "maxRunners"),
        ("spec.labels", json!([]), "labels"),
        ("spec.labels", json!(["a,b"]), "labels"),
        ("spec.labels", json!(["a:docker://node"]), "needs dockerInDocker"),
        ("spec.docker.mtu", json!(1200), "docker needs dockerInDocker"),
        ("spec.scope.repository", json!("a/b"), "set one of"),
        ("spec.scope", json!({"repository": "a/.."}), "repository"),
        ("spec.scope.organization", json!("other"), "immutable"),
        ("spec.forge.url", json!("https://other.example.org"), "immutable"),
        ("spec.forge.url", json!("https://user:password@git.example.org"), "should match"),
        ("spec.pollIntervalSeconds", json!(0), "pollIntervalSeconds"),
    ] {
        let file = w.manifests(&[good.clone().with(path, value)]);
        w.kubectl(&format!("apply --server-side --field-manager=someone -f {file}"))
            .await
            .fails(why);
    }
}
