//! Spreads a large batch of work on the disk over a few short-lived threads.

use std::sync::{Mutex, PoisonError};
use std::thread;

/// How many items a thread takes at a time.
const CHUNK: usize = 8;

/// Calls `work` on each item, on at most `threads` threads, of which the caller's is one.
pub(crate) fn for_each<T: Send>(items: &mut [T], threads: usize, work: impl Fn(&mut T) + Sync) {
    let extra_threads = threads.min(items.len().div_ceil(CHUNK)).saturating_sub(1);
    let chunks = Mutex::new(items.chunks_mut(CHUNK));
    let next_chunk = || chunks.lock().unwrap_or_else(PoisonError::into_inner).next();
    let tracer = tracing::dispatcher::get_default(Clone::clone);
    let drain = || {
        let all = || std::iter::from_fn(next_chunk).flatten().for_each(&work);
        tracing::dispatcher::with_default(&tracer, all);
    };
    thread::scope(|scope| {
        for _ in 0..extra_threads {
            // A thread that cannot be started leaves its share to the others.
            let _ = thread::Builder::new().name("reconciler-io".into()).spawn_scoped(scope, drain);
        }
        drain();
    });
}

/// Does the same for work that can fail. It works on every item, and returns the first error.
pub(crate) fn try_for_each<T: Sync, E: Send>(
    items: &[T],
    threads: usize,
    work: impl Fn(&T) -> Result<(), E> + Sync,
) -> Result<(), E> {
    let mut results = Vec::from_iter(items.iter().map(|item| (item, Ok(()))));
    for_each(&mut results, threads, |(item, result)| *result = work(item));
    results.into_iter().try_for_each(|(_, result)| result)
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_item_is_worked_on_once() {
        for (count, threads) in [(0, 4), (1, 4), (100, 0), (100, 1), (1001, 16)] {
            let mut items = vec![0; count];
            super::for_each(&mut items, threads, |item| *item += 1);
            assert_eq!(items, vec![1; count]);
        }
    }

    #[test]
    fn the_error_is_that_of_the_first_item_that_failed() {
        let items = Vec::from_iter(0..100);
        let fail_from =
            |first| super::try_for_each(&items, 4, |&it| if it < first { Ok(()) } else { Err(it) });
        assert_eq!([fail_from(37), fail_from(100)], [Err(37), Ok(())]);
    }
}
