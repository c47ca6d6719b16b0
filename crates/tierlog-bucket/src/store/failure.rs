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
    let code = code_in(&text);
    let status = between(&text, "status code: ", " ").and_then(|status| status.parse::<u16>().ok());
    let answer = format!("{} {code}", status.unwrap_or_default());
    let answer = answer.trim_end();
    let causes = || std::iter::successors(Some(error as &dyn std::error::Error), |cause| cause.source());
    let root = causes().last().map(|cause| cause.to_string()).unwrap_or_default();
    let root: String = root.chars().filter(|c| !c.is_control()).take(200).collect();
    let transport = causes().find_map(|cause| cause.downcast_ref::<HttpError>()).map(HttpError::kind);

    Failure::Other(match (code.as_str(), status, error) {
        ("NoSuchBucket" | "ContainerNotFound", ..) => no_bucket(bucket),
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
        ("ExpiredToken" | "TokenRefreshRequired", ..) => {
            err!(Config, "{bucket} says that the keys have expired; renew them, with AWS_SESSION_TOKEN")
        }
        ("RequestTimeTooSkewed", ..) => {
            err!(Config, "{bucket} says that this machine's clock is wrong; set it right")
        }
        ("InvalidStorageClass", ..) => {
            err!(Config, "{bucket} has no such storage class; correct bucket.storage_class")
        }
        ("InvalidBucketName", ..) => err!(Config, "{bucket} is not a bucket's name; correct bucket.url"),
        (code, ..) if code.starts_with("KMS.") && code != "KMS.ThrottlingException" => {
            err!(Config, "{bucket} cannot use its encryption key ({code}); check bucket.kms_key")
        }
        // S3 sends these with 400, or with 200 if it fails while it completes an upload.
        (
            "RequestTimeout"
            | "IncompleteBody"
            | "InternalError"
            | "SlowDown"
            | "ThrottlingException"
            | "KMS.ThrottlingException",
            None | Some(..500),
            _,
        ) => err!(Unavailable, "{bucket} answers {code} for {key}"),
        (.., StoreError::NotFound { .. }) => return Failure::Absent,
        (.., StoreError::AlreadyExists { .. } | StoreError::Precondition { .. }) => return Failure::Exists,
        (_, Some(401 | 403), _) => err!(
            Config,
            "{bucket} denies access to {key} ({answer}); check the keys, and that they may list, read, write and delete"
        ),
        (_, Some(501), _) | (.., StoreError::NotImplemented { .. } | StoreError::NotSupported { .. }) => {
            err!(
                Config,
                "{bucket} does not implement a request for {key}; it needs create-if-absent, and bucket.storage_class and bucket.kms_key if they are set"
            )
        }
        (_, Some(408 | 429 | 500..), _) => {
            err!(Unavailable, "{bucket} answers {answer} for {key}")
        }
        (_, Some(_), _) => {
            err!(
                Config,
                "{bucket} answers {answer} for {key}; check that bucket.url and bucket.endpoint name an object store"
            )
        }
        _ if text.contains("redirect without LOCATION") => wrong_region(bucket),
        _ if root.contains("certificate") => {
            err!(Config, "{bucket} is not trusted ({root}); name its authority in bucket.ca_file")
        }
        _ if root.contains("InvalidContentType") => {
            err!(Unavailable, "{bucket} does not speak TLS; try http:// in bucket.endpoint")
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

/// The code in the body of a refusal, or nothing.
pub(super) fn code_in(text: &str) -> String {
    between(text, "<Code>", "</Code>").unwrap_or_default()
}

fn between(text: &str, open: &str, close: &str) -> Option<String> {
    let found = text.split_once(open)?.1.split_once(close)?.0;
    Some(found.chars().filter(|c| c.is_ascii_alphanumeric() || *c == '.').take(60).collect())
}

pub(super) fn no_bucket(bucket: &str) -> Error {
    err!(
        Config,
        "the bucket {bucket} does not exist; create it, set bucket.create = true, or correct bucket.url"
    )
}

fn wrong_region(bucket: &str) -> Error {
    err!(Config, "{bucket} is in another region; set bucket.region")
}
