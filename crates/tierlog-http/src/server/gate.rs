//! Middleware: the same-origin check for every route, and the login for those that hold data.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use base64::prelude::{BASE64_STANDARD, Engine};
use tierlog_auth::{Mechanism, Refusal, Rights, Session};

use super::connection::Peer;
use super::{App, Result, origin};
use crate::ClientError;
use crate::error::Failure;

/// What every answer carries, unless its route says otherwise.
const SECURITY_HEADERS: [(&str, &str); 4] = [
    ("cache-control", "no-store"),
    ("content-security-policy", "default-src 'none'; frame-ancestors 'none'"),
    ("cross-origin-resource-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
];

pub(super) async fn same_origin(request: Request, next: Next) -> Response {
    let from_script = request.headers().contains_key("x-requested-with");
    let mut response = match origin::check_origin(&request) {
        Ok(()) => next.run(request).await,
        Err(error) => error.into_response(),
    };
    // A browser answers the Basic challenge with a dialog of its own, over the console's form.
    if from_script && response.status() == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer realm=\"tierlog\""));
    }
    for (name, value) in SECURITY_HEADERS {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

/// Hands the route its [`Rights`], and abandons the request if the login is revoked.
pub(super) async fn logged_in(
    State(app): State<Arc<App>>,
    Extension(peer): Extension<Peer>,
    mut request: Request,
    next: Next,
) -> Result<Response> {
    check_host(&app, &peer, &request)?;
    let session = log_in(&app, &peer, request.headers()).await?;
    check_login(&session)?;
    if session.user().is_some() {
        peer.session.send_replace(Some(session.clone()));
    }
    request.extensions_mut().insert(Rights::new(&app.auth, session.clone(), peer.origin));
    tokio::select! {
        biased;
        () = session.revoked() => Err(revoked()),
        response = next.run(request) => Ok(response),
    }
}

pub(super) fn check_host(app: &App, peer: &Peer, request: &Request) -> Result<()> {
    if !app.auth.is_anonymous(&app.options.security) || app.auth.speaks_tls(&app.options.security) {
        return Ok(());
    }
    origin::check_host(request, peer.to_loopback, &app.options.allowed_hosts)
}

/// A password or a token comes before a certificate, as SASL does on Kafka.
async fn log_in(app: &App, peer: &Peer, headers: &HeaderMap) -> Result<Session> {
    let offered = match app.auth.has_logins() {
        true => app.auth.mechanisms(&app.options.security),
        false => Vec::new(),
    };
    if let Some(session) = &peer.own_login
        && (offered.is_empty() || !headers.contains_key(AUTHORIZATION))
    {
        return Ok(session.clone());
    }
    let takes_tokens = offered.contains(&Mechanism::OAuthBearer);
    let takes_passwords = offered.contains(&Mechanism::Plain);
    let login = match (bearer(headers), credentials(headers, "basic").and_then(basic)) {
        // The tokens that this broker issues have no dot, and a JWT has two.
        (Some(token), _) if takes_tokens && token.contains('.') => {
            app.auth.login_by_token(token, peer.origin).await
        }
        (Some(token), _) => {
            let ended = || ClientError::new("unauthorized", "this login has ended: log in again");
            return app.tokens.session(token).ok_or_else(ended);
        }
        (None, Some((name, password))) if takes_passwords => {
            app.auth.login(&name, password.as_bytes(), peer.origin).await
        }
        (None, _) => return Err(login_needed(app, takes_passwords, takes_tokens)),
    };
    login.map_err(|refusal| {
        ClientError::new(if refusal == Refusal::Busy { "too_many_logins" } else { "unauthorized" }, refusal)
    })
}

fn login_needed(app: &App, takes_passwords: bool, takes_tokens: bool) -> ClientError {
    let ways = [
        (takes_passwords, "a user name and a password (HTTP Basic)"),
        (takes_tokens, "a bearer token"),
        (app.auth.takes_certificates(&app.options.security), "a client certificate"),
    ];
    let ways = Vec::from_iter(ways.into_iter().filter_map(|(is_taken, way)| is_taken.then_some(way)));
    if ways.is_empty() {
        return ClientError::new(
            "unauthorized",
            "http.security offers only SCRAM, which HTTP lacks: add PLAIN",
        );
    }
    ClientError::new("unauthorized", format!("this broker needs {}", ways.join(", or ")))
}

/// Checks that a login still holds.
pub(super) fn check_login(session: &Session) -> Result<()> {
    if session.is_revoked() {
        Err(revoked())
    } else if session.has_lapsed() {
        Err(lapsed())
    } else {
        Ok(())
    }
}

fn credentials<'a>(headers: &'a HeaderMap, scheme: &str) -> Option<&'a str> {
    let (given, credentials) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    given.eq_ignore_ascii_case(scheme).then(|| credentials.trim())
}

pub(super) fn bearer(headers: &HeaderMap) -> Option<&str> {
    credentials(headers, "bearer")
}

fn basic(encoded: &str) -> Option<(String, String)> {
    let bytes = BASE64_STANDARD.decode(encoded).ok()?;
    // Some clients still send Latin-1.
    let text = String::from_utf8(bytes)
        .unwrap_or_else(|error| error.as_bytes().iter().copied().map(char::from).collect());
    text.split_once(':').map(|(name, password)| (name.to_owned(), password.to_owned()))
}

pub(super) fn lapsed() -> ClientError {
    ClientError::new("unauthorized", "the token or certificate has expired: log in again")
}

fn revoked() -> ClientError {
    ClientError::new("unauthorized", "the user was removed or changed: log in again")
}

pub(super) fn status_of(error: &ClientError) -> StatusCode {
    StatusCode::from_u16(error.status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
}

impl IntoResponse for ClientError {
    fn into_response(self) -> Response {
        let status = status_of(&self);
        let advice = match status {
            StatusCode::UNAUTHORIZED => {
                Some([(WWW_AUTHENTICATE, "Basic realm=\"tierlog\", charset=\"UTF-8\"")])
            }
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => Some([(RETRY_AFTER, "1")]),
            StatusCode::INTERNAL_SERVER_ERROR => {
                tracing::error!("an HTTP request failed: {self}");
                None
            }
            _ => None,
        };
        (status, advice, Json(Failure { error: self })).into_response()
    }
}
