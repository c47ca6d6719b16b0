//! The names of clients' properties: which are followed, which are refused, and which do not apply to a mirror.

/// How a backslash in a value is read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Dialect {
    /// As an escape. This is also for librdkafka's properties that have no other use for one.
    Java,
    /// As itself.
    Librdkafka,
    /// As itself if the file has a property of the dialect `Librdkafka`, and else as an escape.
    Either,
}

const FOLLOWED: &[(&str, Dialect)] = &[
    ("bootstrap.servers", Dialect::Java),
    ("client.id", Dialect::Java),
    ("enable.ssl.certificate.verification", Dialect::Java),
    ("metadata.broker.list", Dialect::Java),
    ("sasl.jaas.config", Dialect::Java),
    ("sasl.mechanism", Dialect::Java),
    ("sasl.mechanisms", Dialect::Librdkafka),
    ("sasl.password", Dialect::Librdkafka),
    ("sasl.username", Dialect::Librdkafka),
    ("security.protocol", Dialect::Java),
    ("ssl.ca.location", Dialect::Librdkafka),
    ("ssl.ca.pem", Dialect::Java),
    ("ssl.certificate.location", Dialect::Librdkafka),
    ("ssl.certificate.pem", Dialect::Java),
    ("ssl.endpoint.identification.algorithm", Dialect::Java),
    ("ssl.key.location", Dialect::Librdkafka),
    ("ssl.key.password", Dialect::Either),
    ("ssl.key.pem", Dialect::Java),
    ("ssl.keystore.certificate.chain", Dialect::Java),
    ("ssl.keystore.key", Dialect::Java),
    ("ssl.keystore.location", Dialect::Either),
    ("ssl.keystore.password", Dialect::Either),
    ("ssl.keystore.type", Dialect::Java),
    ("ssl.truststore.certificates", Dialect::Java),
    ("ssl.truststore.location", Dialect::Java),
    ("ssl.truststore.password", Dialect::Java),
    ("ssl.truststore.type", Dialect::Java),
];

/// These load code that logs in.
pub(super) const REFUSED_WITH_SASL: &[&str] =
    &["sasl.client.callback.handler.class", "sasl.login.callback.handler.class", "sasl.login.class"];

/// These load code that holds keys, or revoke certificates.
pub(super) const REFUSED_WITH_TLS: &[&str] =
    &["ssl.crl.location", "ssl.engine.factory.class", "ssl.engine.location"];

/// Names and, where they end with a dot, the starts of names.
const IGNORED: &str = "\
    acks allow.auto.create.topics api.version. auto.commit. auto.offset.reset basic.auth. batch. bearer.auth. \
    broker. buffer.memory check.crcs client.dns.lookup client.rack compression. config.providers config.providers. \
    connections.max.idle.ms debug default.api.timeout.ms delivery. enable.auto. enable.idempotence \
    enable.metrics.push enable.partition.eof exclude.internal.topics fetch. group. heartbeat.interval.ms \
    interceptor.classes isolation.level key.deserializer key.serializer linger.ms log. log_level max. message. \
    metadata.max. metadata.recovery. metric.reporters metrics. partition.assignment.strategy partitioner \
    partitioner. queue. queued. receive. reconnect. request. retries retry. sasl.kerberos. sasl.login. \
    sasl.oauthbearer. schema.registry. security.providers send.buffer.bytes session.timeout.ms socket. \
    ssl.cipher.suites ssl.curves.list ssl.enabled.protocols ssl.keymanager.algorithm ssl.protocol ssl.provider \
    ssl.providers ssl.secure.random.implementation ssl.sigalgs.list ssl.trustmanager.algorithm \
    statistics.interval.ms topic.metadata. transaction.timeout.ms transactional.id value.deserializer \
    value.serializer";

/// `None` for a property that is not followed.
pub(super) fn dialect(name: &str) -> Option<Dialect> {
    FOLLOWED.iter().find(|(known, _)| *known == name).map(|(_, dialect)| *dialect)
}

pub(super) fn followed() -> impl Iterator<Item = &'static str> {
    FOLLOWED.iter().map(|(name, _)| *name)
}

pub(super) fn is_refused(name: &str) -> bool {
    REFUSED_WITH_SASL.contains(&name) || REFUSED_WITH_TLS.contains(&name)
}

/// Whether it is a client's property that a mirror has no use for.
pub(super) fn is_ignored(name: &str) -> bool {
    IGNORED.split(' ').any(|known| known == name || (known.ends_with('.') && name.starts_with(known)))
}
