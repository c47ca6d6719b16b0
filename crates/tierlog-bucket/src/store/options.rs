//! Which bucket, and how to reach it.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use object_store::ObjectStore;
use tierlog_core::Error;

use super::outage::Outage;

/// Which bucket, and how to reach it.
#[derive(Clone)]
#[non_exhaustive]
pub struct BucketOptions {
    /// A directory, `file://`, `s3://bucket/prefix`, `gs://` or `az://`.
    pub url: String,
    /// The server, if it is not the cloud's own.
    pub endpoint: Option<String>,
    /// S3's region.
    pub region: Option<String>,
    /// S3's key id and secret. Without them the usual `AWS_*` variables are read, and then a profile.
    pub access_key: Option<(String, String)>,
    /// Whether the cloud's metadata service may be asked for credentials.
    pub instance_credentials: bool,
    /// A PEM file of further certificate authorities to trust.
    pub ca_file: Option<PathBuf>,
    /// A KMS key for S3's server-side encryption.
    pub kms_key: Option<String>,
    /// The storage class of archives.
    pub storage_class: Option<String>,
    /// Whether to create a missing S3 bucket or Azure container.
    pub create: bool,
    /// A store to use in place of `url`. It must enforce create-if-absent.
    pub store: Option<Arc<dyn ObjectStore>>,
    /// Whether `store` is treated as a cloud's, and not as a directory. Only the simulations set it.
    #[doc(hidden)]
    pub store_is_remote: bool,
    pub(crate) outage: Outage,
}

impl BucketOptions {
    /// The latest error of the stores that were made from these options or their clones, if their requests have
    /// been failing for `limit` with no progress between. It is for the `tierlog` binary.
    #[doc(hidden)]
    pub fn failing_for(&self, limit: Duration) -> Option<Error> {
        self.outage.error_after(limit)
    }
}

impl Default for BucketOptions {
    fn default() -> Self {
        Self {
            url: "data/bucket".to_owned(),
            endpoint: None,
            region: None,
            access_key: None,
            instance_credentials: false,
            ca_file: None,
            kms_key: None,
            storage_class: None,
            create: false,
            store: None,
            store_is_remote: false,
            outage: Outage::default(),
        }
    }
}

/// Leaves out whatever could hold a secret.
impl fmt::Debug for BucketOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BucketOptions").field("region", &self.region).finish_non_exhaustive()
    }
}
