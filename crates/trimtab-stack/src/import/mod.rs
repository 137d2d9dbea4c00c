//! Writing a stack file for what another tool has installed.
//!
//! An import carries a thing over, or gives its release a `todo`. The adoption that follows compares the result
//! with what that tool wrote.
//!
//! - `cluster` reads Helm's records, `helmfile` a helmfile, and `gitops` the resources of Argo CD or Flux. Each makes
//!   a [`Draft`].
//! - `release` is one release of that, and `layout` names them and puts the environments together.
//! - `secrets` keeps secret values out of the file.

mod cluster;
mod gitops;
mod helmfile;
mod layout;
mod paths;
mod release;
mod secrets;

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
};

use trimtab_input::Error;

pub use self::gitops::GitOpsTool;
use self::{layout::Variant, secrets::SecretFiles};
use crate::{StackFile, source::Source, variables};

const FILE_NAME: &str = "trimtab.yaml";

/// What has been read from another tool. It may hold secret values.
pub struct Draft {
    /// What the stack is named after.
    subject: String,
    variants: Vec<Variant>,
    warnings: Vec<String>,
}

/// The result of an import.
pub struct Imported {
    /// The stack file, which has no secret value.
    pub text: String,
    /// The files that have been written, if a folder was given.
    pub files: Vec<PathBuf>,
    /// Each `todo`, after its release's name.
    pub todo: Vec<String>,
    pub warnings: Vec<String>,
}

/// A file that is to be written.
struct NewFile {
    path: PathBuf,
    content: Vec<u8>,
    /// Whether it holds secret values that are not encrypted.
    is_private: bool,
}

impl NewFile {
    fn write(&self) -> std::io::Result<()> {
        fs::create_dir_all(self.path.parent().unwrap_or(Path::new("")))?;
        let mut options = fs::File::options();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(
            &mut options,
            if self.is_private { 0o600 } else { 0o666 },
        );
        options.write(true).create_new(true).open(&self.path)?.write_all(&self.content)
    }
}

/// YAML in which no text is taken for a variable.
fn to_yaml(content: &impl serde::Serialize) -> Result<String, Error> {
    let text = serde_saphyr::to_string(content).map_err(|error| Error(error.to_string()))?;
    Ok(variables::escaped(&text))
}

/// Has git ignore the private files, before any of them exists.
fn ignore_private(folder: &Path, files: &[NewFile]) -> std::io::Result<()> {
    let private = files.iter().filter(|file| file.is_private);
    let lines = private.filter_map(|file| {
        Some(format!("\n/{}/{}", secrets::FOLDER, file.path.file_name()?.display()))
    });
    let known = format!("\n{}", fs::read_to_string(folder.join(".gitignore")).unwrap_or_default());
    let lines = String::from_iter(lines.filter(|line| !known.contains(&format!("{line}\n"))));
    if lines.is_empty() {
        return Ok(());
    }
    fs::create_dir_all(folder)?;
    writeln!(
        fs::File::options().append(true).create(true).open(folder.join(".gitignore"))?,
        "{lines}"
    )
}

impl Draft {
    /// Makes the stack file. With a `folder` it is written there, and no file is overwritten.
    pub async fn finish(self, folder: Option<&Path>) -> Result<Imported, Error> {
        let Self { subject, variants, mut warnings } = self;
        let (mut file, mut secrets) =
            (layout::arrange(&subject, variants), SecretFiles::new(folder));
        let (mut todo, mut overlays) = (Vec::new(), Vec::new());
        for (environment, name, release) in file.releases_mut() {
            secrets.store(environment, &name, release).await?;
            overlays.extend(gitops::overlay_file(folder, &name, release)?);
            let place =
                environment.map_or(name.clone(), |environment| format!("{name} in {environment}"));
            todo.extend(release.todo.iter().map(|text| format!("{place}: {text}")));
        }
        let (text, path) = (to_yaml(&file)?, folder.unwrap_or(Path::new("")).join(FILE_NAME));
        let invalid = |Error(why)| {
            Error(format!("the stack file would not be valid, so nothing was written: {why}"))
        };
        let read = StackFile::parse(&path, Source::new(FILE_NAME, &*text)).map_err(invalid)?;
        for environment in read.file.environments.keys().map(|name| Some(&**name)).chain([None]) {
            read.unlocked(environment).map_err(invalid)?;
        }
        warnings.extend(secrets.warning());
        let Some(folder) = folder else {
            return Ok(Imported { text, files: Vec::new(), todo, warnings });
        };

        let mut files = secrets.files;
        files.extend(overlays);
        files.push(NewFile { path, content: text.clone().into_bytes(), is_private: false });
        if let Some(file) = files.iter().find(|file| file.path.symlink_metadata().is_ok()) {
            return Err(Error(format!(
                "{} exists, so nothing was written. Choose another folder, or move that away",
                file.path.display()
            )));
        }
        let unwritable =
            |path: &Path, error| Error(format!("cannot write {}: {error}", path.display()));
        ignore_private(folder, &files)
            .map_err(|error| unwritable(&folder.join(".gitignore"), error))?;
        files
            .iter()
            .try_for_each(|file| file.write().map_err(|error| unwritable(&file.path, error)))?;
        Ok(Imported {
            text,
            files: files.into_iter().map(|file| file.path).collect(),
            todo,
            warnings,
        })
    }
}

#[test]
fn imported_values_read_back_as_they_were() {
    use serde_json::{Map, json};
    let texts = [
        "no",
        "y",
        "On",
        "0755",
        "0o7",
        "0b1",
        "1_000",
        "1e3",
        "~",
        "",
        "<<",
        "a\n b\n\n",
        " a\r\n",
        "\u{85}",
        "${vars.a}",
        "$${vars.a}",
    ];
    let values =
        json!(Map::from_iter(texts.map(|text| (text.to_owned(), json!([text, null, {}, 1.5])))));
    let source = Source::new("", to_yaml(&values).unwrap());
    let read = trimtab_input::Input::documents("", source.text.as_bytes()).unwrap().remove(0);
    assert_eq!(
        variables::Variables::default().fill(&source, 1, read).unwrap(),
        values,
        "{}",
        source.text
    );
}
