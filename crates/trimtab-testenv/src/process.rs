//! Child processes that cannot outlive their owner.
//!
//! Each child has a process group of its own, and in it a small shell that reads from a pipe. Only
//! the owner holds the other end, so however the owner dies, the read returns, and the shell kills
//! the group. `PR_SET_PDEATHSIG` would need `unsafe`, and follows a thread rather than a process.

use std::{
    fs::{self, File},
    net::SocketAddr,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, kill_process};

use crate::{
    error::{Doing, Error},
    packages::http_client,
};

const TETHER: &str = r#"exec 3<&0; (read -r _ <&3; kill -s KILL 0) & exec "$@" 3<&- </dev/null"#;
/// The pause lets the servers die first, so that they make no new files.
const JANITOR: &str = r#"read -r _; sleep 1; rm -rf -- "$1""#;
const PATIENCE: Duration = Duration::from_secs(120);

/// A running program. It is killed when this is dropped, or when this process dies.
#[derive(Debug)]
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    /// Starts `command`'s program, with its arguments and added variables. Its output goes to `log`.
    pub fn spawn(command: &Command, log: &Path) -> Result<Self, Error> {
        Self::spawn_as(None, command, log)
    }

    pub(crate) fn spawn_as(
        user: Option<u32>,
        command: &Command,
        log: &Path,
    ) -> Result<Self, Error> {
        let doing = format!("start {}", command.get_program().display());
        let output = File::create(log).doing(&doing)?;
        let mut shell = shell(TETHER);
        if let Some(id) = user {
            shell.uid(id).gid(id).current_dir("/");
        }
        if let Some(folder) = command.get_current_dir() {
            shell.current_dir(folder);
        }
        let child = shell
            .arg(command.get_program())
            .args(command.get_args())
            .envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))))
            .stdout(output.try_clone().doing(&doing)?)
            .stderr(output)
            .spawn()
            .doing(&doing)?;
        Ok(Self { child, log: log.to_owned() })
    }

    /// The program's process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// What the program has printed so far.
    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// Waits until the program has printed `text`.
    pub async fn printed(&self, text: &str) -> Result<(), Error> {
        let deadline = Instant::now() + PATIENCE;
        while !self.output().contains(text) {
            if Instant::now() > deadline {
                return Err(self.output()).doing(format!("find {text:?} in a program's output"));
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Ok(())
    }

    /// Asks a server of the program for `path`, and returns the status and the body. The program
    /// must print `serving WHAT on ADDRESS`, as the kit's manager does.
    pub async fn http(&self, what: &str, path: &str) -> Result<(u16, String), Error> {
        let url = format!("http://{}{path}", self.address(what).await?);
        let get = async {
            let reply = http_client().no_proxy().build()?.get(&url).send().await?;
            Ok::<_, reqwest::Error>((reply.status().as_u16(), reply.text().await?))
        };
        get.await.doing(format!("get {url}"))
    }

    /// Waits until the program has printed `serving WHAT on ADDRESS`, and returns the address.
    pub async fn address(&self, what: &str) -> Result<SocketAddr, Error> {
        let marker = format!("serving {what} on ");
        self.printed(&marker).await?;
        let output = self.output();
        let rest = output.split(&marker).nth(1).unwrap_or_default();
        rest.split(['\n', ' ', '"']).next().unwrap_or_default().parse().doing("read an address")
    }

    /// Stops the program with SIGSTOP, as a paused virtual machine would be.
    pub fn freeze(&self) -> Result<(), Error> {
        kill_process(Pid::from_child(&self.child), Signal::STOP).doing("send SIGSTOP")
    }

    /// Lets a frozen program go on.
    pub fn thaw(&self) -> Result<(), Error> {
        kill_process(Pid::from_child(&self.child), Signal::CONT).doing("send SIGCONT")
    }

    /// Sends SIGTERM, and waits for the program to exit.
    pub async fn terminate(mut self) -> Result<(), Error> {
        if !self.exited() {
            kill_process(Pid::from_child(&self.child), Signal::TERM).doing("send SIGTERM")?;
        }
        let deadline = Instant::now() + PATIENCE;
        while !self.exited() {
            if Instant::now() > deadline {
                return Err("it ignored SIGTERM").doing("stop a process");
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Ok(())
    }

    /// Polls `ready` until it is true. Fails, with the end of the log, if the program exits first.
    pub(crate) async fn until<F>(&mut self, ready: impl Fn() -> F) -> Result<(), Error>
    where
        F: Future<Output = bool>,
    {
        let deadline = Instant::now() + PATIENCE;
        while !self.exited() && Instant::now() < deadline {
            if tokio::time::timeout(Duration::from_secs(5), ready()).await == Ok(true) {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        let output = self.output();
        let lines: Vec<_> = output.lines().collect();
        let tail = lines[lines.len().saturating_sub(10)..].join("\n");
        Err(Error::NotStarted { log: self.log.clone(), tail })
    }

    fn exited(&mut self) -> bool {
        !matches!(self.child.try_wait(), Ok(None))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Both fail only if the child is gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// A temporary folder that is removed even if its owner is killed, or never drops it.
#[derive(Debug)]
pub(crate) struct Scratch {
    folder: tempfile::TempDir,
    janitor: Child,
}

impl Scratch {
    pub(crate) fn new() -> Result<Self, Error> {
        let doing = "make a temporary folder";
        let folder = tempfile::Builder::new().prefix("trimtab-").tempdir().doing(doing)?;
        let mut janitor = shell(JANITOR);
        janitor.arg(folder.path()).stdout(Stdio::null()).stderr(Stdio::null());
        Ok(Self { janitor: janitor.spawn().doing(doing)?, folder })
    }

    pub(crate) fn path(&self) -> &Path {
        self.folder.path()
    }

    pub(crate) fn write(&self, name: &str, content: &str) -> Result<PathBuf, Error> {
        let path = self.path().join(name);
        fs::write(&path, content).doing(format!("write {}", path.display()))?;
        Ok(path)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = self.janitor.kill();
        let _ = self.janitor.wait();
    }
}

/// A shell that a Ctrl-C in the terminal does not reach, so it lives to clean up.
fn shell(script: &str) -> Command {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", script, "sh"]).stdin(Stdio::piped()).process_group(0);
    shell
}

/// A port on loopback that is free now. Someone else may take it before a server binds it.
pub(crate) fn free_port() -> Result<u16, Error> {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").doing("find a free port")?;
    Ok(listener.local_addr().doing("find a free port")?.port())
}

/// Runs a program to its end, and returns what it printed.
pub(crate) async fn run(command: Command) -> Result<String, Error> {
    let doing = format!("run {}", command.get_program().display());
    let output =
        tokio::process::Command::from(command).kill_on_drop(true).output().await.doing(&doing)?;
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    if output.status.success() { Ok(stdout) } else { Err(stderr + &stdout).doing(doing) }
}

/// Starts a server again for as long as it finds its port taken.
pub(crate) async fn on_a_free_port<T, F: Future<Output = Result<T, Error>>>(
    start: impl Fn() -> F,
) -> Result<T, Error> {
    for _ in 0..4 {
        match start().await {
            Err(Error::NotStarted { tail, .. }) if tail.contains("already in use") => {}
            result => return result,
        }
    }
    start().await
}
