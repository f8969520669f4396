//! What becomes of the ranks' output.

use std::io::{self, Read, Write};
use std::time::{Duration, Instant};
use std::{fs, thread};

use gang_run::{Event, Outcome, Output};

use crate::rig::{Capture, Rig, events_until, outcome_of, procs, wait_until};

trials![
    one_rank_is_byte_for_byte,
    a_partial_line_shows_before_it_ends,
    long_lines_from_several_ranks_come_out_whole,
    a_stalled_line_is_broken_so_that_others_are_heard,
    without_labels_no_byte_is_added,
    lines_stay_whole_when_both_streams_share_a_pipe,
    a_closed_sink_ends_the_gang,
    a_blocked_sink_holds_up_neither_stop_nor_the_time_limit,
    a_slow_reader_of_a_finished_command_loses_nothing,
    a_later_gang_goes_on_with_the_same_output,
    the_controller_stays_under_32_mib_however_much_is_printed,
];

fn into_pipe() -> (io::PipeReader, Output) {
    let (reader, writer) = io::pipe().unwrap();
    (reader, Output::new(writer, io::sink()))
}

fn one_rank_is_byte_for_byte() {
    let rig = Rig::new(1);
    let mut noise = vec![0; 3 << 20];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    fs::write(rig.path("noise"), &noise).unwrap();
    assert_eq!(rig.run(rig.sh("cat noise; printf 'no newline' >&2")), Outcome::Completed);
    assert!(rig.stdout.bytes() == noise);
    assert_eq!(rig.stderr.text(), "no newline");
}

fn a_partial_line_shows_before_it_ends() {
    let rig = Rig::new(2);
    let script =
        "[ $RANK = 1 ] || exit 0; printf 'wait'; until [ -e go ]; do sleep 0.02; done; printf ed";
    let gang = rig.launch(rig.gang(rig.sh(script)));
    wait_until(|| rig.stdout.text() == "[1] wait");
    fs::write(rig.path("go"), "").unwrap();
    assert_eq!(rig.finish(&gang), Outcome::Completed);
    assert_eq!(rig.stdout.text(), "[1] waited\n");
}

fn long_lines_from_several_ranks_come_out_whole() {
    const LENGTH: usize = 5_000_000;
    let rig = Rig::new(2);
    let line = |rank: u8| [vec![b'0' + rank; LENGTH], vec![b'\n']].concat();
    (0..4).for_each(|rank| fs::write(rig.path(&rank.to_string()), line(rank)).unwrap());
    assert_eq!(rig.run(rig.sh("cat $RANK").procs_per_node(procs(2))), Outcome::Completed);
    let output = rig.stdout.bytes();
    let mut lines: Vec<_> = output.chunks(LENGTH + 5).collect();
    lines.sort();
    let expected: Vec<_> =
        (0..4).map(|rank| [format!("[{rank}] ").into(), line(rank)].concat()).collect();
    assert!(lines == expected);
}

fn a_stalled_line_is_broken_so_that_others_are_heard() {
    // Rank 0 ends its line only after rank 1 has written more than every buffer holds.
    let rig = Rig::new(2);
    let script = "await() { until [ -e $1 ]; do sleep 0.02; done; }
        if [ $RANK = 0 ]; then printf before; await done; echo after
        else await go; head -c 2000000 /dev/zero; echo; touch done; fi";
    let gang = rig.launch(rig.gang(rig.sh(script)));
    wait_until(|| rig.stdout.text() == "[0] before");
    fs::write(rig.path("go"), "").unwrap();
    assert_eq!(rig.finish(&gang), Outcome::Completed);
    let zeros = format!("[1] {}", "\0".repeat(2_000_000));
    assert!(rig.stdout.sorted_lines() == ["[0] after", "[0] before", &zeros]);
}

fn without_labels_no_byte_is_added() {
    let rig = Rig::new(3);
    let output = Output::new(rig.stdout.clone(), io::sink()).labels(false);
    assert_eq!(
        rig.finish(&rig.launch(rig.gang(rig.sh("printf x")).output(output))),
        Outcome::Completed
    );
    assert_eq!(rig.stdout.text(), "xxx");
}

fn lines_stay_whole_when_both_streams_share_a_pipe() {
    let rig = Rig::new(2);
    let (reader, writer) = io::pipe().unwrap();
    let output = Output::new(writer.try_clone().unwrap(), writer);
    let text = thread::spawn(|| io::read_to_string(reader).unwrap());
    // Lines of 8 bytes, so that no read cuts one: on a busy machine its half would be shown alone.
    let script =
        "yes stdout$RANK | head -n 30000 >out$RANK; yes stderr$RANK | head -n 30000 >err$RANK
        cat out$RANK & cat err$RANK >&2; wait";
    assert_eq!(
        rig.finish(&rig.launch(rig.gang(rig.sh(script)).output(output))),
        Outcome::Completed
    );
    let text = text.join().unwrap();
    for whole in ["[0] stdout0", "[0] stderr0", "[1] stdout1", "[1] stderr1"] {
        assert_eq!(text.lines().filter(|line| *line == whole).count(), 30_000);
    }
}

fn a_closed_sink_ends_the_gang() {
    struct Panics;
    impl Write for Panics {
        fn write(&mut self, _: &[u8]) -> io::Result<usize> {
            std::panic::resume_unwind(Box::new(()))
        }
        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let (_, closed) = into_pipe();
    for output in [closed, Output::new(Panics, io::sink())] {
        let rig = Rig::new(2);
        let gang = rig.launch(rig.gang(rig.plan(["yes"])).output(output));
        assert_eq!(rig.finish(&gang), Outcome::OutputClosed);
    }
}

fn a_blocked_sink_holds_up_neither_stop_nor_the_time_limit() {
    for limit in [None, Some(Duration::from_secs(2))] {
        let rig = Rig::new(1);
        let (mut reader, output) = into_pipe();
        let gang = rig.launch(rig.gang(rig.plan(["yes"])).output(output).time_limit(limit));
        if limit.is_none() {
            reader.read_exact(&mut [0; 2]).unwrap();
            gang.stop();
        }
        assert_eq!(rig.finish(&gang), limit.map_or(Outcome::Stopped, |_| Outcome::TimeLimit));
    }
}

fn a_slow_reader_of_a_finished_command_loses_nothing() {
    // The reader takes nothing for longer than the grace, while the worker still holds output.
    let rig = Rig::with_grace(1, Duration::from_secs(5));
    let (reader, output) = into_pipe();
    let gang = rig.launch(rig.gang(rig.sh("head -c 560000 /dev/zero")).output(output));
    events_until(&gang, |event| matches!(event, Event::Started { .. }));
    let until = Instant::now() + rig.grace + Duration::from_secs(1);
    while let Some(event) = gang.next_event(until) {
        assert!(!matches!(event, Event::Ended(_)), "{event:?}");
    }
    assert_eq!(io::copy(&mut reader.take(560_000), &mut io::sink()).unwrap(), 560_000);
    assert_eq!(outcome_of(&gang), Outcome::Completed);
}

fn a_later_gang_goes_on_with_the_same_output() {
    let capture = Capture::default();
    let output = Output::new(capture.clone(), io::sink());
    for word in ["first", "second"] {
        let rig = Rig::new(2);
        let gang =
            rig.gang(rig.sh(&format!("[ $RANK = 0 ] || printf {word}"))).output(output.clone());
        assert_eq!(rig.finish(&rig.launch(gang)), Outcome::Completed);
    }
    assert_eq!(capture.text(), "[1] first\n[1] second\n");
}

/// Runs in a process of its own, since the peak is the whole process's. `GANG_FLOOD=NODES,PROCS,MIB`
/// sets the size, with the mebibytes counted for each stream of each rank.
fn the_controller_stays_under_32_mib_however_much_is_printed() {
    let Ok(size) = std::env::var("GANG_FLOOD") else {
        let mut again = std::process::Command::new(std::env::current_exe().unwrap());
        let output = again.arg("stays_under_32_mib").env("GANG_FLOOD", "2,4,4").output().unwrap();
        return assert!(output.status.success(), "{output:?}");
    };
    let size: Vec<u32> = size.split(',').map(|number| number.parse().unwrap()).collect();
    let rig = Rig::new(size[0]);
    let ((out, out_sink), (err, err_sink)) = (io::pipe().unwrap(), io::pipe().unwrap());
    let script = format!("head -c {0}M /dev/zero >&2 & head -c {0}M /dev/zero; wait", size[2]);
    let plan = rig.sh(&script).procs_per_node(procs(size[1]));
    let gang = rig.launch(rig.gang(plan).output(Output::new(out_sink, err_sink)));
    events_until(&gang, |event| matches!(event, Event::Started { .. }));
    let readers =
        [out, err].map(|mut pipe| thread::spawn(move || io::copy(&mut pipe, &mut io::sink())));
    assert_eq!(
        gang.next_event(Instant::now() + 10 * crate::rig::TIMEOUT),
        Some(Event::Ended(Outcome::Completed))
    );
    drop(gang);
    let printed = u64::from(size[0] * size[1] * size[2]) << 20;
    assert!(readers.into_iter().all(|reader| reader.join().unwrap().unwrap() >= printed));

    let status = fs::read_to_string("/proc/self/status").unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap().trim();
    println!("the controller's peak was {peak}");
    assert!(peak.trim_end_matches(" kB").parse::<u32>().unwrap() < 32 << 10);
}
