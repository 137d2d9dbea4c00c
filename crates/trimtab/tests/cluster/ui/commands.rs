//! A command that a page offers works as it stands.

use trimtab_release::ApiScope;

use super::*;

#[tokio::test]
async fn a_copied_command_acts_on_the_pages_cluster_from_any_folder_and_context() {
    let w = World::new().await;
    for value in ["1", "2"] {
        w.apply(&[config("a", value)]).await;
    }
    let mut file = kubeconfig(&w.user);
    let nowhere = json!({"name": "other", "context": {"cluster": "none", "user": "none"}});
    file["contexts"].as_array_mut().unwrap().push(nowhere);
    w.file("my clusters/config", &file.to_string());
    let mut command = w.command(&TRIMTAB, "absent".as_ref(), "ui --no-open").await.into_std();
    command.args(["--kubeconfig", "my clusters/config"]);
    let ui = Ui::of(Process::spawn(&command, &w.folder.join("ui.log")).unwrap()).await;
    let checks = async |page: &Browser| {
        w.file("my clusters/config", &file.clone().with("current-context", "other").to_string());
        page.click("#revision-1 summary").await;
        let line = page.text_of("#revision-1 .command code").await;
        w.shell(&format!("cd /; export KUBECONFIG=absent; {line}")).await.ok();
        assert_eq!(w.get("ConfigMap/a").await.text("data.value"), "1");
    };
    ui.browse(&w, "/releases/$N?view=history", checks).await;
}

#[tokio::test]
async fn a_team_is_offered_what_its_rights_allow_and_a_viewer_is_told_whom_to_ask() {
    let w = World::new().await.in_scope(ApiScope::Namespaced).await;
    let ui = Ui::start(&w).await;
    let checks = async |page: &Browser| {
        page.shows("main", &w.expand("trimtab apply $N/NAME")).await;
        w.apply(&[config("a", "1")]).await;
        w.trimtab("pause $R").await.ok();
        w.try_apply(&[config("a", "2")], "").await.fails("`trimtab resume $N/$N`");

        let viewer = Ui::of(w.spawn(&w.member("view", &w.name).await, "ui --no-open -n $N")).await;
        page.0.goto(&viewer.address(&w.expand("/releases/$R"))).await.unwrap();
        page.shows("#notices", "Ask someone who has the role edit").await;
        assert_eq!(page.count(".command").await, 0);

        let by_name = ui.address(&w.expand("/releases/$R")).replace("127.0.0.1", "localhost");
        page.0.goto(&by_name).await.unwrap();
        page.shows("#link", "Live").await;
        let line = page.text_of(".command code").await;
        w.shell(&line).await.ok();
        page.until("!document.querySelector('#notices .notice')").await;
    };
    ui.browse(&w, "/", checks).await;
}
