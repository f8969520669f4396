//! A command's standard input: a bounded queue from the caller to whatever sends it to the node.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::{fmt, mem};

use crate::terminal::{Terminal, WindowSize};

/// How many bytes may wait before a writer blocks.
const CAPACITY: usize = 256 << 10;

/// The standard input of one command, which may be a pseudo-terminal. In a gang, rank 0 gets it.
///
/// Each constructor also returns the [`InputWriter`] that feeds it. Bytes arrive once and in order,
/// even if a worker has to reconnect. Clones share the same input.
///
/// ```
/// use gang_run::{Input, InputMessage, Terminal, WindowSize};
/// use std::io::Write;
///
/// let (input, mut writer) = Input::terminal(Terminal::new(WindowSize::new(24, 80)).term("xterm"));
/// writer.write_all(b"stty size\n")?;
/// writer.send(InputMessage::Resize(WindowSize::new(50, 132)))?;
/// writer.send(InputMessage::End)?;
/// assert!(writer.write_all(b"too late").is_err());
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone)]
#[doc(alias = "stdin", alias = "pty", alias = "tty")]
pub struct Input(Arc<CloseOnDrop>);

/// Feeds an [`Input`], through [`Write`] or with [messages](Self::send).
///
/// Clones feed the same input, and dropping the last one ends it.
#[derive(Clone)]
pub struct InputWriter(Arc<EndOnDrop>);

/// What an [`InputWriter`] can send.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum InputMessage {
    /// More input. A terminal takes it as typed, so the byte 3 is Ctrl-C.
    Bytes(Vec<u8>),
    /// The end of the input. A terminal gets it as Ctrl-D, and can still be resized.
    End,
    /// The window has a new size. It has no effect without a terminal.
    Resize(WindowSize),
}

struct CloseOnDrop(Arc<Shared>);
struct EndOnDrop(Arc<Shared>);

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    has_room: Condvar,
}

#[derive(Default)]
struct Queue {
    bytes: VecDeque<u8>,
    is_read_only: bool,
    has_ended: bool,
    is_closed: bool,
    /// It has the latest size.
    terminal: Option<Terminal>,
    on_start: Option<Box<dyn FnOnce() + Send>>,
    on_change: Option<Box<dyn Fn() + Send>>,
}

impl Input {
    /// Creates an input that the command reads from a pipe. Every byte arrives unchanged.
    #[must_use]
    pub fn pipe() -> (Self, InputWriter) {
        Self::with_queue(Queue::default())
    }

    /// Creates an input that the command reads from a pseudo-terminal.
    ///
    /// That terminal is also the command's stdout, its stderr and its controlling terminal. So all
    /// that the command prints arrives as stdout, without labels, and its lines end in `\r\n`.
    #[must_use]
    pub fn terminal(terminal: Terminal) -> (Self, InputWriter) {
        Self::with_queue(Queue { terminal: Some(terminal), ..Queue::default() })
    }

    /// Creates a [terminal](Self::terminal) on which nothing is typed. The writer can only resize
    /// it. Unlike other inputs, it can serve a command that is started again.
    #[must_use]
    pub fn read_only_terminal(terminal: Terminal) -> (Self, InputWriter) {
        let terminal = Some(terminal);
        Self::with_queue(Queue {
            terminal,
            is_read_only: true,
            has_ended: true,
            ..Queue::default()
        })
    }

    fn with_queue(queue: Queue) -> (Self, InputWriter) {
        let shared = Arc::new(Shared { queue: Mutex::new(queue), has_room: Condvar::new() });
        (Self(Arc::new(CloseOnDrop(shared.clone()))), InputWriter(Arc::new(EndOnDrop(shared))))
    }

    /// Calls `on_start` once, on any thread, when the command starts. The command's stdout waits
    /// until it returns, so this is the moment to put a local terminal into raw mode.
    #[must_use]
    pub fn on_start(self, on_start: impl FnOnce() + Send + 'static) -> Self {
        self.shared().lock().on_start = Some(Box::new(on_start));
        self
    }

    /// Returns `true` if this is a [`read_only_terminal`](Self::read_only_terminal).
    #[must_use]
    pub fn is_read_only(&self) -> bool {
        self.shared().lock().is_read_only
    }

    /// Discards what has not been sent, and makes the writers fail with
    /// [`ErrorKind::BrokenPipe`]. Dropping the last clone does the same.
    pub fn close(&self) {
        self.shared().close();
    }

    /// Returns `true` once the input has been [closed](Self::close).
    #[must_use]
    pub fn is_closed(&self) -> bool {
        self.shared().lock().is_closed
    }

    pub(crate) fn has_terminal(&self) -> bool {
        self.shared().lock().terminal.is_some()
    }

    /// Returns the terminal with its latest size, for a command on another host.
    #[doc(hidden)]
    #[must_use]
    pub fn current_terminal(&self) -> Option<Terminal> {
        self.shared().lock().terminal.clone()
    }

    #[doc(hidden)]
    pub fn notify_start(&self) {
        let on_start = self.shared().lock().on_start.take();
        // It is the caller's code, and its panic must not leave the output unwritten.
        on_start.map(|call| catch_unwind(AssertUnwindSafe(call)));
    }

    /// Starts to read for a new command. `on_change` is called when there may be a new message.
    #[doc(hidden)]
    pub fn reader(&self, on_change: impl Fn() + Send + 'static) -> InputReader {
        let mut queue = self.shared().lock();
        queue.on_change = Some(Box::new(on_change));
        InputReader { input: self.clone(), terminal: queue.terminal.clone(), has_ended: false }
    }

    fn shared(&self) -> &Shared {
        &self.0.0
    }
}

impl InputWriter {
    /// Sends one message. [`InputMessage::Bytes`] blocks while 256 KiB are waiting to be sent, and
    /// the other messages never block.
    ///
    /// # Errors
    /// Returns [`ErrorKind::BrokenPipe`] once the input is [closed](Input::close), and for bytes
    /// that come after its end.
    pub fn send(&self, message: InputMessage) -> io::Result<()> {
        let shared = &self.0.0;
        match message {
            InputMessage::Bytes(bytes) => self.clone().write_all(&bytes),
            InputMessage::End => shared.end(),
            InputMessage::Resize(size) => shared.change(shared.lock(), |queue| {
                queue.terminal.iter_mut().for_each(|terminal| terminal.size = size);
            }),
        }
    }
}

impl Write for InputWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let shared = &self.0.0;
        let is_full = |queue: &mut Queue| queue.bytes.len() == CAPACITY && !queue.has_ended;
        let queue = shared.has_room.wait_while(shared.lock(), is_full);
        let queue = queue.unwrap_or_else(PoisonError::into_inner);
        if queue.has_ended {
            return Err(ErrorKind::BrokenPipe.into());
        }
        let count = bytes.len().min(CAPACITY - queue.bytes.len());
        shared.change(queue, |queue| queue.bytes.extend(&bytes[..count])).map(|()| count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn change(
        &self,
        mut queue: MutexGuard<'_, Queue>,
        change: impl FnOnce(&mut Queue),
    ) -> io::Result<()> {
        if queue.is_closed {
            return Err(ErrorKind::BrokenPipe.into());
        }
        change(&mut queue);
        queue.on_change.iter().for_each(|notify| notify());
        self.has_room.notify_all();
        Ok(())
    }

    fn end(&self) -> io::Result<()> {
        self.change(self.lock(), |queue| queue.has_ended = true)
    }

    fn close(&self) {
        let mut queue = self.lock();
        // The callback may own a writer, whose drop takes the lock.
        let _on_start = queue.on_start.take();
        let _ =
            self.change(queue, |queue| (queue.is_closed, queue.bytes) = (true, VecDeque::new()));
    }
}

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl Drop for EndOnDrop {
    fn drop(&mut self) {
        let _ = self.0.end();
    }
}

impl fmt::Debug for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Input").field("has_terminal", &self.has_terminal()).finish_non_exhaustive()
    }
}

impl fmt::Debug for InputWriter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InputWriter").finish_non_exhaustive()
    }
}

/// Takes an input's messages for one command.
#[derive(Debug)]
#[doc(hidden)]
pub struct InputReader {
    input: Input,
    /// The terminal as the command last heard of it.
    pub(crate) terminal: Option<Terminal>,
    has_ended: bool,
}

impl InputReader {
    /// Returns the next message, with at most `max_bytes`. It never blocks.
    pub fn next(&mut self, max_bytes: usize) -> Option<InputMessage> {
        let shared = self.input.shared();
        let mut queue = shared.lock();
        let count = queue.bytes.len().min(max_bytes);
        if queue.is_closed {
            // The command must not take an input that was cut short for a whole one.
            None
        } else if queue.terminal != self.terminal {
            self.terminal.clone_from(&queue.terminal);
            self.terminal.as_ref().map(|terminal| InputMessage::Resize(terminal.size))
        } else if count > 0 {
            let mut bytes = vec![0; count];
            io::Read::read_exact(&mut queue.bytes, &mut bytes).ok()?;
            shared.has_room.notify_all();
            Some(InputMessage::Bytes(bytes))
        } else {
            let is_at_end = queue.has_ended && queue.bytes.is_empty();
            (is_at_end && !mem::replace(&mut self.has_ended, true)).then_some(InputMessage::End)
        }
    }

    pub fn is_closed(&self) -> bool {
        self.input.is_closed()
    }
}

#[cfg(test)]
mod tests {
    use std::{iter, thread};

    use super::*;

    #[test]
    fn a_resize_overtakes_waiting_bytes_and_the_end_follows_them() {
        let (input, mut writer) = Input::terminal(Terminal::default());
        let mut reader = input.reader(|| {});
        let resize = InputMessage::Resize(WindowSize::new(1, 2));
        writer.write_all(b"abc").unwrap();
        writer.send(resize.clone()).unwrap();
        drop(writer);
        assert_eq!([reader.next(0), reader.next(0)], [Some(resize), None]);
        let bytes = |text: &str| InputMessage::Bytes(text.into());
        let rest: Vec<_> = iter::from_fn(|| reader.next(2)).collect();
        assert_eq!(rest, [bytes("ab"), bytes("c"), InputMessage::End]);
    }

    #[test]
    fn closing_frees_a_blocked_writer_and_is_not_an_end() {
        let (input, mut writer) = Input::pipe();
        let mut reader = input.reader(|| {});
        assert_eq!(writer.write(&vec![0; 2 * CAPACITY]).unwrap(), CAPACITY);
        let blocked = thread::spawn(move || writer.write_all(b"more"));
        input.close();
        assert_eq!(blocked.join().unwrap().unwrap_err().kind(), ErrorKind::BrokenPipe);
        assert_eq!(reader.next(1), None);
    }

    #[test]
    fn an_unused_callback_that_owns_the_writer_is_dropped_with_the_input() {
        let (input, writer) = Input::pipe();
        let (sender, dropped) = std::sync::mpsc::channel::<()>();
        drop(input.on_start(move || drop((writer, sender))));
        assert!(dropped.recv().is_err());
    }
}
