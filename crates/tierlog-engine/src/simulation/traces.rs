//! Searching every byte of a bucket and of disks for marked values, inside whatever is compressed too.

use std::collections::{BTreeMap, BTreeSet};
use std::io::BufRead;
use std::path::Path;

use tierlog_bucket::layout::{Layout, ObjectKind};
use tierlog_bucket::runs::RunReader;
use tierlog_bucket::{Store, decompress_pieces};
use tierlog_core::batch::{Batch, Term};
use tierlog_core::{Bytes, LogId};

use super::faulty_disk::Disk;
use super::rig::{Process, Rig};
use crate::state::Manifest;

const OPEN: &str = "<<<";
const CLOSE: &str = ">>>";
const LONGEST_NAME: usize = 40;
/// Where a batch's header has its magic, which is 2, and its codec.
const MAGIC_AT: usize = 16;
const CODEC_AT: usize = 22;

/// A value that a search finds by this name.
pub fn marked(name: &str) -> String {
    format!("{OPEN}{name}{CLOSE}")
}

/// The names that were found, each with the objects and files that have it.
#[derive(Default)]
pub struct Traces(BTreeMap<String, BTreeSet<String>>);

impl Traces {
    /// Leaves out `set-aside/`, which no removal reaches.
    pub async fn of(rig: &Rig, disks: &[&Disk]) -> Self {
        let mut traces = Self::default();
        for key in rig.keys("").await {
            traces.search(&format!("bucket/{key}"), &rig.get(&key).await.into());
        }
        for (index, disk) in disks.iter().enumerate() {
            traces.search_folder(&format!("disk {index}"), disk.path());
        }
        traces
    }

    /// Whether a name is in any object or file whose path has `place` in it.
    pub fn has(&self, name: &str, place: &str) -> bool {
        self.0.get(name).is_some_and(|paths| paths.iter().any(|path| path.contains(place)))
    }

    #[track_caller]
    pub fn assert_lacks(&self, name: &str) {
        assert_eq!(self.0.get(name), None, "{name:?} is still stored");
    }

    fn search_folder(&mut self, place: &str, folder: &Path) {
        for entry in std::fs::read_dir(folder).unwrap().map(Result::unwrap) {
            let place = format!("{place}/{}", entry.file_name().display());
            if !entry.path().is_dir() {
                self.search(&place, &std::fs::read(entry.path()).unwrap().into());
            } else if entry.file_name() != "set-aside" {
                self.search_folder(&place, &entry.path());
            }
        }
    }

    fn search(&mut self, place: &str, bytes: &Bytes) {
        for at in indexes_of(OPEN.as_bytes()[0], bytes) {
            let Some(rest) = bytes[at..].strip_prefix(OPEN.as_bytes()) else { continue };
            let mut ends = rest.windows(CLOSE.len()).take(LONGEST_NAME);
            if let Some(length) = ends.position(|window| window == CLOSE.as_bytes()) {
                let name = String::from_utf8_lossy(&rest[..length]).into_owned();
                self.0.entry(name).or_default().insert(place.to_owned());
            }
        }
        for plain in decompress_pieces(bytes) {
            self.search(place, &plain.into());
        }
        for start in indexes_of(2, bytes).filter_map(|at| at.checked_sub(MAGIC_AT)) {
            let is_compressed =
                matches!(bytes.get(start + CODEC_AT - 1..=start + CODEC_AT), Some([0, low]) if low & 7 > 0);
            if is_compressed
                && let Ok(batch) = Batch::first_of(&bytes[start..])
                && batch.has_its_checksum()
            {
                for record in batch.records(bytes).unwrap().iter().map(Result::unwrap) {
                    for part in [record.key, record.value].into_iter().flatten() {
                        self.search(place, &Bytes::copy_from_slice(part));
                    }
                }
            }
        }
    }
}

/// It skips ahead as fast in a debug build as in any other.
fn indexes_of(byte: u8, bytes: &[u8]) -> impl Iterator<Item = usize> {
    let mut rest = bytes;
    std::iter::from_fn(move || {
        let is_found = rest.skip_until(byte).unwrap() > 0 && bytes[bytes.len() - rest.len() - 1] == byte;
        is_found.then(|| bytes.len() - rest.len() - 1)
    })
}

impl Rig {
    /// How many postings the first `logs` logs have for a key. No index run may be waiting for its deletion.
    pub async fn postings_of(&mut self, key: &[u8], logs: u16) -> usize {
        let Process { options, host, .. } = self.process(&Disk::new());
        let store = Store::connect(&options.bucket, host, false).unwrap();
        let mut count = 0;
        for layout in (0..logs).map(|log| Layout(LogId(log))) {
            let manifest = Manifest::newest(&store, layout).await.unwrap().unwrap();
            let stored = store.list(&layout.folder(ObjectKind::Run), None).await.unwrap();
            assert_eq!(stored.len(), manifest.contents.runs.len(), "an old index run is still stored");
            for run in &manifest.contents.runs {
                let mut reader = RunReader::new(&store, layout, run);
                while let Some(posting) = reader.next_posting().await.unwrap() {
                    count += usize::from(posting.term == Term::key(key).into());
                }
            }
        }
        count
    }
}
