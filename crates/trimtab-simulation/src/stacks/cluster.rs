//! What the runs of a history share: the server, a driver for each release, and the checker.

use std::{collections::BTreeMap, sync::Arc};

use fastrand::Rng;
use trimtab_release::{Listings, listings};
use trimtab_rollout::{
    api::Template,
    identity::{ApiScope, ReleaseId},
    planner::{Actor, Decision},
    records::Records,
};

use super::promises::Promises;
use crate::{
    agent::{Agent, Caches, ContentCache},
    checks::Broken,
    event::{Fate, News},
    server::Server,
};

struct Driver {
    agent: Agent<Promises>,
    /// The server's version and time when the driver last had nothing to do.
    idle_at: Option<(u64, jiff::Timestamp)>,
}

pub(super) struct Cluster {
    pub(super) server: Server,
    pub(super) promises: Promises,
    pub(super) random: Rng,
    /// How often each waiting call's time has run out.
    pub(super) timeouts: usize,
    /// The names of the Applications of Argo CD that have not let go.
    pub(super) applications: std::collections::BTreeSet<String>,
    drivers: BTreeMap<ReleaseId, Driver>,
    contents: ContentCache,
}

impl Cluster {
    pub(super) fn new(scope: ApiScope, seed: u64) -> Self {
        let (promises, drivers, contents) = Default::default();
        Self {
            server: Server::new(scope),
            promises,
            random: Rng::with_seed(seed),
            timeouts: 0,
            applications: Default::default(),
            drivers,
            contents,
        }
    }

    pub(super) fn records(&self, release: &ReleaseId) -> Records {
        self.server.records_of(release).cloned().unwrap_or_default()
    }

    /// What these templates list.
    pub(super) fn listings<'a>(
        &self,
        templates: impl IntoIterator<Item = &'a Template>,
    ) -> Listings {
        let contents = templates
            .into_iter()
            .map(|template| self.contents.get(&template.hash(), &template.spec));
        listings(&Vec::<Arc<_>>::from_iter(contents))
    }

    /// What a driver would do if these were the release's records.
    pub(super) fn preview(&mut self, release: &ReleaseId, records: Records) -> Decision {
        self.server.turn_to(release);
        Agent::<Promises>::new(release.clone(), Actor::Preview, &self.contents, self.random.fork())
            .preview(&self.server, records)
    }

    pub(super) fn crash(&mut self, release: &ReleaseId) {
        self.drivers.remove(release);
    }

    /// A release's driver takes this many steps, and the last meets this fate. Returns whether it has
    /// anything left to do.
    pub(super) fn work(
        &mut self,
        release: &ReleaseId,
        steps: usize,
        hears: News,
        fate: Fate,
    ) -> Result<bool, Broken> {
        let Self { server, promises, random, drivers, contents, .. } = self;
        let driver = drivers.entry(release.clone()).or_insert_with(|| {
            let agent = Agent::new(
                release.clone(),
                Actor::Controller { version: "" },
                contents,
                random.fork(),
            );
            Driver { agent, idle_at: None }
        });
        if driver.idle_at == Some((server.version, server.now)) {
            return Ok(false);
        }
        server.turn_to(release);
        for step in 1..=steps {
            if hears != News::None {
                driver.agent.hear(
                    server,
                    usize::MAX,
                    Caches { deployment: hears == News::All, sets: true },
                );
            }
            let has_polled = driver.agent.has_polled(server);
            let has_worked = driver.agent.step(
                server,
                promises,
                if step == steps { fate } else { Fate::Done },
            )?;
            promises.note_revisions(server)?;
            if !has_worked && has_polled {
                driver.idle_at = (hears == News::All).then_some((server.version, server.now));
                return Ok(false);
            }
        }
        Ok(true)
    }
}
