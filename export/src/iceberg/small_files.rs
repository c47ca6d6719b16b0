//! Which small files to merge. It does no I/O.

use std::collections::BTreeMap;

use super::manifest::Entry;
use super::manifest_list::{DATA, ManifestFile};
use crate::day::Day;
use crate::table::Staged;

/// A day's small files are merged when there are this many of about one size.
const GATHERED_FILES: usize = 5;
/// Below this, a file costs so little to write again that it is merged with any others.
const TINY_BYTES: u64 = 1 << 20;
/// So that merging holds up new records only briefly.
const MAX_GROUPS: usize = 32;
const MAX_GROUP_FILES: usize = 100;

pub struct Policy {
    pub file_bytes: u64,
    /// Whether a day that got no new file is taken to be over, so that even two small files of it are merged.
    pub closes_days: bool,
}

impl Policy {
    /// Groups of files, each to become one.
    pub fn choose<'a>(
        &self,
        manifests: &[ManifestFile],
        entries: &'a [Entry],
        appended: &[Staged],
    ) -> Vec<Vec<&'a Entry>> {
        // A delete file hides rows of the files before it. In a merged file those rows would come back.
        let deletes =
            manifests.iter().filter(|manifest| manifest.content != DATA && manifest.live_files() > 0);
        let last_delete = deletes.map(|manifest| manifest.sequence_number).max();
        let mut days = BTreeMap::<Day, Vec<&Entry>>::new();
        for entry in entries {
            let is_small = entry.file.bytes < self.file_bytes / 4;
            if is_small && Some(entry.sequence_number) > last_delete {
                days.entry(entry.file.day).or_default().push(entry);
            }
        }
        let groups = days.into_iter().filter_map(|(day, files)| {
            let is_over = self.closes_days && appended.iter().all(|staged| staged.file.day != day);
            let group = self.of_about_one_size(files);
            (group.len() >= if is_over { 2 } else { GATHERED_FILES }).then_some(group)
        });
        groups.take(MAX_GROUPS).collect()
    }

    /// Leaves out a file that is much larger than all the smaller ones together. Each merge of a record then makes
    /// its file half as large again, so it is written only a few times.
    fn of_about_one_size<'a>(&self, mut files: Vec<&'a Entry>) -> Vec<&'a Entry> {
        files.sort_by_key(|entry| entry.file.bytes);
        files.truncate(MAX_GROUP_FILES);
        let mut total: u64 = files.iter().map(|entry| entry.file.bytes).sum();
        while let Some(largest) = files.last().map(|entry| entry.file.bytes)
            && (total > self.file_bytes || largest > TINY_BYTES.max(2 * (total - largest)))
        {
            files.pop();
            total -= largest;
        }
        files.sort_by_key(|entry| entry.sequence_number);
        files
    }
}

#[cfg(test)]
mod tests {
    use super::super::manifest::Status;
    use super::super::manifest_list::Count;
    use super::*;
    use crate::data_file::DataFile;

    const POLICY: Policy = Policy { file_bytes: 128 << 20, closes_days: false };

    fn entry(sequence_number: i64, bytes: u64) -> Entry {
        let file = DataFile { day: Some(1), records: 1, bytes, statistics: Vec::new() };
        Entry {
            status: Status::Existing,
            snapshot_id: 1,
            sequence_number,
            path: sequence_number.to_string(),
            file,
        }
    }

    #[test]
    fn a_trickle_leaves_few_files_and_is_written_a_few_times() {
        let mut entries = Vec::new();
        let mut written = 0;
        for commit in 0..5000 {
            entries.push(entry(2 * commit, 100_000));
            if let Some(group) = POLICY.choose(&[], &entries, &[]).pop() {
                let merged = entry(2 * commit + 1, group.iter().map(|entry| entry.file.bytes).sum());
                let paths: Vec<String> = group.iter().map(|entry| entry.path.clone()).collect();
                entries.retain(|entry| !paths.contains(&entry.path));
                written += merged.file.bytes;
                entries.push(merged);
            }
            assert!(entries.iter().filter(|entry| entry.file.bytes < 32 << 20).count() <= 10);
        }
        assert!(written < 10 * 5000 * 100_000, "{written}");
    }

    #[test]
    fn files_that_a_delete_file_may_apply_to_are_left_alone() {
        let entries: Vec<Entry> = (1..=10).map(|number| entry(number, 100)).collect();
        let deletes = ManifestFile {
            path: String::new(),
            bytes: 0,
            spec_id: 0,
            content: 1,
            sequence_number: 5,
            min_sequence_number: 5,
            added_snapshot_id: 1,
            added: Count { files: 1, rows: 1 },
            existing: Count::default(),
            deleted: Count::default(),
            partitions: None,
            key_metadata: None,
        };
        let groups = POLICY.choose(&[deletes], &entries, &[]);
        assert_eq!(
            Vec::from_iter(groups.concat().iter().map(|entry| entry.sequence_number)),
            [6, 7, 8, 9, 10]
        );
    }
}
