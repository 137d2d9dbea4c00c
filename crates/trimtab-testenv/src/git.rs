//! A git server on loopback, which is git's own `upload-pack` behind two routes.

use std::{
    path::{Path, PathBuf},
    process::Stdio,
};

use axum::{
    Router,
    body::Bytes,
    extract::State,
    http::{Method, StatusCode, header},
    routing::{get, post},
};
use tokio::{io::AsyncWriteExt, net::TcpListener, process::Command, task::JoinSet};

use crate::error::{Doing, Error};

/// Serves one repository to anyone, to read. It needs git, and stops when it is dropped.
pub struct GitServer {
    url: String,
    _task: JoinSet<std::io::Result<()>>,
}

/// Answers in version 2 of git's protocol, whose requests for a shallow fetch are too small to be compressed.
async fn upload_pack(
    State(repository): State<PathBuf>,
    method: Method,
    request: Bytes,
) -> Result<impl axum::response::IntoResponse, StatusCode> {
    let is_advertisement = method == Method::GET;
    let running = async {
        let mut git = Command::new("git");
        git.args(["upload-pack", "--stateless-rpc"])
            .args(is_advertisement.then_some("--advertise-refs"));
        git.arg(repository)
            .env("GIT_PROTOCOL", "version=2")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut child = git.kill_on_drop(true).spawn()?;
        if let Some(mut input) = child.stdin.take() {
            input.write_all(&request).await?;
        }
        child.wait_with_output().await
    };
    let output = running.await.ok().filter(|output| output.status.success());
    let kind = if is_advertisement { "advertisement" } else { "result" };
    let headers = [(header::CONTENT_TYPE, format!("application/x-git-upload-pack-{kind}"))];
    Ok((headers, output.ok_or(StatusCode::INTERNAL_SERVER_ERROR)?.stdout))
}

impl GitServer {
    /// Serves the repository in this folder.
    pub async fn start(repository: &Path) -> Result<Self, Error> {
        let listener = TcpListener::bind("127.0.0.1:0").await.doing("listen for git")?;
        let url = format!("http://{}/stack.git", listener.local_addr().doing("listen for git")?);
        let serving = axum::serve(listener, Self::routes(repository)).into_future();
        Ok(Self { url, _task: JoinSet::from_iter([serving]) })
    }

    /// Its routes, under `/stack.git`, for a test that puts something in front of them.
    #[doc(hidden)]
    pub fn routes(repository: &Path) -> Router {
        Router::new()
            .route("/stack.git/info/refs", get(upload_pack))
            .route("/stack.git/git-upload-pack", post(upload_pack))
            .with_state(repository.to_owned())
    }

    /// The repository's URL, which begins with `http://`.
    pub fn url(&self) -> &str {
        &self.url
    }
}
