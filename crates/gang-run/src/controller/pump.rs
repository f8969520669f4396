//! The thread that writes one stream, and so the only one that a blocked sink can block.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Instant;
use std::{io, thread};

use super::Output;
use super::hub::Note;
use super::merge::{Merge, Step};
use super::output::Sink;
use crate::FOREVER;
use crate::channel::Violation;
use crate::mailbox::Mailbox;

/// Dropping it abandons what is not yet written. The thread ends when its write returns.
pub(super) struct Pump(Arc<Shared>);

struct Shared {
    merge: Mutex<Merge>,
    changed: Condvar,
    moved: AtomicBool,
    abandoned: AtomicBool,
}

impl Pump {
    pub(super) fn start(
        output: &Output,
        stream: usize,
        ranks: u32,
        window: u32,
        hub: Mailbox<Note>,
    ) -> io::Result<Self> {
        let merge = Mutex::new(Merge::new(ranks, window, Instant::now()));
        let (changed, moved, abandoned) = Default::default();
        let pump = Self(Arc::new(Shared { merge, changed, moved, abandoned }));
        let (shared, sink) = (pump.0.clone(), output.sinks[stream].clone());
        let labels = output.labels && ranks > 1;
        thread::Builder::new().name("gang-output".into()).spawn(move || {
            let mut sink = Some(&*sink);
            while let Some(step) = shared.next_step() {
                if let Step::Write { rank, room: bytes @ 1.., .. } = step {
                    hub.post(Note::Room { rank, stream, bytes });
                }
                // After a failure the rest is discarded, so that no rank is left blocked on it.
                if let Some(Err(error)) = sink.map(|sink| shared.write(sink, &step, labels)) {
                    tracing::debug!(stream, %error, "cannot write the output");
                    hub.post(Note::SinkFailed);
                    sink = None;
                }
            }
            hub.post(Note::SinkFlushed);
        })?;
        Ok(pump)
    }

    pub(super) fn push(&self, rank: u32, bytes: &[u8], now: Instant) -> Result<(), Violation> {
        self.0.merge().push(rank, bytes, now)?;
        self.0.changed.notify_one();
        Ok(())
    }

    /// Asks for [`Note::SinkFlushed`], once what was pushed is written.
    pub(super) fn close(&self) {
        self.0.merge().close();
        self.0.changed.notify_one();
    }

    /// Whether the sink has taken anything since the last call.
    pub(super) fn has_moved(&self) -> bool {
        self.0.moved.swap(false, Ordering::Relaxed)
    }
}

impl Drop for Pump {
    fn drop(&mut self) {
        self.0.abandoned.store(true, Ordering::Relaxed);
        self.close();
    }
}

impl Shared {
    fn merge(&self) -> MutexGuard<'_, Merge> {
        self.merge.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn next_step(&self) -> Option<Step> {
        let mut merge = self.merge();
        while !self.abandoned.load(Ordering::Relaxed) {
            match merge.next(Instant::now()) {
                Step::Finished => break,
                Step::Wait(timeout) => {
                    merge = self.changed.wait_timeout(merge, timeout.unwrap_or(FOREVER)).ok()?.0;
                }
                step => return Some(step),
            }
        }
        None
    }

    fn write(&self, sink: &Mutex<Sink>, step: &Step, labels: bool) -> io::Result<()> {
        let progress = |moved| {
            self.moved.fetch_or(moved, Ordering::Relaxed);
            !self.abandoned.load(Ordering::Relaxed)
        };
        let mut sink = sink.lock().unwrap_or_else(PoisonError::into_inner);
        let write = AssertUnwindSafe(|| match step {
            Step::Write { rank, bytes, .. } if labels => {
                sink.write_labelled(*rank, bytes, &progress)
            }
            Step::Write { bytes, .. } => sink.write_plain(bytes, &progress),
            _ => sink.break_line(&progress),
        });
        // The writer is the caller's code, and its panic must not leave the gang waiting for ever.
        catch_unwind(write).unwrap_or_else(|_| Err(io::Error::other("the writer panicked")))
    }
}
