//! The Python worker's handshake.

use std::io::{self, BufRead, BufReader, Write};
use std::net::Shutdown;

use bootstrap_cred::Authority;

use crate::{EPOCH, REFUSED, Rig, deadline, issue};

fn rig() -> Rig {
    Rig::with(Authority::in_memory(), 8, |gate| gate.allow_plain(true))
}

#[test]
fn the_stream_is_handed_over_with_no_byte_lost() {
    let rig = rig();
    for (rank, piece) in [(0, 1), (1, 7), (2, usize::MAX)] {
        let sent = format!("{}\nfirst frame\nsecond", rig.credential(rank).to_json());
        let mut socket = rig.connect();
        socket.set_nodelay(true).unwrap();
        sent.as_bytes().chunks(piece).for_each(|piece| socket.write_all(piece).unwrap());
        socket.shutdown(Shutdown::Write).unwrap();

        let worker = rig.gate.accept(deadline()).unwrap();
        let generation = worker.generation.unwrap();
        let groups: Vec<_> = generation.strip_prefix("kernel:").unwrap().split('-').collect();
        assert_eq!(groups.iter().map(|group| group.len()).collect::<Vec<_>>(), [8, 4, 4, 4, 12]);
        assert!(groups[2].starts_with('4') && groups[3].starts_with(['8', '9', 'a', 'b']));
        let reply = BufReader::new(socket).lines().next().unwrap().unwrap();
        assert_eq!(reply, format!(r#"{{"ok": true, "generation": "{generation}"}}"#));
        let rest = io::read_to_string(worker.link.into_plain().unwrap()).unwrap();
        assert_eq!((worker.rank, &*rest), (rank, "first frame\nsecond"));
    }
}

#[test]
fn every_refusal_looks_the_same_and_is_logged_with_its_cause() {
    let rig = rig();
    let (seated, spent, revoked) = (rig.credential(0), rig.credential(1), rig.credential(2));
    rig.dialer().dial(&seated, deadline()).unwrap();
    rig.authority.consume(&spent).unwrap();
    let refuse = |line: String| assert_eq!(rig.answer_to(format!("{line}\n").as_bytes()), REFUSED);

    refuse("GET / HTTP/1.1".into());
    refuse("x".repeat(100_000));
    refuse(issue(&Authority::in_memory(), "run", EPOCH, 3).to_json());
    refuse(issue(&rig.authority, "other", EPOCH, 3).to_json());
    refuse(seated.to_json());
    refuse(spent.to_json());
    rig.authority.revoke(&"run".parse().unwrap()).unwrap();
    refuse(revoked.to_json());
    let causes = [
        "malformed",
        "oversized",
        "forged",
        "wrong_allocation",
        "rank_taken",
        "replayed",
        "revoked",
    ];
    assert_eq!(rig.causes(), causes);

    let fields: serde_json::Value = serde_json::from_str(&revoked.to_json()).unwrap();
    let secret = |name: &str| rig.log().concat().contains(fields[name].as_str().unwrap());
    assert!(!secret("signature") && !secret("nonce"));
}
