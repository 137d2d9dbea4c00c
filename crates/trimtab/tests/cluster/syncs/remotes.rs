//! Git as teams have it, and where charts and keys come from.

use axum::{
    extract::Request,
    http::{HeaderMap, StatusCode, header},
    middleware::{Next, from_fn},
    response::{IntoResponse, Redirect},
    routing::{any, post},
};
use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use tokio::sync::watch;
use trimtab_testenv::{GitServer, Program};

use super::*;
use crate::repository::Repository;

/// Serves `routes` on loopback until the test ends. Returns its URL.
pub(super) async fn serve(routes: axum::Router) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, routes).into_future());
    url
}

/// Serves the team's own checkout. Returns its URL, and the number of times that git has connected.
pub(super) async fn counting_server(team: &Team) -> (String, watch::Receiver<usize>) {
    let (count, counted) = watch::channel(0);
    let counting = move |request: Request, next: Next| {
        count.send_modify(|count| *count += usize::from(request.uri().path().ends_with("/refs")));
        next.run(request)
    };
    (serve(GitServer::routes(&team.folder).layer(from_fn(counting))).await + "/stack.git", counted)
}

#[tokio::test]
async fn a_tag_a_range_and_a_commit_are_followed_over_ssh_with_a_pinned_host_key() {
    let team = Team::new().await;
    let mut commits = Vec::new();
    for (value, tag) in [("1", "v1.2.0"), ("2", "-am release v1.10.0"), ("3", "v2.0.0")] {
        team.stack(&[team.release("a", &[config("a", value)])]);
        commits.push(
            team.git(&format!(
                "git add -A; git commit -qm change; git tag {tag}; git rev-parse HEAD"
            ))
            .await,
        );
    }
    team.git("git push -q --tags origin main; ssh-keygen -qt ed25519 -N '' -f local/key").await;
    let key = json!({"title": "sync", "key": team.read("local/key.pub"), "read_only": true});
    gitea().await.call("POST", &format!("/repos/root/{}/keys", team.name), &key).await.unwrap();
    let Secured { ssh_url, known_host, .. } = secured().await;
    let impostor =
        format!("{} {}", known_host.split(' ').next().unwrap(), team.read("local/key.pub"));
    let identity = team.read("local/key").trim().replace('\n', "\r\n");
    team.put(&secret("ssh", json!({"identity": identity, "known_hosts": impostor}))).await;

    let flags = "--secret ssh --service-account deployer --semver 1.x";
    team.trimtab(&format!("sync create $R --url {ssh_url}/root/$N.git {flags}"))
        .await
        .fails("Host key verification failed");
    team.patch("Secret/ssh", json!({"stringData": {"known_hosts": known_host}})).await;
    team.until_state("Synced").await;
    assert_eq!(probed(&team, "a").await, "2");
    for (reference, value) in [
        (json!({"semver": null, "tag": "v2.0.0"}), "3"),
        (json!({"tag": null, "commit": commits[0]}), "1"),
    ] {
        team.patch(SYNC, json!({"spec": {"git": reference}})).await;
        team.now().await.ok();
        assert_eq!(probed(&team, "a").await, value);
    }
    team.kubectl(r#"patch stacksync $N --type merge -p {"spec":{"git":{"tag":"v1"}}}"#)
        .await
        .fails("only one of");
}

#[tokio::test]
async fn only_a_commit_that_is_signed_with_an_allowed_key_is_applied() {
    let team = Team::new().await;
    team.git("for key in own other; do ssh-keygen -qt ed25519 -N '' -f local/$key; done").await;
    let generate =
        "gpg -q --batch --passphrase '' --quick-generate-key test@example.org ed25519 sign";
    let exported =
        team.git(&format!("{generate}; gpg --armor --export; gpgconf --kill gpg-agent")).await;
    team.put(&secret(
        "signers",
        json!({"own.pub": team.read("local/own.pub"), "test.asc": exported}),
    ))
    .await;
    team.stack(&[team.release("a", &[config("a", "unsigned")])]);
    team.create("--verify-secret signers").await.fails("it has no signature");
    assert!(!team.has("ConfigMap/a").await);

    for (value, settings, expected) in [
        ("ssh", "-c gpg.format=ssh -c user.signingKey=local/own", "ssh"),
        ("stranger", "-c gpg.format=ssh -c user.signingKey=local/other", "ssh"),
        ("pgp", "-c user.signingKey=test@example.org", "pgp"),
    ] {
        team.release("a", &[config("a", value)]);
        team.git(&format!("git {settings} commit -qa -S -m change; gpgconf --kill gpg-agent; git push -q origin main")).await;
        let run = team.now().await;
        drop(if value == expected {
            run.ok()
        } else {
            run.fails("is not signed with a key of spec.git.verify")
        });
        assert_eq!(probed(&team, "a").await, expected);
    }
}

/// GitHub is a stand-in here, which checks the token's signature with OpenSSL.
#[tokio::test]
async fn a_github_app_gets_a_token_and_no_credential_follows_a_redirect() {
    let team = Team::new().await;
    team.stack(&[team.release("a", &[config("a", "1")])]);
    team.git(
        "git add -A; git commit -qm first; openssl genrsa -traditional -out local/app.pem 2048",
    )
    .await;
    let (proofs, proof) = watch::channel(String::new());
    let grant = async move |headers: HeaderMap| {
        proofs
            .send_replace(headers[header::AUTHORIZATION].to_str().unwrap().replace("Bearer ", ""));
        json!({"token": "installation-token"}).to_string()
    };
    let demanding = async |request: Request, next: Next| {
        let expected = format!("Basic {}", STANDARD.encode("x-access-token:installation-token"));
        match request.headers().get(header::AUTHORIZATION).is_some_and(|sent| *sent == expected) {
            true => next.run(request).await,
            false => StatusCode::UNAUTHORIZED.into_response(),
        }
    };
    let (elsewhere, visits) = counting_server(&team).await;
    let redirect = async move || {
        Redirect::temporary(&format!("{elsewhere}/info/refs?service=git-upload-pack"))
    };
    let routes = GitServer::routes(&team.folder).layer(from_fn(demanding));
    let routes = routes
        .route("/app/installations/7/access_tokens", post(grant))
        .route("/moved.git/info/refs", any(redirect));
    let url = serve(routes).await;
    let app = json!({"githubAppID": "42", "githubAppInstallationID": "7", "githubAppBaseURL": url, "githubAppPrivateKey": team.read("local/app.pem")});
    team.put(&secret("app", app)).await;

    let flags = "--plain-http --secret app --service-account deployer";
    team.trimtab(&format!("sync create $R --url {url}/moved.git {flags}"))
        .await
        .fails("follows no redirect");
    assert_eq!(*visits.borrow(), 0);
    team.patch(SYNC, json!({"spec": {"git": {"url": format!("{url}/stack.git")}}})).await;
    team.now().await.ok();

    let proof = proof.borrow().clone();
    let (signed, signature) = proof.rsplit_once('.').unwrap();
    let claims: Value =
        serde_json::from_slice(&URL_SAFE_NO_PAD.decode(signed.split('.').nth(1).unwrap()).unwrap())
            .unwrap();
    assert_eq!(claims["iss"], "42");
    assert!(claims["exp"].as_i64().unwrap() - claims["iat"].as_i64().unwrap() <= 600);
    std::fs::write(team.folder.join("local/signature"), URL_SAFE_NO_PAD.decode(signature).unwrap())
        .unwrap();
    team.git(&format!("printf %s {signed} | openssl dgst -sha256 -prverify local/app.pem -signature local/signature")).await;
}

#[tokio::test]
async fn private_charts_are_fetched_with_a_secret_and_sops_decrypts_with_an_age_key() {
    let team = Team::new().await;
    chart(&team, &[config("{{ .Release.Name }}", "{{ .Values.password }}-{{ .Chart.Version }}")]);
    let charts = Repository::start().await;
    charts.publish(&team, "chart", "shop", "1.0.0").await;
    charts.demand_login();
    let (keygen, address) = (Program::AgeKeygen.locate().await.unwrap(), &charts.address);
    team.file("secrets.yaml", "password: sops-marker");
    team.git(&format!(
        "{0} -o local/age; sops -e -i --age $({0} -y local/age) secrets.yaml",
        keygen.display()
    ))
    .await;
    let release = |name: &str, helm: Value| json!({"name": format!("$N/{name}"), "helm": helm.with("secrets", json!(["secrets.yaml"]))});
    team.stack(&[
        release("range", json!({"chart": "shop", "repo": format!("http://{address}"), "version": "1.x"})),
        release("exact", json!({"chart": format!("oci://{address}/charts/shop"), "version": "1.0.0", "plainHttp": true})),
    ]);
    team.create("").await.fails("401");

    team.put(&secret("charts", json!({"username": "reader", "password": "chart-password"}))).await;
    let logins = [format!("http://{address}"), format!("oci://{address}/charts")]
        .map(|url| json!({"url": url, "secretRef": {"name": "charts"}}));
    team.patch(SYNC, json!({"spec": {"chartCredentials": logins}})).await;
    team.now().await.fails("secrets.yaml is encrypted, and the sync has no spec.decryption");
    team.put(&secret("age", json!({"age.agekey": team.read("local/age")}))).await;
    team.patch(SYNC, json!({"spec": {"decryption": {"secretRef": {"name": "age"}}}})).await;
    team.now().await.ok();
    assert_eq!(
        [probed(&team, "range").await, probed(&team, "exact").await],
        ["sops-marker-1.0.0"; 2]
    );

    charts.publish(&team, "chart", "shop", "1.1.0").await;
    team.push().await.ok();
    assert_eq!(
        [probed(&team, "range").await, probed(&team, "exact").await],
        ["sops-marker-1.1.0", "sops-marker-1.0.0"]
    );
    // A release that is not rendered still has its values hidden where another looks them up.
    chart(&team, &[]);
    probe(&team, "copy", r#"(lookup "v1" "ConfigMap" .Release.Namespace "exact").data.value"#);
    team.file(
        "trimtab.yaml",
        &format!("{}- {}\n", team.read("trimtab.yaml"), of_chart("copy", json!({}))),
    );
    team.patch(SYNC, json!({"spec": {"mode": "Observe"}})).await;
    team.push().await.ok();
    team.trimtab("sync plan $R --full").await.ok().says("(hidden)").omits("sops-marker");

    team.file("chart/templates/bad.yaml", "{{ fail .Values.password }}");
    team.stack(&[release("local", json!({"chart": "./chart"}))]);
    team.push().await.fails("(hidden)").omits("sops-marker");
    let said = team.controller().output() + &team.get(SYNC).await.to_string();
    assert!(!said.contains("sops-marker") && !said.contains("chart-password"), "{said}");
}
