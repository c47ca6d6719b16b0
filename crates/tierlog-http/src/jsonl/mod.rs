//! A record as one JSON object, the same in files and in the API.
//!
//! ```json
//! {"partition":0,"offset":7,"timestamp":1772582400000,"key":"k","value":null,"tag":"t","headers":[{"key":"tag","value":"t"}]}
//! ```
//!
//! Bytes that are not UTF-8 go under `key_base64`, `value_base64` or `tag_base64`, in headers too. Null and
//! empty differ. `tag` repeats the first header named `tag`. What `kcat -C -J` prints is read too.

mod kcat;
mod parse;
#[cfg(feature = "server")]
mod style;
#[cfg(test)]
mod tests;
mod write;

pub use parse::{Line, parse};
#[cfg(feature = "server")]
pub use style::Style;
pub use write::write;
