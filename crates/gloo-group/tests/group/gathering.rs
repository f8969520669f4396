use gloo_group::Group;
use gloo_group::gloo_frame::{AllGather, Capacity, Consensus};

use crate::{Master, each};

fn block(rank: usize, len: usize) -> Vec<u8> {
    let pattern = Vec::from_iter((0..251).map(|index| (index * 7 + rank + len) as u8));
    let mut block = pattern.repeat(len / pattern.len() + 1);
    block.truncate(len);
    block
}

fn gather(group: &mut Group, len: usize) {
    let mut gathered = vec![0xee; len * group.world_size()];
    group.all_gather(&block(group.rank(), len), &mut gathered).unwrap();
    let expected = Vec::from_iter((0..group.world_size()).map(|rank| block(rank, len)));
    assert!(gathered == expected.concat(), "blocks of {len}");
}

#[test]
fn groups_of_any_size_gather_blocks_of_any_length() {
    for world_size in (1..=8).chain([17]) {
        each(Master::new().group(world_size), |mut group| {
            [16, 0, 1, 2, 3, 47, 65_540, 0, 16].into_iter().for_each(|len| gather(&mut group, len));
        });
    }
}

#[test]
fn blocks_larger_than_the_sockets_buffers_do_not_deadlock() {
    for world_size in [2, 3] {
        each(Master::new().group(world_size), |mut group| gather(&mut group, 24 << 20 | 1));
    }
}

#[test]
fn ranks_that_run_ahead_stay_in_step() {
    each(Master::new().group(4), |mut group| (0..500).for_each(|len| gather(&mut group, len % 9)));
}

#[test]
fn a_refusal_reaches_the_other_ranks_in_tagged_mode() {
    each(Master::new().group(3), |group| {
        let refuses = group.rank() == 1;
        let mut consensus = Consensus::tagged(group).unwrap();
        let error = consensus.gather_records(&refuses.then_some(0.5), Capacity::MAX).unwrap_err();
        assert_eq!(error.code(), if refuses { "unsupported_type" } else { "peer_refused" });
        assert!(consensus.vote(0, true).unwrap().is_unanimous());
    });
}

#[test]
fn a_buffer_of_the_wrong_length_does_not_end_the_group() {
    each(Master::new().group(2), |mut group| {
        assert_eq!(group.all_gather(b"x", &mut [0; 3]).unwrap_err().code(), "invalid_buffer");
        gather(&mut group, 4);
    });
}

#[test]
fn a_group_can_be_shared_between_threads() {
    fn shareable<T: Send + Sync>() {}
    shareable::<(Group, gloo_group::GroupBuilder, gloo_group::Error, Consensus<Group>)>();
}
