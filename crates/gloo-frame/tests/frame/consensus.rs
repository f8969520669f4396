use gloo_frame::{
    AllGather, Capacity, Consensus, Digest, Error, GatherError, Sides, ThreadRank, check_rank_order,
};
use serde_json::json;

use crate::on_ranks;

type Mode = fn(ThreadRank) -> Result<Consensus<ThreadRank>, Error>;
const MODES: [Mode; 2] = [Consensus::compatible, Consensus::tagged];

fn capacity(bytes: usize) -> Capacity {
    Capacity::new(bytes).unwrap()
}

fn listed<T: Copy>(sides: &Sides<T>) -> Vec<(T, &[usize])> {
    sides.iter().map(|(value, ranks)| (*value, ranks.as_slice())).collect()
}

/// Rank 0 of a group in which `others` says what each other rank sends.
struct Scripted<F> {
    world_size: usize,
    others: F,
    sent: Vec<Vec<u8>>,
}

fn scripted<F: Fn(usize, &mut [u8])>(world_size: usize, others: F) -> Scripted<F> {
    Scripted { world_size, others, sent: Vec::new() }
}

impl<F: Fn(usize, &mut [u8])> AllGather for Scripted<F> {
    fn rank(&self) -> usize {
        0
    }

    fn world_size(&self) -> usize {
        self.world_size
    }

    fn all_gather(&mut self, block: &[u8], gathered: &mut [u8]) -> Result<(), GatherError> {
        self.sent.push(block.to_vec());
        for (rank, place) in gathered.chunks_mut(block.len()).enumerate() {
            place.copy_from_slice(block);
            if rank > 0 {
                (self.others)(rank, place);
            }
        }
        Ok(())
    }
}

#[test]
fn the_compatible_mode_sends_the_python_modules_bytes() {
    let mut group = scripted(2, |_, _| {});
    let mut consensus = Consensus::compatible(&mut group as &mut dyn AllGather).unwrap();
    assert!(consensus.vote(258, true).unwrap().is_unanimous());
    assert!(!consensus.vote(3, false).unwrap().is_unanimous());
    let digest = consensus.agree_on_record(&()).unwrap();
    consensus.gather_records(&[1], capacity(5)).unwrap();
    // Bad input sends nothing, as in Python.
    assert_eq!(consensus.agree_on_record(&0.5).unwrap_err().code(), "unsupported_type");
    assert_eq!(consensus.vote(1 << 63, true).unwrap_err().code(), "invalid_sequence");
    assert_eq!(consensus.refuse().unwrap_err().code(), "not_tagged");

    let null = "74234e98afe7498fb5daf1f36ac2d78acc339464f950703b8c019892f982b90b";
    assert_eq!(digest.to_string(), null);
    let vote = |words: [i64; 2]| words.map(i64::to_ne_bytes).concat();
    let frame = b"\0\0\0\x03[1]\0\0".to_vec();
    assert_eq!(group.sent, [vote([258, 1]), vote([3, 0]), hex::decode(null).unwrap(), frame]);
}

#[test]
fn the_tagged_modes_bytes_are_fixed() {
    let mut consensus = Consensus::tagged(scripted(2, |_, _| {})).unwrap();
    assert!(consensus.vote(258, true).unwrap().is_unanimous());
    consensus.agree_on_digest([7; 32].into()).unwrap();
    consensus.refuse().unwrap();
    consensus.gather_records(&[1], Capacity::MAX).unwrap();
    let tag = |kind: &str, body: &str| format!("ff474631{kind}000000{body:0<64}");
    assert_eq!(
        consensus.into_group().sent.iter().map(hex::encode).collect::<Vec<_>>(),
        [
            tag("56", "00000000000001020000000000000001"),
            tag("41", &"07".repeat(32)),
            tag("52", ""),
            tag("47", "00000000000100000000000000000003"),
            "000000035b315d".into(),
        ]
    );
}

#[test]
fn groups_of_any_size_vote_agree_and_gather() {
    for (mode, world_size) in MODES.into_iter().flat_map(|mode| [1, 2, 5].map(|n| (mode, n))) {
        on_ranks(world_size, |rank, group| {
            let mut consensus = mode(group).unwrap();
            assert!(consensus.vote(i64::MAX as u64, true).unwrap().is_unanimous());
            let tally = consensus.vote(1, rank % 2 == 1).unwrap();
            assert!(!tally.is_unanimous());
            assert!(tally.against().as_slice().iter().copied().eq((0..world_size).step_by(2)));
            consensus.agree_on_record(&json!({"same": true})).unwrap();
            // The second gather is the shorter, so that what the first left behind would show.
            for scale in [9, 1] {
                let text = |rank: usize| "x".repeat(rank * scale);
                let records = consensus.gather_records(&text(rank), capacity(64)).unwrap();
                let expected = (0..world_size).map(|rank| format!("\"{}\"", text(rank)));
                assert_eq!(records, expected.map(String::into_bytes).collect::<Vec<_>>());
            }
        });
    }
}

#[test]
fn a_disagreement_names_the_ranks_on_each_side() {
    for mode in MODES {
        on_ranks(5, |rank, group| {
            let mut consensus = mode(group).unwrap();
            let side = [9, 9, 9, 4, 9][rank];
            let error = consensus.vote(side.into(), true).unwrap_err();
            assert!(error.to_string().contains("9 on ranks 0-2,4, 4 on rank 3"), "{error}");
            let Error::SequencesDisagree { sides, .. } = error else { panic!("{error}") };
            assert_eq!(listed(&sides), [(9, &[0, 1, 2, 4][..]), (4, &[3])]);

            let error = consensus.agree_on_digest([side; 32].into()).unwrap_err();
            let Error::DigestsDisagree { sides, .. } = error else { panic!("{error}") };
            let [most, other] = [[9; 32], [4; 32]].map(Digest::from);
            assert_eq!(listed(&sides), [(most, &[0, 1, 2, 4][..]), (other, &[3])]);
        });
    }
}

#[test]
fn the_largest_group_can_disagree_in_a_short_message() {
    let group = scripted(4096, |rank, block| block[..8].copy_from_slice(&rank.to_be_bytes()));
    let error = Consensus::compatible(group).unwrap().agree_on_record(&0).unwrap_err();
    assert!(error.to_string().contains("and 4080 more on ranks 16-4095"), "{error}");
    assert!(matches!(error, Error::DigestsDisagree { sides, .. } if sides.iter().len() == 4096));
}

#[test]
fn a_group_out_of_range_is_refused() {
    for world_size in [0, 4097] {
        let error = Consensus::tagged(scripted(world_size, |_, _| {})).err().unwrap();
        assert_eq!(error.code(), "invalid_group");
    }
}

/// A call of each kind. The capacities make frames as long as a vote, a digest and a tag.
fn call(consensus: &mut Consensus<ThreadRank>, which: usize) -> Result<(), Error> {
    match which {
        0 => consensus.vote(1, true).map(drop),
        1 => consensus.agree_on_record(&1).map(drop),
        _ => consensus.gather_records(&1, capacity([12, 28, 36][which - 2])).map(drop),
    }
}

#[test]
fn a_tagged_rank_that_refuses_its_input_tells_the_others() {
    on_ranks(3, |rank, group| {
        let mut consensus = Consensus::tagged(group).unwrap();
        if rank == 1 {
            assert_eq!(consensus.vote(u64::MAX, true).unwrap_err().code(), "invalid_sequence");
            assert_eq!(consensus.agree_on_record(&0.5).unwrap_err().code(), "unsupported_type");
            let long = consensus.gather_records("longer than twelve", capacity(12));
            assert_eq!(long.unwrap_err().code(), "too_large");
            consensus.refuse().unwrap();
        } else {
            for which in 0..4 {
                let error = call(&mut consensus, which).unwrap_err();
                assert!(
                    matches!(error, Error::PeerRefused { ranks, .. } if ranks.as_slice() == [1])
                );
            }
        }
        assert!(consensus.vote(2, true).unwrap().is_unanimous());
    });
}

#[test]
fn tagged_ranks_in_different_operations_all_get_an_error() {
    let gathers = [12, 28, 36].map(|bytes| format!("a gather of capacity {bytes}"));
    let operations = [&["a vote".to_owned(), "an agreement".to_owned()][..], &gathers].concat();
    on_ranks(3, |rank, group| {
        let mut consensus = Consensus::tagged(group).unwrap();
        for (most, last) in (0..5).flat_map(|most| (0..5).map(move |last| (most, last))) {
            match call(&mut consensus, if rank == 2 { last } else { most }) {
                Err(Error::OperationsDisagree { sides, .. }) => assert_eq!(
                    sides.to_string(),
                    format!("{} on ranks 0-1, {} on rank 2", operations[most], operations[last])
                ),
                result => assert!(result.is_ok() && most == last, "{most}, {last}: {result:?}"),
            }
        }
    });
}

#[test]
fn ranks_in_different_modes_all_get_an_error() {
    for (first, second) in (0..5).flat_map(|first| (0..5).map(move |second| (first, second))) {
        let results = on_ranks(2, |rank, group| {
            call(&mut MODES[rank](group).unwrap(), [first, second][rank])
        });
        assert!(results.iter().all(Result::is_err), "{first}, {second}: {results:?}");
    }
}

#[test]
fn a_malformed_message_is_blamed_on_its_sender() {
    let spoiled =
        || scripted(3, |rank, block| *block.last_mut().unwrap() |= u8::from(rank == 2) << 1);
    for mode in [Consensus::compatible, Consensus::tagged] {
        let error = mode(spoiled()).unwrap().vote(0, true).unwrap_err();
        assert!(matches!(error, Error::MalformedMessage { ranks, .. } if ranks.as_slice() == [2]));
    }
    let mut consensus = Consensus::compatible(spoiled()).unwrap();
    let error = consensus.gather_records(&0, capacity(8)).unwrap_err();
    assert!(matches!(error, Error::MalformedFrame { rank: 2, .. }));
}

#[test]
fn records_must_be_whole_and_in_rank_order() {
    check_rank_order([0, 1, 2], 3).unwrap();
    for (ranks, code) in [
        (&[0, 1][..], "record_count"),
        (&[0, 1, 2, 3], "record_count"),
        (&[0, 1, 1], "rank_order"),
        (&[1, 0, 2], "rank_order"),
    ] {
        assert_eq!(check_rank_order(ranks.iter().copied(), 3).unwrap_err().code(), code);
    }
}
