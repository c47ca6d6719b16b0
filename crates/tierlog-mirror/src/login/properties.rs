//! The properties of one file, by name.

use std::collections::BTreeMap;

use tierlog_core::{Error, Result, err, text};

use super::names;
use super::syntax::{self, Property};

const MAX_WARNINGS: usize = 10;
const MAX_SHOWN_CHARS: usize = 60;

/// Those that are followed or refused. Of two with one name, the later counts.
pub(super) struct Properties(BTreeMap<String, Property>);

impl Properties {
    pub(super) fn parse(text: &str, warnings: &mut Vec<String>) -> Result<Self> {
        let mut known = BTreeMap::new();
        let mut ignored = Vec::new();
        let mut unknown = Vec::new();
        for property in syntax::parse(text)? {
            if names::dialect(&property.name).is_some() || names::is_refused(&property.name) {
                known.insert(property.name.clone(), property);
            } else if names::is_ignored(&property.name) && !property.value.is_empty() {
                ignored.push(shown(&property.name));
            } else {
                unknown.push(property);
            }
        }
        if known.is_empty() && ignored.is_empty() {
            if let Some(first) = unknown.first() {
                return Err(err!(Config, "it has no property of a Kafka client: {}", first.why_unknown()));
            }
            warnings.push("it sets nothing, so there is no TLS and no login".to_owned());
        }
        warnings.extend(unknown.iter().take(MAX_WARNINGS).map(Property::why_unknown));
        if unknown.len() > MAX_WARNINGS {
            warnings.push(format!("{} more lines are not understood", unknown.len() - MAX_WARNINGS));
        }
        if !ignored.is_empty() {
            warnings.push(format!("a mirror has no use for {}", ignored.join(", ")));
        }
        Ok(Self(known))
    }

    /// The property, unless it is missing or empty.
    pub(super) fn get(&self, name: &str) -> Result<Option<&Property>> {
        let Some(property) = self.0.get(name).filter(|property| !property.value.is_empty()) else {
            return Ok(None);
        };
        match placeholder(&property.value) {
            Some(kind) => {
                Err(err!(Config, "{name} has {kind}, which is not filled in; write the value itself"))
            }
            None => Ok(Some(property)),
        }
    }

    /// The one of these alternatives that is set. Several may be, if they agree.
    pub(super) fn any(&self, names: &[&str]) -> Result<Option<&Property>> {
        let mut found: Option<&Property> = None;
        for name in names {
            match (found, self.get(name)?) {
                (Some(first), Some(other)) if first.value != other.value => {
                    return Err(err!(Config, "{} and {name} are both set, and differ; keep one", first.name));
                }
                (None, property) => found = property,
                _ => {}
            }
        }
        Ok(found)
    }

    /// Whether it is in the file, with no value.
    pub(super) fn is_blank(&self, name: &str) -> bool {
        self.0.get(name).is_some_and(|property| property.value.is_empty())
    }

    pub(super) fn names_with(&self, part: &str) -> Vec<&str> {
        self.0.keys().map(String::as_str).filter(|name| name.contains(part)).collect()
    }

    /// Fails if any of these is set.
    pub(super) fn refuse(&self, names: &[&str]) -> Result<()> {
        for name in names {
            if self.get(name)?.is_some() {
                return Err(err!(Config, "{name} is not supported; remove it, if the login works without"));
            }
        }
        Ok(())
    }
}

impl Property {
    /// The error for a value that is none of `choices`.
    pub(super) fn is_not(&self, choices: &str) -> Error {
        err!(Config, "{} is {:?}, but only {choices} is supported", self.name, shown(&self.value))
    }

    /// A line that has lost the backslash before it may be a piece of a password or a key. So only what looks like
    /// a property's name is repeated.
    fn why_unknown(&self) -> String {
        let line = self.line;
        let name = shown(&self.name);
        match text::nearest(&self.name.replace('_', "."), names::followed()) {
            Some(nearest) if !self.value.is_empty() => {
                format!("{name:?} on line {line} is not a known property; did you mean {nearest}?")
            }
            _ if name.contains('.') && !self.value.is_empty() => {
                format!("{name:?} on line {line} is not a known property")
            }
            _ => format!("line {line} is not a known property; if it continues a line, end that one with \\"),
        }
    }
}

/// The first word, since a stray backslash may have joined a line with a secret to it.
pub(super) fn shown(text: &str) -> String {
    let is_plain = |c: &char| !c.is_whitespace() && !c.is_control() && *c != '=';
    let word: String = text.chars().take_while(is_plain).take(MAX_SHOWN_CHARS).collect();
    if word.len() < text.len() { word + "..." } else { word }
}

/// What a value has that another program was meant to replace: `${file:/path:key}` or `${NAME}`.
fn placeholder(value: &str) -> Option<String> {
    value.split("${").skip(1).find_map(|rest| {
        let (inside, _) = rest.split_once('}')?;
        let (name, path) = inside.split_once(':').unzip();
        let name = name.unwrap_or(inside);
        let is_name = name.len() > 1 && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.".contains(c));
        is_name.then(|| match path {
            Some(_) => format!("the config provider ${{{}:...}}", shown(name)),
            None => "a variable ${...}".to_owned(),
        })
    })
}
