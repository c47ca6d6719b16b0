//! Waiting for a service that is unavailable, and saying so.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use tierlog_core::{Error, Remedy};
use tierlog_runtime::Backoff;
use tokio_util::sync::CancellationToken;

use crate::metrics::{Metrics, Service};
use crate::report;

const GIVE_UP_AFTER: Duration = Duration::from_secs(60);
const WARN_EVERY: Duration = Duration::from_secs(60);

#[derive(Clone, Default)]
pub struct Patience {
    pub metrics: Arc<Metrics>,
    /// An exporter that follows waits out any outage.
    pub is_endless: bool,
    pub stop: CancellationToken,
}

/// The error of a wait that a signal has ended.
#[derive(Debug)]
pub struct Stopped;

impl std::fmt::Display for Stopped {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the exporter is stopping")
    }
}

impl Patience {
    /// Repeats a request for as long as its error is one that may pass.
    pub async fn retry<T>(
        &self,
        service: Service,
        mut request: impl AsyncFnMut() -> Result<T, Error>,
    ) -> Result<T> {
        let mut outage = self.outage(service);
        loop {
            match request().await {
                Err(error) if error.remedy() == Remedy::Retry => outage.pause(&error).await?,
                outcome => return Ok(outcome?),
            }
        }
    }

    pub fn outage(&self, service: Service) -> Outage<'_> {
        Outage { patience: self, service, began: Instant::now(), warned: None, backoff: Backoff::default() }
    }
}

/// The failures of one request. The wait is over when this is dropped.
pub struct Outage<'a> {
    patience: &'a Patience,
    service: Service,
    began: Instant,
    warned: Option<Instant>,
    backoff: Backoff,
}

impl Outage<'_> {
    /// Waits before the next attempt, or fails if there is to be none.
    pub async fn pause(&mut self, error: &Error) -> Result<()> {
        let name = self.service.name();
        let is_endless = self.patience.is_endless || self.service == Service::Registry;
        if !is_endless && self.began.elapsed() > GIVE_UP_AFTER {
            bail!("gave up on the {name} after {GIVE_UP_AFTER:?}: {error}");
        }
        if self.warned.is_none_or(|warned| warned.elapsed() > WARN_EVERY) {
            report::warn(format_args!("waiting for the {name}: {error}"));
            self.warned = Some(Instant::now());
        }
        self.patience.metrics.waiting_for(self.service).set(1);
        match self.patience.stop.run_until_cancelled(self.backoff.pause()).await {
            Some(()) => Ok(()),
            None => bail!(Stopped),
        }
    }
}

impl Drop for Outage<'_> {
    fn drop(&mut self) {
        self.patience.metrics.waiting_for(self.service).set(0);
    }
}
