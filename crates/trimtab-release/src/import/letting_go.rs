//! Reading the resources of Argo CD and Flux, and having one let go of its objects. `gitops` says how.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;
use trimtab_client::api::{Call, Collection, Query};
use trimtab_object::json::Fields;

use super::gitops::{Estate, Kind, Name, Resource};
use crate::{
    call::{Doing, Error},
    releases::Releases,
};

const POLL: Duration = Duration::from_millis(250);

/// A resource that has to let go before a release takes its objects. A stored format, in saved plans.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Predecessor {
    pub name: Name,
    pub uid: String,
    pub parent: Option<Name>,
}

impl Predecessor {
    /// The step as a plan shows it.
    pub fn describe(&self) -> String {
        let name = &self.name;
        match name.kind {
            Kind::Kustomization => {
                format!("suspend {name}, turn its pruning off, and clear its inventory")
            }
            Kind::HelmRelease => format!("suspend {name}, so that deleting it uninstalls nothing"),
            Kind::Application | Kind::ApplicationSet => {
                format!(
                    "stop {name}: have Argo CD skip it, and take away its automated sync and its finalizers"
                )
            }
        }
    }
}

/// Whether a call changes anything.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Writing {
    DryRun,
    ForReal,
}

impl Releases {
    async fn collection_of(
        &self,
        kind: Kind,
        namespace: Option<&str>,
    ) -> Result<Option<Collection>, Error> {
        let catalog = self.catalog(None).await.doing("discover the cluster's kinds")?;
        Ok(catalog
            .get(&kind.group_kind())
            .map(|served| Collection::new(&served.nearest(""), namespace)))
    }

    /// The resources of Argo CD and Flux, in one namespace or in all.
    pub async fn estate(
        &self,
        namespace: Option<&str>,
        user: Option<&str>,
    ) -> Result<Estate, Error> {
        let mut estate = Estate::default();
        for kind in Kind::ALL {
            let Some(collection) = self.collection_of(kind, namespace).await? else { continue };
            let doing = || format!("list each {kind:?}");
            estate.served.insert(kind);
            match Query::new(collection).as_user(user).list(&self.client).await {
                Err(error) if error.is_forbidden() => estate.forbidden.extend([kind]),
                listed => {
                    for object in listed.doing(doing())?.0 {
                        estate.resources.push(Resource::new(kind, object.decode().doing(doing())?));
                    }
                }
            }
        }
        Ok(estate)
    }

    pub async fn resource(
        &self,
        name: &Name,
        user: Option<&str>,
    ) -> Result<Option<Resource>, Error> {
        Ok(self
            .object_of(&name.key(), "", user)
            .await?
            .map(|object| Resource::new(name.kind, object)))
    }

    /// Fails unless the resource is the one that was planned on, and its parent would still leave it stopped.
    async fn check_predecessor(
        &self,
        planned: &Predecessor,
        now: &Resource,
        user: Option<&str>,
    ) -> Result<(), Error> {
        if now.object.text("metadata.uid") != planned.uid {
            return Err(Error::Stale(vec![format!("{} has been made again", planned.name)]));
        }
        let mut estate = Estate::default();
        if let Some(name) = &planned.parent {
            match self.resource(name, user).await {
                Err(Error::Request(_, error)) if error.is_forbidden() => {
                    estate.forbidden.extend([name.kind])
                }
                parent => estate.resources.extend(parent?),
            }
        }
        estate.obstacle(now).map_or(Ok(()), |why| Err(Error::Refused(vec![why])))
    }

    /// Fails if the resource, which has let go, is at work again.
    pub async fn confirm_let_go(
        &self,
        planned: &Predecessor,
        user: Option<&str>,
    ) -> Result<(), Error> {
        // A parent may put back a Kustomization's pruning, which does nothing while that is suspended.
        if self.resource(&planned.name, user).await?.is_none_or(|now| now.stopping().is_none()) {
            return Ok(());
        }
        let culprit = planned.parent.as_ref().map_or("someone".to_owned(), Name::to_string);
        Err(Error::Undone(format!(
            "{} had been stopped, and {culprit} has started it again, so it may delete the objects. Prevent that, and adopt the release again",
            planned.name
        )))
    }

    /// Stops the resource, once the sync that it has begun has ended. The caller bounds the time.
    pub async fn let_go(
        &self,
        planned: &Predecessor,
        user: Option<&str>,
        writing: Writing,
    ) -> Result<(), Error> {
        let name = &planned.name;
        let send = async |call: Call| match writing {
            Writing::DryRun => call.dry_run().as_user(user).send(&self.client).await,
            Writing::ForReal => call.as_user(user).send(&self.client).await,
        };
        let Some(collection) = self.collection_of(name.kind, Some(&name.namespace)).await? else {
            return Ok(());
        };
        while let Some(now) = self.resource(name, user).await? {
            self.check_predecessor(planned, &now, user).await?;
            if now.is_busy() && writing == Writing::ForReal {
                tokio::time::sleep(POLL).await;
                continue;
            }
            if let Some(patch) = now.stopping() {
                match send(collection.merge(&name.name, &patch)).await {
                    Err(error) if error.is_conflict() => continue,
                    sent => drop(sent.doing(format!("stop {name}"))?),
                }
            }
            if now.has_inventory_to_clear() {
                let cleared =
                    json!({"metadata": {"uid": planned.uid}, "status": {"inventory": null}});
                let clearing = collection.merge(&name.name, &cleared).subresource("status");
                send(clearing).await.doing(format!("clear the inventory of {name}"))?;
            }
            break;
        }
        Ok(())
    }
}
