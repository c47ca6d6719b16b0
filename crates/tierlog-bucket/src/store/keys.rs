//! Where the bucket's keys come from, so that an error names the right thing to check and shows no secret.

use std::fmt;
use std::sync::Arc;

use object_store::CredentialProvider;
use tierlog_core::async_trait;

/// Shorter text would also be found in harmless words.
const MIN_SECRET_BYTES: usize = 8;

/// It displays as the settings, the variables or the role to check.
pub(super) struct Keys {
    origin: String,
    secrets: Vec<String>,
}

impl Keys {
    pub(super) fn named(origin: impl Into<String>) -> Self {
        Self { origin: origin.into(), secrets: Vec::new() }
    }

    /// Notes what no message may show.
    pub(super) fn with_secrets(mut self, secrets: impl IntoIterator<Item = Option<String>>) -> Self {
        self.secrets.extend(secrets.into_iter().flatten().filter(|secret| secret.len() >= MIN_SECRET_BYTES));
        self
    }

    /// A store's message, without any secret that it has echoed.
    pub(super) fn redact(&self, text: &str) -> String {
        self.secrets.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "[secret]"))
    }
}

impl fmt::Display for Keys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.origin)
    }
}

/// The `store` of an error that came from asking for keys. `object_store` reports a refusal by STS or by a token
/// endpoint just as it does one by the bucket.
pub(super) const KEY_SERVICE: &str = "the key service";

/// Labels a provider's errors with [`KEY_SERVICE`].
#[derive(Debug)]
pub(super) struct LabelledProvider<T>(pub(super) Arc<dyn CredentialProvider<Credential = T>>);

#[async_trait]
impl<T: fmt::Debug + Send + Sync> CredentialProvider for LabelledProvider<T> {
    type Credential = T;

    async fn get_credential(&self) -> object_store::Result<Arc<T>> {
        let credential = self.0.get_credential().await;
        credential
            .map_err(|error| object_store::Error::Generic { store: KEY_SERVICE, source: Box::new(error) })
    }
}
