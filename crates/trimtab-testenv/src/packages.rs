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

use crate::error::{Doing, Error};

/// A program that tests can ask for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Program {
    /// `etcd`
    Etcd,
    /// `kube-apiserver`
    ApiServer,
    /// `kube-controller-manager`
    ControllerManager,
    /// `kubectl`
    Kubectl,
    /// `helm`
    Helm,
    /// `kustomize`
    Kustomize,
}

/// A linux-64 file in the conda-forge channel.
struct Package {
    file: &'static str,
    sha256: &'static str,
    /// Nothing else is unpacked.
    programs: &'static [Program],
}

const ETCD: Package = Package {
    file: "etcd-3.4.16-ha8f183a_0.tar.bz2",
    sha256: "0ecaf7feef2caa0eb0d9f7fb5054c40a54d269167020ec870f8697617361e8a4",
    programs: &[Program::Etcd],
};
const SERVER: Package = Package {
    file: "kubernetes-server-1.34.3-h6950dcc_0.conda",
    sha256: "631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907",
    programs: &[Program::ApiServer, Program::ControllerManager],
};
const CLIENT: Package = Package {
    file: "kubernetes-client-1.34.3-h6950dcc_0.conda",
    sha256: "1d64241b9bc5bd6513094543b98e19ce80918b9df392cee6e001aebaafadcc8e",
    programs: &[Program::Kubectl],
};
const HELM: Package = Package {
    file: "kubernetes-helm-4.2.0-h519d9b9_0.conda",
    sha256: "3ffe57d53a8e727ac8c896efad0c2cd334bda2aa9d79332a0b63beccbbff693b",
    programs: &[Program::Helm],
};
const KUSTOMIZE: Package = Package {
    file: "kustomize-5.8.1-ha8f183a_0.conda",
    sha256: "be2209a7226f840c39efa6a794706dbabcea5638fa4c31c658b513a95d3c8856",
    programs: &[Program::Kustomize],
};

impl Program {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::ApiServer => "kube-apiserver",
            Self::ControllerManager => "kube-controller-manager",
            Self::Kubectl => "kubectl",
            Self::Helm => "helm",
            Self::Kustomize => "kustomize",
        }
    }

    fn package(self) -> &'static Package {
        match self {
            Self::Etcd => &ETCD,
            Self::ApiServer | Self::ControllerManager => &SERVER,
            Self::Kubectl => &CLIENT,
            Self::Helm => &HELM,
            Self::Kustomize => &KUSTOMIZE,
        }
    }

    /// The program's path, fetching it first if need be.
    ///
    /// With `KUBEBUILDER_ASSETS` set, or on any platform but x86-64 Linux, nothing is fetched: the
    /// program must be in that folder or on the `PATH`.
    pub async fn locate(self) -> Result<PathBuf, Error> {
        let assets =
            env::var_os("KUBEBUILDER_ASSETS").filter(|it| !it.is_empty()).map(PathBuf::from);
        if assets.is_none() && cfg!(all(target_os = "linux", target_arch = "x86_64")) {
            return Ok(self.package().fetch(&cache()?).await?.join(self.name()));
        }
        let path = env::var_os("PATH").unwrap_or_default();
        let folders = assets.iter().cloned().chain(env::split_paths(&path));
        folders.map(|folder| folder.join(self.name())).find(|it| it.is_file()).ok_or_else(|| {
            Error::Missing {
                program: self.name(),
                place: assets.map_or("the PATH".to_owned(), |assets| {
                    format!("KUBEBUILDER_ASSETS ({}) or the PATH", assets.display())
                }),
                advice: "install it, from conda-forge for example, or, on x86-64 Linux, unset \
                         KUBEBUILDER_ASSETS to have it fetched",
            }
        })
    }
}

fn cache() -> Result<PathBuf, Error> {
    let xdg = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
    let base = xdg.or_else(|| Some(env::home_dir()?.join(".cache")));
    Ok(base.ok_or("set HOME or XDG_CACHE_HOME").doing("find a cache folder")?.join("trimtab"))
}

impl Package {
    async fn fetch(&'static self, cache: &Path) -> Result<PathBuf, Error> {
        let folder = cache.join(self.file);
        if folder.is_dir() {
            return Ok(folder);
        }
        let in_cache = format!("write to the cache in {}", cache.display());
        fs::create_dir_all(cache).doing(&in_cache)?;
        let lock = File::create(cache.join(format!("{}.lock", self.file))).doing(&in_cache)?;
        let _lock = blocking(move || lock.lock().map(|()| lock)).await.doing(&in_cache)?;
        if folder.is_dir() {
            return Ok(folder);
        }

        let mut archive = tempfile::tempfile_in(cache).doing(&in_cache)?;
        self.download(&mut archive).await.doing(format!(
            "fetch {} (to use programs that you have, set KUBEBUILDER_ASSETS to their folder)",
            self.file
        ))?;
        // The name is fixed, so that what a killed process left is written over, not piled up.
        let partial = cache.join(format!("{}.partial", self.file));
        let whole = folder.clone();
        let unpack = move || {
            fs::create_dir_all(&partial)?;
            self.unpack(archive, &partial)?;
            fs::rename(&partial, whole)
        };
        blocking(unpack).await.doing(format!("unpack {}", self.file))?;
        Ok(folder)
    }

    async fn download(
        &self,
        to: &mut File,
    ) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        let config = ChannelConfig::default_with_root_dir(env::temp_dir());
        let channel = Channel::from_name("conda-forge", &config);
        let url = channel.base_url.url().join(&format!("linux-64/{}", self.file))?;
        let patience = Duration::from_secs(60);
        let client = http_client().connect_timeout(patience).read_timeout(patience);
        let mut response = client.build()?.get(url).send().await?.error_for_status()?;

        if !io::stderr().is_terminal() {
            let _ = writeln!(io::stderr(), "fetching {}", self.file);
        }
        let bar = ProgressBar::new(response.content_length().unwrap_or_default())
            .with_style(ProgressStyle::with_template(
                "fetching {msg} {wide_bar} {bytes}/{total_bytes}",
            )?)
            .with_message(self.file);
        let mut hasher = Sha256::new();
        while let Some(chunk) = response.chunk().await? {
            hasher.update(&chunk);
            to.write_all(&chunk)?;
            bar.inc(chunk.len() as u64);
        }
        bar.finish_and_clear();
        let found = hex::encode(hasher.finalize());
        if found != self.sha256 {
            return Err(format!("its SHA-256 is {found}, not the pinned {}", self.sha256).into());
        }
        Ok(to.rewind()?)
    }

    fn unpack(&self, archive: File, to: &Path) -> io::Result<()> {
        match self.file.strip_suffix(".conda") {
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
            let mut names = self.programs.iter().map(|program| program.name());
            if let Some(name) = names.find(|name| path == Path::new("bin").join(name)) {
                entry.unpack(to.join(name))?;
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
