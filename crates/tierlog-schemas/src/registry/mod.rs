//! A client of a Confluent-style schema registry, which only reads.

mod cache;
mod http;

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tierlog_core::{RegistryOptions, Result, err};
use tokio::sync::Mutex;

use self::cache::Cache;
use self::http::{Client, Link};
use crate::error::undecodable;
use crate::schema::check_totals;
use crate::{Failure, Kind, Reference, Schema, limits};

/// A registry, and the schemas lately fetched from it.
pub struct Registry {
    client: Client,
    cache: Cache,
    /// Held while a schema is parsed, so that the memory which that takes is needed only once.
    parsing: Arc<Mutex<()>>,
}

impl Registry {
    /// Checks the options and reads the CA file, but sends nothing.
    pub fn new(options: RegistryOptions) -> Result<Self> {
        Ok(Self { client: Client::new(options)?, cache: Cache::default(), parsing: Arc::default() })
    }

    /// Its URL, without any login.
    pub fn url(&self) -> &str {
        self.client.url.as_str()
    }

    /// The schema with this id. Callers that miss the cache together share one fetch, which is not retried.
    pub fn schema(&self, id: u32) -> BoxFuture<'_, Result<Arc<Schema>, Failure>> {
        self.cache.get(id, move || self.fetch(id).boxed()).boxed()
    }

    /// The schema, and the size of its text with that of its references.
    async fn fetch(&self, id: u32) -> Result<(Arc<Schema>, usize), Failure> {
        let root = self.client.by_id(id).await?;
        let kind = match root.schema_type.as_deref() {
            None | Some("AVRO") => Kind::Avro,
            Some("PROTOBUF") => Kind::Protobuf,
            Some("JSON") => Kind::Json,
            Some(other) => return Err(undecodable!("schema {id} is of the unknown type {other}").into()),
        };
        let mut found = Found { seen: HashSet::new(), references: Vec::new(), bytes: root.schema.len() };
        self.follow(root.references.unwrap_or_default(), 0, &mut found).await?;

        let bytes = found.bytes;
        let turn = self.parsing.clone().lock_owned().await;
        let parse = move || {
            let _turn = turn;
            Schema::parse(kind, &root.schema, &found.references)
        };
        let schema = tokio::task::spawn_blocking(parse)
            .await
            .map_err(|_| Failure::Unavailable(err!(Unavailable, "the process is stopping")))??;
        Ok((Arc::new(schema), bytes))
    }

    /// Adds what `links` lead to, each after its own references. One that was seen is skipped, which ends a cycle.
    fn follow<'a>(
        &'a self,
        links: Vec<Link>,
        depth: usize,
        found: &'a mut Found,
    ) -> BoxFuture<'a, Result<(), Failure>> {
        Box::pin(async move {
            for link in links {
                if !found.seen.insert(link.clone()) {
                    continue;
                }
                if depth == limits::REFERENCE_DEPTH {
                    return Err(
                        undecodable!("the schema's references are deeper than the limit of {depth}").into()
                    );
                }
                check_totals(found.bytes, found.seen.len())?;
                let referred = self.client.by_version(&link).await?;
                found.bytes += referred.schema.len();
                self.follow(referred.references.unwrap_or_default(), depth + 1, found).await?;
                found.references.push(Reference { name: link.name, text: referred.schema });
            }
            Ok(())
        })
    }
}

impl fmt::Debug for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Registry").finish_non_exhaustive()
    }
}

/// The references of one schema, while they are fetched.
struct Found {
    seen: HashSet<Link>,
    references: Vec<Reference>,
    bytes: usize,
}
