//! A topic's settings: the names there are, and what their values mean.

pub(crate) mod compaction;
mod durability;
mod kafka;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::compaction::Compaction;
pub use self::durability::Durability;
pub use self::kafka::{KafkaSetting, ValueType, ignored};
use crate::{Format, Result, err, limits, text};

/// The settings that have an effect, with their defaults. A broker can change the defaults of `retention.ms`
/// and `durability`: see [`Info`](crate::Info).
pub const EFFECTIVE: &[(&str, &str)] = &[
    ("cleanup.policy", "delete"),
    ("compaction", "true"),
    ("delete.retention.ms", "86400000"),
    ("durability", "async"),
    ("index.keys", "true"),
    ("max.compaction.lag.ms", "9223372036854775807"),
    ("max.message.bytes", "1048588"),
    ("message.timestamp.type", "CreateTime"),
    ("min.cleanable.dirty.ratio", "0.5"),
    ("min.compaction.lag.ms", "0"),
    ("mirror", "false"),
    ("retention.bytes", "-1"),
    ("retention.ms", "-1"),
    ("retention.timestamp.type", "LogAppendTime"),
];

/// The setting of a topic that takes only a mirror's writes.
pub const MIRROR: &str = "mirror";

/// [`limits::BATCH_BYTES`], as `max.message.bytes` shows it.
const LARGEST_BATCH: &str = "33554432";

/// The settings that a topic was given, each checked and in its plain form.
#[derive(Clone, Debug, Default, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct TopicSettings {
    values: BTreeMap<String, String>,
    /// See [`compaction`]. A topic of format 1 has none until its policy is changed.
    #[serde(skip)]
    compaction_default: Option<bool>,
}

/// A program gets back settings equal to those that it gave.
impl PartialEq for TopicSettings {
    fn eq(&self, other: &Self) -> bool {
        self.values == other.values
    }
}

impl TopicSettings {
    /// Checks names and values.
    pub fn parse<K: AsRef<str>, V: AsRef<str>>(values: impl IntoIterator<Item = (K, V)>) -> Result<Self> {
        let mut settings = Self::default();
        for (name, value) in values {
            settings.set(name.as_ref(), Some(value.as_ref()))?;
        }
        Ok(settings)
    }

    /// Sets one, or with `None` returns it to its default. Times and sizes may carry units: `7d`, `1GiB`.
    pub fn set(&mut self, name: &str, value: Option<&str>) -> Result<()> {
        let value = checked_value(name, value)?;
        self.set_stored(name, value.as_deref())
    }

    /// Checks settings that were deserialised, and so have passed no check.
    #[doc(hidden)]
    pub fn check(&self) -> Result<()> {
        for (name, value) in &self.values {
            checked_value(name, Some(value))?;
            if plain_form(name, value.trim())? != *value {
                return Err(err!(InvalidSetting, "the settings are not in their plain form"));
            }
        }
        Ok(())
    }

    /// Applies one value of a stored change.
    ///
    /// A catalog is rebuilt by replaying its changes, and the first release stored any text for a setting with no
    /// effect. If this refused such a value, the bucket would not open. So it must never become stricter, nor give
    /// another result: new checks belong in [`checked_value`].
    pub(crate) fn set_stored(&mut self, name: &str, value: Option<&str>) -> Result<()> {
        check_known(name)?;
        match value {
            Some(value) => self.values.insert(name.to_owned(), plain_form(name, value.trim())?),
            None => self.values.remove(name),
        };
        Ok(())
    }

    /// Settings as they were stored. They pass no check, for the reason given at [`set_stored`](Self::set_stored).
    pub(crate) fn from_stored(pairs: Vec<(String, String)>) -> Self {
        let mut values = BTreeMap::from_iter(pairs);
        let compaction_default = values.remove(compaction::DEFAULT).map(|value| value == "true");
        Self { values, compaction_default }
    }

    /// The settings as they are stored, in order of name.
    pub(crate) fn to_stored(&self) -> Vec<(String, String)> {
        let mut values = self.values.clone();
        values.extend(self.compaction_default.map(|it| (compaction::DEFAULT.to_owned(), it.to_string())));
        values.into_iter().collect()
    }

    /// The value that was set under this name, or tierlog's own limit if that is lower.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(|value| in_force(name, value))
    }

    /// Every name that was set, with its value as [`get`](Self::get) gives it.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.values.iter().map(|(name, value)| (name.as_str(), in_force(name, value)))
    }

    /// Its durability, unless it follows the broker's.
    pub fn durability(&self) -> Option<Durability> {
        self.get("durability")?.parse().ok()
    }

    /// How long records are kept, given the broker's default. `None` is for ever.
    pub fn retention(&self, default: Option<Duration>) -> Option<Duration> {
        if !self.deletes() {
            return None;
        }
        match self.get("retention.ms") {
            // -1 does not parse, and so means for ever.
            Some(ms) => ms.parse().ok().map(Duration::from_millis),
            None => default,
        }
    }

    /// How many bytes each partition keeps. `None` is all.
    pub fn retention_bytes(&self) -> Option<u64> {
        self.get("retention.bytes")?.parse().ok().filter(|_| self.deletes())
    }

    /// The largest batch that it takes.
    pub fn max_batch_bytes(&self) -> usize {
        let set = self.get("max.message.bytes").and_then(|bytes| bytes.parse().ok());
        set.unwrap_or(1_048_588)
    }

    /// Whether the broker's clock replaces the producers' timestamps.
    pub fn stamps_append_time(&self) -> bool {
        self.get("message.timestamp.type") == Some("LogAppendTime")
    }

    /// Whether only a mirror writes to it.
    #[doc(hidden)]
    pub fn is_mirrored(&self) -> bool {
        self.get(MIRROR) == Some("true")
    }

    /// Whether retention goes by the records' own times, and not by when the broker took them.
    #[doc(hidden)]
    pub fn ages_by_record_time(&self) -> bool {
        self.get("retention.timestamp.type") == Some("CreateTime")
    }

    /// Whether keys and tags are indexed. Lookups scan what is not.
    pub fn indexes_keys(&self) -> bool {
        self.get("index.keys") != Some("false")
    }

    /// Whether retention applies. It does not to a topic that is only compacted.
    fn deletes(&self) -> bool {
        self.get("cleanup.policy").is_none_or(|policy| policy.contains("delete"))
    }
}

/// The type that Kafka's tools are told a topic setting has.
pub fn value_type(name: &str) -> ValueType {
    match name {
        "cleanup.policy" => ValueType::List,
        "compaction" | "index.keys" | MIRROR => ValueType::Boolean,
        "max.message.bytes" => ValueType::Int,
        "retention.bytes" | "retention.ms" => ValueType::Long,
        _ => KafkaSetting::named(name).map_or(ValueType::String, KafkaSetting::value_type),
    }
}

/// A warning for a time with the unit `M`, which is a minute here and a month in many other tools.
pub fn month_warning(typed: &str) -> Option<String> {
    let mut units = typed.split(|letter: char| !letter.is_alphabetic());
    units.any(|unit| unit == "M").then(|| {
        format!("in {typed:?}, M means minutes, not months; write 30d for a month, or min for minutes")
    })
}

/// Checks the values of a new [`TopicChange::Configure`](crate::TopicChange), and gives them as they are to be stored.
pub(crate) fn checked_values(
    values: &[(String, Option<String>)],
    format: Format,
) -> Result<Vec<(String, Option<String>)>> {
    let mut checked = Vec::with_capacity(values.len());
    let mut is_a_clients = false;
    for (name, value) in values {
        if name == compaction::DEFAULT {
            is_a_clients = value.as_deref() == Some("true");
            continue;
        }
        let value = checked_value(name, value.as_deref())?;
        check_format(name, value.as_deref(), format)?;
        if kafka::can_be_altered(name, format) {
            checked.push((name.clone(), value));
        } else if value.is_some() {
            tracing::warn!(
                "{name} has no effect, and a change to it is kept only in a bucket of format 2: see tierlog upgrade"
            );
        }
    }
    if format >= Format::V2 {
        checked.push((compaction::DEFAULT.to_owned(), Some(is_a_clients.to_string())));
    }
    Ok(checked)
}

/// Refuses a value in a bucket that the first release may serve again, which would ignore it.
fn check_format(name: &str, value: Option<&str>, format: Format) -> Result<()> {
    let needs_format_2 = matches!(
        (name, value),
        (compaction::SWITCH | MIRROR, Some("true")) | ("retention.timestamp.type", Some("CreateTime"))
    );
    if needs_format_2 && format < Format::V2 {
        return Err(err!(Unsupported, "{name} needs a bucket in format 2: run tierlog upgrade"));
    }
    Ok(())
}

/// Checks a value that a user gives, and returns its plain form.
fn checked_value(name: &str, value: Option<&str>) -> Result<Option<String>> {
    check_known(name)?;
    let Some(typed) = value else { return Ok(None) };
    let value = plain_form(name, typed.trim())?;
    if let Some(warning) = month_warning(typed).filter(|_| name == "retention.ms") {
        tracing::warn!("{name}: {warning}");
    }
    match KafkaSetting::named(name) {
        Some(setting) => setting.plain_form(&value).map(Some),
        None => Ok(Some(value)),
    }
}

fn check_known(name: &str) -> Result<()> {
    let effective = EFFECTIVE.iter().map(|(name, _)| *name);
    let known = effective.chain(ignored().map(|setting| setting.name));
    if known.clone().any(|known| known == name) {
        return Ok(());
    }
    let hint = text::nearest(name, known).map(|near| format!("; did you mean {near}?"));
    let name: String = name.chars().take(100).collect();
    Err(err!(InvalidSetting, "there is no topic setting {name:?}{}", hint.unwrap_or_default()))
}

fn in_force<'a>(name: &str, value: &'a str) -> &'a str {
    let is_over_the_limit = |bytes: u64| bytes > limits::BATCH_BYTES as u64;
    if name == "max.message.bytes" && value.parse().is_ok_and(is_over_the_limit) {
        LARGEST_BATCH
    } else {
        value
    }
}

/// Checks and normalises the value of a setting that has an effect. Any other is passed through.
fn plain_form(name: &str, value: &str) -> Result<String> {
    if value.len() > limits::SETTING_BYTES {
        return Err(err!(InvalidSetting, "{name} is over {} bytes long", limits::SETTING_BYTES));
    }
    let one_of = |words: &[&'static str], value: &str| {
        words.iter().copied().find(|word| word.eq_ignore_ascii_case(value.trim()))
    };
    let unlimited = value == "-1" || value.eq_ignore_ascii_case("forever");
    let bytes = || value.parse().ok().or_else(|| text::parse_size(value).ok());
    let number = |n: u64| i64::try_from(n).ok().map(|n| n.to_string());
    let (plain, expected) = match name {
        "retention.ms" | "retention.bytes" if unlimited => (Some("-1".to_owned()), ""),
        "retention.ms" => {
            let with_unit = || u64::try_from(text::parse_duration(value).ok()?.as_millis()).ok();
            let millis = value.parse().ok().or_else(with_unit);
            (millis.and_then(number), "milliseconds, a time such as 7d, or -1")
        }
        "retention.bytes" => (bytes().and_then(number), "bytes, a size such as 1GiB, or -1"),
        "max.message.bytes" => (bytes().and_then(number), "bytes, or a size such as 8MiB"),
        "durability" => {
            (value.parse().ok().map(|level: Durability| level.to_string()), "async, sync, replica or bucket")
        }
        "compaction" | "index.keys" | MIRROR => {
            (one_of(&["true", "false"], value).map(str::to_owned), "true or false")
        }
        "message.timestamp.type" | "retention.timestamp.type" => (
            one_of(&["CreateTime", "LogAppendTime"], value).map(str::to_owned),
            "CreateTime or LogAppendTime",
        ),
        "cleanup.policy" => {
            let named = value.split(',').filter(|policy| !policy.trim().is_empty());
            let policies: Option<Vec<_>> =
                named.map(|policy| one_of(&["compact", "delete"], policy)).collect();
            (policies.map(|policies| policies.join(",")), "delete, compact or both")
        }
        _ => (Some(value.to_owned()), ""),
    };
    plain.ok_or_else(|| err!(InvalidSetting, "{name} takes {expected}, not {value:?}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::parts::{Catalog, Stamp};
    use crate::{ErrorKind, NewShards, Token, TopicChange};

    const WEEK: Option<Duration> = Some(Duration::from_secs(7 * 86_400));

    #[test]
    fn values_with_units_are_stored_as_kafka_writes_them() {
        let settings = TopicSettings::parse([("retention.ms", "7d"), ("retention.bytes", "1KiB")]).unwrap();
        assert_eq!(settings.get("retention.ms"), Some("604800000"));
        assert_eq!((settings.retention(None), settings.retention_bytes()), (WEEK, Some(1024)));
    }

    #[test]
    fn a_topic_can_opt_out_of_the_default_retention() {
        assert_eq!(TopicSettings::default().retention(WEEK), WEEK);
        assert_eq!(TopicSettings::parse([("retention.ms", "-1")]).unwrap().retention(WEEK), None);
    }

    #[test]
    fn a_compacted_topic_keeps_everything() {
        let with = |policy| {
            TopicSettings::parse([
                ("cleanup.policy", policy),
                ("retention.ms", "7d"),
                ("retention.bytes", "1"),
            ])
        };
        let compact = with("compact").unwrap();
        assert_eq!((compact.retention(WEEK), compact.retention_bytes()), (None, None));
        assert_eq!(with("compact, delete").unwrap().retention(None), WEEK);
    }

    #[test]
    fn errors_name_the_setting() {
        let message = |name, value| TopicSettings::parse([(name, value)]).unwrap_err().to_string();
        assert_eq!(
            message("retension.ms", "1"),
            "there is no topic setting \"retension.ms\"; did you mean retention.ms?"
        );
        assert_eq!(message("index.keys", "maybe"), "index.keys takes true or false, not \"maybe\"");
        assert!(message("retention.ms", "-2").starts_with("retention.ms takes"));
    }

    #[test]
    fn a_batch_limit_over_ours_shows_as_ours() {
        let settings = TopicSettings::parse([("max.message.bytes", "64MiB")]).unwrap();
        let limit = limits::BATCH_BYTES.to_string();
        assert_eq!(settings.get("max.message.bytes"), Some(limit.as_str()));
        assert_eq!(Vec::from_iter(settings.iter()), [("max.message.bytes", limit.as_str())]);
        assert_eq!(settings.max_batch_bytes(), limits::BATCH_BYTES);
    }

    #[test]
    fn only_a_capital_m_by_itself_draws_the_warning_about_months() {
        for typed in ["1M", "9 M", "1M ago", "1M2d"] {
            assert!(month_warning(typed).is_some(), "{typed}");
        }
        for typed in ["1m", "500MS", "1Month", "1MIN", "64MiB"] {
            assert_eq!(month_warning(typed), None, "{typed}");
        }
    }

    fn configure(name: &str, value: &str) -> TopicChange {
        let values = vec![(name.to_owned(), Some(value.to_owned()))];
        TopicChange::Configure { topic: "t".into(), values, reset_others: false }
    }

    #[test]
    fn a_bad_value_is_refused_in_a_new_change_and_replayed_from_a_stored_one() {
        let bad = configure("compression.type", "foo");
        assert_eq!(bad.checked().unwrap_err().kind(), ErrorKind::InvalidSetting);

        let create = TopicChange::Create {
            topic: "t".into(),
            shards: NewShards::UpTo(1),
            settings: TopicSettings::default(),
        };
        let mut catalog = Catalog::default();
        for change in [create, bad, configure("retention.ms", "7d").checked().unwrap()] {
            let plan = catalog.plan(&change, Stamp { token: Token(1), at_ms: 0 }).unwrap();
            catalog.install(plan);
        }
        let settings = &catalog.topic("t").unwrap().settings;
        assert_eq!(settings.get("compression.type"), Some("foo"));
        assert_eq!(settings.retention(None), WEEK);
    }

    #[test]
    fn a_change_never_stores_a_name_that_the_first_release_cannot_replay() {
        let nothing = TopicChange::Configure { topic: "t".into(), values: Vec::new(), reset_others: false };
        assert_eq!(configure("remote.copy.lag.ms", "5").checked(), Ok(nothing));
        assert!(configure("remote.copy.lag.ms", "soon").checked().is_err());
        let stored = configure("remote.copy.lag.ms", "5").checked_for(Format::V2).unwrap();
        let TopicChange::Configure { values, .. } = stored else { panic!("it is another change") };
        assert_eq!(values[0], ("remote.copy.lag.ms".to_owned(), Some("5".to_owned())));
    }
}
