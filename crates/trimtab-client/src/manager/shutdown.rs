//! Stopping on a signal, without cutting a step off in the middle.

use std::{sync::Arc, time::Duration};

use tokio::sync::{RwLock, RwLockReadGuard};
use tokio_util::sync::CancellationToken;

/// Kubernetes kills a Pod 30 s after SIGTERM by default, and the Leases are given up before that.
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Clone, Default)]
#[doc(hidden)]
pub struct Shutdown {
    #[doc(hidden)]
    pub requested: CancellationToken,
    running: Arc<RwLock<()>>,
}

impl Shutdown {
    /// Delays the end of the process while steps run. Check `requested` after this, before each step.
    #[doc(hidden)]
    pub async fn delay(&self) -> RwLockReadGuard<'_, ()> {
        self.running.read().await
    }

    /// Returns once a shutdown has been requested, and the steps that had started have ended.
    pub(super) async fn due(&self) {
        self.requested.cancelled().await;
        if tokio::time::timeout(PATIENCE, self.running.write()).await.is_err() {
            tracing::warn!("a step is still running after {PATIENCE:?}, and is cut off");
        }
    }
}

#[cfg(unix)]
pub(super) fn stop_requested() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut term = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = term.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(not(unix))]
pub(super) fn stop_requested() -> std::io::Result<impl Future<Output = ()>> {
    Ok(async { drop(tokio::signal::ctrl_c().await) })
}
