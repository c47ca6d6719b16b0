//! Turning a store's errors into one line that names the cause and the fix.
//!
//! `object_store` keeps the status and the body of a refusal private, so they are read from its message. Only
//! the status and the code are repeated: a body can echo a key.

use object_store::Error as StoreError;
use object_store::client::{HttpError, HttpErrorKind};
use tierlog_core::{Error, err};

/// How one request went wrong.
#[derive(Debug)]
pub(super) enum Failure {
    /// The bucket is there, and the object is not.
    Absent,
    /// A create-if-absent was refused. That can also mean a race in which nothing landed.
    Exists,
    /// Anything else. [`Unavailable`](tierlog_core::ErrorKind::Unavailable) is worth another attempt.
    Other(Error),
}

pub(super) fn classify(error: &StoreError, bucket: &str, key: &str) -> Failure {
    let text = error.to_string();
    let between = |open: &str, close: &str| {
        let found = text.split_once(open)?.1.split_once(close)?.0;
        Some(found.chars().filter(|c| c.is_ascii_alphanumeric() || *c == '.').take(60).collect::<String>())
    };
    let code = between("<Code>", "</Code>").unwrap_or_default();
    let status = between("status code: ", " ").and_then(|status| status.parse::<u16>().ok());
    let causes = || std::iter::successors(Some(error as &dyn std::error::Error), |cause| cause.source());
    let root = causes().last().map(|cause| cause.to_string()).unwrap_or_default();
    let root: String = root.chars().filter(|c| !c.is_control()).take(200).collect();
    let transport = causes().find_map(|cause| cause.downcast_ref::<HttpError>()).map(HttpError::kind);

    Failure::Other(match (code.as_str(), status, error) {
        ("NoSuchBucket" | "ContainerNotFound", ..) => {
            err!(
                Config,
                "the bucket {bucket} does not exist; create it, set bucket.create = true, or correct bucket.url"
            )
        }
        ("InvalidAccessKeyId" | "NotSignedUp", ..) => {
            err!(Config, "{bucket} does not know the access key; check AWS_ACCESS_KEY_ID")
        }
        ("SignatureDoesNotMatch", ..) => {
            err!(Config, "{bucket} refuses the secret key; check AWS_SECRET_ACCESS_KEY")
        }
        ("AuthorizationHeaderMalformed" | "PermanentRedirect", ..) => wrong_region(bucket),
        ("InvalidObjectState" | "BlobArchived", ..) => {
            err!(
                Damaged,
                "{key} in {bucket} was moved to a storage class that cannot be read; restore it to one that can"
            )
        }
        ("RequestTimeout" | "IncompleteBody", ..) => err!(Unavailable, "{bucket} answers {code} for {key}"),
        (.., StoreError::NotFound { .. }) => return Failure::Absent,
        (.., StoreError::AlreadyExists { .. } | StoreError::Precondition { .. }) => return Failure::Exists,
        (_, Some(status @ (401 | 403)), _) => err!(
            Config,
            "{bucket} denies access to {key} ({status} {code}); check the keys, and that they may list, read, write and delete"
        ),
        (_, Some(501), _) | (.., StoreError::NotImplemented { .. } | StoreError::NotSupported { .. }) => {
            err!(
                Config,
                "{bucket} does not implement a request for {key}; it needs create-if-absent, and any storage class or key that is set"
            )
        }
        (_, Some(status @ (408 | 429 | 500..)), _) => {
            err!(Unavailable, "{bucket} answers {status} {code} for {key}")
        }
        (_, Some(status), _) => {
            err!(
                Config,
                "{bucket} answers {status} {code} for {key}; check that bucket.url and bucket.endpoint name an object store"
            )
        }
        _ if text.contains("redirect without LOCATION") => wrong_region(bucket),
        _ if root.contains("certificate") => {
            err!(Config, "{bucket} is not trusted ({root}); name its authority in bucket.ca_file")
        }
        _ if transport == Some(HttpErrorKind::Connect) => {
            err!(
                Unavailable,
                "{bucket} is unreachable ({root}); check bucket.endpoint, and that the server is running"
            )
        }
        _ => err!(Unavailable, "a request for {key} to {bucket} failed: {root}"),
    })
}

fn wrong_region(bucket: &str) -> Error {
    err!(Config, "{bucket} is in another region; set bucket.region")
}
