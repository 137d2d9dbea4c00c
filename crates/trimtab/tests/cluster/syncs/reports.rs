//! Webhooks from a forge, and what a sync tells it and a chat.

use axum::{http::StatusCode, routing::post};
use tokio::sync::watch;

use super::{remotes::serve, *};

#[tokio::test]
async fn a_push_starts_a_sync_and_its_result_reaches_the_forge_and_the_chat() {
    let (team, gitea) = (Team::new().await, gitea().await);
    team.stack(&[team.release("a", &[config("a", "1")])]);
    team.create("").await.ok();
    let (messages, mut chat) = watch::channel(Vec::<String>::new());
    let receive = async move |body: String| {
        messages.send_modify(|all| {
            all.push(serde_json::from_str::<Value>(&body).unwrap().text("text").to_owned())
        });
        StatusCode::BAD_GATEWAY
    };
    let url = serve(axum::Router::new().route("/chat-token", post(receive))).await + "/chat-token";
    team.put(&secret("hooks", json!({"secret": "shared\n", "url": url}))).await;
    let forge = json!({"type": "Gitea", "url": gitea.url(), "tokenSecretRef": {"name": "git", "key": "password"}});
    let report = json!({"forge": forge, "webhookSecretRef": {"name": "hooks", "key": "url"}});
    team.patch(
        SYNC,
        json!({"spec": {"webhookSecretRef": {"name": "hooks", "key": "secret"}, "report": report}}),
    )
    .await;
    team.now().await.ok();

    let receiver = team.expand(&format!(
        "http://{}/syncs/$N/$N",
        team.controller().address("syncs").await.unwrap()
    ));
    let answer = async |token| {
        http().post(&receiver).header("x-gitlab-token", token).send().await.unwrap().status()
    };
    assert_eq!([answer("wrong").await, answer("shared").await], [401, 202]);
    let hook = json!({"type": "gitea", "active": true, "events": ["push"], "config": {"url": receiver, "content_type": "json", "secret": "shared"}});
    gitea.call("POST", &format!("/repos/root/{}/hooks", team.name), &hook).await.unwrap();

    for (objects, state, text) in [
        ([config("a", "2")], "success", "applied to $N/a"),
        ([config("not_a_name", "<!channel>")], "failure", "not_a_name"),
    ] {
        team.release("a", &objects);
        let (commit, text) = (team.commit().await, team.expand(text));
        let path = format!("/repos/root/{}/commits/{commit}/status", team.name);
        let on_forge = async || gitea.call("GET", &path, &Value::Null).await.unwrap();
        eventually(async || on_forge().await["state"] == state).await;
        let status = on_forge().await["statuses"][0].clone();
        assert_eq!(status["context"], team.expand("trimtab/$N/$N"));
        assert!(status.text("description").contains(&text), "{status}");
        let is_told = |all: &Vec<String>| {
            all.iter().any(|it| it.contains(&commit[..8]) && it.contains(&text))
        };
        drop(tokio::time::timeout(PATIENCE, chat.wait_for(is_told)).await.unwrap().unwrap());
    }
    assert_eq!(chat.borrow().len(), 2);

    // The chat has refused each message, which has stopped nothing.
    team.event("Applied", "applied to").await;
    let failure = team.event("ReportFailed", "502").await;
    assert!(!(failure.to_string() + &team.controller().output()).contains("chat-token"));
    let metrics = team.controller().http("metrics", "/metrics").await.unwrap().1;
    let stalled = team.expand(r#"trimtab_syncs_stalled{namespace="$N",name="$N"} 1"#);
    assert!(metrics.contains(&stalled), "{metrics}");
    team.trimtab("sync list -n $N").await.ok().says("Failed");
    team.trimtab("sync status $R").await.ok().says("Applied").says("not_a_name");
}
