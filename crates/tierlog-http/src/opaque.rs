//! State that a client carries from one request to the next, as text that is safe in a URL.
//!
//! A client can forge it, so it may say where to read within the request's topic, and nothing about rights.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) fn write(state: &impl Serialize) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(postcard::to_stdvec(state).expect("plain data can be encoded"))
}

pub(crate) fn read<T: DeserializeOwned>(text: &str) -> Option<T> {
    let bytes = BASE64_URL_SAFE_NO_PAD.decode(text).ok()?;
    let (state, rest) = postcard::take_from_bytes(&bytes).ok()?;
    rest.is_empty().then_some(state)
}
