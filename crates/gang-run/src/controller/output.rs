//! Where the ranks' output goes, and how it is labelled.

use std::borrow::Cow;
use std::io::{self, ErrorKind, Write};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;
use std::{fmt, thread};

use bounded_command::Stream;

/// A pipe never interleaves a write of this size with another, so lines that arrived whole stay so
/// even when stdout and stderr are one pipe.
const PIPE_BUF: usize = 4096;
/// A slow sink shows progress at least this often.
const PIECE: usize = 64 << 10;

/// The destination of a gang's stdout and stderr.
///
/// Each stream is written by a thread of its own, and flushed after every write. Clones share the
/// writers, so a later gang can continue the output of an earlier one.
///
/// ```
/// use gang_run::{Output, Stream};
///
/// let terminal = Output::new(std::io::stdout(), std::io::stderr());
/// let (sender, errors) = std::sync::mpsc::channel();
/// let collected = Output::from_fn(move |stream, bytes| match stream {
///     Stream::Stderr => sender.send(bytes.to_vec()).map_err(std::io::Error::other),
///     _ => Ok(()),
/// });
/// let unlabelled = collected.labels(false);
/// ```
#[derive(Clone)]
pub struct Output {
    pub(super) sinks: [Arc<Mutex<Sink>>; 2],
    pub(super) labels: bool,
}

/// Says what the next bytes of a stream are, where its labels cannot. See [`Output::on_mark`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OutputMark {
    /// The first output of newly started ranks follows.
    #[non_exhaustive]
    Begin {
        /// Whether each of their lines starts with a label.
        labelled: bool,
    },
    /// No rank wrote the next bytes, the last of which is a newline. They end a line that a rank
    /// left open, or announce a restart.
    #[non_exhaustive]
    Added {
        /// The number of bytes.
        count: usize,
    },
}

impl Output {
    /// Sends every rank's stdout to one writer, and its stderr to the other. A writer that blocks
    /// holds the ranks back. One that fails ends the gang with
    /// [`Outcome::OutputClosed`](crate::Outcome::OutputClosed).
    #[must_use]
    pub fn new(stdout: impl Write + Send + 'static, stderr: impl Write + Send + 'static) -> Self {
        let sink = |writer: Box<dyn Write + Send>| {
            Arc::new(Mutex::new(Sink {
                writer,
                open_line: None,
                ends_mid_line: false,
                has_terminal: false,
                on_mark: Box::new(|_| Ok(())),
            }))
        };
        Self { sinks: [sink(Box::new(stdout)), sink(Box::new(stderr))], labels: true }
    }

    /// Like [`new`](Self::new), but passes both streams to one function, one call at a time.
    #[must_use]
    pub fn from_fn(sink: impl FnMut(Stream, &[u8]) -> io::Result<()> + Send + 'static) -> Self {
        let sink = Arc::new(Mutex::new(sink));
        Self::new(Tagged(Stream::Stdout, sink.clone()), Tagged(Stream::Stderr, sink))
    }

    /// Sets whether each line starts with `[RANK] ` when there are several ranks. The default is
    /// `true`. Without labels, no byte is added.
    #[must_use]
    pub fn labels(mut self, labels: bool) -> Self {
        self.labels = labels;
        self
    }

    /// Calls `on_mark` just before the bytes that a mark describes are written to `stream`. With
    /// the marks and the labels, a reader can recover each rank's exact bytes. An error counts as
    /// a failure of the stream's writer.
    #[must_use]
    pub fn on_mark(
        self,
        stream: Stream,
        on_mark: impl FnMut(OutputMark) -> io::Result<()> + Send + 'static,
    ) -> Self {
        let sink = &self.sinks[usize::from(stream == Stream::Stderr)];
        sink.lock().unwrap_or_else(PoisonError::into_inner).on_mark = Box::new(on_mark);
        self
    }

    /// Returns the setting of [`labels`](Self::labels), for a gang on another host.
    #[doc(hidden)]
    #[must_use]
    pub fn has_labels(&self) -> bool {
        self.labels
    }

    /// Writes output that a gang on another host has already labelled.
    #[doc(hidden)]
    pub fn write_unchanged(&self, stream: Stream, bytes: &[u8]) -> io::Result<()> {
        let sink = &self.sinks[usize::from(stream == Stream::Stderr)];
        sink.lock().unwrap_or_else(PoisonError::into_inner).put_unchanged(bytes, &|_| true)
    }
}

impl fmt::Debug for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Output").field("labels", &self.labels).finish_non_exhaustive()
    }
}

struct Tagged<F>(Stream, Arc<Mutex<F>>);

impl<F: FnMut(Stream, &[u8]) -> io::Result<()>> Write for Tagged<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut sink = self.1.lock().map_err(|_| io::Error::other("the sink has panicked"))?;
        sink(self.0, bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(super) struct Sink {
    writer: Box<dyn Write + Send>,
    /// The rank under whose label the last line stands, if that line has no end yet.
    open_line: Option<u32>,
    ends_mid_line: bool,
    /// Rank 0's terminal writes to this stream, so a bare newline may not return to the margin.
    has_terminal: bool,
    on_mark: Box<dyn FnMut(OutputMark) -> io::Result<()> + Send>,
}

/// Called after each write, with whether it succeeded. Returns `false` to abandon the rest.
pub(super) type Progress<'a> = &'a dyn Fn(bool) -> bool;

impl Sink {
    pub(super) fn begin(&mut self, labelled: bool, has_terminal: bool) -> io::Result<()> {
        self.has_terminal = has_terminal;
        (self.on_mark)(OutputMark::Begin { labelled })
    }

    /// Writes a message of our own, on a line of its own.
    pub(super) fn write_notice(&mut self, line: &str, progress: Progress<'_>) -> io::Result<()> {
        self.open_line = None;
        let line_break = if self.ends_mid_line { "\n" } else { "" };
        self.add([line_break, line].concat().as_bytes(), progress)
    }

    pub(super) fn write_plain(&mut self, bytes: &[u8], progress: Progress<'_>) -> io::Result<()> {
        bytes.chunks(PIECE).try_for_each(|piece| self.put(piece, progress))
    }

    /// Writes what rank 0's terminal shows, unchanged.
    pub(super) fn write_terminal(
        &mut self,
        bytes: &[u8],
        progress: Progress<'_>,
    ) -> io::Result<()> {
        if self.open_line != Some(0) {
            self.break_line(progress)?;
        }
        self.open_line = (!bytes.ends_with(b"\n")).then_some(0);
        bytes.chunks(PIECE).try_for_each(|piece| self.put_unchanged(piece, progress))
    }

    pub(super) fn write_labelled(
        &mut self,
        rank: u32,
        mut bytes: &[u8],
        progress: Progress<'_>,
    ) -> io::Result<()> {
        let label = format!("[{rank}] ");
        let mut batch = Vec::with_capacity(PIPE_BUF);
        if self.open_line != Some(rank) {
            self.break_line(progress)?;
        }
        while !bytes.is_empty() {
            let end = memchr::memchr(b'\n', bytes).map_or(bytes.len(), |newline| newline + 1);
            let (line, rest) = bytes.split_at(end);
            if batch.len() + label.len() + line.len() > PIPE_BUF {
                self.write_plain(&batch, progress)?;
                batch.clear();
            }
            if self.open_line.is_none() {
                batch.extend_from_slice(label.as_bytes());
            }
            batch.extend_from_slice(line);
            self.open_line = (!line.ends_with(b"\n")).then_some(rank);
            bytes = rest;
        }
        self.write_plain(&batch, progress)
    }

    /// Ends a labelled line that is open.
    pub(super) fn break_line(&mut self, progress: Progress<'_>) -> io::Result<()> {
        self.open_line.take().map_or(Ok(()), |_| self.add(b"\n", progress))
    }

    fn add(&mut self, bytes: &[u8], progress: Progress<'_>) -> io::Result<()> {
        let bytes = self.with_line_ends(bytes);
        (self.on_mark)(OutputMark::Added { count: bytes.len() })?;
        self.put_unchanged(&bytes, progress)
    }

    fn with_line_ends<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        if !self.has_terminal {
            return bytes.into();
        }
        Vec::from_iter(bytes.split(|&byte| byte == b'\n')).join(&b"\r\n"[..]).into()
    }

    fn put(&mut self, bytes: &[u8], progress: Progress<'_>) -> io::Result<()> {
        self.put_unchanged(&self.with_line_ends(bytes), progress)
    }

    fn put_unchanged(&mut self, mut bytes: &[u8], progress: Progress<'_>) -> io::Result<()> {
        self.ends_mid_line = !bytes.ends_with(b"\n");
        loop {
            let flushing = bytes.is_empty();
            let result =
                if flushing { self.writer.flush().map(|()| 0) } else { self.writer.write(bytes) };
            if !progress(result.is_ok()) {
                return Err(ErrorKind::TimedOut.into());
            }
            match result {
                Ok(_) if flushing => return Ok(()),
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Ok(written) => bytes = bytes.get(written..).unwrap_or_default(),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                // Another program that shares the terminal or pipe has made it non-blocking.
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    thread::sleep(Duration::from_millis(1));
                }
                Err(error) => return Err(error),
            }
        }
    }
}
