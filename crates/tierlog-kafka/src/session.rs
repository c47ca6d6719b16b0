//! What a connection's requests share, and the lookups that check its rights on the way.

use std::net::IpAddr;
use std::sync::Arc;

use tierlog_auth::Role;
use tierlog_core::{ErrorKind, Topic, TopicChange, TopicId, as_a_clients};

use crate::access::Access;
use crate::broker::Broker;
use crate::error::{ApiError, ApiResult, Code, Disconnect};
use crate::fetch_session::FetchSessions;
use crate::fetched_epochs::FetchedEpochs;
use crate::retry_order::RetryOrder;
use crate::routing::Routing;
use crate::wire::TopicRef;
use crate::{Address, limits};

pub struct Session {
    pub broker: Arc<Broker>,
    pub peer: IpAddr,
    pub routing: Routing,
    pub access: Access,
    pub retry_order: RetryOrder,
    pub fetch_sessions: FetchSessions,
    pub fetched_epochs: FetchedEpochs,
    /// Whether the client says that it is Apache Kafka's own.
    pub is_java: bool,
    /// Set by a request after whose reply the connection closes.
    pub close_after_reply: Option<Disconnect>,
}

impl Session {
    pub fn new(broker: Arc<Broker>, peer: IpAddr, listener: usize, advertise: Address) -> Self {
        Self {
            peer,
            routing: Routing::new(&broker.options, listener, advertise),
            access: Access::new(&broker.auth),
            retry_order: RetryOrder::default(),
            fetch_sessions: FetchSessions::default(),
            fetched_epochs: FetchedEpochs::default(),
            is_java: false,
            close_after_reply: None,
            broker,
        }
    }

    pub fn max_request_bytes(&self) -> usize {
        if self.access.is_logged_in() { limits::REQUEST_BYTES } else { limits::LOGIN_REQUEST_BYTES }
    }

    /// Rights are checked first, so that the error doesn't reveal whether the topic exists.
    pub async fn topic(&self, name: &str, role: Role) -> ApiResult<Arc<Topic>> {
        self.access.check(role, name)?;
        Ok(self.broker.storage.topic(name).await?)
    }

    pub async fn topic_by_id(&self, id: u128, role: Role) -> ApiResult<Arc<Topic>> {
        match self.broker.storage.topic_by_id(TopicId(id)).await {
            Ok(topic) => self.access.check(role, &topic.name).map(|()| topic),
            Err(error) if error.kind() == ErrorKind::UnknownTopic => {
                Err(ApiError::new(Code::UnknownTopicId, error))
            }
            Err(error) => Err(error.into()),
        }
    }

    pub async fn find(&self, topic: &TopicRef, role: Role) -> ApiResult<Arc<Topic>> {
        match topic {
            TopicRef::Name(name) => self.topic(name, role).await,
            TopicRef::Id(id) => self.topic_by_id(*id, role).await,
        }
    }

    pub async fn readable_topics(&self) -> ApiResult<Vec<Arc<Topic>>> {
        let mut topics = self.broker.storage.topics().await?;
        topics.retain(|topic| self.access.may(Role::Read, &topic.name));
        Ok(topics)
    }

    /// Makes a change and gives the topic, or only checks that it could.
    pub async fn change(&self, change: TopicChange, validate_only: bool) -> ApiResult<Option<Arc<Topic>>> {
        // A change to a large topic takes milliseconds, and one request may ask for thousands.
        tokio::task::yield_now().await;
        let storage = &self.broker.storage;
        let change = as_a_clients(&**storage, change);
        if validate_only {
            storage.check_change(&change).await?;
            return Ok(None);
        }
        Ok(Some(storage.change_topic(change).await?))
    }
}
