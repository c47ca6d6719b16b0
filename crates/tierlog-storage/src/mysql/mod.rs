//! The `mysql` back end: [`tables`](crate::tables) in MySQL or MariaDB. `schema.sql` has their layout.
//!
//! Users' text reaches the server only as the parameters of prepared statements. Statements that are built as text
//! hold nothing but numbers, and the quoted name of the database.

mod failure;
mod pool;
mod read;
mod write;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use mysql_async::{Opts, OptsBuilder, UrlError};
use tierlog_core::{Epoch, Result, Token, err};

use self::failure::{Failure, NO_DATABASE, NO_TABLE};
use self::pool::Pool;
use crate::Config;
use crate::tables::TableAdapter;
use crate::tables::database::DatabaseInfo;

const SCHEMA_VERSION: i64 = 1;
/// The epoch never rises. A write is acknowledged only once the server has committed it, so a restart loses no tail
/// that clients would have to be told of.
const EPOCH: Epoch = Epoch(1);
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// What a statement holds at most, unless it has one larger value.
const STATEMENT_BYTES: usize = 512 << 10;
const EXAMPLE: &str = "mysql://user:password@127.0.0.1:3306/tierlog";

pub(crate) fn open(config: &Config) -> BoxFuture<'_, Result<TableAdapter>> {
    Box::pin(async move {
        let options = options(config)?;
        let pool = Pool::new(options.clone(), config.request_timeout);
        let database_info = match prepare(&pool).await {
            Err(failure) if failure.code() == Some(NO_DATABASE) => {
                let name = options.db_name().unwrap_or_default().replace('`', "``");
                let server = Pool::new(
                    OptsBuilder::from_opts(options).db_name(None::<String>).into(),
                    config.request_timeout,
                );
                let create = format!("CREATE DATABASE IF NOT EXISTS `{name}`");
                async { server.acquire().await?.first(create).await }.await.map_err(|it| pool.explain(it))?;
                prepare(&pool).await
            }
            outcome => outcome,
        };
        let database_info = database_info.map_err(|failure| pool.explain(failure))?;
        TableAdapter::open(pool, database_info, config).await
    })
}

fn options(config: &Config) -> Result<Opts> {
    let url = Config::needs(&config.mysql_addr, "mysql_addr", EXAMPLE)?;
    // The library's own errors quote parts of the URL.
    let given = Opts::from_url(url.reveal()).map_err(|error| match error {
        UrlError::UnknownParameter { .. }
        | UrlError::InvalidParamValue { .. }
        | UrlError::FeatureRequired { .. } => {
            err!(Config, "storage.mysql_addr has a parameter that is unknown or has a bad value")
        }
        _ => err!(Config, "storage.mysql_addr is not a URL such as {EXAMPLE}"),
    })?;
    if given.db_name().is_none_or(str::is_empty) {
        return Err(err!(Config, "storage.mysql_addr needs a database at its end, as in {EXAMPLE}"));
    }
    let mut tls = given.ssl_opts().cloned();
    if let Some(path) = &config.mysql_ca_file {
        let certificates = tierlog_tls::PemFile::read("storage.mysql_ca_file", path)?.certificates()?;
        let roots = certificates.iter().map(|der| der.to_vec().into()).collect();
        tls = Some(tls.unwrap_or_default().with_root_certs(roots).with_disable_built_in_roots(true));
    }
    if tls.is_some() {
        tierlog_tls::install_provider();
    }
    // The server disconnects a process that stalls while it holds the lock, so that the others can go on.
    let seconds = config.request_timeout.as_secs().max(1);
    let session = format!(
        "SET SESSION wait_timeout = {seconds}, innodb_lock_wait_timeout = {seconds}, autocommit = 1, \
         completion_type = 0, sql_select_limit = 18446744073709551615, sql_safe_updates = 0, \
         sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION'; \
         SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ"
    );
    let builder = OptsBuilder::from_opts(given).ssl_opts(tls).init(vec![session]).prefer_socket(false);
    Ok(builder.tcp_keepalive(Some(Duration::from_secs(30))).stmt_cache_size(64).into())
}

/// Creates the tables if they are missing, and checks their version.
async fn prepare(pool: &Arc<Pool>) -> Result<DatabaseInfo, Failure> {
    const ASK: &str = "SELECT schema_version, cluster_id, @@innodb_flush_log_at_trx_commit, @@max_allowed_packet \
                       FROM tierlog_meta";
    let mut row = match pool.acquire().await?.first(ASK.into()).await {
        Err(failure) if failure.code() == Some(NO_TABLE) => None,
        sets => sets?.into_iter().flatten().next(),
    };
    if row.is_none() {
        // The row is inserted last, so the next start finishes the work of one that was interrupted.
        let tables = include_str!("schema.sql");
        let id = Token::random();
        let insert = "INSERT IGNORE INTO tierlog_meta (id, schema_version, cluster_id)";
        let script = format!("{tables}; {insert} VALUES (1, {SCHEMA_VERSION}, '{id}'); {ASK}");
        row = pool.acquire().await?.first(script).await?.into_iter().flatten().next();
    }
    let (version, id, flushes, packet_bytes): (i64, String, u8, usize) =
        read::typed(row.ok_or_else(read::malformed)?)?;
    if version != SCHEMA_VERSION {
        let why =
            format!("its tables are in schema version {version}, and this tierlog reads {SCHEMA_VERSION}");
        return Err(err!(Unsupported, "{why}: upgrade").into());
    }
    if packet_bytes < 2 * STATEMENT_BYTES {
        return Err(err!(Config, "its max_allowed_packet must be 1 MiB or more").into());
    }
    Ok(DatabaseInfo {
        cluster_id: Token(u128::from_str_radix(&id, 16).map_err(|_| read::malformed())?),
        epoch: EPOCH,
        no_sync_because: matches!(flushes, 0 | 2)
            .then_some("the server's innodb_flush_log_at_trx_commit is not 1"),
        batch_limit: Some((packet_bytes - 1024, "max_allowed_packet")),
        poll_interval: POLL_INTERVAL,
    })
}
