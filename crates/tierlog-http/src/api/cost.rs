//! What the bucket costs.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// A store's prices. The default is the list of S3 Standard in us-east-1, for a broker in that region.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Prices {
    /// What is written in front of an amount.
    pub currency: String,
    /// Of keeping 1 GiB for a month.
    pub storage_per_gib_month: f64,
    /// Of 1,000 PUTs, or pages of a listing.
    pub put_per_1000: f64,
    /// Of 1,000 GETs or HEADs.
    pub get_per_1000: f64,
    /// Of downloading 1 GiB.
    pub download_per_gib: f64,
}

impl Default for Prices {
    fn default() -> Self {
        Self {
            currency: "$".to_owned(),
            storage_per_gib_month: 0.023,
            put_per_1000: 0.005,
            get_per_1000: 0.0004,
            download_per_gib: 0.0,
        }
    }
}

impl Prices {
    /// What keeping this many bytes costs for a month.
    pub fn of_storing(&self, bytes: u64) -> f64 {
        gib(bytes) * self.storage_per_gib_month
    }
}

pub(crate) fn gib(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 30)
}

/// The bill for a month of 730 hours, if the bucket stays its present size and requests go on as they have.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Cost {
    /// The sum of the charges.
    pub monthly: f64,
    /// Of the bytes in the bucket: archives, index, tail, and what waits to be deleted.
    pub storage: Charge,
    /// Of PUTs and LISTs.
    pub puts: Charge,
    /// Of GETs and HEADs.
    pub gets: Charge,
    /// Of bytes downloaded.
    pub downloads: Charge,
    /// How far back the requests were counted: since the start, and at most about a day.
    pub window_seconds: u64,
    /// The `cost` settings.
    pub prices: Prices,
    /// What the bytes of `storage` are.
    #[serde(default)]
    pub stored: StoredBytes,
    /// While requests are most of the bill, the topics whose writes each wait for a PUT: those at `bucket`
    /// durability, and at `replica` with no follower in the ISR. At most 10, of those that the user may read.
    #[serde(default)]
    pub bucket_durability_topics: Vec<String>,
    /// Why the bill may be too low, a line each.
    #[serde(default)]
    pub doubts: Vec<String>,
    /// In a cluster, the bill of all brokers together. The fields above are then the share of the one that answers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(no_recursion)]
    pub cluster: Option<Box<Cost>>,
}

/// The bytes in the bucket, by what they are. The parts add up to the quantity of the bill's `storage`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct StoredBytes {
    /// Archived records of the topics that exist. What exceeds the sum of their `stored_bytes` has expired or been
    /// trimmed, and waits for its archive to be dropped or rewritten.
    pub topics: u64,
    /// Archived records of deleted topics, which can still be restored.
    pub deleted_topics: u64,
    /// Records of any topic that are in no archive yet.
    pub tail: u64,
    /// The index of keys and tags.
    pub index: u64,
    /// Manifests, and the archives' directories.
    pub metadata: u64,
    /// Objects that wait out `bucket.delete_grace`.
    pub to_be_deleted: u64,
    /// Whether topics' shares are estimates, because some archives' directories have not been read yet.
    pub shares_are_estimated: bool,
}

impl StoredBytes {
    /// The sum of the parts.
    pub fn total(&self) -> u64 {
        let parts =
            [self.topics, self.deleted_topics, self.tail, self.index, self.metadata, self.to_be_deleted];
        parts.into_iter().fold(0, u64::saturating_add)
    }
}

/// A line of the bill.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Charge {
    /// The bytes, or the requests, in a month.
    pub quantity: u64,
    /// What they cost.
    pub monthly: f64,
}
