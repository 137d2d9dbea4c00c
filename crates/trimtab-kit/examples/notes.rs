//! Keeps text files as Notebook resources describe them.

use std::{collections::BTreeMap, fs, path::PathBuf, process::ExitCode};

use kube::{CustomResource, CustomResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use trimtab_kit::{
    Action, BoxError, Context, Mode, Op, Operator, Plan, Reconciler, Status, manager::Manager,
};

/// Text files in a folder that all notebooks share.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "example.org", version = "v1", kind = "Notebook", namespaced, status = "Status")]
struct NotebookSpec {
    #[serde(default)]
    mode: Mode,
    /// The text of each note, by its title.
    notes: BTreeMap<String, String>,
}

struct Notebooks(PathBuf);

impl Notebooks {
    fn path(&self, title: &str) -> Result<PathBuf, BoxError> {
        match title.chars().all(|it| it.is_ascii_alphanumeric()) {
            true => Ok(self.0.join(format!("{title}.txt"))),
            false => Err(format!("{title:?} is no title: use letters and digits").into()),
        }
    }
}

impl Reconciler for Notebooks {
    type Resource = Notebook;
    type Connection = ();

    async fn connect(&self, _: &Notebook, _: &Context) -> Result<(), BoxError> {
        Ok(fs::read_dir(&self.0).map(drop)?)
    }

    async fn plan(&self, notebook: &Notebook, _: &(), _: &Context) -> Result<Plan, BoxError> {
        let mut plan = Plan::new();
        for (title, text) in notebook.spec.notes.clone() {
            let path = self.path(&title)?;
            let action = match path.try_exists()? {
                false => Action::Create,
                true if fs::read(&path)? != text.as_bytes() => Action::Update,
                true => continue,
            };
            plan.push(Op::new(action, title, async { Ok(fs::write(path, text)?) }));
        }
        Ok(plan)
    }

    fn keys(&self, notebook: &Notebook) -> Vec<String> {
        notebook.spec.notes.keys().cloned().collect()
    }

    async fn prune(&self, _: &Notebook, key: &str, _: &(), _: &Context) -> Result<Plan, BoxError> {
        let (mut plan, path) = (Plan::new(), self.path(key)?);
        if path.try_exists()? {
            plan.push(Op::delete(key, async { Ok(fs::remove_file(path)?) }));
        }
        Ok(plan)
    }
}

#[tokio::main]
async fn main() -> ExitCode {
    let operator = Operator::new("notebooks", Notebooks("notes".into()));
    let manager = Manager::new("notes", env!("CARGO_PKG_VERSION")).crd(Notebook::crd());
    manager.controller(operator).main().await
}

#[cfg(test)]
mod tests {
    use trimtab_kit::testing::Offline;

    use super::*;

    #[tokio::test]
    async fn only_a_note_that_differs_is_planned() -> Result<(), BoxError> {
        let folder = tempfile::tempdir()?;
        fs::write(folder.path().join("kept.txt"), "text")?;
        let notes = ["kept", "new"].map(|title| (title.to_owned(), "text".to_owned())).into();
        let notebook = Notebook::new("mine", NotebookSpec { mode: Mode::Enforce, notes });

        let (notebooks, offline) = (Notebooks(folder.path().into()), Offline::new(&notebook)?);
        let plan = notebooks.plan(&notebook, &(), offline.context()).await?;
        assert_eq!(plan.describe()?, ["create new"]);
        Ok(())
    }
}
