//! From a URL to a client. Nothing here makes a request, and no metadata service is ever asked unbidden.

use std::path::{Path as FilePath, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::local::LocalFileSystem;
use object_store::multipart::MultipartStore;
use object_store::path::Path;
use object_store::{Certificate, ClientOptions, ObjectStore, RetryConfig};
use tierlog_core::{Result, err};
use url::Url;

use super::BucketOptions;

/// Classes whose objects must be restored before they can be read.
const OFFLINE_CLASSES: [&str; 2] = ["GLACIER", "DEEP_ARCHIVE"];

pub(super) struct Backend {
    pub(super) objects: Arc<dyn ObjectStore>,
    /// The same store, if its uploads have ids by which they can be aborted after a crash.
    pub(super) multipart: Option<Arc<dyn MultipartStore>>,
    /// The same store, with its region, if it is S3.
    pub(super) s3: Option<(Arc<AmazonS3>, Option<String>)>,
    pub(super) directory: Option<PathBuf>,
    pub(super) prefix: Path,
    /// The bucket as messages name it.
    pub(super) shown: String,
}

pub(super) fn connect(options: &BucketOptions, writable: bool) -> Result<Backend> {
    if let Some(objects) = options.store.clone() {
        return Ok(Backend::plain(objects.clone(), objects.to_string()));
    }
    if !options.url.contains("://") {
        return directory(FilePath::new(&options.url), options, writable);
    }
    let url = parse_url("bucket.url", &options.url)?;
    if url.scheme() == "file" {
        let path = url
            .to_file_path()
            .map_err(|()| err!(Config, "bucket.url {url} needs an absolute path: file:///dir"))?;
        return directory(&path, options, writable);
    }

    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but it needs only a C compiler")]
    let _already_chosen = rustls::crypto::ring::default_provider().install_default();
    let name = url
        .host_str()
        .ok_or_else(|| err!(Config, "bucket.url {url} names no bucket; write s3://bucket/prefix"))?;
    check_word("the bucket's name in bucket.url", Some(name), is_in_names)?;
    if url.port().is_some() {
        return Err(err!(
            Config,
            "bucket.url names a bucket, not a server; put the address in bucket.endpoint"
        ));
    }
    check_word("bucket.storage_class", options.storage_class.as_deref(), is_in_names)?;
    check_word("bucket.kms_key", options.kms_key.as_deref(), char::is_ascii_graphic)?;
    let class = options.storage_class.as_deref().unwrap_or_default().to_uppercase();
    if OFFLINE_CLASSES.contains(&class.as_str()) || (url.scheme() == "az" && class == "ARCHIVE") {
        return Err(err!(
            Config,
            "bucket.storage_class {class} needs a restore before each read; choose one that does not"
        ));
    }
    if options.kms_key.is_some() && url.scheme() != "s3" {
        return Err(err!(
            Config,
            "bucket.kms_key is for s3:// only; set a default key on the bucket instead"
        ));
    }
    let (backend, endpoint) = match url.scheme() {
        "s3" => s3(name, options)?,
        "gs" => (gcs(name, options)?, options.endpoint.clone()),
        "az" => (azure(name, options)?, options.endpoint.clone()),
        other => {
            let hint = "use a directory, file://, s3://, gs:// or az://, and put a server's address in bucket.endpoint";
            return Err(err!(Config, "bucket.url cannot start with {other}://; {hint}"));
        }
    };
    let prefix = Path::from_url_path(url.path())
        .map_err(|error| err!(Config, "bucket.url has a bad prefix: {error}"))?;
    let shown = endpoint.map_or_else(|| url.to_string(), |endpoint| format!("{url} at {endpoint}"));
    Ok(Backend { prefix, shown, ..backend })
}

impl Backend {
    fn plain(objects: Arc<dyn ObjectStore>, shown: String) -> Self {
        Self { objects, multipart: None, s3: None, directory: None, prefix: Path::default(), shown }
    }

    fn cloud<S: ObjectStore + MultipartStore>(store: Arc<S>) -> Self {
        Self { multipart: Some(store.clone()), ..Self::plain(store, String::new()) }
    }
}

/// Checks text that goes into a header or an address, where `object_store` panics on what does not fit. The text
/// is not repeated in the error.
fn check_word(setting: &str, word: Option<&str>, is_allowed: fn(&char) -> bool) -> Result<()> {
    match word.map(|word| (word.is_empty(), word.chars().find(|c| !is_allowed(c)))) {
        Some((true, _)) => Err(err!(Config, "{setting} is empty")),
        Some((_, Some(stray))) => Err(err!(Config, "{setting} cannot hold {stray:?}; take it out")),
        _ => Ok(()),
    }
}

fn is_in_names(c: &char) -> bool {
    c.is_ascii_alphanumeric() || ['.', '-', '_'].contains(c)
}

/// The text is not repeated in errors, as it may hold a secret.
fn parse_url(setting: &str, text: &str) -> Result<Url> {
    let url = Url::parse(text).map_err(|error| err!(Config, "{setting} is not a URL: {error}"))?;
    if !url.username().is_empty() || url.password().is_some() || url.query().is_some() {
        return Err(err!(Config, "{setting} cannot hold a login or a query; give keys in the environment"));
    }
    Ok(url)
}

fn directory(path: &FilePath, options: &BucketOptions, writable: bool) -> Result<Backend> {
    if options.endpoint.is_some() || options.kms_key.is_some() || options.storage_class.is_some() {
        return Err(err!(
            Config,
            "bucket.url is the directory {path:?}, which has no use for bucket.endpoint, kms_key or storage_class; \
             set it to s3://bucket/prefix"
        ));
    }
    let unusable =
        |error: std::io::Error| err!(Config, "cannot use {path:?} as the bucket: {error}; check bucket.url");
    if writable && !path.is_dir() {
        std::fs::create_dir_all(path).map_err(unusable)?;
        for above in path.canonicalize().map_err(unusable)?.ancestors().skip(1) {
            let _perhaps_not_ours_to_read = std::fs::File::open(above).and_then(|dir| dir.sync_all());
        }
    }
    let root = path.canonicalize().map_err(unusable)?;
    let files =
        LocalFileSystem::new_with_prefix(&root).map_err(|error| unusable(std::io::Error::other(error)))?;
    Ok(Backend {
        directory: Some(root),
        ..Backend::plain(Arc::new(files.with_fsync(true)), path.display().to_string())
    })
}

/// Deadlines and retries are the [`Store`](super::Store)'s, which counts every request.
fn no_retries() -> RetryConfig {
    RetryConfig { max_retries: 0, ..RetryConfig::default() }
}

fn client_options(options: &BucketOptions, endpoint: Option<&str>) -> Result<ClientOptions> {
    let mut client =
        ClientOptions::new().with_timeout_disabled().with_pool_idle_timeout(Duration::from_secs(15));
    if let Some(endpoint) = endpoint {
        if !endpoint.starts_with("http://") && !endpoint.starts_with("https://") {
            return Err(err!(Config, "bucket.endpoint must start with http:// or https://"));
        }
        client = client.with_allow_http(parse_url("bucket.endpoint", endpoint)?.scheme() == "http");
        check_word("bucket.endpoint", Some(endpoint), |c| is_in_names(c) || ":/[]~%".contains(*c))?;
    }
    if let Some(path) = &options.ca_file {
        let pem = std::fs::read(path)
            .map_err(|error| err!(Config, "cannot read bucket.ca_file {path:?}: {error}"))?;
        let certificates = Certificate::from_pem_bundle(&pem).ok().filter(|found| !found.is_empty());
        let certificates =
            certificates.ok_or_else(|| err!(Config, "bucket.ca_file {path:?} holds no PEM certificate"))?;
        client = certificates.into_iter().fold(client, ClientOptions::with_root_certificate);
    }
    Ok(client)
}

fn unbuildable(error: object_store::Error) -> tierlog_core::Error {
    err!(Config, "the bucket's settings are incomplete: {error}")
}

fn no_credentials(variables: &str) -> tierlog_core::Error {
    err!(
        Config,
        "there are no keys for the bucket; set {variables}, or bucket.instance_credentials = true to use this machine's role"
    )
}

fn s3(name: &str, options: &BucketOptions) -> Result<(Backend, Option<String>)> {
    use AmazonS3ConfigKey as Key;
    let mut builder = AmazonS3Builder::from_env().with_bucket_name(name).with_retry(no_retries());
    if let Some((id, secret)) = &options.access_key {
        builder = builder.with_access_key_id(id).with_secret_access_key(secret);
    }
    let has = |keys: &[Key]| keys.iter().all(|key| builder.get_config_value(key).is_some());
    let named = has(&[Key::AccessKeyId, Key::SecretAccessKey])
        || has(&[Key::WebIdentityTokenFile, Key::RoleArn])
        || has(&[Key::ContainerCredentialsRelativeUri])
        || has(&[Key::ContainerCredentialsFullUri, Key::ContainerAuthorizationTokenFile]);
    if !named && !options.instance_credentials {
        return Err(no_credentials("AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"));
    }

    let from_env = [Key::S3Endpoint, Key::Endpoint].iter().find_map(|key| builder.get_config_value(key));
    let endpoint = options.endpoint.clone().or(from_env);
    builder = builder.with_client_options(client_options(options, endpoint.as_deref())?);
    if let Some(endpoint) = &endpoint {
        builder = builder.with_config(Key::S3Endpoint, endpoint);
    }
    // TLS guards the payload in transit, so hashing it for the signature would only cost time.
    builder = builder
        .with_unsigned_payload(endpoint.as_ref().is_none_or(|endpoint| endpoint.starts_with("https://")));
    if let Some(region) = &options.region {
        builder = builder.with_region(region);
    }
    if let Some(key) = &options.kms_key {
        builder = builder.with_sse_kms_encryption(key);
    }
    let value = |key| builder.get_config_value(&key);
    let region = value(Key::Region).or(value(Key::DefaultRegion));
    check_word("bucket.region (or AWS_REGION)", region.as_deref(), is_in_names)?;
    let (id, token) = (value(Key::AccessKeyId), value(Key::Token).filter(|token| !token.is_empty()));
    check_word("bucket.access_key_id (or AWS_ACCESS_KEY_ID)", id.as_deref(), char::is_ascii_graphic)?;
    check_word("AWS_SESSION_TOKEN", token.as_deref(), char::is_ascii_graphic)?;
    let store = Arc::new(builder.build().map_err(unbuildable)?);
    Ok((Backend { s3: Some((store.clone(), region)), ..Backend::cloud(store) }, endpoint))
}

fn gcs(name: &str, options: &BucketOptions) -> Result<Backend> {
    use GoogleConfigKey as Key;
    let mut builder = GoogleCloudStorageBuilder::from_env().with_bucket_name(name).with_retry(no_retries());
    let keys = [Key::ServiceAccount, Key::ServiceAccountKey, Key::ApplicationCredentials, Key::BearerToken];
    let gcloud_login =
        std::env::home_dir().map(|home| home.join(".config/gcloud/application_default_credentials.json"));
    let named = keys.iter().any(|key| builder.get_config_value(key).is_some())
        || gcloud_login.is_some_and(|file| file.exists());
    if !named && !options.instance_credentials {
        return Err(no_credentials("GOOGLE_APPLICATION_CREDENTIALS"));
    }
    if let Some(endpoint) = &options.endpoint {
        builder = builder.with_base_url(endpoint);
    }
    let builder = builder.with_client_options(client_options(options, options.endpoint.as_deref())?);
    Ok(Backend::cloud(Arc::new(builder.build().map_err(unbuildable)?)))
}

fn azure(name: &str, options: &BucketOptions) -> Result<Backend> {
    use AzureConfigKey as Key;
    let mut builder = MicrosoftAzureBuilder::from_env().with_container_name(name).with_retry(no_retries());
    let has = |keys: &[Key]| keys.iter().all(|key| builder.get_config_value(key).is_some());
    let named = [Key::AccessKey, Key::SasKey, Key::Token].iter().any(|key| has(&[*key]))
        || [Key::ClientSecret, Key::FederatedTokenFile]
            .iter()
            .any(|key| has(&[Key::ClientId, Key::AuthorityId, *key]));
    if !named && !options.instance_credentials {
        return Err(no_credentials("AZURE_STORAGE_ACCOUNT_NAME and AZURE_STORAGE_ACCOUNT_KEY"));
    }
    if let Some(endpoint) = &options.endpoint {
        builder = builder.with_endpoint(endpoint.clone());
    }
    let builder = builder.with_client_options(client_options(options, options.endpoint.as_deref())?);
    Ok(Backend::cloud(Arc::new(builder.build().map_err(unbuildable)?)))
}
