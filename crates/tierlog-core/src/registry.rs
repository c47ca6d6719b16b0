//! How to reach a schema registry. `tierlog-storage` reads this from the settings, and `tierlog-schemas` connects.

use std::fmt;
use std::path::PathBuf;

/// Where a registry is, and how to be let in.
#[derive(Clone, Default)]
pub struct RegistryOptions {
    /// `http://` or `https://`, perhaps with a path, and with `user:password@`. Empty if there is none.
    pub url: String,
    /// A user and a password, which hold over those in the URL.
    pub login: Option<(String, String)>,
    /// The certificates to trust in place of the system's.
    pub ca_file: Option<PathBuf>,
}

impl RegistryOptions {
    /// The options for the registry at `url`. If these name another, its login and certificates are left behind.
    #[must_use]
    pub fn at(self, url: &str) -> Self {
        let is_another = !self.url.is_empty() && self.url.trim_end_matches('/') != url.trim_end_matches('/');
        let kept = if is_another { Self::default() } else { self };
        Self { url: url.to_owned(), ..kept }
    }
}

impl fmt::Debug for RegistryOptions {
    /// The URL may hold a password too.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RegistryOptions").field("ca_file", &self.ca_file).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_is_never_sent_to_another_registry() {
        for (configured, is_kept) in
            [("", true), ("http://a", true), ("http://a/", true), ("http://b", false)]
        {
            let options = RegistryOptions {
                url: configured.to_owned(),
                login: Some(("ann".to_owned(), "secret".to_owned())),
                ca_file: Some("ca.pem".into()),
            };
            let RegistryOptions { url, login, ca_file } = options.at("http://a");
            assert_eq!(url, "http://a");
            assert_eq!([login.is_some(), ca_file.is_some()], [is_kept; 2], "{configured}");
        }
    }
}
