//! Logins by JSON Web Token. `jsonwebtoken` checks a token, against the issuer's [`keys`].

mod keys;
mod signatures;

use std::path::PathBuf;

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Algorithm, Validation};
use serde_json::{Map, Value};
use tierlog_core::{Problems, Result, err, limits, now_ms};

use self::keys::Keys;
use crate::Refusal;

/// The longest token.
pub const MAX_TOKEN_BYTES: usize = 32 << 10;
/// How far the issuer's clock may be ahead of this one, for a token that is valid from its own making.
const CLOCK_SKEW_SECONDS: u64 = 30;

/// The `auth.oauth_*` settings.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct OAuthOptions {
    /// The issuer's keys: a URL or a file. With them, clients can log in by token.
    pub jwks: Option<String>,
    /// PEM certificates to trust for that URL, besides the system's.
    pub ca_file: Option<PathBuf>,
    /// What a token's `iss` must be.
    pub issuer: Option<String>,
    /// What its `aud` must be or have.
    pub audience: Option<String>,
    /// The claim that names the user.
    pub claim: String,
}

impl Default for OAuthOptions {
    fn default() -> Self {
        Self { jwks: None, ca_file: None, issuer: None, audience: None, claim: "sub".to_owned() }
    }
}

pub(crate) struct OAuth {
    keys: Keys,
    issuer: String,
    audience: String,
    claim: String,
}

/// What a sound token says.
pub(crate) struct Bearer {
    pub name: String,
    pub expires_ms: i64,
}

impl OAuth {
    pub fn open(options: OAuthOptions, problems: &Problems) -> Result<Option<Self>> {
        let OAuthOptions { jwks, ca_file, issuer, audience, claim } = options;
        match (jwks, issuer, audience) {
            (None, None, None) => Ok(None),
            (Some(jwks), Some(issuer), Some(audience)) => {
                signatures::install();
                Ok(Some(Self { keys: Keys::open(&jwks, ca_file, problems)?, issuer, audience, claim }))
            }
            // An issuer signs tokens for other services too, and may sign for other tenants with the same keys.
            _ => Err(err!(
                Config,
                "tokens need all of auth.oauth_jwks, auth.oauth_issuer and auth.oauth_audience"
            )),
        }
    }

    pub fn reload(&self) -> Result<()> {
        self.keys.reload_file()
    }

    pub async fn check(&self, token: &str) -> Result<Bearer, Refusal> {
        if token.len() > MAX_TOKEN_BYTES {
            return Err(Refusal::Token("the token is over 32 KiB"));
        }
        let header =
            jsonwebtoken::decode_header(token).ok().filter(|header| signatures::is_supported(header.alg));
        let header = header
            .ok_or(Refusal::Token("the token is not a JWT that is signed with RSA, ECDSA or Ed25519"))?;
        let mut outcome = self.check_with_known_keys(token, &header);
        // The issuer may have a new key, perhaps under an old key's id.
        if matches!(outcome, Ok(None)) {
            self.keys.look_for_new().await;
            outcome = self.check_with_known_keys(token, &header);
        }
        let claims = outcome?
            .ok_or(Refusal::Token("the token is not signed by any key that the issuer is known to have"))?;

        let expires_ms = (claims.get("exp").and_then(Value::as_f64).unwrap_or_default() * 1e3) as i64;
        if expires_ms <= now_ms() {
            return Err(EXPIRED);
        }
        let name = self
            .name_in(&claims)
            .ok_or(Refusal::Token("the token has no user's name in auth.oauth_claim"))?;
        Ok(Bearer { name, expires_ms })
    }

    /// The user that a token claims to be for, unchecked. It is only for the audit log.
    pub fn claimed_name(&self, token: &str) -> Option<String> {
        self.name_in(&jsonwebtoken::dangerous::insecure_decode_claims(token).ok()?)
    }

    fn name_in(&self, claims: &Map<String, Value>) -> Option<String> {
        let name = claims.get(&self.claim)?.as_str()?;
        (1..=limits::ACL_NAME_BYTES).contains(&name.len()).then(|| name.to_owned())
    }

    /// Gives `None` if none of them has signed it.
    fn check_with_known_keys(
        &self,
        token: &str,
        header: &jsonwebtoken::Header,
    ) -> Result<Option<Map<String, Value>>, Refusal> {
        let validation = self.validation(header.alg);
        for key in self.keys.known().iter().filter(|key| key.may_have_signed(header)) {
            let error = match jsonwebtoken::decode(token, &key.key, &validation) {
                Ok(decoded) => return Ok(Some(decoded.claims)),
                Err(error) => error,
            };
            return Err(match error.kind() {
                ErrorKind::InvalidSignature | ErrorKind::InvalidAlgorithm => continue,
                ErrorKind::ExpiredSignature => EXPIRED,
                ErrorKind::ImmatureSignature => Refusal::Token("the token is not valid yet"),
                ErrorKind::InvalidIssuer => Refusal::Token("the token is from another issuer"),
                ErrorKind::InvalidAudience => Refusal::Token("the token is for another audience"),
                ErrorKind::MissingRequiredClaim(_) => Refusal::Token("the token lacks exp, iss or aud"),
                _ => Refusal::Token("the token is malformed"),
            });
        }
        Ok(None)
    }

    fn validation(&self, algorithm: Algorithm) -> Validation {
        let mut validation = Validation::new(algorithm);
        validation.set_required_spec_claims(&["exp", "iss", "aud"]);
        validation.set_issuer(&[&self.issuer]);
        validation.set_audience(&[&self.audience]);
        validation.validate_nbf = true;
        validation.leeway = CLOCK_SKEW_SECONDS;
        validation
    }
}

const EXPIRED: Refusal = Refusal::Token("the token has expired");
