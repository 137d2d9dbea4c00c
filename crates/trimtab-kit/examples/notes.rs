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
    if std::env::args().nth(1).as_deref() == Some("crd") {
        println!("{}", serde_json::json!(Notebook::crd()));
        return ExitCode::SUCCESS;
    }
    let operator = Operator::new("notebooks", Notebooks("notes".into()));
    Manager::new("notes", env!("CARGO_PKG_VERSION")).controller(operator).main().await
}

#[cfg(test)]
mod tests {
    use kube::{Api, runtime::wait::await_condition};
    use trimtab_kit::manager::{self, Controller};
    use trimtab_testenv::ControlPlane;

    use super::*;

    #[tokio::test]
    async fn a_note_is_written() -> Result<(), BoxError> {
        let plane = ControlPlane::with_crds(&[Notebook::crd()]).await?;
        let client = plane.admin("test")?.client().await?;
        let operator = Operator::new("notebooks", Notebooks(plane.folder().to_owned()));

        let notebooks = Api::<Notebook>::default_namespaced(client.clone());
        let notes = [("hello".to_owned(), "world".to_owned())].into();
        let notebook = Notebook::new("mine", NotebookSpec { mode: Mode::Enforce, notes });
        notebooks.create(&Default::default(), &notebook).await?;
        let converged = await_condition(notebooks, "mine", |notebook: Option<&Notebook>| {
            notebook.and_then(|notebook| notebook.status.as_ref()?.pending_count) == Some(0)
        });
        tokio::select! {
            () = operator.run(manager::Context::new(client, "test")) => {}
            done = tokio::time::timeout(std::time::Duration::from_secs(60), converged) => drop(done??),
        }
        assert_eq!(fs::read_to_string(plane.folder().join("hello.txt"))?, "world");
        Ok(())
    }
}
