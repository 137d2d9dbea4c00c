//! Running the tests of a stack's charts.

use std::time::Duration;

use serde::Serialize;
use trimtab_release::{Error, TestOutcome, TestResult, Wait};
use trimtab_rollout::identity::ReleaseId;

use crate::{Stack, Stacks, members};

/// The tests of one release.
#[derive(Serialize)]
pub struct ReleaseTests {
    pub name: ReleaseId,
    pub tests: Vec<TestResult>,
    /// Why they could not be run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl ReleaseTests {
    pub fn has_passed(&self) -> bool {
        self.error.is_none() && self.tests.iter().all(|test| test.outcome == TestOutcome::Passed)
    }
}

impl Stacks {
    /// Tests each enabled and selected release, after those that it needs. A failure stops no other release's
    /// tests. `timeout` is for each release, in place of the one in the file.
    pub async fn test(
        &self,
        stack: &Stack,
        timeout: Option<Duration>,
    ) -> Result<Vec<ReleaseTests>, Error> {
        let members = members::all(self.client(), stack).await?;
        members::refuse_other_environment(&members, stack)?;
        let mut all = Vec::new();
        for entry in stack.entries.iter().filter(|entry| entry.is_active()) {
            let wait = Wait::For(timeout.unwrap_or(entry.timeout));
            let tested = match members.get(&entry.id) {
                Some(member) if stack.has(member) => {
                    Box::pin(self.releases.test(&entry.id.to_string(), wait))
                        .await
                        .map_err(|error| error.to_string())
                }
                Some(member) => Err(format!("it is of {}", member.describe())),
                None => Err("this stack has not installed it".to_owned()),
            };
            let (tests, error) =
                tested.map_or_else(|why| (Vec::new(), Some(why)), |tests| (tests, None));
            all.push(ReleaseTests { name: entry.id.clone(), tests, error });
        }
        Ok(all)
    }
}
