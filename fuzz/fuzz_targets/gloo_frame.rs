//! A payload has one frame, and only the bytes that an agreeing rank sends count as agreement.
#![no_main]

use gloo_frame::{AllGather, Capacity, Consensus, GatherError, decode_frame, encode_frame};

/// Rank 0 of two. The other rank's blocks are cut from `input`.
struct Pair<'a> {
    input: &'a [u8],
    same: bool,
}

impl AllGather for Pair<'_> {
    fn rank(&self) -> usize {
        0
    }

    fn world_size(&self) -> usize {
        2
    }

    fn all_gather(&mut self, block: &[u8], gathered: &mut [u8]) -> Result<(), GatherError> {
        let theirs = self.input.split_off(..block.len()).ok_or(GatherError::new("end", "end"))?;
        self.same = theirs == block;
        gathered.copy_from_slice(&[block, theirs].concat());
        Ok(())
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Ok(payload) = decode_frame(input) {
        let mut frame = vec![0xff; input.len()];
        encode_frame(payload, &mut frame).unwrap();
        assert_eq!(frame, input);
    }
    for mode in [Consensus::compatible, Consensus::tagged] {
        let fresh = || mode(Pair { input, same: false }).unwrap();
        let mut consensus = fresh();
        let unanimous = consensus.vote(1, true).is_ok_and(|tally| tally.is_unanimous());
        assert_eq!(unanimous, consensus.group().same);

        let mut consensus = fresh();
        let agreed = consensus.agree_on_digest([7; 32].into()).is_ok();
        assert_eq!(agreed, consensus.group().same);

        if let Ok(records) = fresh().gather_records(&1, Capacity::new(12).unwrap()) {
            assert!(matches!(records[..], [b"1", theirs] if theirs.len() <= 12));
        }
    }
});
