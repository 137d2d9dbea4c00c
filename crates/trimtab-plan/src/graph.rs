//! Dependencies between steps, by index. Everything here takes O((steps + edges) log steps).

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, HashMap},
};

use crate::{Step, StepId};

/// Why a plan's steps cannot be put in order. Such a plan runs nothing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum GraphError {
    /// Two steps have one id.
    #[error("the steps {first:?} and {second:?} both have the id {id}")]
    DuplicateId {
        /// The id.
        id: StepId,
        /// The earlier step, described.
        first: String,
        /// The later step, described.
        second: String,
    },
    /// A step depends on an id that no step has.
    #[error("the step {step:?} depends on {dependency}, which is not in the plan")]
    UnknownDependency {
        /// The step, described.
        step: String,
        /// The id that it names.
        dependency: StepId,
    },
    /// Each of these steps depends on the next, and the last on the first.
    #[error("these steps depend on each other in a cycle: {}", join(.0))]
    Cycle(Vec<StepId>),
}

fn join(ids: &[StepId]) -> String {
    ids.iter().map(StepId::as_str).collect::<Vec<_>>().join(", ")
}

/// The nodes that depend on each node. `dependencies[n]` are the nodes that the nth depends on.
pub fn reversed(dependencies: &[Vec<usize>]) -> Vec<Vec<usize>> {
    let mut dependents = vec![Vec::new(); dependencies.len()];
    for (node, own) in dependencies.iter().enumerate() {
        own.iter().for_each(|dependency| dependents[*dependency].push(node));
    }
    dependents
}

/// The nodes, each after those that it depends on, and otherwise in their given order. An error is a
/// cycle, in which each node depends on the next.
pub fn order(dependencies: &[Vec<usize>]) -> Result<Vec<usize>, Vec<usize>> {
    Graph::sorted(dependencies.to_vec()).map(|graph| graph.order)
}

/// A graph that is known to have no cycle.
pub(crate) struct Graph {
    pub(crate) dependencies: Vec<Vec<usize>>,
    dependents: Vec<Vec<usize>>,
    /// Dependencies first, and insertion order among the steps that are ready.
    pub(crate) order: Vec<usize>,
}

impl Graph {
    pub(crate) fn new(steps: &[impl Step]) -> Result<Self, GraphError> {
        let mut by_id = HashMap::new();
        for (index, step) in steps.iter().enumerate() {
            if let Some(id) = step.id()
                && let Some(first) = by_id.insert(id, index)
            {
                let first = steps[first].describe();
                let second = step.describe();
                return Err(GraphError::DuplicateId { id: id.clone(), first, second });
            }
        }

        let mut dependencies = vec![Vec::new(); steps.len()];
        for (index, step) in steps.iter().enumerate() {
            for id in step.dependencies() {
                let &dependency = by_id.get(id).ok_or_else(|| GraphError::UnknownDependency {
                    step: step.describe(),
                    dependency: id.clone(),
                })?;
                dependencies[index].push(dependency);
            }
        }

        Self::sorted(dependencies).map_err(|cycle| {
            GraphError::Cycle(
                cycle.into_iter().filter_map(|index| steps[index].id().cloned()).collect(),
            )
        })
    }

    /// An error is a cycle, in which each node depends on the next.
    fn sorted(dependencies: Vec<Vec<usize>>) -> Result<Self, Vec<usize>> {
        let graph = Self { dependents: reversed(&dependencies), dependencies, order: Vec::new() };
        let mut frontier = graph.frontier();
        let mut order = Vec::with_capacity(graph.dependencies.len());
        while let Some(index) = frontier.next() {
            order.push(index);
            frontier.finish(index);
        }
        match frontier.cycle() {
            Some(cycle) => Err(cycle),
            None => Ok(Self { order, ..graph }),
        }
    }

    pub(crate) fn frontier(&self) -> Frontier<'_> {
        let unmet: Vec<_> = self.dependencies.iter().map(Vec::len).collect();
        let ready = (0..unmet.len()).filter(|&index| unmet[index] == 0).map(Reverse).collect();
        Frontier { graph: self, unmet, ready }
    }
}

/// The steps whose dependencies have all finished.
pub(crate) struct Frontier<'a> {
    graph: &'a Graph,
    unmet: Vec<usize>,
    ready: BinaryHeap<Reverse<usize>>,
}

impl Frontier<'_> {
    pub(crate) fn next(&mut self) -> Option<usize> {
        self.ready.pop().map(|Reverse(index)| index)
    }

    pub(crate) fn finish(&mut self, index: usize) {
        for &dependent in &self.graph.dependents[index] {
            self.unmet[dependent] -= 1;
            if self.unmet[dependent] == 0 {
                self.ready.push(Reverse(dependent));
            }
        }
    }

    /// Once nothing is ready, each step that is left waits for another that is left, so following
    /// those edges must come round. Steps that merely lead into the cycle are not part of it.
    fn cycle(&self) -> Option<Vec<usize>> {
        let mut at = self.unmet.iter().position(|&unmet| unmet > 0)?;
        let mut path = Vec::new();
        let mut position = HashMap::new();
        loop {
            if let Some(start) = position.insert(at, path.len()) {
                return Some(path.split_off(start));
            }
            path.push(at);
            at = *self.graph.dependencies[at].iter().find(|&&next| self.unmet[next] > 0)?;
        }
    }
}
