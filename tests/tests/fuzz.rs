//! The fuzz targets on seeded input.

use closedts_tests::fuzz;
use closedts_wire::{Delta, Promise, RangeId, codec::Message};
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};

fn seeded(target: fn(&[u8]), cases: u64, input: impl Fn(&mut Xoshiro256PlusPlus) -> Vec<u8>) {
    for seed in 0..cases {
        let input = input(&mut Xoshiro256PlusPlus::seed_from_u64(seed));
        assert!(std::panic::catch_unwind(|| target(&input)).is_ok(), "seed {seed}");
    }
}

fn noise(rng: &mut Xoshiro256PlusPlus) -> Vec<u8> {
    (0..rng.random_range(0..2000)).map(|_| rng.random()).collect()
}

#[test]
fn the_frame_decoder_takes_any_bytes() {
    seeded(fuzz::frames, 5000, |rng| {
        let promises =
            (0..rng.random_range(0..700)).map(|n| (RangeId(n), Promise::default())).collect();
        let mut frame = Message::Delta(Delta { promises, ..Delta::default() }).encode()[0].to_vec();
        let damaged = rng.random_range(0..frame.len());
        frame[damaged] = rng.random();
        frame
    });
}

#[test]
fn the_table_takes_any_frames() {
    seeded(fuzz::table, 2000, noise);
}

#[test]
fn the_sender_takes_any_promises() {
    seeded(fuzz::promises, 2000, noise);
}
