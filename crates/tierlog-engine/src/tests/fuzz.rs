//! Every parser of a file or an object, on damaged copies of a stored log. `TIERLOG_SEEDS` picks the seeds.

use std::ops::Range;
use std::time::Duration;

use tierlog_core::{Error, ErrorKind, StorageAdapter};

use super::faulty_disk::Disk;
use super::formats::{dump, unpack};
use super::rig::{Broker, Rig, each_seed, rest};
use crate::ReaderMode;
use crate::simulation::stored::Stored;

/// The polynomial of CRC-32. XORing it into checksummed bytes, at any shift, leaves their checksum as it was, so the
/// damage reaches the parser.
const CRC_POLYNOMIAL: u64 = 0x1_db71_0641;

/// Damages `bytes`, perhaps with those of `other`, a file of the same kind. Says whether checksums must detect it.
fn damage(bytes: &mut Vec<u8>, other: &[u8], random: &mut fastrand::Rng) -> bool {
    let at = random.usize(..bytes.len());
    match random.u8(..10) {
        0 => bytes[at] ^= 1 << random.u8(..8),
        1 => bytes.truncate(at),
        2 => bytes[at..].iter_mut().take(8).for_each(|byte| *byte = u8::MAX),
        3 => bytes[at..].iter_mut().take(512).for_each(|byte| *byte = 0),
        4 => bytes.splice(at.., other.iter().skip(at).copied()).for_each(drop),
        _ => {
            let at = random.usize(32.min(at)..bytes.len());
            let mut pattern = CRC_POLYNOMIAL;
            for shift in 0..24 {
                if random.u8(..8) == 0 {
                    pattern ^= CRC_POLYNOMIAL << shift;
                }
            }
            for (byte, change) in bytes[at..].iter_mut().zip(pattern.to_le_bytes()) {
                *byte ^= change;
            }
            return false;
        }
    }
    true
}

#[test]
fn damage_gives_an_error_that_names_it_or_the_right_records() {
    // Seed 587 makes a chunk whose frames pass their checksums and cannot be read.
    fuzz(&Stored::read("1"), "", 450..600);
}

#[test]
fn damage_to_a_compressed_chunk_or_a_stop_does_too() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    fuzz(&runtime.unwrap().block_on(log_with_a_compressed_tail()), "bucket/tail/", 0..60);
}

/// It has a stop, chunks that its manifest lists, and later ones. Some have blocks, and some only a skeleton.
async fn log_with_a_compressed_tail() -> Stored {
    let mut rig = Rig::new(0);
    let mut files = Stored::default();
    for _ in 0..2 {
        let process = rig.process(&Disk::new());
        *process.link.refused.lock() = Some("archives/");
        let broker = Broker { engine: process.open().await.unwrap(), process };
        broker.fill("small", 2, 3000).await;
        rest(2).await;
        broker.fill("large", 2, 140_000).await;
        broker.fill("small", 1, 10).await;
        rest(2).await;
        files.0.insert("expected.txt".into(), dump(&broker).await.unwrap().into());
        broker.kill().await;
    }
    files.add_bucket(&rig).await;
    files
}

/// Damages one file in each seed, of those whose paths start with `prefix`.
fn fuzz(Stored(files): &Stored, prefix: &str, seeds: Range<u64>) {
    let expected = str::from_utf8(&files["expected.txt"]).unwrap();
    // Group the files by kind, which is in their first 12 bytes, so that the many catalog entries do not crowd out
    // the rest.
    let paths: Vec<_> = files.keys().filter(|path| path.contains('/') && path.starts_with(prefix)).collect();
    let kinds: Vec<_> = paths.chunk_by(|one, next| files[*one][..12] == files[*next][..12]).collect();
    each_seed(seeds, async |seed| {
        let mut files = files.clone();
        let random = &mut fastrand::Rng::with_seed(seed);
        let kind = kinds[seed as usize % kinds.len()];
        let path = kind[random.usize(..kind.len())];
        let other = files[kind[random.usize(..kind.len())]].clone();
        let is_detectable = damage(files.get_mut(path).unwrap(), &other, random);
        let check = |outcome: Result<String, Error>| match outcome {
            Ok(found) => assert!(!is_detectable || found == expected, "{path} gave wrong records"),
            Err(error) => {
                let names_it = error.to_string().contains(path.split_once('/').unwrap().1);
                assert!(
                    error.kind() != ErrorKind::Closed && (!is_detectable || names_it),
                    "{path}: {error:?}"
                );
            }
        };

        let (mut rig, disk) = unpack(&Stored(files)).await;
        rig.options.delete_grace = Duration::from_secs(3000);
        if let Err(error) = rig.verify().await {
            check(Err(error));
        }
        if path.starts_with("bucket/") {
            check(async { dump(&rig.read(ReaderMode::Snapshot).await?).await }.await);
        }
        match rig.start(&disk).await {
            Err(error) => check(Err(error)),
            Ok(broker) => {
                check(dump(&broker).await);
                rest(30).await;
                let offloaded = broker.offload(true).await;
                let dumped = dump(&broker).await;
                check(offloaded.and(dumped));
                broker.kill().await;
            }
        }
        // It may fail, but it must not panic.
        drop(crate::salvage(disk.path(), |_, _| Ok(())));
    });
}
