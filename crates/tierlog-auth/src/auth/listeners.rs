//! What each listener takes, by its [`Security`] and by what the broker has.

use std::net::SocketAddr;

use tierlog_core::{Result, err};

use super::Auth;
use crate::security::Protocol;
use crate::tls::ClientCertificate;
use crate::{Mechanism, Security, TlsAcceptor};

impl Auth {
    /// Checks that a listener may be opened at this address. Call it for each before serving any.
    pub fn check_listener(&self, address: SocketAddr, security: &Security) -> Result<()> {
        if let Some(protocol) = security.protocol {
            self.check_protocol(protocol, security)
                .map_err(|lack| err!(Config, "the listener on {address} is {protocol}, {lack}"))?;
        }
        let allow_anonymous = self.0.options.allow_anonymous;
        let loopback = address.ip().to_canonical().is_loopback();
        let has_users = self.users().is_some_and(|users| !users.is_empty());
        if has_users || self.0.oauth.is_some() || self.has_client_ca() {
            if !loopback && !self.speaks_tls(security) {
                tracing::warn!("passwords and records reach {address} unencrypted: set tls.cert and tls.key");
            }
            if allow_anonymous == Some(true) && security.protocol.is_none() {
                tracing::warn!("every client of {address} must log in despite auth.allow_anonymous");
            }
            return Ok(());
        }
        if allow_anonymous.unwrap_or(loopback) {
            return Ok(());
        }
        let cause = if loopback { "anonymous clients are forbidden" } else { "other machines can reach it" };
        Err(err!(
            Config,
            "the listener on {address} has no users, and {cause}: add one with `tierlog user add` and set \
             auth.users_file, or set auth.allow_anonymous = true"
        ))
    }

    fn check_protocol(&self, protocol: Protocol, security: &Security) -> Result<(), &'static str> {
        let offered = self.mechanisms(security);
        if protocol.has_tls && self.0.tls.is_none() {
            Err("which needs tls.cert and tls.key")
        } else if protocol.has_sasl && offered.len() < security.mechanisms.len().max(1) {
            Err("which needs auth.users_file for passwords, or auth.oauth_jwks for tokens")
        } else if self.has_logins()
            && self.is_anonymous(security)
            && self.0.options.allow_anonymous != Some(true)
        {
            Err("so its clients would be User:ANONYMOUS; set auth.allow_anonymous = true if that is meant")
        } else {
            Ok(())
        }
    }

    /// Whether a listener does.
    pub fn speaks_tls(&self, security: &Security) -> bool {
        security.has_tls(self.0.tls.is_some())
    }

    /// Whether its clients get in with no login of any kind.
    pub fn is_anonymous(&self, security: &Security) -> bool {
        let has_no_login =
            |protocol: Protocol| !(protocol.has_sasl || (protocol.has_tls && self.has_client_ca()));
        !self.has_logins() || security.protocol.is_some_and(has_no_login)
    }

    /// Whether a client certificate is a login there.
    pub fn takes_certificates(&self, security: &Security) -> bool {
        self.has_client_ca()
            && security.protocol.is_none_or(|protocol| protocol.has_tls && !protocol.has_sasl)
    }

    /// What does its handshakes, with the newest certificates. The caller puts a timeout on each.
    pub fn acceptor(&self, security: &Security) -> Option<TlsAcceptor> {
        let wanted = match security.protocol {
            None => ClientCertificate::Optional,
            Some(protocol) if protocol.has_sasl => ClientCertificate::Unwanted,
            Some(_) => ClientCertificate::Required,
        };
        self.0.tls.as_ref().filter(|_| self.speaks_tls(security)).map(|tls| tls.acceptor(wanted))
    }

    /// The mechanisms that it offers. A broker with no way to log in lists those of passwords, so that a client which
    /// tries one is told why it fails.
    pub fn mechanisms(&self, security: &Security) -> Vec<Mechanism> {
        let is_offered = |mechanism: &Mechanism| {
            let is_set_up = match mechanism {
                Mechanism::OAuthBearer => self.0.oauth.is_some(),
                _ => self.0.users.is_some() || (!self.has_logins() && security.protocol.is_none()),
            };
            is_set_up
                && security.protocol.is_none_or(|protocol| protocol.has_sasl)
                && (security.mechanisms.is_empty() || security.mechanisms.contains(mechanism))
        };
        Mechanism::ALL.iter().copied().filter(is_offered).collect()
    }
}
