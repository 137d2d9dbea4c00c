//! The one refusal to write to a cluster whose controller or CRDs are older than this program.
//!
//! An older controller would not guard what this program expects it to, and an older CRD would drop
//! fields without a word. `install`, and the calls that only read, do not come here.

use super::{Session, crds, crds::CrdCheck};
use crate::{call::Error, leader::Controller};

impl Session {
    /// Why nothing may be written, if the controller that leads is older than this program.
    pub(crate) fn outdated_controller(&self) -> Option<String> {
        let home = self.lease_namespace.as_ref();
        let flag = home.map(|name| format!(" -n {name}")).unwrap_or_default();
        (self.controller == Controller::Outdated).then(|| {
            format!(
                "the controller that runs is older than this command. Upgrade it first: trimtab install --image IMAGE{flag}"
            )
        })
    }

    /// Refuses if the controller is outdated, or if the release is stored already and the CRDs are
    /// outdated. Older CRDs are upgraded instead if the user may do that.
    pub(crate) async fn refuse_outdated(&self) -> Result<(), Error> {
        self.refuse_outdated_controller()?;
        if self.found.deployment.is_some() || !self.found.sets.is_empty() {
            crds::ensure_current(self, CrdCheck::Schemas).await?;
        }
        Ok(())
    }

    pub(crate) fn refuse_outdated_controller(&self) -> Result<(), Error> {
        self.outdated_controller().map_or(Ok(()), |why| Err(Error::Refused(vec![why])))
    }
}
