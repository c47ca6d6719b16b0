//! Giving up on an unreachable bucket. Storage retries for ever, which suits a broker, but a command must end.

use std::time::Duration;

use anyhow::{Result, bail};
use futures_util::TryFutureExt;
use tierlog_storage::BucketOptions;

/// How long requests may fail with none making progress.
const GIVE_UP_AFTER: Duration = Duration::from_secs(60);
const CHECK_INTERVAL: Duration = Duration::from_millis(250);

/// Does work that uses a clone of `bucket`, however long it takes, unless the bucket stays unreachable.
pub async fn while_reachable<T, E: Into<anyhow::Error>>(
    bucket: &BucketOptions,
    work: impl Future<Output = Result<T, E>>,
) -> Result<T> {
    unless_failing_for(GIVE_UP_AFTER, bucket, work.map_err(Into::into)).await
}

async fn unless_failing_for<T>(
    limit: Duration,
    bucket: &BucketOptions,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let mut work = Box::pin(work);
    loop {
        if let Ok(outcome) = tokio::time::timeout(CHECK_INTERVAL, &mut work).await {
            return outcome;
        }
        if let Some(error) = bucket.failing_for(limit) {
            bail!("gave up on the bucket, whose requests have failed for {limit:?}: {error}");
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use tierlog_storage::{TieredOptions, audit};

    use super::*;

    #[tokio::test]
    async fn a_check_gives_up_on_a_bucket_that_hangs_up() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut options = TieredOptions::default();
        options.bucket.url = "s3://logs/main".to_owned();
        options.bucket.endpoint = Some(format!("http://{}", listener.local_addr().unwrap()));
        options.bucket.access_key = Some(("id".to_owned(), "secret".to_owned()));
        std::thread::spawn(move || listener.incoming().for_each(drop));

        let bucket = options.bucket.clone();
        let verifying = async { anyhow::Ok(audit::verify(options, |_, _| {}).await?) };
        let bounded = unless_failing_for(Duration::from_millis(300), &bucket, verifying);
        let error =
            tokio::time::timeout(Duration::from_secs(60), bounded).await.unwrap().unwrap_err().to_string();
        assert!(error.starts_with("gave up on the bucket") && error.contains("s3://logs/main"), "{error}");
    }
}
