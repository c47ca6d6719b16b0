//! The `sasl.*` properties: a mechanism, a user and a password.

use tierlog_auth::Hash;
use tierlog_core::{Result, err};

use super::jaas::Jaas;
use super::properties::{Properties, shown};
use super::{Sasl, names};

const MECHANISMS: &str = "PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512";

pub(super) fn read(properties: &Properties, warnings: &mut Vec<String>) -> Result<Sasl> {
    let Some(mechanism) = properties.any(&["sasl.mechanism", "sasl.mechanisms"])? else {
        return Err(err!(
            Config,
            "sasl.mechanism is not set, which means GSSAPI (Kerberos), but only {MECHANISMS} is supported"
        ));
    };
    let scram = match mechanism.value.to_ascii_uppercase().as_str() {
        "PLAIN" => None,
        "SCRAM-SHA-256" => Some(Hash::Sha256),
        "SCRAM-SHA-512" => Some(Hash::Sha512),
        _ => return Err(mechanism.is_not(MECHANISMS)),
    };
    properties.refuse(names::REFUSED_WITH_SASL)?;
    let (user, password) = match properties.get("sasl.jaas.config")? {
        Some(jaas) => {
            if properties.get("sasl.username")?.is_some() || properties.get("sasl.password")?.is_some() {
                warnings.push("sasl.jaas.config is used, and not sasl.username or sasl.password".to_owned());
            }
            from_jaas(&jaas.value)?
        }
        None => from_librdkafka(properties, warnings)?,
    };
    Ok(Sasl::new(scram, user, password))
}

fn from_jaas(text: &str) -> Result<(String, String)> {
    let Jaas { module, mut options } = Jaas::parse(text)?;
    if module != "PlainLoginModule" && module != "ScramLoginModule" {
        return Err(err!(
            Config,
            "sasl.jaas.config names {}, but only PlainLoginModule or ScramLoginModule is supported",
            shown(&module)
        ));
    }
    if options.get("tokenauth").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
        return Err(err!(
            Config,
            "sasl.jaas.config has tokenauth=true, but delegation tokens are not supported; give a user's password"
        ));
    }
    let mut option = |name| {
        let value = options.remove(name).filter(|value: &String| !value.is_empty());
        value.ok_or_else(|| {
            err!(Config, "sasl.jaas.config has no {name}; if that is on the next line, end this one with \\")
        })
    };
    Ok((option("username")?, option("password")?))
}

fn from_librdkafka(properties: &Properties, warnings: &mut Vec<String>) -> Result<(String, String)> {
    let mut value = |name| -> Result<String> {
        let Some(property) = properties.get(name)? else {
            return Err(err!(Config, "neither sasl.jaas.config nor {name} is set"));
        };
        let value = &property.value;
        if ['"', '\''].iter().any(|&quote| value.starts_with(quote) && value.ends_with(quote)) {
            warnings.push(format!("the quotes around {name} count as part of it, as they do for librdkafka"));
        }
        Ok(value.clone())
    };
    Ok((value("sasl.username")?, value("sasl.password")?))
}
