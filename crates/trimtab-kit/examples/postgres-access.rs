//! Manages a role and its grants in PostgreSQL.
//!
//! `postgres-access crd` prints the CRD. The connection is not encrypted, so point it only at a
//! server that is reached over a network you trust.

use std::{process::ExitCode, sync::Arc};

use k8s_openapi::api::core::v1::Secret;
use kube::{CustomResource, CustomResourceExt, ResourceExt};
use postgres_protocol::{
    escape::{escape_identifier, escape_literal},
    password::scram_sha_256,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio_postgres::{Client, NoTls};
use trimtab_kit::{
    Action, BoxError, Context, Mode, Op, Operator, Plan, Reconciler, Status, manager::Manager,
    secrets::SecretKeyRef,
};

/// PostgreSQL cuts a longer name short, so it would never be found again.
const NAME_BYTES: usize = 63;

/// A role that can log in, and what it may do.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "example.org",
    version = "v1",
    kind = "PostgresAccess",
    plural = "postgresaccesses",
    namespaced,
    status = "Status"
)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PostgresAccessSpec {
    #[serde(default)]
    mode: Mode,
    /// The URL of the database, as a superuser. It must go on naming the same database.
    url_secret_ref: SecretKeyRef,
    role: String,
    password_secret_ref: SecretKeyRef,
    #[serde(default)]
    grants: Vec<Grant>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
struct Grant {
    schema: String,
    table: String,
    privilege: Privilege,
}

/// A keyword cannot be quoted, so it is never taken as text.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
enum Privilege {
    Select,
    Insert,
    Update,
    Delete,
}

/// What a resource owns: a role, or one of its grants.
#[derive(Deserialize, Serialize)]
struct Key {
    /// Tells databases apart, as far as can be done without connecting.
    database: String,
    role: String,
    grant: Option<Grant>,
}

impl Grant {
    fn keyword(&self) -> String {
        format!("{:?}", self.privilege).to_uppercase()
    }

    fn sql(&self) -> String {
        format!(
            "{} ON {}.{}",
            self.keyword(),
            escape_identifier(&self.schema),
            escape_identifier(&self.table)
        )
    }

    async fn is_held(&self, db: &Client, role: &str) -> Result<bool, BoxError> {
        let sql = "SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace,
                   aclexplode(c.relacl) a JOIN pg_roles r ON r.oid = a.grantee
                   WHERE (n.nspname, c.relname, r.rolname, a.privilege_type) = ($1, $2, $3, $4)";
        Ok(!db.query(sql, &[&self.schema, &self.table, &role, &self.keyword()]).await?.is_empty())
    }
}

/// The role's comment, if it exists.
async fn comment(db: &Client, role: &str) -> Result<Option<String>, BoxError> {
    let sql =
        "SELECT coalesce(shobj_description(oid, 'pg_authid'), '') FROM pg_roles WHERE rolname = $1";
    Ok(db.query_opt(sql, &[&role]).await?.map(|row| row.get(0)))
}

/// The statements of one step are one transaction.
fn step(db: &Arc<Client>, action: Action, target: String, sql: String) -> Op {
    let db = Arc::clone(db);
    Op::new(action, target, async move { Ok(db.batch_execute(&sql).await?) })
}

const MARK: &str = "managed by postgres-access; password version ";

pub(crate) struct Access;

impl Reconciler for Access {
    type Resource = PostgresAccess;
    type Connection = Arc<Client>;

    async fn connect(
        &self,
        access: &PostgresAccess,
        cx: &Context,
    ) -> Result<Arc<Client>, BoxError> {
        let url = cx.secret(&access.spec.url_secret_ref).await?;
        let (client, connection) = tokio_postgres::connect(url.expose().trim(), NoTls).await?;
        tokio::spawn(connection);
        Ok(Arc::new(client))
    }

    async fn plan(
        &self,
        access: &PostgresAccess,
        db: &Arc<Client>,
        cx: &Context,
    ) -> Result<Plan, BoxError> {
        let spec = &access.spec;
        let role = escape_identifier(&access.spec.role);
        let mut plan = Plan::new();
        if spec.role.len() > NAME_BYTES {
            return Err(format!("spec.role is longer than {NAME_BYTES} bytes").into());
        }
        // A password cannot be read back, so the role remembers which version of the Secret it has.
        let password = cx.secret(&spec.password_secret_ref).await?;
        let mark = format!("{MARK}{}", password.version());
        let change = match comment(db, &spec.role).await? {
            None => Some((Action::Create, "CREATE", format!("role {role}"))),
            Some(found) if found == mark => None,
            Some(found) if found.starts_with(MARK) => {
                Some((Action::Update, "ALTER", format!("the password of {role}")))
            }
            Some(_) => return Err(format!("the role {role} exists, and is someone else's").into()),
        };
        if let Some((action, verb, target)) = change {
            // Only a salted hash is sent, so the server's log cannot show the password either.
            let hash = escape_literal(&scram_sha_256(password.expose().as_bytes()));
            let sql = format!(
                "{verb} ROLE {role} LOGIN PASSWORD {hash}; COMMENT ON ROLE {role} IS {}",
                escape_literal(&mark)
            );
            plan.push(step(db, action, target, sql));
        }
        for grant in &spec.grants {
            if !grant.is_held(db, &spec.role).await? {
                let what = format!("{} TO {role}", grant.sql());
                // A table that does not exist yet should not hold up the other grants.
                plan.push(
                    step(db, Action::Create, format!("grant {what}"), format!("GRANT {what}"))
                        .best_effort(),
                );
            }
        }
        Ok(plan)
    }

    fn keys(&self, access: &PostgresAccess) -> Vec<String> {
        let database = format!(
            "{}/{}",
            access.namespace().unwrap_or_default(),
            access.spec.url_secret_ref.name
        );
        let key = |grant| Key { database: database.clone(), role: access.spec.role.clone(), grant };
        let grants = access.spec.grants.iter().cloned().map(Some);
        grants.chain([None]).map(|grant| serde_json::json!(key(grant)).to_string()).collect()
    }

    async fn prune(
        &self,
        access: &PostgresAccess,
        key: &str,
        db: &Arc<Client>,
        _: &Context,
    ) -> Result<Plan, BoxError> {
        let Key { role: name, grant, .. } = serde_json::from_str(key)?;
        // When the URL moves to another Secret, every key changes, and the database may be the same.
        let is_wanted =
            access.spec.role == name && grant.iter().all(|it| access.spec.grants.contains(it));
        if is_wanted && access.metadata.deletion_timestamp.is_none() {
            return Ok(Plan::new());
        }
        let role = escape_identifier(&name);
        let is_ours = comment(db, &name).await?.is_some_and(|it| it.starts_with(MARK));
        Ok(Plan::from_iter(match grant {
            Some(grant) if is_ours && grant.is_held(db, &name).await? => {
                let what = format!("{} FROM {role}", grant.sql());
                Some(step(db, Action::Delete, format!("grant {what}"), format!("REVOKE {what}")))
            }
            // This fails while the role has a grant or owns a table, and is then tried again.
            None if is_ours => {
                Some(step(db, Action::Delete, format!("role {role}"), format!("DROP ROLE {role}")))
            }
            _ => None,
        }))
    }
}

#[tokio::main]
async fn main() -> ExitCode {
    let operator = Operator::new("roles", Access).allow::<Secret>(&["get", "list", "watch"]);
    let manager =
        Manager::new("postgres-access", env!("CARGO_PKG_VERSION")).crd(PostgresAccess::crd());
    manager.controller(operator).main().await
}
