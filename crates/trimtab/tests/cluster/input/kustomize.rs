//! Real kustomize as the input of a release.

use crate::{objects::*, world::*};

#[tokio::test]
async fn kustomize_is_run_with_arguments_and_no_shell() {
    let w = World::new().await;
    let folder = "a;b$(c)";
    w.file(&format!("{folder}/kustomization.yaml"), "{namePrefix: dev-, resources: [a.yaml]}");
    w.file(&format!("{folder}/a.yaml"), &config("a", "1").to_string());
    w.trimtab(&format!("apply $N -n $N -k {folder}")).await.ok();
    assert!(w.has("ConfigMap/dev-a").await);
    w.trimtab("apply $N -n $N -k missing").await.fails("kustomize failed");
}
