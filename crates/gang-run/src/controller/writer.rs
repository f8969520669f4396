//! The thread that writes one stream, and so the only one that a blocked sink can block.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Instant;
use std::{io, thread};

use super::message::DriverMessage;
use super::mux::{MuxAction, OutputMux};
use super::output::{Output, Progress, Sink};
use crate::channel::ProtocolError;
use crate::input::Input;
use crate::limits::FOREVER;
use crate::mailbox::Mailbox;

/// Dropping it abandons what is not yet written. The thread ends when its write returns.
pub(super) struct OutputWriter(Arc<Shared>);

struct Shared {
    mux: Mutex<OutputMux>,
    changed: Condvar,
    moved: AtomicBool,
    abandoned: AtomicBool,
}

impl OutputWriter {
    /// `input` is rank 0's, and is given for stdout alone.
    pub(super) fn start(
        output: &Output,
        stream: usize,
        ranks: u32,
        window: u32,
        notice: Option<String>,
        input: Option<Input>,
        driver: Mailbox<DriverMessage>,
    ) -> io::Result<Self> {
        let has_terminal = input.as_ref().is_some_and(Input::has_terminal);
        let mux = OutputMux::new(ranks, window, Instant::now()).with_terminal(has_terminal);
        let mux = Mutex::new(mux);
        let (changed, moved, abandoned) = Default::default();
        let writer = Self(Arc::new(Shared { mux, changed, moved, abandoned }));
        let (shared, sink) = (writer.0.clone(), output.sinks[stream].clone());
        let labels = output.labels && ranks > 1;
        thread::Builder::new().name("gang-output".into()).spawn(move || {
            input.inspect(Input::notify_start);
            let (mut sink, mut has_begun) = (Some(&*sink), false);
            let mut write = |write: &dyn Fn(&mut Sink, Progress<'_>) -> io::Result<()>| {
                let is_first = !std::mem::replace(&mut has_begun, true);
                let write = |sink: &mut Sink, progress: Progress<'_>| {
                    if is_first {
                        sink.begin(labels, has_terminal)?;
                    }
                    write(sink, progress)
                };
                // After a failure the rest is discarded, so that no rank is left blocked on it.
                if let Some(Err(error)) = sink.map(|sink| shared.with_sink(sink, write)) {
                    tracing::debug!(stream, %error, "cannot write the output");
                    driver.post(DriverMessage::SinkFailed);
                    sink = None;
                }
            };
            if let Some(notice) = notice {
                write(&|sink, progress| sink.write_notice(&notice, progress));
            }
            while let Some(step) = shared.next_step() {
                if let MuxAction::Write { rank, room: bytes @ 1.., .. } = step {
                    driver.post(DriverMessage::Room { rank, stream, bytes });
                }
                write(&|sink, progress| match &step {
                    MuxAction::Write { rank: 0, bytes, .. } if has_terminal => {
                        sink.write_terminal(bytes, progress)
                    }
                    MuxAction::Write { rank, bytes, .. } if labels => {
                        sink.write_labelled(*rank, bytes, progress)
                    }
                    MuxAction::Write { bytes, .. } => sink.write_plain(bytes, progress),
                    _ => sink.break_line(progress),
                });
            }
            driver.post(DriverMessage::SinkFlushed);
        })?;
        Ok(writer)
    }

    pub(super) fn push(&self, rank: u32, bytes: &[u8], now: Instant) -> Result<(), ProtocolError> {
        self.0.mux().push(rank, bytes, now)?;
        self.0.changed.notify_one();
        Ok(())
    }

    /// Asks for [`DriverMessage::SinkFlushed`], once what was pushed is written.
    pub(super) fn close(&self) {
        self.0.mux().close();
        self.0.changed.notify_one();
    }

    /// Whether the sink has taken anything since the last call.
    pub(super) fn has_moved(&self) -> bool {
        self.0.moved.swap(false, Ordering::Relaxed)
    }
}

impl Drop for OutputWriter {
    fn drop(&mut self) {
        self.0.abandoned.store(true, Ordering::Relaxed);
        self.close();
    }
}

impl Shared {
    fn mux(&self) -> MutexGuard<'_, OutputMux> {
        self.mux.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn next_step(&self) -> Option<MuxAction> {
        let mut mux = self.mux();
        while !self.abandoned.load(Ordering::Relaxed) {
            match mux.next(Instant::now()) {
                MuxAction::Finished => break,
                MuxAction::Wait(timeout) => {
                    mux = self.changed.wait_timeout(mux, timeout.unwrap_or(FOREVER)).ok()?.0;
                }
                step => return Some(step),
            }
        }
        None
    }

    fn with_sink(
        &self,
        sink: &Mutex<Sink>,
        write: impl FnOnce(&mut Sink, Progress<'_>) -> io::Result<()>,
    ) -> io::Result<()> {
        let progress = |moved| {
            self.moved.fetch_or(moved, Ordering::Relaxed);
            !self.abandoned.load(Ordering::Relaxed)
        };
        let mut sink = sink.lock().unwrap_or_else(PoisonError::into_inner);
        let write = AssertUnwindSafe(|| write(&mut sink, &progress));
        // The writer is the caller's code, and its panic must not leave the gang waiting for ever.
        catch_unwind(write).unwrap_or_else(|_| Err(io::Error::other("the writer panicked")))
    }
}
