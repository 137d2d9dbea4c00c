//! A list of steps, and everything that can be learned from it without running it.

use sha2::{Digest, Sha256};

use crate::{Gate, GraphError, Hold, Op, PlanHash, Step, graph::Graph};

/// Steps in the order in which they were added.
#[derive(Debug)]
#[must_use = "a plan does nothing until it is applied"]
pub struct Plan<S = Op> {
    pub(crate) steps: Vec<S>,
}

impl<S> Plan<S> {
    /// A plan with nothing to do.
    pub fn new() -> Self {
        Self { steps: Vec::new() }
    }

    /// Adds a step at the end.
    pub fn push(&mut self, step: S) {
        self.steps.push(step);
    }

    /// The steps, in the order in which they were added.
    pub fn steps(&self) -> &[S] {
        &self.steps
    }

    /// The number of steps.
    pub fn len(&self) -> usize {
        self.steps.len()
    }

    /// Whether there is nothing to do.
    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }
}

impl<S: Step> Plan<S> {
    /// The dry run: a line for each step, in the order in which they would run one at a time.
    pub fn describe(&self) -> Result<Vec<String>, GraphError> {
        let graph = Graph::new(&self.steps)?;
        Ok(graph.order.iter().map(|&index| self.steps[index].describe()).collect())
    }

    /// A fingerprint of each step's action, [`Step::fingerprint`], id and dependencies, in order.
    ///
    /// People approve plans by this value, so it is the same in every run and every release.
    pub fn hash(&self) -> PlanHash {
        let mut hasher = Sha256::new();
        // With lengths in front, no two lists of fields give the same bytes.
        let mut field = |text: &str| {
            hasher.update((text.len() as u64).to_be_bytes());
            hasher.update(text);
        };
        for step in &self.steps {
            field(step.action().as_str());
            field(&step.fingerprint());
            field(step.id().map_or("", |id| id.as_str()));
            field(&step.dependencies().len().to_string());
            for id in step.dependencies() {
                field(id.as_str());
            }
        }
        let mut hash = [0; 16];
        hash.copy_from_slice(&hasher.finalize()[..16]);
        PlanHash(hash)
    }

    /// Each step, with the reason why `gate` would hold it, if there is one.
    pub fn preview(&self, gate: &Gate) -> Result<Vec<(&S, Option<Hold>)>, GraphError> {
        let holds = self.holds(&Graph::new(&self.steps)?, gate);
        Ok(self.steps.iter().zip(holds).collect())
    }

    pub(crate) fn holds(&self, graph: &Graph, gate: &Gate) -> Vec<Option<Hold>> {
        let approved = gate.approves(|| self.hash());
        let mut holds: Vec<Option<Hold>> = vec![None; self.steps.len()];
        for &index in &graph.order {
            holds[index] = gate.check(&self.steps[index], approved).or_else(|| {
                let &held = graph.dependencies[index]
                    .iter()
                    .find(|&&dependency| holds[dependency].is_some())?;
                self.steps[held].id().cloned().map(Hold::Dependency)
            });
        }
        holds
    }
}

impl<S> Default for Plan<S> {
    fn default() -> Self {
        Self::new()
    }
}

impl<S> FromIterator<S> for Plan<S> {
    fn from_iter<I: IntoIterator<Item = S>>(steps: I) -> Self {
        Self { steps: steps.into_iter().collect() }
    }
}

impl<S> Extend<S> for Plan<S> {
    fn extend<I: IntoIterator<Item = S>>(&mut self, steps: I) {
        self.steps.extend(steps);
    }
}

impl<S> IntoIterator for Plan<S> {
    type Item = S;
    type IntoIter = std::vec::IntoIter<S>;

    fn into_iter(self) -> Self::IntoIter {
        self.steps.into_iter()
    }
}
