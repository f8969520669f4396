//! Properties of the private readers, for the fuzz targets. Each function panics if one fails.

use std::fmt::Debug;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Event;
use super::conductor::{Action, Conductor, Timing};
use super::merge::{Merge, Step};
use crate::channel::{Channel, Frame, Message, Violation};
use crate::message::{MAX_ORDER, MAX_REPORT, Order, Report};

const NODES: u32 = 2;

/// Reads `bytes` as what a controller sends.
pub fn orders(bytes: &[u8]) {
    read_and_check::<Order>(bytes, MAX_ORDER);
}

/// Reads `bytes` as what a worker sends, and plays the messages to a controller, from two nodes in
/// turn. The gang starts only if both voted for it, ends exactly once, and loses no output.
pub fn reports(bytes: &[u8]) {
    let mut now = Instant::now();
    let mut conductor = Conductor::new(NODES, Order::Warn, Timing::default());
    (0..NODES).for_each(|node| conductor.linked(node, now));
    let mut merge = Merge::new(NODES, 64, now);
    let (mut pushed, mut written) = ([Vec::new(), Vec::new()], [Vec::new(), Vec::new()]);
    let mut write = |merge: &mut Merge, now| loop {
        match merge.next(now) {
            Step::Write { rank, bytes, .. } => written[rank as usize].extend(bytes),
            Step::BreakLine => {}
            other => break other,
        }
    };
    let mut ayes = [false; NODES as usize];

    for (node, message) in (0..NODES).cycle().zip(read_and_check::<Report>(bytes, MAX_REPORT)) {
        now += Duration::from_millis(300);
        ayes[node as usize] |= message == Message::Control(Report::Voted { agreed: true });
        let taken = match message {
            Message::Control(report) => conductor.report(node, report, now),
            Message::Blocks(block) => conductor.share(node, block),
            Message::Output(lane, bytes) => {
                merge.push(lane.0, &bytes, now).map(|()| pushed[lane.0 as usize].extend(bytes))
            }
        };
        if taken.is_err() {
            conductor.give_up(node, now, now);
        }
        conductor.advance(now);
        write(&mut merge, now);
    }
    merge.close();
    assert_eq!(write(&mut merge, now), Step::Finished);
    assert_eq!(written, pushed);

    conductor.stop(now);
    (1..4).for_each(|minutes| conductor.advance(now + Duration::from_secs(60 * minutes)));
    let mut actions = conductor.take_actions();
    actions
        .retain(|action| matches!(action, Action::Emit(Event::Started { .. } | Event::Ended(_))));
    match actions[..] {
        [Action::Emit(Event::Ended(_))] => {}
        [Action::Emit(Event::Started { .. }), Action::Emit(Event::Ended(_))] => {
            assert_eq!(ayes, [true; 2])
        }
        _ => unreachable!("{actions:?}"),
    }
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
            Message::Output(lane, bytes) => Frame::output(*lane, bytes),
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
) -> (Vec<Message<T>>, Result<(), Violation>) {
    let (mut channel, mut messages) = (Channel::new(max_frame), Vec::new());
    let result = bytes.chunks(piece).try_for_each(|piece| channel.receive(piece, &mut messages));
    (messages, result)
}
