//! The cluster, the user and the route are kubectl's. Every server and proxy here is the test's own.

use std::os::unix::fs::PermissionsExt;

use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use serde_json::{Value, json};

use crate::{objects::*, relay::Relay, world::*};

const USER: &str = "users.0.user";
/// None of these users may list it, so the server's refusal says who asked.
const ASKING: [(&str, &str); 2] =
    [("trimtab", "list"), ("kubectl", "get --raw /apis/trimtab.dev/v1alpha1/clusterobjectsets")];

fn plain_user(w: &World, name: &str) -> Value {
    kubeconfig(&w.plane.user(name).unwrap())
}

/// A token, and the user that it stands for.
async fn token(w: &World, account: &str) -> (String, String) {
    w.put(&object("v1", "ServiceAccount", account, json!({}))).await;
    let token = w.kubectl(&format!("create token {account}")).await.ok().stdout;
    (token.trim().to_owned(), w.expand(&format!("system:serviceaccount:$N:{account}")))
}

/// A credential plug-in that notes each run in `runs`, and prints the next line of `replies`, or the last.
fn plugin(w: &World, replies: &[Value]) -> Value {
    let reply = |it| {
        format!(
            "{}\n",
            json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": it})
        )
    };
    w.file("replies", &String::from_iter(replies.iter().map(reply)));
    w.file("runs", "");
    let script = "#!/bin/sh\nPATH=/usr/bin:/bin\necho \"$KUBERNETES_EXEC_INFO\" >>runs\nhead -n \"$(grep -c . runs)\" replies | tail -n 1";
    let path = w.file("plugin", script);
    std::fs::set_permissions(&path, PermissionsExt::from_mode(0o755)).unwrap();
    json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "./plugin", "interactiveMode": "IfAvailable"})
}

async fn plugin_runs(w: &World) -> Vec<Value> {
    let runs = w.shell("/bin/cat runs").await.ok().stdout;
    runs.lines().filter(|it| !it.is_empty()).map(|it| serde_json::from_str(it).unwrap()).collect()
}

fn pem(user: &Value, field: &str) -> String {
    String::from_utf8(STANDARD.decode(user.at(USER).text(field)).unwrap()).unwrap()
}

#[tokio::test]
async fn the_user_is_the_one_that_kubectl_would_be() {
    let w = World::new().await;
    let (alice, bob) = (plain_user(&w, "alice"), plain_user(&w, "bob"));
    let ((token, account), (other_token, _)) = (token(&w, "a").await, token(&w, "b").await);
    w.file("token", &format!("{token}\n"));
    w.file("bob.crt", &pem(&bob, "client-certificate-data"));
    w.file("bob.key", &pem(&bob, "client-key-data"));
    let certificate = json!({"clientCertificateData": pem(&bob, "client-certificate-data"), "clientKeyData": pem(&bob, "client-key-data")});
    let exec = plugin(&w, &[certificate]);
    let with_user = |user: Value| alice.clone().with(USER, user);
    let blanks = ["token", "tokenFile", "client-certificate", "client-key", "as"].iter();
    let blank = blanks.fold(alice.clone(), |it, field| it.with(&format!("{USER}.{field}"), ""));
    let blanks = ["proxy-url", "tls-server-name", "certificate-authority"].iter();
    let blank = blanks.fold(blank, |it, field| it.with(&format!("{CLUSTER}.{field}"), ""));

    for (files, expected) in [
        (vec![Value::Null, alice.clone()], "alice"),
        (vec![alice.clone(), bob.clone()], "alice"),
        (vec![json!({"current-context": ""}), bob.clone()], "bob"),
        (vec![json!({"users": bob["users"]}), alice.clone()], "bob"),
        (vec![blank], "alice"),
        (vec![with_user(json!({"tokenFile": "token"}))], &account),
        (vec![with_user(json!({"tokenFile": "token", "token": other_token}))], &account),
        (vec![with_user(json!({"client-certificate": "bob.crt", "client-key": "bob.key"}))], "bob"),
        (vec![with_user(json!({"exec": exec}))], "bob"),
        (vec![with_user(json!({"exec": exec, "token": token}))], &account),
        (vec![alice.clone().with(&format!("{USER}.exec"), exec.clone())], "alice"),
        (vec![kubeconfig(&w.user).with(&format!("{USER}.as"), "carol")], "carol"),
    ] {
        let path = |(at, file): (usize, &Value)| match file {
            Value::Null => "missing".to_owned(),
            file => w.file(&format!("config{at}"), &file.to_string()).display().to_string(),
        };
        let list = Vec::from_iter(files.iter().enumerate().map(path)).join(":");
        for (program, args) in ASKING {
            w.run_with(&[("KUBECONFIG", &list)], program, args)
                .await
                .fails(&format!("User \"{expected}\""));
        }
    }

    let twice = alice.clone().with("users", json!([alice["users"][0], bob["users"][0]]));
    for (file, why) in [
        (alice.clone().with(SERVER, alice.text(SERVER).replace("https://", "")), "must be a URL"),
        (with_user(json!({"token": "a\nb"})), "line break"),
        (alice.clone().with("current-context", "other"), "other is not in the kubeconfig"),
        (twice, "listed twice"),
    ] {
        w.file("config", &file.to_string());
        w.trimtab("list --kubeconfig config").await.fails(why).omits("panic");
    }
}

#[tokio::test]
async fn a_credential_plugin_is_run_when_it_is_needed_and_told_the_truth() {
    let w = World::new().await;
    let (token, account) = token(&w, "a").await;
    let soon = jiff::Timestamp::now() + jiff::SignedDuration::from_secs(55);
    let good = json!({"token": token, "expirationTimestamp": soon});
    for (replies, runs, says) in [
        (vec![good.clone()], 1, &*account),
        (vec![json!({"token": "revoked"}), good], 2, &account),
        (vec![json!({"token": "revoked"})], 2, "does not accept the credentials"),
        (vec![json!({"tokn": token})], 1, "printed no ExecCredential"),
    ] {
        let user = json!({"exec": plugin(&w, &replies)});
        w.file("config", &kubeconfig(&w.user).with(USER, user).to_string());
        w.trimtab("list --kubeconfig ./config").await.fails(says).omits(&token);
        let told = Vec::from_iter(
            plugin_runs(&w).await.iter().map(|it| it.at("spec.interactive").clone()),
        );
        assert_eq!(told, vec![false; runs], "{says}");
    }
    plugin(&w, &[json!({"token": token})]);
    w.trimtab_asking("list --kubeconfig ./config", "").await.fails(&account);
    assert_eq!(plugin_runs(&w).await[0].at("spec.interactive"), true);
}

#[tokio::test]
async fn the_route_is_the_one_that_kubectl_would_take() {
    let w = World::new().await;
    let proxy = Relay::start(&w).await;
    let (address, url) = (&*proxy.address, &*format!("http://{}", proxy.address));
    let loopback = plain_user(&w, "alice").with(&format!("{CLUSTER}.tls-server-name"), "127.0.0.1");
    // It leads to the same server, and is no loopback address to the rules.
    let remote =
        loopback.clone().with(SERVER, loopback.text(SERVER).replace("127.0.0.1", "0.0.0.0"));
    let named = loopback.clone().with(&format!("{CLUSTER}.proxy-url"), url);
    let login = format!("http://me:p%40ss@{address}");
    for (config, variables, is_proxied) in [
        (&remote, vec![], false),
        (&remote, vec![("HTTPS_PROXY", address)], true),
        (&remote, vec![("https_proxy", &login)], true),
        (&remote, vec![("HTTP_PROXY", url)], false),
        (&remote, vec![("HTTPS_PROXY", url), ("NO_PROXY", "*.local,169.254/16,")], true),
        (&remote, vec![("HTTPS_PROXY", url), ("no_proxy", "*.local, 0.0.0.0/8,")], false),
        (&remote, vec![("HTTPS_PROXY", url), ("NO_PROXY", "0.0.0.0:1")], true),
        (&remote, vec![("HTTPS_PROXY", url), ("NO_PROXY", "*")], false),
        (&loopback, vec![("HTTPS_PROXY", url)], false),
        (&named, vec![("NO_PROXY", "*")], true),
    ] {
        w.file("config", &config.to_string());
        for (program, args) in ASKING {
            w.run_with(&variables, program, &format!("{args} --kubeconfig config"))
                .await
                .fails("User \"alice\"");
            let tunnels = std::mem::take(&mut *proxy.tunnels.lock());
            assert_eq!(!tunnels.is_empty(), is_proxied, "{program} with {variables:?}");
            let has_login = tunnels.iter().any(|head| head.contains(&STANDARD.encode("me:p@ss")));
            assert_eq!(
                has_login,
                variables.iter().any(|it| it.1 == login),
                "{program} with {variables:?}"
            );
        }
    }
}

#[tokio::test]
async fn a_rotated_certificate_is_taken_up() {
    let w = World::new().await;
    let store = |user: &Value| {
        json!({
            "client-certificate": w.file("tls.crt", &pem(user, "client-certificate-data")),
            "client-key": w.file("tls.key", &pem(user, "client-key-data")),
        })
    };
    let config = kubeconfig(&w.user).with(USER, store(&plain_user(&w, "before")));
    let flags = format!("--kubeconfig {}", w.file("config", &config.to_string()).display());
    // Neither user has any right, so this controller can touch no other test's release.
    let controller = w.replica(&w.user, &flags);
    controller.printed("User \"before\"").await.unwrap();
    store(&plain_user(&w, "after"));
    controller.printed("User \"after\"").await.unwrap();
}

/// A simulated OIDC issuer that hands out `token`. Returns its URL and its certificate.
fn issuer(token: String) -> (String, String) {
    crate::webhook::https(
        move |url, _| json!({"token_endpoint": format!("{url}/token"), "access_token": "-", "id_token": token}),
    )
}

#[tokio::test]
async fn an_expired_oidc_token_is_renewed() {
    let w = World::new().await;
    let (token, account) = token(&w, "a").await;
    let (url, certificate) = issuer(token);
    w.file("issuer.crt", &certificate);
    let expired = format!("e30.{}.e30", URL_SAFE_NO_PAD.encode(r#"{"exp":1}"#));
    let settings = json!({"idp-issuer-url": url, "id-token": expired, "refresh-token": "r", "client-id": "c", "client-secret": "s"});
    let user = json!({"auth-provider": {"name": "oidc", "config": settings}});
    w.file("config", &kubeconfig(&w.user).with(USER, user).to_string());
    for (program, args) in ASKING {
        w.run_with(&[("SSL_CERT_FILE", "issuer.crt"), ("KUBECONFIG", "config")], program, args)
            .await
            .fails(&account);
    }
}

#[tokio::test]
async fn an_account_gets_none_of_the_kubeconfigs_groups() {
    let w = World::new().await;
    w.put(&object("v1", "ServiceAccount", "powerless", json!({}))).await;
    let config = kubeconfig(&w.user)
        .with(&format!("{USER}.as"), "carol")
        .with(&format!("{USER}.as-groups"), json!(["system:masters"]));
    w.file("config", &config.to_string());
    let flags = "--kubeconfig config --service-account $N/powerless";
    w.try_apply(&[self::config("a", "1")], flags).await.fails("system:serviceaccount:$N:powerless");
    assert!(!w.has("ConfigMap/a").await);
}

#[tokio::test]
async fn errors_and_the_audit_log_say_who_spoke_to_whom() {
    let w = World::new().await;
    let server = kubeconfig(&w.user).text(SERVER).to_owned();
    let run = w.apply(&[config("a", "1")]).await;
    assert_eq!(run.stderr.lines().next().unwrap(), format!("Using the context trimtab ({server})"));
    w.trimtab("list").await.ok().omits("Using");
    let log = std::fs::read(w.plane.folder().join("audit.log")).unwrap();
    let ours = format!(r#""username":"{}""#, w.name);
    assert!(
        String::from_utf8_lossy(&log)
            .lines()
            .find(|it| it.contains(&ours))
            .unwrap()
            .contains(r#""userAgent":"trimtab/"#)
    );

    // It is bound and does not listen, so it refuses.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let closed = format!("https://{}", closed.local_addr().unwrap());
    for (config, why, server) in [
        (kubeconfig(&w.user).with(SERVER, &*closed), "Connection refused", &closed),
        (kubeconfig(&w.user).with(USER, json!({"token": "hunter2"})), "Unauthorized", &server),
    ] {
        w.file("config", &config.to_string());
        w.trimtab("list --kubeconfig config")
            .await
            .fails(why)
            .says(&format!("the context trimtab ({server})"))
            .omits("hunter2");
    }
}
