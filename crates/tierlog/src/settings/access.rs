//! The `tls` and `auth` sections.

use std::path::PathBuf;

use tierlog_auth::Options;
use tierlog_storage::config::Layers;
use tierlog_storage::config::parse::{flag, path, string, unless, word};
use tierlog_storage::{Result, err};

use super::unquote;

pub fn read(layers: &mut Layers, to: &mut Options) -> Result<()> {
    layers.read("tls.cert", &mut to.tls_cert, unless("", path))?;
    layers.read("tls.key", &mut to.tls_key, unless("", key_path))?;
    layers.read("tls.client_ca", &mut to.tls_client_ca, unless("", path))?;
    layers.read(
        "tls.client_name",
        &mut to.names_by_common_name,
        word(&[("subject", false), ("cn", true)]),
    )?;
    layers.read("auth.users_file", &mut to.users_file, unless("", path))?;
    layers.read("auth.allow_anonymous", &mut to.allow_anonymous, unless("", flag))?;
    layers.read("auth.super_users", &mut to.super_users, |typed| Ok(user_names(typed)))?;
    layers.read("auth.oauth_jwks", &mut to.oauth.jwks, unless("", string))?;
    layers.read("auth.oauth_ca_file", &mut to.oauth.ca_file, unless("", path))?;
    layers.read("auth.oauth_issuer", &mut to.oauth.issuer, unless("", string))?;
    layers.read("auth.oauth_audience", &mut to.oauth.audience, unless("", string))?;
    layers.read("auth.oauth_claim", &mut to.oauth.claim, string)?;
    layers.read("auth.audit_log", &mut to.audit_log, unless("", path))
}

/// Errors quote paths, so a key that is pasted in place of its path must stop here.
fn key_path(typed: &str) -> Result<PathBuf> {
    if typed.contains("-----BEGIN") {
        Err(err!(Config, "give the key's path, not the key"))
    } else {
        path(typed)
    }
}

/// Names between semicolons, as in Kafka. Commas part them too, except within a certificate's subject.
fn user_names(typed: &str) -> Vec<String> {
    let items = typed.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(typed);
    let names = items.split(';').flat_map(|item| item.split(if item.contains('=') { ';' } else { ',' }));
    names.map(unquote).filter(|name| !name.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subject_keeps_its_commas() {
        assert_eq!(user_names(r#"["ada", "bob"]"#), ["ada", "bob"]);
        assert_eq!(user_names("User:CN=ops,O=Acme; ada,bob;"), ["User:CN=ops,O=Acme", "ada", "bob"]);
    }
}
