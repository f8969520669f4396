//! Decides whose bytes go next on a stream that many ranks share. It is told the time, and does no
//! I/O.
//!
//! Ranks take turns at the ends of lines. A rank whose line is open keeps the stream while it goes
//! on writing, so a line of any length comes out whole in bounded memory. The other ranks are
//! blocked meanwhile, and that rank may be waiting for one of them. So if it stalls or takes too
//! long while they wait, its line is broken.
//!
//! A terminal's output is not made of lines, and its echo must not wait. So if rank 0 has a terminal,
//! its bytes are never held, and no rank keeps the stream.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::channel::ProtocolError;

/// How long a partial line waits for its end before it is shown.
const HOLD: Duration = Duration::from_millis(50);
/// How far the rank with the open line may fall behind [`MIN_RATE`].
const STALL: Duration = Duration::from_secs(2);
/// In bytes a second. A progress bar is slower, and a long line is faster.
const MIN_RATE: f64 = 32.0 * 1024.0;
/// How much one line may cost the ranks that wait for it.
const MAX_LINE_TIME: Duration = Duration::from_secs(60);
const MAX_LINE_BYTES: usize = 1 << 30;

#[derive(Debug, PartialEq)]
pub(crate) enum MuxAction {
    /// Write the bytes, and then let the rank send `room` more.
    Write {
        rank: u32,
        bytes: Vec<u8>,
        room: u32,
    },
    /// The open line gets no more for now.
    BreakLine,
    /// Ask again when more arrives, or after this long.
    Wait(Option<Duration>),
    Finished,
}

pub(crate) struct OutputMux {
    queues: Vec<Queue>,
    /// The ranks that have bytes, in turn. The rank with the open line is not among them.
    waiting: VecDeque<u32>,
    open_line: Option<OpenLine>,
    window: usize,
    closed: bool,
    has_terminal: bool,
}

#[derive(Clone)]
struct Queue {
    bytes: Vec<u8>,
    /// When the first of the bytes came, and when the last.
    oldest: Instant,
    newest: Instant,
    /// Bytes that were taken, for which the rank has not been given room.
    owed: usize,
    ended: bool,
}

struct OpenLine {
    rank: u32,
    lag: Duration,
    idle_since: Option<Instant>,
    delay_caused: (Duration, usize),
}

impl OutputMux {
    /// Each rank may have `window` bytes waiting.
    pub(crate) fn new(ranks: u32, window: u32, now: Instant) -> Self {
        let queue = Queue { bytes: Vec::new(), oldest: now, newest: now, owed: 0, ended: false };
        let (queues, window) = (vec![queue; ranks as usize], window as usize);
        let waiting = VecDeque::new();
        Self { queues, waiting, open_line: None, window, closed: false, has_terminal: false }
    }

    pub(crate) fn with_terminal(self, has_terminal: bool) -> Self {
        Self { has_terminal, ..self }
    }

    /// Takes a rank's next bytes. None at all means that its stream has ended.
    pub(crate) fn push(
        &mut self,
        rank: u32,
        bytes: &[u8],
        now: Instant,
    ) -> Result<(), ProtocolError> {
        let queue = self.queues.get_mut(rank as usize).ok_or(ProtocolError::Malformed)?;
        if queue.bytes.len() + queue.owed + bytes.len() > self.window {
            return Err(ProtocolError::Malformed);
        } else if bytes.is_empty() || self.closed {
            queue.ended = true;
            return Ok(());
        }
        if queue.bytes.is_empty() {
            queue.oldest = now;
            if self.open_line.as_ref().is_none_or(|open_line| open_line.rank != rank) {
                self.waiting.push_back(rank);
            }
        }
        queue.newest = now;
        if queue.bytes.capacity() < queue.bytes.len() + bytes.len() {
            // Doubling could overshoot the window, and with it the controller's budget.
            let wanted = (2 * queue.bytes.len() + bytes.len()).min(self.window);
            queue.bytes.reserve_exact(wanted - queue.bytes.len());
        }
        queue.bytes.extend_from_slice(bytes);
        Ok(())
    }

    /// Ends every rank's stream.
    pub(crate) fn close(&mut self) {
        self.closed = true;
        self.queues.iter_mut().for_each(|queue| queue.ended = true);
    }

    pub(crate) fn next(&mut self, now: Instant) -> MuxAction {
        match self.open_line.take() {
            Some(open_line) => self.continue_line(open_line, now),
            None => self.next_turn(now),
        }
    }

    fn continue_line(&mut self, mut open_line: OpenLine, now: Instant) -> MuxAction {
        let (rank, contested) = (open_line.rank, !self.waiting.is_empty());
        let idle = open_line.idle_since.take().map_or(Duration::ZERO, |since| now - since);
        open_line.lag = STALL.min(open_line.lag + idle);
        open_line.delay_caused = if contested {
            (open_line.delay_caused.0 + idle.min(STALL), open_line.delay_caused.1)
        } else {
            Default::default()
        };
        let queue = &self.queues[rank as usize];

        if queue.bytes.is_empty() {
            if queue.ended || (contested && open_line.lag >= STALL) {
                return MuxAction::BreakLine;
            }
            let timeout = contested.then(|| STALL - open_line.lag);
            self.open_line = Some(OpenLine { idle_since: Some(now), ..open_line });
            return MuxAction::Wait(timeout);
        } else if let Some(end) = memchr::memchr(b'\n', &queue.bytes) {
            return self.take(rank, end + 1);
        } else if open_line.delay_caused.0 >= MAX_LINE_TIME
            || open_line.delay_caused.1 >= MAX_LINE_BYTES
        {
            self.waiting.push_back(rank);
            return MuxAction::BreakLine;
        }
        let count = queue.bytes.len();
        open_line.lag =
            open_line.lag.saturating_sub(Duration::from_secs_f64(count as f64 / MIN_RATE));
        open_line.delay_caused.1 += count;
        self.open_line = Some(open_line);
        self.take(rank, count)
    }

    fn next_turn(&mut self, now: Instant) -> MuxAction {
        for _ in 0..self.waiting.len() {
            let Some(rank) = self.waiting.pop_front() else { break };
            let queue = &self.queues[rank as usize];
            let (count, age) = (queue.bytes.len(), now - queue.oldest);
            let held_back = count >= self.window / 2;
            if self.queues.len() == 1 || self.has_terminal && rank == 0 {
                return self.take(rank, count);
            } else if let Some(end) = memchr::memrchr(b'\n', &queue.bytes) {
                return self.take(rank, end + 1);
            } else if held_back || queue.ended || age >= HOLD {
                // Time in the queue counts against the line, or a thousand prompts would take a
                // thousand stalls to show.
                let lag = if held_back { Duration::ZERO } else { age.min(STALL) };
                self.open_line = (!self.has_terminal).then_some(OpenLine {
                    rank,
                    lag,
                    idle_since: None,
                    delay_caused: Default::default(),
                });
                return self.take(rank, count);
            }
            self.waiting.push_back(rank);
        }
        match self.waiting.is_empty() {
            true if self.closed => MuxAction::Finished,
            true => MuxAction::Wait(None),
            false => MuxAction::Wait(Some(HOLD / 2)),
        }
    }

    fn take(&mut self, rank: u32, count: usize) -> MuxAction {
        let queue = &mut self.queues[rank as usize];
        let rest = queue.bytes.split_off(count);
        let bytes = std::mem::replace(&mut queue.bytes, rest);
        if !queue.bytes.is_empty() {
            queue.oldest = queue.newest;
            self.waiting.push_back(rank);
        }
        // Room is given in batches. Under a quarter is withheld, so a queue can always fill by half.
        queue.owed += count;
        let room = if queue.owed >= self.window / 4 { std::mem::take(&mut queue.owed) } else { 0 };
        MuxAction::Write { rank, bytes, room: room as u32 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    /// What is written until the mux has to wait, with `|` for a broken line.
    fn drain(mux: &mut OutputMux, now: Instant) -> String {
        let mut text = String::new();
        loop {
            match mux.next(now) {
                MuxAction::Write { bytes, .. } => text += str::from_utf8(&bytes).unwrap(),
                MuxAction::BreakLine => text += "|",
                MuxAction::Wait(_) | MuxAction::Finished => return text,
            }
        }
    }

    /// Rank 0 opens a line, and adds `bytes` to it every 100 ms while rank 1 waits.
    fn time_until_broken(bytes: usize) -> Duration {
        let start = Instant::now();
        let mut mux = OutputMux::new(2, 1 << 16, start);
        mux.push(0, b"a", start).unwrap();
        assert_eq!(drain(&mut mux, start + HOLD), "a");
        mux.push(1, b"b\n", start + HOLD).unwrap();
        let broken = (1..).map(|tick| start + tick * 100 * MS).find(|&now| {
            let on_waking = drain(&mut mux, now);
            mux.push(0, &vec![b'a'; bytes], now).unwrap();
            (on_waking + &drain(&mut mux, now)).contains("|b\n")
        });
        broken.unwrap() - start
    }

    #[test]
    fn a_progress_bar_yields_soon_and_an_endless_line_in_the_end() {
        assert!((STALL..STALL + 300 * MS).contains(&time_until_broken(80)));
        assert!((MAX_LINE_TIME..MAX_LINE_TIME + 300 * MS).contains(&time_until_broken(8000)));
    }

    #[test]
    fn a_stalled_line_is_left_alone_while_nobody_waits() {
        let start = Instant::now();
        let mut mux = OutputMux::new(2, 512, start);
        mux.push(0, b"one\ntw", start).unwrap();
        assert_eq!(drain(&mut mux, start), "one\n");
        assert_eq!(drain(&mut mux, start + HOLD), "tw");
        assert_eq!(drain(&mut mux, start + 100 * STALL), "");
        mux.push(0, b"o\n", start + 100 * STALL).unwrap();
        assert_eq!(drain(&mut mux, start + 100 * STALL), "o\n");
    }

    #[test]
    fn a_terminal_waits_neither_for_its_own_line_nor_for_another_ranks() {
        let start = Instant::now();
        let mut mux = OutputMux::new(2, 512, start).with_terminal(true);
        mux.push(1, b"50%", start).unwrap();
        mux.push(0, b"$ ", start).unwrap();
        assert_eq!(drain(&mut mux, start), "$ ");
        assert_eq!(drain(&mut mux, start + HOLD), "50%");
        mux.push(0, b"l", start + HOLD).unwrap();
        assert_eq!(drain(&mut mux, start + HOLD), "l");
    }

    #[test]
    fn many_prompts_cost_one_stall_between_them() {
        let start = Instant::now();
        let mut mux = OutputMux::new(100, 512, start);
        (0..100).for_each(|rank| mux.push(rank, b"?", start).unwrap());
        assert_eq!(drain(&mut mux, start + HOLD), "?");
        assert_eq!(drain(&mut mux, start + STALL), "|?".repeat(99));
    }

    #[test]
    fn a_rank_cannot_send_past_its_window() {
        let now = Instant::now();
        let mut mux = OutputMux::new(2, 512, now);
        mux.push(0, &[0; 512], now).unwrap();
        assert_eq!(mux.push(0, b"x", now), Err(ProtocolError::Malformed));
        assert_eq!(mux.push(2, b"x", now), Err(ProtocolError::Malformed));
        assert!(matches!(mux.next(now), MuxAction::Write { rank: 0, room: 512, .. }));
        mux.push(0, &[0; 512], now).unwrap();
    }
}
