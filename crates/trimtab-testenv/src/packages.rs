//! Finding the programs, and fetching pinned builds of them.
//!
//! A package's folder in the cache appears by one rename, after its checksum has been checked, so
//! a folder that exists is whole. A file lock keeps parallel processes from fetching it twice.

use std::{
    env,
    fs::{self, File},
    io::{self, IsTerminal, Read, Seek, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use indicatif::{ProgressBar, ProgressStyle};
use rattler_conda_types::{Channel, ChannelConfig};
use sha2::{Digest, Sha256};

use crate::{
    Program,
    error::{Doing, Error},
    programs::Package,
};

impl Program {
    /// The program's path, fetching it first if need be.
    ///
    /// With `KUBEBUILDER_ASSETS` set, or on any platform but x86-64 Linux, nothing is fetched: the
    /// program must be in that folder or on the `PATH`.
    pub async fn locate(self) -> Result<PathBuf, Error> {
        let assets =
            env::var_os("KUBEBUILDER_ASSETS").filter(|value| !value.is_empty()).map(PathBuf::from);
        if assets.is_none() && cfg!(all(target_os = "linux", target_arch = "x86_64")) {
            return Ok(self.package().fetch(&cache()?).await?.join("bin").join(self.name()));
        }
        let path = env::var_os("PATH").unwrap_or_default();
        let folders = assets.iter().cloned().chain(env::split_paths(&path));
        folders.map(|folder| folder.join(self.name())).find(|file| file.is_file()).ok_or_else(
            || Error::Missing {
                program: self.name(),
                place: assets.map_or("the PATH".to_owned(), |assets| {
                    format!("KUBEBUILDER_ASSETS ({}) or the PATH", assets.display())
                }),
                advice: "install it, from conda-forge for example, or, on x86-64 Linux, unset \
                         KUBEBUILDER_ASSETS to have it fetched",
            },
        )
    }
}

pub(crate) fn cache() -> Result<PathBuf, Error> {
    let xdg = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let base = xdg.or_else(|| Some(env::home_dir()?.join(".cache")));
    Ok(base.ok_or("set HOME or XDG_CACHE_HOME").doing("find a cache folder")?.join("trimtab"))
}

impl Package {
    async fn fetch(&'static self, cache: &Path) -> Result<PathBuf, Error> {
        let name = self.archives.first().map_or("", |(file, _)| file);
        let name = name.trim_end_matches(".conda").trim_end_matches(".tar.bz2");
        let folder = cache.join(name);
        if folder.is_dir() {
            return Ok(folder);
        }
        let in_cache = format!("write to the cache in {}", cache.display());
        fs::create_dir_all(cache).doing(&in_cache)?;
        let lock = File::create(cache.join(format!("{name}.lock"))).doing(&in_cache)?;
        let _lock = blocking(move || lock.lock().map(|()| lock)).await.doing(&in_cache)?;
        if folder.is_dir() {
            return Ok(folder);
        }

        // The name is fixed, so that what a killed process left is written over, not piled up.
        let partial = cache.join(format!("{name}.partial"));
        fs::create_dir_all(&partial).doing(&in_cache)?;
        for &(file, sha256) in self.archives {
            let mut archive = tempfile::tempfile_in(cache).doing(&in_cache)?;
            let to = partial.clone();
            Self::download(file, sha256, &mut archive).await.doing(format!(
                "fetch {file} (to use programs that you have, set KUBEBUILDER_ASSETS to their folder)"
            ))?;
            blocking(move || self.unpack(file, archive, &to))
                .await
                .doing(format!("unpack {file}"))?;
        }
        fs::rename(&partial, &folder).doing(&in_cache)?;
        Ok(folder)
    }

    async fn download(
        file: &'static str,
        sha256: &str,
        to: &mut File,
    ) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        let config = ChannelConfig::default_with_root_dir(env::temp_dir());
        let channel = Channel::from_name("conda-forge", &config);
        let url = channel.base_url.url().join(&format!("linux-64/{file}"))?;
        let patience = Duration::from_secs(60);
        let client = http_client().connect_timeout(patience).read_timeout(patience);
        let mut response = client.build()?.get(url).send().await?.error_for_status()?;

        if !io::stderr().is_terminal() {
            let _ = writeln!(io::stderr(), "fetching {file}");
        }
        let bar = ProgressBar::new(response.content_length().unwrap_or_default())
            .with_style(ProgressStyle::with_template(
                "fetching {msg} {wide_bar} {bytes}/{total_bytes}",
            )?)
            .with_message(file);
        let mut hasher = Sha256::new();
        while let Some(chunk) = response.chunk().await? {
            hasher.update(&chunk);
            to.write_all(&chunk)?;
            bar.inc(chunk.len() as u64);
        }
        bar.finish_and_clear();
        let found = hex::encode(hasher.finalize());
        if found != sha256 {
            return Err(format!("its SHA-256 is {found}, not the pinned {sha256}").into());
        }
        Ok(to.rewind()?)
    }

    fn unpack(&self, file: &str, archive: File, to: &Path) -> io::Result<()> {
        match file.strip_suffix(".conda") {
            Some(stem) => {
                let mut zip = zip::ZipArchive::new(archive)?;
                self.untar(zstd::Decoder::new(zip.by_name(&format!("pkg-{stem}.tar.zst"))?)?, to)
            }
            None => self.untar(bzip2::read::MultiBzDecoder::new(archive), to),
        }
    }

    fn untar(&self, tar: impl Read, to: &Path) -> io::Result<()> {
        for entry in tar::Archive::new(tar).entries()? {
            let mut entry = entry?;
            let path = entry.path()?.into_owned();
            if self.paths.iter().any(|wanted| path.starts_with(wanted)) {
                entry.unpack_in(to)?;
            }
        }
        Ok(())
    }
}

pub(crate) fn http_client() -> reqwest::ClientBuilder {
    // This fails only if a provider is installed already, which serves as well.
    #[expect(deprecated, reason = "kube uses ring, and the other provider doubles the build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    reqwest::Client::builder()
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}
