//! What a URL says: the names in its path, and its query.

use axum::extract::{FromRequestParts, Path, Request};
use axum::http::Uri;
use axum::http::request::Parts;
use axum::middleware::Next;
use axum::response::Response;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tierlog_core::Bytes;

use super::Result;
use crate::error::{hint, quoted};
use crate::{ClientError, Point, api};

/// The variable parts of the path.
pub(super) struct Route<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for Route<T> {
    type Rejection = ClientError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let wrong = |_| invalid("a name in a path is UTF-8, and a partition is a whole number".into());
        Path::from_request_parts(parts, state).await.map(|Path(route)| Self(route)).map_err(wrong)
    }
}

/// A topic's or a group's name in a path.
pub(super) struct Name(pub String);

impl<'de> Deserialize<'de> for Name {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        Ok(Self(name.strip_prefix('~').filter(|rest| api::is_dots(rest)).map(str::to_owned).unwrap_or(name)))
    }
}

/// A query. Values are bytes, so that any key can be asked for.
pub(super) struct Params(Vec<(String, Bytes)>);

fn invalid(message: String) -> ClientError {
    ClientError::new("invalid_request", message)
}

/// Middleware for the routes that take no query, where `?dry_run=true` must not be silently ignored.
pub(super) async fn no_query(request: Request, next: Next) -> Result<Response> {
    Params::parse(request.uri(), &[])?;
    Ok(next.run(request).await)
}

impl Params {
    /// Refuses a name that is not `known`: a misspelt filter must not match everything.
    pub(super) fn parse(uri: &Uri, known: &[&str]) -> Result<Self> {
        let decode = |text: &str| percent_decode_str(&text.replace('+', " ")).collect::<Bytes>();
        let pairs = uri.query().unwrap_or_default().split('&').filter(|pair| !pair.is_empty()).map(|pair| {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            let name = String::from_utf8_lossy(&decode(name)).into_owned();
            if !known.contains(&name.as_str()) {
                let hint = hint(&name, known.iter().copied());
                return Err(invalid(format!("this route has no parameter {}{hint}", quoted(&name))));
            }
            Ok((name, decode(value)))
        });
        pairs.collect::<Result<_>>().map(Self)
    }

    /// An empty value counts as left out, as a form sends it.
    pub(super) fn all(&self, name: &str) -> impl Iterator<Item = &Bytes> {
        self.0.iter().filter(move |(given, value)| given == name && !value.is_empty()).map(|(_, value)| value)
    }

    pub(super) fn bytes(&self, name: &str) -> Result<Option<Bytes>> {
        let mut values = self.all(name);
        match (values.next(), values.next()) {
            (value, None) => Ok(value.cloned()),
            _ => Err(invalid(format!("{name} is given twice"))),
        }
    }

    /// A value that `parse` reads, and that must be `what`.
    pub(super) fn parsed<T>(
        &self,
        name: &str,
        what: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let Some(value) = self.bytes(name)? else { return Ok(None) };
        let text = String::from_utf8_lossy(&value);
        parse(&text).map(Some).ok_or_else(|| invalid(format!("{name} is {}, not {what}", quoted(&text))))
    }

    pub(super) fn number<T: std::str::FromStr>(&self, name: &str) -> Result<Option<T>> {
        self.parsed(name, "a whole number from 0", |text| text.parse().ok())
    }

    /// With no value, as in `?evict`, it is set.
    pub(super) fn flag(&self, name: &str) -> Result<bool> {
        let value = self.parsed(name, "true or false", |text| match text.to_ascii_lowercase().as_str() {
            "true" | "1" => Some(true),
            "false" | "0" => Some(false),
            _ => None,
        })?;
        Ok(value.unwrap_or(self.0.iter().any(|(given, _)| given == name)))
    }

    /// Every value of a name that may be repeated.
    pub(super) fn points(&self, name: &str) -> Result<Vec<Point>> {
        let point = |value: &Bytes| {
            let text = String::from_utf8_lossy(value);
            // The plus of a zone's offset arrives as a space unless it was escaped.
            let with_plus =
                || text.rsplit_once(' ').and_then(|(time, zone)| format!("{time}+{zone}").parse().ok());
            text.parse().or_else(|error: tierlog_core::Error| with_plus().ok_or(error.context(name).into()))
        };
        self.all(name).map(point).collect()
    }
}
