//! What a connection's requests share, and the lookups that check its rights on the way.

use std::sync::Arc;

use tierlog_auth::{Grant, Rights};
use tierlog_core::access::{AccessChange, AccessRequest, Operation, Resource};
use tierlog_core::{ErrorKind, Topic, TopicChange, TopicId, as_a_clients};

use crate::Address;
use crate::access::Access;
use crate::broker::Broker;
use crate::error::{ApiError, ApiResult, Code, Disconnect};
use crate::fetch_session::FetchSessions;
use crate::fetched_epochs::FetchedEpochs;
use crate::retry_order::RetryOrder;
use crate::routing::Routing;
use crate::wire::TopicRef;

pub struct Session {
    pub broker: Arc<Broker>,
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
    pub fn new(broker: Arc<Broker>, access: Access, listener: usize, advertise: Address) -> Self {
        Self {
            routing: Routing::new(&broker.options, listener, advertise),
            access,
            retry_order: RetryOrder::default(),
            fetch_sessions: FetchSessions::default(),
            fetched_epochs: FetchedEpochs::default(),
            is_java: false,
            close_after_reply: None,
            broker,
        }
    }

    pub fn rights(&self) -> &Rights {
        self.access.rights()
    }

    /// `None` on a broker that has no way to log in.
    pub fn user_name(&self) -> Option<&str> {
        self.rights().session().user().map(|user| user.name.as_str())
    }

    /// [`Rights::authorize`], with Kafka's error.
    pub fn authorize(&self, operation: Operation, resource: Resource<'_>) -> ApiResult<Grant> {
        Ok(self.rights().authorize(operation, resource)?)
    }

    /// Rights are checked first, so that the error doesn't reveal whether the topic exists.
    pub async fn topic(&self, name: &str, operation: Operation) -> ApiResult<Arc<Topic>> {
        self.authorize(operation, Resource::Topic(name))?;
        self.unchecked_topic(name).await
    }

    /// For a request that takes a right on the cluster, and none on its topics.
    pub async fn unchecked_topic(&self, name: &str) -> ApiResult<Arc<Topic>> {
        Ok(self.broker.storage.topic(name).await?)
    }

    pub async fn topic_by_id(&self, id: u128, operation: Operation) -> ApiResult<Arc<Topic>> {
        match self.broker.storage.topic_by_id(TopicId(id)).await {
            Ok(topic) => match self.authorize(operation, Resource::Topic(&topic.name)) {
                Ok(_) => Ok(topic),
                // The message would reveal the topic's name.
                Err(denied) => Err(denied.code.into()),
            },
            Err(error) if error.kind() == ErrorKind::UnknownTopic => {
                Err(ApiError::new(Code::UnknownTopicId, error))
            }
            Err(error) => Err(error.into()),
        }
    }

    pub async fn find(&self, topic: &TopicRef, operation: Operation) -> ApiResult<Arc<Topic>> {
        match topic {
            TopicRef::Name(name) => self.topic(name, operation).await,
            TopicRef::Id(id) => self.topic_by_id(*id, operation).await,
        }
    }

    /// Those that the user may describe.
    pub async fn visible_topics(&self) -> ApiResult<Vec<Arc<Topic>>> {
        let mut topics = self.broker.storage.topics().await?;
        topics.retain(|topic| self.rights().may(Operation::Describe, Resource::Topic(&topic.name)));
        Ok(topics)
    }

    /// The topics of a listing that takes a right on the cluster. As in Kafka, an ACL for that shows them all.
    pub async fn topics_of_cluster(&self, operation: Operation) -> ApiResult<Vec<Arc<Topic>>> {
        match self.authorize(operation, Resource::Cluster)? {
            Grant::Outright => Ok(self.broker.storage.topics().await?),
            Grant::ByRole => self.visible_topics().await,
        }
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
        Ok(Some(self.rights().change_topic(&**storage, change).await?))
    }

    pub async fn change_rules(&self, request: AccessRequest) -> ApiResult<AccessChange> {
        Ok(self.rights().change_rules(&*self.broker.storage, request).await?)
    }
}
