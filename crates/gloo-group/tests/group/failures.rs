use gloo_group::gloo_frame::{AllGather, GatherError};
use gloo_group::{Cancel, Error, Group};

use crate::{HASTY, Master, each};

fn gather(group: &mut Group, len: usize) -> Result<(), GatherError> {
    group.all_gather(&vec![1; len], &mut vec![0; len * group.world_size()])
}

/// A rank that begins late sees another leave, at that one's deadline, before it reaches its own.
fn silent_ranks(error: &GatherError) -> &[usize] {
    match error.downcast_ref() {
        Some(Error::PeerTimeout { ranks, .. } | Error::PeerLost { awaited: ranks, .. }) => {
            ranks.as_slice()
        }
        _ => panic!("{error}"),
    }
}

#[test]
fn every_rank_names_the_one_that_left() {
    for (world_size, leaver) in [(2, 0), (2, 1), (3, 1), (7, 0), (7, 4)] {
        let mut groups = Master::new().group(world_size);
        each(&mut groups, |group| gather(group, 8).unwrap());
        groups.remove(leaver);
        // Each drops its group on failing, which must not shift the blame.
        each(groups, |mut group| {
            let error = gather(&mut group, 8).unwrap_err();
            assert_eq!((error.code(), error.ranks().as_slice()), ("peer_lost", &[leaver][..]));
            assert!(error.to_string().starts_with(&format!("rank {leaver} ")));
            assert!(matches!(error.downcast_ref(), Some(Error::PeerLost { .. })));
            assert_eq!(gather(&mut group, 8).unwrap_err().code(), "group_broken");
        });
    }
}

#[test]
fn a_failure_reaches_every_rank_while_the_failed_ones_stay() {
    let mut groups = Master::new().group(6);
    groups.remove(3);
    each(&mut groups, |group| assert_eq!(gather(group, 8).unwrap_err().ranks().as_slice(), [3]));
}

#[test]
fn every_rank_names_the_one_that_is_silent() {
    for world_size in [2, 6] {
        let mut groups = Master::new().group(world_size);
        let _silent = groups.remove(1);
        each(&mut groups, |group| {
            // Long enough for the others to begin, on a busy machine.
            group.set_timeout(if world_size == 2 { HASTY } else { 10 * HASTY });
            assert_eq!(silent_ranks(&gather(group, 8).unwrap_err()), [1]);
        });
    }
}

#[test]
fn the_first_rank_to_time_out_tells_the_others_who_is_silent() {
    let mut groups = Master::new().group(6);
    groups[4].set_timeout(10 * HASTY);
    let _silent = groups.remove(1);
    each(&mut groups, |group| {
        let error = gather(group, 8).unwrap_err();
        assert_eq!(error.code(), if group.rank() == 4 { "peer_timeout" } else { "peer_lost" });
        assert_eq!(silent_ranks(&error), [1]);
    });
}

#[test]
fn blocks_of_different_lengths_fail_on_both_ranks() {
    for lengths in [[16, 65_540], [16, 17], [1, 2]] {
        each(Master::new().group(2), |mut group| {
            let rank = group.rank();
            let error = gather(&mut group, lengths[rank]).unwrap_err();
            assert_eq!(error.code(), "length_mismatch");
            assert_eq!(error.ranks().as_slice(), [1 - rank]);
        });
    }
}

#[test]
fn an_all_gather_can_be_cancelled() {
    let (master, cancel) = (Master::new(), Cancel::new());
    let mut groups = each(0..2, |rank| master.rank(rank, 2).cancel_on(&cancel).join().unwrap());
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| gather(&mut groups[0], 8));
        std::thread::sleep(HASTY);
        cancel.cancel();
        assert_eq!(waiting.join().unwrap().unwrap_err().code(), "cancelled");
    });
}
