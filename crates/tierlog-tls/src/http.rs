//! What the HTTP clients of a broker, a registry, an issuer and a catalog have in common.

use std::net::IpAddr;

use reqwest::redirect::Policy;
use reqwest::{Client, ClientBuilder, Url};
use rustls::ClientConfig;

/// The start of a client for these URLs. It follows no redirect, which could take its login elsewhere.
///
/// It takes the environment's proxy, unless they are all on loopback: there a proxy would reach its own machine.
pub fn http_client(urls: &[&Url], tls: ClientConfig) -> ClientBuilder {
    let builder = Client::builder()
        .tls_backend_preconfigured(tls)
        .user_agent(concat!("tierlog/", env!("CARGO_PKG_VERSION")))
        .redirect(Policy::none());
    if urls.iter().all(|url| is_loopback(url)) { builder.no_proxy() } else { builder }
}

/// Whether its host is `localhost` or a loopback address.
pub fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}
