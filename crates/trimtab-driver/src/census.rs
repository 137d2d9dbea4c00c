//! One list of each kind, for a call that reads the objects of many cluster-wide releases.
//!
//! To list one release's objects, the API server looks through all of that kind. So a list for each
//! release would take time that grows with the square of their number.

use std::{collections::HashMap, fmt, sync::Arc};

use kube::{Client, core::ApiResource};
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use trimtab_client::{
    api::{Collection, Error, Query, RawObject},
    objects::contents::Detail,
};
use trimtab_object::names::mark;
use trimtab_rollout::identity::ReleaseId;

/// The objects of one kind, by the label of their release.
type Listed = Result<HashMap<String, Vec<RawObject>>, Error>;
/// A kind, and whether its objects are listed whole.
type Request = (ApiResource, bool);

/// The managed objects, as they were when their kind was first asked for. Nothing updates them.
#[derive(Default)]
pub struct Census(Mutex<HashMap<Request, Arc<OnceCell<Listed>>>>);

impl fmt::Debug for Census {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Census").finish_non_exhaustive()
    }
}

impl Census {
    /// The release's objects of this kind.
    pub(crate) async fn objects(
        &self,
        client: &Client,
        release: &ReleaseId,
        resource: &ApiResource,
        detail: Detail,
    ) -> Result<Vec<RawObject>, Error> {
        let request = (resource.clone(), detail == Detail::Whole);
        let cell = Arc::clone(self.0.lock().entry(request).or_default());
        let list = async || {
            let query = Query::new(Collection::new(resource, None)).labels(mark::GROUP);
            let query = if detail == Detail::Whole { query } else { query.metadata_only() };
            let mut by_label = HashMap::<_, Vec<_>>::new();
            for object in query.list(client).await?.0 {
                let label = object.head().labels.get(mark::GROUP).cloned().unwrap_or_default();
                by_label.entry(label).or_default().push(object);
            }
            Ok(by_label)
        };
        let by_label = cell.get_or_init(list).await.as_ref().map_err(Error::clone)?;
        Ok(by_label.get(release.label()).cloned().unwrap_or_default())
    }
}
