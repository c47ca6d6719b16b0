//! Kafka's topic settings that the first release took unchecked. They are checked as Kafka 4.4 checks them, stored, and
//! shown. Only those of compaction have an effect.

use std::ops::RangeInclusive;

use crate::{Format, Result, err, text};

/// The type of a setting's value, with the number that DescribeConfigs gives it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "these are Kafka's names")]
pub enum ValueType {
    Boolean = 1,
    String = 2,
    Int = 3,
    Long = 5,
    Double = 6,
    List = 7,
}

/// One of those settings.
#[derive(Debug)]
pub struct KafkaSetting {
    /// Its name.
    pub name: &'static str,
    /// What it shows until it is set.
    pub default: &'static str,
    takes: Takes,
}

#[derive(Debug)]
enum Takes {
    Boolean,
    OneOf(&'static [&'static str]),
    /// A number of 32 bits if the range allows no more, and otherwise of 64.
    Number(Unit, RangeInclusive<i64>),
    /// From 0 to 1.
    Ratio,
    /// `partition:broker` pairs with commas, or `*`.
    Replicas,
    AnyText,
}

#[derive(Clone, Copy, Debug)]
enum Unit {
    Count,
    Bytes,
    Millis,
}

const INT_MAX: i64 = i32::MAX as i64;
const NO_LIMIT: &str = "9223372036854775807";
const CODECS: &[&str] = &["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"];

const fn setting(name: &'static str, default: &'static str, takes: Takes) -> KafkaSetting {
    KafkaSetting { name, default, takes }
}

const fn count(range: RangeInclusive<i64>) -> Takes {
    Takes::Number(Unit::Count, range)
}

const fn bytes(range: RangeInclusive<i64>) -> Takes {
    Takes::Number(Unit::Bytes, range)
}

const fn millis_from(least: i64) -> Takes {
    Takes::Number(Unit::Millis, least..=i64::MAX)
}

/// In order of name. Kafka 4 has dropped `message.downconversion.enable`, `message.format.version` and
/// `message.timestamp.difference.max.ms`, which older tools still send.
const SETTINGS: &[KafkaSetting] = &[
    setting("compression.gzip.level", "-1", count(1..=9)),
    setting("compression.lz4.level", "9", count(1..=17)),
    setting("compression.type", "producer", Takes::OneOf(CODECS)),
    setting("compression.zstd.level", "3", count(-131_072..=22)),
    setting("delete.retention.ms", "86400000", millis_from(0)),
    setting("errors.deadletterqueue.group.enable", "false", Takes::Boolean),
    setting("file.delete.delay.ms", "60000", millis_from(0)),
    setting("flush.messages", NO_LIMIT, count(1..=i64::MAX)),
    setting("flush.ms", NO_LIMIT, millis_from(0)),
    setting("follower.replication.throttled.replicas", "", Takes::Replicas),
    setting("index.interval.bytes", "4096", bytes(0..=INT_MAX)),
    setting("leader.replication.throttled.replicas", "", Takes::Replicas),
    setting("local.retention.bytes", "-2", bytes(-2..=i64::MAX)),
    setting("local.retention.ms", "-2", millis_from(-2)),
    setting("max.compaction.lag.ms", NO_LIMIT, millis_from(1)),
    setting("max.decompressed.message.bytes", "2147483639", bytes(1..=2_147_483_639)),
    setting("message.downconversion.enable", "true", Takes::Boolean),
    setting("message.format.version", "3.0-IV1", Takes::AnyText),
    setting("message.timestamp.after.max.ms", NO_LIMIT, millis_from(0)),
    setting("message.timestamp.before.max.ms", NO_LIMIT, millis_from(0)),
    setting("message.timestamp.difference.max.ms", NO_LIMIT, millis_from(0)),
    setting("min.cleanable.dirty.ratio", "0.5", Takes::Ratio),
    setting("min.compaction.lag.ms", "0", millis_from(0)),
    // `durability` and `cluster.followers` decide this.
    setting("min.insync.replicas", "1", count(1..=INT_MAX)),
    setting("preallocate", "false", Takes::Boolean),
    setting("remote.copy.lag.bytes", "-1", bytes(-1..=i64::MAX)),
    setting("remote.copy.lag.ms", "0", millis_from(-1)),
    setting("remote.log.copy.disable", "false", Takes::Boolean),
    setting("remote.log.delete.on.disable", "false", Takes::Boolean),
    setting("remote.storage.enable", "false", Takes::Boolean),
    setting("segment.bytes", "1073741824", bytes(1 << 20..=INT_MAX)),
    setting("segment.index.bytes", "10485760", bytes(4..=INT_MAX)),
    setting("segment.jitter.ms", "0", millis_from(0)),
    setting("segment.ms", "604800000", millis_from(1)),
    // `cluster.takeover_after` decides this.
    setting("unclean.leader.election.enable", "false", Takes::Boolean),
];

/// Those with no effect, in order of name.
pub fn ignored() -> impl Iterator<Item = &'static KafkaSetting> + Clone {
    SETTINGS.iter().filter(|setting| super::EFFECTIVE.iter().all(|(name, _)| *name != setting.name))
}

/// Whether a stored change of settings may have this name.
///
/// The first release does not know these, and takes a catalog that alters one for damaged. It does not look
/// at the settings that a topic was created with, so they may stand there.
pub(super) fn can_be_altered(name: &str, format: Format) -> bool {
    format >= Format::V2
        || !matches!(
            name,
            "compaction"
                | "max.decompressed.message.bytes"
                | "mirror"
                | "remote.copy.lag.bytes"
                | "remote.copy.lag.ms"
                | "retention.timestamp.type"
        )
}

impl KafkaSetting {
    pub(super) fn named(name: &str) -> Option<&'static Self> {
        SETTINGS.iter().find(|setting| setting.name == name)
    }

    pub(super) fn value_type(&self) -> ValueType {
        match &self.takes {
            Takes::Boolean => ValueType::Boolean,
            Takes::OneOf(_) | Takes::AnyText => ValueType::String,
            Takes::Number(_, range) if *range.end() <= INT_MAX => ValueType::Int,
            Takes::Number(..) => ValueType::Long,
            Takes::Ratio => ValueType::Double,
            Takes::Replicas => ValueType::List,
        }
    }

    /// The value as Kafka writes it. The default is always taken, though gzip's lies outside its range.
    pub(super) fn plain_form(&self, value: &str) -> Result<String> {
        if value == self.default {
            return Ok(value.to_owned());
        }
        let refusal = || err!(InvalidSetting, "{} takes {}, not {value:?}", self.name, self.takes.describe());
        self.takes.plain_form(value).ok_or_else(refusal)
    }
}

impl Takes {
    fn plain_form(&self, value: &str) -> Option<String> {
        let one_of = |words: &[&str]| {
            let word = words.iter().find(|word| word.eq_ignore_ascii_case(value))?;
            Some((*word).to_owned())
        };
        match self {
            Self::Boolean => one_of(&["true", "false"]),
            Self::OneOf(words) => one_of(words),
            Self::Number(unit, range) => {
                let number = unit.parse(value).filter(|number| range.contains(number))?;
                Some(number.to_string())
            }
            Self::Ratio => {
                let ratio: f64 = value.parse().ok()?;
                (0.0..=1.0).contains(&ratio).then(|| value.to_owned())
            }
            Self::Replicas => {
                let mut pairs = value.split(',').map(str::trim).filter(|pair| !pair.is_empty());
                (value == "*" || pairs.all(is_replica)).then(|| value.to_owned())
            }
            Self::AnyText => Some(value.to_owned()),
        }
    }

    fn describe(&self) -> String {
        match self {
            Self::Boolean => "true or false".to_owned(),
            Self::OneOf(words) => format!("one of {}", words.join(", ")),
            Self::Number(unit, range) if *range.end() == i64::MAX => {
                format!("{} from {} up", unit.name(), range.start())
            }
            Self::Number(unit, range) => format!("{} from {} to {}", unit.name(), range.start(), range.end()),
            Self::Ratio => "a number from 0 to 1".to_owned(),
            Self::Replicas => "partition:broker pairs with commas, or *".to_owned(),
            Self::AnyText => "any text".to_owned(),
        }
    }
}

impl Unit {
    /// Like our own settings, times and sizes may carry a unit.
    fn parse(self, value: &str) -> Option<i64> {
        value.parse().ok().or_else(|| match self {
            Self::Count => None,
            Self::Bytes => text::parse_size(value).ok()?.try_into().ok(),
            Self::Millis => text::parse_duration(value).ok()?.as_millis().try_into().ok(),
        })
    }

    fn name(self) -> &'static str {
        match self {
            Self::Count => "a whole number",
            Self::Bytes => "bytes",
            Self::Millis => "milliseconds",
        }
    }
}

fn is_replica(pair: &str) -> bool {
    let is_number = |text: &str| text.parse::<u32>().is_ok();
    pair.split_once(':').is_some_and(|(partition, broker)| is_number(partition) && is_number(broker))
}

#[cfg(test)]
mod tests {
    use crate::TopicSettings;

    fn stored(name: &str, value: &str) -> Result<String, String> {
        let settings = TopicSettings::parse([(name, value)]).map_err(|error| error.to_string())?;
        Ok(settings.get(name).unwrap().to_owned())
    }

    #[test]
    fn values_are_stored_as_kafka_writes_them() {
        let cases = [
            ("compression.gzip.level", "-1", "-1"),
            ("compression.type", " ZSTD", "zstd"),
            ("leader.replication.throttled.replicas", "0:1, 1:2", "0:1, 1:2"),
            ("min.cleanable.dirty.ratio", "0.01", "0.01"),
            ("preallocate", "TRUE", "true"),
            ("segment.bytes", "64MiB", "67108864"),
            ("segment.ms", "1d", "86400000"),
        ];
        for (name, typed, plain) in cases {
            assert_eq!(stored(name, typed).as_deref(), Ok(plain));
        }
    }

    #[test]
    fn a_refusal_says_what_the_setting_takes() {
        let cases = [
            ("compression.type", "foo", "one of producer, uncompressed, gzip, snappy, lz4, zstd"),
            ("min.cleanable.dirty.ratio", "NaN", "a number from 0 to 1"),
            ("min.insync.replicas", "two", "a whole number from 1 to 2147483647"),
            ("segment.bytes", "-1", "bytes from 1048576 to 2147483647"),
            ("segment.ms", "0", "milliseconds from 1 up"),
        ];
        for (name, typed, takes) in cases {
            assert_eq!(stored(name, typed), Err(format!("{name} takes {takes}, not {typed:?}")));
        }
    }
}
