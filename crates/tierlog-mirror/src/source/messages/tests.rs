//! Replies that are not what they should be. `fuzz/` does the same for longer.

use super::fetch::Fetch;
use super::metadata::MetadataRequest;
use super::*;

fn decode_as<R: Request>(write: impl FnOnce(&mut Vec<u8>), version: i16, is_cut: bool) -> Read<R::Reply> {
    let mut bytes = Vec::new();
    write(&mut bytes);
    decode::<R>(Reply::new(&bytes.into(), version, false, is_cut))
}

#[test]
fn no_reply_makes_it_panic() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..20_000 {
        // Mostly small numbers, so that counts and lengths are often believed.
        let mut byte =
            |_| if random.u8(..16) == 0 { random.u8(..) } else { [0, 0, 0, 1, 2][random.usize(..5)] };
        let bytes = Vec::from_iter((0..200).map(&mut byte));
        decode_as_every_reply(&[&[random.u8(..)], &bytes[..]].concat());
    }
}

#[test]
fn a_count_is_not_believed_beyond_the_bytes() {
    let refusal = decode_as::<MetadataRequest>(
        |out| out.extend([0, i32::MAX].map(i32::to_be_bytes).concat()),
        7,
        false,
    );
    assert_eq!(refusal.unwrap_err().0, "a length is 2147483647, with 0 bytes left");
}

#[test]
fn the_start_of_a_fetch_that_is_too_large_names_its_partition() {
    let start = |out: &mut Vec<u8>| {
        use bytes::BufMut;
        out.put_bytes(0, 10); // Throttle time, error and session.
        out.put_slice(b"\0\0\0\x01\0\x01t\0\0\0\x02");
        for (partition, length) in [(3, 0), (4, 50 << 20)] {
            out.put_i32(partition);
            out.put_bytes(0, 30); // Error, three offsets, and no aborted transactions.
            out.put_i32(length);
        }
    };
    assert!(decode_as::<Fetch>(start, 10, false).is_err());
    let fetched = decode_as::<Fetch>(start, 10, true).unwrap().unwrap();
    let found = fetched.partitions.iter().map(|it| (it.partition, it.batches.is_some()));
    assert_eq!(Vec::from_iter(found), [(3, true), (4, false)]);
}
