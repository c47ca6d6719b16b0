//! Google Cloud Storage.

use std::sync::Arc;

use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey as Key};
use tierlog_core::{Result, err};

use super::http::Connector;
use super::{check_chars, no_keys, no_retries};
use crate::BucketOptions;
use crate::store::backend::{Backend, Client};
use crate::store::keys::{Keys, LabelledProvider};

const USUAL_VARIABLE: &str = "GOOGLE_APPLICATION_CREDENTIALS";
/// In the order in which `object_store` prefers them.
const VARIABLES: [(Key, &str); 4] = [
    (Key::BearerToken, "GOOGLE_BEARER_TOKEN"),
    (Key::ServiceAccount, "GOOGLE_SERVICE_ACCOUNT"),
    (Key::ServiceAccountKey, "GOOGLE_SERVICE_ACCOUNT_KEY"),
    (Key::ApplicationCredentials, USUAL_VARIABLE),
];

pub(super) fn connect(name: &str, options: &BucketOptions) -> Result<Backend> {
    let mut builder = GoogleCloudStorageBuilder::from_env().with_bucket_name(name).with_retry(no_retries());
    let token = builder.get_config_value(&Key::BearerToken);
    check_chars("GOOGLE_BEARER_TOKEN", token.as_deref(), char::is_ascii_graphic)?;
    let keys =
        keys(&builder, options)?.with_secrets([token, builder.get_config_value(&Key::ServiceAccountKey)]);

    if let Some(endpoint) = &options.endpoint {
        builder = builder.with_base_url(endpoint.trim_end_matches('/'));
    }
    let connector = Connector::new(options, options.endpoint.as_deref())?;
    // Making the client here gives a clearer error than the builder would.
    connector.client()?;
    builder = builder.with_client_options(connector.options.clone()).with_http_connector(connector);

    let build = |builder: GoogleCloudStorageBuilder| {
        builder.build().map_err(|error| {
            let cause = keys.redact(&error.to_string());
            err!(
                Config,
                "cannot use {keys}: {cause}; it must give a service account's key or a user's login, in JSON"
            )
        })
    };
    let provider = build(builder.clone())?.credentials().clone();
    let client = build(builder.with_credentials(Arc::new(LabelledProvider(provider))))?;
    Ok(Backend::new(Client::Gcs(Arc::new(client)), keys, options.endpoint.clone()))
}

fn keys(environment: &GoogleCloudStorageBuilder, options: &BucketOptions) -> Result<Keys> {
    let gcloud_login =
        std::env::home_dir().map(|home| home.join(".config/gcloud/application_default_credentials.json"));
    if let Some((_, name)) = VARIABLES.iter().find(|(key, _)| environment.get_config_value(key).is_some()) {
        Ok(Keys::named(*name))
    } else if gcloud_login.is_some_and(|file| file.exists()) {
        Ok(Keys::named("the login from gcloud auth application-default login"))
    } else if options.instance_credentials {
        Ok(Keys::named("this machine's service account (bucket.instance_credentials)"))
    } else {
        Err(no_keys(options, USUAL_VARIABLE))
    }
}
