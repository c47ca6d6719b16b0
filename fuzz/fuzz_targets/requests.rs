//! Requests that are always well framed, so that mutations reach the bodies.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| tierlog_fuzz::send_to_broker(tierlog_fuzz::frame_requests(input)));
