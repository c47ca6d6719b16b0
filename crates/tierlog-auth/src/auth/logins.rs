//! Logins by certificate, password and token. Each goes in the audit log.

use rustls::pki_types::CertificateDer;

use super::Auth;
use crate::session::ANONYMOUS;
use crate::{Mechanism, Origin, Refusal, Security, Session, certificate};

/// What the audit log calls a login by certificate.
const CERTIFICATE: &str = "SSL";

impl Auth {
    /// The session that a client has from its connection alone, if any. `certificates` are those that TLS has checked.
    pub fn greet(
        &self,
        security: &Security,
        origin: Origin,
        certificates: Option<&[CertificateDer<'_>]>,
    ) -> Result<Option<Session>, Refusal> {
        let Some([own, ..]) = certificates else { return Ok(self.anonymous(security)) };
        let holder = certificate::holder(own, self.0.options.names_by_common_name);
        let name = holder.as_ref().map(|holder| holder.name.as_str());
        let session = match &holder {
            // A resumed TLS session has a certificate that was checked some time ago.
            Some(holder) => Some(self.session_of(&holder.name).until(holder.expires_ms))
                .filter(|session| !session.has_lapsed())
                .ok_or(Refusal::Certificate("the certificate has expired")),
            None => Err(Refusal::Certificate("the certificate names no user")),
        };
        self.audit().login(name, origin, CERTIFICATE, session.as_ref().err().copied());
        session.map(Some)
    }

    /// The session of a client that has not logged in, or `None` if it must.
    pub fn anonymous(&self, security: &Security) -> Option<Session> {
        if !self.has_logins() {
            return Some(Session::UNRESTRICTED);
        }
        self.is_anonymous(security).then(|| self.session_of(ANONYMOUS))
    }

    /// Notes a TLS handshake that failed, if that was for the client's certificate.
    pub fn note_failed_handshake(&self, origin: Origin, error: &std::io::Error) {
        use rustls::CertificateError::{Expired, ExpiredContext};
        let cause = match tierlog_tls::failure(error) {
            Some(rustls::Error::NoCertificatesPresented) => "the client has no certificate",
            Some(rustls::Error::InvalidCertificate(Expired | ExpiredContext { .. })) => {
                "the certificate has expired"
            }
            Some(rustls::Error::InvalidCertificate(_)) => {
                "the certificate is not a valid one from tls.client_ca"
            }
            _ => return,
        };
        self.audit().login(None, origin, CERTIFICATE, Some(Refusal::Certificate(cause)));
    }

    /// Checks a password, off the calling thread. Repeating a right one costs microseconds; a refusal comes
    /// after a delay. A broker with no way to log in takes any name and password.
    pub async fn login(&self, name: &str, password: &[u8], origin: Origin) -> Result<Session, Refusal> {
        let session = match self.users() {
            Some(users) => users.login(name, password, origin.host).await,
            None if self.has_logins() => Err(Refusal::Credentials),
            None => return Ok(Session::UNRESTRICTED),
        };
        self.audit().login(Some(name), origin, Mechanism::Plain.name(), session.as_ref().err().copied());
        session
    }

    /// Checks a token. The session lapses with it.
    pub async fn login_by_token(&self, token: &str, origin: Origin) -> Result<Session, Refusal> {
        let (name, session) = self.check_token(token).await;
        self.audit().login(
            name.as_deref(),
            origin,
            Mechanism::OAuthBearer.name(),
            session.as_ref().err().copied(),
        );
        session
    }

    /// Also gives the user that the token claims to be for, even if it is refused.
    pub(crate) async fn check_token(&self, token: &str) -> (Option<String>, Result<Session, Refusal>) {
        let Some(oauth) = &self.0.oauth else {
            return (None, Err(Refusal::Token("this broker takes no tokens")));
        };
        match oauth.check(token).await {
            Ok(bearer) => {
                let session = self.session_of(&bearer.name).until(bearer.expires_ms);
                (Some(bearer.name), Ok(session))
            }
            Err(refusal) => (oauth.claimed_name(token), Err(refusal)),
        }
    }

    /// A name is one user however it was proved. It has a role only if the users file gives it one.
    fn session_of(&self, name: &str) -> Session {
        self.users().and_then(|users| users.session_of(name)).unwrap_or_else(|| Session::without_role(name))
    }
}
