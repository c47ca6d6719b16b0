//! Requests that are always well framed, so that mutations reach the bodies. In the input each is an API key
//! byte, a version byte and a body, and a separator lies between them.

#![no_main]

const SEPARATOR: &[u8] = b"\xaa\x55";

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut rest = input;
    let mut stream = Vec::new();
    while let [key, version, after @ ..] = rest {
        let end = after.windows(SEPARATOR.len()).position(|window| window == SEPARATOR);
        let body = &after[..end.unwrap_or(after.len())];
        let header = [0, *key, 0, *version, 0, 0, 0, 0, 0, 0];
        stream.extend(((header.len() + body.len()) as u32).to_be_bytes());
        stream.extend(header.iter().chain(body));
        rest = after.get(body.len() + SEPARATOR.len()..).unwrap_or_default();
    }
    tierlog_fuzz::send_to_broker(stream);
});
