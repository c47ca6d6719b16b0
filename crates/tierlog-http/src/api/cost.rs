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
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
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
}

/// A line of the bill.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Charge {
    /// The bytes, or the requests, in a month.
    pub quantity: u64,
    /// What they cost.
    pub monthly: f64,
}
