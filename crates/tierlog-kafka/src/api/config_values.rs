//! The settings of a topic and of the broker, as Kafka's tools expect to see them.

use std::collections::BTreeSet;

use tierlog_core::settings::{EFFECTIVE, ValueType, ignored, value_type};
use tierlog_core::{Info, TopicChange, TopicSettings, limits};

use super::group_configs::{HEARTBEAT_INTERVAL, SESSION_TIMEOUT};
use super::prelude::*;
use crate::broker::Broker;
use crate::group::Assignor;

/// Kafka's numbers for what has settings.
pub mod resource {
    pub const TOPIC: i8 = 2;
    pub const BROKER: i8 = 4;
    pub const BROKER_LOGGER: i8 = 8;
    pub const CLIENT_METRICS: i8 = 16;
    pub const GROUP: i8 = 32;
}

/// Where a value was set.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Topic = 1,
    Broker = 4,
    Default = 5,
    Group = 8,
}

pub struct Config {
    pub name: &'static str,
    pub value: StrBytes,
    pub value_type: ValueType,
    pub source: Source,
}

pub fn of_topic(settings: &TopicSettings, info: &Info) -> impl Iterator<Item = Config> {
    let ignored = ignored().map(|setting| (setting.name, setting.default));
    EFFECTIVE.iter().copied().chain(ignored).map(move |(name, default)| {
        let of_broker = match name {
            "durability" => Some(info.durability.to_string()),
            "retention.ms" => Some(retention_ms(info)),
            _ => None,
        };
        let (value, source) = match (settings.get(name), of_broker.filter(|value| value != default)) {
            (Some(own), _) => (own.to_owned().into(), Source::Topic),
            (None, Some(value)) => (value.into(), Source::Broker),
            (None, None) => (settings.own_default(name).unwrap_or(default).into(), Source::Default),
        };
        Config { name, value, value_type: value_type(name), source }
    })
}

pub fn of_broker(broker: &Broker) -> impl Iterator<Item = Config> {
    let options = &broker.options;
    let info = broker.storage.info();
    let sessions = crate::limits::SESSION_TIMEOUTS;
    let values = [
        ("auto.create.topics.enable", options.auto_create.to_string()),
        ("broker.id", options.node_id.to_string()),
        ("connections.max.idle.ms", options.idle_timeout.as_millis().to_string()),
        ("default.replication.factor", "1".to_owned()),
        ("delete.topic.enable", "true".to_owned()),
        ("durability", info.durability.to_string()),
        ("fetch.max.bytes", crate::limits::FETCH_BYTES.to_string()),
        ("group.consumer.assignors", Assignor::ALL.map(Assignor::name).join(",")),
        ("group.consumer.heartbeat.interval.ms", HEARTBEAT_INTERVAL.default.as_millis().to_string()),
        ("group.consumer.max.size", crate::limits::GROUP_MEMBERS.to_string()),
        ("group.consumer.migration.policy", "bidirectional".to_owned()),
        ("group.consumer.session.timeout.ms", SESSION_TIMEOUT.default.as_millis().to_string()),
        ("group.coordinator.rebalance.protocols", "classic,consumer".to_owned()),
        ("group.max.session.timeout.ms", sessions.end().as_millis().to_string()),
        ("group.max.size", crate::limits::GROUP_MEMBERS.to_string()),
        ("group.min.session.timeout.ms", sessions.start().as_millis().to_string()),
        ("log.cleanup.policy", "delete".to_owned()),
        ("log.message.timestamp.type", "CreateTime".to_owned()),
        ("log.retention.bytes", "-1".to_owned()),
        ("log.retention.ms", retention_ms(info)),
        ("max.connections", options.max_connections.to_string()),
        ("message.max.bytes", TopicSettings::default().max_batch_bytes().to_string()),
        ("min.insync.replicas", "1".to_owned()),
        ("node.id", options.node_id.to_string()),
        ("num.partitions", options.partitions.to_string()),
        ("offset.metadata.max.bytes", limits::COMMIT_METADATA_BYTES.to_string()),
        ("socket.request.max.bytes", crate::limits::REQUEST_BYTES.to_string()),
        ("transaction.max.timeout.ms", options.max_transaction_timeout.as_millis().to_string()),
    ];
    values.into_iter().map(|(name, value)| {
        let value_type = match value.as_str() {
            "true" | "false" => ValueType::Boolean,
            number if number.parse::<i64>().is_ok() => ValueType::Long,
            _ => ValueType::String,
        };
        Config { name, value: value.into(), value_type, source: Source::Broker }
    })
}

/// Checks that a resource's settings can be changed, and by this user.
pub fn check_alterable(session: &Session, resource_type: i8, name: &str) -> ApiResult {
    if resource_type != resource::TOPIC {
        session.authorize(Operation::AlterConfigs, Resource::Cluster)?;
        let message = "only topics, and incrementally groups, can be altered; the broker's settings are in its configuration";
        return Err(ApiError::new(Code::InvalidRequest, message));
    }
    session.authorize(Operation::AlterConfigs, Resource::Topic(name)).map(drop)
}

pub fn check_named_once<'a>(mut settings: impl Iterator<Item = &'a str>) -> ApiResult {
    let mut seen = BTreeSet::new();
    if settings.all(|name| seen.insert(name)) {
        return Ok(());
    }
    Err(ApiError::new(Code::InvalidRequest, "a setting is named twice"))
}

pub fn configure(topic: &str, values: Vec<(String, Option<String>)>, reset_others: bool) -> TopicChange {
    TopicChange::Configure { topic: topic.to_owned(), values, reset_others }
}

fn retention_ms(info: &Info) -> String {
    info.retention.map_or_else(|| "-1".to_owned(), |time| time.as_millis().to_string())
}
