//! Running a release's test hooks.
//!
//! The planner runs them as it does any hooks. Their outcomes are stored nowhere: the revision's status
//! is a copy in memory, so no controller takes part, and nothing is left to finish if the call is cut off.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use serde::Serialize;
use trimtab_driver::{CONCURRENCY, Loaded, ObjectReader, Observer, Writer};
use trimtab_object::{json::Fields, kinds::causes::Log, manifest::Occasion};
use trimtab_plan::{Gate, Pace};
use trimtab_rollout::{
    api::{Mode, Phase, Ready, RevisionContent, RunOutcome},
    content::Item,
    planner,
    planner::{Actor, Freshness, HookPass, Read, Revision, Situation},
    records::{Part, Records, SetStatus},
};

use crate::{
    call::Error,
    diagnose,
    diagnose::{Manifests, Masks},
    releases::Releases,
    session::{
        PUBLIC_RECORDS, READING, Session,
        limit::{TO_EXPLAIN, Wait},
    },
    status::ObjectName,
};

const POLL: Duration = Duration::from_millis(250);
const LOG_LINES: usize = 1000;

/// How a test ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum TestOutcome {
    /// The test succeeded.
    Passed,
    /// The test failed, could not be started, or did not end in time.
    Failed,
    /// An earlier test did not pass.
    NotRun,
}

/// One test hook.
#[derive(Clone, Debug, Serialize)]
pub struct TestResult {
    /// Its object.
    #[serde(flatten)]
    pub object: ObjectName,
    /// How it ended.
    pub outcome: TestOutcome,
    /// Why it failed.
    pub message: Option<String>,
    /// The end of the logs of its containers.
    pub log: Option<String>,
}

struct Tests {
    session: Session,
    records: Records,
    /// Reads a single revision, whose only phase holds the tests.
    reader: ObjectReader,
    observer: Observer,
    /// The results of the tests that have ended, in order.
    results: Vec<TestResult>,
    /// What the running test waits for.
    waiting: String,
}

impl Releases {
    /// Runs the test hooks of the newest revision in order, up to the first that fails. It returns one
    /// result for each, and none if there are no tests.
    pub async fn test(&self, name: &str, wait: Wait) -> Result<Vec<TestResult>, Error> {
        let limit = wait.begin();
        let opening = async {
            let session = self.open(name, PUBLIC_RECORDS).await?;
            session.refuse_outdated().await?;
            Tests::load(session).await
        };
        let Some(mut tests) = limit.bound(&self.client, READING, opening).await? else {
            return Ok(Vec::new());
        };
        if tokio::time::timeout_at(limit.deadline, tests.run()).await.is_err() {
            tests.waiting = limit.explain(&tests.waiting);
        }
        let unfinished = tests.items().split_off(tests.results.len());
        for item in unfinished {
            let mut result = TestResult {
                object: ObjectName::of(&item),
                outcome: TestOutcome::NotRun,
                message: None,
                log: None,
            };
            if tests.results.iter().all(|earlier| earlier.outcome == TestOutcome::Passed) {
                let log = tokio::time::timeout(TO_EXPLAIN, tests.log(&item)).await.ok().flatten();
                result = TestResult {
                    outcome: TestOutcome::Failed,
                    message: Some(tests.waiting.clone()),
                    log,
                    ..result
                };
            }
            tests.results.push(result);
        }
        Ok(tests.results)
    }
}

impl Tests {
    /// `None` if the newest revision has no tests.
    async fn load(mut session: Session) -> Result<Option<Self>, Error> {
        let records = session.existing()?;
        let refuse = |why: &str| Err(Error::Refused(vec![format!("{} {why}", session.id)]));
        let Some(set) = records.newest() else { return refuse("has no active revision") };
        if records.mode() == Mode::Observe || records.pauses().release.holds_at(Timestamp::now()) {
            return refuse("is paused or in Observe mode, and a test would write to it");
        }
        let spec = &set.spec.content;
        let source = records.source(set).unwrap_or_default();
        let Some(phase) = source.phase(Occasion::Test, spec.home()) else { return Ok(None) };
        let authorship = records.authorship([&**set], &[Part::hooks(&source)]);
        let authors = [(set.name().to_owned(), authorship)].into();
        // Each run names its phase at random, so that the objects of an earlier run are told apart.
        let name = format!("test-{:08x}", fastrand::u32(..));
        let spec =
            RevisionContent { phases: Some([Phase { name, ..phase }].into()), ..spec.clone() };
        let catalog = session.catalog().await?;
        let content = session.loader.content(&session.shared.client, &spec, &catalog).await;
        if let Some(problem) = content.problem() {
            return Err(Error::NotFound(format!(
                "the tests of {} cannot be read: {problem}",
                set.name()
            )));
        }
        let mut set = Arc::clone(set);
        Arc::make_mut(&mut set).status = None;
        let (revisions, vault) = (vec![Revision { set, content }], session.loader.vault(&records));
        let loaded = Loaded { revisions, template: None, authors, vault };
        let reader = ObjectReader::new(&session.shared, &session.id, catalog, loaded);
        let mut observer = Observer::new(session.id.clone());
        observer.mark_all_unread(&reader);
        Ok(Some(Self {
            session,
            records,
            reader,
            observer,
            results: Vec::new(),
            waiting: String::new(),
        }))
    }

    fn items(&self) -> Vec<Arc<Item>> {
        self.reader.loaded.contents().flat_map(|content| content.items()).cloned().collect()
    }

    fn plan(&self) -> Option<HookPass> {
        planner::test(&Situation {
            id: &self.session.id,
            records: &self.records,
            revisions: &self.reader.loaded.revisions,
            template: None,
            live: &self.observer.live,
            record_failures: &Default::default(),
            // No other driver knows of these steps, so none can race with them.
            freshness: Freshness::Confirmed(Timestamp::now()),
            actor: Actor::Command { version: "" },
            now: Timestamp::now(),
        })
    }

    /// Returns once all tests have passed, or when nothing more can be done.
    async fn run(&mut self) {
        while let Some(HookPass { status, ready, steps, notes, .. }) = self.plan() {
            if !notes.reads.is_empty() {
                self.observer.read(&self.reader, notes.reads).await;
                continue;
            } else if self.take(status).await {
                continue;
            }
            let writer = Writer::new(self.reader.clone());
            drop(steps.apply_at(Pace::concurrent(CONCURRENCY), &Gate::open(), &writer).await);
            let effects = writer.into_effects();
            if !effects.is_empty() {
                self.observer.absorb(&self.reader, effects).await;
            } else if Ready::HOPELESS.contains(&ready) || ready == Ready::PreconditionsNotMet {
                return;
            } else {
                tokio::time::sleep(POLL).await;
                let reads = self.items().into_iter().map(|item| Read::Object(item.key.clone()));
                self.observer.read(&self.reader, reads.collect()).await;
            }
        }
    }

    /// Keeps `status`, and reads the log of each test that has ended before its deletion policy removes
    /// it. Returns whether the status has new outcomes.
    async fn take(&mut self, status: SetStatus) -> bool {
        for item in self.items().split_off(self.results.len()) {
            let run = status.runs.iter().find(|run| run.object == item.key.id());
            let (outcome, message) = match run.map(|run| (run.outcome, &run.message)) {
                Some((RunOutcome::Succeeded, _)) => (TestOutcome::Passed, None),
                Some((RunOutcome::Failed, why)) => (TestOutcome::Failed, Some(why.clone())),
                _ => break,
            };
            let log = self.log(&item).await;
            self.results.push(TestResult { object: ObjectName::of(&item), outcome, message, log });
        }
        let details = status.observed_phases.iter().flat_map(|phase| &phase.object_details);
        self.waiting = details.map(|detail| detail.message.clone()).next().unwrap_or_default();
        let facts = |status: &SetStatus| {
            (
                status.runs.clone(),
                status.observed_phases.iter().any(|phase| phase.completed_at.is_some()),
            )
        };
        let Some(revision) = self.reader.loaded.revisions.first_mut() else { return false };
        let is_news = revision.set.status.as_ref().map(facts) != Some(facts(&status));
        Arc::make_mut(&mut revision.set).status = Some(status);
        is_news
    }

    async fn log(&self, item: &Item) -> Option<String> {
        item.manifest.rules.ending?;
        let (shared, mut logs) = (&self.session.shared, Vec::new());
        let mut manifests = Manifests::default();
        manifests.load(shared, &self.records).await;
        manifests.add_secrets(self.items().iter());
        for pod in diagnose::pods(shared, &self.reader.get(&item.key).await.ok()??).await.ok()? {
            let masks = match Masks::of(shared, &manifests, Some(&pod)).await {
                Ok(masks) => masks,
                Err(why) => return Some(why),
            };
            for container in
                pod.items("spec.initContainers").iter().chain(pod.items("spec.containers"))
            {
                let log = Log { container: container.text("name").to_owned(), previous: false };
                logs.extend(masks.tail(shared, &pod, &log, LOG_LINES).await);
            }
        }
        Some(logs.join("\n")).filter(|log| !log.is_empty())
    }
}
