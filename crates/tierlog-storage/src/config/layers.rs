//! Settings as they were given, each with the place that it came from.
//!
//! No error here repeats a value or a line of a file, since either may be a secret. A parser that is handed to
//! [`Layers::read`] decides for itself.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use tierlog_core::{Error, Result, decode_text, err, text};
use toml::de::{DeTable, DeValue};

use super::BROKER_SECTIONS;
use super::parse::unquote;

const FILE_BYTES: u64 = 1 << 20;
const VARIABLE_PREFIX: &str = "TIERLOG_";

/// Values under keys such as `storage.data_dir`. What is added later overrides what was added before.
///
/// Add the layers, [`read`](Self::read) every key that there is, and then [`finish`](Self::finish), which
/// refuses the keys that nobody read.
#[derive(Clone, Default)]
pub struct Layers {
    given: Vec<Given>,
    /// Variables with our prefix and no `__`. Most are not settings, but a mistyped one must not go unnoticed.
    other_variables: Vec<String>,
    known: BTreeSet<&'static str>,
}

#[derive(Clone)]
struct Given {
    key: String,
    value: String,
    origin: String,
}

impl Layers {
    /// Adds one value. `origin` says where it was set, for errors.
    pub fn set(&mut self, key: &str, value: &str, origin: &str) {
        let key = key.trim().to_lowercase();
        self.given.push(Given { key, value: value.to_owned(), origin: origin.to_owned() });
    }

    /// Adds a `KEY=VALUE` that was given with `flag`.
    pub fn add_assignment(&mut self, assignment: &str, flag: &str) -> Result<()> {
        let ends_key = |character: char| !character.is_alphanumeric() && !"._-".contains(character);
        let (key, rest) = assignment.split_at(assignment.find(ends_key).unwrap_or(assignment.len()));
        let no_value = || err!(Config, "{flag} takes KEY=VALUE, and there is no '=' after {key:?}");
        self.set(key, &unquote(rest.trim_start().strip_prefix('=').ok_or_else(no_value)?), flag);
        Ok(())
    }

    /// Adds a TOML file. It may be in UTF-8, or in UTF-16 with a byte-order mark, and end its lines in any way.
    pub fn add_file(&mut self, path: &Path) -> Result<()> {
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(FILE_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|error| err!(Config, "cannot read the configuration file {path:?}: {error}"))?;
        if bytes.len() as u64 > FILE_BYTES {
            return Err(err!(Config, "{path:?} is over 1 MiB, so it is not a configuration file"));
        }
        let text = decode_text(&bytes).map_err(|error| err!(Config, "{path:?} {error}"))?;
        self.add_toml(&text, &format!("{path:?}"))
    }

    /// Adds TOML text. `name` says what it is, for errors.
    pub fn add_toml(&mut self, text: &str, name: &str) -> Result<()> {
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let origin = |at: usize| format!("{name} line {}", line_at(text.as_bytes(), at));
        let root = DeTable::parse(&text).map_err(|error| {
            let place = origin(error.span().map_or(0, |span| span.start));
            err!(Config, "{place} is not valid TOML: {}", error.message().replace('\n', "; "))
        })?;
        let mut tables = vec![(String::new(), root.get_ref())];
        while let Some((prefix, table)) = tables.pop() {
            for (name, value) in table {
                let key = format!("{prefix}{}", name.get_ref());
                let origin = origin(name.span().start);
                match (value.get_ref(), plain(value.get_ref())) {
                    (DeValue::Table(inner), _) => tables.push((format!("{key}."), inner)),
                    (_, Some(value)) => self.set(&key, &value, &origin),
                    _ => {
                        return Err(err!(
                            Config,
                            "{key:?} ({origin}) is neither a value nor a list of values"
                        ));
                    }
                }
            }
        }
        Ok(())
    }

    /// Adds those of these environment variables that are named `TIERLOG_<SECTION>__<KEY>`.
    pub fn add_variables(&mut self, variables: impl IntoIterator<Item = (OsString, OsString)>) -> Result<()> {
        for (name, value) in variables {
            let name = name.to_string_lossy();
            match name.strip_prefix(VARIABLE_PREFIX) {
                Some(key) if key.contains("__") => {
                    let value = value.to_str().ok_or_else(|| err!(Config, "{name} is not UTF-8"))?;
                    self.set(&key.replacen("__", ".", 1), value, &format!("the variable {name}"));
                }
                Some(_) => self.other_variables.push(name.into_owned()),
                None => {}
            }
        }
        Ok(())
    }

    /// Sets `target` to the last value given for `key`, if any was. Overridden values must be sound too.
    pub fn read<T>(
        &mut self,
        key: &'static str,
        target: &mut T,
        parse: impl Fn(&str) -> Result<T>,
    ) -> Result<()> {
        self.known.insert(key);
        for given in self.given.iter().filter(|given| given.key == key) {
            *target = parse(given.value.trim()).map_err(|error| given.refuse(error))?;
        }
        Ok(())
    }

    /// Whether `key` is given a value that is not empty.
    pub fn sets(&self, key: &str) -> bool {
        self.given.iter().rfind(|given| given.key == key).is_some_and(|given| !given.value.trim().is_empty())
    }

    /// The values of two keys, of which neither may be set alone.
    pub fn both_or_neither<A, B>(
        &self,
        (first_name, first): (&str, Option<A>),
        (second_name, second): (&str, Option<B>),
    ) -> Result<Option<(A, B)>> {
        match (first, second) {
            (Some(_), None) => Err(self.refuse(first_name, format_args!("set {second_name} too"))),
            (None, Some(_)) => Err(self.refuse(second_name, format_args!("set {first_name} too"))),
            (first, second) => Ok(first.zip(second)),
        }
    }

    /// An error that names `key`, and where it was last set.
    pub fn refuse(&self, key: &str, why: impl std::fmt::Display) -> Error {
        let given = self.given.iter().rfind(|given| given.key == key);
        given.map_or_else(|| err!(Config, "{key}: {why}"), |given| given.refuse(&why))
    }

    /// The keys that have been read, in order.
    pub fn keys(&self) -> impl Iterator<Item = &'static str> + Clone {
        self.known.iter().copied()
    }

    /// Refuses the first key that was given and never read.
    pub fn finish(&self) -> Result<()> {
        if let Some(Given { key, origin, .. }) = self.given.iter().find(|it| !self.known.contains(&*it.key)) {
            let hint = self.nearest(key).map(|near| format!("; did you mean {near}?")).unwrap_or_default();
            return Err(err!(Config, "there is no setting {key:?} ({origin}){hint}"));
        }
        let variable =
            |key: &str, joint| format!("{VARIABLE_PREFIX}{}", key.replace('.', joint).to_uppercase());
        match self.keys().find(|key| self.other_variables.contains(&variable(key, "_"))) {
            Some(key) => {
                let typed = variable(key, "_");
                let meant = variable(key, "__");
                Err(err!(Config, "the variable {typed} sets nothing; did you mean {meant}?"))
            }
            None => Ok(()),
        }
    }

    /// As [`finish`](Self::finish), but passes over the sections that only a broker reads.
    pub fn finish_for_storage(mut self) -> Result<()> {
        let foreign =
            |key: &str| key.split_once('.').is_some_and(|(section, _)| BROKER_SECTIONS.contains(&section));
        self.given.retain(|given| self.known.contains(&*given.key) || !foreign(&given.key));
        self.finish()
    }

    /// The right name in the wrong section is nearer than any misspelling.
    fn nearest(&self, typed: &str) -> Option<&'static str> {
        let leaf = typed.rsplit('.').next();
        let same_leaf = self.keys().filter(|key| key.rsplit('.').next() == leaf);
        text::nearest(typed, same_leaf.clone())
            .or(same_leaf.into_iter().next())
            .or_else(|| text::nearest(typed, self.keys()))
    }
}

impl Given {
    fn refuse(&self, why: impl std::fmt::Display) -> Error {
        err!(Config, "{} ({}): {why}", self.key, self.origin)
    }
}

/// A value as it would be written in a variable. A list is joined by commas.
fn plain(value: &DeValue<'_>) -> Option<String> {
    match value {
        DeValue::String(text) => Some(text.to_string()),
        DeValue::Integer(number) => Some(number.to_string()),
        DeValue::Float(number) => Some(number.to_string()),
        DeValue::Boolean(flag) => Some(flag.to_string()),
        DeValue::Datetime(time) => Some(time.to_string()),
        DeValue::Array(items) => {
            Some(items.iter().map(|item| plain(item.get_ref())).collect::<Option<Vec<_>>>()?.join(","))
        }
        DeValue::Table(_) => None,
    }
}

fn line_at(text: &[u8], at: usize) -> usize {
    1 + text.iter().take(at).filter(|byte| **byte == b'\n').count()
}
