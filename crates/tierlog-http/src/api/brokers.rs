//! Brokers, and their recent traffic.

use serde::Serialize;
use utoipa::ToSchema;

/// A broker, in a listing.
#[derive(Clone, Serialize, ToSchema)]
pub(crate) struct Broker {
    /// Its id in Kafka's metadata.
    pub node_id: i32,
    pub version: String,
    /// The newest format of a bucket that its release reads.
    pub newest_format: u16,
    /// The addresses of its Kafka listeners, as advertised or else as bound.
    pub kafka: Vec<String>,
    /// Its own URL.
    pub http: String,
    /// When it started, in milliseconds since 1970.
    pub started_ms: i64,
    pub ready: bool,
    pub read_only: bool,
    pub storage_type: &'static str,
    /// That of topics that set none.
    pub durability: String,
    pub cluster_id: String,
    /// The epoch of its log, or the highest of several.
    pub epoch: u32,
    /// How many partitions it serves.
    pub partitions: u64,
    /// Its open connections, Kafka's and HTTP's, if it is the broker that answers.
    pub connections: Option<u64>,
}

/// Rates for the last hour. Each list has a number, per second, for each of `times_ms`.
#[derive(Default, Serialize, ToSchema)]
pub(crate) struct Throughput {
    /// The end of each interval, in milliseconds since 1970.
    pub times_ms: Vec<i64>,
    pub written_records: Vec<f32>,
    /// From clients.
    pub written_bytes: Vec<f32>,
    /// To clients.
    pub read_bytes: Vec<f32>,
    /// To the bucket.
    pub uploaded_bytes: Vec<f32>,
    /// From the bucket.
    pub downloaded_bytes: Vec<f32>,
}
