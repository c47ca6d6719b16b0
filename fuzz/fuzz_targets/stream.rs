//! A connection's raw bytes.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| tierlog_fuzz::send_to_broker(input.to_vec()));
