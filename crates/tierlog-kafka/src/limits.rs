//! The bounds on what a client may ask for. `docs/kafka.md` states them; storage has its own.

use std::ops::RangeInclusive;
use std::time::Duration;

/// The largest request, as in Kafka. It is well over the largest batch, because a producer can be told that its batch
/// is too large only if the request is read. If the connection were closed instead, it would retry for ever.
pub const REQUEST_BYTES: usize = 100 << 20;
/// The largest request from a client that has yet to log in.
pub const LOGIN_REQUEST_BYTES: usize = 4 << 10;
/// The same for the one that brings its token.
pub const TOKEN_REQUEST_BYTES: usize = tierlog_auth::MAX_TOKEN_BYTES + LOGIN_REQUEST_BYTES;
/// The most array entries and tagged fields in one request, all together.
pub const REQUEST_ENTRIES: usize = 100_000;
/// How long a client has for its TLS handshake, and again for its login.
pub const LOGIN_TIME: Duration = Duration::from_secs(10);
/// The longest that a request waits for storage or for records, whatever its own timeout.
pub const WAIT_TIME: Duration = Duration::from_secs(300);
/// How long a commit waits to be durable. Clients give up on a request after 30 s.
pub const COMMIT_TIME: Duration = Duration::from_secs(20);
/// The longest that a quota holds a write that is to be answered, for the same reason.
pub const PRODUCE_QUOTA_TIME: Duration = Duration::from_secs(25);
/// The longest that one holds a fetch, which is then answered with no records.
pub const FETCH_QUOTA_TIME: Duration = Duration::from_secs(5);
/// How long replies may take to leave once the server is stopping.
pub const DRAIN_TIME: Duration = Duration::from_secs(5);

/// The most records in one Fetch reply, unless its first batch is larger.
pub const FETCH_BYTES: usize = 32 << 20;
/// The most fetch sessions on one connection. One more evicts the oldest.
pub const CONNECTION_FETCH_SESSIONS: usize = 4;
/// The most memory for all fetch sessions. A fetch that does not fit gets none.
pub const FETCH_SESSIONS_BYTES: usize = 128 << 20;
/// The most partitions in one page of DescribeTopicPartitions.
pub const DESCRIBED_PARTITIONS: usize = 10_000;
/// The longest pattern of topics or transactional ids.
pub const PATTERN_BYTES: usize = 4 << 10;
/// The most memory for one once it is compiled, which bounds the time of a match too.
pub const COMPILED_PATTERN_BYTES: usize = 256 << 10;
/// The most topics that one Metadata request creates. Its client asks again for the rest.
pub const AUTO_CREATIONS: usize = 100;
/// The most topics in one CreateTopics request.
pub const CREATIONS: usize = 10_000;

/// The most groups that have members, or recently had.
pub const GROUPS: usize = 100_000;
/// The most members in one group, those that are about to join included.
pub const GROUP_MEMBERS: usize = 5_000;
/// The longest id that a member may bring.
pub const MEMBER_ID_BYTES: usize = 512;
/// The most assignors that one member offers.
pub const MEMBER_PROTOCOLS: usize = 32;
/// The most memory for all groups' members, with their subscriptions and assignments.
pub const GROUPS_BYTES: usize = 128 << 20;
/// The session timeouts that a member may ask for.
pub const SESSION_TIMEOUTS: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(30 * 60);
