//! Charts that Helm fetches.

use serde_json::json;

use super::*;
use crate::{objects::*, repository::Repository};

#[tokio::test]
async fn a_chart_is_the_same_from_a_folder_an_archive_a_repository_and_a_registry() {
    for w in World::with_each_helm().await {
        chart(&w, &[config("a", "1")]);
        w.file("sub/Chart.yaml", "{apiVersion: v2, name: sub, version: 1.0.0}");
        w.file("sub/crds/widgets.yaml", &crd(json!({})).to_string());
        w.file("sub/templates/b.yaml", &config("b", "{{ randInt 1 2 }}").to_string());
        w.helm("package sub --destination chart/charts").await.ok();
        let repository = Repository::start().await;
        repository.publish(&w, "chart", "shop", "1.0.0").await;
        let address = &repository.address;
        w.helm(&format!("repo add ours http://{address}")).await.ok();

        w.trimtab("plan $N -n $N --helm ./chart --skip-crds")
            .await
            .ok()
            .omits("CustomResourceDefinition");
        w.trimtab(APPLY).await.ok();
        assert!(w.has(CRD).await && w.has("ConfigMap/b").await);
        for source in [
            "shop-1.0.0.tgz".to_owned(),
            "ours/shop".to_owned(),
            format!("shop --repo http://{address} --chart-version 1.0.0"),
            format!("oci://{address}/charts/shop --plain-http"),
        ] {
            w.trimtab(&format!("apply $N -n $N --helm {source}"))
                .await
                .ok()
                .says("$N-1 is up to date");
        }
        w.trimtab("apply $N -n $N --helm ours/shop --chart-version 2.0.0").await.fails("2.0.0");
    }
}
