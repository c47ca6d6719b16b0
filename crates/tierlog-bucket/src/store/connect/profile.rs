//! The AWS CLI's profiles, in `~/.aws/credentials` and `~/.aws/config`.

use std::collections::HashMap;
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use configparser::ini::Ini;
use object_store::aws::AwsCredential;
use tierlog_core::{Result, decode_text, err};

use super::variable;

const MAX_FILE_BYTES: u64 = 4 << 20;
/// With one of these a profile's keys come from another service or program, even if it also lists some.
const INDIRECT: [&str; 5] =
    ["role_arn", "sso_session", "sso_start_url", "credential_process", "login_session"];

pub(super) struct Profile {
    pub(super) name: String,
    pub(super) credential: AwsCredential,
    pub(super) region: Option<String>,
    pub(super) endpoint: Option<String>,
}

impl Profile {
    /// The one that `AWS_PROFILE` names, or else the default one if that has keys.
    pub(super) fn find() -> Result<Option<Self>> {
        let chosen = variable("AWS_PROFILE");
        let name = chosen.clone().unwrap_or_else(|| "default".to_owned());
        let config = path("AWS_CONFIG_FILE", "config");
        let credentials = path("AWS_SHARED_CREDENTIALS_FILE", "credentials");

        let in_config = if name == "default" { name.clone() } else { format!("profile {name}") };
        let mut values = section(&config, &in_config)?;
        values.extend(section(&credentials, &name)?);
        if let Some(key) = INDIRECT.iter().find(|key| values.contains_key(**key)) {
            return Err(err!(
                Config,
                "the AWS profile {name:?} gets its keys through {key}, which is not supported; put them in the \
                 environment: eval \"$(aws configure export-credentials --format env)\""
            ));
        }
        let is_absent = values.is_empty();
        match (values.remove("aws_access_key_id"), values.remove("aws_secret_access_key")) {
            (Some(key_id), Some(secret_key)) => Ok(Some(Self {
                name,
                credential: AwsCredential { key_id, secret_key, token: values.remove("aws_session_token") },
                region: values.remove("region"),
                endpoint: values.remove("endpoint_url"),
            })),
            _ if chosen.is_none() => Ok(None),
            _ if is_absent => {
                Err(err!(Config, "AWS_PROFILE names {name:?}, which is not in {credentials:?} or {config:?}"))
            }
            _ => Err(err!(
                Config,
                "AWS_PROFILE names {name:?}, which lacks aws_access_key_id or aws_secret_access_key in {credentials:?}"
            )),
        }
    }
}

fn path(overriding_variable: &str, name: &str) -> PathBuf {
    let usual = || std::env::home_dir().unwrap_or_default().join(".aws").join(name);
    variable(overriding_variable).map_or_else(usual, PathBuf::from)
}

/// The values in one section. A file that is missing has none.
fn section(path: &Path, name: &str) -> Result<HashMap<String, String>> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes));
    let text = match read.and_then(|_| decode_text(&bytes)) {
        Ok(text) => text,
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(HashMap::new()),
        Err(error) => return Err(err!(Config, "cannot read the AWS profiles in {path:?}: {error}")),
    };
    let mut parser = Ini::new_cs();
    // A secret may hold '#' or ';'.
    parser.set_inline_comment_symbols(Some(&[]));
    let mut sections = parser
        .read(text)
        .map_err(|error| err!(Config, "cannot read the AWS profiles in {path:?}: {error}"))?;
    let mut values = HashMap::new();
    for (key, value) in sections.remove(name).unwrap_or_default() {
        if let Some(value) = value.filter(|value| !value.is_empty()) {
            values.insert(key.to_lowercase(), value);
        }
    }
    Ok(values)
}
