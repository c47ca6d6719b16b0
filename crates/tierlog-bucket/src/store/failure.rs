//! Turning a store's errors into one line that names the cause and the fix, with the store's own words.

use std::error::Error as StdError;

use object_store::Error as StoreError;
use object_store::client::{HttpError, HttpErrorKind};
use tierlog_core::{Error, ErrorKind, err};

use super::backend::{Backend, Client};
use super::keys::KEY_SERVICE;
use super::response::ErrorResponse;

/// How one request went wrong.
#[derive(Debug)]
pub(super) enum Failure {
    /// The bucket is there, and the object or the upload is not.
    Absent,
    /// A create-if-absent was refused. That can also mean a race in which nothing landed.
    Exists,
    /// Anything else. [`Unavailable`](ErrorKind::Unavailable) is worth another attempt.
    Other(Error),
}

pub(super) fn classify(error: &StoreError, backend: &Backend, key: &str) -> Failure {
    let bucket = &backend.display_name;
    let response = ErrorResponse::in_error(&error.to_string(), &backend.keys);
    if is_from_key_service(error) {
        return Failure::Other(no_keys(error, &response, backend));
    }
    if let Some(error) = by_code(&response, backend, key) {
        return Failure::Other(error);
    }
    Failure::Other(match (error, response.status) {
        _ if response.is_transient() => err!(Unavailable, "{bucket} answers {response} for {key}"),
        (StoreError::NotFound { .. }, _) => return Failure::Absent,
        // The client for GCS does not report this as NotFound.
        _ if response.code == "NoSuchUpload" => return Failure::Absent,
        (StoreError::AlreadyExists { .. } | StoreError::Precondition { .. }, _) => return Failure::Exists,
        (_, Some(401 | 403)) => err!(
            Config,
            "{bucket} denies access to {key} ({response}); check {}, and the rights to list, read, write and delete",
            backend.keys
        ),
        (_, Some(501)) | (StoreError::NotImplemented { .. } | StoreError::NotSupported { .. }, _) => {
            let cause =
                if response.status.is_some() { response.to_string() } else { root_cause(error, backend) };
            err!(
                Config,
                "{bucket} does not implement a request for {key} ({cause}); it needs create-if-absent, and \
                 bucket.storage_class and bucket.kms_key if they are set"
            )
        }
        _ if response.message.contains("HTTP request to an HTTPS server") => {
            err!(Config, "{bucket} speaks only TLS; try https:// in bucket.endpoint")
        }
        (_, Some(_)) if response.code.is_empty() && response.message.is_empty() => err!(
            Config,
            "{bucket} answers {response} for {key}; check that bucket.url and bucket.endpoint name an object store"
        ),
        (_, Some(_)) => err!(Config, "{bucket} refuses a request for {key} ({response})"),
        (_, None) => without_response(error, backend, key),
    })
}

/// The refusals that have one cause, whatever their status.
fn by_code(response: &ErrorResponse, backend: &Backend, key: &str) -> Option<Error> {
    let Backend { display_name: bucket, keys, .. } = backend;
    Some(match response.code.as_str() {
        "NoSuchBucket" | "ContainerNotFound" => no_bucket(backend),
        "InvalidAccessKeyId" | "NotSignedUp" => {
            err!(Config, "{bucket} does not know the access key ({response}); check {keys}")
        }
        "SignatureDoesNotMatch" => err!(Config, "{bucket} refuses the secret key ({response}); check {keys}"),
        "InvalidToken" | "InvalidTokenId" => {
            err!(Config, "{bucket} refuses the session token ({response}); check {keys}")
        }
        "ExpiredToken" | "TokenRefreshRequired" => {
            err!(Config, "{bucket} says that the keys have expired ({response}); renew {keys}")
        }
        "AuthorizationHeaderMalformed" | "PermanentRedirect" => {
            err!(Config, "{bucket} is in another region ({response}); correct bucket.region")
        }
        "InvalidObjectState" | "BlobArchived" => err!(
            Damaged,
            "{key} in {bucket} was moved to a storage class that cannot be read; restore it to one that can"
        ),
        "RequestTimeTooSkewed" => {
            err!(Config, "{bucket} says that this machine's clock is wrong; set it right")
        }
        code if code == "InvalidStorageClass" || response.message.contains("x-ms-access-tier") => {
            err!(Config, "{bucket} has no such storage class ({response}); correct bucket.storage_class")
        }
        "InvalidBucketName" | "InvalidResourceName" => {
            err!(Config, "{bucket} is not a bucket's name ({response}); correct bucket.url")
        }
        code if code.starts_with("KMS.") && !response.is_transient() => {
            err!(Config, "{bucket} cannot use its encryption key ({response}); check bucket.kms_key")
        }
        _ => return None,
    })
}

fn no_keys(error: &StoreError, response: &ErrorResponse, backend: &Backend) -> Error {
    let (kind, cause) = match response.status {
        Some(_) if response.is_transient() => (ErrorKind::Unavailable, response.to_string()),
        Some(_) => (ErrorKind::Config, response.to_string()),
        None => (ErrorKind::Unavailable, root_cause(error, backend)),
    };
    Error::new(
        kind,
        format_args!("{} cannot be used, as {} gives no keys ({cause})", backend.display_name, backend.keys),
    )
}

/// A request that failed with no status.
pub(super) fn without_response(error: &(dyn StdError + 'static), backend: &Backend, key: &str) -> Error {
    let bucket = &backend.display_name;
    let root = root_cause(error, backend);
    match tierlog_tls::failure(error) {
        Some(rustls::Error::InvalidMessage(_)) => {
            err!(Unavailable, "{bucket} does not speak TLS; try http:// in bucket.endpoint")
        }
        Some(tls @ rustls::Error::InvalidCertificate(_)) => {
            err!(Config, "{bucket} cannot be verified, as {}", tierlog_tls::explain(tls, "bucket.ca_file"))
        }
        _ if root.contains("redirect without LOCATION") => {
            err!(Config, "{bucket} is in another region; correct bucket.region")
        }
        _ if failed_to_connect(error) => {
            let hint = match backend.endpoint {
                Some(_) => "check bucket.endpoint, and that the server is running",
                None => "check the network, and set bucket.endpoint for a store that is not the cloud's own",
            };
            err!(Unavailable, "{bucket} is unreachable ({root}); {hint}")
        }
        _ => err!(Unavailable, "a request for {key} to {bucket} failed: {root}"),
    }
}

pub(super) fn no_bucket(backend: &Backend) -> Error {
    let hint = match backend.client {
        Client::Gcs(_) => "create it with gcloud storage buckets create, which bucket.create cannot do",
        _ if backend.is_created_if_missing => {
            "create it, which bucket.create does only for a broker with a new disk"
        }
        _ => "create it, set bucket.create = true",
    };
    err!(Config, "the bucket {} does not exist; {hint}, or correct bucket.url", backend.display_name)
}

/// Whether the store never saw the request, and so does not bill for it.
pub(super) fn was_not_sent(error: &StoreError) -> bool {
    is_from_key_service(error) || failed_to_connect(error)
}

fn is_from_key_service(error: &StoreError) -> bool {
    let mut errors = causes(error).filter_map(|cause| cause.downcast_ref());
    errors.any(|error| matches!(error, StoreError::Generic { store: KEY_SERVICE, .. }))
}

fn failed_to_connect(error: &(dyn StdError + 'static)) -> bool {
    causes(error).find_map(|cause| cause.downcast_ref()).map(HttpError::kind) == Some(HttpErrorKind::Connect)
}

fn root_cause(error: &(dyn StdError + 'static), backend: &Backend) -> String {
    let root = causes(error).last().unwrap_or(error).to_string();
    backend.keys.redact(&root).chars().filter(|c| !c.is_control()).take(200).collect()
}

fn causes<'a>(error: &'a (dyn StdError + 'static)) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    std::iter::successors(Some(error), |&cause| cause.source())
}
