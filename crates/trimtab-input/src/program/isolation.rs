//! Running a program on input that is not trusted: with an empty environment, a home of its own, and bounds on
//! its memory and its files.

use std::{
    ffi::OsStr,
    io,
    path::{Path, PathBuf},
    process::Command,
    time::Instant,
};

use tempfile::TempDir;

use super::{Output, run_guarded};

/// The most memory that a program may take.
const MEMORY_BYTES: u64 = 1 << 30;
/// The largest file that it may write, which bounds a download.
const FILE_BYTES: u64 = 512 << 20;
/// The variables by which an administrator says how to reach other hosts.
const NETWORK_SETTINGS: [&str; 9] = [
    "HTTPS_PROXY",
    "https_proxy",
    "HTTP_PROXY",
    "http_proxy",
    "NO_PROXY",
    "no_proxy",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "GIT_SSL_CAINFO",
];
/// Nothing can listen on port 0.
const DEAD_PROXY: &str = "http://127.0.0.1:0";

/// Whether a program has any business with other hosts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Network {
    /// It fetches something.
    Needed,
    /// Its HTTP requests go to a proxy that does not exist, and a git that it starts may use no transport.
    Unneeded,
}

/// A home folder, which only its owner can read, and in which programs run.
#[derive(Debug)]
pub struct Isolation {
    home: TempDir,
}

impl Isolation {
    pub fn new() -> Result<Self, String> {
        Ok(Self { home: crate::private_folder()? })
    }

    pub fn home(&self) -> &Path {
        self.home.path()
    }

    /// Writes a file that only its owner can read into the home, and returns its path.
    pub fn write(&self, name: &str, content: &[u8]) -> Result<PathBuf, String> {
        let path = self.home().join(name);
        crate::cache::write(&path, content).map_err(crate::helm::unwritable)?;
        Ok(path)
    }

    /// Like [`run`](super::run). The program gets only the variables that `command` sets, and the `PATH`.
    pub async fn run(
        &self,
        mut command: Command,
        input: &[u8],
        network: Network,
        deadline: Option<Instant>,
    ) -> Result<Option<Output>, String> {
        let own = command.get_envs();
        let own = Vec::from_iter(
            own.filter_map(|(name, value)| Some((name.to_owned(), value?.to_owned()))),
        );
        let inherited = |name: &'static str| Some((name, std::env::var_os(name)?));
        command.env_clear().current_dir(self.home()).envs(inherited("PATH"));
        command.env("HOME", self.home()).env("TMPDIR", self.home());
        match network {
            Network::Needed => command.envs(NETWORK_SETTINGS.into_iter().filter_map(inherited)),
            Network::Unneeded => command.envs([
                ("HTTPS_PROXY", DEAD_PROXY),
                ("HTTP_PROXY", DEAD_PROXY),
                ("GIT_ALLOW_PROTOCOL", "none"),
                // These two clients use no proxy.
                ("AWS_EC2_METADATA_DISABLED", "true"),
                ("GCE_METADATA_HOST", "127.0.0.1:0"),
            ]),
        };
        command.envs(own);
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut command, 0);

        let program = command.get_program().to_owned();
        let outcome = run_guarded(command, Some(input), deadline, ProcessGroup::bound).await;
        outcome.map_err(|why| explain_limit(&program, why))
    }
}

/// A program in Go that runs out of memory prints the stack of each of its threads.
fn explain_limit(program: &OsStr, why: String) -> String {
    let is_fatal =
        |line: &str| line.starts_with("fatal error:") || line.contains("failed: fatal error:");
    match why.lines().any(|line| is_fatal(line) && line.contains(" memory")) {
        true => format!(
            "{} needs more than {} MiB of memory, and has been stopped",
            program.display(),
            MEMORY_BYTES >> 20
        ),
        false => why,
    }
}

/// A program and all that it starts. They are killed when this is dropped.
struct ProcessGroup(u32);

impl ProcessGroup {
    /// Sets the limits of the process that leads the group. What it starts inherits them.
    fn bound(leader: u32) -> io::Result<Self> {
        let group = Self(leader);
        for (limit, bytes) in [(Limit::Memory, MEMORY_BYTES), (Limit::File, FILE_BYTES)] {
            group.set(limit, bytes)?;
        }
        Ok(group)
    }

    #[cfg(unix)]
    fn leader(&self) -> Option<rustix::process::Pid> {
        rustix::process::Pid::from_raw(self.0.try_into().ok()?)
    }

    #[cfg(target_os = "linux")]
    fn set(&self, limit: Limit, bytes: u64) -> io::Result<()> {
        use rustix::process::{Resource, Rlimit, getrlimit, prlimit};
        let resource = match limit {
            Limit::Memory => Resource::Data,
            Limit::File => Resource::Fsize,
        };
        let bytes = Some(getrlimit(resource).maximum.map_or(bytes, |own| own.min(bytes)));
        let Some(leader) = self.leader() else { return Ok(()) };
        prlimit(Some(leader), resource, Rlimit { current: bytes, maximum: bytes })?;
        Ok(())
    }

    /// Only Linux can set the limits of another process.
    #[cfg(not(target_os = "linux"))]
    fn set(&self, _: Limit, _: u64) -> io::Result<()> {
        let _ = self.0;
        Ok(())
    }
}

#[derive(Clone, Copy)]
enum Limit {
    Memory,
    File,
}

#[cfg(unix)]
impl Drop for ProcessGroup {
    fn drop(&mut self) {
        if let Some(leader) = self.leader() {
            // It fails if all of them have ended.
            let _ = rustix::process::kill_process_group(leader, rustix::process::Signal::KILL);
        }
    }
}

#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests {
    use super::*;

    async fn run(script: &str) -> Result<String, String> {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", script]).env("OWN", "1");
        let output = Isolation::new()?.run(command, b"\n", Network::Unneeded, None).await?;
        Ok(String::from_utf8(output.unwrap().stdout).unwrap())
    }

    #[tokio::test]
    async fn a_program_gets_none_of_our_variables_and_an_empty_home() {
        assert!(std::env::var_os("CARGO_MANIFEST_DIR").is_some());
        let printed = run(r#"echo "$OWN-$CARGO_MANIFEST_DIR-$(ls -A "$HOME")""#).await;
        assert_eq!(printed.unwrap(), "1--\n");
    }

    /// Its input comes only once the limits are set.
    #[tokio::test]
    async fn a_program_has_bounded_memory_and_cannot_write_a_huge_file() {
        assert_eq!(run("read line; ulimit -d").await.unwrap(), "1048576\n");
        assert!(run("read line; truncate --size 500M large").await.is_ok());
        assert!(run("read line; truncate --size 513M large").await.is_err());
    }
}
