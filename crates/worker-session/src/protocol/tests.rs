use fastrand::Rng;

use super::*;

/// The byte that belongs at this offset of either stream.
fn byte_at(offset: u64) -> u8 {
    (offset.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8
}

/// Two ends, and the bytes that are on their way to each.
struct Simulation {
    ends: [StreamState; 2],
    in_flight: [Vec<u8>; 2],
    rng: Rng,
}

const WORKER: usize = 0;
const SERVICE: usize = 1;

impl Simulation {
    fn new(seed: u64) -> Self {
        let ends = [StreamState::default(), StreamState::adopting(0)];
        Self { ends, in_flight: Default::default(), rng: Rng::with_seed(seed) }
    }

    fn size(&mut self) -> usize {
        let bits = if self.rng.u8(..40) == 0 { 20 } else { self.rng.u32(1..10) };
        self.rng.usize(1..1 << bits)
    }

    fn write(&mut self, side: usize) {
        let (size, end) = (self.size() as u64, &mut self.ends[side]);
        if end.first_idle_ms().is_some() && !end.is_write_closed() {
            end.write(&Vec::from_iter((end.written..end.written + size).map(byte_at)));
        }
    }

    fn read(&mut self, side: usize, size: usize) {
        let (mut buffer, offset) = (vec![0; size], self.ends[side].read);
        let count = self.ends[side].read(&mut buffer);
        assert!(buffer[..count].iter().copied().eq((offset..offset + count as u64).map(byte_at)));
    }

    fn send(&mut self, side: usize) {
        while let Some(frame) = self.ends[side].next_frame(|| 0) {
            let body = frame.encode(&mut self.in_flight[1 - side]);
            self.in_flight[1 - side].extend(body);
        }
    }

    fn deliver(&mut self, side: usize, size: usize) {
        let count = size.min(self.in_flight[side].len());
        self.ends[side].receive(self.in_flight[side].drain(..count).as_slice()).unwrap();
    }

    fn disconnect(&mut self) {
        self.ends.iter_mut().for_each(StreamState::reset_connection);
        self.in_flight = Default::default();
    }

    fn run_until_quiet(&mut self) {
        for side in [WORKER, SERVICE].repeat(6) {
            self.deliver(side, usize::MAX);
            self.read(side, WINDOW);
            self.ends[side].acknowledge();
            self.send(side);
        }
    }
}

#[test]
fn no_schedule_of_disconnections_and_restarts_loses_or_repeats_a_byte() {
    let schedules = std::env::var("SCHEDULES").map_or(40, |count| count.parse().unwrap());
    for seed in 0..schedules {
        let mut it = Simulation::new(seed);
        for _ in 0..400 {
            let (side, size) = (it.rng.usize(..2), it.size());
            let read_before = it.ends.each_ref().map(|end| end.read);
            match it.rng.u8(..100) {
                0..20 => it.write(side),
                20..40 => {
                    it.read(side, size);
                    continue;
                }
                40..65 => it.send(side),
                65..90 => it.deliver(side, size),
                90..94 => it.ends[side].acknowledge(),
                94..96 => it.ends[side].release_memory(),
                96..99 => it.disconnect(),
                _ => {
                    it.ends[SERVICE] = StreamState::adopting(it.ends[SERVICE].read);
                    it.disconnect();
                }
            }
            assert_eq!(it.ends.each_ref().map(|end| end.read), read_before, "seed {seed}");
            assert!(it.ends.iter().all(|end| end.inbox.len().max(end.outbox.len()) <= WINDOW));
        }
        it.run_until_quiet();
        it.ends.iter_mut().for_each(StreamState::close_write);
        it.run_until_quiet();
        let [worker, service] = &it.ends;
        assert_eq!((worker.read, service.read), (service.written, worker.written), "seed {seed}");
        assert!(it.ends.iter().all(|end| end.is_delivered() && end.has_end()), "seed {seed}");
    }
}

#[test]
fn a_service_that_lost_its_offset_starts_at_its_last_acknowledgement() {
    let mut it = Simulation::new(0);
    it.run_until_quiet();
    it.ends[WORKER].write(&Vec::from_iter((0..10).map(byte_at)));
    it.run_until_quiet();
    it.ends[WORKER].write(&Vec::from_iter((10..15).map(byte_at)));
    it.send(WORKER);
    it.deliver(SERVICE, usize::MAX);
    it.read(SERVICE, 5);

    it.ends[SERVICE] = StreamState::adopting(0);
    it.disconnect();
    it.send(WORKER);
    it.deliver(SERVICE, usize::MAX);
    assert_eq!(it.ends[SERVICE].offsets(), (10, 0));
}

#[test]
fn a_writer_stops_at_the_window_until_the_other_end_reads() {
    let mut it = Simulation::new(0);
    it.run_until_quiet();
    let bytes = Vec::from_iter((0..2 * WINDOW as u64).map(byte_at));
    assert_eq!(it.ends[WORKER].write(&bytes), WINDOW);
    assert_eq!(it.ends[WORKER].write(&bytes[WINDOW..]), 0);
    it.run_until_quiet();
    assert_eq!(it.ends[WORKER].write(&bytes[WINDOW..]), WINDOW);
}

#[test]
fn frames_that_no_correct_end_sends_are_violations() {
    let (flood, unsent) = (vec![0; WINDOW + 1], Ack { read: 0, received: 1, has_end: false });
    let resume = Resume { ack: Ack::default(), retained_from: 0, written: 0, idle_ms: 0 };
    let cases: [&[Frame<'_>]; 4] = [
        &[Frame::Data(&flood)],
        &[Frame::Ack(unsent)],
        &[Frame::End, Frame::Data(b"late")],
        &[Frame::Resume(resume)],
    ];
    for frames in cases {
        let (mut it, mut bytes) = (Simulation::new(0), Vec::new());
        it.run_until_quiet();
        for frame in frames {
            let body = frame.encode(&mut bytes);
            bytes.extend(body);
        }
        assert!(it.ends[SERVICE].receive(&bytes).is_err());
    }
}
