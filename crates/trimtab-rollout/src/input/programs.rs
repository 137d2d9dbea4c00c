//! Manifests from the user's own `helm` and `kustomize`, which are never run through a shell.

use std::{
    borrow::Cow,
    ffi::OsString,
    io::ErrorKind,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::Instant,
};

use tokio::io::{AsyncRead, AsyncReadExt};
use trimtab_kit::api::ConnectArgs;

use super::{Error, Input, Origin};
use crate::limits;

const SOURCE_COMMENT: &str = "# Source: ";

/// A chart, and the values to render it with.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Chart {
    /// A path, a URL or a name in a repository, as `helm template` takes it.
    pub reference: String,
    /// For `--version`.
    pub version: Option<String>,
    /// For `--values`.
    pub values: Vec<PathBuf>,
    /// For `--set`.
    pub set: Vec<String>,
}

/// What a chart is rendered against.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum HelmContext<'a> {
    /// No cluster: `lookup` finds nothing.
    Offline,
    /// A cluster that does not have the release yet.
    Install(&'a ConnectArgs),
    /// A cluster that has it.
    Upgrade(&'a ConnectArgs),
}

fn flag(name: &str, value: impl Into<OsString>) -> OsString {
    let mut flag = OsString::from(format!("--{name}="));
    flag.push(value.into());
    flag
}

impl Input {
    /// Has `helm` and `kustomize` killed if they still run at this time.
    pub fn set_deadline(&mut self, deadline: Instant) {
        self.deadline = Some(deadline);
    }

    /// Adds what `kustomize build` prints for `folder`, or `kubectl kustomize` if only that is there.
    pub fn add_kustomization(&mut self, folder: &Path) -> Result<(), Error> {
        let attempt = |program, verb| {
            let mut command = Command::new(program);
            command.args([verb, "--"]).arg(folder);
            run(command, self.deadline)
        };
        let output = match attempt("kustomize", "build")? {
            Some(output) => Some(output),
            None => attempt("kubectl", "kustomize")?,
        };
        let output =
            output.ok_or_else(|| Error("-k needs kustomize or kubectl on the PATH".to_owned()))?;
        self.warnings.extend(output.warnings);
        self.add_reader(
            &format!("the output of kustomize for {}", folder.display()),
            &*output.manifests,
        )
    }

    /// Adds what `helm template` prints for `chart`, with its CRDs and hooks.
    pub fn add_chart(
        &mut self,
        release: &str,
        namespace: &str,
        chart: &Chart,
        context: HelmContext<'_>,
    ) -> Result<(), Error> {
        let mut helm = Command::new("helm");
        helm.args(["template", "--include-crds"]).arg(flag("namespace", namespace));
        helm.args(chart.version.iter().map(|version| flag("version", version)));
        helm.args(chart.values.iter().map(|file| flag("values", file)));
        helm.args(chart.set.iter().map(|value| flag("set", value)));
        if let HelmContext::Install(cluster) | HelmContext::Upgrade(cluster) = context {
            // Helm would otherwise refuse objects that it does not own, as it does in an install.
            helm.args(["--dry-run=server", "--take-ownership"]);
            helm.args(cluster.kubeconfig.iter().map(|file| flag("kubeconfig", file)));
            helm.args(cluster.context.iter().map(|name| flag("kube-context", name)));
        }
        helm.args(matches!(context, HelmContext::Upgrade(_)).then_some("--is-upgrade"));
        helm.args(["--", release, &chart.reference]);
        let output = run(helm, self.deadline)?;
        let output = output.ok_or_else(|| Error("--helm needs helm on the PATH".to_owned()))?;
        self.warnings.extend(output.warnings);
        self.add_rendered(&format!("the output of helm for {}", chart.reference), &output.manifests)
    }

    /// Adds Helm's output, naming each object by the template that it came from.
    pub(crate) fn add_rendered(&mut self, source: &str, output: &[u8]) -> Result<(), Error> {
        let first = self.documents.len();
        self.add_reader(source, output)?;
        let text = String::from_utf8_lossy(output);
        let comments = (1..).zip(text.lines());
        let comments =
            comments.filter_map(|(line, text)| Some((line, text.strip_prefix(SOURCE_COMMENT)?)));
        let comments: Vec<(usize, &str)> = comments.collect();
        for document in &mut self.documents[first..] {
            let before = comments.partition_point(|(line, _)| *line < document.origin.line);
            let Some(&(line, template)) = comments[..before].last() else { continue };
            let line = document.origin.line - line;
            document.origin = Origin { source: format!("{template}, rendered").into(), line };
            if template.contains("/crds/") && !template.contains("/templates/") {
                document.share();
            }
        }
        Ok(())
    }
}

struct Output {
    manifests: Vec<u8>,
    warnings: Vec<String>,
}

/// `None` if the program is not installed.
fn run(command: Command, deadline: Option<Instant>) -> Result<Option<Output>, Error> {
    let program = command.get_program().display().to_string();
    let limited = async {
        match deadline {
            Some(deadline) => tokio::time::timeout_at(deadline.into(), output(command)).await?,
            None => output(command).await,
        }
    };
    // The caller's thread may belong to a runtime, in which no other can start.
    let output = std::thread::scope(|scope| {
        let wait = || {
            tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(limited)
        };
        scope.spawn(wait).join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    });
    let output = match output {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        Err(error) if error.kind() == ErrorKind::TimedOut => {
            return Err(Error(format!(
                "timed out: {program} was still running, and has been stopped"
            )));
        }
        output => output.map_err(|error| Error(format!("cannot run {program}: {error}")))?,
    };
    let said = String::from_utf8_lossy(&output.stderr);
    if !output.status.success() {
        return Err(Error(format!("{program} failed: {}", said.trim())));
    }
    let warnings =
        said.lines().filter(|line| !line.is_empty()).map(|line| format!("{program}: {line}"));
    Ok(Some(Output { warnings: warnings.collect(), manifests: output.stdout }))
}

/// The program is killed if this is dropped, or if it prints more than any input may be.
async fn output(command: Command) -> std::io::Result<std::process::Output> {
    async fn read(pipe: Option<impl AsyncRead + Unpin>) -> std::io::Result<Vec<u8>> {
        let (mut bytes, limit) = (Vec::new(), limits::INPUT_BYTES);
        if let Some(pipe) = pipe
            && pipe.take(limit as u64 + 1).read_to_end(&mut bytes).await? > limit
        {
            return Err(std::io::Error::other(format!("it prints more than {} MiB", limit >> 20)));
        }
        Ok(bytes)
    }
    let mut command = tokio::process::Command::from(command);
    // Helm reads standard input for `--values -`.
    command.stdin(Stdio::inherit()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.kill_on_drop(true).spawn()?;
    let (stdout, stderr) = tokio::try_join!(read(child.stdout.take()), read(child.stderr.take()))?;
    Ok(std::process::Output { status: child.wait().await?, stdout, stderr })
}

/// Empties the lines that Helm prints ahead of a chart from a registry, so that no line moves.
pub(super) fn blank_preamble(text: &str) -> Cow<'_, str> {
    let lines = text.split_inclusive('\n');
    let preamble: Vec<_> =
        lines.take_while(|it| it.starts_with("Pulled: ") || it.starts_with("Digest: ")).collect();
    match preamble.iter().map(|line| line.len()).sum() {
        0 => text.into(),
        length => ("\n".repeat(preamble.len()) + &text[length..]).into(),
    }
}
