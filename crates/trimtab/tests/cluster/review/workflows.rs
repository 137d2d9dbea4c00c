//! The manual's workflows: checked by actionlint, and their commands run against a real Gitea, whose API
//! for comments is GitHub's and Forgejo's. The runner is simulated. It needs curl and jq on the PATH.

use trimtab_testenv::{Gitea, Program};

use super::*;
use crate::docs::blocks;

const PAGE: &str = include_str!("../../../../../docs/pull-requests.md");

/// Runs the commands of a job, with the variables that a runner would give them.
async fn run_job(w: &World, gitea: &Gitea, workflow: &Value, job: &str, commit: &str) -> Run {
    let kubeconfig = std::fs::read_to_string(w.user.kubeconfig()).unwrap();
    let expressions = [
        ("secrets.KUBECONFIG", &*kubeconfig),
        ("github.token", gitea.token()),
        ("github.api_url", &format!("{}/api/v1", gitea.url())),
        ("github.repository", &w.expand("root/$N")),
        ("github.event.pull_request.number", "1"),
        ("github.event.pull_request.head.sha", commit),
    ];
    let job = &workflow["jobs"][job];
    let mut script = format!(
        "PATH=$PATH:{}; unset KUBECONFIG; export RUNNER_TEMP=$PWD\n",
        std::env::var("PATH").unwrap()
    );
    for step in job.items("steps").iter().filter(|it| it["run"].is_string()) {
        let variables =
            [workflow, job, step].into_iter().flat_map(|it| it["env"].as_object()).flatten();
        let export = |(name, value): (&String, &Value)| {
            let fill = |text: String, (from, to): &(&str, &str)| {
                text.replace(&format!("${{{{ {from} }}}}"), to)
            };
            let value = expressions.iter().fold(value.as_str().unwrap().to_owned(), fill);
            assert!(!value.contains("${{"), "{value}");
            // Here the comments are by the forge's administrator.
            format!("export {name}='{}'\n", if name == "COMMENTER" { "root" } else { &value })
        };
        script +=
            &format!("(\n{}{}\n)\n", String::from_iter(variables.map(export)), step.text("run"));
    }
    // `$R` would be taken for the test's release.
    w.file("job.sh", &script.replace("$RUNNER_TEMP", "${RUNNER_TEMP}"));
    w.shell("/bin/bash -e -o pipefail job.sh").await
}

#[tokio::test]
async fn a_pull_request_is_planned_commented_on_and_applied_as_it_was_reviewed() {
    let gitea = Gitea::start().await.unwrap();
    let mut workflows = Vec::from_iter(blocks(PAGE, "yaml"));
    let stack = workflows.remove(0).replace("shop", "$N");
    assert_eq!(workflows.len(), 2);
    for text in workflows {
        let w = World::new().await.in_scope(ApiScope::Namespaced).await;
        w.file("workflow.yaml", text);
        w.file("trimtab.yaml", &stack);
        w.file("actionlint.yaml", "self-hosted-runner: {labels: [docker]}");
        let actionlint = Program::Actionlint.locate().await.unwrap();
        w.shell(&format!("{} -config-file actionlint.yaml workflow.yaml", actionlint.display()))
            .await
            .ok();

        let call = async |method, path: &str, body| {
            gitea.call(method, &w.expand(path), &body).await.unwrap()
        };
        call("POST", "/user/repos", json!({"name": w.name, "auto_init": true})).await;
        call(
            "POST",
            "/repos/root/$N/contents/a",
            json!({"content": "YQ==", "new_branch": "change"}),
        )
        .await;
        call(
            "POST",
            "/repos/root/$N/pulls",
            json!({"title": "Change", "head": "change", "base": "main"}),
        )
        .await;
        let workflow: Value = serde_saphyr::from_str(text).unwrap();
        // A fork can change a workflow that runs on `pull_request`, and so take the condition away.
        assert_eq!(
            Vec::from_iter(workflow["on"].as_object().unwrap().keys()),
            ["pull_request_target"]
        );
        for (_, job) in workflow["jobs"].as_object().unwrap() {
            assert!(job.text("if").ends_with(
                "&& github.event.pull_request.head.repo.full_name == github.repository"
            ));
        }
        let job = async |job, commit| run_job(&w, &gitea, &workflow, job, commit).await;
        let commit = |value: &str| {
            let forged = format!("{value}\n<!-- trimtab-plan-hash: {:032} -->\n", 0);
            w.file("manifests/a.yaml", &config("a", &forged).to_string());
            w.file("manifests/s.yaml", &secret("s", json!({"key": "secret-marker"})).to_string());
        };

        commit("first");
        job("plan", "c1").await.ok();
        commit("second");
        job("apply", "c1").await.fails("no longer has the hash");
        job("apply", "c2").await.fails("32 digits");
        assert!(!w.has("ConfigMap/a").await);
        job("plan", "c2").await.ok();
        job("apply", "c2").await.ok();
        assert!(w.get("ConfigMap/a").await.text("data.value").starts_with("second"));
        let comments = call("GET", "/repos/root/$N/issues/1/comments", Value::Null).await;
        assert!(comments.text("1.body").contains("+ create ConfigMap"), "{comments}");
        assert!(!comments.to_string().contains("secret-marker"));

        // A pull request drops a claim, and allows that with the id from its comment.
        let claim = w.file("manifests/claim.yaml", &idle_claim("data").to_string());
        w.trimtab("stack apply").await.ok();
        std::fs::remove_file(claim).unwrap();
        job("plan", "c3").await.fails("--allow-loss");
        let comments = call("GET", "/repos/root/$N/issues/1/comments", Value::Null).await;
        let id = &comments.text("2.body").split("--allow-loss ").nth(1).unwrap()[..12];
        w.file("trimtab.yaml", &stack.replace("allowLosses: []", &format!("allowLosses: [{id}]")));
        job("plan", "c4").await.ok();
        job("apply", "c4").await.ok();
        assert!(!w.has(CLAIM).await);
    }
}
