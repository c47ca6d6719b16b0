//! The same input as `requests`, for a broker on the real engine. Only that has transactions, stored groups and fetch
//! sessions. It is far too slow to find valid requests by itself, so start it from the corpus of `requests`:
//! `cargo +nightly fuzz run --sanitizer none engine fuzz/corpus/requests`.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| tierlog_fuzz::send_to_engine(tierlog_fuzz::frame_requests(input)));
