//! Keeps a copy of each resource's spec in a file, for any kind that is named on the command line.
//!
//!     archive --group example.org --api-version v1 --kind Notebook --plural notebooks --folder copies
//!
//! The folder stands for a service that chooses the names of the things that it makes.

use std::{fs, io::Write, marker::PhantomData, path::PathBuf, time::Duration};

use clap::Parser;
use kube::core::{ApiResource, DynamicObject, GroupVersionKind};
use serde::{Serialize, de::DeserializeOwned};
use trimtab_kit::{
    BoxError, Context, Operator,
    external::{Adapter, CreateError, External, Observation},
    manager::{Manager, ManagerArgs, Watched},
};

/// `K` is any typed resource, or [`DynamicObject`].
pub(crate) struct Archive<K>(pub(crate) PathBuf, pub(crate) PhantomData<K>);

fn content(resource: &impl Serialize) -> Result<String, BoxError> {
    Ok(serde_json::to_value(resource)?["spec"].to_string())
}

/// Anyone who can edit the resource can set its external name.
fn path(folder: &std::path::Path, name: &str) -> Result<PathBuf, BoxError> {
    match name.chars().all(|it| it.is_ascii_hexdigit()) {
        true => Ok(folder.join(format!("{name}.json"))),
        false => Err(format!("{name:?} is not the name of a copy").into()),
    }
}

impl<K: Serialize + DeserializeOwned + Clone + Send + Sync + 'static> External for Archive<K> {
    type Resource = K;
    type Connection = PathBuf;

    const NOUN: &'static str = "copy";
    /// A file shows as soon as it is made.
    const MAX_LAG: Duration = Duration::ZERO;

    async fn connect(&self, _: &K, _: &Context) -> Result<PathBuf, BoxError> {
        Ok(self.0.canonicalize()?)
    }

    async fn observe(
        &self,
        folder: &PathBuf,
        resource: &K,
        name: &str,
    ) -> Result<Observation, BoxError> {
        match fs::read_to_string(path(folder, name)?) {
            Ok(found) if found == content(resource)? => Ok(Observation::Current),
            Ok(_) => Ok(Observation::Outdated),
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(Observation::Missing),
            Err(error) => Err(error.into()),
        }
    }

    async fn create(&self, folder: &PathBuf, resource: &K) -> Result<String, CreateError> {
        let name = format!("{:016x}", fastrand::u64(..));
        let file = fs::File::create_new(path(folder, &name)?);
        file.map_err(|error| CreateError::Refused(error.into()))?
            .write_all(content(resource)?.as_bytes())?;
        Ok(name)
    }

    async fn update(&self, folder: &PathBuf, resource: &K, name: &str) -> Result<(), BoxError> {
        Ok(fs::write(path(folder, name)?, content(resource)?)?)
    }

    async fn delete(&self, folder: &PathBuf, _: &K, name: &str) -> Result<(), BoxError> {
        Ok(fs::remove_file(path(folder, name)?)?)
    }
}

/// Keeps a copy of each resource's spec in a file
#[derive(Parser)]
struct Args {
    #[arg(long)]
    group: String,
    #[arg(long)]
    api_version: String,
    #[arg(long)]
    kind: String,
    #[arg(long)]
    plural: String,
    #[arg(long)]
    folder: PathBuf,
    #[command(flatten)]
    manager: ManagerArgs,
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let args = Args::parse();
    let kind = GroupVersionKind::gvk(&args.group, &args.api_version, &args.kind);
    let watched = Watched::Namespaced(ApiResource::from_gvk_with_plural(&kind, &args.plural));
    let archive = Adapter::new(Archive::<DynamicObject>(args.folder, PhantomData));
    let manager = Manager::new("archive", env!("CARGO_PKG_VERSION"));
    Ok(manager.controller(Operator::dynamic("copies", watched, archive)).run(args.manager).await?)
}
