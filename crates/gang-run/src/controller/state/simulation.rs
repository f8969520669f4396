//! Seeded schedules of failures and restarts: the real state, with simulated workers whose messages
//! are delayed at random.

use std::collections::{BTreeSet, VecDeque};
use std::env;

use fastrand::Rng;

use super::*;
use crate::message::PreflightResult;

const MAX_STEPS: u32 = 100_000;

#[derive(Clone, Copy)]
enum Instruction {
    Vote,
    Start,
    Stop,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    #[default]
    Voting,
    Running,
    /// The rank has exited, but a process that it started is left.
    Lingering,
    Drained,
}

/// A worker with one rank.
#[derive(Default)]
struct Worker {
    stage: Stage,
    inbox: VecDeque<Instruction>,
    outbox: VecDeque<FromWorker>,
    is_stopping: bool,
    got_sigterm: bool,
    starts: u32,
    last_exit: Option<Exit>,
}

impl Worker {
    fn obey(&mut self, node: usize) {
        match self.inbox.pop_front() {
            Some(Instruction::Vote) if self.got_sigterm && self.stage == Stage::Drained => {
                self.outbox.push_back(FromWorker::Drained);
            }
            Some(Instruction::Vote | Instruction::Start) if self.got_sigterm => {}
            Some(Instruction::Vote) => {
                (self.stage, self.is_stopping) = (Stage::Voting, false);
                let (master, network_id) = ("192.0.2.1:20000".parse().ok(), node.to_string());
                let node = Some(NodeInfo::default());
                let result =
                    PreflightResult { procs: 1, master, network_id, node, ..Default::default() };
                self.outbox
                    .extend([FromWorker::Checked(result), FromWorker::Voted { agreed: true }]);
            }
            Some(Instruction::Start) => {
                (self.stage, self.starts, self.last_exit) = (Stage::Running, self.starts + 1, None);
            }
            Some(Instruction::Stop) => self.is_stopping = true,
            None => {}
        }
    }

    fn work(&mut self, random: &mut Rng) {
        match self.stage {
            Stage::Running => {
                let own = [Exit::Code(0), Exit::Code(0), Exit::Code(1), Exit::Signal(9)];
                let exit = if self.is_stopping { Exit::Signal(15) } else { own[random.usize(..4)] };
                self.outbox.push_back(FromWorker::Exited { local_rank: 0, exit });
                (self.stage, self.last_exit) = (Stage::Lingering, Some(exit));
            }
            Stage::Voting if !self.is_stopping => {}
            Stage::Voting | Stage::Lingering => {
                self.outbox.extend([FromWorker::Quiet, FromWorker::Drained]);
                self.stage = Stage::Drained;
            }
            Stage::Drained => {}
        }
    }

    fn has_process(&self) -> bool {
        matches!(self.stage, Stage::Running | Stage::Lingering)
    }
}

/// Runs one gang to its end, and returns its outcome and how often its ranks were started.
fn schedule(seed: u64) -> (Outcome, u32) {
    let (mut random, mut now) = (Rng::with_seed(seed), Instant::now());
    let (nodes, max) = (random.u32(1..5), random.u32(..4));
    let mut state = GangState::new(nodes, ToWorker::Warn, Timeouts::default())
        .with_restarts(RestartPolicy { max, resumable: false });
    let mut workers = Vec::from_iter((0..nodes).map(|_| Worker::default()));
    (0..nodes).for_each(|node| state.linked(node, now));
    let (mut starts, mut must_end) = (0, false);
    for _ in 0..MAX_STEPS {
        now += Duration::from_millis(random.u64(..20));
        (0..nodes).for_each(|node| state.last_seen(node, now));
        state.advance(now);
        for action in state.take_actions() {
            let instruction = match action {
                // `Warn` stands in for the message that prepares the workers.
                GangAction::Broadcast(ToWorker::Warn | ToWorker::Restart) => Instruction::Vote,
                GangAction::Broadcast(ToWorker::Stop { .. }) => Instruction::Stop,
                GangAction::Broadcast(ToWorker::Start { .. }) => {
                    starts += 1;
                    assert!(!workers.iter().any(Worker::has_process), "SEED={seed}: an overlap");
                    assert!(starts <= max + 1, "SEED={seed}: too many restarts");
                    assert!(!must_end, "SEED={seed}: a start after the gang was told to end");
                    Instruction::Start
                }
                GangAction::CloseOutput => {
                    state.output_flushed();
                    continue;
                }
                GangAction::Emit(Event::Ended(outcome)) => {
                    let all_succeeded = (workers.iter())
                        .all(|it| it.starts == starts && it.last_exit == Some(Exit::Code(0)));
                    let is_right = match outcome {
                        Outcome::Completed => all_succeeded,
                        Outcome::RankFailed { .. } => starts == max + 1 || must_end,
                        _ => must_end,
                    };
                    assert!(is_right, "SEED={seed}: {outcome:?} after {starts} starts");
                    assert!(!workers.iter().any(Worker::has_process), "SEED={seed}: a leak");
                    return (outcome, starts);
                }
                _ => continue,
            };
            workers.iter_mut().for_each(|worker| worker.inbox.push_back(instruction));
        }
        let node = random.u32(..nodes);
        let worker = &mut workers[node as usize];
        match random.u32(..600) {
            0 => {
                must_end = true;
                state.stop(now);
            }
            1 if !worker.got_sigterm => {
                (worker.got_sigterm, worker.is_stopping) = (true, true);
                worker.outbox.push_back(FromWorker::Terminated);
            }
            1..200 => worker.obey(node as usize),
            200..300 => worker.work(&mut random),
            _ => {
                let Some(report) = worker.outbox.pop_front() else { continue };
                must_end |= report == FromWorker::Terminated;
                assert!(
                    state.report(node, report, now).is_ok(),
                    "SEED={seed}: a report is refused"
                );
            }
        }
    }
    panic!("SEED={seed}: the gang never ends");
}

#[test]
fn no_schedule_overlaps_two_starts_or_miscounts_them() {
    let number = |name, default| env::var(name).map_or(default, |text| text.parse().unwrap());
    let (first, count) = (number("SEED", 0), number("SCHEDULES", 3000));
    let ends = (first..first + count).map(schedule);
    let seen = BTreeSet::from_iter(ends.map(|(outcome, starts)| (outcome.code(), starts > 1)));
    for code in ["completed", "rank_failed", "stopped", "terminated"] {
        assert!(count < 3000 || seen.contains(&(code, true)), "no restarted gang ended as {code}");
    }
}
