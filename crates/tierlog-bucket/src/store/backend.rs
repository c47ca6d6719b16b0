//! A connected store: its clients, and what they can do beyond `ObjectStore`.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use object_store::ObjectStore;
use object_store::aws::AmazonS3;
use object_store::azure::AzureCredentialProvider;
use object_store::client::HttpClient;
use object_store::list::PaginatedListStore;
use object_store::multipart::MultipartStore;
use object_store::path::Path;

use super::keys::Keys;

/// What the client of each cloud can do.
pub(super) trait CloudClient: ObjectStore + MultipartStore + PaginatedListStore {}

impl<T: ObjectStore + MultipartStore + PaginatedListStore> CloudClient for T {}

pub(super) enum Client {
    /// A directory, or a caller's own store.
    Plain(Arc<dyn ObjectStore>),
    S3(S3),
    Gcs(Arc<dyn CloudClient>),
    Azure(Azure),
}

pub(super) struct S3 {
    pub(super) plain: Arc<AmazonS3>,
    /// A bucket with Object Lock takes no upload without a checksum. This client is used only once the bucket has
    /// said so, since a checksum costs time, and some stores refuse the header.
    pub(super) checksummed: Arc<AmazonS3>,
    pub(super) needs_checksums: AtomicBool,
    pub(super) region: Option<String>,
    pub(super) http: HttpClient,
}

pub(super) struct Azure {
    pub(super) client: Arc<dyn CloudClient>,
    pub(super) account: String,
    pub(super) container_url: String,
    pub(super) credentials: AzureCredentialProvider,
    pub(super) http: HttpClient,
}

pub(super) struct Backend {
    pub(super) client: Client,
    pub(super) keys: Keys,
    pub(super) endpoint: Option<String>,
    pub(super) directory: Option<PathBuf>,
    pub(super) prefix: Path,
    /// Whether `bucket.create` is set, so that no message asks for it.
    pub(super) is_created_if_missing: bool,
    /// The bucket as messages name it.
    pub(super) display_name: String,
}

impl Backend {
    pub(super) fn plain(objects: Arc<dyn ObjectStore>, display_name: String) -> Self {
        Self { display_name, ..Self::new(Client::Plain(objects), Keys::named("the store's settings"), None) }
    }

    pub(super) fn new(client: Client, keys: Keys, endpoint: Option<String>) -> Self {
        Self {
            client,
            keys,
            endpoint,
            directory: None,
            prefix: Path::default(),
            is_created_if_missing: false,
            display_name: String::new(),
        }
    }

    pub(super) fn objects(&self) -> &dyn ObjectStore {
        match &self.client {
            Client::Plain(objects) => &**objects,
            Client::S3(s3) => s3.current(),
            Client::Gcs(client) | Client::Azure(Azure { client, .. }) => &**client,
        }
    }

    /// The same store, if it lists in pages and gives its uploads ids, by which they can be aborted after a crash.
    pub(super) fn cloud(&self) -> Option<&dyn CloudClient> {
        match &self.client {
            Client::Plain(_) => None,
            Client::S3(s3) => Some(s3.current()),
            Client::Gcs(client) | Client::Azure(Azure { client, .. }) => Some(&**client),
        }
    }

    /// The flag that turns checksums on, if the store has one and it is off.
    pub(super) fn checksum_flag_if_off(&self) -> Option<&AtomicBool> {
        let Client::S3(s3) = &self.client else { return None };
        if s3.needs_checksums.load(Ordering::Relaxed) { None } else { Some(&s3.needs_checksums) }
    }

    /// A storage class in the letter case that the store wants.
    pub(super) fn storage_class_name(&self, class: &str) -> String {
        match (&self.client, class.split_at_checked(1)) {
            (Client::Plain(_), _) | (_, None) => class.to_owned(),
            (Client::S3(_) | Client::Gcs(_), _) => class.to_uppercase(),
            (Client::Azure(_), Some((initial, rest))) => initial.to_uppercase() + &rest.to_lowercase(),
        }
    }
}

impl S3 {
    fn current(&self) -> &AmazonS3 {
        if self.needs_checksums.load(Ordering::Relaxed) { &self.checksummed } else { &self.plain }
    }
}
