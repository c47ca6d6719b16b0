//! The value of `sasl.jaas.config`.
//!
//! ```text
//! org.apache.kafka.common.security.scram.ScramLoginModule required username="ada" password="secret";
//! ```

use std::collections::BTreeMap;

use tierlog_core::{Error, Result, err};

use super::syntax::unescaped;

const FLAGS: [&str; 4] = ["required", "requisite", "sufficient", "optional"];

/// One login module with its options.
pub(super) struct Jaas {
    /// The class, without its package.
    pub module: String,
    pub options: BTreeMap<String, String>,
}

impl Jaas {
    pub(super) fn parse(text: &str) -> Result<Self> {
        let mut rest = Rest(text);
        let class = rest.word();
        let flag = rest.word();
        if !FLAGS.iter().any(|known| known.eq_ignore_ascii_case(flag)) {
            return Err(malformed("does not start with a login module and the word required"));
        }
        let mut options = BTreeMap::new();
        while !rest.take(';') && !rest.0.is_empty() {
            let name = rest.word();
            if name.is_empty() || !rest.take('=') {
                return Err(malformed(
                    "has an option that is not NAME=\"VALUE\" (a quote in a value is written \\\\\")",
                ));
            }
            options.insert(name.to_owned(), rest.value()?);
        }
        rest.skip_space();
        if !rest.0.is_empty() {
            return Err(malformed("goes on after its semicolon"));
        }
        let module = class.rsplit('.').next().unwrap_or(class).to_owned();
        Ok(Self { module, options })
    }
}

fn malformed(cause: &str) -> Error {
    err!(
        Config,
        "sasl.jaas.config {cause}; its form is MODULE required username=\"...\" password=\"...\"; with a \\ at the \
         end of each line but the last"
    )
}

/// What is yet to be read.
struct Rest<'a>(&'a str);

impl<'a> Rest<'a> {
    /// Skips comments too.
    fn skip_space(&mut self) {
        loop {
            self.0 = self.0.trim_start();
            let end = match self.0.get(..2) {
                Some("//") => "\n",
                Some("/*") => "*/",
                _ => return,
            };
            self.0 = self.0[2..].split_once(end).map_or("", |(_, after)| after);
        }
    }

    fn take(&mut self, c: char) -> bool {
        self.skip_space();
        self.0.strip_prefix(c).map(|after| self.0 = after).is_some()
    }

    fn word(&mut self) -> &'a str {
        self.skip_space();
        self.until(&['=', ';'])
    }

    fn until(&mut self, ends: &[char]) -> &'a str {
        let end = self.0.find(|c: char| c.is_whitespace() || ends.contains(&c)).unwrap_or(self.0.len());
        let (word, after) = self.0.split_at(end);
        self.0 = after;
        word
    }

    fn value(&mut self) -> Result<String> {
        self.0 = self.0.trim_start();
        let mut chars = self.0.chars();
        let quote = match chars.next() {
            Some(quote @ ('"' | '\'')) => quote,
            Some('“' | '”' | '„' | '‘' | '’') => return Err(malformed("has curly quotes")),
            _ => return Ok(self.until(&[';']).to_owned()),
        };
        let mut value = String::new();
        while let Some(c) = chars.next() {
            if c == quote {
                self.0 = chars.as_str();
                return Ok(value);
            }
            value.extend(if c == '\\' { chars.next().map(unescaped) } else { Some(c) });
        }
        Err(malformed("has a quote that is not closed"))
    }
}
