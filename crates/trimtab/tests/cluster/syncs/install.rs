//! ClusterStackSyncs, served with the rights that `install` gives, and who may write a sync.

use super::*;
use crate::controller::install::{account_flags, bare};

const CLUSTER_SYNC: &str = "ClusterStackSync/$N";

#[tokio::test]
async fn a_sync_needs_a_controller_an_account_if_that_is_required_and_an_author_with_its_rights() {
    let w = bare().await;
    let create = "sync create $N --url https://127.0.0.1:1/none.git";
    w.trimtab(create).await.fails("the cluster has no ClusterStackSync");
    w.trimtab("install --image a:1 --controllers rollouts --require-service-account")
        .await
        .ok()
        .says("-sync");
    w.kubectl("wait crd/clusterstacksyncs.trimtab.dev --for=condition=Established").await.ok();
    w.trimtab(create)
        .await
        .ok()
        .says("no controller serves")
        .says("--controllers rollouts,runners,syncs")
        .says("-sync");
    w.trimtab("sync delete $N").await.ok();

    w.trimtab("install --image a:1-sync --controllers rollouts,syncs").await.ok();
    w.add_deployer("$N").await;
    let team = Team::with_repository(w, "trimtab-system").await;
    let _controller = team.spawn_controller(&account_flags(&team).await).await;
    let release = |name: &str, value| team.release(name, &[config(name, value)]);
    let wide = |value| release("wide", value).with("name", "wide").with("namespace", "$N");
    team.stack(&[
        wide("1"),
        release("own", "1"),
        release("old", "1").with("name", "old").with("namespace", "$N"),
    ]);
    team.commit().await;
    team.trimtab(&format!("sync create $N --url {} --secret git --prune", team.url().await))
        .await
        .fails("needs spec.serviceAccount");
    team.patch(
        CLUSTER_SYNC,
        json!({"spec": {"serviceAccount": {"namespace": "$N", "name": "deployer"}}}),
    )
    .await;
    team.trimtab("sync now $N").await.ok();
    team.stack(&[wide("2"), release("own", "2")]);
    team.commit().await;
    team.trimtab("sync now $N").await.ok().says("deleted");
    assert_eq!([probed(&team, "wide").await, probed(&team, "own").await], ["2", "2"]);
    assert!(!team.has("ConfigMap/old").await);
    team.stack(&[
        wide("2"),
        release("own", "2"),
        release("new", "1").with("name", "elsewhere/new").with("createNamespace", true),
    ]);
    team.commit().await;
    team.trimtab("sync now $N").await.fails("can act only as a service account in elsewhere");
    assert!(!team.has("Namespace/elsewhere").await);

    // Someone who may change syncs and nothing else can approve and ask for a fetch, and no more.
    team.kubectl(
        "create clusterrole approver --verb=get,patch,create --resource=clusterstacksyncs",
    )
    .await
    .ok();
    team.kubectl("create clusterrolebinding approver --clusterrole=approver --user=approver")
        .await
        .ok();
    let (approver, editor) =
        (team.plane.user("approver").unwrap(), team.member("edit", "$N").await);
    let patch = async |spec: &str| {
        team.kubectl_as(
            &approver,
            &format!(r#"patch clusterstacksync $N --type merge -p {{"spec":{spec}}}"#),
        )
        .await
    };
    patch(r#"{"approvedPlan":"0"}"#).await.ok();
    patch(r#"{"git":{"url":"https://127.0.0.1:1/other.git"}}"#).await.fails("may impersonate");
    patch(r#"{"serviceAccount":null}"#).await.fails("acts as the controller");
    let of_team = "sync create $N/own --url https://127.0.0.1:1/none.git --service-account";
    team.trimtab_as(&editor, &format!("{of_team} trimtab-system/trimtab"))
        .await
        .fails("in this namespace");
    // The cluster's controller does not serve it.
    team.trimtab_as(&editor, &format!("{of_team} deployer"))
        .await
        .ok()
        .says("trimtab install -n $N");
    team.trimtab("sync list").await.ok().says("Failed").says("Pending");
}

#[tokio::test]
async fn a_sync_manages_the_install_of_its_own_controller() {
    let w = bare().await;
    w.trimtab("install --image example.org/trimtab:1").await.ok();
    let team = Team::with_repository(w, "trimtab-system").await;
    let _controller = team.spawn_controller(&account_flags(&team).await).await;
    let install = async |image: &str| {
        let printed = team.trimtab(&format!("install --image {image} --dry-run")).await.ok().stdout;
        team.file("install.yaml", &printed);
        team.commit().await;
    };
    let _node = team.node_in("trimtab-system");
    team.stack(&[json!({"name": "trimtab", "files": ["install.yaml"]})]);
    install("example.org/trimtab:1").await;
    team.trimtab(&format!(
        "sync create own --url {} --secret git --adopt trimtab",
        team.url().await
    ))
    .await
    .ok();
    install("example.org/trimtab:3").await;
    team.trimtab("sync now own").await.ok();
    let deployment = team.get("Deployment/trimtab-system/trimtab").await;
    assert_eq!(deployment.at(CONTAINER)["image"], "example.org/trimtab:3");
}
