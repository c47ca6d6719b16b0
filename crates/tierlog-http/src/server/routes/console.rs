//! The console's files, from `console/`. They hold no data, so they need no login.

use axum::Router;
use axum::http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::routing::get;

/// Only our own files run, and no string can be parsed as HTML.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

/// Each file's path, type and text.
macro_rules! files {
    ($($kind:literal: $($name:literal)*;)*) => {
        [
            ("/", "text/html; charset=utf-8", include_str!("../../../console/index.html")),
            $($((concat!("/console/", $name), $kind, include_str!(concat!("../../../console/", $name))),)*)*
        ]
    };
}

pub(super) fn router<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let files = files! {
        "image/svg+xml": "icon.svg";
        "text/css; charset=utf-8": "page.css" "parts.css";
        "text/javascript; charset=utf-8":
            "access.js" "address.js" "api.js" "bill.js" "brokers.js" "chart.js" "cluster.js" "cost.js"
            "decoded.js" "dom.js" "feed.js" "filters.js" "format.js" "groups.js" "health.js" "login.js" "main.js"
            "mirror.js" "overview.js" "pages.js" "range.js" "record.js" "refresh.js" "search.js" "several.js"
            "style.js" "table.js" "tail.js" "term.js" "text.js" "tiers.js" "topic.js" "topics.js"
            "transactions.js" "value.js";
    };
    files.into_iter().fold(Router::new(), |router, (path, kind, text)| {
        router.route(path, get(([(CONTENT_TYPE, kind), (CONTENT_SECURITY_POLICY, POLICY)], text)))
    })
}
