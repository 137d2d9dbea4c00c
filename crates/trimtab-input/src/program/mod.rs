//! Running programs such as `helm`. None is ever run through a shell.
//!
//! A command runs the user's own programs, with the user's environment. A sync runs them in `isolation`.

mod isolation;

use std::{
    io::{self, ErrorKind},
    path::Path,
    process::{Command, Stdio},
    sync::Arc,
    time::Instant,
};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use trimtab_rollout::limits;

pub use self::isolation::{Isolation, Network};
use crate::Sandbox;

/// The output of a program that has succeeded.
pub struct Output {
    pub stdout: Vec<u8>,
    /// What it wrote to standard error.
    pub warnings: Vec<String>,
}

/// What the reading and the rendering of one release must stay within.
#[derive(Clone, Debug, Default)]
pub struct Bounds {
    /// When a program that still runs is killed.
    pub deadline: Option<Instant>,
    /// Set if the input is not trusted.
    pub sandbox: Option<Arc<Sandbox>>,
}

impl Bounds {
    /// For input that is trusted.
    pub fn until(deadline: Option<Instant>) -> Self {
        Self { deadline, sandbox: None }
    }

    /// Refuses a path that leads out of the sandbox, if there is one.
    pub fn confine(&self, path: &Path) -> Result<(), String> {
        self.sandbox.iter().try_for_each(|sandbox| sandbox.confine(path))
    }

    /// Like [`run`]. `network` matters only in a sandbox.
    pub(crate) async fn run(
        &self,
        command: Command,
        input: Option<&[u8]>,
        network: Network,
    ) -> Result<Option<Output>, String> {
        match &self.sandbox {
            Some(sandbox) => {
                let input = input.unwrap_or_default();
                sandbox.isolation.run(command, input, network, self.deadline).await
            }
            None => run(command, input, self.deadline).await,
        }
    }
}

/// Runs a program to its end. `None` if it is not installed. With no `input`, it reads our own
/// standard input.
pub async fn run(
    command: Command,
    input: Option<&[u8]>,
    deadline: Option<Instant>,
) -> Result<Option<Output>, String> {
    run_guarded(command, input, deadline, |_| Ok(())).await
}

/// `guard` is called with the id of the new process. What it returns is dropped when the run ends or is given up.
async fn run_guarded<Guard>(
    command: Command,
    input: Option<&[u8]>,
    deadline: Option<Instant>,
    guard: impl FnOnce(u32) -> io::Result<Guard>,
) -> Result<Option<Output>, String> {
    let program = command.get_program().display().to_string();
    let running = output(command, input, guard);
    let output = match deadline {
        None => running.await,
        Some(deadline) => tokio::time::timeout_at(deadline.into(), running)
            .await
            .map_err(|_| format!("timed out: {program} was still running, and has been stopped"))?,
    };
    let output = match output {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        output => output.map_err(|error| format!("cannot run {program}: {error}"))?,
    };
    let said = String::from_utf8_lossy(&output.stderr);
    if !output.status.success() {
        return Err(format!("{program} failed: {}", said.trim()));
    }
    let warnings =
        said.lines().filter(|line| !line.is_empty()).map(|line| format!("{program}: {line}"));
    Ok(Some(Output { warnings: warnings.collect(), stdout: output.stdout }))
}

/// The program is killed if this is dropped, or if it prints more than any input may be.
async fn output<Guard>(
    command: Command,
    input: Option<&[u8]>,
    guard: impl FnOnce(u32) -> io::Result<Guard>,
) -> io::Result<std::process::Output> {
    async fn read(pipe: Option<impl AsyncRead + Unpin>) -> io::Result<Vec<u8>> {
        let (mut bytes, limit) = (Vec::new(), limits::INPUT_BYTES);
        if let Some(pipe) = pipe
            && pipe.take(limit as u64 + 1).read_to_end(&mut bytes).await? > limit
        {
            return Err(io::Error::other(format!("it prints more than {} MiB", limit >> 20)));
        }
        Ok(bytes)
    }
    let mut command = tokio::process::Command::from(command);
    let stdin = if input.is_some() { Stdio::piped() } else { Stdio::inherit() };
    command.stdin(stdin).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.kill_on_drop(true).spawn()?;
    let guard = child.id().map(guard).transpose()?;
    let pipe = child.stdin.take();
    let write = async {
        if let Some((mut pipe, input)) = pipe.zip(input) {
            // A program that stops reading says why in its exit status.
            drop(pipe.write_all(input).await);
        }
        Ok(())
    };
    let ((), stdout, stderr) =
        tokio::try_join!(write, read(child.stdout.take()), read(child.stderr.take()))?;
    let status = child.wait().await?;
    drop(guard);
    Ok(std::process::Output { status, stdout, stderr })
}

/// Runs `work` for a caller that is not async. Its thread may belong to a runtime, in which no other
/// can start.
pub(crate) fn block_on<T: Send>(
    work: impl Future<Output = Result<T, String>> + Send,
) -> Result<T, String> {
    std::thread::scope(|scope| {
        let wait = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.map_err(|error| format!("cannot start a runtime: {error}"))?.block_on(work)
        };
        scope.spawn(wait).join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
