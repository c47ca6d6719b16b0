//! From a URL to a client. Nothing here makes a request, and the machine's metadata service is used only if
//! `bucket.instance_credentials` allows it.

mod azure;
mod gcs;
mod http;
mod profile;
mod s3;

use std::path::Path as FilePath;
use std::sync::Arc;

use object_store::RetryConfig;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use tierlog_core::{Error, Result, err};
use url::Url;

use super::BucketOptions;
use super::backend::Backend;

/// Classes whose objects must be restored before they can be read.
const OFFLINE_CLASSES: [&str; 2] = ["GLACIER", "DEEP_ARCHIVE"];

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

    tierlog_tls::install_provider();
    let name = url
        .host_str()
        .ok_or_else(|| err!(Config, "bucket.url {url} names no bucket; write s3://bucket/prefix"))?;
    check_chars("the bucket's name in bucket.url", Some(name), is_name_char)?;
    if url.port().is_some() {
        return Err(err!(
            Config,
            "bucket.url names a bucket, not a server; put the address in bucket.endpoint"
        ));
    }
    check_chars("bucket.storage_class", options.storage_class.as_deref(), is_name_char)?;
    check_chars("bucket.kms_key", options.kms_key.as_deref(), char::is_ascii_graphic)?;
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
    let mut backend = match url.scheme() {
        "s3" => s3::connect(name, options)?,
        "gs" => gcs::connect(name, options)?,
        "az" => azure::connect(name, options)?,
        other => {
            let hint = "use a directory, file://, s3://, gs:// or az://, and put a server's address in bucket.endpoint";
            return Err(err!(Config, "bucket.url cannot start with {other}://; {hint}"));
        }
    };
    backend.prefix = Path::from_url_path(url.path())
        .map_err(|error| err!(Config, "bucket.url has a bad prefix: {error}"))?;
    backend.display_name = match &backend.endpoint {
        Some(endpoint) => format!("{url} at {endpoint}"),
        None => url.to_string(),
    };
    backend.is_created_if_missing = options.create;
    Ok(backend)
}

/// Checks text that goes into a header or an address, where `object_store` panics on what does not fit. The text
/// is not repeated in the error.
fn check_chars(setting: &str, text: Option<&str>, is_allowed: fn(&char) -> bool) -> Result<()> {
    let Some(text) = text else { return Ok(()) };
    if text.is_empty() {
        return Err(err!(Config, "{setting} is empty"));
    }
    match text.chars().find(|c| !is_allowed(c)) {
        Some(stray) => Err(err!(Config, "{setting} cannot hold {stray:?}; take it out")),
        None => Ok(()),
    }
}

fn is_name_char(c: &char) -> bool {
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
        // A new directory survives a power loss only once its parent has been fsynced.
        for above in path.canonicalize().map_err(unusable)?.ancestors().skip(1) {
            // An ancestor that this user may not read is not one that it has just created.
            let _ = std::fs::File::open(above).and_then(|dir| dir.sync_all());
        }
    }
    let root = path.canonicalize().map_err(unusable)?;
    let files =
        LocalFileSystem::new_with_prefix(&root).map_err(|error| unusable(std::io::Error::other(error)))?;
    if writable {
        crate::mounts::warn_of_bucket(&root);
    }
    let backend = Backend::plain(Arc::new(files.with_fsync(true)), path.display().to_string());
    Ok(Backend { directory: Some(root), ..backend })
}

/// Timeouts and retries are the [`Store`](super::Store)'s, which counts every request.
fn no_retries() -> RetryConfig {
    RetryConfig { max_retries: 0, ..RetryConfig::default() }
}

/// An environment variable. An empty one counts as unset, as Compose files and charts leave many so.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// An error if the environment has only some of the variables of a set. Each set lists variables that work only
/// together.
fn incomplete_keys(sets: &[&[&str]]) -> Option<Error> {
    sets.iter().find_map(|set| {
        let present = set.iter().find(|name| variable(name).is_some())?;
        let absent = set.iter().find(|name| variable(name).is_none())?;
        Some(err!(Config, "there are no keys for the bucket: {present} is set, but {absent} is not"))
    })
}

/// `variables` are those that the bucket's cloud reads.
fn no_keys(options: &BucketOptions, variables: &str) -> Error {
    let cause = match options.access_key {
        Some(_) => "bucket.access_key_id is for s3:// only",
        None => "there are no keys for the bucket",
    };
    err!(Config, "{cause}; set {variables}, or bucket.instance_credentials = true to use this machine's role")
}
