//! A group's settings, which are for members with KIP-848's protocol. A classic member brings its own.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use serde_json::json;
use tierlog_core::parts::group_records::Records;
use tierlog_core::settings::ValueType;

use super::config_values::{Config, Source};
use super::group_access::check_group_name;
use super::prelude::*;
use crate::limits;

pub struct Setting {
    name: &'static str,
    pub default: Duration,
    allowed: RangeInclusive<Duration>,
}

pub static HEARTBEAT_INTERVAL: Setting = Setting {
    name: "consumer.heartbeat.interval.ms",
    default: Duration::from_secs(5),
    allowed: Duration::from_millis(100)..=Duration::from_secs(60),
};
pub static SESSION_TIMEOUT: Setting = Setting {
    name: "consumer.session.timeout.ms",
    default: Duration::from_secs(45),
    allowed: limits::SESSION_TIMEOUTS,
};
static ALL: [&Setting; 2] = [&HEARTBEAT_INTERVAL, &SESSION_TIMEOUT];

impl Setting {
    pub fn value_in(&self, settings: &Records) -> Duration {
        let stored = settings.get(self.name).and_then(|bytes| self.parse(str::from_utf8(bytes).ok()?));
        stored.unwrap_or(self.default)
    }

    fn parse(&self, text: &str) -> Option<Duration> {
        text.trim().parse().ok().map(Duration::from_millis).filter(|time| self.allowed.contains(time))
    }
}

pub async fn stored(session: &Session, group: &str) -> ApiResult<Records> {
    check_group_name(group)?;
    match session.broker.storage.group_store() {
        Some(store) => Ok(store.settings(group).await?),
        None => Ok(Records::new()),
    }
}

pub async fn describe(session: &Session, group: &str) -> ApiResult<Vec<Config>> {
    session.authorize(Operation::DescribeConfigs, Resource::Group(group))?;
    let settings = stored(session, group).await?;
    let describe = |setting: &&Setting| Config {
        name: setting.name,
        value: setting.value_in(&settings).as_millis().to_string().into(),
        value_type: ValueType::Int,
        source: if settings.contains_key(setting.name) { Source::Group } else { Source::Default },
    };
    Ok(ALL.iter().map(describe).collect())
}

/// Sets values, or with `None` removes them.
pub async fn alter(
    session: &Session,
    group: &str,
    values: Vec<(String, Option<String>)>,
    validate_only: bool,
) -> ApiResult {
    session.authorize(Operation::AlterConfigs, Resource::Group(group))?;
    let invalid = |why: std::fmt::Arguments<'_>| ApiError::new(Code::InvalidConfig, why);
    let store = session.broker.storage.group_store();
    let store = store.ok_or_else(|| invalid(format_args!("this storage keeps no settings of groups")))?;
    let mut settings = stored(session, group).await?;
    let details = json!({"settings": BTreeMap::from_iter(values.clone())});
    let mut changes = Vec::new();
    for (name, value) in values {
        let setting = ALL.iter().find(|setting| setting.name == name);
        let setting = setting.ok_or_else(|| invalid(format_args!("a group has no setting {name:?}")))?;
        settings.remove(&name);
        if let Some(value) = value {
            let (least, most) = (setting.allowed.start().as_millis(), setting.allowed.end().as_millis());
            let time = setting.parse(&value);
            let time =
                time.ok_or_else(|| invalid(format_args!("{name} is {least} to {most}, not {value:?}")))?;
            settings.insert(name.clone(), time.as_millis().to_string().into());
        }
        changes.push((name.clone(), settings.get(&name).cloned()));
    }
    if HEARTBEAT_INTERVAL.value_in(&settings) >= SESSION_TIMEOUT.value_in(&settings) {
        return Err(invalid(format_args!(
            "{} must be less than {}",
            HEARTBEAT_INTERVAL.name, SESSION_TIMEOUT.name
        )));
    }
    if !validate_only {
        let change = store.change_settings(group, changes);
        session.rights().audited("configure_group", Resource::Group(group), details, change).await?;
    }
    Ok(())
}

/// Those of a group that is deleted.
pub async fn remove(session: &Session, group: &str) -> ApiResult {
    let removals = Vec::from_iter(stored(session, group).await?.into_keys().map(|name| (name, None)));
    match session.broker.storage.group_store().filter(|_| !removals.is_empty()) {
        Some(store) => Ok(store.change_settings(group, removals).await?),
        None => Ok(()),
    }
}
