//! Azure Blob Storage.

use std::sync::Arc;

use object_store::azure::{AzureConfigKey as Key, AzureCredentialProvider, MicrosoftAzureBuilder};
use tierlog_core::{Error, Result, err};

use super::http::Connector;
use super::{check_chars, incomplete_keys, is_name_char, no_keys, no_retries, variable};
use crate::BucketOptions;
use crate::store::backend::{Azure, Backend, Client};
use crate::store::keys::{Keys, LabelledProvider};

const ACCOUNT: &str = "AZURE_STORAGE_ACCOUNT_NAME";
const ACCOUNT_KEY: &str = "AZURE_STORAGE_ACCOUNT_KEY";
/// The Azure CLI's names for those two.
const CLI_ACCOUNT: &str = "AZURE_STORAGE_ACCOUNT";
const CLI_ACCOUNT_KEY: &str = "AZURE_STORAGE_KEY";
/// The ways to log in, in the order in which `object_store` prefers them.
const LOGINS: [(&[Key], &str); 5] = [
    (&[Key::Token], "AZURE_STORAGE_TOKEN"),
    (&[Key::AccessKey], ACCOUNT_KEY),
    (&[Key::ClientId, Key::AuthorityId, Key::FederatedTokenFile], "the workload identity in AZURE_CLIENT_ID"),
    (&[Key::ClientId, Key::AuthorityId, Key::ClientSecret], "AZURE_CLIENT_ID and AZURE_CLIENT_SECRET"),
    (&[Key::SasKey], "AZURE_STORAGE_SAS_TOKEN"),
];

pub(super) fn connect(container: &str, options: &BucketOptions) -> Result<Backend> {
    let mut builder =
        MicrosoftAzureBuilder::from_env().with_container_name(container).with_retry(no_retries());
    let has_all = |keys: &[Key]| keys.iter().all(|key| builder.get_config_value(key).is_some());
    let login = LOGINS.iter().find(|(keys, _)| has_all(keys));
    let origin = match (login, variable(CLI_ACCOUNT_KEY)) {
        (Some((_, origin)), _) => *origin,
        _ if options.instance_credentials => "this machine's managed identity (bucket.instance_credentials)",
        (None, Some(key)) => {
            builder = builder.with_access_key(key);
            CLI_ACCOUNT_KEY
        }
        (None, None) => return Err(no_login(options)),
    };
    let secrets = [Key::Token, Key::AccessKey, Key::ClientSecret, Key::SasKey];
    let keys = Keys::named(origin).with_secrets(secrets.map(|key| builder.get_config_value(&key)));
    check_chars(
        "AZURE_STORAGE_TOKEN",
        builder.get_config_value(&Key::Token).as_deref(),
        char::is_ascii_graphic,
    )?;

    let is_emulator = builder.get_config_value(&Key::UseEmulator).is_some_and(|value| value != "false");
    let account = builder.get_config_value(&Key::AccountName).or(variable(CLI_ACCOUNT));
    let account = account
        .or(is_emulator.then(|| "devstoreaccount1".to_owned()))
        .ok_or_else(|| err!(Config, "az:// names only a container; set {ACCOUNT} to its storage account"))?;
    check_chars(ACCOUNT, Some(&account), is_name_char)?;
    builder = builder.with_account(&account);

    let endpoint = options.endpoint.clone().or(builder.get_config_value(&Key::Endpoint));
    let connector = Connector::new(options, endpoint.as_deref())?;
    let http = connector.client()?;
    builder = builder.with_client_options(connector.options.clone()).with_http_connector(connector);
    if let Some(endpoint) = &endpoint {
        builder = builder.with_endpoint(endpoint.clone());
    }

    let build = |builder: MicrosoftAzureBuilder| {
        builder
            .build()
            .map_err(|error| err!(Config, "cannot use {keys}: {}", keys.redact(&error.to_string())))
    };
    let provider = build(builder.clone())?.credentials().clone();
    let credentials: AzureCredentialProvider = Arc::new(LabelledProvider(provider));
    let client = Arc::new(build(builder.with_credentials(credentials.clone()))?);
    let service = endpoint.clone().unwrap_or_else(|| format!("https://{account}.blob.core.windows.net"));
    let container_url = format!("{}/{container}", service.trim_end_matches('/'));
    Ok(Backend::new(
        Client::Azure(Azure { client, account, container_url, credentials, http }),
        keys,
        endpoint,
    ))
}

fn no_login(options: &BucketOptions) -> Error {
    let usual = format!("{ACCOUNT} and {ACCOUNT_KEY}");
    if variable("AZURE_STORAGE_CONNECTION_STRING").is_some() {
        return err!(Config, "AZURE_STORAGE_CONNECTION_STRING is not read; set {usual} from its parts");
    }
    let sets: [&[&str]; 3] = [
        &["AZURE_CLIENT_ID", "AZURE_TENANT_ID", "AZURE_CLIENT_SECRET"],
        &[ACCOUNT, ACCOUNT_KEY],
        &[CLI_ACCOUNT, CLI_ACCOUNT_KEY],
    ];

    match incomplete_keys(&sets).filter(|_| options.access_key.is_none()) {
        Some(error) => {
            err!(Config, "{error}; for a managed identity, set bucket.instance_credentials = true")
        }
        None => no_keys(options, &usual),
    }
}
