//! The tour's stack.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde_json::json;
use trimtab_release::Releases;
use trimtab_stack::{Options, ReleaseEnding, StackFile, Stacks};

use crate::show::{self, stack::Board};

pub(super) const FILE: &str = include_str!("trimtab.yaml");

/// Writes the stack file and its manifests, and returns the file's path.
pub(super) fn write(folder: &Path) -> Result<PathBuf> {
    std::fs::create_dir(folder)?;
    for name in ["database", "queue", "orders", "mailer"] {
        let (labels, image) = (json!({"app": name}), format!("example.org/bookstore/{name}:1.0"));
        let pod = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": name, "image": image}]}});
        let spec = json!({"selector": {"matchLabels": labels}, "template": pod});
        let deployment = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec});
        std::fs::write(folder.join(format!("{name}.yaml")), serde_saphyr::to_string(&deployment)?)?;
    }
    let path = folder.join("trimtab.yaml");
    std::fs::write(&path, FILE)?;
    Ok(path)
}

pub(super) async fn apply(releases: &Releases, path: &Path) -> Result<()> {
    let (stack, board) = (StackFile::read(path, &[], None)?.stacks(&[])?.remove(0), Board::new());
    let stacks = Stacks::new(releases.clone(), "the demo's cluster".to_owned());
    let prepared = stacks.prepare(&stack, &Options::default(), &|_, _| {}).await?;
    let outcomes = prepared.apply(&|name, event| board.take(name, event)).await?;
    drop(board);
    show::line(&show::stack::outcomes(&outcomes))?;
    ensure!(
        outcomes.iter().all(|release| release.outcome != ReleaseEnding::Failed),
        "the stack has failed"
    );
    Ok(())
}
