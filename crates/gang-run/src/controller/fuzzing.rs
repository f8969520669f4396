//! Properties of the private readers, for the fuzz targets. Each function panics if one fails.

use std::fmt::Debug;
use std::mem::take;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::event::Event;
use super::mux::{MuxAction, OutputMux};
use super::state::{GangAction, GangState, RestartPolicy, Timeouts};
use super::tracker::ProgressTracker;
use crate::channel::{Channel, Frame, Message, ProtocolError};
use crate::message::{FromWorker, MAX_FROM_WORKER, MAX_TO_WORKER, ToWorker};
use crate::relay_protocol::{decode, encode};

const NODES: u32 = 2;
const MAX_RESTARTS: u32 = 2;

/// Reads `bytes` as what a controller sends.
pub fn orders(bytes: &[u8]) {
    read_and_check::<ToWorker>(bytes, MAX_TO_WORKER);
}

/// Reads `bytes` as what a relay sends. Each message has one encoding, so no byte is lost or added.
pub fn relay_input(bytes: &[u8]) {
    let mut rest = bytes;
    let messages = std::iter::from_fn(|| decode(&mut rest).ok());
    assert!(bytes.starts_with(&Vec::from_iter(messages.flat_map(|message| encode(&message)))));
}

/// Reads `bytes` as what a worker sends, and plays the messages to a controller, from two nodes in
/// turn. The gang starts only if both voted for it, ends exactly once, and loses no output.
pub fn reports(bytes: &[u8]) {
    let mut now = Instant::now();
    let mut state = GangState::new(NODES, ToWorker::Warn, Timeouts::default());
    (0..NODES).for_each(|node| state.linked(node, now));
    let mut mux = OutputMux::new(NODES, 64, now);
    let (mut pushed, mut written) = ([Vec::new(), Vec::new()], [Vec::new(), Vec::new()]);
    let mut write = |mux: &mut OutputMux, now| loop {
        match mux.next(now) {
            MuxAction::Write { rank, bytes, .. } => written[rank as usize].extend(bytes),
            MuxAction::BreakLine => {}
            other => break other,
        }
    };
    let mut yes_votes = [false; NODES as usize];

    for (node, message) in
        (0..NODES).cycle().zip(read_and_check::<FromWorker>(bytes, MAX_FROM_WORKER))
    {
        now += Duration::from_millis(300);
        yes_votes[node as usize] |= message == Message::Control(FromWorker::Voted { agreed: true });
        let taken = match message {
            Message::Control(report) => state.report(node, report, now),
            Message::Blocks(block) => state.share(node, block),
            Message::Output(stream_id, bytes) => mux
                .push(stream_id.0, &bytes, now)
                .map(|()| pushed[stream_id.0 as usize].extend(bytes)),
        };
        if taken.is_err() {
            state.give_up(node, now, now);
        }
        state.advance(now);
        write(&mut mux, now);
    }
    mux.close();
    assert_eq!(write(&mut mux, now), MuxAction::Finished);
    assert_eq!(written, pushed);

    state.stop(now);
    (1..4).for_each(|minutes| state.advance(now + Duration::from_secs(60 * minutes)));
    let mut actions = state.take_actions();
    actions.retain(|action| {
        matches!(action, GangAction::Emit(Event::Started { .. } | Event::Ended(_)))
    });
    match actions[..] {
        [GangAction::Emit(Event::Ended(_))] => {}
        [GangAction::Emit(Event::Started { .. }), GangAction::Emit(Event::Ended(_))] => {
            assert_eq!(yes_votes, [true; 2])
        }
        _ => unreachable!("{actions:?}"),
    }
}

/// Like [`reports`], for a gang that has restarts and a hang timeout. It starts again only after
/// both nodes have drained and voted, and at most as often as allowed. Its progress counts the same.
pub fn reports_with_restarts(bytes: &[u8]) {
    let mut now = Instant::now();
    let timeouts = Timeouts { hang_timeout: Some(Duration::from_secs(1)), ..Timeouts::default() };
    let policy = RestartPolicy { max: MAX_RESTARTS, resumable: true };
    let mut state = GangState::new(NODES, ToWorker::Warn, timeouts).with_restarts(policy);
    (0..NODES).for_each(|node| state.linked(node, now));
    let progress = ProgressTracker::new(NODES);
    let (mut voted, mut drained) = ([false; NODES as usize], [false; NODES as usize]);
    let mut restarts = 0;

    for (node, message) in (0..NODES).cycle().zip(read(bytes, usize::MAX, MAX_FROM_WORKER).0) {
        now += Duration::from_millis(300);
        state.last_seen(node, now);
        let taken = match message {
            Message::Control(report) => {
                voted[node as usize] |= report == FromWorker::Voted { agreed: true };
                drained[node as usize] |= report == FromWorker::Drained;
                progress.report(node, &report);
                state.report(node, report, now)
            }
            Message::Blocks(block) => state.share(node, block),
            _ => Ok(()),
        };
        if taken.is_err() {
            state.give_up(node, now, now);
        }
        state.advance(now);
        for action in state.take_actions() {
            match action {
                GangAction::Broadcast(ToWorker::Restart) => {
                    assert_eq!(take(&mut drained), [true; 2]);
                }
                GangAction::OpenOutput { procs, .. } => {
                    assert_eq!(take(&mut voted), [true; 2]);
                    progress.ranks_started(procs);
                }
                GangAction::CloseOutput => state.output_flushed(),
                GangAction::Emit(Event::Restarted { count, .. }) => restarts = count,
                _ => {}
            }
        }
        state.advance(now);
    }
    let progress = progress.snapshot();
    assert!(restarts <= MAX_RESTARTS && progress.restarts == restarts);
    let mut hosts = progress.nodes.iter().filter_map(|node| node.host.as_ref());
    assert!(!hosts.any(|host| host.contains(char::is_control)));
}

/// The reading does not depend on where the bytes are cut, and survives being sent on.
fn read_and_check<T>(bytes: &[u8], max_frame: usize) -> Vec<Message<T>>
where
    T: DeserializeOwned + Serialize + PartialEq + Debug,
{
    let whole = read::<T>(bytes, usize::MAX, max_frame);
    assert_eq!(read(bytes, 1 + bytes.len() % 7, max_frame), whole);

    let (mut sender, mut again) = (Channel::new(0), Vec::new());
    for message in &whole.0 {
        sender.send(match message {
            Message::Control(control) => Frame::control(control),
            Message::Output(stream_id, bytes) => Frame::output(*stream_id, bytes),
            Message::Blocks(bytes) => Frame::blocks(bytes),
        });
    }
    sender.fill(&mut again, 1 << 30);
    let (messages, result) = read(&again, usize::MAX, usize::MAX);
    assert_eq!((&messages, result), (&whole.0, Ok(())));
    messages
}

fn read<T: DeserializeOwned>(
    bytes: &[u8],
    piece: usize,
    max_frame: usize,
) -> (Vec<Message<T>>, Result<(), ProtocolError>) {
    let (mut channel, mut messages) = (Channel::new(max_frame), Vec::new());
    let result = bytes.chunks(piece).try_for_each(|piece| channel.receive(piece, &mut messages));
    (messages, result)
}
