//! Orders of releases. `needs[n]` are the indexes of those that must come before the nth.

use futures::{StreamExt, future::join_all, stream::FuturesUnordered};
use tokio::sync::Semaphore;
pub(crate) use trimtab_plan::graph::{order, reversed};

/// The releases that are under way at once, most of which only wait.
const UNDER_WAY: usize = 256;
/// The releases that are read or checked at once, so that their requests do not time out in the queue.
pub(crate) const BUSY: usize = 32;

/// The results of work on releases that has no order.
pub(crate) async fn each<T>(work: impl IntoIterator<Item = impl Future<Output = T>>) -> Vec<T> {
    let turns = &Semaphore::new(BUSY);
    let in_turn = |work| async move {
        let _turn = turns.acquire().await;
        work.await
    };
    join_all(work.into_iter().map(Box::pin).map(in_turn)).await
}

/// Starts the work on each once that on its needs has ended, and gives it their results. There must be
/// no cycle.
pub(crate) async fn run<T, Work: Future<Output = T>>(
    needs: &[Vec<usize>],
    work: impl Fn(usize, Vec<&T>) -> Work,
) -> Vec<T> {
    let (dependents, mut waits) = (reversed(needs), Vec::from_iter(needs.iter().map(Vec::len)));
    let mut results = Vec::from_iter(needs.iter().map(|_| None));
    let mut free = Vec::from_iter((0..needs.len()).filter(|at| waits[*at] == 0));
    let mut running = FuturesUnordered::new();
    loop {
        for at in free.drain(..free.len().min(UNDER_WAY - running.len())) {
            let work = Box::pin(work(
                at,
                needs[at].iter().filter_map(|need| results[*need].as_ref()).collect(),
            ));
            running.push(async move { (at, work.await) });
        }
        let Some((at, result)) = running.next().await else { break };
        results[at] = Some(result);
        for &dependent in &dependents[at] {
            waits[dependent] -= 1;
            free.extend((waits[dependent] == 0).then_some(dependent));
        }
    }
    results.into_iter().flatten().collect()
}
