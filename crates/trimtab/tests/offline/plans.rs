//! Plans against an earlier rendering.

use crate::{Offline, objects::*};

#[tokio::test]
async fn a_plan_against_an_earlier_rendering_needs_no_cluster() {
    let w = Offline::new().await;
    let old = w.manifests(&shop("1", &[config("dropped", "1")]));
    let new = w.manifests(&shop("2", &[]));
    w.file("rules.yaml", "guardData: true");
    for format in ["yaml", "json"] {
        w.file(
            "old",
            &w.trimtab(&format!("render $N -n $N -f {old} -o {format}")).await.ok().stdout,
        );
        w.trimtab(&format!("plan $N -n $N -f {old} --against old --exit-code"))
            .await
            .ok()
            .says("0 objects changed");
        let run = w
            .trimtab(&format!(
                "plan $N -n $N -f {new} --against old --rules rules.yaml --exit-code"
            ))
            .await;
        assert_eq!(run.code, Some(1));
        let run =
            run.says("Deleted: ConfigMap dropped").says("example.org/web:1 → example.org/web:2");
        run.says("spec.guardData: true")
            .says("data.key")
            .omits("secret-marker")
            .omits("c2VjcmV0LW1hcmtlci0");
    }
    w.trimtab(&format!("plan other -f {new} --against old"))
        .await
        .fails("old has no ClusterObjectDeployment other");
    w.trimtab(&format!("plan $N -f {new} --against {old}"))
        .await
        .fails("what `trimtab render $N` printed");
}
