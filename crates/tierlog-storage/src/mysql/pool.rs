//! Connections, and a deadline on everything that is asked of one.
//!
//! The library's pool would wait without limit to clean a connection whose call was cut short. Here such a
//! connection is closed, which also rolls back whatever it had begun.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Opts, Row, Value};
use parking_lot::Mutex;
use tierlog_core::{Error, Result, async_trait, err, text};
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

use super::failure::Failure;
use crate::tables::database::{Database, Session};

const CONNECTIONS: usize = 16;

pub(super) struct Pool {
    options: Opts,
    timeout: Duration,
    permits: Arc<Semaphore>,
    /// The longest idle first.
    idle: Mutex<VecDeque<(Instant, Conn)>>,
}

/// The use of one of the pool's connections, which is opened when it is first needed.
pub(super) struct MysqlSession {
    pub pool: Arc<Pool>,
    /// It is taken out during a call, so that a call which fails or is cancelled closes it.
    connection: Option<Conn>,
    pub in_transaction: bool,
    _permit: OwnedSemaphorePermit,
}

impl Pool {
    pub(super) fn new(options: Opts, timeout: Duration) -> Arc<Self> {
        Arc::new(Self {
            options,
            timeout,
            permits: Arc::new(Semaphore::new(CONNECTIONS)),
            idle: Mutex::default(),
        })
    }

    pub(super) async fn acquire(self: &Arc<Self>) -> Result<MysqlSession, Failure> {
        let permit = self.in_time(async { Ok(self.permits.clone().acquire_owned().await) }).await?;
        let permit = permit.map_err(|_| tierlog_core::closed())?;
        // The server hangs up on one that has been idle for the whole timeout.
        let mut idle = self.idle.lock();
        idle.retain(|(since, _)| since.elapsed() < self.timeout / 2);
        let connection = idle.pop_back().map(|(_, connection)| connection);
        Ok(MysqlSession { pool: self.clone(), connection, in_transaction: false, _permit: permit })
    }

    /// The error, with the server's address and without the login.
    pub(super) fn explain(&self, failure: Failure) -> Error {
        let host = self.options.ip_or_hostname();
        let port = self.options.tcp_port();
        match self.options.socket() {
            Some(socket) => failure.into_error().context(format_args!("MySQL at {socket:?}")),
            None => failure.into_error().context(format_args!("MySQL at {host}:{port}")),
        }
    }

    fn put_back(&self, connection: Conn) {
        let mut idle = self.idle.lock();
        if !self.permits.is_closed() {
            idle.push_back((Instant::now(), connection));
        }
    }

    async fn in_time<T>(&self, call: impl Future<Output = mysql_async::Result<T>>) -> Result<T, Failure> {
        let late = |_| err!(Unavailable, "it did not answer in {}", text::duration(self.timeout));
        Ok(tokio::time::timeout(self.timeout, call).await.map_err(late)??)
    }
}

#[async_trait]
impl Database for Arc<Pool> {
    async fn session(&self) -> Result<Box<dyn Session>> {
        Ok(Box::new(self.acquire().await.map_err(|failure| self.explain(failure))?))
    }

    async fn flush(&self) -> Result<()> {
        Ok(())
    }

    async fn close(&self) -> Result<()> {
        self.permits.close();
        let idle = std::mem::take(&mut *self.idle.lock());
        let disconnects = idle.into_iter().map(|(_, connection)| self.in_time(connection.disconnect()));
        futures_util::future::join_all(disconnects).await;
        Ok(())
    }
}

impl MysqlSession {
    /// Runs [`script`](Self::script) as the session's first call, which must be safe to repeat. It connects if it
    /// has to, and again if the connection was lost while it was idle.
    pub(super) async fn first(&mut self, statements: String) -> Result<Vec<Vec<Row>>, Failure> {
        if self.connection.is_some() {
            match self.script(&statements).await {
                Err(failure) if failure.is_hangup() => self.pool.idle.lock().clear(),
                outcome => return outcome,
            }
        }
        self.connection = Some(self.pool.in_time(Conn::new(self.pool.options.clone())).await?);
        self.script(&statements).await
    }

    /// Runs statements in one round trip, up to the first that fails, and gives the rows of each.
    pub(super) async fn script(&mut self, statements: &str) -> Result<Vec<Vec<Row>>, Failure> {
        let mut connection = self.take()?;
        let sets = self.pool.in_time(async {
            let mut answer = connection.query_iter(statements).await?;
            let mut sets = Vec::new();
            // `columns` is there for as long as a statement's result is unread, rows or no rows.
            while answer.columns().is_some() {
                sets.push(answer.collect().await?);
            }
            answer.drop_result().await.map(|()| sets)
        });
        let sets = sets.await?;
        self.connection = Some(connection);
        Ok(sets)
    }

    pub(super) async fn prepared(
        &mut self,
        statement: &str,
        values: Vec<Value>,
    ) -> Result<Vec<Row>, Failure> {
        let mut connection = self.take()?;
        let rows = self.pool.in_time(connection.exec(statement, values)).await?;
        self.connection = Some(connection);
        Ok(rows)
    }

    fn take(&mut self) -> Result<Conn> {
        self.connection.take().ok_or_else(|| err!(Unavailable, "the connection was lost"))
    }
}

impl Drop for MysqlSession {
    fn drop(&mut self) {
        let Some(mut connection) = self.connection.take() else { return };
        if !self.in_transaction {
            self.pool.put_back(connection);
        } else if let Ok(runtime) = Handle::try_current() {
            let pool = self.pool.clone();
            runtime.spawn(async move {
                if pool.in_time(connection.query_drop("ROLLBACK")).await.is_ok() {
                    pool.put_back(connection);
                }
            });
        }
    }
}
