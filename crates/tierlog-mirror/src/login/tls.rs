//! The `ssl.*` properties: whom the client trusts, and what it presents.

use std::path::Path;

use rustls::ClientConfig;
use rustls_native_certs::{CertificateResult, load_certs_from_paths, load_native_certs};
use tierlog_core::{Result, err};
use tierlog_tls::{Identity, PemFile, Trust, client_config};

use super::properties::Properties;
use super::syntax::Property;
use super::{keys, names, stores};

const AUTHORITIES: &[&str] =
    &["ssl.truststore.location", "ssl.truststore.certificates", "ssl.ca.location", "ssl.ca.pem"];
const KEYS: &[&str] = &["ssl.keystore.location", "ssl.keystore.key", "ssl.key.location", "ssl.key.pem"];
const CHAINS: &[&str] =
    &["ssl.keystore.certificate.chain", "ssl.certificate.location", "ssl.certificate.pem"];
const HOST_CHECK: &str = "ssl.endpoint.identification.algorithm";
const VERIFICATION: &str = "enable.ssl.certificate.verification";

pub(super) fn read(properties: &Properties, warnings: &mut Vec<String>) -> Result<ClientConfig> {
    properties.refuse(names::REFUSED_WITH_TLS)?;
    // The contents tell the format. Java, too, reads PKCS #12 when the type is JKS, which is the default.
    for name in ["ssl.truststore.type", "ssl.keystore.type"] {
        choice(properties, name, &["PEM", "PKCS12", "JKS"], "PEM or PKCS12")?;
    }
    client_config(trust(properties, warnings)?, identity(properties, warnings)?)
}

/// The value, as it is spelled in `known`.
fn choice(
    properties: &Properties,
    name: &str,
    known: &[&'static str],
    advice: &str,
) -> Result<Option<&'static str>> {
    let Some(property) = properties.get(name)? else { return Ok(None) };
    let found = known.iter().copied().find(|known| known.eq_ignore_ascii_case(&property.value));
    found.map(Some).ok_or_else(|| property.is_not(advice))
}

fn trust(properties: &Properties, warnings: &mut Vec<String>) -> Result<Trust> {
    let verifies = choice(properties, VERIFICATION, &["true", "t", "1", "false", "f", "0"], "true or false")?;
    if matches!(verifies, Some("false" | "f" | "0")) {
        warnings.push(format!("{VERIFICATION} is false, so anybody on the network can pose as the source"));
        return Ok(Trust::Anybody);
    }
    // Guides write the empty value as "", and people copy that.
    let algorithm = choice(properties, HOST_CHECK, &["https", "none", "\"\""], "https, none or no value")?;
    let checks_host = algorithm.map_or(!properties.is_blank(HOST_CHECK), |algorithm| algorithm == "https");
    let authorities = match properties.any(AUTHORITIES)?.filter(|source| source.value != "probe") {
        None if checks_host => return Ok(Trust::System),
        None => found_in("the system's store of CAs", load_native_certs())?,
        Some(source) if source.name == "ssl.ca.location" && Path::new(&source.value).is_dir() => {
            let directory = Path::new(&source.value);
            found_in(&format!("ssl.ca.location {directory:?}"), load_certs_from_paths(None, Some(directory)))?
        }
        Some(source) => {
            let file = contents(source)?;
            if stores::is_pkcs12(&file) {
                stores::certificates(&file, password(properties, &["ssl.truststore.password"])?)?
            } else {
                file
            }
        }
    };
    Ok(if checks_host { Trust::File(authorities) } else { Trust::FileForAnyHost(authorities) })
}

fn found_in(place: &str, found: CertificateResult) -> Result<PemFile> {
    if found.certs.is_empty() {
        return Err(err!(Config, "{place} holds no PEM certificate that can be read"));
    }
    Ok(stores::pem(place, "CERTIFICATE", found.certs.iter().map(AsRef::as_ref)))
}

fn identity(properties: &Properties, warnings: &mut Vec<String>) -> Result<Option<Identity>> {
    let chain = properties.any(CHAINS)?;
    let Some(source) = properties.any(KEYS)? else {
        return match chain {
            Some(chain) => Err(err!(Config, "{} needs its key, in one of {}", chain.name, KEYS.join(", "))),
            None => Ok(None),
        };
    };
    let file = contents(source)?;
    if stores::is_pkcs12(&file) {
        let password = password(properties, &["ssl.keystore.password", "ssl.key.password"])?;
        let (chain, key) = stores::chain_and_key(&file, password, warnings)?;
        return keys::identity(&chain, &key).map(Some);
    }
    let decrypted =
        keys::decrypt(&file, password(properties, &["ssl.key.password", "ssl.keystore.password"])?)?;
    let chain = chain.map(contents).transpose()?;
    if chain.is_none() && file.certificates().is_err() {
        return Err(err!(Config, "{file} needs its certificate, in it or in one of {}", CHAINS.join(", ")));
    }
    keys::identity(chain.as_ref().unwrap_or(&file), decrypted.as_ref().unwrap_or(&file)).map(Some)
}

/// The first of `names` that is set, or else the empty password.
fn password<'a>(properties: &'a Properties, names: &[&'static str]) -> Result<stores::Password<'a>> {
    for name in names {
        if let Some(property) = properties.get(name)? {
            return Ok(stores::Password { name, value: &property.value });
        }
    }
    Ok(stores::Password { name: names[0], value: "" })
}

/// The file that a property names, or the PEM that is its value.
fn contents(property: &Property) -> Result<PemFile> {
    let Property { name, value, .. } = property;
    if name.ends_with(".location") {
        if value.contains("-----") {
            return Err(err!(Config, "{name} takes the path of a file, and not its contents"));
        }
        return stores::read(name, Path::new(value));
    }
    if !value.contains("-----BEGIN ") {
        return Err(err!(Config, "{name} takes the PEM text itself, from -----BEGIN on"));
    }
    if value.matches("-----BEGIN ").count() != value.matches("-----END ").count() {
        return Err(err!(Config, "{name} is cut short; end each of its lines but the last with \\"));
    }
    Ok(stores::with_line_breaks(name, value))
}
