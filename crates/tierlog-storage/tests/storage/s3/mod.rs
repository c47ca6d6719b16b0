//! The tiered engine on S3, and on the other clouds.
//!
//! The suite runs on a server in this process, on MinIO and LocalStack in containers if Docker answers, and on
//! the server that `TIERLOG_TEST_S3_ENDPOINT`, `_ACCESS_KEY` and `_SECRET_KEY` name. That must be a server for
//! tests: each one leaves a bucket behind, or a prefix in the bucket that `TIERLOG_TEST_S3_BUCKET` names.
//!
//! `azure` runs on Azurite. The other modules inject faults, and so run only on the server in this process.

mod azure;
mod claims;
mod containers;
mod directory;
mod environment;
mod gcs;
mod keys;
mod listings;
mod minio_type;
mod object_lock;
mod outages;
pub mod place;
pub mod server;
mod settings;
mod suite;
mod transfers;
