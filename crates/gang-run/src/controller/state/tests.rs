//! Sequences of events that cannot be staged reliably with real processes.

use super::*;
use crate::message::PreflightResult;

const SECOND: Duration = Duration::from_secs(1);

/// Two nodes of one rank each, running, with a time limit of an hour.
struct Run {
    state: GangState,
    now: Instant,
    sink_blocked: bool,
    actions: Vec<GangAction>,
}

impl Run {
    fn new() -> Self {
        let timeouts = Timeouts {
            time_limit: Some(3600 * SECOND),
            stop_timeout: 5 * SECOND,
            ..Timeouts::default()
        };
        let (state, now) = (GangState::new(2, ToWorker::Warn, timeouts), Instant::now());
        let mut run = Self { state, now, sink_blocked: false, actions: Vec::new() };
        for (node, address) in [(0, "127.0.0.1"), (1, "192.0.2.1")] {
            run.state.reached_at(address.parse().unwrap());
            run.state.linked(node, now);
        }
        for node in 0..2 {
            let master = "127.0.0.1:20000".parse().ok();
            run.report(
                node,
                FromWorker::Checked(PreflightResult {
                    procs: 1,
                    master,
                    network_id: node.to_string(),
                    ..PreflightResult::default()
                }),
            );
            run.report(node, FromWorker::Voted { agreed: true });
        }
        run
    }

    fn report(&mut self, node: u32, report: FromWorker) {
        self.state.report(node, report, self.now).unwrap();
    }

    fn exit(&mut self, node: u32, exit: Exit) {
        self.report(node, FromWorker::Exited { local_rank: 0, exit });
    }

    fn drain(&mut self, node: u32) {
        self.report(node, FromWorker::Quiet);
        self.report(node, FromWorker::Drained);
    }

    fn unlink(&mut self, node: u32) {
        self.state.unlinked(node, self.now, self.now);
    }

    /// Lets time pass while linked nodes keep their heartbeat, and returns the outcome so far.
    fn after(&mut self, seconds: u32) -> Option<Outcome> {
        for step in 0..=seconds + 1 {
            self.now += if (1..=seconds).contains(&step) { SECOND } else { Duration::ZERO };
            for node in nodes_where(&self.state.nodes, |node| node.link_state == LinkState::Linked)
            {
                self.state.last_seen(node, self.now);
            }
            self.state.advance(self.now);
            self.actions.extend(self.state.take_actions());
            if self.actions.contains(&GangAction::CloseOutput) && !self.sink_blocked {
                self.state.output_flushed();
            }
        }
        self.actions.iter().find_map(|action| match action {
            GangAction::Emit(Event::Ended(outcome)) => Some(outcome.clone()),
            _ => None,
        })
    }

    fn warnings(&self) -> usize {
        self.actions.iter().filter(|action| **action == GangAction::Emit(Event::Warned)).count()
    }

    fn set_time_limit(&mut self, limit: u32, overrun: u32) {
        self.state.set_time_limit(Some(limit * SECOND), overrun * SECOND, self.now);
    }

    fn last_stop_timeout(&self) -> Option<Duration> {
        self.actions.iter().rev().find_map(|action| match action {
            GangAction::Broadcast(ToWorker::Stop { timeout, .. }) => Some(*timeout),
            _ => None,
        })
    }
}

#[test]
fn a_first_node_on_loopback_is_given_the_address_that_the_others_reach() {
    let mut run = Run::new();
    run.after(0);
    let start = ToWorker::Start {
        master: "192.0.2.1:20000".parse().unwrap(),
        window: 512 << 10,
        shared_cpus: [(String::new(), 2)].into(),
    };
    assert!(run.actions.contains(&GangAction::Broadcast(start)));
}

#[test]
fn a_rank_that_dies_just_before_its_workers_sigterm_did_not_fail() {
    let failed =
        Outcome::RankFailed { rank: 1, exit_code: 143, signal: Some(15), killed_by_warning: false };
    for (gap, outcome, timeout) in
        [(0, Outcome::Terminated { nodes: vec![0] }, 120), (2, failed, 5)]
    {
        let mut run = Run::new();
        run.exit(1, Exit::Signal(15));
        run.after(gap);
        run.report(0, FromWorker::Terminated);
        (0..2).for_each(|node| run.drain(node));
        assert_eq!(
            (run.after(0), run.last_stop_timeout()),
            (Some(outcome), Some(timeout * SECOND))
        );
    }
}

#[test]
fn a_rank_that_fails_because_its_peers_node_died_is_not_blamed() {
    let mut run = Run::new();
    run.unlink(1);
    run.after(30);
    run.exit(0, Exit::Code(1));
    run.drain(0);
    assert_eq!(run.after(80), None);
    assert_eq!(run.after(20), Some(Outcome::WorkerLost { nodes: vec![1] }));
}

#[test]
fn a_node_that_returns_within_the_grace_ends_nothing() {
    let mut run = Run::new();
    run.unlink(1);
    run.after(119);
    run.state.linked(1, run.now);
    assert_eq!((run.after(1000), run.last_stop_timeout()), (None, None));
}

#[test]
fn terminated_workers_that_are_then_killed_were_not_lost() {
    let mut run = Run::new();
    (0..2).for_each(|node| run.report(node, FromWorker::Terminated));
    run.after(30);
    run.report(0, FromWorker::Leaving);
    (0..2).for_each(|node| run.unlink(node));
    assert_eq!(run.after(1), Some(Outcome::Terminated { nodes: vec![0, 1] }));
}

#[test]
fn stop_cuts_a_checkpoint_short_but_keeps_its_cause() {
    let mut run = Run::new();
    run.report(0, FromWorker::Terminated);
    run.state.stop(run.now);
    (0..2).for_each(|node| run.drain(node));
    assert_eq!(run.after(0), Some(Outcome::Terminated { nodes: vec![0] }));
    assert_eq!(run.last_stop_timeout(), Some(5 * SECOND));
}

#[test]
fn a_finished_command_waits_for_its_reader_until_it_is_stopped() {
    let mut run = Run::new();
    run.sink_blocked = true;
    for node in 0..2 {
        run.exit(node, Exit::Code(0));
        run.drain(node);
        run.unlink(node);
    }
    assert_eq!(run.after(4000), None);
    run.state.stop(run.now);
    assert_eq!(run.after(2), Some(Outcome::Stopped));
}

#[test]
fn a_command_whose_output_was_lost_did_not_complete() {
    let mut run = Run::new();
    (0..2).for_each(|node| run.exit(node, Exit::Code(0)));
    run.drain(0);
    run.after(10);
    run.unlink(1);
    run.state.workers_gone(run.now);
    assert_eq!(run.after(0), Some(Outcome::WorkerLost { nodes: vec![1] }));
}

#[test]
fn a_process_that_cannot_be_killed_does_not_hold_the_gang() {
    let mut run = Run::new();
    run.exit(0, Exit::Code(3));
    run.drain(0);
    assert_eq!(run.after(19), None);
    assert_eq!(
        run.after(1),
        Some(Outcome::RankFailed { rank: 0, exit_code: 3, signal: None, killed_by_warning: false })
    );
}

#[test]
fn the_warning_follows_a_changed_time_limit() {
    let mut run = Run::new();
    run.state.timeouts.warn_before = Some(60 * SECOND);
    run.after(100);
    assert_eq!(run.warnings(), 0);
    for (limit, seconds, warnings) in [(130, 0, 1), (131, 1, 1), (300, 138, 1), (300, 1, 2)] {
        run.set_time_limit(limit, 0);
        run.after(seconds);
        assert_eq!(run.warnings(), warnings, "with a limit of {limit} s");
    }
}

#[test]
fn ranks_are_ended_only_after_the_overrun() {
    let mut run = Run::new();
    run.set_time_limit(60, 30);
    assert_eq!((run.after(89), run.last_stop_timeout()), (None, None));
    run.after(1);
    (0..2).for_each(|node| run.drain(node));
    assert_eq!(run.after(0), Some(Outcome::TimeLimit));
}

#[test]
fn a_sigterm_at_the_time_limit_is_the_time_limit() {
    let early = Outcome::Terminated { nodes: vec![0, 1] };
    for (at, outcome) in [(57, early), (58, Outcome::TimeLimit), (80, Outcome::TimeLimit)] {
        let mut run = Run::new();
        run.set_time_limit(60, 30);
        run.after(at);
        run.exit(0, Exit::Signal(15));
        for node in 0..2 {
            run.report(node, FromWorker::Terminated);
            run.drain(node);
            run.after(1);
        }
        assert_eq!(run.after(0), Some(outcome));
    }
}

#[test]
fn kill_cuts_any_wait_short_and_keeps_the_cause() {
    let mut run = Run::new();
    run.exit(0, Exit::Code(3));
    run.state.kill(run.now);
    (0..2).for_each(|node| run.drain(node));
    assert!(matches!(run.after(0), Some(Outcome::RankFailed { exit_code: 3, .. })));
    assert_eq!(run.last_stop_timeout(), Some(Duration::ZERO));
}

#[test]
fn nodes_on_several_hosts_never_get_a_loopback_master() {
    for (master_is_fixed, expected) in [(false, Ok("192.0.2.7")), (true, Err("loopback_master"))] {
        let mut vote = PreflightVote::new(2, None);
        let (master, external) = ("127.0.0.1:20000".parse().ok(), "192.0.2.7".parse().ok());
        for node in 0..2 {
            let network_id = node.to_string();
            let result = PreflightResult {
                procs: 1,
                master,
                network_id,
                external,
                master_is_fixed,
                ..Default::default()
            };
            vote.checked(node, result).unwrap();
        }
        vote.voted(0, true).unwrap();
        let result = vote.voted(1, true).unwrap().unwrap();
        let result = result.map(|it| it.master.ip().to_string()).map_err(|it| it[0].code.clone());
        assert_eq!(result.as_deref().map_err(String::as_str), expected);
    }
}

impl Run {
    fn with_restarts(resumable: bool) -> Self {
        let mut run = Self::new();
        run.state.policy = RestartPolicy { max: 1, resumable };
        run
    }

    fn drain_all(&mut self) {
        (0..2).for_each(|node| self.drain(node));
    }

    fn is_restarting(&self) -> bool {
        self.actions.contains(&GangAction::Broadcast(ToWorker::Restart))
    }
}

#[test]
fn a_restart_waits_for_every_process_and_all_output_but_for_no_timer() {
    let mut run = Run::with_restarts(false);
    run.sink_blocked = true;
    run.exit(0, Exit::Code(1));
    run.drain(0);
    assert_eq!((run.after(0), run.is_restarting()), (None, false));
    run.drain(1);
    assert_eq!((run.after(0), run.is_restarting()), (None, false));
    run.sink_blocked = false;
    assert_eq!((run.after(0), run.is_restarting()), (None, true));
}

#[test]
fn no_restart_follows_a_stop_a_sigterm_a_lost_worker_or_the_time_limit() {
    for code in ["stopped", "terminated", "worker_lost", "time_limit"] {
        let mut run = Run::with_restarts(false);
        run.exit(0, Exit::Code(1));
        run.drain(0);
        run.after(3);
        match code {
            "stopped" => run.state.stop(run.now),
            "terminated" => run.report(1, FromWorker::Terminated),
            "worker_lost" => run.report(0, FromWorker::Leaving),
            _ => run.set_time_limit(2, 0),
        }
        run.drain(1);
        assert_eq!((run.after(0).map(|it| it.code()), run.is_restarting()), (Some(code), false));
    }
}

#[test]
fn a_request_to_resume_ends_the_gang_only_if_it_can_be_resumed() {
    for (resumable, is_warned, code, restarts) in [
        (true, false, 75, false),
        (true, true, 1, false),
        (true, false, 1, true),
        (false, true, 75, true),
    ] {
        let mut run = Run::with_restarts(resumable);
        run.state.timeouts.warn_before = is_warned.then_some(3600 * SECOND);
        run.after(0);
        run.exit(0, Exit::Code(code));
        run.drain_all();
        assert_eq!((run.after(0).is_none(), run.is_restarting()), (restarts, restarts));
    }
}

#[test]
fn a_node_that_is_cut_off_does_not_count_as_hung() {
    let mut run = Run::new();
    run.state.timeouts.hang_timeout = Some(SECOND);
    run.report(0, FromWorker::Idle(true));
    run.unlink(0);
    run.after(1);
    run.report(1, FromWorker::Idle(true));
    run.after(10);
    assert_eq!(run.last_stop_timeout(), None);
    run.state.linked(0, run.now);
    run.after(0);
    run.drain_all();
    assert_eq!(run.after(0).map(|outcome| outcome.code()), Some("hung"));
}

#[test]
fn a_worker_of_the_first_release_is_refused_only_for_what_it_cannot_do() {
    for (run, faults) in [(Run::new(), 0), (Run::with_restarts(false), 1)] {
        let mut result = serde_json::from_str(r#"{"procs":1,"faults":[],"master":null}"#).unwrap();
        run.state.check_worker_release(&mut result);
        assert_eq!(result.faults.len(), faults);
    }
}
