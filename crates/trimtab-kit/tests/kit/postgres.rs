//! The `postgres-access` example.

use std::time::Duration;

use serde_json::{Value, json};
use tokio_postgres::{Client, Config, NoTls};
use trimtab_kit::Operator;
use trimtab_testenv::Postgres;

use crate::{
    postgres_access::{Access, PostgresAccess},
    site::*,
};

const ROLE: &str = r#"app"; DROP TABLE orders; --"#;

async fn connect(config: &Config) -> Result<Client, tokio_postgres::Error> {
    let (client, connection) = config.connect(NoTls).await?;
    tokio::spawn(connection);
    Ok(client)
}

fn spec(mode: &str, privileges: &[&str]) -> Value {
    let grant =
        |privilege| json!({"schema": "public", "table": "Odd \"one\"", "privilege": privilege});
    json!({
        "mode": mode,
        "role": ROLE,
        "urlSecretRef": {"name": "admin", "key": "url"},
        "passwordSecretRef": {"name": "app", "key": "password"},
        "grants": Vec::from_iter(privileges.iter().map(grant)),
    })
}

#[tokio::test]
async fn roles_and_grants_follow_the_spec() {
    let site = Site::new::<PostgresAccess>().await;
    let server = Postgres::start().await.unwrap();
    let config: Config = server.url().parse().unwrap();
    let admin = connect(&config).await.unwrap();
    admin.batch_execute(r#"CREATE TABLE orders (); CREATE TABLE "Odd ""one""" ()"#).await.unwrap();
    let grants = async || {
        let sql = "SELECT privilege_type::text FROM information_schema.table_privileges WHERE grantee::text = $1 ORDER BY 1";
        Vec::<String>::from_iter(
            admin.query(sql, &[&ROLE]).await.unwrap().iter().map(|row| row.get(0)),
        )
    };
    let logs_in =
        async |password| connect(config.clone().user(ROLE).password(password)).await.is_ok();
    let has_applied = async |step: &str| {
        site.until("a", |access| access["status"]["applied"].to_string().contains(step)).await
    };
    let revoke = format!(
        r#"REVOKE ALL ON "Odd ""one""" FROM {}"#,
        postgres_protocol::escape::escape_identifier(ROLE)
    );
    site.put_secret("admin", json!({"url": server.url()})).await;
    site.put_secret("app", json!({"password": "first'marker"})).await;
    let _running = site
        .start(Operator::new("roles", Access).drift_interval(Duration::from_millis(300)), "1")
        .await;

    site.put("a", json!({}), spec("Observe", &["Select", "Insert"])).await;
    let observed = site.reaches("a", "Observed", "Pending").await;
    assert!(observed["status"]["pendingCount"] == 3 && !observed.to_string().contains("marker"));
    assert!(!logs_in("first'marker").await);

    site.put("a", json!({}), spec("Enforce", &["Select", "Insert"])).await;
    assert!(!site.converged("a").await.to_string().contains("marker"));
    assert!(logs_in("first'marker").await && !logs_in("wrong").await);
    assert_eq!(grants().await, ["INSERT", "SELECT"]);

    site.put("a", json!({}), spec("Observe", &["Select"])).await;
    site.reaches("a", "Observed", "Pending").await;
    assert_eq!(grants().await, ["INSERT", "SELECT"]);
    site.put("a", json!({}), spec("Enforce", &["Select"])).await;
    has_applied("delete grant INSERT").await;
    assert_eq!(grants().await, ["SELECT"]);

    admin.batch_execute(&revoke).await.unwrap();
    has_applied("create grant SELECT").await;
    assert_eq!(grants().await, ["SELECT"]);

    site.put_secret("app", json!({"password": "second"})).await;
    has_applied("update the password").await;
    assert!(logs_in("second").await);

    site.delete("a").await;
    site.gone("a").await;
    assert!(!logs_in("second").await);
    admin.batch_execute("SELECT FROM orders").await.unwrap();
}

#[tokio::test]
async fn the_role_stays_when_its_url_moves_to_another_secret() {
    let site = Site::new::<PostgresAccess>().await;
    let server = Postgres::start().await.unwrap();
    let admin = connect(&server.url().parse().unwrap()).await.unwrap();
    let oid = async || -> Option<u32> {
        let role = admin.query_opt("SELECT oid FROM pg_roles WHERE rolname = $1", &[&ROLE]).await;
        role.unwrap().map(|row| row.get(0))
    };
    for name in ["admin", "renamed"] {
        site.put_secret(name, json!({"url": server.url()})).await;
    }
    site.put_secret("app", json!({"password": "password"})).await;
    let _running = site.start(Operator::new("roles", Access), "1").await;
    site.put("a", json!({}), spec("Enforce", &[])).await;
    site.converged("a").await;
    let first = oid().await;
    site.patch("a", json!({"spec": {"urlSecretRef": {"name": "renamed"}}})).await;
    site.converged("a").await;
    assert!(first.is_some() && oid().await == first);
    site.delete("a").await;
    site.gone("a").await;
    assert_eq!(oid().await, None);
}
