use std::time::Duration;

use gloo_frame::{AllGather, ThreadRank};

use crate::on_ranks;

#[test]
fn rounds_do_not_mix() {
    on_ranks(4, |rank, mut group| {
        for round in 0..200 {
            let mut gathered = [0; 8];
            group.all_gather(&[round, rank as u8], &mut gathered).unwrap();
            assert_eq!(gathered, [round, 0, round, 1, round, 2, round, 3]);
        }
    });
}

#[test]
fn a_dropped_rank_is_named() {
    on_ranks(3, |rank, mut group| {
        if rank != 1 {
            let error = group.all_gather(b"x", &mut [0; 3]).unwrap_err();
            assert_eq!((error.code(), error.ranks().as_slice()), ("peer_lost", &[1][..]));
        }
    });
}

#[test]
fn silent_ranks_are_named() {
    let mut ranks = ThreadRank::group(3, Duration::from_millis(1));
    let error = ranks[1].all_gather(b"x", &mut [0; 3]).unwrap_err();
    assert_eq!((error.code(), error.ranks().as_slice()), ("peer_timeout", &[0, 2][..]));
}

#[test]
fn blocks_of_different_lengths_fail_on_every_rank() {
    on_ranks(2, |rank, mut group| {
        let error = group.all_gather(&vec![0; rank], &mut vec![0; 2 * rank]).unwrap_err();
        assert_eq!(error.code(), "length_mismatch");
    });
}

#[test]
fn a_buffer_of_the_wrong_length_is_refused() {
    on_ranks(1, |_, mut group| {
        assert_eq!(group.all_gather(b"x", &mut [0; 2]).unwrap_err().code(), "invalid_buffer");
    });
}
