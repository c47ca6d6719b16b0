//! Whether a topic is compacted, and by which rules.
//!
//! The first release kept every record of a topic with `cleanup.policy=compact`, and programs may rely on that. So the
//! setting `compaction` has a default for each topic, which follows from who asked for that policy:
//!
//! | The topic | `compaction` |
//! |---|---|
//! | Had the policy in format 1 | `false` |
//! | Was made, or was made in format 1 and given the policy later, through the library or the journal | `false` |
//! | The same, by a client of the Kafka or the HTTP API | `true` |

use std::time::Duration;

use super::{KafkaSetting, MIRROR, TopicSettings, check_format};
use crate::{Format, Result};

pub(super) const SWITCH: &str = "compaction";
/// The name under which a change carries the default, and a catalog stores it. No user sees it.
pub(crate) const DEFAULT: &str = "compaction.default";

/// The rules of a compacted topic, as in Kafka.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Compaction {
    /// `delete.retention.ms`
    pub tombstone_grace: Duration,
    /// `min.compaction.lag.ms`
    pub min_lag: Duration,
    /// `max.compaction.lag.ms`
    pub max_lag: Duration,
    /// `min.cleanable.dirty.ratio`
    pub dirty_ratio: f64,
}

impl TopicSettings {
    /// Its rules, if it is compacted.
    #[doc(hidden)]
    pub fn compaction(&self) -> Option<Compaction> {
        let is_on = self.get(SWITCH).map_or(self.compaction_by_default(), |value| value == "true");
        let time = |name| Duration::from_millis(self.number(name));
        (is_on && self.has_compact_policy()).then(|| Compaction {
            tombstone_grace: time("delete.retention.ms"),
            min_lag: time("min.compaction.lag.ms"),
            max_lag: time("max.compaction.lag.ms"),
            dirty_ratio: self.number("min.cleanable.dirty.ratio"),
        })
    }

    /// Whether it asks for compaction, and keeps every record all the same.
    #[doc(hidden)]
    pub fn is_kept_whole(&self) -> bool {
        self.has_compact_policy() && self.compaction().is_none()
    }

    /// What a setting is while it is not set, if that is this topic's own and not the usual.
    #[doc(hidden)]
    pub fn own_default(&self, name: &str) -> Option<&'static str> {
        (name == SWITCH && !self.compaction_by_default()).then_some("false")
    }

    fn compaction_by_default(&self) -> bool {
        self.compaction_default.unwrap_or(!self.has_compact_policy())
    }

    fn has_compact_policy(&self) -> bool {
        self.get("cleanup.policy").is_some_and(|policy| policy.contains("compact"))
    }

    /// The first release stored any text for these settings. One that is no number counts as not set.
    fn number<T: std::str::FromStr + Default>(&self, name: &str) -> T {
        let setting = KafkaSetting::named(name).expect("it is one of Kafka's settings");
        let own = self.get(name).and_then(|value| setting.plain_form(value).ok());
        own.as_deref().unwrap_or(setting.default).parse().unwrap_or_default()
    }

    /// Marks the settings of a topic that a client asks for.
    pub(crate) fn mark_as_a_clients(&mut self) {
        self.values.insert(DEFAULT.to_owned(), true.to_string());
    }

    /// The settings that a new topic is stored with.
    pub(crate) fn for_new_topic(&self, format: Format) -> Result<Self> {
        self.iter().try_for_each(|(name, value)| check_format(name, Some(value), format))?;
        let mut values = self.values.clone();
        let is_a_clients = values.remove(DEFAULT).is_some();
        Ok(Self { values, compaction_default: (format >= Format::V2).then_some(is_a_clients) })
    }

    /// Applies a stored change.
    pub(crate) fn configure(
        &mut self,
        values: &[(String, Option<String>)],
        reset_others: bool,
    ) -> Result<()> {
        let had_policy = self.has_compact_policy();
        if reset_others {
            // A tool that replaces all settings knows nothing of these. It must not start the removal of records, nor
            // open a copy for writes.
            self.values.retain(|name, _| name == SWITCH || name == MIRROR);
        }
        let mut is_a_clients = None;
        for (name, value) in values {
            if name == DEFAULT {
                is_a_clients = Some(value.as_deref() == Some("true"));
            } else {
                self.set_stored(name, value.as_deref())?;
            }
        }
        if self.compaction_default.is_none() && (had_policy || self.has_compact_policy()) {
            self.compaction_default = is_a_clients.map(|is_a_clients| is_a_clients && !had_policy);
        }
        Ok(())
    }
}
