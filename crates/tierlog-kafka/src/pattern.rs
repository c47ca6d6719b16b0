//! The regular expressions that clients send. Matching takes time in proportion to the name, whatever the pattern.

use regex_lite::{Regex, RegexBuilder};

use crate::error::{ApiError, ApiResult, Code};
use crate::limits;

/// As in Kafka, it must match the whole of a name.
pub struct Pattern(Regex);

impl Pattern {
    pub fn new(text: &str) -> ApiResult<Self> {
        if text.len() > limits::PATTERN_BYTES {
            let message = format_args!("a pattern may have {} bytes", limits::PATTERN_BYTES);
            return Err(ApiError::new(Code::InvalidRegularExpression, message));
        }
        let compile = |pattern: &str| {
            let compiled = RegexBuilder::new(pattern).size_limit(limits::COMPILED_PATTERN_BYTES).build();
            compiled
                .map_err(|why| ApiError::new(Code::InvalidRegularExpression, format_args!("{why}: {text:?}")))
        };
        // By itself first, or `a)|(b` would pass.
        compile(text)?;
        compile(&format!(r"\A(?:{text})\z")).map(Self)
    }

    pub fn matches(&self, name: &str) -> bool {
        self.0.is_match(name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_whole_names_and_is_bounded() {
        let pattern = Pattern::new("orders|(^eu-.*)").unwrap();
        let matches = ["orders", "eu-1", "orders2", "x-eu-1"].map(|name| pattern.matches(name));
        assert_eq!(matches, [true, true, false, false]);
        for bad in ["a)|(b", "(", "(a{1000}){1000}", &"a".repeat(limits::PATTERN_BYTES + 1)] {
            assert_eq!(Pattern::new(bad).err().map(|error| error.code), Some(Code::InvalidRegularExpression));
        }
    }
}
