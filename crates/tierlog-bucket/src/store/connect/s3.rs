//! S3, and the stores that speak its protocol.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use object_store::StaticCredentialProvider;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key, AwsCredential, Checksum};
use tierlog_core::{Result, err};

use super::http::Connector;
use super::profile::Profile;
use super::{check_chars, incomplete_keys, is_name_char, no_keys, no_retries, variable};
use crate::BucketOptions;
use crate::store::backend::{Backend, Client, S3};
use crate::store::keys::{Keys, LabelledProvider};

const KEY_ID: &str = "AWS_ACCESS_KEY_ID";
const SECRET_KEY: &str = "AWS_SECRET_ACCESS_KEY";
const TOKEN: &str = "AWS_SESSION_TOKEN";
/// The ids of AWS's temporary keys start with this. Those keys never work without their token.
const TEMPORARY_KEY_PREFIX: &str = "ASIA";

/// The keys to use, and what comes with them.
struct Source {
    keys: Keys,
    /// With none, `object_store` asks the service that the environment names, or else the metadata service.
    fixed: Option<AwsCredential>,
    region: Option<String>,
    endpoint: Option<String>,
}

pub(super) fn connect(name: &str, options: &BucketOptions) -> Result<Backend> {
    let mut builder = AmazonS3Builder::from_env().with_bucket_name(name).with_retry(no_retries());
    let Source { mut keys, fixed, region, endpoint } = source(&builder, options)?;
    if let Some(credential) = fixed {
        let key_id = Some(credential.key_id.as_str());
        check_chars("bucket.access_key_id (or AWS_ACCESS_KEY_ID)", key_id, char::is_ascii_graphic)?;
        check_chars(TOKEN, credential.token.as_deref(), char::is_ascii_graphic)?;
        keys = keys.with_secrets([Some(credential.secret_key.clone()), credential.token.clone()]);
        builder = builder.with_credentials(Arc::new(StaticCredentialProvider::new(credential)));
    } else {
        // `object_store` would prefer an empty key to the role.
        check_chars(KEY_ID, builder.get_config_value(&Key::AccessKeyId).as_deref(), char::is_ascii_graphic)?;
    }

    let from_env = [Key::S3Endpoint, Key::Endpoint].iter().find_map(|key| builder.get_config_value(key));
    let endpoint = options.endpoint.clone().or(from_env).or(endpoint);
    let connector = Connector::new(options, endpoint.as_deref())?;
    let http = connector.client()?;
    builder = builder.with_client_options(connector.options.clone()).with_http_connector(connector);
    if let Some(endpoint) = &endpoint {
        builder = builder.with_config(Key::S3Endpoint, endpoint);
    }
    // TLS guards the payload in transit, so hashing it for the signature would only cost time.
    let has_tls = endpoint.as_ref().is_none_or(|endpoint| endpoint.starts_with("https://"));
    builder = builder.with_unsigned_payload(has_tls);

    let region = options.region.clone().or(builder.get_config_value(&Key::Region)).or(region);
    check_chars("bucket.region (or AWS_REGION)", region.as_deref(), is_name_char)?;
    if let Some(region) = &region {
        builder = builder.with_region(region);
    }
    if let Some(key) = &options.kms_key {
        builder = builder.with_sse_kms_encryption(key);
        // Without a Bucket Key, S3 makes a billed request to KMS for each PUT and each GET.
        if variable("AWS_SSE_BUCKET_KEY_ENABLED").is_none() {
            builder = builder.with_bucket_key(true);
        }
    }

    let build = |builder: AmazonS3Builder| {
        builder
            .build()
            .map_err(|error| err!(Config, "cannot use the AWS_* variables for the bucket: {error}"))
    };
    let provider = build(builder.clone())?.credentials().clone();
    let builder = builder.with_credentials(Arc::new(LabelledProvider(provider)));
    let s3 = S3 {
        plain: Arc::new(build(builder.clone())?),
        checksummed: Arc::new(build(builder.with_checksum_algorithm(Checksum::SHA256))?),
        needs_checksums: AtomicBool::new(false),
        region,
        http,
    };
    Ok(Backend::new(Client::S3(s3), keys, endpoint))
}

/// The first of: the settings, keys in variables, a role that variables name, the machine's role, and a profile.
fn source(environment: &AmazonS3Builder, options: &BucketOptions) -> Result<Source> {
    let value = |key| environment.get_config_value(&key).filter(|value| !value.is_empty());
    let named =
        |origin: &str, fixed| Source { keys: Keys::named(origin), fixed, region: None, endpoint: None };

    if let Some((key_id, secret_key)) = options.access_key.clone() {
        // S3 refuses a key that comes with another key's token.
        let is_its_token = match value(Key::AccessKeyId) {
            Some(in_environment) => in_environment == key_id,
            None => key_id.starts_with(TEMPORARY_KEY_PREFIX),
        };
        let token = value(Key::Token).filter(|_| is_its_token);
        let origin = match token {
            Some(_) => "bucket.access_key_id, bucket.secret_access_key and AWS_SESSION_TOKEN",
            None => "bucket.access_key_id and bucket.secret_access_key",
        };
        return Ok(named(origin, Some(AwsCredential { key_id, secret_key, token })));
    }
    if let (Some(key_id), Some(secret_key)) = (value(Key::AccessKeyId), value(Key::SecretAccessKey)) {
        let token = value(Key::Token);
        let origin = match token {
            Some(_) => format!("{KEY_ID}, {SECRET_KEY} and {TOKEN}"),
            None => format!("{KEY_ID} and {SECRET_KEY}"),
        };
        return Ok(named(&origin, Some(AwsCredential { key_id, secret_key, token })));
    }
    if let Some(error) = incomplete_keys(&[&[KEY_ID, SECRET_KEY]]) {
        return Err(error);
    }
    if let (Some(role), Some(_)) = (value(Key::RoleArn), value(Key::WebIdentityTokenFile)) {
        return Ok(named(&format!("the role {role:?} in AWS_ROLE_ARN"), None));
    }
    let has_pod_identity = value(Key::ContainerCredentialsFullUri).is_some()
        && value(Key::ContainerAuthorizationTokenFile).is_some();
    if has_pod_identity || value(Key::ContainerCredentialsRelativeUri).is_some() {
        return Ok(named("the role of this task or pod", None));
    }
    if options.instance_credentials {
        return Ok(named("this machine's role (bucket.instance_credentials)", None));
    }
    if let Some(Profile { name, credential, region, endpoint }) = Profile::find()? {
        return Ok(Source { region, endpoint, ..named(&format!("the profile {name:?}"), Some(credential)) });
    }
    let roles: [&[&str]; 2] = [
        &["AWS_ROLE_ARN", "AWS_WEB_IDENTITY_TOKEN_FILE"],
        &["AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"],
    ];
    let usual = format!("{KEY_ID} and {SECRET_KEY}, or AWS_PROFILE");
    Err(incomplete_keys(&roles).unwrap_or_else(|| no_keys(options, &usual)))
}
