use gloo_frame::{Capacity, decode_frame, encode_frame};
use proptest::collection::vec;
use proptest::prelude::*;

fn frame_of(payload: &[u8], capacity: usize, dirt: u8) -> Vec<u8> {
    let mut frame = vec![dirt; Capacity::new(capacity).unwrap().frame_len()];
    encode_frame(payload, &mut frame).unwrap();
    frame
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn every_payload_round_trips_without_a_copy(
        payload in vec(any::<u8>(), 0..600), spare in 1..300_usize, dirt: u8,
    ) {
        let frame = frame_of(&payload, payload.len() + spare, dirt);
        let decoded = decode_frame(&frame).unwrap();
        prop_assert_eq!(decoded, &payload);
        prop_assert_eq!(decoded.as_ptr(), frame[4..].as_ptr());
    }

    #[test]
    fn a_payload_has_exactly_one_valid_frame(
        payload in vec(0..2_u8, 0..20), spare in 1..20_usize,
        changes in vec((any::<prop::sample::Index>(), 0..40_u8), 1..4),
    ) {
        let capacity = payload.len() + spare;
        let mut frame = frame_of(&payload, capacity, 0);
        for (place, byte) in changes {
            *place.get_mut(&mut frame) = byte;
        }
        if let Ok(decoded) = decode_frame(&frame) {
            prop_assert_eq!(&frame_of(decoded, capacity, 0xff), &frame);
        }
    }
}

#[test]
fn the_smallest_and_largest_frames_can_be_full() {
    assert_eq!(frame_of(b"x", 1, 9), b"\0\0\0\x01x");
    let frame = frame_of(&[7; 65_536], 65_536, 9);
    assert_eq!(frame[..5], [0, 1, 0, 0, 7]);
    assert_eq!(decode_frame(&frame).unwrap(), [7; 65_536]);
}

#[test]
fn a_buffer_that_is_no_frame_is_refused() {
    for len in [0, 3, 4, 65_541] {
        assert_eq!(encode_frame(b"", &mut vec![0; len]).unwrap_err().code(), "bad_limit");
        assert_eq!(decode_frame(&vec![0; len]).unwrap_err().code(), "bad_limit");
    }
}

#[test]
fn a_payload_that_does_not_fit_leaves_the_buffer_alone() {
    let mut frame = [9; 6];
    assert_eq!(encode_frame(b"abc", &mut frame).unwrap_err().code(), "payload_too_large");
    assert_eq!(frame, [9; 6]);
}

#[test]
fn a_false_length_and_dirty_padding_are_refused() {
    for (frame, code) in [
        (b"\0\0\0\x03ab", "invalid_frame_length"),
        (b"\xff\xff\xff\xffab", "invalid_frame_length"),
        (b"\0\0\0\x01ab", "nonzero_padding"),
    ] {
        assert_eq!(decode_frame(frame).unwrap_err().code(), code);
    }
}
