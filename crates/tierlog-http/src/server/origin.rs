//! Keeping web pages on other origins out.
//!
//! A browser will send such a page's form or script to any address that it can reach, with any login that it has
//! saved, but it says where the request is from. A page can also point its own name at our address (DNS
//! rebinding) and so become our origin; a login or a certificate stops that, and without them the name does.

use std::net::IpAddr;

use axum::extract::Request;
use axum::http::Method;
use axum::http::uri::Authority;

use super::Result;
use crate::ClientError;
use crate::error::quoted;

/// Names under these cannot be had in public DNS.
const PRIVATE_SUFFIXES: [&str; 4] = [".internal", ".local", ".svc", ".home.arpa"];
const FORM_TYPES: [&str; 3] = ["application/x-www-form-urlencoded", "multipart/form-data", "text/plain"];

fn header<'a>(request: &'a Request, name: &str) -> Option<&'a str> {
    request.headers().get(name).map(|value| value.to_str().unwrap_or("?"))
}

pub(super) fn check_origin(request: &Request) -> Result<()> {
    let reads = [Method::GET, Method::HEAD].contains(request.method());
    let is_allowed = match (header(request, "sec-fetch-site"), header(request, "origin")) {
        (Some("same-origin" | "none"), _) => true,
        // A link from another site is allowed, because the page that held it cannot read the answer.
        (Some(_), _) => reads && header(request, "sec-fetch-dest") == Some("document"),
        (None, Some(origin)) => origin
            .split_once("://")
            .zip(header(request, "host"))
            .is_some_and(|((_, origin), host)| origin.eq_ignore_ascii_case(host)),
        // Old browsers send a form with neither header.
        (None, None) => {
            let content = header(request, "content-type").unwrap_or_default().to_ascii_lowercase();
            let browser = header(request, "user-agent").is_some_and(|agent| agent.starts_with("Mozilla/"));
            reads || !browser || !FORM_TYPES.iter().any(|form| content.starts_with(form))
        }
    };
    is_allowed.then_some(()).ok_or_else(|| {
        ClientError::new("cross_origin", "requests from web pages on other origins are refused")
    })
}

/// Checks that the request is for a name that a stranger cannot point at this broker.
pub(super) fn check_host(request: &Request, to_loopback: bool, allowed: &[String]) -> Result<()> {
    let Some(host) = header(request, "host") else { return Ok(()) };
    if host.parse().is_ok_and(|host: Authority| is_safe(host.host(), to_loopback, allowed)) {
        return Ok(());
    }
    let message = format!(
        "a broker without users does not answer to the name {}: use its IP address, or add the name to http.allowed_hosts",
        quoted(host)
    );
    Err(ClientError::new("unknown_host", message))
}

fn is_safe(host: &str, to_loopback: bool, allowed: &[String]) -> bool {
    let name = host.trim_matches(['[', ']']).to_ascii_lowercase();
    let private = !name.contains('.') || PRIVATE_SUFFIXES.iter().any(|suffix| name.ends_with(suffix));
    name.parse::<IpAddr>().is_ok()
        || name == "localhost"
        || name.ends_with(".localhost")
        || (private && !to_loopback)
        || allowed.iter().any(|allowed| allowed == "*" || allowed.eq_ignore_ascii_case(&name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn private_names_pass_only_off_loopback_and_public_ones_only_when_listed() {
        let passes =
            |host| [true, false].map(|to_loopback| is_safe(host, to_loopback, &["Logs.example".into()]));
        for host in ["127.0.0.1", "[::1]", "LOCALHOST", "a.localhost", "logs.example"] {
            assert_eq!(passes(host), [true, true], "{host}");
        }
        for host in ["tierlog", "tierlog.prod.svc", "tierlog.prod.svc.cluster.local"] {
            assert_eq!(passes(host), [false, true], "{host}");
        }
        for host in ["other.example", "localhost.example", "127.0.0.1.example", "example."] {
            assert_eq!(passes(host), [false, false], "{host}");
        }
    }
}
