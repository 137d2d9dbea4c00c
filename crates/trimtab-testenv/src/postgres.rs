//! A real PostgreSQL on loopback.

use std::{
    fs, io,
    os::unix::{self, process::CommandExt},
    path::Path,
    process::Command,
};

use crate::{
    Process, Program,
    error::{Doing, Error},
    process::{Scratch, free_port, on_a_free_port, run},
};

const NOBODY: u32 = 65534;
const PASSWORD: &str = "test-superuser";

/// A running PostgreSQL with one superuser. It asks for passwords.
pub struct Postgres {
    _server: Process,
    _scratch: Scratch,
    port: u16,
}

impl Postgres {
    /// Starts an empty server. PostgreSQL refuses to run as root, so root runs it as `nobody`.
    pub async fn start() -> Result<Self, Error> {
        on_a_free_port(Self::try_start).await
    }

    /// The URL of the database `postgres`, as the superuser.
    pub fn url(&self) -> String {
        format!("postgres://postgres:{PASSWORD}@127.0.0.1:{}/postgres", self.port)
    }

    async fn try_start() -> Result<Self, Error> {
        let mut program = Program::Postgres.locate().await?;
        let scratch = Scratch::new()?;
        let port = free_port()?;
        let user = rustix::process::geteuid().is_root().then_some(NOBODY);
        let password = scratch.write("password", PASSWORD)?;
        if user.is_some() {
            unix::fs::chown(scratch.path(), user, user).doing("hand a folder to nobody")?;
            let cache = crate::packages::cache()?;
            // Root's cache is closed to others.
            if let Some(prefix) =
                program.ancestors().nth(2).filter(|prefix| prefix.starts_with(&cache))
            {
                mirror(prefix, &scratch.path().join("prefix")).doing("copy PostgreSQL")?;
                program = scratch.path().join("prefix/bin/postgres");
            }
        }
        let data = scratch.path().join("data");
        let mut init = Command::new(program.with_file_name("initdb"));
        init.args([
            "--username=postgres",
            "--auth=scram-sha-256",
            "--no-sync",
            "--no-locale",
            "--encoding=UTF8",
        ]);
        init.arg("--pwfile").arg(password).arg(&data).current_dir("/");
        if let Some(id) = user {
            init.uid(id).gid(id);
        }
        run(init).await?;

        let mut command = Command::new(program);
        let log = scratch.path().join("postgres.log");
        command.args(["-h", "127.0.0.1", "-p", &port.to_string(), "-k", "", "-F", "-D"]).arg(data);
        // Shared memory of the other types outlives a killed server.
        command.args(["-c", "dynamic_shared_memory_type=mmap"]);
        let mut server = Process::spawn_as(user, &command, &log)?;
        let is_ready = || {
            fs::read_to_string(&log).is_ok_and(|text| text.contains("ready to accept connections"))
        };
        server.until(|| async { is_ready() }).await?;
        Ok(Self { _server: server, _scratch: scratch, port })
    }
}

fn mirror(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let from = entry.path();
        let to = to.join(entry.file_name());
        let kind = entry.file_type()?;
        if kind.is_dir() {
            mirror(&from, &to)?;
        } else if kind.is_symlink() {
            unix::fs::symlink(fs::read_link(from)?, to)?;
        } else {
            fs::hard_link(&from, &to).or_else(|_| fs::copy(&from, &to).map(drop))?;
        }
    }
    Ok(())
}
