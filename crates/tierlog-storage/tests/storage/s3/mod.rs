//! The tiered engine on S3.
//!
//! The suite runs on a server in this process, on MinIO and LocalStack in containers if Docker answers, and on
//! the server that `TIERLOG_TEST_S3_ENDPOINT`, `_ACCESS_KEY` and `_SECRET_KEY` name. That must be a server for
//! tests: each one leaves a bucket behind, or a prefix in the bucket that `TIERLOG_TEST_S3_BUCKET` names.
//!
//! The other modules inject faults, and so run only on the server in this process.

mod backup;
mod bad_days;
mod claims;
mod containers;
mod directory;
mod minio_type;
mod place;
mod server;
mod settings;
mod suite;
mod transfers;
