//! The control planes that tests share.

use std::{cell::RefCell, ops::Deref, sync::Arc, thread::LocalKey};

use parking_lot::Mutex;
use tokio::sync::OnceCell;
use trimtab_testenv::{ControlPlane, Process};

/// Tests leave their releases and CRDs behind, which makes each request of a later test cost more. After
/// this many tests, starting a new control plane is cheaper.
const TESTS_PER_PLANE: usize = 20;

pub(crate) struct Plane {
    /// These stop before the servers do.
    programs: Mutex<Vec<Process>>,
    servers: ControlPlane,
    /// Set once trimtab's roles are installed.
    pub(crate) has_roles: OnceCell<()>,
}

impl Plane {
    pub(crate) fn of(servers: ControlPlane) -> Arc<Self> {
        Arc::new(Self { programs: Mutex::default(), servers, has_roles: OnceCell::new() })
    }

    /// Starts one that has trimtab's CRDs.
    pub(crate) async fn start() -> Arc<Self> {
        let crds = [
            trimtab_rollout::api::crds(),
            vec![trimtab_runners::crd()],
            trimtab_sync::api::crds().into(),
        ]
        .concat();
        Self::of(ControlPlane::with_crds(&crds).await.unwrap())
    }

    /// Lets a program run for as long as the servers do.
    pub(crate) fn keep_running(&self, program: Process) {
        self.programs.lock().push(program);
    }
}

impl Deref for Plane {
    type Target = ControlPlane;

    fn deref(&self) -> &ControlPlane {
        &self.servers
    }
}

/// The control plane that the next test gets, and how many tests have had it.
pub(crate) struct Shared(tokio::sync::Mutex<Option<(Arc<Plane>, usize)>>);

impl Shared {
    pub(crate) const fn new() -> Self {
        Self(tokio::sync::Mutex::const_new(None))
    }

    /// The plane of the calling test. Each test has a thread, whose `own` keeps it on one plane.
    pub(crate) async fn for_test(
        &self,
        own: &'static LocalKey<RefCell<Option<Arc<Plane>>>>,
        start: impl AsyncFnOnce() -> Arc<Plane>,
    ) -> Arc<Plane> {
        let mut current = self.0.lock().await;
        if let Some(plane) = own.with_borrow(Clone::clone) {
            return plane;
        }
        let (plane, tests) = match current.take().filter(|(_, tests)| *tests < TESTS_PER_PLANE) {
            Some(current) => current,
            None => (start().await, 0),
        };
        *current = Some((Arc::clone(&plane), tests + 1));
        own.set(Some(Arc::clone(&plane)));
        plane
    }
}
