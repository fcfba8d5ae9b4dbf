#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| closedts_fuzz::frames(input));
