//! The catalog of topics in a cluster, and keeping a broker that cannot read it from going by an old one.
//!
//! The catalog is in the bucket, and a broker that is cut off from the bucket goes on serving its logs. Left alone, it
//! would acknowledge writes to a topic that has been deleted, or at a durability that has been raised. So:
//!
//! 1. After a change, the `ChangeList` in etcd gets the catalog's version and the topic's name. The broker that made
//!    the change publishes it (`publisher`). If that one dies first, or is of the first release, any broker that reads
//!    the change does (`watcher`).
//! 2. A broker whose catalog is older than the list refuses the topics in it, and serves the others (`local`).
//! 3. A deletion, or a change of the rules for writes, is acknowledged only once every broker in etcd has read it,
//!    has confirmed that it has the list, or has lost its lease (`publisher`). A broker that registers later serves
//!    only logs that it opens later, and it reads the catalog to open one.

mod local;
mod publisher;
mod watcher;

pub use self::local::LocalCatalog;
pub use self::publisher::CatalogPublisher;
pub use self::watcher::CatalogWatcher;
