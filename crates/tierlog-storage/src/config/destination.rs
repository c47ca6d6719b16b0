//! The settings of a second bucket that a command writes to: a backup, or a table.

use tierlog_core::{Result, err};
use tierlog_engine::BucketOptions;

use super::{Config, Layers};

/// What only makes sense for the cloud that it was written for.
const CLOUD_KEYS: [&str; 6] = [
    "bucket.endpoint",
    "bucket.region",
    "bucket.kms_key",
    "bucket.storage_class",
    "bucket.access_key_id",
    "bucket.secret_access_key",
];

impl Layers {
    /// The bucket at `--to`. It has the `bucket.*` settings of `source`, which these layers gave, unless it is in another
    /// cloud, and those of `--to-set` over them.
    pub fn read_destination(
        mut self,
        source: &mut BucketOptions,
        to: &str,
        to_set: &[String],
    ) -> Result<BucketOptions> {
        if to.trim().is_empty() {
            return Err(err!(Config, "--to is empty"));
        }
        self.set("bucket.url", to, "--to");
        let url = Config::read(&mut self)?.tiered.bucket.url;
        match (cloud_of(&source.url), cloud_of(&url)) {
            (None, Some(_)) => {
                // They can only be meant for the destination, and a directory refuses them.
                source.endpoint = None;
                source.kms_key = None;
                source.storage_class = None;
            }
            (Some(from), Some(to)) if from.eq_ignore_ascii_case(to) => {}
            _ => CLOUD_KEYS.iter().for_each(|key| self.set(key, "", "--to")),
        }
        for assignment in to_set {
            if !assignment.starts_with("bucket.") {
                return Err(err!(Config, "--to-set takes only bucket.* settings"));
            }
            self.add_assignment(assignment, "--to-set")?;
        }
        let destination = Config::read(&mut self)?.tiered.bucket;
        if destination.url != url {
            return Err(err!(Config, "--to-set cannot change bucket.url, which is --to"));
        }
        self.finish_for_storage()?;
        Ok(destination)
    }
}

/// The scheme of a URL that is not a directory's.
fn cloud_of(url: &str) -> Option<&str> {
    url.split_once("://").map(|(scheme, _)| scheme).filter(|scheme| !scheme.eq_ignore_ascii_case("file"))
}
