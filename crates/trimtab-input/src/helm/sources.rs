//! Reading what `--values` and `--set-file` name, where Helm cannot be left to.

use std::{
    io::Read,
    path::{Path, PathBuf},
};

use trimtab_rollout::limits;

use super::Runner;

/// Helm 4 drops a last line with no line break if its length is a multiple of this.
const HELM_BUFFER: usize = 4096;

/// Whether Helm 4 might drop the last line of this values file. It reads the same with a line break.
pub(super) fn needs_line_break(text: &[u8]) -> bool {
    text.rsplit(|byte| *byte == b'\n').next().is_some_and(|line| line.len() >= HELM_BUFFER)
}

/// The files of `--values`, which Helm also takes with commas between them.
pub(super) fn values_files(flags: &[PathBuf]) -> Vec<PathBuf> {
    let split = |path: &PathBuf| match path.to_str().filter(|_| !path.exists()) {
        Some(list) => list.split(',').map(PathBuf::from).collect(),
        None => vec![path.clone()],
    };
    flags.iter().flat_map(split).collect()
}

pub(super) fn url(path: &Path) -> Option<&str> {
    path.to_str().filter(|name| name.contains("://"))
}

fn is_standard_input(name: &str) -> bool {
    ["-", "/dev/stdin", "/dev/fd/0", "/proc/self/fd/0"].contains(&name.trim())
}

/// Whether Helm would find the same under this name as trimtab has.
pub(super) fn can_be_read_again(path: &Path) -> bool {
    let name = path.to_string_lossy();
    path.is_file()
        && !is_standard_input(&name)
        && !path.starts_with("/dev")
        && !path.starts_with("/proc")
        && !name.contains([',', '"'])
}

/// The argument of a `--set-file`, with `path` wherever it names standard input. `None` if it does not.
pub(super) fn redirect_standard_input(assignments: &str, path: &str) -> Option<String> {
    let mut redirected = String::new();
    for piece in assignments.split_inclusive(['=', ',', '{', '}']) {
        let name = piece.trim_end_matches([',', '}']);
        redirected += if is_standard_input(name) { path } else { name };
        redirected += &piece[name.len()..];
    }
    (redirected != assignments).then_some(redirected)
}

/// All of a file, a pipe or standard input.
pub(super) async fn read(runner: &Runner, path: &Path) -> Result<Vec<u8>, String> {
    let (name, path) = (path.display().to_string(), path.to_owned());
    let (sender, receiver) = tokio::sync::oneshot::channel();
    // A pipe may never end. On shutdown a runtime waits for its blocking threads, so use a plain
    // one.
    std::thread::spawn(move || sender.send(read_within_limit(&path)));
    let outcome = match runner.bounds.deadline {
        None => receiver.await,
        Some(deadline) => tokio::time::timeout_at(deadline.into(), receiver)
            .await
            .map_err(|_| format!("timed out: the values from {name} have not ended"))?,
    };
    let outcome = outcome.map_err(std::io::Error::other).flatten();
    outcome.map_err(|error| format!("cannot read {name}: {error}"))
}

fn read_within_limit(path: &Path) -> std::io::Result<Vec<u8>> {
    let (limit, mut bytes) = (limits::INPUT_BYTES as u64, Vec::new());
    let length = match is_standard_input(&path.to_string_lossy()) {
        true => std::io::stdin().take(limit + 1).read_to_end(&mut bytes)? as u64,
        false => match path.metadata()?.len() {
            length if length > limit => length,
            _ => std::fs::File::open(path)?.take(limit + 1).read_to_end(&mut bytes)? as u64,
        },
    };
    match length > limit {
        true => Err(std::io::Error::other(format!("it is larger than {} MiB", limit >> 20))),
        false => Ok(bytes),
    }
}

#[test]
fn only_a_file_name_can_stand_for_standard_input() {
    let redirect = |assignments| redirect_standard_input(assignments, "F");
    assert_eq!(redirect("a=-,-=b,c={d,/dev/stdin}").unwrap(), "a=F,-=b,c={d,F}");
    assert_eq!(redirect("a-=b-,c=-d"), None);
}
