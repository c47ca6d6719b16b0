//! Settings that must never be shown.

use std::fmt;

use tierlog_core::{Result, err};

/// A password, or a URL that may hold one. `Debug` leaves it out.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    /// The text itself.
    pub fn reveal(&self) -> &str {
        &self.0
    }

    /// Refuses a URL in which part of the password would be read as the host or the path, which errors show.
    pub(super) fn check_url(&self) -> Result<()> {
        let rest = self.0.split_once("://").map_or(&*self.0, |(_, rest)| rest);
        match rest.split_once(['/', '\\', '?', '#']) {
            Some((_, after_host)) if after_host.contains('@') => {
                Err(err!(Config, "write the /, \\, ? or # in its password as %2F, %5C, %3F or %23"))
            }
            _ => Ok(()),
        }
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl From<&str> for Secret {
    fn from(text: &str) -> Self {
        Self(text.to_owned())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(secret)")
    }
}
