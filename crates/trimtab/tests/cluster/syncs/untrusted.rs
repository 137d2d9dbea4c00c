//! A repository is not trusted. What a commit would reach for here is a file or a server of the test's own.

use super::{remotes::counting_server, *};

#[tokio::test]
async fn a_commit_reads_no_file_outside_its_tree_and_has_no_program_fetch_anything() {
    let team = Team::new().await;
    let outside = team.file("local/outside.yaml", &config("stolen", "outside-marker").to_string());
    team.file("local/chart/Chart.yaml", "{apiVersion: v2, name: outside, version: 1.0.0}");
    let (outside, folder) = (outside.display().to_string(), team.folder.display());
    let (server, visits) = counting_server(&team).await;
    let good = team.release("a", &[config("a", "1")]);
    team.file(".gitattributes", "a.yaml export-ignore");
    team.stack(std::slice::from_ref(&good));
    team.create("").await.ok();
    let refused = async |why: &str| drop(team.push().await.fails(why).omits("outside-marker"));

    team.git(&format!("ln -s {outside} link.yaml")).await;
    refused("the link link.yaml leads outside the repository").await;
    team.git("rm link.yaml").await;
    team.stack(&[good.clone().with("files", json!([format!("../..{outside}")]))]);
    refused("is outside the repository").await;
    team.stack(&[good.with("files", json!([".git/config"]))]);
    refused("cannot read .git/config").await;

    // One commit has several faults, and each is reported.
    team.file("remote/kustomization.yaml", &format!("resources: ['{server}']"));
    let dependency = json!({"name": "outside", "version": "1.0.0", "repository": format!("file://{folder}/local/chart")});
    team.file("parent/Chart.yaml", &json!({"apiVersion": "v2", "name": "parent", "version": "1.0.0", "dependencies": [dependency]}).to_string());
    team.stack(&[
        json!({"name": "$N/remote", "kustomize": "remote"}),
        json!({"name": "$N/parent", "helm": {"chart": "./parent"}}),
        json!({"name": "$N/absolute", "helm": {"chart": format!("{folder}/local/chart")}}),
    ]);
    let run =
        team.push().await.fails("is remote, and a sync builds only what is in its repository");
    assert_eq!(run.stdout.matches("local/chart is outside the repository").count(), 2, "{run:#?}");

    chart(&team, &[config("b", "1")]);
    team.file(
        "chart/values.schema.json",
        &json!({"$ref": format!("{server}/info/refs")}).to_string(),
    );
    let function = format!("exec: {{path: {folder}/local/bin/helm}}");
    team.file(
        "plugin/plugin.yaml",
        &object("example.org/v1", "Plugin", "p", json!({}))
            .annotated("config.kubernetes.io/function", &function)
            .to_string(),
    );
    team.file("plugin/kustomization.yaml", "generators: [plugin.yaml]");
    team.stack(&[of_chart("b", json!({})), json!({"name": "$N/plugin", "kustomize": "plugin"})]);
    team.push()
        .await
        .fails("follows no reference out of a schema")
        .says("external plugins disabled");
    assert_eq!(*visits.borrow(), 0);
    assert!(!team.has("ConfigMap/stolen").await);
}

#[tokio::test]
async fn a_commit_gets_no_rights_beyond_those_of_the_syncs_account() {
    let team = Team::new().await;
    team.kubectl("create serviceaccount narrow").await.ok();
    team.kubectl("create role narrow --verb=* --resource=configmaps").await.ok();
    team.kubectl("create rolebinding narrow --role=narrow --serviceaccount=$N:narrow").await.ok();
    team.apply(&[config("theirs", "1")]).await;
    let own = team.release("a", &[config("a", "1")]);
    team.stack(&[own.clone().with("serviceAccount", "deployer")]);
    team.commit().await;
    let flags = format!("--url {} --secret git --service-account narrow", team.url().await);
    team.trimtab(&format!("sync create $R {flags}"))
        .await
        .fails("trimtab.yaml:4: $N/a names the service account $N/deployer");

    team.stack(&[own.clone().with("name", "elsewhere/a")]);
    team.push().await.fails("holds only releases of its own namespace");
    for foreign in [own.clone().with("name", "$N/$N"), own.with("renamedFrom", "$N/$N")] {
        team.stack(&[foreign]);
        team.push().await.fails("$N/$N is installed with other rights");
    }
    chart(&team, &[]);
    probe(&team, "stolen", r#"(lookup "v1" "Secret" .Release.Namespace "git").data.password"#);
    let reading = json!({"valuesFrom": [{"secret": "git", "key": "password", "path": "stolen"}]});
    team.stack(&[of_chart("lookup", json!({})), of_chart("values", reading)]);
    let run = team.push().await.fails("$N/lookup").says("$N/values").omits(gitea().await.token());
    assert_eq!(
        run.stdout.matches(":narrow\" cannot get resource \"secrets\"").count(),
        2,
        "{run:#?}"
    );
    assert_eq!(probed(&team, "theirs").await, "1");
}
