//! Gangs whose links fail.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;
use std::{fs, thread};

use gang_run::{Event, Input, Outcome};
use libtest_mimic::Trial;

use crate::rig::{Rig, events_until, lost, outcome_of, wait_until};

trials![
    links_that_keep_breaking_lose_and_repeat_nothing,
    input_arrives_whole_over_links_that_keep_breaking,
    a_link_that_falls_silent_and_returns_ends_nothing,
    a_worker_of_another_protocol_version_is_lost_at_once,
];

/// Needs root, `ip` and `unshare`.
pub(crate) fn ignored() -> Trial {
    let name = "links::a_gang_across_network_namespaces_survives_a_cut_link";
    crate::trial(name, a_gang_across_network_namespaces_survives_a_cut_link).with_ignored_flag(true)
}

/// Stands between a rig's workers and its gate.
#[derive(Clone, Default)]
pub(crate) struct Relay {
    silent: Arc<AtomicBool>,
    /// If not 0, each direction of a connection is cut after up to this many bytes.
    fuse: Arc<AtomicUsize>,
}

impl Relay {
    pub(crate) fn before(rig: &Rig) -> Self {
        let (relay, gate) = (Self::default(), rig.address);
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        rig.port.set(listener.local_addr().unwrap().port());
        let (shared, mut random) = (relay.clone(), fastrand::Rng::with_seed(2));
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let Ok(far) = TcpStream::connect(gate) else { return };
                for (from, to) in [(&near, &far), (&far, &near)] {
                    let (from, to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                    let fuse = shared.fuse.load(SeqCst);
                    // Often short, so that handshakes and their replies are cut too.
                    let fuse =
                        if fuse == 0 { usize::MAX } else { random.usize(..fuse) >> random.u8(..8) };
                    let shared = shared.clone();
                    thread::spawn(move || shared.carry(from, to, fuse));
                }
            }
        });
        relay
    }

    /// From now on bytes vanish, with no error at either end.
    pub(crate) fn go_silent(&self) {
        self.silent.store(true, SeqCst);
    }

    fn carry(&self, mut from: TcpStream, mut to: TcpStream, mut fuse: usize) {
        to.set_nodelay(true).unwrap();
        let (mut buffer, mut swallowed) = (vec![0; 1 << 16], false);
        while let Ok(read @ 1..) = from.read(&mut buffer[..fuse.min(1 << 16)]) {
            fuse -= read;
            swallowed |= self.silent.load(SeqCst);
            if fuse == 0 || !swallowed && to.write_all(&buffer[..read]).is_err() {
                break;
            }
        }
        if !swallowed {
            let _ = (to.shutdown(Shutdown::Both), from.shutdown(Shutdown::Both));
        }
    }
}

fn assert_counts_to(rig: &Rig, last: u32) {
    let text = rig.stdout.text();
    for rank in 0..rig.nodes {
        let label = format!("[{rank}] ");
        // A line that was cut off in mid-air may have been broken, to let the other rank speak.
        let digits: String = text.lines().filter_map(|line| line.strip_prefix(&label)).collect();
        assert!(digits == (1..=last).map(|number| number.to_string()).collect::<String>());
    }
}

fn links_that_keep_breaking_lose_and_repeat_nothing() {
    let rig = Rig::new(2);
    Relay::before(&rig).fuse.store(200_000, SeqCst);
    let gang = rig.launch(rig.gang(rig.plan(["seq", "60000"])));
    let events = events_until(&gang, |event| matches!(event, Event::Ended(_)));
    assert_eq!(events.last(), Some(&Event::Ended(Outcome::Completed)));
    assert!(events.iter().filter(|event| matches!(event, Event::Reconnected { .. })).count() > 2);
    assert_counts_to(&rig, 60_000);
}

fn input_arrives_whole_over_links_that_keep_breaking() {
    let rig = Rig::new(1);
    Relay::before(&rig).fuse.store(400_000, SeqCst);
    let (input, mut writer) = Input::pipe();
    let mut data = vec![0; 1_000_000];
    fastrand::Rng::with_seed(3).fill(&mut data);
    let gang = rig.launch(rig.gang(rig.sh("cat >copy")).input(input));
    writer.write_all(&data).unwrap();
    drop(writer);
    let events = events_until(&gang, |event| matches!(event, Event::Ended(_)));
    assert_eq!(events.last(), Some(&Event::Ended(Outcome::Completed)));
    assert!(events.iter().filter(|event| matches!(event, Event::Reconnected { .. })).count() > 2);
    assert!(fs::read(rig.path("copy")).unwrap() == data);
}

/// Counts, and pauses in the middle until the test has cut the link.
const COUNT: &str =
    "seq 10; until [ -e cut ]; do sleep 0.02; done; seq 11 5000; touch printed$RANK";

fn a_link_that_falls_silent_and_returns_ends_nothing() {
    let rig = Rig::with_grace(1, Duration::from_secs(15));
    let relay = Relay::before(&rig);
    let gang = rig.launch(rig.gang(rig.sh(COUNT)));
    rig.wait_for_lines(10);
    relay.go_silent();
    fs::write(rig.path("cut"), "").unwrap();
    wait_until(|| rig.path("printed0").exists());
    thread::sleep(Duration::from_secs(1));
    relay.silent.store(false, SeqCst);
    assert_eq!(rig.finish(&gang), Outcome::Completed);
    assert!(rig.stdout.text().lines().eq((1..=5000).map(|number| number.to_string())));
}

fn a_worker_of_another_protocol_version_is_lost_at_once() {
    let rig = Rig::with_grace(1, Duration::from_secs(3600));
    let gang = rig.start(rig.gang(rig.plan(["true"])));
    let credential = bootstrap_cred::Credential::read_from(rig.write_credential(0)).unwrap();
    let dialer = worker_gate::Dialer::new("127.0.0.1", rig.address.port(), rig.fingerprint);
    let mut link = dialer.dial(&credential, crate::rig::deadline()).unwrap();
    link.write_all(&[0, 0, 0, 5, 0, 0, 0, 0, 2]).unwrap();
    link.flush().unwrap();
    assert_eq!(outcome_of(&gang), lost(&[0]));
}

fn sh(script: &str) {
    assert!(Command::new("sh").args(["-ec", script]).status().unwrap().success(), "{script}");
}

/// Starts itself again in new network and mount namespaces, so the host's network is not touched
/// and nothing is left behind. There the gate has a bridge, and each node a namespace of its own.
fn a_gang_across_network_namespaces_survives_a_cut_link() {
    if std::env::var_os("GANG_IN_NAMESPACE").is_none() {
        let mut again = Command::new("unshare");
        again.args(["--net", "--mount"]).arg(std::env::current_exe().unwrap());
        again.args(["--ignored", "network_namespaces"]).env("GANG_IN_NAMESPACE", "1");
        let output = again.output().unwrap();
        return assert!(output.status.success(), "{output:?}");
    }
    sh("mount -t tmpfs none /run; ip link set lo up
        ip link add hub type bridge; ip addr add 10.9.0.1/24 dev hub; ip link set hub up
        for n in 0 1; do
            ip netns add node$n; ip link add port$n master hub type veth peer name eth0 netns node$n
            ip -n node$n addr add 10.9.0.1$n/24 dev eth0; ip -n node$n link set eth0 up
            ip link set port$n up
        done");
    let launch = |rig: &Rig, script| {
        let gang = rig.start(rig.gang(rig.sh(script)));
        for node in 0..2 {
            rig.spawn(&mut rig.worker_in(&["ip", "netns", "exec", &format!("node{node}")], node));
        }
        gang
    };
    let gate = "10.9.0.1".parse().unwrap();

    // Off the bridge, packets vanish without an error. The cut is long enough to make it redial.
    let rig = Rig::on(gate, 2, Duration::from_secs(18));
    let script = format!("echo $MASTER_ADDR >&2; {COUNT}; until [ -e back ]; do sleep 0.02; done");
    let gang = launch(&rig, &script);
    rig.wait_for_lines(20);
    sh("ip link set port1 nomaster");
    fs::write(rig.path("cut"), "").unwrap();
    thread::sleep(Duration::from_secs(9));
    sh("ip link set port1 master hub");
    events_until(&gang, |event| matches!(event, Event::Reconnected { node: 1, .. }));
    fs::write(rig.path("back"), "").unwrap();
    assert_eq!(rig.finish(&gang), Outcome::Completed);
    assert_counts_to(&rig, 5000);
    assert_eq!(rig.stderr.sorted_lines(), ["[0] 10.9.0.10", "[1] 10.9.0.10"]);

    let rig = Rig::on(gate, 2, Duration::from_secs(6));
    let gang = launch(&rig, "echo $$; exec sleep 600");
    rig.wait_for_lines(2);
    sh("ip link set port1 nomaster");
    assert_eq!(outcome_of(&gang), lost(&[1]));
    assert_eq!(rig.exit_code(1), Some(1));
    assert!(
        rig.stdout.text().lines().all(|line| !crate::rig::is_alive(line[4..].parse().unwrap()))
    );
}
